"""Student t, gamma, von Mises, negative binomial and Bernoulli, beyond what the conformance suite asks."""

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bigmix as bm
from tests.builders import draw, random_gaussian, uniform_mixture
from tests.oracles import component_log_densities


def one(family, *values):
    return bm.Mixture([1], family(*([[value]] for value in values)))


def assert_exact(model, x, formula):
    with mp.workdps(80):
        expected = np.array([float(formula(mp.mpf(float(each)))) for each in x])
    assert (np.abs(model.score_samples(np.array(x, float)) - expected) <= 1e-10 * np.maximum(np.abs(expected), 1)).all()


@pytest.mark.parametrize("shape", [1e-3, 0.5, 1, 30, 3e3, 9e4, 1e8, 1e12])
@pytest.mark.parametrize("mean", [1e-30, 1.3, 7e9])
def test_gamma_densities(shape, mean):
    model = one(bm.Gamma, mean, deviation := mean / shape**0.5)
    x = [*(mean * np.exp(np.array([-8, -1, 0, 0.3, 2, 9]) / max(shape, 1) ** 0.5)), mean * 1e-200, mean * 50, 5e-324]

    def formula(x):
        a, scale = (mp.mpf(mean) / deviation) ** 2, mp.mpf(deviation) ** 2 / mean
        return (a - 1) * mp.log(x) - x / scale - a * mp.log(scale) - mp.loggamma(a)

    assert_exact(model, x, formula)


@pytest.mark.parametrize("concentration", [0, 1e-8, 2, 700, 9999, 1e6, 1e10])
def test_von_mises_densities(concentration):
    x = [*(3 + np.array([-5, 0, 0.1, 2]) / max(concentration, 1) ** 0.5), -3, 0, 12.0, -12.5]
    assert_exact(
        one(bm.VonMises, 3, concentration),
        x,
        lambda x: concentration * mp.cos(x - 3) - mp.log(2 * mp.pi * mp.besseli(0, concentration)),
    )


@pytest.mark.parametrize("size", [1e-4, 0.7, 15, 1e4, 1e8, 1e12, 1e30])
@pytest.mark.parametrize("mean", [1e-6, 4.5, 250, 1e9])
def test_negative_binomial_densities(size, mean):
    x = [0, 1, 7, 255, 256, 1e9, *np.round(np.abs(mean + np.array([-3, 0, 1]) * (mean + mean**2 / size) ** 0.5))]

    def formula(x):
        r, m = mp.mpf(size), mp.mpf(mean)
        return (
            mp.loggamma(x + r) - mp.loggamma(r) - mp.loggamma(x + 1) + r * mp.log(r / (r + m)) + x * mp.log(m / (r + m))
        )

    assert_exact(one(bm.NegativeBinomial, mean, size), x, formula)


@pytest.mark.parametrize("degrees", [1e-3, 1, 4.5, 31, 1e4, 1e8, 1e15])
def test_t_densities(degrees):
    def formula(x):
        n = mp.mpf(degrees)
        return (
            mp.loggamma((n + 1) / 2)
            - mp.loggamma(n / 2)
            - mp.log(4 * n * mp.pi) / 2
            - (n + 1) / 2 * mp.log1p((x - 1) ** 2 / 4 / n)
        )

    assert_exact(
        bm.Mixture([1], bm.StudentT([[1]], [4], [degrees], "spherical")), [1, 1.001, -3, 50, 1e9, 1e100], formula
    )


