"""Copying a Zarr store into a NetCDF-4 file, chunk by chunk.

h5netcdf writes it, since h5py is safe among threads. netCDF-C is not, and xarray may be in it at any moment.
"""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Self

import numpy as np
import zarr
from zarr.abc.store import Store

from bigmix.blocks.blocks import cells
from bigmix.blocks.reading import Region
from bigmix.errors import BigmixError, import_extra
from bigmix.kernels.memory import Array
from bigmix.storage.location import Document
from bigmix.storage.results.encoding import NO_TIME
from bigmix.storage.results.format import Root
from bigmix.storage.results.zarr.documents import arrays_in, dims_of, documents_in, sizes_of

if TYPE_CHECKING:
    import h5netcdf
    from _typeshed import ReadableBuffer

_TIME_UNITS = ("nanoseconds", "microseconds", "milliseconds", "seconds")
"""Each is a thousand of the one before."""
_ALLOWED_NAME = re.compile(r"[\w\x80-\U0010ffff][^/\x00-\x1f\x7f]*(?<! )")


def _import_h5py() -> ModuleType:
    return import_extra("h5py", "netcdf", "Writing NetCDF")


def import_h5netcdf() -> ModuleType:
    _import_h5py()
    return import_extra("h5netcdf", "netcdf", "Writing NetCDF")


def require_definable(root: Root) -> None:
    """Define the file in memory, so that a name or a type that NetCDF lacks is refused before the work."""
    with import_h5netcdf().File(io.BytesIO(), "w") as trial:
        try:
            _define_file(trial, root)
            for name, document in documents_in(root).items():
                _define_variable(trial, name, document)
        except (AttributeError, OSError, RuntimeError, TypeError, ValueError) as error:
            raise BigmixError(f"These results cannot be stored in NetCDF: {error}") from None


def copy_store(store: Store, root: Root, path: Path) -> None:
    with _GuardedFile(path, "w+") as output:
        try:
            with import_h5netcdf().File(output, "w") as file:
                _define_file(file, root)
                for name, document in documents_in(root).items():
                    array = zarr.open_array(store, path=name, mode="r")
                    _copy_array(array, name, document, file, output)
        finally:
            output.require_no_error()


def _copy_array(
    array: zarr.Array, name: str, document: Document, file: "h5netcdf.File", output: "_GuardedFile"
) -> None:
    times = _CoarseTimes.of(array)
    variable = _define_variable(file, name, document, times)
    for region, values in _chunks_of(array):
        stored = times.converted(values) if times else _storable_values(name, values)
        variable[region or ...] = stored  # The region of a single number is empty.
        output.require_no_error()


def _chunks_of(array: zarr.Array) -> Iterator[tuple[Region, Array]]:
    edges = tuple((*range(0, size, step), size) for size, step in zip(array.shape, array.chunks, strict=True))
    for _, region in cells(edges):
        yield region, np.asarray(array[region])


@dataclass(frozen=True)
class _CoarseTimes:
    """Stored times in the coarsest unit that loses no digit, since cftime knows no nanoseconds."""

    units: str
    divisor: int
    has_gaps: bool

    @classmethod
    def of(cls, array: zarr.Array) -> Self | None:
        """Read an array of times to find their unit. Give None for any other array."""
        unit, since, epoch = str(array.attrs.get("units")).partition(" since ")
        if not since or unit not in _TIME_UNITS or array.dtype != np.int64:
            return None

        # Begin with the coarsest unit, and go finer whenever a time is not a whole number of it.
        candidates = _TIME_UNITS[_TIME_UNITS.index(unit) :]
        n_steps_up = len(candidates) - 1
        has_gaps = False
        for _, ticks in _chunks_of(array):
            is_gap = ticks == NO_TIME
            has_gaps |= bool(is_gap.any())
            while (ticks[~is_gap] % 1000**n_steps_up).any():
                n_steps_up -= 1
        return cls(f"{candidates[n_steps_up]} since {epoch}", 1000**n_steps_up, has_gaps)

    def converted(self, ticks: Array) -> Array:
        return np.where(ticks == NO_TIME, NO_TIME, ticks // self.divisor)


def _define_file(file: "h5netcdf.File", root: Root) -> None:
    _set_attributes(file, root["attributes"])
    file.dimensions = sizes_of(arrays_in(root).values())


def _define_variable(
    file: "h5netcdf.File", name: str, document: Document, times: _CoarseTimes | None = None
) -> "h5netcdf.Variable":
    """Make a variable from the document of its Zarr array."""
    if not _ALLOWED_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a name that NetCDF allows. Rename it.")
    # Text of fixed width is described by an object, and every other type by its name.
    zarr_type = "string" if isinstance(document["data_type"], dict) else document["data_type"]
    if zarr_type.startswith("complex"):
        raise TypeError(f"{name!r} is of type {zarr_type}. Convert it, or drop it.")

    attributes = dict(document["attributes"])
    fill_value = np.nan if zarr_type.startswith("float") else None
    if zarr_type == "bool":
        attributes["dtype"] = "bool"  # By this, xarray reads the bytes back as booleans.
    if times:
        attributes["units"] = times.units
        fill_value = NO_TIME if times.has_gaps else None

    substitutes = {"string": _import_h5py().string_dtype(), "bool": "i1", "float16": "f4"}
    dtype = np.dtype(substitutes.get(zarr_type, zarr_type))
    variable = file.create_variable(name, dims_of(document), dtype, fillvalue=fill_value)
    _set_attributes(variable, attributes)
    return variable


def _set_attributes(node: "h5netcdf.File | h5netcdf.Variable", attributes: Document) -> None:
    for key, value in attributes.items():
        if key != "_FillValue":
            node.attrs[key] = _storable_attribute(value)


def _storable_attribute(value: object) -> np.ndarray | np.bytes_ | str:
    """Convert a JSON value to what NetCDF has: numbers, a list of numbers, or text."""
    items = value if isinstance(value, list) else [value]
    if items and all(type(item) in (int, float) for item in items):
        return np.array(value)

    text = value if isinstance(value, str) else json.dumps(value)
    if text and text.isascii():
        return np.bytes_(text)  # Text of fixed length is the kind that every reader takes.
    return text


def _storable_values(name: str, values: Array) -> Array:
    if values.dtype.kind == "S":
        values = np.strings.decode(values, "utf-8", "backslashreplace")
    if values.dtype.kind in "UT":
        texts = values.astype(object)
        if any("\0" in text for text in texts.flat):
            raise BigmixError(
                f"NetCDF cannot hold {name!r}, which has a NUL character. Write to Parquet or Zarr, or drop it."
            )
        return texts
    if values.dtype == np.float16:
        return values.astype(np.float32)
    if values.dtype.kind == "b":
        return values.astype("i1")
    return values


class _GuardedFile(io.FileIO):
    """A file that tells HDF5 that every write succeeded, since HDF5 crashes the process after one has failed.

    The error is kept, and `require_no_error` raises it.
    """

    error: OSError | None = None

    def write(self, content: "ReadableBuffer") -> int:
        rest = memoryview(content).cast("B")
        n_bytes = len(rest)
        try:
            while rest:
                n_written = super().write(rest)
                rest = rest[n_written:]
        except OSError as error:
            self.error = error.with_traceback(None)
        return n_bytes

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return size or 0

    def require_no_error(self) -> None:
        if self.error:
            raise self.error
