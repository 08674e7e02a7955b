"""The months of each calendar, and the offsets of time zones.

`xarray.date_range` steps from one date at a time, and only between the starts or the ends of months. A forecast steps
from the last date of every sequence at once, whatever its day of the month.
"""

from typing import Literal

import numpy as np
import pandas as pd

from bigmix.data.pandas_types import Zone
from bigmix.kernels.memory import Array, Floats, Integers

# In seconds from 1970. Farther off, pandas may not know a zone's offset, which is then taken to stay as it is.
_FARTHEST_ZONED = 9e9

LAST_DAY = 31
# The usual days of series that keep to weekdays. They are no days of a month.
_FIRST_WEEKDAY = 32
_LAST_WEEKDAY = 33

# By the days of its mean year: the years of NumPy's calendar that make one cycle of another calendar.
_CYCLES = {365: range(1970, 1971), 366: range(1972, 1973), 365.25: range(1970, 1974)}
_GREGORIAN_CYCLE = range(1970, 2370)


def _month_starts(year_days: float) -> Integers:
    """List the first day of each month, from the start of 1970 until the calendar repeats; and then the cycle's end."""
    if year_days == 360:
        return 30 * np.arange(13)
    years = _CYCLES.get(year_days, _GREGORIAN_CYCLE)
    months = np.datetime64(str(years.start), "M") + np.arange(12 * len(years) + 1)
    days = months.astype("M8[D]").astype(np.int64)
    return days - days[0]


class _Months:
    """The months of one calendar. Days and months are counted from the start of 1970."""

    def __init__(self, year_days: float) -> None:
        self._starts = _month_starts(year_days)
        self._months_per_cycle = len(self._starts) - 1
        self._days_per_cycle = self._starts[-1]

    def first_day(self, months: Integers) -> Integers:
        cycles, in_cycle = np.divmod(months, self._months_per_cycle)
        return cycles * self._days_per_cycle + self._starts[in_cycle]

    def of_days(self, days: Integers) -> Integers:
        cycles, in_cycle = np.divmod(days, self._days_per_cycle)
        return cycles * self._months_per_cycle + np.searchsorted(self._starts, in_cycle, "right") - 1


def _weekday_from(days: Integers, roll: Literal["forward", "backward"]) -> Integers:
    """Move the days that fall on a weekend to the nearest weekday in one direction."""
    return np.busday_offset(days.astype("M8[D]"), 0, roll).astype(np.int64)


def usual_day(days: Integers, year_days: float) -> Integers:
    """Find the day of the month on which monthly dates fall, along the last axis. That of months' ends is 31.

    One date cannot tell: 28 February may belong to a series on the 28th, the 29th, the 30th or the last day.
    The first and the last weekdays of months have codes of their own.
    """
    calendar = _Months(year_days)
    months = calendar.of_days(days)
    are_last = days + 1 == calendar.first_day(months + 1)
    days_of_month = days - calendar.first_day(months) + 1
    usual = np.where(are_last.all(axis=-1), LAST_DAY, days_of_month.max(axis=-1))
    if year_days == 360 or year_days in _CYCLES:  # These calendars have no weekends.
        return usual

    is_moved = ~are_last.all(axis=-1) & (np.ptp(days_of_month, axis=-1) > 0)
    avoids_weekends = is_moved & np.is_busday(days.astype("M8[D]")).all(axis=-1)
    firsts = _weekday_from(calendar.first_day(months), "forward")
    lasts = _weekday_from(calendar.first_day(months + 1) - 1, "backward")
    for code, weekdays in ((_FIRST_WEEKDAY, firsts), (_LAST_WEEKDAY, lasts)):
        # Holidays move a few more.
        usual = np.where(avoids_weekends & ((days == weekdays).mean(axis=-1) > 0.5), code, usual)
    return usual


def months_later(days: Integers, counts: Integers, year_days: float, usual_days: Integers | int) -> Integers:
    """Move days by some months. A month's last day goes on as the `usual_days` of the month, where those exist."""
    calendar = _Months(year_days)
    months = calendar.of_days(days)
    is_last_day = days + 1 == calendar.first_day(months + 1)
    day_of_month = np.where(is_last_day, usual_days, days - calendar.first_day(months) + 1)

    first_day = calendar.first_day(months + counts)
    last_day = calendar.first_day(months + counts + 1) - 1
    later = np.minimum(first_day + day_of_month - 1, last_day)
    later = np.where(usual_days == _FIRST_WEEKDAY, _weekday_from(first_day, "forward"), later)
    return np.where(usual_days == _LAST_WEEKDAY, _weekday_from(last_day, "backward"), later)


def on_the_wall(times: Array, zone: Zone) -> Array:
    """Convert times in UTC to the local times of a zone."""
    return pd.DatetimeIndex(times, tz="UTC").tz_convert(zone).tz_localize(None).to_numpy()


def _in_utc(local_times: Array, zone: Zone) -> Array:
    """Undo `on_the_wall`. Of a repeated local time the first counts, and of a skipped one the next."""
    are_first = np.ones(len(local_times), bool)
    zoned = pd.DatetimeIndex(local_times).tz_localize(zone, ambiguous=are_first, nonexistent="shift_forward")
    return zoned.tz_convert(None).to_numpy()


def zone_offsets(seconds: Floats, zone: Zone, *, are_local: bool) -> Floats:
    """Find how many seconds a zone is ahead of UTC at some times, which are in UTC unless they `are_local`."""
    times = np.nan_to_num(seconds).clip(-_FARTHEST_ZONED, _FARTHEST_ZONED).astype("M8[s]").ravel()
    offsets = times - _in_utc(times, zone) if are_local else on_the_wall(times, zone) - times
    return (offsets / np.timedelta64(1, "s")).reshape(np.shape(seconds))
