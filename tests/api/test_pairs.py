"""Every pair of features, in a seeded set of cases: each agrees with SciPy and a plain recursion, or is refused."""

import random
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import bigmix as bm
from tests.builders import REPOSITORY
from tests.covariates.oracle import log_densities, log_priors
from tests.oracles import component_log_densities

DRAWS = {
    "gaussian": lambda rng, high: rng.normal(4 * high),
    "student_t": lambda rng, high: 5 * high + rng.standard_t(4, high.shape),
    "gaussian_mixture": lambda rng, high: rng.normal(9 * high + 3 * rng.integers(2, size=high.shape)),
    "gamma": lambda rng, high: rng.gamma(3, 1 + 4 * high),
    "von_mises": lambda rng, high: rng.vonmises(2 * high, 4),
    "poisson": lambda rng, high: rng.poisson(2 + 9 * high),
    "negative_binomial": lambda rng, high: rng.negative_binomial(3, 0.6 - 0.45 * high),
    "bernoulli": lambda rng, high: rng.random(high.shape) < 0.2 + 0.6 * high,
    "categorical": lambda rng, high: rng.binomial(2, 0.2 + 0.6 * high),
    "product": lambda rng, high: np.stack([rng.normal(4 * high[..., 0]), rng.poisson(2 + 9 * high[..., 1])], -1),
}
FEATURES = {
    "family": list(DRAWS),
    "covariates": [None, "emission", "classes", "lags"],
    "layout": ["grid", "transposed", "table"],
    "output": ["zarr", "parquet", "csv", "nc"],
    "projection": [None, "standardize", "pca"],
    "kind": ["mixture", "hmm"],
    **{name: [False, True] for name in ("by", "gaps", "weights", "labels", "chunks")},
}
PLAIN = {name: values[0] for name, values in FEATURES.items()} | {"kind": "hmm"}
REAL = ("gaussian", "student_t", "gaussian_mixture")
# Each pair, and the words with which its row in docs/limits.md begins.
REFUSED = {
    (("covariates", "lags"), ("kind", "mixture")): "`lags` | a mixture",
    **{(("covariates", "lags"), ("projection", each)): "`lags`" for each in ("standardize", "pca")},
    **{
        (("family", family), ("covariates", term)): f"`{word}`"
        for family in DRAWS
        for term, word, allowed in (("emission", "covariates", "poisson"), ("lags", "lags", None))
        if family not in ("gaussian", "product", allowed)
    },
    **{(("family", family), ("projection", "pca")): "`pca` | a variable" for family in DRAWS if family not in REAL},
}
N_STEPS, N_SITES = 80, 3


def pairs_of(case):
    return set(combinations([(name, case[name]) for name in FEATURES], 2))


def covering_cases():
    """Greedily: of many random cases, the one with the most pairs that are still left."""
    rng, cases = random.Random(0), []
    drawn = ({name: rng.choice(values) for name, values in FEATURES.items()} for _ in range(4000))
    offered = [(case, pairs) for case in drawn if (pairs := pairs_of(case)).isdisjoint(REFUSED)]
    left = set().union(*(pairs for _, pairs in offered))
    while left:
        case, pairs = max(offered, key=lambda each: len(each[1] & left))
        cases.append(case)
        left -= pairs
    return cases


CASES = covering_cases()


def grid_of(case, rng):
    high = np.cumsum(rng.random((N_STEPS, N_SITES)) < 0.2, axis=0) % 2
    x = DRAWS[case["family"]](rng, np.stack([high, high], -1)).astype(float)
    if case["gaps"]:  # A partly observed profile has a density of its own, which tests/em checks.
        x[np.broadcast_to(rng.random((*high.shape, 1 if case["projection"] == "pca" else 2)) < 0.08, x.shape)] = np.nan
    dims = ("time", "site")
    variables = {
        "value": ((*dims, "feature"), x),
        "z": (dims, rng.normal(5, 2, high.shape)),
        "weight": ("site", rng.uniform(0.5, 3, N_SITES)),
        "known": (dims, np.where((rng.random(high.shape) < 0.2) & ~np.isnan(x).all(axis=-1), high, -1)),
    }
    return xr.Dataset(variables, {"time": np.arange(N_STEPS), "site": ["p", "q", "r"]})


def call_of(case, grid):
    """The data as the case lays it out, the layout, and the other keywords of its fit."""
    data, layout, is_hmm = grid, {"variables": ["value"]}, case["kind"] == "hmm"
    if case["family"] in ("product", "categorical"):
        data = grid.drop_vars("value").assign(a=grid["value"][..., 0], b=grid["value"][..., 1])
        layout = {"variables": ["a", "b"]}
    if case["layout"] == "transposed":
        data = data.transpose(*reversed(list(data.dims)))
    if case["layout"] == "table":
        data = data.stack(row=["time", "site"]).reset_index("row").reset_coords()
        data = data.isel(row=np.random.default_rng(0).permutation(data.sizes["row"]))
        layout |= {"sequence": "site", "time": "time"} if is_hmm else {}
    if case["chunks"]:
        data = data.chunk({"row": 50} if "row" in data.dims else {"time": 27, "site": 2})
    keywords = {
        "family": {"a": "gaussian", "b": "poisson"} if case["family"] == "product" else case["family"],
        "covariates": "z" if case["covariates"] == "emission" else None,
        "transition_covariates" if is_hmm else "weight_covariates": "z" if case["covariates"] == "classes" else None,
        "lags": int(case["covariates"] == "lags"),
        "standardize": case["projection"] == "standardize",
        "pca": 1 if case["projection"] == "pca" else None,
        "labels": "known" if case["labels"] else None,
        "by": "site" if case["by"] else None,
    }
    return data, layout | ({"sample_weight": "weight"} if case["weights"] else {}), keywords


