"""A table's one column of dates, which serves as its time when no other is named."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.batches import batches_of
from bigmix.data.time.axes import column_along, holds_times
from bigmix.data.time.ids import as_ids
from bigmix.errors import BigmixError
from bigmix.schema import FAULT

_ROWS_EXAMINED = 100_000


def _holds_dates(variable: xr.Variable) -> bool:
    return variable.ndim == 1 and variable.dtype.kind != "m" and FAULT not in variable.attrs and holds_times(variable)


def date_column(table: xr.Dataset, sequence: str | None, taken: Collection[str]) -> str | None:
    """Find the one column of dates that is not `taken` for something else, if it gives each row a time of its own.

    Dates that repeat or are missing cannot be steps. They are passed over, unless they contradict the rows' order.
    """
    names = [str(name) for name in table.data_vars if name not in taken and _holds_dates(table.variables[name])]
    if len(names) != 1 or not table.variables[names[0]].size:
        return None
    (name,) = names
    (dim,) = table.variables[name].dims
    has_ids = sequence in table.variables and table.variables[sequence].dims == (dim,)

    columns = [column_along(table, key, dim, in_memory=False) for key in (name, sequence if has_ids else None)]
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
        return name
    if goes_back:
        raise BigmixError(
            f"The dates of {name!r} contradict the order of the rows, but cannot order them, since some "
            f"{'repeat' if repeats else 'are missing'}. Name the time with time and any ids with sequence, or give "
            'step="row" to take the rows as they are.'
        )
    return None
