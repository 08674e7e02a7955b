"""What a Dataset will be as a table: its schema, and its blocks of rows."""

import math
from collections.abc import Mapping
from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from bigmix.data.results.table import ResultLayout
from bigmix.errors import BigmixError
from bigmix.storage.location import Document
from bigmix.storage.results.encoding import json_safe
from bigmix.storage.results.plan import Chunks, Content, WritePlan, WriteStream, provenance_of
from bigmix.storage.results.tables.blocks import TableSink, VariableLayout
from bigmix.storage.results.tables.columns import TableColumn
from bigmix.storage.results.zarr.plan import plan_zarr

_MOST_CELLS = 2**23
"""The most cells in a block of rows whose size is chosen here. A lazy variable's own chunks may be larger."""


def plan_table(content: Content, stored_schema: pa.Schema | None = None) -> WritePlan:
    """Plan a table. A batch takes the columns and the types of `stored_schema`."""
    stored_columns = set(stored_schema.names if stored_schema else ())
    table = _without_row_numbers(ResultLayout.of(content.results, stored=stored_columns))
    columns_by_variable = {str(name): TableColumn.of(name, variable) for name, variable in table.variables.items()}
    sink = _sink_for(table, columns_by_variable, stored_schema)

    variables = {name: column.variable for name, column in columns_by_variable.items()}
    variables |= {name: variable.transpose(*table.sizes) for name, variable in content.for_summary.items()}
    chunks = _row_chunks(table)
    private = plan_zarr(Content(xr.Dataset(), private=content.private))
    lazy = {name: _in_chunks(variable, chunks) for name, variable in variables.items()}

    root = _root_for(table, content.results)
    eager = [variable.values for _, variable in sorted(variables.items()) if variable.chunks is None]
    provenance = provenance_of(variables, eager, root, str(sink.schema), private.fingerprint)
    return WritePlan(
        streams=[WriteStream(lazy, sink, shared_chunks=chunks), *private.streams],
        files=private.files if content.private else {},
        root=root,
        # If the source of the private groups cannot be told, neither can that of the whole.
        fingerprint=provenance.fingerprint if private.fingerprint else None,
        sources=provenance.sources,
    )


def _without_row_numbers(table: ResultLayout) -> ResultLayout:
    """Drop pandas' default index, which says nothing."""
    if len(table.index) != 1:
        return table
    ((name, name_in_pandas),) = table.index.items()
    if name_in_pandas is not None:
        return table

    index = table.variables[name]
    counts_rows = index.dtype.kind == "i" and np.array_equal(index.values, np.arange(index.size))
    if not counts_rows:
        return table
    return replace(table, variables={other: variable for other, variable in table.variables.items() if other != name})


def _sink_for(
    table: ResultLayout, columns_by_variable: Mapping[str, TableColumn], stored_schema: pa.Schema | None
) -> TableSink:
    layouts = {
        str(name): VariableLayout(variable.dims, table.columns[name]) for name, variable in table.variables.items()
    }
    columns = {title: columns_by_variable[name] for name, layout in layouts.items() for title in layout.column_names}
    return TableSink(
        schema=stored_schema or _schema_of(columns),
        row_dims=tuple(table.sizes),
        layouts=layouts,
        source_types={title: column.source_type for title, column in columns.items()},
    )


def _root_for(table: ResultLayout, results: xr.Dataset) -> Document:
    return {
        "attributes": json_safe(results.attrs),
        "sizes": {str(dim): size for dim, size in table.sizes.items()},
        "variables": [str(name) for name in results.data_vars if name in table.variables],
        "coordinates": [str(name) for name in results.coords if name in table.variables],
        "commit": 0,
    }


def _schema_of(columns: Mapping[str, TableColumn]) -> pa.Schema:
    schema = pa.schema((title, column.type) for title, column in columns.items())
    for field in schema:
        if not pa.types.is_floating(field.type):
            _require_storable(field)

    # pandas reads whole numbers beside a gap as floats, which rounds them, unless its metadata says otherwise.
    nullable = {
        title: pd.array(np.empty(0, column.type.to_pandas_dtype()))
        for title, column in columns.items()
        if column.may_have_gaps
    }
    if not nullable:
        return schema
    return schema.with_metadata(pa.Schema.from_pandas(pd.DataFrame(nullable), preserve_index=False).metadata)


def _require_storable(field: pa.Field) -> None:
    """Refuse a type of Arrow's that Parquet lacks. The blocks of a CSV file are Parquet too."""
    try:
        pq.ParquetWriter(pa.BufferOutputStream(), pa.schema([field])).close()
    except pa.ArrowException:
        raise BigmixError(
            f"Parquet and CSV cannot hold {field.name!r}, which is of type {field.type}. Cast it to text, or drop it."
        ) from None


def _row_chunks(table: ResultLayout) -> Chunks:
    """Cut the rows into blocks, as the largest lazy variable is cut if there is one."""
    shape = tuple(table.sizes.values())
    if not shape or 0 in shape:
        return {dim: (size,) for dim, size in table.sizes.items()}

    n_columns = sum(map(len, table.columns.values()))
    row_dims = set(table.sizes)
    lazy = [variable for variable in table.variables.values() if variable.chunks and row_dims <= set(variable.dims)]
    if not lazy:
        # With one byte for each row, Dask's limit of bytes is one of rows.
        automatic = da.core.normalize_chunks(("auto", *shape[1:]), shape, _MOST_CELLS // n_columns, np.dtype("i1"))
        return dict(zip(table.sizes, automatic, strict=True))

    largest = max(reversed(lazy), key=lambda variable: variable.size)  # Of equals, the last counts.
    chunks = {dim: largest.chunksizes[dim] for dim in table.sizes}

    # A grid's rows stay in order if only its first dimension is cut, so the others are joined where that is cheap.
    first_dim, *other_dims = table.sizes
    n_joined_cells = max(chunks[first_dim]) * math.prod(shape[1:]) * n_columns
    if n_joined_cells <= _MOST_CELLS:
        chunks |= {dim: (table.sizes[dim],) for dim in other_dims}
    return chunks


def _in_chunks(variable: xr.Variable, row_chunks: Chunks) -> xr.Variable:
    """Make a variable lazy, with the rows' chunks, and whole along its other dimensions."""
    chunks = tuple(row_chunks.get(dim, -1) for dim in variable.dims)
    if variable.chunks is None:
        return variable.copy(data=da.from_array(variable.data, chunks, name=False))
    return variable.copy(data=variable.data.rechunk(chunks))
