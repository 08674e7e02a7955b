"""`fit_mixture`, `fit_hmm` and `refine`."""

import warnings
from collections.abc import Mapping
from typing import Any, Unpack

from bigmix import limits
from bigmix.emissions.base import Form
from bigmix.emissions.covariance import covariance_type_named
from bigmix.errors import BigmixWarning, listing
from bigmix.fitting.em import DEFAULT_MAX_ITER, DEFAULT_TOL, require_number
from bigmix.fitting.fit import Fit
from bigmix.labelled.containers import Data
from bigmix.labelled.observations import observe
from bigmix.models import HMM, Mixture, Model
from bigmix.models.base import require_model
from bigmix.models.spec import ModelSpec
from bigmix.storage.checkpoint import Checkpoint
from bigmix.storage.location import Location
from bigmix.training.options import FitKeywords, Options, RefineKeywords
from bigmix.training.trainer import Trainer


def trainer_of(
    subject: Model | ModelSpec, data: Data, forms: list[tuple[int, str]], keywords: Mapping[str, Any]
) -> Trainer:
    """`forms` are pairs of a size and a covariance type."""
    options, layout = Options.split(keywords)
    for size, covariance_type in forms:
        require_number("n_states" if subject.kind == "hmm" else "n_components", size, 1, whole=True)
        limits.COMPONENTS.require(size)
        covariance_type_named(covariance_type)
    return Trainer(
        subject, observe(data, layout, subject), options, [Form(int(size), kind, options.n_mix) for size, kind in forms]
    )


def warn_of(fit: Fit) -> Fit:
    for text in fit.warnings:
        warnings.warn(text, BigmixWarning, stacklevel=3)
    return fit


def run(trainer: Trainer, callback: Any, checkpoint: Any, *, is_lenient: bool = False) -> list[Any]:
    kept = Checkpoint() if checkpoint is None else Checkpoint(Location.of(checkpoint), trainer.fingerprint())
    fits = trainer.run(callback, kept, is_lenient=is_lenient)
    kept.discard()
    return fits


def _fit(
    subject: Model | ModelSpec, data: Data, forms: Any, callback: Any = None, checkpoint: Any = None, **keywords: Any
) -> Fit:
    return run(trainer_of(subject, data, forms, keywords), callback, checkpoint)[0]


def fit_mixture(
    data: Data,
    n_components: int,
    *,
    family: str | Mapping[str, str] = "gaussian",
    covariance_type: str = "full",
    seed: int = 0,
    max_iter: int = DEFAULT_MAX_ITER,
    tol: float = DEFAULT_TOL,
    reg_covar: float | None = None,
    **keywords: Unpack[FitKeywords],
) -> Fit[Mixture]:
    """Fit a mixture from scratch: a race of starts on a sample, then accelerated EM on all of the data.

    Parameters
    ----------
    family : "gaussian", "poisson", "categorical" or "gaussian_mixture"; or one for each variable, by name
    covariance_type : "full", "tied", "diag" or "spherical"
    seed : chooses the sample and the starts
    n_mix : the Gaussians in each component of the family "gaussian_mixture"; by default 2
    standardize : give each real feature zero mean and unit variance first
    pca : the principal components, or the share of variance, to keep of each variable or of some by name
    align_to : an earlier model, whose components keep their numbers
    max_iter, tol, reg_covar, fixed, pseudo_count, callback, checkpoint : as in `refine`
    variables, feature_dim, sample_weight : the layout
    """
    options = {"seed": seed, "max_iter": max_iter, "tol": tol, "reg_covar": reg_covar, **keywords}
    return warn_of(_fit(ModelSpec("mixture", family), data, [(n_components, covariance_type)], **options))


def fit_hmm(
    data: Data,
    n_states: int,
    *,
    family: str | Mapping[str, str] = "gaussian",
    covariance_type: str = "full",
    seed: int = 0,
    max_iter: int = DEFAULT_MAX_ITER,
    tol: float = DEFAULT_TOL,
    reg_covar: float | None = None,
    **keywords: Unpack[FitKeywords],
) -> Fit[HMM]:
    """Fit an HMM from scratch. It takes all that `fit_mixture` does, and more.

    Parameters
    ----------
    method : "scaled" or "log"; both are exact
    time, sequence, step : the layout
    """
    options = {"seed": seed, "max_iter": max_iter, "tol": tol, "reg_covar": reg_covar, **keywords}
    return warn_of(_fit(ModelSpec("hmm", family), data, [(n_states, covariance_type)], **options))


def refine(
    model: Model,
    data: Data,
    *,
    max_iter: int = DEFAULT_MAX_ITER,
    tol: float = DEFAULT_TOL,
    reg_covar: float | None = None,
    **keywords: Unpack[RefineKeywords],
) -> Fit:
    """Plain EM from the given parameters; for an HMM, Baum-Welch.

    Parameters
    ----------
    max_iter : the most M-steps; with `tol=0`, exactly this many
    tol : stop when the log-likelihood per observation changes by less
    reg_covar : a number is added to the diagonal of each covariance, and 0 is plain maximum
        likelihood. The default is a floor that follows the data's scale.
    fixed : the names of parameters to hold, or a mapping from their names to the values to hold
    pseudo_count : added to the count of every category, transition, start and weight that is not a structural zero
    callback : called after each pass with the fit so far, whose `stop_reason` is "running"
    checkpoint : a folder in which each pass is kept until the fit ends, so that the same call resumes it
    variables, feature_dim, time, sequence, step, sample_weight : the layout; a fitted model remembers its own
    """
    require_model(model)
    if unknown := keywords.keys() - RefineKeywords.__annotations__.keys():
        raise TypeError(f"Unexpected keyword argument {listing(sorted(unknown))}.")
    return warn_of(_fit(model, data, [], max_iter=max_iter, tol=tol, reg_covar=reg_covar, **keywords))
