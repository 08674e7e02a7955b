"""Weighted sums of a tile about each component's centre: the count, first and second moments."""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.memory import Floats, Integers, lent, padded, scratch
from bigmix.kernels.products import add_block_products, add_four, add_row_products, row_total, store_four
from bigmix.kernels.simd import (
    LANES,
    WIDE,
    fill,
    fill_wide,
    fma,
    lane_bits,
    largest,
    load,
    load_wide,
    maximum,
    total,
    where,
)

# Beside a component's largest weight in the same tile, a weight this small is lost in rounding
# unless its observation lies ten million new standard deviations away.
_NEGLIGIBLE = 2.0**-100
# With fewer features, sums over every column cost less than finding the columns that matter.
_FEATURES_WORTH_PICKING = 6
_STRIP = 9 * 32  # An odd multiple, so that rows fall into different cache sets.


@step
def _pick(tile: Floats, weights: Floats, k: int, index: Integers, picked: Floats, picked_weights: Floats) -> int:
    """Copy out the columns that matter to component k, and give their padded count.

    Gives -1, and copies nothing, if they are more than `picked` holds.
    """
    if tile.shape[0] < _FEATURES_WORTH_PICKING:
        return -1
    peak, many = fill_wide(0.0), fill_wide(0.0)
    for column in range(0, tile.shape[1], WIDE):
        peak = maximum(load_wide(weights, k, column), peak)
    cutoff = largest(peak) * _NEGLIGIBLE
    for column in range(0, tile.shape[1], WIDE):
        many += where(load_wide(weights, k, column) > cutoff, 1.0, 0.0)
    if total(many) > picked.shape[1]:
        return -1
    count = np.uint64(0)
    for column in range(0, tile.shape[1], LANES):
        bits = lane_bits(load(weights, k, column) > cutoff)
        for lane in range(LANES):
            index[count] = column + lane
            count += np.uint64((bits >> lane) & 1)
    n = -(-int(np.int64(count)) // WIDE) * WIDE
    for c in range(count):
        picked_weights[0, c] = weights[k, np.uint64(index[c])]
    for spare in range(np.int64(count), n):
        index[spare] = index[0]
        picked_weights[0, spare] = 0.0
    for i in range(tile.shape[0]):
        for p in range(n):
            picked[i, p] = tile[i, np.uint64(index[p])]
    return n


def _picking_room(tile: Floats, one_in: int) -> tuple[Integers, Floats, Floats]:
    width = padded(tile.shape[1], one_in * WIDE) // one_in
    return lent("index", width + 1).view(np.int64), lent("picked", len(tile), width), lent("picked_weights", 1, width)


def diagonal_moments(
    tile: Floats, weights: Floats, centres: Floats, counts: Floats, first: Floats, second: Floats
) -> None:
    """Add to counts (K,), first (K, D) and second (K, D)."""
    _diagonal_moments(tile, weights, centres, counts, first, second, *_picking_room(tile, 6))


def full_moments(tile: Floats, weights: Floats, centres: Floats, counts: Floats, first: Floats, second: Floats) -> None:
    """Add to counts (K,), first (K, D) and the lower triangles of second (K, P, P), for D rounded up to P by fours."""
    offsets = lent("offsets", second.shape[1], _STRIP)
    _full_moments(tile, weights, centres, counts, first, second, *_picking_room(tile, 2), offsets)


@kernel
def _diagonal_moments(
    tile: Floats,
    weights: Floats,
    centres: Floats,
    counts: Floats,
    first: Floats,
    second: Floats,
    index: Integers,
    picked: Floats,
    picked_weights: Floats,
) -> None:
    """Two features at a time."""
    for k in range(len(centres)):
        x, w, row, n = (picked, picked_weights, 0, _pick(tile, weights, k, index, picked, picked_weights))
        if n < 0:
            x, w, row, n = tile, weights, k, tile.shape[1]
        counts[k] += row_total(w, row, n)
        for i in range(0, tile.shape[0], 2):
            j = min(i + 1, tile.shape[0] - 1)
            centre_i, centre_j = centres[k, i], centres[k, j]
            linear_i = square_i = linear_j = square_j = fill_wide(0.0)
            for column in range(0, n, WIDE):
                weight = load_wide(w, row, column)
                a, b = load_wide(x, i, column) - centre_i, load_wide(x, j, column) - centre_j
                weighted_a, weighted_b = a * weight, b * weight
                linear_i, square_i = linear_i + weighted_a, fma(weighted_a, a, square_i)
                linear_j, square_j = linear_j + weighted_b, fma(weighted_b, b, square_j)
            first[k, i] += total(linear_i)
            second[k, i] += total(square_i)
            if j > i:
                first[k, j] += total(linear_j)
                second[k, j] += total(square_j)


@step
def _centre_four(
    x: Floats,
    i: int,
    centres: Floats,
    k: int,
    w: Floats,
    row: int,
    start: int,
    width: int,
    offsets: Floats,
    weighted: Floats,
    linear: Floats,
    out: Floats,
) -> None:
    """Centre features i to i + 3, and sum their first moments and their own block of the second.

    A feature past the last repeats it. What the other blocks need is left in `offsets` and `weighted`.
    """
    last, zero = len(x) - 1, fill(0.0)
    j, m, n = min(i + 1, last), min(i + 2, last), min(i + 3, last)
    centre_a, centre_b, centre_c, centre_d = centres[k, i], centres[k, j], centres[k, m], centres[k, n]
    sum_a = sum_b = sum_c = sum_d = aa = ba = bb = ca = cb = cc = da = db = dc = dd = zero
    for column in range(width // LANES):
        at, to = start + column * LANES, column * LANES
        weight = load(w, row, at)
        a, b = load(x, i, at) - centre_a, load(x, j, at) - centre_b
        c, d = load(x, m, at) - centre_c, load(x, n, at) - centre_d
        wa, wb, wc, wd = a * weight, b * weight, c * weight, d * weight
        sum_a, sum_b, sum_c, sum_d = sum_a + wa, sum_b + wb, sum_c + wc, sum_d + wd
        aa, ba, bb, ca, cb = fma(wa, a, aa), fma(wb, a, ba), fma(wb, b, bb), fma(wc, a, ca), fma(wc, b, cb)
        cc, da, db, dc, dd = fma(wc, c, cc), fma(wd, a, da), fma(wd, b, db), fma(wd, c, dc), fma(wd, d, dd)
        if i + 3 < last:
            store_four(offsets, i, to, (a, b, c, d))
        if i:
            store_four(weighted, 0, to, (wa, wb, wc, wd))
    add_four((sum_a, sum_b, sum_c, sum_d), linear, 0, i)
    add_four((aa, zero, zero, zero), out, i, i)
    add_four((ba, bb, zero, zero), out, i + 1, i)
    add_four((ca, cb, cc, zero), out, i + 2, i)
    add_four((da, db, dc, dd), out, i + 3, i)


@kernel
def _full_moments(
    tile: Floats,
    weights: Floats,
    centres: Floats,
    counts: Floats,
    first: Floats,
    second: Floats,
    index: Integers,
    picked: Floats,
    picked_weights: Floats,
    offsets: Floats,
) -> None:
    """Columns are centred a strip at a time, so that the products read from the nearest cache."""
    n_features, weighted, linear = tile.shape[0], scratch(4, _STRIP), scratch(1, second.shape[1])
    for k in range(len(centres)):
        x, w, row, n = (picked, picked_weights, 0, _pick(tile, weights, k, index, picked, picked_weights))
        if n < 0:
            x, w, row, n = tile, weights, k, tile.shape[1]
        counts[k] += row_total(w, row, n)
        out, stride = second[k], _STRIP if n_features > 4 else max(n, 1)
        for start in range(0, n, stride):
            width = min(stride, n - start)
            for i in range(0, n_features, 4):
                _centre_four(x, i, centres, k, w, row, start, width, offsets, weighted, linear, out)
                for j in range(0, i, 4):
                    if n_features - i > 2:
                        add_block_products(weighted, 0, offsets, j, width, out, i)
                    else:
                        for a in range(n_features - i):
                            add_row_products(weighted, a, offsets, j, width, out, i + a)
        for i in range(n_features):
            first[k, i], linear[0, i] = first[k, i] + linear[0, i], 0.0
