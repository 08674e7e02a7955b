"""Arrow's tables as Datasets along `row`: what Parquet and text have in common."""

from collections.abc import Mapping, Sequence
from typing import Any

import xarray as xr

from bigmix.errors import import_extra
from bigmix.kernels.memory import Array
from bigmix.schema import FAULT

ROW = "row"


def arrow() -> tuple[Any, Any]:
    return tuple(import_extra(name, "tables", "Reading tables") for name in ("pyarrow", "pyarrow.compute"))  # type: ignore[return-value]


def row_dim(names: Sequence[str]) -> str:
    return next(dim for dim in (ROW + "_" * n for n in range(len(names) + 1)) if dim not in names)


def to_numpy(column: Any) -> Array:
    """Missing numbers become NaN, and times with a zone become UTC."""
    pa, _ = arrow()
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_decimal(column.type) or (pa.types.is_boolean(column.type) and column.null_count):
        column = column.cast(pa.float64())
    elif pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("us"))
    return column.to_numpy(zero_copy_only=False)


def dataset_of(batches: Any, faults: Mapping[str, str | None]) -> xr.Dataset:
    """A column's fault is kept with it, and matters only if it is used."""
    table = arrow()[0].Table.from_batches(batches)
    dim, attrs = row_dim(table.column_names), {name: {FAULT: fault} for name, fault in faults.items() if fault}
    return xr.Dataset({name: (dim, to_numpy(table[name]), attrs.get(name)) for name in table.column_names})
