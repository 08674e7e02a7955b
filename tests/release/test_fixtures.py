"""Files that version 1 of each format wrote. They are never made again: every later bigmix must open them."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

import bigmix as bm
from bigmix.models.serialise import model_hash

FIXTURES = Path(__file__).with_name("v1")
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_model_opens_whole(name):
    model = bm.load(FIXTURES / f"{name}.nc")
    assert model_hash(model) == EXPECTED[name]["hash"]
    assert bm.log_likelihood(model, xr.open_zarr(FIXTURES / "input.zarr")) == pytest.approx(
        EXPECTED[name]["total"], rel=1e-11
    )


def test_the_job_appends_to_the_result(summary, tmp_path):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    assert xr.open_zarr("result.zarr").sizes["time"] == 30
    assert summary("run job.yaml")["log_likelihood"] == pytest.approx(EXPECTED["hmm_gaussian"]["total"], rel=1e-11)
    expected = bm.score(bm.load("hmm_gaussian.nc"), xr.open_zarr("input.zarr"), outputs=["log_density", "filtered"])
    xr.testing.assert_allclose(xr.open_zarr("result.zarr"), expected)


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 12, 15])
def test_a_tables_result_goes_on(tmp_path, first):
    """It holds the first 15 rows, and no filter."""
    path = shutil.copytree(FIXTURES / "table_result.zarr", tmp_path / "out.zarr")
    model, table = bm.load(FIXTURES / "table_model.nc"), pd.read_parquet(FIXTURES / "table.parquet")
    later, layout = table[:2].assign(time=table.time[:2] + pd.Timedelta("6D")), {"sequence": "id", "time": "time"}
    for rows in (table[first:], later):
        bm.append(model, rows, path, **layout)
    expected = bm.score(
        model, pd.concat([table, later], ignore_index=True), outputs=["log_density", "filtered"], **layout
    )
    pd.testing.assert_frame_equal(
        bm.to_table(xr.open_zarr(path)), bm.to_table(expected), check_like=True, check_dtype=False
    )


def fit_with(**keywords):
    return bm.fit_hmm(xr.open_zarr(FIXTURES / "input.zarr").load(), 2, variables="level", **keywords)


def interrupt(_):
    raise KeyboardInterrupt


def test_a_checkpoint_of_another_version_is_computed_again(tmp_path):
    """It holds `fit_with` up to its first callback."""
    folder = shutil.copytree(FIXTURES / "checkpoint", tmp_path / "checkpoint")
    assert fit_with(checkpoint=folder).log_likelihood == pytest.approx(fit_with().log_likelihood, rel=1e-7)


@pytest.mark.parametrize("version", ["this", "another"])
def test_only_the_version_that_wrote_a_checkpoint_resumes_it(tmp_path, monkeypatch, version):
    def times_after_one_pass():
        with pytest.raises(KeyboardInterrupt):
            fit_with(checkpoint=tmp_path / "kept", callback=interrupt)
        return {file.stat().st_mtime_ns for file in (tmp_path / "kept").iterdir()}

    first = times_after_one_pass()
    if version == "this":
        assert times_after_one_pass() == first
    else:
        monkeypatch.setattr("bigmix.storage.checkpoint.VERSION", "99")
        assert times_after_one_pass().isdisjoint(first)
