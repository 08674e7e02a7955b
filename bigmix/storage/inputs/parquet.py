"""Parquet and CSV files as Datasets along `row`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from bigmix import limits
from bigmix.errors import BigmixError, import_extra, listing
from bigmix.kernels.memory import Array
from bigmix.schema import FAULT
from bigmix.storage.inputs.csv_columns import CsvOptions, arrow
from bigmix.storage.inputs.csv_files import CsvTable
from bigmix.storage.location import Location

ROW = "row"
# A Parquet table of up to this many cells is read into memory, where its rows may come in any order.
_CELLS_IN_MEMORY = 8_000_000


def parquet() -> Any:
    return import_extra("pyarrow.parquet", "tables", "Reading Parquet")


def row_dim(names: Sequence[str]) -> str:
    return next(dim for dim in (ROW + "_" * n for n in range(len(names) + 1)) if dim not in names)


def _to_numpy(column: Any) -> Array:
    """Missing numbers become NaN, and times with a zone become UTC."""
    pa, _ = arrow()
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_decimal(column.type) or (pa.types.is_boolean(column.type) and column.null_count):
        column = column.cast(pa.float64())
    elif pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("us"))
    return column.to_numpy(zero_copy_only=False)


def _dataset(columns: dict[str, Any]) -> xr.Dataset:
    return xr.Dataset({name: (row_dim(list(columns)), values) for name, values in columns.items()})


def read_csv(files: Sequence[Location], options: CsvOptions) -> xr.Dataset:
    limits.CSV_BYTES.require(sum(file.fs.size(file.url) for file in files))
    table = CsvTable(files, options)
    whole = arrow()[0].Table.from_batches(table.batches())
    dataset = _dataset({name: _to_numpy(whole[name]) for name in whole.column_names})
    for column in table.columns:
        if column.fault:  # It matters only if the column is used.
            dataset[column.name].attrs[FAULT] = column.fault
    return dataset


@dataclass(frozen=True)
class RowGroup:
    file: Location
    number: int
    metadata: Any

    def has_nulls(self, name: str) -> bool:
        columns = (self.metadata.column(i) for i in range(self.metadata.num_columns))
        statistics = next(column.statistics for column in columns if column.path_in_schema == name)
        return statistics is None or not statistics.has_null_count or statistics.null_count > 0


def _read_group(file: Location, number: int, name: str, dtype: np.dtype) -> Array:
    with file.fs.open(file.url, "rb") as stream:
        column = parquet().ParquetFile(stream).read_row_group(number, [name], use_threads=False)[name]
    return _to_numpy(column).astype(dtype, copy=False)


def _lazy_column(groups: Sequence[RowGroup], field: Any) -> da.Array:
    dtype = _to_numpy(arrow()[0].array([], field.type)).dtype
    if dtype.kind in "biu" and any(group.has_nulls(field.name) for group in groups):
        dtype = np.dtype(np.float64)
    name = f"parquet-{tokenize([(group.file.url, group.number) for group in groups], field.name)}"
    graph = {
        (name, i): Task((name, i), _read_group, each.file, each.number, field.name, dtype)
        for i, each in enumerate(groups)
    }
    return da.Array(graph, name, (tuple(group.metadata.num_rows for group in groups),), meta=np.empty(0, dtype))


def open_parquet(files: Sequence[Location], *, lazily: bool = False) -> xr.Dataset:
    groups: list[RowGroup] = []
    fields: dict[str, Any] = {}
    for file in files:
        with file.fs.open(file.url, "rb") as stream:
            opened = parquet().ParquetFile(stream)
        groups += [RowGroup(file, i, opened.metadata.row_group(i)) for i in range(opened.num_row_groups)]
        own = {field.name: field for field in opened.schema_arrow if not field.name.startswith("__index_level_")}
        if fields and own.keys() != fields.keys():
            raise BigmixError(
                f"{file} has the columns {listing(list(own))}, but {files[0]} has {listing(list(fields))}."
            )
        both = [arrow()[0].schema(each.values()) for each in (fields or own, own)]
        fields = {field.name: field for field in arrow()[0].unify_schemas(both, promote_options="permissive")}
    if not any(group.metadata.num_rows for group in groups):
        raise BigmixError(f"{files[0]} has no rows.")
    dataset = _dataset(
        {name: _lazy_column([g for g in groups if g.metadata.num_rows], field) for name, field in fields.items()}
    )
    indexes = (opened.schema_arrow.pandas_metadata or {}).get("index_columns", ())
    dataset = dataset.set_coords([name for name in indexes if isinstance(name, str) and name in dataset])
    is_small = not lazily and sum(variable.size for variable in dataset.variables.values()) <= _CELLS_IN_MEMORY
    return dataset.load(scheduler="synchronous") if is_small else dataset
