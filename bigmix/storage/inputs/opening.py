"""Opening the data that a command names: Zarr, or one or more NetCDF, Parquet or CSV files."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dask
import xarray as xr

from bigmix.errors import BigmixError, import_extra
from bigmix.faults import is_transient
from bigmix.storage.inputs.csv_columns import CsvOptions
from bigmix.storage.inputs.tables import open_parquet, read_csv
from bigmix.storage.location import Location, PathLike

_ZARR_ROOTS = ("zarr.json", ".zgroup")
_SIGNATURES = {
    b"CDF\x01": "netcdf3",
    b"CDF\x02": "netcdf3",
    b"CDF\x05": "netcdf4",
    b"\x89HDF": "netcdf4",
    b"PAR1": "parquet",
}
_DEFAULT_FILL = 9.969209968386869e36


def _natural(file: Location) -> list[Any]:
    """So that part-10 follows part-9."""
    return [int(piece) if piece.isdigit() else piece for piece in re.split(r"(\d+)", file.url)]


def find_input(location: Location) -> tuple[str, list[Location]]:
    """The format, and the store or the files that a path or a pattern names."""
    if not location.exists():
        files = [Location.of(location.fs.unstrip_protocol(path)) for path in location.fs.glob(location.url)]
        if not files:
            raise BigmixError(f"There is no input at {location}.")
    elif not location.fs.isdir(location.url):
        files = [location]
    elif any((location / name).exists() for name in _ZARR_ROOTS):
        return "zarr", [location]
    elif not (files := [location / name for name in location.names() if name.endswith(".parquet")]):
        raise BigmixError(f"{location} is a folder, but not a finished Zarr store: it has no zarr.json or .zgroup.")
    formats = {_SIGNATURES.get(file.fs.cat_file(file.url, start=0, end=4), "csv") for file in files}
    if len({name.rstrip("34") for name in formats}) > 1:
        raise BigmixError(f"{location} matches files of several formats: {', '.join(sorted(formats))}.")
    return max(formats), sorted(files, key=_natural)


def _with_default_fill(dataset: xr.Dataset) -> xr.Dataset:
    """Values that were never written hold netCDF's own fill value, unless the variable names another."""
    for name, array in dataset.items():
        if array.dtype.kind == "f" and not {"_FillValue", "scale_factor", "add_offset"} & set(array.encoding):
            dataset[name] = array.where(array != _DEFAULT_FILL).assign_attrs(array.attrs)
    return dataset


def _open_netcdf(files: Sequence[Location], version: str) -> xr.Dataset:
    engine = "scipy"
    if version == "netcdf4":
        module = "netCDF4" if files[0].is_local else "h5netcdf"
        engine = import_extra(module, "netcdf", "Reading NetCDF-4").__name__.lower()
    sources = [file.url if file.is_local else file.fs.open(file.url) for file in files]
    with dask.config.set({"array.chunk-size": "32MiB"}):
        parts = [xr.open_dataset(source, engine=engine, chunks={}, decode_coords="all") for source in sources]
        parts = [
            _with_default_fill(_well_cut(part, source, engine)) for part, source in zip(parts, sources, strict=True)
        ]
    if len(parts) == 1:
        return parts[0]
    units = {(name, str(array.attrs.get("units"))) for part in parts for name, array in part.items()}
    if len(units) > len(dict(units)):
        name = next(name for name, unit in units if dict(units)[name] != unit)
        raise BigmixError(f"The files give {name!r} in different units.")
    options: Any = {"data_vars": "minimal", "coords": "different", "compat": "equals", "join": "exact"}
    return xr.combine_by_coords(parts, combine_attrs="drop_conflicts", **options)  # type: ignore[return-value]


def _well_cut(part: xr.Dataset, source: Any, engine: str) -> xr.Dataset:
    """Chunks of about 32 MB; Dask cannot size them where a variable holds objects."""
    sizes = {name: array for name, array in part.items() if array.dtype.kind in "biuf"}
    if all(array.nbytes < 2**25 for array in sizes.values()):
        return xr.open_dataset(source, engine=engine, chunks=-1, decode_coords="all")
    others = [
        str(name)
        for name, variable in part.variables.items()
        if variable.dtype.kind == "O" and name not in part.indexes
    ]
    numeric = xr.open_dataset(source, engine=engine, chunks="auto", decode_coords="all", drop_variables=others)
    return numeric.assign({name: part.variables[name] for name in others}).set_coords(list(part.coords))


@contextmanager
def opening(location: Location) -> Iterator[None]:
    try:
        yield
    except BigmixError:
        raise
    except Exception as error:  # Each backend has its own ways to fail.
        if is_transient(error):
            raise
        raise BigmixError(f"Cannot open {location}: {error}") from error


def open_input(path: PathLike | Location, **csv_options: Any) -> xr.Dataset:
    """Arrays and large Parquet tables are opened lazily; other tables are read."""
    location = Location.of(path)
    with opening(location):
        kind, files = find_input(location)
        if kind == "csv":
            return read_csv(files, CsvOptions(**csv_options))
        if kind == "parquet":
            return open_parquet(files)
        if kind != "zarr":
            return _open_netcdf(files, kind)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated metadata")
            return xr.open_zarr(location.zarr_store(read_only=True))
