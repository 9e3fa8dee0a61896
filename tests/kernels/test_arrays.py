import pytest

from fastser.kernels.numba import arrays

SHAPE = (1024, 1500)


@pytest.fixture(autouse=True)
def no_spares():
    arrays.spare_blocks.clear()


@pytest.mark.parametrize("keep", [lambda t: t[3:].T, lambda t: t.numpy()[3:], lambda t: t.detach()])
def test_memory_is_reused_only_after_its_last_view_has_died(keep):
    tensor = arrays.empty(SHAPE).fill_(1)
    address, view = tensor.data_ptr(), keep(tensor)
    del tensor
    other = arrays.empty(SHAPE).fill_(2)
    assert (view == 1).all()
    del view
    assert arrays.empty(SHAPE).data_ptr() == address != other.data_ptr()


def test_spare_memory_stays_within_its_limit(monkeypatch):
    monkeypatch.setattr(arrays, "SPARE_BYTES", 20 << 20)
    tensors = [arrays.empty(SHAPE) for _ in range(8)]
    del tensors
    assert 0 < sum(map(len, arrays.spare_blocks.values())) <= 20 << 20
