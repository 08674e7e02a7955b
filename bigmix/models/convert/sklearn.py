"""Mixtures from and to scikit-learn."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import digamma, softmax

from bigmix.emissions import Gaussian
from bigmix.emissions.projected import Projected
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Floats
from bigmix.models.convert.peers import class_among, fitted, peer_module, require_kind, schema_of, set_feature_names
from bigmix.models.mixture import Mixture

_SCALERS = ("StandardScaler", "RobustScaler", "MinMaxScaler", "MaxAbsScaler")
_PCAS = ("PCA", "IncrementalPCA")
_MATRIX_TYPES = ("full", "tied")


class _Scaling(NamedTuple):
    """The map from x to (x - offsets) / scales."""

    offsets: Floats | float
    scales: Floats | float


def _scaling_of(scaler: Any) -> _Scaling:
    name = type(scaler).__name__
    if name == "StandardScaler":
        return _Scaling(
            offsets=scaler.mean_ if scaler.with_mean else 0,
            scales=scaler.scale_ if scaler.with_std else 1,
        )
    if name == "RobustScaler":
        return _Scaling(
            offsets=scaler.center_ if scaler.with_centering else 0,
            scales=scaler.scale_ if scaler.with_scaling else 1,
        )
    if name == "MinMaxScaler":
        return _Scaling(offsets=-scaler.min_ / scaler.scale_, scales=1 / scaler.scale_)
    return _Scaling(offsets=0, scales=scaler.scale_)


def _precision_roots(covariances: Floats, covariance_type: str) -> Floats:
    """Give upper triangular U with U U' the precision, as scikit-learn keeps them."""
    if covariance_type not in _MATRIX_TYPES:
        return covariances**-0.5
    lower = np.linalg.cholesky(covariances)
    return np.triu(np.linalg.inv(lower).swapaxes(-1, -2))


def inverse_of(values: Floats, covariance_type: str) -> Floats:
    """Give precisions from covariances, or the reverse."""
    roots = _precision_roots(values, covariance_type)
    if covariance_type in _MATRIX_TYPES:
        return roots @ roots.swapaxes(-1, -2)
    return roots**2


def _gaussian_of(peer: Any) -> Gaussian:
    # It predicts from these roots, so they decide where its covariances were rounded to float32, or edited.
    roots = np.asarray(fitted(peer, "precisions_cholesky_"), np.float64)
    if peer.covariance_type in _MATRIX_TYPES:
        inverse = np.linalg.inv(roots)
        covariances = inverse.swapaxes(-1, -2) @ inverse
    else:
        covariances = (1 / roots) ** 2

    stated = getattr(peer, "covariances_", covariances)
    if np.allclose(stated, covariances, rtol=1e-11, atol=0):
        covariances = stated
    return Gaussian(fitted(peer, "means_"), covariances, peer.covariance_type)


def _expected_log_weights(peer: Any) -> Floats:
    """Give the expected logs of a `BayesianGaussianMixture`'s weights, up to a constant."""
    concentrations = peer.weight_concentration_
    if peer.weight_concentration_prior_type != "dirichlet_process":
        return digamma(concentrations)
    # Stick-breaking: each component takes a share of what the earlier ones have left.
    log_taken, log_left = digamma(concentrations) - digamma(sum(concentrations))
    return log_taken + np.append(0, np.cumsum(log_left)[:-1])


def _variational_weights(peer: Any) -> Floats:
    """Find the weights that give a `BayesianGaussianMixture`'s responsibilities, which `weights_` do not.

    It predicts from the expected log of a weight times a density, which is the plain log-density plus a constant.
    """
    log_weights = _expected_log_weights(peer)
    n_features = peer.means_.shape[1]
    degrees = np.broadcast_to(peer.degrees_of_freedom_, log_weights.shape)
    digammas = digamma((degrees[:, None] - np.arange(n_features)) / 2).sum(axis=1)
    log_determinants = digammas - n_features * np.log(degrees)
    weights = softmax(log_weights + (log_determinants - n_features / peer.mean_precision_) / 2)

    underflowed = np.flatnonzero(weights < np.finfo(float).tiny).tolist()
    if underflowed:
        raise BigmixError(
            f"Components {listing(underflowed)} have weights too small for a float, yet would label distant rows. "
            "Fit again with fewer components, or a larger weight_concentration_prior."
        )
    return weights


