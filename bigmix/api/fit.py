"""The public calls `fit_mixture`, `fit_hmm` and `refine`."""

import warnings
from collections.abc import Sequence
from typing import Any, TypeVar, Unpack, overload

from bigmix.data.containers import Data
from bigmix.em.fit import Fit
from bigmix.errors import BigmixError, BigmixWarning
from bigmix.fitting.options import FitKeywords, Options, RefineKeywords
from bigmix.fitting.trainer import Trainer
from bigmix.groups.array import ModelArray
from bigmix.groups.group_fit import GroupFit
from bigmix.groups.trainer import GroupTrainer, trainer_for
from bigmix.keywords import require_known, shows_keywords
from bigmix.models import HMM, Mixture, Model
from bigmix.models.scorable import scorer_of
from bigmix.models.spec import Family, ModelSpec

AnyFit = TypeVar("AnyFit", bound=Fit | GroupFit)


def warn_of(fit: AnyFit) -> AnyFit:
    """Issue a fit's warnings, at the line that made the public call."""
    for text in fit.warnings:
        warnings.warn(text, BigmixWarning, stacklevel=3)
    return fit


def _only_fit(trainer: Trainer | GroupTrainer) -> Fit | GroupFit:
    (fit,) = trainer.fits()
    # A trainer raises the error itself if no form can be started.
    assert not isinstance(fit, BigmixError)
    return fit


@overload
def fit_mixture(data: Data, n_components: int, *, by: str | Sequence[str], **keywords: Any) -> GroupFit: ...
@overload
def fit_mixture(
    data: Data, n_components: int, *, family: Family = ..., covariance_type: str = ..., **keywords: Unpack[FitKeywords]
) -> Fit[Mixture]: ...
@shows_keywords(Options)  # type: ignore[misc]
def fit_mixture(
    data: Data,
    n_components: int,
    *,
    family: Family = "gaussian",
    covariance_type: str = "full",
    **keywords: Unpack[FitKeywords],
) -> Fit[Mixture] | GroupFit:
    """Fit a mixture from scratch: many restarts on a sample, then accelerated EM on all of the data.

    Parameters
    ----------
    family : "gaussian", "student_t", "gaussian_mixture", "gamma", "von_mises", "poisson", "negative_binomial",
        "bernoulli" or "categorical"; or one for each variable or tuple of variables, by name
    covariance_type : "full", "tied", "diag", "spherical", or the name of a registered `CovarianceType`
    prior : "weak", the default, leaves nothing impossible and lends small classes a covariance; None is plain maximum
        likelihood; a `Prior` shrinks small classes or groups
    by : dimensions, or one variable of a table. Each group is fitted by itself, and the result is a `GroupFit`.
    seed : chooses the sample and the starts
    n_init : the number of starts; by default as many as the problem needs. With 1 there is no search at all.
    n_mix : the Gaussians in each component of the family "gaussian_mixture"; by default 2
    noise : add a last component, beyond `n_components`, that is uniform on the box of the data
    outliers : "set_aside", the default, leaves isolated wild rows out and counts them in `n_outliers`; "keep" fits them
    standardize : give each real feature zero mean and unit variance first
    pca : the principal components, or the share of variance, to keep of each variable or of some by name
    covariates : variables or coordinates on which Gaussian means and Poisson log-rates depend. Text becomes
        indicators, and "cycle(1 year)", or any other period, the sine and cosine of the time.
    weight_covariates : likewise, for the weights
    align_to : an earlier model, whose components keep their numbers
    max_iter, tol, reg_covar, fixed, pseudo_count, labels, callback, checkpoint : as in `refine`
    variables, feature_dim, sample_weight : the layout

    Notes
    -----
    It also takes the `fit_options` of a family of your own.

    Examples
    --------
    >>> import bigmix as bm
    >>> model = bm.fit_mixture([[0.0], [1.0], [2.0], [10.0], [11.0], [12.0]], 2).model
    >>> model.emission.means.round(2).tolist()
    [[1.0], [11.0]]
    """
    trainer = trainer_for(ModelSpec("mixture", family), data, [(n_components, covariance_type)], keywords)
    return warn_of(_only_fit(trainer))


