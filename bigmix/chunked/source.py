"""Observations as bare arrays, and words for a place among them."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np

from bigmix.errors import ObservationError
from bigmix.kernels.memory import Array

# Longer coordinates stay on the client.
_MAX_SHIPPED_LABELS = 20_000


@dataclass(frozen=True)
class Places:
    dims: tuple[str, ...]
    labels: Mapping[str, Any]
    """The coordinate of each dimension that has one."""
    features: tuple[str, ...]

    def for_workers(self) -> "Places":
        return replace(self, labels={d: v for d, v in self.labels.items() if len(v) <= _MAX_SHIPPED_LABELS})

    def worded(self, error: ObservationError) -> ObservationError:
        """The same error, with its position spelled out."""
        parts = [
            f"{dim}={self.labels[dim][i]} (index {i})" if dim in self.labels else f"{dim}={i}"
            for dim, i in zip(self.dims, error.position, strict=True)
        ]
        subject = "The observation" if error.feature is None else f"The value of {self.features[error.feature]!r}"
        place = f"{subject} at {', '.join(parts)}" if parts else subject
        return ObservationError(error.problem, error.row, error.feature, error.position, place)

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

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays[0].shape[:-1]

    @property
    def n_rows(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes_per_row(self) -> int:
        """In memory, where every type but float32 becomes float64."""
        return sum(a.shape[-1] * (4 if a.dtype == np.float32 else 8) for a in self.arrays)
