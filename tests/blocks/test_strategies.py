"""What each way of joining an HMM's blocks costs, and that all give the answer of the data in one piece."""

from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigmix as bm
from bigmix.blocks.hmm.strategy import choose_strategy
from bigmix.data.observe import observe
from bigmix.models.varying_chain import StepwiseChain
from bigmix.posterior.hmm.forward import ForwardPass, Recursions, is_mixing
from bigmix.posterior.hmm.transfers import reduce_segments
from bigmix.posterior.outputs import Request
from bigmix.posterior.rows import Rows
from tests.builders import blocks_of, counted, draw, normals, parameters, random_gaussian, random_hmm, sticky_hmm
from tests.storage.test_resume import stop_after

LABELS = ["label", "log_density"]
ONE_READ = [*LABELS, "sequence_log_likelihood", "path_log_probability"]
pytestmark = pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")


def strategy_of(model, data, outputs=(), **layout):
    source = observe(data, layout, model).source
    is_stepwise = model.latent.constant_moves() is None
    return choose_strategy(source, model.n_states, is_mixing(model), Request.named(*outputs), is_stepwise=is_stepwise)


def left_to_right(emission):
    k = emission.n_components
    onward = np.eye(k) * 0.995 + np.eye(k, k=1) * 0.005
    return bm.HMM(np.eye(k)[0], onward / onward.sum(axis=1, keepdims=True), emission)


def cycle(emission):
    k = emission.n_components
    return bm.HMM(np.full(k, 1 / k), np.roll(np.eye(k), 1, axis=1), emission)


CHUNKS = {"long": (1000, 500), "short": (40, 12_500), "one step": (1, 500_000), "one sequence": (500_000, 1)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chunk", "chain", "outputs", "join", "counts"),
    [
        ("long", sticky_hmm, LABELS, "scan", (1, 10, 176)),
        ("long", sticky_hmm, ["responsibility", *LABELS], "scan", (2, 30, 176)),
        ("long", left_to_right, LABELS, "sequential", (1, 8, 22)),
        ("short", sticky_hmm, LABELS, "sequential", (1, 8, 550)),
        ("one step", sticky_hmm, LABELS, "sequential", (1, 6.4, 3200)),
        ("one step", sticky_hmm, ["responsibility", *LABELS], "sequential", (2.2, 22, 14_500)),
        ("one sequence", sticky_hmm, LABELS, "scan", (2, 22, 0.7)),
    ],
)
def test_blocks_tasks_and_messages_grow_as_the_chunks_do(rng, chunk, chain, outputs, join, counts):
    """For each 32 MB chunk: the blocks, the tasks, and the kilobytes of messages. No data is read."""
    model, (steps, cells) = chain(random_gaussian(rng, 8, 16, "diag")), CHUNKS[chunk]
    for n in (100, 1000, 10_000):
        values = da.zeros((n * steps, cells, 16), dtype="f4", chunks=(steps, cells, 16))
        data = xr.DataArray(values, dims=("time", "cell", "feature"))
        strategy, graph = strategy_of(model, data, outputs), bm.score(model, data, outputs=outputs).__dask_graph__()
        assert strategy.join == join
        found = np.array([len(strategy.sequences.blocks), len(graph), strategy.message_bytes / 1000]) / n
        assert_allclose(found, counts, rtol=0.2 if n == 100 else 0.05)


def ragged_grid(rng, model, n_steps, cells=24):
    """With land, a late start, an early end, a long gap and scattered ones."""
    data = draw(model, {"time": n_steps, "cell": cells}, int(rng.integers(100))).astype(float).copy()
    for cell, gap in enumerate([(0, 1), (0, 1), (0, 0.4), (0.55, 1), (0.2, 0.8)][: cells - 1]):
        data[{"cell": cell, "time": slice(*(int(n_steps * share) for share in gap))}] = np.nan
    return data.where(xr.DataArray(rng.random((n_steps, cells)) > 0.05, dims=("time", "cell")))


def assert_as_in_one_piece(model, found, whole, **layout):
    with blocks_of(1e9):
        expected = bm.score(model, whole, outputs=list(found.data_vars), method="log", **layout).load()
    xr.testing.assert_allclose(found.drop_vars("label"), expected.drop_vars("label"), rtol=1e-11, atol=1e-11)
    is_seen = expected.log_density.notnull()  # Paths through a gap can tie.
    assert_array_equal(found.label.where(is_seen), expected.label.where(is_seen))
    assert_array_equal(found.label < 0, expected.label < 0)


LAYOUTS = [
    ("scan", 24, 200, 200_000),
    ("sequential", 24, 20, 20_000),
    ("sequential", 200, 1, 8000),
    ("scan", 3, 7, 1500),
]


