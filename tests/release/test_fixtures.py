"""Files that version 1 of each format wrote. They are never made again: every later bigmix must open them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import bigmix as bm
from bigmix.models.encoding import model_hash
from bigmix.storage import records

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


def test_a_checkpoint_opens():
    entries = dict(records.loads(file.read_bytes()) for file in (FIXTURES / "checkpoint").glob("*.npz"))
    assert isinstance(entries["start"][0], bm.Mixture)
    assert np.shape(entries["sample"]["values"]) == (120, 1)
