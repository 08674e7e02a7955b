"""Mixtures from and to scikit-learn."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import digamma, softmax

from bigmix.emissions import Gaussian
from bigmix.emissions.projected import Projected
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Floats
from bigmix.models.convert.peers import class_among, fitted, peer_module, require_kind, schema_of, with_names
from bigmix.models.mixture import Mixture

# The offsets and scales with which each is (x - offsets) / scales.
_SCALERS: dict[str, Callable[[Any], tuple[Any, Any]]] = {
    "StandardScaler": lambda step: (step.mean_ if step.with_mean else 0, step.scale_ if step.with_std else 1),
    "RobustScaler": lambda step: (step.center_ if step.with_centering else 0, step.scale_ if step.with_scaling else 1),
    "MinMaxScaler": lambda step: (-step.min_ / step.scale_, 1 / step.scale_),
    "MaxAbsScaler": lambda step: (0, step.scale_),
}


def _precision_roots(covariances: Floats, is_matrix: bool) -> Floats:
    """Upper triangular U with U U' the precision, as scikit-learn keeps them."""
    return np.triu(np.linalg.inv(np.linalg.cholesky(covariances)).swapaxes(-1, -2)) if is_matrix else covariances**-0.5


def inverse_of(values: Floats, covariance_type: str) -> Floats:
    """Precisions from covariances, or the reverse."""
    is_matrix = covariance_type in ("full", "tied")
    roots = _precision_roots(values, is_matrix)
    return roots @ roots.swapaxes(-1, -2) if is_matrix else roots**2


def _gaussian_of(peer: Any) -> Gaussian:
    is_matrix = peer.covariance_type in ("full", "tied")
    # It predicts from these, so they decide where its covariances were rounded to float32, or edited.
    roots = np.asarray(fitted(peer, "precisions_cholesky_"), np.float64)
    inverse = np.linalg.inv(roots) if is_matrix else 1 / roots
    covariances = inverse.swapaxes(-1, -2) @ inverse if is_matrix else inverse**2
    stated = getattr(peer, "covariances_", covariances)
    if np.allclose(stated, covariances, rtol=1e-11, atol=0):
        covariances = stated
    return Gaussian(fitted(peer, "means_"), covariances, peer.covariance_type)


def _variational_weights(peer: Any) -> Floats:
    """Those that give a `BayesianGaussianMixture`'s responsibilities, which `weights_` do not.

    It predicts from the expected log of a weight times a density, which is the plain log-density plus a constant.
    """
    if peer.weight_concentration_prior_type == "dirichlet_process":
        own, later = digamma(peer.weight_concentration_) - digamma(sum(peer.weight_concentration_))
        logs = own + np.append(0, np.cumsum(later)[:-1])
    else:
        logs = digamma(peer.weight_concentration_)
    d, degrees = peer.means_.shape[1], np.broadcast_to(peer.degrees_of_freedom_, logs.shape)
    determinants = digamma((degrees[:, None] - np.arange(d)) / 2).sum(axis=1) - d * np.log(degrees)
    weights = softmax(logs + (determinants - d / peer.mean_precision_) / 2)
    if (lost := np.flatnonzero(weights < np.finfo(float).tiny)).size:
        raise BigmixError(
            f"Components {listing(lost.tolist())} have weights too small for a float, yet would label distant rows. "
            "Fit again with fewer components, or a larger weight_concentration_prior."
        )
    return weights


def _unwhitened(emission: Gaussian, deviations: Floats) -> Gaussian:
    is_matrix = emission.structure.layout.is_correlated
    covariances = emission.covariances if is_matrix else emission.covariances.reshape(len(emission.means), -1)
    factors = np.outer(deviations, deviations) if is_matrix else deviations**2
    return Gaussian(
        emission.means * deviations, covariances * factors, emission.covariance_type if is_matrix else "diag"
    )


def _after_steps(emission: Gaussian, steps: list[Any]) -> Projected:
    """The emission behind a pipeline's transformers."""
    pca = steps[-1] if type(steps[-1]).__name__ in ("PCA", "IncrementalPCA") else None
    scalers = steps[: len(steps) - (pca is not None)]
    if any(type(step).__name__ not in _SCALERS or getattr(step, "clip", False) for step in scalers):
        raise BigmixError(
            f"A pipeline may have a {' or '.join(_SCALERS)} that does not clip, and then a PCA; not {listing(steps)}. "
            "Transform the data yourself, and convert the last step."
        )
    size = min(fitted(step, "n_features_in_") for step in steps)
    offsets, scales = np.zeros(size), np.ones(size)
    for offset, scale in (_SCALERS[type(step).__name__](step) for step in scalers):
        offsets, scales = offsets + scales * offset, scales * scale
    if pca is None:
        return Projected(emission, offsets, scales, [0.0], [0.0], [(size, 0)])
    axes, variances = pca.components_, np.append(pca.explained_variance_, pca.noise_variance_)
    if pca.whiten:
        emission = _unwhitened(emission, np.sqrt(variances[:-1]).clip(np.finfo(axes.dtype).eps))
    return Projected(emission, offsets + scales * pca.mean_, scales, axes.ravel(), variances, [(size, len(axes))])


def from_sklearn(estimator: Any) -> Mixture:
    """The `Mixture` that gives a fitted estimator's labels and responsibilities, with its feature names.

    It takes a `GaussianMixture` or a `BayesianGaussianMixture`, also within a fitted search, or at the end of a
    `Pipeline` that has a scaler, a `PCA` or both. The log-densities are the estimator's too; but those of a Bayesian
    one, or after `whiten`, differ by a constant.
    """
    estimator = getattr(estimator, "best_estimator_", estimator)
    steps = [step for _, step in getattr(estimator, "steps", ()) if step not in (None, "passthrough")] or [estimator]
    peer = steps[-1]
    is_plain = class_among(peer, "sklearn", ("GaussianMixture", "BayesianGaussianMixture")) == "GaussianMixture"
    gaussian = _gaussian_of(peer)
    weights = fitted(peer, "weights_") if is_plain else _variational_weights(peer)
    return Mixture(weights, _after_steps(gaussian, steps[:-1]) if steps[:-1] else gaussian, schema=schema_of(steps[0]))


def fitted_attributes(model: Mixture) -> dict[str, Floats]:
    """A Gaussian mixture's parameters, under scikit-learn's names."""
    emission: Any = model.emission
    covariances, kind = emission.covariances, emission.covariance_type
    return {
        "weights_": model.weights.copy(),
        "means_": emission.means.copy(),
        "covariances_": covariances.copy(),
        "precisions_": inverse_of(covariances, kind),
        "precisions_cholesky_": _precision_roots(covariances, kind in ("full", "tied")),
    }


def to_sklearn(model: Mixture) -> Any:
    """A fitted `GaussianMixture` with the same parameters."""
    require_kind(model, Mixture, (Gaussian,), "scikit-learn")
    emission: Any = model.emission
    peer = peer_module("sklearn.mixture", "scikit-learn").GaussianMixture(
        model.n_components, covariance_type=emission.covariance_type
    )
    vars(peer).update(fitted_attributes(model))
    peer.n_features_in_, peer.converged_, peer.n_iter_, peer.lower_bound_ = emission.n_features, True, 0, -np.inf
    return with_names(peer, model)
