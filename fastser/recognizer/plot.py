"""A picture of a timeline: a lane for each recording's channel, a bar for each stretch."""

import itertools
from pathlib import Path

import pandas as pd

from fastser.data.splits import number_values
from fastser.errors import InputError
from fastser.storage import atomic_file

_FORMATS = (".png", ".svg", ".pdf")
_MOST_LANES = 100
_LONGEST_NAME = 40
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = {
    "anger": "#D55E00",
    "happiness": "#F0C800",
    "neutral": "#999999",
    "sadness": "#0072B2",
    "fear": "#CC79A7",
    "disgust": "#009E73",
    "surprise": "#56B4E9",
}


def check_plot(file: Path, recordings: int) -> None:
    """Refuse before any audio is read."""
    if file.suffix.lower() not in _FORMATS:
        raise InputError(f"{file}: a plot's name must end in one of {', '.join(_FORMATS)}")
    if not file.absolute().parent.is_dir():
        raise InputError(f"{file}: its folder does not exist")
    if recordings > _MOST_LANES:
        raise InputError(f"a plot holds up to {_MOST_LANES} recordings, not {recordings}")


def plot_timeline(timeline: pd.DataFrame, file: Path) -> None:
    """Draw what `Recognizer.timeline` returned. A bar's height is its emotion's probability."""
    from matplotlib import color_sequences
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    stretches, probabilities = timeline.iloc[:, :5], timeline.iloc[:, 5:]
    spare = itertools.cycle(color_sequences["Dark2"])
    colours = {name: _COLOURS.get(name) or next(spare) for name in probabilities}
    stretches = stretches.assign(height=0.8 * probabilities.max(axis=1))
    stretches["file"] = number_values(stretches["path"])
    lanes = stretches.groupby(["file", "channel"])
    has_channels = stretches.groupby("file")["channel"].max() > 0

    figure = Figure(figsize=(11, 1.3 + 0.5 * len(lanes)), layout="constrained")
    axes, names = figure.subplots(), []
    for lane, (_, rows) in enumerate(lanes):
        first, floor = rows.iloc[0], -lane - 0.4
        name = _printable(Path(first["path"]).name[-_LONGEST_NAME:])
        names.append(f"{name}, channel {first['channel']}" if has_channels[first["file"]] else name)
        axes.axhline(floor, color="#cccccc", linewidth=0.6)
        if rows["start"].isna().all():
            axes.text(
                0.005, -lane, first["emotion"], transform=axes.get_yaxis_transform(), va="center"
            )
        else:
            widths, fills = rows["end"] - rows["start"], [colours[each] for each in rows["emotion"]]
            axes.bar(rows["start"], rows["height"], widths, floor, align="edge", color=fills)
    axes.set_yticks([-lane for lane in range(len(names))], names)
    axes.set(xlim=(0, None), ylim=(0.5 - len(names), 0.5))
    axes.set_xlabel("Seconds. A bar's height is the probability of its emotion.")
    axes.tick_params(left=False)
    axes.spines[["left", "right", "top"]].set_visible(False)
    keys = [Patch(color=colour, label=_printable(name)) for name, colour in colours.items()]
    figure.legend(handles=keys, loc="outside upper center", ncols=min(len(keys), 8), frameon=False)
    with atomic_file(file) as draft:
        figure.savefig(draft, format=file.suffix[1:].lower(), dpi=150)


def _printable(text: str) -> str:
    """Matplotlib would read text between dollar signs as a formula."""
    return "".join(each if each.isprintable() else "?" for each in text).replace("$", r"\$")
