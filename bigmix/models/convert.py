"""Models of scikit-learn and hmmlearn, in both directions. Neither is imported until one of its models is made."""

import copy
import importlib
import warnings
from typing import Any

import numpy as np

from bigmix.emissions import Categorical, Emission, Gaussian, GaussianMixture, Poisson
from bigmix.emissions.projected import Projected
from bigmix.errors import BigmixError, BigmixWarning, listing
from bigmix.kernels.memory import Floats
from bigmix.models.base import Model
from bigmix.models.hmm import HMM
from bigmix.models.mixture import Mixture
from bigmix.schema import Feature, Schema


def _module(name: str, package: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise BigmixError(f"This conversion needs {package}: pip install {package}") from None


def _class_among(peer: Any, library: str, names: tuple[str, ...]) -> str:
    for ancestor in type(peer).__mro__:
        if ancestor.__name__ in names and ancestor.__module__.startswith(library):
            return ancestor.__name__
    raise BigmixError(f"Expected {library}'s {' or '.join(names)}, not a {type(peer).__name__}.")


def _fitted(peer: Any, name: str) -> Any:
    if getattr(peer, name, None) is None:
        raise BigmixError(f"This {type(peer).__name__} is not fitted: it has no {name}.")
    return getattr(peer, name)


def _schema(peer: Any) -> Schema | None:
    names = getattr(peer, "feature_names_in_", None)
    return None if names is None else Schema(tuple(Feature(str(name)) for name in names))


def _with_names(peer: Any, model: Model) -> Any:
    """Only names that a table's columns could have: those of variables, or of one array's labels."""
    names = [feature.variable if feature.index is None else feature.label for feature in model.features]
    if all(isinstance(name, str) for name in names) and len(set(names)) == len(names):
        peer.feature_names_in_ = np.array(names, object)
    return peer


def _precision_roots(covariances: Floats, is_matrix: bool) -> Floats:
    """Upper triangular U with U U' the precision, as scikit-learn keeps them."""
    return np.triu(np.linalg.inv(np.linalg.cholesky(covariances)).swapaxes(-1, -2)) if is_matrix else covariances**-0.5


def _sklearn_gaussian(estimator: Any) -> Gaussian:
    is_matrix = estimator.covariance_type in ("full", "tied")
    # It predicts from these, so they decide where its covariances were rounded to float32, or edited.
    roots = np.asarray(_fitted(estimator, "precisions_cholesky_"), np.float64)
    inverse = np.linalg.inv(roots) if is_matrix else 1 / roots
    covariances = inverse.swapaxes(-1, -2) @ inverse if is_matrix else inverse**2
    stated = getattr(estimator, "covariances_", covariances)
    if np.allclose(stated, covariances, rtol=1e-11, atol=0):
        covariances = stated
    return Gaussian(_fitted(estimator, "means_"), covariances, estimator.covariance_type)


def _after_steps(emission: Gaussian, steps: list[Any]) -> Projected:
    """The emission behind a pipeline's transformers."""
    names = [type(step).__name__ for step in steps]
    if names not in (["StandardScaler"], ["PCA"], ["StandardScaler", "PCA"]) or getattr(steps[-1], "whiten", False):
        raise BigmixError(
            f"A pipeline may have a StandardScaler and then a PCA without whiten, not {listing(steps)}. "
            "Transform the data yourself, and convert the last step."
        )
    scaler, pca = map(dict(zip(names, steps, strict=True)).get, ("StandardScaler", "PCA"))
    size = _fitted(steps[0], "n_features_in_")
    offsets = scaler.mean_ if scaler and scaler.with_mean else np.zeros(size)
    scales = scaler.scale_ if scaler and scaler.with_std else np.ones(size)
    if pca is None:
        return Projected(emission, offsets, scales, [0.0], [0.0], [(size, 0)])
    axes, variances = _fitted(pca, "components_"), np.append(pca.explained_variance_, pca.noise_variance_)
    return Projected(emission, offsets + scales * pca.mean_, scales, axes.ravel(), variances, [(size, len(axes))])


def from_sklearn(estimator: Any) -> Mixture:
    """The `Mixture` that scores as a fitted `GaussianMixture` does, with its feature names.

    It may be within a fitted search, or end a `Pipeline` that has a `StandardScaler`, a `PCA` or both.
    """
    estimator = getattr(estimator, "best_estimator_", estimator)
    steps = [step for _, step in getattr(estimator, "steps", ()) if step not in (None, "passthrough")] or [estimator]
    _class_among(steps[-1], "sklearn", ("GaussianMixture",))
    gaussian = _sklearn_gaussian(steps[-1])
    emission = _after_steps(gaussian, steps[:-1]) if steps[:-1] else gaussian
    return Mixture(_fitted(steps[-1], "weights_"), emission, schema=_schema(steps[0]))


def _require_kind(model: Any, kind: type[Model], families: tuple[type[Emission], ...], peer: str) -> None:
    if isinstance(model, Model) and model.effects is not None:
        raise BigmixError(f"{peer} has no covariates, so it cannot hold a model with effects.")
    if not isinstance(model, kind) or not isinstance(model.emission, families):
        found = (
            f"{type(model).__name__} of {type(model.emission).__name__}"
            if isinstance(model, Model)
            else type(model).__name__
        )
        raise BigmixError(
            f"{peer} can hold a {kind.__name__} of {' or '.join(f.__name__ for f in families)}, not a {found}."
        )


def to_sklearn(model: Mixture) -> Any:
    """A fitted `GaussianMixture` with the same parameters."""
    _require_kind(model, Mixture, (Gaussian,), "scikit-learn")
    emission: Any = model.emission
    is_matrix = emission.covariance_type in ("full", "tied")
    peer = _module("sklearn.mixture", "scikit-learn").GaussianMixture(
        model.n_components, covariance_type=emission.covariance_type
    )
    peer.weights_, peer.means_, peer.covariances_ = (
        model.weights.copy(),
        emission.means.copy(),
        emission.covariances.copy(),
    )
    roots = peer.precisions_cholesky_ = _precision_roots(emission.covariances, is_matrix)
    peer.precisions_ = roots @ roots.swapaxes(-1, -2) if is_matrix else roots**2
    peer.n_features_in_, peer.converged_, peer.n_iter_, peer.lower_bound_ = emission.n_features, True, 0, -np.inf
    return _with_names(peer, model)


def _gaussian_of(peer: Any) -> Gaussian:
    means = np.asarray(_fitted(peer, "means_"))
    peer.n_features = means.shape[1]  # Its getter of covariances needs this, and only a fit sets it.
    # The getter gives whole matrices; after a spherical fit, one for each state and feature.
    whole = _fitted(peer, "covars_")
    variances = np.diagonal(whole, axis1=1, axis2=2)
    by_type = {"full": whole, "tied": whole[0], "diag": variances, "spherical": variances.reshape(len(means), -1)[:, 0]}
    return Gaussian(means, by_type[peer.covariance_type], peer.covariance_type)


def from_hmmlearn(estimator: Any) -> HMM:
    """The `HMM` that scores as a fitted `GaussianHMM`, `GMMHMM`, `PoissonHMM` or `CategoricalHMM` does."""
    name = _class_among(estimator, "hmmlearn", ("GaussianHMM", "GMMHMM", "PoissonHMM", "CategoricalHMM"))
    emission: Emission
    if name == "GaussianHMM":
        emission = _gaussian_of(copy.copy(estimator))
    elif name == "GMMHMM":
        arrays: Any = (_fitted(estimator, each) for each in ("weights_", "means_", "covars_"))
        emission = GaussianMixture(next(arrays), next(arrays), next(arrays), estimator.covariance_type)
    elif name == "PoissonHMM":
        emission = Poisson(_fitted(estimator, "lambdas_"))
    else:
        emission = Categorical(_fitted(estimator, "emissionprob_"), getattr(estimator, "categories_", None))
    if estimator.algorithm == "map":
        text = "hmmlearn's algorithm='map' gives responsibility.argmax('state'), but label is the Viterbi path."
        warnings.warn(text, BigmixWarning, stacklevel=2)
    return HMM(_fitted(estimator, "startprob_"), _fitted(estimator, "transmat_"), emission, schema=_schema(estimator))


def to_hmmlearn(model: HMM) -> Any:
    """A fitted hmmlearn model with the same parameters. Its `fit` goes on from them."""
    _require_kind(model, HMM, (Gaussian, GaussianMixture, Poisson, Categorical), "hmmlearn")
    hmm, emission, options = (
        _module("hmmlearn.hmm", "hmmlearn"),
        model.emission,
        {"n_components": model.n_states, "init_params": ""},
    )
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
        peer.n_features, peer.means_, peer.covars_ = (
            emission.n_features,
            emission.means.copy(),
            emission.covariances.copy(),
        )
    peer.startprob_, peer.transmat_ = model.initial.copy(), model.transition.copy()
    return _with_names(peer, model)
