"""The blocks of a source, as arguments for tasks."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
from operator import itemgetter
from typing import Any, TypeVar

import dask
import numpy as np
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.task_spec import DataNode, GraphNode, Task, TaskRef

from bigmix.blocks.graphs import (
    FAN_IN,
    IN_MEMORY,
    Graph,
    Index,
    add_call,
    add_constant,
    add_tree,
    annotations_of,
    compute,
    is_serial,
    unique_name,
)
from bigmix.blocks.plan import Grid, Plan, block_bytes
from bigmix.blocks.reading import Region, slab_reads
from bigmix.blocks.source import Places, Source
from bigmix.emissions.base import Vocabulary
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.errors import ObservationError
from bigmix.kernels.memory import Array, Integers
from bigmix.posterior.categories import columns_of, encoded, vocabulary_of
from bigmix.posterior.rows import Rows

# Data of up to this many blocks stays in memory between passes.
_BLOCKS_WORTH_KEEPING = 3


Value = TypeVar("Value")


def cells(grid: Grid) -> Iterator[tuple[Index, Region]]:
    """Yield the index and the region of every cell, in C order."""
    spans = [[slice(start, stop) for start, stop in pairwise(edges)] for edges in grid]
    indexes = product(*(range(len(axis)) for axis in spans))
    return zip(indexes, product(*spans), strict=True)


def cell_at(grid: Grid, region: Region) -> Index:
    """Find the cell in which a region starts."""
    index = []
    for edges, span in zip(grid, region, strict=True):
        last_cell = len(edges) - 2
        index.append(min(bisect_right(edges, span.start) - 1, last_cell))
    return tuple(index)


def _corner_of(region: Region) -> Index:
    return tuple(span.start for span in region)


def _blanked(values: Array, rows: tuple[Integers, ...]) -> Array:
    """Copy an array, with some rows missing."""
    if values.dtype.kind in "biuf":
        copy = values.astype(np.float32 if values.dtype == np.float32 else np.float64)
    else:
        copy = values.astype(object)
    copy[rows] = np.nan
    return copy


@dataclass(frozen=True)
class Block:
    """A region of a source, in memory."""

    arrays: Sequence[Array]
    extras: Mapping[SideColumn, Array]
    corner: Index
    """The position of its first observation in the source."""
    places: Places

    @classmethod
    def of(
        cls, columns: Sequence[Array], side_columns: Sequence[SideColumn], region: Region, places: Places
    ) -> "Block":
        """Make a block of the arrays of features, followed by the values of each of `side_columns`."""
        n_arrays = len(columns) - len(side_columns)
        extras = dict(zip(side_columns, columns[n_arrays:], strict=True))
        return cls(columns[:n_arrays], extras, _corner_of(region), places)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.arrays[0].shape[:-1]

    def variable(self, features: range) -> Array:
        """Pick the values of one variable's features. Several variables may share an array."""
        start = features.start
        for array in self.arrays:
            if start < array.shape[-1]:
                break
            start -= array.shape[-1]
        return array[..., start : start + len(features)]

    def vocabularies(self, is_categorical: Sequence[bool]) -> list[Vocabulary]:
        """List the categories that each feature has in this block alone."""
        columns = zip(columns_of(self.arrays), is_categorical, strict=True)
        return [vocabulary_of(column) if flag else None for column, flag in columns]

    def rows(self, vocabularies: Sequence[Vocabulary]) -> Rows:
        return Rows(encoded(self.arrays, vocabularies), self.extras)

    def part(self, region: Region) -> "Block":
        """Cut out a region, which counts from the start of the source."""
        spans = zip(region, self.corner, strict=True)
        within = tuple(slice(span.start - first, span.stop - first) for span, first in spans)
        arrays = [array[within] for array in self.arrays]
        extras = {column: values[within] for column, values in self.extras.items()}
        return Block(arrays, extras, _corner_of(region), self.places)

    def without(self, positions: Integers | None) -> "Block":
        """Make the rows at those positions of the source missing, and their labels unknown."""
        if positions is None:
            return self
        offsets = positions - self.corner
        rows = tuple(offsets[((offsets >= 0) & (offsets < self.shape)).all(axis=1)].T)
        if not len(rows[0]):
            return self
        evidence = {column: _blanked(values, rows) for column, values in self.extras.items() if column.is_evidence}
        return replace(
            self, arrays=[_blanked(array, rows) for array in self.arrays], extras={**self.extras, **evidence}
        )

    @contextmanager
    def naming_faults(self) -> Iterator[None]:
        """Say where in the user's data the row of an `ObservationError` lies."""
        try:
            yield
        except ObservationError as error:
            offsets = np.unravel_index(error.row, self.shape)
            error.position = tuple(int(first + offset) for first, offset in zip(self.corner, offsets, strict=True))
            raise self.places.worded(error) from None


