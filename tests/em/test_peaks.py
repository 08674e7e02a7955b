"""Optima that no ordinary start reaches: a narrow cluster in a broad one, and close clusters on large data."""

import numpy as np
import pytest

import bigmix as bm
from bigmix.em.peaks import unexplained_peaks
from bigmix.em.subsample import Sample


def field_with_knot(rng, n_features, n_members, width):
    """Give two broad clusters, with a narrow one inside the second, and the mask of its members."""
    x = rng.normal(size=(4000, n_features)) + 7 * (np.arange(4000)[:, None] // 100 % 2)
    is_member = np.zeros(4000, bool)
    is_member[rng.choice(4000, n_members, replace=False)] = True
    x[is_member] = 7.4 + width * rng.normal(size=(n_members, n_features))
    return x, is_member


@pytest.mark.parametrize(
    ("n_features", "n_members", "width"), [(1, 120, 0.005), (2, 50, 0.02), (4, 30, 0.08), (9, 40, 0.1)]
)
@pytest.mark.parametrize("fit", [bm.fit_mixture, bm.fit_hmm])
def test_a_narrow_cluster_is_found(rng, fit, n_features, n_members, width):
    x, is_member = field_with_knot(rng, n_features, n_members, width)
    emission = fit(x, 3).model.emission
    narrowest = emission.covariances[:, 0, 0].argmin()
    assert emission.means[narrowest] == pytest.approx(x[is_member].mean(axis=0), abs=width / 2)
    assert np.sqrt(emission.covariances[narrowest, 0, 0]) == pytest.approx(width, rel=0.5)


def test_a_rare_value_inside_a_broad_class_is_found(rng):
    x = rng.normal(size=(3000, 3))
    x[:60, 1] = 0.25
    labels = bm.fit_mixture(x, 2).model.predict(x)
    assert (labels[:60] == labels[0]).all()
    assert (labels == labels[0]).sum() < 70


@pytest.mark.parametrize("step", [0.0, 0.1, 1.0])
@pytest.mark.parametrize("n_features", [1, 3, 8])
def test_a_true_model_leaves_no_peak(rng, n_features, step):
    x = rng.normal(0, 2, (5000, n_features))
    if step:
        x = step * (x / step).round()
    sample = Sample(x, np.ones(len(x)), [None] * n_features, is_whole=True)
    truth = bm.Gaussian(np.zeros((1, n_features)), [4.0], "spherical")
    assert not unexplained_peaks(sample, truth, np.ones(1), (step,) * n_features, [])


@pytest.mark.slow
def test_close_clusters_on_large_data_end_above_the_truth():
    means = np.random.default_rng(7).normal(0, 1.5, (6, 4))
    truth = bm.Mixture(np.full(6, 1 / 6), bm.Gaussian(means, np.tile(np.eye(4), (6, 1, 1))))
    x = bm.sample(truth, 2_000_000, seed=7)["value"].values
    assert bm.fit_mixture(x, 6).log_likelihood > bm.log_likelihood(truth, x) + 20
