"""A table's columns in the types that Zarr and NetCDF have: numbers where those are exact, or else text.

The functions that convert a lazy column's blocks are part of its Dask name, and so of a result's fingerprint. Moving
or renaming one makes a rerun refuse the result that an earlier version stored.
"""

import warnings
from decimal import Decimal
from enum import IntEnum
from functools import partial

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from bigmix.data.tabular.forms import (
    ColumnForm,
    is_bytes,
    is_list_of_numbers,
    is_number,
    is_text,
    is_uuid,
    list_lengths,
    stored_type,
    to_cells,
)
from bigmix.data.tabular.table import column_type
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array
from bigmix.schema import BYTES, NUMBERS, TIME_ZONE

_BYTES_LITERALS = ("b'", 'b"')


def without_objects(name: str, variable: xr.Variable) -> xr.Variable:
    """Convert a table's column of Python objects. Any other variable stays as it is, and so does text."""
    arrow_type = column_type(variable).arrow
    if arrow_type is None or variable.dtype != object or variable.ndim != 1:
        return variable

    cell_type = stored_type(arrow_type)
    if is_text(cell_type) or is_uuid(arrow_type):
        return variable
    if is_number(cell_type):
        return _column_of_numbers(variable)
    if is_list_of_numbers(cell_type) and pa.types.is_floating(cell_type.value_type):
        return _matrix_of_lists(name, arrow_type, variable)

    _as_text(name, arrow_type, np.empty(0, object))  # A type with no text is refused now, before the work starts.
    text = _converted(variable, partial(_as_text, name, arrow_type), object)
    if is_bytes(cell_type):
        text.attrs[BYTES] = 1
    return text


def _converted(variable: xr.Variable, convert: partial, dtype: type) -> xr.Variable:
    if isinstance(variable.data, da.Array):
        values = variable.data.map_blocks(convert, meta=np.empty(0, dtype))
    else:
        values = convert(variable.data)
    attributes = {key: value for key, value in variable.attrs.items() if key != NUMBERS}
    return xr.Variable(variable.dims, values, attributes, fastpath=True)


# Numbers


class _Holder(IntEnum):
    """The types that can hold some numbers exactly, as bits. Those of a column's blocks combine by bitwise `and`."""

    TEXT = 0
    INTEGER = 1
    FLOAT = 2
    EITHER = 3


def _holder_of(number: int | Decimal | None) -> _Holder:
    """Tell which of int64 and float64 hold a number exactly. If neither does, it needs text."""
    if number is None:
        return _Holder.FLOAT  # A gap becomes NaN.
    is_spelled_as_real = isinstance(number, Decimal) and number.as_tuple().exponent != 0
    if is_spelled_as_real:
        survives_as_float = Decimal(repr(float(number))) == number
        return _Holder.FLOAT if survives_as_float else _Holder.TEXT
    if -(2**53) <= number <= 2**53:
        return _Holder.EITHER
    if -(2**63) <= number < 2**63:
        return _Holder.INTEGER
    return _Holder.TEXT


def _holder_of_block(numbers: Array) -> Array:
    """Give the holder of all the numbers, in an array of length one."""
    holders = np.array([_holder_of(number) for number in set(numbers.ravel().tolist())], np.int8)
    return np.bitwise_and.reduce(holders, initial=_Holder.EITHER, keepdims=True)


def _column_of_numbers(variable: xr.Variable) -> xr.Variable:
    """Convert a column of Python's numbers to the first of int64, float64 and text that holds them all exactly.

    A lazy column is read to find that type. Text is marked as numbers, so that it can still be a feature.
    """
    if variable.chunks:
        holders = variable.data.map_blocks(_holder_of_block, chunks=(1,), dtype=np.int8)
    else:
        holders = _holder_of_block(variable.data)
    holder = np.bitwise_and.reduce(np.asarray(holders))

    if holder == _Holder.TEXT:
        text = _converted(variable, partial(_digits), object)
        text.attrs[NUMBERS] = 1
        return text
    dtype = np.int64 if holder & _Holder.INTEGER else np.float64
    return _converted(variable, partial(_as_numbers, dtype), dtype)


def _as_numbers(dtype: type, numbers: Array) -> Array:
    return np.where(pd.isna(numbers), np.nan, numbers).astype(dtype)


def _digits(numbers: Array) -> Array:
    return np.array([None if number is None else str(number) for number in numbers], object)


# Lists of real numbers


def _matrix_of_lists(name: str, arrow_type: pa.DataType, variable: xr.Variable) -> xr.Variable:
    """Read a column of lists to find the longest, and make each a row with NaN after its end."""
    lists = variable.data if variable.chunks else da.from_array(variable.data, -1, name=False)
    longest_by_block = [dask.delayed(_longest)(arrow_type, block) for block in lists.to_delayed()]
    width = max(dask.compute(*longest_by_block))

    pad = partial(_padded, ColumnForm(name, arrow_type, width=width))
    meta = pad(np.empty(0, object))[:, :0]
    matrix = lists.map_blocks(pad, new_axis=1, chunks=(*lists.chunks, (width,)), meta=meta)
    return xr.Variable([*variable.dims, f"{name}_item"], matrix if variable.chunks else matrix.compute())


