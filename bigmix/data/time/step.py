"""The intervals between times of any kind, and the `step` that they are counted in."""

import datetime
import re
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bigmix.blocks.batches import Column
from bigmix.data.pandas_types import Zone
from bigmix.data.time.calendars import on_the_wall
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers

BY_ROW = "row"
"""The value of the keyword `step` that makes each row one step."""
UNKNOWN = "unknown"
"""What a result or a filter records as its step while none of its sequences has had two times."""
REMEDY = 'Round the times, give the step with step=, or give step="row" to count each row as one step.'

# A logger's jitter, frames that are timed to the millisecond, and float32 leave times this far from their grid.
TOLERANCE = 0.05

HOUR_SECONDS = 3600
DAY_SECONDS = 86_400
_MONTH_SECONDS = 30.44 * DAY_SECONDS

MEAN_MONTHS = (30.436875, 730.485, 2_629_746.0)
"""The steps of months that are stored as numbers of days, of hours or of seconds."""
_TOLERANCE_OF_MEAN_MONTHS = 0.1

# The words and the frequencies of pandas that count months, by how many.
_WORDS_FOR_MONTHS = {
    1: ("month", "months", "M", "MS", "ME", "BM", "BMS", "BME", "CBMS", "CBME", "WOM", "LWOM"),
    3: ("quarter", "quarters", "Q", "QS", "QE", "BQ", "BQS", "BQE"),
    6: ("HYS", "HYE", "BHYS", "BHYE"),
    12: ("year", "years", "Y", "YS", "YE", "BY", "BYS", "BYE"),
}
_MONTHS = {word: count for count, words in _WORDS_FOR_MONTHS.items() for word in words}
_COUNTED_UNIT = re.compile(r"(?P<count>[\d.]*(?:e[-+]\d+)?)\s*(?P<unit>[A-Za-z ]+)(?P<anchor>-\d?[A-Z]{3})?")


def intervals(times: Array, name: str | None) -> Floats:
    """Measure from each time to the next: in seconds for dates and durations, and as they are for numbers."""
    if times.dtype.kind in "iuf":
        # Integers are subtracted first, since a float cannot tell large neighbours apart.
        return np.diff(times.astype(np.float64 if times.dtype.kind == "f" else np.int64)).astype(np.float64)
    try:
        spans = np.diff(times)
        return (spans.astype("m8[us]") if spans.dtype.kind == "O" else spans) / np.timedelta64(1, "s")
    except (TypeError, ValueError):
        raise BigmixError(
            f"{name!r} must hold numbers or dates to order the rows, not {times[0]!r}. Convert it."
        ) from None


def _whole_months(month_numbers: ArrayLike, seconds: Floats) -> Floats:
    """Count the months from each date to the next, where that many take about those `seconds`. Elsewhere give NaN."""
    months = np.diff(month_numbers)
    is_near = np.abs(seconds / _MONTH_SECONDS - months) < 0.2 + 0.02 * months
    return np.where((months > 0) & is_near, months, np.nan)


def _month_numbers(times: Array) -> Integers:
    return times.astype("M8[M]").astype(np.int64)


def month_intervals(times: Array, seconds: Floats) -> Floats:
    """Count whole calendar months between dates that are `seconds` apart; NaN where an interval is no such thing."""
    if times.dtype.kind == "M":
        in_utc = _whole_months(_month_numbers(times), seconds)
        # In summer time, a month may begin on the eve of UTC's.
        at_noon = _whole_months(_month_numbers(times + np.timedelta64(12, "h")), seconds)
        return np.fmin(in_utc, at_noon)
    if times.dtype.kind == "O" and hasattr(times[0], "month"):
        return _whole_months([12 * time.year + time.month for time in times], seconds)
    return np.full(len(seconds), np.nan)


def without_clock_changes(seconds: Floats) -> Floats:
    """Round off the whole days that summer time has made an hour shorter or longer."""
    whole_days = np.round(seconds / DAY_SECONDS) * DAY_SECONDS
    is_an_hour_off = (whole_days > 0) & (np.abs(seconds - whole_days) == HOUR_SECONDS)
    return np.where(is_an_hour_off, whole_days, seconds)


def _business_days(times: Array) -> Floats:
    """Count the business days from each time to the next; NaN where either is on a weekend."""
    days = times.astype("M8[D]")
    are_business_days = np.is_busday(days[:-1]) & np.is_busday(days[1:])
    return np.where(are_business_days, np.busday_count(days[:-1], days[1:]), np.nan)


def _with_plural(count: float, unit: str) -> str:
    return f"{count:g} {unit}" if count == 1 else f"{count:g} {unit}s"


