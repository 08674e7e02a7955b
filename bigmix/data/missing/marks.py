"""What a variable's attributes and encoding say of the values that stand for a gap."""

import re
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array

REAL_DEFAULT_FILL = 9.969209968386869e36
"""What netCDF leaves where no real number was written. No measurement has just this value."""
# netCDF's guide advises against assuming one for bytes.
_WHOLE_DEFAULT_FILLS = {
    "i2": 1 - 2**15,
    "i4": 1 - 2**31,
    "i8": 2 - 2**63,
    "u2": 2**16 - 1,
    "u4": 2**32 - 1,
    "u8": 2**64 - 2,
}
RANGES = ("valid_range", "valid_min", "valid_max")
FILLS = ("_FillValue", "missing_value")
PACKING = ("scale_factor", "add_offset")


def numbers_among(texts: Iterable[object]) -> list[float]:
    """Pick the texts that spell numbers, as numbers."""
    numbers = []
    for text in texts:
        with suppress(ValueError):
            numbers.append(float(str(text)))
    return numbers


def numbers_in(attribute: object) -> Array:
    """Read the numbers of an attribute. Some writers give them as text."""
    values = np.ravel(np.asarray(attribute))
    if values.dtype.kind in "iuf":
        return values
    return np.array(numbers_among(re.split(r"[\s,]+", " ".join(map(str, values)))))


def without_keys(attrs: Mapping[Hashable, object], keys: Container[Hashable]) -> dict[Hashable, object]:
    return {key: value for key, value in attrs.items() if key not in keys}


def as_floats(values: Array) -> Array:
    return values.astype(np.result_type(values.dtype, np.float32), copy=False)


def is_packed(variable: xr.Variable) -> bool:
    return any(key in variable.attrs or key in variable.encoding for key in PACKING)


def has_zero_fill(variable: xr.Variable) -> bool:
    """Tell whether the fill value is the 0 that version 2 of Zarr gives by default, and xarray takes for a gap."""
    facts = {**variable.attrs, **variable.encoding}
    is_version_2 = "compressors" in facts and "serializer" not in facts
    is_chosen = is_packed(variable) or "missing_value" in facts
    return is_version_2 and facts.get("_FillValue") == 0 and not is_chosen


@dataclass(frozen=True)
class Marks:
    """The values that mark a gap: some single values, and all those outside a range."""

    values: tuple[float | str, ...] = ()
    low: float = -np.inf
    high: float = np.inf
    slack: float = 0
    """Half a step of packed values, which unpacking has rounded."""

    def __bool__(self) -> bool:
        return bool(self.values) or self.has_range

    @property
    def has_range(self) -> bool:
        return self.low > -np.inf or self.high < np.inf

    def found_in(self, array: Array) -> Array:
        """Tell for each value whether it is marked."""
        if array.dtype.kind not in "iuf":
            return pd.Series(array.ravel()).isin(self.values).to_numpy().reshape(array.shape)
        is_marked = np.zeros(array.shape, bool)
        with np.errstate(over="ignore", invalid="ignore"):  # Python's numbers are rounded to the array's type.
            if self.has_range:
                is_marked |= (array < self.low - self.slack) | (array > self.high + self.slack)
            for value in self.values:
                if self.slack:
                    is_marked |= np.abs(array - value) < self.slack
                elif array.dtype != np.float16 or np.isfinite(np.float16(value)):
                    is_marked |= array == value
        return is_marked

    def masked(self, array: Array) -> Array:
        """Replace the marked values by NaN, or in text by None. Numbers become floats even if none is marked."""
        is_marked = self.found_in(array)
        if array.dtype.kind not in "iuf":
            return np.where(is_marked, np.array(None), array)
        floats = as_floats(array)
        return np.where(is_marked, np.nan, floats) if is_marked.any() else floats


@dataclass(frozen=True)
class Doubt:
    """Values that may be gaps or data. A variable is refused only if it has one."""

    marks: Marks
    refusal: str
    """The error's message, in which `<value>` stands for the first such value."""

    def require_none(self, array: Array, gaps: Marks) -> None:
        """Refuse a doubtful value, unless it is among the `gaps` anyway."""
        suspects = array[self.marks.found_in(array)]
        suspects = suspects[~gaps.found_in(suspects)]
        if suspects.size:
            raise BigmixError(self.refusal.replace("<value>", str(suspects[0])))


