import pickle

import mpmath
import numpy as np
import pytest

import bigmix as bm
from tests import oracles
from tests.builders import COVARIANCE_TYPES, draw, normals, random_mixture, uniform_mixture

each_type = pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)


@pytest.mark.slow
@each_type
@pytest.mark.parametrize(("k", "d"), [(1, 1), (2, 3), (3, 4), (5, 9), (17, 14)])
def test_scores_equal_the_numpy_twin(rng, covariance_type, k, d):
    model = random_mixture(rng, k, d, covariance_type)
    x = draw(model, 3001).values
    expected = oracles.mixture_scores(model, x)
    scores = bm.score(model, x, outputs=list(expected)).compute()
    for name, values in expected.items():
        np.testing.assert_allclose(scores[name], values, rtol=1e-10, atol=1e-12)


@each_type
@pytest.mark.parametrize("d", [2, 7])
def test_log_densities_agree_with_mpmath(rng, covariance_type, d):
    model = random_mixture(rng, 3, d, covariance_type)
    x = draw(model, 6).values * np.array([1, 1, 1, 10, 1e3, 1e9])[:, None]

    def density(point, weight, mean, covariance):
        offset, matrix = mpmath.matrix(point) - mpmath.matrix(mean), mpmath.matrix(covariance)
        distance = (offset.T * mpmath.lu_solve(matrix, offset))[0]
        return weight * mpmath.exp(-distance / 2) / mpmath.sqrt(mpmath.det(2 * mpmath.pi * matrix))

    components = list(zip(model.weights, model.emission.means, oracles.full_covariances(model.emission), strict=True))
    with mpmath.workdps(50):
        exact = [float(mpmath.log(sum(density(point, *each) for each in components))) for point in x]
    np.testing.assert_allclose(bm.score(model, x).log_density, exact, rtol=1e-12)


def test_badly_scaled_features():
    model = uniform_mixture(bm.Gaussian([[0, 0]], [np.diag([1e10, 1e-10])]))
    assert bm.log_likelihood(model, [[0, 1e-4]]) == pytest.approx(-51.837877, abs=1e-6)


@each_type
@pytest.mark.parametrize("x", [np.float32([10001, 10002, 10003]), 1e8 + np.array([1, 2, 3])])
def test_data_far_from_the_origin_keeps_its_variance(covariance_type, x):
    fit = bm.fit_mixture(x[:, None], 1, covariance_type=covariance_type, reg_covar=0)
    assert fit.model.emission.covariances.item() == pytest.approx(2 / 3, rel=1e-12)

    far_start = fit.model.replace(emission=fit.model.emission.replace(means=[[0.0]]))
    step = bm.refine(far_start, x[:, None], max_iter=1, tol=0, reg_covar=0)
    assert step.model.emission.covariances.item() == pytest.approx(2 / 3, rel=1e-12)
    assert len(step.history.iteration) == 2


@each_type
def test_draws_have_the_parameters_of_the_model(rng, covariance_type):
    model = random_mixture(rng, 2, 3, covariance_type)
    data = bm.sample(model, {"a": 300, "b": 200}, chunks={"a": 70}).compute()
    for k, covariance in enumerate(oracles.full_covariances(model.emission)):
        x = data["value"].values[data["true_label"].values == k]
        assert len(x) / 60000 == pytest.approx(model.weights[k], abs=0.01)
        np.testing.assert_allclose(x.mean(axis=0), model.emission.means[k], atol=0.05)
        np.testing.assert_allclose(np.cov(x.T), covariance, atol=0.07)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: bm.Gaussian([[0, 0]], np.eye(2)), r"covariances must have shape \(1 components, 2 features"),
        (lambda: bm.Gaussian([[0, 0]] * 2, [np.eye(2), [[1, 0.5], [0, 1]]]), "component 1 is not symmetric"),
        (lambda: bm.Gaussian([[0, 0]] * 2, [np.eye(2), [[1, 2], [2, 1]]]), "component 1 is not positive definite"),
        (lambda: bm.Gaussian([[0], [0]], [[1], [0]], "diag"), "component 1, is not positive"),
        (lambda: bm.Gaussian([[0], [np.nan]], [1, 1], "spherical"), "component 1, is not finite"),
        (lambda: bm.Gaussian([0, 1], [1, 1], "spherical"), "means must have shape"),
        (lambda: bm.Gaussian([[0]], [1], "round"), "covariance_type must be one of"),
        (lambda: bm.Mixture([1.5, -0.5], normals(0, 1)), "component 1, is negative"),
        (lambda: bm.Mixture([0.5, 0.6], normals(0, 1)), "weights must sum to 1, but the sum is 1.1"),
        (lambda: bm.Mixture([1], normals(0, 1)), r"weights must have shape \(2 components\)"),
    ],
)
def test_bad_parameters_are_named(build, message):
    with pytest.raises(bm.BigmixError, match=message):
        build()


def test_models_are_immutable_also_after_pickling():
    weights = np.array([0.5, 0.5])
    built = bm.Mixture(weights, normals(0, 1))
    weights[0] = 7
    for model in (built, pickle.loads(pickle.dumps(built))):
        assert model.weights[0] == 0.5
        with pytest.raises(ValueError, match="read-only"):
            model.emission.means[0] = 1
        with pytest.raises(AttributeError, match="immutable"):
            model.weights = weights
