"""Kept columns in an append: no value is rounded, no row is dropped, and a refusal leaves nothing."""

import datetime as dt
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import bigmix as bm
from tests.api.test_append import files
from tests.builders import blocks_of, two_components

both_formats = pytest.mark.parametrize("suffix", [".zarr", ".parquet"])
LONG = 2**53 + 1
DAYS = pd.to_datetime(["2030-01-01", None, "2030-01-03"])


def night(kept, day=1):
    table = pd.DataFrame({"k": kept, "x": 0.0})
    return table if day is None else table.assign(time=pd.Timestamp(2030, 1, day))


def append(table, path):
    bm.append(two_components(), table, path, variables="x", keep="k")


def assert_refused(table, path, message):
    before = files(path).keys()
    with pytest.raises(bm.BigmixError, match=message):
        append(table, path)
    assert files(path).keys() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suffix", "first", "second", "message"),
    [
        (".zarr", pd.array([1, None], "Int64"), [LONG, 5], f"such as {LONG}"),
        (".zarr", [1.5], [LONG], f"such as {LONG}"),
        (".zarr", [1], [2.0**63], "do not fit"),
        (".zarr", [1], pd.array([None, 2], "Int64"), "with a gap"),
        (".zarr", DAYS[:1].as_unit("us"), DAYS[:1] + pd.Timedelta(1, "ns"), "in nanoseconds.* in microseconds"),
        (".zarr", [10], ["10.50"], "--text-columns k"),
        (".parquet", [10], ["10.50"], "--text-columns k"),
        (".parquet", [1.5], [LONG], "do not fit"),
    ],
)
def test_a_value_that_the_stored_type_cannot_hold_is_refused(tmp_path, suffix, first, second, message):
    path = tmp_path / f"out{suffix}"
    append(night(first), path)
    assert_refused(night(second, 2), path, message)


@pytest.mark.slow
def test_times_with_a_gap_take_the_stored_unit(tmp_path):
    append(night(DAYS.as_unit("us")), tmp_path / "out.zarr")
    append(night(DAYS.as_unit("ns"), 2), tmp_path / "out.zarr")
    assert pd.DatetimeIndex(xr.open_zarr(tmp_path / "out.zarr").k.values).equals(DAYS.append(DAYS))


@pytest.mark.slow
@both_formats
@pytest.mark.parametrize("day", [1, None])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["a"], ["b"]),
        (["1.1"], ["1.10"]),
        ([7], ["007"]),
        ([LONG - 1], [LONG]),
        (pd.array([LONG, None], "Int64"), pd.array([LONG - 1, None], "Int64")),
        ([0.5], [np.nan]),
        ([[0.5]], [[0.5, 1.5]]),
        (DAYS[:1], DAYS[2:]),
    ],
)
def test_a_row_that_differs_only_in_a_kept_column_is_refused(tmp_path, suffix, day, first, second):
    path = tmp_path / f"out{suffix}"
    append(night(first, day), path)
    assert_refused(night(second, day), path, "its 'k' has changed from")


@pytest.mark.slow
@both_formats
@pytest.mark.parametrize(
    ("first", "again"),
    [
        ([1, LONG], ["1", str(LONG)]),
        (["10.50", "3", None], [10.5, 3, np.nan]),
        (["a", None, "b"], pd.Categorical(["a", None, "b"])),
        (pd.array([LONG, None], "Int64"), [str(LONG), None]),
        ([0.1, 0.2], np.float32([0.1, 0.2])),
        ([Decimal("1.10"), Decimal("2.25")], [1.1, 2.25]),
        ([True, False], ["TRUE", "FALSE"]),
        (DAYS.as_unit("s"), DAYS.as_unit("ns")),
        (DAYS, ["2030-01-01", None, "2030-01-03"]),
        ([dt.date(2030, 1, 1), dt.date(2030, 1, 3)], DAYS[::2]),
        (DAYS.tz_localize("Asia/Tokyo"), DAYS.tz_localize("Asia/Tokyo").tz_convert("UTC")),
        (DAYS - DAYS[0], (DAYS - DAYS[0]).as_unit("s")),
        ([b"a", b"\xff"], [b"a", b"\xff"]),
    ],
)
def test_the_same_values_in_another_type_or_order_are_no_change(tmp_path, suffix, first, again):
    for day in (1, None):
        path = tmp_path / f"{day}{suffix}"
        append(night(first, day), path)
        before = files(path)
        append(night(again, day), path)
        if day:
            append(night(again, day)[::-1], path)
        assert files(path) == before


