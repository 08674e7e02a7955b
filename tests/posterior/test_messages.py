"""Every chain shares one convention of messages and one set of recursions."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import bigmix as bm
from bigmix.blocks.hmm.executor import HmmExecutor
from bigmix.data.observe import observe
from bigmix.posterior.hmm.forward import cache_bytes
from tests.builders import blocks_of, draw, normals, random_gaussian, random_hmm
from tests.oracles import component_log_densities

OUTPUTS = ["log_density", "filtered", "responsibility", "label", "p_value"]


@pytest.mark.parametrize("method", ["scaled", "log"])
@pytest.mark.parametrize("k", [3, 11])
def test_a_matrix_for_each_step_with_no_slopes_is_the_constant_chain(rng, k, method):
    constant = random_hmm(rng, random_gaussian(rng, k, 1, spread=10.0), zeros=0.3 * (method == "log"))
    effects = bm.Effects(np.zeros((k, k, 1)), covariates=["z"])
    stepwise = bm.HMM(constant.initial, constant.transition, constant.emission, effects=effects)
    x = draw(constant, {"sequence": 3, "time": 50})
    data = xr.Dataset({"x": x, "z": (("sequence", "time"), rng.normal(size=(3, 50)))})

    scores = [bm.score(m, data, variables="x", outputs=OUTPUTS, method=method) for m in (constant, stepwise)]
    xr.testing.assert_allclose(*scores, rtol=1e-9, atol=1e-12)
    sources = [observe(data, {"variables": "x"}, model).source for model in (constant, stepwise)]
    (of_constant,) = HmmExecutor(sources[0], k, method).totals([constant], learn=True)
    (of_stepwise,) = HmmExecutor(sources[1], k, method).totals([stepwise], learn=True)
    assert_allclose(of_stepwise["outcomes"], of_constant["transition"], atol=1e-11)
    assert_allclose(of_stepwise["initial"], of_constant["initial"], atol=1e-12)


@pytest.mark.parametrize("transition", [[[0.9, 0.1], [0.3, 0.7]], [[0.9, 0.1], [0.0, 1.0]], [[0.5, 0.5], [0.5, 0.5]]])
def test_a_constant_chain_stores_the_prediction_of_its_next_step(transition):
    """The second has a state too rare for a float, and the third a move that cannot be undone."""
    model = bm.HMM([0.6, 0.4], transition, normals(0, 50))
    x = np.array([[0.3], [49.0], [51.0]])
    with np.errstate(divide="ignore"):
        log_transition = np.log(transition)
    log_predicted = np.log(model.initial)
    for log_densities in component_log_densities(model.emission, x):
        joint = log_predicted + log_densities
        log_predicted = logsumexp(joint[:, None] + log_transition, axis=0) - logsumexp(joint)

    live = bm.Filter(model)
    live.update(x)
    stored = live.state.filter_state.values
    assert stored.shape == (2 + 3,)
    assert_allclose(stored[:2], log_predicted, rtol=1e-12)

    resumed = bm.Filter(model, live.state).update(np.array([[0.1]]))
    assert resumed.log_density.item() == pytest.approx(model.score_samples(np.vstack([x, [0.1]]))[-1], rel=1e-12)


def test_a_sequence_that_begins_just_before_a_boundary_has_no_step_before_it(rng):
    """Its first value is impossible after any move from the start, and possible in the start itself."""
    transition = [[0, 0.5, 0.5], [0.3, 0.4, 0.3], [0.3, 0.3, 0.4]]
    emission = bm.Categorical([[1.0, 0, 0], [0, 0.9, 0.1], [0, 0.1, 0.9]])
    model = bm.HMM([1.0, 0, 0], transition, emission)
    lengths = [200, 280, 520]
    values = np.concatenate([draw(model, {"time": n}, n).values.ravel() for n in lengths])
    table = xr.Dataset({"x": ("row", values), "id": ("row", np.repeat(range(3), lengths))})
    layout = {"sequence": "id", "variables": "x"}

    (expected,) = HmmExecutor(observe(table, layout, model).source, 3, "log").totals([model], learn=True)
    with blocks_of(500 * cache_bytes(3)):
        executor = HmmExecutor(observe(table.chunk(row=500), layout, model).source, 3, "scaled")
        (totals,) = executor.totals([model], learn=True)
    assert executor.state["tries_boundaries"]
    for name in ("log_likelihood", "initial", "transition", "occupancy"):
        assert_allclose(totals[name], expected[name], rtol=1e-11, atol=1e-12)
