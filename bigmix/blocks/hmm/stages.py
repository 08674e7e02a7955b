"""The stages of a sequential sweep, and how one goes through its blocks.

A *stage* is one task: some consecutive slabs of one column of chunks, cut into *strips* of sequences. The stages of a
column run one after another, so each works on a few threads of its own.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple, TypeVar

import dask
import numpy as np
from dask.system import CPU_COUNT
from dask.task_spec import GraphNode, TaskRef

from bigmix.blocks.blocks import Block, Read, cell_at, cells
from bigmix.blocks.graphs import Index
from bigmix.blocks.hmm.message_graph import BlockWork, MessageGraph
from bigmix.blocks.hmm.plan import SequenceBlock
from bigmix.blocks.hmm.strategy import MOST_THREADS
from bigmix.blocks.reading import Region
from bigmix.blocks.spool import Spool
from bigmix.posterior.categories import encoded
from bigmix.posterior.rows import Rows

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Stage:
    region: Region
    blocks: Sequence[SequenceBlock]
    """Strip after strip, each in the order of the sweep."""
    dtypes: Sequence[np.dtype]
    """The type of each of the source's arrays, once categories have become numbers."""
    n_columns: int
    """How many columns of chunks run at the same time."""

    @property
    def indices(self) -> list[Index]:
        return [block.index for block in self.blocks]

    @property
    def n_threads(self) -> int:
        if dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded"):
            return 1
        n_cores = dask.config.get("num_workers", None) or CPU_COUNT
        return min(math.ceil(n_cores / self.n_columns), MOST_THREADS)

    def map_blocks(self, visit: Callable[[SequenceBlock], _Result]) -> list[_Result]:
        """Call `visit` on each block: in order along a strip, and for several strips at a time."""
        strips = [list(strip) for _, strip in groupby(self.blocks, lambda block: block.index[:-1])]
        with _threads(self.n_threads) as pool:
            by_strip = pool.map(lambda strip: [visit(block) for block in strip], strips)
            return [result for results in by_strip for result in results]

    def map_rows(
        self, reads: Sequence[Read], work: BlockWork, visit: Callable[[SequenceBlock, Rows], _Result]
    ) -> list[_Result]:
        """As `map_blocks`, after reading the stage's slabs. `visit` gets each block's rows too."""
        with self._read(reads, work) as slabs:

            def with_rows(block: SequenceBlock) -> _Result:
                data = slabs.part(block.region)
                with data.naming_faults():
                    return visit(block, data.rows(()))

            return self.map_blocks(with_rows)

    @contextmanager
    def _read(self, reads: Sequence[Read], work: BlockWork) -> Iterator[Block | Spool]:
        """Read the stage's slabs. A single one is held in memory, and several in a temporary file."""
        if len(reads) == 1:
            yield _as_numbers(reads[0](), work)
            return
        with closing(Spool(self.region, self.dtypes)) as spool:
            with _threads(self.n_threads) as pool:
                list(pool.map(lambda read: spool.add(_as_numbers(read(), work)), reads))
            yield spool


@contextmanager
def _threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """A pool that drops the work that it has not begun, if some has failed."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _as_numbers(slab: Block, work: BlockWork) -> Block:
    """Replace categories by their codes."""
    with slab.naming_faults():
        arrays = encoded(slab.arrays, work.vocabularies)
    return replace(slab, arrays=[array.reshape(*slab.shape, -1) for array in arrays])


class PlannedStage(NamedTuple):
    stage: Stage
    reads: list[GraphNode | TaskRef]
    """For each of its slabs, a node whose value is its `Read`."""


def plan_stages(pass_graph: MessageGraph) -> list[PlannedStage]:
    """List the stages column after column, each column in time order."""
    slabs = pass_graph.strategy.plan.slabs
    grid = (*slabs[:-1], pass_graph.strategy.stages)
    n_columns = math.prod(len(edges) - 1 for edges in slabs[:-1])
    may_stay_single = not any(pass_graph.work.vocabularies)
    dtypes = [
        np.dtype(np.float32 if may_stay_single and column.dtype == np.float32 else np.float64)
        for column in pass_graph.blocks.source.columns
    ]

    blocks: dict[Index, list[SequenceBlock]] = defaultdict(list)
    for block in pass_graph.strategy.sequences.blocks.values():
        blocks[cell_at(grid, block.region)].append(block)
    reads: dict[Index, list[GraphNode | TaskRef]] = defaultdict(list)
    for index, region in pass_graph.blocks.slabs.items():
        reads[cell_at(grid, region)].append(pass_graph.blocks.reads[index])
    return [
        PlannedStage(Stage(region, blocks[index], dtypes, n_columns), reads[index]) for index, region in cells(grid)
    ]
