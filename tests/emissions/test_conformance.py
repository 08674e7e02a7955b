"""What every family must do, in both models."""

import pickle

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigmix as bm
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
    exec(python_blocks("families.md")[0], globals())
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


def test_log_densities_are_those_of_scipy(emission):
    data = bm.sample(uniform_mixture(emission), 50).compute()
    x = np.column_stack([array.values for array in data.values()])
    for k, expected in enumerate(component_log_densities(emission, x).T):
        assert_allclose(bm.score(bm.Mixture(np.eye(2)[k], emission), data).log_density, expected, rtol=1e-11)


def test_em_never_falls_and_stays_near_the_truth(model, data):
    fit = bm.refine(model, data, max_iter=5, tol=0, reg_covar=0)
    assert (fit.history.log_likelihood.diff("iteration") > -1e-8).all()
    assert 0 < fit.log_likelihood - fit.history.log_likelihood[0] < 2 * model.n_parameters
    assert fit.log_likelihood == pytest.approx(bm.log_likelihood(fit.model, data), rel=1e-13)


def test_a_fresh_fit_is_as_good_as_the_truth(model, data):
    fit = bm.fit_hmm if model.kind == "hmm" else bm.fit_mixture
    form = {"family": model.emission.family, "covariance_type": getattr(model.emission, "covariance_type", "full")}
    if isinstance(model.emission, bm.Product):
        form["family"] = {name: part.family for name, part in model.emission.parts.items()}
    with blocks_of(20_000):
        assert fit(data, 2, **form).log_likelihood > bm.log_likelihood(model, data)


def test_blocks_and_missing_rows_change_nothing(model, data):
    padded = data.pad(time=(0, 3), cell=(1, 0)).chunk(time=170, cell=2)
    with blocks_of(20_000):
        fitted = bm.refine(model, padded, max_iter=2, tol=0).model
    assert_allclose(parameters(fitted), parameters(bm.refine(model, data, max_iter=2, tol=0).model), atol=1e-10)


def test_gaps_are_marginalised_and_filled(model, data, rng):
    data = data.map(lambda array: array.where(rng.random(array.shape) > 0.2))
    history = bm.refine(model, data, max_iter=3, tol=0, reg_covar=0).history.log_likelihood
    assert (history.diff("iteration") > -1e-8).all()
    is_scored = bm.score(model, data).label >= 0
    for name, filled in bm.impute(model, data).items():
        assert (filled.notnull() == is_scored).all()
        assert ((filled == data[name]) | data[name].isnull()).all()


def test_reordering_components_reorders_results(model, data):
    swapped = bm.score(model.take(np.array([1, 0])), data).responsibility
    assert_allclose(swapped[..., ::-1], bm.score(model, data).responsibility, atol=1e-12)


def test_an_unused_component_keeps_its_parameters(model, data):
    never = {"weights": [1, 0]} if model.kind == "mixture" else {"initial": [1, 0], "transition": np.eye(2)}
    with pytest.warns(bm.BigmixWarning):
        fitted = bm.refine(model.replace(**never), data, max_iter=1).model
    assert_array_equal(fitted.emission.expected_values[1], model.emission.expected_values[1])


def test_files_and_copies_hold_the_same_model(model, data, tmp_path):
    bm.save(model, tmp_path / "model.nc")
    for copy in (bm.load(tmp_path / "model.nc"), pickle.loads(pickle.dumps(model))):
        xr.testing.assert_identical(bm.score(copy, data), bm.score(model, data))
        assert repr(copy) == repr(model)


def test_parameters_go_through_a_vector_unchanged(model):
    point, scales = model.to_vector()
    assert point.shape == scales.shape
    assert_allclose(parameters(model.from_vector(point)), parameters(model), rtol=1e-14)
    assert_allclose(parameters(model.at(model.coordinates()[0])), parameters(model), rtol=1e-14)
