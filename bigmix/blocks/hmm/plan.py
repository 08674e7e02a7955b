"""How sequences lie across blocks.

In an array, time is the last of the observations' axes. In a long table, the one axis is cut into
sequences by `Source.sequence_edges`.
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

ALL, NONE, FIRST, LAST = slice(None), slice(0), slice(0, 1), slice(-1, None)


def shifted(index: Index, by: int) -> Index:
    """The block that many later in time."""
    return (*index[:-1], index[-1] + by)


@dataclass(frozen=True)
class SequenceBlock:
    """A block's segments. Without `edges`, there is one for each line along its last axis."""

    index: Index
    region: Region
    beginning: slice
    ending: slice
    edges: Integers | None = None

    @property
    def segments(self) -> Segments:
        *others, steps = (span.stop - span.start for span in self.region)
        edges = np.arange(math.prod(others) + 1) * steps if self.edges is None else self.edges
        return Segments(edges, self.beginning, self.ending)

    @property
    def entering(self) -> slice:
        """The segments that a forward message is for."""
        return ALL if self.edges is None else FIRST

    @property
    def leaving(self) -> slice:
        """The segments that a backward message is for."""
        return ALL if self.edges is None else LAST

    @property
    def n_ends(self) -> int:
        """Of a table's block: the sequences that end in it."""
        return len(self.edges[1:][self.ending])  # type: ignore[index]

    @property
    def has_ends(self) -> bool:
        return self.ending == ALL or (self.edges is not None and self.n_ends > 0)


class SequencePlan:
    def __init__(self, source: Source, grid: Grid) -> None:
        self.grid, self._edges, self._n_steps = grid, source.sequence_edges, source.shape[-1]
        self.blocks = {index: self._block(index, region) for index, region in cells(grid)}
        self._is_empty = not source.n_rows

    def _block(self, index: Index, region: Region) -> SequenceBlock:
        start, stop = region[-1].start, region[-1].stop
        if self._edges is None:
            return SequenceBlock(index, region, NONE if start else ALL, ALL if stop == self._n_steps else NONE)
        first, last = np.searchsorted(self._edges, [start, stop])
        begins, ends = self._edges[first] == start, self._edges[last] == stop
        edges = np.union1d([start, stop], self._edges[first:last]) - start
        return SequenceBlock(index, region, ALL if begins else slice(1, None), ALL if ends else slice(-1), edges)

    def crossings(self) -> Iterator[list[SequenceBlock]]:
        """For sequences that cross the same edges, the blocks that they touch."""
        touched: list[SequenceBlock] = []
        for index, block in self.blocks.items():
            if block.beginning != ALL and not self._is_empty:
                touched = touched or [self.blocks[shifted(index, -1)]]
                touched.append(block)
                if block.has_ends:
                    yield touched
                    touched = []
