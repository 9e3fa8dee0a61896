"""Listen to every clip of a table before using it: find broken, silent and repeated recordings."""

import hashlib
import itertools
import logging
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from fastser.data.audio import SAMPLE_RATE
from fastser.data.decoding import Outcome, process_audio, report_problems
from fastser.errors import InputError

SHORTEST_SECONDS = 0.1  # Enough for every method and extractor.
_COPIES_NAMED = 5

Sound = tuple[float, bytes]  # seconds, and a digest of the decoded samples

logger = logging.getLogger(__name__)


def audit(table: pd.DataFrame) -> pd.DataFrame:
    """Add the columns seconds, silent, problem, and copy_of: an earlier clip of the same sound."""
    return _with_findings(table, _listen(table["path"]))


def distinct_clips(*tables: pd.DataFrame) -> list[pd.DataFrame]:
    """Keep each table's first clip of each sound, so that no copy can straddle a split.

    Raises one error that lists every recording that cannot be used.
    """
    outcomes = _listen(path for table in tables for path in table["path"])
    report_problems(outcomes)
    remaining = iter(outcomes)
    return [_without_copies(table, itertools.islice(remaining, len(table))) for table in tables]


def identify_clips(table: pd.DataFrame) -> pd.DataFrame:
    """Like `distinct_clips`, and add the column `sound`: the SHA-256 of the decoded samples."""
    outcomes = _listen(table["path"])
    report_problems(outcomes)
    sounds = [clip.result[1].hex() for clip in outcomes if clip.result]
    return _without_copies(table.assign(sound=sounds), outcomes)


def usable_paths(paths: Iterable[str]) -> list[str]:
    """Leave out the recordings that cannot be used, and name each in a warning."""
    outcomes = _listen(paths)
    if problems := [clip.problem for clip in outcomes if clip.problem]:
        lines = "\n  ".join(problems)
        logger.warning("Skipped %d of %d recordings:\n  %s", len(problems), len(outcomes), lines)
    if len(problems) == len(outcomes):
        raise InputError("no usable recording is left")
    return [clip.path for clip in outcomes if not clip.problem]


def usable_clips(table: pd.DataFrame) -> pd.DataFrame:
    """Like `usable_paths`, for a table from `load_corpus`. No corpus may be lost whole."""
    kept = table[table["path"].isin(usable_paths(table["path"]))]
    if lost := set(table["corpus"]) - set(kept["corpus"]):
        raise InputError(f"no usable recording is left in {', '.join(sorted(lost))}")
    return kept.reset_index(drop=True)


def _listen(paths: Iterable[str]) -> list[Outcome[Sound]]:
    return list(process_audio(_identify, paths, "Checking audio"))


def _identify(waveforms: list[np.ndarray]) -> Iterator[Sound]:
    for waveform in waveforms:
        seconds = len(waveform) / SAMPLE_RATE
        if seconds < SHORTEST_SECONDS:
            raise InputError(f"too short: {seconds:.4f} s, and the minimum is {SHORTEST_SECONDS} s")
        yield seconds, hashlib.sha256(waveform.data).digest()


def _with_findings(table: pd.DataFrame, outcomes: list[Outcome[Sound]]) -> pd.DataFrame:
    first: dict[Sound, Outcome[Sound]] = {}
    originals = [first.setdefault(clip.result, clip) if clip.result else clip for clip in outcomes]
    # As objects, since pandas' own strings cannot hold every file name.
    names = partial(pd.Series, index=table.index, dtype=object)
    return table.assign(
        seconds=[clip.result[0] if clip.result else 0.0 for clip in outcomes],
        silent=[clip.silent for clip in outcomes],
        problem=names([clip.problem for clip in outcomes]),
        copy_of=names(
            [
                None if original is clip else original.path
                for clip, original in zip(outcomes, originals, strict=True)
            ]
        ),
    )


def _without_copies(table: pd.DataFrame, outcomes: Iterable[Outcome[Sound]]) -> pd.DataFrame:
    audited = _with_findings(table, list(outcomes))
    copies = audited.dropna(subset="copy_of")
    if len(copies):
        named = copies.head(_COPIES_NAMED)
        lines = [f"{clip.path} repeats {clip.copy_of}" for clip in named.itertuples()]
        if len(copies) > len(named):
            lines.append("`fastser corpus` lists them all")
        logger.warning("Left out %d duplicate clip(s):\n  %s", len(copies), "\n  ".join(lines))
    return table[audited["copy_of"].isna()].reset_index(drop=True)
