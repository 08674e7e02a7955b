"""A refused step is named by a time that the user knows, and for a cause that is true."""

import cftime
import numpy as np
import pandas as pd
import pytest

import bigmix as bm
from bigmix.data.time.spelling import spelled_time
from tests.builders import two_components, two_states


@pytest.mark.parametrize(
    ("time", "zone", "text"),
    [
        (np.datetime64("2030-01-05", "ns"), None, "2030-01-05"),
        (np.datetime64("2030-01-05T08", "us"), None, "2030-01-05T08:00"),
        (np.datetime64("2030-01-05T00:00:00.000000001"), None, "2030-01-05T00:00:00.000000001"),
        (np.datetime64("2030-01-04T23", "us"), "Europe/Berlin", "2030-01-05T00:00+01:00"),
        (np.datetime64("2030-01-05T12:00:01", "s"), "America/St_Johns", "2030-01-05T08:30:01-03:30"),
        (cftime.Datetime360Day(2030, 2, 30), None, "2030-02-30"),
        (cftime.Datetime360Day(2030, 2, 30, 6), None, "2030-02-30T06:00"),
        (np.timedelta64(2 * 86400 * 10**9, "ns"), None, "2 days"),
        (np.float64(5), None, "5"),
        (np.int64(2**53 + 1), None, "9007199254740993"),
    ],
)
def test_a_time_is_as_short_as_is_exact(time, zone, text):
    assert spelled_time(time, zone) == text


def in_berlin(*times):
    return pd.DataFrame({"id": "a", "time": pd.DatetimeIndex(times, tz="Europe/Berlin"), "x": 0.0})


@pytest.mark.parametrize("route", ["append", "filter"])
@pytest.mark.parametrize(
    ("step", "times", "message"),
    [
        ("1h", ["2030-01-08 00:30"], r"From time=2030-01-08T00:00\+01:00 to 2030-01-08T00:30\+01:00 of id=a"),
        ("1h", ["2030-01-07"], r"time=2030-01-07T00:00\+01:00 of id=a .* at 2030-01-08T00:00\+01:00"),
        ("1h", ["2030-01-09", "2030-01-09"], r"time=2030-01-09T00:00\+01:00 of id=a is a duplicate"),
        ("1h", ["2030-01-09 00:00", "2030-01-09 00:30"], r"T00:00\+01:00 to 2030-01-09T00:30\+01:00 is not"),
        ("1B", ["2030-01-07"], r"time=2030-01-07 of id=a .* at 2030-01-08[,.]"),
    ],
)
def test_times_are_shown_in_their_zone(tmp_path, route, step, times, message):
    live = bm.Filter(two_states())

    def extend(table):
        if route == "filter":
            live.update(table, sequence="id", time="time", step=step)
        else:
            bm.append(two_states(), table, tmp_path / "out.parquet", sequence="id", time="time", step=step)

    extend(in_berlin("2030-01-08"))
    with pytest.raises(bm.BigmixError, match=message):
        extend(in_berlin(*times))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([2.0], "time=2030-01-01 .* has the time of a stored one.* Either it is late"),
        ([2.0, 0.0, 1.0], "more entries than are stored at time=2030-01-01 .* Either one is late"),
    ],
)
def test_a_row_with_a_stored_time_and_no_id_may_be_late(tmp_path, values, message):
    def append(values, day):
        table = pd.DataFrame({"time": pd.Timestamp(2030, 1, day), "x": values})
        bm.append(two_components(), table, tmp_path / "out.parquet", variables="x")

    append([0.0, 1.0], day=1)
    append([0.0], day=2)
    with pytest.raises(bm.BigmixError, match=f"{message}.* overwrite.* with sequence"):
        append(values, day=1)
