"""Variables in the form in which they are stored.

Times get fixed, fine units, and text has no fixed width, so that whatever is appended later fits.
"""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from zarr.codecs import BloscCodec, Crc32cCodec

from bigmix.data.frames import as_numbers, as_times, zone_name
from bigmix.errors import BigmixError
from bigmix.schema import TIME_ZONE
from bigmix.storage.results.ledger import PRIVATE
from bigmix.storage.results.objects import with_readable_times, without_objects

_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
# Responsibilities hardly compress, so the fastest codec does as well as any.
_CODECS = (BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"), Crc32cCodec())


def json_safe(value: Any) -> Any:
    """Plain Python values, with text for the numbers and types that JSON lacks."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_safe(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def _as_text(values: np.ndarray) -> np.ndarray:
    return np.where(pd.isna(values), "", values).astype(np.dtypes.StringDType())


def _of_objects(name: str, variable: xr.Variable) -> xr.Variable:
    """Text or calendar dates. Of a lazy variable, only the first value is looked at."""
    first = variable[(slice(1),) * variable.ndim].values if variable.chunks else variable.values
    present = first[~pd.isna(first)]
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


def _exact_numbers(objects: np.ndarray, floats: np.ndarray) -> np.ndarray | None:
    """None if neither integers nor floats hold them."""
    if pd.api.types.infer_dtype(objects, skipna=False) in ("integer", "boolean", "floating"):
        numbers = np.array(objects.tolist())
        return numbers if (numbers.astype(object) == objects)[~np.isnan(floats)].all() else None
    pairs = zip(objects[~np.isnan(floats)], floats[~np.isnan(floats)].tolist(), strict=True)
    is_exact = all(abs(near) <= 2**53 and exact in (near, Decimal(repr(near))) for exact, near in pairs)
    return floats if is_exact else None


def plain(index: pd.Index, variable: xr.Variable) -> xr.Variable:
    """A coordinate of one of pandas' types as times, numbers or text."""
    values = np.asarray(index, object)
    zone = getattr(index.dtype, "tz", None)
    if any(hasattr(value, "calendar") for value in values[:1]):
        return variable
    if (found := as_times(index)) is None and (found := as_numbers(values)) is not None:
        found = _exact_numbers(values, found)
    if found is None or found.dtype == object:
        if any(isinstance(value, list | dict | np.ndarray) for value in values):
            raise BigmixError(
                f"Zarr and NetCDF cannot hold lists, as in {values[0]!r}. Write to Parquet, or drop them."
            )
        found = np.array([str(value) for value in np.where(pd.isna(values), "", values)], object)
    return xr.Variable(variable.dims, found, variable.attrs | ({TIME_ZONE: zone_name(zone)} if zone else {}))


def _changed(dataset: xr.Dataset, change: Callable[[str, xr.Variable], xr.Variable]) -> xr.Dataset:
    variables = {name: change(str(name), variable) for name, variable in dataset.variables.items()}
    changed = {name: variable for name, variable in variables.items() if variable is not dataset.variables[name]}
    return dataset.assign(changed) if changed else dataset


def with_plain_coordinates(dataset: xr.Dataset) -> xr.Dataset:
    """With each level of a MultiIndex as a coordinate, and all of those in types that Zarr has."""
    for dim in [dim for dim in dataset.dims if isinstance(dataset.indexes.get(dim), pd.MultiIndex)]:
        index = dataset.indexes[dim]
        levels = {name: plain(index.get_level_values(name), dataset.variables[name]) for name in index.names}
        dataset = dataset.drop_vars([dim, *levels]).assign_coords(levels)
    dataset = _changed(dataset, without_objects)
    for name, variable in dataset.variables.items():
        is_list = name in dataset.coords and variable.ndim == 1 and not variable.chunks
        is_text = is_list and variable.dtype == object and pd.api.types.infer_dtype(variable.values, False) == "string"
        if is_list and not is_text and (variable.dtype == object or not isinstance(variable.dtype, np.dtype)):
            dataset = dataset.assign_coords({name: plain(variable.to_index(), variable)})
    return dataset


def storable(dataset: xr.Dataset) -> xr.Dataset:
    dataset = _changed(with_plain_coordinates(dataset), lambda _, variable: with_readable_times(variable))
    for name, variable in dataset.variables.items():
        if not isinstance(variable.dtype, np.dtype | pd.StringDtype):
            raise BigmixError(
                f"Zarr cannot hold {name!r}, which is of type {variable.dtype}. Convert it to plain numbers, text or "
                "times without a zone, or drop it."
            )
        # Each is a folder's name, and Zarr takes either slash for the step into a group.
        is_bad = re.search(r"^(\.|__|$)|[/\\\0\ud800-\udfff]", str(name)) or len(str(name).encode()) > 255
        if is_bad or name in ("zarr.json", PRIVATE):
            raise BigmixError(f"Zarr cannot hold a variable named {name!r}. Rename it.")
    return dataset


def encoded(name: str, variable: xr.Variable) -> xr.Variable:
    """Without the source's encoding, whose packing or codecs would ruin a result."""
    attrs = {
        key: value for key, value in json_safe(variable.attrs).items() if key not in ("_FillValue", "missing_value")
    }
    variable = xr.Variable(variable.dims, variable.data if variable.chunks else variable.values, attrs)
    if variable.dtype.kind in "mM":
        unit = _UNITS[np.datetime_data(variable.dtype)[0]]
        is_date = variable.dtype.kind == "M"
        variable.attrs = {key: value for key, value in attrs.items() if key not in ("units", "calendar")}
        variable.encoding = {"units": f"{unit} since 1970-01-01" if is_date else unit, "dtype": np.int64}
        variable = (xr.coders.CFDatetimeCoder() if is_date else xr.coders.CFTimedeltaCoder()).encode(variable, name)
    elif variable.dtype.kind == "O":
        variable = _of_objects(name, variable)
    if variable.dtype.kind in "OU":
        meta = np.empty((0,) * variable.ndim, np.dtypes.StringDType())
        variable = variable.copy(
            data=variable.data.map_blocks(_as_text, meta=meta) if variable.chunks else _as_text(variable.values)
        )
    # As `_FillValue`, -1 would turn labels into floats.
    variable.encoding = {"compressors": _CODECS} | ({"fill_value": -1} if variable.dtype.kind == "i" else {})
    return variable
