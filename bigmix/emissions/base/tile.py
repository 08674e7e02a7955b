"""`Tile`: the observations that a family sees at one time."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bigmix.emissions.base.measurement import Measurement
from bigmix.emissions.base.side_columns import Extras
from bigmix.errors import ObservationError
from bigmix.kernels.gaussian.missing import pattern_keys
from bigmix.kernels.memory import Floats, Integers, lent
from bigmix.kernels.tiles import all_within

# For each name of lent memory, the owner and the tile whose rows this thread last put there.
_latest = threading.local()


@dataclass
class Tile:
    """Observations that fit in cache.

    `values` is (features, columns). The first `len(rows)` columns are those rows of the block; the
    rest are padding that repeats one of them and has no weight. If `has_gaps`, some values are NaN,
    for missing. Categories appear as their positions in the vocabulary.
    """

    values: Floats
    rows: Integers
    has_gaps: bool = False
    derived: dict[Hashable, Any] = field(default_factory=dict)
    """What an emission worked out from the values, and will need again."""
    extras: Extras = field(default_factory=dict)
    """The values of the side columns, each (some numbers, columns)."""
    measurement: Measurement | None = None
    """What was really seen in the columns whose values are only estimates. A family that can, uses this instead."""

    def with_values(self, values: Floats, measurement: Measurement | None = None) -> "Tile":
        """Give a tile of the same observations, with other features."""
        has_gaps = self.has_gaps and bool(np.isnan(values).any())
        return Tile(values, self.rows, has_gaps, extras=self.extras, measurement=measurement)

    def require(self, least: float, most: float, kind: str, *, whole: bool = False) -> None:
        """Raise an `ObservationError` for the first value outside a range. `kind` says what a value must be."""
        if all_within(self.values, float(least), float(most), whole):
            return

        is_wrong = (self.values < least) | (self.values > most)
        if whole:
            is_wrong |= self.values > np.floor(self.values)
        column, feature = np.argwhere(is_wrong.T)[0]
        problem = f"is {self.values[feature, column]:.15g}, but {kind}. Set it to NaN to have it skipped."
        raise ObservationError(problem, int(self.rows[column]), int(feature))

    @cached_property
    def incomplete(self) -> Integers:
        """The columns that lack a feature, with equal patterns of gaps together."""
        keys = np.empty(self.values.shape[1], np.uint16)
        pattern_keys(self.values, keys)
        n_complete = len(keys) - np.count_nonzero(keys)
        return np.argsort(keys, kind="stable")[n_complete:]

    @property
    def identity(self) -> object:
        """A token that stands for this tile in a cache, and does not keep its values alive."""
        return self.derived.setdefault("identity", object())


def worked_out(tile: Tile, name: str, owner: object, n_rows: int, fill: Callable[[Floats], object]) -> Floats:
    """Give the rows that `fill` computes for a tile, which the densities and then the sums need.

    They lie in lent memory, so they are computed again once another tile or owner has used that name.
    """
    rows = lent(name, n_rows, tile.values.shape[1])
    key = (owner, tile.identity)
    if getattr(_latest, name, None) != key:
        fill(rows)
        setattr(_latest, name, key)
    return rows
