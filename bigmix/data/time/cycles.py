"""Times as plain numbers, and the sine and cosine of a cycle."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bigmix.data.pandas_types import as_times
from bigmix.data.time.calendars import months_later, zone_offsets
from bigmix.data.time.step import Step
from bigmix.data.time.timeline import column_along, holds_times, zone_in
from bigmix.emissions.support.covariates import period_in
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats

_DAY = 86_400
_YEAR = 365.2425 * _DAY
_DAYS_OF_A_YEAR = {"360_day": 360, "noleap": 365, "all_leap": 366, "julian": 365.25}
_EPOCH = np.datetime64(0, "s")


def period_of(term: str) -> Step:
    try:
        if (period := Step.of(period_in(term))).unit != "business day":
            return period
    except BigmixError:
        pass
    raise BigmixError(f"The period of {term!r} must be a positive number, or a duration such as 1 day or 1 year.")


@dataclass(frozen=True)
class Clock:
    """Dates and durations count in seconds, and dates from the start of 1970."""

    year: float | None = _YEAR
    """In seconds; None if times are plain numbers."""
    zone: Any = None
    has_durations: bool = False

    @property
    def kind(self) -> str:
        return "numbers" if self.year is None else "durations" if self.has_durations else "dates"

    @classmethod
    def read(cls, dataset: xr.Dataset, name: Any) -> tuple["Clock", xr.Variable]:
        """With a variable's times as numbers."""
        variable = dataset.variables[name]
        if variable.dtype.kind in "iuf":
            return cls(None), variable.to_base_variable().astype(float)
        if not holds_times(variable):
            raise BigmixError(f"{name!r} must hold numbers or dates, not {variable.dtype} values. Convert it.")
        times = column_along(dataset, name, variable.dims[0], False) if variable.ndim == 1 else variable.data
        if variable.ndim > 1 and times.dtype.kind == "O" and (flat := as_times(times.ravel())) is not None:
            times = flat.reshape(times.shape)
        if times.dtype.kind in "mM":
            spans = times - _EPOCH if times.dtype.kind == "M" else times
            clock = cls(_YEAR, zone_in(dataset, name), times.dtype.kind == "m")
            return clock, xr.Variable(variable.dims, spans / np.timedelta64(1, "s"))
        epoch = times.flat[0].replace(year=1970, month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
        seconds = (times - epoch).astype("m8[us]") / np.timedelta64(1, "s")
        return cls(_DAYS_OF_A_YEAR.get(epoch.calendar, _YEAR / _DAY) * _DAY), xr.Variable(variable.dims, seconds)

    def length(self, step: Step) -> float:
        return step.size * (self.year or _YEAR) / 12 if step.unit == "month" else step.size

    def phase(self, term: str, times: xr.Variable) -> xr.Variable:
        """Find the angle of each time in a cycle."""
        period = period_of(term)
        if (period.unit == "number") != (self.year is None):
            kind, wanted = ("dates", "a duration such as 1 year") if self.year else ("plain numbers", "a plain number")
            raise BigmixError(f"The times are {kind}, so the period of {term!r} must be {wanted}.")
        return times % self.length(period) * (2 * np.pi / self.length(period))

    def later(self, times: Floats, step: Step, counts: Any) -> Floats:
        """So many steps on. Days and months are those of the times' own zone and calendar."""
        is_in_days = self.zone is not None and step.size % _DAY == 0
        if self.year is None or step.unit == "number" or (step.unit == "second" and not is_in_days):
            return times + counts * self.length(step)
        local = times if self.zone is None else times + zone_offsets(times, self.zone, are_local=False)
        days, counts = (np.nan_to_num(local) // _DAY).astype(np.int64), (counts * step.size).astype(np.int64)
        if step.unit == "second":
            ahead = days + counts // _DAY
        elif step.unit == "month":
            ahead = months_later(days, counts, self.year / _DAY)
        else:
            ahead = np.busday_offset(days.astype("M8[D]"), counts, "backward").astype(np.int64)
        local = local + (ahead - days) * _DAY
        return local if self.zone is None else local - zone_offsets(local, self.zone, are_local=True)
