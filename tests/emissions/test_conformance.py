"""What every family must do, in both models."""

import pickle

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import bigmix as bm
from bigmix.blocks.executor import executor_for
from bigmix.data.observe import observe
from bigmix.em.derivatives import Objective, derivatives_along, directions_of, free_parameters, moved
from bigmix.em.em import EMSettings, m_step
from bigmix.models.prior_rules import rule_of
from tests.builders import (
    COVARIANCE_TYPES,
    blocks_of,
    parameters,
    python_blocks,
    random_gaussian,
    sticky_hmm,
    uniform_mixture,
)
from tests.oracles import component_log_densities


def documented_family():
    """The class on the manual's page, defined here so that it can be pickled."""
    exec(python_blocks("extending.md")[0], globals())
    return globals()["Exponential"]


_RNG = np.random.default_rng(3)
FAMILIES = {
    **{name: random_gaussian(_RNG, 2, 3, name) for name in COVARIANCE_TYPES},
    "poisson": bm.Poisson([[1.0, 9, 200], [6, 2, 170]]),
    "numbers": bm.Categorical([[0.7, 0.2, 0.1], [0.1, 0.1, 0.8]], [-5, 2, 2.5]),
    "strings": bm.Categorical([[0.7, 0.2, 0.1], [0.1, 0.1, 0.8]], ["cat", "dog", "émeu"]),
    "gaussian_mixture": bm.GaussianMixture(
        [[0.3, 0.7], [0.5, 0.5]], [[[0.0], [4]], [[9], [13]]], np.ones((2, 2)), "spherical"
    ),
    "product": bm.Product({"speed": random_gaussian(_RNG, 2, 2), "calls": bm.Poisson([[1.0], [5]])}),
    **{
        f"t, {name}": bm.StudentT(each.means * 2, each.covariances, [3, 9], name)
        for name in COVARIANCE_TYPES
        for each in [random_gaussian(_RNG, 2, 3, name)]
    },
    "gamma": bm.Gamma([[1.0, 50], [9, 20]], [[1.5, 5], [2, 8]]),
    "gamma with zeros": bm.Gamma([[1.0], [9]], [[0.8], [2]], [[0.3], [0.1]]),
    "von_mises": bm.VonMises([[3.0, 0.5], [0, -2]], [[2, 1], [30, 4]]),
    "negative_binomial": bm.NegativeBinomial([[2.0, 300], [20, 1500]], [[1.5, 8], [6, 20]]),
    "bernoulli": bm.Bernoulli([[0.9, 0.8, 0.2, 0.7, 0.1], [0.2, 0.1, 0.7, 0.3, 0.8]]),
    "group": bm.Product({("a", "b"): random_gaussian(_RNG, 2, 2), "c": bm.Gamma([[1.0], [5]], [[1.0], [2]])}),
    "documented": documented_family()([[1.0, 20], [12, 3]]),
}


@pytest.fixture(params=FAMILIES)
def emission(request):
    return FAMILIES[request.param]


@pytest.fixture(params=[uniform_mixture, sticky_hmm])
def model(request, emission):
    return request.param(emission)


@pytest.fixture
def data(model):
    return bm.sample(model, {"cell": 4, "time": 500}).compute().drop_vars("true_label")


@pytest.mark.slow
def test_log_densities_are_those_of_scipy(emission):
    data = bm.sample(uniform_mixture(emission), 50).compute()
    x = np.column_stack([array.values for array in data.values()])
    for k, expected in enumerate(component_log_densities(emission, x).T):
        assert_allclose(bm.score(bm.Mixture(np.eye(2)[k], emission), data).log_density, expected, rtol=1e-11)


@pytest.mark.slow
def test_em_never_falls_and_stays_near_the_truth(model, data):
    fit = bm.refine(model, data, max_iter=5, tol=0, reg_covar=0)
    assert (fit.history.log_likelihood.diff("iteration") > -1e-8).all()
    assert 0 < fit.log_likelihood - fit.history.log_likelihood[0] < 2 * model.n_parameters
    assert fit.log_likelihood == pytest.approx(bm.log_likelihood(fit.model, data), rel=1e-13)


@pytest.mark.slow
def test_a_fresh_fit_is_as_good_as_the_truth(model, data):
    fit = bm.fit_hmm if model.kind == "hmm" else bm.fit_mixture
    form = {"family": model.emission.family, "covariance_type": getattr(model.emission, "covariance_type", "full")}
    if isinstance(model.emission, bm.Product):
        form["family"] = {name: part.family for name, part in model.emission.parts.items()}
    with blocks_of(20_000):
        assert fit(data, 2, **form).log_likelihood > bm.log_likelihood(model, data)


