"""How well the default prior predicts rows that a fit has not seen, against plain maximum likelihood."""

import multiprocessing
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import bigmix as bm
from benchmarks.harness import print_table, threads
from bigmix.emissions import Emission
from tests.real_cases import PENGUIN_SIZES, read

N_SPLITS = 5
N_SIMULATED_TEST_ROWS = 2000
# The features that have units are multiplied by these in turn. Powers of two keep tied values tied.
UNIT_FACTORS = (2.0**10, 2.0**-17, 2.0**23)


class Split(NamedTuple):
    training: pd.DataFrame
    tests: Sequence[pd.DataFrame]
    """For an HMM, each is a sequence of its own."""


@dataclass(frozen=True)
class Problem:
    title: str
    fit: Callable[..., bm.Fit]
    n_classes: int
    split: Callable[[int], Split]
    """Gives the split of each number. No split depends on any fit."""
    keywords: Mapping[str, object] = field(default_factory=dict)
    with_units: Sequence[str] = ()
    """The columns whose units are arbitrary."""
    n_splits: int = N_SPLITS


def _random_rows(table: pd.DataFrame, n_rows: int, number: int) -> Split:
    order = np.random.default_rng(number).permutation(len(table))
    return Split(table.iloc[order[:n_rows]], [table.iloc[order[n_rows:]]])


def _window(table: pd.DataFrame, n_rows: int, number: int) -> Split:
    """Train on consecutive rows, and test on those before them and those after them."""
    start = np.random.default_rng(number).integers(len(table) - n_rows + 1)
    rest = [table.iloc[:start], table.iloc[start + n_rows :]]
    return Split(table.iloc[start : start + n_rows], [part for part in rest if len(part) > 1])


def _one_sequence(table: pd.DataFrame, id_name: str, number: int) -> Split:
    """Train on one sequence, and test on the others."""
    sequences = [part.drop(columns=id_name) for _, part in table.groupby(id_name)]
    training = sequences.pop(number)
    return Split(training, sequences)


def _draws(model: bm.Mixture | bm.HMM, n_rows: int, number: int) -> Split:
    """Draw both parts from a model. Any covariate is called `z`, and is a standard normal."""

    def draw(size: int, seed: int) -> pd.DataFrame:
        covariates = {"z": np.random.default_rng(seed).normal(size=size)} if model.side_columns else {}
        keywords = {"covariates": covariates} if covariates else {}
        drawn = bm.sample(model, size, seed=seed, **keywords).compute()
        columns = {}
        for name in drawn.data_vars.keys() - {"z"}:
            for i, values in enumerate(drawn[name].values.reshape(size, -1).T):
                columns[f"{name}{i}"] = values
        return pd.DataFrame(dict(sorted(columns.items())) | covariates)

    return Split(draw(n_rows, 2 * number), [draw(N_SIMULATED_TEST_ROWS, 2 * number + 1)])


