import mpmath
import numpy as np
import pytest
import xarray as xr

import bigmix as bm
from tests.builders import blocks_of


@pytest.mark.parametrize(
    ("rate", "count"), [(3, 0), (3, 63), (70, 64), (1e9, 1e9 + 30_000), (1e12, 1e12), (1e-300, 2), (5, 1e15)]
)
def test_poisson_log_densities_agree_with_mpmath(rate, count):
    with mpmath.workdps(50):
        expected = float(count * mpmath.log(rate) - rate - mpmath.loggamma(count + 1))
    assert bm.log_likelihood(bm.Mixture([1], bm.Poisson([[rate]])), [count]) == pytest.approx(expected, rel=1e-12)


def test_a_rate_of_zero_allows_only_zero():
    assert list(bm.score(bm.Mixture([1], bm.Poisson([[0]])), [0, 1]).log_density.values) == [0, -np.inf]


@pytest.mark.parametrize("dtype", [object, "U", "S", np.dtypes.StringDType()])
def test_categories_are_collected_from_every_block(dtype):
    values = np.array(["b"] * 30_000 + ["", "rare", "a"]).astype(dtype)
    with blocks_of(200_000):
        fit = bm.fit_mixture(xr.DataArray(values).chunk(5000), 1, family="categorical")
    assert list(fit.model.emission.categories) == ["a", "b", "rare"]
    np.testing.assert_allclose(fit.model.emission.probabilities * 30_002, [[1, 30_000, 1]])
