"""Inputs as people keep them."""

import functools
import gc
import http.server
import shutil
import threading
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.servers import FTPServer

import bigmix as bm
from bigmix.data.tabular import partitions
from tests.builders import THE_FIT, own_total, two_states


@pytest.fixture
def x(rng):
    return rng.normal(size=(60, 3))


def as_dataset(x):
    return xr.Dataset({"x": (("row", "feature"), x)})


def refusal(command, line):
    code, _, err = command(line)
    assert code == 2, err
    return err


@pytest.mark.slow
@pytest.mark.parametrize("by", [["year"], ["site", "year"]])
def test_hive_folders(x, reads_right, summary, by):
    table = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "year": np.repeat([2019, 2020, 2021], 20), "site": "a b/c"})
    table[["a", "b", *by]].to_parquet("in", partition_cols=by)
    Path("in/_SUCCESS").touch()
    reads_right("in --variables a,b", x[:, :2])
    reads_right("in --variables a,year", table[["a", "year"]])
    summary("fit hmm in -k 1 -o m.nc --sequence year")
    summary("score m.nc in -o s.zarr")
    scores = xr.open_zarr("s.zarr")
    assert list(scores.sequence) == [2019, 2020, 2021]
    assert [scores[name].values[0] for name in by] == list(table[by].iloc[0])


@pytest.mark.parametrize("cells", [0, 10**6])
def test_list_columns(x, reads_right, summary, monkeypatch, cells):
    monkeypatch.setattr(partitions, "CELLS_IN_MEMORY", cells)
    ragged = [None if i == 4 else list(row[: 1 + (i > 30)]) for i, row in enumerate(x)]
    table = pd.DataFrame({"id": np.arange(60)[::-1], "embedding": list(x), "profile": ragged, "tags": [["a"]] * 60})
    table.to_parquet("in.parquet", row_group_size=25)
    reads_right("in.parquet --variables embedding", x)
    summary("ingest in.parquet -o in.zarr --time id --variables embedding")
    assert (xr.open_zarr("in.zarr").embedding == x[::-1]).all()
    x[:31, 1] = x[4] = np.nan
    reads_right("in.parquet --variables profile", x[:, :2])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_without_names(x, reads_right, summary, zarr_format):
    zarr.save_array("bare.zarr", x, zarr_format=zarr_format)
    zarr.open_group("group.zarr", zarr_format=zarr_format).create_array("x", data=x)
    for path in ("bare.zarr", "group.zarr", "group.zarr/x"):
        reads_right(path, x)
    zarr.save_array("sequences.zarr", x.reshape(6, 30, 1), zarr_format=zarr_format)
    bm.save(two_states(), "hmm.nc")
    assert summary("score hmm.nc sequences.zarr -o s.zarr")["log_likelihood"] == pytest.approx(
        bm.log_likelihood(two_states(), x.reshape(6, 30, 1))
    )


@pytest.mark.slow
@pytest.mark.parametrize(("path", "method"), [("in.nc", "to_netcdf"), ("in.zarr", "to_zarr")])
def test_groups(x, reads_right, command, summary, path, method):
    getattr(xr.Dataset({"version": 2}, {"row": range(60)}), method)(path)
    getattr(as_dataset(x), method)(path, group="science", mode="a")
    reads_right(path, x)
    gc.collect()  # The command's own process would have ended, and closed the file.
    getattr(as_dataset(2 * x), method)(path, group="raw/second", mode="a")
    for line in (path, f"{path} --group other"):
        assert all(word in refusal(command, f"{THE_FIT} {line}") for word in ("--group", "science", "raw/second"))
    reads_right(f"{path} --group raw/second", 2 * x)
    assert summary(f"score m.nc {path} -o s.zarr")["log_likelihood"] == pytest.approx(own_total(2 * x))


