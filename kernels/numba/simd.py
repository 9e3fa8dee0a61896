"""Explicit SIMD vectors for Numba, whose auto-vectoriser cannot keep a tile in registers.

A vector is an LLVM vector, so any width runs on any processor. It takes `+ - * /`, comparisons,
`abs` and negation of floats, and `& | << >>` of integers and masks.
A scalar operand is cast to the vector's type.

An index is an integer or a tuple, never negative, and a vector lies along the last axis, which
must be contiguous. With `NUMBA_BOUNDSCHECK=1` its first and last elements are checked.
"""

import operator
import os
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fastser.kernels.numba.internals import cgutils

# The floats in one register. FASTSER_LANES lets the tests try the other width.
_NATIVE_LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
LANES = 16 if int(os.environ.get("FASTSER_LANES", _NATIVE_LANES)) == 16 else 8

_INT32 = ir.IntType(32)
_Typed = tuple[Any, Callable[..., Any]]  # An intrinsic's signature and its code generator.


class Vector(types.Type):
    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"{dtype}x{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def broadcast(context: Any, builder: Any, value: Any, source: Any, vector: Vector) -> Any:
    """Code that turns `value`, of Numba type `source`, into a `vector`."""
    if isinstance(source, Vector):
        return value
    blank = ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, source, vector.dtype)
    first_lane = ir.Constant(ir.VectorType(_INT32, vector.width), None)
    return builder.shuffle_vector(
        builder.insert_element(blank, scalar, _INT32(0)), blank, first_lane
    )


def call_llvm(builder: Any, name: str, vector: Vector, result: Any, args: list[Any]) -> Any:
    """Code that calls an LLVM intrinsic; `{}` in its name stands for the vector's type."""
    kind = "f" if isinstance(vector.dtype, types.Float) else "i"
    full_name = name.format(f"v{vector.width}{kind}{vector.dtype.bitwidth}")
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), args)


def _address(context: Any, builder: Any, signature: Any, args: Any, count: Any) -> Any:
    """The address of `args[0][args[1]]`, where `count` elements are about to be touched."""
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    if isinstance(index_type, types.BaseTuple):
        parts = zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    else:
        parts = zip([args[1]], [index_type], strict=True)
    index = [context.cast(builder, part, part_type, types.intp) for part, part_type in parts]
    if len(index) != array_type.ndim:
        raise numba.TypingError(f"{array_type} needs {array_type.ndim} indices")
    if numba.config.BOUNDSCHECK:
        shape = cgutils.unpack_tuple(builder, array.shape)
        last = builder.add(index[-1], builder.sub(count, count.type(1)))
        with builder.if_then(builder.icmp_signed(">", count, count.type(0))):
            for position, size in zip([*index, last], [*shape, shape[-1]], strict=True):
                cgutils.do_boundscheck(context, builder, position, size)
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


def _first_lanes(context: Any, builder: Any, count: Any, count_type: Any, width: int) -> Any:
    """`count` capped at `width`, and the mask of that many lanes."""
    count = context.cast(builder, count, count_type, types.intp)
    count = builder.select(
        builder.icmp_signed("<", count, count.type(width)), count, count.type(width)
    )
    lanes = ir.Constant(ir.VectorType(_INT32, width), list(range(width)))
    limit = broadcast(context, builder, count, types.intp, Vector(types.int32, width))
    return count, builder.icmp_signed("<", lanes, limit)


def _load(vector: Vector) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width = context.get_constant(types.intp, vector.width)
        address = _address(context, builder, signature, args, width)
        pointer = builder.bitcast(address, context.get_value_type(vector).as_pointer())
        return builder.load(pointer, align=1)

    return generate


@intrinsic
def load(_: Any, array: Any, index: Any) -> _Typed:
    """`LANES` elements from `array[index]` on."""
    vector = Vector(array.dtype, LANES)
    return vector(array, index), _load(vector)


@intrinsic(prefer_literal=True)
def load_wide(_: Any, array: Any, index: Any, width: Any) -> _Typed:
    """As `load`, with a constant width; a wide vector spans several registers."""
    vector = Vector(array.dtype, width.literal_value)
    return vector(array, index, width), _load(vector)


def _load_part(vector: Vector) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        used, mask = _first_lanes(context, builder, args[2], signature.args[2], vector.width)
        zeros = ir.Constant(context.get_value_type(vector), None)
        address = _address(context, builder, signature, args, used)
        operands = [builder.bitcast(address, zeros.type.as_pointer()), _INT32(1), mask, zeros]
        return call_llvm(builder, "llvm.masked.load.{}.p0", vector, zeros.type, operands)

    return generate


