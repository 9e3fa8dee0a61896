import pytest

from fastser.diagnostics.catalog import CONTESTS


@pytest.mark.parametrize(
    "contest",
    [
        pytest.param(contest, id=str(contest), marks=[pytest.mark.gpu] * (contest.device == "cuda"))
        for contest in CONTESTS
    ],
)
def test_op(race, contest):
    race(contest)
