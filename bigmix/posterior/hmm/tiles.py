"""Segments cut into tiles of steps, and what the forward recursion leaves of each."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from bigmix.kernels.hmm.forward import ForwardTables
from bigmix.kernels.hmm.steps import MESSAGE, OFFSET, START, STOP, Steps
from bigmix.kernels.memory import Floats, Integers
from bigmix.posterior.hmm.segments import rows_between


class TimeTile(NamedTuple):
    """The steps of one tile: some whole segments, or a part of a long one."""

    rows: Integers
    pieces: Integers
    """A row for each segment's part of the tile, as `kernels.hmm.steps` lays it out.

    Its message is the segment's number.
    """

    @classmethod
    def of_one_segment(cls, segment: int, start: int, stop: int) -> Self:
        """The tile of the rows from `start` to `stop` of one segment, which are a single piece."""
        piece = [0, stop - start, segment, 1]  # START, STOP, MESSAGE, OFFSET
        return cls(np.arange(start, stop), np.array([piece]))

    @classmethod
    def of_segments(cls, first_segment: int, starts: Integers, stops: Integers) -> Self:
        """The tile of whole segments, which are numbered from `first_segment`."""
        lengths = stops - starts
        pieces = np.empty((len(starts), 4), np.int64)
        pieces[:, STOP] = lengths.cumsum()
        pieces[:, START] = pieces[:, STOP] - lengths
        pieces[:, MESSAGE] = np.arange(first_segment, first_segment + len(starts))
        pieces[:, OFFSET] = np.arange(1, len(starts) + 1)
        if (starts[1:] == stops[:-1]).all():
            return cls(np.arange(starts[0], stops[-1]), pieces)
        return cls(rows_between(starts, stops), pieces)

    @property
    def n_table_rows(self) -> int:
        """The rows that it takes in the recursions' tables: one for each step, and one before each piece."""
        return len(self.rows) + len(self.pieces)


class TileGroup(NamedTuple):
    """Segments that fill one tile together, or a long segment alone with all its tiles."""

    segments: slice
    tiles: list[TimeTile]


def tile_groups(starts: Integers, stops: Integers, tile_steps: int) -> Iterator[TileGroup]:
    """Cut segments into tiles of up to `tile_steps` steps."""
    steps_so_far = np.cumsum(stops - starts)
    first = 0
    while first < len(starts):
        steps_before = steps_so_far[first - 1] if first else 0
        stop = int(steps_so_far.searchsorted(steps_before + tile_steps, side="right"))
        if stop <= first + 1:  # No second segment fits, so this one goes alone, in as many tiles as it needs.
            stop = first + 1
            cuts = range(starts[first], stops[first], tile_steps)
            tiles = [TimeTile.of_one_segment(first, cut, min(cut + tile_steps, stops[first])) for cut in cuts]
        elif steps_so_far[stop - 1] > steps_before:
            tiles = [TimeTile.of_segments(first, starts[first:stop], stops[first:stop])]
        else:  # These segments are all empty.
            tiles = []
        yield TileGroup(slice(first, stop), tiles)
        first = stop


class ForwardCache(NamedTuple):
    """Room for what the backward recursions need of each step. That of a recursion that is not run is empty."""

    tables: ForwardTables
    log_density: Floats
    scores: Floats
    """Viterbi's score of each state at each step."""

    def part(self, rows: slice) -> "ForwardCache":
        tables = ForwardTables._make(table[rows] for table in self.tables)
        return ForwardCache(tables, self.log_density[rows], self.scores[rows])


class FilteredTile(NamedTuple):
    """A tile that the forward recursions have crossed."""

    rows: Integers
    steps: Steps
    observed: Integers
    """The steps that are observed."""
    cache: ForwardCache

    @property
    def span(self) -> slice:
        """Its rows, where they are consecutive."""
        return slice(self.rows[0], self.rows[-1] + 1)

    @property
    def segments(self) -> Integers:
        """The number of each piece's segment."""
        return self.steps.pieces[:, MESSAGE]

    def steps_of(self, recursion: int, n_recursions: int, n_copies: int = 1) -> Steps:
        """Give the steps with each piece repeated `n_copies` times, and pointed at the messages of one recursion.

        The messages are numbered as the entries of an array (segments, `n_recursions`, `n_copies`).
        """
        if n_recursions * n_copies == 1:
            return self.steps
        pieces = self.steps.pieces.repeat(n_copies, axis=0)
        copies = np.arange(len(pieces)) % n_copies
        pieces[:, MESSAGE] = (pieces[:, MESSAGE] * n_recursions + recursion) * n_copies + copies
        return Steps(self.steps.columns, self.steps.missing, pieces)
