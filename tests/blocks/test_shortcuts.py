"""Batches, burn-ins and boundaries need long data, so the log-space recursion stands in for path enumeration."""

from itertools import product

import dask
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigmix as bm
from bigmix.blocks.hmm.executor import HmmExecutor
from bigmix.data.observe import observe
from bigmix.posterior.hmm.batched import BatchedPass
from bigmix.posterior.hmm.forward import ForwardPass, Recursions, cache_bytes
from bigmix.posterior.hmm.pieces import Cuts
from bigmix.posterior.rows import Rows
from tests.builders import (
    blocks_of,
    counted,
    draw,
    normals,
    parameters,
    random_gaussian,
    random_hmm,
    sticky_hmm,
    with_zeros,
)
from tests.oracles import enumerated

pytestmark = pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")


@pytest.fixture(autouse=True)
def _no_threads():
    with dask.config.set(scheduler="synchronous"):
        yield


def assert_exact(model, data, whole=None, **layout):
    """One step and the likelihood are those of the log-space recursion on the data in one piece."""
    whole = data if whole is None else whole
    with blocks_of(1e9):
        expected = bm.refine(model, whole, max_iter=1, tol=0, method="log", **layout)
        total = bm.log_likelihood(model, whole, method="log", **layout)
    found = bm.refine(model, data, max_iter=1, tol=0, **layout)
    assert_allclose(parameters(found.model), parameters(expected.model), rtol=1e-9, atol=1e-11)
    assert_allclose(found.history.log_likelihood, expected.history.log_likelihood, rtol=1e-12)
    assert found.n_observations == expected.n_observations
    assert bm.log_likelihood(model, data, **layout) == pytest.approx(total, rel=1e-12)


def random_model(rng, zeros):
    k = int(rng.choice([1, 2, 3, 4, 5, 9]))
    if rng.random() < 0.3:
        return random_hmm(rng, bm.Categorical(with_zeros(rng, (k, 4), 0.3)), zeros)
    return random_hmm(rng, random_gaussian(rng, k, 2, spread=rng.choice([1.0, 40.0])), zeros)


def as_table(rng, x, lengths):
    ids = np.repeat(np.arange(len(lengths)), lengths)
    values = np.concatenate([each[:length] for each, length in zip(x, lengths, strict=True)])
    weights = rng.choice([0, 0.5, 3], len(lengths), p=[0.1, 0.5, 0.4])[ids]
    return xr.Dataset({"x": (("row", "feature"), values), "id": ("row", ids), "w": ("row", weights)})


@pytest.mark.parametrize("seed", range(6))
def test_batches_give_the_sum_over_all_paths(seed):
    rng = np.random.default_rng(seed)
    model = random_hmm(rng, random_gaussian(rng, 3, 1, spread=[1.0, 40.0][seed % 2]), [0, 0.4, 0.4][seed % 3])
    x = model.emission.means[rng.integers(3, size=(11, 5))] + rng.normal(size=(11, 5, 1))
    x[:, 1:][rng.random((11, 4)) < 0.3] = np.nan
    expected, many = [enumerated(model, each) for each in x], np.tile(x, (25, 1, 1))
    total, moves = (sum(each[name] for each in expected) for name in ("sequence_log_likelihood", "moves"))
    assert bm.log_likelihood(model, many) == pytest.approx(25 * total, rel=1e-12)
    fitted, is_left = bm.refine(model, many, max_iter=1, tol=0).model, moves.sum(axis=1) > 1e-6
    assert_allclose(fitted.transition[is_left], moves[is_left] / moves[is_left].sum(axis=1)[:, None], atol=1e-9)
    assert_allclose(fitted.initial, np.mean([each["responsibility"][0] for each in expected], axis=0), atol=1e-11)


@pytest.mark.parametrize("seed", range(24))
def test_ragged_weighted_sequences_with_gaps_and_outliers(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng, [0, 0.5][seed % 2])
    x = draw(model, {"sequence": 45, "time": 150}, seed).values.astype(float).reshape(45, 150, -1)
    x[rng.random(x.shape) < rng.choice([0, 0.3])] = np.nan
    if isinstance(model.emission, bm.Gaussian):
        x[rng.random(x.shape) < rng.choice([0, 0.002])] = 300.0
    x[3] = np.nan
    assert_exact(model, as_table(rng, x, rng.integers(1, 151, 45)), sequence="id", sample_weight="w", variables="x")


