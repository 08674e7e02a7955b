"""A tile of steps, and what the forward recursion leaves of it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigmix.emissions.base import Tile
from bigmix.kernels.memory import Array, Floats, Integers


@dataclass
class TimeTile:
    """The steps of one tile: whole segments, or a part of a long one."""

    rows: Integers
    pieces: Integers
    """Of each segment in it: the first step, one past the last, and the segment's number."""
    offset: int
    """Its first step's place in the cache."""
    observations: Tile = None  # type: ignore[assignment]
    kept: Integers = None  # type: ignore[assignment]
    """The steps that are observed."""
    columns: Integers = None  # type: ignore[assignment]

    @property
    def span(self) -> slice:
        """Its rows, where they are consecutive."""
        return slice(self.rows[0], self.rows[-1] + 1)

    def steps(self, each: int, first: int = 0, count: int = 1) -> tuple[Integers, int, Integers]:
        """As the kernels take them, for `count` of the `each` messages that every segment has."""
        pieces = self.pieces
        if each > 1:
            pieces = pieces.repeat(count, axis=0)
            pieces[:, 2] = pieces[:, 2] * each + first + np.arange(len(pieces)) % count
        return self.columns, len(self.kept), pieces


class ForwardCache(NamedTuple):
    """What the backward recursions need of each step. The kernels describe the first three."""

    first: Floats
    second: Floats
    is_log: Array
    log_density: Floats
    scores: Floats
    """Viterbi's."""

    def of(self, tile: TimeTile) -> "ForwardCache":
        return ForwardCache._make(table[tile.offset : tile.offset + len(tile.rows)] for table in self)
