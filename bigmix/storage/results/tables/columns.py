"""The Arrow type of each column of a stored table, and a block's values in that type."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from bigmix.data.frames import zone_of
from bigmix.data.tabular.forms import (
    Form,
    decimals_as_floats,
    decoded_type,
    is_bytes,
    is_number,
    is_period,
    is_text,
    is_uuid,
    stored,
    stored_type,
    to_cells,
)
from bigmix.data.tabular.pandas_frames import arrow_cells
from bigmix.data.tabular.table import column_type
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array
from bigmix.storage.results.zarr.extension import misfit


def _text_of(values: Array) -> Array:
    return np.array([None if pd.isna(value) is True else str(value) for value in values.ravel()], object)


def _inferred(values: Array) -> pa.Array | None:
    """Of objects that all have one of Arrow's types. Arrow would make floats of whole numbers beside fractions."""
    if pd.api.types.infer_dtype(values) in ("mixed-integer", "mixed-integer-float"):
        return None
    with suppress(pa.ArrowException, OverflowError, TypeError):
        return pa.array(values, from_pandas=True)
    return None


def _has_nanoseconds(variable: xr.Variable) -> bool:
    """This reads the times."""
    times = variable.data
    return bool(((times.astype(np.int64) % 1000 != 0) & ~da.isnull(times)).any()) if variable.size else False


def _type_of_times(variable: xr.Variable) -> pa.DataType:
    """Spark refuses nanoseconds, so they are for times that need them. Anything appended later fits microseconds."""
    is_fine = np.datetime_data(variable.dtype)[0] == "ns" and _has_nanoseconds(variable)
    unit = "ns" if is_fine else "us"
    return pa.timestamp(unit, zone_of(variable)) if variable.dtype.kind == "M" else pa.duration(unit)


def _own_type_of_times(variable: xr.Variable) -> pa.DataType | None:
    """None for other values."""
    is_time = variable.dtype.kind == "M"
    return pa.timestamp(np.datetime_data(variable.dtype)[0], zone_of(variable)) if is_time else None


def _type_of_values(name: Hashable, variable: xr.Variable) -> pa.DataType:
    dtype = variable.dtype
    if dtype.kind in "mM":
        return _type_of_times(variable)
    if dtype.kind in "biuf":
        return pa.from_numpy_dtype(dtype)
    if dtype.kind not in "OSTU":
        raise BigmixError(f"A table cannot hold {name!r}, which is of type {dtype}. Convert it, or drop it.")
    if dtype.kind != "O":
        return pa.binary() if dtype.kind == "S" else pa.string()
    first = np.ravel(variable.data.blocks[(0,) * variable.ndim].compute() if variable.chunks else variable.values)
    return pa.binary() if pd.api.types.infer_dtype(first) == "bytes" else pa.string()


def _written_type(kind: pa.DataType) -> pa.DataType:
    """Parquet keeps a dictionary only of text, and a later batch may have more words."""
    values = decoded_type(kind)
    if pa.types.is_dictionary(kind) and is_text(values):
        return pa.dictionary(pa.int32(), pa.string(), kind.ordered)
    if pa.types.is_null(values):  # It may be anything in a later batch, and text takes most.
        return pa.string()
    return values if isinstance(values, pa.BaseExtensionType) else stored_type(values)


@dataclass(frozen=True)
class TableColumn:
    """A variable on its way into a table."""

    variable: xr.Variable
    source_type: pa.DataType | None
    """The type that its values had as a table's column. Times always have one, which tells their zone."""
    type: pa.DataType
    may_have_gaps: bool = False
    """Of whole numbers: whether they have a gap, or came in a type of pandas that allows one."""

    @classmethod
    def of(cls, name: Hashable, variable: xr.Variable) -> "TableColumn":
        kind = column_type(variable).arrow
        came_as = column_type(variable).pandas or variable.dtype
        is_nullable = pd.api.types.is_extension_array_dtype(came_as) and pd.api.types.is_integer_dtype(came_as)
        is_pandas_own = not isinstance(variable.dtype, np.dtype) or variable.dtype == object
        if kind is None and is_pandas_own and variable.chunks is None and variable.ndim == 1:
            variable, kind = _from_pandas(variable)
        variable = variable.to_base_variable()

        # Parquet has no seconds, and nanoseconds are only for times that need them.
        changes_unit = variable.dtype.kind == "M" and np.datetime_data(variable.dtype)[0] in ("s", "ns")
        if kind is None or is_period(kind) or changes_unit:
            return cls(variable, _own_type_of_times(variable), _type_of_values(name, variable))
        may_have_gaps = pa.types.is_integer(decoded_type(kind)) and (variable.dtype == object or is_nullable)
        return cls(variable, kind, _written_type(kind), may_have_gaps)


