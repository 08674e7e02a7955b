"""What the families share whose features are independent given the component."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from bigmix.emissions.base import Emission, Statistics, Tile, worked_out
from bigmix.emissions.base.convolution import MOST_ATOMS
from bigmix.emissions.base.log_densities import LogDensityDistribution
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.base.tails import KnowsLogDensities, log_densities_at
from bigmix.kernels.linear import IMPOSSIBLE, add_term_sums, linear_forms
from bigmix.kernels.memory import Array, Floats, padded

MOST_CANCELLATION = 1e4
"""The largest coefficient whose terms may cancel in a linear form."""


class Outcomes(NamedTuple):
    """Values that cover the distribution of one feature."""

    values: Floats
    masses: Floats | float = 0.0
    """The probability that each value stands for. That of an atom is its density, so it need not be given."""
    are_atoms: Array | bool = True


class PerFeature(Emission, KnowsLogDensities):
    """A family of independent features, all of whose parameters are (components, features).

    It has exact plots and p-values once it gives its `variances` and its `outcomes`.
    """

    @property
    @abstractmethod
    def variances(self) -> Floats:
        """The variance of each feature, (components, features)."""

    @abstractmethod
    def outcomes(self) -> Outcomes:
        """Cover the distribution with values. It is called on an emission of one component and one feature."""

    @cached_property
    def _known_terms(self) -> dict[tuple[int, int], LogDensityDistribution]:
        return {}

    def _term_of(self, k: int, feature: int) -> LogDensityDistribution:
        if (k, feature) not in self._known_terms:
            alone = self.with_values({name: getattr(self, name)[k, feature].reshape(1, 1) for name in self.dimensions})
            values, masses, are_atoms = alone.outcomes()
            log_densities = log_densities_at(alone, values[None])[0]
            probabilities = np.where(are_atoms, np.exp(np.minimum(log_densities, 0)), masses)
            is_complete = bool(np.all(are_atoms)) and _leave_nothing_out(probabilities)
            self._known_terms[k, feature] = LogDensityDistribution(log_densities, probabilities, are_atoms, is_complete)
        return self._known_terms[k, feature]

    def log_density_terms(self, k: int, is_observed: Array) -> list[LogDensityDistribution]:
        return [self._term_of(k, feature) for feature in np.flatnonzero(is_observed).tolist()]

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        return Marginal.of_one_part(self.expected_values @ first.T, self.variances @ (first * second).T)


def _leave_nothing_out(probabilities: Floats) -> bool:
    """Tell whether some outcomes are all that there are: a pair, or more with no room for another of their size."""
    unlisted = abs(1 - probabilities.sum()) + 1e-16
    return len(probabilities) <= 2 or bool(unlisted < 1e-3 * probabilities[probabilities > 0].min())


def counts_between(alone: PerFeature, low: float, high: float) -> Outcomes:
    """Give the `outcomes` of a count. If there are too many, one count stands for a run of them."""
    if high - low < MOST_ATOMS:
        return Outcomes(np.arange(max(np.floor(low), 0), high + 1))

    edges = np.unique(np.round(np.geomspace(max(low, 1), high, 20_000))) - 1
    middles = np.floor((edges[1:] + edges[:-1]) / 2)
    lengths = np.diff(edges)
    masses = np.exp(log_densities_at(alone, middles[None])[0]) * lengths
    return Outcomes(middles, masses, are_atoms=lengths == 1)


def around_counts(
    at_most: Callable[[Floats], Floats], beyond: Callable[[Floats], Floats], values: Floats
) -> tuple[Floats, Floats]:
    """Give the `distribution` of a count, from the probabilities of at most a whole number and of more."""
    # These two differ only at a whole number, whose own probability is so shared between the two sides.
    counts = [np.floor(values), np.ceil(values) - 1]
    below = [np.where(count < 0, 0.0, at_most(np.maximum(count, 0))) for count in counts]
    above = [np.where(count < 0, 1.0, beyond(np.maximum(count, 0))) for count in counts]
    return np.mean(below, axis=0), np.mean(above, axis=0)


class Linear(PerFeature):
    """A family whose log-density is linear in a few terms of each value. The terms' sums are its statistics."""

    n_terms: ClassVar[int]
    """The number of terms of each value."""

    @staticmethod
    @abstractmethod
    def fill_terms(values: Floats, terms: Floats) -> None:
        """Fill a row for the first term of each feature, then for the second, and so on. A missing value has zeros."""

    @abstractmethod
    def coefficients(self) -> list[Floats]:
        """Give the coefficients of each term, (components, features)."""

    def term_sums(self, statistics: Statistics) -> list[Floats]:
        """Give the weighted sums of each term, (components, features)."""
        return np.hsplit(statistics["sums"][:, : self.n_terms * self.n_features], self.n_terms)

    def statistics_of(self, *term_sums: Array) -> Statistics:
        """Give the statistics that have these sums of each term."""
        statistics = self.empty_statistics()
        statistics["sums"][:, : self.n_terms * self.n_features] = np.hstack(term_sums)
        return statistics

    @cached_property
    def _matrix(self) -> Floats:
        return np.maximum(np.hstack(self.coefficients()), IMPOSSIBLE)

    def _terms(self, tile: Tile) -> Floats:
        n_rows = self.n_terms * len(tile.values)

        def fill(terms: Floats) -> None:
            terms[n_rows:] = 0.0
            self.fill_terms(tile.values, terms)

        return worked_out(tile, f"{self.family} terms", None, padded(n_rows, 4), fill)

    def log_density(self, tile: Tile, out: Floats) -> None:
        linear_forms(self._terms(tile), self._matrix, out)

    def empty_statistics(self) -> Statistics:
        return {"sums": np.zeros((self.n_components, padded(self.n_terms * self.n_features, 4)))}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        add_term_sums(self._terms(tile), weights, statistics["sums"])
