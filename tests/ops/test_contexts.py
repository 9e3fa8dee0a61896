"""Every op of the catalog where users run it: autocast, compiled, forked, threaded, on streams."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from torch.utils.data import DataLoader

from fastser.diagnostics.catalog import CASES
from fastser.diagnostics.equivalence import assert_equivalent, evaluate
from fastser.ops.backends import KERNEL_BACKENDS, use_backend

FIRST_CASES = list({case.op: case for case in reversed(CASES)}.values())
CPU_CASES = [case for case in FIRST_CASES if "numba" in case.backends]
GPU_RUNS = [
    pytest.param(case, backend, "cuda", id=f"{case.op}-{backend}", marks=pytest.mark.gpu)
    for case in FIRST_CASES
    for backend in case.backends
    if KERNEL_BACKENDS[backend].device == "cuda"
]
RUNS = [*(pytest.param(case, "numba", "cpu", id=case.op) for case in CPU_CASES), *GPU_RUNS]
TORCH_RUNS = [run for run in RUNS if run.values[0].op != "MUTCL"]  # It is an estimator.
# A recurrent case builds a module, which cannot be traced; tests/compat compiles one.
# It also compiles the layers behind `optimize`, which leave a compiled graph to PyTorch, as
# `linear` does. The optimiser's case builds one, which reads its rate.
UNCOMPILED = ("LSTM", "GRU", "convolve", "norm_pool", "linear", "Adadelta")
COMPILED_RUNS = [run for run in TORCH_RUNS if run.values[0].op not in UNCOMPILED]
EVERY_TRAINED_RUN = [
    pytest.param(case, backend, device, id=f"{case}-{backend}", marks=marks)
    for case in CASES
    for backend, device, marks in [("numba", "cpu", []), ("triton", "cuda", [pytest.mark.gpu])]
    if backend in case.backends and any(tensor.requires_grad for tensor in case.inputs())
]


def as_list(returned):
    return [returned] if isinstance(returned, torch.Tensor) else list(returned)


def as_job(case, device="cpu"):
    """A forward and backward pass on fixed inputs, which leaves torch's generator alone."""
    torch.manual_seed(0)
    drawn = [tensor.to(device) for tensor in case.inputs()]

    def job():
        inputs = [tensor.detach().clone().requires_grad_(tensor.requires_grad) for tensor in drawn]
        outputs = as_list(case.run(*inputs))
        leaves = [tensor for tensor in inputs if tensor.requires_grad]
        total = sum(output.square().sum() for output in outputs if output.requires_grad)
        gradients = torch.autograd.grad(total, leaves, materialize_grads=True) if leaves else []
        return [tensor.detach() for tensor in (*outputs, *gradients)]

    return job


@pytest.mark.parametrize("low", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("case", "backend", "device"), TORCH_RUNS)
def test_autocast(case, backend, device, low, monkeypatch):
    if case.op == "LSTM" and low == torch.bfloat16:  # cuDNN's would take float16 all the same.
        monkeypatch.setattr(torch.backends.cudnn, "enabled", False)

    def run(*inputs):
        exact = any(tensor.dtype == torch.float64 for tensor in inputs)
        with torch.autocast(device, low, enabled=not exact):
            outputs = as_list(case.run(*inputs))
        # A kernel may keep more precision than autocast asks for.
        return [output if exact else output.float() for output in outputs]

    assert_equivalent(replace(case, run=run), backend, device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("case", "backend", "device"), COMPILED_RUNS)
def test_compiles_to_one_graph(case, backend, device, dtype):
    if case.op == "conv_relu" and torch.__version__ < "2.11":
        pytest.skip("torch 2.5 breaks the graph where `Slots` is built")
    torch.compiler.reset()
    compiled = torch.compile(case.run, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(
        evaluate(replace(case, run=compiled), backend, device, dtype),
        evaluate(case, backend, device, dtype),
    )


@pytest.mark.parametrize(("case", "backend", "device"), EVERY_TRAINED_RUN)
def test_gradients_accumulate_and_scale_in_place(case, backend, device):
    """Autograd keeps a view as `.grad` uncopied, so no two leaves may be given the same memory."""
    torch.manual_seed(0)
    inputs = [t.detach().to(device).requires_grad_(t.requires_grad) for t in case.inputs()]
    with use_backend(backend):
        outputs = as_list(case.run(*inputs))
    sum(output.square().sum() for output in outputs if output.requires_grad).backward()
    gradients = [leaf.grad for leaf in inputs if leaf.grad is not None]
    doubled = [2 * gradient for gradient in gradients]
    for gradient in gradients:
        gradient *= 2
    torch.testing.assert_close(gradients, doubled, rtol=0, atol=0)


def test_forked_workers_after_threaded_kernels(two_threads):
    jobs = [as_job(case) for case in CPU_CASES]
    expected = [job() for job in jobs]
    loader = DataLoader(
        jobs * 2,
        batch_size=None,
        collate_fn=lambda job: job(),
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    # Workers have one thread, so their sums run in another order.
    torch.testing.assert_close(list(loader), expected * 2, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("case", CPU_CASES, ids=lambda case: case.op)
def test_several_threads_at_once(case, two_threads):
    job, start = as_job(case), threading.Barrier(3)
    expected = job()

    def repeat(_):
        start.wait()
        return [job() for _ in range(3)]

    with ThreadPoolExecutor(3, initializer=torch.set_num_threads, initargs=[2]) as pool:
        results = list(pool.map(repeat, range(3)))
    torch.testing.assert_close(results, [[expected] * 3] * 3, rtol=0, atol=0)


@pytest.mark.parametrize(("case", "backend", "device"), GPU_RUNS)
def test_runs_on_the_callers_stream(case, backend, device):
    job = as_job(case, device)
    with use_backend(backend):
        expected = job()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10**8)  # A kernel on any other stream would outrun its inputs.
            results = job()
    torch.cuda.synchronize()
    torch.testing.assert_close(results, expected)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case",
    [case for case in FIRST_CASES if "triton" in case.backends and case.op != "Adadelta"],
    ids=lambda case: case.op,
)
def test_cuda_graph_capture(case):
    """Capture also fails on any wait for the device."""
    job, stream, graph = as_job(case, "cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with use_backend("triton"):
        with torch.cuda.stream(stream):
            expected = job()
        with torch.cuda.graph(graph, stream=stream):
            results = job()
    for _ in range(2):
        for result in results:
            result.fill_(-7)
        graph.replay()
        torch.testing.assert_close(results, expected)
