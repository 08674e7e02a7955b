"""The dimensions along which a `Filter`'s sequences lie."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.data.containers import SEQUENCE_DIM
from bigmix.data.observations import Observations
from bigmix.data.time.ids import as_ids, places_among, stored_ids
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Integers


@dataclass(frozen=True)
class SequenceAxes:
    """The dimensions that tell sequences apart. They are of one of two kinds.

    One labelled dimension holds ids: an update may bring any of them, and new ones. Anything else is a *grid*, and
    every update must bring all its cells.
    """

    sizes: Mapping[Hashable, int]
    labels: Mapping[Hashable, pd.Index]
    """Only some of the dimensions may have labels."""

    @classmethod
    def of(cls, dataset: xr.Dataset, sizes: Mapping[Hashable, int]) -> Self:
        return cls(sizes, {dim: as_ids(dataset[dim]) for dim in sizes if dim in dataset.coords})

    @classmethod
    def of_ids(cls, dim: Hashable, ids: pd.Index) -> Self:
        return cls({dim: len(ids)}, {dim: ids})

    @classmethod
    def of_observations(cls, observations: Observations) -> Self:
        timeline = observations.timeline
        assert timeline is not None
        if timeline.folding is not None:
            raise BigmixError("A Filter cannot be used with sequence beside other dimensions. Give it a long table.")
        if timeline.sequence_ids is not None:
            return cls.of_ids(SEQUENCE_DIM, as_ids(timeline.sequence_ids))

        axes = cls.of(observations.coords, dict(zip(timeline.dims[:-1], observations.source.shape[:-1], strict=True)))
        repeating = [dim for dim, labels in axes.labels.items() if not labels.is_unique]
        if repeating:
            raise BigmixError(f"The labels along {repeating[0]!r} repeat, so they cannot tell the sequences apart.")
        return axes

    @property
    def dims(self) -> list[Hashable]:
        return list(self.sizes)

    @property
    def shape(self) -> list[int]:
        return list(self.sizes.values())

    @property
    def is_grid(self) -> bool:
        return len(self.sizes) != 1 or not self.labels

    @cached_property
    def ids(self) -> pd.Index:
        """The labels of the one dimension, or the numbers of a grid's cells."""
        return pd.Index(np.arange(math.prod(self.shape))) if self.is_grid else self.labels[self.dims[0]]

    def with_ids(self, ids: pd.Index) -> Self:
        """Give these axes with `ids` as their labels. A grid gains no sequences, and stays as it is."""
        return self if self.is_grid else self.of_ids(self.dims[0], ids)

    def coordinates(self) -> dict[Hashable, xr.Variable]:
        return {dim: stored_ids(dim, labels) for dim, labels in self.labels.items()}

    def ids_of(self, batch: "SequenceAxes") -> pd.Index:
        """The id that each sequence of a batch has along these axes. A grid may come in another order."""
        if self.sizes.keys() != batch.sizes.keys():
            earlier = listing(self.dims) or "nothing"
            now = listing(batch.dims) or "nothing"
            raise BigmixError(f"The filter's sequences go by {earlier}, but the data's go by {now}.")
        if not self.is_grid and not batch.is_grid:
            return batch.ids
        if self._is_same_grid(batch):
            return self.ids

        # Number the cells in our order, and read the numbers out in the batch's.
        places = {dim: self._places_along(dim, batch) for dim in batch.dims}
        numbers = xr.Variable(self.dims, np.arange(math.prod(self.shape)).reshape(self.shape))
        return pd.Index(numbers.isel(places).transpose(*batch.dims).values.ravel())

    def _is_same_grid(self, other: "SequenceAxes") -> bool:
        """Whether the cells come in the same order, as they mostly do, so that they need no matching."""
        if self.dims != other.dims or self.shape != other.shape or self.labels.keys() != other.labels.keys():
            return False
        return all(labels.identical(other.labels[dim]) for dim, labels in self.labels.items())

    def _places_along(self, dim: Hashable, batch: "SequenceAxes") -> Integers:
        if dim in self.labels and dim in batch.labels:
            places = places_among(self.labels[dim], batch.labels[dim])
        else:
            places = np.arange(batch.sizes[dim])
        are_labelled_alike = (dim in self.labels) == (dim in batch.labels)
        if not are_labelled_alike or self.sizes[dim] != batch.sizes[dim] or (places < 0).any():
            raise BigmixError(
                f"The filter's grid and the data's differ along {dim!r}. Give every cell, with NaN if need be."
            )
        return places
