import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import softmax
from scipy.stats import multivariate_normal

import bigmix as bm
from tests.builders import COVARIANCE_TYPES, blocks_of, random_gaussian, sticky_hmm

LEVELS = np.arange(30)
AXES = np.cos(np.pi * np.outer([1, 2, 3], LEVELS + 0.5) / 30) / np.sqrt(15)


def profiles(rng, n=140, scores=0):
    return (rng.normal(size=(n, 3)) * [6, 4, 3] + scores) @ AXES + rng.normal(0, 0.02, (n, 30)) + 10


GAPS = {
    "last level": lambda rng, n: (LEVELS == 29) & (np.arange(n)[:, None] > 1),
    "one in each": lambda rng, n: np.arange(n)[:, None] % 30 == LEVELS,
    "scattered": lambda rng, n: rng.random((n, 30)) < 0.4,
    "ragged": lambda rng, n: rng.integers(12, 31, (n, 1)) <= LEVELS,
    "either end": lambda rng, n: np.where(np.arange(n)[:, None] % 2, LEVELS < 8, LEVELS > 21),
}


@pytest.mark.slow
@pytest.mark.parametrize("gaps", GAPS)
@pytest.mark.parametrize(("pca", "n"), [(0.99, 140), (3, 140), (0.99, 9000)])
def test_the_axes_come_from_all_observed_values(rng, gaps, pca, n):
    x = profiles(rng, n)
    emission = bm.fit_mixture(np.where(GAPS[gaps](rng, n), np.nan, x), 1, pca=pca).model.emission
    assert emission.reduced.n_features == 3
    assert_allclose(emission.variances[:3], np.linalg.eigvalsh(np.cov(x.T, bias=True))[:-4:-1], rtol=0.1)
    assert_allclose(emission.expected_values[0, :29], x.mean(axis=0)[:29], atol=0.1)


def test_chunks_and_weights_change_no_axis(rng):
    x = np.where(GAPS["ragged"](rng, 140), np.nan, profiles(rng))
    weights = rng.integers(1, 4, 140)
    repeated = bm.fit_mixture(x.repeat(weights, axis=0), 1, pca=3, standardize=True).model.emission
    with blocks_of(9000):
        data = xr.DataArray(x, dims=("row", "feature")).chunk(row=33)
        weighted = bm.fit_mixture(data, 1, pca=3, standardize=True, sample_weight=weights).model.emission
    assert_allclose(weighted.axes, repeated.axes, atol=1e-7)


def marginal_log_densities(emission, x):
    """Of the observed levels, with a residual that is at right angles to the axes."""
    axes = emission.axes.reshape(3, 30)
    residual = emission.variances[-1] * (np.eye(30) - axes.T @ axes)
    pairs = np.repeat(np.eye(3), 3, axis=0), np.tile(np.eye(3), (3, 1))
    covariances = emission.reduced.marginal(*pairs).covariances.reshape(-1, 3, 3)
    return np.array(
        [
            [
                multivariate_normal(mean[seen], (axes.T @ each @ axes + residual)[np.ix_(seen, seen)]).logpdf(row[seen])
                for mean, each in zip(emission.expected_values, covariances, strict=True)
            ]
            for row, seen in zip(x, ~np.isnan(x), strict=True)
        ]
    )


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_each_class_is_judged_by_its_own_marginal(rng, covariance_type):
    reduced = random_gaussian(rng, 3, 3, covariance_type, spread=1)
    emission = bm.emissions.Projected(reduced, np.full(30, 10), np.ones(30), AXES.ravel(), [3, 2, 1, 0.05], [(30, 3)])
    model = bm.Mixture([0.5, 0.3, 0.2], emission)
    x = bm.sample(model, 60)["value"].values + rng.normal(0, 0.2, (60, 30))
    x[np.arange(60)[:, None] % 30 < LEVELS] = np.nan
    expected = softmax(marginal_log_densities(emission, x) + np.log(model.weights), axis=1)
    scores = bm.score(model, x)
    assert_allclose(scores.responsibility, expected, atol=1e-7)
    whole = bm.score(bm.Mixture(model.weights, reduced), (x[29::30] - 10) @ AXES.T)
    assert_allclose(scores.log_density[29::30], whole.log_density, rtol=1e-12)
    for start in (model, sticky_hmm(emission)):
        assert (np.diff(bm.refine(start, x, max_iter=15, tol=0).history.log_likelihood) > -1e-9).all()


