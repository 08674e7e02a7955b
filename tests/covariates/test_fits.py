"""Fits with covariates."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special

import bigmix as bm
from tests.builders import blocks_of, normals, random_gaussian, random_hmm
from tests.covariates.oracle import regression, simulated, varying_hmm, varying_mixture


def _scaled_gradient(model, data, fixed=(), **layout):
    """Of the log-likelihood by differences, along each free direction."""
    point, scales = model.to_vector()
    slopes = []
    for i in np.flatnonzero(point):
        step = 1e-5 * scales * (np.arange(len(point)) == i)
        try:
            up, down = (model.from_vector(point + sign * step).with_fixed(model, fixed) for sign in (1, -1))
        except bm.BigmixError:  # Half of a symmetric pair.
            continue
        slopes.append((bm.log_likelihood(up, data, **layout) - bm.log_likelihood(down, data, **layout)) / 2e-5)
    return np.array(slopes)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["full", "tied", "diag", "spherical", "poisson"])
@pytest.mark.parametrize("kind", [varying_hmm, varying_mixture])
def test_em_climbs_to_a_maximum(rng, family, kind):
    model = kind(rng, regression(rng, 2, 2, family, int(kind is varying_hmm and family != "poisson")))
    model = model.replace(initial="stationary") if kind is varying_hmm else model
    data = simulated(rng, model, {"cell": 30, "time": 20}, 0.04)
    layout = {"sample_weight": xr.DataArray(rng.uniform(0.5, 2, 30), dims="cell")}
    fit = bm.refine(model, data, tol=1e-13, max_iter=3000, **layout)
    assert fit.converged
    assert (np.diff(fit.history["log_likelihood"]) > -1e-8).all()
    assert np.abs(_scaled_gradient(fit.model, data, **layout)).max() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("fixed", ["means", "slopes", "transition", "transition_slopes", "covariances"])
def test_the_others_are_best_given_what_is_fixed(rng, fixed):
    model = varying_hmm(rng, regression(rng, 2, 1, "diag")).replace(initial="uniform")
    data = simulated(rng, model, 500)
    fit = bm.refine(model, data, fixed=fixed, tol=1e-13, max_iter=2000)
    assert_allclose(fit.model.to_dataset()[fixed], model.to_dataset()[fixed])
    assert np.abs(_scaled_gradient(fit.model, data, [fixed])).max() < 0.01
    assert model.n_parameters == 14 > fit.n_parameters


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_one_component_is_statsmodels_regression(rng, family):
    import statsmodels.formula.api as formula

    table = pd.DataFrame({"x": rng.normal(3, 1, 400), "g": rng.choice(list("abc"), 400)})
    table["y"] = rng.poisson(np.exp(0.4 * table["x"] + (table["g"] == "b")))
    peer = (formula.ols if family == "gaussian" else formula.poisson)("y ~ g + x", table).fit(disp=0)
    fit = bm.fit_mixture(table, 1, family=family, covariates=["g", "x"], prior=None)
    assert fit.log_likelihood == pytest.approx(peer.llf, abs=1e-6)
    assert_allclose(fit.model.emission.slopes.ravel(), peer.params.iloc[1:], atol=1e-6)
    assert_allclose(
        fit.model.emission.effects.centre, [(table["g"] == "b").mean(), (table["g"] == "c").mean(), table["x"].mean()]
    )
    errors = bm.standard_errors(fit, table)["slopes"]
    assert list(errors["covariate"]) == ["g=b", "g=c", "x"]
    assert_allclose(
        errors.values.ravel(), peer.bse.iloc[1:] * (np.sqrt(396 / 400) if family == "gaussian" else 1), rtol=1e-4
    )


@pytest.mark.slow
def test_known_labels_give_statsmodels_logit(rng):
    from statsmodels.api import MNLogit

    z = rng.normal(size=600)
    labels = (special.softmax(np.outer(z, [0, 1, -2]), axis=1).cumsum(axis=1) < rng.random((600, 1))).sum(axis=1)
    table = pd.DataFrame({"y": rng.normal(size=600), "z": z, "known": labels})
    fit, peer = (
        bm.fit_mixture(table, 3, labels="known", weight_covariates="z", prior=None),
        MNLogit(labels, np.c_[np.ones(600), z]).fit(disp=0),
    )
    assert_allclose(fit.model.effects.slopes[:, 0], [0, *peer.params[1]], atol=1e-5)
    assert_allclose(bm.standard_errors(fit, table)["weight_slopes"][:, 0], [0, *peer.bse[1]], rtol=1e-4)


def test_errors_of_transition_slopes_are_the_likelihoods_curvature(rng):
    model = varying_hmm(rng, normals(0, 4)).replace(initial="stationary")
    data, fixed = simulated(rng, model, 800).drop_vars("u"), ["means", "covariances", "transition"]
    fit, entries = bm.refine(model, data, fixed=fixed, tol=1e-12), np.eye(8)[2:6].reshape(4, 2, 2, 2) * 1e-3

    def at(change):
        return bm.log_likelihood(fit.model.with_values({"transition_slopes": fit.model.effects.slopes + change}), data)

    bends = [[(at(a + b) - at(a - b) - at(b - a) + at(-a - b)) / 4e-6 for a in entries] for b in entries]
    expected = np.sqrt(np.linalg.inv(-np.array(bends)).diagonal())
    assert_allclose(
        bm.standard_errors(fit, data)["transition_slopes"].values.ravel(), [0, 0, *expected, 0, 0], rtol=1e-3
    )


@pytest.mark.slow
def test_lines_that_cross_are_found(rng):
    x, sides = rng.uniform(-3, 3, 600), rng.choice([-1, 1], 600)
    table = pd.DataFrame({"x": x, "y": 2 * sides * x + rng.normal(size=600) / 2})
    choice = bm.select(table, range(1, 4), covariates="x", covariance_type="diag")
    assert_allclose(np.sort(choice.best.model.emission.slopes.ravel()), [-2, 2], atol=0.1)


@pytest.mark.slow
def test_a_large_fit_finds_the_truth_from_chunks(rng):
    emission = bm.Regression(normals(0, 3), bm.Effects([[[1, 0.5]], [[-1, 0.2]]], ["u"]), 1)
    truth = varying_hmm(rng, emission)
    data = simulated(rng, truth, {"cell": 60, "time": 1000})
    keywords = {"covariates": "u", "lags": 1, "transition_covariates": ["v", "w"]}
    with blocks_of(1e6):
        fit = bm.fit_hmm(data.chunk(time=300), 2, **keywords)
    assert fit.log_likelihood > bm.log_likelihood(truth, data)
    assert_allclose(fit.model.emission.slopes, emission.slopes, atol=0.03)
    errors = bm.standard_errors(fit, data)["transition_slopes"].values
    assert (np.abs(fit.model.effects.slopes - truth.effects.slopes) <= 4 * errors).all()
    assert fit.n_missing == 60


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_timestamp_loses_nothing(rng, family):
    t = np.arange(400.0)
    table = pd.DataFrame({"y": rng.poisson(np.exp(1 + t / 300 + 1.5 * (np.sin(t / 9) > 0))), "t": t})
    keywords = {"family": family, "covariates": "t", "transition_covariates": "t", "tol": 1e-12}
    near = bm.fit_hmm(table, 2, **keywords)
    for far in (t + 1.7e9, pd.to_datetime(t + 1.7e9, unit="s")):
        fit = bm.fit_hmm(table.assign(t=far), 2, **keywords)
        assert fit.log_likelihood == pytest.approx(near.log_likelihood, abs=1e-6)
        assert_allclose(fit.model.emission.slopes, near.model.emission.slopes, rtol=1e-4)
    start = bm.Mixture([1.0], bm.Regression(normals(0.0), bm.Effects([[[0.0]]], "t")))
    found = bm.refine(start, table.assign(t=t + 1.7e9)).model.emission.slopes
    assert_allclose(found.ravel(), np.polyfit(t, table["y"], 1)[0], rtol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["weight", "transition"])
@pytest.mark.parametrize("is_whole", [True, False])
def test_a_logit_that_separates_warns(rng, kind, is_whole):
    z = rng.normal(size=500) if is_whole else rng.integers(0, 2, 500)
    is_high = z > 0.2 if is_whole else (z > 0) & (rng.random(500) < 0.5)
    table = pd.DataFrame({"y": 12 * is_high + rng.normal(size=500), "z": z})
    with pytest.warns(bm.BigmixWarning, match="separate"):
        fit = (bm.fit_mixture if kind == "weight" else bm.fit_hmm)(table, 2, prior=None, **{f"{kind}_covariates": "z"})
    assert fit.converged
    assert 5 < np.abs(fit.model.effects.slopes).max() < np.inf


def test_structural_zeros_stay(rng):
    model = varying_hmm(rng, normals(0, 3, 6))
    model = model.replace(transition=[[0.8, 0.2, 0], [0, 0, 1], [0.3, 0.3, 0.4]])
    fit = bm.refine(model, simulated(rng, model, 400).drop_vars("u"), pseudo_count=0.1)
    assert ((fit.model.transition == 0) == (model.transition == 0)).all()


@pytest.mark.slow
def test_parts_labels_and_projections(rng):
    z, states = rng.normal(size=500), np.arange(500) // 25 % 2
    table = pd.DataFrame(
        {"a": 50 * (4 * states + z + rng.normal(size=500)), "n": rng.poisson(np.exp(1 + z / 2)), "z": z}
    )
    table["c"], table["known"] = np.array(list("xy"))[states], np.where(np.arange(500) % 9, -1, 1 - states)
    family = {"a": "gaussian", "n": "poisson", "c": "categorical"}
    plain, scaled = (
        bm.fit_hmm(table, 2, family=family, covariates="z", labels="known", standardize=s) for s in (False, True)
    )
    assert_allclose(plain.model.emission.parts["a"].slopes, 50, atol=8)
    assert_allclose(plain.model.emission.parts["n"].slopes, 0.5, atol=0.1)
    assert repr(plain.model).split("\n\n")[1] == repr(scaled.model).split("\n\n")[1]
    assert "log-rate n" in repr(plain.model)
    each = (bm.score(fit.model, table, outputs="residual")["residual"] for fit in (plain, scaled))
    assert_allclose(*each, atol=1e-3)
    assert bm.fit_hmm(table, 2, family=family, lags=2, labels="known").n_missing == 1  # The first step is labelled.


@pytest.mark.slow
def test_a_fit_resumes_and_its_file_holds_everything(rng, tmp_path):
    truth = varying_hmm(rng, regression(rng, 2, 2, "diag", 1))
    data = simulated(rng, truth, 300).assign_coords(
        time=pd.date_range("2001", periods=300), g=("time", list("ab") * 150)
    )
    keywords = {"covariates": ["u", "g", "cycle(1 week)"], "lags": 1, "transition_covariates": ["v", "w"], "n_init": 2}

    def stop(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bm.fit_hmm(data, 2, checkpoint=tmp_path / "kept", callback=stop, **keywords)
    fit = bm.fit_hmm(data, 2, checkpoint=tmp_path / "kept", **keywords)
    assert fit.log_likelihood == bm.fit_hmm(data, 2, **keywords).log_likelihood
    bm.save(fit, tmp_path / "model.nc")
    assert bm.log_likelihood(bm.load(tmp_path / "model.nc"), data) == pytest.approx(fit.log_likelihood, rel=1e-13)
    stored = xr.load_dataset(tmp_path / "model.nc")
    assert stored.attrs["bigmix_format_version"] == 3  # An earlier reader would pass over slopes or the prior.
    assert list(stored["covariate"][1:5]) == ["g=b", "sin(1 week)", "cos(1 week)", "value[0][t-1]"]
    assert "effects" not in random_hmm(rng, random_gaussian(rng, 2, 1)).encode()[1]


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"covariates": ["u", "v", "sum"]}, "'u', 'v'.* 'sum' are collinear"),
        ({"transition_covariates": ["v", "u", "twice"]}, "covariates 'u'.* 'twice' are collinear"),
        ({"covariates": ["u", "one"]}, "'one' does not vary"),
        ({"covariates": "cycle(2)"}, r"'sin\(2\)' does not vary"),
        ({"covariates": "cycle(1 year)"}, "must be a plain number"),
        ({"covariates": "cycle(often)"}, "period of"),
        ({"covariates": "absent"}, "'absent' is not in the data"),
        ({"covariates": "blank"}, "no observations.*'blank'"),
        ({"transition_covariates": ["u", "blank"]}, "'blank' has no value"),
        ({"covariates": "wild"}, "7.* infinite covariate, 'wild'"),
        ({"covariates": "y"}, "both a feature and a covariate"),
        ({"covariates": ["u", "u"]}, "twice"),
        ({"covariates": np.ones(50)}, "must name variables"),
        ({"covariates": "u", "family": "student_t"}, "covariates cannot be used with family='student_t'"),
        ({"lags": 1, "family": "poisson"}, "lags cannot be used with family='poisson'"),
        ({"lags": 1, "standardize": True}, "lags cannot be used with pca or standardize"),
        ({"lags": 60}, "no observations"),
        ({"lags": -1}, "whole number"),
        ({"weight_covariates": "u"}, "cannot be used with an HMM"),
    ],
)
def test_bad_covariates_are_named(rng, keywords, words):
    table = pd.DataFrame(rng.normal(size=(50, 3)), columns=list("yuv")).assign(one=0.1, blank=np.nan, time=range(50))
    table = table.assign(
        sum=table["u"] + table["v"] + 1e3, twice=2 * table["u"], wild=table["u"].where(table.index != 7, np.inf)
    )
    with pytest.raises(bm.BigmixError, match=words):
        bm.fit_hmm(table, 2, variables="y", **keywords)


@pytest.mark.slow
@pytest.mark.parametrize("z", [pd.Categorical([1, 2, None, 1, 2, 3]), pd.Series([True, False, None] * 2, dtype=object)])
def test_blanks_mean_the_same_in_pandas_and_dask(z):
    table = pd.DataFrame({"y": [1.0, 2, 4, 3, 7, 5], "z": z})
    both = table, dd.from_pandas(table, 2)
    fits = [bm.fit_mixture(each, 1, covariates="z") for each in both]
    assert_allclose([bm.log_likelihood(fit.model, each) for fit in fits for each in both], fits[0].log_likelihood)


@pytest.mark.parametrize("blank", ["a", "c"])
def test_a_category_with_no_usable_row_is_named(rng, blank):
    table = pd.DataFrame({"g": list("abc") * 9, "y": rng.normal(size=27)})
    with pytest.raises(bm.BigmixError, match=f"No row that can be used has g={blank}"):
        bm.fit_mixture(table.assign(y=table["y"].where(table["g"] != blank)), 1, covariates="g")


@pytest.mark.slow
@pytest.mark.parametrize("n_rare", [20, 100])
def test_a_rare_category_of_a_large_table(rng, n_rare):
    n = 200_000
    is_high, g = rng.random(n) < 0.4, rng.choice(list("bc"), n)
    g[rng.choice(n, n_rare, replace=False)] = "r"
    table = pd.DataFrame({"g": g, "y": rng.poisson(np.exp(1 + 2 * is_high + 3 * (g == "r")))})
    fit = bm.fit_mixture(table, 2, family="poisson", covariates="g")
    assert_allclose(
        np.sort(fit.model.emission.slopes[:, 0, 1] + np.log(fit.model.emission.rates[:, 0])), [4, 6], atol=0.2
    )