def _longest(arrow_type: pa.DataType, lists: Array) -> int:
    return int(list_lengths(to_cells(lists, arrow_type)).max(initial=1))


def _padded(form: ColumnForm, lists: Array) -> Array:
    return form.numbers(to_cells(lists, form.type))


# Text and bytes


def _as_text(name: str, arrow_type: pa.DataType, values: Array) -> Array:
    if is_bytes(stored_type(arrow_type)):
        return np.array([None if cell is None else bytes_as_text(cell) for cell in values], object)
    try:
        return to_cells(values, arrow_type).cast(pa.string()).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        raise BigmixError(
            f"Zarr and NetCDF cannot hold {name!r}, which is of type {arrow_type}. Write to Parquet, or drop it."
        ) from None


def bytes_as_text(value: bytes) -> str:
    """Spell bytes as text from which they can be recovered.

    UTF-8 is decoded, unless it is empty or would look like a Python literal. All other bytes become such a literal.
    """
    try:
        text = value.decode()
    except UnicodeDecodeError:
        return str(value)
    is_ambiguous = not text or text.startswith(_BYTES_LITERALS)
    return str(value) if is_ambiguous else text


def spelled_as_bytes(texts: Array) -> Array:
    """Turn what `bytes_as_text` gave into Python literals. That is the form of bytes as ids, and in older stores."""
    return np.array([_as_bytes_literal(text) for text in texts.tolist()], texts.dtype)


def _as_bytes_literal(text: str | None) -> str | None:
    if not text or text.startswith(_BYTES_LITERALS):
        return text
    return str(text.encode())


def require_distinct_as_text(name: str, variable: xr.Variable) -> None:
    """Refuse ids such as 1 beside "1". Files hold ids of several types as text, in which those would be one."""
    if variable.chunks:
        return
    if isinstance(variable.dtype, pd.CategoricalDtype):
        ids = np.asarray(variable.dtype.categories).ravel()
    elif variable.dtype == object and isinstance(variable, xr.IndexVariable):
        ids = variable.to_index().to_numpy(object)  # For a level of zoned times or periods, `values` warns.
    elif variable.dtype == object:
        ids = np.asarray(variable.values).ravel()
    else:
        return
    if not pd.api.types.infer_dtype(ids).startswith("mixed"):
        return

    words = {value for value in ids if isinstance(value, str)}
    doubles = [value for value in ids[~pd.isna(ids)] if not isinstance(value, str) and str(value) in words]
    if doubles:
        raise BigmixError(
            f"{name!r} has both {doubles[0]!r} and {str(doubles[0])!r}, which would become one id in a file. "
            "Give all its values one type, and rename those that are different ids."
        )


# Times


def with_readable_times(variable: xr.Variable) -> xr.Variable:
    """Turn a column of dates into text if xarray could not open it, as with 9999-12-31 beside a gap."""
    is_column = variable.ndim == 1 and (variable.chunks is None or column_type(variable).arrow is not None)
    if not is_column or variable.dtype.kind != "M":
        return variable
    unit, _ = np.datetime_data(variable.dtype)
    if unit == "ns":  # xarray opens whatever nanoseconds reach.
        return variable

    if variable.chunks:
        extremes_by_block = [dask.delayed(_extremes)(block) for block in variable.data.to_delayed()]
        times = np.concatenate(dask.compute(*extremes_by_block))
    else:
        times = np.asarray(variable.data)
    return variable if _xarray_can_read(_extremes(times)) else times_as_text(variable)


def times_as_text(variable: xr.Variable) -> xr.Variable:
    return _converted(variable, partial(_as_iso_text, TIME_ZONE in variable.attrs), object)


def _as_iso_text(is_utc: bool, times: Array) -> Array:
    text = np.datetime_as_string(times, timezone="UTC" if is_utc else "naive")
    return np.where(np.isnat(times), "", text).astype(object)


def _extremes(times: Array) -> Array:
    """Give the earliest time, the latest, and a gap if there is one."""
    is_gap = np.isnat(times)
    present = times[~is_gap]
    ends = present[[present.argmin(), present.argmax()]] if len(present) else present
    return np.concatenate([ends, times[is_gap][:1]])


def _xarray_can_read(times: Array) -> bool:
    """Try to decode the times as xarray does by default."""
    attributes = {"units": "microseconds since 1970-01-01", "calendar": "proleptic_gregorian"}
    numbers = xr.Variable("row", times.astype("M8[us]").view(np.int64), attributes)
    try:
        with warnings.catch_warnings(action="ignore"):
            xr.coders.CFDatetimeCoder().decode(numbers).load()
    except (OverflowError, TypeError, ValueError):
        return False
    return True