def _from_pandas(variable: xr.Variable) -> tuple[xr.Variable, pa.DataType | None]:
    """An index, or objects. What has no one type in Arrow, such as calendar dates, becomes text."""
    column = pd.Series(variable.to_index()) if not isinstance(variable.dtype, np.dtype) else None
    objects = np.asarray(variable.data, object)
    if pd.api.types.infer_dtype(objects) in ("string", "bytes", "empty"):
        return xr.Variable(variable.dims, objects, fastpath=True), None
    cells = None if column is None else arrow_cells(column)
    cells = _inferred(objects) if cells is None else cells
    if cells is None:
        return xr.Variable(variable.dims, _text_of(objects), fastpath=True), None
    form = Form.of("", cells)
    return xr.Variable(variable.dims, form.exact(cells), form.attributes, fastpath=True), cells.type


def _plain_cells(values: Array) -> pa.Array:
    """NaN becomes null, which is what the sums and counts of other programs skip."""
    if values.dtype.kind == "f":
        gaps = np.isnan(values)
        return pa.array(values, mask=gaps if gaps.any() else None)
    if values.dtype.kind not in "OTU":
        return pa.array(values, from_pandas=True)
    cells = _inferred(values.astype(object))
    return pa.array(_text_of(values), pa.string()) if cells is None else cells


def _family(kind: pa.DataType) -> str:
    kind = stored_type(kind)
    if is_text(kind) or is_bytes(kind):
        return "text"
    if is_number(kind):
        return "number"
    if pa.types.is_time(kind):  # Arrow would cast a timestamp to it, and drop the date.
        return "time of day"
    if pa.types.is_temporal(kind):
        return "time"
    if pa.types.is_struct(kind):
        return "struct"
    if pa.types.is_map(kind):
        return "map"
    return "list" if pa.types.is_nested(kind) and hasattr(kind, "value_type") else "other"


def _parts_fit(cells: pa.Array, kind: pa.DataType) -> bool:
    """Of nested cells, within which Arrow's cast would drop fields, round numbers and parse text."""

    def fits(part: pa.Array, part_kind: pa.DataType) -> bool:
        return part.type == part_kind or _cast(part, part_kind) is not None

    family = _family(kind)
    if family == "struct":
        kinds = {field.name: field.type for field in kind}
        parts = zip(cells.type, cells.flatten(), strict=True)
        return all(field.name in kinds and fits(part, kinds[field.name]) for field, part in parts)
    if family == "map":
        return fits(cells.keys, kind.key_type) and fits(cells.items, kind.item_type)
    return family != "list" or fits(cells.flatten(), kind.value_type)


def _cast(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """None if a value would change."""
    if pa.types.is_dictionary(kind):
        words = _cast(cells, kind.value_type)
        return None if words is None else words.dictionary_encode().cast(kind)
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), kind)
    if is_text(kind) and (is_number(cells.type) or is_uuid(cells.type) or pa.types.is_time(cells.type)):
        return pa.array(_text_of(Form.of("", cells).exact(cells)), kind)  # Text loses nothing of them.
    if _family(cells.type) != _family(kind):
        return None
    # Arrow would take a local time for UTC.
    if getattr(kind, "tz", None) and not getattr(cells.type, "tz", None):
        return None
    if pa.types.is_decimal(cells.type) and pa.types.is_floating(kind):
        return decimals_as_floats(cells, kind)
    plain = stored(cells).combine_chunks()
    if not _parts_fit(plain, stored_type(kind)):
        return None
    result = plain.cast(kind)
    # Arrow does not mind what a cast to these loses.
    may_lose = kind in (pa.float16(), pa.float32(), pa.bool_()) or pa.types.is_date(kind) or pa.types.is_decimal(kind)
    return None if may_lose and not result.cast(cells.type).equals(cells) else result


def cells_for(field: pa.Field, values: Array, source_type: pa.DataType | None) -> pa.Array:
    """In the field's type, which for a batch is that of the stored result."""
    values = np.ascontiguousarray(values)
    cells = _plain_cells(values) if source_type is None else to_cells(values, source_type)
    if cells.type == field.type:
        return cells
    with suppress(pa.ArrowException):
        if (result := _cast(cells, field.type)) is not None:
            return result
    raise misfit(field.name, field.type, cells.type, is_text=is_text(decoded_type(cells.type)))
