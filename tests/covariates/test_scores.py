"""Scores with covariates, against their definitions and statsmodels."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats

import bigmix as bm
from tests.builders import blocks_of, normals, random_gaussian, random_hmm, uniform_mixture
from tests.covariates.oracle import (
    enumerated,
    locations,
    log_densities,
    log_priors,
    regression,
    simulated,
    varying_hmm,
    varying_mixture,
)

FAMILIES = ["full", "tied", "diag", "spherical", "poisson"]
OUTPUTS = ["log_density", "responsibility", "filtered", "label", "sequence_log_likelihood", "path_log_probability"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_an_hmm_equals_enumeration(seed):
    rng, family = np.random.default_rng(seed), FAMILIES[seed % 5]
    emission = regression(rng, 3, 2, family, 0 if family == "poisson" else seed % 3)
    emission = emission.emission if seed % 7 == 6 else emission
    model = (random_hmm if seed % 7 == 5 else varying_hmm)(rng, emission, 0.3 * (seed % 2))
    data = simulated(rng, model, 7, 0.08 * (seed % 4))[["value", *"uvw"]]
    data["value"][3] *= 60 if seed % 6 == 1 else 1  # Its densities underflow.
    expected, _ = enumerated(model, data)
    for chunk, method, names in ((7, "scaled", OUTPUTS), (1, "scaled", OUTPUTS), (3, "log", list(expected))):
        with blocks_of(1 if chunk < 7 else 1e6):
            found = bm.score(model, data.chunk(time=chunk), variables="value", outputs=names, method=method).compute()
        for name in names:
            assert_allclose(found[name], expected[name], rtol=1e-9, atol=1e-11, err_msg=name)
    assert_allclose(model.predict(data, variables="value"), expected["label"])


@pytest.mark.parametrize("family", FAMILIES)
def test_a_mixture_equals_its_definition(rng, family):
    model = varying_mixture(rng, regression(rng, 3, 2, family))
    data = simulated(rng, model, 60, 0.1)
    joint = log_densities(model.emission, data) + log_priors(model, data)
    found = bm.score(model, data.chunk(time=13), outputs=["log_density", "responsibility", "residual"])
    assert_allclose(found["log_density"], special.logsumexp(joint, axis=1), rtol=1e-11)
    assert_allclose(found["responsibility"], special.softmax(joint, axis=1), atol=1e-11)
    if family == "diag":
        below = stats.norm.cdf(
            data["value"].values[:, None], locations(model.emission, data), model.emission.covariances**0.5
        )
        assert_allclose(
            found["residual"], stats.norm.ppf(np.einsum("tk,tkd->td", np.exp(log_priors(model, data)), below))
        )


def test_residuals_and_p_values_follow_the_covariates(rng):
    model = varying_hmm(rng, regression(rng, 2, 1, "diag", 1))
    data = simulated(rng, model, 8, 0.05)
    (_, predicted), widths = enumerated(model, data), model.emission.covariances**0.5
    below = stats.norm.cdf(data["value"].values[:, None], locations(model.emission, data), widths)[..., 0]
    with blocks_of(1):
        found = bm.score(model, data.chunk(time=3), outputs=["residual", "p_value"]).compute()
    assert_allclose(found["residual"][:, 0], stats.norm.ppf((predicted * below).sum(axis=1)))

    peaks = np.log(predicted) + stats.norm.logpdf(0, 0, widths[:, 0])
    highest = (peaks - stats.norm.ppf(below) ** 2 / 2).max(axis=1, keepdims=True)
    assert_allclose(found["p_value"], (predicted * stats.chi2.sf(2 * (peaks - highest), 1)).sum(axis=1))


def test_the_p_value_of_a_count(rng):
    model = uniform_mixture(bm.Regression(bm.Poisson([[4.0]]), bm.Effects([[[1.5]]], ["u"])))
    data = simulated(rng, model, 300)[["value", "u"]]
    data["value"] += rng.integers(0, 4, (300, 1))
    rates = locations(model.emission, data)[:, 0]
    every, own = stats.poisson.pmf(np.arange(3000), rates), stats.poisson.pmf(data["value"], rates)
    assert_allclose(
        bm.score(model, data, outputs="p_value")["p_value"], (every * (every <= own)).sum(axis=1), rtol=1e-8
    )
    with pytest.raises(bm.BigmixError, match="p_value cannot be used with a Poisson regression"):
        bm.score(
            model := uniform_mixture(regression(rng, 2, 2, "poisson")),
            simulated(rng, model, 5).drop_vars("w"),
            outputs="p_value",
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "chunks", "block"),
    [
        ({"time": 6000}, {"time": 700}, 6e4),
        ({"cell": 20, "time": 40}, {"time": 1}, 2000),
        ({"cell": 20, "time": 40}, {"time": 2, "cell": 7}, 1000),
        ({"cell": 3, "time": 900}, {"time": 300}, 1e5),
    ],
)
def test_chunks_change_nothing(rng, size, chunks, block):
    model = varying_hmm(rng, regression(rng, 3, 2, "full", 3))
    data = simulated(rng, model, size, 0.01)
    if "cell" in size:
        data["value"][1], data["value"][2, 5:30], data["w"] = np.nan, np.nan, data["w"][0]
    names = [*OUTPUTS, "residual"]
    whole, step = bm.score(model, data, outputs=names).compute(), bm.refine(model, data, max_iter=1, tol=0)
    with blocks_of(block):
        xr.testing.assert_allclose(bm.score(model, data.chunk(chunks), outputs=names).compute(), whole, rtol=1e-9)
        chunked = bm.refine(model, data.chunk(chunks), max_iter=1, tol=0)
    xr.testing.assert_allclose(chunked.model.to_dataset(), step.model.to_dataset(), rtol=1e-8)
    assert chunked.n_missing == step.n_missing


@pytest.mark.slow
def test_every_layout_gives_the_same(rng):
    """Lags never cross from one sequence into the next."""
    model = varying_hmm(rng, regression(rng, 2, 1, "diag", 2))
    grid = simulated(rng, model, {"id": 5, "time": 9}).isel(feature=0).assign_coords(id=range(5), time=range(9))
    grid = grid.where(grid.time.isin([0, 8]) | grid["u"].copy(data=rng.random((5, 9)) > 0.1))
    expected = bm.score(model, grid, outputs="log_density")["log_density"].to_series().dropna()
    table = grid.to_dataframe().reset_index()
    shuffled = table.dropna().sample(frac=1, random_state=0)
    with blocks_of(300):
        lazy = xr.Dataset.from_dataframe(shuffled.reset_index(drop=True)).chunk(4)
        for data in (table, shuffled, lazy, xr.Dataset.from_dataframe(table).chunk(1)):
            scores = bm.score(model, data, sequence="id", time="time", step=1, outputs="log_density")
            found = bm.to_table(scores).set_index(["id", "time"])["log_density"].dropna().sort_index()
            pd.testing.assert_series_equal(found, expected)
    folded = xr.Dataset.from_dataframe(table).drop_vars(["time", "index"]).rename(index="time").set_coords("id")
    folded = folded.assign(value=folded["value"].expand_dims(member=2))
    assert bm.log_likelihood(model, folded, sequence="id") == pytest.approx(2 * expected.sum())


def test_a_part_of_a_product_has_its_own_lags(rng):
    parts = {"c": bm.Categorical([[0.5, 0.5]] * 2, ["x", "y"]), "value": regression(rng, 2, 1, "diag", 2)}
    alone = random_hmm(rng, parts["value"])
    data = simulated(rng, alone, 30).isel(feature=0).drop_vars("w")
    both = data.assign(c=("time", ["x", "", "y"] * 10))
    found = bm.log_likelihood(alone.replace(emission=bm.Product(parts)), both.chunk(4))
    assert found == pytest.approx(bm.log_likelihood(alone, data) + 19 * np.log(0.5))


@pytest.mark.parametrize("varies", [False, True])
def test_statsmodels_agrees(rng, varies):
    from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

    x, z = rng.normal(size=(2, 300))
    y, z[0] = rng.normal(size=300) + np.sin(np.arange(300) / 9), 0.0  # It starts where the first step's matrix settles.
    tvtp = np.column_stack([np.ones(300), z]) if varies else None
    peer = MarkovRegression(y, 2, exog=x, exog_tvtp=tvtp, switching_variance=True)
    theirs = peer.smooth(
        np.array([*([1.5, -1.0, 0.7, 0.4] if varies else special.expit([1.5, -1.0])), -1, 1, 0.3, -0.2, 0.8, 1.4])
    )
    emission = bm.Regression(bm.Gaussian([[-1], [1]], [0.8, 1.4], "spherical"), bm.Effects([[[0.3]], [[-0.2]]], ["x"]))
    effects = bm.Effects([[[0], [-0.7]], [[0.4], [0]]], ["z"]) if varies else None
    model = bm.HMM("stationary", special.expit([[1.5, -1.5], [-1.0, 1.0]]), emission, effects=effects)
    ours = bm.score(model, pd.DataFrame({"y": y, "x": x, "z": z}), variables="y", outputs=OUTPUTS)
    assert_allclose(ours["log_density"], theirs.llf_obs, rtol=0, atol=1e-8)
    assert_allclose(ours["responsibility"], theirs.smoothed_marginal_probabilities, rtol=0, atol=1e-8)
    assert_allclose(ours["filtered"], theirs.filtered_marginal_probabilities, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("times", "term", "turns"),
    [
        (np.arange(5) * 3, "cycle(12)", np.arange(5) / 4),
        (pd.date_range("1970-01-01", periods=5, freq="6h"), "cycle(1 day)", np.arange(5) / 4),
        (pd.date_range("1970-01-01", periods=5, tz="UTC"), "cycle(1 year)", np.arange(5) / 365.2425),
        (xr.date_range("1850-01-01", periods=5, freq="MS", calendar="360_day"), "cycle(1 year)", np.arange(5) / 12),
    ],
)
def test_a_cycle_is_a_sine_and_a_cosine(times, term, turns):
    model = uniform_mixture(bm.Regression(normals(0.0), bm.Effects([[[2.0, 3.0]]], [term])))
    values = 2 * np.sin(2 * np.pi * turns) + 3 * np.cos(2 * np.pi * turns)
    assert_allclose(model.score_samples(xr.DataArray(values, {"time": times})), stats.norm.logpdf(0))


def test_text_is_indicators_and_an_unseen_category_is_named():
    effects = bm.Effects([[[1.0, 2.0]]], ["shop"], categories={"shop": ["a", "b", "c"]})
    model = uniform_mixture(bm.Regression(normals(0.0), effects))
    table = pd.DataFrame({"y": [2.0, 0, 1, 5, 5, 5], "shop": ["c", "a", "b", "", None, "d"]})
    assert_allclose(bm.score(model, table, unseen="missing")["log_density"], [stats.norm.logpdf(0)] * 3 + [np.nan] * 3)
    with pytest.raises(bm.BigmixError, match=r"5.*'shop' that is none of the model's categories"):
        bm.log_likelihood(model, table)


def test_imputed_values_follow_the_covariates(rng):
    model = uniform_mixture(regression(rng, 1, 2))
    data = simulated(rng, model, 3).drop_vars("w")
    means, covariance = locations(model.emission, data)[:, 0], model.emission.covariances[0]
    data["value"][:, 0], data["u"][2] = np.nan, np.nan
    expected = means[:, 0] + covariance[0, 1] / covariance[1, 1] * (data["value"][:, 1] - means[:, 1])
    assert_allclose(bm.impute(model, data)["value"][:, 0], [*expected[:2], np.nan])


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: bm.Regression(normals(0.0), bm.Effects([[[1.0, 2]]], ["u"])), r"shape \(1, 1, 1\)"),
        (lambda: bm.Regression(bm.Bernoulli([[0.5]]), bm.Effects([[[1.0]]], ["u"])), "not a Bernoulli"),
        (lambda: bm.Regression(bm.Poisson([[1]]), bm.Effects([[[1.0]]], []), 1), "lags cannot .* poisson"),
        (lambda: uniform_mixture(bm.Regression(normals(0.0), bm.Effects([[[1.0]]], []), 1)), "lags cannot .* mixture"),
        (lambda: bm.Mixture([0.5, 0.5], normals(0, 1), effects=bm.Effects([[1.0], [2]], "u")), "must be zero"),
        (lambda: bm.HMM([1, 0], np.eye(2), normals(0, 1), effects=bm.Effects(np.ones((2, 2, 1)), "u")), "must be zero"),
        (
            lambda: bm.to_sklearn(varying_mixture(rng := np.random.default_rng(0), random_gaussian(rng, 2, 1))),
            "no covariates",
        ),
    ],
)
def test_bad_effects_are_refused(build, words):
    with pytest.raises(bm.BigmixError, match=words):
        build()


def _in_units(data, units):
    return data.assign(heat=data["heat"].assign_attrs(units=units))


@pytest.mark.slow
@pytest.mark.parametrize("by", [None, "site"])
@pytest.mark.parametrize("keyword", ["covariates", "transition_covariates"])
def test_a_covariate_in_other_units_is_refused(rng, tmp_path, keyword, by):
    bare = xr.Dataset({"y": (("site", "time"), rng.normal(size=(2, 80))), "heat": ("time", rng.normal(size=80))})
    with warnings.catch_warnings(action="ignore", category=bm.BigmixWarning):
        fit = bm.fit_hmm(_in_units(bare, "degC"), 2, by=by, n_init=1, max_iter=2, **{keyword: "heat"})
        refined = bm.refine(fit.model, bare, max_iter=1)
    bm.save(refined, tmp_path / "model.nc")
    model, kelvin = bm.load(tmp_path / "model.nc"), _in_units(bare, "K")
    assert np.array_equal(model.score_samples(_in_units(bare, "Celsius")), model.score_samples(bare))
    one, future = model.sel(site=0) if by else model, kelvin[["heat"]].isel(time=slice(3))
    for call in (
        lambda: bm.score(model, kelvin),
        lambda: bm.refine(model, kelvin),
        lambda: bm.forecast(one, bare.isel(site=0), 3, covariates=future),
        lambda: bm.sample(one, 3, covariates=future),
    ):
        with pytest.raises(bm.BigmixError, match="'heat' has units 'K', but the model was fitted in 'degC'"):
            call()
