"""Gated fusion in Triton.

N rows, D columns a branch. xc, xa and the gate's logits are (N, D), the weight is (D, 2D) and the
fused output (N, 2D), all contiguous. A program owns one tile of the logits and with it the same
tile of both halves of the output. Arithmetic is float32 whatever the arrays hold.

The fused product pays on tensor cores. Full float32 has none to use, so there cuBLAS computes the
logits. For widths in the thousands the product is all that matters, and these tiles are too small.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastser.kernels.triton import product
from fastser.kernels.triton.elementary import may_approximate, tanh
from fastser.kernels.triton.tiles import launch, tile_count, tile_indices

# Three pipeline stages of these fit the smallest shared memory since Ampere, 99 KB. The large tile
# runs out of registers on float32 rows, and on widths at which loads cannot be vectorised.
LARGE_TILE = {"ROWS": 128, "COLUMNS": 64, "DEPTH": 32, "num_warps": 8, "num_stages": 3}
SMALL_TILE = {"ROWS": 64, "COLUMNS": 64, "DEPTH": 16, "num_warps": 8, "num_stages": 3}
ELEMENTWISE_TILE = {"ROWS": 16, "COLUMNS": 64, "num_warps": 4}


@triton.jit
def _activate(x, ACTIVATION: tl.constexpr, APPROXIMATE: tl.constexpr):
    if ACTIVATION == "tanh":
        x = tanh(x, APPROXIMATE)
    elif ACTIVATION == "relu":
        x = tl.where(x < 0, 0.0, x)
    return x


@triton.jit
def _through_activation(grad, x, ACTIVATION: tl.constexpr, APPROXIMATE: tl.constexpr):
    if ACTIVATION == "tanh":
        y = tanh(x, APPROXIMATE)
        grad *= 1 - y * y
    elif ACTIVATION == "relu":
        grad = tl.where(x <= 0, 0.0, grad)
    return grad


@triton.jit(do_not_specialize=["count"])
def fusion_forward(
    xc_ptr,
    xa_ptr,
    weight_ptr,
    bias_ptr,
    logits_ptr,
    fused_ptr,
    count,
    WIDTH: tl.constexpr,
    ACTIVATION: tl.constexpr,
    APPROXIMATE: tl.constexpr,
    TENSOR_CORES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr = 0,
):
    rows, columns = tile_indices(WIDTH, ROWS, COLUMNS)
    inside = (rows < count) & (columns < WIDTH)
    narrow = rows * WIDTH + columns

    if TENSOR_CORES:
        logits = tl.zeros((ROWS, COLUMNS), tl.float32)
        for start in range(0, WIDTH, DEPTH):
            inner = start + tl.arange(0, DEPTH)
            x_at = rows * WIDTH + inner[None, :]
            x_inside = (rows < count) & (inner[None, :] < WIDTH)
            weight_at = weight_ptr + columns.to(tl.int64) * (2 * WIDTH) + inner[:, None]
            weight_inside = (columns < WIDTH) & (inner[:, None] < WIDTH)
            for branch in tl.static_range(2):
                x = tl.load((xa_ptr if branch else xc_ptr) + x_at, x_inside, other=0.0)
                weight = tl.load(weight_at + branch * WIDTH, weight_inside, other=0.0)
                logits = tl.dot(x.to(weight.dtype), weight, logits, input_precision="tf32")
        logits += tl.load(bias_ptr + columns, columns < WIDTH, other=0.0).to(tl.float32)
        tl.store(logits_ptr + narrow, logits, inside)
    else:
        logits = tl.load(logits_ptr + narrow, inside, other=0.0)

    gate = tl.sigmoid(logits)
    xc = tl.load(xc_ptr + narrow, inside, other=0.0).to(tl.float32)
    xa = tl.load(xa_ptr + narrow, inside, other=0.0).to(tl.float32)
    fused_at = fused_ptr + rows * (2 * WIDTH) + columns
    tl.store(fused_at, _activate(gate * xc, ACTIVATION, APPROXIMATE), inside)
    tl.store(fused_at + WIDTH, _activate((1 - gate) * xa, ACTIVATION, APPROXIMATE), inside)


@triton.jit(do_not_specialize=["count"])
def fusion_backward(
    grad_fused_ptr,
    xc_ptr,
    xa_ptr,
    logits_ptr,
    grad_xc_ptr,
    grad_xa_ptr,
    grad_logits_ptr,
    count,
    WIDTH: tl.constexpr,
    ACTIVATION: tl.constexpr,
    APPROXIMATE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    rows, columns = tile_indices(WIDTH, ROWS, COLUMNS)
    inside = (rows < count) & (columns < WIDTH)
    narrow = rows * WIDTH + columns
    grad_at = grad_fused_ptr + rows * (2 * WIDTH) + columns

    gate = tl.sigmoid(tl.load(logits_ptr + narrow, inside, other=0.0).to(tl.float32))
    xc = tl.load(xc_ptr + narrow, inside, other=0.0).to(tl.float32)
    xa = tl.load(xa_ptr + narrow, inside, other=0.0).to(tl.float32)
    grad_c = tl.load(grad_at, inside, other=0.0).to(tl.float32)
    grad_a = tl.load(grad_at + WIDTH, inside, other=0.0).to(tl.float32)

    grad_c = _through_activation(grad_c, gate * xc, ACTIVATION, APPROXIMATE)
    grad_a = _through_activation(grad_a, (1 - gate) * xa, ACTIVATION, APPROXIMATE)
    tl.store(grad_xc_ptr + narrow, grad_c * gate, inside)
    tl.store(grad_xa_ptr + narrow, grad_a * (1 - gate), inside)
    tl.store(grad_logits_ptr + narrow, (grad_c * xc - grad_a * xa) * gate * (1 - gate), inside)


def _uses_tensor_cores(dtype: torch.dtype) -> bool:
    return dtype != torch.float32 or torch.backends.cuda.matmul.fp32_precision == "tf32"


def forward(
    xc: Tensor, xa: Tensor, weight: Tensor, bias: Tensor, activation: str
) -> tuple[Tensor, Tensor]:
    """Return the fused rows, in the inputs' type, and the gate's logits, in the weight's."""
    count, width = xc.shape
    tensor_cores = _uses_tensor_cores(weight.dtype)
    if tensor_cores:
        logits = weight.new_empty(count, width)
        tile = LARGE_TILE if product.fits_large_tiles(xc) else SMALL_TILE
    else:
        logits = torch.addmm(bias, xc, weight[:, :width].T).addmm_(xa, weight[:, width:].T)
        tile = ELEMENTWISE_TILE
    fused = xc.new_empty(count, 2 * width)
    arguments = xc, xa, weight, bias, logits, fused, count, width
    choices = activation, may_approximate(xc.dtype), tensor_cores
    launch(fusion_forward, tile_count(count, width, tile), *arguments, *choices, **tile)
    return fused, logits


def backward(
    grad_fused: Tensor, xc: Tensor, xa: Tensor, logits: Tensor, activation: str
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gradients of xc and xa with the gate held still, and that of the logits."""
    count, width = xc.shape
    grads = torch.empty_like(xc), torch.empty_like(xa), torch.empty_like(logits)
    arguments = (
        grad_fused,
        xc,
        xa,
        logits,
        *grads,
        count,
        width,
        activation,
        may_approximate(xc.dtype),
    )
    programs = tile_count(count, width, ELEMENTWISE_TILE)
    launch(fusion_backward, programs, *arguments, **ELEMENTWISE_TILE)
    return grads


def parameter_gradients(grad_logits: Tensor, xc: Tensor, xa: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradients of the weight and the bias, in the logits' type."""
    if not _uses_tensor_cores(grad_logits.dtype):
        return torch.cat([grad_logits.T @ xc, grad_logits.T @ xa], dim=1), grad_logits.sum(0)
    return product.parameter_gradients(grad_logits, xc, xa, dtype=grad_logits.dtype)
