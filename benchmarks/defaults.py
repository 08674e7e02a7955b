"""How good a default fit is: on public data over 20 seeds, and on large simulated problems."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from hmmlearn.hmm import GaussianHMM
from sklearn.mixture import GaussianMixture

import bigmix as bm
from benchmarks.harness import print_table, threads
from tests.real_cases import FURTHER_CASES, HMM_CASES, MIXTURE_CASES, further_fit, read

N_ROWS = 2_000_000
KINDS = ("overlapping", "unbalanced", "sorted", "distant", "badly scaled")
# Five starts of the peers on every problem take long, so they run on the first of each kind.
N_WITH_PEERS = int(os.environ.get("BIGMIX_PEER_PROBLEMS", len(KINDS)))


def _real_cases(folder: Path) -> Iterator[tuple[str, Callable[..., bm.Fit], float]]:
    """Yield the name of each case, a fit that takes a seed and a prior, and the best value that is known."""
    for fit, cases in ((bm.fit_mixture, MIXTURE_CASES), (bm.fit_hmm, HMM_CASES)):
        for name, (file, k, options, best) in cases.items():
            yield name, partial(fit, read(folder / file), k, **options), best
    for name, (*_, best) in FURTHER_CASES.items():
        yield name, lambda name=name, **keywords: further_fit(folder, name, **keywords)[0], best


def real_rows(folder: Path, n_seeds: int = 20) -> Iterator[list[str]]:
    """Compare plain fits with the best known values, and say how far the default falls short of those."""
    for name, fit, best in _real_cases(folder):
        plain = [fit(seed=seed, prior=None) for seed in range(n_seeds)]
        n_good = sum(each.log_likelihood > best - 0.01 and not each.warnings for each in plain)
        worst = min(each.log_likelihood for each in plain) - best

        # Most of an HMM's cost is that of its start, which the default does not take from one sequence.
        n_default = n_seeds if plain[0].model.kind == "mixture" else min(n_seeds, 3)
        start = time.perf_counter()
        cost = max(best - fit(seed=seed, prior="weak").log_likelihood for seed in range(n_default))
        seconds = (time.perf_counter() - start) / n_default
        yield [name, plain[0].model.kind, f"{n_good} of {n_seeds}", f"{worst:+.4f}", f"{cost:.3f}", f"{seconds:.2f} s"]


def problem(number: int, is_chain: bool) -> tuple[str, bm.Mixture | bm.HMM, np.ndarray]:
    rng, kind = np.random.default_rng([number, is_chain]), KINDS[number % len(KINDS)]
    k, d = int(rng.integers(3, 6 if is_chain else 9)), int(rng.integers(2, 7))
    means = rng.normal(size=(k, d)) * (2.2 if kind == "overlapping" else 5) / np.sqrt(d)
    roots = (np.eye(d) + rng.normal(size=(k, d, d)) * 0.4 / np.sqrt(d)) * rng.uniform(0.7, 1.3, (k, 1, 1))
    weights = np.geomspace(1, 0.01, k) if kind == "unbalanced" else rng.dirichlet(np.full(k, 8.0))
    if kind == "distant":
        means[-1] *= 40 / np.linalg.norm(means[-1])
        weights[-1] = weights[:-1].sum() / 19_999
    scales = 10.0 ** rng.uniform(-5, 5, d) if kind == "badly scaled" else np.ones(d)
    roots, weights = roots * scales[:, None], weights / weights.sum()
    emission = bm.Gaussian(means * scales, roots @ roots.swapaxes(1, 2))
    model: bm.Mixture | bm.HMM = bm.Mixture(weights, emission)
    if is_chain:
        stay = 0.99999 if kind == "sorted" else rng.uniform(0.6, 0.95)
        model = bm.HMM(weights, stay * np.eye(k) + (1 - stay) * weights, emission)
    data = bm.sample(model, {"sequence": 100, "time": N_ROWS // 100} if is_chain else N_ROWS, seed=number).compute()
    x = data["value"].values
    return (
        f"{kind}, D={d}, K={k}",
        model,
        x[np.argsort(data.true_label.values)] if kind == "sorted" and not is_chain else x,
    )


def _peer_total(model: bm.Mixture | bm.HMM, x: np.ndarray) -> float:
    if isinstance(model, bm.Mixture):
        return GaussianMixture(model.n_components, n_init=5, random_state=0).fit(x).score(x) * len(x)
    flat = x.reshape(-1, x.shape[-1]), [x.shape[1]] * len(x)
    totals = [-np.inf]
    for seed in range(5):
        try:
            totals.append(
                GaussianHMM(model.n_states, "full", random_state=seed, implementation="scaling").fit(*flat).score(*flat)
            )
        except ValueError:  # It underflowed.
            continue
    return max(totals)


def _simulated_rows(count: int, is_chain: bool) -> Iterator[list[str]]:
    passes, n_good = [], 0
    for number in range(count):
        title, model, x = problem(number, is_chain)
        start = time.perf_counter()
        fit = (bm.fit_hmm if is_chain else bm.fit_mixture)(x, model.n_components)
        seconds, truth = time.perf_counter() - start, bm.refine(model, x, tol=1e-8).log_likelihood
        peer = ["", ""]
        if number < N_WITH_PEERS:
            start = time.perf_counter()
            peer = [f"{(_peer_total(model, x) - truth) / N_ROWS:+.1e}", f"{time.perf_counter() - start:.0f} s"]
        passes.append(fit.n_passes)
        n_good += (fit.log_likelihood - truth) / N_ROWS > -1e-5
        yield [title, f"{(fit.log_likelihood - truth) / N_ROWS:+.1e}", str(fit.n_passes), f"{seconds:.1f} s", *peer]
    yield ["all", f"{n_good} of {count} within 1e-5", f"median {np.median(passes):g}, most {max(passes)}", "", "", ""]


def _close_rows(seeds: range = range(1000, 1030)) -> Iterator[list[str]]:
    """The search is never tuned on these seeds."""
    n_good = 0
    for seed in seeds:
        means = np.random.default_rng(seed).normal(0, 1.5, (6, 4))
        truth = bm.Mixture(np.full(6, 1 / 6), bm.Gaussian(means, np.tile(np.eye(4), (6, 1, 1))))
        x = bm.sample(truth, 2_000_000, seed=seed)["value"].values
        fit = bm.fit_mixture(x, 6)
        gain = fit.log_likelihood - bm.log_likelihood(truth, x)
        n_good += gain >= 0
        yield [str(seed), f"{gain:+.0f}", str(fit.n_passes)]
    yield ["all", f"{n_good} of {len(seeds)} at or above", ""]


def run(folder: Path) -> None:
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    with threads(2):
        if real := os.environ.get("BIGMIX_TEST_DATA"):
            header = ["Case", "Model", "Plain, within 0.01", "Plain, worst", "Cost of the default", "Its time"]
            print_table("Fits of public data", header, real_rows(Path(real)))
        header = ["Problem", "Against EM from the truth, per row", "Passes", "Time", "Peer, five starts", "Peer's time"]
        print_table(f"Default mixture fits, {N_ROWS:,} rows", header, _simulated_rows(20, False))
        print_table(f"Default HMM fits, {N_ROWS:,} steps", header, _simulated_rows(10, True))
        header = ["Draw", "Nats above the true parameters", "Passes"]
        print_table("Six unit Gaussians with means from N(0, 1.5²), D=4, 2,000,000 rows", header, _close_rows())
