"""Whole fits of data in memory, beside the peers with their own defaults."""

import logging
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from hmmlearn.hmm import GaussianHMM
from sklearn.mixture import GaussianMixture

import bigmix as bm
from benchmarks.harness import print_table, threads


class Problem(NamedTuple):
    kind: str
    n: int
    d: int
    k: int
    covariance_type: str
    distance: float
    """Typical, between two means, in standard deviations."""

    def data(self, seed: int = 0) -> np.ndarray:
        rng, (k, d) = np.random.default_rng(seed), (self.k, self.d)
        means, weights = rng.normal(size=(k, d)) * self.distance / np.sqrt(2 * d), rng.dirichlet(np.full(k, 8.0))
        roots = (np.eye(d) + rng.normal(size=(k, d, d)) * 0.3 / np.sqrt(d)) * rng.uniform(0.7, 1.3, (k, 1, 1))
        covariances = roots @ roots.mT if self.covariance_type == "full" else (roots**2).sum(axis=2)
        emission = bm.Gaussian(means, covariances, self.covariance_type)
        chain = bm.HMM(weights, 0.9 * np.eye(k) + 0.1 * weights, emission)
        return bm.sample(chain if self.kind == "hmm" else bm.Mixture(weights, emission), self.n, seed=seed)[
            "value"
        ].values

    def ours(self, x: np.ndarray, n_init: int | None) -> bm.Fit:
        fit = bm.fit_hmm if self.kind == "hmm" else bm.fit_mixture
        return fit(x, self.k, covariance_type=self.covariance_type, n_init=n_init)

    def peers(self, x: np.ndarray, n_init: int) -> list[Any]:
        if self.kind == "hmm":
            return [GaussianHMM(self.k, self.covariance_type, random_state=i).fit(x) for i in range(n_init)]
        return [GaussianMixture(self.k, covariance_type=self.covariance_type, n_init=n_init, random_state=0).fit(x)]

    def peers_total(self, peers: list[Any], x: np.ndarray) -> float:
        return max(peer.score(x) for peer in peers) * (1 if self.kind == "hmm" else len(x))


PROBLEMS = [
    Problem("mixture", 200, 1, 2, "full", 6),
    Problem("mixture", 400, 2, 3, "full", 4),
    Problem("mixture", 2000, 4, 8, "full", 12),
    Problem("mixture", 2000, 4, 8, "full", 4),
    Problem("mixture", 2000, 16, 4, "diag", 6),
    Problem("mixture", 5000, 2, 64, "diag", 40),
    Problem("mixture", 9000, 96, 8, "full", 20),
    Problem("mixture", 20_000, 8, 16, "full", 8),
    Problem("mixture", 30_000, 128, 64, "diag", 20),
    Problem("mixture", 50_000, 1, 2, "full", 6),
    Problem("mixture", 200_000, 4, 6, "full", 4),
    Problem("mixture", 200_000, 32, 16, "diag", 12),
    Problem("hmm", 200, 1, 2, "diag", 6),
    Problem("hmm", 2000, 4, 4, "diag", 4),
    Problem("hmm", 5000, 128, 4, "diag", 10),
    Problem("hmm", 10_000, 8, 64, "diag", 12),
    Problem("hmm", 20_000, 8, 8, "full", 6),
    Problem("hmm", 200_000, 2, 3, "full", 4),
]


def _timed(call: Callable[[], Any], fewest: int = 1) -> tuple[float, Any]:
    """The best of up to five calls, in at most about a second, and the result."""
    times: list[float] = []
    while len(times) < fewest or (len(times) < 5 and sum(times) < 1):
        start, result = time.perf_counter(), call()
        times.append(time.perf_counter() - start)
    return min(times), result


def _cells(problem: Problem, x: np.ndarray, n_init: int | None, least: float) -> Iterator[str]:
    own, fit = _timed(lambda: problem.ours(x, n_init), 2)  # The first may compile.
    other, peers = _timed(lambda: problem.peers(x, n_init or 10))
    yield f"{own * 1000:,.0f} ms{'' if own <= max(other / 3, least) else ' (slow)'}"
    yield f"{other * 1000:,.0f} ms"
    yield f"{fit.log_likelihood - problem.peers_total(peers, x):+,.2f}"


def row(problem: Problem) -> list[str]:
    x = problem.data()
    kind, n, d, k, covariance_type, distance = problem
    title = f"{kind} {n:,} x {d}, K={k}, {covariance_type}, {distance:g} apart"
    return [title, *_cells(problem, x, None, 0.05), *_cells(problem, x, 1, 0.02)]


def run(folder: Path) -> None:
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    header = ["Problem", "Default", "Peer, ten starts", "Nats above", "n_init=1", "Peer, one start", "Nats above"]
    with threads(1):
        print_table("Whole fits, on one core", header, map(row, PROBLEMS))
