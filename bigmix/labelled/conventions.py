"""The marks of a missing value that xarray leaves in: CF's valid range, default fills, and `na_values`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.errors import BigmixError, warn
from bigmix.kernels.memory import Array

# What netCDF leaves where nothing was written. Its guide advises against assuming one for bytes.
_DEFAULT_FILLS = {
    **dict.fromkeys(("f4", "f8"), 9.969209968386869e36),
    "i2": 1 - 2**15,
    "i4": 1 - 2**31,
    "i8": 2 - 2**63,
    "u2": 2**16 - 1,
    "u4": 2**32 - 1,
    "u8": 2**64 - 2,
}
_RANGES, _FILLS = ("valid_range", "valid_min", "valid_max"), ("_FillValue", "missing_value")
_PACKING = ("scale_factor", "add_offset")


def numbers_among(texts: Sequence[Any]) -> list[float]:
    numbers = []
    for text in texts:
        with suppress(ValueError):
            numbers.append(float(text))
    return numbers


def _numbers_of(attribute: Any) -> Array:
    """Some writers give them as text."""
    values = np.ravel(attribute)
    return (
        values
        if values.dtype.kind in "iuf"
        else np.array(numbers_among(re.split(r"[\s,]+", " ".join(map(str, values)))))
    )


class _Marks(NamedTuple):
    values: Sequence[Any]
    low: float
    high: float
    slack: float
    """Half a step of packed values, which unpacking has rounded."""

    def found_in(self, x: Array) -> Array:
        if x.dtype.kind not in "iuf":
            return pd.Series(x.ravel()).isin(self.values).to_numpy().reshape(x.shape)
        with np.errstate(over="ignore"):  # Python's numbers are rounded to the array's type, as the file's were.
            found = (x < self.low - self.slack) | (x > self.high + self.slack)
            for value in self.values:
                found |= np.abs(x - value) < self.slack if self.slack else x == value
        return found

    def masked(self, x: Array) -> Array:
        if x.dtype.kind not in "iuf":
            return np.where(self.found_in(x), np.array(None), x)
        return np.where(self.found_in(x), np.nan, x.astype(np.result_type(x.dtype, np.float32), copy=False))


def is_packed(variable: xr.Variable) -> bool:
    return any(key in variable.attrs or key in variable.encoding for key in _PACKING)


def has_zero_fill(variable: xr.Variable) -> bool:
    """Version 2 of Zarr gives every array this fill value by default, and xarray takes it for a missing value."""
    facts = {**variable.attrs, **variable.encoding}
    is_chosen = is_packed(variable) or "missing_value" in facts
    return "compressors" in facts and "serializer" not in facts and facts.get("_FillValue") == 0 and not is_chosen


def _without_nan(values: Array, name: str) -> Array:
    if np.isnan(values).any():
        raise BigmixError(
            f"{name!r} has Zarr's fill value 0, so xarray has made its zeros look like missing values. Open it with "
            "mask_and_scale=False to keep them or, if they are missing, clear its encoding."
        )
    return values


def _with_zeros(variable: xr.Variable, name: str) -> xr.Variable:
    is_masked = "_FillValue" in variable.encoding
    if is_masked and np.dtype(variable.encoding.get("dtype", float)).kind == "f":
        data = variable.data
        return variable.copy(
            data=data.map_blocks(_without_nan, name, meta=data) if variable.chunks else _without_nan(data, name)
        )
    warn(f"{name!r} has Zarr's default fill value, 0, and its zeros are taken as data. If not, give --na-values 0.")
    attrs = {key: value for key, value in variable.attrs.items() if key != "_FillValue"}
    return xr.Variable(variable.dims, (variable.fillna(0) if is_masked else variable).data, attrs, variable.encoding)


def _decoded(variable: xr.Variable) -> xr.Variable:
    """Of a variable that was opened without decoding."""
    is_raw = variable.dtype.kind != "f" or bool(variable.encoding)
    keys = [key for key in (*_FILLS, *_PACKING * is_raw) if np.asarray(variable.attrs.get(key)).dtype.kind in "iuf"]
    if not keys:
        return variable
    own = {key: variable.attrs[key] for key in (*keys, "_Unsigned") if key in variable.attrs}
    raw = xr.Dataset({"x": ([f"dim_{i}" for i in range(variable.ndim)], variable.data, own)})
    result, attrs = xr.decode_cf(raw)["x"], {key: value for key, value in variable.attrs.items() if key not in own}
    return xr.Variable(variable.dims, result.data, attrs, variable.encoding and variable.encoding | result.encoding)


def _marks(variable: xr.Variable, na_values: Sequence[str]) -> _Marks:
    encoding = variable.encoding
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    scale, offset = (
        np.asarray(encoding.get(key, default)).item() for key, default in zip(_PACKING, (1, 0), strict=True)
    )
    fills, limits = [], [-np.inf, np.inf]
    if abs(encoding.get("fill_value") or 0) > 1:  # Zarr's. Others are defaults, or labels.
        fills.append(np.asarray(encoding["fill_value"]).item())
    elif "dtype" in encoding and not {"_FillValue", "_Unsigned"} & encoding.keys():
        is_from_netcdf = "chunks" not in encoding or is_packed(variable)
        fills += [_DEFAULT_FILLS[code] for code in [stored.str[1:]] if code in _DEFAULT_FILLS and is_from_netcdf]
    # xarray misses one that is text, or is not rounded to the stored type.
    declared = (encoding | variable.attrs).get("missing_value", ())
    fills += (
        _numbers_of(declared).tolist()
        if np.asarray(declared).dtype != stored or "missing_value" in variable.attrs
        else []
    )
    marks = numbers_among(na_values)
    if is_packed(variable) and stored.kind != "f":  # One that no value could be unpacked to is a stored number.
        fills += [mark for mark in marks if not np.iinfo(stored).min <= (mark - offset) / scale <= np.iinfo(stored).max]
    for key, sides in zip(_RANGES, ((0, 1), (0,), (1,)), strict=True):
        given = _numbers_of(variable.attrs.get(key, ()))
        if len(given) != len(sides):
            continue
        # A limit is in the stored numbers, unless it is real and those are whole.
        is_stored = given.dtype.kind != "f" or stored.kind == "f"
        if encoding.get("_Unsigned") == "true" and given.dtype.kind == "i":
            given = given.astype(f"u{stored.itemsize}")
        for side, limit in zip(sides, given.tolist(), strict=True):
            limits[side ^ (is_stored and scale < 0)] = limit * scale + offset if is_stored else limit
    slack = abs(scale) / 2 if is_packed(variable) and stored.kind != "f" else 0
    return _Marks([*(fill * scale + offset for fill in fills), *marks], limits[0], limits[1], slack)


def _is_range_current(variable: xr.Variable, marks: _Marks, name: str) -> bool:
    """Arithmetic keeps a variable's attributes and drops its encoding, so without one the range may be out of date."""
    is_current = False
    if not variable.chunks:
        x = variable.values[np.isfinite(variable.values)].astype(float)
        is_outside = marks._replace(values=()).found_in(x)
        if not is_outside.any():
            return False
        # Bad values are few, and stand apart from the rest.
        if len(inside := x[~is_outside]) > len(x) / 2:
            is_current = np.abs(x[is_outside] - x[is_outside].clip(inside.min(), inside.max())).min() > inside.std() / 2
    warn(
        f"{name!r} has a valid_range, valid_min or valid_max, but is not as a file gave it. Values outside that "
        f"range are taken as {'missing' if is_current else 'data'}. Use NaN, and drop the attribute."
    )
    return bool(is_current)


