import numpy as np
import pytest

import bigmix as bm
from bigmix.blocks.mixture import MixtureExecutor
from bigmix.blocks.positions import salt_of, uniforms
from bigmix.blocks.reservoir import draw_reservoir
from bigmix.fitting.problem import FitProblem
from bigmix.models.spec import ModelSpec
from tests.builders import blocks_of

N_ROWS, SIZE, N_EXTREMES = 400_000, 500, 128


def reservoir_of(x, block_size):
    source = FitProblem.of(ModelSpec("mixture", "gaussian"), x, [(1, "full")], {}).observations.source
    with blocks_of(block_size):
        return draw_reservoir(MixtureExecutor(source, 1).blocks, SIZE, 7, [False] * x.shape[1], False)


def beyond_the_nth(column):
    ordered = np.sort(column[~np.isnan(column)])
    return (column < ordered[N_EXTREMES]) | (column > ordered[-1 - N_EXTREMES])


@pytest.mark.parametrize("block_size", [1e6, 1e8])
@pytest.mark.parametrize(("observed", "n_passes"), [(1.0, 1), (0.1, 1), (0.02, 2), (0.005, 2)])
def test_the_reservoir_is_the_least_keys_and_the_extremes(rng, block_size, observed, n_passes):
    rising, tied = np.arange(N_ROWS), rng.poisson(3, N_ROWS)
    gappy = np.where(rng.random(N_ROWS) < 0.5, np.nan, rng.normal(size=N_ROWS))
    x = np.column_stack([rising, tied, gappy, np.ones(N_ROWS)])
    x[rng.random(N_ROWS) > observed] = np.nan
    reservoir = reservoir_of(x, block_size)

    is_extreme = np.any([beyond_the_nth(column) for column in x.T], axis=0)
    (ordinary,) = np.nonzero(~is_extreme & ~np.isnan(x[:, 0]))
    winners = ordinary[np.argsort(uniforms(ordinary, salt_of(7)))[:SIZE]]
    np.testing.assert_array_equal(reservoir.positions[reservoir.keys == 0], np.flatnonzero(is_extreme))
    np.testing.assert_array_equal(reservoir.positions[np.argsort(reservoir.keys)][is_extreme.sum() :][:SIZE], winners)
    np.testing.assert_array_equal(reservoir.values, x[reservoir.positions])
    assert (reservoir.n_passes, reservoir.is_whole) == (n_passes, observed == 0.005)


def test_a_second_draw_from_sparse_data_counts_as_a_pass(rng):
    x = np.full(5_000_000, np.nan)
    x[::1000] = rng.normal(size=5000)
    fit = bm.fit_mixture(x, 1, max_iter=0)
    assert fit.n_passes == 3
    assert fit.model.emission.means[0, 0] == pytest.approx(np.nanmean(x))
