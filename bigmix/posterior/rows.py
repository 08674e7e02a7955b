"""A block of observations in memory, served as tiles."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from bigmix.emissions.base import Emission, Tile
from bigmix.emissions.effects import OF_CLASSES, OF_EMISSION, Extras
from bigmix.errors import ObservationError
from bigmix.kernels.memory import Array, Floats, Integers, Workspace, aligned, padded
from bigmix.kernels.simd import TILE_STEP
from bigmix.kernels.tiles import all_finite, copy_rows, find_observed, gather
from bigmix.models.groups import GROUP

# With its responsibilities, a tile fits the second-level cache of a current core.
_TILE_BYTES = 400_000
_MIN_TILE_ROWS, _MOST_TILE_VALUES = 256, 2**23

WEIGHT = "sample_weight"
"""The name of the side column of weights."""


def tile_rows(n_values: int) -> int:
    """The width of a tile that keeps `n_values` numbers for each observation."""
    rows = max(_TILE_BYTES // (8 * n_values), min(_MIN_TILE_ROWS, _MOST_TILE_VALUES // n_values))
    # An odd multiple puts the same column of successive features into different cache sets.
    return (rows // TILE_STEP | 1) * TILE_STEP


@lru_cache(8)
def _ones(width: int) -> Floats:
    """Shared, so never to be written; a read-only array would compile its kernels again."""
    return aligned(np.ones((1, width)))


def _lines(values: Array) -> Array:
    """As (lines, rows of a line, features); a view wherever two strides reach every row."""
    axes = [(size, stride) for size, stride in zip(values.shape[:-1], values.strides, strict=False) if size > 1]
    length = 1
    for size, stride in reversed(axes):
        if stride != length * axes[-1][1]:
            break
        length *= size
    return values.reshape(math.prod(values.shape[:-1]) // length, length, values.shape[-1])


def blank_without_covariates(values: Floats, extras: Extras) -> None:
    """A column that lacks a covariate of the emission is missing. An infinite value is still a fault, but for
    one in a group that has no model.
    """
    for name, column in extras.items():
        if name.startswith(OF_EMISSION) and (
            column.shape[1] % TILE_STEP or not column.flags.c_contiguous or not all_finite(column)
        ):
            lacking = np.flatnonzero(np.isnan(column).any(axis=0))
            is_fault = np.isinf(values[:, lacking]) & (name != GROUP)
            values[:, lacking] = np.where(is_fault, values[:, lacking], np.nan)


class _Matrix:
    """Rows as flat read-only memory with strides, so that one compiled copy serves every layout."""

    def __init__(self, values: Array) -> None:
        if values.ndim == 2 and values.dtype == np.float64 and values.flags.c_contiguous and values.flags.aligned:
            # The usual case, at a tenth of the cost, which counts for a single row.
            self.lines, self.flat, (self.n_rows, self.n_features) = values[None], values.reshape(-1), values.shape
            self.layout: tuple[int, ...] = (0, 0, self.n_features, 1)
            self.flat.flags.writeable = False
            return
        self.lines = _lines(values if values.dtype == np.float32 else values.astype(np.float64, copy=False))
        size = self.lines.itemsize
        if not self.lines.flags.aligned or any(stride < 0 or stride % size for stride in self.lines.strides):
            self.lines = self.lines.copy()
        n_lines, length, self.n_features = self.lines.shape
        self.n_rows, strides = n_lines * length, [stride // size for stride in self.lines.strides]
        self.layout = (length if n_lines > 1 else 0, *strides)
        span = 1 + sum((count - 1) * stride for count, stride in zip(self.lines.shape, strides, strict=True))
        self.flat = as_strided(self.lines, (span if self.lines.size else 0,), (size,), writeable=False)

    def take(self, rows: Integers) -> Array:
        taken = np.empty((len(rows), self.n_features), self.flat.dtype)
        copy_rows(self.flat, *self.layout, rows, taken)
        return taken


class Rows:
    """Observations whose features lie side by side in `parts`, each (*rows, some features). Rows count in C order.

    `extras` are side columns by name, of the same form. Tiles carry all but the weights.
    """

    def __init__(
        self, parts: Sequence[Array], extras: Mapping[str, Array] | None = None, workspace: Workspace | None = None
    ) -> None:
        self._parts = [_Matrix(part) for part in parts]
        self._extras = {name: _Matrix(column) for name, column in (extras or {}).items()}
        self.weights = self._extras[WEIGHT].lines.astype(np.float64).reshape(-1) if WEIGHT in self._extras else None
        self.n_rows = self._parts[0].n_rows
        self.n_features = sum(part.n_features for part in self._parts)
        self.workspace = workspace or Workspace()

    def record(self) -> dict[str, Array]:
        """Its arrays, each (rows, some numbers)."""
        named = {f"part {i}": part for i, part in enumerate(self._parts)}
        named |= {f"extra {name}": column for name, column in self._extras.items()}
        return {key: matrix.lines.reshape(-1, matrix.n_features) for key, matrix in named.items()}

    @classmethod
    def from_record(cls, record: Mapping[str, Array]) -> "Rows":
        extras = {key.removeprefix("extra "): array for key, array in record.items() if key.startswith("extra ")}
        return cls([array for key, array in record.items() if key.startswith("part ")], extras)

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows.from_record, (self.record(),)

    def take(self, rows: Integers) -> "Rows":
        """A copy of some rows."""
        return Rows(
            [part.take(rows) for part in self._parts], {name: each.take(rows) for name, each in self._extras.items()}
        )

    def followed_by(self, other: "Rows") -> "Rows":
        later = other.record()
        return Rows.from_record({key: np.vstack([array, later[key]]) for key, array in self.record().items()})

    def observed(self, rows: Integers) -> Integers:
        """Those of `rows` that have a value and a weight."""
        width = tile_rows(self.n_features)
        return np.concatenate([self.tile(rows[i : i + width])[0].rows for i in range(0, len(rows) + 1, width)])

    def _gathered(self, name: str, parts: Sequence[_Matrix], rows: Integers) -> Floats:
        values = self.workspace.get(name, sum(part.n_features for part in parts), padded(len(rows), TILE_STEP))
        first = 0
        for part in parts if len(rows) else ():
            gather(part.flat, *part.layout, rows, values[first : first + part.n_features])
            first += part.n_features
        return values

    def gather(self, rows: Integers) -> Floats:
        return self._gathered("values", self._parts, rows)

    def extras_of(self, rows: Integers, of_classes: bool | None = None) -> dict[str, Floats]:
        """Those of the latent process, or all others; by default both."""
        names = [name for name in self._extras if name != WEIGHT and of_classes in (None, name.startswith(OF_CLASSES))]
        return {name: self._gathered(f"extra {name}", [self._extras[name]], rows) for name in names}

    def without_extras(self) -> "Rows":
        return Rows([part.lines for part in self._parts])

    def tile(
        self, rows: Integers, emission: Emission | None = None, of_classes: bool | None = None
    ) -> tuple[Tile, Integers | None]:
        """The observed ones among `rows` that have weight, and their positions there if any were left out.

        The tile is valid until the next call. It is checked against `emission`, if one is given. `of_classes` is
        that of `extras_of`.
        """
        kept = None
        if self.weights is not None and not (self.weights[rows] > 0).all():
            kept = np.flatnonzero(self.weights[rows] != 0)
            rows = rows[kept]
        tile = Tile(self.gather(rows), rows, extras=self.extras_of(rows, of_classes))
        blank_without_covariates(tile.values, tile.extras)
        if not all_finite(tile.values):
            observed = np.empty(len(rows), np.int64)
            count, has_gaps, has_infinity = find_observed(tile.values, len(rows), observed)
            if has_infinity:
                column, feature = np.argwhere(np.isinf(tile.values.T))[0]
                problem = f"is {tile.values[feature, column]}, an infinite value. Set it to NaN to have it skipped."
                raise ObservationError(problem, int(rows[column]), int(feature), reason="infinite")
            if count < len(rows):
                observed = observed[:count]
                rows, kept = rows[observed], observed if kept is None else kept[observed]
                tile = Tile(self.gather(rows), rows, extras=self.extras_of(rows, of_classes))
            tile.has_gaps = has_gaps
        if self.weights is not None:
            for row in rows[~((self.weights[rows] > 0) & (self.weights[rows] < np.inf))][:1]:
                raise ObservationError(
                    f"has sample_weight {self.weights[row]}, but it must be finite and not negative.", int(row)
                )
        if emission is not None:
            emission.check(tile)
        return tile, kept

    def tiles(self, emission: Emission | None = None) -> Iterator[Tile]:
        """Every observed row, in order; or group by group, so that a tile needs few of their models."""
        width = tile_rows(self.n_features + (emission.n_components if emission else 0))
        order = self._extras[GROUP].lines.ravel().argsort(kind="stable") if GROUP in self._extras else None
        for start in range(0, self.n_rows, width):
            rows = np.arange(start, min(start + width, self.n_rows))
            tile, _ = self.tile(rows if order is None else order[rows], emission)
            if len(tile.rows):
                yield tile

    def weights_of(self, tile: Tile) -> Floats:
        """The weight of each column, (1, columns); zero for padding."""
        if self.weights is None and len(tile.rows) == tile.values.shape[1]:
            return _ones(len(tile.rows))
        weights = self.workspace.get("weights", 1, tile.values.shape[1])
        weights[0, : len(tile.rows)] = 1.0 if self.weights is None else self.weights[tile.rows]
        weights[0, len(tile.rows) :] = 0.0
        return weights
