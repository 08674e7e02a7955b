"""The peak of a group's density that its Gaussians explain worst: a narrow cluster, or a value that many rows repeat.

As in `em/peaks.py`, rows are counted in the cells of ever finer grids. Here only each grid's fullest cell is judged.
"""

import math
from typing import NamedTuple

import numpy as np

from bigmix.kernels.bare import bare_step
from bigmix.kernels.compiler import routine
from bigmix.kernels.em.stack import PointLayout
from bigmix.kernels.groups.owned import Owned, add_row
from bigmix.kernels.loads import at
from bigmix.kernels.memory import Floats, Integers

# The sides of the cells, in the components' typical widths.
_SIDES = (0.6, 0.15, 0.03)
_LEAST_ROWS = 5
# By chance, the fullest of n cells gains about log n nats. A peak must gain this much more.
_BEYOND_CHANCE = 2.0
_MULTIPLIER = 0x2545F4914F6CDD1D


class Peak(NamedTuple):
    gain: float
    """A low estimate of the log-likelihood that a component there would add, or zero if there is no peak."""
    side: float
    """That of its cell."""


class _Grid(NamedTuple):
    sides: Floats
    """They are infinite for the features that it does not divide."""
    origins: Floats
    keys: Integers
    """A hash of each row's cell."""
    tallies: Integers
    """The number of rows under each short hash. Its length is a power of two."""


@bare_step
def _lay_grid(owned: Owned, floors: Floats, number: int, grid: _Grid) -> None:
    """The first grids divide all features. Each of the others counts the values of one."""
    is_of_values = number >= len(_SIDES)
    for i in range(len(floors)):
        rounding = math.sqrt(12 * floors[i]) / owned.widths[i]
        side = rounding if is_of_values else _SIDES[number]
        if rounding > 0:  # A cell holds a whole number of a rounded feature's values.
            side = rounding * max(np.floor(side / rounding + 0.5), 1.0)
        grid.sides[i] = np.inf if is_of_values and i != number - len(_SIDES) else side
        grid.origins[i] = owned.rows[number % len(owned.rows), i] - (rounding if rounding > 0 else side) / 2


@bare_step
def _row_in_fullest_cell(rows: Floats, grid: _Grid) -> int:
    """Fill the keys, and find a row of the fullest cell. Cells that share a short hash count as one."""
    for row in range(len(rows)):
        grid.keys[row] = 0
    for i in range(rows.shape[1]):
        inverse = 1 / grid.sides[i]
        origin = grid.origins[i]
        for row in range(len(rows) if inverse > 0 else 0):
            place = np.int64(np.floor((at(rows, row, i) - origin) * inverse))
            grid.keys[row] = (grid.keys[row] + place) * _MULTIPLIER

    grid.tallies[:] = 0
    fullest = 0
    most = 0
    for row in range(len(rows)):
        slot = (grid.keys[row] >> 32) & (len(grid.tallies) - 1)
        grid.tallies[slot] += 1
        if grid.tallies[slot] > most:
            most = grid.tallies[slot]
            fullest = row
    return fullest


@bare_step
def _expected_count(layout: PointLayout, owned: Owned, point: Floats, grid: _Grid, row: int) -> float:
    """Estimate how many rows the model puts in a row's cell, as if the features were independent."""
    expected = 0.0
    for k in range(layout.n_components):
        count = owned.clusters.counts[k]
        for i in range(layout.n_features):
            if grid.sides[i] < np.inf:
                variance = point[layout.entry_places[k, i]] / owned.widths[i] ** 2
                offset = owned.rows[row, i] - point[layout.n_latent + k * layout.n_features + i] / owned.widths[i]
                count *= grid.sides[i] * math.exp(-0.5 * offset**2 / variance) / math.sqrt(2 * math.pi * variance)
        expected += count
    return expected + 1e-300


@routine
def find_peak(layout: PointLayout, owned: Owned, floors: Floats, point: Floats, place: int) -> Peak:
    """Find the worst peak under the model at `point`, and put the sums of its rows in the cluster at `place`."""
    n = len(owned.rows)
    d = layout.n_features
    n_slots = 64
    while n_slots < 2 * n:
        n_slots *= 2
    grid = _Grid(np.empty(d), np.empty(d), np.empty(n, np.int64), np.empty(n_slots, np.int64))

    peak = Peak(0.0, 0.0)
    for number in range(len(_SIDES) + d):
        if number >= len(_SIDES) and floors[number - len(_SIDES)] == 0:
            continue
        _lay_grid(owned, floors, number, grid)
        fullest = _row_in_fullest_cell(owned.rows, grid)
        key = grid.keys[fullest]
        count = 0
        for row in range(n):
            count += grid.keys[row] == key
        expected = _expected_count(layout, owned, point, grid, fullest)
        gain = count * math.log(count / expected) - count + expected
        if count < max(_LEAST_ROWS, expected) or gain < max(peak.gain, math.log(n) + _BEYOND_CHANCE):
            continue

        peak = Peak(gain, grid.sides[max(number - len(_SIDES), 0)])
        owned.clusters.counts[place] = 0.0
        for i in range(d):
            owned.clusters.sums[place, i] = 0.0
            owned.clusters.squares[place, i] = 0.0
        for row in range(n):
            if grid.keys[row] == key:
                add_row(owned.clusters, place, owned.rows, row)
    return peak
