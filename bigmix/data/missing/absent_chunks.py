"""Zarr reads a chunk that is not there as its fill value, which may look like data.

A writer leaves out a chunk that holds nothing else, but so does a copy that was cut short. Only the user knows which.
"""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

import cloudpickle
import numpy as np
import xarray as xr
from dask.base import is_dask_collection, tokenize

from bigmix.data.missing.marks import StoredForm, as_floats, has_zero_fill, numbers_in, without_keys
from bigmix.data.missing.opened_arrays import FilteredArray, Region, filtered, is_as_opened, opened_behind
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array

if TYPE_CHECKING:  # Importing Zarr takes half a second, which a fit in memory need not wait for.
    import zarr

_SETTLED = "bigmix_absent_chunks"
"""The key in a variable's encoding that says what its absent chunks were taken for."""
_PATH = "bigmix_zarr_path"
"""The key in a loaded variable's encoding that gives its path in the store."""


class _ZarrArrayFinder(cloudpickle.Pickler):
    """Finds the Zarr arrays in an opened array. Pickling is the one public way to visit all that it holds."""

    def __init__(self, with_settled: bool) -> None:
        super().__init__(io.BytesIO())
        self.with_settled = with_settled
        self.arrays: list[zarr.Array] = []

    def persistent_id(self, item: object) -> int | None:
        """Note a Zarr array. Pickle looks inside an item only if this gives None."""
        if isinstance(item, sys.modules["zarr"].Array):
            self.arrays.append(item)
            return 0
        if isinstance(item, FilteredArray) and item.settles_absent_chunks and not self.with_settled:
            return 0
        holds_no_zarr_array = isinstance(item, xr.backends.FileManager | io.IOBase | np.ndarray)
        return 0 if holds_no_zarr_array else None


def zarr_arrays_behind(variable: xr.Variable, *, with_settled: bool = True) -> list[zarr.Array]:
    """Find the Zarr arrays that a variable is read from. One is settled once its absent chunks have a meaning."""
    if "zarr" not in sys.modules:
        return []
    import zarr

    search = _ZarrArrayFinder(with_settled)
    if is_dask_collection(variable):
        search.dump(opened_behind(variable.data))
    elif "chunks" in variable.encoding:  # Only xarray's reader of Zarr sets this.
        search.dump(variable)
    if not search.arrays and _PATH in variable.encoding:
        with suppress(OSError, ValueError):  # The store may be gone, or the variable be from one of its groups.
            return [zarr.open_array(variable.encoding["source"], path=variable.encoding[_PATH], mode="r")]
    return search.arrays


def _variables_but_indexes(dataset: xr.Dataset) -> dict[Hashable, xr.Variable]:
    """Leave out the indexes. One lacks a chunk whenever it is a single 0, as a daily store's time is."""
    indexes = set(dataset.xindexes)
    return {name: variable for name, variable in dataset.variables.items() if name not in indexes}


def with_store_noted(dataset: xr.Dataset) -> xr.Dataset:
    """Note on loaded variables which store they came from, since only the Dataset knows."""
    store = str(dataset.encoding.get("source", ""))
    if not os.path.isdir(store):
        return dataset
    variables = _variables_but_indexes(dataset)
    loaded = [name for name, variable in variables.items() if "chunks" in variable.encoding and not variable.chunks]
    dataset = dataset.copy()
    for name in loaded:
        dataset.variables[name].encoding |= {"source": store, _PATH: str(name)}
    return dataset


def _fill_is_a_gap(array: zarr.Array, variable: xr.Variable, gaps: Collection[float]) -> bool:
    """Tell whether the value that Zarr gives for an absent chunk will be masked as missing anyway."""
    fill = float(array.fill_value or 0)
    if np.isnan(fill) or fill in gaps:
        return True
    declared = [*numbers_in(array.attrs.get("_FillValue", ())), *numbers_in(array.attrs.get("missing_value", ()))]
    if array.metadata.zarr_format == 2 and fill != 0:
        declared.append(fill)
    if not has_zero_fill(variable):
        declared.extend(numbers_in((variable.attrs | variable.encoding).get("_FillValue", ())))
    if fill in declared:
        return True
    # Zarr's own fill value marks a gap too, but smaller ones are defaults, or labels.
    return abs(fill) > 1 and variable.encoding.get("fill_value") == array.fill_value


def arrays_in_doubt(variable: xr.Variable, gaps: Collection[float] = ()) -> list[zarr.Array]:
    """Find the arrays behind a variable whose absent chunks, if they have any, would be read as data."""
    if variable.encoding.get(_SETTLED):
        return []
    unsettled = zarr_arrays_behind(variable, with_settled=False)
    numeric = [array for array in unsettled if array.dtype.kind in "biuf" and array.ndim]
    return [array for array in numeric if not _fill_is_a_gap(array, variable, gaps)]


def _is_whole_result(array: zarr.Array, absent: Array) -> bool:
    """Tell whether bigmix left these chunks out, as it does those that are all 0, all false, or all -1 in labels."""
    from bigmix.data.missing.chunk_listing import is_in_a_result

    is_likely = array.dtype.kind in "bu" or array.basename.endswith("label") or absent.all()
    return bool(is_likely) and is_in_a_result(array)


