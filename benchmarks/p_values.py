"""How often small p-values occur on draws from the model itself, as a multiple of their nominal rate."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import bigmix as bm
from benchmarks.harness import print_table
from bigmix.emissions import Emission

N_DRAWS = 2_000_000
LEVELS = (0.01, 0.001)
MOST_RATE = 1.1


class Case(NamedTuple):
    """Two classes, and the least multiple of the nominal rate that they must reach."""

    emission: Emission
    least_rate: float = 0.9
    missing_share: float = 0.0


def _cases() -> dict[str, Case]:
    rng = np.random.default_rng(0)
    roots = np.eye(4) + 0.3 * rng.normal(size=(2, 4, 4))
    covariances = roots @ roots.mT
    means = np.array([[0.0] * 4, [15.0] * 4])
    parts = means[:, None] + 1.5 * rng.normal(size=(2, 3, 4))
    flags = rng.uniform(0.02, 0.2, 30)
    shares = np.append(np.geomspace(1, 1e-4, 400), np.zeros(400))
    shares /= shares.sum()
    amounts = bm.Gamma([[1], [60]], [[0.6], [10]], [[0.5], [0]])
    slopes = np.array([[[0.4]], [[-0.2]]])
    return {
        "gaussian": Case(bm.Gaussian([[0], [20]], [1, 4], "spherical")),
        "gaussian, 4 features with gaps": Case(bm.Gaussian(means, covariances), missing_share=0.2),
        "student_t": Case(bm.StudentT(10 * means, covariances, [4, 9])),
        "gaussian_mixture": Case(bm.GaussianMixture([[0.2, 0.3, 0.5]] * 2, parts, [[1, 2, 0.5]] * 2, "spherical")),
        "gamma with zeros": Case(amounts),
        "gamma, 3 features with gaps": Case(bm.Gamma([[1, 2, 3], [60, 90, 80]], [[1.3, 1, 1], [9, 9, 9]]), 0.9, 0.2),
        "von_mises": Case(bm.VonMises([[0, 1], [3, -2]], [[8, 20], [15, 6]])),
        "poisson": Case(bm.Poisson([[3, 8, 5], [40, 30, 60]])),
        "negative_binomial": Case(bm.NegativeBinomial([[4, 9], [200, 300]], [[3, 5], [30, 40]])),
        "bernoulli, 30 features": Case(bm.Bernoulli([flags, 1 - flags])),
        "categorical, 800 categories": Case(bm.Categorical([shares, shares[::-1]], list(range(800)))),
        "product": Case(
            bm.Product({"x": bm.Gaussian(means, covariances), "rain": amounts, "n": bm.Poisson([[2], [9]])})
        ),
        "gaussian regression": Case(bm.Regression(bm.Gaussian([[0], [20]], [1, 4], "spherical"), _on_z(slopes))),
        "poisson regression": Case(bm.Regression(bm.Poisson([[300], [5000]]), _on_z(slopes))),
        "two regimes of volatility": Case(bm.Gaussian([[0], [0]], [1, 9], "spherical"), least_rate=0.6),
        "overlapping gaussians": Case(bm.Gaussian([[0], [1.5]], [1, 1], "spherical"), least_rate=0.0),
    }


def _on_z(slopes: np.ndarray) -> bm.Effects:
    return bm.Effects(slopes, covariates=["z"])


CASES = _cases()


def model_of(case: Case, kind: str) -> bm.Mixture | bm.HMM:
    """Give the classes weights of 0.7 and 0.3, or a sticky chain."""
    if kind == "mixture":
        return bm.Mixture([0.7, 0.3], case.emission)
    return bm.HMM([0.7, 0.3], [[0.98, 0.02], [0.05, 0.95]], case.emission)


def rates(case: Case, model: bm.Mixture | bm.HMM, n_draws: int) -> list[float]:
    """Give the share of draws whose p-value is below each of `LEVELS`, over that level."""
    rng = np.random.default_rng(1)
    covariates = {"z": rng.normal(size=n_draws)} if model.side_columns else None
    data = bm.sample(model, n_draws, covariates=covariates).compute().drop_vars("true_label")
    if case.missing_share:
        data = data.map(lambda values: values.where(rng.random(values.shape) >= case.missing_share))
    p_values = bm.score(model, data, outputs="p_value").p_value.values
    observed = p_values[~np.isnan(p_values)]
    return [float(np.mean(observed < level) / level) for level in LEVELS]


def _rows(n_draws: int) -> Iterator[list[str]]:
    for name, case in CASES.items():
        figures = [rate for kind in ("mixture", "hmm") for rate in rates(case, model_of(case, kind), n_draws)]
        is_met = all(case.least_rate <= rate <= MOST_RATE for rate in figures)
        yield [name, *(f"{rate:.2f}" for rate in figures), "yes" if is_met else "no"]


def run(folder: Path) -> None:
    """Print a row for each case."""
    header = ["Classes", "Mixture, 0.01", "Mixture, 0.001", "HMM, 0.01", "HMM, 0.001", "Within bounds"]
    print_table(f"The rate of small p-values in {N_DRAWS:,} draws, over the nominal rate", header, _rows(N_DRAWS))
