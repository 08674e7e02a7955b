import errno
import itertools

import dask
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import bigmix as bm
from bigmix.storage.results.ledger import Ledger
from tests.builders import (
    CountingStore,
    blocks_of,
    counted,
    draw,
    parameters,
    random_gaussian,
    sticky_hmm,
    uniform_mixture,
)


@pytest.fixture(autouse=True)
def _small_blocks():
    with blocks_of(60_000), dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def model(rng):
    return uniform_mixture(random_gaussian(rng, 2, 2))


def stop_after(monkeypatch, count):
    """The disk is full after `count` blocks."""
    record, calls = Ledger.record, itertools.count()

    def failing(*arguments):
        if next(calls) == count:
            raise OSError(errno.ENOSPC, "No space left on device")
        record(*arguments)

    monkeypatch.setattr(Ledger, "record", failing)


def stored(model, path, seed=0):
    draw(model, {"time": 6000}, seed).chunk(time=1000).to_dataset().to_zarr(path, mode="w")
    return xr.open_zarr(path)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "cells"), [(uniform_mixture, 20), (sticky_hmm, 20), (sticky_hmm, 1)])
def test_a_rerun_reads_only_what_is_left(rng, tmp_path, folder, monkeypatch, kind, cells):
    model = kind(random_gaussian(rng, 2, 2))
    data = draw(model, {"time": 10_000 // cells, "cell": cells}).chunk(time=500 // cells).to_dataset()
    data, reads = counted(data, tmp_path / "in.zarr")
    bm.write(bm.score(model, data), tmp_path / "whole.zarr")
    whole, expected = reads.total(), xr.open_zarr(tmp_path / "whole.zarr")
    stop_after(monkeypatch, int(0.8 * (expected.label.data.npartitions + expected.label[0].data.npartitions)))
    with pytest.raises(OSError, match="No space"):
        bm.write(bm.score(model, data), f"{folder}/out.zarr")
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(f"{folder}/out.zarr")
    reads.clear()
    bm.write(bm.score(model, data), f"{folder}/out.zarr")
    assert 0 < reads.total() <= 0.3 * whole
    xr.testing.assert_identical(xr.open_zarr(f"{folder}/out.zarr"), expected)
    reads.clear()
    bm.write(bm.score(model, data), f"{folder}/out.zarr")
    assert not reads


@pytest.mark.slow
@pytest.mark.parametrize("change", ["model", "input", "outputs"])
def test_a_change_is_never_mixed_into_an_old_result(model, folder, monkeypatch, change):
    path, out = f"{folder}/in.zarr", f"{folder}/out.zarr"
    first = bm.score(model, stored(model, path))
    bm.write(first, f"{folder}/done.zarr")
    stop_after(monkeypatch, 3)
    with pytest.raises(OSError, match="No space"):
        bm.write(first, out)
    if change == "input":
        xr.open_zarr(path).isel(time=slice(1000)).load().map(np.negative).to_zarr(path, region={"time": slice(0, 1000)})
    second = bm.score(
        model.replace(weights=[0.1, 0.9]) if change == "model" else model,
        xr.open_zarr(path),
        outputs=["entropy", "label"] if change == "outputs" else None,
    )
    bm.write(second, out)
    xr.testing.assert_equal(xr.open_zarr(out), second)
    with pytest.raises(bm.BigmixError, match="another model, other options or other input"):
        bm.write(second, f"{folder}/done.zarr")
    bm.write(second, f"{folder}/done.zarr", overwrite=True)
    xr.testing.assert_identical(xr.open_zarr(f"{folder}/done.zarr"), xr.open_zarr(out))


def test_the_old_result_stays_until_the_new_one_is_whole(model, folder, monkeypatch):
    data = stored(model, f"{folder}/in.zarr")
    bm.write(bm.score(model, data), f"{folder}/out.zarr")
    stop_after(monkeypatch, 3)
    with pytest.raises(OSError, match="No space"):
        bm.write(bm.score(model, data + 1), f"{folder}/out.zarr", overwrite=True)
    xr.testing.assert_equal(xr.open_zarr(f"{folder}/out.zarr"), bm.score(model, data))


def test_input_from_an_unknown_source_is_never_taken_for_done(model, tmp_path):
    file = tmp_path / "x.txt"
    for value in (1.0, 2.0):
        np.savetxt(file, np.full((3, 2), value))
        data = dask.array.from_delayed(dask.delayed(np.loadtxt, pure=True)(file), (3, 2), float)
        bm.write(bm.score(model, data), tmp_path / "out.zarr", overwrite=True)
        xr.testing.assert_equal(xr.open_zarr(tmp_path / "out.zarr"), bm.score(model, np.full((3, 2), value)))


def test_the_input_is_never_the_output(model, tmp_path):
    bm.write(bm.sample(model, 10), tmp_path / "in.zarr")
    with pytest.raises(bm.BigmixError, match="the input"):
        bm.write(bm.score(model, xr.open_zarr(tmp_path / "in.zarr")), tmp_path / "in.zarr", overwrite=True)


def test_a_passing_fault_is_retried(model, tmp_path, monkeypatch):
    data, _ = counted(draw(model, 100).to_dataset(), tmp_path / "in.zarr")
    get, faults = CountingStore.get, [ConnectionResetError()]

    async def flaky(*arguments, **keywords):
        if faults:
            raise faults.pop()
        return await get(*arguments, **keywords)

    monkeypatch.setattr(CountingStore, "get", flaky)
    assert bm.log_likelihood(model, data) == bm.log_likelihood(model, data)
    assert not faults


@pytest.mark.slow
@pytest.mark.parametrize("fit", [bm.fit_mixture, bm.fit_hmm])
def test_a_stopped_fit_resumes_to_the_same_bits(rng, tmp_path, folder, fit):
    model = sticky_hmm(random_gaussian(rng, 2, 2, spread=0.5))
    data, reads = counted(draw(model, 60_000).chunk(time=1000).to_dataset(), tmp_path / "in.zarr")
    options = {"max_iter": 5, "tol": 0}
    expected, whole = fit(data, 2, **options), reads.total()

    def interrupt(so_far):
        if so_far.n_passes == 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(data, 2, **options, checkpoint=f"{folder}/kept", callback=interrupt)
    reads.clear()
    resumed = fit(data, 2, **options, checkpoint=f"{folder}/kept")
    assert 0 < reads.total() <= 0.3 * whole
    assert_array_equal(parameters(resumed.model), parameters(expected.model))
    xr.testing.assert_identical(resumed.history, expected.history)
