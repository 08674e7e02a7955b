"""What a Dataset will be in Zarr, worked out in memory before anything is stored."""

import json
import math
import warnings
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import MemoryStore

from bigmix.errors import BigmixError

ROOT = "zarr.json"


@dataclass(frozen=True)
class Blueprint:
    lazy: dict[str, xr.Variable]
    """The variables still to compute, encoded, in regular chunks."""
    metadata: dict[str, Any]
    """Zarr's metadata object of each of them."""
    chunks: dict[str, bytes]
    """The stored form of every other variable."""
    documents: dict[str, bytes]
    """Each array's zarr.json."""
    root: dict[str, Any]
    """The group's zarr.json, with the arrays' documents consolidated into it."""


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


def _regular(array: da.Array) -> da.Array:
    """Two tasks that shared a stored chunk would lose values, so each gets whole ones."""
    return array.rechunk(tuple(max(1, *chunks) for chunks in array.chunks))


def _encoded(name: str, variable: xr.Variable) -> xr.Variable:
    variable = xr.Variable(variable.dims, variable.data if variable.chunks else variable, json_safe(variable.attrs))
    variable.encoding = {}
    if variable.chunks and variable.dtype.kind in "mM":
        unit = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}[
            np.datetime_data(variable.dtype)[0]
        ]
        is_date = variable.dtype.kind == "M"
        variable.encoding = {"units": f"{unit} since 1970-01-01" if is_date else unit, "dtype": np.int64}
        variable = (xr.coders.CFDatetimeCoder() if is_date else xr.coders.CFTimedeltaCoder()).encode(variable, name)
    if variable.chunks:
        variable = variable.copy(data=_regular(variable.data)) if variable.size else variable.compute()
    # Responsibilities hardly compress, so the fastest codec does as well as any.
    variable.encoding["compressors"] = (BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"), Crc32cCodec())
    if variable.dtype.kind == "i":
        variable.encoding["fill_value"] = -1  # As `_FillValue`, it would turn labels into floats.
    return variable


def draw_up(results: xr.Dataset) -> Blueprint:
    variables = {str(name): _encoded(str(name), variable) for name, variable in results.variables.items()}
    for name in variables:
        if "/" in name or name.startswith(".") or name in ("", ROOT):
            raise BigmixError(f"Zarr cannot hold a variable named {name!r}. Rename it.")
    coords = {name: variables.pop(str(name)) for name in results.coords}
    template = xr.Dataset(variables, coords, json_safe(results.attrs))
    memory: dict[str, Any] = {}
    store = MemoryStore(memory)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)
            warnings.simplefilter("ignore", zarr.errors.UnstableSpecificationWarning)
            template.to_zarr(store, compute=False, zarr_format=3, consolidated=True)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise BigmixError(f"These results cannot be stored in Zarr: {error}") from error
    stored = {key: value.to_bytes() for key, value in memory.items()}
    root = json.loads(stored.pop(ROOT))
    documents = {key: stored.pop(key) for key in list(stored) if key.endswith(f"/{ROOT}")}
    lazy = {str(name): variable for name, variable in template.variables.items() if variable.chunks}
    metadata = {name: zarr.open_array(store, path=name, mode="r").metadata for name in lazy}
    return Blueprint(lazy, metadata, stored, documents, root)
