"""Cuts a row-major matrix into tiles, one for each program, and launches the programs."""

from typing import Any

import torch
import triton
import triton.language as tl

_compiled: dict[tuple[Any, ...], Any] = {}


@triton.jit
def tile_indices(WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    """This program's int64 rows (ROWS, 1) and its columns (1, COLUMNS), which may overhang.

    Neighbouring programs share their rows, so that those come from the L2 cache.
    """
    across: tl.constexpr = (WIDTH + COLUMNS - 1) // COLUMNS
    rows = (tl.program_id(0) // across).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    columns = (tl.program_id(0) % across) * COLUMNS + tl.arange(0, COLUMNS)
    return rows[:, None], columns[None, :]


@triton.jit
def load_length(lengths_ptr, clip, T):
    """Whatever the caller holds, no address leaves the slot."""
    return tl.minimum(tl.maximum(tl.load(lengths_ptr + clip), 0), T).to(tl.int32)


def tile_count(height: int, width: int, tile: dict[str, int]) -> int:
    """How many tiles cover the matrix."""
    return -(-height // tile["ROWS"]) * -(-width // tile["COLUMNS"])


def launch(kernel: Any, grid: int | tuple[int, ...], *arguments: Any, **tile: Any) -> None:
    """Run on the current stream of the first argument's device, with up to three grid sizes."""
    grid = (grid, 1, 1) if isinstance(grid, int) else (*grid, 1, 1)[:3]
    tile["enable_fp_fusion"] = True
    device = arguments[0].get_device()
    if device < 0 or not isinstance(kernel, triton.JITFunction):  # Interpreted, or only compiled.
        kernel[grid](*arguments, **tile)
    elif device == torch.cuda.current_device():
        launch_kept(kernel, device, grid, arguments, tile)
    else:
        with torch.cuda.device(device):
            launch_kept(kernel, device, grid, arguments, tile)


def launch_kept(
    kernel: Any,
    device: int,
    grid: tuple[int, ...],
    arguments: tuple[Any, ...],
    tile: dict[str, Any],
) -> None:
    """Launch the `CompiledKernel` of an earlier call like this one, which halves the host's time.

    Triton's binder, the one private part of it that we use, says what "like" means: the types,
    each pointer's alignment, each integer's width and divisibility, and the constants.
    """
    bound, specialisation, options = kernel.device_caches[device][-1](*arguments, **tile)
    key = kernel.fn, device, *specialisation, *options.items()
    if (compiled := _compiled.get(key)) is None:
        _compiled[key] = kernel[grid](*arguments, **tile)
    else:
        compiled[grid](
            *bound.values(), stream=triton.runtime.driver.active.get_current_stream(device)
        )
