"""Degrees are not radians, and small units are not noise."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bigmix as bm
from bigmix.sklearn import GaussianMixture

WINDS = bm.Mixture([1.0], bm.VonMises([[1.0]], [[3.0]]))


@pytest.mark.parametrize("fit", [bm.fit_mixture, bm.fit_hmm])
def test_a_fit_refuses_degrees_without_units(rng, fit):
    turns = pd.DataFrame({"turn": rng.normal(0, 10, 200)})
    with pytest.raises(bm.BigmixError, match=r"'turn'.*degrees"):
        fit(turns, 2, family="von_mises")


def test_a_score_refuses_degrees_without_units():
    degrees = np.array([[3.0], [270.0]])
    with pytest.raises(bm.BigmixError, match="degrees"):
        WINDS.predict(degrees)
    with pytest.raises(bm.BigmixError, match="degrees"):
        bm.score(WINDS, da.from_array(degrees)).compute()


@pytest.mark.parametrize(("units", "factor"), [("radians", 1.0), ("degrees", 180 / np.pi)])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_known_units_allow_many_turns(units, factor, is_lazy):
    radians = np.array([0.5, 40.0, -300.0])
    angles = xr.DataArray(radians * factor, dims="row", name="heading", attrs={"units": units})
    angles = angles.chunk(2) if is_lazy else angles
    assert_allclose(WINDS.score_samples(angles), stats.vonmises.logpdf(radians, 3.0, 1.0))
    assert_array_equal(bm.impute(WINDS, angles), angles)


@pytest.mark.parametrize("scales", [[1e-4, 1e-4], [1e-9, 1.0]])
@pytest.mark.parametrize("as_array", [np.asarray, da.from_array])
def test_the_estimator_follows_small_units(rng, scales, as_array):
    x = rng.normal(size=(400, 2))
    x[:150, 0] += 7
    plain = GaussianMixture(2, random_state=0).fit(x)
    small = GaussianMixture(2, random_state=0).fit(as_array(x * scales))
    assert_allclose(small.covariances_ / np.outer(scales, scales), plain.covariances_, atol=1e-4)


def test_the_estimator_adds_a_chosen_reg_covar_as_it_is(rng):
    x = 1e-4 * rng.normal(size=(50, 1))
    assert_allclose(GaussianMixture(reg_covar=1e-5).fit(x).covariances_.item(), x.var() + 1e-5)