def test_limits_and_true_zeros(rng):
    normal, x = random_gaussian(rng, 1, 2), rng.normal(size=(9, 2))
    t = bm.StudentT(normal.means, normal.covariances, [np.inf])
    assert_allclose(uniform_mixture(t).score_samples(x), uniform_mixture(normal).score_samples(x), rtol=1e-13)
    assert_allclose(
        one(bm.NegativeBinomial, 3, np.inf).score_samples([0, 5, 400]), stats.poisson.logpmf([0, 5, 400], 3)
    )
    for model in (one(bm.Gamma, 1, 1, 1), one(bm.Bernoulli, 0), one(bm.NegativeBinomial, 0, 2)):
        assert model.score_samples([0, 1]).tolist() == [0, -np.inf]
    assert one(bm.Gamma, 1, 1).score_samples([0]).tolist() == [-np.inf]
    assert_allclose(one(bm.Bernoulli, 1e-20).score_samples(np.array([True, False])), [np.log(1e-20), -1e-20])


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_t_with_gaps_is_maximum_likelihood(rng, covariance_type):
    normal = random_gaussian(rng, 1, 3, covariance_type)
    x = draw(bm.Mixture([1], bm.StudentT(normal.means, normal.covariances, [4], covariance_type)), 150).values
    x[:, 1:][rng.random((150, 2)) < 0.3] = np.nan
    fit = bm.fit_mixture(x, 1, family="student_t", covariance_type=covariance_type, tol=1e-12, prior=None)
    found = fit.model.emission
    assert fit.log_likelihood == pytest.approx(component_log_densities(found, x).sum(), rel=1e-12)
    for name in found.dimensions:
        for factor in (0.998, 1.002):
            assert (
                component_log_densities(found.replace(**{name: getattr(found, name) * factor}), x).sum()
                < fit.log_likelihood
            )


@pytest.mark.parametrize(
    ("family", "x", "start"),
    [
        (bm.Gamma, stats.gamma(0.3, scale=5), (1, 3)),
        (bm.Gamma, stats.gamma(1e8, scale=1e-3), (1e5, 11)),
        (bm.VonMises, stats.vonmises(0.8, 3), (2, 1)),
        (bm.VonMises, stats.vonmises(1e6, -1), (-1, 9e5)),
        (bm.NegativeBinomial, stats.nbinom(0.4, 0.2), (1, 1)),
        (bm.NegativeBinomial, stats.nbinom(3, 0.01), (250, 1)),
        (bm.NegativeBinomial, stats.nbinom(1e9, 0.5), (1e9, 2e9)),
    ],
)
@pytest.mark.parametrize("fixed", [None, 0, 1])
def test_one_step_finds_the_maximum(family, x, start, fixed):
    x, names = x.rvs(400, random_state=0), family.argument_names[:2]
    fit = bm.refine(one(family, *start), x, max_iter=1, fixed=None if fixed is None else names[fixed])
    found = np.array([getattr(fit.model.emission, name).item() for name in names])
    assert fixed is None or found[fixed] == start[fixed]
    for i in {0, 1} - {fixed}:
        width = x.std() / 10 if i == 0 else found[1] / 10
        best = optimize.minimize_scalar(
            lambda step, i=i, width=width: -one(family, *(found + np.eye(2)[i] * step * width)).score_samples(x).sum(),
            bounds=(-1, 1),
        )
        assert -best.fun < fit.log_likelihood + 1e-5


@pytest.mark.parametrize(
    ("family", "limit", "x"),
    [("student_t", "gaussian", np.linspace(0, 1, 500)), ("negative_binomial", "poisson", np.arange(500) % 4 + 20)],
)
def test_a_parameter_runs_to_its_limit_in_a_few_steps(family, limit, x):
    start = bm.StudentT([[0]], [[[1]]], [2]) if family == "student_t" else bm.NegativeBinomial([[5]], [[1]])
    fit = bm.refine(bm.Mixture([1], start), x)
    assert fit.converged
    assert fit.n_passes < 16
    assert fit.log_likelihood == pytest.approx(bm.fit_mixture(x, 1, family=limit).log_likelihood, abs=1e-4)
    with pytest.warns(bm.BigmixWarning, match="boundary"):
        assert bm.standard_errors(fit, x)[start.argument_names[1 + (limit == "gaussian")]].isnull().all()


