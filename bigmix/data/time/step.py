"""The intervals between times of any kind, and the `step` that they are counted in."""

import datetime
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats

_MONTHS = {"M": 1, "MS": 1, "ME": 1, "Q": 3, "QS": 3, "QE": 3, "Y": 12, "YS": 12, "YE": 12}
_MONTHS |= {"HYS": 6, "HYE": 6}
_MONTHS |= {f"B{word}": n for word, n in _MONTHS.items()}
_MONTHS |= {"CBMS": 1, "CBME": 1, "WOM": 1, "LWOM": 1}
_MONTHS |= {f"{word}{s}": n for word, n in (("month", 1), ("quarter", 3), ("year", 12)) for s in ("", "s")}
# Times kept as float32, or as rounded fractions of a year, are this far from their grid.
TOLERANCE = 0.02
_DAY_SECONDS = 86_400
_MONTH_SECONDS = 30.44 * _DAY_SECONDS
_SECONDS = {"number": 1.0, "second": 1.0, "business day": _DAY_SECONDS, "month": _MONTH_SECONDS}


def intervals(times: Array, name: str | None) -> Floats:
    """From each time to the next: in seconds for dates and durations, and as they are for numbers."""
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


def month_intervals(times: Array, seconds: Floats) -> Floats:
    """Whole calendar months between dates; NaN where an interval is no such thing."""

    def whole(numbers: Any) -> Floats:
        months = np.diff(numbers)
        return np.where(
            (months > 0) & (np.abs(seconds / _MONTH_SECONDS - months) < 0.2 + 0.02 * months), months, np.nan
        )

    if times.dtype.kind == "M":  # In summer time, a month may begin on the eve of UTC's.
        return np.fmin(*(whole((times + np.timedelta64(h, "h")).astype("M8[M]").astype(np.int64)) for h in (0, 12)))
    if times.dtype.kind == "O" and hasattr(times[0], "month"):
        return whole([12 * time.year + time.month for time in times])
    return np.full(len(seconds), np.nan)


def _without_clock_changes(seconds: Any) -> Any:
    """Whole days that summer time has made an hour shorter or longer."""
    days = np.round(seconds / _DAY_SECONDS) * _DAY_SECONDS
    return np.where((days > 0) & (np.abs(seconds - days) == 3600), days, seconds)


def _business_days(times: Array) -> Floats:
    days = times.astype("M8[D]")
    return np.where(np.is_busday(days[:-1]) & np.is_busday(days[1:]), np.busday_count(days[:-1], days[1:]), np.nan)


@dataclass(frozen=True)
class Step:
    size: float
    unit: str
    """"number", "second", "business day" or "month"."""

    @classmethod
    def of(cls, value: Any) -> "Step":
        if isinstance(value, str) and value.endswith(" s") and value[:-2].isdecimal() and int(value[:-2]):
            return cls(float(value[:-2]), "second")  # As a layout holds it; pandas takes twenty times as long.
        with suppress(OverflowError, TypeError, ValueError):
            step = _step_of(value)
            if 0 < step.size < np.inf:
                return step
        raise BigmixError(
            "step must be a positive number, a duration such as 15min, 1D or 1 month, or a frequency of pandas that "
            f"counts time, months or plain business days, such as W-SUN, QE or B; not {value!r}."
        )

    def __str__(self) -> str:
        return f"{self.size:.15g}" + {"number": "", "second": " s"}.get(self.unit, f" {self.unit}s")

    def in_words(self) -> str:
        size, unit = self.size, self.unit
        if unit == "second":
            units = {"day": _DAY_SECONDS, "hour": 3600, "minute": 60}
            size, unit = next(((size / n, word) for word, n in units.items() if size % n == 0), (size, unit))
        words = f"{size:g}" if unit == "number" else f"{size:g} {unit}{'' if size == 1 else 's'}"
        return words if unit == self.unit else f"{words} ({self})"

    def differs_from(self, other: "Step") -> bool:
        """Months differ in length by a tenth, and a number may be of any unit."""
        ratio = self.size * _SECONDS[self.unit] / (other.size * _SECONDS[other.unit])
        return (self.unit == "number") == (other.unit == "number") and not 0.88 < ratio < 1.14

    def count(self, times: Array, name: str | None) -> Floats:
        """The steps from each time to the next; NaN where they are not whole."""
        if (self.unit == "number") != (times.dtype.kind in "iuf"):
            wanted = "a plain number" if self.unit != "number" else "a duration such as 1h, 1D or 1 month"
            raise BigmixError(f"{name!r} holds {times.dtype} values, so step must be {wanted}.")
        spans = intervals(times, name)
        if self.unit == "month":
            spans = month_intervals(times, spans)
        elif self.unit == "business day":
            spans = _business_days(times) if times.dtype.kind == "M" else spans * np.nan
        elif self.unit == "second" and self.size % _DAY_SECONDS == 0:
            spans = _without_clock_changes(spans)
        steps = spans / self.size
        return np.where((np.abs(steps - np.round(steps)) <= TOLERANCE) & (steps > 0.5), np.round(steps), np.nan)


