"""A store larger than memory on two small workers, the gain from a second worker, and many small chunks.

`BIGMIX_SCALE_GB` sets the large store's size; by default 30. It and a result must fit on the disk of the
temporary folder.
"""

import os
import pickle
import shutil
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import dask
import numpy as np
import xarray as xr
import zarr
from distributed import Client, LocalCluster

import bigmix as bm
from benchmarks.harness import (
    best_times,
    left_to_right,
    overlapping_mixture,
    peak_mebibytes,
    print_table,
    sticky_hmm,
    store_sample,
    threads,
)

GIGABYTES = float(os.environ.get("BIGMIX_SCALE_GB", 30))
N_CELLS, N_FEATURES, N_CLASSES, CHUNK_STEPS = 500, 16, 8, 1000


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


def _copies(values: np.ndarray, dims: tuple[str, ...], count: int, path: Path, length: int | None = None) -> xr.Dataset:
    """`count` chunks that repeat `values`, in files of their own: simulating each would take longer than the test."""
    length = length or len(values)
    array = zarr.open_group(path, mode="w").create_array(
        "value",
        shape=(count * length, *values.shape[1:]),
        chunks=(length, *values.shape[1:]),
        dtype=values.dtype,
        dimension_names=dims,
    )
    array[: len(values)], distinct = values, len(values) // length
    for i in range(distinct, count):
        shutil.copytree(path / f"value/c/{i % distinct}", path / f"value/c/{i}", copy_function=shutil.copyfile)
    zarr.consolidate_metadata(path)
    return xr.open_zarr(path)


def _health(dask_worker: object) -> tuple[int, float, float]:
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    return (
        os.getpid(),
        peak,
        sum(value for key, value in dask_worker.data.cumulative_metrics.items() if key == ("disk-write", "bytes")),
    )


@contextmanager
def _grid(folder: Path, steps: int, cells: int) -> Iterator[xr.Dataset]:
    """A store of `GIGABYTES`, in chunks of that shape."""
    values = bm.sample(sticky_hmm(N_CLASSES, N_FEATURES), {"time": max(steps, 8), "cell": cells})["value"].astype(
        np.float32
    )
    count = int(np.ceil(GIGABYTES * 1e9 / values[:steps].nbytes / 0.92))  # Zstd saves about 7%.
    assert shutil.disk_usage(folder).free > 1.6 * GIGABYTES * 1e9, "There is not enough free disk."
    yield _copies(values.values, values.dims, count, folder / "large.zarr", steps)
    shutil.rmtree(folder / "large.zarr")


@contextmanager
def _watched(row: list[str]) -> Iterator[None]:
    """A new cluster, whose health is added to the row."""
    with _cluster(2) as client:
        pids = set(client.run(os.getpid).values())
        yield
        pids_now, peaks, spills = zip(*client.run(_health).values(), strict=True)
        row += [f"{max(peaks):.0f} MiB", f"{len(set(pids_now) - pids)} restarts, {sum(spills):.0f} bytes spilled"]


def _em_rows(data: xr.Dataset) -> Iterator[list[str]]:
    """Reading is timed before and after the passes, since the disk's speed drifts."""
    chunk = np.ascontiguousarray(data["value"][:CHUNK_STEPS].values.swapaxes(0, 1))
    models = {
        "mixture, full": overlapping_mixture(N_CLASSES, N_FEATURES),
        "HMM, diag": sticky_hmm(N_CLASSES, N_FEATURES),
    }
    for name, model in models.items():
        health: list[str] = []
        with _watched(health):
            _pass_seconds(model, data.isel(time=slice(8 * CHUNK_STEPS)))  # The workers load their kernels.
            before = _seconds(lambda: _read(data))
            one_pass = _pass_seconds(model, data)
            after = _seconds(lambda: _read(data))
        with threads(1):
            reading = (before + after) / 2
            kernel = _pass_seconds(model, chunk, 4) * data.sizes["time"] / CHUNK_STEPS / 2
        yield [
            name,
            *(f"{each:.0f} s" for each in (reading, kernel, one_pass)),
            f"{one_pass / (reading + kernel):.2f}",
            *health,
        ]


