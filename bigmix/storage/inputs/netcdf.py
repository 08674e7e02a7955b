"""NetCDF files."""

import threading
from functools import partial
from typing import Any

import dask
import xarray as xr

from bigmix.errors import import_extra
from bigmix.storage.inputs.datasets import chosen_group, with_any_times
from bigmix.storage.location import Location

SIGNATURES = {b"CDF\x01": "scipy", b"CDF\x02": "scipy", b"CDF\x05": "netCDF4", b"\x89HDF": "netCDF4"}
_OPENING = threading.Lock()
"""netCDF-C is not safe among threads, and xarray reads a file's metadata without its own lock."""


def _well_cut(open_with: Any, **options: Any) -> xr.Dataset:
    """Chunks of about 32 MB; Dask cannot size them where a variable holds objects."""
    part = open_with(chunks={}, **options)
    if all(array.nbytes < 2**25 for array in part.values() if array.dtype.kind in "biuf"):
        return open_with(chunks=-1, **options)
    others = [str(name) for name, each in part.variables.items() if each.dtype.kind == "O" and name not in part.indexes]
    with dask.config.set({"array.chunk-size": "32MiB"}):
        numeric = open_with(chunks="auto", drop_variables=others, **options)
    return numeric.assign({name: part.variables[name] for name in others}).set_coords(list(part.coords))


def _holds_data(dataset: xr.Dataset) -> bool:
    return any(array.ndim for array in dataset.values())


def _opened(file: Location, group: str | None) -> xr.Dataset:
    """Classic files cannot be read in parts from a server, and so are fetched whole."""
    start = file.read(4)
    module = "h5netcdf" if start == b"\x89HDF" and not file.is_local else SIGNATURES[start]
    engine = import_extra(module, "netcdf", "Reading NetCDF-4").__name__.lower()
    source = file.url if file.is_local else file.open() if engine == "h5netcdf" else file.read()

    def open_with(group: str | None) -> xr.Dataset:
        options: Any = {"engine": engine, "decode_coords": "all", "group": group}
        if isinstance(source, bytes):
            return with_any_times(partial(xr.load_dataset, source, **options))
        return with_any_times(partial(_well_cut, partial(xr.open_dataset, source, **options)))

    if group is not None or not _holds_data(dataset := open_with(None)):
        groups = {"/": open_with(None)} if engine == "scipy" else xr.open_groups(source, engine=engine, decode_cf=False)
        filled = [path for path, each in groups.items() if _holds_data(each)]
        dataset = open_with(chosen_group(file, group, filled))
        if group is not None or filled:  # A group's dimensions may have their coordinates in the root.
            root = open_with(None)
            shared = [
                dim for dim in root.indexes if dim not in dataset.coords and dataset.sizes.get(dim) == root.sizes[dim]
            ]
            dataset = dataset.assign_coords({dim: root.variables[dim] for dim in shared})
    return dataset


def open_netcdf(file: Location, group: str | None) -> xr.Dataset:
    with _OPENING:
        dataset = _opened(file, group)
    for variable in dataset.variables.values():
        if "grid_mapping" in variable.encoding:  # As an attribute, it outlasts joining, masking and storing.
            variable.attrs["grid_mapping"] = variable.encoding.pop("grid_mapping")
    return dataset
