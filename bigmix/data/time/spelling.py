"""Times as messages show them, so that two in one message can be compared at a glance."""

import datetime as dt

import numpy as np
import pandas as pd

from bigmix.data.pandas_types import Zone

_MIDNIGHT = "T00:00"


def spelled_time(time: object, zone: Zone | None = None) -> str:
    """Write a time as briefly as is exact, whatever its unit. With a `zone`, turn it from UTC to that zone."""
    if isinstance(time, np.datetime64):
        return str(np.datetime_as_string(time, unit="auto")) if zone is None else _in_zone(time, zone)
    if isinstance(time, np.timedelta64):
        return str(pd.to_timedelta(time)).removesuffix(" 00:00:00")
    if isinstance(time, float | np.floating):
        return np.format_float_positional(time, trim="-")
    if hasattr(time, "calendar") and hasattr(time, "isoformat"):  # A date of cftime.
        return str(time.isoformat()).removesuffix(":00").removesuffix(_MIDNIGHT)
    return str(time)


def _in_zone(time: np.datetime64, zone: Zone) -> str:
    local = pd.Timestamp(time).tz_localize("UTC").tz_convert(zone)
    on_the_wall = spelled_time(local.tz_localize(None).to_datetime64())
    if "T" not in on_the_wall:  # An offset needs a time of day before it.
        on_the_wall += _MIDNIGHT
    offset = dt.time(tzinfo=dt.timezone(local.utcoffset() or dt.timedelta())).isoformat().removeprefix("00:00:00")
    return on_the_wall + offset
