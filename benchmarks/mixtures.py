"""Mixtures against scikit-learn, through the public functions."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from sklearn.mixture import GaussianMixture

import bigmix as bm
from benchmarks.harness import best_times, overlapping_mixture, print_table, product_rate, store_sample, threads

STEPS = 5
WORKLOADS = [
    ("full", 4, 8, 400_000),
    ("full", 16, 16, 100_000),
    ("full", 64, 16, 30_000),
    ("diag", 32, 64, 100_000),
    ("full", 5, 7, 400_000),
    ("full", 17, 15, 100_000),
    ("diag", 31, 63, 100_000),
    ("full", 256, 8, 6_000),
    ("full", 8, 512, 8_000),
]


def _peer(model: bm.Mixture, max_iter: int) -> GaussianMixture:
    """The covariances are identities, so they serve as precisions."""
    emission = model.emission
    return GaussianMixture(
        model.n_components,
        covariance_type=emission.covariance_type,
        tol=0,
        max_iter=max_iter,
        weights_init=model.weights,
        means_init=emission.means,
        precisions_init=emission.covariances,
    )


def _em_row(covariance_type: str, d: int, k: int, n: int) -> list[str]:
    model = overlapping_mixture(k, d, covariance_type)
    x = bm.sample(model, n)["value"].values
    with threads(1):
        ours, peer = best_times(
            lambda: bm.refine(model, x, max_iter=STEPS, tol=0, reg_covar=1e-6), lambda: _peer(model, STEPS).fit(x)
        )
    # For each row and component: a triangular solve and second moments, or five operations on each feature.
    solve, moments = (d * (d + 1) / 2, d * (d + 1) / 2) if covariance_type == "full" else (2 * d, 3 * d)
    share = n * k * ((STEPS + 1) * solve + STEPS * moments) / ours / product_rate()
    return [
        f"EM, {covariance_type}, D={d}, K={k}, {n:,} rows",
        f"{ours:.3f} s",
        f"{peer:.2f} s",
        f"{peer / ours:.1f}x",
        f"{share:.0%}",
    ]


def _scoring_row(folder: Path) -> list[str]:
    model = overlapping_mixture(8, 8)
    path = store_sample(model, {"row": 8_000_000}, {"row": 1_000_000}, folder / "rows.zarr")
    with threads(1):
        estimator = _peer(model, 1).fit(bm.sample(model, 10_000)["value"].values)

    def peer_block(block: np.ndarray) -> np.ndarray:
        block = block.astype(np.float64)
        return np.column_stack([estimator.score_samples(block), estimator.predict_proba(block)])

    def with_peer() -> None:
        both = xr.open_zarr(path)["value"].data.map_blocks(peer_block, chunks=(1_000_000, 9), dtype=float)
        results = {
            "log_density": ("row", both[:, 0]),
            "responsibility": (("row", "component"), both[:, 1:]),
            "label": ("row", both[:, 1:].argmax(axis=1).astype(np.int32)),
        }
        xr.Dataset(results).to_zarr(folder / "peer.zarr", mode="w")

    def with_bigmix() -> None:
        shutil.rmtree(folder / "ours.zarr", ignore_errors=True)
        bm.write(bm.score(model, xr.open_zarr(path)), folder / "ours.zarr")

    with threads(2):
        ours, peer = best_times(with_bigmix, with_peer)
    return [
        "score 8M float32 rows, D=8, K=8, Zarr to Zarr, two cores",
        f"{ours:.3f} s",
        f"{peer:.2f} s",
        f"{peer / ours:.1f}x",
        "",
    ]


def _start_up_row(folder: Path) -> list[str]:
    model = overlapping_mixture(3, 2)
    bm.save(model, folder / "model.nc")
    path = store_sample(model, {"row": 1000}, {}, folder / "small.zarr")

    def python(*arguments: object) -> None:
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)

    def score() -> None:
        shutil.rmtree(folder / "small-scores.zarr", ignore_errors=True)
        python("-m", "bigmix", "score", folder / "model.nc", path, "-o", folder / "small-scores.zarr")

    ours, imports = best_times(
        score, lambda: python("-c", "import dask.array, distributed, xarray, zarr, scipy, numba")
    )
    return [
        "`bigmix score` of 1,000 rows, against importing the dependencies",
        f"{ours:.2f} s",
        f"{imports:.2f} s",
        f"{ours / imports:.2f} times as long",
        "",
    ]


def _rows(folder: Path) -> Iterator[list[str]]:
    yield from (_em_row(*workload) for workload in WORKLOADS)
    yield _scoring_row(folder)
    yield _start_up_row(folder)


def run(folder: Path) -> None:
    print_table(
        f"Mixtures (EM: {STEPS} steps, one core)",
        ["Work", "bigmix", "Peer", "Speed-up", "Share of the matrix-product rate"],
        _rows(folder),
    )
