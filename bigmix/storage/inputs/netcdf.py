"""NetCDF files."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import BinaryIO

import dask
import xarray as xr

from bigmix.errors import import_extra
from bigmix.storage.inputs.datasets import chosen_group, open_decoding_times
from bigmix.storage.location import Location

_HDF5 = b"\x89HDF"
SIGNATURES = {b"CDF\x01": "scipy", b"CDF\x02": "scipy", b"CDF\x05": "netCDF4", _HDF5: "netCDF4"}
"""The first bytes of each kind of NetCDF file, with the module that reads it from a disk."""

_CHUNK_BYTES = 2**25
_OPENING = threading.Lock()
"""netCDF-C is not safe among threads, and xarray reads a file's metadata without taking its lock."""


def _open_in_chunks(open_with: Callable[..., xr.Dataset], **options: bool) -> xr.Dataset:
    """Open a file lazily, in chunks of about 32 MB."""
    as_stored = open_with(chunks={}, **options)
    if all(array.nbytes < _CHUNK_BYTES for array in as_stored.values() if array.dtype.kind in "biuf"):
        return open_with(chunks=-1, **options)

    # Dask cannot size the chunks of a variable that holds objects, so those keep the file's chunks.
    of_objects = {
        str(name): variable
        for name, variable in as_stored.variables.items()
        if variable.dtype.kind == "O" and name not in as_stored.indexes
    }
    with dask.config.set({"array.chunk-size": "32MiB"}):
        numeric = open_with(chunks="auto", drop_variables=list(of_objects), **options)
    return numeric.assign(of_objects).set_coords(list(as_stored.coords))


def _holds_data(dataset: xr.Dataset) -> bool:
    return any(array.ndim for array in dataset.values())


def _engine_for(file: Location) -> str:
    signature = file.read(4)
    module = SIGNATURES[signature]
    if signature == _HDF5 and not file.is_local:
        module = "h5netcdf"
    import_extra(module, "netcdf", "Reading NetCDF-4")
    return module.lower()  # xarray names each engine after its module.


def _source_for(file: Location, engine: str) -> str | BinaryIO | bytes:
    """Give what xarray reads from. A classic file cannot be read in parts from a server, so it is fetched whole."""
    if file.is_local:
        return file.url
    if engine == "h5netcdf":
        return file.open()
    return file.read()


class _NetcdfFile:
    """A file whose groups can be listed and opened."""

    def __init__(self, file: Location) -> None:
        self._engine = _engine_for(file)
        self._source = _source_for(file, self._engine)

    def open(self, group: str | None = None) -> xr.Dataset:
        """Open one group, by default the root."""
        is_fetched = isinstance(self._source, bytes)
        read: Callable[..., xr.Dataset] = xr.load_dataset if is_fetched else xr.open_dataset
        open_with = partial(read, self._source, engine=self._engine, decode_coords="all", group=group)
        if is_fetched:
            return open_decoding_times(open_with)
        return open_decoding_times(partial(_open_in_chunks, open_with))

    def groups_with_data(self) -> list[str]:
        groups: Mapping[str, xr.Dataset]
        if self._engine == "scipy":  # A classic file has only its root.
            groups = {"/": self.open()}
        else:
            groups = xr.open_groups(self._source, engine=self._engine, decode_cf=False)
        return [path for path, dataset in groups.items() if _holds_data(dataset)]


def _with_coordinates_of(root: xr.Dataset, group: xr.Dataset) -> xr.Dataset:
    """Add the coordinates that a group's dimensions have in the root."""
    shared = [dim for dim in root.indexes if dim not in group.coords and group.sizes.get(dim) == root.sizes[dim]]
    return group.assign_coords({dim: root.variables[dim] for dim in shared})


def _open_group(location: Location, group: str | None) -> xr.Dataset:
    """Open the group that is named, or else the one that holds data."""
    file = _NetcdfFile(location)
    if group is None:
        root = file.open()
        if _holds_data(root):
            return root

    groups_with_data = file.groups_with_data()
    dataset = file.open(chosen_group(location, group, groups_with_data))
    if not groups_with_data:
        return dataset
    return _with_coordinates_of(file.open(), dataset)


def open_netcdf(file: Location, group: str | None) -> xr.Dataset:
    with _OPENING:
        dataset = _open_group(file, group)

    for variable in dataset.variables.values():
        if "grid_mapping" in variable.encoding:  # As an attribute, it outlasts joining, masking and storing.
            variable.attrs["grid_mapping"] = variable.encoding.pop("grid_mapping")
    return dataset
