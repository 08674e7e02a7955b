"""Dask DataFrames, such that a row's features and its ids always come from one evaluation of its partition.

A frame that only reads and changes each partition by itself is evaluated again wherever it is needed. Any other, such
as a merge, gives its rows in another order each time: it is computed once, by the scheduler, and kept. Either way,
checksums prove that what a task gets is what was first seen.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import dask.core
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
from dask.base import tokenize
from dask.task_spec import DataNode, Task, TaskRef

from bigmix.blocks.graphs import Graph, active_client, add_call, compute_each, culled, read_name, unique_name
from bigmix.blocks.keeping import kept
from bigmix.blocks.origin import Origin
from bigmix.data.tabular.pandas_frames import date_columns
from bigmix.data.tabular.partitions import LazyTable, Partition, PartitionOnDisk, Partitions
from bigmix.data.tabular.streams import without_encodings
from bigmix.data.tabular.survey import Survey, checksum, common_forms
from bigmix.data.tabular.table import require_distinct, row_dim
from bigmix.data.tabular.use import ColumnUse
from bigmix.errors import BigmixError
from bigmix.schema import INDEX

if TYPE_CHECKING:
    import dask.dataframe as dd

_LARGEST_EXACT = 2**53


def _changed() -> BigmixError:
    return BigmixError(
        "A partition of the Dask DataFrame has changed since it was first read, so its rows no longer go with their "
        "ids. If its files were replaced, or a worker was lost, run again. Otherwise persist it first."
    )


def _cells(name: str, column: pd.Series, declared: object) -> pa.Array:
    """Convert a partition's column to Arrow.

    pandas makes floats of whole numbers wherever a partition has a gap, whatever dtype the frame has `declared`. Those
    become whole numbers again.
    """
    try:
        cells = pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError) as error:
        raise BigmixError(f"The column {name!r} has no one type: {error}. Convert it, or leave it out.") from None

    became_floats = pd.api.types.is_integer_dtype(declared) and column.dtype.kind == "f"
    if not became_floats or not (column.dropna() % 1 == 0).all():
        return cells

    if (column.abs() >= _LARGEST_EXACT).any():
        raise BigmixError(
            f"The whole numbers of {name!r} have lost digits in the Dask DataFrame, where a gap made floats of them. "
            'Give that column the type Int64 from the start, as dtype_backend="pyarrow" does, or use bm.open_data.'
        )
    declared_type = pa.array(pd.Series([], dtype=declared)).type
    return cells.cast(declared_type)


@dataclass(frozen=True)
class _Columns:
    """The columns in use. Calling this converts a partition to Arrow's table of them, or of some of them."""

    dtypes: Mapping[str, object]
    index: str | None
    """The name under which the frame's index is among them."""

    @classmethod
    def of(cls, frame: "dd.DataFrame") -> "_Columns":
        """Take all of a frame's columns, and its index unless a column has that name."""
        dtypes = {str(label): dtype for label, dtype in frame.dtypes.items()}
        index = str(frame.index.name or "index")
        if index in dtypes:
            return cls(dtypes, None)
        return cls(dtypes | {index: frame.index.dtype}, index)

    def __call__(self, frame: pd.DataFrame, names: Sequence[str] | None = None) -> pa.Table:
        if names is None:
            names = list(self.dtypes)

        labels = {str(label): label for label in frame.columns}
        columns = {}
        for name in names:
            column = frame.index.to_series() if name == self.index else frame[labels[name]]
            columns[name] = _cells(name, column, self.dtypes[name])
        return pa.table(columns)

    def dtypes_to_restore(self) -> dict[str, object]:
        """Give those of pandas' dtypes that the user chose, and that a result's columns get back."""
        dtypes: dict[str, object] = {}
        for name, dtype in self.dtypes.items():
            if isinstance(dtype, pd.CategoricalDtype):
                dtypes[name] = pd.CategoricalDtype()  # Dask may not know the categories.
            elif not isinstance(dtype, np.dtype | pd.StringDtype):  # It is Dask that chooses the dtype of text.
                dtypes[name] = dtype
        return dtypes


def _survey(columns: _Columns, frame: pd.DataFrame) -> Survey:
    return Survey.of(columns(frame))


@dataclass(frozen=True)
class _Evaluated:
    """A partition that was evaluated again. Each column is checked against its first checksum when it is selected."""

    columns: _Columns
    checksums: Mapping[str, int]
    frame: pd.DataFrame

    def select(self, names: list[str]) -> pa.Table:
        table = self.columns(self.frame, names)
        if any(checksum(table[name]) != self.checksums[name] for name in names):
            raise _changed()
        return table

    def __sizeof__(self) -> int:
        return int(self.frame.memory_usage().sum())


@dataclass(frozen=True)
class _Held:
    """A partition that was evaluated once and is kept."""

    partition: Partition
    survey: Survey
    n_bytes: int

    def __sizeof__(self) -> int:
        """Tell Dask the size, by which it places and spills values."""
        return self.n_bytes


def _hold(columns: _Columns, is_on_cluster: bool, frame: pd.DataFrame) -> _Held:
    table = columns(frame)
    plain = without_encodings(table)
    partition = plain if is_on_cluster else PartitionOnDisk(plain)
    return _Held(partition, Survey.of(table), table.nbytes)


def _survey_of(held: _Held) -> Survey:
    return held.survey


