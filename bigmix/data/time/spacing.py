"""How far apart some times are, and the step that this implies."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from bigmix.blocks.batches import Column
from bigmix.data.pandas_types import Zone
from bigmix.data.time.calendars import on_the_wall
from bigmix.data.time.step import (
    DAY_SECONDS,
    HOUR_SECONDS,
    MEAN_MONTHS,
    REMEDY,
    TOLERANCE,
    Step,
    intervals,
    month_intervals,
    without_clock_changes,
)
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers

_SHORTEST_MONTH = 24 * DAY_SECONDS
_LONGEST_TALLIED = 64
"""In steps. All longer intervals are tallied with those of this length."""
_LEAST_SHARE = 0.25
"""The intervals of one step must be more than this share of the commonest kind."""
_CLOCK_UNITS = (DAY_SECONDS, 3600, 60)
_DIGITS_OF_DATES = (6, 8, 10, 12, 14)


class Extent(NamedTuple):
    """The least and the greatest of some numbers. The default is that of none."""

    least: float = np.inf
    most: float = -np.inf

    def joined(self, other: "Extent") -> "Extent":
        return Extent(min(self.least, other.least), max(self.most, other.most))


_NO_EXTENT = Extent()
_NOT_MONTHS = Extent(-np.inf, np.inf)


def _most_alike(least: float) -> float:
    """Give the longest interval that may be the same step as the shortest."""
    return least * (1 + TOLERANCE) / (1 - TOLERANCE)


def _simplest_fraction(low: Fraction, high: Fraction) -> Fraction:
    """Find the fraction between two others that has the smallest denominator, by continued fractions."""
    if math.ceil(low) <= high:
        return Fraction(math.ceil(low))
    whole = math.floor(low)
    return whole + 1 / _simplest_fraction(1 / (high - whole), 1 / (low - whole))


def _roundest_multiple(extent: Extent, units: Iterable[float]) -> float | None:
    """Find the multiple nearest to an extent's middle, of the first of the units that has one there."""
    middle = (extent.least + extent.most) / 2
    multiples = (float(round(middle / unit) * unit) for unit in units)
    return next((multiple for multiple in multiples if extent.least <= multiple <= extent.most), None)


def _powers_of_ten(most: float) -> list[float]:
    """List the whole powers of ten up to a number, from the greatest."""
    return [10.0**digits for digits in range(math.floor(math.log10(most)), -1, -1)]


def _roundest(extent: Extent, are_seconds: bool) -> float:
    """Choose the plainest number in an extent: a day between 85,900 and 86,900 s, or 1/60 between 0.016 and 0.017."""
    least, most = extent
    if least == most:
        return float(least)
    clock_units = _CLOCK_UNITS if are_seconds else ()
    whole = _roundest_multiple(extent, [*clock_units, *_powers_of_ten(most)])
    if whole is not None:
        return whole
    rate = _roundest_multiple(Extent(1 / most, 1 / least), _powers_of_ten(1 / least))
    return 1 / rate if rate else float(_simplest_fraction(Fraction(least), Fraction(most)))


def _spell_dates(numbers: Array) -> bool:
    """Tell whether whole numbers all read as dates, such as 202412 or 20241231."""
    n_digits = len(str(int(numbers[0])))
    if n_digits not in _DIGITS_OF_DATES or (numbers % 1).any():
        return False
    years = numbers // 10 ** (n_digits - 4)
    months = numbers // 10 ** (n_digits - 6) % 100
    days = 1 if n_digits == _DIGITS_OF_DATES[0] else numbers // 10 ** (n_digits - 8) % 100
    are_years = (years >= 1700) & (years < 2300)
    are_months = (months >= 1) & (months <= 12)
    are_days = (days >= 1) & (days <= 31)
    return bool((are_years & are_months & are_days).all())


def _keep_their_day(dates: Array) -> Array:
    """Tell for each interval whether it ends on the day of the month on which it begins, or both are last days."""
    if dates.dtype.kind != "M":
        return np.ones(len(dates) - 1, bool)
    days = dates.astype("M8[D]")
    day_of_month = days - days.astype("M8[M]")
    are_last = (days + 1).astype("M8[M]") == days + 1
    return (day_of_month[1:] == day_of_month[:-1]) | (are_last[1:] & are_last[:-1])


def _by_the_clock(times: Array, spans: Floats, zone: Zone) -> Floats:
    """Measure an interval across a change of the clocks in local time, if only that keeps the pace of the others."""
    lengths = spans[~np.isnan(spans)]
    is_even = len(lengths) > 1 and lengths.max() <= lengths.min() * (1 + TOLERANCE)
    if is_even or not HOUR_SECONDS <= lengths.min() < DAY_SECONDS * (1 - TOLERANCE):
        return spans
    local_spans = intervals(on_the_wall(times, zone), None)
    is_across = ~np.isnan(spans) & (local_spans != intervals(times, None)) & (local_spans > 0)
    others = spans[~np.isnan(spans) & ~is_across]
    if len(others):
        pace = Step(float(np.median(others[others <= _most_alike(others.min())])), "second")
        is_local = np.isnan(pace.whole_steps(spans)) & ~np.isnan(pace.whole_steps(local_spans))
    else:  # Readings by the clock divide its day.
        is_local = (DAY_SECONDS % spans != 0) & (DAY_SECONDS % np.maximum(local_spans, 1) == 0)
    return np.where(is_across & is_local, local_spans, spans)


