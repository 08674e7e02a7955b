import numpy as np
import pandas as pd
import pytest
from sklearn.mixture import GaussianMixture

import bigmix as bm
from bigmix.em.em import EMRun, EMSettings
from tests.builders import COVARIANCE_TYPES, draw, normals, random_mixture, uniform_mixture


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
@pytest.mark.parametrize(("k", "d", "reg_covar"), [(3, 2, 0), (4, 7, 0.01), (9, 10, 0)])
def test_steps_equal_scikit_learn(rng, covariance_type, k, d, reg_covar):
    start = random_mixture(rng, k, d, covariance_type, spread=4)
    x = draw(start, 5000).values * 1.1 + 0.3
    given = start.emission.covariances
    peer = GaussianMixture(
        k,
        covariance_type=covariance_type,
        tol=0,
        max_iter=4,
        reg_covar=reg_covar,
        weights_init=start.weights,
        means_init=start.emission.means,
        precisions_init=np.linalg.inv(given) if covariance_type in ("full", "tied") else 1 / given,
    ).fit(x)
    fit = bm.refine(start, x, max_iter=4, tol=0, reg_covar=reg_covar)
    np.testing.assert_allclose(fit.model.weights, peer.weights_, rtol=1e-9)
    np.testing.assert_allclose(fit.model.emission.means, peer.means_, rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(fit.model.emission.covariances, peer.covariances_, rtol=1e-9, atol=1e-11)
    assert (fit.log_likelihood, fit.aic, fit.bic) == pytest.approx(
        (peer.score(x) * len(x), peer.aic(x), peer.bic(x)), rel=1e-11
    )
    assert (fit.stop_reason, fit.converged, fit.n_passes) == ("max_iter", False, 5)
    assert fit.history.log_likelihood[-1] == fit.log_likelihood == bm.log_likelihood(fit.model, x)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_a_change_of_units_changes_no_label(rng, covariance_type):
    x = rng.normal(size=(400, 1)) + np.repeat([-5, 5], [150, 250])[:, None]
    for scale in (1, 1e-4, 1e30):
        model = bm.fit_mixture(x * scale, 2, covariance_type=covariance_type).model
        np.testing.assert_array_equal(bm.score(model, x * scale).label, np.repeat([0, 1], [150, 250]))


def test_narrow_clusters_far_apart_keep_their_widths(rng):
    x = rng.normal(size=(2000, 2)) * 1e-3 + np.repeat([-1e6, 1e6], 1000)[:, None]
    covariances = bm.fit_mixture(x, 2).model.emission.covariances
    np.testing.assert_allclose(covariances, [np.eye(2) * 1e-6] * 2, atol=2e-7)


def test_collinear_data_is_floored_and_reported():
    x = np.outer(np.arange(20), [1, 2, 3]) * 1e6
    with pytest.warns(bm.BigmixWarning, match="at its floor"):
        assert np.isfinite(bm.fit_mixture(x, 1).log_likelihood)


def test_a_collapse_is_reported():
    x = np.array([0.0] * 10 + [5, 6, 7])
    with pytest.warns(bm.BigmixWarning, match="Component 0 has collapsed"):
        fit = bm.refine(uniform_mixture(normals(0, 6)), x)
    np.testing.assert_allclose(fit.model.emission.means, [[0], [6]], atol=1e-6)
    assert np.isfinite(fit.log_likelihood)
    assert len(fit.warnings) == 1
    with pytest.raises(bm.BigmixError, match="collapsed.*reg_covar"):
        bm.refine(uniform_mixture(normals(0, 6)), x, reg_covar=0)


@pytest.mark.parametrize("constant", [0.0, 0.1, -3e9])
def test_a_constant_feature_changes_no_label(rng, constant):
    x = np.column_stack([rng.normal(size=300) + np.repeat([0, 9], [200, 100]), np.full(300, constant)])
    with pytest.warns(bm.BigmixWarning, match="collapsed"):
        fit = bm.fit_mixture(x, 2)
    np.testing.assert_array_equal(bm.score(fit.model, x).label, np.repeat([0, 1], [200, 100]))


@pytest.mark.parametrize(
    ("x", "keywords", "message"),
    [
        ([1.0, 1, 2, 2], {"n_components": 3}, r"more components \(3\) than distinct observations \(2\)"),
        (np.empty((0, 2)), {}, "no observations"),
        (np.full((4, 2), np.nan), {}, "no observations"),
        ([1.0, 2], {"n_components": 0}, "n_components must be a whole number"),
        ([1.0, 2], {"tol": -1}, "tol must be"),
        ([1.0, 2], {"max_iter": 1.5}, "max_iter must be"),
        ([1.0, 2], {"reg_covar": np.nan}, "reg_covar must be"),
        ([1.0, 2], {"family": "cauchy"}, "no family 'cauchy'"),
        ([1.0, 2], {"family": "product"}, "'product' cannot start a fit"),
    ],
)
def test_a_fit_that_cannot_be_made_says_why(x, keywords, message):
    with pytest.raises(bm.BigmixError, match=message):
        bm.fit_mixture(x, **{"n_components": 1, **keywords})


def test_a_fall_keeps_the_better_model():
    start = uniform_mixture(normals(0))
    run = EMRun(start, EMSettings())
    sums = {"counts": np.array([2.0]), "first": np.array([[1.0]]), "second": np.array([[4.0]])}
    for log_likelihood in (-5.0, -6.0):
        run.receive(
            {
                "log_likelihood": log_likelihood,
                "observed": 2,
                "weight": 2,
                "emission": sums,
                "occupancy": np.array([2.0]),
            }
        )
    assert (run.stop_reason, run.model, run.history) == ("decreased", start, [-5.0])


def test_old_faithful(real_data):
    x = pd.read_csv(real_data / "faithful.csv").to_numpy()
    fit = bm.fit_mixture(x, 2, tol=1e-12, reg_covar=0, prior=None)
    assert fit.log_likelihood == pytest.approx(-1130.263960, abs=1e-6)


def test_a_fit_that_cannot_exist_says_why():
    with pytest.raises(bm.BigmixError, match="collapsed.*reg_covar"):
        bm.fit_mixture([0.0] * 10 + [5, 6, 7], 2, reg_covar=0)
    with pytest.raises(bm.BigmixError, match="overflow"):
        bm.fit_mixture([0.0, 1, 1e200], 1)
    with pytest.raises(bm.BigmixError, match="observation=3 is 0.5"):
        bm.fit_mixture([1, 2, 3, 0.5], 2, family="poisson")
