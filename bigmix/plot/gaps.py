"""Blank steps for the times that a series skips, so that no line or shading crosses them."""

import numpy as np
import xarray as xr

from bigmix.kernels.memory import Array, Floats

_UNEVEN_STEPS = 4
"""Among uneven times, a gap is longer than so many usual intervals."""
_DAY = np.timedelta64(1, "D")


def _intervals(times: Array, n_rows: Array) -> Floats:
    """Measure the time between neighbours that are `n_rows` apart. The weekends of business days do not count."""
    elapsed = np.diff(times)
    if times.dtype.kind == "M":
        days = times.astype("datetime64[D]")
        is_daily = (elapsed >= _DAY).all() and np.median(elapsed / _DAY / n_rows) < 2
        if is_daily and np.is_busday(days).all():
            elapsed = (np.busday_count(days[:-1], days[1:]) * _DAY).astype(elapsed.dtype)
    return elapsed.astype(np.float64)


def with_blank_gaps(thin: xr.Dataset, step: int, is_on_grid: bool) -> xr.Dataset:
    """Add a blank step at each end of every gap in the rising `time`.

    Where one row in `step` was kept, a gap counts only if it is longer than that, since no shorter one can be seen.
    """
    times = thin["time"].values
    if len(times) < 3:
        return thin

    n_rows = np.diff(thin["position"].values)
    intervals = _intervals(times, n_rows)
    usual = np.quantile(intervals / n_rows, 0.1 if is_on_grid else 0.5, method="lower")
    n_skipped = intervals / usual - n_rows
    most_skipped = step - 0.5 if is_on_grid else _UNEVEN_STEPS * step
    before = np.flatnonzero(n_skipped > most_skipped)
    if not len(before):
        return thin

    margin = np.array(usual).astype(np.diff(times).dtype)
    blank_times = np.concatenate([times[before] + margin, times[before + 1] - margin])
    by_time = thin.drop_vars("position").swap_dims(step="time")
    filled = by_time.reindex(time=np.union1d(times, blank_times))
    return filled.swap_dims(time="step").reset_coords("time")
