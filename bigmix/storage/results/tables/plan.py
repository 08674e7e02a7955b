"""What a Dataset will be as a table, and the tasks that store its blocks of rows as Parquet."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xarray as xr

from bigmix.data.tables import Table, flat_columns
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array
from bigmix.storage.location import Location, Sync
from bigmix.storage.results.encoding import json_safe
from bigmix.storage.results.ledger import Ledger, Written
from bigmix.storage.results.plan import Content, Part, Unit, WritePlan, identity
from bigmix.storage.results.tables.columns import TableColumn, cells_for
from bigmix.storage.results.zarr.plan import plan_zarr

_MOST_CELLS = 2**23
"""Of a block that is cut or joined here."""
_SUFFIX = ".rows"
"""Not .parquet, so that no reader takes a block for a part of the result."""


def parquet_options(schema: pa.Schema) -> dict[str, Any]:
    """Real numbers hardly repeat or compress, and trying would take most of the time."""
    others = [field.name for field in schema if not pa.types.is_floating(field.type)]
    return {"use_dictionary": others, "compression": dict.fromkeys(others, "snappy")}


def blocks_in(ledger: Ledger) -> list[Location]:
    names = [name for name in ledger.folder.names() if name.endswith(_SUFFIX)]
    return [ledger.folder / name for name in sorted(names, key=lambda name: int(name.removesuffix(_SUFFIX)))]


def read_blocks(ledger: Ledger, columns: list[str] | None = None) -> Iterator[pa.Table]:
    return (pq.ParquetFile(pa.BufferReader(file.read())).read(columns) for file in blocks_in(ledger))


@dataclass(frozen=True)
class TableSink:
    schema: pa.Schema
    rows: tuple[Hashable, ...]
    """The dimensions of the rows."""
    variables: Mapping[str, tuple[tuple[Hashable, ...], list[str]]]
    """The dimensions and the columns of each."""
    source_types: Mapping[str, pa.DataType | None]
    """Of the columns that came from a table."""

    def __call__(self, ledger: Ledger, unit: Unit, values: Mapping[str, Array]) -> list[Written]:
        sizes = dict.fromkeys(self.rows, 0)
        for name, (dims, _) in self.variables.items():
            sizes |= {dim: size for dim, size in zip(dims, np.shape(values[name]), strict=True) if dim in sizes}
        columns: dict[str, Array] = {}
        for name, (dims, titles) in self.variables.items():
            columns |= dict(zip(titles, flat_columns(np.asarray(values[name]), dims, sizes), strict=True))
        cells = [cells_for(field, columns[field.name], self.source_types.get(field.name)) for field in self.schema]
        table = pa.table(cells, schema=self.schema)
        block = ledger.folder / f"{unit.number:06}{_SUFFIX}"
        with block.drafting(sync=Sync.CONTENT) as path:
            pq.write_table(table, path, **parquet_options(self.schema))
            size = path.stat().st_size
        return [ledger.written(block, size)]


def _row_chunks(table: Table) -> dict[Hashable, tuple[int, ...]]:
    """Those of the largest lazy variable. A grid's are joined where that is cheap, which keeps its rows in order."""
    n_columns = sum(map(len, table.columns.values()))
    shape = tuple(table.sizes.values())
    lazy = [each for each in table.variables.values() if each.chunks and {*table.sizes} <= {*each.dims}]
    if not math.prod(shape) or not shape:
        return {dim: (size,) for dim, size in table.sizes.items()}
    if not lazy:
        automatic = da.core.normalize_chunks(("auto", *shape[1:]), shape, _MOST_CELLS // n_columns, np.dtype("i1"))
        return dict(zip(table.sizes, automatic, strict=True))
    chunks = {dim: max(lazy[::-1], key=lambda each: each.size).chunksizes[dim] for dim in table.sizes}
    first, *others = chunks
    if max(chunks[first]) * math.prod(shape[1:]) * n_columns <= _MOST_CELLS:
        chunks |= {dim: (table.sizes[dim],) for dim in others}
    return chunks


def _cut(variable: xr.Variable, chunks: Mapping[Hashable, tuple[int, ...]]) -> xr.Variable:
    own = tuple(chunks.get(dim, -1) for dim in variable.dims)
    is_lazy = variable.chunks is not None
    return variable.copy(data=variable.data.rechunk(own) if is_lazy else da.from_array(variable.data, own, name=False))


def _without_row_numbers(table: Table) -> Table:
    """pandas' default index says nothing."""
    names = [name for name, title in table.index.items() if title is None and len(table.index) == 1]
    for name in names:
        variable = table.variables[name]
        if variable.dtype.kind == "i" and np.array_equal(variable.values, np.arange(variable.size)):
            return replace(table, variables={key: each for key, each in table.variables.items() if key != name})
    return table


def _require_storable(field: pa.Field) -> None:
    """Arrow has types that Parquet lacks, and the blocks of a CSV file are Parquet too."""
    try:
        pq.ParquetWriter(pa.BufferOutputStream(), pa.schema([field])).close()
    except pa.ArrowException:
        raise BigmixError(
            f"Parquet and CSV cannot hold {field.name!r}, which is of type {field.type}. Cast it to text, or drop it."
        ) from None


def _schema_of(columns: Mapping[str, TableColumn]) -> pa.Schema:
    """pandas reads whole numbers beside a gap as floats, which rounds them, unless its metadata says otherwise."""
    schema = pa.schema((title, column.type) for title, column in columns.items())
    for field in schema:
        if not pa.types.is_floating(field.type):
            _require_storable(field)
    nullable = {
        title: pd.array(np.empty(0, column.type.to_pandas_dtype()))
        for title, column in columns.items()
        if column.may_have_gaps
    }
    if not nullable:
        return schema
    return schema.with_metadata(pa.Schema.from_pandas(pd.DataFrame(nullable), preserve_index=False).metadata)


def plan_table(content: Content, stored_schema: pa.Schema | None = None) -> WritePlan:
    """A batch takes the columns and the types of `stored_schema`."""
    stored_columns = set(stored_schema.names if stored_schema else ())
    table = _without_row_numbers(Table.of(content.results, stored=stored_columns))
    columns = {str(name): TableColumn.of(name, variable) for name, variable in table.variables.items()}
    described = {str(name): (variable.dims, table.columns[name]) for name, variable in table.variables.items()}
    by_title = {title: columns[name] for name, (_, titles) in described.items() for title in titles}
    schema = stored_schema or _schema_of(by_title)
    source_types = {title: column.source_type for title, column in by_title.items()}

    variables = {name: column.variable for name, column in columns.items()}
    variables |= {name: each.transpose(*table.sizes) for name, each in content.for_summary.items()}
    chunks = _row_chunks(table)
    private = plan_zarr(Content(xr.Dataset(), private=content.private))
    lazy = {name: _cut(variable, chunks) for name, variable in variables.items()}
    root = {
        "attributes": json_safe(content.results.attrs),
        "sizes": {str(dim): size for dim, size in table.sizes.items()},
        "variables": [str(name) for name in content.results.data_vars if name in table.variables],
        "coordinates": [str(name) for name in content.results.coords if name in table.variables],
        "commit": 0,
    }
    eager = [each.values for _, each in sorted(variables.items()) if each.chunks is None]
    fingerprint, sources = identity(variables, eager, root, str(schema), private.fingerprint)
    parts = [
        Part(lazy, TableSink(schema, tuple(table.sizes), described, source_types), shared_chunks=chunks),
        *private.parts,
    ]
    return WritePlan(
        parts, private.files if content.private else {}, root, private.fingerprint and fingerprint, sources
    )
