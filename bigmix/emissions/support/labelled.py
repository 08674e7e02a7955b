"""Known labels: a side column that makes every other class impossible. No model keeps them after its fit."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy

from bigmix.emissions.base import Emission, Statistics, Tile, Vocabulary
from bigmix.emissions.base.side_columns import Extras, PastColumn, SideColumn
from bigmix.emissions.support.composite import Composite
from bigmix.emissions.support.covariates import TermColumn
from bigmix.kernels.memory import Array, Floats, Integers

KNOWN_CLASS = SideColumn("known class", "emission", "keep", is_variable=False, is_evidence=True)
"""The number of each row's class, or NaN where that is unknown."""

AGREEMENT = "agreement with the labels"
"""The statistic that sums the responsibilities of the rows of each label, (labels, classes)."""


class Labelled(Composite):
    """It masks the log-densities of `inner` by the known labels. Unless it `is_enforced`, it only counts them."""

    family = "labelled"
    argument_names = ("inner", "is_enforced")

    def __init__(self, inner: Emission, is_enforced: bool = True) -> None:
        self.inner = inner
        self.is_enforced = is_enforced

    @property
    def members(self) -> Mapping[str, Emission]:
        return {"": self.inner}

    def with_members(self, members: Mapping[str, Emission]) -> Self:
        return self.replace(inner=members[""])

    def member_tiles(self, tile: Tile) -> Mapping[str, Tile]:
        return {"": _for_family(tile)}

    def member_statistics(self, statistics: Statistics) -> Mapping[str, Statistics]:
        """The sums are those of `inner`, so they serve the model without its labels too."""
        return {"": statistics}

    @cached_property
    def side_columns(self) -> tuple[SideColumn, ...]:
        return (*self.inner.side_columns, KNOWN_CLASS)

    @property
    def expected_values(self) -> Floats:
        return self.inner.expected_values

    @property
    def vocabularies(self) -> Sequence[Vocabulary]:
        return self.inner.vocabularies

    def take(self, order: Integers) -> Self:
        """Select or reorder the classes.

        If some are left out, the labels no longer number them, and are not enforced.
        """
        return type(self)(self.inner.take(order), self.is_enforced and len(order) == self.n_components)

    def check(self, tile: Tile) -> None:
        self.inner.check(_for_family(tile))

    def log_density(self, tile: Tile, out: Floats) -> None:
        self.inner.log_density(_for_family(tile), out)
        if self.is_enforced:
            known = tile.extras[KNOWN_CLASS][0]
            is_possible = _one_hot(known, self.n_components) | np.isnan(known)
            out[~is_possible] = -np.inf

    def empty_statistics(self) -> Statistics:
        statistics = self.inner.empty_statistics()
        if not self.is_enforced:
            statistics[AGREEMENT] = np.zeros((self.n_components, self.n_components))
        return statistics

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        self.inner.accumulate(_for_family(tile), weights, statistics)
        if not self.is_enforced:
            is_named = _one_hot(tile.extras[KNOWN_CLASS][0], self.n_components)
            statistics[AGREEMENT] += np.einsum("ln,kn->lk", is_named, weights)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return self.inner.draw(labels, rng)


def _for_family(tile: Tile) -> Tile:
    """Put one where a labelled row lacks a family's own side column, such as an exposure.

    All of that row's features are missing, so any number will do. Covariates and lags take NaN themselves.
    """
    if not tile.has_gaps:
        return tile
    filled = {
        column: np.where(np.isnan(numbers), 1.0, numbers)
        for column, numbers in tile.extras.items()
        if column.when_missing == "skip" and not isinstance(column, TermColumn | PastColumn)
    }
    return replace(tile, extras={**tile.extras, **filled}) if filled else tile


def _one_hot(known: Floats, n_classes: int) -> Array:
    return known == np.arange(n_classes)[:, None]


def masked(emission: Emission, columns: Collection[SideColumn]) -> Emission:
    """Make an emission heed the known labels, if the data has those among its side columns."""
    return Labelled(emission) if KNOWN_CLASS in columns else emission


def unmasked(emission: Emission) -> Emission:
    """Undo `masked`."""
    return emission.inner if isinstance(emission, Labelled) else emission


def numbers_classes(emission: Emission) -> bool:
    """Tell whether labels have given the emission's classes their numbers, so that they must not be sorted."""
    return isinstance(emission, Labelled) and emission.is_enforced


def counting(emission: Emission) -> Emission:
    """Make a masked emission only count the labels, in its `AGREEMENT`."""
    return Labelled(unmasked(emission), is_enforced=False)


def best_order(agreement: Floats) -> Integers:
    """Choose the class for each label, given their joint weights (labels, classes). Ties move no class."""
    if not agreement.any():
        return np.arange(len(agreement))
    bonus = np.eye(len(agreement)) * 1e-9 * agreement.max()
    return scipy.optimize.linear_sum_assignment(agreement + bonus, maximize=True)[1]


def matched_guess(emission: Emission, extras: Extras, weights: Floats, responsibilities: Floats) -> Floats:
    """Number a guess (classes, rows) by any labels that the emission heeds, and make it certain where they are known.

    The `extras` are those of a sample, (rows, some numbers).
    """
    if not numbers_classes(emission):
        return responsibilities
    is_named = _one_hot(extras[KNOWN_CLASS][:, 0], emission.n_components)
    order = best_order(np.einsum("ln,kn->lk", is_named * weights, responsibilities))
    return np.where(is_named.any(axis=0), is_named, responsibilities[order])
