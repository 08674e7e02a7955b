"""An index that looks like a time but was not named as one. It must agree with the rows, which are then the steps."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.batches import Column, batches_of
from bigmix.data.time.ids import as_ids
from bigmix.data.time.spacing import Spacing
from bigmix.data.time.step import intervals
from bigmix.data.time.text_dates import ROWS_EXAMINED, readings_of
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array
from bigmix.schema import INDEX

# Only its name tells a numbered time from the rows' ids, which filtering and shuffling leave in any order.
_UNITS_THAT_WRAP = {"season", "quarter", "month", "week", "day", "doy", "hour", "minute", "second"}
_WORDS_FOR_TIME = _UNITS_THAT_WRAP | {"year", "yr", "decade", "date", "time", "datetime", "timestamp", "timestep"}
_WORDS_FOR_TIME |= {"t", "step", "period", "epoch", "frame", "tick"}
_FORMATS_BY_DIGITS = {6: "%Y%m", 8: "%Y%m%d"}


def _words_in(name: Hashable) -> set[str]:
    """Split a name such as fiscal_year or FiscalYears into its words, in the singular."""
    return {word.lower().removesuffix("s") for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))}


def _rise_evenly(times: Array, owners: Array, may_wrap: bool) -> bool:
    """Tell whether each sequence's times stay or go on by one step. Those that `may_wrap` may also begin again."""
    spans = intervals(times, None)
    spans[(np.diff(owners) != 0) | (spans == 0)] = np.nan
    if may_wrap and (spans > 0).any():
        spans[(spans < 0) & (times[1:] == times.min())] = np.nan
    if (spans < 0).any():
        return False
    spacing = Spacing.of(times, spans, None)
    step = spacing.step(times)
    if step is None or spacing.is_even:
        return True
    if spacing.spells_dates:
        form = _FORMATS_BY_DIGITS.get(len(str(int(times[0]))), "%Y%m%d%H%M%S")
        dates = pd.to_datetime(times.astype(np.int64).astype(str), format=form, errors="coerce")
        return not dates.hasnans and _rise_evenly(dates.to_numpy(), owners, may_wrap=False)
    return bool((step.count(times, None)[~np.isnan(spans)] == 1).all())


def _agrees_with_rows(times: Column, ids: Column | None, may_wrap: bool) -> bool:
    """Check all times that are in memory, or the first of lazy ones. A row with no time is passed over."""
    if isinstance(times, np.ndarray) and (ids is None or isinstance(ids, np.ndarray)):
        some_times = times
        some_ids = ids
    else:
        firsts = [None if column is None else column[:ROWS_EXAMINED] for column in (times, ids)]
        _, (some_times, some_ids) = next(batches_of(firsts))
    owners = np.zeros(len(some_times), int) if some_ids is None else as_ids(some_ids).factorize()[0]
    rows = np.flatnonzero(~pd.isna(some_times))
    rows = rows[owners[rows].argsort(kind="stable")]
    return _rise_evenly(some_times[rows], owners[rows], may_wrap)


def require_index_in_step(coords: xr.Dataset, dim: Hashable, ids: Column | None, is_frame: bool) -> None:
    """Refuse an index of numbered times, or an array's of dates as text, if it runs backwards or shows gaps."""
    for name in dict.fromkeys([dim, *coords.xindexes, *coords.encoding.get(INDEX, ())]):
        variable = coords.variables.get(name)
        if variable is None or variable.dims != (dim,) or variable.size < 2:
            continue
        words = _words_in(name)
        are_numbers = variable.dtype.kind in "iuf"
        if are_numbers and words & _WORDS_FOR_TIME:
            readings = [variable.data if variable.chunks else np.asarray(variable.values)]
        else:  # A table's text has been searched for dates already.
            readings = [] if is_frame or name != dim else readings_of(variable)
        may_wrap = are_numbers and bool(words & _UNITS_THAT_WRAP)
        if readings and not any(_agrees_with_rows(times, ids, may_wrap) for times in readings):
            raise BigmixError(
                f"{name!r} looks like the time, but it runs backwards or shows gaps. Give time={name!r} to order the "
                'rows by it, or step="row" to take the rows as they are.'
            )
