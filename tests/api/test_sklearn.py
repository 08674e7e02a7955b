import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import mixture
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bigmix as bm
from bigmix.sklearn import GaussianMixture
from tests.builders import COVARIANCE_TYPES

CENTRES = np.array([[9.0, 0], [0, 0], [0, 9]])
ATTRIBUTES = ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_")


@pytest.fixture
def x(rng):
    return rng.normal(size=(300, 2)) + CENTRES[rng.integers(3, size=300)]


@pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::sklearn.exceptions.SkipTestWarning"
)
@pytest.mark.parametrize("n_components", [1, 2])
def test_scikit_learns_checks(n_components):
    results = check_estimator(GaussianMixture(n_components), on_fail=None)
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_the_steps_are_scikit_learns(x, covariance_type):
    start = mixture.GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(x / 4)
    options = {f"{name}_init": getattr(start, f"{name}_") for name in ("weights", "means", "precisions")}
    options |= {"covariance_type": covariance_type, "max_iter": 4, "tol": 0, "warm_start": True}
    ours, theirs = GaussianMixture(3, **options), mixture.GaussianMixture(3, **options)
    for _ in range(2):
        for each in (ours, theirs):
            with pytest.warns(ConvergenceWarning):
                each.fit(x)
        for name in (*ATTRIBUTES, "n_iter_", "converged_"):
            assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-8, atol=1e-10)
    for name in ("predict", "predict_proba", "score_samples", "score", "aic", "bic"):
        assert_allclose(getattr(ours, name)(x), getattr(theirs, name)(x), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_given_means_keep_their_order(x, covariance_type):
    estimator = GaussianMixture(3, covariance_type=covariance_type, means_init=CENTRES + 1).fit(x)
    assert_allclose(estimator.means_, CENTRES, atol=0.4)


def test_a_search_over_a_pipeline_survives_a_pickle(x):
    table = pd.DataFrame(x, columns=["a", "b"])
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0, n_init=None))
    search = GridSearchCV(clone(pipeline), {"gaussianmixture__n_components": [1, 2, 3]}).fit(table)
    assert search.best_params_ == {"gaussianmixture__n_components": 3}
    assert_array_equal(pickle.loads(pickle.dumps(search)).predict(table), search.predict(table))
    assert_array_equal(bm.from_sklearn(search).predict(table[["b", "a"]]), search.predict(table))


def test_gaps_weights_and_dask(x, rng):
    x[::7, 0], x[5], weights = np.nan, np.nan, rng.integers(3, size=len(x))
    repeated, options = x.repeat(weights, axis=0), {"means_init": CENTRES, "tol": 1e-13, "max_iter": 999}
    plain = GaussianMixture(3, **options).fit(repeated)
    lazy = da.from_array(x, (70, 2))
    weighted = GaussianMixture(3, **options).fit(lazy, sample_weight=weights)
    assert_allclose(weighted.covariances_, plain.covariances_, atol=1e-5)
    assert weighted.bic(lazy, weights) == pytest.approx(plain.bic(repeated))
    assert_array_equal(weighted.predict(lazy).compute(), plain.predict(x))
    marginals = stats.norm.pdf(x[0, 1], plain.means_[:, 1], np.sqrt(plain.covariances_[:, 1, 1]))
    assert plain.score(x[[0, 5]]) == pytest.approx(np.log(plain.weights_ @ marginals))


def test_edited_attributes_count(x):
    estimator = GaussianMixture(3, random_state=0).fit(x)
    before = estimator.predict(x)
    estimator.means_ = estimator.means_[::-1]
    assert_array_equal(estimator.predict(x), 2 - before)


def test_a_filtered_dask_array_takes_weights(x):
    lazy, kept = da.from_array(x, (70, 1)), x[x[:, 0] > 0]
    lazy = lazy[lazy[:, 0] > 0]
    for weights in (lazy[:, 0], kept[:, 0]):
        assert_allclose(GaussianMixture().fit(lazy, sample_weight=weights).means_[0], np.average(kept, 0, kept[:, 0]))


def test_equal_given_means_come_apart(rng):
    x = rng.normal(size=(2000, 1)) * rng.choice([1, 10], (2000, 1))
    estimator = GaussianMixture(2, means_init=[[0], [0]], tol=1e-7, max_iter=999, random_state=0).fit(x)
    assert_allclose(np.sort(estimator.covariances_.ravel()), [1, 100], rtol=0.25)
