import numpy as np
import pytest
import xarray as xr

import bigmix as bm
from tests.builders import blocks_of, draw, normals, random_mixture, uniform_mixture

EYE = np.eye(2)


@pytest.mark.parametrize(
    ("weights", "means", "covariances", "x", "expected"),
    [
        ([0.4, 0.6], [[0, 0], [2, 0]], [EYE] * 2, [1.5, 0], [0.1970, 0.8030]),
        ([0.5, 0.5], [[0, 0], [0, 0]], [np.diag([1, 4]), EYE], [1, 0], [1 / 3, 2 / 3]),
        ([0.2, 0.5, 0.3], [[0, 0], [1, 1], [2, 2]], [EYE] * 3, [0, 0], [0.5136, 0.4723, 0.0141]),
    ],
)
def test_worked_responsibilities(weights, means, covariances, x, expected):
    scores = bm.score(bm.Mixture(weights, bm.Gaussian(means, covariances)), x)
    np.testing.assert_allclose(scores.responsibility, expected, atol=5e-5)


def test_permuting_components_permutes_responsibilities(rng):
    model, order = random_mixture(rng, 4, 3), np.array([2, 0, 3, 1])
    x = draw(model, 100)
    before, after = bm.score(model, x), bm.score(model.take(order), x)
    np.testing.assert_allclose(after.log_density, before.log_density, rtol=1e-14)
    np.testing.assert_allclose(after.responsibility, before.responsibility[:, order], rtol=1e-13)


def test_a_zero_weight_stays_zero():
    model = bm.Mixture([1, 0], normals(0, 50))
    scores = bm.score(model, [[50.0]], outputs=["log_density", "responsibility", "log_responsibility", "entropy"])
    assert scores.log_density.values == pytest.approx(-1250.9189385332, abs=1e-9)
    assert scores.responsibility.values.tolist() == [[1, 0]]
    assert scores.log_responsibility.values.tolist() == [[0, -np.inf]]
    assert scores.entropy.values == 0
    with pytest.warns(bm.BigmixWarning, match="Component 1 is empty"):
        fit = bm.refine(model, [[49.0], [50], [52]], max_iter=3, tol=0, reg_covar=0)
    assert fit.model.weights.tolist() == [1, 0]
    assert (fit.model.emission.means[1], fit.model.emission.covariances[1]) == (50, 1)


@pytest.mark.parametrize("x", [1e17, 9.97e36])
def test_huge_values_are_scored(x):
    scores = bm.score(uniform_mixture(normals(0, 3)), [[x]]).compute()
    assert scores.log_density.item() == pytest.approx(-x * x / 2)
    assert scores.responsibility.sum() == 1


def test_a_density_below_every_float_is_zero_likelihood():
    model, x = uniform_mixture(normals(0, 3)), [[0.0], [1e200], [np.nan]]
    scores = bm.score(model, x).compute()
    np.testing.assert_array_equal(scores.log_density[1:], [-np.inf, np.nan])
    assert scores.responsibility[1:].isnull().all()
    assert scores.label.values.tolist() == [0, -1, -1]
    assert bm.log_likelihood(model, x) == -np.inf
    with pytest.raises(bm.BigmixError, match="observation=1 has zero likelihood"):
        bm.refine(model, x)


def test_an_infinite_value_is_named_by_variable_and_coordinate(rng):
    data = xr.Dataset(
        {name: (("y", "x"), rng.normal(size=(6, 5))) for name in "ab"}, {"y": list("ABCDEF"), "x": np.arange(5) * 10}
    )
    data["b"][4, 3] = -np.inf
    model = random_mixture(rng, 2, 2)
    for call in (
        lambda d: bm.score(model, d).compute(),
        lambda d: bm.log_likelihood(model, d),
        lambda d: bm.fit_mixture(d, 2),
    ):
        with blocks_of(100), pytest.raises(bm.BigmixError, match=r"'b' at y=E \(index 4\), x=30 \(index 3\) is -inf"):
            call(data.chunk(y=2, x=2))
