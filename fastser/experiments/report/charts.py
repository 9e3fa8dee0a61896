"""The geometry of line and scatter charts, which `macros.html` draws as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

WIDTH, HEIGHT = 340, 230
_PLOT_X, _PLOT_Y = (58, WIDTH - 14), (HEIGHT - 40, 10)
_MOST_TICKS = 6


class Axis:
    """A linear scale from round numbers around `values` to a range of pixels."""

    def __init__(self, label: str, values: ArrayLike, pixels: tuple[int, int]) -> None:
        low, high = float(np.min(values)), float(np.max(values))
        least = (high - low or abs(high) or 1) / (_MOST_TICKS - 1)
        unit = 10 ** math.floor(math.log10(least))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
        first = math.floor(low / step)
        ticks = step * np.arange(first, max(math.ceil(high / step), first + 1) + 1)
        self.label, self.pixels, self._ends = label, pixels, ticks[[0, -1]]
        self.ticks = {f"{tick:.14g}": at for tick, at in zip(ticks, self.place(ticks), strict=True)}

    def place(self, values: ArrayLike) -> list[float]:
        return np.interp(np.asarray(values, float), self._ends, self.pixels).round(1).tolist()


@dataclass(frozen=True)
class Chart:
    """Points in pixels, by series. With axes they are joined by lines."""

    title: str
    series: dict[str, list[tuple[float, float]]]
    axes: tuple[Axis, Axis] | None = None
    size: tuple[int, int] = (WIDTH, HEIGHT)


Series = Mapping[str, tuple[ArrayLike, ArrayLike]]


def line_chart(title: str, series: Series, x_label: str, y_label: str) -> Chart:
    x, y = _axes(series, (x_label, y_label), (_PLOT_X, _PLOT_Y))
    return Chart(title, _place(series, x, y), (x, y))


def scatter_chart(title: str, series: Series) -> Chart:
    x, y = _axes(series, ("", ""), ((4, WIDTH - 4), (HEIGHT - 4, 4)))
    return Chart(title, _place(series, x, y))


def _axes(series: Series, labels: Sequence[str], pixels: Sequence[tuple[int, int]]) -> list[Axis]:
    values = (np.concatenate(along) for along in zip(*series.values(), strict=True))
    return [Axis(*axis) for axis in zip(labels, values, pixels, strict=True)]


def _place(series: Series, x: Axis, y: Axis) -> dict[str, list[tuple[float, float]]]:
    return {
        name: list(zip(x.place(across), y.place(up), strict=True))
        for name, (across, up) in series.items()
    }
