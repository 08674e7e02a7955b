"""A chain whose states share components, defined here with no change to the package."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigmix as bm
from bigmix.blocks.hmm.executor import HmmExecutor
from bigmix.data.observe import observe
from bigmix.models.chain import MarkovChain
from bigmix.models.state_map import StateMap
from bigmix.posterior.outputs import Request
from tests.builders import blocks_of, normals, with_zeros
from tests.oracles import enumerated

COMPONENT_OF_STATE = np.array([0, 1, 0])
MEANS = np.array([-1.0, 2.0])


class SharedComponents(StateMap):
    def to_states(self, log_densities):
        return log_densities[COMPONENT_OF_STATE]

    def to_components(self, posteriors):
        return np.eye(len(MEANS))[:, COMPONENT_OF_STATE] @ posteriors


class TiedChain(MarkovChain):
    state_map = SharedComponents()


@pytest.mark.parametrize("zeros", [0.0, 0.3])
@pytest.mark.parametrize(
    ("n_copies", "chunk", "join"),
    [(1, None, "none"), (60, None, "none"), (1, 2, "scan"), (60, 2, "sequential")],
    ids=["one at a time", "batched", "scan", "sequential"],
)
def test_states_may_share_a_component(rng, zeros, n_copies, chunk, join):
    chain = TiedChain(with_zeros(rng, (3,), zeros), with_zeros(rng, (3, 3), zeros))
    tied = bm.HMM.of(chain, normals(*MEANS))
    with_a_component_each = bm.HMM(chain.initial, chain.transition, normals(*MEANS[COMPONENT_OF_STATE]))
    x = 2 * rng.normal(size=(4, 6, 1))
    x[0, 2] = x[1, 0] = x[2, 4:] = np.nan
    exact = [enumerated(with_a_component_each, sequence) for sequence in x]
    posteriors = np.array([paths["responsibility"] for paths in exact])
    responsibilities = np.where(np.isnan(x), 0, posteriors) @ np.eye(2)[COMPONENT_OF_STATE]

    data = xr.DataArray(np.tile(x, (n_copies, 1, 1)), dims=("sequence", "time", "feature"))
    if chunk:
        data = data.chunk(time=chunk)
    with blocks_of(130 * n_copies if chunk else 1e9):
        executor = HmmExecutor(observe(data, {}, tied).source, tied.n_states, "scaled")
        assert executor.strategy.join == join
        (totals,) = executor.totals([tied], learn=True)
        log_likelihood = bm.log_likelihood(tied, data)
        labels = executor.scores(tied, Request.named("label"))["label"].compute()

    assert log_likelihood / n_copies == pytest.approx(sum(paths["sequence_log_likelihood"] for paths in exact))
    assert totals["log_likelihood"] == pytest.approx(log_likelihood)
    assert_allclose(totals["initial"] / n_copies, posteriors[:, 0].sum(axis=0), atol=1e-12)
    assert_allclose(totals["transition"] / n_copies, sum(paths["moves"] for paths in exact), atol=1e-12)
    assert_allclose(totals["occupancy"] / n_copies, responsibilities.sum(axis=(0, 1)))
    means = (responsibilities * np.nan_to_num(x)).sum(axis=(0, 1)) / responsibilities.sum(axis=(0, 1))
    assert_allclose(tied.updated(totals, bm.emissions.Rules())[0].emission.means[:, 0], means)
    for path, paths in zip(labels, exact * n_copies, strict=True):
        if not paths["is_tied"]:
            assert_array_equal(path, paths["label"])
