"""Small inputs with known answers, under both methods, whole and in blocks."""

import dask
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigmix as bm
from tests.builders import blocks_of, normals, series, sticky_hmm
from tests.oracles import enumerated

LEFT_TO_RIGHT = [[0.5, 0.5], [0, 1]]
STICKY = sticky_hmm(normals(0, 3))
nan = np.nan


@pytest.fixture(params=["scaled", "log"])
def method(request):
    return request.param


@pytest.fixture(params=[48_000_000, 1, 700], ids=["whole", "steps", "runs"], autouse=True)
def _block_size(request):
    with blocks_of(request.param), dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "values", "total"),
    [
        (STICKY, [0], -1.6010379689160243),
        (STICKY, [0, nan, 3], -4.149296224671235),
        (STICKY, [0, 65, 0], -1929.8645472089543),
        (bm.HMM([1, 0], LEFT_TO_RIGHT, bm.Categorical([[0.5, 0.5], [1, 0]])), [0] * 600 + [1], -832.4697638524943),
        (bm.HMM([1, 0], LEFT_TO_RIGHT, normals(0, 10)), [0] + [10] * 20 + [0] * 30, -1081.5232242214356),
    ],
)
def test_known_likelihoods(model, values, total, method):
    assert bm.log_likelihood(model, series(values), method=method) == pytest.approx(total, rel=1e-13)
    scores = bm.score(model, series(values), method=method, outputs=["log_density", "sequence_log_likelihood"]).load()
    assert_allclose([scores.sequence_log_likelihood, scores.log_density.sum()], total, rtol=1e-13)


@pytest.mark.slow
def test_a_state_that_scaling_would_lose_comes_back(method):
    model = bm.HMM([1, 0], LEFT_TO_RIGHT, normals(0, 10))
    scores = bm.score(model, series([0] + [10] * 20 + [0] * 30), method=method).load()
    assert_allclose(scores.responsibility[:, 0], 1)
    assert (scores.label == 0).all()


def test_missing_steps(method):
    assert_allclose(bm.score(STICKY, [0.0], method=method).responsibility, [[0.989013, 0.010987]], atol=1e-6)
    gap = bm.score(STICKY, series([0, nan, 3]), method=method)
    assert_allclose(gap.responsibility[:, 0], [0.9539369, 0.5, 0.0460631], atol=1e-7)
    padded = bm.score(STICKY, series([0, 3, nan, nan]), method=method).load()
    xr.testing.assert_allclose(padded.isel(time=[0, 1]), bm.score(STICKY, series([0, 3]), method=method))
    assert padded.responsibility[2:].isnull().all()
    assert_array_equal(padded.label[2:], -1)


@pytest.mark.parametrize("outlier", [1e9, 9.97e36])
@pytest.mark.parametrize("output", ["responsibility", "log_responsibility"])
def test_posteriors_survive_an_outlier(outlier, output, method):
    values = bm.score(STICKY, series([0, outlier, 0]), method=method, outputs=output)[output].values
    assert_allclose((values if output == "responsibility" else np.exp(values)).sum(axis=1), 1, rtol=1e-14)


def test_an_impossible_sequence_touches_no_other(method):
    model = bm.HMM([1, 0], LEFT_TO_RIGHT, bm.Categorical(np.eye(2)))
    data = xr.DataArray([[0, 0, 1], [0, 1, 0]], {"sensor": ["good", "bad"]}, ("sensor", "time"))
    scores = bm.score(model, data, method=method).load()
    assert_allclose(scores.sequence_log_likelihood, [np.log(0.25), -np.inf])
    assert_allclose(scores.log_density[1], [0, np.log(0.5), -np.inf])
    assert_array_equal(scores.label, [[0, 0, 1], [-1, -1, -1]])
    assert scores.responsibility[1].isnull().all()
    assert bm.log_likelihood(model, data, method=method) == -np.inf
    with pytest.raises(bm.BigmixError, match="sensor=bad.*time=2 has zero likelihood"):
        bm.refine(model, data, method=method)


def test_densities_above_one(method):
    model, x = sticky_hmm(normals(0, 0.003, variance=1e-6)), np.array([[0], [0.001], [0.003]])
    total = bm.log_likelihood(model, x, method=method)
    assert total > 0
    assert total == pytest.approx(enumerated(model, x)["sequence_log_likelihood"], rel=1e-13)


def test_a_row_with_no_counts_keeps_its_values(method):
    with pytest.warns(bm.BigmixWarning):
        fit = bm.refine(sticky_hmm(normals(0, 100), 0.5), series([0, 1, -1, 100]), max_iter=1, tol=0, method=method)
    assert_allclose(fit.model.transition, [[2 / 3, 1 / 3], [0.5, 0.5]])


@pytest.mark.slow
def test_an_unused_state_is_kept_and_reported(rng, method):
    with pytest.warns(bm.BigmixWarning, match="State 1"):
        fit = bm.refine(sticky_hmm(normals(0, 1000)), rng.normal(size=20), max_iter=3, reg_covar=0, method=method)
    assert (fit.model.emission.means[1, 0], fit.model.emission.covariances[1]) == (1000, 1)
    assert_array_equal(fit.model.transition[1], sticky_hmm(normals(0, 1000)).transition[1])


@pytest.mark.slow
def test_zeros_survive_and_single_steps_teach_no_transitions(rng, method):
    model = bm.HMM([0.5, 0.5], LEFT_TO_RIGHT, normals(0, 3))
    x = np.concatenate([rng.normal(size=8), rng.normal(3, size=8)])
    assert bm.refine(model, x, max_iter=3, method=method).model.transition[1, 0] == 0
    with pytest.warns(bm.BigmixWarning, match="says nothing of its row"):
        assert_array_equal(
            bm.refine(model, x[:, None, None], max_iter=2, method=method).model.transition, LEFT_TO_RIGHT
        )


@pytest.mark.parametrize(
    ("emission", "value"),
    [(bm.Categorical(np.full((2, 3), 1 / 3)), v) for v in (3, -1, 0.5)]
    + [(bm.Poisson([[1], [2]]), v) for v in (-1, 0.5)],
)
def test_a_value_of_the_wrong_kind_is_named(emission, value, method):
    with pytest.raises(bm.BigmixError, match=f"time=2 is {value}"):
        bm.score(sticky_hmm(emission), series([0, 1, value, 1]), method=method).load()
