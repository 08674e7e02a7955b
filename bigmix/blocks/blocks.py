"""The blocks of a source, as arguments for tasks."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from typing import Any

import dask
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import DataNode, GraphNode, Task, TaskRef

from bigmix.blocks.graphs import (
    IN_MEMORY,
    Graph,
    Index,
    add_call,
    add_constant,
    annotations_of,
    is_serial,
    unique_name,
)
from bigmix.blocks.plan import Grid, Plan, block_bytes
from bigmix.blocks.reading import Region, slab_reads
from bigmix.blocks.source import Places, Source
from bigmix.emissions.base import Vocabulary
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.errors import ObservationError
from bigmix.kernels.memory import Array
from bigmix.posterior.categories import columns_of, encoded, vocabulary_of
from bigmix.posterior.rows import Rows

# Data of up to this many blocks stays in memory between passes.
_BLOCKS_WORTH_KEEPING = 3


def cells(grid: Grid) -> Iterator[tuple[Index, Region]]:
    spans = [[slice(*pair) for pair in pairwise(edges)] for edges in grid]
    return zip(product(*(range(len(axis)) for axis in spans)), product(*spans), strict=True)


def cell_at(grid: Grid, region: Region) -> Index:
    """The cell in which a region starts."""
    return tuple(
        min(bisect_right(edges, span.start), len(edges) - 1) - 1 for edges, span in zip(grid, region, strict=True)
    )


@dataclass(frozen=True)
class Block:
    """A region of a source, in memory."""

    arrays: Sequence[Array]
    extras: Mapping[SideColumn, Array]
    origin: Index
    places: Places

    @classmethod
    def of(cls, columns: Sequence[Array], names: Sequence[SideColumn], region: Region, places: Places) -> "Block":
        """The last `columns` are the extras of those `names`."""
        count, origin = len(columns) - len(names), tuple(span.start for span in region)
        return cls(columns[:count], dict(zip(names, columns[count:], strict=True)), origin, places)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays[0].shape[:-1]

    def variable(self, features: range) -> Array:
        """The values of one variable's features. Several variables may share an array."""
        start = features.start
        for array in self.arrays:
            if start < array.shape[-1]:
                break
            start -= array.shape[-1]
        return array[..., start : start + len(features)]

    def vocabularies(self, is_categorical: Sequence[bool]) -> list[Vocabulary]:
        """Of the categories in this block alone."""
        columns = zip(columns_of(self.arrays), is_categorical, strict=True)
        return [vocabulary_of(column) if flag else None for column, flag in columns]

    def rows(self, vocabularies: Sequence[Vocabulary]) -> Rows:
        return Rows(encoded(self.arrays, vocabularies), self.extras)

    def part(self, region: Region) -> "Block":
        """`region` counts from the start of the source."""
        own = tuple(
            slice(span.start - first, span.stop - first) for span, first in zip(region, self.origin, strict=True)
        )
        extras = {name: column[own] for name, column in self.extras.items()}
        return Block([array[own] for array in self.arrays], extras, tuple(span.start for span in region), self.places)

    @contextmanager
    def naming_faults(self) -> Iterator[None]:
        try:
            yield
        except ObservationError as error:
            offsets = np.unravel_index(error.row, self.shape)
            error.position = tuple(int(a + b) for a, b in zip(self.origin, offsets, strict=True))
            raise self.places.worded(error) from None


Read = Callable[[], Block]


def _read_slab(read: Callable[[], list[Array]], *facts: Any) -> Block:
    return Block.of(read(), *facts)


def _run_on_block(function: Callable[..., Any], read: Read, region: Region, *arguments: Any) -> Any:
    block = read().part(region)
    with block.naming_faults():
        return function(block, *arguments)


@dataclass(frozen=True)
class _Held:
    """A read that is done."""

    block: Block

    def __call__(self) -> Block:
        return self.block

    def __sizeof__(self) -> int:
        """For Dask, which places and spills values by their size."""
        return sum(column.nbytes for column in (*self.block.arrays, *self.block.extras.values()))


def _read_now(read: Read, *_: Any) -> Read:
    return _Held(read())


class Blocks:
    """A source, cut by a plan. `reach` is that of `slab_reads`."""

    def __init__(self, source: Source, plan: Plan, reach: int = 1) -> None:
        self.source, self.plan = source, plan
        self.regions, self.slabs = dict(cells(plan.blocks)), dict(cells(plan.slabs))
        self._outer, reads = slab_reads(source, list(self.slabs.values()), reach)
        places = add_constant(self._outer, "places", source.places.for_workers())
        self.reads: dict[Index, GraphNode | TaskRef] = {
            index: Task(None, partial, _read_slab, read, tuple(source.extras), region, places)
            for (index, region), read in zip(self.slabs.items(), reads, strict=True)
        }
        """For each slab, a node whose value is its `Read`."""
        self._is_in_memory = False
        if len(self.regions) == 1 and not any(map(dask.is_dask_collection, source.columns)):
            self._outer[IN_MEMORY] = DataNode(IN_MEMORY, True)

    def new_graph(self) -> Graph:
        return self._outer | annotations_of(self.source.columns)

    def keep_if_small(self) -> None:
        """Read the data now and hold it on the workers, if it is small."""
        is_large = self.source.n_rows * self.source.bytes_per_row > _BLOCKS_WORTH_KEEPING * block_bytes()
        # Persisting would drop annotations.
        if is_large or IN_MEMORY in self._outer or is_serial() or annotations_of(self.source.columns):
            return
        name, graph = unique_name("slab"), self.new_graph()
        self.reads = {index: add_call(graph, (name, *index), _read_now, read) for index, read in self.reads.items()}
        kept = dask.persist(*(Delayed(read.key, graph) for read in self.reads.values()), optimize_graph=False)
        self._outer = {key: value for held in kept for key, value in held.__dask_graph__().items()}
        self._is_in_memory = True

    def slab_of(self, index: Index) -> Index:
        return cell_at(self.plan.slabs, self.regions[index])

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
        region, slab = self.regions[index], self.slab_of(index)
        read = self.reads[slab]
        if region != self.slabs[slab] and not self._is_in_memory:
            if (key := (f"{name}-slab", *slab)) not in graph:
                add_call(graph, key, _read_now, read, *read_after)
            read = TaskRef(key)
        return add_call(graph, (name, *index), _run_on_block, function, read, region, *arguments)
