"""A model for each group: against a loop over the peers, against each group's own fit, and a million cells."""

import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import dask.array as da
import numpy as np
import xarray as xr
from hmmlearn.hmm import GaussianHMM
from sklearn.mixture import GaussianMixture

import bigmix as bm
from benchmarks.harness import best_times, print_table, threads

N_GROUPS, N_ROWS, N_TIMED, N_ALONE = 10_000, 500, 100, 200
CASES = list(product(("mixture", "hmm"), (1, 3), (2, 3)))
FITS = {"mixture": bm.fit_mixture, "hmm": bm.fit_hmm}


def simulated(kind: str, n: int, d: int, k: int, n_rows: int = N_ROWS, seed: int = 0) -> xr.DataArray:
    """Each group has its own weights and widths, and neighbouring means 2.5 to 5 apart."""
    rng = np.random.default_rng(seed)
    moves = rng.normal(size=(n, k, d))
    moves = np.abs(moves) / np.linalg.norm(moves, axis=2, keepdims=True) * rng.uniform(2.5, 5, (n, k, 1))
    means, widths = moves.cumsum(axis=1) + rng.normal(0, 10, (n, 1, d)), rng.uniform(0.6, 1.2, (n, k, d))
    labels = (rng.random((n, n_rows, 1)) > rng.dirichlet(np.full(k, 8), n).cumsum(axis=1)[:, None, :-1]).sum(axis=2)
    if kind == "hmm":
        draws = np.maximum.accumulate(np.where(rng.random((n, n_rows)) < 0.15, np.arange(n_rows), 0), axis=1)
        labels = np.take_along_axis(labels, draws, 1)
    own = np.arange(n)[:, None], labels
    return xr.DataArray(means[own] + widths[own] * rng.normal(size=(n, n_rows, d)), dims=("cell", "time", "feature"))


def _peer(kind: str, k: int, x: np.ndarray) -> float:
    if kind == "mixture":
        return GaussianMixture(k, n_init=3, random_state=0).fit(x).score(x) * len(x)
    return max(GaussianHMM(k, "full", random_state=seed, implementation="scaling").fit(x).score(x) for seed in range(3))


def _speed_rows() -> Iterator[list[str]]:
    for kind, d, k in CASES:
        data, found = simulated(kind, N_GROUPS, d, k), {}
        FITS[kind](data[:2], k, by="cell")
        ours, theirs = best_times(
            lambda a=(kind, data, k), found=found: found.update(
                ours=FITS[a[0]](*a[1:], by="cell").log_likelihood.values
            ),
            lambda a=(kind, k), x=data.values, found=found: found.update(
                theirs=[_peer(*a, each) for each in x[:N_TIMED]]
            ),
            rounds=2,
        )
        alone = np.array([FITS[kind](each, k).log_likelihood for each in data.values[:N_ALONE]])
        yield [
            f"{kind}, D={d}, K={k}",
            f"{ours:.1f} s",
            f"{theirs * N_GROUPS / N_TIMED / ours:.0f}x",
            f"{np.mean(found['ours'][:N_TIMED] - found['theirs']):+.2f}",
            f"{np.mean(found['ours'][:N_ALONE] > alone - 0.05):.1%}",
        ]


def _million_rows(folder: Path) -> Iterator[list[str]]:
    rng, shape = da.random.default_rng(0), (365, 1000, 1000)
    phases = np.random.default_rng(0).uniform(0, 7, shape[1:]).astype(np.float32)
    is_high = da.sin(da.arange(365, chunks=1, dtype=np.float32)[:, None, None] / 5 + phases) > 0
    values = rng.standard_normal(shape, chunks=(1, -1, -1)) + 4 * is_high
    with threads(2):
        xr.Dataset({"x": (("time", "lat", "lon"), values.astype(np.float32))}).to_zarr(folder / "cells.zarr")
    # Not getrusage, whose peak a child inherits.
    peak = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1]))"
    for kind in FITS:
        for line in (
            f"fit {kind} cells.zarr -k 2 --by lat,lon -o {kind}.nc",
            f"score {kind}.nc cells.zarr -o {kind}.zarr",
        ):
            program, start = f"{peak}; from bigmix.cli.main import main; main()", time.perf_counter()
            arguments = [sys.executable, "-c", program, *line.split(), "--workers", "2", "--memory-limit", "1GiB"]
            done = subprocess.run(arguments, cwd=folder, capture_output=True, text=True, check=True)
            figures = (
                f"{time.perf_counter() - start:.0f} s",
                f"{int(done.stdout.split(' kB')[0].split()[-1]) / 1024:,.0f} MiB",
            )
            yield [f"{line.split()[0]}, {kind}", *figures, str(done.stderr.count("Restarting worker"))]


def run(folder: Path) -> None:
    with threads(1):
        header = ["Model", "Time", "Speed-up", "Mean nats above the peer", "Within 0.05 of the group's own fit"]
        print_table(f"{N_GROUPS:,} groups of {N_ROWS} rows, on one core", header, _speed_rows())
    header = ["Work", "Time", "The client's peak", "Restarts"]
    print_table(
        "A million cells of 365 steps, a step to a chunk, on two workers of 1 GiB", header, _million_rows(folder)
    )
