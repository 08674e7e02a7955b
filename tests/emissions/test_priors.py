"""What the priors do to each family's estimates. The conformance suite checks that their penalties are exact."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bigmix as bm

N_ROWS = 200
STATES = np.arange(N_ROWS) // 20 % 4 == 0


def fitted(values, known, family, prior, **keywords):
    """The emission of classes that are all known."""
    table = pd.DataFrame({"y": values, "known": np.asarray(known, int), **keywords.pop("columns", {})})
    keywords |= {"labels": "known", "outliers": "keep", "tol": 1e-12}
    fit = bm.fit_mixture(table, max(known) + 1, family=family, prior=prior, **keywords)
    assert fit.converged
    return fit.model.emission


def usual_and_new(family, rng):
    """The values of a feature in a fit, and one that the fit never saw in the first state."""
    amounts = rng.gamma(3, size=N_ROWS)
    return {
        "poisson": (np.zeros(N_ROWS), 3),
        "negative_binomial": (np.zeros(N_ROWS), 3),
        "bernoulli": (np.zeros(N_ROWS), 1),
        "bernoulli, always true": (np.ones(N_ROWS), 0),
        "categorical": (np.where(STATES, "b", "a").astype(object), "b"),
        "gamma": (amounts, 0),
        "gamma, a class of zeros": (amounts * STATES, 2.5),
        "gamma, all zeros": (np.zeros(N_ROWS), 2.5),
    }[family]


@pytest.mark.slow
@pytest.mark.parametrize("fit", [bm.fit_mixture, pytest.param(bm.fit_hmm, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "case",
    [
        "poisson",
        "negative_binomial",
        "bernoulli",
        "bernoulli, always true",
        "categorical",
        "gamma",
        "gamma, a class of zeros",
        "gamma, all zeros",
    ],
)
def test_a_value_that_the_fit_never_saw_is_possible_and_moves_no_label(fit, case, rng):
    usual, new = usual_and_new(case, rng)
    table = pd.DataFrame({"x": 12 * STATES + rng.normal(size=N_ROWS), "y": usual})
    result = fit(table, 2, family={"x": "gaussian", "y": case.partition(",")[0]}, prior="weak")
    assert result.converged

    table.loc[30, "y"] = new
    assert -60 < bm.log_likelihood(result.model, table) - result.log_likelihood < 0
    assert (result.model.predict(table) == STATES).all()


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "bernoulli"])
@pytest.mark.parametrize("by", [None, "id"])
def test_a_feature_of_zeros_has_one_small_rate_in_all_classes(family, by, rng):
    table = pd.DataFrame({"a": STATES * 1, "b": STATES * 1, "c": STATES * 1, "none": 0})
    if by:
        model = bm.fit_mixture(table.assign(id="p"), 2, family=family, prior="weak", by=by).model.sel(id="p")
    else:
        model = bm.fit_mixture(table, 2, family=family, prior="weak").model
    assert_allclose(model.emission.expected_values[:, 3], 0.01 / N_ROWS, rtol=0.01)


@pytest.mark.parametrize(
    ("emission", "name"),
    [
        (bm.Poisson([[0.0], [1]]), "rates"),
        (bm.NegativeBinomial([[0.0], [1]], [[1], [1]]), "means"),
        (bm.Bernoulli([[0.0], [0.5]]), "probabilities"),
        (bm.Categorical([[0, 1], [0.5, 0.5]]), "probabilities"),
        (bm.Gamma([[1.0], [2]], [[1.0], [1]], [[0], [0.5]]), "zero_probabilities"),
    ],
)
@pytest.mark.parametrize("prior", ["weak", bm.Prior(5)])
def test_what_the_user_made_impossible_stays_so(emission, name, prior):
    start = bm.Mixture([0.5, 0.5], emission)
    data = bm.sample(start, 100).compute().drop_vars("true_label")
    assert getattr(bm.refine(start, data, prior=prior, max_iter=3).model.emission, name)[0, 0] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "draw"),
    [
        ("poisson", lambda rng: rng.poisson(np.where(STATES, 1e5, 1.0))),
        ("negative_binomial", lambda rng: rng.negative_binomial(4, 4 / (4 + np.where(STATES, 1e5, 3.0)))),
        ("gamma", lambda rng: rng.gamma(np.where(STATES, 1e6, 1.0))),
        ("von_mises", lambda rng: rng.vonmises(0, np.where(STATES, 1e6, 1.0))),
        ("student_t", lambda rng: rng.standard_t(4, N_ROWS) * np.where(STATES, 1e-4, 1.0) + 9 * STATES),
    ],
)
def test_the_weak_prior_leaves_very_different_classes_as_they_are(family, draw, rng):
    values = draw(rng)
    weak, plain = (fitted(values, STATES, family, prior) for prior in ("weak", None))
    for k in (0, 1):
        rows = values[k == STATES][:, None]
        reached, best = (bm.log_likelihood(bm.Mixture(np.eye(2)[k], each), rows) for each in (weak, plain))
        assert best - 0.1 < reached <= best + 1e-6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "many", "few", "spread"),
    [
        ("gamma", lambda rng: rng.gamma(4, size=60), [50, 50.01], lambda each: each.deviations / each.means),
        ("von_mises", lambda rng: rng.vonmises(0, 9, 60), [2, 2.001], lambda each: each.concentrations**-0.5),
        ("negative_binomial", lambda rng: rng.negative_binomial(3, 0.1, 60), [90, 91], lambda each: each.sizes**-0.5),
        ("student_t", lambda rng: rng.standard_t(5, 60), [5, 5.01], lambda each: each.scales**0.5),
    ],
)
def test_a_class_of_two_rows_borrows_its_spread(family, many, few, spread, rng):
    emission = fitted(np.append(many(rng), few), [0] * 60 + [1] * 2, family, "weak")
    of_many, of_few = spread(emission).ravel()
    assert 0.5 * of_many < of_few < 1.5 * of_many


@pytest.mark.slow
def test_a_state_of_two_rows_borrows_from_the_other_states(rng):
    values = np.append(rng.normal(size=100) + np.tile([0, 8], 50), [50, 50.01])
    emission = fitted(values, [0] * 100 + [1] * 2, "gaussian_mixture", "weak")
    assert (emission.covariances[1] > 0.4).all()


def test_a_class_that_its_slopes_would_fit_exactly_keeps_a_variance(rng):
    columns = dict(zip("abcde", rng.normal(size=(5, 86)), strict=True))
    values = columns["a"] + rng.normal(size=86)
    emission = fitted(values, [0] * 80 + [1] * 6, "gaussian", "weak", columns=columns, covariates=list(columns))
    assert emission.covariances[1].item() > 0.2


def test_a_covariate_that_parts_the_zeros_from_the_counts_leaves_a_count_possible(rng):
    is_open = np.arange(100) % 2
    table = pd.DataFrame({"y": rng.poisson(5.0 * is_open), "open": is_open})
    fit = bm.fit_mixture(table, 1, family="poisson", covariates="open", prior="weak")
    assert fit.converged
    assert -12 < bm.log_likelihood(fit.model, pd.DataFrame({"y": [1], "open": [0]})) < -4


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "bernoulli"])
def test_a_prior_without_a_model_adds_rows_at_the_pooled_mean(family, rng):
    values = rng.random(N_ROWS) < np.where(STATES, 0.8, 0.1)
    if family != "bernoulli":
        values = rng.negative_binomial(3, np.where(STATES, 0.1, 0.5))
    expected = [(values[k == STATES].sum() + 30 * values.mean()) / ((k == STATES).sum() + 30) for k in (0, 1)]
    assert_allclose(fitted(values, STATES, family, bm.Prior(30)).expected_values[:, 0], expected, rtol=1e-4)


def test_a_prior_without_a_model_pools_the_shapes_and_leaves_the_means(rng):
    values = rng.gamma(np.where(STATES, 20, 2))
    classes = [values[k == STATES] for k in (0, 1)]
    counts = np.array([len(each) for each in classes])
    deviances = np.array([np.log(each.mean()) - np.log(each).mean() for each in classes])
    pooled = (counts * deviances + 30 * np.average(deviances, weights=counts)) / (counts + 30)

    emission = fitted(values, STATES, "gamma", bm.Prior(30))
    shapes = (emission.means / emission.deviations).ravel() ** 2
    assert_allclose(emission.means.ravel(), [each.mean() for each in classes])
    assert_allclose(np.log(shapes) - special.digamma(shapes), pooled, rtol=1e-8)


def quantiles_of(distribution):
    levels = (np.arange(4000) + 0.5) / 4000
    if distribution.dist.name == "vonmises":  # SciPy inverts it one level at a time, which takes seconds.
        angles = distribution.kwds["loc"] + np.linspace(-np.pi, np.pi, 4000)
        return np.interp(levels, distribution.cdf(angles), angles)
    return distribution.ppf(levels)


@pytest.mark.parametrize(
    ("reference", "distribution", "values"),
    [
        (bm.Poisson([[4.0]]), stats.poisson(4), [9, 12, 7]),
        (bm.Bernoulli([[0.25]]), stats.bernoulli(0.25), [1, 1, 0]),
        (bm.Categorical([[0.25, 0.75]]), stats.bernoulli(0.75), [0, 0, 1]),
        (bm.NegativeBinomial([[400.0]], [[4.0]]), stats.nbinom(4, 4 / 404), [90, 1200, 700]),
        (bm.Gamma([[6.0]], [[3.0]]), stats.gamma(4, scale=1.5), [9, 22, 7]),
        (bm.VonMises([[1.0]], [[5.0]]), stats.vonmises(5, loc=1), [2, 2.5, -1]),
    ],
)
def test_a_prior_with_a_model_is_as_good_as_its_rows(reference, distribution, values):
    model = bm.Mixture([1.0], reference)
    found = bm.refine(model, np.c_[values], prior=bm.Prior(7, model), tol=1e-12).model

    rows = np.append(values, quantiles_of(distribution))
    weights = np.append(np.ones(3), np.full(4000, 7 / 4000))
    expected = bm.refine(model, rows[:, None], sample_weight=weights, tol=1e-12).model
    assert_allclose(found.emission.to_vector().point, expected.emission.to_vector().point, rtol=2e-3)


def test_a_prior_with_a_model_is_as_good_as_the_rows_of_a_regression(rng):
    table = pd.DataFrame({"y": rng.normal(size=9), "z": rng.normal(size=9)})
    centre, deviation = table.z.mean(), table.z.std(ddof=0)
    lines = bm.Regression(bm.Gaussian([[5.0]], [4.0], "spherical"), bm.Effects([[[3.0]]], "z", [centre]))
    model = bm.Mixture([1.0], lines)
    found = bm.refine(model, table, prior=bm.Prior(4, model), tol=1e-12).model.emission

    shifts = deviation * np.array([-1, -1, 1, 1])
    z = np.append(table.z - centre, shifts)
    y = np.append(table.y, 5 + 3 * shifts + [-2, 2, -2, 2])
    line = stats.linregress(z, y)
    assert_allclose([found.means.item(), found.slopes.item()], [line.intercept, line.slope])
    assert_allclose(found.covariances.item(), np.var(y - line.slope * z))


def test_standard_errors_count_the_priors_rows():
    counts = np.array([[3.0], [0], [5], [2]])
    usual = bm.Mixture([1.0], bm.Poisson([[6.0]]))
    fit = bm.fit_mixture(counts, 1, family="poisson", prior=bm.Prior(20, usual))
    rate = (10 + 20 * 6) / 24
    assert_allclose(bm.standard_errors(fit.model, counts).rates.item(), np.sqrt(rate / 24), rtol=1e-4)


def test_the_weak_size_is_the_maximum_of_the_stated_objective(rng):
    counts = rng.negative_binomial(3, 0.2, 12)
    mean = counts.mean()
    excess = max(counts.var() - mean, 0) + mean * np.sqrt(2 / 12)
    centre = np.log((12 * (mean / (1 + mean)) ** 2 + 1) / (12 * excess / (1 + mean) ** 2 + 1))

    def loss(log_size):
        size = np.exp(log_size)
        return (log_size - centre) ** 2 / 16 - stats.nbinom.logpmf(counts, size, size / (size + mean)).sum()

    emission = fitted(counts, [0] * 12, "negative_binomial", "weak")
    assert_allclose(np.log(emission.sizes.item()), optimize.minimize_scalar(loss, (0, 2)).x, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [1, 2])
def test_a_zero_that_was_never_seen_is_no_parameter(n_classes, rng):
    amounts = rng.gamma(np.where(STATES, 40, 2))[:, None]
    assert bm.fit_mixture(amounts, n_classes, family="gamma", prior="weak").n_parameters == 3 * n_classes - 1
    amounts[0] = 0
    assert bm.fit_mixture(amounts, n_classes, family="gamma", prior="weak").n_parameters == 4 * n_classes - 1


def test_pseudo_counts_beside_the_prior_do_not_charge_for_a_zero_that_they_did_not_imagine(rng):
    start = bm.Mixture([1.0], bm.Gamma([[2.0]], [[1.4]], [[0.1]]))
    fit = bm.refine(start, rng.gamma(2, size=(20, 1)), prior="weak", pseudo_count=1)
    assert fit.converged
    assert fit.model.emission.zero_probabilities < 1e-3
