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
from bigmix.data.pandas_types import spells_a_date
from bigmix.data.tabular import partitions
from bigmix.data.tabular.forms import ColumnForm, columns_of, stored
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

# A lazy table may have no stream itself, but a method that leads to one. Polars' LazyFrame has the first of these.
# Arrow's Dataset has the second, which gives a Scanner, and that has the third.
_STARTERS = ("collect_batches", "scanner", "to_reader")


def is_stream(data: object) -> bool:
    """Tell whether the data is a table that gives batches. Arrow's arrays have a stream too, of single values."""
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
    """Drop the columns of a Polars frame whose types Arrow lacks, such as Int128, or refuse them if they are in use.

    One such column would block the whole stream.
    """
    if not hasattr(type(data), "collect_schema"):
        return data
    empty = data.collect_schema().to_frame()
    if _is_readable(empty):
        return data

    foreign = {column.name: column.dtype for column in empty.get_columns() if not _is_readable(column.to_frame())}
    in_use = [name for name in use.needed(empty.columns) if name in foreign]
    if in_use:
        name = in_use[0]
        raise BigmixError(
            f"Arrow cannot read the column {name!r}, of type {foreign[name]}. Cast it to String or Int64, or drop it."
        )
    return data.drop(list(foreign))


def _reader(data: object) -> pa.RecordBatchReader:
    """Start a table's stream."""
    for method in _STARTERS:
        if not hasattr(data, "__arrow_c_stream__") and hasattr(data, method):
            data = getattr(data, method)()
    try:
        return pa.RecordBatchReader.from_stream(data)
    except pa.ArrowException as error:
        raise BigmixError(
            f"Arrow cannot read this {type(data).__name__} as a table: {error}. Convert or drop such columns."
        ) from None


def _partitions_of(reader: pa.RecordBatchReader, names: list[str]) -> Iterator[pa.Table]:
    """Cut and join batches of any size into partitions of about a quarter of a block."""
    most_bytes = block_bytes() // 4
    pending: list[pa.RecordBatch] = []
    n_bytes = 0
    for all_columns in reader:
        batch = all_columns.select(names)
        rows_at_once = max(1, batch.num_rows * most_bytes // max(batch.nbytes, 1))
        for start in range(0, batch.num_rows, rows_at_once):
            piece = batch.slice(start, rows_at_once)
            pending.append(piece)
            n_bytes += batch.nbytes * piece.num_rows // batch.num_rows
            if 2 * n_bytes > most_bytes:
                yield pa.Table.from_batches(pending)
                pending = []
                n_bytes = 0
    if pending:
        yield pa.Table.from_batches(pending)


def without_encodings(table: pa.Table) -> pa.Table:
    """Decode a table into new buffers, so that it does not keep a larger table alive."""
    return pa.table([pa.concat_arrays(stored(cells).chunks) for cells in table.columns], table.column_names)


def _kept_partitions(tables: Iterator[pa.Table]) -> LazyTable:
    """Keep the partitions of a stream, which can be read only once, on the cluster's workers or in scratch files."""
    client = active_client()
    surveys = []
    on_disk = []
    futures = []
    for table in tables:
        surveys.append(Survey.of(table))
        table = without_encodings(table)
        if client is None:
            on_disk.append(PartitionOnDisk(table))
        else:
            futures += client.scatter([table], hash=False)

    content = tokenize([survey.checksums for survey in surveys])
    if client is None:
        name = read_name(content)
        layer: Graph = {(name, i): DataNode((name, i), partition) for i, partition in enumerate(on_disk)}
    else:
        name = unique_name("stream")
        layer = {(name, i): Alias((name, i), future.key) for i, future in enumerate(futures)}
        layer |= {future.key: future for future in futures}

    lengths = tuple(survey.n_rows for survey in surveys)
    return LazyTable(Partitions({name: layer}, name, lengths, Origin(content)), common_forms(surveys))


def _n_cells(tables: Sequence[pa.Table]) -> int:
    """Count the cells of some tables. A long text or list counts as several."""
    return sum(max(table.num_rows * table.num_columns, table.nbytes // 8) for table in tables)


def _table(data: object, reader: pa.RecordBatchReader, names: list[str]) -> ArrowTable:
    """Read some columns of a stream. They stay in memory if they are small, or were there already."""
    # Only a table in memory knows its length: Arrow's as `num_rows`, and Polars' as `height`.
    is_in_memory = hasattr(type(data), "num_rows") or hasattr(type(data), "height")
    if is_in_memory:
        return MemoryTable(columns_of(reader.read_all().select(names)))

    tables = _partitions_of(reader, names)
    read_so_far = []
    for table in tables:
        read_so_far.append(table)
        if _n_cells(read_so_far) > partitions.CELLS_IN_MEMORY:
            return _kept_partitions(chain(read_so_far, tables))
    if read_so_far:
        return MemoryTable(columns_of(pa.concat_tables(read_so_far)))

    if isinstance(data, pa.RecordBatchReader):
        raise BigmixError("The stream has no rows: it may have been read already. Give a new one, or a table.")
    forms = [ColumnForm(name, reader.schema.field(name).type, has_nulls=False) for name in names]
    return MemoryTable({form.name: form.no_cells for form in forms}, forms)


def _with_date_columns(reader: pa.RecordBatchReader) -> tuple[pa.RecordBatchReader, list[str]]:
    """Name the columns of dates, and give a reader that still has every row. Of text, the first cell decides."""
    schema = reader.schema
    dates = [field.name for field in schema if pa.types.is_timestamp(field.type) or pa.types.is_date(field.type)]
    first = next((batch for batch in reader if batch.num_rows), None)
    if first is None:
        return pa.RecordBatchReader.from_batches(schema, []), dates
    for name, cells in zip(schema.names, first.columns, strict=True):
        kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        if kind in (pa.string(), pa.large_string(), pa.string_view()) and spells_a_date(cells[0].as_py()):
            dates.append(name)
    return pa.RecordBatchReader.from_batches(schema, chain([first], reader)), dates


def from_stream(data: object, use: ColumnUse) -> xr.Dataset:
    """Read a whole stream once, and make a Dataset of the columns in use."""
    reader = _reader(_without_foreign_columns(data, use))
    require_distinct(reader.schema.names)
    index = PandasIndex.of(reader.schema, getattr(data, "num_rows", None))
    reader, dates = _with_date_columns(reader) if use.seeks_dates else (reader, [])
    names = list(dict.fromkeys([*use.needed(reader.schema.names, dates), *index.columns]))

    dim = row_dim(reader.schema.names)
    exact = use.exact_among(names, also=index.columns)
    variables = _table(data, reader, names).variables(dim, exact)

    coordinates = list(index.columns)
    if index.counted is not None:
        variables[index.counted.name] = xr.Variable(dim, np.array(index.counted.numbers))
        coordinates.append(index.counted.name)

    dataset = dataset_of(variables, coordinates)
    if dataset.coords:  # An index that had no name gets none when it becomes a DataFrame again.
        dataset.encoding[INDEX] = {name: name if name in coordinates else None for name in dataset.coords}
    return dataset
