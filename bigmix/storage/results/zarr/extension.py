"""Extending a stored result along one dimension, in place.

New values lie beyond the shape that the root gives, so readers see none of them until it is replaced.
"""

import copy
import json
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr
from zarr.storage import MemoryStore, StorePath

from bigmix.errors import BigmixError
from bigmix.schema import BYTES, TIME_ZONE
from bigmix.storage.results.encoding import encoded, storable
from bigmix.storage.results.ledger import PRIVATE
from bigmix.storage.results.objects import spelled_as_bytes, times_as_text
from bigmix.storage.results.plan import SUMMARISED, Content, Part, WritePlan
from bigmix.storage.results.zarr.plan import ROOT, ZarrSink, plan_zarr

_TICKS = {"seconds": 10**9, "milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}
_NO_TIME = np.iinfo(np.int64).min


def misfit(name: str, stored: Any, new: Any, *, is_text: bool = False) -> BigmixError:
    advice = f" A text file's column is text from the first batch on with --text-columns {name}." if is_text else ""
    return BigmixError(
        f"The new values of {name!r} do not fit its stored type or units: they are {new}, and the first batch's were "
        f"{stored}. Convert them, or start again with a type that suits every batch.{advice}"
    )


def _type_of(encoded: xr.Variable | zarr.Array) -> str:
    """As the user knows it. Times are stored as integers."""
    unit, since, _ = str(encoded.attrs.get("units")).partition(" since ")
    if unit in _TICKS and encoded.dtype.kind == "i":
        return f"{'times' if since else 'durations'} in {unit}"
    return "text" if encoded.dtype.kind in "OTU" else str(encoded.dtype)


@dataclass(frozen=True)
class _Conversion:
    """Of a batch's values to the stored type and units."""

    name: str
    dtype: np.dtype
    new_tick: int
    stored_tick: int
    new_type: str
    stored_type: str

    def _misfit(self, value: Any) -> BigmixError:
        if self.new_tick != self.stored_tick:
            return misfit(self.name, self.stored_type, self.new_type)
        if value != value:
            return misfit(self.name, f"{self.stored_type}, which Zarr stores with no gaps", "numbers with a gap")
        return misfit(self.name, self.stored_type, f"{self.new_type}, such as {value}")

    def __call__(self, values: np.ndarray) -> np.ndarray:
        if self.new_tick != self.stored_tick:
            return self._in_stored_unit(values)
        with np.errstate(invalid="ignore", over="ignore"):
            result = values.astype(self.dtype)
        # NumPy would compare an integer with a float as two floats, and Python does so exactly.
        is_mixed = (values.dtype.kind == "f") != (result.dtype.kind == "f")
        is_same = result.astype(object) == values.astype(object) if is_mixed else result == values
        is_same |= (values != values) & (result != result)
        if not is_same.all():
            raise self._misfit(values[~is_same][0])
        return result

    def _in_stored_unit(self, ticks: np.ndarray) -> np.ndarray:
        is_gap = (ticks == _NO_TIME) | (ticks != ticks)
        nanoseconds = np.where(is_gap, 0, ticks).astype(object) * self.new_tick
        scaled = nanoseconds // self.stored_tick
        fits = (scaled * self.stored_tick == nanoseconds) & (abs(scaled) < 2**63)
        if not fits.all():
            raise self._misfit(ticks[~fits][0])
        return np.where(is_gap, _NO_TIME, scaled).astype(self.dtype)


def _as_digits(numbers: np.ndarray, dtype: np.dtype) -> np.ndarray:
    digits = ["" if number != number else repr(number).removesuffix(".0") for number in numbers.ravel().tolist()]
    return np.array(digits, dtype).reshape(numbers.shape)


def _like_stored(name: str, variable: xr.Variable, array: zarr.Array, offset: int, dim: Hashable) -> xr.Variable:
    """An encoded variable in the stored array's order, type, time units and chunks."""
    variable = variable.transpose(*array.metadata.dimension_names)  # type: ignore[union-attr, misc]
    values = variable.data if variable.chunks else da.from_array(variable.data, -1, name=False)
    kinds = [(each.dtype.kind in "OTU", " since " in str(each.attrs.get("units"))) for each in (variable, array)]
    if BYTES in variable.attrs and BYTES not in array.attrs:
        values = values.map_blocks(spelled_as_bytes, meta=values)
    if kinds[1][0] and not kinds[0][0] and bool(variable.isnull().all()):  # An empty column has no type.
        values = da.from_array(np.full(variable.shape, "", array.dtype), -1, name=False)
    elif kinds[1][0] and kinds[0] == (False, False) and variable.dtype.kind in "iuf":  # Earlier ones needed text.
        values = values.map_blocks(_as_digits, array.dtype, meta=np.empty((0,) * values.ndim, array.dtype))
    elif kinds[0] != kinds[1]:
        raise misfit(name, _type_of(array), _type_of(variable), is_text=kinds[0][0])
    new_tick, stored_tick = (
        _TICKS.get(str(each.attrs.get("units")).partition(" ")[0], 1) for each in (variable, array)
    )
    if values.dtype != array.dtype or new_tick != stored_tick:
        convert = _Conversion(name, array.dtype, new_tick, stored_tick, _type_of(variable), _type_of(array))
        values = values.map_blocks(convert, meta=np.empty((0,) * values.ndim, array.dtype))
    chunks: list[Any] = list(array.chunks)
    axis = variable.get_axis_num(dim)
    cuts = [0, *range(-offset % chunks[axis] or chunks[axis], values.shape[axis], chunks[axis]), values.shape[axis]]
    chunks[axis] = tuple(np.diff(cuts).tolist())
    return xr.Variable(variable.dims, values.rechunk(tuple(chunks)))


def _require_zone(name: str, times: xr.Variable, array: zarr.Array) -> None:
    """A local time would be taken for UTC."""
    if TIME_ZONE in array.attrs and TIME_ZONE not in times.attrs and not bool(times.isnull().all()):
        raise misfit(name, f"times in {array.attrs[TIME_ZONE]}", "times with no zone")


def _as_array(document: dict[str, Any]) -> zarr.Array:
    return zarr.Array(zarr.AsyncArray(document, StorePath(MemoryStore())))  # type: ignore[call-overload]


def plan_extension(root: dict[str, Any], content: Content, dim: Hashable, offset: int) -> WritePlan:
    """The plan of the batch alone, moved to the end of the stored result."""
    root = copy.deepcopy(root)
    batch = storable(content.results)
    fresh = plan_zarr(content)
    (own,) = fresh.parts
    assert isinstance(own.sink, ZarrSink)
    lazy = {name: variable for name, variable in own.lazy.items() if name.startswith(f"{PRIVATE}/")}
    metadata = {name: own.sink.metadata[name] for name in lazy}
    files = {key: file for key, file in fresh.files.items() if key.startswith(f"{PRIVATE}/")}
    for name, document in root["consolidated_metadata"]["metadata"].items():
        if dim in (document.get("dimension_names") or ()):
            document["shape"][document["dimension_names"].index(dim)] = offset + batch.sizes[dim]
            array = _as_array(document)
            variable = batch.variables[name]
            if variable.dtype.kind == "M":
                _require_zone(name, variable, array)
            if variable.dtype.kind == "M" and array.dtype.kind == "T":  # Earlier ones needed text.
                variable = times_as_text(variable)
            lazy[name] = _like_stored(name, encoded(name, variable), array, offset, dim)
            metadata[name] = array.metadata
            files[f"{name}/{ROOT}"] = json.dumps(document).encode()
    like = lazy.get(SUMMARISED)
    for name, variable in content.for_summary.items():  # One task must have the values and their weights.
        lazy[name] = own.lazy[name] if like is None else variable.transpose(*like.dims).chunk(like.chunksizes)
    return replace(fresh, parts=[Part(lazy, ZarrSink(metadata), {dim: offset})], files=files, root=root)
