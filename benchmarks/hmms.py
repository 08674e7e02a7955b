"""HMMs against hmmlearn, through the public functions; and dynamax, if it is installed."""

import importlib.util
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import dask
import numpy as np
import xarray as xr
from hmmlearn.hmm import GaussianHMM

import bigmix as bm
from benchmarks.harness import best_times, left_to_right, print_table, product_rate, sticky_hmm, threads

STEPS = 5
LENGTH = 500
WORKLOADS = [(4, 4, 2000), (8, 16, 400), (8, 64, 100)]


def _peer(model: bm.HMM, implementation: str) -> GaussianHMM:
    peer = GaussianHMM(model.n_states, "diag", n_iter=STEPS, tol=-np.inf, init_params="", implementation=implementation)
    peer.n_features, peer.startprob_, peer.transmat_ = model.emission.n_features, model.initial, model.transition
    peer.means_, peer.covars_ = model.emission.means, model.emission.covariances
    return peer


def _baum_welch(model: bm.HMM, data: object, **layout: str) -> Callable[[], object]:
    return lambda: bm.refine(model, data, max_iter=STEPS, tol=0, **layout)


def _dynamax_seconds(model: bm.HMM, x: np.ndarray) -> list[float]:
    """Its compiled E-steps, likelihood and Viterbi, pinned to one core. The M-step is left out."""
    if not importlib.util.find_spec("dynamax"):
        return [np.nan] * 3
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})  # Its threads start now, and keep this mask.
    import jax

    jax.config.update("jax_enable_x64", True)
    from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode, hmm_smoother

    def compiled(recursion: Callable[..., object], repeats: int) -> Callable[[], object]:
        def one(sequence: jax.Array) -> object:
            logs = jax.scipy.stats.norm.logpdf(sequence[:, None], model.emission.means).sum(axis=2)
            return recursion(jax.numpy.asarray(model.initial), jax.numpy.asarray(model.transition), logs)

        run = jax.jit(jax.vmap(one))
        return lambda: [jax.block_until_ready(run(x)) for _ in range(repeats)]

    calls = compiled(hmm_smoother, STEPS), compiled(hmm_filter, 1), compiled(hmm_posterior_mode, 1)
    seconds = best_times(*calls, rounds=2)
    os.sched_setaffinity(0, cores)
    return seconds


def _against_peers(d: int, k: int, n_sequences: int, length: int) -> Iterator[list[str]]:
    model = sticky_hmm(k, d)
    x = bm.sample(model, {"sequence": n_sequences, "time": length})["value"].values
    flat = x.reshape(-1, d), [length] * n_sequences
    # For each step and state: the density and a move; to learn, also the move back, its count and the moments.
    forward, learning = 2 * d + k, 3 * d + 2 * k
    works = {
        "Baum-Welch": (_baum_welch(model, x), "fit", (STEPS + 1) * forward + STEPS * learning),
        "likelihood": (lambda: bm.log_likelihood(model, x), "score", forward),
        "Viterbi": (lambda: bm.score(model, x, outputs="label").label.values, "decode", forward),
    }
    for (name, (call, method, operations)), dynamax in zip(works.items(), _dynamax_seconds(model, x), strict=True):
        ours, scaling = best_times(call, lambda method=method: getattr(_peer(model, "scaling"), method)(*flat))
        (log,) = best_times(lambda method=method: getattr(_peer(model, "log"), method)(*flat), rounds=1)
        ratios = ["" if np.isnan(seconds) else f"{seconds / ours:.1f}x" for seconds in (scaling, log, dynamax)]
        share = n_sequences * length * k * operations / ours / product_rate()
        yield [f"{name}, D={d}, K={k}, {n_sequences:,} x {length:,} steps", f"{ours:.3f} s", *ratios, f"{share:.0%}"]


def _hard_cases(d: int, k: int, n_sequences: int, folder: Path) -> list[str]:
    model, rng = sticky_hmm(k, d), np.random.default_rng(0)
    x = bm.sample(model, {"sequence": 4 * n_sequences, "time": LENGTH})["value"].values
    ids = np.sort(rng.zipf(1.2, x.size // d) % len(x))
    ragged = xr.Dataset({"x": (("row", "feature"), x.reshape(-1, d)), "id": ("row", ids)})
    gappy = np.where(rng.random((*x.shape[:2], 1)) < 0.1, np.nan, x)
    plain, *others = best_times(
        _baum_welch(model, x),
        _baum_welch(model, ragged, sequence="id"),
        _baum_welch(model, gappy),
        _baum_welch(left_to_right(model), x),
    )
    grid = xr.Dataset({"x": (("time", "cell", "feature"), x.transpose(1, 0, 2))})
    grid.chunk(cell=len(x) // 10).to_zarr(folder / "whole.zarr", mode="w")
    grid.chunk(time=LENGTH // 10).to_zarr(folder / "cut.zarr", mode="w")
    with dask.config.set({"bigmix.block-size": x.nbytes // 4}):  # So that sequences do cross blocks.
        whole, cut = best_times(
            *(_baum_welch(model, xr.open_zarr(folder / name)) for name in ("whole.zarr", "cut.zarr"))
        )
    return [f"D={d}, K={k}", *(f"{seconds / plain:.2f}" for seconds in others), f"{cut / whole:.2f}"]


def run(folder: Path) -> None:
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    with threads(1):
        workloads = [*((*each, LENGTH) for each in WORKLOADS), (4, 4, 1, 3_000_000)]
        print_table(
            f"HMMs (diagonal Gaussian, one core, {STEPS} steps of Baum-Welch)",
            ["Work", "bigmix", "hmmlearn, scaling", "hmmlearn, log", "dynamax", "Share of the matrix-product rate"],
            (row for workload in workloads for row in _against_peers(*workload)),
        )
        print_table(
            "Baum-Welch's time, over that of the plain case",
            ["Model", "Ragged", "A tenth missing", "Left to right", "Chunked along time"],
            (_hard_cases(*workload, folder) for workload in WORKLOADS),
        )
