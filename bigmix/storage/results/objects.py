"""A table's columns in the types that Zarr and NetCDF have: numbers where those are exact, or else text."""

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
    Form,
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


class _Holder(IntEnum):
    """What can hold some numbers exactly. The flags of a column's parts combine by `and`."""

    TEXT = 0
    INTEGER = 1
    FLOAT = 2
    EITHER = 3


def _holder_of(number: int | Decimal | None) -> int:
    if number is None:
        return _Holder.FLOAT
    if isinstance(number, Decimal) and number.as_tuple().exponent != 0:
        return _Holder.FLOAT if Decimal(repr(float(number))) == number else _Holder.TEXT
    if -(2**53) <= number <= 2**53:
        return _Holder.EITHER
    return _Holder.INTEGER if -(2**63) <= number < 2**63 else _Holder.TEXT


def _holder_of_all(numbers: Array) -> Array:
    holders = np.array([_holder_of(number) for number in set(numbers.ravel().tolist())], np.int8)
    return np.bitwise_and.reduce(holders, initial=_Holder.EITHER, keepdims=True)


def _as_numbers(dtype: type, numbers: Array) -> Array:
    return np.where(pd.isna(numbers), np.nan, numbers).astype(dtype)


def _digits(numbers: Array) -> Array:
    return np.array([None if number is None else str(number) for number in numbers], object)


def _as_text(name: str, kind: pa.DataType, values: Array) -> Array:
    if is_bytes(stored_type(kind)):
        return np.array([cell if cell is None else bytes_as_text(cell) for cell in values], object)
    try:
        return to_cells(values, kind).cast(pa.string()).to_numpy(zero_copy_only=False)
    except pa.ArrowException:
        raise BigmixError(
            f"Zarr and NetCDF cannot hold {name!r}, which is of type {kind}. Write to Parquet, or drop it."
        ) from None


def bytes_as_text(value: bytes) -> str:
    """They are spelled as Python spells them if they are no UTF-8, or would look like such or like a gap."""
    try:
        return str(value) if not value or value.startswith((b"b'", b'b"')) else value.decode()
    except UnicodeDecodeError:
        return str(value)


def spelled_as_bytes(texts: Array) -> Array:
    """Text that `bytes_as_text` gave, as Python spells its bytes. That is their form as ids, and in older stores."""
    spelled = [text if not text or text.startswith(("b'", 'b"')) else str(text.encode()) for text in texts.tolist()]
    return np.array(spelled, texts.dtype)


def _converted(variable: xr.Variable, convert: partial, dtype: type) -> xr.Variable:
    values = variable.data
    values = values.map_blocks(convert, meta=np.empty(0, dtype)) if isinstance(values, da.Array) else convert(values)
    attrs = {key: value for key, value in variable.attrs.items() if key != NUMBERS}
    return xr.Variable(variable.dims, values, attrs, fastpath=True)


def _of_numbers(variable: xr.Variable) -> xr.Variable:
    """This reads them. As text they are marked, so that they can still be features."""
    values = variable.data
    holders = (
        values.map_blocks(_holder_of_all, chunks=(1,), dtype=np.int8) if variable.chunks else _holder_of_all(values)
    )
    holder = np.bitwise_and.reduce(np.asarray(holders))
    if holder != _Holder.TEXT:
        dtype = np.int64 if holder & _Holder.INTEGER else np.float64
        return _converted(variable, partial(_as_numbers, dtype), dtype)
    text = _converted(variable, partial(_digits), object)
    text.attrs[NUMBERS] = 1
    return text


def _as_iso_text(is_utc: bool, times: Array) -> Array:
    text = np.datetime_as_string(times, timezone="UTC" if is_utc else "naive")
    return np.where(np.isnat(times), "", text).astype(object)


