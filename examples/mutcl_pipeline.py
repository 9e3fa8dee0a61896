"""MUTCL in a scikit-learn pipeline, from two synthetic corpora to an unlabelled third."""

import tempfile

import numpy as np
import sklearn
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import fastser
from fastser.adapt import MUTCL, DomainScaler
from fastser.data.synthetic import synthesise_corpora

with tempfile.TemporaryDirectory() as folder:
    table = synthesise_corpora(folder, corpora=3)  # Or pd.concat of fastser.load_corpus(path).
    X = fastser.features.extract(table["path"], "is10", cache=False).to_numpy()
y = table["emotion"].to_numpy()

domain = table["corpus"].factorize()[0] - 1  # The target is negative, the sources 0 and 1.
sources = np.flatnonzero(domain >= 0)
unlabelled, test = train_test_split(np.flatnonzero(domain < 0), test_size=0.3, random_state=0)
seen = np.concatenate([sources, unlabelled])

# Routing carries `sample_domain` to each step. The adapter sees no labels, the SVM only sources.
with sklearn.config_context(enable_metadata_routing=True):
    adapter = make_pipeline(DomainScaler(), MUTCL(n_components=20))
    adapted = adapter.fit_transform(X[seen], sample_domain=domain[seen])
svm = LinearSVC().fit(adapted[: len(sources)], y[sources])

model = make_pipeline(adapter, svm)  # Rows without a domain are the target's.
accuracy = model.score(X[test], y[test])
print(f"Synthetic audio: {accuracy:.0%} on the target's test clips, where chance is 25%")