def test_em_on_cut_profiles_ends_where_the_likelihood_is_flat(rng):
    x = profiles(rng, 300) + rng.normal(0, 0.5, (300, 30))
    x[GAPS["ragged"](rng, 300)] = np.nan
    model = bm.refine(bm.fit_mixture(x, 1, pca=3).model, x, tol=1e-13).model
    point, scales = model.to_vector()
    for i in (1, 2, 3, 4, 8, 12):
        step = 1e-4 * scales * (np.arange(len(point)) == i)
        up, down = (bm.log_likelihood(model.from_vector(point + sign * step), x) for sign in (1, -1))
        assert abs(up - down) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "gaussian_mixture", {"t": "gaussian", "n": "poisson"}])
def test_doubt_shows_in_the_responsibilities(rng, family):
    classes = np.arange(600) % 2
    deep = (LEVELS >= 20) * 3.0  # Only the deepest levels tell the classes apart.
    t = profiles(rng, 600) + classes[:, None] * deep + rng.normal(0, 0.1, (600, 30))
    data = xr.Dataset({"t": (("row", "feature"), t), "n": ("row", rng.poisson(5, 600))})
    model = bm.fit_mixture(data, 2, pca=4, family=family).model
    whole, cut = (bm.score(model, data.assign(t=data.t.where(data.feature < n))).responsibility for n in (30, 3))
    assert whole.max("component").mean() > 0.99
    assert cut.max("component").mean() < 0.7


def test_a_share_of_one_keeps_every_axis(rng, summary):
    xr.Dataset({"x": (("row", "feature"), rng.normal(size=(100, 5)))}).to_netcdf("in.nc")
    for flag, n_axes in (("1.0", 5), ("x=1.0", 5), ("1", 1)):
        summary(f"fit mixture in.nc -k 1 -o m.nc --pca {flag}")
        assert bm.load("m.nc").emission.reduced.n_features == n_axes


@pytest.mark.slow
def test_a_raw_argo_float_gets_its_labels_in_two_commands(real_data, summary):
    path = real_data / "argo_13857_prof.nc"
    summary(f"fit mixture {path} -k 3 --variables TEMP --feature-dim N_LEVELS --pca 0.99 -o m.nc")
    summary(f"score m.nc {path} -o s.zarr")
    emission, temperature = bm.load("m.nc").emission, xr.load_dataset(path).TEMP
    assert 6 <= emission.reduced.n_features <= 18
    assert ((xr.open_zarr("s.zarr").label >= 0) == temperature.notnull().any("N_LEVELS")).all()
    filled = temperature.count("N_PROF") > 100
    assert (abs(emission.offsets - temperature.mean("N_PROF")) < temperature.std("N_PROF") / 4)[filled].all()


def test_real_profiles_that_end_at_half_their_depth(real_data):
    temperature = xr.load_dataset(real_data / "argo_pyxpcm_100.nc").TEMP
    model = bm.fit_mixture(temperature, 2, feature_dim="DEPTH", pca=3, standardize=True).model
    whole, cut = bm.score(model, temperature), bm.score(model, temperature.where(temperature.DEPTH > -50))
    kept = float((cut.label == whole.label).mean())
    assert kept > 0.75
    assert float(cut.responsibility.max("component").mean()) == pytest.approx(kept, abs=0.08)
