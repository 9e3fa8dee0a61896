"""Redraws the tables and chart of docs/performance.md from the results files beside this one.

Run as `python -m benchmarks.publish`.
"""

import json
import re
from collections import defaultdict
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.results import markdown_table, ratio_table, standing
from fastser.diagnostics.contest import OURS

RESULTS = Path(__file__).with_name("results.json")
GPU_RESULTS = RESULTS.with_name("results-h100.json")
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
DROP_IN = re.compile(r"(?P<job>\w+) drop-in, n_fft (?P<column>\d+)(?P<size>.*)")
LIBROSA = re.compile(r"librosa's (?P<job>\w+)(?P<size>), (?P<column>.*)")
START_UP = re.compile(r"Start-up: (?P<job>[^,]+)(?P<size>)(?:, (?P<column>.*))?")


def describe_machine(results):
    machine, threads = results["machine"], max(row["threads"] for row in results["contests"])
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    card = f"{machine['gpu']}, hosted by " if machine["gpu"] else ""
    return (
        f"{card}{machine['cpu']} ({machine['simd']}), {threads} threads; "
        f"Python {machine['python']}, {versions}."
    )


def cpu_section(results):
    rows = results["contests"]
    return [
        describe_machine(results),
        ratio_table(headline(rows)),
        "### Audio drop-ins",
        "The speed-up over the fastest of torch, SciPy and librosa, by `n_fft`. The targets are 2x "
        "on the batch and 1x on one clip.",
        grid(rows, DROP_IN, lambda row: f"{standing(row).speedup:.1f}x"),
        "### librosa, function by function",
        "The speed-up over librosa on one thread, by the clip's length. The targets are 10x for "
        "`hpss` and `pyin`, and 1x for the rest.",
        grid(rows, LIBROSA, lambda row: f"{standing(row).speedup:.1f}x"),
        "### Start-up",
        "Each command in a new process, on next to no audio. The kernel cache is cold once after "
        "installing. The target for `train` is a cold start at most 10 s longer than a warm one.",
        grid(rows, START_UP, _start_up_cell),
    ]


def gpu_section(results):
    return [describe_machine(results), ratio_table(by_job(results["contests"]))]


def fill(page, marker, paragraphs):
    between = rf"(?<=<!-- {marker} -->\n).*(?=<!-- end of {marker} -->)"
    return re.sub(between, lambda _: "\n" + "\n\n".join(paragraphs) + "\n\n", page, flags=re.DOTALL)


def _start_up_cell(row):
    seconds, target = standing(row).seconds[OURS], row.get("seconds_target")
    return f"{seconds:.1f} s" + (f": {'met' if seconds <= target else 'MISSED'}" if target else "")


def headline(rows):
    families = (DROP_IN, LIBROSA, START_UP)
    return by_job(row for row in rows if not any(kind.match(row["name"]) for kind in families))


def by_job(rows):
    return sorted(rows, key=lambda row: row["name"].split(",")[0].lower())


def grid(rows, pattern, cell):
    """A family of contests as a table: `pattern` splits a name into its row and column."""
    table = defaultdict(dict)
    for row in rows:
        if found := pattern.match(row["name"]):
            table[found["job"] + found["size"]][found["column"] or "no kernels"] = cell(row)
    columns = list(dict.fromkeys(column for cells in table.values() for column in cells))
    body = [[job, *(cells.get(column, "") for column in columns)] for job, cells in table.items()]
    return markdown_table([["", *columns], *body])


def chart(rows):
    speedups = {row["name"]: ratio for row in rows if (ratio := standing(row).speedup)}
    figure = Figure(figsize=(10, 0.8 + 0.25 * len(speedups)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a6f97" if speedup >= 1 else "#c1440e" for speedup in speedups.values()]
    bars = axes.barh(list(speedups), [s - 1 for s in speedups.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{speedup:.1f}x" for speedup in speedups.values()], padding=3, size=8)
    axes.set(xscale="log", xlabel="Speed-up over the fastest peer")
    axes.set_xticks([1, 2, 5, 10, 20], ["1x", "2x", "5x", "10x", "20x"])
    axes.set_xticks([], minor=True)
    axes.set_xlim(min(1, *speedups.values()) * 0.8, max(speedups.values()) * 1.3)
    axes.tick_params(labelsize=8, left=False)
    axes.margins(y=0.01)
    axes.invert_yaxis()
    axes.spines[["top", "right", "left"]].set_visible(False)
    return figure


if __name__ == "__main__":
    results = json.loads(RESULTS.read_text())
    page = fill(PAGE.read_text(), "results", cpu_section(results))
    PAGE.write_text(fill(page, "GPU results", gpu_section(json.loads(GPU_RESULTS.read_text()))))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastser"}):
        chart(headline(results["contests"])).savefig(
            PAGE.with_name("speedups.svg"), metadata={"Date": None}
        )
