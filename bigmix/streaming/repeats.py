"""Rows of an append's input that repeat stored entries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bigmix.kernels.memory import Array, Integers


@dataclass(frozen=True)
class Repeats:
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
