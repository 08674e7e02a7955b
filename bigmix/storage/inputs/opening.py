"""Opening the data that a path names: one or more Zarr stores, or NetCDF, Parquet or text files."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from typing import Any

import xarray as xr

from bigmix.data.reading_options import merged_options, with_reading, with_units
from bigmix.data.tabular.use import ALL_COLUMNS, ColumnUse
from bigmix.errors import BigmixError
from bigmix.faults import is_transient, with_retries
from bigmix.storage.inputs.combining import combined
from bigmix.storage.inputs.finding import Found, find_input
from bigmix.storage.inputs.netcdf import open_netcdf
from bigmix.storage.inputs.parquet import open_parquet
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text_dataset import read_csv
from bigmix.storage.inputs.zarr_stores import open_zarr
from bigmix.storage.location import Location, PathLike

_OF_EVERY_FORMAT = ("na_values", "units")
_OF_ONE_FORMAT = {
    "CSV": [field.name for field in fields(CsvOptions)],
    "Parquet": [],
    "NetCDF": ["group"],
    "Zarr": ["group", "absent_chunks"],
}

FeatureDim = str | Sequence[str] | None


def options_for(kind: str, given: Mapping[str, Any], remembered: Mapping[str, Any]) -> dict[str, Any]:
    """All that hold. One that is given must apply to the format; one that is remembered is kept for its own."""
    given = {name: value for name, value in given.items() if value is not None}
    foreign = [name for name in given if name not in (*_OF_EVERY_FORMAT, *_OF_ONE_FORMAT[kind])]
    if foreign:
        raise BigmixError(f"--{foreign[0].replace('_', '-')} does not apply to {kind} input. Leave it out.")
    return merged_options(given, remembered)


def csv_options(options: Mapping[str, Any]) -> CsvOptions:
    return CsvOptions(**{name: options.get(name) for name in _OF_ONE_FORMAT["CSV"]})


@contextmanager
def opening(location: Location) -> Iterator[None]:
    try:
        yield
    except BigmixError:
        raise
    except Exception as error:  # Each backend has its own ways to fail.
        if is_transient(error):
            raise
        location.require_ranges(error)
        cause = None if location.has_secrets else error  # A traceback would print the URL that the cause quotes.
        raise BigmixError(f"Cannot open {location}: {error}") from cause


def _open_arrays(found: Found, feature_dim: FeatureDim, options: Mapping[str, Any]) -> xr.Dataset:
    open_store = partial(open_zarr, absent_chunks=options.get("absent_chunks"))
    open_one = open_store if found.format == "Zarr" else open_netcdf
    parts = [with_retries(partial(open_one, file, options.get("group"))) for file in found.files]
    return parts[0] if len(parts) == 1 else combined(parts, feature_dim, options.get("na_values", ()))


def open_found(
    found: Found,
    given: Mapping[str, Any],
    remembered: Mapping[str, Any],
    feature_dim: FeatureDim = None,
    use: ColumnUse = ALL_COLUMNS,
) -> xr.Dataset:
    """Arrays and large Parquet tables are opened lazily, and other tables are read."""
    options = options_for(found.format, given, remembered)
    if found.format == "CSV":
        dataset = read_csv(found.files, csv_options(options))
    elif found.format == "Parquet":
        dataset = open_parquet(found, use)
    else:
        dataset = _open_arrays(found, feature_dim, options)
    dataset = with_units(dataset, options.get("units", {}), are_required=given.get("units") is not None)
    return with_reading(dataset, options)


def open_input(path: PathLike | Location, feature_dim: FeatureDim = None, **given: Any) -> xr.Dataset:
    """`given` are reading options."""
    location = Location.of(path)
    with opening(location):
        return open_found(find_input(location), given, {}, feature_dim)
