"""Moving observations into tiles, and results out of them."""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.loads import load, load_wide, store
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.kernels.products import row_total
from bigmix.kernels.simd import LANES, TILE_STEP, WIDE, fill, fill_wide, fma, lane_bits, total, where

_LINE_VALUES = 8
"""The numbers in a cache line."""


@step
def _offset_of(length: int, line_stride: int, row_stride: int, rows: Integers, column: int) -> int:
    """Find where the row of a tile's column begins in flat memory."""
    row = rows[np.uint64(min(column, rows.size - 1))]
    # Exact below 2**50 rows, and several times as fast as a division.
    line = np.int64((row + 0.5) * (1 / length)) if length else 0
    return line * line_stride + (row - line * length) * row_stride


@kernel
def gather(
    source: Array, length: int, line_stride: int, row_stride: int, feature_stride: int, rows: Integers, tile: Floats
) -> None:
    """Copy `rows` of flat memory into a tile. They lie in lines of `length`, or with 0 in one line.

    The width of the tile is a multiple of `TILE_STEP`, and spare columns repeat the last row.
    """
    n_features, width = tile.shape
    if n_features <= _LINE_VALUES:
        # With the offsets at hand, a feature is stored a vector at a time.
        offsets = np.empty(TILE_STEP, np.uint64)
        for start in range(0, width, TILE_STEP):
            for i in range(TILE_STEP):
                offsets[i] = _offset_of(length, line_stride, row_stride, rows, start + i)
            for feature in range(n_features):
                shift = np.uint64(feature * feature_stride)
                for i in range(TILE_STEP):
                    store(tile, feature, start + i, source[offsets[i] + shift])
        return

    for first in range(0, n_features, _LINE_VALUES):  # A cache line of a row, and few enough lines of the tile.
        for column in range(width):
            offset = _offset_of(length, line_stride, row_stride, rows, column)
            for feature in range(first, first + _LINE_VALUES):
                if feature < n_features:
                    store(tile, feature, column, source[np.uint64(offset + feature * feature_stride)])


@kernel
def copy_rows(
    source: Array, length: int, line_stride: int, row_stride: int, feature_stride: int, rows: Integers, out: Array
) -> None:
    """Copy rows as `gather` does, but into (rows, features) of the source's type."""
    for i in range(len(rows)):
        line = rows[i] // length if length else 0
        offset = line * line_stride + (rows[i] - line * length) * row_stride
        for feature in range(out.shape[1]):
            out[i, feature] = source[np.uint64(offset + feature * feature_stride)]


@kernel
def all_finite(tile: Floats) -> bool:
    """Tell whether no value is NaN or infinite, either of which makes a NaN of its product with zero."""
    probe = fill_wide(0.0)
    for feature in range(tile.shape[0]):
        for column in range(0, tile.shape[1], WIDE):
            probe = fma(load_wide(tile, feature, column), 0.0, probe)
    return total(probe) == 0.0


@kernel
def find_observed(tile: Floats, count: int, kept: Integers) -> tuple[int, bool, bool]:
    """List those of `count` columns that are not all NaN.

    Return their number, whether any of them has a NaN, and whether any value is infinite.
    """
    n_features = tile.shape[0]
    n_kept = np.uint64(0)
    gappy = 0
    infinite = 0
    for first in range(0, count, LANES):
        present = fill(0.0)
        for feature in range(n_features):
            values = load(tile, feature, first)
            present += where(values == values, 1.0, 0.0)
            infinite |= lane_bits(values == np.inf) | lane_bits(values == -np.inf)
        bits = lane_bits(present > 0.0)
        gappy |= bits & lane_bits(present < n_features)
        for lane in range(min(LANES, count - first)):
            kept[n_kept] = first + lane
            n_kept += np.uint64((bits >> lane) & 1)
    return int(np.int64(n_kept)), gappy != 0, infinite != 0


@kernel
def scatter(tile: Floats, rows: Integers, out: Floats) -> None:
    """out[rows[c], k] = tile[k, c]."""
    for column in range(len(rows)):
        row = np.uint64(rows[column])
        for component in range(tile.shape[0]):
            out[row, component] = tile[component, column]


@kernel
def add_row_sums(tile: Floats, sums: Floats) -> None:
    for row in range(tile.shape[0]):
        sums[row] += row_total(tile, row, tile.shape[1])


@kernel
def all_within(tile: Floats, least: float, most: float, must_be_whole: bool) -> bool:
    """Tell whether all values but NaN are in the range, and whole if they must be. Above 2**52 every float is."""
    faults = fill(0.0)
    for i in range(len(tile)):
        for column in range(0, tile.shape[1], LANES):
            x = load(tile, i, column)
            error = where(x < 2.0**52, ((x + 2.0**52) - 2.0**52) - x, 0.0) if must_be_whole else fill(0.0)
            faults += where(x < least, 1.0, where(x > most, 1.0, where(error == 0.0, 0.0, 1.0)))
    return total(faults) == 0.0
