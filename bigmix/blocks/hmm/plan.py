"""How sequences lie across blocks.

In an array, time is the last of the observations' axes. In a long table, the one axis is cut into sequences by
`Source.sequence_edges`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bigmix.blocks.blocks import cells
from bigmix.blocks.graphs import Index
from bigmix.blocks.plan import Grid
from bigmix.blocks.reading import Region
from bigmix.blocks.source import Source
from bigmix.kernels.memory import Integers
from bigmix.posterior.hmm.segments import Segments

# These pick some of a block's segments.
ALL = slice(None)
NONE = slice(0)
FIRST = slice(0, 1)
LAST = slice(-1, None)
ALL_BUT_FIRST = slice(1, None)
ALL_BUT_LAST = slice(-1)


def next_in_time(index: Index) -> Index:
    return (*index[:-1], index[-1] + 1)


def previous_in_time(index: Index) -> Index:
    return (*index[:-1], index[-1] - 1)


@dataclass(frozen=True)
class SequenceBlock:
    """A block, and which of its segments begin or end their sequence."""

    index: Index
    region: Region
    beginning: slice
    ending: slice
    edges: Integers | None = None
    """The edges of a table's segments.

    It is None for an array, which has a segment for each line along its last axis.
    """

    @property
    def segments(self) -> Segments:
        if self.edges is not None:
            return Segments(self.edges, self.beginning, self.ending)
        *others, n_steps = (span.stop - span.start for span in self.region)
        return Segments(np.arange(math.prod(others) + 1) * n_steps, self.beginning, self.ending)

    @property
    def entering(self) -> slice:
        """The segments that a forward message is for."""
        return ALL if self.edges is None else FIRST

    @property
    def leaving(self) -> slice:
        """The segments that a backward message is for."""
        return ALL if self.edges is None else LAST

    @property
    def n_beginnings(self) -> int:
        """The number of sequences that begin in it."""
        return len(range(len(self.segments))[self.beginning])

    @property
    def n_ends(self) -> int:
        """The number of sequences that end in it."""
        return len(range(len(self.segments))[self.ending])

    @property
    def has_ends(self) -> bool:
        return self.ending == ALL or (self.edges is not None and self.n_ends > 0)

    @property
    def goes_on(self) -> bool:
        """Whether some sequence goes on in the next block."""
        return self.ending != ALL


class SequencePlan:
    """The blocks of a grid, with their segments."""

    def __init__(self, source: Source, grid: Grid) -> None:
        self.grid = grid
        self._edges = source.sequence_edges
        self._n_steps = source.shape[-1]
        self._is_empty = not source.n_rows
        self.blocks = {index: self._block(index, region) for index, region in cells(grid)}

    def _block(self, index: Index, region: Region) -> SequenceBlock:
        start = region[-1].start
        stop = region[-1].stop
        if self._edges is None:
            beginning = ALL if start == 0 else NONE
            ending = ALL if stop == self._n_steps else NONE
            return SequenceBlock(index, region, beginning, ending)

        first, last = np.searchsorted(self._edges, [start, stop])
        beginning = ALL if self._edges[first] == start else ALL_BUT_FIRST
        ending = ALL if self._edges[last] == stop else ALL_BUT_LAST
        edges = np.union1d([start, stop], self._edges[first:last]) - start
        return SequenceBlock(index, region, beginning, ending, edges)

    def crossings(self) -> Iterator[list[SequenceBlock]]:
        """For each set of sequences that cross the same edges, list the blocks that they touch."""
        if self._is_empty:
            return
        touched: list[SequenceBlock] = []
        for index, block in self.blocks.items():
            if block.beginning == ALL:
                continue
            if not touched:
                touched.append(self.blocks[previous_in_time(index)])
            touched.append(block)
            if block.has_ends:
                yield touched
                touched = []
