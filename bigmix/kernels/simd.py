"""A vector of float64 lanes for Numba, and its arithmetic.

LLVM's own vectoriser stops at 256 bits and gives up on loops with many running sums. With explicit
vectors a kernel reads like scalar code, and its speed does not hang on a heuristic. Scalars mix
with vectors in every operation.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from bigmix.kernels.compiler import LANES, Compiled

REGISTERS = 32 if LANES == 8 else 16
WIDE = 32 if LANES == 8 else 8
"""Lanes of a group of registers: enough independent work to hide latency, with no spills."""
MAX_LANES = 8
TILE_STEP = 32
"""Arrays are padded to these two, which `LANES` and `WIDE` divide on every processor."""

Lanes = Any
"""In annotations: a vector, which exists only in compiled code."""
Four = tuple[Lanes, Lanes, Lanes, Lanes]

Values = Sequence[ir.Value]
Emit = Callable[..., ir.Value]
"""Adds instructions to a builder, and gives their result."""
Lowering = tuple[Signature, Emit]
"""What Numba asks of an intrinsic: its types, and what generates its code."""


class Vector(types.Type):
    def __init__(self, width: int, is_mask: bool = False) -> None:
        self.width = width
        self.is_mask = is_mask
        self.llvm = ir.VectorType(ir.IntType(1) if is_mask else ir.DoubleType(), width)
        super().__init__(f"{'mask' if is_mask else 'vector'}{width}")

    def __reduce__(self) -> tuple[type, tuple[int, bool]]:
        return Vector, (self.width, self.is_mask)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _indices(values: Sequence[int]) -> ir.Constant:
    return ir.Constant(ir.VectorType(ir.IntType(32), len(values)), list(values))


def _broadcast(context: BaseContext, builder: ir.IRBuilder, value: ir.Value, kind: types.Type, width: int) -> ir.Value:
    if isinstance(kind, Vector):
        return value
    empty = ir.Constant(Vector(width).llvm, ir.Undefined)
    scalar = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _indices([0] * width))


def _lanewise(emit: Emit, *operands: types.Type, is_mask: bool = False) -> Lowering:
    """The signature and code of an operation that treats every lane alike."""
    width = next(kind.width for kind in operands if isinstance(kind, Vector))

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, *pair, width) for pair in pairs))

    return Vector(width, is_mask)(*operands), generate


def _operator(emit: Emit, *operators: Callable[..., object], is_mask: bool = False) -> None:
    """Not by `overload`, which would compile a function for each pair of operand types."""

    def result_type(a: types.Type, b: types.Type) -> types.Type | None:
        if not isinstance(a, Vector) and not isinstance(b, Vector):
            return None
        signature, _ = _lanewise(emit, a, b, is_mask=is_mask)
        return signature.return_type

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        _, generate_lanes = _lanewise(emit, *signature.args)
        return generate_lanes(context, builder, signature, values)

    for python_operator in operators:
        type_callable(python_operator)(lambda _: result_type)
        for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
            lower_builtin(python_operator, *operands)(generate)


def _binary(emit: Emit) -> Compiled:
    @intrinsic
    def operation(_: TypingContext, a: types.Type, b: types.Type) -> Lowering:
        return _lanewise(emit, a, b)

    return operation


def _comparison(symbol: str) -> Emit:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _choice(symbol: str) -> Emit:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


_operator(ir.IRBuilder.fadd, operator.add, operator.iadd)
_operator(ir.IRBuilder.fsub, operator.sub, operator.isub)
_operator(ir.IRBuilder.fmul, operator.mul, operator.imul)
_operator(ir.IRBuilder.fdiv, operator.truediv)
_operator(_comparison("<"), operator.lt, is_mask=True)
_operator(_comparison(">"), operator.gt, is_mask=True)
_operator(_comparison("=="), operator.eq, is_mask=True)
# Both give their second argument where either is NaN.
maximum = _binary(_choice(">"))
minimum = _binary(_choice("<"))


def _fma(builder: ir.IRBuilder, *values: ir.Value) -> ir.Value:
    kind = values[0].type
    name = f"llvm.fmuladd.v{kind.count}f64"
    signature = ir.FunctionType(kind, [kind] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


@intrinsic
def fma(_: TypingContext, a: types.Type, b: types.Type, c: types.Type) -> Lowering:
    """a * b + c."""
    return _lanewise(_fma, a, b, c)


@intrinsic
def fma_four(_: TypingContext, x: types.Type, y: types.Type, sums: types.Type) -> Lowering:
    """x * y[i] + sums[i], for tuples of vectors or numbers."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        factors = (
            _broadcast(context, builder, factor, y.dtype, x.width)
            for factor in cgutils.unpack_tuple(builder, values[1])
        )
        pairs = zip(factors, cgutils.unpack_tuple(builder, values[2]), strict=True)
        return context.make_tuple(builder, sums, [_fma(builder, values[0], *pair) for pair in pairs])

    return sums(x, y, sums), generate