def _unwhitened(emission: Gaussian, deviations: Floats) -> Gaussian:
    """Undo the division of each principal component by its standard deviation."""
    means = emission.means * deviations
    if emission.structure.layout.is_correlated:
        return Gaussian(means, emission.covariances * np.outer(deviations, deviations), emission.covariance_type)
    variances = emission.covariances.reshape(len(means), -1)
    return Gaussian(means, variances * deviations**2, "diag")


def _after_transformers(emission: Gaussian, transformers: list[Any]) -> Projected:
    """Put a pipeline's scalers and PCA in front of an emission."""
    scalers = list(transformers)
    pca = None
    if type(transformers[-1]).__name__ in _PCAS:
        pca = scalers.pop()
    if any(type(scaler).__name__ not in _SCALERS or getattr(scaler, "clip", False) for scaler in scalers):
        raise BigmixError(
            f"A pipeline may have a {' or '.join(_SCALERS)} that does not clip, and then a PCA; "
            f"not {listing(transformers)}. Transform the data yourself, and convert the last step."
        )

    # All the steps take the same number of features. Asking each one refuses any that is not fitted.
    n_features = min(fitted(step, "n_features_in_") for step in transformers)
    offsets = np.zeros(n_features)
    scales = np.ones(n_features)
    for scaler in scalers:
        scaling = _scaling_of(scaler)
        offsets = offsets + scales * scaling.offsets
        scales = scales * scaling.scales
    if pca is None:
        return Projected(emission, offsets, scales, [0.0], [0.0], [(n_features, 0)])

    axes = pca.components_
    variances = np.append(pca.explained_variance_, pca.noise_variance_)
    if pca.whiten:
        deviations = np.sqrt(variances[:-1]).clip(np.finfo(axes.dtype).eps)
        emission = _unwhitened(emission, deviations)
    return Projected(emission, offsets + scales * pca.mean_, scales, axes.ravel(), variances, [(n_features, len(axes))])


def _steps_of(estimator: object) -> list[Any]:
    """List the steps of a pipeline, also within a search. Any other estimator is its only step."""
    best = getattr(estimator, "best_estimator_", estimator)
    steps = [step for _, step in getattr(best, "steps", ()) if step not in (None, "passthrough")]
    return steps or [best]


def from_sklearn(estimator: object) -> Mixture:
    """The `Mixture` that gives a fitted estimator's labels and responsibilities, with its feature names.

    It takes a `GaussianMixture` or a `BayesianGaussianMixture`, also within a fitted search, or at the end of a
    `Pipeline` that has a scaler, a `PCA` or both. The log-densities are the estimator's too; but those of a Bayesian
    one, or after `whiten`, differ by a constant.
    """
    steps = _steps_of(estimator)
    *transformers, peer = steps
    name = class_among(peer, "sklearn", ("GaussianMixture", "BayesianGaussianMixture"))
    gaussian = _gaussian_of(peer)
    weights = fitted(peer, "weights_") if name == "GaussianMixture" else _variational_weights(peer)
    emission = _after_transformers(gaussian, transformers) if transformers else gaussian
    return Mixture(weights, emission, schema=schema_of(steps[0]))


def gaussian_in(model: Mixture) -> Gaussian:
    """Give the emission of a mixture that is known to be plainly Gaussian."""
    assert isinstance(model.emission, Gaussian)
    return model.emission


def fitted_attributes(model: Mixture) -> dict[str, Floats]:
    """Give a Gaussian mixture's parameters under scikit-learn's names."""
    gaussian = gaussian_in(model)
    return {
        "weights_": model.weights.copy(),
        "means_": gaussian.means.copy(),
        "covariances_": gaussian.covariances.copy(),
        "precisions_": inverse_of(gaussian.covariances, gaussian.covariance_type),
        "precisions_cholesky_": _precision_roots(gaussian.covariances, gaussian.covariance_type),
    }


def to_sklearn(model: Mixture) -> Any:
    """A fitted `GaussianMixture` with the same parameters."""
    require_kind(model, Mixture, (Gaussian,), "scikit-learn")
    gaussian = gaussian_in(model)
    mixture = peer_module("sklearn.mixture", "scikit-learn")

    peer = mixture.GaussianMixture(model.n_components, covariance_type=gaussian.covariance_type)
    vars(peer).update(fitted_attributes(model))
    peer.n_features_in_ = gaussian.n_features
    peer.converged_ = True
    peer.n_iter_ = 0
    peer.lower_bound_ = -np.inf
    set_feature_names(peer, model)
    return peer