@overload
def fit_hmm(data: Data, n_states: int, *, by: str | Sequence[str], **keywords: Any) -> GroupFit: ...
@overload
def fit_hmm(
    data: Data, n_states: int, *, family: Family = ..., covariance_type: str = ..., **keywords: Unpack[FitKeywords]
) -> Fit[HMM]: ...
@shows_keywords(Options)  # type: ignore[misc]
def fit_hmm(
    data: Data,
    n_states: int,
    *,
    family: Family = "gaussian",
    covariance_type: str = "full",
    **keywords: Unpack[FitKeywords],
) -> Fit[HMM] | GroupFit:
    """Fit an HMM from scratch. It takes all that `fit_mixture` does but `noise`, and more.

    Parameters
    ----------
    initial : "free", the default, learns the first state's probabilities; "stationary" ties them to the
        transitions; "uniform" makes them equal
    transition_covariates : in place of `weight_covariates`. Row t's govern the move into step t.
    lags : the earlier steps on which Gaussian means depend. A sequence's first so many count as missing.
    method : "scaled" or "log"; both are exact
    time, sequence, step : the layout. By default the times give the step, and gaps are missing steps; with
        `step="row"`, each row is one step.

    Examples
    --------
    >>> import pandas as pd
    >>> import bigmix as bm
    >>> calls = pd.DataFrame({"n": [1, 0, 2, 1, 21, 19, 24, 2, 0]})
    >>> bm.fit_hmm(calls, 2, family="poisson").model.predict(calls).tolist()
    [0, 0, 0, 0, 1, 1, 1, 0, 0]
    """
    trainer = trainer_for(ModelSpec("hmm", family), data, [(n_states, covariance_type)], keywords)
    return warn_of(_only_fit(trainer))


@overload
def refine(model: ModelArray, data: Data, **keywords: Unpack[RefineKeywords]) -> GroupFit: ...
@overload
def refine(model: Model, data: Data, *, by: str | Sequence[str], **keywords: Any) -> GroupFit: ...
@overload
def refine(model: Model, data: Data, **keywords: Unpack[RefineKeywords]) -> Fit: ...
@shows_keywords(Options, prior=...)  # type: ignore[misc]
def refine(
    model: Model | ModelArray,
    data: Data,
    **keywords: Unpack[RefineKeywords],
) -> Fit | GroupFit:
    """EM from the given parameters, step by step; for an HMM, Baum-Welch.

    Parameters
    ----------
    max_iter : the most M-steps; with `tol=0`, exactly this many
    tol : stop when the log-likelihood per observation, with any prior's penalty, changes by less
    reg_covar : a number is added to the diagonal of each covariance. The default is a floor
        that follows the data's scale, and 0 turns that floor off.
    outliers : as in `fit_mixture`. By default a fitted model goes on as it was fitted, and a hand-built one keeps them.
    fixed : the names of parameters to hold, or a mapping from their names to the values to hold
    prior : as in `fit_mixture`. By default it is the one that the model was fitted with; a hand-built model has none.
    pseudo_count : added to the count of every category, transition, start and weight that is not a structural zero
    initial : for an HMM, as in `fit_hmm`; by default a tied start stays tied, and any other is free
    labels : a variable's name or an array, of the components or states that are known; -1, NaN and "" are unknown.
        Text numbers the components in sorted order. The likelihood is that of the data and the labels together.
    by : refit each group, from this one model; a `ModelArray` knows its own. A group that it lacks is fitted afresh.
    callback : called after each pass with the fit so far, whose `stop_reason` is "running"; or with `by`, after each
        block, with `n_done` and `n_groups`
    checkpoint : a folder in which each pass is kept until the fit ends, so that the same call resumes it
    variables, feature_dim, time, sequence, step, sample_weight : the layout; a fitted model remembers its own
    """
    scorer_of(model)  # It refuses what is neither a model nor an array of them.
    require_known(keywords, RefineKeywords.__annotations__)
    trainer = trainer_for(model, data, [], keywords)
    return warn_of(_only_fit(trainer))
