"""Opening the data that a path names: one or more Zarr stores, or NetCDF, Parquet or text files."""

from collections.abc import Iterator, Mapping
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
from bigmix.storage.inputs.finding import InputFiles, find_input
from bigmix.storage.inputs.joining import FeatureDim
from bigmix.storage.inputs.netcdf import open_netcdf
from bigmix.storage.inputs.parquet import open_parquet
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text_dataset import read_csv
from bigmix.storage.inputs.zarr_stores import open_zarr
from bigmix.storage.location import Location, PathLike

_COMMON_OPTIONS = ("na_values", "units")
_OPTIONS_BY_FORMAT = {
    "CSV": [field.name for field in fields(CsvOptions)],
    "Parquet": [],
    "NetCDF": ["group"],
    "Zarr": ["group", "absent_chunks"],
}

ReadingKeywords = Mapping[str, Any]
"""Reading options by name, as a model's file keeps them in JSON."""


def options_for(file_format: str, requested: ReadingKeywords, remembered: ReadingKeywords) -> ReadingKeywords:
    """Merge the options of this call with those that a model remembers.

    An option of this call must apply to the format. A remembered one need not: it is kept for the format that has it.
    """
    chosen = {name: value for name, value in requested.items() if value is not None}
    applicable = {*_COMMON_OPTIONS, *_OPTIONS_BY_FORMAT[file_format]}
    foreign = [name for name in chosen if name not in applicable]
    if foreign:
        raise BigmixError(f"--{foreign[0].replace('_', '-')} does not apply to {file_format} input. Leave it out.")
    return merged_options(chosen, remembered)


def csv_options(options: ReadingKeywords) -> CsvOptions:
    return CsvOptions(**{name: options.get(name) for name in _OPTIONS_BY_FORMAT["CSV"]})


@contextmanager
def opening(location: Location) -> Iterator[None]:
    """Turn any lasting failure to open the input into a refusal that names it."""
    try:
        yield
    except BigmixError:
        raise
    except Exception as error:  # Each backend has its own ways to fail.
        if is_transient(error):
            raise
        location.raise_if_about_ranges(error)
        cause = None if location.has_secrets else error  # A traceback would print the URL that the cause quotes.
        raise BigmixError(f"Cannot open {location}: {error}") from cause


def _open_arrays(source: InputFiles, feature_dim: FeatureDim, options: ReadingKeywords) -> xr.Dataset:
    def open_part(file: Location) -> xr.Dataset:
        if source.format == "Zarr":
            return open_zarr(file, options.get("group"), options.get("absent_chunks"))
        return open_netcdf(file, options.get("group"))

    parts = [with_retries(partial(open_part, file)) for file in source.files]
    if len(parts) == 1:
        return parts[0]
    return combined(parts, [str(file) for file in source.files], feature_dim, options.get("na_values", ()))


def open_files(
    source: InputFiles,
    requested: ReadingKeywords,
    remembered: ReadingKeywords,
    feature_dim: FeatureDim = None,
    use: ColumnUse = ALL_COLUMNS,
) -> xr.Dataset:
    """Open an input's files as one Dataset. Arrays and large Parquet tables are lazy, and other tables are read."""
    options = options_for(source.format, requested, remembered)
    if source.format == "CSV":
        dataset = read_csv(source.files, csv_options(options))
    elif source.format == "Parquet":
        dataset = open_parquet(source, use)
    else:
        dataset = _open_arrays(source, feature_dim, options)
    dataset = with_units(dataset, options.get("units", {}), are_required=requested.get("units") is not None)
    return with_reading(dataset, options)


def open_input(path: PathLike | Location, feature_dim: FeatureDim = None, **requested: Any) -> xr.Dataset:
    """Find the input at a path, a URL or a pattern, and open it with some reading options."""
    location = Location.of(path)
    with opening(location):
        return open_files(find_input(location), requested, {}, feature_dim)
