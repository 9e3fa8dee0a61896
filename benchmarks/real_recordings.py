"""How the recipes fare on recordings that are not a corpus's clean clips: docs/results.md's tables.

Usage: python -m benchmarks.real_recordings CORPUS... [--recipe NAME]

Each corpus is the target in turn, split as in `evaluate`; the network has only the first, and one
seed. The target's labels make the conditions and the scores, and no fit sees them but as examples.
"""

import argparse
import logging
from collections.abc import Iterator

import numpy as np
import pandas as pd

from benchmarks.degradations import DEGRADATIONS, RATE, call, monologue, non_speech
from fastser import Recognizer
from fastser.data import load_corpora, read_audio, split_target
from fastser.data.audit import distinct_clips
from fastser.data.pieces import find_pieces
from fastser.data.recording import as_recordings

CLASSES = ["anger", "happiness", "neutral", "sadness"]
SEEDS = 2
RECIPES = {
    "is10": {},
    "whisper": {"features": "whisper"},
    "adogt": {"method": "adogt"},
    "builtin": None,
}
SIMPLER = {
    "rounds": 3,
    "target_weight": 1,
    "soften": 0,
    "full_size": 0,
    "select": {"alpha": [1, 3, 0.3]},
}
MONOLOGUES = {20: 6, 120: 3}  # Seconds, and recordings of each class.
TURNS = 10

Rows = Iterator[tuple[str, dict[str, float]]]


def shares(neutral: float) -> np.ndarray:
    return np.where(np.array(CLASSES) == "neutral", neutral, (1 - neutral) / 3)


def score(emotions, probabilities, true=0.25, told=0.25) -> dict[str, float]:
    """Accuracy and confidence weigh the classes as in a set with the `true` share of neutral.

    UAR weighs them equally, so the `told` priors are taken out. "No speech" is a wrong answer.
    """
    truth = pd.Index(CLASSES).get_indexer(emotions)
    heard, probabilities = ~np.isnan(probabilities[:, 0]), np.nan_to_num(probabilities)
    equal = 1 / np.bincount(truth)[truth]
    weights = equal * shares(true)[truth]
    right = [heard & (p.argmax(1) == truth) for p in (probabilities / shares(told), probabilities)]
    return {
        "UAR": 100 * np.average(right[0], weights=equal),
        "Accuracy": 100 * np.average(right[1], weights=weights),
        "Confidence": 100 * np.average(probabilities.max(axis=1), weights=weights),
    }