@intrinsic
def load_part(_: Any, array: Any, index: Any, count: Any) -> _Typed:
    """As `load`, but the lanes from `count` on are zero and their memory is not touched."""
    vector = Vector(array.dtype, LANES)
    return vector(array, index, count), _load_part(vector)


@intrinsic(prefer_literal=True)
def load_wide_part(_: Any, array: Any, index: Any, count: Any, width: Any) -> _Typed:
    """As `load_part`, with `load_wide`'s constant width."""
    vector = Vector(array.dtype, width.literal_value)
    return vector(array, index, count, width), _load_part(vector)


def _check_storable(vector: Vector, array: Any) -> None:
    if vector.dtype != array.dtype:
        raise numba.TypingError(f"cannot store {vector} in {array}")


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> _Typed:
    """Write every lane, from `array[index]` on."""
    _check_storable(vector, array)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        width = context.get_constant(types.intp, vector.width)
        address = _address(context, builder, signature, args, width)
        builder.store(args[2], builder.bitcast(address, args[2].type.as_pointer()), align=1)

    return types.void(array, index, vector), generate


@intrinsic
def store_part(_: Any, array: Any, index: Any, vector: Any, count: Any) -> _Typed:
    """Write the first `count` lanes; all of them if `count` is larger than the vector."""
    _check_storable(vector, array)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        used, mask = _first_lanes(context, builder, args[3], count, vector.width)
        address = _address(context, builder, signature, args, used)
        pointer = builder.bitcast(address, args[2].type.as_pointer())
        # A masked store takes a dozen cycles on AMD processors, so whole vectors go around it.
        whole = builder.icmp_signed("==", used, used.type(vector.width))
        with builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                builder.store(args[2], pointer, align=1)
            with masked:
                operands = [args[2], pointer, _INT32(1), mask]
                call_llvm(builder, "llvm.masked.store.{}.p0", vector, ir.VoidType(), operands)

    return types.void(array, index, vector, count), generate


def _splat(vector: Vector) -> Callable[..., Any]:
    return lambda context, builder, signature, args: broadcast(
        context, builder, args[1], signature.args[1], vector
    )


@intrinsic
def splat(_: Any, like: Any, value: Any) -> _Typed:
    """`value` in every lane of a vector like `like`: a vector, or what `load` gives of an array."""
    vector = like if isinstance(like, Vector) else Vector(like.dtype, LANES)
    return vector(like, value), _splat(vector)


@intrinsic(prefer_literal=True)
def splat_wide(_: Any, array: Any, value: Any, width: Any) -> _Typed:
    """`value` in every lane of what `load_wide` gives of `array`."""
    vector = Vector(array.dtype, width.literal_value)
    return vector(array, value, width), _splat(vector)


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> _Typed:
    """Lane by lane, `chosen` where `mask` holds. One of the two may be a scalar."""
    vector = chosen if isinstance(chosen, Vector) else otherwise

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args[1:], signature.args[1:], strict=True)
        return builder.select(args[0], *(broadcast(context, builder, *p, vector) for p in pairs))

    return vector(mask, chosen, otherwise), generate


@intrinsic
def total(_: Any, vector: Any) -> _Typed:
    """The sum of a float vector's lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = args[0].type.element(0)
        call = call_llvm(builder, "llvm.vector.reduce.fadd.{}", vector, zero.type, [zero, args[0]])
        call.fastmath.add("reassoc")
        return call

    return vector.dtype(vector), generate


@intrinsic
def largest(_: Any, vector: Any) -> _Typed:
    """The largest of a float vector's lanes. It may pass over a NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes, best = list(range(vector.width)), args[0]
        for power in range(vector.width.bit_length() - 1):
            swap = ir.Constant(ir.VectorType(_INT32, vector.width), [i ^ 1 << power for i in lanes])
            other = builder.shuffle_vector(best, best, swap)
            best = builder.select(builder.fcmp_ordered(">", best, other), best, other)
        return builder.extract_element(best, _INT32(0))

    return vector.dtype(vector), generate


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> _Typed:
    """The lanes' values as another type, given as `np.float32` or the like."""
    result = Vector(dtype.instance_type, vector.width)
    source, target = vector.dtype, result.dtype
    widens = target.bitwidth > source.bitwidth
    if isinstance(source, types.Float):
        to_float = "fpext" if widens else "fptrunc"
        instruction = to_float if isinstance(target, types.Float) else "fptosi"
    elif isinstance(target, types.Float):
        instruction = "sitofp" if source.signed else "uitofp"
    else:
        instruction = ("sext" if source.signed else "zext") if widens else "trunc"

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if source == target:
            return args[0]
        return getattr(builder, instruction)(args[0], context.get_value_type(result))

    return result(vector, dtype), generate