@pytest.mark.slow
@pytest.mark.parametrize("inner", [None, "in.zarr"])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zipped_zarr(x, reads_right, summary, inner, zarr_format):
    for factor in (1, 2):
        as_dataset(factor * x).chunk(row=10).to_zarr("in.zarr", mode="w", zarr_format=zarr_format)
        shutil.make_archive("in.zarr", "zip", "." if inner else "in.zarr", inner)
        reads_right("in.zarr.zip", factor * x)
    assert summary(f"{THE_FIT} --outliers keep in.zarr.zip")["status"] == "already done"


def test_bounds_in_zarr(x, reads_right):
    days = pd.date_range("2020", periods=61).values
    data = xr.Dataset({"tas": (("time", "lat"), x), "time_bnds": (("time", "bnds"), np.c_[days[:-1], days[1:]])})
    data.coords["time"] = "time", days[:-1], {"bounds": "time_bnds"}
    data.time.encoding["units"] = "days since 2020-01-01"
    data.to_zarr("in.zarr")
    reads_right("in.zarr", x.ravel())


@pytest.mark.slow
@pytest.mark.parametrize("units", ["months since 1960-01-01", "years since 1850-1-1", "hours since 0000-00-00"])
@pytest.mark.parametrize(("path", "method"), [("in.nc", "to_netcdf"), ("in.zarr", "to_zarr")])
def test_times_that_no_calendar_has(x, summary, units, path, method):
    times = np.arange(60) + 0.5
    getattr(xr.Dataset({"x": ("time", x[:, 0])}, {"time": ("time", times, {"units": units})}), method)(path)
    bm.save(two_states(), "m.nc")
    total = summary(f"score m.nc {path} -o s.zarr")["log_likelihood"]
    assert total == pytest.approx(bm.log_likelihood(two_states(), x[:, 0]))
    assert (xr.open_zarr("s.zarr").time == times).all()


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "method"), [("nc", "to_netcdf"), ("zarr", "to_zarr")])
@pytest.mark.parametrize("shapes", [[(10, 3), (15, 3), (35, 3)], [(15, 2), (45, 3)], [(30, 3), (30, 2)]])
@pytest.mark.parametrize("order", [1, -1])
def test_ragged_files(x, reads_right, suffix, method, shapes, order):
    start = 0
    for i, (n, levels) in enumerate(shapes):
        part = xr.Dataset({"TEMP": (("N_PROF", "N_LEVELS"), x[start : start + n, :levels]), "float_number": i})
        getattr(part.transpose(*("N_PROF", "N_LEVELS")[::order]), method)(f"float{i}.{suffix}")
        x[start : start + n, levels:], start = np.nan, start + n
    reads_right(f"float*.{suffix} --feature-dim N_LEVELS --variables TEMP", x)


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "method"), [("nc", "to_netcdf"), ("zarr", "to_zarr")])
def test_files_that_follow_in_time(x, reads_right, command, summary, suffix, method):
    data = xr.DataArray(x, {"time": np.arange(60), "lat": [10.1, 20.2, 30.3]}, name="x")
    getattr(data[30:], method)(f"year1.{suffix}")
    getattr(data[:30].assign_coords(lat=data.lat.astype("f4")), method)(f"year2.{suffix}")
    reads_right(f"year*.{suffix} --feature-dim lat", x)
    getattr(data.assign_coords(time=data.time + 60, lat=data.lat + 1), method)(f"year3.{suffix}")
    assert "'lat'" in refusal(command, f"{THE_FIT} year*.{suffix}")
    for day in (2, 0, 1):
        getattr(data[day], method)(f"day{2 - day}.{suffix}")
    summary(f"ingest day*.{suffix} -o days.zarr")
    xr.testing.assert_equal(xr.open_zarr("days.zarr").x, data[:3])


