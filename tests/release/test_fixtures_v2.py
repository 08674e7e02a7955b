"""Files that bigmix 0.2 wrote. They are never made again: every later bigmix must open them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.models.serialise import model_hash

FIXTURES = Path(__file__).with_name("v2")
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
N_STORED = 20


@pytest.fixture
def table():
    return pd.read_parquet(FIXTURES / "table.parquet")


@pytest.mark.parametrize("name", EXPECTED)
def test_a_model_opens_whole(name, table):
    model = bm.load(FIXTURES / f"{name}.nc")
    data = xr.load_dataset(FIXTURES / "maps.nc") if name.startswith("maps") else table
    assert model_hash(model.scorer) == EXPECTED[name]["hash"]
    assert np.nansum(bm.log_likelihood(model, data)) == pytest.approx(EXPECTED[name]["total"], rel=1e-11)


def test_standard_errors_and_a_netcdf_result_are_read(summary, table):
    model = bm.load(FIXTURES / "errors.nc")
    stored = summary("info", FIXTURES / "errors.nc")["standard_errors"]
    assert_allclose(stored["means"], bm.standard_errors(model, table).means, rtol=1e-4)
    total = bm.log_likelihood(model, table[:N_STORED])
    assert summary("info", FIXTURES / "result.nc")["log_likelihood"] == pytest.approx(total)


@pytest.mark.parametrize("name", ["covariates_result.zarr", "covariates_result.parquet", "by_id_result.parquet"])
def test_a_result_goes_on_from_its_filters(tmp_path, table, name):
    path, model = (
        shutil.copytree(FIXTURES / name, tmp_path / name),
        bm.load(FIXTURES / f"{name.split('_result')[0]}.nc"),
    )
    bm.append(model, table[N_STORED:], path)
    stored = xr.open_zarr(path) if name.endswith("zarr") else pd.read_parquet(path)
    assert_allclose(stored["log_density"], model.score_samples(table), rtol=1e-10)


def test_a_filter_goes_on(table):
    model = bm.load(FIXTURES / "covariates.nc")
    live = bm.Filter(model, xr.load_dataset(FIXTURES / "filter.nc"))
    assert_allclose(live.update(table[N_STORED:]).log_density, model.score_samples(table)[N_STORED:], rtol=1e-10)


def test_a_block_of_groups_of_another_version_is_computed_again(tmp_path):
    """The checkpoint holds the fit's one block."""
    folder, reports = shutil.copytree(FIXTURES / "checkpoint", tmp_path / "checkpoint"), []
    maps = xr.load_dataarray(FIXTURES / "maps.nc")
    with pytest.warns(bm.BigmixWarning, match="empty"):
        fit = bm.fit_mixture(maps, 2, by=["lat", "lon"], prior=None, checkpoint=folder, callback=reports.append)
    with pytest.warns(bm.BigmixWarning, match="empty"):
        afresh = bm.fit_mixture(maps, 2, by=["lat", "lon"], prior=None)
    assert reports
    assert_allclose(fit.log_likelihood, afresh.log_likelihood, rtol=1e-11)
