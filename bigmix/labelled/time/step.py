"""The intervals between times of any kind, and the `step` that they are counted in."""

import datetime
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats

_MONTHS = {"M": 1, "MS": 1, "ME": 1, "Q": 3, "QS": 3, "QE": 3, "Y": 12, "YS": 12, "YE": 12}
_MONTHS |= {f"{word}{s}": n for word, n in (("month", 1), ("quarter", 3), ("year", 12)) for s in ("", "s")}
# Times kept as float32, or as rounded fractions of a year, are this far from their grid.
TOLERANCE = 0.02
_MONTH_SECONDS = 30.44 * 86_400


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
    months: Any
    if times.dtype.kind == "M":
        months = np.diff(times.astype("M8[M]").astype(np.int64))
    elif times.dtype.kind == "O" and hasattr(times[0], "month"):
        months = np.diff([12 * time.year + time.month for time in times])
    else:
        return np.full(len(seconds), np.nan)
    return np.where((months > 0) & (np.abs(seconds / _MONTH_SECONDS - months) < 0.2 + 0.02 * months), months, np.nan)


@dataclass(frozen=True)
class Step:
    size: float
    unit: str
    """"number", "second" or "month"."""

    @classmethod
    def of(cls, value: Any) -> "Step":
        try:
            if isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] in "MY":
                step = cls(value / np.timedelta64(1, "M"), "month")
            elif isinstance(value, datetime.timedelta | np.timedelta64):
                step = cls(pd.Timedelta(value).total_seconds(), "second")
            elif (found := re.fullmatch(r"\s*([\d.]*)\s*([A-Za-z]+)\s*", str(value))) is None:
                step = cls(float(value), "number")
            elif found[2] in _MONTHS:
                step = cls(float(found[1] or 1) * _MONTHS[found[2]], "month")
            else:
                unit = {"d": "D", "H": "h", "week": "W", "weeks": "W"}.get(found[2], found[2])
                step = cls(pd.Timedelta(float(found[1] or 1), unit).total_seconds(), "second")
            if 0 < step.size < np.inf:
                return step
        except (TypeError, ValueError):
            pass
        raise BigmixError(f"step must be a positive number, or a duration such as 15min, 1D or 1 month; not {value!r}.")

    def __str__(self) -> str:
        return f"{self.size:.15g}" + {"number": "", "second": " s", "month": " months"}[self.unit]

    def count(self, times: Array, name: str | None) -> Floats:
        """The steps from each time to the next; NaN where they are not whole."""
        if (self.unit == "number") != (times.dtype.kind in "iuf"):
            wanted = "a plain number" if self.unit != "number" else "a duration such as 1h, 1D or 1 month"
            raise BigmixError(f"{name!r} holds {times.dtype} values, so step must be {wanted}.")
        spans = intervals(times, name)
        steps = (month_intervals(times, spans) if self.unit == "month" else spans) / self.size
        return np.where((np.abs(steps - np.round(steps)) <= TOLERANCE) & (steps > 0.5), np.round(steps), np.nan)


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
