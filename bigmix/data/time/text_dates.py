"""Dates that a table holds as text, as `pandas.read_csv` leaves them."""

import re
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from pandas.tseries.api import guess_datetime_format

from bigmix.blocks.batches import Column
from bigmix.data.pandas_types import spells_a_date
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array

ROWS_EXAMINED = 100_000
_DATES = np.dtype("M8[us]")


def _formats(first: str) -> list[str]:
    """List the formats that a column may have, if this is its first cell."""
    if re.match(r"\d{4}-\d\d($|-\d\d)", first):
        return ["ISO8601"]
    day_first_choices = [False] if first[:4].isdigit() else [False, True]
    with warnings.catch_warnings(action="ignore"):  # It warns where the cell allows only the other order.
        guesses = {guess_datetime_format(first, dayfirst=choice) for choice in day_first_choices} - {None}
    # "May" is both a long name and a short one.
    return sorted(guesses | {guess.replace("%B", "%b") for guess in guesses})


def _parsed(text: Array, form: str) -> Array:
    """Read text as times, in UTC where it has an offset. A cell of another format is missing."""
    dates = pd.to_datetime(text.astype(object), format=form, utc=True, errors="coerce")
    return dates.tz_convert(None).to_numpy().astype(_DATES)


def readings_of(variable: xr.Variable) -> list[Column]:
    """Read a column of text as dates, in each way that suits its first rows best. Other columns have no reading."""
    if variable.ndim != 1 or not variable.size or variable.dtype.kind not in "OUT":
        return []
    first = variable[:1].values[0]
    if not spells_a_date(first):
        return []

    examined = np.asarray(variable[:ROWS_EXAMINED].values)
    samples = {form: _parsed(examined, form) for form in _formats(first)}
    n_read = {form: np.count_nonzero(~np.isnat(dates)) for form, dates in samples.items()}
    distinct = {dates.tobytes(): form for form, dates in samples.items() if 0 < n_read[form] == max(n_read.values())}

    if variable.size <= ROWS_EXAMINED:
        return [samples[form] for form in distinct.values()]
    if isinstance(variable.data, da.Array):
        return [variable.data.map_blocks(_parsed, form, meta=np.empty(0, _DATES)) for form in distinct.values()]
    return [_parsed(variable.values, form) for form in distinct.values()]


def with_time_parsed(dataset: xr.Dataset, time: str) -> xr.Dataset:
    """Turn the variable `time` into dates, if it holds them as text."""
    variable = dataset.variables[time]
    readings = readings_of(variable)
    if not readings:
        return dataset
    if time in dataset.xindexes and dataset.xindexes.is_multi(time):  # A level cannot be replaced alone.
        return dataset
    if len(readings) > 1:
        raise BigmixError(
            f"The dates of {time!r}, such as {variable[:1].values[0]}, may have the day or the month first. "
            "Convert them, as with pandas.to_datetime."
        )
    dates = {time: xr.Variable(variable.dims, readings[0])}
    return dataset.assign_coords(dates) if time in dataset.coords else dataset.assign(dates)
