"""Rows of an append's input that repeat stored entries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bigmix.kernels.memory import Array, Integers
from bigmix.streaming.incoming import Positions, as_run


@dataclass(frozen=True)
class Repeats:
    """Some rows of the input, each paired with a stored entry."""

    rows: Integers
    """Their positions in the input, which rise."""
    positions: Integers
    """The position in the result of the entry that each repeats."""

    @classmethod
    def joined(cls, parts: Sequence["Repeats"]) -> "Repeats":
        rows = np.concatenate([part.rows for part in parts])
        return cls(rows, np.concatenate([part.positions for part in parts]))

    def where(self, is_wanted: Array) -> "Repeats":
        return Repeats(self.rows[is_wanted], self.positions[is_wanted])

    @property
    def selection(self) -> Positions:
        """What takes these rows from the input."""
        return as_run(self.rows)

    @property
    def begins_at_start(self) -> bool:
        """Whether they repeat the first entries of the result, in their order."""
        return np.array_equal(self.positions, range(len(self.positions)))

    def rows_at(self, places: Integers) -> Integers:
        """Give the input's rows that are at these places among the repeats."""
        return self.rows[places]

    def rows_repeating(self, positions: Integers) -> Integers:
        """Give the input's rows that repeat the entries at these positions, in rising order."""
        return self.rows[np.isin(self.positions, positions)]


@dataclass(frozen=True)
class RepeatsInPlace:
    """The first rows of the input, which repeat the first entries in their order.

    It answers as `Repeats` does, without an array as long as the result.
    """

    length: int
    begins_at_start = True

    @property
    def positions(self) -> slice:
        return slice(self.length)

    @property
    def selection(self) -> slice:
        return slice(self.length)

    def rows_at(self, places: Integers) -> Integers:
        return places

    def rows_repeating(self, positions: Integers) -> Integers:
        return np.sort(positions[positions < self.length])
