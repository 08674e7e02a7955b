"""Files that bigmix 0.3 wrote. Every later bigmix must open them."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigmix as bm

RELEASES = Path(__file__).parent
N_STORED = 20
LAST_FILES = {"covariates_result.parquet": "part-000001-000000.parquet", "covariates_result.zarr": "filtered/c/0/0"}


@pytest.mark.parametrize("name", LAST_FILES)
def test_a_result_goes_on_from_its_filters(tmp_path, name):
    path = shutil.copytree(RELEASES / "v3" / name, tmp_path / name)
    model = bm.load(RELEASES / "v2/covariates.nc")
    table = pd.read_parquet(RELEASES / "v2/table.parquet")
    bm.append(model, table[N_STORED:], path)
    stored = xr.open_zarr(path) if name.endswith("zarr") else pd.read_parquet(path)
    assert_allclose(stored["log_density"], model.score_samples(table), rtol=1e-10)


@pytest.mark.parametrize("name", LAST_FILES)
def test_a_result_still_knows_its_parts(command, tmp_path, name):
    path = shutil.copytree(RELEASES / "v3" / name, tmp_path / name)
    assert command("info", path)[0] == 0
    (path / LAST_FILES[name]).unlink()
    assert "is damaged" in command("info", path)[2]


@pytest.mark.parametrize("name", LAST_FILES)
def test_a_result_still_knows_its_rows(tmp_path, name):
    path = shutil.copytree(RELEASES / "v3" / name, tmp_path / name)
    model = bm.load(RELEASES / "v2/covariates.nc")
    table = pd.read_parquet(RELEASES / "v2/table.parquet")
    table.loc[table.index[3], model.features[0].variable] += 1
    with pytest.raises(bm.BigmixError, match="differ|changed"):
        bm.append(model, table, path)


def test_a_model_gives_its_units_to_data_that_has_none():
    model = bm.load(RELEASES / "v3/units.nc")
    turned = model.score_samples(pd.DataFrame({"wind": [5.0, 365.0, -5.0]}))
    assert_allclose(turned, turned[0])
