"""A Zarr chunk that is not there is never read as data unless the user says so."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import bigmix as bm
from bigmix.data.observe import observe
from bigmix.storage.inputs.opening import open_input
from tests.builders import THE_FIT, own_total, two_components, two_states

LAYOUTS = {
    "plain": {"zarr_format": 3},
    "version 2": {"zarr_format": 2, "fill_value": None},
    "version 2 with zeros": {"zarr_format": 2, "fill_value": 0},
    "shards": {"zarr_format": 3, "shards": (20, 6)},
    "a fill of one": {"zarr_format": 3, "fill_value": 1},
}


def total_of(data):
    return bm.fit_mixture(data, 1, covariance_type="diag").log_likelihood


def write_partly(store, rng, layout="plain", dtype="i8"):
    """Gives the values of `x`, with NaN for the chunks that were never written. `y` is whole."""
    options = dict(LAYOUTS[layout])
    zarr_format = options.pop("zarr_format")
    dims = ["row", "site"]
    options |= {"attributes": {"_ARRAY_DIMENSIONS": dims}} if zarr_format == 2 else {"dimension_names": dims}
    group = zarr.open_group(store, mode="w", zarr_format=zarr_format)
    values = 2.0 + rng.poisson(20, (47, 5))
    group.create_array("y", data=values.astype(dtype), chunks=(10, 3), **options)
    x = group.create_array("x", shape=values.shape, dtype=dtype, chunks=(10, 3), **options)
    x[:10] = values[:10]
    x[10:20, 3:] = values[10:20, 3:]
    x[40:] = values[40:]
    zarr.consolidate_metadata(store)
    values[10:20, :3] = values[20:40] = np.nan
    return values


def column(values):
    return np.reshape(values, (-1, 1))


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_commands_refuse_and_take_either_meaning(rng, command, summary, reads_right, layout):
    values = write_partly("in.zarr", rng, layout)
    for line in (f"{THE_FIT} in.zarr", "ingest in.zarr -o out.zarr"):
        code, _, err = command(line)
        assert (code, "'x' lacks 5 of its 10 chunks" in err) == (2, True)
    assert [path.name for path in Path().iterdir()] == ["in.zarr"]
    summary(f"{THE_FIT} in.zarr --variables y")

    as_data = np.nan_to_num(values, nan=LAYOUTS[layout].get("fill_value") or 0)
    for meaning, expected in (("missing", values), ("data", as_data)):
        reads_right(f"in.zarr --variables x --absent-chunks {meaning}", column(expected))
        summary(f"ingest in.zarr -o {meaning}.zarr --absent-chunks {meaning}")
        assert_array_equal(xr.open_zarr(f"{meaning}.zarr").x, expected)
        reads_right(f"{meaning}.zarr --variables x", column(expected))


@pytest.mark.parametrize("layout", ["plain", "shards"])
def test_on_a_disk_and_on_s3(rng, folder, layout):
    values = write_partly(f"{folder}/in.zarr", rng, layout)
    with pytest.raises(bm.BigmixError, match="5 of its 10 chunks"):
        total_of(open_input(f"{folder}/in.zarr"))
    assert_array_equal(open_input(f"{folder}/in.zarr", absent_chunks="missing").x, values)


@pytest.mark.parametrize("layout", ["plain", "shards"])
def test_in_an_archive(rng, tmp_path, layout):
    values = write_partly(tmp_path / "in.zarr", rng, layout)
    archive = shutil.make_archive(str(tmp_path / "in"), "zip", tmp_path / "in.zarr")
    assert_array_equal(open_input(archive, absent_chunks="missing").x, values)


def test_each_store_of_a_glob(rng, command, reads_right):
    values = [write_partly(f"{number}.zarr", rng) for number in range(2)]
    assert "chunks" in command(f"{THE_FIT} ?.zarr")[2]
    assert command(f"{THE_FIT} ?.zarr --variables y")[0] == 0
    reads_right("?.zarr --variables x --absent-chunks missing", column(values))


@pytest.mark.parametrize("chunks", [None, {}])
def test_what_xarray_opened_is_refused(rng, tmp_path, chunks):
    write_partly(tmp_path / "in.zarr", rng, dtype="f4")
    data = xr.open_zarr(tmp_path / "in.zarr", chunks=chunks)
    with pytest.raises(bm.BigmixError, match="absent_chunks"):
        total_of(data.isel(row=slice(5, None)))
    with pytest.raises(bm.BigmixError, match="absent_chunks"):
        total_of(data.load())


def test_the_meaning_outlasts_slices_and_arithmetic(rng, tmp_path):
    values = write_partly(tmp_path / "in.zarr", rng)
    for meaning, expected in (("missing", values), ("data", np.nan_to_num(values))):
        data = open_input(tmp_path / "in.zarr", absent_chunks=meaning)
        assert total_of(data[["x"]].compute()) == pytest.approx(own_total(column(expected)))
        x = data.x
        assert total_of(2 * x[3::2, 1]) == pytest.approx(own_total(2 * expected[3::2, 1]))


@pytest.mark.parametrize(
    "encoding", [{"fill_value": -999}, {"_FillValue": 0}, {"_FillValue": -1, "fill_value": -1}, {"dtype": "f4"}]
)
def test_a_fill_value_that_marks_a_gap_needs_no_option(rng, reads_right, encoding):
    values = 1 + rng.poisson(20, 40)
    xr.Dataset({"x": ("row", values)}).chunk(10).to_zarr("in.zarr", encoding={"x": encoding})
    Path("in.zarr/x/c/3").unlink()
    if "dtype" not in encoding:
        reads_right("in.zarr", values[:30])
    else:
        reads_right("in.zarr --absent-chunks data", values[:30])


def test_chunks_in_a_linked_folder_are_there(rng, reads_right):
    values = 1 + rng.poisson(20, 40)
    xr.Dataset({"x": ("row", values)}).chunk(10).to_zarr("in.zarr")
    Path("in.zarr/x/c").symlink_to(Path("in.zarr/x/c").rename("elsewhere").resolve())
    reads_right("in.zarr", values)


def test_bigmixs_own_stores_are_refused_only_if_damaged(rng, command, summary):
    variables = {"flag": np.zeros(30, "u2"), "label": np.full(30, -1), "x": rng.poisson(9, 30)}
    bm.write(xr.Dataset({name: ("row", values) for name, values in variables.items()}), "own.zarr")
    summary("ingest own.zarr -o again.zarr")
    bm.write(xr.open_zarr("again.zarr")[["x"]].chunk(10), "cut.zarr")
    Path("cut.zarr/x/c/1").unlink()
    assert "1 of its 3 chunks" in command(f"{THE_FIT} cut.zarr")[2]


@pytest.mark.parametrize("dtype", ["f4", "i8", "i4"])
def test_a_whole_store_is_still_read_many_chunks_at_a_time(rng, tmp_path, dtype):
    write_partly(tmp_path / "in.zarr", rng, dtype=dtype)
    assert observe(xr.open_zarr(tmp_path / "in.zarr"), {"variables": "y"}, two_components()).source.stored


@pytest.mark.parametrize("chunks", [None, {}])
@pytest.mark.parametrize("layout", ["plain", "shards"])
def test_a_model_remembers_the_meaning(rng, tmp_path, layout, chunks):
    path = tmp_path / "in.zarr"
    values = write_partly(path, rng, layout)
    for meaning, expected in (("data", np.nan_to_num(values)), ("missing", values)):
        bm.save(bm.fit_mixture(bm.open_data(path, absent_chunks=meaning).x, 1).model, tmp_path / "m.nc")
        model = bm.load(tmp_path / "m.nc")
        data = xr.open_zarr(path, chunks=chunks)
        assert bm.log_likelihood(model, data) == pytest.approx(own_total(column(expected)))
    with pytest.raises(bm.BigmixError, match="open_data"):
        bm.log_likelihood(model, data.isel(row=slice(None, None, -1)))


def test_arithmetic_does_not_hide_them(rng, tmp_path):
    write_partly(tmp_path / "in.zarr", rng)
    with pytest.raises(bm.BigmixError, match="absent_chunks"):
        total_of(xr.open_zarr(tmp_path / "in.zarr").x / 2)


def test_only_a_variable_in_use_is_refused(rng, tmp_path):
    write_partly(tmp_path / "in.zarr", rng, dtype="f8")
    data = bm.open_data(tmp_path / "in.zarr", na_values=-1)
    assert bm.score(two_components(), data, variables="y").log_density.notnull().all()
    with pytest.raises(bm.BigmixError, match="'x' lacks"):
        bm.score(two_components(), data, variables="y", keep="x")


def test_a_daily_store_needs_no_option(rng, tmp_path):
    xr.Dataset({"x": (("time", "site"), rng.normal(size=(1, 9)))}, {"time": [0]}).to_zarr(tmp_path / "in.zarr")
    assert np.isfinite(bm.log_likelihood(two_states(), xr.open_zarr(tmp_path / "in.zarr")))
