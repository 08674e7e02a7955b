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
from bigmix.data.tabular.forms import Cells, ColumnForm
from bigmix.data.tabular.table import ArrowTable
from bigmix.kernels.memory import Array

CELLS_IN_MEMORY = 8_000_000
"""A table with up to this many cells in the columns in use is held in memory."""
_FEWEST_JOINED = 16
"""The fewest columns that are joined into a matrix. For fewer, the copy would cost more than the tasks it saves."""


class Partition(Protocol):
    """Some consecutive rows of a table. A `pa.Table` is one."""

    def select(self, names: list[str]) -> pa.Table: ...


class PartitionOnDisk:
    """A partition in a scratch file, which is deleted with this object. It must have no dictionaries."""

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
        """Send the rows themselves, since another process may not see the scratch file."""
        return PartitionOnDisk, (self.select(list(self._positions)),)


@dataclass(frozen=True)
class Partitions:
    """The Dask graph that gives a table's partitions."""

    layers: Mapping[str, Graph]
    """These hold all the tasks that the partitions need."""
    name: str
    """The value of the key (name, i) is the i-th `Partition`. The name tells the content."""
    lengths: tuple[int, ...]
    origin: Origin
    """It tells whether the partitions hold the same as in an earlier run."""


class _PartitionLayer(Mapping[Hashable, Task]):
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
        i_partition = key[1]
        return self._make(key, i_partition)


def _select(partition: Partition, names: Sequence[str]) -> pa.Table:
    return partition.select(list(names))


Converter: TypeAlias = Callable[[pa.Table], Array]
"""It makes one array of some columns."""


def _of_column(convert: Callable[[Cells], Array], name: str, selection: pa.Table) -> Array:
    return convert(selection[name])


def _side_by_side(forms: Sequence[ColumnForm], selection: pa.Table) -> Array:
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

        def select_task(key: Hashable, i_partition: int) -> Task:
            return Task(key, _select, TaskRef((partitions.name, i_partition)), names)

        tasks = _PartitionLayer(name, len(partitions.lengths), 1, select_task)
        layers = {**partitions.layers, **origin_layer(partitions.name, partitions.origin), name: tasks}
        dependencies: dict[str, set[str]] = {layer: set() for layer in layers}
        dependencies[partitions.name] = set(partitions.layers) - {partitions.name}
        dependencies[name] = {partitions.name}
        return cls(name, HighLevelGraph(layers, dependencies), partitions.lengths)

    def array(self, view: str, convert: Converter, empty: Array) -> da.Array:
        """Convert each partition's columns to one chunk of an array.

        `view` stands for `convert` in the array's name, and `empty` is what `convert` makes of no rows.
        """
        name = read_name(tokenize(self.name, view))

        def convert_task(key: Hashable, i_partition: int) -> Task:
            return Task(key, convert, TaskRef((self.name, i_partition)))

        tasks = _PartitionLayer(name, len(self.lengths), empty.ndim, convert_task)
        graph = HighLevelGraph({**self.graph.layers, name: tasks}, {**self.graph.dependencies, name: {self.name}})
        whole_axes = [(width,) for width in empty.shape[1:]]
        meta = empty.reshape((0,) * empty.ndim)
        return da.Array(graph, name, (self.lengths, *whole_axes), meta=meta)


class LazyTable(ArrowTable):
    """A table whose columns are Dask arrays, with a chunk for each partition."""

    def __init__(
        self, partitions: Partitions, forms: Iterable[ColumnForm], dtypes: Mapping[str, object] | None = None
    ) -> None:
        super().__init__(forms, dtypes)
        self._partitions = partitions

    def _exact_values(self, name: str) -> Column:
        form = self.forms[name]
        # A column with a fault is refused when it is computed, and not already here.
        faultless = ColumnForm(name, pa.null()) if form.fault else form
        empty = faultless.exact(form.no_cells)
        convert = partial(_of_column, form.exact, name)
        return _Selection.of(self._partitions, [name]).array(f"exact {form.token}", convert, empty)

    def _batches(self, forms: Iterable[ColumnForm]) -> Iterator[list[ColumnForm]]:
        """Group the columns so that a block has room for each group, even in the longest partition."""
        most_features = block_bytes() // (8 * max(1, *self._partitions.lengths))
        batch: list[ColumnForm] = []
        width = 0
        for form in forms:
            n_features = form.width or 1
            if batch and width + n_features > most_features:
                yield batch
                batch = []
                width = 0
            batch.append(form)
            width += n_features
        if batch:
            yield batch

    def numbers(self, names: Sequence[str]) -> dict[str, Column]:
        arrays: dict[str, Column] = {}
        for batch in self._batches(self.forms[name] for name in names if self.forms[name].holds_numbers):
            selection = _Selection.of(self._partitions, [form.name for form in batch])
            for form in batch:
                convert = partial(_of_column, form.numbers, form.name)
                arrays[form.name] = selection.array(f"numbers {form.token}", convert, form.numbers(form.no_cells))
        return arrays

    def matrices(self, names: Sequence[str]) -> list[Column] | None:
        """Join many columns. With an array for each, a wide table's graphs would fill the workers' memory."""
        if len(names) < _FEWEST_JOINED:
            return None
        arrays = []
        for batch in self._batches(self.forms[name] for name in names):
            selection = _Selection.of(self._partitions, [form.name for form in batch])
            empty = np.stack([form.numbers(form.no_cells) for form in batch]).T
            tokens = ", ".join(form.token for form in batch)
            arrays.append(selection.array(f"matrix [{tokens}]", partial(_side_by_side, batch), empty))
        return arrays