def audio_conditions(recognizer: Recognizer, test: pd.DataFrame) -> Rows:
    """The same test clips, changed. `Change` is in UAR, from the clean clips that were used."""
    rng, clean = np.random.default_rng(0), recognizer.predict_proba(test)
    emotions, clips = test["emotion"].to_numpy(), [read_audio(path) for path in test["path"]]

    def compare(truth, probabilities, used=slice(None)):
        found = score(truth, probabilities)
        return found | {"Change": found["UAR"] - score(emotions[used], clean[used])["UAR"]}

    for name, degrade in DEGRADATIONS.items():
        yield name, compare(emotions, recognizer.predict_proba(list(map(degrade, clips)), RATE))

    groups = list(test.groupby(["emotion", "speaker"]).indices.values())
    groups = [groups[place] for place in rng.permutation(len(groups))]
    for seconds, count in MONOLOGUES.items():
        by_class = [[group for group in groups if emotions[group[0]] == name] for name in CLASSES]
        drawn = [group for own in by_class for group in own[:count]]
        long = [monologue([clips[each] for each in group], seconds, rng) for group in drawn]
        truth, used = [emotions[group[0]] for group in drawn], np.concatenate(drawn)
        yield (
            f"{seconds} s of one voice",
            compare(truth, recognizer.predict_proba(long, RATE), used),
        )

    order, turns, strays = rng.permutation(len(clips)), np.full_like(clean, np.nan), 0
    for dialogue in np.array_split(order, len(order) // TURNS):
        audio, places = call([clips[each] for each in dialogue], rng)
        timeline = recognizer.timeline(audio, RATE)
        lengths = timeline["end"] - timeline["start"]
        strays += len(timeline)
        for clip, (channel, start, end) in zip(dialogue, places, strict=True):
            inside = timeline["end"].clip(upper=end) - timeline["start"].clip(lower=start)
            if (own := (timeline["channel"] == channel) & (inside > 0.8 * lengths)).any():
                turns[clip] = np.average(timeline.loc[own, CLASSES], axis=0, weights=lengths[own])
                strays -= own.sum()
    yield "Turns of two-channel calls", compare(emotions, turns)
    yield "Turns found, %", {"UAR": 100 * np.mean(~np.isnan(turns[:, 0]))}
    yield "Stretches that are no turn, per 100 turns", {"UAR": 100 * strays / len(turns)}
    named = recognizer.predict(list(non_speech().values()), RATE) != "no speech"
    yield f"Of {len(named)} other sounds, those given an emotion", {"UAR": named.sum()}


def target_conditions(recognizer: Recognizer, adapt, test, seed: int) -> Rows:
    """Other sets to adapt to, for a recognizer that is not adapted yet."""
    rng, emotions = np.random.default_rng(seed), test["emotion"]
    unadapted = recognizer.predict_proba(test)
    yield "Not adapted", score(emotions, unadapted)
    yield "90% neutral, not adapted", score(emotions, unadapted, true=0.9)

    neutral = adapt[adapt["emotion"] == "neutral"]
    others = adapt.drop(neutral.index).groupby("emotion")
    skewed = pd.concat([neutral, others.sample(max(round(len(neutral) / 27), 1), random_state=rng)])
    for told in (0.9, 0.7, 0.97):
        found = recognizer.adapt(skewed, mix={"neutral": told}).predict_proba(test)
        yield f"90% neutral, told {told:.0%}", score(emotions, found, 0.9, told)
        if told == 0.9:
            found = recognizer.predict_proba(skewed)
            yield "The same, on the clips adapted to", score(skewed["emotion"], found, 0.9, told)
    examples = adapt.groupby("emotion").sample(3, random_state=rng)
    sets = {
        "Even, with speakers' names": {"unlabelled": adapt, "mix": "even"},
        "Even, without them": {"unlabelled": adapt.assign(speaker=None), "mix": "even"},
        "Three examples of each class alone": {"examples": examples},
    }
    for name, arguments in sets.items():
        yield name, score(emotions, recognizer.adapt(**arguments).predict_proba(test))
        if name == "Even, without them":
            found = recognizer.predict_proba(adapt)
            yield "The same, on all clips adapted to", score(adapt["emotion"], found)


def measure(recipe: str, sources: pd.DataFrame, target: pd.DataFrame, seed: int) -> Rows:
    adapt, test = split_target(target, seed)
    if (settings := RECIPES[recipe]) is None:
        yield from target_conditions(Recognizer.load("builtin"), adapt, test, seed)
        return
    linear = "method" not in settings
    whole = Recognizer(**settings, **SIMPLER if linear else {}, whole_clips=True, seed=seed)
    before = score(test["emotion"], whole.fit(sources, adapt, mix="even").predict_proba(test))
    recognizer = Recognizer(**settings, seed=seed).fit(sources, adapt, mix="even")
    clean = score(test["emotion"], recognizer.predict_proba(test))
    yield "Whole clips, with the simpler settings", before
    yield "Clean clips", clean | {"Change": clean["UAR"] - before["UAR"]}
    if seed == 0:
        yield from audio_conditions(recognizer, test)
    if linear:
        yield from target_conditions(
            Recognizer(**settings, seed=seed).fit(sources), adapt, test, seed
        )
        alone = Recognizer(**settings, seed=seed).fit(next(iter(sources.groupby("corpus")))[1])
        yield "One source, not adapted", score(test["emotion"], alone.predict_proba(test))
        alone.adapt(adapt, mix="even")
        yield "One source, even, with names", score(test["emotion"], alone.predict_proba(test))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+")
    parser.add_argument("--recipe", action="append", choices=RECIPES)
    arguments = parser.parse_args()
    logging.getLogger("fastser").setLevel(logging.ERROR)
    table = load_corpora(arguments.corpora)
    missed = sum(not clip.result for clip in find_pieces(as_recordings(table)))
    print(f"{missed} of {len(table)} clips are taken for non-speech.")

    [table] = distinct_clips(table[table["emotion"].isin(CLASSES)])
    for recipe in arguments.recipe or RECIPES:
        runs = [(name, seed) for name in table["corpus"].unique() for seed in range(SEEDS)]
        runs = [run for run in runs if (recipe, run[0]) != ("builtin", "emodb")]
        rows = [
            {"Condition": condition, **found}
            for name, seed in (runs[:1] if recipe == "adogt" else runs)
            for condition, found in measure(
                recipe, table[table["corpus"] != name], table[table["corpus"] == name], seed
            )
        ]
        means = pd.DataFrame(rows).groupby("Condition", sort=False).mean()
        print(f"\n{recipe}\n{means.round(1).to_string(na_rep='')}", flush=True)


if __name__ == "__main__":
    main()