Read = Callable[[], Block]
"""A function that reads one slab."""


def _read_slab(
    read: Callable[[], list[Array]],
    side_columns: Sequence[SideColumn],
    region: Region,
    places: Places,
    set_aside: Integers | None,
) -> Block:
    return Block.of(read(), side_columns, region, places).without(set_aside)


def _with_watch(
    block: Block, watching: Callable[[Block], object], function: Callable[..., Value], *arguments: object
) -> tuple[Value, object]:
    return function(block, *arguments), watching(block)


def _pair(first: object, second: object) -> tuple[object, object]:
    return first, second


def _run_on_block(function: Callable[..., Value], read: Read, region: Region, *arguments: object) -> Value:
    block = read().part(region)
    with block.naming_faults():
        return function(block, *arguments)


@dataclass(frozen=True)
class _Held:
    """A `Read` whose slab is in memory already."""

    block: Block

    def __call__(self) -> Block:
        return self.block

    def __sizeof__(self) -> int:
        """Tell Dask, which places and spills values by their size."""
        return sum(column.nbytes for column in (*self.block.arrays, *self.block.extras.values()))


def _read_now(read: Read, *_awaited: object) -> Read:
    """Read a slab and hold it. The `_awaited` values are passed only so that Dask runs their tasks first."""
    return _Held(read())


