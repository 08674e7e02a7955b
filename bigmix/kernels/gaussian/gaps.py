"""The gaps of a tile as a list, which the dense kernels fill with each component's conditional means in turn.

Filled so, an observation has the distance of its observed features, and an error in a mean enters only squared.
"""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.loads import at, load_wide, store
from bigmix.kernels.memory import Floats, Integers
from bigmix.kernels.simd import WIDE, fill_wide, lane_bits, n_bits, where

STRIP = 128
"""Columns that every component sees before the next ones, so that both stay in cache."""

Fillings = tuple[Integers, Integers, Floats]
"""Each gap's flat place in the tile; the first gap of each strip, and their number; and values (components, gaps)."""


@kernel
def find_gaps(
    tile: Floats, starts: Integers, filled: Floats, keys: Floats, places: Integers, firsts: Integers, gaps: Integers
) -> int:
    """Copy a tile with zeros for its gaps, and list them. Return their number, or minus that if a pattern is new.

    A pattern's key has a bit for each missing feature. A gap's row of `gaps` gets its feature, its column, its key,
    and its first row in the table of `regressions`, given the `starts` of patterns there.
    """
    d, width = tile.shape
    n = 0
    is_new = False
    for first in range(0, width, STRIP):
        firsts[first // STRIP] = n
        for column in range(first, min(first + STRIP, width), WIDE):
            bits = fill_wide(0.0)
            for i in range(d):
                x = load_wide(tile, i, column)
                bits += where(x == x, 0.0, 1 << i)
                store(filled, i, column, where(x == x, x, 0.0))
            store(keys, 0, 0, bits)
            for i in range(d):
                x = load_wide(tile, i, column)
                lanes = lane_bits(x == x) ^ ((1 << WIDE) - 1)
                while lanes:
                    lane = n_bits((lanes & -lanes) - 1)
                    key, lanes = np.int64(at(keys, 0, lane)), lanes & (lanes - 1)
                    start = starts[np.uint64(key)]
                    places[np.uint64(n)] = i * width + column + lane
                    store(gaps, n, 0, i)
                    store(gaps, n, 1, column + lane)
                    store(gaps, n, 2, key)
                    store(gaps, n, 3, start + n_bits(key & ((1 << i) - 1)) * (d + 1 + n_bits(key)))
                    n, is_new = n + 1, is_new | (start < 0)
    firsts[-1] = n
    return -n if is_new else n


@step
def fill_gaps(tile: Floats, fillings: Fillings, k: int, first_strip: int, end_strip: int) -> None:
    """Write component k's conditional means into the gaps of some strips."""
    places, firsts, values = fillings
    for gap in range(firsts[first_strip], firsts[end_strip]):
        store(tile, 0, places[np.uint64(gap)], at(values, k, gap))
