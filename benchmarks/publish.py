"""Redraws the table and chart of docs/performance.md from benchmarks/results.json.

Run as `python -m benchmarks.publish`.
"""

import json
import re
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.results import ratio_table, standing

RESULTS = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
GENERATED = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)


def section(results):
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    threads = max(row["threads"] for row in results["contests"])
    return (
        f"\n{machine['cpu']} ({machine['simd']}), {threads} threads; "
        f"Python {machine['python']}, {versions}.\n\n{ratio_table(results['contests'])}\n\n"
    )


def chart(rows):
    speedups = {row["name"]: standing(row).speedup for row in rows if standing(row).speedup}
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
    PAGE.write_text(GENERATED.sub(lambda _: section(results), PAGE.read_text()))
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastser"}):
        chart(results["contests"]).savefig(PAGE.with_name("speedups.svg"), metadata={"Date": None})
