"""The report's heat maps and settings, from `as_table`'s rows with each `Result` in `result`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fastser.experiments.results import Result
from fastser.methods.prediction import NO_SPEECH


@dataclass(frozen=True)
class HeatMap:
    """`values` as they are printed, and `levels` from 0 to 1 for their shades; NaN is blank."""

    title: str
    values: pd.DataFrame
    levels: pd.DataFrame
    digits: int = 1

    @property
    def rows(self) -> Iterator[tuple[str, list[float], list[float]]]:
        numbers = (table.to_numpy().tolist() for table in (self.values, self.levels))
        return zip(self.values.index, *numbers, strict=True)


def train_by_test(rows: pd.DataFrame, score: str, corpora: list[str]) -> list[HeatMap]:
    """A map for each system, from the fits on one corpus, if some target has several of those."""
    rows = rows[~(rows["labelled_share"] > 0) & rows["sources"].isin(corpora)]
    if not (rows.groupby("target")["sources"].nunique() > 1).any():
        return []
    maps = {
        system: _pivot(own, "sources", "target", score)
        for system, own in rows.groupby("system", sort=False)
    }
    low = min(values.min(axis=None) for values in maps.values())
    span = max(values.max(axis=None) for values in maps.values()) - low or 1
    return [HeatMap(title, values, (values - low) / span) for title, values in maps.items()]


def confusions(rows: pd.DataFrame, classes: list[str]) -> dict[str, list[HeatMap]]:
    """For each training set and target, each system's recall matrix, summed over seeds."""
    rows = rows[~rows["best_source"]]
    groups: dict[str, list[HeatMap]] = {}
    for (part, sources, target, system), own in rows.groupby(
        ["part", "sources", "target", "system"], sort=False
    ):
        total = np.sum([each.counts for each in own["result"]], axis=0)
        counts = pd.DataFrame(total, classes, [*classes, NO_SPEECH])
        counts = counts if total[:, -1].any() else counts.iloc[:, :-1]
        shares = counts.div(counts.sum(axis=1), axis=0)
        place = f"{sources} → {target}" + (f" ({part})" if rows["part"].nunique() > 1 else "")
        groups.setdefault(place, []).append(HeatMap(system, 100 * shares, shares, digits=0))
    return groups


def source_weights(rows: pd.DataFrame) -> list[HeatMap]:
    """The weight of each source for each target, averaged over seeds."""
    weights = pd.DataFrame(
        [
            (result.system, result.target, source, weight)
            for result in rows["result"]
            for source, weight in result.summary.get("source_weights", {}).items()
        ],
        columns=["system", "target", "source", "weight"],
    )
    maps = {
        system: _pivot(own, "source", "target", "weight")
        for system, own in weights.groupby("system", sort=False)
    }
    return [HeatMap(system, values, values, digits=3) for system, values in maps.items()]


def list_settings(results: list[Result]) -> dict[str, dict[str, str]]:
    """Each system's settings. One that was selected in each fold lists every value that won."""
    systems = {}
    for system in dict.fromkeys(each.system for each in results):
        own = [each.settings for each in results if each.system == system]
        settings = pd.DataFrame(own, dtype=object)
        systems[system] = {
            name: " or ".join(map(str, settings[name].unique())) for name in settings
        }
    return systems


def _pivot(rows: pd.DataFrame, index: str, columns: str, values: str) -> pd.DataFrame:
    """Means, with names in alphabetical order so that a corpus meets itself on the diagonal."""
    return rows.pivot_table(values, index, columns)
