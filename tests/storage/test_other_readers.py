"""netCDF4, cftime and GDAL read results, and threads may write them."""

import subprocess
import sys

import netCDF4
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from numpy.testing import assert_array_equal

import bigmix as bm
from tests.builders import two_components

UTM = rasterio.crs.CRS.from_epsg(32633)


def written(path, **coords):
    size = len(next(iter(coords.values())))
    data = xr.DataArray(np.arange(size, dtype=float), {name: ("row", v) for name, v in coords.items()}, "row", name="x")
    bm.write(bm.score(two_components(), data), path)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("step", ["1D", "250ms", "7us"])
@pytest.mark.parametrize("unit", ["us", "ns"])
def test_cftime_reads_the_times_to_the_last_digit(tmp_path, step, unit):
    times = pd.date_range("1969-12-31 23:59:59", periods=9, freq=step, unit=unit).insert(4, pd.NaT)
    path = written(tmp_path / "out.nc", when=times)
    with netCDF4.Dataset(path) as file:
        dates = netCDF4.num2date(file["when"][:], file["when"].units, file["when"].calendar)
    assert_array_equal(dates.mask, times.isna())
    assert [date.isoformat() for date in dates.compressed()] == [time.isoformat() for time in times.dropna()]
    assert_array_equal(xr.load_dataset(path).when, times)


def test_nanoseconds_are_kept(tmp_path):
    times = pd.date_range("2020", periods=5, freq="1001ns")
    assert_array_equal(xr.load_dataset(written(tmp_path / "out.nc", when=times)).when, times)


def test_text_and_flags_come_back(tmp_path):
    names = ["Zürich", "", "Oslo"]
    path = written(tmp_path / "out.nc", name=names, raw=np.strings.encode(names), flag=[True, False, True])
    stored = xr.load_dataset(path, engine="netcdf4")
    assert list(stored.name.values) == list(stored.raw.values) == names
    assert stored.flag.values.tolist() == [True, False, True]


def scene(rng):
    coords = {
        name: (name, values, {"standard_name": f"projection_{name}_coordinate", "units": "m"})
        for name, values in (("y", 5e6 - 30.0 * np.arange(4)), ("x", 4e5 + 30.0 * np.arange(6)))
    }
    crs = ((), 0, {"crs_wkt": UTM.to_wkt(), "spatial_ref": UTM.to_wkt()})
    return xr.Dataset({"band": (("y", "x"), rng.normal(size=(4, 6)), {"grid_mapping": "crs"}), "crs": crs}, coords)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["in.nc", "in.zarr", "ingested.zarr", "half-?.nc"])
def test_gdal_finds_the_projection(rng, summary, route):
    data = scene(rng)
    data.to_netcdf("in.nc")
    data.to_zarr("in.zarr")
    data.isel(y=slice(2)).to_netcdf("half-1.nc")
    data.isel(y=slice(2, None)).to_netcdf("half-2.nc")
    summary("ingest in.nc -o ingested.zarr --variables band")
    bm.save(two_components(), "m.nc")
    summary(f"score m.nc {route} -o out.nc")
    summary(f"score m.nc {route} -o out.zarr")
    stored = xr.open_zarr("out.zarr")
    assert stored[stored.label.grid_mapping].crs_wkt == UTM.to_wkt()
    with rasterio.open("netcdf:out.nc:log_density") as raster:
        assert raster.crs == UTM
        assert raster.xy(1, 2) == (data.x[2], data.y[1])
        assert_array_equal(raster.read(1), stored.log_density)


def test_the_projection_outlasts_arithmetic(rng):
    band = scene(rng).set_coords("crs").band.drop_attrs(deep=False) * 2
    assert bm.score(two_components(), band).label.grid_mapping == "crs"


@pytest.mark.slow
def test_threads_write_netcdf_while_xarray_reads_it(tmp_path):
    script = """if True:
        import sys, numpy as np, xarray as xr, bigmix as bm
        from concurrent.futures import ThreadPoolExecutor
        results = xr.Dataset({f"v{i}": ("row", np.arange(500.0) + i) for i in range(6)})
        bm.write(results, f"{sys.argv[1]}/first.nc")
        with ThreadPoolExecutor(4) as pool:
            writes = [pool.submit(bm.write, results, f"{sys.argv[1]}/{i}.nc") for i in range(12)]
            while not all(write.done() for write in writes):
                assert xr.load_dataset(f"{sys.argv[1]}/first.nc").equals(results)
        for i, write in enumerate(writes):
            write.result()
            assert xr.load_dataset(f"{sys.argv[1]}/{i}.nc").equals(results)
    """
    run = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize("name", ["-a", "a "])
def test_a_name_that_netcdf_cannot_have_is_refused(tmp_path, name):
    with pytest.raises(bm.BigmixError, match="Rename"):
        bm.write(xr.Dataset({name: ("row", [1.0])}), tmp_path / "out.nc")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_full_disk_is_an_error_of_the_system_and_the_write_resumes(tmp_path):
    script = """if True:
        import errno, resource, sys, numpy as np, xarray as xr, bigmix as bm
        results = xr.Dataset({"x": ("row", np.zeros(50_000)), "name": ("row", np.full(50_000, "a"))})
        for limit in (20_000, 300_000, 900_000):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
            try:
                bm.write(results, sys.argv[1])
                sys.exit("It was written.")
            except OSError as error:
                assert error.errno == errno.EFBIG
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        bm.write(results, sys.argv[1])
        assert xr.load_dataset(sys.argv[1]).equals(results)
    """
    run = subprocess.run([sys.executable, "-c", script, tmp_path / "out.nc"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_attributes_of_every_kind_and_no_rows(tmp_path):
    attrs = {"long": "x" * 100_000, "empty": "", "place": "Zürich", "whole": 3, "real": 0.5}
    bm.write(xr.Dataset({"x": ("row", np.zeros(0), attrs)}, attrs=attrs), tmp_path / "out.nc")
    stored = xr.load_dataset(tmp_path / "out.nc", engine="netcdf4")
    assert stored.x.attrs == attrs
    assert attrs.items() <= stored.attrs.items()