class Blocks:
    """A source that a plan has cut into blocks, for tasks to work on.

    If up to `reach` slabs need one task of the input's graph, each of them repeats it, and Dask holds nothing.
    """

    def __init__(self, source: Source, plan: Plan, reach: int = 1) -> None:
        self.source = source
        self.plan = plan
        self.regions = dict(cells(plan.blocks))
        self.slabs = dict(cells(plan.slabs))
        self._is_persisted = False
        """Whether `keep_if_small` has put the slabs into the workers' memory."""

        self._shared_tasks, reads = slab_reads(source, list(self.slabs.values()), reach)
        places = source.places.for_workers()
        shared_places = add_constant(self._shared_tasks, "places", places)
        set_aside = None if source.set_aside is None else source.set_aside.positions
        shared_set_aside = None if set_aside is None else add_constant(self._shared_tasks, "set_aside", set_aside)
        self.reads: dict[Index, GraphNode | TaskRef] = {
            index: Task(None, partial, _read_slab, read, tuple(source.extras), region, shared_places, shared_set_aside)
            for (index, region), read in zip(self.slabs.items(), reads, strict=True)
        }
        """For each slab, a node whose value is its `Read`."""

        self._only_block: Block | None = None
        """All of the source, if it is one block in this process's memory."""
        if len(self.regions) == 1 and not any(map(dask.is_dask_collection, source.columns)):
            self._only_block = Block(source.arrays, source.extras, (0,) * len(source.shape), places).without(set_aside)
            self._shared_tasks[IN_MEMORY] = DataNode(IN_MEMORY, True)

        self._watch = source.watch
        """It is None once the first pass is over."""
        self._watched: dict[Index, TaskRef] = {}
        """The watch's result for each block that has a task in that pass so far."""

    def new_graph(self) -> Graph:
        """Begin a graph with the tasks that the reads share."""
        return self._shared_tasks | annotations_of(self.source.columns)

    def keep_if_small(self) -> None:
        """Read the data now and hold it on the workers, if it is small."""
        if self._only_block is not None or is_serial():
            return
        if self.source.n_rows * self.source.bytes_per_row > _BLOCKS_WORTH_KEEPING * block_bytes():
            return
        if annotations_of(self.source.columns):  # Persisting would drop them.
            return

        name = unique_name("slab")
        graph = self.new_graph()
        self.reads = {index: add_call(graph, (name, *index), _read_now, read) for index, read in self.reads.items()}
        slabs = dask.persist(*(Delayed(read.key, graph) for read in self.reads.values()), optimize_graph=False)
        self._shared_tasks = {key: value for slab in slabs for key, value in slab.__dask_graph__().items()}
        self._is_persisted = True

    def slab_of(self, index: Index) -> Index:
        return cell_at(self.plan.slabs, self.regions[index])

    def add_task(
        self,
        graph: Graph,
        name: str,
        index: Index,
        function: Callable[..., object] | TaskRef,
        *arguments: object,
        read_after: Sequence[TaskRef] = (),
    ) -> TaskRef:
        """Add `function(block, *arguments)` to the graph, under the key (name, *index).

        Blocks of one slab and one `name` share a read, which waits for `read_after`.
        """
        region = self.regions[index]
        slab = self.slab_of(index)
        read = self.reads[slab]
        if region != self.slabs[slab] and not self._is_persisted:
            key = (f"{name}-slab", *slab)
            if key not in graph:
                add_call(graph, key, _read_now, read, *read_after)
            read = TaskRef(key)
        if self._watch is None or index in self._watched:
            return add_call(graph, (name, *index), _run_on_block, function, read, region, *arguments)

        watched = (_with_watch, read, region, self._watch.of_block, function, *arguments)
        both = add_call(graph, (f"{name}-watched", *index), _run_on_block, *watched)
        self._watched[index] = add_call(graph, (f"watch-{name}", *index), itemgetter(1), both)
        return add_call(graph, (name, *index), itemgetter(0), both)

    def compute(self, graph: Graph, result: TaskRef) -> Any:
        """Run the graph of a pass. If it is the first, the source's watch concludes."""
        watch = self._watch
        if watch is None:
            return compute(graph, result)
        self._watch = None

        name = unique_name("watch")
        # A pass that reads its slabs in another way than by `add_task` leaves the watch to read them too.
        parts = [
            self._watched.get(index) or self.add_task(graph, name, index, watch.of_block) for index in self.regions
        ]
        both = add_call(graph, (f"both-{name}", 0), _pair, result, add_tree(graph, parts, watch.combine))
        value, watched = compute(graph, both)
        watch.conclude(self, watched)
        return value

    def map_reduce(
        self, purpose: str, function: Callable[[Block], Value], combine: Callable[..., Value], fan_in: int = FAN_IN
    ) -> Value:
        """Make one pass: call `function` on every block, and `combine` up to `fan_in` results at a time, in order.

        The function goes into the graph once, so it may hold large arguments. The `purpose` names the tasks.
        """
        if self._only_block is not None and not Callback.active:
            with self._only_block.naming_faults():
                if self._watch is not None:
                    watch = self._watch
                    self._watch = None
                    watch.conclude(self, watch.of_block(self._only_block))
                return function(self._only_block)

        graph = self.new_graph()
        name = unique_name(purpose)
        shared_function = add_constant(graph, "arguments", function)
        results = [self.add_task(graph, name, index, shared_function) for index in self.regions]
        return self.compute(graph, add_tree(graph, results, combine, fan_in=fan_in))
