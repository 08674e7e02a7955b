"""Each family's EM pass, against the Gaussian's and any peer that is installed; and the quality of inference."""

import importlib.util
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import bigmix as bm
from benchmarks.harness import best_times, overlapping_gaussian, print_table, threads

N_ROWS, STEPS, N_SIMULATIONS = 400_000, 5, 500
SIZES = [(4, 4), (8, 16)]


def _emissions(k: int, d: int) -> Iterator[tuple[str, bm.emissions.Emission, str]]:
    """Overlapping components, and the covariance type to compare with."""
    shift, ones = overlapping_gaussian(k, d, "diag").means, np.ones((k, d))
    for kind in ("full", "diag"):
        yield (
            f"student_t, {kind}",
            bm.StudentT(shift, overlapping_gaussian(k, d, kind).covariances, np.full(k, 5), kind),
            kind,
        )
    yield "gamma", bm.Gamma(np.exp(shift / 2), np.exp(shift / 2) / 2), "diag"
    yield "gamma, with zeros", bm.Gamma(np.exp(shift / 2), np.exp(shift / 2) / 2, ones / 10), "diag"
    yield "von_mises", bm.VonMises(shift, 2 * ones), "diag"
    yield "negative_binomial", bm.NegativeBinomial(10 * np.exp(shift / 2), 5 * ones), "diag"
    yield "negative_binomial, counts near 10,000", bm.NegativeBinomial(1e4 * np.exp(shift / 2), 5 * ones), "diag"
    yield "bernoulli", bm.Bernoulli(1 / (1 + np.exp(2 * shift))), "diag"


def _pomegranate(name: str, emission: bm.Gamma | bm.Bernoulli, x: np.ndarray, steps: int) -> None:
    import torch
    from pomegranate import distributions, gmm

    torch.set_num_threads(1)
    if name == "gamma":
        pairs = zip((emission.means / emission.deviations) ** 2, emission.means / emission.deviations**2, strict=True)
        parts = [distributions.Gamma(torch.tensor(a), torch.tensor(b), check_data=False) for a, b in pairs]
    else:
        parts = [distributions.Bernoulli(torch.tensor(p), check_data=False) for p in emission.probabilities]
    priors = torch.full((len(parts),), 1 / len(parts), dtype=torch.float64)
    model = gmm.GeneralMixtureModel(parts, priors, check_data=False)
    for _ in range(steps):
        model.summarize(torch.from_numpy(x))
        model.from_summaries()


def _stepmix(name: str, emission: bm.Bernoulli, x: np.ndarray, steps: int) -> None:
    from stepmix.stepmix import StepMix

    StepMix(emission.n_components, measurement="binary", max_iter=steps, abs_tol=0, progress_bar=0, random_state=0).fit(
        x
    )


def _studenttmixture(name: str, emission: bm.StudentT, x: np.ndarray, steps: int) -> None:
    from studenttmixture import EMStudentMixture

    EMStudentMixture(emission.n_components, tol=1e-300, max_iter=steps, fixed_df=False, init_type="k++").fit(x)


_PEERS = {"gamma": [_pomegranate], "bernoulli": [_pomegranate, _stepmix], "student_t, full": [_studenttmixture]}


def _per_step(work: Callable[[int], object], rounds: int) -> float:
    """Less whatever a call does only once, such as finding a start."""
    longer, shorter = best_times(lambda: work(1 + STEPS), lambda: work(1), rounds=rounds)
    return (longer - shorter) / STEPS


def _speed_rows() -> Iterator[list[str]]:
    for d, k in SIZES:
        for name, emission, kind in _emissions(k, d):
            models = [bm.Mixture(np.full(k, 1 / k), each) for each in (emission, overlapping_gaussian(k, d, kind))]
            pairs = [(model, bm.sample(model, N_ROWS)["value"].values) for model in models]
            calls = [lambda pair=pair: bm.refine(*pair, max_iter=STEPS, tol=0) for pair in pairs]
            own, normal = (
                seconds / call().n_passes for seconds, call in zip(best_times(*calls, rounds=5), calls, strict=True)
            )
            some, cells = pairs[0][1][: N_ROWS // 4], []
            for peer in (each for each in _PEERS.get(name, ()) if importlib.util.find_spec(each.__name__[1:])):
                seconds = 4 * _per_step(lambda n, peer=peer, a=(name, emission, some): peer(*a, n), 2)
                cells.append(f"{seconds / own:.0f}x {peer.__name__[1:]}")
            yield [f"{name}, D={d}, K={k}", f"{own * 1000:.0f} ms", f"{own / normal:.2f}", "; ".join(cells)]


def _coverage_rows() -> Iterator[list[str]]:
    emission = bm.Gaussian([[0.0], [3]], [1, 0.5], "spherical")
    for truth in (bm.Mixture([0.4, 0.6], emission), bm.HMM("stationary", [[0.9, 0.1], [0.2, 0.8]], emission)):
        covered = []
        for seed in range(N_SIMULATIONS):
            x = bm.sample(truth, 2000, seed=seed)["value"].values
            fit = bm.refine(truth, x, tol=1e-10)
            covered.append(abs(fit.model.to_dataset() - truth.to_dataset()) < 1.959964 * bm.standard_errors(fit, x))
        shares = np.concatenate([np.mean([each[name] for each in covered], axis=0).ravel() for name in covered[0]])
        yield [truth.kind, f"{shares.min():.1%} to {shares.max():.1%}"]


def run(folder: Path) -> None:
    with threads(1):
        header = ["Family", "A pass", "Over the Gaussian's", "Speed-up over a peer"]
        print_table(f"EM on {N_ROWS:,} rows, on one core", header, _speed_rows())
        print_table(
            f"95% intervals in {N_SIMULATIONS} simulations", ["Model", "Each parameter's coverage"], _coverage_rows()
        )
