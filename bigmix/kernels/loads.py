"""Loads and stores of numbers and vectors, at a row and column of a matrix. Nothing is checked."""

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic

from bigmix.kernels.compiler import Compiled
from bigmix.kernels.simd import LANES, WIDE, Lowering, Values, Vector


def _pointer(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values, to: types.Type, down: int = 0
) -> ir.Value:
    """Point to a number or a vector, at the matrix, row and column that are the first three arguments."""
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, values[0])
    row, column = (context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2))
    pointer = cgutils.get_item_pointer(context, builder, kind, array, [builder.add(row, row.type(down)), column])
    if not isinstance(to, Vector):
        return pointer
    if (kind.dtype, kind.ndim, kind.layout) != (types.float64, 2, "C"):
        raise TypeError(f"Vectors live in C-contiguous float64 matrices, not in {kind}.")
    return builder.bitcast(pointer, to.llvm.as_pointer())


@intrinsic
def at(_: TypingContext, matrix: types.Type, row: types.Type, column: types.Type) -> Lowering:
    """matrix[row, column], without the test for a negative index."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        return builder.load(_pointer(context, builder, signature, values, matrix.dtype))

    return matrix.dtype(matrix, row, column), generate


def _loader(vector: Vector) -> Compiled:
    @intrinsic
    def load(_: TypingContext, matrix: types.Type, row: types.Type, column: types.Type) -> Lowering:
        def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
            return builder.load(_pointer(context, builder, signature, values, vector), align=8)

        return vector(matrix, row, column), generate

    return load


load = _loader(Vector(LANES))
load_wide = _loader(Vector(WIDE))


@intrinsic
def load_four(_: TypingContext, matrix: types.Type, row: types.Type, column: types.Type) -> Lowering:
    """A vector from this row, and from each of the next three."""

    def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        pointers = (_pointer(context, builder, signature, values, Vector(LANES), down) for down in range(4))
        vectors = [builder.load(pointer, align=8) for pointer in pointers]
        return context.make_tuple(builder, signature.return_type, vectors)

    return types.UniTuple(Vector(LANES), 4)(matrix, row, column), generate


def _writer(is_added: bool) -> Compiled:
    @intrinsic
    def write(_: TypingContext, matrix: types.Type, row: types.Type, column: types.Type, value: types.Type) -> Lowering:
        is_tuple = isinstance(value, types.UniTuple)
        kind = value.dtype if is_tuple else value

        def generate(context: BaseContext, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
            size = matrix.dtype.bitwidth // 8
            items = cgutils.unpack_tuple(builder, values[3]) if is_tuple else values[3:]
            for down, item in enumerate(items):
                pointer = _pointer(context, builder, signature, values, kind, down)
                if not isinstance(kind, Vector):
                    item = context.cast(builder, item, kind, matrix.dtype)
                if is_added:
                    item = builder.fadd(builder.load(pointer, align=size), item)
                builder.store(item, pointer, align=size)
            return context.get_dummy_value()

        return types.none(matrix, row, column, value), generate

    return write


# Each takes a number, a vector, or a tuple of them for successive rows.
store = _writer(is_added=False)
add_to = _writer(is_added=True)
