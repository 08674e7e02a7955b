"""Variables in the form in which Zarr and NetCDF store them.

Times get fixed, fine units, and text has no fixed width, so that whatever is appended later fits.
"""

import math
import re
from collections.abc import Callable, Hashable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from zarr.codecs import BloscCodec, Crc32cCodec

from bigmix.data.pandas_types import as_numbers, as_times, zone_name
from bigmix.errors import BigmixError
from bigmix.schema import TIME_ZONE
from bigmix.storage.results.ledger import PRIVATE
from bigmix.storage.results.objects import with_readable_times, without_objects

NO_TIME = np.iinfo(np.int64).min
"""NaT among encoded times."""

_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
# Responsibilities hardly compress, so the fastest codec does as well as any.
_CODECS = (BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"), Crc32cCodec())
# Each name is a folder's, and Zarr takes either slash for the step into a group.
_BAD_NAME = re.compile(r"^(\.|__|$)|[/\\\0\ud800-\udfff]")
_MOST_NAME_BYTES = 255


def json_safe(value: object) -> Any:
    """Turn a value into plain Python ones, with text for the numbers and types that JSON lacks."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if isinstance(value, str | int | float | None):
        return value
    return str(value)


# Types that Zarr has


def storable(dataset: xr.Dataset) -> xr.Dataset:
    """Convert the variables to types that Zarr has, and refuse a type or a name that it cannot hold."""
    plain = with_plain_coordinates(dataset)
    plain = _with_changed_variables(plain, lambda _, variable: with_readable_times(variable))
    for name, variable in plain.variables.items():
        _require_storable(name, variable)
    return plain


def _require_storable(name: Hashable, variable: xr.Variable) -> None:
    if not isinstance(variable.dtype, np.dtype | pd.StringDtype):
        raise BigmixError(
            f"Zarr cannot hold {name!r}, which is of type {variable.dtype}. Convert it to plain numbers, text or "
            "times without a zone, or drop it."
        )
    is_reserved = name in ("zarr.json", PRIVATE)
    if is_reserved or _BAD_NAME.search(str(name)) or len(str(name).encode()) > _MOST_NAME_BYTES:
        raise BigmixError(f"Zarr cannot hold a variable named {name!r}. Rename it.")


def with_plain_coordinates(dataset: xr.Dataset) -> xr.Dataset:
    """Make a coordinate of each level of a MultiIndex, and convert pandas' and Arrow's types to ones that Zarr has."""
    stacked_dims = [dim for dim in dataset.dims if isinstance(dataset.indexes.get(dim), pd.MultiIndex)]
    for dim in stacked_dims:
        index = dataset.indexes[dim]
        levels = {name: _as_plain(index.get_level_values(name), dataset.variables[name]) for name in index.names}
        dataset = dataset.drop_vars([dim, *levels]).assign_coords(levels)

    dataset = _with_changed_variables(dataset, without_objects)
    for name, variable in dataset.variables.items():
        if name in dataset.coords and _has_pandas_type(variable):
            dataset = dataset.assign_coords({name: _as_plain(variable.to_index(), variable)})
    return dataset


def _with_changed_variables(dataset: xr.Dataset, change: Callable[[str, xr.Variable], xr.Variable]) -> xr.Dataset:
    """Apply `change` to every variable. Only those that it changes are assigned, so the others keep their indexes."""
    variables = {name: change(str(name), variable) for name, variable in dataset.variables.items()}
    changed = {name: variable for name, variable in variables.items() if variable is not dataset.variables[name]}
    return dataset.assign(changed) if changed else dataset


def _has_pandas_type(coordinate: xr.Variable) -> bool:
    """Tell whether it has one dimension, is in memory, and holds an extension type or objects other than text."""
    if coordinate.ndim != 1 or coordinate.chunks:
        return False
    if coordinate.dtype == object:
        return pd.api.types.infer_dtype(coordinate.values, skipna=False) != "string"
    return not isinstance(coordinate.dtype, np.dtype)


def _as_plain(index: pd.Index, coordinate: xr.Variable) -> xr.Variable:
    """Convert a coordinate, whose values are `index`, to times, numbers or text. Calendar dates stay as they are."""
    objects = np.asarray(index, object)
    if len(objects) and hasattr(objects[0], "calendar"):
        return coordinate

    values = as_times(index)
    if values is None:
        values = _as_exact_numbers(objects)
    if values is None or values.dtype == object:
        values = _spelled_out(objects)

    attributes = dict(coordinate.attrs)
    zone = getattr(index.dtype, "tz", None)
    if zone:
        attributes[TIME_ZONE] = zone_name(zone)
    return xr.Variable(coordinate.dims, values, attributes)


def _as_exact_numbers(objects: np.ndarray) -> np.ndarray | None:
    """Convert objects to integers or floats. Give None if they are not numbers, or if any would change."""
    floats = as_numbers(objects)
    if floats is None:
        return None
    is_present = ~np.isnan(floats)

    if pd.api.types.infer_dtype(objects, skipna=False) in ("integer", "boolean", "floating"):
        numbers = np.array(objects.tolist())
        is_same = numbers.astype(object) == objects
        return numbers if is_same[is_present].all() else None

    pairs = zip(objects[is_present], floats[is_present].tolist(), strict=True)
    return floats if all(_is_held_by(nearest, exact) for exact, nearest in pairs) else None


def _is_held_by(nearest: float, exact: int | float | Decimal) -> bool:
    """Tell whether a float stands for a number. It does for a decimal if it is written with the same digits."""
    return abs(nearest) <= 2**53 and exact in (nearest, Decimal(repr(nearest)))


def _spelled_out(objects: np.ndarray) -> np.ndarray:
    if any(isinstance(value, list | dict | np.ndarray) for value in objects):
        raise BigmixError(f"Zarr and NetCDF cannot hold lists, as in {objects[0]!r}. Write to Parquet, or drop them.")
    without_gaps = np.where(pd.isna(objects), "", objects)
    return np.array([str(value) for value in without_gaps], object)


# The stored values


def encoded(name: str, variable: xr.Variable) -> xr.Variable:
    """Encode a storable variable. The source's encoding is dropped, since its packing or codecs would ruin a result."""
    attributes = json_safe(variable.attrs)
    attributes.pop("_FillValue", None)
    attributes.pop("missing_value", None)
    variable = xr.Variable(variable.dims, variable.data if variable.chunks else variable.values, attributes)

    if variable.dtype.kind in "mM":
        variable = _encoded_times(name, variable)
    elif variable.dtype.kind == "O":
        variable = _encoded_objects(name, variable)
    if variable.dtype.kind in "OU":
        variable = _encoded_text(variable)

    variable.encoding = {"compressors": _CODECS}
    if variable.dtype.kind == "i":
        variable.encoding["fill_value"] = -1  # As `_FillValue`, it would turn labels into floats.
    return variable


def _encoded_times(name: str, variable: xr.Variable) -> xr.Variable:
    """Encode dates or durations as whole numbers of their unit."""
    numpy_unit, _ = np.datetime_data(variable.dtype)
    unit = _UNITS[numpy_unit]
    variable.attrs = {key: value for key, value in variable.attrs.items() if key not in ("units", "calendar")}
    if variable.dtype.kind == "m":
        variable.encoding = {"units": unit, "dtype": np.int64}
        return xr.coders.CFTimedeltaCoder().encode(variable, name)
    variable.encoding = {"units": f"{unit} since 1970-01-01", "dtype": np.int64}
    return xr.coders.CFDatetimeCoder().encode(variable, name)


def _encoded_objects(name: str, variable: xr.Variable) -> xr.Variable:
    """Encode calendar dates, let text pass, and refuse the rest. Of a lazy variable, only the first value is read."""
    first_cell = (slice(1),) * variable.ndim
    examples = variable[first_cell].values if variable.chunks else variable.values
    present = examples[~pd.isna(examples)]

    if len(present) and hasattr(present[0], "calendar"):
        variable.encoding = {
            "units": "microseconds since 1970-01-01",
            "calendar": present[0].calendar,
            "dtype": np.int64,
        }
        return xr.coders.CFDatetimeCoder().encode(variable, name)

    if pd.api.types.infer_dtype(present) not in ("string", "empty"):
        odd = next(value for value in present if not isinstance(value, str))
        raise BigmixError(
            f"Zarr cannot hold {name!r}, which has a {type(odd).__name__}. Convert it to text, or drop it."
        )
    return variable


def _encoded_text(variable: xr.Variable) -> xr.Variable:
    if not variable.chunks:
        return variable.copy(data=_as_text(variable.values))
    meta = np.empty((0,) * variable.ndim, np.dtypes.StringDType())
    return variable.copy(data=variable.data.map_blocks(_as_text, meta=meta))


def _as_text(values: np.ndarray) -> np.ndarray:
    return np.where(pd.isna(values), "", values).astype(np.dtypes.StringDType())
