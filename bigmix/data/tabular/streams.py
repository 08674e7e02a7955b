"""The tables of Arrow, Polars, DuckDB and any other library that gives a stream of Arrow's batches."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Alias, DataNode

from bigmix.blocks.graphs import Graph, active_client, read_name, unique_name
from bigmix.blocks.origin import Origin
from bigmix.blocks.plan import block_bytes
from bigmix.data.tabular import partitions
from bigmix.data.tabular.forms import Form, columns_of, stored
from bigmix.data.tabular.partitions import LazyTable, PartitionOnDisk, Partitions
from bigmix.data.tabular.survey import Survey, common_forms
from bigmix.data.tabular.table import (
    ArrowTable,
    MemoryTable,
    PandasIndex,
    dataset_of,
    require_distinct,
    row_dim,
)
from bigmix.data.tabular.use import ColumnUse
from bigmix.errors import BigmixError
from bigmix.schema import INDEX

# The method by which a lazy table gives its stream, where it does not offer one itself: Polars', and two of Arrow's.
_STARTERS = ("collect_batches", "scanner", "to_reader")


def is_stream(data: object) -> bool:
    """Arrow's arrays have a stream too, of single values."""
    if isinstance(data, pa.ChunkedArray):
        return False
    return any(hasattr(type(data), method) for method in ("__arrow_c_stream__", *_STARTERS))


def _is_readable(table: object) -> bool:
    try:
        pa.RecordBatchReader.from_stream(table)
    except pa.ArrowException:
        return False
    return True


def _without_foreign_columns(data: Any, use: ColumnUse) -> object:
    """Polars has types that Arrow lacks, such as Int128, and one such column would block the whole stream."""
    if not hasattr(type(data), "collect_schema"):
        return data
    empty = data.collect_schema().to_frame()
    if _is_readable(empty):
        return data
    foreign = {column.name: column.dtype for column in empty.get_columns() if not _is_readable(column.to_frame())}
    for name in use.needed(empty.columns):
        if name in foreign:
            raise BigmixError(
                f"Arrow cannot read the column {name!r}, of type {foreign[name]}. "
                "Cast it to String or Int64, or drop it."
            )
    return data.drop(list(foreign))


def _reader(data: object) -> pa.RecordBatchReader:
    for method in _STARTERS:
        if not hasattr(data, "__arrow_c_stream__") and hasattr(data, method):
            data = getattr(data, method)()
    try:
        return pa.RecordBatchReader.from_stream(data)
    except pa.ArrowException as error:
        raise BigmixError(
            f"Arrow cannot read this {type(data).__name__} as a table: {error}. Convert or drop such columns."
        ) from None


def _joined(reader: pa.RecordBatchReader, names: list[str]) -> Iterator[pa.Table]:
    """Batches of any size as partitions of about a quarter of a block."""
    most_bytes = block_bytes() // 4
    pending: list[pa.RecordBatch] = []
    n_bytes = 0
    for whole in reader:
        batch = whole.select(names)
        rows_at_once = max(1, batch.num_rows * most_bytes // max(batch.nbytes, 1))
        for start in range(0, batch.num_rows, rows_at_once):
            pending.append(batch.slice(start, rows_at_once))
            n_bytes += batch.nbytes * pending[-1].num_rows // batch.num_rows
            if 2 * n_bytes > most_bytes:
                yield pa.Table.from_batches(pending)
                pending = []
                n_bytes = 0
    if pending:
        yield pa.Table.from_batches(pending)


def without_encodings(table: pa.Table) -> pa.Table:
    """And in buffers of its own, so that it does not keep a larger table alive."""
    return pa.table([pa.concat_arrays(stored(cells).chunks) for cells in table.columns], table.column_names)


def _kept(tables: Iterator[pa.Table]) -> LazyTable:
    """A stream can be read only once, so it goes to the cluster's workers or else to scratch files."""
    client = active_client()
    surveys = []
    held: list[Any] = []  # Partitions, or futures of them.
    for table in tables:
        surveys.append(Survey.of(table))
        table = without_encodings(table)
        held.append(PartitionOnDisk(table) if client is None else client.scatter([table], hash=False)[0])

    content = tokenize([survey.checksums for survey in surveys])
    if client is None:
        name = read_name(content)
        layers: dict[str, Graph] = {name: {(name, i): DataNode((name, i), each) for i, each in enumerate(held)}}
    else:
        name = unique_name("stream")
        aliases = {(name, i): Alias((name, i), future.key) for i, future in enumerate(held)}
        layers = {name: aliases | {future.key: future for future in held}}
    lengths = tuple(survey.n_rows for survey in surveys)
    return LazyTable(Partitions(layers, name, lengths, Origin(content)), common_forms(surveys))


def _n_cells(tables: Sequence[pa.Table]) -> int:
    """A long text or list counts as several."""
    return sum(max(table.num_rows * table.num_columns, table.nbytes // 8) for table in tables)


def _table(data: object, reader: pa.RecordBatchReader, names: list[str]) -> ArrowTable:
    is_in_memory = hasattr(type(data), "num_rows") or hasattr(type(data), "height")
    tables = iter([reader.read_all().select(names)]) if is_in_memory else _joined(reader, names)
    first = []
    for table in tables:
        first.append(table)
        if not is_in_memory and _n_cells(first) > partitions.CELLS_IN_MEMORY:
            return _kept(chain(first, tables))

    if not first and isinstance(data, pa.RecordBatchReader):
        raise BigmixError("The stream has no rows: it may have been read already. Give a new one, or a table.")
    if not first:
        forms = [Form(name, reader.schema.field(name).type, False) for name in names]
        return MemoryTable({form.name: form.no_cells for form in forms}, forms)
    return MemoryTable(columns_of(pa.concat_tables(first)))


def from_stream(data: object, use: ColumnUse) -> xr.Dataset:
    """This reads all of it, once, and keeps the columns in use."""
    reader = _reader(_without_foreign_columns(data, use))
    require_distinct(reader.schema.names)
    index = PandasIndex.of(reader.schema, getattr(data, "num_rows", None))
    names = list(dict.fromkeys([*use.needed(reader.schema.names), *index.columns]))
    dim = row_dim(reader.schema.names)
    exact = use.exact_among(names)
    variables = _table(data, reader, names).variables(dim, None if exact is None else exact | {*index.columns})

    coordinates = list(index.columns)
    if index.counted is not None:
        name, numbers = index.counted
        variables[name] = xr.Variable(dim, np.array(numbers))
        coordinates.append(name)
    dataset = dataset_of(variables, coordinates)
    if dataset.coords:
        dataset.encoding[INDEX] = {name: name if name in coordinates else None for name in dataset.coords}
    return dataset
