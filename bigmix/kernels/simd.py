"""A vector of float64 lanes for Numba, and its arithmetic.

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
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from bigmix.kernels.compiler import LANES

REGISTERS = 32 if LANES == 8 else 16
WIDE = 32 if LANES == 8 else 8
"""Lanes of a group of registers: enough independent work to hide latency, with no spills."""
MAX_LANES = 8
TILE_STEP = 32
"""Arrays are padded to these two, which `LANES` and `WIDE` divide on every processor."""

Lanes = Any
"""In annotations: a vector, which exists only in compiled code."""
Four = tuple[Lanes, Lanes, Lanes, Lanes]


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


def _operator(emit: Callable[..., Any], *operators: Any, is_mask: bool = False) -> None:
    """Not by `overload`, which would compile a function for each pair of operand types."""

    def result(a: Any, b: Any) -> Any:
        is_ours = isinstance(a, Vector) or isinstance(b, Vector)
        return _lanewise(emit, a, b, is_mask=is_mask)[0].return_type if is_ours else None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _lanewise(emit, *signature.args)[1](context, builder, signature, values)

    for each in operators:
        type_callable(each)(lambda _: result)
        for operands in (Vector, Vector), (Vector, types.Number), (types.Number, Vector):
            lower_builtin(each, *operands)(generate)


def _binary(emit: Callable[..., Any]) -> Any:
    @intrinsic
    def operation(_: Any, a: Any, b: Any) -> Any:
        return _lanewise(emit, a, b)

    return operation


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _choice(symbol: str) -> Callable[..., Any]:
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


def _fma(builder: Any, *values: Any) -> Any:
    kind = values[0].type
    name, signature = f"llvm.fmuladd.v{kind.count}f64", ir.FunctionType(kind, [kind] * 3)
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return _lanewise(_fma, a, b, c)


@intrinsic
def fma_four(_: Any, x: Any, y: Any, sums: Any) -> Any:
    """x * y[i] + sums[i], for tuples of vectors or numbers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        factors = (
            _broadcast(context, builder, each, y.dtype, x.width) for each in cgutils.unpack_tuple(builder, values[1])
        )
        pairs = zip(factors, cgutils.unpack_tuple(builder, values[2]), strict=True)
        return context.make_tuple(builder, sums, [_fma(builder, values[0], *pair) for pair in pairs])

    return sums(x, y, sums), generate


@intrinsic
def polynomial(_: Any, coefficients: Any, x: Any) -> Any:
    """An even number of coefficients, highest power first. Horner's rule in x², whose chain is half as long."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms = [
            _broadcast(context, builder, c, types.float64, x.width) for c in cgutils.unpack_tuple(builder, values[0])
        ]
        square = builder.fmul(values[1], values[1])
        pairs = (_fma(builder, values[1], *terms[i : i + 2]) for i in range(0, len(terms), 2))
        return reduce(lambda value, pair: _fma(builder, value, square, pair), pairs)

    return x(coefficients, x), generate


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
def four_totals(_: Any, four: Any) -> Any:
    """The `total` of each, as one vector of four lanes, in under half the instructions."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b, c, d = cgutils.unpack_tuple(builder, values[0])
        sums = _pair_sums(builder, _pair_sums(builder, a, b, 1), _pair_sums(builder, c, d, 1), 2)
        fours = (builder.shuffle_vector(sums, sums, _indices(range(i, i + 4))) for i in range(0, a.type.count, 4))
        return reduce(builder.fadd, fours)

    return Vector(4)(four), generate


@intrinsic
def lane_bits(_: Any, mask: Any) -> Any:
    """A mask as an integer, with lane 0 in the lowest bit."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(values[0], ir.IntType(mask.width)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def n_bits(_: Any, number: Any) -> Any:
    """That are set in an integer."""
    return number(number), lambda context, builder, signature, values: builder.ctpop(values[0])


def _filler(width: int) -> Any:
    @intrinsic
    def fill(_: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _broadcast(context, builder, values[0], value, width)

        return Vector(width)(value), generate

    return fill


fill, fill_wide = _filler(LANES), _filler(WIDE)
