"""A table that is read a partition at a time, as Dask arrays."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeAlias

import dask.array as da
import numpy as np
import pyarrow as pa
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from bigmix.blocks.batches import Column
from bigmix.blocks.graphs import Graph, read_name
from bigmix.blocks.origin import Origin, origin_layer
from bigmix.blocks.plan import block_bytes
from bigmix.blocks.scratch import scratch_file
from bigmix.data.tabular.forms import Cells, Form
from bigmix.data.tabular.table import ArrowTable
from bigmix.kernels.memory import Array

CELLS_IN_MEMORY = 8_000_000
"""A table of up to this many, in the columns in use, is held in memory."""
_FEWEST_JOINED = 16
"""To join fewer columns, the copy would cost more than their tasks."""


class Partition(Protocol):
    """Some consecutive rows. Arrow's own table is one."""

    def select(self, names: list[str]) -> pa.Table: ...


class PartitionOnDisk:
    """In a scratch file that goes with this object. The table must have no dictionaries."""

    def __init__(self, table: pa.Table) -> None:
        self._path = scratch_file(self)
        self._positions = {name: i for i, name in enumerate(table.column_names)}
        with pa.OSFile(self._path, "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)

    def select(self, names: list[str]) -> pa.Table:
        positions = sorted(self._positions[name] for name in names)
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=positions)
        with pa.OSFile(self._path) as file:
            return pa.ipc.open_file(file, options=options).read_all()

    def __reduce__(self) -> tuple[type, tuple[pa.Table]]:
        return PartitionOnDisk, (self.select(list(self._positions)),)


@dataclass(frozen=True)
class Partitions:
    layers: Mapping[str, Graph]
    """All that the keys need."""
    name: str
    """The value of the key (name, i) is the i-th `Partition`. The name tells the content."""
    lengths: tuple[int, ...]
    origin: Origin
    """What tells whether they hold the same as in an earlier run."""


class _TaskForEach(Mapping[Hashable, Task]):
    """A layer with one task for each partition. They are made on demand, since a table may have thousands of layers."""

    def __init__(self, name: str, n_tasks: int, ndim: int, make: Callable[[Hashable, int], Task]) -> None:
        self._name = name
        self._n_tasks = n_tasks
        self._other_axes = (0,) * (ndim - 1)
        self._make = make

    def __len__(self) -> int:
        return self._n_tasks

    def __iter__(self) -> Iterator[Hashable]:
        return ((self._name, i, *self._other_axes) for i in range(self._n_tasks))

    def __getitem__(self, key: Hashable) -> Task:
        if not isinstance(key, tuple) or key[0] != self._name:
            raise KeyError(key)
        return self._make(key, key[1])


def _select(partition: Partition, names: Sequence[str]) -> pa.Table:
    return partition.select(list(names))


Converter: TypeAlias = Callable[[pa.Table], Array]
"""It makes one array of some columns."""


def _of_column(convert: Callable[[Cells], Array], name: str, selection: pa.Table) -> Array:
    return convert(selection[name])


def _side_by_side(forms: Sequence[Form], selection: pa.Table) -> Array:
    return np.stack([form.numbers(selection[form.name]) for form in forms]).T


@dataclass(frozen=True)
class _Selection:
    """Some columns that each partition reads in one go."""

    name: str
    graph: HighLevelGraph
    lengths: tuple[int, ...]

    @classmethod
    def of(cls, partitions: Partitions, columns: Sequence[str]) -> "_Selection":
        name = read_name(tokenize(partitions.name, columns))
        names = DataNode(None, columns)
        select = _TaskForEach(
            name, len(partitions.lengths), 1, lambda key, i: Task(key, _select, TaskRef((partitions.name, i)), names)
        )
        layers = {**partitions.layers, **origin_layer(partitions.name, partitions.origin), name: select}
        dependencies: dict[str, set[str]] = {layer: set() for layer in layers}
        dependencies[partitions.name] = set(partitions.layers) - {partitions.name}
        dependencies[name] = {partitions.name}
        return cls(name, HighLevelGraph(layers, dependencies), partitions.lengths)

    def array(self, view: str, convert: Converter, empty: Array) -> da.Array:
        """`view` tells what `convert` does, and `empty` is what it makes of no rows."""
        name = read_name(tokenize(self.name, view))
        tasks = _TaskForEach(
            name, len(self.lengths), empty.ndim, lambda key, i: Task(key, convert, TaskRef((self.name, i)))
        )
        graph = HighLevelGraph({**self.graph.layers, name: tasks}, {**self.graph.dependencies, name: {self.name}})
        chunks = (self.lengths, *((width,) for width in empty.shape[1:]))
        return da.Array(graph, name, chunks, meta=empty[(slice(0),) * empty.ndim])


class LazyTable(ArrowTable):
    def __init__(
        self, partitions: Partitions, forms: Iterable[Form], dtypes: Mapping[str, object] | None = None
    ) -> None:
        super().__init__(forms, dtypes)
        self._partitions = partitions

    def _exact_values(self, name: str) -> Column:
        form = self.forms[name]
        empty = (Form(name, pa.null()) if form.fault else form).exact(form.no_cells)
        convert = partial(_of_column, form.exact, name)
        return _Selection.of(self._partitions, [name]).array(f"exact {form}", convert, empty)

    def _batches(self, forms: Iterable[Form]) -> Iterator[list[Form]]:
        """As many columns as a block has room for, even of the longest partition."""
        room = block_bytes() // (8 * max(1, *self._partitions.lengths))
        batch: list[Form] = []
        width = 0
        for form in forms:
            if batch and width + (form.width or 1) > room:
                yield batch
                batch = []
                width = 0
            batch.append(form)
            width += form.width or 1
        if batch:
            yield batch

    def numbers(self, names: Sequence[str]) -> dict[str, Column]:
        arrays: dict[str, Column] = {}
        for batch in self._batches(self.forms[name] for name in names if self.forms[name].holds_numbers):
            selection = _Selection.of(self._partitions, [form.name for form in batch])
            for form in batch:
                convert = partial(_of_column, form.numbers, form.name)
                arrays[form.name] = selection.array(f"numbers {form}", convert, form.numbers(form.no_cells))
        return arrays

    def matrices(self, names: Sequence[str]) -> list[Column] | None:
        """With an array for each column, a wide table's graphs would fill the workers' memory."""
        if len(names) < _FEWEST_JOINED:
            return None
        arrays = []
        for batch in self._batches(self.forms[name] for name in names):
            selection = _Selection.of(self._partitions, [form.name for form in batch])
            empty = np.stack([form.numbers(form.no_cells) for form in batch]).T
            arrays.append(selection.array(f"matrix {batch}", partial(_side_by_side, batch), empty))
        return arrays
