"""The months of each calendar, and the offsets of time zones."""

from typing import Any

import numpy as np
import pandas as pd

from bigmix.data.time.timeline import on_the_wall
from bigmix.kernels.memory import Floats, Integers

# In seconds from 1970. Farther off, pandas may not know a zone's offset, which is then taken to stay as it is.
_FARTHEST_ZONED = 9e9


def _month_starts(year_days: float) -> Integers:
    """In days from the start of 1970, until the calendar whose mean year this is repeats; and then its end."""
    if year_days == 360:
        return 30 * np.arange(13)
    first, n_years = {365: ("1970", 1), 366: ("1972", 1), 365.25: ("1970", 4)}.get(year_days, ("1970", 400))
    days = (np.datetime64(first, "M") + np.arange(12 * n_years + 1)).astype("M8[D]").astype(np.int64)
    return days - days[0]


def months_later(days: Integers, counts: Integers, year_days: float) -> Integers:
    """The last day of a month stays the last."""
    starts = _month_starts(year_days)
    n_months, n_days = len(starts) - 1, starts[-1]

    def start_of(month: Integers) -> Integers:
        return month // n_months * n_days + starts[month % n_months]

    month = days // n_days * n_months + np.searchsorted(starts, days % n_days, "right") - 1
    last, same = start_of(month + counts + 1) - 1, start_of(month + counts) + days - start_of(month)
    return np.where(days + 1 == start_of(month + 1), last, np.minimum(same, last))


def zone_offsets(seconds: Floats, zone: Any, *, are_local: bool) -> Floats:
    """How far a zone is ahead of UTC. Of a repeated local time the first counts, and of a skipped one the next."""
    times = np.nan_to_num(seconds).clip(-_FARTHEST_ZONED, _FARTHEST_ZONED).astype("M8[s]").ravel()
    if are_local:
        zoned = pd.DatetimeIndex(times).tz_localize(
            zone, ambiguous=np.ones(len(times), bool), nonexistent="shift_forward"
        )
        spans = times - zoned.tz_convert(None).to_numpy()
    else:
        spans = on_the_wall(times, zone) - times
    return (spans / np.timedelta64(1, "s")).reshape(np.shape(seconds))
