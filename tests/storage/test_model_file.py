import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bigmix as bm
from tests.builders import COVARIANCE_TYPES, parameters, random_mixture


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_a_fit_round_trips_and_opens_in_plain_xarray(rng, tmp_path, covariance_type):
    data = xr.Dataset({"té/mp": (("row", "z"), rng.normal(size=(90, 2)), {"units": "°C"})}, {"z": [1.5, 3]})
    fit = bm.fit_mixture(data, 2, covariance_type=covariance_type, feature_dim="z")
    bm.save(fit, tmp_path / "new" / "model.nc")
    model = bm.load(tmp_path / "new" / "model.nc")
    np.testing.assert_array_equal(parameters(model), parameters(fit.model))
    assert model.schema == fit.model.schema
    with xr.open_dataset(tmp_path / "new" / "model.nc") as plain:
        np.testing.assert_array_equal(plain.means.transpose("component", "feature"), model.emission.means)
        assert plain.attrs["bigmix_format_version"] == 1
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["model.nc"]


@pytest.mark.parametrize(
    ("fit", "keywords", "version"),
    [
        (bm.fit_mixture, {}, 1),
        (bm.fit_mixture, {"noise": True}, 3),
        (bm.fit_mixture, {"noise": True, "by": "site"}, 3),
        (bm.fit_mixture, {"prior": bm.Prior(5)}, 3),
        (bm.fit_hmm, {"step": "row"}, 1),
        (bm.fit_hmm, {}, 3),
    ],
)
def test_a_model_that_an_older_reader_would_misread_has_a_later_version(rng, tmp_path, fit, keywords, version):
    table = pd.DataFrame({"x": rng.normal(size=60), "site": "a", "day": pd.date_range("2024", periods=60)})
    bm.save(fit(table, 1, variables=["x"], **keywords), tmp_path / "model.nc")
    assert xr.load_dataset(tmp_path / "model.nc").bigmix_format_version == version


def test_damage_is_never_loaded(rng, tmp_path):
    path = tmp_path / "model.nc"
    model = random_mixture(rng, 3, 2)
    bm.save(model, path)
    whole = path.read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(model.emission.means.astype(">f8").tobytes()) + 5] ^= 1
    for content in [flipped, *(whole[:n] for n in range(0, len(whole) - 40, 97))]:
        path.write_bytes(content)
        with pytest.raises(bm.BigmixError, match="damaged"):
            bm.load(path)


def test_other_files_are_refused(rng, tmp_path):
    with pytest.raises(bm.BigmixError, match="no model file"):
        bm.load(tmp_path / "absent.nc")
    bm.save(random_mixture(rng, 1, 1), tmp_path / "model.nc")
    xr.load_dataset(tmp_path / "model.nc").assign_attrs(bigmix_format_version=99).to_netcdf(
        tmp_path / "later.nc", engine="scipy"
    )
    with pytest.raises(bm.BigmixError, match="version 99.*Upgrade"):
        bm.load(tmp_path / "later.nc")