@pytest.mark.slow
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_stale_consolidated_metadata(x, summary, zarr_format):
    data = xr.Dataset({"x": ("time", x[:30, 0])}, {"time": np.arange(30)})
    data.isel(time=slice(20)).to_zarr("in.zarr", zarr_format=zarr_format)
    stale = Path("in.zarr", ".zmetadata" if zarr_format == 2 else "zarr.json")
    content = stale.read_bytes()
    bm.save(two_states(), "m.nc")
    summary("score m.nc in.zarr -o s.zarr --append-along time")
    data.isel(time=slice(20, None)).to_zarr("in.zarr", append_dim="time", consolidated=False)
    stale.write_bytes(content)
    assert summary("score m.nc in.zarr -o s.zarr --append-along time")["sizes"]["time"] == 30


@pytest.mark.slow
def test_a_result_whose_attributes_were_edited_is_appended_to(x, summary):
    bm.save(two_states(), "m.nc")
    for n in (20, 30, 40):
        xr.Dataset({"x": ("time", x[:n, 0])}, {"time": np.arange(n)}).to_zarr("in.zarr", mode="w")
        summary("score m.nc in.zarr -o s.zarr --append-along time")
        assert xr.open_zarr("s.zarr").attrs.get("title") == (None if n == 20 else "Mine")
        assert xr.open_zarr("s.zarr").log_density.sum() == pytest.approx(bm.log_likelihood(two_states(), x[:n, 0]))
        zarr.open_group("s.zarr", mode="r+", use_consolidated=False).attrs["title"] = "Mine"


def test_a_change_behind_a_link_is_a_change(x, reads_right, tmp_path):
    as_dataset(x).to_zarr("in.zarr")
    as_dataset(2 * x).to_zarr("other.zarr")
    shutil.move("in.zarr/x/c", "chunks")
    Path("in.zarr/x/c").symlink_to(tmp_path / "chunks")
    reads_right("in.zarr", x)
    Path("chunks/0/0").write_bytes(Path("other.zarr/x/c/0/0").read_bytes())
    reads_right("in.zarr", 2 * x)


def test_sorting_calendar_dates_and_refusing_other_objects(x, summary, command):
    times = xr.date_range("2001", periods=60, calendar="360_day", use_cftime=True)
    xr.Dataset({"x": ("row", x[:, 0]), "time": ("row", times[::-1].values)}).to_netcdf("in.nc")
    summary("ingest in.nc -o out.zarr --time time")
    assert list(xr.open_zarr("out.zarr").time.values) == list(times)
    assert (xr.open_zarr("out.zarr").x == x[::-1, 0]).all()
    pd.DataFrame({"time": [2, 1], "tags": [["a"], ["b", "c"]]}).to_parquet("in.parquet")
    assert "'tags'" in refusal(command, "ingest in.parquet -o other.zarr --time time")


class NoListing(http.server.SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(404)

    def log_message(self, *_):
        pass


@pytest.fixture(params=["http", "ftp", "simplecache::http"])
def url(request, tmp_path):
    if request.param == "ftp":
        users = DummyAuthorizer()
        users.add_anonymous(str(tmp_path))
        server = FTPServer(("127.0.0.1", 0), type("Handler", (FTPHandler,), {"authorizer": users}))
        done = threading.Event()

        def serve():
            while not done.is_set():
                server.serve_forever(0.01, blocking=False, handle_exit=False)
            server.close_all()

        stop = done.set
    else:
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(NoListing, directory=tmp_path))
        serve, stop = server.serve_forever, server.shutdown
    thread = threading.Thread(target=serve)
    thread.start()
    yield f"{request.param}://127.0.0.1:{server.socket.getsockname()[1]}"
    stop()
    thread.join()


