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
from contextlib import contextmanager
from pathlib import Path

import dask
import numpy as np
import xarray as xr
import zarr
from distributed import Client, LocalCluster

import bigmix as bm
from benchmarks.harness import overlapping_mixture, peak_mebibytes, print_table, race, sticky_hmm, store_sample, threads

GIGABYTES = float(os.environ.get("BIGMIX_SCALE_GB", 30))
N_CELLS, N_FEATURES, CHUNK_STEPS = 500, 16, 1000


@contextmanager
def _cluster(n_workers: int) -> Iterator[Client]:
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": "1GiB"}
    with LocalCluster(n_workers=n_workers, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def _seconds(call: Callable[[], object]) -> float:
    return race(call, rounds=1)[0]


def _pass_seconds(model: bm.Mixture | bm.HMM, data: object, n_passes: int = 1) -> float:
    """The best of some passes that learn, without the last one, which only scores."""
    times = [time.perf_counter()]

    def note(_: bm.Fit) -> None:
        times.append(time.perf_counter())
        if len(times) > n_passes:
            raise StopIteration

    try:
        bm.refine(model, data, tol=0, callback=note)
    except StopIteration:
        return float(np.diff(times).min())
    raise AssertionError("The fit ended early.")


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


def _large_rows(folder: Path) -> Iterator[list[str]]:
    models = {"mixture, K=8": overlapping_mixture(8, N_FEATURES), "HMM, K=4": sticky_hmm(4, N_FEATURES)}
    chunk = bm.sample(models["HMM, K=4"], {"time": CHUNK_STEPS, "cell": N_CELLS})["value"].astype(np.float32).load()
    count = int(np.ceil(GIGABYTES * 1e9 / chunk.nbytes / 0.92))  # Zstd saves about 7%.
    assert shutil.disk_usage(folder).free > 1.4 * count * chunk.nbytes, "There is not enough free disk."
    data = _copies(chunk.values, chunk.dims, count, folder / "large.zarr")
    stored = sum(file.stat().st_size for file in (folder / "large.zarr").rglob("*") if file.is_file())
    with threads(1):
        kernels = {
            name: _pass_seconds(model, np.ascontiguousarray(chunk.values.swapaxes(0, 1)), 4) * count / 2
            for name, model in models.items()
        }
    with _cluster(2) as client:
        before = client.run(_health)
        for model in models.values():
            _pass_seconds(model, data.isel(time=slice(8 * CHUNK_STEPS)))
        reading = _seconds(lambda: _read(data))
        for name, model in models.items():
            seconds = _pass_seconds(model, data)
            scores = bm.score(model, data, outputs=["label", "log_density"])
            writing = _seconds(lambda scores=scores: bm.write(scores, folder / "scores.zarr"))
            shutil.rmtree(folder / "scores.zarr")
            after = client.run(_health)
            restarts = len({pid for pid, _, _ in after.values()} - {pid for pid, _, _ in before.values()})
            yield [
                f"{name}, {stored / 1e9:.1f} GB stored",
                *(f"{each:.0f} s" for each in (reading, kernels[name], seconds)),
                f"{seconds / (reading + kernels[name]):.2f}",
                f"{writing:.0f} s",
                f"{max(peak for _, peak, _ in after.values()):.0f} MiB",
                f"{restarts} restarts, {sum(spilled for _, _, spilled in after.values()):.0f} bytes spilled",
            ]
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
    seconds: dict[str, list[float]] = {name: [] for name in works}
    for n_workers in (1, 2):
        with _cluster(n_workers):
            for name, (model, _, _) in works.items():
                seconds[name].append(_pass_seconds(model, stores[name], 3))
    for name, (one, two) in seconds.items():
        size = len(pickle.dumps(works[name][0].empty_totals(True)))
        yield [name, f"{one:.2f} s", f"{two:.2f} s", f"{one / two:.2f}x", f"{size:,} bytes"]


def _small_chunks_row(folder: Path) -> list[str]:
    model = overlapping_mixture(4, 4)
    data = _copies(bm.sample(model, 200)["value"].values, ("row", "feature"), 100_000, folder / "small.zarr")
    bm.save(model, folder / "model.nc")
    code = f"bm.log_likelihood(bm.load({str(folder / 'model.nc')!r}), xr.open_zarr({str(folder / 'small.zarr')!r}))"
    start = time.perf_counter()
    peak, ours = peak_mebibytes(code), time.perf_counter() - start
    with dask.config.set(num_workers=2):
        reading = _seconds(lambda: data["value"].sum(skipna=False).compute())
    return [f"{ours:.0f} s", f"{reading:.0f} s", f"{ours / reading:.2f}", f"{peak:.0f} MiB"]


def run(folder: Path) -> None:
    warnings.simplefilter("ignore")
    parts = os.environ.get("BIGMIX_SCALE_PARTS", "large workers chunks").split()
    if "large" in parts:
        header = ["Work", "Read", "Kernel", "EM pass", "Over their sum", "Score and write", "Worker's peak", "Health"]
        print_table("A time-chunked grid on two workers of 1 GiB", header, _large_rows(folder))
    if "workers" in parts:
        print_table("One EM pass", ["Work", "One worker", "Two", "Gain", "A partial sum"], _worker_rows(folder))
    if "chunks" in parts:
        print_table(
            "100,000 chunks of 6 kB, two threads", ["Likelihood", "Read", "Ratio", "Peak"], [_small_chunks_row(folder)]
        )
