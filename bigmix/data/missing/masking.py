"""Making NaN of the missing values that xarray leaves in, and refusing those that may as well be data."""

from collections.abc import Hashable, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np
import xarray as xr
from dask.base import is_dask_collection

from bigmix.blocks.stored import plain
from bigmix.data.missing.absent_chunks import arrays_in_doubt, require_chunks, with_store_noted
from bigmix.data.missing.marks import (
    FILLS,
    PACKING,
    RANGES,
    REAL_DEFAULT_FILL,
    Doubt,
    Marks,
    StoredForm,
    declared_gaps,
    has_zero_fill,
    is_packed,
    numbers_among,
    numbers_in,
    valid_range,
    whole_default_fill,
    without_keys,
)
from bigmix.data.missing.opened_arrays import Region, filtered, is_as_opened, opened_behind
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array


@dataclass(frozen=True)
class _Cleaning:
    """What is done to each block of a variable."""

    gaps: Marks
    doubts: tuple[Doubt, ...] = ()
    refusal_of_nan: str | None = None
    """The error's message, if a NaN may have been data before xarray masked it."""

    def __bool__(self) -> bool:
        return bool(self.gaps or self.doubts or self.refusal_of_nan)

    def __dask_tokenize__(self) -> Hashable:
        """A stored result is recognised by its input's Dask name, so that holds no module's path and no message."""
        doubtful = tuple(astuple(doubt.marks) for doubt in self.doubts)
        return ("cleaning", astuple(self.gaps), doubtful, self.refusal_of_nan is not None)

    def check(self, values: Array) -> None:
        if self.refusal_of_nan and np.isnan(values).any():
            raise BigmixError(self.refusal_of_nan)
        for doubt in self.doubts:
            doubt.require_none(values, self.gaps)

    def __call__(self, values: Array, region: Region = ()) -> Array:
        values = plain(values)
        self.check(values)
        return self.gaps.masked(values) if self.gaps else values


def _zero_refusal(name: str) -> str:
    return (
        f"{name!r} has zeros and the fill value 0, which in version 2 of Zarr is either the default or the mark of a "
        "gap. If they are data, give --absent-chunks data; if they are gaps, --na-values 0. In Python, open the store "
        'with bm.open_data(path, absent_chunks="data") or with na_values=["0"].'
    )


def _range_refusal(name: str, outside: Marks) -> str:
    return (
        f"{name!r} has the value <value>, outside its valid range of {outside.low:g} to {outside.high:g}. But it was "
        "built in memory, or changed after it was read, so the range may not hold. If it does, make such values NaN "
        "with .where(); if not, delete the attribute valid_range, valid_min or valid_max, as with .drop_attrs()."
    )


def _default_fill_refusal(name: str) -> str:
    return (
        f"{name!r} has the value <value>, netCDF's default fill value, which in Zarr may be a gap or data. If it is a "
        "gap, give --na-values=<value>; if it is data, --na-values nan. In Python, give bm.open_data those na_values."
    )


def _decoded(variable: xr.Variable) -> xr.Variable:
    """Apply the fill values and the packing of a variable that was opened without decoding."""
    # Floats with no encoding may have been unpacked already, by arithmetic that kept the attributes.
    is_raw = variable.dtype.kind != "f" or bool(variable.encoding)
    keys = (*FILLS, *PACKING) if is_raw else FILLS
    coding = {key: variable.attrs[key] for key in keys if np.asarray(variable.attrs.get(key)).dtype.kind in "iuf"}
    if not coding:
        return variable
    if "_Unsigned" in variable.attrs:
        coding["_Unsigned"] = variable.attrs["_Unsigned"]

    dims = [f"dim_{axis}" for axis in range(variable.ndim)]
    decoded = xr.decode_cf(xr.Dataset({"x": (dims, variable.data, coding)}))["x"]
    attrs = without_keys(variable.attrs, coding)
    is_as_stored = bool(variable.encoding) or is_packed(decoded.variable)
    encoding = variable.encoding | decoded.encoding if is_as_stored else {}
    return xr.Variable(variable.dims, decoded.data, attrs, encoding)


def may_hold_default_fills(variable: xr.Variable) -> bool:
    """Tell whether real numbers may hold netCDF's default fill, which outlasts the encoding in a cast or a copy."""
    if variable.dtype.kind != "f":
        return False
    if not is_dask_collection(variable):
        is_wide_enough = variable.dtype != np.float16
        return is_wide_enough and bool(np.any(variable.values == REAL_DEFAULT_FILL))
    return "dtype" in variable.encoding or bool(opened_behind(variable.data))


