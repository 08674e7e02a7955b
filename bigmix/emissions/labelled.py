"""An emission whose last feature is the class itself, where that is known. It exists only during a fit."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import scipy

from bigmix.emissions.base import Emission, Statistics, Tile, Vocabulary
from bigmix.emissions.support.composite import Composite
from bigmix.kernels.memory import Floats, Integers


def best_order(agreement: Floats) -> Integers:
    """The class for each label, given their joint weights (labels, classes). Ties leave the classes as they are."""
    bonus = np.eye(len(agreement)) * 1e-9 * agreement.max()
    return (
        scipy.optimize.linear_sum_assignment(agreement + bonus, maximize=True)[1]
        if agreement.any()
        else np.arange(len(agreement))
    )


class Labelled(Composite):
    """Where a label is known, every other class is impossible. Unless it `is_enforced`, labels are only counted."""

    family = "labelled"
    argument_names = ("inner", "is_enforced")

    def __init__(self, inner: Emission, is_enforced: bool = True) -> None:
        self.inner, self.is_enforced = inner, is_enforced

    @property
    def members(self) -> Mapping[str, Emission]:
        return {"": self.inner}

    def with_members(self, members: Mapping[str, Emission]) -> Self:
        return self.replace(inner=members[""])

    def member_tiles(self, tile: Tile) -> Mapping[str, Tile]:
        if "unlabelled" not in tile.derived:
            seen = tile.measurement and tile.measurement.of(slice(-1))
            tile.derived["unlabelled"] = tile.with_values(tile.values[:-1], seen)
        return {"": tile.derived["unlabelled"]}

    def _are_named(self, labels: Floats) -> Any:
        return labels == np.arange(self.n_components)[:, None]

    @property
    def expected_values(self) -> Floats:
        return np.column_stack([self.inner.expected_values, np.arange(self.n_components)])

    @property
    def vocabularies(self) -> Sequence[Vocabulary]:
        return [*self.inner.vocabularies, None]

    def take(self, order: Integers) -> Self:
        """Only some of the classes no longer have the labels' numbers."""
        return type(self)(self.inner.take(order), self.is_enforced and len(order) == self.n_components)

    def check(self, tile: Tile) -> None:
        self.inner.check(self.member_tiles(tile)[""])

    def log_density(self, tile: Tile, out: Floats) -> None:
        super().log_density(tile, out)
        if self.is_enforced:
            out[~(self._are_named(tile.values[-1]) | np.isnan(tile.values[-1]))] = -np.inf

    def empty_statistics(self) -> Statistics:
        return super().empty_statistics() | {"agreement": np.zeros((self.n_components,) * 2)}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        super().accumulate(tile, weights, statistics)
        if not self.is_enforced:
            statistics["agreement"] += np.einsum("ln,kn->lk", self._are_named(tile.values[-1]), weights)

    def matched(self, values: Floats, weights: Floats, shares: Floats) -> Floats:
        """A guess at the responsibilities (classes, rows), numbered by the labels, and certain where they are."""
        if not self.is_enforced:
            return shares
        named = self._are_named(values[:, -1])
        return np.where(named.any(axis=0), named, shares[best_order(np.einsum("ln,kn->lk", named * weights, shares))])

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return np.column_stack([self.inner.draw(labels, rng), labels])