def fit_of(case, data, keywords):
    return getattr(bm, f"fit_{case['kind']}")(data, 2, n_init=1, max_iter=3, **keywords)


def densities(emission, site):
    """(steps, classes); NaN for a missing step."""
    x = site["value"].values
    if emission.family == "projected":
        z = (x - emission.offsets) / emission.scales
        z = z @ emission.axes.reshape(-1, 1) if emission.reduced.n_features == 1 else z
        return densities(emission.reduced, site.drop_vars("value").assign(value=(("time", "feature"), z)))
    if emission.family == "product":
        parts = np.array([densities(part, site.isel(feature=[i])) for i, part in enumerate(emission.parts.values())])
        lacks_lag = np.isnan(np.append(np.nan, x[:-1, 0])) & bool(getattr(emission.parts["a"], "lags", 0))
        return np.where((np.isnan(x).all(axis=1) | lacks_lag)[:, None], np.nan, np.nansum(parts, axis=0))
    if isinstance(emission, bm.Regression):
        return log_densities(emission, site)
    return np.where(np.isnan(x).all(axis=1)[:, None], np.nan, component_log_densities(emission, x))


@np.errstate(divide="ignore")
def log_density_of_steps(model, site, known):
    each, priors, result = densities(model.emission, site), log_priors(model, site), np.full(N_STEPS, np.nan)
    belief = np.log(model.initial) if model.kind == "hmm" else None
    for t in range(N_STEPS):
        if model.kind == "mixture":
            belief = priors[t]
        elif t:
            belief = logsumexp(belief[:, None] + priors[t], axis=0)
        if not np.isnan(each[t, 0]) or known[t] >= 0:
            belief = (
                belief + np.where(np.isnan(each[t]), 0, each[t]) + np.log((known[t] < 0) | (np.arange(2) == known[t]))
            )
            result[t] = logsumexp(belief)
            belief -= result[t]
    return result


def stored(path):
    if path.suffix in (".zarr", ".nc"):
        table = bm.to_table(xr.open_zarr(path) if path.suffix == ".zarr" else xr.load_dataset(path)).reset_index()
    else:
        table = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
    return table.pivot(index="time", columns="site", values="log_density").values


def name_of(case):
    return "-".join(name if value is True else value for name, value in case.items() if value)


def test_the_cases_hold_every_pair():
    every = {
        ((first, a), (second, b))
        for first, second in combinations(FEATURES, 2)
        for a in FEATURES[first]
        for b in FEATURES[second]
    }
    assert set().union(*map(pairs_of, CASES)) == every - REFUSED.keys()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bigmix.BigmixWarning")
@pytest.mark.parametrize("case", CASES, ids=name_of)
def test_a_case_agrees(case, rng, tmp_path):
    grid = grid_of(case, rng)
    data, layout, keywords = call_of(case, grid)
    fit = fit_of(case, data, layout | keywords)
    bm.save(fit, tmp_path / "model.nc")
    keep = ["time", "site"] if "row" in data.dims else None
    scores = bm.score(bm.load(tmp_path / "model.nc"), data, outputs="log_density", keep=keep, **layout)
    bm.write(scores, path := tmp_path / f"scores.{case['output']}")

    expected, total = [], 0.0
    for name in grid.site.values:
        model, site = fit.model.sel(site=name) if case["by"] else fit.model, grid.sel(site=name)
        expected.append(log_density_of_steps(model, site, np.full(N_STEPS, -1)))
        with_labels = log_density_of_steps(model, site, site.known.values) if case["labels"] else expected[-1]
        total += np.nansum(with_labels) * (site.weight.item() if case["weights"] else 1)
    assert_allclose(stored(path), np.transpose(expected), rtol=1e-6, atol=1e-6)
    assert float(np.sum(fit.log_likelihood)) == pytest.approx(total, rel=1e-6)


@pytest.mark.parametrize("pair", REFUSED, ids=lambda pair: name_of(dict(pair)))
def test_a_pair_is_refused_as_the_manual_says(pair, rng):
    case = PLAIN | dict(pair)
    data, layout, keywords = call_of(case, grid_of(case, rng))
    asked = next(name for name in ("lags", "covariates", "pca", "standardize") if keywords[name])
    with pytest.raises(bm.BigmixError, match=asked):
        fit_of(case, data, layout | keywords)
    assert f"\n| {REFUSED[pair]}" in (REPOSITORY / "docs/limits.md").read_text()