@dataclass(frozen=True)
class StoredForm:
    """How a file held a variable's values."""

    dtype: np.dtype
    scale: float
    offset: float
    is_packed: bool

    @classmethod
    def of(cls, variable: xr.Variable) -> "StoredForm":
        encoding = variable.encoding
        scale = np.asarray(encoding.get("scale_factor", 1)).item()
        offset = np.asarray(encoding.get("add_offset", 0)).item()
        return cls(np.dtype(encoding.get("dtype", variable.dtype)), scale, offset, is_packed(variable))

    @property
    def is_whole(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def slack(self) -> float:
        return abs(self.scale) / 2 if self.is_packed and self.is_whole else 0

    def unpacked(self, number: float) -> float:
        return number * self.scale + self.offset

    def can_hold(self, value: float) -> bool:
        """Tell whether a value, once packed, is in the range of the stored whole numbers."""
        limits = np.iinfo(self.dtype)
        return limits.min <= (value - self.offset) / self.scale <= limits.max


def whole_default_fill(variable: xr.Variable) -> int | None:
    """Give netCDF's default fill, if the variable was stored as whole numbers with no fill value of its own."""
    encoding = variable.encoding
    has_fill_value = "_FillValue" in encoding or bool(encoding.get("fill_value"))
    if "dtype" not in encoding or has_fill_value or "_Unsigned" in encoding:
        return None
    return _WHOLE_DEFAULT_FILLS.get(np.dtype(encoding["dtype"]).str[1:])


def declared_gaps(variable: xr.Variable, na_values: Sequence[str]) -> list[float]:
    """List the values that stand for a gap: those that xarray has left in, and the user's."""
    stored = StoredForm.of(variable)
    stored_numbers = []
    if abs(variable.encoding.get("fill_value") or 0) > 1:  # Zarr's. Smaller ones are defaults, or labels.
        stored_numbers.append(np.asarray(variable.encoding["fill_value"]).item())

    # xarray misses a missing_value that is text, or is not rounded to the stored type.
    missing_value = (variable.encoding | variable.attrs).get("missing_value", ())
    if np.asarray(missing_value).dtype != stored.dtype or "missing_value" in variable.attrs:
        stored_numbers += numbers_in(missing_value).tolist()

    from_user = [number for number in numbers_among(na_values) if not np.isnan(number)]
    if stored.is_packed and stored.is_whole:  # A number outside the unpacked range must mean a packed value.
        stored_numbers += [number for number in from_user if not stored.can_hold(number)]
    return [*map(stored.unpacked, stored_numbers), *from_user]


def _limits(attrs: Mapping[object, object]) -> dict[str, Array]:
    """Read `valid_min` and `valid_max`, each of which overrides its end of `valid_range`."""
    limits = {}
    both = numbers_in(attrs.get("valid_range", ()))
    if len(both) == 2:
        limits = {"valid_min": both[:1], "valid_max": both[1:]}
    for key in ("valid_min", "valid_max"):
        limit = numbers_in(attrs.get(key, ()))
        if len(limit) == 1:
            limits[key] = limit
    return limits


def valid_range(variable: xr.Variable) -> Marks:
    """Mark the values outside a variable's valid range."""
    stored = StoredForm.of(variable)
    low = -np.inf
    high = np.inf
    for key, limit in _limits(variable.attrs).items():
        if variable.encoding.get("_Unsigned") == "true" and limit.dtype.kind == "i":
            limit = limit.astype(f"u{stored.dtype.itemsize}")
        # A limit is in the stored numbers, unless it is real and those are whole.
        is_stored = limit.dtype.kind != "f" or not stored.is_whole
        value = stored.unpacked(limit.item()) if is_stored else limit.item()
        is_reversed = is_stored and stored.scale < 0
        key_of_low = "valid_max" if is_reversed else "valid_min"
        if key == key_of_low:
            low = value
        else:
            high = value
    return Marks((), low, high, stored.slack)
