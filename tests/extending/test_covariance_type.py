"""Covariance types that are defined here, with no change to the package. They are three of mclust's."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bigmix as bm
from bigmix.emissions import DIAGONALS, CovarianceType, PooledCovarianceType
from tests.builders import blocks_of, draw, parameters, sticky_hmm, uniform_mixture


class OneVariance(PooledCovarianceType):
    name = "my_EII"
    layout = DIAGONALS
    dimensions = ()


class OneDiagonal(PooledCovarianceType):
    name = "my_EEI"
    layout = DIAGONALS
    dimensions = ("feature",)


class EqualVolumes(CovarianceType):
    """It has the shape of `diag`, so only its estimate tells them apart."""

    name = "my_EVI"
    layout = DIAGONALS
    dimensions = ("component", "feature")

    def estimate(self, covariances, counts, previous):
        volumes = stats.gmean(covariances, axis=1, keepdims=True)
        return covariances / volumes * np.average(volumes[:, 0], weights=counts)

    def n_free(self, n_components, n_features):
        return 1 + n_components * (n_features - 1)


# For two components and two features: the number of free values, and the variances that their logs give.
FREE_VALUES = {
    "my_EII": (1, lambda a: np.exp([[a, a], [a, a]])),
    "my_EEI": (2, lambda a, b: np.exp([[a, b], [a, b]])),
    "my_EVI": (3, lambda a, b, c: np.exp([[a + b, a - b], [a + c, a - c]])),
}
TRUTH = bm.Gaussian([[0.0, 0], [4, 5]], [[1.0, 2], [3, 0.3]], "diag")
pytestmark = pytest.mark.parametrize("name", FREE_VALUES)


@pytest.fixture(params=[uniform_mixture, sticky_hmm])
def truth(request):
    return request.param(TRUTH)


@pytest.fixture
def data(truth):
    return draw(truth, {"cell": 2, "time": 300})


def fit(truth, data, name, **keywords):
    call = bm.fit_hmm if isinstance(truth, bm.HMM) else bm.fit_mixture
    return call(data, 2, covariance_type=name, tol=1e-11, prior=None, **keywords)


def assert_is_most_likely(model, data, name):
    """SciPy maximises the expected log-likelihood over the free values."""
    n_free, variances_of = FREE_VALUES[name]
    x = data.values.reshape(-1, 1, 2)
    weights = bm.score(model, data).responsibility.values.reshape(-1, 2, 1)

    def loss(free):
        return -(weights * stats.norm.logpdf(x, model.emission.means, np.sqrt(variances_of(*free)))).mean()

    expected = variances_of(*optimize.minimize(loss, np.zeros(n_free), tol=1e-9).x)
    assert_allclose(np.broadcast_to(model.emission.covariances, (2, 2)), expected, rtol=1e-4)


def test_a_fresh_fit_has_its_estimate_and_its_count(truth, data, name):
    model = fit(truth, data, name).model
    assert_is_most_likely(model, data, name)
    assert model.n_parameters == truth.n_parameters - 4 + FREE_VALUES[name][0]


@pytest.mark.slow
def test_chunks_change_nothing(truth, data, name):
    start = fit(truth, data, name, max_iter=1).model
    with blocks_of(4000):
        in_chunks = bm.refine(start, data.chunk(time=70), max_iter=3, tol=0).model
    assert_allclose(parameters(in_chunks), parameters(bm.refine(start, data, max_iter=3, tol=0).model), atol=1e-10)


@pytest.mark.slow
def test_it_works_with_by_and_through_a_file(truth, data, name, tmp_path):
    bm.save(fit(truth, data, name, by="cell").model, tmp_path / "groups.nc")
    groups = bm.load(tmp_path / "groups.nc")
    second = groups.isel(cell=1)
    assert_is_most_likely(second, data.isel(cell=1), name)

    bm.save(second, tmp_path / "one.nc")
    alone = bm.score(bm.load(tmp_path / "one.nc"), data.isel(cell=1))
    xr.testing.assert_allclose(bm.score(groups, data).log_density.isel(cell=1), alone.log_density)
