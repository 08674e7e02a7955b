"""Tail probabilities for any family, from the distribution of its log-density.

A component's *tail* at a *level* is its probability of a value whose log-density is no higher than that level.
"""

import threading
from abc import abstractmethod
from typing import NamedTuple, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from bigmix.emissions.base.capability import Capability
from bigmix.emissions.base.convolution import TailTable, tail_table
from bigmix.emissions.base.log_densities import LogDensityDistribution, patterns_of
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.emissions.base.simulation import Sampler, simulation_of
from bigmix.emissions.base.tile import Tile
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats
from bigmix.kernels.simd import TILE_STEP

_MOST_BYTES_OF_TABLES = 2**27
_N_LOCKS = 64


class _Scorer(Sampler, Protocol):
    """What these functions need of an emission."""

    def __hash__(self) -> int: ...

    @property
    def n_components(self) -> int: ...

    @property
    def side_columns(self) -> tuple[SideColumn, ...]: ...

    def log_density(self, tile: Tile, out: Floats) -> None: ...


class KnowsTails(Capability):
    """A family that works out its own tails for `p_value`."""

    @abstractmethod
    def tails_at(self, tile: Tile, levels: Floats) -> Floats:
        """Give each component's probability of a log-density no higher than its level, (components, columns).

        Only a column's observed features count. A level may be infinite.
        """


class KnowsLogDensities(Capability):
    """A family that knows how its log-density is distributed, so that `p_value` needs no simulation."""

    @abstractmethod
    def log_density_terms(self, k: int, is_observed: Array) -> list[LogDensityDistribution]:
        """Give independent terms whose sum is component k's log-density of the observed features."""


def log_density_terms(emission: _Scorer, k: int, is_observed: Array) -> list[LogDensityDistribution]:
    """Ask the family for those terms, or simulate a single one."""
    if isinstance(emission, KnowsLogDensities):
        return emission.log_density_terms(k, is_observed)
    if emission.side_columns:  # Draws that know nothing of them would give wrong tails.
        raise BigmixError(
            "A family with side columns must define tail_probabilities or tails_at for the output p_value."
        )
    draws = np.where(is_observed[:, None], simulation_of(emission).draws[k], np.nan)
    return [LogDensityDistribution.of_draws(log_densities_at(emission, draws)[k])]


def log_densities_at(emission: _Scorer, values: Floats) -> Floats:
    """Give the log-densities (components, n) of `values` (features, n), which need no padding."""
    n_values = values.shape[1]
    padded = np.ascontiguousarray(np.pad(values, [(0, 0), (0, -n_values % TILE_STEP)], "edge"))
    out = np.empty((emission.n_components, padded.shape[1]))
    emission.log_density(Tile(padded, np.arange(n_values), bool(np.isnan(values).any())), out)
    return out[:, :n_values]


class LevelShifts(NamedTuple):
    """How to look up the levels of a tile's columns in the distributions that `log_density_terms` gives."""

    shifts: Floats
    """What to add to each level. It broadcasts to (components, columns)."""
    is_observed: Array
    """The pattern of gaps to ask for, (features, columns)."""


class ShiftsLevels(Capability):
    """A family whose `log_density_terms` describe a column's log-density only after a shift."""

    @abstractmethod
    def level_shifts(self, tile: Tile) -> LevelShifts:
        """Give the shift and the pattern of each column."""


def level_shifts(emission: _Scorer, tile: Tile) -> LevelShifts:
    """Ask the family for its shifts. By default there are none, and each column has its own pattern."""
    if isinstance(emission, ShiftsLevels):
        return emission.level_shifts(tile)
    return LevelShifts(np.zeros((1, 1)), ~np.isnan(tile.values))


class _Tables:
    """The tables of one emission's tails, each worked out once by whichever thread needs it first."""

    def __init__(self) -> None:
        self._tables: dict[tuple[int, bytes, int], TailTable] = {}
        self._n_bytes = 0
        self._locks = [threading.Lock() for _ in range(_N_LOCKS)]

    def _table(self, emission: _Scorer, k: int, pattern: Array, number: int) -> TailTable:
        key = (k, pattern.tobytes(), number)
        with self._locks[hash(key) % _N_LOCKS]:
            if key in self._tables:
                return self._tables[key]
            table = tail_table(log_density_terms(emission, k, pattern), number)
            # The commonest patterns tend to come first, so a full store keeps what it has.
            if self._n_bytes < _MOST_BYTES_OF_TABLES:
                self._tables[key] = table
                self._n_bytes += table.n_bytes
            return table

    def tails(self, emission: _Scorer, k: int, pattern: Array, levels: Floats, number: int = 0) -> Floats:
        """Look levels up in one table, and those that lie beyond it in the later ones."""
        table = self._table(emission, k, pattern, number)
        tails = table.at_most(levels)
        is_beyond = table.is_beyond(levels, tails)
        if is_beyond.any():
            further = self.tails(emission, k, pattern, levels[is_beyond], number + 1)
            tails[is_beyond] = np.minimum(further, table.least_tail)
        return tails


_TABLES: WeakKeyDictionary[_Scorer, _Tables] = WeakKeyDictionary()


def tabulated_tails(emission: _Scorer, tile: Tile, levels: Floats) -> Floats:
    """Give the tails at `levels` from the emission's `log_density_terms`, for one pattern of gaps at a time."""
    tables = _TABLES.get(emission) or _TABLES.setdefault(emission, _Tables())
    shifts, is_observed = level_shifts(emission, tile)
    shifted = levels + shifts

    patterns, pattern_of_column = patterns_of(is_observed.T)
    ends = np.bincount(pattern_of_column).cumsum()
    columns_by_pattern = np.split(pattern_of_column.argsort(), ends[:-1])

    tails = np.empty(levels.shape)
    for pattern, columns in zip(patterns, columns_by_pattern, strict=True):
        for k in range(emission.n_components):
            tails[k, columns] = tables.tails(emission, k, pattern, shifted[k, columns])
    return tails


def known_tails(emission: _Scorer, tile: Tile, levels: Floats) -> Floats:
    """Give the tails at `levels` by the family's own method, or else from tables."""
    if isinstance(emission, KnowsTails):
        return emission.tails_at(tile, levels)
    return tabulated_tails(emission, tile, levels)
