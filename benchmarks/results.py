"""The results file, and the table of ratios that is drawn from it."""

import json
import platform
import re
from importlib.metadata import distributions

import torch

from fastser.diagnostics.contest import OURS, Standing
from fastser.storage import atomic_file

PACKAGES = "torch|numba|numpy|scipy|librosa|triton|cupy.*|opensmile|onnxruntime|transformers"


def save(rows, path):
    """Write the rows with the machine and versions, keeping the file's other contests."""
    kept = json.loads(path.read_text())["contests"] if path.exists() else []
    contests = {(row["name"], row["device"]): row for row in [*kept, *rows]}
    with atomic_file(path) as draft:
        results = {"machine": _machine(), "contests": list(contests.values())}
        draft.write_text(json.dumps(results, indent=1) + "\n")


def standing(row, clock="median"):
    return Standing({name: stats[clock] for name, stats in row["entrants"].items()})


def ratio_table(rows):
    """A line for each contest by the wall clock, and one under it for the card's time alone."""
    lines = [["Job", "fastser", "Fastest peer", "Speed-up", "Over floor", "Target"]]
    for row in rows:
        targets = row["speedup_target"], row["floor_target"], row.get("seconds_target")
        lines.append(_cells(row["name"], row, "median", *targets))
        if "device_median" in row["entrants"][OURS]:
            lines.append(
                _cells("The same, device time", row, "device_median", row["device_target"])
            )
    return markdown_table(lines)


def markdown_table(lines):
    """Padded, so that it also reads in a terminal."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def _cells(job, row, clock, speedup=None, over_floor=None, seconds=None):
    """The last three arguments are the targets."""
    result = standing(row, clock)
    peer, targets = result.fastest_peer, []
    if speedup:
        targets.append(f"{speedup:g}x: {_verdict(peer and result.speedup >= speedup)}")
    if over_floor:
        targets.append(f"{over_floor:g}x floor: {_verdict(result.over_floor <= over_floor)}")
    if seconds:
        targets.append(f"{_time(seconds)}: {_verdict(result.seconds[OURS] <= seconds)}")
    return [
        job,
        _cost(row["entrants"][OURS], clock),
        f"{peer}: {_cost(row['entrants'][peer], clock)}" if peer else "",
        f"{result.speedup:.2f}x" if peer else "",
        f"{result.over_floor:.2f}x" if result.over_floor else "",
        ", ".join(targets),
    ]


def _verdict(met):
    return "no peer" if met is None else "met" if met else "MISSED"


def _cost(stats, clock):
    memory = f", {stats['peak_bytes'] / 1e6:.0f} MB" if "peak_bytes" in stats else ""
    return _time(stats[clock]) + memory


def _time(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def _machine():
    from pytest_benchmark.plugin import get_cpu_info

    installed = {package.name: package.version for package in distributions()}
    return {
        "cpu": get_cpu_info().get("brand_raw"),
        "simd": torch.backends.cpu.get_cpu_capability(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "python": platform.python_version(),
        "versions": {n: v for n, v in sorted(installed.items()) if re.fullmatch(PACKAGES, n)},
    }