@pytest.mark.parametrize("seed", range(8))
def test_the_likelihood_of_a_t_mixture_never_falls(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(rng.choice([0.7, 2, 50]), (200, 2)) + 5 * rng.integers(2, size=(200, 1))
    normal = random_gaussian(rng, 3, 2, ["full", "tied", "diag", "spherical"][seed % 4])
    start = bm.StudentT(normal.means, normal.covariances, [0.5, 10, 1e6], normal.covariance_type)
    fit = bm.refine(uniform_mixture(start), x, max_iter=25, tol=0)
    assert fit.history.sizes["iteration"] == 26
    assert (fit.history.log_likelihood.diff("iteration") > -1e-9).all()


@pytest.mark.slow
def test_a_t_mixture_finds_clusters_among_gross_outliers(rng):
    means = np.array([[0.0, 0], [6, 1], [12, -4]])
    x = means[rng.integers(3, size=3000)] + rng.normal(size=(3000, 2))
    x[:60] = rng.uniform(-300, 300, (60, 2))
    assert_allclose(bm.fit_mixture(x, 3, family="student_t").model.emission.means, means, atol=0.15)


@pytest.mark.parametrize("n", [300, 300_000])
def test_a_fit_has_a_mass_at_zero_only_where_the_data_has_zeros(rng, n):
    x = rng.gamma(3, 2, (n, 2))
    plain = bm.fit_mixture(x, 1, family="gamma", prior=None)
    assert (plain.model.emission.zero_probabilities, plain.n_parameters) == (None, 4)
    x[7, 1] = 0
    fit = bm.fit_mixture(x, 1, family="gamma", prior=None)
    assert_allclose(fit.model.emission.zero_probabilities, [[0, 1 / n]])
    assert fit.n_parameters == 5


@pytest.mark.slow
def test_degrees_give_what_radians_do(rng):
    x = np.where(np.arange(400) // 20 % 2, rng.vonmises(3, 8, 400), rng.vonmises(1, 20, 400))
    x[5] = np.nan
    degrees = xr.DataArray(np.degrees(x) % 360, dims="time", name="wind", attrs={"units": "degrees_true"})
    plain, fit = bm.fit_hmm(x, 2, family="von_mises"), bm.fit_hmm(degrees.chunk(150), 2, family="von_mises")
    assert fit.log_likelihood == pytest.approx(plain.log_likelihood) == bm.log_likelihood(plain.model, degrees)
    assert_allclose(fit.model.parameters.expected_value, np.degrees(plain.model.emission.means), rtol=1e-5)
    assert_allclose(fit.model.score_samples(degrees.values[:, None]), plain.model.score_samples(x), atol=1e-3)
    filled = bm.impute(fit.model, degrees)
    assert (filled.drop_isel(time=5) == degrees.drop_isel(time=5)).all()
    assert filled[5].compute().item() == pytest.approx(57, abs=5)
    assert np.abs(bm.sample(fit.model, 100).wind).max() > 90
    assert 150 < abs(bm.forecast(fit.model, degrees, 1).expected_wind.compute().item()) <= 180
    with pytest.raises(bm.BigmixError, match="too large for an angle in radians"):
        bm.fit_mixture(degrees.values, 1, family="von_mises")


@pytest.mark.parametrize(
    ("family", "value", "message"),
    [("gamma", -1, "not negative"), ("negative_binomial", 0.5, "whole number"), ("bernoulli", 2, "0 or 1")],
)
def test_a_value_of_the_wrong_kind_is_named(family, value, message):
    with pytest.raises(bm.BigmixError, match=f"'x' at index=2.* is {value}, but.*{message}"):
        bm.fit_mixture(pd.DataFrame({"x": [0, 1, value, 1]}), 1, family=family)


@pytest.mark.slow
def test_latent_classes_and_groups_of_columns(rng, summary):
    which = rng.integers(2, size=900)
    table = pd.DataFrame({name: np.where((rng.random(900) < 0.85) == which, "yes", "no") for name in "pqr"})
    fit = bm.fit_mixture(table, 2, family="categorical")
    assert list(fit.model.emission.parts) == list("pqr")
    assert fit.log_likelihood == pytest.approx(
        bm.fit_mixture(table == "yes", 2, family="bernoulli").log_likelihood, abs=1e-2
    )
    table = table.assign(a=rng.normal(5 * which), b=lambda t: t.a + rng.normal(size=900))
    table.to_csv("in.csv", index=False)
    done = summary("fit mixture in.csv -k 2 --family a+b=gaussian,p=categorical -o m.nc")
    assert bm.load("m.nc").emission.parts["a", "b"].covariances.shape == (2, 2, 2)
    fit = bm.select(table, [1, 2, 3], family={("a", "b"): "gaussian", "p": "categorical"}, covariance_type="full").best
    assert fit.log_likelihood == pytest.approx(done["log_likelihood"], abs=1e-2)