def _scoring_rows(data: xr.Dataset, folder: Path, names: Sequence[str]) -> Iterator[list[str]]:
    mixing, (steps, cells, _) = sticky_hmm(N_CLASSES, N_FEATURES), data["value"].data.chunksize
    models = {
        "mixture": overlapping_mixture(N_CLASSES, N_FEATURES, "diag"),
        "HMM": mixing,
        "left to right": left_to_right(mixing),
    }
    times = []
    for name in names:
        health: list[str] = []

        def write(part: xr.Dataset, model: bm.Mixture | bm.HMM = models[name]) -> None:
            bm.write(bm.score(model, part, outputs=["label", "log_density"]), folder / "scores.zarr")

        with _watched(health):
            start = data.isel(time=slice(4 * steps))
            write(start)
            shutil.rmtree(folder / "scores.zarr")
            times.append(_seconds(lambda: write(data)))
            stored = xr.open_zarr(folder / "scores.zarr")["log_density"][: 4 * steps].sum()
            np.testing.assert_allclose(stored, bm.log_likelihood(models[name], start), rtol=1e-10)
        shutil.rmtree(folder / "scores.zarr")
        yield [f"{steps:,} x {cells:,}", name, f"{times[-1]:.0f} s", f"{times[-1] / times[0]:.2f}", *health]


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
    _copies(bm.sample(model, 200)["value"].values, ("row", "feature"), 100_000, path)
    array = zarr.open_array(path / "value")
    bm.save(model, folder / "model.nc")

    def read_by_zarr() -> None:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda i: array[i : i + rows_at_once].size, range(0, array.shape[0], rows_at_once)))

    with threads(2):
        ours, reading = best_times(lambda: bm.log_likelihood(model, xr.open_zarr(path)), read_by_zarr, rounds=2)
    peak = peak_mebibytes(f"bm.log_likelihood(bm.load({str(folder / 'model.nc')!r}), xr.open_zarr({str(path)!r}))")
    yield [f"{ours:.0f} s", f"{reading:.0f} s", f"{ours / reading:.2f}", f"{peak:.0f} MiB"]


def _task_rows(folder: Path) -> Iterator[list[str]]:
    """The client and the scheduler share this process, so its processor time is the serial part of a pass."""
    chunk = bm.sample(sticky_hmm(4, 4), {"time": 1000, "cell": 4})["value"].compute()
    for count in (500, 2000):
        data = _copies(chunk.values, chunk.dims, count, folder / "tasks.zarr")
        # The block sizes at which each chunk is one block.
        for model, size in ((overlapping_mixture(4, 4), 1.5 * chunk.nbytes), (sticky_hmm(4, 4), 1.5 * chunk.nbytes)):
            with _cluster(2), dask.config.set({"bigmix.block-size": size}):
                _pass_seconds(model, data.isel(time=slice(8000)))
                clocks = _clocks_by_pass(model, data, 2, lambda: (time.process_time(), time.thread_time()))
                both, client = np.diff(clocks, axis=0)[-1] / count * 1000
                yield [f"{model.kind}, {count:,} blocks", f"{client:.2f} ms", f"{both - client:.2f} ms"]


def run(folder: Path) -> None:
    warnings.simplefilter("ignore")
    parts = os.environ.get("BIGMIX_SCALE_PARTS", "large steps workers chunks tasks").split()
    health, title = ["Worker's peak", "Health"], "Labels and log-densities to Zarr, on two workers of 1 GiB"
    of_scoring = ["Steps x cells of a chunk", "Model, diag", "Time", "Over the mixture's", *health]
    if "large" in parts:
        with _grid(folder, CHUNK_STEPS, N_CELLS) as data:
            header = ["Model", "Read", "Kernel", "EM pass", "Over their sum", *health]
            print_table(f"EM on a grid of {GIGABYTES:g} GB, on two workers of 1 GiB", header, _em_rows(data))
            print_table(title, of_scoring, _scoring_rows(data, folder, ["mixture", "HMM", "left to right"]))
    if "steps" in parts:
        with _grid(folder, 1, CHUNK_STEPS * N_CELLS) as data:
            print_table(title, of_scoring, _scoring_rows(data, folder, ["mixture", "HMM"]))
    if "workers" in parts:
        print_table("One EM pass", ["Work", "One worker", "Two", "Gain", "A partial sum"], _worker_rows(folder))
    if "chunks" in parts:
        header = ["Opening and the likelihood", "Zarr, 1,000 chunks a call", "Ratio", "Peak"]
        print_table("100,000 chunks of 6 kB, two threads", header, _small_chunks_rows(folder))
    if "tasks" in parts:
        print_table("Serial processor time for a block", ["Work", "Client", "Scheduler"], _task_rows(folder))
