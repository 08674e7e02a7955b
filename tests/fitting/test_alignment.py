"""`align_to` keeps each class, or refuses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bigmix as bm
from tests.builders import normals, sticky_hmm, uniform_mixture


def answers(*yeses):
    return np.array([[0.95 if item in yes else 0.05 for item in range(12)] for yes in yeses])


def ones(values):
    return np.ones_like(values, float)


# For each family: how to make it, its classes, those after some drift, and those where a stranger replaces the first.
CASES = {
    "gaussian": (lambda at: bm.Gaussian(at, ones(at), "diag"), [[20], [0], [10]], [[23], [3], [13]], [[45], [0], [10]]),
    "poisson": (bm.Poisson, [[60], [2], [20]], [[70], [3], [25]], [[300], [2], [20]]),
    "gamma": (lambda at: bm.Gamma(at, np.divide(at, 10)), [[9], [1], [3]], [[10], [1.1], [3.3]], [[80], [1], [3]]),
    "von_mises": (lambda at: bm.VonMises(at, 60 * ones(at)), [[3], [0], [1]], [[-3], [0.2], [1.2]], [[-1.7], [0], [1]]),
    "bernoulli": (
        bm.Bernoulli,
        answers(range(4), range(4, 8), range(8, 12)),
        0.1 + 0.8 * answers(range(4), range(4, 8), range(8, 12)),
        answers(range(12), range(4, 8), range(8, 12)),
    ),
}


def rows_of(emission, rng):
    return emission.draw(np.arange(450) // 25 % emission.n_components, rng)


@pytest.mark.parametrize(("family", "fit"), [*((name, bm.fit_mixture) for name in CASES), ("gaussian", bm.fit_hmm)])
def test_drift_is_followed_and_a_stranger_is_refused(rng, family, fit):
    make, before, drifted, replaced = CASES[family]
    earlier = (sticky_hmm if fit is bm.fit_hmm else uniform_mixture)(make(before))
    followed = fit(rows_of(make(drifted), rng), 3, family=family, align_to=earlier, n_init=4).model
    assert_allclose(followed.emission.expected_values, drifted, rtol=0.15, atol=0.25)
    with pytest.raises(bm.BigmixError, match="matches (component|state) 0 of align_to"):
        fit(rows_of(make(replaced), rng), 3, family=family, align_to=earlier, n_init=4)


def test_half_of_a_class_does_not_take_the_number_of_one_that_vanished(rng):
    with pytest.raises(bm.BigmixError, match="component 2 of align_to"):
        bm.fit_mixture(rows_of(normals(0, 8, 12), rng), 3, align_to=uniform_mixture(normals(0, 10, 20)))


def test_extra_classes_come_last_and_only_the_last_may_be_dropped(rng):
    earlier = uniform_mixture(normals(100, 0, 50))
    x = rows_of(normals(0, 50, 100, 115), rng)
    chosen = bm.select(x, [2, 4], covariance_type="full", align_to=earlier).best
    assert_allclose(chosen.model.emission.means[:, 0], [100, 0, 50, 115], atol=0.5)
    fewer = bm.fit_mixture(rows_of(normals(0, 100), rng), 2, align_to=earlier)
    assert_allclose(fewer.model.emission.means[:, 0], [100, 0], atol=0.5)
    with pytest.raises(bm.BigmixError, match="component 1 of align_to"):
        bm.fit_mixture(rows_of(normals(50, 100), rng), 2, align_to=earlier)


def test_regimes_of_volatility_keep_their_numbers(rng):
    earlier = sticky_hmm(bm.Gaussian([[0], [0]], [16, 1], "spherical"))
    x = rows_of(bm.Gaussian([[0], [0]], [1.5, 36], "spherical"), rng)
    assert_allclose(bm.fit_hmm(x, 2, align_to=earlier).model.emission.covariances.ravel(), [36, 1.5], rtol=0.3)


def test_covariates_gaps_and_categories_are_heeded(rng):
    kind = np.arange(300) % 2
    z = rng.normal(size=300)
    table = pd.DataFrame({"x": 8 * kind + 5 * z + rng.normal(size=300), "z": z, "c": np.where(kind, "a", "b")})
    table.loc[::7, "x"] = np.nan
    keywords = {"family": {"x": "gaussian", "c": "categorical"}, "covariates": "z", "n_init": 2}
    earlier = bm.fit_mixture(table, 2, **keywords).model.take(np.array([1, 0]))
    aligned = bm.fit_mixture(table.assign(x=table.x + 1), 2, align_to=earlier, **keywords).model
    assert (aligned.predict(table) == earlier.predict(table)).all()
    with pytest.raises(bm.BigmixError, match="align_to"):
        bm.fit_mixture(table.replace({"c": {"a": "new"}}), 2, align_to=earlier, **keywords)


def test_a_class_that_swallows_a_far_one_is_not_the_same(rng):
    earlier = sticky_hmm(normals(0, 8, 13))
    x = np.repeat([0, 8, 13, -30], [300, 300, 80, 20]) + rng.normal(size=700)
    with pytest.raises(bm.BigmixError, match="state 2 of align_to"):
        bm.fit_hmm(x, 3, align_to=earlier)
