"""Compiles the Triton kernels as their launchers call them, and prints what each needs as JSON.

It runs as a process of its own, because Triton cannot compile where the interpreter is on.
"""

import itertools
import json
import re
import subprocess
import sys
import tempfile
from functools import partial
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from fastser.kernels.triton import (
    adadelta,
    attention,
    card,
    center_loss,
    convolution,
    convolution_backward,
    gated_fusion,
    lstm,
    product,
    standardisation,
)
from fastser.reference.convolution import output_size

# The inputs' type, the weight's (lower under autocast) and torch's setting for float32 products.
PRECISIONS = [
    (torch.float32, torch.float32, "ieee"),
    (torch.float16, torch.float16, "ieee"),
    (torch.float32, torch.float32, "tf32"),
    (torch.bfloat16, torch.bfloat16, "ieee"),
    (torch.float32, torch.float16, "ieee"),
    (torch.float32, torch.bfloat16, "ieee"),
]
CUDNN_PRECISIONS = [(torch.bfloat16, "tf32"), (torch.float32, "tf32"), (torch.float32, "ieee")]
# Bins, channels, filters, size, stride and pool: ADoGT's first and its largest of each kind.
LAYERS = [
    (129, 1, 16, 5, 1, True),
    (32, 32, 64, 3, 1, True),
    (17, 32, 64, 3, 1, False),
]
ALIGNED, ODD = 256, 67  # At an odd width every access is masked and none is vectorised.


def launch_fusion(precision, width, activation):
    dtype, weight_dtype, torch.backends.cuda.matmul.fp32_precision = precision
    x = torch.zeros(2, width, dtype=dtype)
    weight, bias = (torch.zeros(size, dtype=weight_dtype) for size in [(width, 2 * width), width])
    fused, logits = gated_fusion.forward(x, x, weight, bias, activation)
    gated_fusion.backward(fused, x, x, logits, activation)
    gated_fusion.parameter_gradients(logits, x, x)


def launch_center_loss(dtype, width):
    x, labels = torch.zeros(2, width, dtype=dtype), torch.zeros(2, dtype=torch.int64)
    center_loss.forward(x, labels, torch.zeros(4, width), 0.5)
    center_loss.backward(torch.zeros(4096, width), torch.ones(()))


def launch_convolution(precision, bins, channels, filters, size, stride, pool):
    dtype, torch.backends.cudnn.conv.fp32_precision = precision
    rows, weight = (
        torch.zeros(8, bins, channels, dtype=dtype),
        torch.zeros(filters, channels, size, size),
    )
    lengths, width = torch.tensor([4, 4]), output_size(bins, stride, pool)
    arguments = rows, weight, torch.zeros(filters), lengths, 4, width, stride, pool
    output, winners = convolution.forward(*arguments)
    if pool:
        convolution_backward.backward(output, winners, rows, weight, lengths, channels > 1)


def launch_lstm(precision, batch, directions, size):
    dtype, torch.backends.cudnn.rnn.fp32_precision = precision
    gates = torch.zeros(2 * batch, directions, 4 * size, dtype=dtype)
    weight, state = (
        gates.new_zeros(directions, 4 * size, size),
        torch.zeros(directions, batch, size),
    )
    lengths = torch.full((batch,), 2)
    output, _, _, activations, _, cells = lstm.forward(gates, weight, state, state, lengths)
    lstm.backward(output, state, state, weight, activations, cells, state, lengths)


def launch_standardisation(dtype):
    standardisation.forward(torch.zeros(4, 129), torch.tensor([2, 2]), 1e-5, dtype)


def launch_attention(dtype, width):
    projected, lengths = torch.zeros(4, 3, 8, width, dtype=dtype), torch.tensor([2, 2])
    mixed, totals = attention.forward(projected, lengths)
    attention.backward(mixed, projected, lengths, mixed, totals)


def launch_product(dtype):
    rows = torch.zeros(2048, ALIGNED, dtype=dtype)
    product.parameter_gradients(rows, rows, dtype=torch.float32)


def launch_adadelta(*sizes):
    adadelta.update([[torch.zeros(size)] * 5 for size in sizes], torch.ones(()), 0.9, 1e-6)


def launches():
    yield partial(launch_attention, torch.bfloat16, 32)
    yield partial(launch_attention, torch.float16, 64)
    yield partial(launch_product, torch.bfloat16)
    yield partial(launch_adadelta, 1, 4096, 3)
    for precision in CUDNN_PRECISIONS:
        yield from (partial(launch_convolution, precision, *layer) for layer in LAYERS)
        yield partial(launch_lstm, precision, 48, 2, 128)
    yield partial(launch_convolution, (torch.float16, "tf32"), 64, 16, 32, 3, 1, True)
    yield partial(launch_lstm, (torch.float16, "tf32"), 256, 1, 100)
    yield partial(launch_standardisation, torch.bfloat16)
    for precision, activation in zip(PRECISIONS, itertools.cycle(["relu", "identity", "tanh"])):
        yield partial(launch_fusion, precision, ALIGNED, "tanh")
        yield partial(launch_fusion, precision, ODD, activation)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        yield from (partial(launch_center_loss, dtype, width) for width in (ALIGNED, ODD))


def needs(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    return {
        "kernel": kernel.name,
        "registers": int(usage["REG"]),
        "spilled": int(usage["STACK"]) + int(usage["LOCAL"]),
        "shared": kernel.metadata.shared,
        "tensor_cores": "mma" in kernel.asm["ptx"],
    }


def main(capability, shared_memory):
    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    card.shared_memory = lambda device: shared_memory
    compiled = []
    triton.JITFunction.__getitem__ = lambda kernel, grid: (
        lambda *args, **kwargs: compiled.append(kernel.warmup(*args, grid=grid, **kwargs))
    )
    for launch in launches():
        launch()
        for kernel in compiled:
            print(json.dumps({"launch": str(launch.args), **needs(kernel)}))
        compiled.clear()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
