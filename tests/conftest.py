import os
import shutil

import numpy as np
import pytest
import torch
from hypothesis import settings
from torch.utils._pytree import tree_leaves

from fastser import provenance, use_backend
from fastser.text import printable
from tests.graph_emulator import emulate_graphs

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

NEED_NEW_TORCH = ("new_torch", "emulated", "gpu")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if torch.__version__ < "2.11" and any(map(item.get_closest_marker, NEED_NEW_TORCH)):
        pytest.skip("needs torch 2.11 or later")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """pytest-xdist cannot send captured output that holds a file name's undecodable bytes."""
    report = yield
    report.sections = [(title, printable(text)) for title, text in report.sections]
    return report


@pytest.fixture(scope="session", autouse=True)
def private_feature_cache(tmp_path_factory):
    os.environ["FASTSER_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def edit_source(tmp_path_factory, monkeypatch):
    """Add a line to a file of the copy of fastser that stored work is then keyed by."""
    copy = tmp_path_factory.mktemp("source") / "fastser"
    shutil.copytree(provenance._ROOT, copy, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(provenance, "_ROOT", copy)

    def edit(file, line, old=None):
        text = (copy / file).read_text("utf-8")
        assert old is None or old in text
        (copy / file).write_text(text.replace(old, line) if old else f"{text}{line}\n", "utf-8")
        provenance._read.cache_clear()

    yield edit
    provenance._read.cache_clear()


@pytest.fixture(scope="module")
def triton_interpreter():
    """Check every address, and mend the interpreter's bfloat16 product and run-time `range`."""
    if torch.cuda.is_available():
        pytest.skip("the `gpu` tests run the Triton kernels here")
    tl = pytest.importorskip("triton.language")
    interpreter = pytest.importorskip("triton.runtime.interpreter")
    builder, executor = interpreter.InterpreterBuilder, interpreter.GridExecutor
    real_call, real_dot = executor.__call__, builder.create_dot
    real_patch_tensor, spans = interpreter._patch_lang_tensor, []

    def call(self, *args, **kwargs):
        tensors = [arg for arg in tree_leaves(args) if isinstance(arg, torch.Tensor)]
        spans[:] = [(t.data_ptr(), t.data_ptr() + t.nbytes) for t in tensors]
        return real_call(self, *args, **kwargs)

    def checked(access, mask_position):
        def check_then_access(self, pointers, *args):
            addresses = pointers.data[args[mask_position].data.astype(bool)]
            within = (np.all((low <= addresses) & (addresses < high)) for low, high in spans)
            assert any(within), "an access is out of bounds"
            return access(self, pointers, *args)

        return check_then_access

    def dot(self, a, b, *args):
        if a.dtype.scalar == tl.bfloat16:
            a, b = self.cast_impl(a, tl.float32), self.cast_impl(b, tl.float32)
        return real_dot(self, a, b, *args)

    def patch_tensor(tensor, scope):  # Triton 3.6 calls `int` on an array, which NumPy 2.4 refuses.
        real_patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executor, "__call__", call)
        patch.setattr(builder, "create_masked_load", checked(builder.create_masked_load, 0))
        patch.setattr(builder, "create_masked_store", checked(builder.create_masked_store, 1))
        patch.setattr(builder, "create_dot", dot)
        patch.setattr(interpreter, "_patch_lang_tensor", patch_tensor)
        yield


EMULATED_AND_REAL = [
    pytest.param("cpu", marks=pytest.mark.emulated),
    pytest.param("cuda", marks=pytest.mark.gpu),
]


@pytest.fixture(scope="module", params=EMULATED_AND_REAL)
def triton_device(request):
    """A device on which `use_backend("triton")` works."""
    if request.param == "cpu":
        request.getfixturevalue("triton_interpreter")
    return request.param


@pytest.fixture(params=EMULATED_AND_REAL)
def graph_device(request, monkeypatch):
    """A device that replays graphs. The emulated one sees PyTorch's operators, and not Numba's."""
    if request.param == "cuda":
        yield "cuda"
        return
    emulate_graphs(monkeypatch)
    with use_backend("reference"):
        yield "cpu"


@pytest.fixture
def replays(graph_device, monkeypatch):
    """A list that grows by one with each replay of a graph."""
    from fastser.ops import capture

    record, replayed = capture.Recorder.record, []

    def counted(self, work):
        replay, result = record(self, work)
        return lambda: replayed.append(replay()), result

    monkeypatch.setattr(capture.Recorder, "record", counted)
    return replayed
