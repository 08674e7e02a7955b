"""Opening the data that a command names: one or more Zarr stores, or NetCDF, Parquet or CSV files."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import xarray as xr

from bigmix.errors import BigmixError
from bigmix.faults import is_transient, with_retries
from bigmix.schema import READING
from bigmix.storage.inputs.combining import combined
from bigmix.storage.inputs.netcdf import SIGNATURES, open_netcdf
from bigmix.storage.inputs.parquet import InUse, open_parquet
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text.table import read_csv
from bigmix.storage.inputs.zarr_stores import is_zarr, open_zarr, zipped_zarr
from bigmix.storage.location import Location, PathLike

# The reading options of each format. `na_values` is applied to the variables in use, whatever their format.
_OPTIONS = {
    "CSV": [field.name for field in fields(CsvOptions)],
    "Parquet": [],
    "NetCDF": ["group"],
    "Zarr": ["group", "absent_chunks"],
}
# Giving one of a pair sets aside what a model remembers of both.
_PAIRS = ({"decimal", "thousands"}, {"date_order", "date_format"})


def _natural(file: Location) -> list[Any]:
    """So that part-10 follows part-9."""
    return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"([0-9]+)", file.url))]


def _found_at(location: Location) -> list[tuple[str, Location]]:
    if location.exists() and not location.is_folder():
        start = location.read(4)
        if start == b"PK\x03\x04" and (store := zipped_zarr(location)):
            return [("Zarr", store)]
        return [("NetCDF" if start in SIGNATURES else "Parquet" if start == b"PAR1" else "CSV", location)]
    if is_zarr(location):
        return [("Zarr", location)]
    if not location.exists():
        return []
    # Writers of tables leave markers and checksums beside them, under names that start so.
    files = [file for file in location.files() if not re.search(r"/[._]", file.url.removeprefix(location.url))]
    tables = [file for file in files if re.search(r"\.parquet$|\.pq$|=[^/]*/[^/]*$", file.url[len(location.url) :])]
    if not tables:
        raise BigmixError(f"{location} is a folder, but not a finished Zarr store: it has no zarr.json or .zgroup.")
    return [each for file in tables for each in _found_at(file)]


def find_input(location: Location) -> tuple[str, list[Location]]:
    """The format, and the stores or the files that a path or a pattern names."""
    found = _found_at(location) or [each for match in location.glob() for each in _found_at(match)]
    if not found:
        raise BigmixError(f"There is no input at {location}.")
    if len(formats := {kind for kind, _ in found}) > 1:
        raise BigmixError(f"{location} matches files of several formats: {', '.join(sorted(formats))}.")
    return formats.pop(), sorted((file for _, file in found), key=_natural)


def options_for(kind: str, given: Mapping[str, Any], remembered: Mapping[str, Any]) -> dict[str, Any]:
    """All that hold. One that is given must apply to the format; one that is remembered is kept for its own."""
    given = {name: value for name, value in given.items() if value is not None}
    for name in given.keys() - {"na_values", "units", *_OPTIONS[kind]}:
        raise BigmixError(f"--{name.replace('_', '-')} does not apply to {kind} input. Leave it out.")
    outdated = {name for pair in _PAIRS if pair & given.keys() for name in pair}
    return {name: value for name, value in remembered.items() if name not in outdated} | given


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


def open_input(
    path: PathLike | Location,
    feature_dim: Any = None,
    remembered: Mapping[str, Any] | None = None,
    in_use: InUse = list,
    **given: Any,
) -> xr.Dataset:
    """Arrays and large Parquet tables are opened lazily; other tables are read. `given` are reading options."""
    location = Location.of(path)
    with opening(location):
        kind, files = find_input(location)
        options = options_for(kind, given, remembered or {})
        if kind == "CSV":
            dataset = read_csv(files, CsvOptions(**{name: options.get(name) for name in _OPTIONS[kind]}))
        elif kind == "Parquet":
            dataset = with_retries(lambda: open_parquet(files, in_use))
        else:
            open_one = open_zarr if kind == "Zarr" else open_netcdf
            parts = [with_retries(lambda file=file: open_one(file, options.get("group"))) for file in files]  # type: ignore[misc]
            dataset = parts[0] if len(parts) == 1 else combined(parts, feature_dim, options.get("na_values", ()))
    return dataset.assign_attrs({READING: options}) if options else dataset
