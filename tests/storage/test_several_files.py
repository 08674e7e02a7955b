"""Which files an input has, and when their way of joining is in doubt."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bigmix as bm
from bigmix.errors import BigmixError


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_table(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"x": [value]}).to_parquet(path)


def grid(dims, value):
    return xr.Dataset({"x": (dims, np.full((2, 3), float(value)))})


def member(value):
    return grid(("lat", "lon"), value).assign_coords(lat=[0, 1], lon=[0, 1, 2], time=pd.Timestamp("2030-01-01"))


@pytest.mark.parametrize("name", ["licenses.csv", "README.TSV", "license_plates.csv.gz"])
def test_data_whose_name_begins_like_a_note_is_a_foreign_file(name):
    write_table("in/a.parquet", 1)
    for note in ("README", "LICENSE-2.0.txt", "LICENSE.MIT"):
        Path("in", note).write_text("no table")
    assert bm.open_data("in").x.values.tolist() == [1]

    Path("in", name).write_text("x\n2\n")
    with pytest.raises(BigmixError, match=f"{name} is not Parquet"):
        bm.open_data("in")


@pytest.mark.parametrize("dims", [("lat", "lon"), ("site", "time")])
def test_files_that_may_follow_along_several_dimensions_are_refused(dims):
    for day in range(3):
        grid(dims, day).to_netcdf(f"{day}.nc")
    with pytest.raises(BigmixError, match=r"Nothing says how the files follow.*Give each file a time"):
        bm.open_data("?.nc")

    assert bm.open_data("?.nc", feature_dim=dims).x.shape == (3, 2, 3)
    assert bm.open_data("?.nc", feature_dim=dims[1]).x.shape == (6, 3)


def test_maps_with_only_a_time_are_stacked_along_it():
    for day in range(3):
        grid(("lat", "lon"), day).assign_coords(time=pd.Timestamp(2030, 1, day + 1)).to_netcdf(f"{day}.nc")
    assert bm.open_data("?.nc").x.sizes == {"time": 3, "lat": 2, "lon": 3}


@pytest.mark.parametrize("days", [[1, 2, 2], [[1], [2], [2]], [[0], [1, 2], [2, 3]]])
def test_two_files_for_one_day_are_named_with_the_day(days):
    for name, day in zip("abc", days, strict=True):
        time = np.datetime64("2029-12-31", "ns") + np.array(day, "m8[D]")
        part = member(1).drop_vars("time")
        (part.expand_dims(time=time) if time.ndim else part.assign_coords(time=time)).to_netcdf(f"{name}.nc")
    with pytest.raises(BigmixError, match=r"b\.nc and \S*c\.nc both hold time=2030-01-02\. (Move|Trim)"):
        bm.open_data("?.nc")


def test_files_follow_along_a_leading_time_or_along_a_swath():
    for i in range(3):
        grid(("time", "site"), i).to_netcdf(f"series-{i}.nc")
        swath = grid(("scan", "pixel"), i)
        swath.assign_coords(lat=swath.x + 10).to_netcdf(f"swath-{i}.nc")
    assert bm.open_data("series-?.nc").x.sizes == {"time": 6, "site": 3}
    assert bm.open_data("swath-?.nc").x.sizes == {"scan": 6, "pixel": 3}


@pytest.mark.parametrize("suffix", ["nc", "zarr", "zip"])
def test_a_member_that_a_link_reaches_again_counts_once(suffix):
    for number in (1, 2):
        member(number).to_netcdf(f"member-{number}.nc")
        member(number).to_zarr(f"member-{number}.zarr", consolidated=False)
        shutil.make_archive(f"member-{number}", "zip", f"member-{number}.zarr")
    os.symlink(f"member-2.{suffix}", f"latest.{suffix}")
    assert bm.open_data(f"*.{suffix}").x.values[:, 0, 0].tolist() == [1, 2]


@pytest.mark.parametrize("pattern", ["in", "in/**", "in/**/**/*.parquet", "in/*/*"])
def test_a_part_that_is_reached_in_several_ways_counts_once(pattern):
    write_table("in/a/part.parquet", 1)
    write_table("in/b/part.parquet", 2)
    os.symlink("a", "in/current")
    assert bm.open_data(pattern).x.values.tolist() == [1, 2]


def test_a_file_counts_once_in_each_partition_that_links_to_it():
    write_table("in/site=1/part.parquet", 5)
    os.symlink("site=1", "in/site=2")
    os.symlink("site=1", "in/latest")
    assert bm.open_data("in").site.values.tolist() == [1, 2]
