"""A store larger than memory on two small workers, the gain from a second worker, and many small chunks.

`BIGMIX_SCALE_GB` sets the large store's size; by default 30. It and a result must fit on the disk of the
temporary folder.
"""

import os
import pickle
import shutil
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask
import numpy as np
import xarray as xr
import zarr
from distributed import Client, LocalCluster

import bigmix as bm
from benchmarks.harness import (
    best_times,
    overlapping_mixture,
    peak_mebibytes,
    print_table,
    sticky_hmm,
    store_sample,
    threads,
)

GIGABYTES = float(os.environ.get("BIGMIX_SCALE_GB", 30))
N_CELLS, N_FEATURES, N_CLASSES, CHUNK_STEPS = 500, 16, 8, 1000
MOST_STEPS = 6


@contextmanager
def _cluster(n_workers: int) -> Iterator[Client]:
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "1GiB"}
    with LocalCluster(n_workers=n_workers, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def _seconds(call: Callable[[], object]) -> float:
    return best_times(call, rounds=1)[0]


def _clocks_by_pass(model: bm.Mixture | bm.HMM, data: object, n_passes: int, clock: Callable[[], object]) -> list:
    """Readings before, between and after some passes that learn."""
    readings = [clock()]

    def note(_: bm.Fit) -> None:
        readings.append(clock())
        if len(readings) > n_passes:
            raise StopIteration

    try:
        bm.refine(model, data, tol=0, callback=note)
    except StopIteration:
        return readings
    raise AssertionError("The fit ended early.")


def _pass_seconds(model: bm.Mixture | bm.HMM, data: object, n_passes: int = 1) -> float:
    return float(np.diff(_clocks_by_pass(model, data, n_passes, time.perf_counter)).min())


def _read(data: xr.Dataset) -> None:
    data["value"].data.map_blocks(
        lambda chunk: chunk[(slice(1),) * chunk.ndim].copy(), chunks=(1,) * data["value"].ndim
    ).sum().compute()


def _copies(chunk: np.ndarray, dims: tuple[str, ...], count: int, path: Path) -> xr.Dataset:
    """A store of one chunk many times over, in files of their own: simulating each would take longer than the test."""
    shape = (count * len(chunk), *chunk.shape[1:])
    array = zarr.open_group(path, mode="w").create_array(
        "value", shape=shape, chunks=chunk.shape, dtype=chunk.dtype, dimension_names=dims
    )
    array[: len(chunk)] = chunk
    for i in range(1, count):
        shutil.copytree(path / "value/c/0", path / f"value/c/{i}", copy_function=shutil.copyfile)
    zarr.consolidate_metadata(path)
    return xr.open_zarr(path)


def _health(dask_worker: object) -> tuple[int, float, float]:
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return (
        os.getpid(),
        peak,
        sum(value for key, value in dask_worker.data.cumulative_metrics.items() if key == ("disk-write", "bytes")),
    )


def _fit_and_score(fit: Callable[..., bm.Fit], data: xr.Dataset, chunk: xr.DataArray, path: Path) -> list[str]:
    reading, times = _seconds(lambda: _read(data)), [time.perf_counter()]
    fitted = fit(data, max_iter=MOST_STEPS, callback=lambda _: times.append(time.perf_counter()))
    # The first interval holds the sample and the best_times too.
    one_pass = float(np.median(np.diff(times)[1:]))
    writing = _seconds(lambda: bm.write(bm.score(fitted.model, data, outputs=["label", "log_density"]), path))
    np.testing.assert_allclose(xr.open_zarr(path)["log_density"].sum(), fitted.log_likelihood, rtol=1e-10)
    shutil.rmtree(path)
    with threads(1):
        in_memory = _pass_seconds(fitted.model, np.ascontiguousarray(chunk.values.swapaxes(0, 1)), 4)
    kernel = in_memory * data.sizes["time"] / CHUNK_STEPS / 2
    return [
        *(f"{each:.0f} s" for each in (reading, kernel, one_pass)),
        f"{one_pass / (reading + kernel):.2f}",
        f"{times[-1] - times[0]:.0f} s, {fitted.n_passes} passes, {fitted.stop_reason}",
        f"{writing:.0f} s",
    ]


def _large_rows(folder: Path) -> Iterator[list[str]]:
    fits = {
        "mixture, full": partial(bm.fit_mixture, n_components=N_CLASSES),
        "HMM, diag": partial(bm.fit_hmm, n_states=N_CLASSES, covariance_type="diag"),
    }
    truth = sticky_hmm(N_CLASSES, N_FEATURES)
    chunk = bm.sample(truth, {"time": CHUNK_STEPS, "cell": N_CELLS})["value"].astype(np.float32).load()
    count = int(np.ceil(GIGABYTES * 1e9 / chunk.nbytes / 0.92))  # Zstd saves about 7%.
    assert shutil.disk_usage(folder).free > 1.4 * count * chunk.nbytes, "There is not enough free disk."
    data = _copies(chunk.values, chunk.dims, count, folder / "large.zarr")
    stored = sum(file.stat().st_size for file in (folder / "large.zarr").rglob("*") if file.is_file())
    with _cluster(2) as client:
        pids = set(client.run(os.getpid).values())
        for name, fit in fits.items():
            fit(data.isel(time=slice(8 * CHUNK_STEPS)), max_iter=1)  # The workers load their kernels.
            figures = _fit_and_score(fit, data, chunk, folder / "scores.zarr")
            pids_now, peaks, spills = zip(*client.run(_health).values(), strict=True)
            health = f"{len(set(pids_now) - pids)} restarts, {sum(spills):.0f} bytes spilled"
            yield [f"{name}, {stored / 1e9:.1f} GB stored", *figures, f"{max(peaks):.0f} MiB", health]
    shutil.rmtree(folder / "large.zarr")


def _worker_rows(folder: Path) -> Iterator[list[str]]:
    works = {
        "mixture EM, D=8, K=8": (overlapping_mixture(8, 8), {"row": 24_000_000}, {"row": 1_000_000}),
        "Baum-Welch, D=8, K=8, sequences of 500": (sticky_hmm(8, 8), {"cell": 32_000, "time": 500}, {"cell": 1000}),
        "Baum-Welch, D=4, K=4, one sequence": (sticky_hmm(4, 4), {"time": 24_000_000}, {"time": 500_000}),
    }
    stores = {
        name: xr.open_zarr(store_sample(*work, folder / f"{i}.zarr")) for i, (name, work) in enumerate(works.items())
    }
    seconds = {name: [np.inf, np.inf] for name in works}
    # In turns, so that a busy spell hits both alike. The best pass leaves out the loading of kernels.
    for n_workers in (1, 2) * 2:
        with _cluster(n_workers):
            for name, (model, _, _) in works.items():
                seconds[name][n_workers - 1] = min(seconds[name][n_workers - 1], _pass_seconds(model, stores[name], 4))
    for name, (one, two) in seconds.items():
        size = len(pickle.dumps(works[name][0].empty_totals(True)))
        yield [name, f"{one:.2f} s", f"{two:.2f} s", f"{one / two:.2f}x", f"{size:,} bytes"]


def _small_chunks_rows(folder: Path) -> Iterator[list[str]]:
    model, path, rows_at_once = overlapping_mixture(4, 4), folder / "small.zarr", 200_000
    values = _copies(bm.sample(model, 200)["value"].values, ("row", "feature"), 100_000, path)["value"].data
    array, parts = (
        zarr.open_array(path / "value"),
        [slice(i, i + rows_at_once) for i in range(0, len(values), rows_at_once)],
    )
    bm.save(model, folder / "model.nc")

    def read_by_xarray() -> None:
        """In parts, since Dask's own bookkeeping for one graph of 100,000 tasks would flatter us."""
        with threads(2):
            for part in parts:
                values[part].compute()

    def read_by_zarr() -> None:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda part: array[part].size, parts))

    for chunks, reader, read in (({}, "xarray", read_by_xarray), ({"row": rows_at_once}, "Zarr", read_by_zarr)):
        code = f"bm.log_likelihood(bm.load({str(folder / 'model.nc')!r}), xr.open_zarr({str(path)!r}, chunks={chunks}))"
        start = time.perf_counter()
        peak, ours, reading = peak_mebibytes(code), time.perf_counter() - start, _seconds(read)
        yield [
            f"chunks={chunks}",
            f"{ours:.0f} s",
            f"{reading:.0f} s by {reader}",
            f"{ours / reading:.2f}",
            f"{peak:.0f} MiB",
        ]