@dataclass(frozen=True)
class Step:
    """The time from one step of a chain to the next."""

    size: float
    unit: str
    """One of "number", "second", "business day" and "month"."""

    @classmethod
    def of(cls, value: object) -> "Step":
        """Read the keyword `step`, or the text that `str` made of one."""
        if isinstance(value, str) and value.endswith(" s") and value[:-2].isdecimal() and int(value[:-2]):
            return cls(float(value[:-2]), "second")  # As a layout holds it; pandas takes twenty times as long.
        with suppress(OverflowError, TypeError, ValueError):
            step = _step_of(value)
            if 0 < step.size < np.inf:
                return step
        raise BigmixError(
            "step must be row, a positive number, a duration such as 15min, 1D or 1 month, or a frequency of pandas "
            f"that counts time, months or plain business days, such as W-SUN, QE or B; not {value!r}."
        )

    def __str__(self) -> str:
        suffix = {"number": "", "second": " s"}.get(self.unit, f" {self.unit}s")
        return f"{self.size:.15g}{suffix}"

    def in_words(self) -> str:
        """Spell the step for a message, in the largest unit that divides it."""
        if self.unit == "number":
            return f"{self.size:g}"
        if self.unit == "second":
            for unit, seconds in (("day", DAY_SECONDS), ("hour", HOUR_SECONDS), ("minute", 60)):
                if self.size % seconds == 0:
                    return f"{_with_plural(self.size / seconds, unit)} ({self})"
        return _with_plural(self.size, self.unit)

    def suits(self, times: Column) -> bool:
        """Tell whether it can measure such times: a number measures numbers, and a duration all others."""
        return (self.unit == "number") == (times.dtype.kind in "iuf")

    def count(self, times: Array, name: str | None, zone: Zone | None = None) -> Floats:
        """Count the steps from each time to the next; NaN where they are whole neither in UTC nor in the `zone`."""
        if not self.suits(times):
            wanted = "a plain number" if times.dtype.kind in "iuf" else "a duration such as 1h, 1D or 1 month"
            raise BigmixError(f"{name!r} holds {times.dtype} values, so step must be {wanted}.")

        spans = intervals(times, name)
        if self.unit == "month":
            spans = month_intervals(times, spans)
        elif self.unit == "business day":
            spans = _business_days(times) if times.dtype.kind == "M" else spans * np.nan
        elif self.unit == "second" and self.size % DAY_SECONDS == 0:
            spans = without_clock_changes(spans)

        counts = self.whole_steps(spans)
        if zone is not None and self.unit == "second" and times.dtype.kind == "M" and np.isnan(counts).any():
            by_the_clock = self.whole_steps(intervals(on_the_wall(times, zone), name))
            return np.where(np.isnan(counts), by_the_clock, counts)
        return counts

    def whole_steps(self, spans: Floats) -> Floats:
        """Count the steps in some spans of its own unit; NaN where they are not whole."""
        steps = spans / self.size
        nearest = np.round(steps)
        tolerance = _TOLERANCE_OF_MEAN_MONTHS if self.size in MEAN_MONTHS else TOLERANCE
        is_whole = (np.abs(steps - nearest) <= tolerance) & (steps > 0.5)
        return np.where(is_whole, nearest, np.nan)


def is_by_row(step: object) -> bool:
    """Tell whether the keyword `step` makes each row one step."""
    return isinstance(step, str) and step == BY_ROW


def step_text(step: object) -> str | None:
    """Give the keyword `step` as a `Layout` holds it."""
    if step is None:
        return None
    return BY_ROW if is_by_row(step) else str(Step.of(step))


def _step_of_offset(offset: pd.offsets.BaseOffset) -> Step:
    """Read an offset of pandas. Its anchor, as in W-SUN, is dropped, since the times say where the steps lie."""
    if type(offset) is pd.DateOffset:
        parts = dict(offset.kwds)
        months = 12 * parts.pop("years", 0) + parts.pop("months", 0)
        if months and not parts:
            return Step(float(offset.n * months), "month")
        duration = datetime.timedelta(**offset.kwds) if offset.kwds else datetime.timedelta(days=1)
        return Step(offset.n * duration.total_seconds(), "second")
    if isinstance(offset, pd.offsets.CustomBusinessDay):
        if offset.holidays or not np.array_equal(offset.calendar.weekmask, np.busdaycalendar().weekmask):
            raise ValueError("Only plain business days can be counted.")
        return Step(float(offset.n), "business day")
    return _step_of_count(offset.n, offset.rule_code.partition("-")[0])


def _step_of_count(count: float, word: str) -> Step:
    if word in _MONTHS:
        return Step(float(count) * _MONTHS[word], "month")
    if word in ("B", "business day", "business days"):
        return Step(float(count), "business day")
    unit = {"d": "D", "H": "h", "week": "W", "weeks": "W"}.get(word, word)
    return Step(count * (pd.Timedelta(1, unit) / pd.Timedelta(1, "s")), "second")


def _step_of(value: object) -> Step:
    """Read any kind of step. Raise a TypeError or a ValueError for what is none."""
    if isinstance(value, pd.offsets.BaseOffset):
        return _step_of_offset(value)
    if isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] in "MY":
        return Step(value / np.timedelta64(1, "M"), "month")
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return Step(pd.Timedelta(value).total_seconds(), "second")

    text = str(getattr(value, "freqstr", value)).strip()
    counted = _COUNTED_UNIT.fullmatch(text)
    if counted and counted["unit"] != "C":  # Custom business days are checked as an offset.
        return _step_of_count(float(counted["count"] or 1), counted["unit"])
    with suppress(ValueError):
        return Step(float(text), "number")
    return _step_of_offset(pd.tseries.frequencies.to_offset(text))
