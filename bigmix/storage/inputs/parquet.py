"""Parquet files as Datasets along `row`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.base import tokenize
from dask.task_spec import Task

from bigmix.errors import BigmixError, import_extra, listing
from bigmix.kernels.memory import Array
from bigmix.labelled.frames import as_times, padded_lists, table_variables
from bigmix.storage.inputs.tables import arrow, row_dim, to_numpy
from bigmix.storage.location import Location

_UNNAMED = ("__index_level_", "__null_dask_index__")
# A Parquet table of up to this many cells is read into memory, where its rows may come in any order.
_CELLS_IN_MEMORY = 8_000_000

InUse = Callable[[list[str]], list[str]]
"""Picks among the names of a table's columns."""


def parquet() -> Any:
    return import_extra("pyarrow.parquet", "tables", "Reading Parquet")


@dataclass(frozen=True)
class _RowGroup:
    file: Location
    number: int
    metadata: Any

    def has_nulls(self, name: str) -> bool:
        columns = (self.metadata.column(i) for i in range(self.metadata.num_columns))
        statistics = next(column.statistics for column in columns if column.path_in_schema == name)
        return statistics is None or not statistics.has_null_count or statistics.null_count > 0


def _cells(file: Location, number: int, name: str) -> Any:
    with file.open() as stream:
        opened = parquet().ParquetFile(stream)
        if opened.schema_arrow.field(name).type in ("string", "large_string"):
            opened = parquet().ParquetFile(stream, metadata=opened.metadata, read_dictionary=[name])
        return opened.read_row_group(number, [name], use_threads=False)[name]


def _lengths(lists: Any) -> Array:
    return arrow()[1].list_value_length(lists).fill_null(0).to_numpy()


def _read_group(file: Location, number: int, name: str, dtype: np.dtype, *width: int) -> Array:
    column = _cells(file, number, name)
    if dtype.kind == "O" and arrow()[0].types.is_dictionary(column.type):  # Each distinct id becomes an object once.
        column = column.combine_chunks()
        positions = column.indices.cast("int32").fill_null(-1).to_numpy()
        return np.append(to_numpy(column.dictionary), np.array([None]))[positions]
    values = (
        padded_lists(_lengths(column), to_numpy(arrow()[1].list_flatten(column)), *width) if width else to_numpy(column)
    )
    return values.astype(dtype, copy=False)


def _lazy_column(groups: Sequence[_RowGroup], field: Any) -> da.Array:
    """Lists of numbers become a matrix. Unless their length is fixed, they are read here to find the longest."""
    pa, kind, width = arrow()[0], field.type, []
    if (
        pa.types.is_nested(kind)
        and (inner := getattr(kind, "value_type", None))
        and (pa.types.is_floating(inner) or pa.types.is_integer(inner))
    ):
        most = getattr(kind, "list_size", 0) or max(
            _lengths(_cells(g.file, g.number, field.name)).max() for g in groups
        )
        kind, width = pa.float32() if inner == pa.float32() else pa.float64(), [max(int(most), 1)]
    dtype = to_numpy(pa.array([], kind)).dtype
    if dtype.kind in "biu" and any(group.has_nulls(field.name) for group in groups):
        dtype = np.dtype(np.float64)
    name = f"parquet-{tokenize([(group.file.url, group.number) for group in groups], field.name)}"
    keys = [(name, i, *[0] * len(width)) for i in range(len(groups))]
    graph = {
        key: Task(key, _read_group, each.file, each.number, field.name, dtype, *width)
        for key, each in zip(keys, groups, strict=True)
    }
    chunks = (tuple(group.metadata.num_rows for group in groups), *((n,) for n in width))
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def _partitions(groups: Sequence[_RowGroup]) -> dict[str, da.Array]:
    """The columns that Hive's layout keeps in the names of folders."""
    folders = [dict(re.findall(r"/([^/=]+)=([^/]*)(?=/)", group.file.url)) for group in groups]
    table = pd.DataFrame(folders).map(unquote, na_action="ignore").replace("__HIVE_DEFAULT_PARTITION__", None)
    columns = {}
    for name, column in table.items():
        is_whole = column.dropna().str.fullmatch(r"-?(0|[1-9]\d{0,17})").all()
        values = pd.to_numeric(column).to_numpy() if is_whole else column.to_numpy(object, na_value=None)
        parts = [np.broadcast_to(values[i : i + 1], group.metadata.num_rows) for i, group in enumerate(groups)]
        name = unquote(str(name))
        token = f"partition-{tokenize(values.tolist(), [len(part) for part in parts])}"
        graph = {(token, i): part for i, part in enumerate(parts)}
        columns[name] = da.Array(graph, token, (tuple(map(len, parts)),), meta=values[:0])
    return columns


