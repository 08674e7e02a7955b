"""The few columns of a tile that matter to a component, where components are far apart."""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.loads import at, load, load_wide, store
from bigmix.kernels.memory import Floats, Integers, lent, padded
from bigmix.kernels.simd import LANES, WIDE, fill_wide, lane_bits, largest, maximum, total, where

# Beside a component's largest weight in the same tile, a weight this small is lost in rounding
# unless its observation lies ten million new standard deviations away.
_NEGLIGIBLE = 2.0**-100
# With fewer features, sums over every column cost less than finding the columns that matter.
_FEATURES_WORTH_PICKING = 6
_NOTHING = np.empty((0, 0), np.int64), np.empty((0, 0)), np.empty((0, 0))


def picks(tile: Floats, weights: Floats, one_in: int) -> tuple[Integers, Floats, Floats]:
    """List each component's columns, if at most `one_in` matter. Give their weights too, and room for their values."""
    if len(tile) < _FEATURES_WORTH_PICKING:
        return _NOTHING
    width = padded(tile.shape[1], one_in * WIDE) // one_in
    index = lent("index", len(weights), width + 2).view(np.int64)
    picked_weights = lent("picked_weights", len(weights), width)
    _pick(weights, index, picked_weights)
    return index, picked_weights, lent("picked", len(tile), width)


@kernel
def _pick(weights: Floats, index: Integers, picked_weights: Floats) -> None:
    """Fill a row of `index` for each component. Its last entry is its padded length, or -1 if there are too many."""
    n_components, n_columns = weights.shape
    room = picked_weights.shape[1]
    for k in range(n_components):
        peak, many = fill_wide(0.0), fill_wide(0.0)
        for column in range(0, n_columns, WIDE):
            peak = maximum(load_wide(weights, k, column), peak)
        cutoff, count = largest(peak) * _NEGLIGIBLE, 0
        for column in range(0, n_columns, WIDE):
            many += where(load_wide(weights, k, column) > cutoff, 1.0, 0.0)
        store(index, k, room + 1, -1)
        if total(many) <= room:
            for column in range(0, n_columns, LANES):
                bits = lane_bits(load(weights, k, column) > cutoff)
                for lane in range(LANES):
                    store(index, k, count, column + lane)
                    count += (bits >> lane) & 1
            store(index, k, room + 1, -(-count // WIDE) * WIDE)
            for c in range(at(index, k, room + 1)):
                store(index, k, c, at(index, k, c if c < count else 0))
                store(picked_weights, k, c, at(weights, k, at(index, k, c)) if c < count else 0.0)


@step
def copy_picked(tile: Floats, index: Integers, k: int, picked: Floats) -> int:
    """Copy component k's columns and return their number, or -1 if it is to read the whole tile."""
    n = at(index, k, index.shape[1] - 1) if index.size else -1
    for i in range(tile.shape[0] if n > 0 else 0):
        for c in range(n):
            store(picked, i, c, at(tile, i, at(index, k, c)))
    return n
