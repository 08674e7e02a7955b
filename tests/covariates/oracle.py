"""Models with covariates, by their definitions: SciPy's densities, and a sum over every path."""

import itertools

import numpy as np
import xarray as xr
from scipy import special, stats

import bigmix as bm
from tests.builders import random_gaussian, with_zeros
from tests.oracles import full_covariances


def regression(rng, k, d, family="full", lags=0):
    size = 2 + lags * d
    effects = bm.Effects(rng.normal(size=(k, d, size)) * 0.3, ["u", "v"], rng.normal(size=size))
    emission = bm.Poisson(rng.uniform(1, 9, (k, d))) if family == "poisson" else random_gaussian(rng, k, d, family)
    return bm.Regression(emission, effects, lags)


def varying_hmm(rng, emission, zeros=0.0):
    k = emission.n_components
    effects = bm.Effects(rng.normal(size=(k, k, 2)) * (1 - np.eye(k))[..., None], ["v", "w"], rng.normal(size=2))
    return bm.HMM(with_zeros(rng, (k,), zeros), with_zeros(rng, (k, k), zeros), emission, effects=effects)


def varying_mixture(rng, emission):
    k = emission.n_components
    effects = bm.Effects(rng.normal(size=(k, 2)) * (np.arange(k) > 0)[:, None], ["v", "w"], rng.normal(size=2))
    return bm.Mixture(rng.dirichlet(np.full(k, 5)), emission, effects=effects)


def simulated(rng, model, size, gaps=0.0):
    """On `value`, with the covariates u, v and w."""
    size = size if isinstance(size, dict) else {"time": size}
    given = xr.Dataset({name: (list(size), rng.normal(size=list(size.values()))) for name in "uvw"})
    data = bm.sample(model, size, covariates=given, seed=int(rng.integers(99)))[["value"]].reset_coords(drop=True)
    return data.compute().merge(given).map(lambda each: each.where(rng.random(each.shape) >= gaps))


def _design(effects, data):
    return np.array([data[name].values for name in effects.covariates]).reshape(-1, data.sizes["time"]).T


def locations(emission, data):
    """Means or rates, (steps, classes, features)."""
    x = data["value"].values
    if not isinstance(emission, bm.Regression):
        return np.broadcast_to(emission.expected_values, (len(x), *emission.expected_values.shape))
    lags = [np.vstack([np.full((lag, x.shape[1]), np.nan), x])[: len(x)] for lag in range(1, emission.lags + 1)]
    shifts = np.einsum(
        "kdp,tp->tkd", emission.slopes, np.hstack([_design(emission.effects, data), *lags]) - emission.effects.centre
    )
    return emission.rates * np.exp(shifts) if hasattr(emission, "rates") else emission.means + shifts


def log_densities(emission, data):
    """(steps, classes); NaN for a missing step."""
    x, result = data["value"].values, np.full((data.sizes["time"], emission.n_components), np.nan)
    for (t, k), location in zip(
        np.ndindex(result.shape), locations(emission, data).reshape(result.size, -1), strict=True
    ):
        seen = ~np.isnan(x[t])
        if seen.any() and not np.isnan(location).any():
            if hasattr(emission, "rates"):
                result[t, k] = stats.poisson.logpmf(x[t, seen], location[seen]).sum()
            else:
                covariance = full_covariances(getattr(emission, "emission", emission))[k][np.ix_(seen, seen)]
                result[t, k] = stats.multivariate_normal.logpdf(x[t, seen], location[seen], covariance)
    return result


@np.errstate(divide="ignore")
def log_priors(model, data):
    """Of each step: the weights, or the matrix of the move into it."""
    logs = np.log(model.weights if model.kind == "mixture" else model.transition)
    if model.effects is None:
        return np.broadcast_to(logs, (data.sizes["time"], *logs.shape))
    offsets = np.nan_to_num(_design(model.effects, data) - model.effects.centre)
    return special.log_softmax(logs + np.einsum("...p,tp->t...", model.effects.slopes, offsets), axis=-1)


@np.errstate(divide="ignore", invalid="ignore")
def enumerated(model, data):
    densities, moves, k = log_densities(model.emission, data), log_priors(model, data), model.n_states
    is_seen, n = ~np.isnan(densities[:, 0]), len(densities)
    paths = np.array(list(itertools.product(range(k), repeat=n)))
    prior = np.log(model.initial)[paths[:, 0], None] + np.cumsum(
        np.column_stack([np.zeros(len(paths)), moves[np.arange(1, n), paths[:, :-1], paths[:, 1:]]]), axis=1
    )
    so_far = np.cumsum(np.nan_to_num(densities, neginf=-np.inf)[np.arange(n), paths], axis=1)

    def by_state(joint):
        each = np.array([[special.logsumexp(joint[paths[:, t] == s, t]) for s in range(k)] for t in range(n)])
        return each - special.logsumexp(each, axis=1, keepdims=True)

    totals, seen = special.logsumexp(prior[:, -1:] + so_far, axis=0), np.flatnonzero(is_seen)
    last, first = seen.max(initial=-1), seen.min(initial=n)
    steps, joint = np.arange(n), prior[:, last] + so_far[:, last]
    smoothed = np.where((steps <= last)[:, None], by_state(np.tile(prior[:, -1:] + so_far[:, -1:], n)), np.nan)
    return {
        "log_density": np.where(is_seen, np.diff(totals, prepend=0), np.nan),
        "responsibility": np.exp(smoothed),
        "log_responsibility": smoothed,
        "filtered": np.where((steps >= first)[:, None], np.exp(by_state(prior[:, -1:] + so_far)), np.nan),
        "label": np.where(steps <= last, paths[joint.argmax()], -1),
        "sequence_log_likelihood": totals[-1] if len(seen) else np.nan,
        "path_log_probability": joint.max() if len(seen) else np.nan,
    }, np.exp(by_state(prior[:, -1:] + np.column_stack([np.zeros(len(paths)), so_far[:, :-1]])))