def _are_readable(times: Array) -> bool:
    """By xarray, with its defaults."""
    encoding = {"units": "microseconds since 1970-01-01", "calendar": "proleptic_gregorian"}
    numbers = xr.Variable("row", times.astype("M8[us]").view(np.int64), encoding)
    try:
        with warnings.catch_warnings(action="ignore"):
            xr.coders.CFDatetimeCoder().decode(numbers).load()
    except (OverflowError, TypeError, ValueError):
        return False
    return True


def _extremes(times: Array) -> Array:
    """The first, the last, and a gap if there is one."""
    present = times[~np.isnat(times)]
    ends = present[[present.argmin(), present.argmax()]] if len(present) else present
    return np.concatenate([ends, times[np.isnat(times)][:1]])


def with_readable_times(variable: xr.Variable) -> xr.Variable:
    """xarray cannot open some dates that nanoseconds do not reach, as 9999-12-31 beside a gap. They become text."""
    is_column = variable.ndim == 1 and (variable.chunks is None or column_type(variable).arrow is not None)
    if not is_column or variable.dtype.kind != "M" or np.datetime_data(variable.dtype)[0] == "ns":
        return variable
    times = variable.data
    if variable.chunks:
        times = np.concatenate(dask.compute(*map(dask.delayed(_extremes), times.to_delayed())))
    if _are_readable(_extremes(np.asarray(times))):
        return variable
    return times_as_text(variable)


def times_as_text(variable: xr.Variable) -> xr.Variable:
    return _converted(variable, partial(_as_iso_text, TIME_ZONE in variable.attrs), object)


def _longest(kind: pa.DataType, lists: Array) -> int:
    return int(list_lengths(to_cells(lists, kind)).max(initial=1))


def _padded(form: Form, lists: Array) -> Array:
    return form.numbers(to_cells(lists, form.type))


def _of_lists(name: str, kind: pa.DataType, variable: xr.Variable) -> xr.Variable:
    """Of real numbers, as a matrix with NaN after each one's end. This reads them."""
    lists = variable.data if variable.chunks else da.from_array(variable.data, -1, name=False)
    width = max(dask.compute(*(dask.delayed(_longest)(kind, block) for block in lists.to_delayed())))
    pad = partial(_padded, Form(name, kind, width=width))
    matrix = lists.map_blocks(pad, new_axis=1, chunks=(*lists.chunks, (width,)), meta=pad(np.empty(0, object))[:, :0])
    return xr.Variable([*variable.dims, f"{name}_item"], matrix if variable.chunks else matrix.compute())


def without_objects(name: str, variable: xr.Variable) -> xr.Variable:
    """Of a table's column. Any other variable stays as it is, and so does text."""
    kind = column_type(variable).arrow
    if kind is None or variable.dtype != object or variable.ndim != 1:
        return variable
    if is_text(stored_type(kind)) or is_uuid(kind):
        return variable
    if is_number(stored_type(kind)):
        return _of_numbers(variable)
    if is_list_of_numbers(stored_type(kind)) and pa.types.is_floating(stored_type(kind).value_type):
        return _of_lists(name, kind, variable)
    _as_text(name, kind, np.empty(0, object))  # So that it is refused before the work starts.
    text = _converted(variable, partial(_as_text, name, kind), object)
    if is_bytes(stored_type(kind)):
        text.attrs[BYTES] = 1
    return text


def require_distinct_as_text(name: str, variable: xr.Variable) -> None:
    """Files hold ids of several types as text, in which 1 and "1" would be one."""
    is_categorical = isinstance(variable.dtype, pd.CategoricalDtype)
    if variable.chunks or not (is_categorical or variable.dtype == object):
        return
    ids = np.asarray(variable.dtype.categories if is_categorical else variable.values).ravel()
    if not pd.api.types.infer_dtype(ids).startswith("mixed"):
        return
    words = {value for value in ids if isinstance(value, str)}
    doubles = [value for value in ids[~pd.isna(ids)] if not isinstance(value, str) and str(value) in words]
    if doubles:
        raise BigmixError(
            f"{name!r} has both {doubles[0]!r} and {str(doubles[0])!r}, which would become one id in a file. "
            "Give all its values one type, and rename those that are different ids."
        )