@pytest.mark.slow
@pytest.mark.parametrize(("join", "cells", "steps", "block_size"), LAYOUTS)
@pytest.mark.parametrize(("outputs", "n_reads"), [(ONE_READ, 1), (["responsibility", "filtered", *ONE_READ], 2)])
def test_chunks_are_decoded_once_a_sweep(rng, tmp_path, join, cells, steps, block_size, outputs, n_reads):
    model = sticky_hmm(random_gaussian(rng, 3, 2))
    whole = ragged_grid(rng, model, max(5 * steps + 3, 70), cells).to_dataset()
    data, reads = counted(whole.chunk(time=steps), tmp_path / "in.zarr")
    with blocks_of(block_size * n_reads):
        strategy = strategy_of(model, data, outputs)
        bm.write(bm.score(model, data, outputs=outputs), tmp_path / "out.zarr")
        # A write also reads a partly filled last chunk beforehand, to tell growth from a change.
        n_whole = whole.sizes["time"] // steps
        of_whole_chunks = {count for key, count in reads.items() if str(n_whole) not in key.split("/")}
        assert (strategy.join, strategy.n_reads, max(of_whole_chunks)) == (join, n_reads, n_reads)
        assert max(reads.values()) <= n_reads + 1
        reads.clear()
        computed = bm.score(model, data, outputs=outputs).load()
        assert max(reads.values()) == n_reads
        fitted = bm.refine(model, data, max_iter=1, tol=0).model
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "out.zarr"), computed)
    assert_as_in_one_piece(model, computed, whole)
    assert_allclose(parameters(fitted), parameters(bm.refine(model, whole, max_iter=1, tol=0).model), atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("chain", [left_to_right, cycle, lambda emission: sticky_hmm(emission, 1 - 1e-9)])
@pytest.mark.parametrize(("cells", "steps", "block_size"), [layout[1:] for layout in LAYOUTS])
def test_a_chain_that_does_not_forget_stays_exact(rng, chain, cells, steps, block_size):
    model = chain(random_gaussian(rng, 3, 2, spread=0.1))
    whole = ragged_grid(rng, model, max(5 * steps, 70), cells)
    with blocks_of(block_size):
        assert_as_in_one_piece(model, bm.score(model, whole.chunk(time=steps), outputs=ONE_READ).load(), whole)


@pytest.mark.parametrize(("cells", "steps", "block_size"), [*(layout[1:] for layout in LAYOUTS), (1, 20_000, 4e6)])
def test_no_step_after_an_impossible_one_has_a_likelihood(rng, cells, steps, block_size):
    model = sticky_hmm(bm.Categorical([[0.83, 0.17, 0], [0.29, 0.71, 0]], ["a", "b", "c"]), 0.77)
    x = np.array(["a", "b"], object)[rng.integers(2, size=(max(4 * steps, 70), cells))]
    x[steps + 2, 0] = x[-steps // 2, -1] = "c"
    whole = xr.DataArray(x, dims=("time", "cell"))
    with blocks_of(block_size * 4):
        found = bm.score(model, whole.chunk(time=steps), outputs=ONE_READ).load()
    with blocks_of(1e9):
        expected = bm.score(model, whole, outputs=ONE_READ, method="log").load()
    assert (found.log_density[steps + 2 :, 0] == -np.inf).all()
    xr.testing.assert_allclose(found.drop_vars("label"), expected.drop_vars("label"), rtol=1e-11)
    assert_array_equal(found.label < 0, expected.label < 0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_a_table_is_read_once_for_its_labels(tmp_path, seed):
    rng = np.random.default_rng(seed)
    model = random_hmm(rng, random_gaussian(rng, int(rng.choice([2, 5, 9])), 2), [0, 0.4][seed % 2])
    lengths = rng.choice([1, 30, 500, 1001, 2600], 10)
    x = np.concatenate([draw(model, int(length), i).values for i, length in enumerate(lengths)])
    x[rng.random(len(x)) < 0.1], x[900:1700] = np.nan, np.nan
    whole = xr.Dataset({"x": (("row", "feature"), x), "id": ("row", np.repeat(np.arange(1, 11), lengths))})
    data, reads = counted(whole.chunk(row=500), tmp_path / "in.zarr")
    with blocks_of(40_000):
        found = bm.score(model, data, outputs=ONE_READ, sequence="id").load()
    assert {count for key, count in reads.items() if key.startswith("x/")} == {1}
    assert_as_in_one_piece(model, found, whole, sequence="id")


class Counting(bm.Gaussian):
    evaluated = Counter()  # noqa: RUF012

    def log_density(self, tile, out):
        self.evaluated["rows"] += len(tile.rows)
        super().log_density(tile, out)


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "block_size", "spare"), [(2000, 1e9, 1.02), (20, 3e4, 1.02), (1000, 1.2e6, 1.1)])
@pytest.mark.parametrize("outputs", [ONE_READ, ["responsibility", "filtered", "entropy", *ONE_READ]])
def test_densities_are_evaluated_once_for_each_read(steps, block_size, spare, outputs):
    """Only the rows of a burn-in, and those in spare lanes, are evaluated again."""
    model = sticky_hmm(Counting([[0.0], [4]], [1.0, 1], "spherical"))
    data = draw(model, {"time": 2000, "cell": 32}).chunk(time=steps)
    Counting.evaluated.clear()
    with blocks_of(block_size), dask.config.set(scheduler="synchronous"):
        bm.score(model, data, outputs=outputs).load()
        assert data.size <= Counting.evaluated["rows"] <= spare * data.size * strategy_of(model, data, outputs).n_reads


def test_only_a_segment_without_a_burn_in_keeps_a_whole_matrix(rng):
    model, x = sticky_hmm(normals(0, 3, 6)), rng.normal(size=(6, 300, 1))
    x[[1, 4]] = np.nan
    run, starts = ForwardPass(Recursions(model, "scaled", True), Rows([x])), np.arange(6) * 300
    transfers = reduce_segments(run, starts, starts + 300).transfers
    assert (transfers.which.tolist(), len(transfers.whole)) == ([-1, 0, -1, -1, 0, -1], 1)


@pytest.mark.slow
@pytest.mark.parametrize(("cells", "steps", "block_size"), [layout[1:] for layout in LAYOUTS[:3]])
def test_a_rerun_of_labels_reads_nothing_that_it_has_saved(
    rng, tmp_path, folder, monkeypatch, cells, steps, block_size
):
    model = sticky_hmm(random_gaussian(rng, 3, 2))
    whole = ragged_grid(rng, model, max(5 * steps, 70), cells).to_dataset()
    data, reads = counted(whole.chunk(time=steps), tmp_path / "in.zarr")
    with blocks_of(block_size), dask.config.set(scheduler="synchronous"):
        stop_after(monkeypatch, 1)
        with pytest.raises(OSError, match="No space"):
            bm.write(bm.score(model, data, outputs=LABELS), f"{folder}/out.zarr")
        n_chunks = len(reads)
        reads.clear()
        bm.write(bm.score(model, data, outputs=LABELS), f"{folder}/out.zarr")
    assert len(reads) < 0.5 * n_chunks
    assert_as_in_one_piece(model, xr.open_zarr(f"{folder}/out.zarr").load(), whole)


@pytest.mark.slow
@pytest.mark.parametrize(("cells", "steps", "block_size"), [layout[1:] for layout in LAYOUTS[:3]])
def test_a_cluster_gives_the_bits_of_threads_and_leaves_no_scratch(rng, cluster, tmp_path, cells, steps, block_size):
    model = sticky_hmm(random_gaussian(rng, 3, 2))
    data = ragged_grid(rng, model, max(5 * steps, 70), cells).chunk(time=steps)
    with blocks_of(block_size):
        with dask.config.set(temporary_directory=str(tmp_path)):
            expected = bm.score(model, data, outputs=LABELS).load()
        assert not list(tmp_path.iterdir())
        with cluster():
            bm.write(bm.score(model, data, outputs=LABELS), tmp_path / "out.zarr")
            xr.testing.assert_identical(bm.score(model, data, outputs=LABELS).load(), expected)
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "out.zarr"), expected)
    assert not list((tmp_path / "out.zarr").rglob("*.arrays"))