def real_problems(folder: Path) -> Iterator[Problem]:
    def table(name: str, *columns: str) -> pd.DataFrame:
        return pd.read_csv(folder / f"{name}.csv")[list(columns)].dropna(how="all")

    sizes = ["eruptions", "waiting"]
    faithful = table("faithful", *sizes)
    yield Problem("faithful, Gaussian", bm.fit_mixture, 2, partial(_random_rows, faithful, 30), {}, sizes)
    heavy = {"family": "student_t"}
    yield Problem("faithful, Student t", bm.fit_mixture, 2, partial(_random_rows, faithful, 60), heavy, sizes)

    penguins = table("penguins", *PENGUIN_SIZES)
    yield Problem("penguins, Gaussian", bm.fit_mixture, 3, partial(_random_rows, penguins, 60), {}, PENGUIN_SIZES)
    mixed = table("penguins", "island", "sex", "body_mass_g", "bill_length_mm")
    families = {"island": "categorical", "sex": "categorical", "body_mass_g": "gamma", "bill_length_mm": "gaussian"}
    split = partial(_random_rows, mixed, 100)
    yield Problem("penguins, product", bm.fit_mixture, 3, split, {"family": families}, list(mixed)[2:])

    weather = ["Ozone", "Solar.R", "Wind", "Temp"]
    split = partial(_random_rows, table("airquality", *weather), 80)
    yield Problem("airquality, Gaussian with gaps", bm.fit_mixture, 2, split, {}, weather)

    quakes = table("earthquakes", "count")
    yield Problem("earthquakes, Poisson", bm.fit_hmm, 2, partial(_window, quakes, 50), {"family": "poisson"})
    split = partial(_random_rows, quakes, 30)
    yield Problem("earthquakes, negative binomial", bm.fit_mixture, 1, split, {"family": "negative_binomial"})

    geyser = partial(_window, table("geyser", "waiting"), 150)
    yield Problem("geyser, Gaussian", bm.fit_hmm, 3, geyser, {}, ["waiting"])
    yield Problem("geyser, Gaussian mixtures", bm.fit_hmm, 2, geyser, {"family": "gaussian_mixture"}, ["waiting"])

    split = partial(_one_sequence, table("speed", "series", "rt", "corr"), "series")
    families = {"rt": "gaussian", "corr": "categorical"}
    yield Problem("speed, product", bm.fit_hmm, 2, split, {"family": families}, ["rt"], n_splits=3)

    split = partial(_one_sequence, table("elk_steps", "ID", "step", "angle"), "ID")
    families = {"step": "gamma", "angle": "von_mises"}
    yield Problem("elk, gamma and von Mises", bm.fit_hmm, 2, split, {"family": families}, ["step"], n_splits=4)

    split = partial(_window, table("fedfunds", "fedfunds"), 120)
    yield Problem("fedfunds, one lag", bm.fit_hmm, 2, split, {"lags": 1}, ["fedfunds"])

    bases = pd.DataFrame({"base": read(folder / "lambda_phage.fa").values})
    yield Problem("lambda phage, categorical", bm.fit_hmm, 2, partial(_window, bases, 3000), {"family": "categorical"})


def _simulated(title: str, model: bm.Mixture | bm.HMM, n_rows: int, **keywords: object) -> Problem:
    """Make the problem of fitting a model's own form to its draws."""
    family = getattr(model.emission, "emission", model.emission).family
    has_units = family in ("gaussian", "student_t", "gamma")
    with_units = [f"value{i}" for i in range(model.emission.n_features * has_units)]
    if "covariates" in keywords:
        with_units.append("z")
    fit = bm.fit_hmm if model.kind == "hmm" else bm.fit_mixture
    split = partial(_draws, model, n_rows)
    return Problem(f"simulated, {title}", fit, model.n_components, split, {"family": family, **keywords}, with_units)


def simulated_problems() -> Iterator[Problem]:
    def chain(emission: Emission) -> bm.HMM:
        return bm.HMM([0.5, 0.5], [[0.9, 0.1], [0.15, 0.85]], emission)

    def mixture(emission: Emission) -> bm.Mixture:
        return bm.Mixture([0.6, 0.4], emission)

    rng = np.random.default_rng(0)
    wide = bm.Gaussian(rng.normal(size=(3, 6)) * 3, np.ones((3, 6)), "diag")
    yield _simulated("Gaussian, a rare class", bm.Mixture([0.6, 0.39, 0.01], wide), 3000)
    narrow = bm.Gaussian([[0.0], [50]], [1e-4, 100], "spherical")
    yield _simulated("Gaussian, a narrow class", mixture(narrow), 200)
    yield _simulated("Student t", chain(bm.StudentT([[0.0, 0], [4, 3]], [1, 2], [3, 8], "spherical")), 100)

    yield _simulated("Poisson, rare events", mixture(bm.Poisson([[0.02, 3, 0.1], [1, 12, 0.01]])), 50)
    yield _simulated("Poisson, off and on", chain(bm.Poisson([[0.0], [400]])), 30)
    yield _simulated("Bernoulli", mixture(bm.Bernoulli(rng.beta(0.6, 0.6, (2, 10)))), 60)
    categories = bm.Categorical([[0.6, 0.25, 0.14, 0.01], [0.01, 0.09, 0.3, 0.6]])
    yield _simulated("categorical", chain(categories), 200)

    amounts = bm.Gamma([[0.5], [8]], [[0.5], [5]], [[0.9], [0.01]])
    yield _simulated("gamma with zeros", chain(amounts), 100)
    yield _simulated("gamma, a narrow class", mixture(bm.Gamma([[1.0], [40]], [[1.0], [0.4]])), 100)
    yield _simulated("von Mises", mixture(bm.VonMises([[0.0], [2.5]], [[2], [200]])), 40)
    counts = bm.NegativeBinomial([[1.0, 30], [25, 900]], [[0.8, 5], [10, 50]])
    yield _simulated("negative binomial", chain(counts), 60)

    lines = bm.Regression(bm.Gaussian([[0.0], [3]], [0.01, 1], "spherical"), bm.Effects([[[2.0]], [[-1]]], "z"))
    yield _simulated("Gaussian regression", mixture(lines), 50, covariates="z")
    rates = bm.Regression(bm.Poisson([[0.1], [8]]), bm.Effects([[[1.0]], [[-0.5]]], "z"))
    yield _simulated("Poisson regression", chain(rates), 60, covariates="z")


