"""A refit of groups loses no model."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import bigmix as bm


def rows_of(rng, ids, n=60):
    levels = np.repeat(100.0 * np.arange(len(ids)), n)
    x = levels + rng.normal(6 * (np.arange(len(levels)) // 10 % 2))
    return pd.DataFrame({"id": pd.Series(ids).repeat(n).array, "x": x})


@pytest.mark.parametrize("fit", [bm.fit_mixture, bm.fit_hmm])
@pytest.mark.parametrize(
    "ids", [list("bdfhc"), [2, 4, 6, 2**60 + 1, 3], pd.to_datetime(["2002", "2004", "2006", "2008", "2003"])]
)
def test_an_id_without_usable_rows_keeps_its_model(rng, tmp_path, fit, ids):
    present, blank, infinite, absent, new = ids
    rows = rows_of(rng, ids)
    earlier = fit(rows[rows.id != new], 2, by="id").model
    later = rows_of(rng, ids).query("id != @absent").copy()
    later.loc[later.id == blank, "x"] = np.nan
    later.loc[later.id == infinite, "x"] = np.inf

    with pytest.warns(bm.BigmixWarning, match="earlier model is kept for 3"):
        refit = bm.refine(earlier, later)
    assert list(refit.stop_reason.id.values) == sorted(pd.Series(ids).values)
    assert refit.stop_reason.values.tolist() == ["converged", "converged", "empty", "infinite", "empty"]
    bm.save(refit, tmp_path / "all.nc")
    models = bm.load(tmp_path / "all.nc")
    for kept in (blank, infinite, absent):
        assert models.sel(id=kept).to_dataset().equals(earlier.sel(id=kept).to_dataset())
    for fitted in (present, new):
        own = bm.log_likelihood(models, later[later.id == fitted])
        assert own == pytest.approx(float(refit.log_likelihood.sel(id=fitted)))
    assert np.isfinite(models.score_samples(rows)).all()


def test_a_moved_grid_keeps_the_cells_that_it_left(rng):
    values = rng.normal(5 * (np.arange(80) % 2), size=(3, 3, 80)) + 100 * np.arange(9).reshape(3, 3, 1)
    coords = {"lat": [30, 20, 10], "lon": [5.0, 1.0, 3.0], "name": ("lon", ["e", "a", "c"])}
    data = xr.DataArray(values, coords, ("lat", "lon", "time"))
    earlier = bm.fit_mixture(data[[0, 2], :2], 2, by=["lat", "lon"]).model

    with pytest.warns(bm.BigmixWarning, match="5 are empty .* kept for 3"):
        refit = bm.refine(earlier, data[[2, 1], 1:])
    means = refit.model.parameters.means.isel(component=0, feature=0)
    assert_array_equal(means.lat, [30, 20, 10])
    assert_array_equal(means.lon, [5, 3, 1])
    assert_array_equal(means["name"], ["e", "c", "a"])
    assert_array_equal((means / 100).round(), [[0, np.nan, 1], [np.nan, 5, 4], [6, 8, 7]])


def test_a_night_with_no_usable_row_changes_nothing(rng):
    earlier = bm.fit_mixture(rows_of(rng, ["a", "b"]), 2, by="id").model
    with pytest.warns(bm.BigmixWarning, match="kept for 2"):
        refit = bm.refine(earlier, rows_of(rng, ["b"]).assign(x=np.nan))
    xr.testing.assert_identical(refit.model.parameters, earlier.parameters)