@pytest.mark.slow
def test_a_kept_variable_of_a_grid_is_compared_and_a_changed_coordinate_is_shown(rng, tmp_path):
    path = tmp_path / "out.zarr"
    variables = {name: (("time", "lat"), rng.normal(size=(3, 2))) for name in "xk"}
    grid = xr.Dataset(variables, {"time": [1, 2, 3], "lat": np.float32([50.1, 50])})
    append(grid, path)
    append(grid.isel(lat=[1, 0]).transpose(), path)
    assert_refused(grid.assign(k=grid.k.where(grid.time != 2)), path, "time=2.* its 'k' has changed")
    assert_refused(grid.assign_coords(lat=[50.1, 50]), path, r"50.09999\d+ \(float32\).* 50.1 \(float64\)")


@pytest.mark.slow
def test_a_row_is_named_by_the_time_of_its_zone(tmp_path):
    table = night(["a"]).assign(time=pd.Timestamp("2030-01-01", tz="Europe/Berlin"))
    append(table, tmp_path / "out.parquet")
    assert_refused(table.assign(x=1.0), tmp_path / "out.parquet", r"2030-01-01T00:00\+01:00")


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".parquet", ".zarr", ".csv", ".nc"])
def test_a_refused_write_of_many_blocks_leaves_nothing(rng, tmp_path, suffix):
    values = rng.normal(size=4000)
    values[2000] = np.inf
    table = dd.from_pandas(pd.DataFrame({"x": values}), 20)
    with blocks_of(200), pytest.raises(bm.BigmixError, match="inf"):
        bm.write(bm.score(two_components(), table, variables="x"), tmp_path / f"out{suffix}")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("a.parquet", pa.MonthDayNano([1, 0, 0])),
        ("a.csv", pa.MonthDayNano([1, 0, 0])),
        ("a.nc", b"a\0b"),
        ("a.nc", "a\0"),
    ],
)
def test_a_column_that_the_format_cannot_hold_is_refused_by_name(tmp_path, name, cell):
    scores = bm.score(two_components(), pa.table({"x": [0.0], "k": [cell]}), variables="x", keep="k")
    with pytest.raises(bm.BigmixError, match="cannot hold 'k'"):
        bm.write(scores, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_an_output_below_a_file_is_refused(tmp_path):
    (tmp_path / "one.csv").touch()
    with pytest.raises(bm.BigmixError, match="is a file, and not a folder"):
        append(night([1]), tmp_path / "one.csv" / "out.parquet")
    with pytest.raises(bm.BigmixError, match="is a file, and not a folder"):
        bm.save(two_components(), tmp_path / "one.csv" / "model.nc")


@pytest.mark.slow
@pytest.mark.parametrize("first", [[LONG, None], [LONG, 1]])
def test_pandas_reads_whole_numbers_beside_a_gap_exactly(tmp_path, first):
    path = tmp_path / "out.parquet"
    append(night(pd.array(first, "Int64")), path)
    append(night(pd.array([None, LONG], "Int64"), 2), path)
    expected = pd.array([*first, None, LONG], "Int64")
    for table in (pd.read_parquet(path), dd.read_parquet(path).compute()):
        assert table.k.array.equals(expected)
        assert table.time.dtype.kind == "M"


def test_a_gap_that_first_comes_in_an_append_is_read_with_a_backend(tmp_path):
    path = tmp_path / "out.parquet"
    append(night([LONG]), path)
    assert pd.read_parquet(path).k.dtype == np.int64
    append(night(pd.array([None], "Int64"), 2), path)
    assert pd.read_parquet(path, dtype_backend="numpy_nullable").k.tolist() == [LONG, pd.NA]
