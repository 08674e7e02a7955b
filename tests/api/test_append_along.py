"""The refusals that concern the growing dimension name the keyword that `append` has."""

import pytest
import xarray as xr

import bigmix as bm
from tests.builders import normals

MODEL = bm.Mixture([0.5, 0.5], normals(0, 3))


@pytest.fixture
def data(rng):
    return xr.DataArray(rng.normal(size=(4, 3)), dims=("day", "site"), name="x")


@pytest.mark.parametrize(("along", "fault"), [("week", "'week' is not among"), (None, "Nothing says which grows")])
def test_no_dimension_to_grow(data, tmp_path, along, fault):
    with pytest.raises(bm.BigmixError, match=rf"{fault}.*--append-along \(in Python, along\)"):
        bm.append(MODEL, data, tmp_path / "out.zarr", along=along)


def test_a_result_with_other_outputs(data, tmp_path):
    bm.append(MODEL, data, tmp_path / "out.zarr", along="day")
    with pytest.raises(bm.BigmixError, match=r"made with the outputs.*--append-along \(in Python, along\)"):
        bm.append(MODEL, data, tmp_path / "out.zarr", along="day", outputs=["label"])
