"""Compiled code that hands a kernel's shares to OpenMP's threads.

A Python callback would have each thread take and release the GIL, which costs more than many
kernels of a single clip take.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fastser.kernels.numba.internals import call_unchecked, cgutils, raise_again

_INT32, _BYTES = ir.IntType(32), ir.IntType(8).as_pointer()
_WORKER = ir.FunctionType(ir.VoidType(), [_BYTES])
_GOMP_PARALLEL = ir.FunctionType(ir.VoidType(), [_WORKER.as_pointer(), _BYTES, _INT32, _INT32])
_TAKEN, _SHARES, _START, _STOP, _ARGUMENTS, _CODE, _EXCEPTION = range(7)  # The fields of a job.


def launcher(serial: Any) -> Callable[..., None]:
    """A function to compile, which calls `serial(start, stop, *args)` for each of `shares` parts.

    `openmp` is the address of `GOMP_parallel`. One share needs none.
    """

    def launch(openmp: int, shares: int, start: int, stop: int, *args: Any) -> None:
        _share_out(serial, openmp, shares, start, stop, args)

    # Machine code from the disk is told apart by its name.
    launch.__module__, launch.__qualname__ = serial.__module__, f"{serial.__qualname__}_in_shares"
    return launch


@intrinsic
def _share_out(
    _: Any, serial: Any, openmp: Any, shares: Any, start: Any, stop: Any, args: Any
) -> Any:
    serial.dispatcher.compile(kinds := (types.intp, types.intp, *args))
    compiled = serial.dispatcher.overloads[kinds]

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _, address, count, *_ = values
        fields = [count.type(0), *values[2:], _INT32(0), _BYTES(None)]
        job = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, fields))
        worker = _worker(context, builder.module, job.type, compiled)
        handle = builder.bitcast(job, _BYTES)
        with builder.if_else(builder.icmp_signed(">", count, count.type(1))) as (several, one):
            with several:
                run_team = builder.inttoptr(address, _GOMP_PARALLEL.as_pointer())
                builder.call(run_team, [worker, handle, builder.trunc(count, _INT32), _INT32(0)])
            with one:
                builder.call(worker, [handle])
        code, exception = (builder.load(_field(builder, job, i)) for i in (_CODE, _EXCEPTION))
        with builder.if_then(builder.icmp_signed("!=", code, _INT32(0)), likely=False):
            raise_again(context, builder, code, exception)

    return types.void(serial, *[types.intp] * 4, args), generate


def _worker(context: Any, module: Any, job_type: Any, compiled: Any) -> Any:
    """What each thread runs. It takes shares until none is left: OpenMP may withhold threads."""
    function = ir.Function(module, _WORKER, module.get_unique_name("take_shares"))
    function.linkage = "internal"
    function.attributes.add("noinline")
    entry, take, work, done = (function.append_basic_block() for _ in range(4))
    builder = ir.IRBuilder(entry)
    job = builder.bitcast(function.args[0], job_type)
    shares, start, stop, args = (
        builder.load(_field(builder, job, index)) for index in (_SHARES, _START, _STOP, _ARGUMENTS)
    )
    builder.branch(take)

    builder.position_at_end(take)
    share = builder.atomic_rmw("add", _field(builder, job, _TAKEN), shares.type(1), "monotonic")
    builder.cbranch(builder.icmp_signed("<", share, shares), work, done)

    builder.position_at_end(work)
    bounds = [
        builder.add(start, builder.sdiv(builder.mul(index, builder.sub(stop, start)), shares))
        for index in (share, builder.add(share, share.type(1)))
    ]
    arguments = [*bounds, *cgutils.unpack_tuple(builder, args)]
    status = call_unchecked(context, builder, compiled, arguments)
    with builder.if_then(status.is_error, likely=False):
        builder.store(status.code, _field(builder, job, _CODE))
        builder.store(builder.bitcast(status.excinfoptr, _BYTES), _field(builder, job, _EXCEPTION))
    builder.branch(take)

    builder.position_at_end(done)
    builder.ret_void()
    return function


def _field(builder: Any, job: Any, index: int) -> Any:
    return builder.gep(job, [_INT32(0), _INT32(index)], inbounds=True)
