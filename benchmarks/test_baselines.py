import numpy as np

from fastser.adapt import JDA, DomainScaler
from fastser.data import load_corpora, select_task
from fastser.diagnostics.contest import OURS, Contest
from fastser.features import extract
from fastser.reference.transfer_components import transfer_components


def test_jda(race, corpora):
    names = ["nemo", "ravdess", "tess", "emodb"]
    table = load_corpora([corpora / name for name in names])
    table, _ = select_task(table, classes=["anger", "happiness", "neutral", "sadness"])
    labels = table["label"].to_numpy()
    domain = table["corpus"].map(dict(zip(names, [0, 1, 2, -1], strict=True))).to_numpy()
    features = extract(table["path"], "is10", cache=False).to_numpy(np.float64)
    X = DomainScaler().fit_transform(features, sample_domain=domain)

    embeddings = {}

    def ours():
        embeddings[OURS] = JDA(30).fit_transform(X, labels, domain)

    def dense():
        embeddings["dense"] = transfer_components(X, labels, domain < 0, 30, rounds=10)

    name = f"JDA, 10 rounds, IS10 of {len(X):,} recordings"
    entrants = {OURS: ours, "dense textbook form": dense}
    race(Contest(name, lambda device: entrants, speedup_target=5, passes=0))
    np.testing.assert_allclose(np.abs(embeddings[OURS]), np.abs(embeddings["dense"]), atol=1e-6)
