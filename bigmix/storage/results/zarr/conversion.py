"""A batch's values in the type and the units of a stored Zarr array. A value that would change is refused."""

import math
from dataclasses import dataclass

import dask.array as da
import numpy as np
import xarray as xr
import zarr

from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array
from bigmix.schema import BYTES, TIME_ZONE
from bigmix.storage.results.encoding import NO_TIME, encoded
from bigmix.storage.results.format import misfit
from bigmix.storage.results.objects import spelled_as_bytes, times_as_text

_NANOSECONDS_IN = {"seconds": 10**9, "milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}


def converted_for(array: zarr.Array, name: str, variable: xr.Variable) -> xr.Variable:
    """Encode a batch's variable lazily, in the stored array's order of dimensions, type and units of time."""
    if variable.dtype.kind == "M":
        _require_zone(name, variable, array)
        if array.dtype.kind == "T":  # Earlier times needed text.
            variable = times_as_text(variable)
    variable = encoded(name, variable).transpose(*array.metadata.dimension_names)  # type: ignore[union-attr, misc]

    new = _Encoding.of(variable)
    stored = _Encoding.of(array)
    if stored.is_text and not new.is_text:
        values = _as_text(name, variable, stored)
    elif new.is_text == stored.is_text and new.is_date == stored.is_date:
        values = _lazy_values(variable)
    else:
        raise misfit(name, stored.description, new.description, is_text=new.is_text)

    if BYTES in variable.attrs and BYTES not in array.attrs:  # An older result holds bytes as Python's literals.
        values = values.map_blocks(spelled_as_bytes, meta=values)
    if values.dtype != stored.dtype or new.tick != stored.tick:
        meta = np.empty((0,) * variable.ndim, stored.dtype)
        values = values.map_blocks(_Conversion(name, new, stored), meta=meta)
    return xr.Variable(variable.dims, values)


def _lazy_values(variable: xr.Variable) -> da.Array:
    if variable.chunks:
        return variable.data
    return da.from_array(variable.data, -1, name=False)


def _as_text(name: str, variable: xr.Variable, stored: "_Encoding") -> da.Array:
    """Spell values for an array of text. Only an empty column and plain numbers can be spelled."""
    if bool(variable.isnull().all()):  # An empty column has no type.
        return da.from_array(np.full(variable.shape, "", stored.dtype), -1, name=False)

    new = _Encoding.of(variable)
    is_plain_number = new.dtype.kind in "iuf" and not new.is_date
    if not is_plain_number:
        raise misfit(name, stored.description, new.description, is_text=False)
    meta = np.empty((0,) * variable.ndim, stored.dtype)
    return _lazy_values(variable).map_blocks(_as_digits, stored.dtype, meta=meta)


def _require_zone(name: str, times: xr.Variable, array: zarr.Array) -> None:
    """Refuse local times, which would be taken for UTC among stored times with a zone."""
    if TIME_ZONE in array.attrs and TIME_ZONE not in times.attrs and not bool(times.isnull().all()):
        raise misfit(name, f"times in {array.attrs[TIME_ZONE]}", "times with no zone")


def _is_nan(values: Array) -> Array:
    """Unlike `np.isnan`, this takes any type."""
    return values != values


def _as_digits(numbers: Array, dtype: np.dtype) -> Array:
    digits = ["" if math.isnan(number) else repr(number).removesuffix(".0") for number in numbers.ravel().tolist()]
    return np.array(digits, dtype).reshape(numbers.shape)


@dataclass(frozen=True)
class _Encoding:
    """How some values are stored. Times are integers, with units such as "seconds since 1970-01-01"."""

    dtype: np.dtype
    units: str

    @classmethod
    def of(cls, values: xr.Variable | zarr.Array) -> "_Encoding":
        return cls(values.dtype, str(values.attrs.get("units")))

    @property
    def is_text(self) -> bool:
        return self.dtype.kind in "OTU"

    @property
    def is_date(self) -> bool:
        return " since " in self.units

    @property
    def tick(self) -> int:
        """The nanoseconds in one unit of time. It is 1 for other values."""
        return _NANOSECONDS_IN.get(self.units.partition(" ")[0], 1)

    @property
    def description(self) -> str:
        """The type, as the user knows it."""
        unit = self.units.partition(" since ")[0]
        if unit in _NANOSECONDS_IN and self.dtype.kind == "i":
            return f"times in {unit}" if self.is_date else f"durations in {unit}"
        return "text" if self.is_text else str(self.dtype)


@dataclass(frozen=True)
class _Conversion:
    """Converts a block of the variable `name` from one encoding to another."""

    name: str
    new: _Encoding
    stored: _Encoding

    def __call__(self, values: Array) -> Array:
        if self.new.tick != self.stored.tick:
            return self._in_stored_unit(values)
        return self._in_stored_type(values)

    def _in_stored_type(self, values: Array) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            converted = values.astype(self.stored.dtype)

        # NumPy would compare an integer with a float as two floats, and Python does so exactly.
        is_only_one_float = (values.dtype.kind == "f") != (converted.dtype.kind == "f")
        compared_as = object if is_only_one_float else None
        is_same = np.asarray(converted, compared_as) == np.asarray(values, compared_as)
        is_same |= _is_nan(values) & _is_nan(converted)
        if not is_same.all():
            raise self._misfit(values[~is_same])
        return converted

    def _misfit(self, changed: Array) -> BigmixError:
        stored_type = self.stored.description
        if _is_nan(changed)[0]:
            return misfit(self.name, f"{stored_type}, which Zarr stores with no gaps", "numbers with a gap")
        return misfit(self.name, stored_type, f"{self.new.description}, such as {changed[0]}")

    def _in_stored_unit(self, ticks: Array) -> Array:
        is_gap = (ticks == NO_TIME) | _is_nan(ticks)
        nanoseconds = np.where(is_gap, 0, ticks).astype(object) * self.new.tick  # Python's integers do not overflow.
        stored_ticks = nanoseconds // self.stored.tick

        fits = (stored_ticks * self.stored.tick == nanoseconds) & (abs(stored_ticks) < 2**63)
        if not fits.all():
            raise misfit(self.name, self.stored.description, self.new.description)
        return np.where(is_gap, NO_TIME, stored_ticks).astype(self.stored.dtype)