def _unchanged_partition(checksums: Mapping[str, int], held: _Held) -> Partition:
    """Give a kept partition, after checking it: the scheduler computes again what a lost worker held."""
    if held.survey.checksums != checksums:
        raise _changed()
    return held.partition


def _graph_of(optimised: "dd.DataFrame | dd.Series") -> Graph:
    return culled(dict(optimised.__dask_graph__()), optimised.__dask_keys__())


def is_partitionwise(frame: "dd.DataFrame | dd.Series") -> bool:
    """Tell whether each partition is a chain of tasks that shares none with another partition."""
    graph = _graph_of(frame.optimize())
    needs = [dask.core.get_dependencies(graph, key) - {key} for key in graph]
    n_users = Counter(key for keys in needs for key in keys)
    return all(len(keys) <= 1 for keys in needs) and all(count == 1 for count in n_users.values())


def _surveys(graph: Graph, frames: Sequence[TaskRef], columns: _Columns) -> list[Survey]:
    graph = dict(graph)
    name = unique_name("survey")
    tasks = [add_call(graph, (name, i), _survey, columns, frame) for i, frame in enumerate(frames)]
    return compute_each(graph, tasks, None)


class _Surveyed(NamedTuple):
    """A frame's partitions, with the survey of each."""

    partitions: Partitions
    surveys: list[Survey]

    @classmethod
    def of(cls, graph: Graph, name: str, surveys: list[Survey], content: str) -> "_Surveyed":
        lengths = tuple(survey.n_rows for survey in surveys)
        return cls(Partitions({name: graph}, name, lengths, Origin(content)), surveys)


def _evaluated_again(graph: Graph, frames: Sequence[TaskRef], columns: _Columns) -> _Surveyed | None:
    """Make partitions that evaluate the frame whenever they are needed.

    Give None if a second look at the longest partition shows that its rows do not repeat.
    """
    surveys = _surveys(graph, frames, columns)
    longest = int(np.argmax([survey.n_rows for survey in surveys]))
    (second_look,) = _surveys(graph, [frames[longest]], columns)
    if second_look.checksums != surveys[longest].checksums:
        return None

    content = tokenize([survey.checksums for survey in surveys])
    name = read_name(tokenize(content, frames[0].key))
    tasks = {
        (name, i): Task((name, i), _Evaluated, columns, DataNode(None, survey.checksums), frame)
        for i, (frame, survey) in enumerate(zip(frames, surveys, strict=True))
    }
    return _Surveyed.of(graph | tasks, name, surveys, content)


def _evaluated_once(graph: Graph, frames: Sequence[TaskRef], columns: _Columns) -> _Surveyed:
    """Compute the frame now, and keep its partitions on the workers or in scratch files."""
    graph = dict(graph)
    held_name = unique_name("hold")
    is_on_cluster = active_client() is not None
    holds = [add_call(graph, (held_name, i), _hold, columns, is_on_cluster, frame) for i, frame in enumerate(frames)]
    held, surveys = kept(graph, holds, _survey_of)

    content = tokenize([survey.checksums for survey in surveys])
    name = read_name(tokenize(content, held_name) if is_on_cluster else content)
    tasks = {
        (name, i): Task((name, i), _unchanged_partition, DataNode(None, survey.checksums), hold)
        for i, (hold, survey) in enumerate(zip(holds, surveys, strict=True))
    }
    return _Surveyed.of(held | tasks, name, surveys, content)


def _date_columns(frame: "dd.DataFrame", use: ColumnUse) -> Iterator[str]:
    """Name the columns of dates. The first partition is computed only if some text has no other use."""
    kinds = {label: dtype.kind for label, dtype in frame.dtypes.items() if str(label) not in (use.required or ())}
    yield from (str(label) for label, kind in kinds.items() if kind == "M")
    texts = [label for label, kind in kinds.items() if kind in "OU" and str(label) not in use.optional]
    if texts:
        yield from date_columns(frame[texts].partitions[0].compute())


def from_dask(frame: "dd.DataFrame", use: ColumnUse) -> xr.Dataset:
    """Make a lazy Dataset of the columns in use. They are read once now, to learn the partitions' lengths and types."""
    require_distinct(frame.columns)
    labels = {str(label): label for label in frame.columns}
    labels_in_use = [labels[name] for name in use.needed(labels, _date_columns(frame, use))]
    frame = frame[labels_in_use].optimize()
    columns = _Columns.of(frame)

    graph = _graph_of(frame)
    frames = [TaskRef(key) for key in frame.__dask_keys__()]
    surveyed = _evaluated_again(graph, frames, columns) if is_partitionwise(frame) else None
    if surveyed is None:
        surveyed = _evaluated_once(graph, frames, columns)

    with_rows = [survey for survey in surveyed.surveys if survey.n_rows]  # An empty partition may have any types.
    forms = common_forms(with_rows or surveyed.surveys)
    table = LazyTable(surveyed.partitions, forms, columns.dtypes_to_restore())
    variables = table.variables(row_dim(columns.dtypes), None)

    coords = {}
    if columns.index is not None:
        coords[columns.index] = variables.pop(columns.index)
    dataset = xr.Dataset(variables, xr.Coordinates(coords, indexes={}))
    dataset.encoding[INDEX] = dict.fromkeys(coords, frame.index.name)
    return dataset
