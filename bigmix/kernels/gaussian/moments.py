"""Weighted sums of a tile about each component's centre: the count, first and second moments."""

from bigmix.kernels.compiler import kernel
from bigmix.kernels.gaussian.gaps import Fillings, fill_gaps
from bigmix.kernels.gaussian.picking import copy_picked, picks
from bigmix.kernels.loads import add_to, at, load, load_wide, store
from bigmix.kernels.memory import Floats, Integers, lent
from bigmix.kernels.products import add_block_products, add_row_products, row_total
from bigmix.kernels.simd import LANES, WIDE, fill, fill_wide, fma, four_totals, total

_STRIP = 9 * 32  # An odd multiple, so that rows fall into different cache sets.


def diagonal_moments(
    tile: Floats, weights: Floats, centres: Floats, counts: Floats, first: Floats, second: Floats
) -> None:
    """Add to counts (K,), first (K, D) and second (K, D)."""
    _diagonal_moments(tile, weights, centres, counts, first, second, *picks(tile, weights, one_in=6))


def full_moments(
    tile: Floats,
    weights: Floats,
    centres: Floats,
    counts: Floats,
    first: Floats,
    second: Floats,
    fillings: Fillings | None = None,
) -> None:
    """Add to counts (K,), first (K, D) and the lower triangles of second (K, P, P), for D rounded up to P by fours."""
    size = second.shape[1]
    offsets = lent("offsets", size + 4, _STRIP) if size > 4 else None
    picked = picks(tile, weights, one_in=2)
    _full_moments(tile, weights, centres, counts, first, second.reshape(-1, size), *picked, offsets, fillings)


@kernel
def _diagonal_moments(
    tile: Floats,
    weights: Floats,
    centres: Floats,
    counts: Floats,
    first: Floats,
    second: Floats,
    index: Integers,
    picked_weights: Floats,
    picked: Floats,
) -> None:
    """Sum two features at a time, over a component's picked columns if it has any."""
    n_components, n_features = centres.shape
    for k in range(n_components):
        x, w, n = picked, picked_weights, copy_picked(tile, index, k, picked)
        if n < 0:
            x, w, n = tile, weights, tile.shape[1]
        counts[k] += row_total(w, k, n)
        for i in range(0, n_features, 2):
            j = i + (i + 1 < n_features)
            centre_i, centre_j = at(centres, k, i), at(centres, k, j)
            linear_i = square_i = linear_j = square_j = fill_wide(0.0)
            for column in range(0, n, WIDE):
                weight = load_wide(w, k, column)
                a, b = load_wide(x, i, column) - centre_i, load_wide(x, j, column) - centre_j
                weighted_a, weighted_b = a * weight, b * weight
                linear_i, square_i = linear_i + weighted_a, fma(weighted_a, a, square_i)
                linear_j, square_j = linear_j + weighted_b, fma(weighted_b, b, square_j)
            add_to(first, k, i, total(linear_i))
            add_to(second, k, i, total(square_i))
            if j > i:
                add_to(first, k, j, total(linear_j))
                add_to(second, k, j, total(square_j))


@kernel
def _full_moments(
    tile: Floats,
    weights: Floats,
    centres: Floats,
    counts: Floats,
    first: Floats,
    second: Floats,
    index: Integers,
    picked_weights: Floats,
    picked: Floats,
    offsets: Floats | None,
    fillings: Fillings | None,
) -> None:
    """Four features at a time are centred, and give their own block; a feature past the last repeats it.

    With more than four, `offsets` keeps a strip of columns in the nearest cache for the blocks to the left. Its last
    rows hold the four at hand, weighted.
    """
    last = tile.shape[0] - 1
    size = second.shape[1]
    zero = fill(0.0)
    for k in range(centres.shape[0]):
        if fillings is not None:
            fill_gaps(tile, fillings, k, 0, -1)
        x, w, count = picked, picked_weights, copy_picked(tile, index, k, picked)
        if count < 0:
            x, w, count = tile, weights, tile.shape[1]
        counts[k] += row_total(w, k, count)
        stride = tile.shape[1] if offsets is None else _STRIP
        for start in range(0, count, stride):
            width = stride if start + stride < count else count - start
            for i in range(0, size, 4):
                j = i + (i < last)
                m = j + (j < last)
                n = m + (m < last)
                mean_a, mean_b = at(centres, k, i), at(centres, k, j)
                mean_c, mean_d = at(centres, k, m), at(centres, k, n)
                sum_a = sum_b = sum_c = sum_d = aa = ba = bb = ca = cb = cc = da = db = dc = dd = zero
                for to in range(0, width, LANES):
                    column = start + to
                    weight = load(w, k, column)
                    a, b = load(x, i, column) - mean_a, load(x, j, column) - mean_b
                    c, d = load(x, m, column) - mean_c, load(x, n, column) - mean_d
                    wa, wb, wc, wd = a * weight, b * weight, c * weight, d * weight
                    sum_a, sum_b, sum_c, sum_d = sum_a + wa, sum_b + wb, sum_c + wc, sum_d + wd
                    aa, ba, bb, ca, cb = fma(wa, a, aa), fma(wb, a, ba), fma(wb, b, bb), fma(wc, a, ca), fma(wc, b, cb)
                    cc, da, db, dc, dd = fma(wc, c, cc), fma(wd, a, da), fma(wd, b, db), fma(wd, c, dc), fma(wd, d, dd)
                    if offsets is not None:
                        if n < last:
                            store(offsets, i, to, (a, b, c, d))
                        if i:
                            store(offsets, size, to, (wa, wb, wc, wd))
                add_to(first, k, i, total(sum_a))
                add_to(first, k, j, total(sum_b) * (j - i))
                add_to(first, k, m, total(sum_c) * (m - j))
                add_to(first, k, n, total(sum_d) * (n - m))
                row = k * size + i
                add_to(second, row, i, total(aa))
                add_to(second, row + 1, i, four_totals((ba, bb, zero, zero)))
                add_to(second, row + 2, i, four_totals((ca, cb, cc, zero)))
                add_to(second, row + 3, i, four_totals((da, db, dc, dd)))
                if offsets is not None:
                    for left in range(0, i, 4):
                        if m > j:
                            add_block_products(offsets, size, offsets, left, width, second, row)
                        else:
                            for r in range(j - i + 1):
                                add_row_products(offsets, size + r, offsets, left, width, second, row + r)
