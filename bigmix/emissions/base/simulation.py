"""Diagnostics by simulation, which suit any family that can draw."""

from functools import cached_property
from typing import Protocol
from weakref import WeakKeyDictionary

import numpy as np

from bigmix.emissions.base.marginal import N_DRAWS, Marginal
from bigmix.kernels.memory import Floats, Integers

_MANY_DRAWS = 100_000


class Sampler(Protocol):
    """What a simulation needs of an emission."""

    @property
    def expected_values(self) -> Floats: ...

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats: ...


def _draw_from(emission: Sampler, component: int, n_draws: int) -> Floats:
    """Draw from one component. The seed is fixed, so that every worker gives the same answer."""
    return emission.draw(np.full(n_draws, component), np.random.default_rng(0))


class Simulation:
    """Many draws from each component of an emission."""

    def __init__(self, emission: Sampler) -> None:
        components = range(len(emission.expected_values))
        self.draws = np.array([_draw_from(emission, k, _MANY_DRAWS).T for k in components])
        """(components, features, draws)"""

    @cached_property
    def _sorted_draws(self) -> Floats:
        return np.sort(self.draws)

    def shares_below(self, values: Floats) -> Floats:
        """Give the share of each component's draws below `values` (features, n). A tie counts as half."""
        n_components, n_features, _ = self.draws.shape
        twice_ranks = np.empty((n_components, *values.shape))
        for k, feature in np.ndindex(n_components, n_features):
            draws = self._sorted_draws[k, feature]
            twice_ranks[k, feature] = draws.searchsorted(values[feature]) + draws.searchsorted(values[feature], "right")
        return (twice_ranks + 1) / (2 * _MANY_DRAWS + 2)


_SIMULATIONS: WeakKeyDictionary[Sampler, Simulation] = WeakKeyDictionary()


def simulation_of(emission: Sampler) -> Simulation:
    """Simulate an emission once, and keep the draws for as long as it lives."""
    if emission not in _SIMULATIONS:
        _SIMULATIONS[emission] = Simulation(emission)
    return _SIMULATIONS[emission]


def simulated_marginal(emission: Sampler, first: Floats, second: Floats) -> Marginal:
    """Estimate `Emission.marginal` from a few draws."""
    covariances = []
    for k, mean in enumerate(emission.expected_values):
        offsets = _draw_from(emission, k, N_DRAWS) - mean
        covariances.append(((offsets @ first.T) * (offsets @ second.T)).mean(axis=0))
    return Marginal.of_one_part(emission.expected_values @ first.T, np.array(covariances))
