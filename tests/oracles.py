"""Plain NumPy and SciPy twins of the kernels."""

import numpy as np
from scipy import stats
from scipy.special import logsumexp


def full_covariances(gaussian):
    k, d = gaussian.means.shape
    given = gaussian.covariances
    if gaussian.covariance_type in ("full", "tied"):
        return np.broadcast_to(given, (k, d, d))
    return np.eye(d) * given.reshape(k, 1, -1)


def component_log_densities(emission, x):
    """(rows, components)."""
    pairs = zip(emission.means, full_covariances(emission), strict=True)
    return np.column_stack([stats.multivariate_normal(mean, cov).logpdf(x) for mean, cov in pairs])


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
