"""Loads and stores of numbers and vectors, at a row and column of a matrix. Nothing is checked."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bigmix.kernels.simd import LANES, WIDE, Vector


def _pointer(context: Any, builder: Any, signature: Any, values: Any, to: Any, down: int = 0) -> Any:
    """Of a number or a vector, at the matrix, row and column that are the first three arguments."""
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
def at(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column], without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, values, matrix.dtype))

    return matrix.dtype(matrix, row, column), generate


def _loader(vector: Vector) -> Any:
    @intrinsic
    def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(_pointer(context, builder, signature, values, vector), align=8)

        return vector(matrix, row, column), generate

    return load


load, load_wide = _loader(Vector(LANES)), _loader(Vector(WIDE))


@intrinsic
def load_four(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """A vector from this row, and from each of the next three."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = (_pointer(context, builder, signature, values, Vector(LANES), down) for down in range(4))
        return context.make_tuple(builder, signature.return_type, [builder.load(each, align=8) for each in pointers])

    return types.UniTuple(Vector(LANES), 4)(matrix, row, column), generate


def _writer(is_added: bool) -> Any:
    @intrinsic
    def write(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
        is_tuple = isinstance(value, types.UniTuple)
        kind = value.dtype if is_tuple else value

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            for down, new in enumerate(cgutils.unpack_tuple(builder, values[3]) if is_tuple else values[3:]):
                pointer = _pointer(context, builder, signature, values, kind, down)
                new = new if isinstance(kind, Vector) else context.cast(builder, new, kind, matrix.dtype)
                size = matrix.dtype.bitwidth // 8
                builder.store(
                    builder.fadd(builder.load(pointer, align=size), new) if is_added else new, pointer, align=size
                )
            return context.get_dummy_value()

        return types.none(matrix, row, column, value), generate

    return write


# Each takes a number, a vector, or a tuple of them for successive rows.
store, add_to = _writer(False), _writer(True)