@pytest.mark.slow
def test_inputs_by_url(x, reads_right, url, tmp_path):
    as_dataset(x).to_netcdf(tmp_path / "in.nc", format="NETCDF3_CLASSIC")
    as_dataset(2 * x).chunk(row=10).to_zarr(tmp_path / "in.zarr")
    as_dataset(3 * x).chunk(row=10).to_zarr(tmp_path / "v2.zarr", zarr_format=2)
    pd.DataFrame(4 * x, columns=list("abc")).to_csv(tmp_path / "in.csv", index=False)
    for factor, name in enumerate(("in.nc", "in.zarr", "v2.zarr", "in.csv"), 1):
        reads_right(f"{url}/{name} -o {tmp_path}/m.nc", factor * x)


@pytest.fixture
def plain_server(tmp_path):
    """It lists its folders as pages, and knows no range requests."""
    handler = type("Listing", (http.server.SimpleHTTPRequestHandler,), {"log_message": NoListing.log_message})
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=tmp_path))
    thread = threading.Thread(target=server.serve_forever)
    thread.start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    thread.join()


@pytest.mark.slow
def test_a_cached_store_is_not_the_page_that_lists_it(x, reads_right, plain_server, tmp_path):
    as_dataset(x).to_zarr(tmp_path / "in.zarr")
    reads_right(f"simplecache::{plain_server}/in.zarr", x)


@pytest.mark.slow
@pytest.mark.parametrize("n_rows", [60, 20_000])
def test_parquet_on_a_server_with_no_ranges(rng, command, reads_right, plain_server, tmp_path, n_rows):
    x = rng.normal(size=(n_rows, 2))
    pd.DataFrame(x, columns=["a", "b"]).to_parquet(tmp_path / "in.parquet")
    assert "simplecache::" in refusal(command, f"{THE_FIT} {plain_server}/in.parquet")
    reads_right(f"simplecache::{plain_server}/in.parquet", x)


def test_files_that_differ_in_a_type_are_named(command):
    Path("in").mkdir()
    pd.DataFrame({"id": [7], "x": [1.0]}).to_parquet("in/a.parquet")
    pd.DataFrame({"id": ["007"], "x": [2.0]}).to_parquet("in/b.parquet")
    message = refusal(command, "ingest in -o out.zarr")
    assert all(word in message for word in ("'id'", "int64", "a.parquet", "string", "b.parquet"))


def test_files_whose_coordinates_overlap_lose_nothing(x, reads_right, command):
    data = xr.DataArray(x, {"depth": [0, 10, 20]}, ("row", "depth"), "x")
    data[:15, :2].to_netcdf("levels1.nc")
    data[15:].to_netcdf("levels2.nc")
    reads_right("levels?.nc --feature-dim depth", data.where((data.row >= 15) | (data.depth < 20)))
    for i, part in enumerate((data[:20], data[20:])):
        part.assign_coords(row=range(len(part))).to_netcdf(f"rows{i}.nc")
        part.assign_coords(row=range(len(part)), station=i).to_netcdf(f"station{i}.nc")
        part.assign_coords(row=np.arange(len(part)) + 19 * i).to_netcdf(f"days{i}.nc")
    reads_right("station?.nc --feature-dim depth", x)
    for pattern in ("rows?.nc", "days?.nc"):
        assert "'row'" in refusal(command, f"{THE_FIT} {pattern}")


def test_parquet_from_dask(x, reads_right, summary):
    dd.from_pandas(pd.DataFrame({"x": x[:, 0]}), npartitions=12).to_parquet("in")
    reads_right("in", x[:, 0])
    assert summary("score m.nc in -o s.zarr")["n_observations"] == 60


def test_files_in_the_same_place_are_all_read_or_refused(x, reads_right, command):
    for i, part in enumerate(x.reshape(4, 15, 3)):
        data = xr.DataArray(part, {"time": np.arange(15) + 15 * (i // 2)}, ("time", "feature"), "x")
        data.to_netcdf(f"twice{i}.nc")
        data.assign_coords(station="ab"[i % 2]).to_netcdf(f"station{i}.nc")
    reads_right("station?.nc", x)
    assert "twice1.nc both hold time=0" in refusal(command, f"{THE_FIT} twice?.nc")
