"""From predictions to scores with intervals, tests against a baseline, and winners."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fastser.data.splits import number_values
from fastser.errors import InputError
from fastser.experiments.candidates import BASELINES
from fastser.experiments.results import (
    BEST_SOURCE,
    MEAN,
    MEAN_OF_COMPLETE,
    Run,
    as_table,
    best_sources,
)
from fastser.experiments.uncertainty import LEVEL, SCORES, Estimate, Jackknife, holm

_WHERE = ["task", "part", "sources", "target", "by", "group", "clips", "speakers"]
_SCORED = ["system", "method", "features", "score", "value", "deviation", "low", "high"]
_TESTED = ["baseline", "gain", "gain_low", "gain_high", "p", "p_holm", "winner"]


class _Scored(NamedTuple):
    estimate: Estimate
    rows: np.ndarray


def compare_systems(predictions: pd.DataFrame, baseline: str | None = None) -> pd.DataFrame:
    """Return a row per training set, target, group of clips, system and score, as `summary.csv`.

    Args:
        predictions: As from `load_predictions`, or any selection of its rows.
        baseline: The system to test the others against; by default svm, cnn or resnet.
    """
    if baseline is not None and baseline not in (systems := list(predictions["system"].unique())):
        raise InputError(f"baseline {baseline!r} is not among the systems: {', '.join(systems)}")
    parts = predictions.groupby(["task", "part"], sort=False)
    rows = [row for _, part in parts for row in _Part(part, baseline).rows()]
    return pd.DataFrame(rows, columns=_WHERE + _SCORED + _TESTED)


def compare_run(run: Run, predictions: pd.DataFrame) -> pd.DataFrame:
    """Like `compare_systems`, but a table of the best sources keeps only those, and no tests."""
    keys, tables = ["task", "part", "sources", "target", "system"], []
    for _, results in as_table(run.cells).groupby(["task", "part"], sort=False):
        chosen = results["best_source"].any()
        kept = best_sources(results, run.score) if chosen else results
        own = kept[keys].drop_duplicates().merge(predictions, on=keys)
        table = compare_systems(own.assign(sources=BEST_SOURCE) if chosen else own)
        tables.append(table[_WHERE + _SCORED].assign(winner=False) if chosen else table)
    return pd.concat(tables, ignore_index=True).reindex(columns=_WHERE + _SCORED + _TESTED)


class _Part:
    """One table of an experiment."""

    def __init__(self, predictions: pd.DataFrame, baseline: str | None) -> None:
        self.table = table = predictions.reset_index(drop=True)
        self.jackknife = Jackknife(table)
        self.title = table["task"][0], table["part"][0]
        systems = table.drop_duplicates("system").set_index("system")
        self.systems = systems[["method", "features"]].to_dict("index")
        self.baselines = _baseline_of_each(self.systems, baseline)
        self.columns = {name: number_values(table[name]) for name in ("path", "speaker")}

    def rows(self) -> Iterator[dict[str, Any]]:
        places, classes = [], []
        for (sources, target), own in self.table.groupby(["sources", "target"], sort=False):
            places.append(self._score(own))
            classes.append(frozenset(own["truth"]))
            yield from self._describe(places[-1], sources, target)
            for gender, clips in own.groupby("gender"):
                yield from self._describe(self._score(clips), sources, target, "gender", gender)
            yield from self._by_speaker(own, sources, target)
        title = MEAN
        if len(set(classes)) > 1:
            title, every = MEAN_OF_COMPLETE, frozenset().union(*classes)
            places = [place for place, own in zip(places, classes, strict=True) if own == every]
        if len(places) > 1:
            means = {
                system: _Scored(
                    Estimate.mean([place[system].estimate for place in places]),
                    np.concatenate([place[system].rows for place in places]),
                )
                for system in self.systems
                if all(system in place for place in places)
            }
            yield from self._describe(means, "", title)

    def _score(self, clips: pd.DataFrame) -> dict[str, _Scored]:
        return {
            system: _Scored(self.jackknife.estimate(rows.to_numpy()), rows.to_numpy())
            for system, rows in clips.groupby("system", sort=False).groups.items()
        }

    def _describe(self, scored: Mapping[str, _Scored], *place: str) -> Iterator[dict[str, Any]]:
        """The rows of the systems that met one set of clips."""
        tested = [system for system in scored if self.baselines.get(system) in scored]
        tests = {name: self._test(scored[name], scored[self.baselines[name]]) for name in tested}
        intervals = {name: self.jackknife.interval(each.estimate) for name, each in scored.items()}
        for column, score in enumerate(SCORES):
            chances = holm(np.array([tests[system][1][column] for system in tested]))
            adjusted = dict(zip(tested, chances, strict=True))
            winner = self._winner(scored, column)
            for system, (estimate, rows) in scored.items():
                low, high = (end[column] for end in intervals[system])
                row = self._row(rows, system, *place) | {
                    "score": score,
                    "value": estimate.value[column],
                    "deviation": estimate.deviation[column],
                    "low": low,
                    "high": high,
                    "winner": system == winner and bool(adjusted.get(system, 0) < LEVEL),
                }
                if system in tests:
                    gain, p, half = (each[column] for each in tests[system])
                    row |= {"baseline": self.baselines[system], "gain": gain, "p": p}
                    row |= {"gain_low": gain - half, "gain_high": gain + half}
                    row["p_holm"] = adjusted[system]
                yield row

    def _by_speaker(
        self, clips: pd.DataFrame, sources: str, target: str
    ) -> Iterator[dict[str, Any]]:
        """A seed tests a speaker on few clips, so all seeds' predictions are scored as one set."""
        for (speaker, system), index in clips.groupby(["speaker", "system"]).groups.items():
            row = self._row(index.to_numpy(), system, sources, target, "speaker", speaker)
            for score, value in zip(SCORES, self.jackknife.pooled(index.to_numpy()), strict=True):
                yield row | {"score": score, "value": value, "winner": False}

    def _test(self, ours: _Scored, theirs: _Scored) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if not ours.estimate.pairs_with(theirs.estimate):
            raise InputError("a paired test needs each system's predictions for the same clips")
        gain = ours.estimate - theirs.estimate
        return gain.value.round(9) + 0.0, *self.jackknife.test(gain)  # No -0.0

    def _winner(self, scored: Mapping[str, _Scored], column: int) -> str | None:
        """The system that beats each of the others in a test of their own."""
        ranked = sorted(scored, key=lambda system: -scored[system].estimate.value[column])
        beats = (
            self._test(scored[ranked[0]], scored[other])[1][column] < LEVEL for other in ranked[1:]
        )
        return ranked[0] if len(ranked) > 1 and all(beats) else None

    def _row(
        self,
        rows: np.ndarray,
        system: str,
        sources: str,
        target: str,
        by: str = "",
        group: str = "",
    ) -> dict[str, Any]:
        clips, speakers = (np.unique(self.columns[name][rows]) for name in ("path", "speaker"))
        where = [*self.title, sources, target, by, group, len(clips), int((speakers >= 0).sum())]
        return dict(zip(_WHERE, where, strict=True)) | {"system": system} | self.systems[system]


def _baseline_of_each(
    systems: Mapping[str, Mapping[str, str]], named: str | None
) -> dict[str, str]:
    """By default the baseline on the same features, or else the first."""
    baselines = [name for name, each in systems.items() if each["method"] in BASELINES]
    baselines = baselines if named is None else [named]
    by_features = {systems[name]["features"]: name for name in reversed(baselines)}
    return {
        name: by_features.get(each["features"], baselines[0])
        for name, each in systems.items()
        if baselines and name not in baselines
    }