def _task_rows(folder: Path) -> Iterator[list[str]]:
    """The client and the scheduler share this process, so its processor time is the serial part of a pass."""
    chunk = bm.sample(sticky_hmm(4, 4), {"time": 1000, "cell": 4})["value"].compute()
    for count in (500, 2000):
        data = _copies(chunk.values, chunk.dims, count, folder / "tasks.zarr")
        # The block sizes at which each chunk is one block.
        for model, size in ((overlapping_mixture(4, 4), 1.5 * chunk.nbytes), (sticky_hmm(4, 4), 3 * chunk.nbytes)):
            with _cluster(2), dask.config.set({"bigmix.block-size": size}):
                _pass_seconds(model, data.isel(time=slice(8000)))
                clocks = _clocks_by_pass(model, data, 2, lambda: (time.process_time(), time.thread_time()))
                both, client = np.diff(clocks, axis=0)[-1] / count * 1000
                yield [f"{model.kind}, {count:,} blocks", f"{client:.2f} ms", f"{both - client:.2f} ms"]


def run(folder: Path) -> None:
    warnings.simplefilter("ignore")
    parts = os.environ.get("BIGMIX_SCALE_PARTS", "large workers chunks tasks").split()
    if "large" in parts:
        times = ["Read", "Kernel", "EM pass", "Over their sum", "Whole fit", "Score and write"]
        header = ["Work", *times, "Worker's peak", "Health"]
        print_table("A time-chunked grid on two workers of 1 GiB", header, _large_rows(folder))
    if "workers" in parts:
        print_table("One EM pass", ["Work", "One worker", "Two", "Gain", "A partial sum"], _worker_rows(folder))
    if "chunks" in parts:
        header = ["Opened with", "Likelihood", "Read", "Ratio", "Peak"]
        print_table("100,000 chunks of 6 kB, two threads", header, _small_chunks_rows(folder))
    if "tasks" in parts:
        print_table("Serial processor time for a block", ["Work", "Client", "Scheduler"], _task_rows(folder))
