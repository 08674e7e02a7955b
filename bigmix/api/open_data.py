"""`open_data`, which opens any input as the commands do."""

from collections.abc import Iterable, Mapping, Sequence

import xarray as xr

from bigmix.data.missing.masking import with_doubtful_ranges, with_gaps
from bigmix.errors import BigmixError
from bigmix.storage.inputs.opening import open_input
from bigmix.storage.location import PathLike


def _words(option: object) -> list[str] | None:
    """Give an option that is one value or several as a list of text."""
    if option is None:
        return None
    if isinstance(option, str) or not isinstance(option, Iterable):
        return [str(option)]
    return [str(word) for word in option]


def _with_gaps(dataset: xr.Dataset, na_values: Sequence[str]) -> xr.Dataset:
    """Blank the marked values of real variables. Any other may be an id, so its marks count once it is a feature."""
    dataset = with_doubtful_ranges(dataset)
    changed = {}
    for name, array in dataset.items():
        if array.dtype.kind != "f":
            continue
        blanked = with_gaps(array.variable, str(name), na_values)
        if blanked.data is not array.variable.data:
            changed[name] = blanked
    return dataset.assign(changed)


def open_data(
    path: PathLike,
    *,
    feature_dim: str | Sequence[str] | None = None,
    na_values: str | float | Iterable[str | float] | None = None,
    units: Mapping[str, str] | None = None,
    group: str | None = None,
    absent_chunks: str | None = None,
    separator: str | None = None,
    header_line: int | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    date_order: str | None = None,
    date_format: str | None = None,
    text_columns: str | Iterable[str] | None = None,
) -> xr.Dataset:
    """Open any input as the commands do. A model that is fitted to it remembers the options.

    Parameters
    ----------
    path : a Zarr store, or NetCDF, Parquet or text files; a path, a URL or a pattern
    feature_dim : where several files are joined, the dimensions that hold the features
    na_values : more words or numbers that mean a missing value
    units : of the variables whose file gives none, by name
    group : NetCDF and Zarr: the group that holds the variables
    absent_chunks : Zarr: "missing" or "data", for what a chunk that is not there means
    separator, header_line, encoding, decimal, thousands, date_order, date_format, text_columns : of text

    Returns
    -------
    A Dataset. A table lies along `row`. Arrays and large Parquet tables are lazy.
    """
    if absent_chunks not in (None, "missing", "data"):
        raise BigmixError(f'absent_chunks must be "missing" or "data", not {absent_chunks!r}.')
    if units is not None and not isinstance(units, Mapping):
        raise BigmixError(f'units must give them by name, as {{"wind": "degrees"}}; not {units!r}.')
    if header_line is not None and (not isinstance(header_line, int) or header_line < 0):
        raise BigmixError(f"header_line must be the number of a line, or 0 if there is no header; not {header_line!r}.")

    marks = _words(na_values)
    dataset = open_input(
        path,
        feature_dim,
        na_values=marks,
        units=None if units is None else {str(name): str(unit) for name, unit in units.items()},
        group=group,
        absent_chunks=absent_chunks,
        separator=separator,
        header_line=header_line,
        encoding=encoding,
        decimal=decimal,
        thousands=thousands,
        date_order=date_order,
        date_format=date_format,
        text_columns=_words(text_columns),
    )
    return _with_gaps(dataset, marks) if marks else dataset
