"""A block of observations in memory, served as tiles."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import as_strided

from bigmix.emissions.base import Emission, Tile
from bigmix.emissions.base.side_columns import Consumer, SideColumn, blank_skipped, evidence_in, has_evidence
from bigmix.errors import ObservationError
from bigmix.kernels.memory import Array, Floats, Integers, Workspace, aligned, padded
from bigmix.kernels.simd import TILE_STEP
from bigmix.kernels.tiles import all_finite, copy_rows, find_observed, gather

# With its responsibilities, a tile fits the second-level cache of a current core.
_TILE_BYTES = 400_000
_MIN_TILE_ROWS = 256
_MOST_TILE_VALUES = 2**23

# How the keys of a record begin.
_PART = "part "
_EXTRA = "extra "

WEIGHT = SideColumn("sample_weight", "neither", "keep", is_variable=False)
"""The side column of weights. They scale the responsibilities, so no tile carries them."""


def tile_rows(n_values: int) -> int:
    """Choose the width of a tile that keeps `n_values` numbers for each observation."""
    rows = max(_TILE_BYTES // (8 * n_values), min(_MIN_TILE_ROWS, _MOST_TILE_VALUES // n_values))
    # An odd multiple puts the same column of successive features into different cache sets.
    return (rows // TILE_STEP | 1) * TILE_STEP


@lru_cache(8)
def _ones(width: int) -> Floats:
    """Give a row of unit weights. It is shared, so it must never be written.

    It is not marked read-only, since that would compile its kernels again.
    """
    return aligned(np.ones((1, width)))


def _lines(values: Array) -> Array:
    """Reshape to (lines, rows of a line, features). That is a view wherever two strides reach every row."""
    axes = [(size, stride) for size, stride in zip(values.shape[:-1], values.strides, strict=False) if size > 1]
    # A line takes in the last axes, for as long as their rows follow each other at the stride of the very last.
    length = 1
    for size, stride in reversed(axes):
        if stride != length * axes[-1][1]:
            break
        length *= size
    return values.reshape(math.prod(values.shape[:-1]) // length, length, values.shape[-1])


class _Matrix:
    """Rows as flat read-only memory with strides, so that one compiled copy serves every layout."""

    layout: tuple[int, ...]
    """The rows of a line, or zero if there is one line; then the strides of lines, rows and features, in values."""

    def __init__(self, values: Array) -> None:
        self.n_features = values.shape[-1]
        if values.ndim == 2 and values.dtype == np.float64 and values.flags.c_contiguous and values.flags.aligned:
            # The usual case, at a tenth of the cost, which counts for a single row.
            self.lines = values[None]
            self.n_rows = len(values)
            self.layout = (0, 0, self.n_features, 1)
            self.flat = values.reshape(-1)
            self.flat.flags.writeable = False
            return

        self.lines = _lines(values if values.dtype == np.float32 else values.astype(np.float64, copy=False))
        itemsize = self.lines.itemsize
        if not self.lines.flags.aligned or any(stride < 0 or stride % itemsize for stride in self.lines.strides):
            self.lines = self.lines.copy()

        n_lines, length, _ = self.lines.shape
        strides = [stride // itemsize for stride in self.lines.strides]
        self.n_rows = n_lines * length
        self.layout = (length if n_lines > 1 else 0, *strides)

        span = 1 + sum((count - 1) * stride for count, stride in zip(self.lines.shape, strides, strict=True))
        self.flat = as_strided(self.lines, (span if self.lines.size else 0,), (itemsize,), writeable=False)

    def take(self, rows: Integers) -> Array:
        taken = np.empty((len(rows), self.n_features), self.flat.dtype)
        copy_rows(self.flat, *self.layout, rows, taken)
        return taken

    def table(self) -> Array:
        return self.lines.reshape(-1, self.n_features)


def _infinite_value(tile: Tile) -> ObservationError:
    column, feature = np.argwhere(np.isinf(tile.values.T))[0]
    problem = f"is {tile.values[feature, column]}, an infinite value. Set it to NaN to have it skipped."
    return ObservationError(problem, int(tile.rows[column]), int(feature), reason="infinite")


def _observed_in(tile: Tile) -> tuple[Integers, bool]:
    """Find the columns of a tile that are observations, and whether any of those lacks a feature."""
    observed = np.empty(len(tile.rows), np.int64)
    count, has_gaps, has_infinity = find_observed(tile.values, len(tile.rows), observed)
    if has_infinity:
        raise _infinite_value(tile)
    if count == len(tile.rows) or not evidence_in(tile.extras):
        return observed[:count], has_gaps
    with_evidence = np.union1d(observed[:count], np.flatnonzero(has_evidence(tile.extras, len(tile.rows))))
    return with_evidence, has_gaps or len(with_evidence) > count


def _require_valid_weights(weights: Floats, rows: Integers) -> None:
    is_valid = (weights[rows] > 0) & (weights[rows] < np.inf)
    if not is_valid.all():
        row = int(rows[is_valid.argmin()])
        raise ObservationError(f"has sample_weight {weights[row]}, but it must be finite and not negative.", row)


class Rows:
    """Observations whose features lie side by side in `parts`, each (*rows, some features). Rows count in C order.

    `extras` are the values of side columns, in the same form. Tiles carry those that have a consumer.
    """

    def __init__(
        self,
        parts: Sequence[Array],
        extras: Mapping[SideColumn, Array] | None = None,
        workspace: Workspace | None = None,
    ) -> None:
        self._parts = [_Matrix(part) for part in parts]
        self._extras = {column: _Matrix(values) for column, values in extras.items()} if extras else {}
        self.n_rows = self._parts[0].n_rows
        self.n_features = sum(part.n_features for part in self._parts)
        self.workspace = workspace or Workspace()

        self.weights: Floats | None = None
        if self._extras and WEIGHT in self._extras:
            self.weights = self._extras[WEIGHT].lines.astype(np.float64).reshape(-1)

    def record(self) -> dict[str, Array]:
        """Give the arrays of its features and side columns by name, each (rows, some numbers)."""
        parts = {f"{_PART}{i}": part.table() for i, part in enumerate(self._parts)}
        extras = {_EXTRA + column.record(): values.table() for column, values in self._extras.items()}
        return parts | extras

    @classmethod
    def from_record(cls, record: Mapping[str, Array]) -> "Rows":
        parts = [values for key, values in record.items() if key.startswith(_PART)]
        extras = {
            SideColumn.from_record(key.removeprefix(_EXTRA)): values
            for key, values in record.items()
            if key.startswith(_EXTRA)
        }
        return cls(parts, extras)

    def __reduce__(self) -> tuple[Callable[..., "Rows"], tuple[dict[str, Array]]]:
        return Rows.from_record, (self.record(),)

    def take(self, rows: Integers) -> "Rows":
        """Copy some rows."""
        extras = {column: values.take(rows) for column, values in self._extras.items()}
        return Rows([part.take(rows) for part in self._parts], extras)

    def followed_by(self, other: "Rows") -> "Rows":
        later = other.record()
        return Rows.from_record({key: np.vstack([values, later[key]]) for key, values in self.record().items()})

    def without_extras(self) -> "Rows":
        return Rows([part.lines for part in self._parts])

    def observed(self, rows: Integers) -> Integers:
        """Pick those of `rows` that have a value and a weight."""
        width = tile_rows(self.n_features)
        observed = []
        # The range goes one further, so that even with no rows there is an array to concatenate.
        for start in range(0, len(rows) + 1, width):
            tile, _ = self.tile(rows[start : start + width])
            observed.append(tile.rows)
        return np.concatenate(observed)

    def _gathered(self, buffer: str, parts: Sequence[_Matrix], rows: Integers) -> Floats:
        values = self.workspace.get(buffer, sum(part.n_features for part in parts), padded(len(rows), TILE_STEP))
        if not len(rows):
            return values
        first = 0
        for part in parts:
            gather(part.flat, *part.layout, rows, values[first : first + part.n_features])
            first += part.n_features
        return values

    def gather(self, rows: Integers) -> Floats:
        """Copy the features of some rows into the form of a tile, (features, columns)."""
        return self._gathered("values", self._parts, rows)

    @property
    def side_columns(self) -> tuple[SideColumn, ...]:
        return tuple(self._extras)

    def values_of(self, column: SideColumn, rows: Integers) -> Floats:
        """Copy one side column of some rows into the form of a tile."""
        return self._gathered(f"{column.name} {column.consumer} {column.is_variable}", [self._extras[column]], rows)

    def extras_of(self, rows: Integers, consumer: Consumer = "both") -> dict[SideColumn, Floats]:
        """Gather the side columns that the emission reads, or the latent process, or by default either."""
        if not self._extras:
            return {}
        return {column: self.values_of(column, rows) for column in self._extras if column.is_read_by(consumer)}

    def tile(
        self, rows: Integers, emission: Emission | None = None, consumer: Consumer = "both"
    ) -> tuple[Tile, Integers | None]:
        """Make a tile of those `rows` that are observed and have weight. Give their positions too, if any are left out.

        The tile has the side columns of `consumer`, and is valid until the next call. It is checked against
        `emission`, if one is given.
        """
        kept = None
        if self.weights is not None and not (self.weights[rows] > 0).all():
            kept = np.flatnonzero(self.weights[rows] != 0)
            rows = rows[kept]

        tile = Tile(self.gather(rows), rows, extras=self.extras_of(rows, consumer))
        blank_skipped(tile.values, tile.extras)
        if not all_finite(tile.values):
            observed, has_gaps = _observed_in(tile)
            if len(observed) < len(rows):
                rows = rows[observed]
                kept = observed if kept is None else kept[observed]
                tile = Tile(self.gather(rows), rows, extras=self.extras_of(rows, consumer))
                blank_skipped(tile.values, tile.extras)  # A known label keeps a row that lacks a covariate.
            tile.has_gaps = has_gaps

        if self.weights is not None:
            _require_valid_weights(self.weights, rows)
        if emission is not None:
            emission.check(tile)
        return tile, kept

    def _order(self) -> Integers | None:
        """Sort the rows by their models, if there are many, so that a tile needs few of them."""
        for column, values in self._extras.items():
            if column.picks_model:
                return values.lines.ravel().argsort(kind="stable")
        return None

    def tiles(self, emission: Emission | None = None) -> Iterator[Tile]:
        """Serve every observed row once."""
        width = tile_rows(self.n_features + (emission.n_components if emission else 0))
        order = self._order()
        for start in range(0, self.n_rows, width):
            rows = np.arange(start, min(start + width, self.n_rows))
            tile, _ = self.tile(rows if order is None else order[rows], emission)
            if len(tile.rows):
                yield tile

    def weights_of(self, tile: Tile) -> Floats:
        """Give the weight of each column of a tile, (1, columns). Padding has none."""
        n_rows = len(tile.rows)
        if self.weights is None and n_rows == tile.values.shape[1]:
            return _ones(n_rows)
        weights = self.workspace.get("weights", 1, tile.values.shape[1])
        weights[0, :n_rows] = 1.0 if self.weights is None else self.weights[tile.rows]
        weights[0, n_rows:] = 0.0
        return weights