def require_chunks(variable: xr.Variable, name: str, gaps: Collection[float] = ()) -> None:
    """Refuse absent chunks that would be read as data. `gaps` are numbers that the user has said to be missing."""
    for array in arrays_in_doubt(variable, gaps):
        from bigmix.data.missing.chunk_listing import absent_chunks_of

        absent = absent_chunks_of(array)
        if absent.any() and not _is_whole_result(array, absent):
            raise BigmixError(
                f"{array.basename or name!r} lacks {absent.sum():,} of its {absent.size:,} chunks, which Zarr reads "
                f"as {array.fill_value or 0}. If they were left out for holding nothing else, give --absent-chunks "
                "data; if they are gaps, --absent-chunks missing. In Python, open the store with "
                'bm.open_data(path, absent_chunks="data") or "missing".'
            )


@dataclass(frozen=True)
class _Blanking:
    """Makes the values of absent chunks missing."""

    absent: Array
    chunk_shape: tuple[int, ...]
    shape: tuple[int, ...]
    fill: float

    def __dask_tokenize__(self) -> Hashable:
        """A stored result is recognised by its input's Dask name, so that holds no module's path."""
        return ("blanking", tokenize(self.absent), self.chunk_shape, self.shape, self.fill)

    def __call__(self, values: Array, region: Region) -> Array:
        axes = zip(region, self.shape, self.chunk_shape, strict=True)
        cells = [np.arange(*span.indices(size)) // length for span, size, length in axes]
        is_absent = self.absent[np.ix_(*cells)]
        if values.dtype.kind in "mM":
            return np.where(is_absent, np.array("NaT", values.dtype), values)
        if not np.allclose(values[is_absent], self.fill):
            raise BigmixError(
                "The data was reordered or changed after it was opened, so its absent chunks cannot be found. Open it "
                'with bm.open_data(path, absent_chunks="missing").'
            )
        return np.where(is_absent, np.nan, as_floats(values))


class _Keeping:
    """Leaves the values of absent chunks as they are."""

    def __dask_tokenize__(self) -> Hashable:
        """A plain function would put its module's path into the Dask name."""
        return "keeping"

    def __call__(self, values: Array, region: Region) -> Array:
        return values


def _as_data(variable: xr.Variable) -> xr.Variable:
    """Note that the fill value of a variable's absent chunks is data."""
    if variable.chunks and is_as_opened(variable.data):  # This outlasts arithmetic, which the encoding does not.
        settled = filtered(variable.data, _Keeping(), variable.dtype, settles_absent_chunks=True)
        variable = variable.copy(deep=False, data=settled)
    else:
        variable = variable.copy(deep=False)
    variable.encoding[_SETTLED] = "data"
    return variable


def _as_missing(variable: xr.Variable, array: zarr.Array) -> xr.Variable:
    """Make NaN of a variable's absent chunks, if they can still be found."""
    from bigmix.data.missing.chunk_listing import absent_chunks_of

    absent = absent_chunks_of(array)
    if not absent.any():
        return _as_data(variable)
    if variable.chunks is None:  # What is not loaded yet must stay so.
        variable = variable.chunk(variable.encoding.get("preferred_chunks", -1))
    stored_dims = tuple(variable.encoding.get("preferred_chunks", variable.dims))
    if not (is_as_opened(variable.data) and variable.shape == array.shape and variable.dims == stored_dims):
        return variable  # Its absent chunks cannot be found again.

    fill = StoredForm.of(variable).unpacked(float(array.fill_value or 0))
    dtype = variable.dtype if variable.dtype.kind in "mM" else np.result_type(variable.dtype, np.float32)
    blanking = _Blanking(absent, array.chunks, array.shape, fill)
    blanked = filtered(variable.data, blanking, dtype, settles_absent_chunks=True)
    return xr.Variable(variable.dims, blanked, variable.attrs, variable.encoding | {_SETTLED: "missing"})


def _settled(variable: xr.Variable, meaning: str) -> xr.Variable:
    """Give absent chunks their meaning. A variable that cannot be settled stays as it is, and is refused if used."""
    arrays = arrays_in_doubt(variable)
    if not arrays or variable.dtype.kind not in "biufmM":
        return variable
    is_masked_at_zero = has_zero_fill(variable) and "_FillValue" in variable.encoding
    if is_masked_at_zero and np.dtype(variable.encoding["dtype"]).kind == "f":
        return variable  # xarray has mixed its zeros with its gaps.

    if meaning == "data":
        variable = _as_data(variable)
    elif len(arrays) == 1 and not is_masked_at_zero:
        variable = _as_missing(variable, arrays[0])
    else:
        return variable
    if not has_zero_fill(variable) or _SETTLED not in variable.encoding:
        return variable

    # The user has said what the fill value means, so the zeros that are stored are data.
    data = variable.fillna(0).data if is_masked_at_zero else variable.data
    attrs = without_keys(variable.attrs, ["_FillValue"])
    encoding = without_keys(variable.encoding, ["_FillValue"])
    return xr.Variable(variable.dims, data, attrs, encoding)


def with_absent_chunks_as(dataset: xr.Dataset, meaning: object) -> xr.Dataset:
    """Apply the reading option `absent_chunks` to every variable."""
    if meaning is None:
        return dataset
    if meaning not in ("missing", "data"):
        raise BigmixError(f'absent_chunks must be "missing" or "data", not {meaning!r}.')
    variables = _variables_but_indexes(dataset)
    settled = {name: _settled(variable, str(meaning)) for name, variable in variables.items()}
    return dataset.assign({name: variable for name, variable in settled.items() if variable is not variables[name]})