@dataclass(frozen=True)
class Spacing:
    """A summary of the intervals within sequences, in seconds or as they are for numbers. Summaries join with `|`."""

    shortest: Extent = _NO_EXTENT
    """The shortest interval, and those that differ from it only by rounding."""
    longest: float = -np.inf
    months: Extent = _NO_EXTENT
    """In whole months. It is unbounded if any interval is no such thing."""
    keeps_day_of_month: bool = True
    is_on_weekdays: bool = True
    skips_a_weekend: bool = False
    """Whether a Monday follows a Friday."""
    spells_dates: bool = True
    """Whether the times are numbers such as 20241231."""

    @classmethod
    def of(cls, times: Array, spans: Floats, zone: Zone | None) -> Self:
        """Summarise `spans`, which are the `intervals` of the times, with NaN between sequences."""
        within = ~np.isnan(spans)
        if not within.any():
            return cls()
        are_numbers = times.dtype.kind in "iuf"
        if not are_numbers:
            spans = without_clock_changes(spans)
        if zone is not None and times.dtype.kind == "M":
            spans = _by_the_clock(times, spans, zone)

        lengths = spans[within]
        least = lengths.min()
        shortest = Extent(least, lengths[lengths <= _most_alike(least)].max())
        if are_numbers or least < DAY_SECONDS * (1 - TOLERANCE):
            spells_dates = are_numbers and _spell_dates(times)
            return cls(shortest, lengths.max(), _NOT_MONTHS, is_on_weekdays=False, spells_dates=spells_dates)

        local = times if zone is None else on_the_wall(times, zone)
        months = _NOT_MONTHS
        keeps_day = False
        if least > _SHORTEST_MONTH:
            counts = month_intervals(times, spans)[within]
            months = _NOT_MONTHS if np.isnan(counts).any() else Extent(counts.min(), counts.max())
            keeps_day = bool(_keep_their_day(local)[within].all())

        is_on_weekdays = False
        skips_a_weekend = False
        if times.dtype.kind == "M":
            days = local.astype("M8[D]")
            are_weekdays = np.is_busday(days)
            is_on_weekdays = bool((are_weekdays[:-1] & are_weekdays[1:])[within].all())
        if is_on_weekdays:
            is_from_friday = np.is_busday(days[:-1], weekmask="Fri")
            skips_a_weekend = bool((is_from_friday & (np.round(spans / DAY_SECONDS) == 3)).any())
        return cls(shortest, lengths.max(), months, keeps_day, is_on_weekdays, skips_a_weekend, spells_dates=False)

    def __or__(self, other: "Spacing") -> "Spacing":
        least = min(self.shortest.least, other.shortest.least)
        bounds = [bound for bound in (*self.shortest, *other.shortest) if bound <= _most_alike(least)]
        return Spacing(
            Extent(least, max(bounds)) if least < np.inf else _NO_EXTENT,
            max(self.longest, other.longest),
            self.months.joined(other.months),
            self.keeps_day_of_month and other.keeps_day_of_month,
            self.is_on_weekdays and other.is_on_weekdays,
            self.skips_a_weekend or other.skips_a_weekend,
            self.spells_dates and other.spells_dates,
        )

    @property
    def _is_monthly(self) -> bool:
        """Whether months are the unit. A few steps of exactly 28 or 30 days also fall into one month each."""
        return self.months.least > 0 and (self.keeps_day_of_month or self.longest > self.shortest.least)

    @property
    def _mean_month(self) -> float | None:
        """The mean month, if the intervals are months that are stored as days, hours or seconds."""
        for month in MEAN_MONTHS:
            day = month / MEAN_MONTHS[0]
            is_a_month = round(self.shortest.least / day, 6) in (28, 29, 30, 31)
            if is_a_month and self.shortest.least < self.longest and round(self.longest / day, 6) in (30, 31):
                return month
        return None

    @property
    def is_even(self) -> bool:
        """Whether every interval is one step."""
        if self._is_monthly:
            return self.months.least >= self.months.most
        return self.longest <= self.shortest.least * (1 + TOLERANCE) or self._mean_month is not None

    def step(self, times: Column) -> Step | None:
        """Give the step that the shortest interval of those times suggests, if any sequence has two times."""
        if not 0 < self.shortest.least < np.inf:
            return None
        if self._is_monthly:
            return Step(float(self.months.least), "month")
        are_numbers = times.dtype.kind in "iuf"
        size = self._mean_month or _roundest(self.shortest, are_seconds=not are_numbers)
        if are_numbers:
            return Step(size, "number")
        if size == DAY_SECONDS and self.is_on_weekdays and self.skips_a_weekend:
            return Step(1.0, "business day")
        return Step(size, "second")

    def require_no_dates_as_numbers(self, name: str | None) -> None:
        """Refuse numbers such as 20241231, whose jumps at the end of a month or a year would be taken for gaps."""
        if self.spells_dates and not self.is_even:
            raise BigmixError(
                f"{name!r} holds uneven numbers that look like dates, such as 20241231. Convert them to dates, give "
                'the step with step=, or give step="row" to count each row as one step.'
            )


def tally_of(advances: Integers) -> Integers:
    """Count the intervals of each length in steps."""
    return np.bincount(np.minimum(advances, _LONGEST_TALLIED), minlength=_LONGEST_TALLIED + 1)


def require_grid(name: str | None, step: Step, tally: Integers) -> None:
    """Refuse a step that the times seldom take. Any times lie on the grid of their last digit."""
    if tally[1] <= _LEAST_SHARE * tally.max():
        raise BigmixError(
            f"The times of {name!r} are uneven: only {tally[1]:,} of their {tally.sum():,} intervals are the "
            f"shortest, {step.in_words()}. {REMEDY}"
        )
