"""What the families share whose features are independent given the component."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from bigmix.emissions.base import Emission, Statistics, Tile, worked_out
from bigmix.emissions.base.log_densities import MOST_ATOMS, Levels
from bigmix.emissions.base.marginal import Marginal
from bigmix.kernels.linear import IMPOSSIBLE, add_term_sums, linear_forms
from bigmix.kernels.memory import Array, Floats, padded

MOST_CANCELLATION = 1e4
"""The largest coefficient whose terms may cancel in a linear form."""


class PerFeature(Emission):
    @property
    @abstractmethod
    def variances(self) -> Floats:
        """(components, features)"""

    @abstractmethod
    def _outcomes(self) -> tuple[Floats, Any, Any]:
        """Of one that is `_alone`: values that cover it, the masses that they stand for, and which are atoms.

        An atom's mass is its probability, so what is given for it does not count.
        """

    def _alone(self, k: int, feature: int) -> Self:
        """One component's distribution of one feature."""
        return self.with_values({name: getattr(self, name)[k, feature].reshape(1, 1) for name in self.dimensions})

    @cached_property
    def _known_levels(self) -> dict[tuple[int, int], Levels]:
        return {}

    def _levels(self, k: int, is_seen: Array) -> list[Levels]:
        features = np.flatnonzero(is_seen).tolist()
        for i in (i for i in features if (k, i) not in self._known_levels):
            values, masses, are_atoms = (alone := self._alone(k, i))._outcomes()
            (logs,) = alone._log_densities_of(values[None])
            self._known_levels[k, i] = Levels(logs, np.where(are_atoms, np.exp(np.minimum(logs, 0)), masses), are_atoms)
        return [self._known_levels[k, i] for i in features]

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        return Marginal.of_one_part(self.expected_values @ first.T, self.variances @ (first * second).T)


def counts_between(alone: PerFeature, low: float, high: float) -> tuple[Floats, Any, Any]:
    """The `_outcomes` of a count. If there are too many, they are taken in runs."""
    if high - low < MOST_ATOMS:
        return np.arange(max(np.floor(low), 0), high + 1), 0.0, True
    edges = np.unique(np.round(np.geomspace(max(low, 1), high, 20_000))) - 1
    middles = np.floor((edges[1:] + edges[:-1]) / 2)
    masses = np.exp(alone._log_densities_of(middles[None])[0]) * np.diff(edges)
    return middles, masses, np.diff(edges) == 1


def around_counts(at_most: Any, beyond: Any, values: Floats) -> tuple[Floats, Floats]:
    """The `distribution` of a count, from the probabilities of at most a whole number and of more."""
    pair = np.floor(values), np.ceil(values) - 1
    below = np.mean([np.where(x < 0, 0.0, at_most(np.maximum(x, 0))) for x in pair], axis=0)
    return below, np.mean([np.where(x < 0, 1.0, beyond(np.maximum(x, 0))) for x in pair], axis=0)


class Linear(PerFeature):
    """The log-density is linear in some terms of each value, and their sums are the statistics."""

    _n_terms: ClassVar[int]

    @staticmethod
    @abstractmethod
    def _fill_terms(values: Floats, terms: Floats) -> None:
        """One row for each term of each feature, by term. All are zero where a value is missing."""

    @abstractmethod
    def _coefficients(self) -> list[Floats]:
        """Of each term, (components, features)."""

    @cached_property
    def _matrix(self) -> Floats:
        return np.maximum(np.hstack(self._coefficients()), IMPOSSIBLE)

    def _terms(self, tile: Tile) -> Floats:
        n_rows = self._n_terms * len(tile.values)

        def fill(terms: Floats) -> None:
            terms[n_rows:] = 0.0
            self._fill_terms(tile.values, terms)

        return worked_out(tile, f"{self.family} terms", None, padded(n_rows, 4), fill)

    def log_density(self, tile: Tile, out: Floats) -> None:
        linear_forms(self._terms(tile), self._matrix, out)

    def empty_statistics(self) -> Statistics:
        return {"sums": np.zeros((self.n_components, padded(self._n_terms * self.n_features, 4)))}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        add_term_sums(self._terms(tile), weights, statistics["sums"])

    def _sums(self, statistics: Any) -> list[Floats]:
        """Of each term, (components, features)."""
        return np.hsplit(statistics["sums"][:, : self._n_terms * self.n_features], self._n_terms)