@intrinsic
def polynomial(_: TypingContext, coefficients: types.Type, x: types.Type) -> Lowering:
    """An even number of coefficients, highest power first. Horner's rule in x², whose chain is half as long."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        terms = [
            _broadcast(context, builder, c, types.float64, x.width) for c in cgutils.unpack_tuple(builder, values[0])
        ]
        square = builder.fmul(values[1], values[1])
        pairs = (_fma(builder, values[1], *terms[i : i + 2]) for i in range(0, len(terms), 2))
        return reduce(lambda value, pair: _fma(builder, value, square, pair), pairs)

    return x(coefficients, x), generate


@intrinsic
def where(_: TypingContext, mask: types.Type, a: types.Type, b: types.Type) -> Lowering:
    return _lanewise(ir.IRBuilder.select, mask, a, b)


def _on_bits(emit: Emit) -> Compiled:
    @intrinsic
    def operation(_: TypingContext, a: types.Type) -> Lowering:
        bits = ir.VectorType(ir.IntType(64), a.width)

        def constant(value: int) -> ir.Constant:
            return ir.Constant(bits, [value] * a.width)

        return _lanewise(lambda b, v: b.bitcast(emit(b, b.bitcast(v, bits), constant), a.llvm), a)

    return operation


low_bits_as_exponent = _on_bits(lambda b, bits, c: b.shl(bits, c(52)))
mantissa = _on_bits(lambda b, bits, c: b.or_(b.and_(bits, c(2**52 - 1)), c(1023 << 52)))
exponent_field_plus_two_to_52 = _on_bits(lambda b, bits, c: b.or_(b.lshr(bits, c(52)), c(1075 << 52)))


def _reduction(combine: Emit) -> Compiled:
    @intrinsic
    def operation(_: TypingContext, a: types.Type) -> Lowering:
        def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
            vector = values[0]
            half = a.width // 2
            while half:
                low = builder.shuffle_vector(vector, vector, _indices(range(half)))
                high = builder.shuffle_vector(vector, vector, _indices(range(half, 2 * half)))
                vector = combine(builder, low, high)
                half //= 2
            return builder.extract_element(vector, ir.IntType(32)(0))

        return types.float64(a), generate

    return operation


total = _reduction(ir.IRBuilder.fadd)
largest = _reduction(_choice(">"))


def _pair_sums(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, run: int) -> ir.Value:
    """Runs of lanes added in pairs: a's sums take the even runs, and b's the odd ones."""
    width = a.type.count
    low = [lane if lane & run == 0 else width + lane - run for lane in range(width)]
    return builder.fadd(*(builder.shuffle_vector(a, b, _indices([i + by for i in low])) for by in (0, run)))


@intrinsic
def four_totals(_: TypingContext, four: types.Type) -> Lowering:
    """The `total` of each, as one vector of four lanes, in under half the instructions."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        a, b, c, d = cgutils.unpack_tuple(builder, values[0])
        sums = _pair_sums(builder, _pair_sums(builder, a, b, 1), _pair_sums(builder, c, d, 1), 2)
        fours = (builder.shuffle_vector(sums, sums, _indices(range(i, i + 4))) for i in range(0, a.type.count, 4))
        return reduce(builder.fadd, fours)

    return Vector(4)(four), generate


@intrinsic
def lane_bits(_: TypingContext, mask: types.Type) -> Lowering:
    """A mask as an integer, with lane 0 in the lowest bit."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.width)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def n_bits(_: TypingContext, number: types.Type) -> Lowering:
    """The number of bits that are set in an integer."""
    return number(number), lambda context, builder, signature, values: builder.ctpop(values[0])


def _filler(width: int) -> Compiled:
    @intrinsic
    def fill(_: TypingContext, value: types.Type) -> Lowering:
        def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
            return _broadcast(context, builder, values[0], value, width)

        return Vector(width)(value), generate

    return fill


fill = _filler(LANES)
fill_wide = _filler(WIDE)
