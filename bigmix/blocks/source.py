"""Observations as bare arrays, and words for a place among them."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import dask.array as da
import numpy as np
import pandas as pd

from bigmix import limits
from bigmix.blocks.stored import Stored
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.errors import ObservationError
from bigmix.kernels.memory import Array, Integers
from bigmix.posterior.rows import WEIGHT

# Longer coordinates stay on the client.
_MOST_SHIPPED_VALUES = 20_000
# About the size of a short string as a Python object.
_LEAST_TEXT_BYTES = 64


class SequenceIds(NamedTuple):
    """The sequences of a long table."""

    name: str
    """The variable that holds the ids."""
    edges: Integers
    ids: Array

    def id_at(self, row: int) -> object:
        return self.ids[np.searchsorted(self.edges, row, side="right") - 1]


@dataclass(frozen=True)
class Places:
    """What is needed to say, in the user's terms, where an observation lies."""

    dims: tuple[str, ...]
    coords: Mapping[str, pd.Index | Array]
    """The coordinate of each dimension that has one."""
    features: tuple[str, ...]
    sequences: SequenceIds | None = None
    is_rearranged: bool = False
    """Whether positions along the last dimension differ from the user's."""

    def for_workers(self) -> "Places":
        """Leave out what is too large to send with every graph."""
        coords = {dim: values for dim, values in self.coords.items() if len(values) <= _MOST_SHIPPED_VALUES}
        is_short = self.sequences is not None and len(self.sequences.ids) <= _MOST_SHIPPED_VALUES
        return replace(self, coords=coords, sequences=self.sequences if is_short else None)

    def _along(self, dim: str, position: int) -> str:
        is_moved = self.is_rearranged and dim == self.dims[-1]
        if dim not in self.coords:
            return f"step {position} in time order" if is_moved else f"{dim}={position}"
        place = f"{dim}={self.coords[dim][position]}"
        return place if is_moved else f"{place} (index {position})"

    def worded(self, error: ObservationError) -> ObservationError:
        """Make the same error, with its position spelled out."""
        parts = [self._along(dim, position) for dim, position in zip(self.dims, error.position, strict=True)]
        if self.sequences is not None:
            parts.append(f"in the sequence {self.sequences.name}={self.sequences.id_at(error.position[0])}")

        subject = "The observation" if error.feature is None else f"The value of {self.features[error.feature]!r}"
        place = f"{subject} at {', '.join(parts)}" if parts else subject
        return ObservationError(error.problem, error.row, error.feature, error.position, place, error.reason)

    @contextmanager
    def naming_faults(self) -> Iterator[None]:
        """Spell out the position of an `ObservationError` that has one."""
        try:
            yield
        except ObservationError as error:
            if not error.position:
                raise
            raise self.worded(error) from None


class Watch(NamedTuple):
    """More work for the first pass over a source, whichever that is, so that it needs no read of its own."""

    of_block: Callable[..., object]
    combine: Callable[..., object]
    conclude: Callable[..., None]
    """It is given the `Blocks` and the result of them all, before the pass returns."""


class SetAside(NamedTuple):
    """Rows that are read as missing, since they hold a wild value or have one among their lags."""

    positions: Integers
    """(rows, dimensions)"""
    n_outliers: int
    """How many hold one."""
    first: str
    """A sentence that names the first of those."""


@dataclass(frozen=True)
class Source:
    """Arrays of shape (*observations, some features), whose features lie side by side."""

    arrays: tuple[Array | da.Array, ...]
    places: Places
    sequence_edges: Integers | None = None
    """In a long table, the first row of each sequence, and then the number of rows."""
    extras: Mapping[SideColumn, Array | da.Array] = field(default_factory=dict)
    """The values of the side columns, each of shape (*observations, some numbers)."""
    stored: Mapping[str, Stored] = field(default_factory=dict)
    """Quicker ways to read some of the Dask arrays, by their names."""
    n_padded: int = 0
    """The rows that only pad sequences, and so do not count as missing, less the steps left out of long gaps."""
    watch: Watch | None = None
    set_aside: SetAside | None = None

    def __post_init__(self) -> None:
        for array in self.arrays:
            if isinstance(array, da.Array):
                limits.CHUNK_BYTES.require(math.prod(array.chunksize) * array.dtype.itemsize)

    @property
    def first_lazy(self) -> da.Array | None:
        """The first Dask array of features, whose chunks other columns follow. It is None if all are in memory."""
        return next((array for array in self.arrays if isinstance(array, da.Array)), None)

    @property
    def weights(self) -> Array | da.Array | None:
        return self.extras.get(WEIGHT)

    def with_extra(self, column: SideColumn, values: Array | da.Array | None) -> "Source":
        """Add or replace a side column. With None for its values, leave it out."""
        extras = dict(self.extras)
        if values is None:
            extras.pop(column, None)
        else:
            extras[column] = values
        return replace(self, extras=extras)

    @property
    def columns(self) -> tuple[Array | da.Array, ...]:
        """All that is read for each observation."""
        return (*self.arrays, *self.extras.values())

    @property
    def feature_spans(self) -> list[slice]:
        """Which of all the features each array holds."""
        edges = accumulate((array.shape[-1] for array in self.arrays), initial=0)
        return [slice(start, stop) for start, stop in pairwise(edges)]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays[0].shape[:-1]

    @property
    def sizes(self) -> dict[Hashable, int]:
        return dict(zip(self.places.dims, self.shape, strict=True))

    @property
    def inputs(self) -> tuple[Array | da.Array | None, ...]:
        """Every array that decides a result."""
        return (*self.columns, self.sequence_edges)

    @property
    def n_rows(self) -> int:
        return math.prod(self.shape)

    @property
    def n_sequences(self) -> int:
        """The number of sequences, where time is the last dimension."""
        return math.prod(self.shape[:-1]) if self.sequence_edges is None else len(self.sequence_edges) - 1

    @property
    def bytes_per_row(self) -> int:
        """The size of a row in memory, where every type but float32 becomes float64, and text is kept beside that."""
        texts = [array for array in self.arrays if array.dtype.kind not in "biuf"]
        of_text = sum(array.shape[-1] * max(array.dtype.itemsize, _LEAST_TEXT_BYTES) for array in texts)
        of_numbers = sum(array.shape[-1] * (4 if array.dtype == np.float32 else 8) for array in self.columns)
        return of_text + of_numbers