def _fitted(problem: Problem, training: pd.DataFrame, prior: str | None) -> bm.Mixture | bm.HMM:
    return problem.fit(training, problem.n_classes, prior=prior, **problem.keywords).model


def _per_row(model: bm.Mixture | bm.HMM, tests: Sequence[pd.DataFrame]) -> float:
    return sum(bm.log_likelihood(model, test) for test in tests) / sum(map(len, tests))


def _change_with_units(problem: Problem, split: Split, model: bm.Mixture | bm.HMM) -> float:
    """Fit a split again in other units, and give the largest change of any held-out row's class probabilities."""
    factors = dict(zip(problem.with_units, np.resize(UNIT_FACTORS, len(problem.with_units)), strict=True))

    def in_other_units(table: pd.DataFrame) -> pd.DataFrame:
        return table.assign(**{name: table[name] * factor for name, factor in factors.items()})

    test = split.tests[0]
    rescaled = _fitted(problem, in_other_units(split.training), "weak").predict_proba(in_other_units(test))
    return float(np.nanmax(np.abs(np.asarray(model.predict_proba(test)) - np.asarray(rescaled))))


class Result(NamedTuple):
    n_rows: int
    default: np.ndarray
    """The held-out log-likelihood per row, of each split."""
    plain: np.ndarray
    change_with_units: float | None

    @property
    def gain(self) -> float:
        """The default's mean over the splits, less that of plain maximum likelihood."""
        return float(self.default.mean() - self.plain.mean())

    @property
    def finite_gain(self) -> float:
        """The same, over only those splits in which plain maximum likelihood gives every row some density."""
        gains = (self.default - self.plain)[np.isfinite(self.plain)]
        return float(gains.mean()) if len(gains) else np.nan


def result_of(problem: Problem) -> Result:
    splits = [problem.split(number) for number in range(problem.n_splits)]
    with threads(1):
        models = [_fitted(problem, split.training, "weak") for split in splits]
        default = [_per_row(model, split.tests) for model, split in zip(models, splits, strict=True)]
        plain = [_per_row(_fitted(problem, split.training, None), split.tests) for split in splits]
        change = _change_with_units(problem, splits[0], models[0]) if problem.with_units else None
    return Result(len(splits[0].training), np.array(default), np.array(plain), change)


def _rows(problems: Sequence[Problem], results: Iterable[Result]) -> Iterator[list[str]]:
    gains = []
    n_impossible = 0
    for problem, result in zip(problems, results, strict=True):
        gains.append(result.gain)
        n_impossible += np.isinf(result.default).sum()
        yield [
            problem.title,
            "HMM" if problem.fit is bm.fit_hmm else "mixture",
            f"{result.n_rows:,}",
            f"{result.default.mean():.3f}",
            f"{result.gain:+.4g}",
            str(np.isinf(result.plain).sum()),
            f"{result.finite_gain:+.4g}",
            "" if result.change_with_units is None else f"{result.change_with_units:.0e}",
        ]
    summary = f"median {np.median(gains):+.4g}, least {min(gains):+.4g}"
    yield ["all", "", "", f"-inf in {n_impossible} splits", summary, "", "", ""]


def run(folder: Path) -> None:
    problems = list(simulated_problems())
    if real := os.environ.get("BIGMIX_TEST_DATA"):
        problems = [*real_problems(Path(real)), *problems]
    header = ["Problem", "Model", "Rows", "Default", "Gain", "Plain is -inf", "Gain elsewhere", "Change with units"]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        rows = _rows(problems, pool.map(result_of, problems))
        print_table("Held-out log-likelihood per row", header, rows)
