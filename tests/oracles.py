"""Plain NumPy and SciPy twins of the kernels."""

from itertools import product

import numpy as np
from scipy import stats
from scipy.special import entr, logsumexp

import bigmix as bm


def full_covariances(gaussian):
    k, d = gaussian.means.shape
    given = gaussian.covariances
    if gaussian.covariance_type in ("full", "tied"):
        return np.broadcast_to(given, (k, d, d))
    return np.eye(d) * given.reshape(k, 1, -1)


def _gaussian_log_density(x, mean, covariance):
    result, seen = np.zeros(len(x)), ~np.isnan(x)
    for pattern in np.unique(seen[seen.any(axis=1)], axis=0):
        rows = (seen == pattern).all(axis=1)
        marginal = stats.multivariate_normal(mean[pattern], covariance[np.ix_(pattern, pattern)])
        result[rows] = marginal.logpdf(x[rows][:, pattern])
    return result


def _gamma(e, x):
    zeros = 0 * e.means if e.zero_probabilities is None else e.zero_probabilities
    positive = stats.gamma.logpdf(x, (e.means / e.deviations) ** 2, scale=e.deviations**2 / e.means)
    return np.where(x == 0, np.log(zeros), np.log1p(-zeros) + positive)


_INDEPENDENT = {
    "gamma": _gamma,
    "von_mises": lambda e, x: stats.vonmises.logpdf(x, e.concentrations, e.means),
    "negative_binomial": lambda e, x: stats.nbinom.logpmf(x, e.sizes, e.sizes / (e.sizes + e.means)),
    "bernoulli": lambda e, x: stats.bernoulli.logpmf(x, e.probabilities),
}


def component_log_densities(emission, x):
    """(rows, components). Missing features are left out."""
    if emission.family == "product":
        columns = np.split(x, np.cumsum([part.n_features for part in emission.parts.values()])[:-1], axis=1)
        return sum(map(component_log_densities, emission.parts.values(), columns))
    if emission.family == "gaussian_mixture":
        states = (
            bm.Gaussian(*pair, emission.covariance_type)
            for pair in zip(emission.means, emission.covariances, strict=True)
        )
        return logsumexp(
            np.stack([component_log_densities(state, x) for state in states], axis=1), axis=2, b=emission.weights
        )
    if emission.family == "student_t":
        normal = bm.Gaussian(emission.means, emission.scales, emission.covariance_type)
        each = list(zip(emission.means, full_covariances(normal), emission.degrees_of_freedom, strict=True))
        return np.array(
            [
                [stats.multivariate_t(m[s], c[np.ix_(s, s)], n).logpdf(row[s]) if s.any() else 0 for m, c, n in each]
                for row, s in zip(x.astype(float), ~np.isnan(x.astype(float)), strict=True)
            ]
        )
    if emission.family in _INDEPENDENT:
        with np.errstate(divide="ignore"):
            return np.where(np.isnan(x)[:, None], 0, _INDEPENDENT[emission.family](emission, x[:, None])).sum(axis=2)
    if emission.family == "exponential":
        return stats.expon.logpdf(x[:, None], scale=emission.means).sum(axis=2)
    if emission.family == "poisson":
        return np.where(np.isnan(x)[:, None], 0, stats.poisson.logpmf(x[:, None], emission.rates)).sum(axis=2)
    if emission.family == "categorical":
        columns = dict(zip(emission.categories, emission.probabilities.T, strict=True))
        with np.errstate(divide="ignore"):
            return np.log([columns[value] if value == value else np.ones(emission.n_components) for value in x[:, 0]])
    pairs = zip(emission.means, full_covariances(emission), strict=True)
    return np.column_stack([_gaussian_log_density(x, mean, covariance) for mean, covariance in pairs])


def _paths(model, log_densities):
    """Every path, and its joint log-probability with the data."""
    paths = np.array(list(product(range(model.n_states), repeat=len(log_densities))))
    moves = np.log(model.transition)[paths[:, :-1], paths[:, 1:]].sum(axis=1)
    return paths, np.log(model.initial)[paths[:, 0]] + moves + log_densities[np.arange(paths.shape[1]), paths].sum(
        axis=1
    )


@np.errstate(divide="ignore", invalid="ignore")
def enumerated(model, x):
    """Every HMM result of one sequence (steps, features), and its transition counts, from all its paths."""
    n, k, seen = len(x), model.n_states, (x == x).any(axis=1)
    log_densities = component_log_densities(model.emission, x)
    result = {name: np.full((n, k), np.nan) for name in ("filtered", "log_responsibility")}
    result.update(log_density=np.full(n, np.nan), label=np.full(n, -1), moves=np.zeros((k, k)))
    result.update(sequence_log_likelihood=np.nan, path_log_probability=np.nan, is_tied=False)

    def marginal(paths, joint, t):
        return np.array([logsumexp(np.where(paths[:, t] == j, joint, -np.inf)) for j in range(k)]) - logsumexp(joint)

    before = 0.0
    for t in range(n):
        paths, joint = _paths(model, log_densities[: t + 1])
        if seen[: t + 1].any():
            result["filtered"][t] = np.exp(marginal(paths, joint, t))
        if seen[t]:
            result["log_density"][t] = logsumexp(joint) - before if before > -np.inf else -np.inf
            before = logsumexp(joint)
    if seen.any():
        live = np.flatnonzero(seen)[-1] + 1
        paths, joint = _paths(model, log_densities[:live])
        result.update(sequence_log_likelihood=before, path_log_probability=joint.max())
        if before > -np.inf:
            result["label"][:live] = paths[joint.argmax()]
            result["is_tied"] = (joint > joint.max() - 1e-9).sum() > 1
            result["log_responsibility"][:live] = [marginal(paths, joint, t) for t in range(live)]
            np.add.at(result["moves"], (paths[:, :-1], paths[:, 1:]), np.exp(joint - before)[:, None])
    result["responsibility"] = np.exp(result["log_responsibility"])
    result["entropy"] = entr(result["responsibility"]).sum(axis=1)
    return result


def mixture_scores(model, x):
    joint = component_log_densities(model.emission, x) + np.log(model.weights)
    log_density = logsumexp(joint, axis=1)
    log_responsibility = joint - log_density[:, None]
    return {
        "log_density": log_density,
        "responsibility": np.exp(log_responsibility),
        "label": joint.argmax(axis=1),
        "log_responsibility": log_responsibility,
        "entropy": stats.entropy(np.exp(log_responsibility), axis=1),
    }
