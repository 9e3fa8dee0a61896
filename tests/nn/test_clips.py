import pytest
import torch

from fastser import InputError
from fastser.nn import Clips


def test_a_clip_never_spills_into_the_next():
    clips = Clips.from_list([torch.arange(4.0), torch.ones(1)])
    with pytest.raises(InputError, match="longest clip has 4"):
        clips.padded(3)
    with pytest.raises(InputError, match="no more than"):
        clips.cropped(torch.tensor([5, 0]))


def test_a_long_float16_clip_has_a_finite_mean():
    mean = Clips.from_list([torch.full((9000, 1), -9.0, dtype=torch.float16)]).mean()
    assert mean.dtype == torch.float16 and mean.item() == -9


@pytest.mark.parametrize("lengths", [[4], [2, 2]])
def test_rows_that_no_clip_owns_reach_no_mean(lengths):
    with pytest.raises(IndexError):
        Clips(torch.ones(10, 1), torch.tensor(lengths)).mean()
