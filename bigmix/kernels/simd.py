"""A vector of float64 lanes for Numba, with arithmetic, loads and stores.

LLVM's own vectoriser stops at 256 bits and gives up on loops with many running sums. With explicit
vectors a kernel reads like scalar code, and its speed does not hang on a heuristic. Scalars mix
with vectors in every operation.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from bigmix.kernels.compiler import LANES

REGISTERS = 32 if LANES == 8 else 16
WIDE = 32 if LANES == 8 else 8
"""Lanes of a group of registers: enough independent work to hide latency, with no spills."""
MAX_LANES = 8
TILE_STEP = 32
"""Arrays are padded to these two, which `LANES` and `WIDE` divide on every processor."""

Lanes = Any
"""In annotations: a vector, which exists only in compiled code."""


class Vector(types.Type):
    def __init__(self, width: int, is_mask: bool = False) -> None:
        self.width, self.is_mask = width, is_mask
        self.llvm = ir.VectorType(ir.IntType(1) if is_mask else ir.DoubleType(), width)
        super().__init__(f"{'mask' if is_mask else 'vector'}{width}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Vector, (self.width, self.is_mask)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _indices(values: Any) -> ir.Constant:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(values)), list(values))


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    if isinstance(kind, Vector):
        return value
    empty = ir.Constant(Vector(width).llvm, ir.Undefined)
    scalar = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _indices([0] * width))


def _lanewise(emit: Callable[..., Any], *operands: Any, is_mask: bool = False) -> Any:
    """The signature and code of an operation that treats every lane alike."""
    width = next(kind.width for kind in operands if isinstance(kind, Vector))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair, width) for pair in pairs))

    return Vector(width, is_mask)(*operands), generate


def _binary(emit: Callable[..., Any], *operators: Any, is_mask: bool = False) -> Any:
    @intrinsic
    def operation(_: Any, a: Any, b: Any) -> Any:
        return _lanewise(emit, a, b, is_mask=is_mask)

    def apply(a: Any, b: Any) -> Any:
        return operation(a, b)

    def choose(a: Any, b: Any) -> Any:
        return apply if isinstance(a, Vector) or isinstance(b, Vector) else None

    for each in operators:
        overload(each, jit_options={"forceinline": True})(choose)
    return operation


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _choice(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


_binary(ir.IRBuilder.fadd, operator.add, operator.iadd)
_binary(ir.IRBuilder.fsub, operator.sub, operator.isub)
_binary(ir.IRBuilder.fmul, operator.mul, operator.imul)
_binary(ir.IRBuilder.fdiv, operator.truediv)
_binary(_comparison("<"), operator.lt, is_mask=True)
_binary(_comparison(">"), operator.gt, is_mask=True)
_binary(_comparison("=="), operator.eq, is_mask=True)
# Both give their second argument where either is NaN.
maximum = _binary(_choice(">"))
minimum = _binary(_choice("<"))


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""

    def emit(builder: Any, *values: Any) -> Any:
        kind = values[0].type
        signature = ir.FunctionType(kind, [kind] * 3)
        name = f"llvm.fmuladd.v{kind.count}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)

    return _lanewise(emit, a, b, c)


@intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    return _lanewise(ir.IRBuilder.select, mask, a, b)


def _on_bits(emit: Callable[..., Any]) -> Any:
    @intrinsic
    def operation(_: Any, a: Any) -> Any:
        bits = ir.VectorType(ir.IntType(64), a.width)

        def constant(value: int) -> ir.Constant:
            return ir.Constant(bits, [value] * a.width)

        return _lanewise(lambda b, v: b.bitcast(emit(b, b.bitcast(v, bits), constant), a.llvm), a)

    return operation


low_bits_as_exponent = _on_bits(lambda b, bits, c: b.shl(bits, c(52)))
mantissa = _on_bits(lambda b, bits, c: b.or_(b.and_(bits, c(2**52 - 1)), c(1023 << 52)))
exponent_field_plus_two_to_52 = _on_bits(lambda b, bits, c: b.or_(b.lshr(bits, c(52)), c(1075 << 52)))


def _reduction(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def operation(_: Any, a: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vector, half = values[0], a.width // 2
            while half:
                low = builder.shuffle_vector(vector, vector, _indices(range(half)))
                high = builder.shuffle_vector(vector, vector, _indices(range(half, 2 * half)))
                vector, half = combine(builder, low, high), half // 2
            return builder.extract_element(vector, ir.IntType(32)(0))

        return types.float64(a), generate

    return operation


total = _reduction(ir.IRBuilder.fadd)
largest = _reduction(_choice(">"))


def _pair_sums(builder: Any, a: Any, b: Any, run: int) -> Any:
    """Runs of lanes added in pairs: a's sums take the even runs, and b's the odd ones."""
    width = a.type.count
    low = [lane if lane & run == 0 else width + lane - run for lane in range(width)]
    return builder.fadd(*(builder.shuffle_vector(a, b, _indices([i + by for i in low])) for by in (0, run)))


@intrinsic
def four_totals(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The `total` of each, as one vector of four lanes, in under half the instructions."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = [_pair_sums(builder, values[i], values[i + 1], 1) for i in (0, 2)]
        sums = _pair_sums(builder, halves[0], halves[1], 2)
        fours = (builder.shuffle_vector(sums, sums, _indices(range(i, i + 4))) for i in range(0, a.width, 4))
        return reduce(builder.fadd, fours)

    return Vector(4)(a, b, c, d), generate


@intrinsic
def lane_bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 in the lowest bit."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.width)), ir.IntType(64))

    return types.int64(mask), generate


def _address(context: Any, builder: Any, signature: Any, values: Any, vector: Vector) -> Any:
    kind = signature.args[0]
    if (kind.dtype, kind.ndim, kind.layout) != (types.float64, 2, "C"):
        raise TypeError(f"Vectors live in C-contiguous float64 matrices, not in {kind}.")
    array = context.make_array(kind)(context, builder, values[0])
    index = [context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(pointer, vector.llvm.as_pointer())


def _makers(vector: Vector) -> tuple[Any, Any]:
    @intrinsic
    def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(_address(context, builder, signature, values, vector), align=8)

        return vector(matrix, row, column), generate

    @intrinsic
    def fill(_: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _broadcast(context, builder, values[0], value, vector.width)

        return vector(value), generate

    return load, fill


load, fill = _makers(Vector(LANES))
load_wide, fill_wide = _makers(Vector(WIDE))
load_quad, _ = _makers(Vector(4))


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[3], _address(context, builder, signature, values, vector), align=8)
        return context.get_dummy_value()

    return types.none(matrix, row, column, vector), generate