@pytest.mark.parametrize(("cells", "steps", "block_size"), [layout[1:] for layout in LAYOUTS])
def test_a_bad_value_is_named_by_its_place(rng, cells, steps, block_size):
    model, x = sticky_hmm(random_gaussian(rng, 3, 2)), rng.normal(size=(max(5 * steps, 70), cells, 2))
    x[steps + 40 % steps + 1, cells - 2, 1] = np.inf
    data = xr.DataArray(x, dims=("time", "cell", "feature")).chunk(time=steps)
    with (
        blocks_of(block_size),
        pytest.raises(bm.BigmixError, match=f"cell={cells - 2}, time={steps + 40 % steps + 1} is"),
    ):
        bm.score(model, data, outputs=LABELS).load()


class SameAtEachStep(StepwiseChain):
    """It has no side columns, so only the chain itself can say that it is stepwise."""

    def fill_steps(self, extras, rows, probabilities, logs):
        probabilities[...] = self.transition.reshape(-1, 1)
        logs[...] = np.log(probabilities)


@pytest.mark.slow
def test_a_stepwise_chain_with_no_side_columns_is_scored_across_blocks():
    # A stationary start is the same before and after the first move.
    constant = bm.HMM("stationary", [[0.9, 0.1], [0.2, 0.8]], normals(0, 3))
    stepwise = bm.HMM.of(SameAtEachStep(constant.initial, constant.transition), constant.emission)
    x = draw(constant, {"time": 6000})
    expected = bm.score(constant, x, outputs=LABELS)
    with blocks_of(100_000):
        assert strategy_of(constant, x.chunk(time=2000), LABELS).saves_step_outputs
        scores = bm.score(stepwise, x.chunk(time=2000), outputs=LABELS).compute()
    assert_allclose(scores.log_density, expected.log_density)
    assert_array_equal(scores.label[1:], expected.label[1:])
