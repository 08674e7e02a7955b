"""HMMs from and to hmmlearn."""

import copy
import warnings
from typing import Any

import numpy as np

from bigmix.emissions import Categorical, Emission, Gaussian, GaussianMixture, Poisson
from bigmix.errors import BigmixWarning
from bigmix.models.convert.peers import class_among, fitted, peer_module, require_kind, schema_of, set_feature_names
from bigmix.models.hmm import HMM


def _gaussian_of(estimator: Any) -> Gaussian:
    means = np.asarray(fitted(estimator, "means_"))
    # Its getter of covariances needs n_features, which only a fit sets. The user's estimator stays as it is.
    peer = copy.copy(estimator)
    peer.n_features = means.shape[1]

    # The getter gives whole matrices; after a spherical fit, one for each state and feature.
    matrices = fitted(peer, "covars_")
    variances = np.diagonal(matrices, axis1=1, axis2=2)
    covariances = {
        "full": matrices,
        "tied": matrices[0],
        "diag": variances,
        "spherical": variances.reshape(len(means), -1)[:, 0],
    }
    return Gaussian(means, covariances[peer.covariance_type], peer.covariance_type)


def _emission_of(estimator: Any) -> Emission:
    name = class_among(estimator, "hmmlearn", ("GaussianHMM", "GMMHMM", "PoissonHMM", "CategoricalHMM"))
    if name == "GaussianHMM":
        return _gaussian_of(estimator)
    if name == "GMMHMM":
        weights = fitted(estimator, "weights_")
        means = fitted(estimator, "means_")
        covariances = fitted(estimator, "covars_")
        return GaussianMixture(weights, means, covariances, estimator.covariance_type)
    if name == "PoissonHMM":
        return Poisson(fitted(estimator, "lambdas_"))
    return Categorical(fitted(estimator, "emissionprob_"), getattr(estimator, "categories_", None))


def from_hmmlearn(estimator: Any) -> HMM:
    """The `HMM` that scores as a fitted `GaussianHMM`, `GMMHMM`, `PoissonHMM` or `CategoricalHMM` does."""
    emission = _emission_of(estimator)
    if estimator.algorithm == "map":
        text = "hmmlearn's algorithm='map' gives responsibility.argmax('state'), but label is the Viterbi path."
        warnings.warn(text, BigmixWarning, stacklevel=2)
    return HMM(fitted(estimator, "startprob_"), fitted(estimator, "transmat_"), emission, schema=schema_of(estimator))


def _estimator_with(emission: Emission) -> Any:
    """Make the hmmlearn model that holds this emission. It has no chain yet."""
    hmm = peer_module("hmmlearn.hmm", "hmmlearn")
    options = {"n_components": emission.n_components, "init_params": ""}

    if isinstance(emission, Categorical):
        n_symbols = len(emission.categories)
        if emission.categories.tolist() != list(range(n_symbols)):
            text = "hmmlearn's symbols are 0, 1, 2 and so on: give it each value's position in its .categories_."
            warnings.warn(text, BigmixWarning, stacklevel=3)
        peer = hmm.CategoricalHMM(n_features=n_symbols, **options)
        peer.emissionprob_ = emission.probabilities.copy()
        peer.categories_ = emission.categories.copy()
        return peer

    if isinstance(emission, Poisson):
        peer = hmm.PoissonHMM(**options)
        peer.n_features = emission.n_features
        peer.lambdas_ = emission.rates.copy()
        return peer

    if isinstance(emission, GaussianMixture):
        peer = hmm.GMMHMM(n_mix=emission.weights.shape[1], covariance_type=emission.covariance_type, **options)
        peer.weights_ = emission.weights.copy()
    else:
        assert isinstance(emission, Gaussian)
        peer = hmm.GaussianHMM(covariance_type=emission.covariance_type, **options)
    peer.n_features = emission.n_features
    peer.means_ = emission.means.copy()
    peer.covars_ = emission.covariances.copy()
    return peer


def to_hmmlearn(model: HMM) -> Any:
    """A fitted hmmlearn model with the same parameters. Its `fit` goes on from them."""
    require_kind(model, HMM, (Gaussian, GaussianMixture, Poisson, Categorical), "hmmlearn")
    peer = _estimator_with(model.emission)
    peer.startprob_ = model.initial.copy()
    peer.transmat_ = model.transition.copy()
    set_feature_names(peer, model)
    return peer