@intrinsic
def reinterpret(_: Any, vector: Any, dtype: Any) -> _Typed:
    """The lanes' bits as another type of the same size."""
    result = Vector(dtype.instance_type, vector.width)
    return result(vector, dtype), lambda context, builder, signature, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


def lanewise(llvm_name: str) -> Any:
    """One of LLVM's one-argument float intrinsics, such as "sqrt", as a function of a vector."""

    @intrinsic
    def apply(_: Any, vector: Any) -> _Typed:
        return vector(vector), lambda context, builder, signature, args: call_llvm(
            builder, f"llvm.{llvm_name}.{{}}", vector, args[0].type, list(args)
        )

    return apply


def from_c_library(name: str) -> Any:
    """A function of a double, such as "tanh", on each lane. LLVM 15 has no intrinsic for some."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, double = args[0], ir.DoubleType()
        scalar = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(double, [double]), name
        )
        for lane in map(_INT32, range(vector.type.count)):
            value = builder.call(scalar, [builder.extract_element(vector, lane)])
            vector = builder.insert_element(vector, value, lane)
        return vector

    @intrinsic
    def apply(_: Any, vector: Any) -> _Typed:
        return vector(vector), generate

    return apply


def _define_operator(functions: tuple[Any, ...], emit: Callable[..., Any], masks: bool) -> None:
    """Lower straight to an instruction: an `overload` would compile a function per use."""

    def result_type(_: Any) -> Callable[[Any, Any], Any]:
        def infer(left: Any, right: Any) -> Any:
            vectors = {side for side in (left, right) if isinstance(side, Vector)}
            if len(vectors) != 1:
                return None
            (vector,) = vectors
            return Vector(types.boolean, vector.width) if masks else vector

        return infer

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = next(side for side in signature.args if isinstance(side, Vector))
        pairs = zip(args, signature.args, strict=True)
        left, right = (broadcast(context, builder, *pair, vector) for pair in pairs)
        return emit(builder, isinstance(vector.dtype, types.Float), left, right)

    for function in functions:
        type_callable(function)(result_type)
        for sides in [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]:
            lower_builtin(function, *sides)(generate)


def _arithmetic(on_floats: str, on_integers: str) -> Callable[..., Any]:
    def emit(builder: Any, floats: bool, left: Any, right: Any) -> Any:
        if floats:
            return getattr(builder, on_floats)(left, right, flags=("contract",))
        return getattr(builder, on_integers)(left, right)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, floats: bool, left: Any, right: Any) -> Any:
        return (builder.fcmp_ordered if floats else builder.icmp_signed)(symbol, left, right)

    return emit


for _functions, _instructions in {
    (operator.add, operator.iadd): ("fadd", "add"),
    (operator.sub, operator.isub): ("fsub", "sub"),
    (operator.mul, operator.imul): ("fmul", "mul"),
    (operator.truediv, operator.itruediv): ("fdiv", ""),
    (operator.and_,): ("", "and_"),
    (operator.or_,): ("", "or_"),
    (operator.lshift,): ("", "shl"),
    (operator.rshift,): ("", "ashr"),
}.items():
    _define_operator(_functions, _arithmetic(*_instructions), masks=False)

for _symbol, _function in {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    ">=": operator.ge,
    ">": operator.gt,
}.items():
    _define_operator((_function,), _comparison(_symbol), masks=True)


for _unary in (abs, operator.neg):
    type_callable(_unary)(lambda _: lambda x: x if isinstance(x, Vector) else None)


@lower_builtin(abs, Vector)
def _absolute(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return call_llvm(builder, "llvm.fabs.{}", signature.return_type, args[0].type, list(args))


@lower_builtin(operator.neg, Vector)
def _negate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.fneg(args[0])


def vector_pointer(
    context: Any, builder: Any, array_type: Any, array: Any, index: list[Any], vector: Vector
) -> Any:
    """Code for a pointer to the `vector` at `array[index]`, for intrinsics in other files."""
    signature = types.void(array_type, types.UniTuple(types.intp, len(index)))
    args = [array, cgutils.pack_array(builder, index)]
    width = context.get_constant(types.intp, vector.width)
    address = _address(context, builder, signature, args, width)
    return builder.bitcast(address, context.get_value_type(vector).as_pointer())
