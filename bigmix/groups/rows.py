"""The observed rows of many groups, in memory."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from bigmix.kernels.memory import Array, Floats, Integers


class Ranges(NamedTuple):
    """The extremes of each feature in each group, (features, groups). They are NaN where it has no value."""

    least: Floats
    greatest: Floats


@dataclass(frozen=True)
class GroupRows:
    """Some rows of a block, one group after another. A group may have none."""

    values: Floats
    """(features, rows)"""
    weights: Floats
    owners: Integers
    """Each row's group, counted from 0."""
    n_groups: int
    positions: Integers
    """Each row's position in the block."""

    @cached_property
    def counts(self) -> Integers:
        """The number of rows in each group."""
        return np.bincount(self.owners, minlength=self.n_groups)

    def _first_rows(self) -> Integers:
        """Find where each group begins, among those that have rows."""
        return (self.counts.cumsum() - self.counts)[self.counts > 0]

    def sums(self, values: Array) -> Floats:
        """Add up a value of each row within each group. Not even a sum's rounding depends on the other groups."""
        sums = np.zeros(self.n_groups)
        if len(values):
            sums[self.counts > 0] = np.add.reduceat(values, self._first_rows(), dtype=float)
        return sums

    def has_any(self, is_marked: Array) -> Array:
        """Tell for each group whether one of its rows is marked."""
        return np.bincount(self.owners[is_marked], minlength=self.n_groups) > 0

    @cached_property
    def ranges(self) -> Ranges:
        shape = (len(self.values), self.n_groups)
        ranges = Ranges(np.full(shape, np.nan), np.full(shape, np.nan))
        first_rows = self._first_rows()
        if len(first_rows):
            ranges.least[:, self.counts > 0] = np.fmin.reduceat(self.values, first_rows, axis=1)
            ranges.greatest[:, self.counts > 0] = np.fmax.reduceat(self.values, first_rows, axis=1)
        return ranges

    @cached_property
    def ranked(self) -> Floats:
        """The values, (features, rows), with each feature's in rising order within each group."""
        if self.counts.min() == self.counts.max():
            by_group = self.values.reshape(len(self.values), self.n_groups, self.counts[0])
            return np.sort(by_group).reshape(self.values.shape)
        ranked = self.values.copy()
        for start, stop in pairwise([0, *self.counts.cumsum().tolist()]):
            ranked[:, start:stop].sort()
        return ranked

    def where(self, is_kept: Array) -> Self:
        """Keep some of the rows."""
        if is_kept.all():
            return self
        return replace(
            self,
            values=self.values.compress(is_kept, axis=1),
            weights=self.weights[is_kept],
            owners=self.owners[is_kept],
            positions=self.positions[is_kept],
        )

    def only(self, is_chosen: Array) -> Self:
        """Keep some of the groups, and count them from 0 again."""
        if is_chosen.all():
            return self
        kept = self.where(is_chosen[self.owners])
        new_owners = is_chosen.cumsum() - 1
        return replace(kept, owners=new_owners[kept.owners], n_groups=int(is_chosen.sum()))
