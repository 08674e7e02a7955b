"""Results as one NetCDF-4 file, copied chunk by chunk from the Zarr store that the workers wrote.

h5netcdf writes it, since h5py is safe among threads. netCDF-C is not, and xarray may be in it at any moment.
"""

import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store

from bigmix.blocks.blocks import cells
from bigmix.blocks.reading import Region
from bigmix.errors import BigmixError, import_extra
from bigmix.kernels.memory import Array
from bigmix.storage.location import Location
from bigmix.storage.results.format import Format, Root
from bigmix.storage.results.ledger import PRIVATE, Ledger
from bigmix.storage.results.plan import Content, WritePlan
from bigmix.storage.results.zarr.format import Zarr

_TIME_UNITS = ("nanoseconds", "microseconds", "milliseconds", "seconds")
"""Each is a thousand of the one before."""
_NO_TIME = np.iinfo(np.int64).min
_NAME = re.compile(r"[\w\x80-\U0010ffff][^/\x00-\x1f\x7f]*(?<! )")
"""What netCDF allows."""


def _h5netcdf() -> ModuleType:
    import_extra("h5py", "netcdf", "Writing NetCDF")
    return import_extra("h5netcdf", "netcdf", "Writing NetCDF")


def _attribute(value: object) -> object:
    """NetCDF has text, numbers and lists of numbers. Text of fixed length is the kind that every reader takes."""
    items = value if isinstance(value, list) else [value]
    if items and all(type(item) in (int, float) for item in items):
        return np.array(value)
    text = value if isinstance(value, str) else json.dumps(value)
    return np.bytes_(text) if text and text.isascii() else text


def _set_attributes(node: Any, attributes: Mapping[str, object]) -> None:
    for key, value in attributes.items():
        if key != "_FillValue":
            node.attrs[key] = _attribute(value)


def _chunks(array: zarr.Array) -> Iterator[tuple[Region, Array]]:
    grid = tuple((*range(0, size, step), size) for size, step in zip(array.shape, array.chunks, strict=True))
    for _, region in cells(grid):
        yield region, np.asarray(array[region])


@dataclass(frozen=True)
class _Times:
    """Stored times in the coarsest unit that loses no digit. cftime knows no nanoseconds."""

    units: str
    divisor: int
    has_gaps: bool

    @classmethod
    def of(cls, array: zarr.Array) -> "_Times | None":
        unit, since, epoch = str(array.attrs.get("units")).partition(" since ")
        if not since or unit not in _TIME_UNITS or array.dtype != np.int64:
            return None
        coarser = _TIME_UNITS[_TIME_UNITS.index(unit) :]
        rank = len(coarser) - 1
        has_gaps = False
        for _, values in _chunks(array):
            is_gap = values == _NO_TIME
            has_gaps |= bool(is_gap.any())
            while (values[~is_gap] % 1000**rank).any():
                rank -= 1
        return cls(f"{coarser[rank]} since {epoch}", 1000**rank, has_gaps)

    def converted(self, values: Array) -> Array:
        return np.where(values == _NO_TIME, _NO_TIME, values // self.divisor)


def _define(file: Any, name: str, document: Mapping[str, Any], times: _Times | None = None) -> Any:
    """A variable, from its Zarr metadata."""
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a name that NetCDF allows. Rename it.")
    kind = "string" if isinstance(document["data_type"], dict) else document["data_type"]
    if kind.startswith("complex"):
        raise TypeError(f"{name!r} is of type {kind}. Convert it, or drop it.")
    attributes = dict(document["attributes"])
    fill_value = np.nan if kind.startswith("float") else None
    if kind == "bool":
        attributes["dtype"] = "bool"
    if times:
        attributes["units"] = times.units
        fill_value = _NO_TIME if times.has_gaps else None
    text = import_extra("h5py", "netcdf", "Writing NetCDF").string_dtype()
    dtype = np.dtype({"string": text, "bool": "i1", "float16": "f4"}.get(kind, kind))
    variable = file.create_variable(name, tuple(document.get("dimension_names") or ()), dtype, fillvalue=fill_value)
    _set_attributes(variable, attributes)
    return variable


def _begin(file: Any, root: Root) -> None:
    _set_attributes(file, root["attributes"])
    file.dimensions = dict(Zarr().outline(root).sizes)


def _storable(name: str, values: Array) -> Array:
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
    return values.astype("i1") if values.dtype.kind == "b" else values


class _Output(io.FileIO):
    """A file that keeps its errors from HDF5, which crashes the process after a write has failed."""

    error: OSError | None = None

    def write(self, content: Any) -> int:
        rest = memoryview(content).cast("B")
        n_bytes = len(rest)
        try:
            while rest:
                rest = rest[super().write(rest) :]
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


def _copy(store: Store, root: Root, path: Path) -> None:
    with _Output(path, "w+") as output:
        try:
            with _h5netcdf().File(output, "w") as file:
                _begin(file, root)
                for name, document in root["consolidated_metadata"]["metadata"].items():
                    array = zarr.open_array(store, path=name, mode="r")
                    times = _Times.of(array)
                    variable = _define(file, name, document, times)
                    for region, values in _chunks(array):
                        variable[region or ...] = times.converted(values) if times else _storable(name, values)
                        output.require_no_error()
        finally:
            output.require_no_error()


class NetCdf(Format):
    name = "NetCDF"

    def plan(self, content: Content) -> WritePlan:
        plan = Zarr().plan(content)
        with _h5netcdf().File(io.BytesIO(), "w") as trial:
            try:
                _begin(trial, plan.root)
                for name, document in plan.root["consolidated_metadata"]["metadata"].items():
                    _define(trial, name, document)
            except (AttributeError, OSError, RuntimeError, TypeError, ValueError) as error:
                raise BigmixError(f"These results cannot be stored in NetCDF: {error}") from None
        return plan

    def root(self, target: Location) -> Root | None:
        if not target.exists() or target.is_folder() or target.read(4) != b"\x89HDF":
            return None
        with target.open() as stream:
            try:
                with _h5netcdf().File(stream, "r") as file:
                    attributes = dict(file.attrs)
            except OSError as error:
                if error.errno is not None:
                    raise
                raise BigmixError(f"Cannot open {target}: {error}. Remove it, or choose another path.") from None
        attributes = {
            key: value.item() if isinstance(value, np.generic) else value for key, value in attributes.items()
        }
        return {"attributes": attributes} if attributes.get("bigmix_format") == "result" else None

    def finish(self, plan: WritePlan, ledger: Ledger, root: Root) -> Location:
        store = Zarr().finish(plan, ledger, root).zarr_store(read_only=True)
        result = ledger.store / PRIVATE / "result"
        with result.drafting() as path:
            _copy(store, root, path)
        return result
