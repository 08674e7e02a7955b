"""AIC and BIC count what is free, and what was observed."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bigmix as bm
from tests.builders import normals

CYCLE = [[0.5, 0.5, 0], [0, 0.5, 0.5], [0.5, 0, 0.5]]


@pytest.mark.parametrize(
    ("model", "n_free"),
    [
        (bm.HMM([0.5, 0.5, 0], CYCLE, bm.Poisson([[0], [1], [2]])), 1 + 3 + 2),
        (
            bm.HMM("uniform", CYCLE, bm.Poisson([[3], [1], [2]]), effects=bm.Effects(np.zeros((3, 3, 1)), "z")),
            3 + 3 + 3,
        ),
        (bm.Mixture([0.5, 0.5], bm.Categorical([[0.5, 0.5, 0], [0.2, 0.3, 0.5]])), 1 + 1 + 2),
        (bm.Mixture([0.5, 0.5, 0], bm.Bernoulli([[1.0], [0.4], [0.5]])), 1 + 2),
    ],
)
@pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")
def test_structural_zeros_are_no_parameters(rng, model, n_free):
    table = pd.DataFrame({"x": rng.integers(0, 2, 80), "z": rng.normal(size=80), "half": np.arange(80) // 40})
    assert model.n_parameters == n_free
    assert bm.refine(model, table, variables="x", max_iter=2).n_parameters == n_free
    assert bm.refine(model, table, variables="x", max_iter=2, by="half").n_parameters.values.tolist() == [n_free] * 2


def test_a_zero_that_a_fresh_fit_arrives_at_is_a_parameter(rng):
    answers = np.column_stack([np.zeros(50), rng.integers(0, 2, 50)])
    fit = bm.fit_mixture(answers, 1, family="bernoulli", prior=None)
    assert fit.model.emission.probabilities[0, 0] == 0
    assert fit.n_parameters == 2


@pytest.mark.parametrize("keywords", [{"variables": "x"}, {"by": "half"}])
@pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")
def test_weights_that_average_below_one_count_each_row_once(rng, keywords):
    table = pd.DataFrame({"x": rng.normal(size=100), "half": np.arange(100) // 50})
    model = bm.Mixture([0.5, 0.5], normals(-1, 1))
    plain, shares, doubled = (
        bm.refine(model, table, max_iter=3, tol=0, sample_weight=np.full(100, weight), **keywords)
        for weight in (1.0, 0.01, 2.0)
    )
    assert_allclose(shares.bic, plain.bic)
    assert_allclose(shares.aic, plain.aic)
    assert_allclose(doubled.bic, 5 * np.log(2 * plain.n_observations) - 4 * plain.log_likelihood)
