"""How far a score would move with other speakers and seeds: intervals, and a paired test.

Both come from the jackknife, which leaves out each speaker in turn, and each seed. With ten
speakers or fewer a bootstrap's intervals are too narrow, and the jackknife's with Student's t are
not. Speakers and seeds are crossed, so the variance is the speakers' plus the seeds', less that of
their pairs, which both include.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from fastser.data.splits import number_values

SCORES = ("uar", "war", "f1")
LEVEL = 0.05

# A p-value is the level at which the interval just reaches zero, read off this grid.
_AT_LEVEL = 30
_LEVELS = LEVEL ** (np.arange(4 * _AT_LEVEL) / _AT_LEVEL)
_LEAST_VARIANCE = 1e-18


class _Error(NamedTuple):
    variance: np.ndarray  # (scores,)
    critical: np.ndarray  # (levels, scores or 1), in standard errors


class _Units(NamedTuple):
    """One way to group predictions, such as by speaker."""

    of_row: np.ndarray  # (predictions,)
    stratum: np.ndarray  # (units,): the test corpus, which a resample keeps


@dataclass(frozen=True)
class Estimate:
    """Scores in percent, and how they change without each unit. Every array ends in `SCORES`."""

    value: np.ndarray
    changes: dict[str, np.ndarray]  # by kind of unit, (units, scores)
    shares: dict[str, np.ndarray]  # by kind of unit, (units,): its part in the value

    @property
    def deviation(self) -> np.ndarray:
        """The standard deviation of the seeds' scores."""
        changes = self.changes["seed"][self.shares["seed"] > 0]
        return changes.std(axis=0) * np.sqrt(len(changes) * (len(changes) - 1) or np.nan)

    def pairs_with(self, other: "Estimate") -> bool:
        """Whether both rest on the same clips and seeds."""
        return all(np.array_equal(own, other.shares[kind]) for kind, own in self.shares.items())

    def __sub__(self, other: "Estimate") -> "Estimate":
        changes = {kind: each - other.changes[kind] for kind, each in self.changes.items()}
        return Estimate(self.value - other.value, changes, self.shares)

    @staticmethod
    def mean(estimates: "Sequence[Estimate]") -> "Estimate":
        def average(parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
            return {kind: np.mean([each[kind] for each in parts], axis=0) for kind in parts[0]}

        return Estimate(
            np.mean([each.value for each in estimates], axis=0),
            average([each.changes for each in estimates]),
            average([each.shares for each in estimates]),
        )


class Jackknife:
    """Over a table with the columns path, target, speaker, seed, truth and prediction.

    A clip whose speaker is not known counts as a speaker of its own.
    """

    def __init__(self, predictions: pd.DataFrame) -> None:
        answers, classes = pd.factorize(predictions[["truth", "prediction"]].to_numpy().ravel())
        self._truth, self._predicted = answers.reshape(-1, 2).T
        self._classes = len(classes)
        corpus, clip, speaker, seed = (
            number_values(predictions[column]) for column in ("target", "path", "speaker", "seed")
        )
        speaker = np.where(speaker < 0, -1 - clip, speaker)
        self._units = {
            "clip": _units(clip, corpus),
            "speaker": _units(speaker, corpus),
            "pair": _units(speaker * (seed.max() + 1) + seed, corpus),
            "seed": _units(seed, np.zeros_like(seed)),
        }

    def estimate(self, rows: np.ndarray) -> Estimate:
        """The mean over seeds of the scores of these rows: one system's, on one test corpus."""
        seed = np.unique(self._units["seed"].of_row[rows], return_inverse=True)[1]
        totals = self._count(rows, seed)
        scores, seeds = score_counts(totals), len(totals)
        changes, shares = {}, {}
        for kind, (of_row, stratum) in self._units.items():
            pairs, pair = np.unique(of_row[rows] * seeds + seed, return_inverse=True)
            unit, its_seed = np.divmod(pairs, seeds)
            without = score_counts(totals[its_seed] - self._count(rows, pair))
            sums = np.tile(scores.sum(axis=0), (len(stratum), 1))
            np.add.at(sums, unit, np.nan_to_num(without) - scores[its_seed])
            seeds_left = seeds - np.bincount(unit, np.isnan(without[:, 0]), len(stratum))
            changes[kind] = _ratio(sums, seeds_left[:, None]) - scores.mean(axis=0)
            shares[kind] = np.bincount(of_row[rows], minlength=len(stratum)) / len(rows)
        return Estimate(scores.mean(axis=0), changes, shares)

    def pooled(self, rows: np.ndarray) -> np.ndarray:
        """The scores of these rows as one set, whatever their seeds."""
        return score_counts(self._count(rows, np.zeros_like(rows))[0])

    def interval(self, estimate: Estimate) -> tuple[np.ndarray, np.ndarray]:
        """Wilson's 95% interval, at the number of independent clips that would vary as much."""
        variance, critical = self._crossed_error(estimate)
        share, clips = estimate.value / 100, 1 / np.square(estimate.shares["clip"]).sum()
        per_clip = _ratio(variance / 100**2, share * (1 - share))
        reach = critical[_AT_LEVEL] ** 2 * np.fmax(per_clip, 1 / clips)
        centre, half = share + reach / 2, np.sqrt(reach * share * (1 - share) + reach**2 / 4)
        return 100 * (centre - half) / (1 + reach), 100 * (centre + half) / (1 + reach)

    def test(self, gain: Estimate) -> tuple[np.ndarray, np.ndarray]:
        """For a difference on the same clips: the two-sided p, and half its 95% interval.

        A few speakers can agree by luck, so the difference must also hold clip by clip.
        """
        errors = self._crossed_error(gain), self._error(gain, "clip")
        halves = np.max([critical * np.sqrt(variance) for variance, critical in errors], axis=0)
        logs = [
            np.interp(abs(value), column, np.log(_LEVELS)) if np.isfinite(column[0]) else np.nan
            for value, column in zip(gain.value.round(9), halves.T, strict=True)
        ]
        return np.exp(logs), halves[_AT_LEVEL]

    def _crossed_error(self, estimate: Estimate) -> _Error:
        """Cochran and Cox's critical values. Satterthwaite's reject 15% with two noisy seeds."""
        speakers = self._error(estimate, "speaker")
        if np.count_nonzero(estimate.shares["seed"]) == 1:
            return speakers
        seeds, pairs = self._error(estimate, "seed"), self._error(estimate, "pair")
        both = speakers.variance + seeds.variance
        return _Error(
            np.max([both - pairs.variance, speakers.variance, seeds.variance], axis=0),
            (speakers.variance * speakers.critical + seeds.variance * seeds.critical) / both,
        )

    def _error(self, estimate: Estimate, kind: str) -> _Error:
        """From one kind of unit. It is NaN if a corpus has only one."""
        shares, stratum = estimate.shares[kind], self._units[kind].stratum
        variance, expected, noise = np.full(len(SCORES), _LEAST_VARIANCE), 0.0, 0.0
        for corpus in np.unique(stratum[shares > 0]):
            own = (stratum == corpus) & (shares > 0)
            variance += (own.sum() - 1) * estimate.changes[kind][own].var(axis=0)
            # The degrees of freedom follow the design: from two speakers' data they would be noise.
            squares = np.square(shares[own]).sum()
            effective_units = shares[own].sum() ** 2 / squares
            expected += squares
            noise += squares**2 / max(effective_units - 1, 1) if own.sum() > 1 else np.nan
        return _Error(variance, _critical_values(expected**2 / noise))

    def _count(self, rows: np.ndarray, group: np.ndarray) -> np.ndarray:
        truth, predicted = self._truth[rows], self._predicted[rows]
        counts = [
            np.bincount(group * self._classes + label, weights, (group.max() + 1) * self._classes)
            for label, weights in ((truth, truth == predicted), (truth, None), (predicted, None))
        ]
        return np.stack([each.reshape(-1, self._classes) for each in counts], axis=1)


def score_counts(counts: np.ndarray) -> np.ndarray:
    """(..., `SCORES`) from (..., 3, classes) counts of the clips that are right, true, predicted.

    UAR and macro F1 are means over the classes that truly occur.
    """
    right, true, predicted = np.moveaxis(counts, -2, 0)
    sums = (right / true.clip(1), right, 2 * right / (true + predicted).clip(1))
    sizes = (true > 0, true, true > 0)
    return 100 * _ratio(np.stack(sums, -1).sum(-2), np.stack(sizes, -1).sum(-2))


def score_confusion(confusion: np.ndarray) -> np.ndarray:
    """`SCORES` from (true, predicted) counts. Columns past the last class count as wrong."""
    predicted = confusion.sum(0)[: len(confusion)]
    return score_counts(np.array([confusion.diagonal(), confusion.sum(1), predicted]))


def holm(chances: np.ndarray) -> np.ndarray:
    """Adjust p-values, so that all of the tests together keep the level. NaN is no test."""
    order = np.argsort(chances)
    factors = np.isfinite(chances).sum() - np.arange(len(chances))
    return np.maximum.accumulate(factors * chances[order]).clip(max=1)[np.argsort(order)]


def _units(names: np.ndarray, stratum: np.ndarray) -> _Units:
    both = names * (stratum.max() + 1) + stratum
    _, first, of_row = np.unique(both, return_index=True, return_inverse=True)
    return _Units(of_row, stratum[first])


@lru_cache
def _critical_values(freedom: float) -> np.ndarray:
    return stdtrit(freedom, 1 - _LEVELS[:, None] / 2)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.nan)
