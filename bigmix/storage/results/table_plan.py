"""What a Dataset will be as a table, and the tasks that store its blocks of rows as Parquet."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array
from bigmix.labelled.frames import zone_of
from bigmix.labelled.tables import Table, flat_columns
from bigmix.storage.inputs.parquet import parquet
from bigmix.storage.inputs.tables import arrow
from bigmix.storage.location import Location
from bigmix.storage.results.encoding import json_safe, plain
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.plan import Content, Part, Unit, WritePlan, identity
from bigmix.storage.results.zarr_extension import misfit
from bigmix.storage.results.zarr_plan import plan_zarr

_MOST_CELLS = 2**23
"""Of a block that is cut or joined here."""
_SUFFIX = ".rows"
"""Not .parquet, so that no reader takes a block for a part of the result."""


def parquet_options(schema: Any) -> dict[str, Any]:
    """Real numbers hardly repeat or compress, and trying would take most of the time."""
    others = [field.name for field in schema if not arrow()[0].types.is_floating(field.type)]
    return {"use_dictionary": others, "compression": dict.fromkeys(others, "snappy")}


def blocks_in(ledger: Ledger) -> list[Location]:
    return [ledger.folder / name for name in ledger.folder.names() if name.endswith(_SUFFIX)]


def read_blocks(ledger: Ledger, columns: list[str] | None = None) -> Iterator[Any]:
    pa, _ = arrow()
    return (parquet().ParquetFile(pa.BufferReader(file.read())).read(columns) for file in blocks_in(ledger))


def _to_arrow(values: Array, field: Any) -> Any:
    """NaN becomes null, which is what the sums and counts of other programs skip."""
    pa, _ = arrow()
    values = values.astype(object) if values.dtype.kind in "TU" else np.ascontiguousarray(values)
    try:
        if values.dtype.kind == "f":
            column = pa.array(values, mask=gaps if (gaps := np.isnan(values)).any() else None)
        else:
            column = pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # Calendar dates, or objects of several types.
        column = pa.array([None if pd.isna(value) is True else str(value) for value in values], pa.string())
    try:
        kinds = [(pa.types.is_string(each), pa.types.is_temporal(each)) for each in (column.type, field.type)]
        if column.null_count == len(column):
            return pa.nulls(len(column), field.type)
        if kinds[0] == kinds[1]:
            result = column.cast(field.type)
            # Arrow does not mind what a cast to these loses.
            if field.type not in (pa.float32(), pa.bool_()) or result.cast(column.type).equals(column):
                return result
    except pa.ArrowException:
        pass
    raise misfit(field.name, field.type, column.type)


@dataclass(frozen=True)
class TableSink:
    schema: Any
    rows: tuple[Hashable, ...]
    """The dimensions of the rows."""
    variables: Mapping[str, tuple[tuple[Hashable, ...], list[str]]]
    """The dimensions and the columns of each."""

    def __call__(self, ledger: Ledger, unit: Unit, values: Mapping[str, Array]) -> None:
        pa, sizes, columns = arrow()[0], dict.fromkeys(self.rows, 0), dict[str, Array]()
        for name, (dims, _) in self.variables.items():
            sizes |= {dim: size for dim, size in zip(dims, np.shape(values[name]), strict=True) if dim in sizes}
        for name, (dims, titles) in self.variables.items():
            columns |= dict(zip(titles, flat_columns(np.asarray(values[name]), dims, sizes), strict=True))
        table = pa.table([_to_arrow(columns[field.name], field) for field in self.schema], schema=self.schema)
        with (ledger.folder / f"{unit.number:06}{_SUFFIX}").drafting() as path:
            parquet().write_table(table, path, **parquet_options(self.schema))


def _in_numpy(variable: xr.Variable) -> xr.Variable:
    """With pandas' own types, such as periods and categories, as times, numbers or text."""
    is_numpys = isinstance(variable.dtype, np.dtype)
    if variable.chunks is None and variable.ndim == 1 and (not is_numpys or variable.dtype == object):
        if pd.api.types.infer_dtype(values := np.asarray(variable.data, object)) in ("string", "bytes", "empty"):
            return xr.Variable(variable.dims, values)
        found = plain(variable.to_index(), variable).to_base_variable()
        return (
            found.copy(data=np.where(pd.isna(values), np.array(None), found.values)) if found.dtype == object else found
        )
    return variable.to_base_variable()


def _arrow_type(name: Hashable, variable: xr.Variable) -> Any:
    pa, dtype = arrow()[0], variable.dtype
    if dtype.kind in "mM":  # Fine enough for whatever is appended later.
        unit = "ns" if np.datetime_data(dtype)[0] == "ns" else "us"
        return pa.timestamp(unit, zone_of(variable)) if dtype.kind == "M" else pa.duration(unit)
    if dtype.kind in "biuf":
        return pa.from_numpy_dtype(dtype)
    if dtype.kind not in "OSTU":
        raise BigmixError(f"A table cannot hold {name!r}, which is of type {dtype}. Convert it, or drop it.")
    first = np.ravel(variable.data.blocks[(0,) * variable.ndim].compute() if variable.chunks else variable.values)
    return pa.binary() if dtype.kind == "S" or pd.api.types.infer_dtype(first) == "bytes" else pa.string()


def _row_chunks(table: Table) -> dict[Hashable, tuple[int, ...]]:
    """Those of the largest lazy variable. A grid's are joined where that is cheap, which keeps its rows in order."""
    n_columns, shape = sum(map(len, table.columns.values())), tuple(table.sizes.values())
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


def plan_table(content: Content, stored_schema: Any = None) -> WritePlan:
    """A batch takes the columns and the types of `stored_schema`."""
    stored_columns = set(stored_schema.names if stored_schema else ())
    table, pa = _without_row_numbers(Table.of(content.results, stored=stored_columns)), arrow()[0]
    variables = {str(name): _in_numpy(variable) for name, variable in table.variables.items()}
    described = {str(name): (variable.dims, table.columns[name]) for name, variable in table.variables.items()}
    types = {name: _arrow_type(name, variable) for name, variable in variables.items()}
    schema = stored_schema or pa.schema((title, types[n]) for n, (_, titles) in described.items() for title in titles)
    variables |= {name: each.transpose(*table.sizes) for name, each in content.for_summary.items()}
    chunks, private = _row_chunks(table), plan_zarr(Content(xr.Dataset(), private=content.private))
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
    parts = [Part(lazy, TableSink(schema, tuple(table.sizes), described), shared_chunks=chunks), *private.parts]
    return WritePlan(
        parts, private.files if content.private else {}, root, private.fingerprint and fingerprint, sources
    )
