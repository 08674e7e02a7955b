"""Sums along rows, and of products of rows."""

from bigmix.kernels.compiler import step
from bigmix.kernels.loads import add_to, load, load_four, load_wide
from bigmix.kernels.memory import Floats
from bigmix.kernels.simd import LANES, REGISTERS, WIDE, fill, fill_wide, fma_four, four_totals, total


@step
def _add_two_rows(left: Floats, first: int, right: Floats, j: int, n: int, out: Floats, i: int) -> None:
    zero = fill(0.0)
    a = b = (zero, zero, zero, zero)
    for column in range(0, n, LANES):
        y = load_four(right, j, column)
        a = fma_four(load(left, first, column), y, a)
        b = fma_four(load(left, first + 1, column), y, b)
    add_to(out, i, j, four_totals(a))
    add_to(out, i + 1, j, four_totals(b))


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
        y = load_four(right, j, column)
        a = fma_four(load(left, first, column), y, a)
        b = fma_four(load(left, first + 1, column), y, b)
        c = fma_four(load(left, first + 2, column), y, c)
        d = fma_four(load(left, first + 3, column), y, d)
    add_to(out, i, j, four_totals(a))
    add_to(out, i + 1, j, four_totals(b))
    add_to(out, i + 2, j, four_totals(c))
    add_to(out, i + 3, j, four_totals(d))


@step
def add_row_products(left: Floats, row: int, right: Floats, j: int, n: int, out: Floats, i: int) -> None:
    """out[i, j + b] += left[row, :n] . right[j + b, :n] for b below four."""
    zero = fill(0.0)
    sums = (zero, zero, zero, zero)
    for column in range(0, n, LANES):
        sums = fma_four(load(left, row, column), load_four(right, j, column), sums)
    add_to(out, i, j, four_totals(sums))


@step
def row_total(matrix: Floats, row: int, n: int) -> float:
    sums = fill_wide(0.0)
    for column in range(0, n, WIDE):
        sums += load_wide(matrix, row, column)
    return total(sums)
