"""The emissions of all groups as one, for scoring."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bigmix.emissions.base import Densities, Emission, Tile, Vocabulary
from bigmix.emissions.base.optional import family_of
from bigmix.emissions.base.side_columns import Extras, SideColumn
from bigmix.groups.batch import ModelBatch, largest_model, placement_of
from bigmix.groups.index import GroupIndex
from bigmix.groups.placement import NO_MODEL, Share
from bigmix.groups.scoring.densities import BatchDensities, densities_of
from bigmix.groups.side_columns import GROUP, FittedGroups
from bigmix.kernels.memory import Floats, Integers


class GroupedEmission(Densities):
    """Each row has the densities of its group. A group with fewer components gives the others no likelihood."""

    argument_names = ("index", "batches")

    def __init__(self, index: GroupIndex, batches: Sequence[ModelBatch]) -> None:
        self.index = index
        self.batches = batches
        self._largest = largest_model(batches).emission
        self._placement = placement_of(batches, index.size)
        self._densities = [densities_of(batch) for batch in batches]

    @cached_property
    def side_columns(self) -> tuple[SideColumn, ...]:
        groups = FittedGroups(by=self.index.by, index=self.index, has_model=self._placement.batch != NO_MODEL)
        return (*self._largest.side_columns, GROUP, groups)

    @property
    def expected_values(self) -> Floats:
        """The expected values of one group of the largest size. Only their shape holds for all groups."""
        return self._largest.expected_values

    @property
    def vocabularies(self) -> Sequence[Vocabulary]:
        return self._largest.vocabularies

    def family_of(self, feature: int) -> tuple[Emission, int]:
        return family_of(self._largest, feature)

    def check(self, tile: Tile) -> None:
        self._largest.check(tile)

    def _shares(self, numbers: Floats) -> Iterator[tuple[BatchDensities, Share]]:
        for share in self._placement.shares(numbers):
            yield self._densities[share.batch], share

    def log_density(self, tile: Tile, out: Floats) -> None:
        out[...] = -np.inf
        for densities, share in self._shares(tile.extras[GROUP][0]):
            _put(densities.log_density(tile, share), share, out)

    def tails_at(self, tile: Tile, levels: Floats) -> Floats:
        out = np.zeros(levels.shape)
        for densities, share in self._shares(tile.extras[GROUP][0]):
            _put(densities.tails_at(tile, share, levels), share, out)
        return out

    def conditioned_on(self, extras: Extras, rows: Integers) -> "_InSomeRows":
        return _InSomeRows(self, extras, rows)

    def distribution_in(self, tile: Tile) -> tuple[Floats, Floats]:
        """Give the probabilities below and above the values of a tile that has no gap and no padding."""
        out = np.zeros((self.n_components, 2, *tile.values.shape))
        for densities, share in self._shares(tile.extras[GROUP][0]):
            _put(densities.distribution(tile, share), share, out)
        return out[:, 0], out[:, 1]

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        has_gap = np.isnan(tile.values).any(axis=0)
        out = np.full(tile.values.shape, np.nan)
        for densities, share in self._shares(np.where(has_gap, tile.extras[GROUP][0], np.nan)):
            out[:, share.columns] = densities.estimates(tile, share, weights)
        return out


@dataclass(frozen=True)
class _InSomeRows:
    """The distributions that some rows' groups give them."""

    emission: GroupedEmission
    extras: Extras
    rows: Integers

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        return self.emission.distribution_in(Tile(values, self.rows, extras=self.extras))


def _put(answers: Floats, share: Share, out: Floats) -> None:
    """Write one batch's answers to its components and columns of `out`."""
    n_components = len(answers)
    if len(share.columns) == out.shape[-1]:  # The usual case, and a plain copy is quicker.
        out[:n_components] = answers
    else:
        out[:n_components, ..., share.columns] = answers
