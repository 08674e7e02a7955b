"""Moving observations into tiles, and results out of them."""

import numpy as np

from bigmix.kernels.compiler import kernel
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.kernels.products import row_total
from bigmix.kernels.simd import LANES, WIDE, fill, fill_wide, fma, lane_bits, load, load_wide, total, where


@kernel
def gather(source: Array, row_stride: int, feature_stride: int, rows: Integers, tile: Floats) -> None:
    """Copy `rows` of a flat, strided matrix into a tile. Spare columns repeat the last row."""
    # Unsigned indices spare the test for a negative one.
    for start in range(0, tile.shape[1], 64):
        stop = min(start + 64, len(rows))
        for feature in range(tile.shape[0]):
            offset = feature * feature_stride
            for column in range(np.uint64(start), np.uint64(stop)):
                tile[feature, column] = source[np.uint64(rows[column] * row_stride + offset)]
    for feature in range(tile.shape[0]):
        for spare in range(len(rows), tile.shape[1]):
            tile[feature, spare] = tile[feature, len(rows) - 1]


@kernel
def all_finite(tile: Floats) -> bool:
    probe = fill_wide(0.0)
    for feature in range(tile.shape[0]):
        for column in range(0, tile.shape[1], WIDE):
            probe = fma(load_wide(tile, feature, column), 0.0, probe)
    return total(probe) == 0.0


@kernel
def find_observed(tile: Floats, count: int, kept: Integers) -> tuple[int, bool, bool]:
    """List those of `count` columns that are not all NaN.

    Gives their number, whether any of them has a NaN, and whether any value is infinite.
    """
    n_features, n_kept, gappy, infinite = tile.shape[0], np.uint64(0), 0, 0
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