def _period_starts(ordinals: Array, frequency: str) -> Any:
    return as_times(pd.PeriodIndex.from_ordinals(ordinals, freq=frequency))


def _indexes(columns: dict[str, da.Array], described: dict[str, Any]) -> dict[str, tuple[str, da.Array]]:
    """Take pandas' index out of `columns`, by its stored name. One with no name is kept only if it holds times."""
    types = {each["field_name"]: each["numpy_type"] for each in described.get("columns", ())}
    found: dict[str, tuple[str, da.Array]] = {}
    for stored in (name for name in described.get("index_columns", ()) if isinstance(name, str) and name in columns):
        values, name = columns.pop(stored), stored
        if period := re.fullmatch(r"period\[(.*)\]", types.get(stored, "")):
            values = values.map_blocks(_period_starts, period[1], meta=_period_starts(np.empty(0, int), period[1]))
        if stored.startswith(_UNNAMED):
            name = "index" if "index" not in {*columns, *dict(found.values())} else stored.strip("_")
        if name == stored or values.dtype.kind in "mM":
            found[stored] = name, values
    return found


def open_parquet(files: Sequence[Location], in_use: InUse = list, *, lazily: bool = False) -> xr.Dataset:
    """Of a small table, the columns that are `in_use` are read now. No other is, unless it is computed."""
    groups: list[_RowGroup] = []
    fields: dict[str, Any] = {}
    for file in files:
        with file.open() as stream:
            opened = parquet().ParquetFile(stream)
        groups += [_RowGroup(file, i, opened.metadata.row_group(i)) for i in range(opened.num_row_groups)]
        # pandas stores an index of plain numbers in some files and not in others.
        own = {
            field.name: field
            for field in opened.schema_arrow
            if not (field.name.startswith(_UNNAMED) and field.type == "int64" and not field.metadata)
        }
        if fields and own.keys() != fields.keys():
            raise BigmixError(
                f"{file} has the columns {listing(list(own))}, but {files[0]} has {listing(list(fields))}."
            )
        both = [arrow()[0].schema(each.values()) for each in (fields or own, own)]
        fields = {field.name: field for field in arrow()[0].unify_schemas(both, promote_options="permissive")}
    if not (groups := [group for group in groups if group.metadata.num_rows]):
        raise BigmixError(f"{files[0]} has no rows.")
    partitions = {name: each for name, each in _partitions(groups).items() if name not in fields and len(files) > 1}
    wanted = {*in_use([*fields, *partitions])}
    # Finding the width of a column of lists would read it.
    fields = {
        name: field for name, field in fields.items() if name in wanted or not arrow()[0].types.is_nested(field.type)
    }
    columns = {name: _lazy_column(groups, field) for name, field in fields.items()}
    zones = {name: getattr(field.type, "tz", None) for name, field in fields.items()}
    indexes = _indexes(columns, opened.schema_arrow.pandas_metadata or {})
    zones |= {name: zones[stored] for stored, (name, _) in indexes.items()}
    coords = partitions | dict(indexes.values())
    dim = row_dim([*columns, *coords])
    dataset = xr.Dataset(table_variables(dim, columns, zones), table_variables(dim, coords, zones))
    if lazily or sum(variable.size for variable in dataset.variables.values()) > _CELLS_IN_MEMORY:
        return dataset
    for name in wanted & columns.keys() | coords.keys():
        dataset.variables[name].load(scheduler="synchronous")
    return dataset
