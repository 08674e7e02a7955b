"""Sums along rows, and of products of rows."""

from bigmix.kernels.compiler import step
from bigmix.kernels.memory import Floats
from bigmix.kernels.simd import (
    LANES,
    REGISTERS,
    WIDE,
    Lanes,
    fill,
    fill_wide,
    fma,
    four_totals,
    load,
    load_quad,
    load_wide,
    store,
    total,
)

Four = tuple[Lanes, Lanes, Lanes, Lanes]


@step
def _load_four(matrix: Floats, row: int, column: int) -> Four:
    return (
        load(matrix, row, column),
        load(matrix, row + 1, column),
        load(matrix, row + 2, column),
        load(matrix, row + 3, column),
    )


@step
def store_four(matrix: Floats, row: int, column: int, four: Four) -> None:
    store(matrix, row, column, four[0])
    store(matrix, row + 1, column, four[1])
    store(matrix, row + 2, column, four[2])
    store(matrix, row + 3, column, four[3])


@step
def fma_four(x: Lanes, y: Four, sums: Four) -> Four:
    return (fma(x, y[0], sums[0]), fma(x, y[1], sums[1]), fma(x, y[2], sums[2]), fma(x, y[3], sums[3]))


@step
def add_four(sums: Four, out: Floats, row: int, column: int) -> None:
    """out[row, column + i] += total(sums[i])."""
    store(out, row, column, load_quad(out, row, column) + four_totals(sums[0], sums[1], sums[2], sums[3]))


@step
def _add_two_rows(left: Floats, first: int, right: Floats, j: int, n: int, out: Floats, i: int) -> None:
    zero = fill(0.0)
    a = b = (zero, zero, zero, zero)
    for column in range(0, n, LANES):
        y = _load_four(right, j, column)
        a = fma_four(load(left, first, column), y, a)
        b = fma_four(load(left, first + 1, column), y, b)
    add_four(a, out, i, j)
    add_four(b, out, i + 1, j)


@step
def add_block_products(left: Floats, first: int, right: Floats, j: int, n: int, out: Floats, i: int) -> None:
    """out[i + a, j + b] += left[first + a, :n] . right[j + b, :n] for a and b below four.

    The sums stay in registers: all sixteen where there are enough, and otherwise eight at a time.
    """
    if REGISTERS < 32:
        _add_two_rows(left, first, right, j, n, out, i)
        _add_two_rows(left, first + 2, right, j, n, out, i + 2)
        return
    zero = fill(0.0)
    a = b = c = d = (zero, zero, zero, zero)
    for column in range(0, n, LANES):
        y = _load_four(right, j, column)
        a = fma_four(load(left, first, column), y, a)
        b = fma_four(load(left, first + 1, column), y, b)
        c = fma_four(load(left, first + 2, column), y, c)
        d = fma_four(load(left, first + 3, column), y, d)
    add_four(a, out, i, j)
    add_four(b, out, i + 1, j)
    add_four(c, out, i + 2, j)
    add_four(d, out, i + 3, j)


@step
def add_row_products(left: Floats, row: int, right: Floats, j: int, n: int, out: Floats, i: int) -> None:
    """out[i, j + b] += left[row, :n] . right[j + b, :n] for b below four."""
    zero = fill(0.0)
    sums = (zero, zero, zero, zero)
    for column in range(0, n, LANES):
        sums = fma_four(load(left, row, column), _load_four(right, j, column), sums)
    add_four(sums, out, i, j)


@step
def row_total(matrix: Floats, row: int, n: int) -> float:
    sums = fill_wide(0.0)
    for column in range(0, n, WIDE):
        sums += load_wide(matrix, row, column)
    return total(sums)
