"""Emotion names, and the classes that each task makes of them."""

import logging
from collections.abc import Sequence

import pandas as pd

from fastser.errors import InputError

TASKS = ("emotion", "arousal", "valence")
FOUR_EMOTIONS = ("anger", "happiness", "neutral", "sadness")

_OTHER_SPELLINGS = {
    "anger": ["angry", "ang"],
    "boredom": ["bored", "bor"],
    "calm": ["calmness"],
    "contempt": ["contemptuous"],
    "disgust": ["disgusted", "dis"],
    "excitement": ["excited", "exc"],
    "fear": ["fearful", "afraid", "fea"],
    "frustration": ["frustrated", "fru"],
    "happiness": ["happy", "hap", "joy", "joyful"],
    "neutral": ["neutrality", "neu"],
    "sadness": ["sad"],
    "surprise": ["surprised", "sur", "pleasant surprise", "pleasant surprised"],
}
_EMOTION_OF = {
    spelling: emotion
    for emotion, spellings in _OTHER_SPELLINGS.items()
    for spelling in [emotion, *spellings]
}

# Tables 2 and 3 of the ADoGT paper, plus calm, and surprise for arousal.
_BINARY_TASKS = {
    "arousal": {
        "high": ["anger", "excitement", "fear", "happiness", "surprise"],
        "low": ["boredom", "calm", "disgust", "emphatic", "neutral", "rest", "sadness"],
    },
    "valence": {
        "negative": ["anger", "boredom", "disgust", "emphatic", "fear", "sadness"],
        "positive": ["calm", "excitement", "happiness", "neutral", "rest"],
    },
}

logger = logging.getLogger(__name__)


def known_emotion(spelling: str) -> str | None:
    """Return fastser's name for a usual spelling of an emotion, or None."""
    return _EMOTION_OF.get(spelling.strip().casefold().replace("_", " "))


def canonical_emotion(spelling: str) -> str:
    """Return fastser's name for an emotion; an unknown one stays as it is."""
    return known_emotion(spelling) or spelling.strip()


def shared_emotions(table: pd.DataFrame) -> list[str]:
    """Return the four usual emotions if every corpus has them, or else all that they share."""
    held = {name: set(clips.dropna()) for name, clips in table.groupby("corpus")["emotion"]}
    shared = set.intersection(*held.values())
    if len(shared) < 2:
        lists = "; ".join(f"{name} has {', '.join(sorted(held[name]))}" for name in held)
        raise InputError(f"the corpora share fewer than two emotions: {lists}")
    return list(FOUR_EMOTIONS) if shared.issuperset(FOUR_EMOTIONS) else sorted(shared)


def select_task(
    table: pd.DataFrame, task: str = "emotion", classes: Sequence[str] | None = None
) -> tuple[pd.DataFrame, list[str]]:
    """Keep the clips that have a class in `task`, and among `classes` if these emotions are given.

    Returns those clips, with an integer `label` in place of `emotion`, and the labels' names.
    """
    if task not in TASKS:
        raise InputError(f"unknown task {task!r}: choose from {', '.join(TASKS)}")
    emotions = table["emotion"]
    names = emotions
    if classes is not None:
        wanted, present = set(map(canonical_emotion, classes)), set(emotions.dropna())
        if absent := sorted(wanted - present):
            listed = ", ".join(sorted(present))
            raise InputError(f"classes: no clip is labelled {absent[0]!r}; there are {listed}")
        names = emotions.where(emotions.isin(wanted))
    if task in _BINARY_TASKS:
        sides = _BINARY_TASKS[task].items()
        names = names.map({name: side for side, members in sides for name in [side, *members]})

    kept = names.notna()
    if not kept.all():
        counts = emotions[~kept].fillna("no label").value_counts().sort_index()
        listed = ", ".join(f"{name} ({count})" for name, count in counts.items())
        logger.warning("Left out of the %s task: %s", task, listed)
    labels, class_names = pd.factorize(names[kept], sort=True)
    if len(class_names) < 2:
        raise InputError(f"the {task} task needs two classes, but found {list(class_names)}")
    selected = table[kept].drop(columns="emotion").assign(label=labels)
    return selected.reset_index(drop=True), list(class_names)
