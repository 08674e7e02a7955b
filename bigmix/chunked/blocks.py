"""The blocks of a source, as arguments for tasks."""

import uuid
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import DataNode, GraphNode, Task, TaskRef

from bigmix.chunked.plan import Grid, Plan, block_bytes
from bigmix.chunked.reading import Graph, Region, slab_reads
from bigmix.chunked.source import Places, Source
from bigmix.emissions.base import Vocabulary
from bigmix.errors import ObservationError
from bigmix.inference.categories import encoded
from bigmix.inference.rows import Rows
from bigmix.kernels.memory import Array, Floats

Index = tuple[int, ...]

# Data of up to this many blocks stays in memory between passes.
_BLOCKS_WORTH_KEEPING = 3


def unique_name(purpose: str) -> str:
    return f"{purpose}-{uuid.uuid4().hex}"


def cells(grid: Grid) -> Iterator[tuple[Index, Region]]:
    spans = [[slice(*pair) for pair in pairwise(edges)] for edges in grid]
    return zip(product(*(range(len(axis)) for axis in spans)), product(*spans), strict=True)


@dataclass(frozen=True)
class Block:
    arrays: Sequence[Array]
    origin: Index
    weights: Array | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays[0].shape[:-1]

    @property
    def row_weights(self) -> Floats | None:
        return None if self.weights is None else self.weights.astype(np.float64).reshape(-1)

    def rows(self, vocabularies: Sequence[Vocabulary]) -> Rows:
        return Rows(encoded(self.arrays, vocabularies), self.row_weights)


def _run_on_block(
    function: Callable[..., Any],
    slab: Sequence[Array],
    part: Region,
    origin: Index,
    places: Places,
    is_weighted: bool,
    *arguments: Any,
) -> Any:
    arrays = [array[part] for array in slab]
    block = Block(arrays[:-1], origin, arrays[-1]) if is_weighted else Block(arrays, origin, None)
    try:
        return function(block, *arguments)
    except ObservationError as error:
        offsets = np.unravel_index(error.row, block.shape)
        error.position = tuple(int(a + b) for a, b in zip(origin, offsets, strict=True))
        raise places.worded(error) from None


def _after(slab: Sequence[Array], *_: Any) -> Sequence[Array]:
    return slab


class Blocks:
    """A source, cut by a plan. `reach` is that of `slab_reads`."""

    def __init__(self, source: Source, plan: Plan, reach: int = 1) -> None:
        self.source, self.plan = source, plan
        self.regions = dict(cells(plan.blocks))
        self._slab_regions = dict(cells(plan.slabs))
        self._outer, reads = slab_reads(
            source.with_weights, list(self._slab_regions.values()), source.places.dims, reach
        )
        self._reads: dict[Index, GraphNode | TaskRef] = dict(zip(self._slab_regions, reads, strict=True))
        self._places = DataNode(unique_name("places"), source.places.for_workers())
        self._is_in_memory = False

    def new_graph(self) -> Graph:
        return {**self._outer, self._places.key: self._places}

    def keep_if_small(self) -> None:
        """Read the data now and hold it on the workers, if it is small."""
        if self.source.n_rows * self.source.bytes_per_row > _BLOCKS_WORTH_KEEPING * block_bytes():
            return
        name, graph = unique_name("slab"), self.new_graph()
        keys = {index: (name, *index) for index in self._reads}
        graph.update({key: Task(key, _after, self._reads[index]) for index, key in keys.items()})
        kept = dask.persist(*(Delayed(key, graph) for key in keys.values()), optimize_graph=False)
        self._outer = {key: value for held in kept for key, value in held.__dask_graph__().items()}
        self._reads = {index: TaskRef(key) for index, key in keys.items()}
        self._is_in_memory = True

    def slab_of(self, index: Index) -> Index:
        return tuple(
            min(bisect_right(edges, span.start), len(edges) - 1) - 1
            for edges, span in zip(self.plan.slabs, self.regions[index], strict=True)
        )

    def add_task(
        self,
        graph: Graph,
        name: str,
        index: Index,
        function: Callable[..., Any],
        *arguments: Any,
        read_after: Sequence[TaskRef] = (),
    ) -> TaskRef:
        """Add `function(block, *arguments)` to the graph, under the key (name, *index).

        Blocks of one slab and one `name` share a read, which waits for `read_after`.
        """
        region = self.regions[index]
        slab = self.slab_of(index)
        read, whole = self._reads[slab], self._slab_regions[slab]
        if region != whole and not self._is_in_memory:
            read_key = (f"read-{name}", *slab)
            if read_key not in graph:
                graph[read_key] = Task(read_key, _after, read, *read_after)
            read = TaskRef(read_key)
        part = tuple(slice(s.start - w.start, s.stop - w.start) for s, w in zip(region, whole, strict=True))
        origin = tuple(span.start for span in region)
        key = (name, *index)
        graph[key] = Task(
            key,
            _run_on_block,
            function,
            read,
            part,
            origin,
            self._places.ref(),
            self.source.weights is not None,
            *arguments,
        )
        return TaskRef(key)
