"""The papers' figures. Each is drawn if the results hold what it shows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fastser.experiments.report.charts import Chart, line_chart, scatter_chart


@dataclass(frozen=True)
class Figure:
    title: str
    caption: str
    charts: list[Chart]

    @property
    def legend(self) -> list[str]:
        """The names of the series, each of which has one colour in all the charts."""
        return list(dict.fromkeys(name for chart in self.charts for name in chart.series))


def draw_all(rows: pd.DataFrame, score: str, classes: list[str]) -> list[Figure]:
    figures = [
        _labelled_target(rows, score),
        _domain_accuracy(rows),
        _convergence(rows),
        *_embeddings(rows, classes),
    ]
    return [figure for figure in figures if figure.charts]


def _labelled_target(rows: pd.DataFrame, score: str) -> Figure:
    charts = []
    for place, own in _by_place(rows.dropna(subset="labelled_share")):
        means = own.pivot_table(score, "labelled_share", "system", sort=False)
        series = {system: (100 * means.index, means[system]) for system in means}
        charts.append(line_chart(place, series, "labelled share, %", f"{score.upper()}, %"))
    caption = "The share is of the target's 7/10. Every point is scored on the same 3/10."
    return Figure("Labelled target clips", caption, charts)


def _domain_accuracy(rows: pd.DataFrame) -> Figure:
    points = pd.DataFrame(
        [
            (each.sources, each.target, each.system, attribute, int(step), accuracy)
            for each in rows["result"]
            for attribute, curve in each.summary.get("domain_accuracy", {}).items()
            for step, accuracy in curve.items()
        ],
        columns=["sources", "target", "system", "attribute", "step", "accuracy"],
    )
    charts = []
    # The curves say something only beside those of `multitask`, which has no reversal.
    for place, own in _by_place(points) if (rows["method"] == "multitask").any() else []:
        for attribute, head in own.groupby("attribute"):
            means = head.pivot_table("accuracy", "step", "system", sort=False).sort_index()
            curves = {system: means[system].dropna() for system in means}
            series = {system: (curve.index, curve) for system, curve in curves.items()}
            charts.append(line_chart(place, series, "step", f"{attribute} accuracy, %"))
    caption = (
        "Accuracy on the training batches since the previous point, averaged over seeds. Reversal "
        "works if it keeps dann's head below multitask's."
    )
    return Figure("The domain classifier", caption, charts)


def _convergence(rows: pd.DataFrame) -> Figure:
    charts = []
    for place, own in _by_place(rows[rows["seed"] == 0]):
        series = {
            each.system: (np.arange(len(history)), np.array(history) - history[0])
            for each in own["result"]
            if (history := each.summary.get("objective_history"))
        }
        if series:
            charts.append(line_chart(place, series, "iteration", "change in the objective"))
    caption = "MUTCL's objective less its value at the start, which is pooled PCA. Seed 0."
    if stopped := sum(not each.summary.get("converged", True) for each in rows["result"]):
        caption += f" Over all seeds, {stopped} fit(s) stopped before they had converged."
    return Figure("Convergence", caption, charts)


def _embeddings(rows: pd.DataFrame, classes: list[str]) -> Iterator[Figure]:
    for result in rows["result"]:
        if (embedding := result.embedding) is None:
            continue
        corpora = [
            f"{name} (target)" if name == result.target else name for name in embedding["corpus"]
        ]
        colourings = {"corpus": corpora, "class": [classes[label] for label in embedding["label"]]}
        for colouring, names in colourings.items():
            masks = {name: np.array(names) == name for name in sorted(set(names))}
            charts = [
                scatter_chart(stage, {name: (x[mask], y[mask]) for name, mask in masks.items()})
                for stage, (x, y) in zip(
                    embedding["points"], np.array(list(embedding["points"].values())), strict=True
                )
            ]
            caption = (
                f"{result.sources} → {result.target}, seed {result.seed}: a sample of each source "
                "and of the target's test clips, laid out after the fit."
            )
            yield Figure(f"t-SNE by {colouring}", caption, charts)


def _by_place(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for (sources, target), own in rows.groupby(["sources", "target"], sort=False):
        yield f"{sources} → {target}", own
