"""Opening the data that a command names."""

import warnings

import dask
import xarray as xr

from bigmix.errors import BigmixError, import_extra
from bigmix.faults import is_passing
from bigmix.storage.location import Location, PathLike

_ZARR_ROOTS = ("zarr.json", ".zgroup")


def is_zarr(location: Location) -> bool:
    return any((location / name).exists() for name in _ZARR_ROOTS)


def _open_netcdf(location: Location) -> xr.Dataset:
    with location.fs.open(location.url, "rb") as file:
        signature = file.read(4)
    if signature in (b"CDF\x01", b"CDF\x02"):
        return xr.open_dataset(location.url, engine="scipy", chunks="auto")
    if signature not in (b"\x89HDF", b"CDF\x05"):
        raise BigmixError(f"{location} is neither a Zarr store nor a NetCDF file.")
    import_extra("netCDF4", "netcdf", "Reading NetCDF-4")
    return xr.open_dataset(location.url, engine="netcdf4", chunks="auto")


def open_input(path: PathLike | Location) -> xr.Dataset:
    """Open a Zarr store or a NetCDF file, lazily."""
    location = Location.of(path)
    if not location.exists():
        raise BigmixError(f"There is no input at {location}.")
    try:
        if not location.fs.isdir(location.url):
            with dask.config.set({"array.chunk-size": "32MiB"}):
                return _open_netcdf(location)
        if not is_zarr(location):
            raise BigmixError(f"{location} is a folder, but not a finished Zarr store: it has no zarr.json or .zgroup.")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated metadata")
            return xr.open_zarr(location.zarr_store(read_only=True))
    except BigmixError:
        raise
    except Exception as error:  # Each backend has its own ways to fail.
        if is_passing(error):
            raise
        raise BigmixError(f"Cannot open {location}: {error}") from error
