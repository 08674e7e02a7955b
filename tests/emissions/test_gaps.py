import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigmix as bm
from tests.builders import (
    COVARIANCE_TYPES,
    blocks_of,
    draw,
    random_gaussian,
    random_mixture,
    sticky_hmm,
    uniform_mixture,
)
from tests.oracles import enumerated, full_covariances, mixture_scores


def with_gaps(rng, x, share=0.25):
    x = np.where(rng.random(x.shape) < share, np.nan, x)
    return x[~np.isnan(x).all(axis=1)]


def conditional(mean, covariance, row):
    gap = np.isnan(row)
    gain = np.linalg.solve(covariance[~gap][:, ~gap], covariance[~gap][:, gap]).T
    filled, spread = row.copy(), np.zeros_like(covariance)
    filled[gap] = mean[gap] + gain @ (row - mean)[~gap]
    spread[np.ix_(gap, gap)] = covariance[gap][:, gap] - gain @ covariance[~gap][:, gap]
    return filled, spread


@pytest.mark.parametrize(("k", "d"), [(1, 2), (3, 5), (11, 8), (2, 16), (9, 19)])
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_scores_moments_and_imputed_values_follow_the_textbook(rng, covariance_type, k, d):
    model = random_mixture(rng, k, d, covariance_type, spread=0.3)
    x = with_gaps(rng, draw(model, 60).values, 0.25 if d < 10 else 0.05)
    expected = mixture_scores(model, x)
    assert_allclose(bm.score(model, x).log_density, expected["log_density"], rtol=1e-12)
    shares, pairs = (
        expected["responsibility"].T,
        zip(model.emission.means, full_covariances(model.emission), strict=True),
    )
    moments = [[conditional(*pair, row) for row in x] for pair in pairs]
    filled, spread = (np.array([[each[i] for each in rows] for rows in moments]) for i in (0, 1))
    assert_allclose(bm.impute(model, x), np.einsum("kn,knd->nd", shares, filled), atol=1e-12)

    counts = shares.sum(axis=1)
    means = np.einsum("kn,knd->kd", shares, filled) / counts[:, None]
    offsets = filled - means[:, None]
    free = (
        np.einsum("kn,knij->kij", shares, spread + offsets[..., None] * offsets[..., None, :]) / counts[:, None, None]
    )
    variances = np.diagonal(free, axis1=1, axis2=2)
    pooled = {"full": free, "tied": np.average(free, 0, counts), "diag": variances, "spherical": variances.mean(axis=1)}
    fitted = bm.refine(model, x, max_iter=1, tol=0, reg_covar=0).model.emission
    assert_allclose(fitted.means, means, atol=1e-11)
    assert_allclose(fitted.covariances, pooled[covariance_type], atol=1e-11)


@pytest.mark.parametrize("most_entries", [2**25, 20_000])
def test_a_table_of_patterns_that_grows_or_fills_up_changes_nothing(rng, monkeypatch, most_entries):
    model = random_mixture(rng, 3, 12, spread=0.3)
    x = with_gaps(rng, draw(model, 12_000).values, 0.4)
    x = x[np.isnan(x).sum(axis=1).argsort()]  # So that later tiles bring new patterns.
    monkeypatch.setattr("bigmix.emissions.covariance.patterns._MOST_ENTRIES", most_entries)
    tabled = bm.refine(model, x, max_iter=1, tol=0)
    monkeypatch.setattr("bigmix.kernels.gaussian.regressions.MOST_FEATURES", 0)
    factored = bm.refine(model.take(np.arange(3)), x, max_iter=1, tol=0)
    assert_allclose(tabled.history.log_likelihood, factored.history.log_likelihood, rtol=1e-13)
    assert_allclose(tabled.model.emission.covariances, factored.model.emission.covariances, atol=1e-12)


def test_gaps_lose_no_digits_to_an_offset_or_to_a_strong_correlation(rng):
    covariance = np.full((4, 4), 1 - 1e-8) + 1e-8 * np.eye(4)
    near, far = (uniform_mixture(bm.Gaussian(np.full((1, 4), offset), [covariance])) for offset in (0.0, 2.0**20))
    x = with_gaps(rng, draw(far, 200).values)
    assert_allclose(far.score_samples(x), near.score_samples(x - 2.0**20), atol=1e-9)
    assert_allclose(far.score_samples(x), mixture_scores(near, x - 2.0**20)["log_density"], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [uniform_mixture, sticky_hmm])
@pytest.mark.parametrize("family", [*COVARIANCE_TYPES, "poisson"])
def test_em_with_gaps_never_lowers_the_likelihood(rng, kind, family):
    emission = bm.Poisson(rng.uniform(1, 9, (2, 3))) if family == "poisson" else random_gaussian(rng, 2, 3, family, 1)
    x = with_gaps(rng, draw(kind(emission), 400).values, 0.4)
    with blocks_of(8000):
        history = bm.refine(kind(emission), x, max_iter=12, tol=0, reg_covar=0).history.log_likelihood
    assert (history.diff("iteration") > -1e-9).all()
    assert history[-1] > history[0]


def test_an_hmm_marginalises_and_imputes(rng):
    model = sticky_hmm(bm.Poisson([[1.0, 5], [4, 2]]))
    x = np.array([[1, np.nan], [np.nan, np.nan], [3, 2], [np.nan, np.nan]])
    expected = enumerated(model, x)["responsibility"]
    assert_allclose(bm.score(model, x).responsibility, expected)
    assert_allclose(bm.impute(model, x), np.where(np.isnan(x), expected @ model.emission.rates, x))
    words = sticky_hmm(bm.Categorical([[0.9, 0.1], [0.1, 0.9]], ["dry", "wet"]))
    assert list(bm.impute(words, pd.Series(["wet", None, "wet"])).values) == ["wet"] * 3


def test_imputed_data_keeps_its_names_and_order(rng):
    coords = {"depth": [30, 10, 20], "cell": np.arange(80)}
    data = xr.Dataset({name: (("depth", "cell"), rng.normal(size=(3, 80)), {"units": name}) for name in "ts"}, coords)
    data["ice"] = "cell", rng.normal(size=80)
    model = bm.fit_mixture(data, 1, feature_dim="depth").model
    data = data.sortby("depth")
    data["t"][1, 4] = np.nan
    filled = bm.impute(model, data)
    assert filled.t.chunks is not None
    assert filled.t.notnull().all()
    xr.testing.assert_identical(filled.where(data.notnull()), data)


def test_air_quality(real_data):
    table = pd.read_csv(real_data / "airquality.csv")[["Ozone", "Solar.R", "Wind", "Temp"]]
    fit = bm.fit_mixture(table, 1, reg_covar=0, tol=1e-14)
    assert fit.log_likelihood == pytest.approx(-2326.697383, abs=1e-6)
    assert_allclose(fit.model.emission.means[0], [41.871173, 184.846806, 9.957516, 77.882353], atol=1e-5)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")
def test_every_ocean_cell_with_any_data_gets_a_label(real_data):
    data = xr.load_dataset(real_data / "oisst_reduced.nc")
    assert (bm.score(bm.fit_mixture(data, 3).model, data).label >= 0).sum() == 11_760
