"""Timing, peak memory and tables."""

import re
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import dask
import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import bigmix as bm


def best_times(*contenders: Callable[[], object], rounds: int = 3) -> list[float]:
    """Each one's best time. They take turns, so that a busy spell hits all alike."""
    best = [np.inf] * len(contenders)
    for _ in range(rounds):
        for i, contender in enumerate(contenders):
            start = time.perf_counter()
            contender()
            best[i] = min(best[i], time.perf_counter() - start)
    return best


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Dask gets `count` threads, and BLAS none of its own."""
    with threadpool_limits(1), dask.config.set(scheduler="threads", num_workers=count), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@cache
def product_rate() -> float:
    """Multiply-adds a second of BLAS on this core."""
    matrix = np.random.default_rng(0).random((1000, 1000))
    with threads(1):
        return 1e9 / best_times(lambda: matrix @ matrix, rounds=8)[0]


def describe_blas() -> str:
    """`OPENBLAS_CORETYPE` can hold BLAS to narrow vectors, which slows the peers and so flatters every ratio."""
    kernels = {
        each.get("architecture", each["internal_api"]) for each in threadpool_info() if each["user_api"] == "blas"
    }
    return f"BLAS uses its {', '.join(sorted(kernels))} kernels: {product_rate() / 1e9:.0f}G multiply-adds a second."


def peak_mebibytes(code: str) -> float:
    """The peak resident memory of a new process that runs `code` on two threads. Linux only."""
    program = (
        "import dask, numpy as np, xarray as xr, bigmix as bm; dask.config.set(num_workers=2)\n"
        f"{code}\nprint(open('/proc/self/status').read())"
    )
    status = subprocess.run([sys.executable, "-c", program], check=True, stdout=subprocess.PIPE, text=True).stdout
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def overlapping_gaussian(k: int, d: int, covariance_type: str, seed: int = 0) -> bm.Gaussian:
    """Means about three standard deviations apart, so that every component has a share in every row."""
    means = np.random.default_rng(seed).normal(size=(k, d)) * 2 / np.sqrt(d)
    covariances = np.tile(np.eye(d), (k, 1, 1)) if covariance_type == "full" else np.ones((k, d))
    return bm.Gaussian(means, covariances, covariance_type)


def overlapping_mixture(k: int, d: int, covariance_type: str = "full") -> bm.Mixture:
    return bm.Mixture(np.full(k, 1 / k), overlapping_gaussian(k, d, covariance_type))


def sticky_hmm(k: int, d: int) -> bm.HMM:
    transition = np.where(np.eye(k), 0.9, 0.1 / (k - 1))
    return bm.HMM(np.full(k, 1 / k), transition, overlapping_gaussian(k, d, "diag"))


def left_to_right(model: bm.HMM) -> bm.HMM:
    """A chain that never forgets its start, with the same emission."""
    onward = np.eye(model.n_states) * 0.9 + np.eye(model.n_states, k=1) * 0.1
    return bm.HMM(np.eye(model.n_states)[0], onward / onward.sum(axis=1, keepdims=True), model.emission)


def store_sample(model: bm.Mixture | bm.HMM, size: dict[str, int], chunks: dict[str, int], path: Path) -> Path:
    """Simulated float32 data in a plain Zarr store, with xarray's default codecs."""
    data = bm.sample(model, size, chunks=chunks).drop_vars("true_label").astype(np.float32)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        data.to_zarr(path, mode="w")
    return path


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
