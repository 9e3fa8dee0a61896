"""`pytest --benchmark`: runs only the contests, and ends with a table of ratios."""

import os
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parent
ROWS = pytest.StashKey[list]()


def pytest_addoption(parser):
    group = parser.getgroup("benchmark")
    group.addoption("--benchmark", action="store_true", help="Time fastser beside its peers.")
    group.addoption("--results", type=Path, help="Merge the timings into this JSON file.")


def pytest_configure(config):
    config.stash[ROWS] = []


def pytest_collection_modifyitems(config, items):
    timed = [item for item in items if item.path.is_relative_to(BENCHMARKS)]
    untimed = [item for item in items if not item.path.is_relative_to(BENCHMARKS)]
    items[:], left_out = (timed, untimed) if config.getoption("--benchmark") else (untimed, timed)
    config.hook.pytest_deselected(items=left_out)


@pytest.fixture
def race(request):
    """A function that times a `Contest`, records its row for the closing table, and returns it."""
    from benchmarks.timing import run_contest

    def run(contest):
        request.config.stash[ROWS].append(row := run_contest(contest, request))
        return row

    return run


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    if not (rows := config.stash[ROWS]):
        return
    from benchmarks.results import ratio_table, save

    terminalreporter.section("fastser against the fastest peer")
    if terminalreporter.stats.get("failed"):
        terminalreporter.write_line("No ratios are reported while a check fails.")
        return
    terminalreporter.write_line(ratio_table(rows))
    if path := config.getoption("--results"):
        save(rows, path)


@pytest.fixture(scope="session")
def corpora():
    """The folder that holds emodb, nemo, ravdess and tess; the tests use it too."""
    if not os.environ.get("FASTSER_CORPORA"):
        pytest.skip("set FASTSER_CORPORA to test on real recordings")
    return Path(os.environ["FASTSER_CORPORA"])