@pytest.mark.parametrize("seed", range(12))
def test_posteriors_side_by_side_are_those_of_one_at_a_time(seed, monkeypatch):
    rng, calls, posteriors = np.random.default_rng(seed), [], BatchedPass.posteriors
    monkeypatch.setattr(BatchedPass, "posteriors", lambda *given: calls.append(posteriors(*given)))
    model = random_model(rng, [0, 0.5][seed % 2])
    x = draw(model, {"sequence": 90, "time": 100}, seed).values.astype(float).reshape(90, 100, -1)
    x[rng.random(x.shape) < [0, 0.3, 0.9][seed % 3]] = np.nan
    x[rng.random(x.shape) < 0.002] = 300.0 if isinstance(model.emission, bm.Gaussian) else 0
    x[3] = np.nan
    table = as_table(rng, x, rng.integers(60, 101, 90)).chunk(row=[2500, -1][seed // 6])
    names = ["log_density", "responsibility", "entropy", "label", "sequence_log_likelihood", "path_log_probability"]
    with blocks_of(500_000):
        found = bm.score(model, table, sequence="id", variables="x", outputs=names).compute()
    expected = bm.score(model, table, sequence="id", variables="x", outputs=names, method="log").compute()
    xr.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)
    assert calls


@pytest.mark.parametrize("seed", range(8))
def test_a_long_sequence_is_cut_without_loss(seed):
    rng = np.random.default_rng(seed)
    model = sticky_hmm(random_gaussian(rng, 3, 2, spread=[0.05, 1, 2, 40][seed % 4]), [0.8, 0.999][seed // 4])
    x = draw(model, {"time": 25_000}, seed).values
    x[:50], x[7000:9500], x[-2200:], x[12_000] = np.nan, np.nan, np.nan, 500.0
    cuts = Cuts.find(ForwardPass(Recursions(model, "scaled"), Rows([x])), np.array([0]), np.array([len(x)]))
    assert (len(cuts.starts) > 15) == (seed != 4)  # That chain is too slow to forget, with so little to go on.
    assert_exact(model, x)


@pytest.mark.parametrize(("cells", "chunk"), [(1, 40_000), (1, 4000), (40, 1000), (40, 400)])
def test_the_step_of_zero_likelihood_is_named(rng, cells, chunk):
    model = sticky_hmm(bm.Categorical([[0.9, 0.1, 0], [0.2, 0.8, 0]]), 0.7)
    x = rng.integers(2, size=(40_000 // cells, cells))
    place = min(chunk, len(x)) - 3
    x[place, -1] = 2
    data = xr.DataArray(x, dims=("time", "cell")).chunk(time=chunk)
    with blocks_of(chunk * cells * 30):
        assert bm.log_likelihood(model, data) == -np.inf
        with pytest.raises(bm.BigmixError, match=f"time={place}.*zero likelihood"):
            bm.refine(model, data, max_iter=1)


def grid(rng, model, cells=20):
    """With land, a cell that ends early, one that ends at a block's edge, and short gaps."""
    data = draw(model, {"time": 2100, "cell": cells}, int(rng.integers(100))).astype(float).copy()
    data[{"cell": 1}] = np.nan
    data[{"cell": 2, "time": slice(620, None)}] = np.nan
    data[{"cell": 3, "time": slice(1500, None)}] = np.nan
    data[{"cell": 4, "time": slice(495, 503)}] = np.nan
    return data.where(xr.DataArray(rng.random((2100, cells)) > 0.05, dims=("time", "cell")))


def reads_of_one_step(model, data, reads, **layout):
    executor = HmmExecutor(observe(data, layout, model).source, model.n_states, "scaled")
    reads.clear()
    executor.totals([model], True)
    return set(reads.values())


@pytest.mark.slow
@pytest.mark.parametrize("k", [2, 3, 12])
def test_a_grid_chunked_in_time_is_read_once_a_step(rng, tmp_path, k):
    model = sticky_hmm(random_gaussian(rng, k, 2), 0.8)
    whole = grid(rng, model).to_dataset()
    data, reads = counted(whole.chunk(time=500), tmp_path / "in.zarr")
    with blocks_of(400_000):
        assert reads_of_one_step(model, data, reads) == {1}
        assert_exact(model, data, whole)
        assert_exact(model, data, whole, sample_weight=xr.DataArray(rng.random(20) * (np.arange(20) != 7), dims="cell"))


@pytest.mark.parametrize("gap", [slice(0, 700), slice(550, 1600), slice(420, 600), slice(900, 1000), slice(0, 480)])
def test_a_long_gap_at_a_boundary_changes_nothing(rng, gap):
    model = sticky_hmm(random_gaussian(rng, 2, 2), 0.97)
    whole = grid(rng, model)
    whole[{"cell": 5, "time": gap}] = np.nan
    with blocks_of(400_000):
        assert_exact(model, whole.chunk(time=500), whole)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_tables_across_boundaries(seed):
    rng = np.random.default_rng(seed)
    model = random_model(rng, 0)
    x = draw(model, {"sequence": 12, "time": 2500}, seed).values.astype(float).reshape(12, 2500, -1)
    x[rng.random(x.shape) < rng.choice([0, 0.2])] = np.nan
    table = as_table(rng, x, [1000, 3, 2500, 1, *rng.choice([2, 30, 499, 1001, 2500], 8)])
    layout = {"sequence": "id", "sample_weight": "w", "variables": "x"}
    with blocks_of(500 * cache_bytes(model.n_states)):
        source = observe(table.chunk(row=500), layout, model).source
        assert HmmExecutor(source, model.n_states, "scaled").state["tries_boundaries"]
        assert_exact(model, table.chunk(row=500), table, **layout)


def test_models_that_forget_at_different_speeds_share_a_read(rng):
    models = [sticky_hmm(normals(0, 3), 0.6), sticky_hmm(normals(-1, 1, 4), 0.95)]
    data = grid(rng, models[0])
    with blocks_of(150_000):
        executor = HmmExecutor(observe(data.chunk(time=500), {}, models[0]).source, 3, "scaled")
        both = executor.totals(models, True)
    assert executor.state["tries_boundaries"]
    for model, found in zip(models, both, strict=True):
        (expected,) = HmmExecutor(observe(data, {}, model).source, 3, "log").totals([model], True)
        for name in ("log_likelihood", "initial", "transition", "occupancy", "observed", "missing"):
            assert_allclose(found[name], expected[name], rtol=1e-11)


@pytest.mark.slow
def test_boundaries_give_the_same_bits_on_a_cluster(rng, cluster):
    model = sticky_hmm(random_gaussian(rng, 2, 2), 0.8)
    data = grid(rng, model).chunk(time=500)
    with blocks_of(400_000):
        alone = bm.refine(model, data, max_iter=2)
        with cluster():
            assert_array_equal(parameters(bm.refine(model, data, max_iter=2).model), parameters(alone.model))


@pytest.mark.slow
def test_a_resumed_fit_remembers_that_boundaries_failed(rng, tmp_path):
    """The start is too sticky for boundaries. Later models are not, and would round differently with them."""
    whole, start = grid(rng, sticky_hmm(normals(0, 3), 0.8)), sticky_hmm(normals(1.49, 1.51), 0.99)
    whole.chunk(time=500).to_dataset().to_zarr(tmp_path / "in.zarr")

    def fit(**keywords):
        return parameters(bm.refine(start, xr.open_zarr(tmp_path / "in.zarr"), max_iter=9, tol=0, **keywords).model)

    def stop(so_far):
        if so_far.n_passes == 8:
            raise KeyboardInterrupt

    with blocks_of(150_000):
        with pytest.raises(KeyboardInterrupt):
            fit(checkpoint=tmp_path / "kept", callback=stop)
        assert_array_equal(fit(checkpoint=tmp_path / "kept"), fit())


@pytest.mark.slow
@pytest.mark.parametrize("blank", list(product([False, True], repeat=4)))
def test_any_cells_may_be_blank(rng, blank):
    """Blank segments are taken out of their order, and the rest must not pass for consecutive rows."""
    model, x = sticky_hmm(random_gaussian(rng, 2, 1)), xr.DataArray(rng.normal(size=(4, 70)), dims=["cell", "time"])
    x[np.array(blank)] = np.nan
    with blocks_of(2000):
        found = bm.score(model, x.chunk(time=70), outputs="log_density").log_density
    assert (found.chunks[0], len(found.chunks[1]) > 2) == ((4,), True)
    assert_allclose(found, model.score_samples(x), rtol=1e-12)