@pytest.mark.slow
def test_blocks_and_missing_rows_change_nothing(model, data):
    padded = data.pad(time=(0, 3), cell=(1, 0)).chunk(time=170, cell=2)
    with blocks_of(20_000):
        fitted = bm.refine(model, padded, max_iter=2, tol=0).model
    assert_allclose(parameters(fitted), parameters(bm.refine(model, data, max_iter=2, tol=0).model), atol=1e-10)


@pytest.mark.slow
def test_gaps_are_marginalised_and_filled(model, data, rng):
    data = data.map(lambda array: array.where(rng.random(array.shape) > 0.2))
    history = bm.refine(model, data, max_iter=3, tol=0, reg_covar=0).history.log_likelihood
    assert (history.diff("iteration") > -1e-8).all()
    is_scored = bm.score(model, data).label >= 0
    for name, filled in bm.impute(model, data).items():
        assert (filled.notnull() == is_scored).all()
        assert ((filled == data[name]) | data[name].isnull()).all()


_SLOPES = bm.Effects(_RNG.normal(size=(2, 2, 2)) / 2, ["u", "v"], deviations=[0.7, 2])
WITH_REGRESSIONS = FAMILIES | {
    "tied gaussian_mixture": bm.GaussianMixture(
        [[0.3, 0.7], [0.5, 0.5]], [[[0.0], [4]], [[9], [13]]], [[[1.0]], [[2]]], "tied"
    ),
    "full regression": bm.Regression(random_gaussian(_RNG, 2, 2), _SLOPES),
    "spherical regression": bm.Regression(random_gaussian(_RNG, 2, 2, "spherical"), _SLOPES),
    "poisson regression": bm.Regression(bm.Poisson([[0.1, 9], [6, 2]]), _SLOPES),
}


@pytest.fixture(params=["weak", "pooled", "model"])
def prior(request):
    return request.param


@pytest.fixture(params=WITH_REGRESSIONS)
def objective(request, prior):
    """A model with a class so rare that it must borrow, a prior, and data with gaps."""
    name = request.param
    rng = np.random.default_rng([*name.encode(), len(prior)])
    if rng.random() < 0.5:
        model = bm.Mixture([0.96, 0.04], WITH_REGRESSIONS[name])
    else:
        model = bm.HMM([0.5, 0.5], [[0.96, 0.04], [0.9, 0.1]], WITH_REGRESSIONS[name])

    covariates = dict(zip("uv", rng.normal(size=(2, 80)), strict=True)) if "regression" in name else {}
    data = bm.sample(model, 80, seed=1, covariates=covariates or None).compute().drop_vars("true_label")
    data = data.map(lambda array: array.where(rng.random(array.shape) > 0.1 * (array.name not in covariates)))
    executor = executor_for(observe(data, {}, model).source, model, 2, "scaled")

    # A family from outside the package has no pooled prior.
    pooled = "weak" if name == "documented" else bm.Prior(7)
    keyword = {"weak": "weak", "pooled": pooled, "model": bm.Prior(9, model.take(np.array([1, 0])))}[prior]
    return Objective(model, executor.totals, rule_of(keyword))


def test_no_plain_step_lowers_the_likelihood_plus_the_penalty(objective):
    model = objective.centre
    (totals,) = objective.evaluate([model], True)
    for _ in range(6):
        imagined = objective.prior.anchored(model, totals)
        assert imagined.is_exact
        before = totals["log_likelihood"] + imagined.penalty(model)
        model, _ = m_step(model, totals, EMSettings(), boldness=0.0, imagined=imagined)
        (totals,) = objective.evaluate([model], True)
        assert totals["log_likelihood"] + imagined.penalty(model) > before - 1e-9


@pytest.mark.slow
def test_a_priors_sums_give_the_slope_of_its_penalty(objective):
    model = objective.centre
    directions = [each for parameter in free_parameters(model, frozenset()) for each in directions_of(parameter)]
    ahead, behind = (np.array(objective.values([moved(model, (each, n)) for each in directions])) for n in (1, -1))
    assert_allclose(derivatives_along(directions, objective).gradient, (ahead - behind) / 2, rtol=1e-4, atol=1e-9)


def test_reordering_components_reorders_results(model, data):
    swapped = bm.score(model.take(np.array([1, 0])), data).responsibility
    assert_allclose(swapped[..., ::-1], bm.score(model, data).responsibility, atol=1e-12)


