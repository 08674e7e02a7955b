"""pandas' types of times and numbers, as NumPy's."""

import re
from datetime import tzinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
from numpy.typing import ArrayLike

from bigmix.kernels.memory import Array
from bigmix.schema import TIME_ZONE

DEFAULT_FEATURE_DIM = "feature"
DEFAULT_TIME = "time"

# What `infer_dtype` says of objects that are all numbers.
_NUMBERS = ("floating", "integer", "mixed-integer-float", "integer-na", "decimal", "boolean")
_DAY_OR_MONTH = r"(\d\d?|[A-Za-z]{3,9})"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
_YEAR_LAST = rf"{_DAY_OR_MONTH}[-/. ]{_DAY_OR_MONTH}(, |[-/. ])\d{{4}}"
_DATE = re.compile(rf"\d{{4}}-\d\d$|({_YEAR_FIRST}|{_YEAR_LAST})($|[T ]\d)")


Zone = tzinfo | str
"""A time zone, or its name."""


def as_times(values: ArrayLike) -> Array | None:
    """Convert dates, periods or durations of any kind to NumPy's, in UTC. Give None for anything else."""
    if isinstance(values, pd.MultiIndex):
        return None
    column = pd.Series(values)
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if column.dtype == object and pd.api.types.infer_dtype(column) in ("date", "datetime"):
        column = pd.to_datetime(column, utc=True)
    column = column.infer_objects()

    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp().to_numpy()
    if column.dtype.kind not in "mM":
        return None
    if str(column.dtype).startswith(("date32", "date64")):
        column = column.astype("datetime64[us]")
    if column.dtype.kind == "M" and column.dt.tz is not None:
        column = column.dt.tz_convert(None)
    return column.to_numpy()


def spells_a_date(value: object) -> bool:
    """Tell whether it is text that begins with a date and its whole year, such as 2024-12-31 or 31 Dec 2024."""
    return isinstance(value, str) and _DATE.match(value) is not None


def as_numbers(objects: Array) -> Array | None:
    """Convert objects to floats. Give None unless all that are not missing are numbers."""
    is_missing = pd.isna(objects)
    if pd.api.types.infer_dtype(objects[~is_missing]) not in _NUMBERS:
        return None
    return np.where(is_missing, np.nan, objects).astype(np.float64)


def zone_name(zone: object) -> str:
    """Name a zone so that pandas reads it back. Arrow knows every library's zones; one with no name is UTC."""
    try:
        return pa.timestamp("us", zone).tz
    except (pa.ArrowException, TypeError):
        return "UTC"


def zone_of(variable: xr.Variable) -> Zone | None:
    """Find the zone of times that were turned into UTC. They stay in UTC if its name cannot be read back."""
    if TIME_ZONE not in variable.attrs or variable.dtype.kind != "M":
        return None
    try:
        return pd.DatetimeTZDtype(tz=variable.attrs[TIME_ZONE]).tz
    except (KeyError, TypeError, ValueError):
        return "UTC"