def _cleaning_of_numbers(variable: xr.Variable, name: str, na_values: Sequence[str]) -> _Cleaning:
    """Collect what stands for a gap in a variable of numbers, and what only may."""
    stored = StoredForm.of(variable)
    gaps = declared_gaps(variable, na_values)
    doubts = []
    if not stored.is_whole and may_hold_default_fills(variable):
        gaps.append(REAL_DEFAULT_FILL)
    if stored.is_packed and stored.dtype.kind == "f":
        gaps.append(stored.unpacked(REAL_DEFAULT_FILL))

    default_fill = whole_default_fill(variable)
    if default_fill is not None:
        is_from_zarr = "chunks" in variable.encoding
        # Measurements do reach the ends of 16 bits, and no float holds every number of 64.
        if not is_from_zarr or stored.is_packed or stored.dtype.itemsize == 4:
            gaps.append(stored.unpacked(default_fill))
        elif not np.isnan(numbers_among(na_values)).any():
            doubts.append(Doubt(Marks((default_fill,)), _default_fill_refusal(name)))

    outside = valid_range(variable)
    # Arithmetic keeps a variable's attributes and drops its encoding.
    if outside and "dtype" not in variable.encoding:
        doubts.append(Doubt(outside, _range_refusal(name, outside)))
        outside = Marks()
    return _Cleaning(replace(outside, values=tuple(gaps)), tuple(doubts))


def _cleaned(variable: xr.Variable, cleaning: _Cleaning, settles_absent_chunks: bool) -> xr.Variable:
    if not cleaning:
        return variable
    if variable.chunks is None:
        data = variable.values
        cleaning.check(data)
        if cleaning.gaps.found_in(data).any():
            data = cleaning.gaps.masked(data)
    else:
        meta = cleaning(np.empty((0,) * max(variable.ndim, 1), variable.dtype))
        if variable.ndim and is_as_opened(variable.data):
            data = filtered(variable.data, cleaning, meta.dtype, settles_absent_chunks)
        else:
            data = variable.data.map_blocks(cleaning, meta=meta, token="bigmix-marks")
    return xr.Variable(variable.dims, data, without_keys(variable.attrs, RANGES))


def with_gaps(variable: xr.Variable, name: str, na_values: Sequence[str] = ()) -> xr.Variable:
    """Do as `masked` does, for a variable that may never be used: a lazy one is refused only when it is read."""
    if variable.dtype.kind in "OUT":
        return _cleaned(variable, _Cleaning(Marks(tuple(na_values))), settles_absent_chunks=False)
    if variable.dtype.kind not in "iuf":
        return variable

    gaps = numbers_among(na_values)
    is_settled = not arrays_in_doubt(variable, gaps)
    are_zeros_in_doubt = has_zero_fill(variable) and 0 not in gaps
    if are_zeros_in_doubt and "_FillValue" in variable.attrs:
        attrs = without_keys(variable.attrs, ["_FillValue"])
        variable = xr.Variable(variable.dims, variable.data, attrs, variable.encoding)
    variable = _decoded(variable)

    cleaning = _cleaning_of_numbers(variable, name, na_values)
    if are_zeros_in_doubt and "_FillValue" in variable.encoding:  # xarray has made NaN of them.
        cleaning = replace(cleaning, refusal_of_nan=_zero_refusal(name))
    elif are_zeros_in_doubt:
        cleaning = replace(cleaning, doubts=(*cleaning.doubts, Doubt(Marks((0,)), _zero_refusal(name))))
    return _cleaned(variable, cleaning, is_settled)


def masked(variable: xr.Variable, name: str, na_values: Sequence[str] = ()) -> xr.Variable:
    """Make NaN of every missing value. In memory, whole numbers stay so if none is missing."""
    require_chunks(variable, name, () if is_packed(variable) else numbers_among(na_values))
    return with_gaps(variable, name, na_values)


def _has_packed_range(variable: xr.Variable) -> bool:
    """Tell whether real values have a valid range of whole numbers, which is then that of their packed form."""
    limits = [numbers_in(variable.attrs[key]) for key in RANGES if key in variable.attrs]
    return variable.dtype.kind == "f" and any(limit.dtype.kind in "iu" for limit in limits)


def with_doubtful_ranges(dataset: xr.Dataset) -> xr.Dataset:
    """Note on the variables what only the Dataset knows. In one that bigmix wrote, drop the ranges that do not hold.

    Version 0.1's `ingest` unpacked the values and kept the range of the packed ones. Later ones apply a true range.
    """
    if dataset.attrs.get("bigmix_format") != "result":
        return with_store_noted(dataset)
    applies_ranges = not str(dataset.attrs.get("bigmix_version")).startswith("0.1.")
    dataset = dataset.copy()
    for variable in dataset.variables.values():
        if applies_ranges or _has_packed_range(variable):
            variable.attrs = without_keys(variable.attrs, RANGES)
        if not any(key in variable.attrs for key in RANGES):
            variable.encoding.pop("dtype", None)  # Nor is a whole number here a default fill.
    return dataset


def auxiliaries(dataset: xr.Dataset) -> list[str]:
    """List the variables that others name as their bounds or projection."""
    names = []
    for variable in dataset.variables.values():
        facts = variable.encoding | variable.attrs
        names += [str(facts[key]) for key in ("bounds", "climatology") if key in facts]
        names += projections_in(str(facts.get("grid_mapping", "")))
    return [name for name in dict.fromkeys(names) if name in dataset.data_vars]


def projections_in(grid_mapping: str) -> list[str]:
    """List the variables in a `grid_mapping`, which is one name or has the form `crs: x y other_crs: lat lon`."""
    words = grid_mapping.replace(":", ": ").split()
    return [word.removesuffix(":") for word in words if word.endswith(":")] or words
