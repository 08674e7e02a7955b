"""A table's one column of dates, which serves as its time when no other is named."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.batches import Column, batches_of
from bigmix.data.pandas_types import DEFAULT_TIME, spells_a_date
from bigmix.data.time.axes import column_along, holds_times
from bigmix.data.time.ids import as_ids
from bigmix.errors import BigmixError
from bigmix.schema import FAULT

_ROWS_EXAMINED = 100_000


class DatedTable(NamedTuple):
    table: xr.Dataset
    """The table, with the dates as a coordinate."""
    column: str
    """The name of the column that held them."""


def _spells_dates(variable: xr.Variable) -> bool:
    """Tell whether a column in memory holds dates as text, as `pandas.read_csv` leaves them."""
    return variable.dtype.kind in "OUT" and not variable.chunks and spells_a_date(variable[:1].values[0])


def _holds_dates(variable: xr.Variable) -> bool:
    if variable.ndim != 1 or not variable.size or variable.dtype.kind == "m" or FAULT in variable.attrs:
        return False
    return _spells_dates(variable) or holds_times(variable)


def with_dates_as_time(table: xr.Dataset, sequence: str | None, taken: Collection[str]) -> DatedTable | None:
    """Take the one column of dates that is not `taken` for something else, if it gives each row a time of its own."""
    names = [str(name) for name, column in table.variables.items() if name not in taken and _holds_dates(column)]
    if len(names) != 1:
        return None
    (name,) = names
    variable = table.variables[name]
    (dim,) = variable.dims

    if _spells_dates(variable):  # The text stays as it is, in case it is kept.
        parsed = pd.to_datetime(variable.values, format="ISO8601", utc=True, errors="coerce")
        dates = parsed.tz_convert(None).to_numpy()
        dated = table.assign_coords({DEFAULT_TIME: (dim, dates)})
    else:
        dates = column_along(table, name, dim, in_memory=False)
        dated = table.set_coords(name)

    has_ids = sequence in table.variables and table.variables[sequence].dims == (dim,)
    ids = column_along(table, sequence if has_ids else None, dim, in_memory=False)
    return DatedTable(dated, name) if _can_be_steps(name, [dates, ids]) else None


def _can_be_steps(name: str, columns: list[Column | None]) -> bool:
    """Examine the first dates and ids. Dates that repeat or are missing must not contradict the rows' order."""
    _, (dates, ids) = next(batches_of([None if column is None else column[:_ROWS_EXAMINED] for column in columns]))
    owners = np.zeros(len(dates), int) if ids is None else as_ids(ids).factorize()[0]
    is_known = ~pd.isna(dates)

    by_owner = np.flatnonzero(is_known)[owners[is_known].argsort(kind="stable")]
    is_within = np.diff(owners[by_owner]) == 0
    in_rows = dates[by_owner]
    goes_back = (is_within & (in_rows[1:] < in_rows[:-1])).any()

    if goes_back:
        repeats = pd.DataFrame({"owner": owners[by_owner], "date": in_rows}).duplicated().any()
    else:
        repeats = (is_within & (in_rows[1:] == in_rows[:-1])).any()
    if is_known.all() and not repeats:
        return True
    if goes_back:
        raise BigmixError(
            f"The dates of {name!r} contradict the order of the rows, but cannot order them, since some "
            f"{'repeat' if repeats else 'are missing'}. Name the time with time and any ids with sequence, or give "
            'step="row" to take the rows as they are.'
        )
    return False
