"""How the networks' settings fare on a corpus that is set aside to judge them.

Usage: python benchmarks/adogt_settings.py JUDGE SOURCE...
"""

import itertools
import sys

import joblib
import pandas as pd

from fastser import Recognizer, load_corpus
from fastser.data import select_task, split_target, uar

TASKS = ["arousal", "valence"]
BOTH, ADOGT = ["cnn", "adogt"], ["adogt"]
SHORT = {"steps": 300, "batch_size": 16, "unlabelled_batch_size": 8, "autoencoder_steps": 60}
TRIALS = {
    "defaults": (BOTH, {}),
    "short": (BOTH, SHORT),
    "whole clips": (BOTH, SHORT | {"whole_clips": True}),
    "no conditioning": (BOTH, SHORT | {"conditioning": False}),
    "no augmentation": (BOTH, SHORT | {"window": 700, "tempo": 0, "warp": 0}),
    "the best check's weights": (BOTH, SHORT | {"patience": 12}),
    "domain_weight=0.1": (ADOGT, SHORT | {"domain_weight": 0.1}),
    "reversal=ramp": (ADOGT, SHORT | {"reversal": "ramp"}),
    "center_scale=1/256": (ADOGT, SHORT | {"center_scale": 1 / 256}),
    "center_scale=1": (ADOGT, SHORT | {"center_scale": 1}),
}


def score(trial: str, method: str, task: str, source: str, judge: str) -> tuple:
    """The UAR on all of `judge`, of which the fit hears 7/10 without labels."""
    clips, _ = select_task(load_corpus(judge), task)
    heard, _ = split_target(clips, seed=0)
    recognizer = Recognizer(method, task=task, **TRIALS[trial][1])
    recognizer.fit(source, unlabelled=heard.drop(columns="label"))
    found = recognizer.predict_proba(clips).argmax(axis=1)
    return trial, method, task, source, uar(clips["label"].to_numpy(), found)


def main(judge: str, *sources: str) -> None:
    fits = (
        joblib.delayed(score)(trial, method, task, source, judge)
        for trial, (methods, _) in TRIALS.items()
        for method, task, source in itertools.product(methods, TASKS, sources)
    )
    rows = []
    for row in joblib.Parallel(n_jobs=-1, return_as="generator")(fits):
        print(*row, sep="\t", file=sys.stderr)
        rows.append(row)
    results = pd.DataFrame(rows, columns=["trial", "method", "task", "source", "UAR"])
    print(results.pivot_table("UAR", "trial", "method", sort=False).round(1).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
