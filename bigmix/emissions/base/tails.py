"""Tail probabilities for any family, from the distribution of its log-density."""

from abc import abstractmethod
from functools import lru_cache
from typing import Protocol

import numpy as np

from bigmix.emissions.base.capability import Capability
from bigmix.emissions.base.log_densities import LogDensityDistribution, LogDensityTail, patterns_of
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.emissions.base.simulation import Sampler, simulation_of
from bigmix.emissions.base.tile import Tile
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats
from bigmix.kernels.simd import TILE_STEP


class _Scorer(Sampler, Protocol):
    """What these functions need of an emission."""

    def __hash__(self) -> int: ...

    @property
    def n_components(self) -> int: ...

    @property
    def side_columns(self) -> tuple[SideColumn, ...]: ...

    def log_density(self, tile: Tile, out: Floats) -> None: ...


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
        raise BigmixError("A family with side columns must define tail_probabilities for the output p_value.")
    draws = np.where(is_observed[:, None], simulation_of(emission).draws[k], np.nan)
    return [LogDensityDistribution.of_draws(log_densities_at(emission, draws)[k])]


def log_densities_at(emission: _Scorer, values: Floats) -> Floats:
    """Give the log-densities (components, n) of `values` (features, n), which need no padding."""
    n_values = values.shape[1]
    padded = np.ascontiguousarray(np.pad(values, [(0, 0), (0, -n_values % TILE_STEP)], "edge"))
    out = np.empty((emission.n_components, padded.shape[1]))
    emission.log_density(Tile(padded, np.arange(n_values), bool(np.isnan(values).any())), out)
    return out[:, :n_values]


@lru_cache(128)
def _tail_of(emission: _Scorer, k: int, pattern: bytes) -> LogDensityTail:
    return LogDensityTail(log_density_terms(emission, k, np.frombuffer(pattern, bool)))


def tails_of_log_density(emission: _Scorer, tile: Tile) -> Floats:
    """Compute `Emission.tail_probabilities`, for one pattern of gaps at a time."""
    log_densities = np.empty((emission.n_components, tile.values.shape[1]))
    emission.log_density(tile, log_densities)

    patterns, pattern_of_column = patterns_of(~np.isnan(tile.values).T)
    ends = np.bincount(pattern_of_column).cumsum()
    columns_by_pattern = np.split(pattern_of_column.argsort(), ends[:-1])

    tails = np.empty(log_densities.shape)
    for pattern, columns in zip(patterns, columns_by_pattern, strict=True):
        for k in range(emission.n_components):
            tails[k, columns] = _tail_of(emission, k, pattern.tobytes()).at_most(log_densities[k, columns])
    return tails
