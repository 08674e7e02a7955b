"""A wild value that is kept changes no other component, and extreme magnitudes are right or refused."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bigmix as bm
from bigmix.em.wild_values import Screen, groups_in_doubt, groups_with_wild_values
from tests.builders import normals, parameters, uniform_mixture


@pytest.fixture
def clusters(rng):
    return np.concatenate([rng.normal(0, 1, (100, 3)), rng.normal(8, 1, (100, 3))])


def assert_found(model, clusters):
    others = np.argsort(np.abs(model.emission.means).max(axis=1))[:2]
    assert_allclose(model.emission.means[others], [clusters[:100].mean(0), clusters[100:].mean(0)], atol=0.01)
    variances = model.emission.marginal(*[np.eye(clusters.shape[1])] * 2).covariances[others]
    assert_allclose(variances, 1, atol=0.45)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")
@pytest.mark.parametrize("wild", [32767, 1e15, -999, 1e30])
@pytest.mark.parametrize(
    ("d", "covariance_type"), [(1, "full"), (3, "full"), (3, "diag"), (2, "spherical"), (1, "tied"), (3, "tied")]
)
def test_a_fresh_fit(clusters, wild, d, covariance_type):
    x = np.vstack([clusters[:, :d], [wild, 1, 1][:d]])
    assert_found(bm.fit_mixture(x, 3, covariance_type=covariance_type, outliers="keep").model, clusters[:, :d])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")
def test_refine_an_hmm_two_outliers_and_select(clusters):
    x = clusters[:, :1]
    assert_found(bm.refine(uniform_mixture(normals(0, 8, 1e15)), np.append(x, 1e15)).model, x)
    assert_found(bm.fit_hmm(np.insert(x, 50, 1e20), 3, outliers="keep").model, x)
    assert_found(bm.fit_mixture(np.append(x, [-9999, 1e12, 1e12]), 4, outliers="keep").model, x)
    best = bm.select(np.append(x, 32767), range(1, 5), covariance_type="full", outliers="keep").best.model
    assert best.n_components == 3
    assert_found(best, x)


@pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")
def test_a_wild_value_in_more_data_than_the_sample(rng):
    x = rng.normal(size=150_000) + 8 * (np.arange(150_000) % 2)
    x[77_777] = 1e15
    assert_allclose(bm.fit_mixture(x, 3, outliers="keep").model.emission.means[:2, 0], [0, 8], atol=0.02)


@pytest.mark.parametrize("weight", [1e-260, 1e-100, 1e100])
@pytest.mark.parametrize("fit", [bm.fit_mixture, bm.fit_hmm])
def test_only_the_ratios_of_weights_matter(clusters, fit, weight):
    x = clusters.reshape(4, 50, 3)
    plain = fit(x, 2, prior=None)
    weighted = fit(x, 2, prior=None, sample_weight=np.full(x.shape[: 1 + (fit is bm.fit_mixture)], weight))
    assert_allclose(parameters(weighted.model), parameters(plain.model), atol=1e-5)
    assert weighted.log_likelihood / weight == pytest.approx(plain.log_likelihood)


@pytest.mark.parametrize("factor", [1e300, 1e-300, 1e-170])
@pytest.mark.parametrize("options", [{}, {"standardize": True}, {"pca": 2}])
def test_a_magnitude_whose_squares_no_float_holds_is_named(clusters, factor, options):
    with pytest.raises(bm.BigmixError, match="magnitude"):
        bm.fit_mixture(clusters * factor, 2, **options)


def test_so_is_that_of_weights(clusters):
    with pytest.raises(bm.BigmixError, match="magnitude"):
        bm.fit_mixture(clusters, 2, sample_weight=np.full(200, 1e-320))


@pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")
@pytest.mark.parametrize("n_copies", [1, 100])
def test_a_fill_value_in_most_of_the_data(clusters, rng, n_copies):
    x = np.tile(clusters[:, :1], (n_copies, 1)) + rng.normal(0, 1e-3, (200 * n_copies, 1))
    assert_found(bm.fit_mixture(np.append(x, np.full(500 * n_copies, 1e20)), 3).model, clusters[:, :1])


def test_the_quick_screen_of_groups_misses_no_wild_value(rng):
    groups = []
    for n_rows in rng.choice([0, 1, 5, 12, 20, 60, 400], 600):
        values = rng.normal(size=(2, n_rows)).round(rng.choice([0, 1, 9]))
        values[0, : rng.choice([0, n_rows // 2])] = rng.choice([0.0, np.nan])
        values[rng.integers(2), -1:] = rng.choice([0.1, 6, 30, -99, 1e6, np.inf])
        groups.append(np.sort(values))
    ranked = np.hstack(groups)
    edges = np.cumsum([0, *(group.shape[1] for group in groups)])

    has_wild = groups_with_wild_values(ranked, np.ones(edges[-1]), edges, Screen.of([bm.Gaussian.traits] * 2))
    assert has_wild.sum() > 50
    assert groups_in_doubt(ranked, edges)[has_wild].all()
    assert not groups_in_doubt(np.sort(rng.random((50, 300))).reshape(1, -1), np.arange(51) * 300).any()
    assert not groups_in_doubt(np.empty((2, 0)), np.zeros(3, int)).any()
