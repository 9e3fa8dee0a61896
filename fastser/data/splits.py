"""Seeded splits of a table of clips. The target's split never reads a label."""

import numpy as np
import pandas as pd

from fastser.errors import InputError

TEST_FRACTION = 0.3
_FEWEST_SPEAKERS = 3  # Holding out one of two speakers would halve a corpus's voices.


def split_target(
    table: pd.DataFrame, seed: int, speaker_disjoint: bool = False, fraction: float = TEST_FRACTION
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split a target corpus into a part to adapt to and a `fraction` to test on.

    The parts share speakers, as in the MUTCL poster, unless `speaker_disjoint` is set.
    """
    name = ", ".join(table["corpus"].unique())
    if speaker_disjoint and table["speaker"].isna().any():
        raise InputError(f"a speaker-disjoint split needs every clip's speaker, which {name} lacks")
    unit = "speaker" if speaker_disjoint else "path"
    if len(_distinct(table[unit])) < 2:
        raise InputError(f"{name} cannot be split: it has only one {unit}")
    held_out = _draw(table[unit], fraction, np.random.default_rng(seed))
    return _partition(table, table[unit].isin(held_out))


def split_validation(
    labelled: pd.DataFrame, seed: int, fraction: float = 0.2
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split labelled sources into training and validation clips; training keeps every class.

    Whole speakers are held out, from each corpus that has at least three, or from all corpora
    together if none has. Where speakers are unknown, single clips are held out instead.
    """
    rng = np.random.default_rng(seed)
    speakers = labelled["speaker"]
    pools = [pool for _, pool in speakers.groupby(labelled["corpus"])]
    pools = [pool for pool in pools if pool.nunique() >= _FEWEST_SPEAKERS] or [speakers]
    if pools[0].nunique() >= 2:
        drawn = [speaker for pool in pools for speaker in _draw(pool, fraction, rng)]
        training, validation = _partition(labelled, speakers.isin(drawn))
        if set(training["label"]) == set(labelled["label"]):
            return training, validation

    pools = [pool for _, pool in labelled.groupby("label")["path"] if len(_distinct(pool)) >= 2]
    if not pools:
        raise InputError("too few labelled clips to hold any out: a class needs at least two")
    drawn = [path for pool in pools for path in _draw(pool, fraction, rng)]
    return _partition(labelled, labelled["path"].isin(drawn))


def number_values(values: pd.Series) -> np.ndarray:
    """`pd.factorize`'s codes. Before pandas 3.1, it takes all undecodable paths for one."""
    return pd.factorize(values.map(ascii, na_action="ignore"))[0]


def _distinct(values: pd.Series) -> list[str]:
    return values.dropna().drop_duplicates().tolist()  # Not `unique`, for the same reason.


def _draw(values: pd.Series, fraction: float, rng: np.random.Generator) -> list[str]:
    """Draw a share of the distinct values: at least one, and never all."""
    distinct = _distinct(values)
    count = min(max(round(fraction * len(distinct)), 1), len(distinct) - 1)
    return [distinct[index] for index in rng.permutation(len(distinct))[:count]]


def _partition(table: pd.DataFrame, held_out: pd.Series) -> tuple[pd.DataFrame, pd.DataFrame]:
    return table[~held_out].reset_index(drop=True), table[held_out].reset_index(drop=True)
