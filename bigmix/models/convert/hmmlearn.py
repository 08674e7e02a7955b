"""HMMs from and to hmmlearn."""

import copy
import warnings
from typing import Any

import numpy as np

from bigmix.emissions import Categorical, Emission, Gaussian, GaussianMixture, Poisson
from bigmix.errors import BigmixWarning
from bigmix.models.convert.peers import class_among, fitted, peer_module, require_kind, schema_of, with_names
from bigmix.models.hmm import HMM


def _gaussian_of(peer: Any) -> Gaussian:
    means = np.asarray(fitted(peer, "means_"))
    peer.n_features = means.shape[1]  # Its getter of covariances needs this, and only a fit sets it.
    # The getter gives whole matrices; after a spherical fit, one for each state and feature.
    whole = fitted(peer, "covars_")
    variances = np.diagonal(whole, axis1=1, axis2=2)
    by_type = {"full": whole, "tied": whole[0], "diag": variances, "spherical": variances.reshape(len(means), -1)[:, 0]}
    return Gaussian(means, by_type[peer.covariance_type], peer.covariance_type)


def from_hmmlearn(estimator: Any) -> HMM:
    """The `HMM` that scores as a fitted `GaussianHMM`, `GMMHMM`, `PoissonHMM` or `CategoricalHMM` does."""
    name = class_among(estimator, "hmmlearn", ("GaussianHMM", "GMMHMM", "PoissonHMM", "CategoricalHMM"))
    emission: Emission
    if name == "GaussianHMM":
        emission = _gaussian_of(copy.copy(estimator))
    elif name == "GMMHMM":
        arrays: Any = (fitted(estimator, each) for each in ("weights_", "means_", "covars_"))
        emission = GaussianMixture(next(arrays), next(arrays), next(arrays), estimator.covariance_type)
    elif name == "PoissonHMM":
        emission = Poisson(fitted(estimator, "lambdas_"))
    else:
        emission = Categorical(fitted(estimator, "emissionprob_"), getattr(estimator, "categories_", None))
    if estimator.algorithm == "map":
        text = "hmmlearn's algorithm='map' gives responsibility.argmax('state'), but label is the Viterbi path."
        warnings.warn(text, BigmixWarning, stacklevel=2)
    return HMM(fitted(estimator, "startprob_"), fitted(estimator, "transmat_"), emission, schema=schema_of(estimator))


def to_hmmlearn(model: HMM) -> Any:
    """A fitted hmmlearn model with the same parameters. Its `fit` goes on from them."""
    require_kind(model, HMM, (Gaussian, GaussianMixture, Poisson, Categorical), "hmmlearn")
    hmm = peer_module("hmmlearn.hmm", "hmmlearn")
    emission = model.emission
    options = {"n_components": model.n_states, "init_params": ""}
    if isinstance(emission, Categorical):
        peer = hmm.CategoricalHMM(n_features=len(emission.categories), **options)
        peer.emissionprob_, peer.categories_ = emission.probabilities.copy(), emission.categories.copy()
        if emission.categories.tolist() != list(range(len(emission.categories))):
            text = "hmmlearn's symbols are 0, 1, 2 and so on: give it each value's position in its .categories_."
            warnings.warn(text, BigmixWarning, stacklevel=2)
    elif isinstance(emission, Poisson):
        peer = hmm.PoissonHMM(**options)
        peer.lambdas_, peer.n_features = emission.rates.copy(), emission.n_features
    elif isinstance(emission, Gaussian | GaussianMixture):
        if isinstance(emission, Gaussian):
            peer = hmm.GaussianHMM(covariance_type=emission.covariance_type, **options)
        else:
            peer = hmm.GMMHMM(n_mix=emission.weights.shape[1], covariance_type=emission.covariance_type, **options)
            peer.weights_ = emission.weights.copy()
        peer.n_features = emission.n_features
        peer.means_ = emission.means.copy()
        peer.covars_ = emission.covariances.copy()
    peer.startprob_, peer.transmat_ = model.initial.copy(), model.transition.copy()
    return with_names(peer, model)
