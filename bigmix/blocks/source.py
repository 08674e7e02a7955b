"""Observations as bare arrays, and words for a place among them."""

import math
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

import dask.array as da
import numpy as np

from bigmix import limits
from bigmix.blocks.stored import Stored
from bigmix.emissions.side_columns import SideColumn
from bigmix.errors import ObservationError
from bigmix.kernels.memory import Array, Integers
from bigmix.posterior.rows import WEIGHT

# Longer coordinates stay on the client.
_MAX_SHIPPED_LABELS = 20_000


@dataclass(frozen=True)
class Places:
    dims: tuple[str, ...]
    labels: Mapping[str, Any]
    """The coordinate of each dimension that has one."""
    features: tuple[str, ...]
    sequences: tuple[str, Integers, Array] | None = None
    """Of a long table: the id's name, the edges of the sequences, and their ids."""
    is_rearranged: bool = False
    """Whether positions along the last dimension differ from the user's."""

    def for_workers(self) -> "Places":
        labels = {dim: values for dim, values in self.labels.items() if len(values) <= _MAX_SHIPPED_LABELS}
        is_short = self.sequences is not None and len(self.sequences[2]) <= _MAX_SHIPPED_LABELS
        return replace(self, labels=labels, sequences=self.sequences if is_short else None)

    def _along(self, dim: str, i: int) -> str:
        if self.is_rearranged and dim == self.dims[-1]:
            return f"{dim}={self.labels[dim][i]}" if dim in self.labels else f"step {i} in time order"
        return f"{dim}={self.labels[dim][i]} (index {i})" if dim in self.labels else f"{dim}={i}"

    def worded(self, error: ObservationError) -> ObservationError:
        """The same error, with its position spelled out."""
        parts = [self._along(dim, i) for dim, i in zip(self.dims, error.position, strict=True)]
        if self.sequences is not None:
            name, edges, ids = self.sequences
            parts.append(f"in the sequence {name}={ids[np.searchsorted(edges, error.position[0], side='right') - 1]}")
        subject = "The observation" if error.feature is None else f"The value of {self.features[error.feature]!r}"
        place = f"{subject} at {', '.join(parts)}" if parts else subject
        return ObservationError(error.problem, error.row, error.feature, error.position, place, error.reason)

    @contextmanager
    def naming_faults(self) -> Iterator[None]:
        try:
            yield
        except ObservationError as error:
            raise (self.worded(error) if error.position else error) from None


@dataclass(frozen=True)
class Source:
    """Arrays of shape (*observations, some features), whose features lie side by side."""

    arrays: tuple[Array | da.Array, ...]
    places: Places
    sequence_edges: Integers | None = None
    """Of a long table: the first row of each sequence, and the number of rows."""
    extras: Mapping[SideColumn, Array | da.Array] = field(default_factory=dict)
    """Side columns by name, such as the weights, each of shape (*observations, some numbers)."""
    stored: Mapping[str, Stored] = field(default_factory=dict)
    """Quicker ways to read some of the Dask arrays, by their names."""
    n_padded: int = 0
    """The rows that only pad sequences, and so do not count as missing."""

    def __post_init__(self) -> None:
        for array in self.arrays:
            if isinstance(array, da.Array):
                limits.CHUNK_BYTES.require(math.prod(array.chunksize) * array.dtype.itemsize)

    @property
    def first_lazy(self) -> da.Array | None:
        """The array whose chunks a companion should follow, or None if all are in memory."""
        return next((array for array in self.arrays if isinstance(array, da.Array)), None)

    @property
    def weights(self) -> Any:
        return self.extras.get(WEIGHT)

    def with_extra(self, name: SideColumn, column: Array | da.Array | None) -> "Source":
        """None leaves it out."""
        return replace(
            self, extras={key: each for key, each in {**self.extras, name: column}.items() if each is not None}
        )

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
    def inputs(self) -> tuple[Any, ...]:
        """Every array that decides a result."""
        return (*self.columns, self.sequence_edges)

    @property
    def n_rows(self) -> int:
        return math.prod(self.shape)

    @property
    def n_sequences(self) -> int:
        """If time is the last dimension."""
        return math.prod(self.shape[:-1]) if self.sequence_edges is None else len(self.sequence_edges) - 1

    @property
    def bytes_per_row(self) -> int:
        """In memory, where every type but float32 becomes float64, and text is kept beside that."""
        text = sum(a.shape[-1] * max(a.dtype.itemsize, 64) for a in self.arrays if a.dtype.kind not in "biuf")
        return text + sum(a.shape[-1] * (4 if a.dtype == np.float32 else 8) for a in self.columns)