def test_an_unused_component_keeps_its_parameters(model, data):
    never = {"weights": [1, 0]} if model.kind == "mixture" else {"initial": [1, 0], "transition": np.eye(2)}
    with pytest.warns(bm.BigmixWarning):
        fitted = bm.refine(model.replace(**never), data, max_iter=1).model
    assert_array_equal(fitted.emission.expected_values[1], model.emission.expected_values[1])


@pytest.mark.slow
def test_files_and_copies_hold_the_same_model(model, data, tmp_path):
    bm.save(model, tmp_path / "model.nc")
    for copy in (bm.load(tmp_path / "model.nc"), pickle.loads(pickle.dumps(model))):
        xr.testing.assert_identical(bm.score(copy, data), bm.score(model, data))
        assert repr(copy) == repr(model)


def test_parameters_go_through_a_vector_unchanged(model):
    point, scales = model.to_vector()
    assert point.shape == scales.shape
    assert_allclose(parameters(model.from_vector(point)), parameters(model), rtol=1e-14)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")
def test_standard_errors_are_those_of_the_likelihoods_own_differences(emission, rng, monkeypatch):
    model = sticky_hmm(emission).replace(initial="stationary")
    data = bm.sample(model, 1500).compute().drop_vars("true_label")
    data = data.map(lambda array: array.where(rng.random(array.shape) > 0.1))
    model = bm.refine(model, data, max_iter=30).model
    found = bm.standard_errors(model, data.chunk(time=800))
    monkeypatch.delattr(type(model.latent), "gradient")
    xr.testing.assert_allclose(found, bm.standard_errors(model, data), rtol=2e-3)
    assert (found.transition > 0.004).all()


@pytest.mark.slow
def test_p_values_are_the_share_of_draws_that_are_no_more_probable(emission, rng):
    first = bm.Mixture([1, 0], emission)
    data, many = (bm.sample(first, n, seed=n).compute().drop_vars("true_label") for n in (40, 100_000))
    for lacks_one in (False, True)[: min(emission.n_features, 2)]:
        if lacks_one:
            name = next(iter(data))
            data, many = (
                each.assign({name: each[name].where(np.arange(each[name][0].size).squeeze() > 0)})
                for each in (data, many)
            )
        # A mass at zero cannot be ranked by `log_density` among densities, so there the p-values rank themselves.
        ranking = "log_density" if getattr(emission, "zero_probabilities", None) is None else "p_value"
        scores = bm.score(first, data, outputs=["log_density", "p_value"])
        levels = np.sort(bm.score(first, many, outputs=ranking)[ranking].values)
        expected = levels.searchsorted(scores[ranking].values + 1e-9, "right") / len(levels)
        assert_allclose(scores.p_value, expected, atol=0.008)


@pytest.mark.slow
def test_residuals_rank_each_value_among_draws(emission):
    model = bm.Mixture([0.3, 0.7], emission)
    data, many = (bm.sample(model, n, seed=n).compute().drop_vars("true_label") for n in (40, 100_000))
    found = stats.norm.cdf(bm.score(model, data, outputs="residual").residual)
    if any(emission.vocabularies):
        assert np.isnan(found).all()
        return
    x, draws = (np.column_stack([array.values for array in each.values()]) for each in (data, many))
    assert_allclose(found, ((draws < x[:, None]).mean(axis=1) + (draws <= x[:, None]).mean(axis=1)) / 2, atol=0.008)


@pytest.mark.slow
def test_forecast_quantiles_are_those_of_draws(emission):
    model, levels = bm.HMM([0.5, 0.5], [[0.3, 0.7]] * 2, emission), np.array([0.04, 0.5, 0.93])
    many = bm.sample(model, 100_000).compute().drop_vars("true_label")
    ahead = bm.forecast(model, many.isel(time=slice(3)), 1, quantiles=levels).isel(horizon=0)
    assert any(name.startswith("quantile_") for name in ahead) != any(emission.vocabularies)
    for name, draws in () if any(emission.vocabularies) else many.items():
        found = ahead[f"quantile_{name}"]
        assert ((draws < found).mean("time") < found["quantile"] + 0.008).all()
        assert ((draws <= found).mean("time") > found["quantile"] - 0.008).all()


@pytest.mark.slow
def test_the_report_draws_it(emission, summary):
    model = sticky_hmm(emission)
    data = bm.sample(model, 300).compute().drop_vars("true_label")
    data.to_netcdf("in.nc"), bm.save(model, "model.nc")
    plots = summary("report model.nc --input in.nc -o out.html")["plots"]
    assert ("residual_autocorrelation" in plots) != any(emission.vocabularies)
    assert "components" in plots