def masked(variable: xr.Variable, name: str, na_values: Sequence[str] = ()) -> xr.Variable:
    """With NaN for every missing value. It is the same variable if there can be none, or in memory if there is none."""
    if variable.dtype.kind in "OUT":
        marks = _Marks([*na_values], -np.inf, np.inf, 0)
    elif variable.dtype.kind in "iuf":
        if has_zero_fill(variable) and 0 not in numbers_among(na_values):
            variable = _with_zeros(variable, name)
        variable = _decoded(variable)
        marks = _marks(variable, na_values)
    else:
        return variable
    has_range = (marks.low, marks.high) != (-np.inf, np.inf)
    if has_range and "dtype" not in variable.encoding and not _is_range_current(variable, marks, name):
        marks, has_range = marks._replace(low=-np.inf, high=np.inf), False
    if not (marks.values or has_range):
        return variable
    if variable.chunks:
        data = variable.data.map_blocks(marks.masked, meta=marks.masked(np.empty((0,) * variable.ndim, variable.dtype)))
    else:
        data = marks.masked(variable.values) if marks.found_in(variable.values).any() else variable.values
    return xr.Variable(variable.dims, data, {key: value for key, value in variable.attrs.items() if key not in _RANGES})


def with_doubtful_ranges(dataset: xr.Dataset) -> xr.Dataset:
    """Version 0.1's `ingest` unpacked the values, and kept a range that was of the packed ones."""
    if dataset.attrs.get("bigmix_format") != "result":
        return dataset
    dataset = dataset.copy()
    for variable in dataset.variables.values():
        variable.encoding.pop("dtype", None)
    return dataset


def auxiliaries(dataset: xr.Dataset) -> list[str]:
    """The variables that others name as their bounds or projection."""
    keys = ("bounds", "climatology", "grid_mapping")
    facts = (each.encoding | each.attrs for each in dataset.variables.values())
    named = (str(own[key]) for own in facts for key in keys if key in own)
    return [name for name in dict.fromkeys(named) if name in dataset.data_vars]