def _step_of_offset(offset: pd.offsets.BaseOffset) -> Step:
    """Its anchor, as in W-SUN, says where the steps lie. The times say that too."""
    if type(offset) is pd.DateOffset:
        parts = dict(offset.kwds)
        months = 12 * parts.pop("years", 0) + parts.pop("months", 0)
        if months and not parts:
            return Step(float(offset.n * months), "month")
        return Step(offset.n * datetime.timedelta(**offset.kwds or {"days": 1}).total_seconds(), "second")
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


def _step_of(value: Any) -> Step:
    """Raises a TypeError or a ValueError for what is no step."""
    if isinstance(value, pd.offsets.BaseOffset):
        return _step_of_offset(value)
    if isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] in "MY":
        return Step(value / np.timedelta64(1, "M"), "month")
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return Step(pd.Timedelta(value).total_seconds(), "second")
    text = str(getattr(value, "freqstr", value)).strip()
    counted = re.fullmatch(r"([\d.]*(?:e[-+]\d+)?)\s*([A-Za-z ]+)(-\d?[A-Z]{3})?", text)
    if counted and counted[2] != "C":
        return _step_of_count(float(counted[1] or 1), counted[2])
    with suppress(ValueError):
        return Step(float(text), "number")
    return _step_of_offset(pd.tseries.frequencies.to_offset(text))


@dataclass(frozen=True)
class Spacing:
    """The least and the greatest of some intervals, plain and in months."""

    plain: tuple[float, float] = (np.inf, -np.inf)
    months: tuple[float, float] = (np.inf, -np.inf)

    @classmethod
    def of(cls, times: Array, spans: Floats) -> "Spacing":
        """`spans` are the `intervals`, with NaN between sequences."""
        within = ~np.isnan(spans)
        if not within.any():
            return cls()
        spans = spans if times.dtype.kind in "iuf" else _without_clock_changes(spans)
        least = spans[within].min()
        months = month_intervals(times, spans)[within] if least > 0.8 * _MONTH_SECONDS else np.array([np.nan])
        return cls(
            (least, spans[within].max()), (-np.inf, np.inf) if np.isnan(months).any() else (months.min(), months.max())
        )

    def __or__(self, other: "Spacing") -> "Spacing":
        return Spacing(
            *((min(a[0], b[0]), max(a[1], b[1])) for a, b in ((self.plain, other.plain), (self.months, other.months)))
        )

    @property
    def is_even(self) -> bool:
        least, most = self.plain
        # Months and years that are stored as numbers of days or hours vary by a tenth or less.
        is_monthly = any(28 * unit <= least and most <= 31 * unit for unit in (1, 24, 86_400))
        return (
            least == np.inf or most - least <= TOLERANCE * abs(most) or self.months[0] == self.months[1] or is_monthly
        )

    def as_step(self, times: Any) -> Step | None:
        """If it is even."""
        if not (self.is_even and 0 < self.plain[0] < np.inf):
            return None
        if self.months[0] == self.months[1]:
            return Step(float(self.months[0]), "month")
        return Step(float(self.plain[0]), "number" if times.dtype.kind in "iuf" else "second")
