"""Times as plain numbers, and the sine and cosine of a cycle."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from bigmix.blocks.batches import Column
from bigmix.data.pandas_types import Zone, as_times
from bigmix.data.time.axes import column_along, holds_times, zone_in
from bigmix.data.time.calendars import LAST_DAY, months_later, usual_day, zone_offsets
from bigmix.data.time.step import Step
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.emissions.support.covariates import period_in
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.schema import Label

if TYPE_CHECKING:
    import cftime

_DAY = 86_400
_YEAR = 365.2425 * _DAY
_DAYS_OF_A_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}
_EPOCH = np.datetime64(0, "s")


def period_of(term: str) -> Step:
    """Read the period of a covariate that is a cycle."""
    with suppress(BigmixError):
        period = Step.of(period_in(term))
        if period.unit != "business day":
            return period
    raise BigmixError(f"The period of {term!r} must be a positive number, or a duration such as 1 day or 1 year.")


def _times_in(dataset: xr.Dataset, name: Hashable) -> Column:
    """Give a variable's times as NumPy's, or as dates of another calendar."""
    variable = dataset.variables[name]
    if variable.ndim == 1:
        return column_along(dataset, name, variable.dims[0], in_memory=False)
    times = variable.data
    if variable.ndim == 0 or times.dtype.kind != "O":
        return times
    converted = as_times(times.ravel())
    return times if converted is None else converted.reshape(times.shape)


def _epoch_of(dates: Column) -> "cftime.datetime":
    """Make the start of 1970 in the calendar of some dates."""
    first = np.asarray(dates[(slice(1),) * dates.ndim] if dates.ndim else dates).flat[0]
    return first.replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)


@dataclass(frozen=True)
class Clock:
    """How times are counted. Dates and durations count in seconds, and dates from the start of 1970."""

    year: float | None = _YEAR
    """The mean length of a year, in seconds; None if times are plain numbers."""
    zone: Zone | None = None
    has_durations: bool = False

    @property
    def kind(self) -> str:
        if self.year is None:
            return "numbers"
        return "durations" if self.has_durations else "dates"

    @classmethod
    def read(cls, dataset: xr.Dataset, name: Hashable) -> tuple["Clock", xr.Variable]:
        """Find a variable's clock, and its times as numbers on that clock."""
        variable = dataset.variables[name]
        if variable.dtype.kind in "iuf":
            return cls(None), variable.to_base_variable().astype(float)
        if not holds_times(variable):
            raise BigmixError(f"{name!r} must hold numbers or dates, not {variable.dtype} values. Convert it.")

        times = _times_in(dataset, name)
        clock = cls.of(times, zone_in(dataset, name))
        return clock, xr.Variable(variable.dims, clock.numbers(times))

    @classmethod
    def of(cls, times: Column, zone: Zone | None) -> "Clock":
        """Find the clock of some numbers, of NumPy's times, or of dates of another calendar."""
        if times.dtype.kind in "iuf":
            return cls(None)
        if times.dtype.kind in "mM":
            return cls(_YEAR, zone, times.dtype.kind == "m")
        return cls(_DAYS_OF_A_YEAR.get(_epoch_of(times).calendar, _YEAR / _DAY) * _DAY)

    def numbers(self, times: Column) -> Column:
        """Count some times on this clock."""
        if self.year is None:
            return times.astype(float)
        if times.dtype.kind == "O":
            return (times - _epoch_of(times)).astype("m8[us]") / np.timedelta64(1, "s")
        spans = times - _EPOCH if times.dtype.kind == "M" else times
        return spans / np.timedelta64(1, "s")

    def times_like(self, example: Array, numbers: Floats) -> Array:
        """Undo `numbers`, to the microsecond, for times of the kind of an `example`. NaN becomes a missing time."""
        if self.year is None:
            return numbers
        spans = np.round(numbers * 1e6).astype("m8[us]")
        if example.dtype.kind != "O":
            return spans + _EPOCH if example.dtype.kind == "M" else spans
        is_known = ~np.isnan(numbers)
        dates = np.full(numbers.shape, None)
        dates[is_known] = spans[is_known].astype(object) + _epoch_of(example)
        return dates

    def _local(self, times: Floats) -> Floats:
        return times if self.zone is None else times + zone_offsets(times, self.zone, are_local=False)

    def usual_day(self, times: Floats) -> Integers:
        """Find the day of the month on which the monthly dates along the last axis fall."""
        return usual_day((self._local(times) // _DAY).astype(np.int64), (self.year or _YEAR) / _DAY)

    def length(self, step: Step) -> float:
        """Measure a step on this clock. A month is a twelfth of the mean year."""
        return step.size * (self.year or _YEAR) / 12 if step.unit == "month" else step.size

    def phase(self, term: str, times: xr.Variable) -> xr.Variable:
        """Find the angle of each time in a cycle."""
        period = period_of(term)
        if (period.unit == "number") != (self.year is None):
            kind = "dates" if self.year else "plain numbers"
            wanted = "a duration such as 1 year" if self.year else "a plain number"
            raise BigmixError(f"The times are {kind}, so the period of {term!r} must be {wanted}.")
        return times % self.length(period) * (2 * np.pi / self.length(period))

    def later(self, times: Floats, step: Step, counts: Integers, usual_days: Integers | int = LAST_DAY) -> Floats:
        """Go on by `counts` steps. Days and months are those of the times' own zone and calendar."""
        is_in_local_days = self.zone is not None and step.size % _DAY == 0
        has_fixed_length = step.unit == "number" or (step.unit == "second" and not is_in_local_days)
        if self.year is None or has_fixed_length:
            return times + counts * self.length(step)

        local = self._local(times)
        days = (np.nan_to_num(local) // _DAY).astype(np.int64)
        n_units = (counts * step.size).astype(np.int64)
        if step.unit == "second":
            later_days = days + n_units // _DAY
        elif step.unit == "month":
            later_days = months_later(days, n_units, self.year / _DAY, usual_days)
        else:
            later_days = np.busday_offset(days.astype("M8[D]"), n_units, "backward").astype(np.int64)

        later = local + (later_days - days) * _DAY
        return later if self.zone is None else later - zone_offsets(later, self.zone, are_local=True)


class OnlyTimes(NamedTuple):
    """The `Variables` of steps that have no row, of which only the times are known."""

    clock: Clock
    values: xr.Variable

    def times(self) -> xr.Variable:
        return self.values

    def numbers(self, name: str) -> xr.Variable:
        return self.values

    def codes(self, name: str, categories: Sequence[Label] | None) -> xr.Variable:
        return self.values

    def phase(self, cycle: str) -> xr.Variable:
        return self.clock.phase(cycle, self.values)


def follows_from_time(column: SideColumn, time: str | None) -> bool:
    """Tell whether a side column is built from the time alone, as a cycle or a trend is."""
    return (column.needs_time or time in column.variables) and {*column.variables} <= {time}
