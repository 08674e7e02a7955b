"""A table's one column of dates, which serves as its time when no other is named."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.batches import Column, batches_of
from bigmix.data.pandas_types import DEFAULT_TIME
from bigmix.data.time.axes import column_along, holds_times
from bigmix.data.time.ids import as_ids
from bigmix.data.time.spacing import Spacing
from bigmix.data.time.step import intervals
from bigmix.data.time.text_dates import ROWS_EXAMINED, readings_of
from bigmix.errors import BigmixError, listing
from bigmix.schema import FAULT

_LEAST_SHARE_OF_A_TIME = 0.9
"""A column that has dates in fewer of its rows marks events, such as repairs, and says nothing of gaps."""
_BY_ROWS = 'give step="row" to take the rows as they are.'


class DatedTable(NamedTuple):
    table: xr.Dataset
    """The table, with the dates as a coordinate."""
    column: str
    """The name of the column that held them."""


class _Candidate(NamedTuple):
    """A column's dates, in one of the ways to read them."""

    name: str
    dates: Column
    is_text: bool


class _Order(NamedTuple):
    """How the first dates run within their sequences."""

    goes_back: bool
    repeats: bool
    share_known: float
    is_even: bool
    """Whether they rise by one step from each row to the next, where both have a date."""

    @property
    def gives_steps(self) -> bool:
        return self.share_known == 1 and not self.repeats


def _candidates(table: xr.Dataset, name: str) -> list[_Candidate]:
    variable = table.variables[name]
    if variable.ndim != 1 or not variable.size or variable.dtype.kind == "m":
        return []
    if FAULT not in variable.attrs and holds_times(variable):
        return [_Candidate(name, column_along(table, name, variable.dims[0], in_memory=False), is_text=False)]
    return [_Candidate(name, dates, is_text=True) for dates in readings_of(variable)]


def _order_of(table: xr.Dataset, candidate: _Candidate, sequence: str | None) -> _Order:
    (dim,) = table.variables[candidate.name].dims
    has_ids = sequence in table.variables and table.variables[sequence].dims == (dim,)
    columns = [candidate.dates, column_along(table, sequence if has_ids else None, dim, in_memory=False)]
    _, (dates, ids) = next(batches_of([None if column is None else column[:ROWS_EXAMINED] for column in columns]))
    owners = np.zeros(len(dates), int) if ids is None else as_ids(ids).factorize()[0]
    is_known = ~pd.isna(dates)

    all_by_owner = owners.argsort(kind="stable")
    places = np.flatnonzero(is_known[all_by_owner])
    by_owner = all_by_owner[places]
    in_rows = dates[by_owner]
    spans = np.where(np.diff(owners[by_owner]) == 0, intervals(in_rows, candidate.name), np.nan)
    goes_back = bool((spans < 0).any())
    if goes_back:
        repeats = pd.DataFrame({"owner": owners[by_owner], "date": in_rows}).duplicated().any()
    else:
        repeats = (spans == 0).any()
    between_neighbours = np.where(np.diff(places) == 1, spans, np.nan)
    is_even = not goes_back and not repeats and Spacing.of(in_rows, between_neighbours, None).is_even
    return _Order(goes_back, bool(repeats), float(is_known.mean()), is_even)


def _require_no_choice(table: xr.Dataset, candidates: list[_Candidate], orders: list[_Order]) -> None:
    """Refuse dates that leave the time in doubt, unless some agree with the rows or none could give the steps."""
    if any(order.is_even and order.gives_steps for order in orders):
        return
    if not any(order.gives_steps for order in orders) and not all(order.goes_back for order in orders):
        return
    names = list(dict.fromkeys(candidate.name for candidate in candidates))
    if len(names) > 1:
        raise BigmixError(f"The table has dates in {listing(names)}. Name the time with time, or {_BY_ROWS}")
    doubt = f"The dates of {names[0]!r} may have the day or the month first. Convert them."
    raise BigmixError(f"{table.variables[names[0]].attrs.get(FAULT, doubt)} Or {_BY_ROWS}")


def with_dates_as_time(table: xr.Dataset, sequence: str | None, taken: Collection[str]) -> DatedTable | None:
    """Take the one column of dates that is not `taken` for something else, if it gives each row a time of its own."""
    names = [name for name in table.variables if isinstance(name, str) and name not in taken]
    candidates = [candidate for name in names for candidate in _candidates(table, name)]
    if not candidates:
        return None
    orders = [_order_of(table, candidate, sequence) for candidate in candidates]
    name, dates, is_text = candidates[0]
    if len(candidates) > 1 or FAULT in table.variables[name].attrs:
        _require_no_choice(table, candidates, orders)
        return None

    (order,) = orders
    if order.gives_steps and is_text:  # The text stays as it is, in case it is kept.
        return DatedTable(table.assign_coords({DEFAULT_TIME: (table.variables[name].dims, dates)}), name)
    if order.gives_steps:
        return DatedTable(table.set_coords(name), name)
    has_gaps = not order.is_even and not order.repeats and order.share_known >= _LEAST_SHARE_OF_A_TIME
    if order.goes_back or has_gaps:
        fault = "contradict the order of the rows" if order.goes_back else "show gaps between the rows"
        raise BigmixError(
            f"The dates of {name!r} {fault}, but cannot serve as the time, since some "
            f"{'repeat' if order.repeats else 'are missing'}. Name the time with time and any ids with sequence, or "
            f"{_BY_ROWS}"
        )
    return None
