"""How sequences lie across blocks.

In an array, time is the last of the observations' axes. In a long table, the one axis is cut into
sequences by `Source.sequence_edges`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bigmix.chunked.blocks import Block, Blocks, Index
from bigmix.chunked.plan import Plan, block_bytes, largest_cell, read_grid, rows_per_block, sizes, split
from bigmix.chunked.source import Source
from bigmix.inference.hmm.forward import cache_bytes
from bigmix.inference.hmm.posteriors import Segments
from bigmix.kernels.memory import Integers

ALL, NONE, FIRST, LAST = slice(None), slice(0), slice(0, 1), slice(-1, None)

# SequencePlan of blocks that should run side by side, where sequences cannot be split in time.
_COLUMNS = 8
# A transfer costs K recursions until the chain is_mixing its start, which takes some tens of steps.
_STEPS_PER_STATE_WORTH_A_TRANSFER = 24
_STEPS_WORTH_A_SEAM = 256
# All transfers of a column of blocks wait in memory for its scan. They may take the room of this many blocks.
_BLOCKS_OF_TRANSFERS = 2
# Source work that this many slabs share is repeated in each: a sweep may reach them far apart.
_REACH = 8


@dataclass(frozen=True)
class Cut:
    """A block's segments. Without `edges`, there is one for each line along its last axis."""

    beginning: slice
    ending: slice
    edges: Integers | None = None

    def segments(self, block: Block) -> Segments:
        edges = np.arange(math.prod(block.shape[:-1]) + 1) * block.shape[-1] if self.edges is None else self.edges
        return Segments(edges, self.beginning, self.ending)

    @property
    def n_ends(self) -> int:
        """Of a table's block: the sequences that end in it."""
        return len(self.edges[1:][self.ending])  # type: ignore[index]

    @property
    def has_ends(self) -> bool:
        return self.ending == ALL or (self.edges is not None and self.n_ends > 0)


def message_bytes(n_states: int) -> int:
    return 8 * (n_states + 3)


def _plan(source: Source, n_states: int, extra_bytes_per_row: int) -> Plan:
    time = len(source.shape) - 1
    axes, cost = range(time + 1), extra_bytes_per_row + source.bytes_per_row * (time > 0)
    slabs = read_grid(source, rows_per_block(source, cost), axes[::-1], axes)
    most_steps = max(1, block_bytes() // cache_bytes(n_states))
    longest = typical = max(1, *sizes(slabs[time]))
    if source.sequence_edges is not None and source.n_rows:
        longest = np.diff(source.sequence_edges).max()
        typical = source.n_rows // (len(source.sequence_edges) - 1)
    blocks = slabs if longest <= most_steps else (*slabs[:time], *split(slabs[time:], most_steps, [0]))
    return Plan(slabs, split(blocks, rows_per_block(source, cost + 3 * message_bytes(n_states) // typical), axes))


def _suit_transfers(plan: Plan, n_states: int) -> bool:
    held = largest_cell(plan.blocks[:-1]) * (len(plan.blocks[-1]) - 1) * n_states * message_bytes(n_states)
    is_long = max(sizes(plan.blocks[-1])) >= _STEPS_PER_STATE_WORTH_A_TRANSFER * n_states
    return is_long and held <= _BLOCKS_OF_TRANSFERS * block_bytes()


class SequencePlan:
    """The blocks of a source of sequences, and the way in which messages cross their edges.

    `by_transfers` runs all blocks at once and joins them with a scan. Otherwise each column of
    blocks is swept in time order, and cut narrow enough for several to run side by side. A model that
    `is_mixing` its start makes transfers cheap. Blocks `for_seams` are never cut for sweeps.
    """

    def __init__(
        self, source: Source, n_states: int, extra_bytes_per_row: int, is_mixing: bool, *, for_seams: bool = False
    ) -> None:
        plan = _plan(source, n_states, extra_bytes_per_row)
        self.times, self._n_states = range(len(plan.blocks[-1]) - 1), n_states
        self._has_few_sequences = math.prod(source.shape[:-1]) < 2 * _COLUMNS
        self.by_transfers = (
            for_seams
            or self._has_few_sequences
            or len(self.times) == 1
            or (is_mixing and _suit_transfers(plan, n_states))
        )
        if not self.by_transfers:
            pieces = math.ceil(_COLUMNS / math.prod(len(edges) - 1 for edges in plan.blocks[:-1]))
            rows = max(largest_cell(plan.blocks) // pieces, rows_per_block(source, 64) // _COLUMNS, 1)
            plan = Plan(plan.slabs, split(plan.blocks, rows, range(len(source.shape) - 1)))
        self.blocks = Blocks(source, plan, _REACH if len(self.times) > 1 else 1)
        self._edges = source.sequence_edges
        self.cuts = {index: self._cut(index[-1], region[-1]) for index, region in self.blocks.regions.items()}

    @property
    def suit_seams(self) -> bool:
        """Whether sequences cross blocks, and those are long enough for two zones and much between them."""
        inner = sizes(self.blocks.plan.blocks[-1])[:-1]
        least = 0 if self._has_few_sequences else _STEPS_PER_STATE_WORTH_A_TRANSFER * self._n_states
        return any(self.crossings()) and min(inner) >= max(least, _STEPS_WORTH_A_SEAM)

    def _cut(self, time: int, span: slice) -> Cut:
        if self._edges is None:
            return Cut(ALL if time == 0 else NONE, ALL if time == self.times[-1] else NONE)
        first, last = np.searchsorted(self._edges, [span.start, span.stop])
        begins, ends = self._edges[first] == span.start, self._edges[last] == span.stop
        edges = np.union1d([span.start, span.stop], self._edges[first:last]) - span.start
        return Cut(ALL if begins else slice(1, None), ALL if ends else slice(-1), edges)

    def crossings(self) -> Iterator[list[tuple[Index, slice]]]:
        """For sequences that cross the same edges: each block they touch, and their segments in it."""
        if self._edges is None:
            if len(self.times) > 1:
                yield from ([((*i[:-1], t), ALL) for t in self.times] for i in self.cuts if i[-1] == 0)
            return
        chain: list[tuple[Index, slice]] = []
        for (before, _), (index, cut) in pairwise(self.cuts.items()):
            if cut.beginning != ALL:
                chain = chain or [(before, LAST)]
                chain.append((index, FIRST))
                if cut.has_ends:
                    yield chain
                    chain = []

    def column_groups(self) -> list[list[Index]]:
        """The columns of blocks, grouped by the slabs that they share."""
        groups: dict[Index, list[Index]] = {}
        for index in self.cuts:
            if index[-1] == 0:
                groups.setdefault(self.blocks.slab_of(index)[:-1], []).append(index[:-1])
        return list(groups.values())
