import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr

import bigmix as bm
from tests.builders import COVARIANCE_TYPES, blocks_of, counted, draw, parameters, random_chunks, random_mixture


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_chunks_dimension_order_and_dtype_change_nothing(seed):
    rng = np.random.default_rng(seed)
    model = random_mixture(rng, 3, rng.integers(1, 6), COVARIANCE_TYPES[seed % 4])
    plain = (draw(model, {"a": 9, "b": 7, "c": 8}) * 64).round()
    model = bm.fit_mixture(plain, 3, covariance_type=COVARIANCE_TYPES[seed % 4], reg_covar=1.0).model
    dtype = [np.float32, np.int16, np.float64, ">f8"][seed // 3]
    if np.dtype(dtype).kind == "f":
        plain = plain.where(xr.DataArray(rng.random((9, 7)) < 0.8, dims=("a", "b")))
    other = plain.astype(dtype).transpose(*map(str, rng.permutation(plain.dims)))
    other = other.chunk({dim: random_chunks(rng, size) for dim, size in other.sizes.items()})
    with blocks_of(rng.choice([700, 3000, 1e6])):
        scores = bm.score(model, other).compute()
        fit = bm.refine(model, other, max_iter=2, tol=0, reg_covar=1.0)
    assert scores.responsibility.dims == (*(dim for dim in other.dims if dim != "feature"), "component")
    xr.testing.assert_identical(scores.transpose("a", "b", "c", ...), bm.score(model, plain).compute())
    expected = bm.refine(model, plain, max_iter=2, tol=0, reg_covar=1.0)
    np.testing.assert_allclose(parameters(fit.model), parameters(expected.model), rtol=1e-10)


def test_a_fit_from_a_sample_does_not_depend_on_chunks_or_dimension_order(rng):
    data = draw(random_mixture(rng, 3, 2, spread=4), {"a": 500, "b": 150})
    expected = bm.fit_mixture(data, 3, max_iter=0)
    with blocks_of(1e5):
        fit = bm.fit_mixture(data.transpose("feature", "b", "a").chunk(a=70, b=40), 3, max_iter=0)
    np.testing.assert_array_equal(parameters(fit.model), parameters(expected.model))


def test_empty_and_blank_chunks_and_read_only_input(rng):
    model, x = random_mixture(rng, 2, 2), rng.normal(size=(9, 2))
    x[3:6] = np.nan
    original = x.copy()
    x.flags.writeable = False
    lazy = da.from_array(x, chunks=((3, 0, 3, 3), 2))
    with blocks_of(60):
        xr.testing.assert_identical(bm.score(model, lazy).compute(), bm.score(model, original).compute())
        fit = bm.fit_mixture(lazy, 1)
    np.testing.assert_allclose(fit.model.emission.means[0], np.nanmean(x, axis=0))
    assert (fit.n_observations, fit.n_missing) == (6, 3)
    np.testing.assert_array_equal(x, original)


def test_no_rows_give_empty_results(rng):
    model = random_mixture(rng, 2, 2)
    for x in (np.empty((0, 2)), da.empty((3, 0, 2))):
        assert bm.score(model, x).compute().responsibility.shape == x.shape
        assert bm.log_likelihood(model, x) == 0


@pytest.mark.slow
@pytest.mark.parametrize("block_size", [400, 20_000, 1e6])
def test_each_pass_reads_each_chunk_once(rng, tmp_path, block_size):
    model = random_mixture(rng, 3, 2)
    data, reads = counted(draw(model, 5000).chunk(observation=500).to_dataset(), tmp_path / "in.zarr")
    with blocks_of(block_size):
        scores = bm.score(model, data)
        assert not reads
        bm.write(scores, tmp_path / "out.zarr")
        assert list(reads.values()) == [1] * 10
        reads.clear()
        fit = bm.refine(model, data, max_iter=2, tol=0)
    is_kept_in_memory = block_size == 1e6
    assert list(reads.values()) == [1 if is_kept_in_memory else fit.n_passes] * 10


def test_work_that_all_blocks_share_is_done_once(rng, tmp_path):
    model = random_mixture(rng, 3, 2)
    x = draw(model, 5000)
    data, reads = counted(x.chunk(observation=500).to_dataset(), tmp_path / "in.zarr")
    with blocks_of(10_000):
        total = bm.log_likelihood(model, data - data.mean("observation"))
    assert total == pytest.approx(bm.log_likelihood(model, x - x.mean("observation")), rel=1e-12)
    assert max(reads.values()) == 2


def test_blocks_are_sized_by_their_output(rng):
    with blocks_of(1e6):
        scores = bm.score(random_mixture(rng, 200, 1), da.zeros((10**6, 1), chunks=10**5))
    assert 4e5 < scores.responsibility.data.blocks[0].nbytes <= 1e6


def test_score_computes_nothing(rng):
    def refuse(*args, **kwargs):
        raise AssertionError("computed")

    with dask.config.set(scheduler=refuse):
        scores = bm.score(random_mixture(rng, 2, 2), da.zeros((10, 2)))
    assert all(variable.chunks for variable in scores.data_vars.values())


@pytest.mark.slow
def test_a_cluster_gives_the_bits_of_threads(rng, tmp_path, cluster):
    draw(random_mixture(rng, 4, 5), 60_000).chunk(observation=2500).to_dataset().to_zarr(tmp_path / "in.zarr")
    data = xr.open_zarr(tmp_path / "in.zarr")
    for block_size in (1e5, 1e6):
        with blocks_of(block_size):
            threaded = bm.fit_mixture(data, 4, max_iter=3, tol=0)
            scores, expected = bm.score(threaded.model, data).compute(), bm.log_likelihood(threaded.model, data)
            with cluster():
                distributed = bm.fit_mixture(data, 4, max_iter=3, tol=0)
                total = bm.log_likelihood(threaded.model, data.persist())
                bm.write(bm.score(threaded.model, data), tmp_path / "out.zarr", overwrite=True)
        np.testing.assert_array_equal(parameters(distributed.model), parameters(threaded.model))
        assert distributed.log_likelihood == threaded.log_likelihood
        assert total == expected
        xr.testing.assert_equal(xr.open_zarr(tmp_path / "out.zarr"), scores)


@pytest.mark.slow
def test_a_fault_on_a_worker_keeps_its_words(rng, cluster):
    x = np.zeros((50, 1))
    x[37] = np.inf
    with cluster(), pytest.raises(bm.BigmixError, match="observation=37 is inf"):
        bm.score(random_mixture(rng, 2, 1), x).compute()
