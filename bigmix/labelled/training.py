"""`fit_mixture` and `refine`."""

import warnings
from collections.abc import Callable
from typing import Unpack

from bigmix.chunked.sampling import draw_sample
from bigmix.emissions.contract import Form, Rules
from bigmix.emissions.covariance import covariance_type_named
from bigmix.errors import BigmixWarning
from bigmix.fitting.em import DEFAULT_MAX_ITER, DEFAULT_TOL, Ascent, Evaluate, Settings, passes, require_number
from bigmix.fitting.fit import Fit, outcome
from bigmix.fitting.starts import best_start
from bigmix.labelled.containers import Data
from bigmix.labelled.observations import Blank, LayoutKeywords, observe
from bigmix.labelled.scoring import passes_over, require_model
from bigmix.models import HMM, Mixture, Model

Callback = Callable[[Fit], object]

_SAMPLE_SIZE = {"mixture": 20_000, "hmm": 50_000}


def _finish(start: Model, evaluate: Evaluate, settings: Settings, callback: Callback | None, other_passes: int) -> Fit:
    ascent = Ascent(start, settings)
    for _ in passes([ascent], evaluate):
        if callback is not None:
            callback(outcome(ascent, other_passes))
    fit = outcome(ascent, other_passes)
    for text in fit.warnings:
        warnings.warn(text, BigmixWarning, stacklevel=4)
    return fit


def _fit(
    blank: Blank,
    data: Data,
    form: Form,
    settings: Settings,
    seed: int,
    method: str,
    callback: Callback | None,
    layout: LayoutKeywords,
) -> Fit:
    require_number("n_states" if blank.kind == "hmm" else "n_components", form.n_components, 1, whole=True)
    require_number("seed", seed, 0, whole=True)
    covariance_type_named(form.covariance_type)
    observations = observe(data, layout, blank)
    families = blank.families(observations.schema.features)
    with observations.source.places.naming_faults():
        evaluate = passes_over(observations.source, blank, form.n_components, method)
        evaluate.blocks.keep_if_small()
        size = max(_SAMPLE_SIZE[blank.kind], 50 * form.n_components)
        sample = draw_sample(evaluate.blocks, size, seed, families, blank.kind == "hmm")
        start = best_start(sample, families[0], form, settings, seed)
        return _finish(start.replace(schema=observations.schema), evaluate, settings, callback, 1)


def fit_mixture(
    data: Data,
    n_components: int,
    *,
    family: str = "gaussian",
    covariance_type: str = "full",
    seed: int = 0,
    max_iter: int = DEFAULT_MAX_ITER,
    tol: float = DEFAULT_TOL,
    reg_covar: float | None = None,
    callback: Callback | None = None,
    **layout: Unpack[LayoutKeywords],
) -> Fit[Mixture]:
    """Fit a mixture from scratch: restarts on a sample, then EM on all of the data."""
    form, settings = Form(n_components, covariance_type), Settings(max_iter, tol, Rules(reg_covar))
    return _fit(Blank("mixture", family), data, form, settings, seed, "scaled", callback, layout)


def fit_hmm(
    data: Data,
    n_states: int,
    *,
    family: str = "gaussian",
    covariance_type: str = "full",
    seed: int = 0,
    max_iter: int = DEFAULT_MAX_ITER,
    tol: float = DEFAULT_TOL,
    reg_covar: float | None = None,
    method: str = "scaled",
    callback: Callback | None = None,
    **layout: Unpack[LayoutKeywords],
) -> Fit[HMM]:
    """Fit an HMM from scratch, as `fit_mixture` does a mixture."""
    form, settings = Form(n_states, covariance_type), Settings(max_iter, tol, Rules(reg_covar))
    return _fit(Blank("hmm", family), data, form, settings, seed, method, callback, layout)


def refine(
    model: Model,
    data: Data,
    *,
    max_iter: int = DEFAULT_MAX_ITER,
    tol: float = DEFAULT_TOL,
    reg_covar: float | None = None,
    method: str = "scaled",
    callback: Callback | None = None,
    **layout: Unpack[LayoutKeywords],
) -> Fit:
    """Plain EM from the given parameters; for an HMM, Baum-Welch.

    Parameters
    ----------
    max_iter : the most M-steps; with `tol=0`, exactly this many
    tol : stop when the log-likelihood per observation changes by less
    reg_covar : a number is added to the diagonal of each covariance, and 0 is plain maximum
        likelihood. The default is a floor that follows the data's scale.
    callback : called after each pass with the fit so far, whose `stop_reason` is "running"
    """
    require_model(model)
    settings = Settings(max_iter, tol, Rules(reg_covar))
    observations = observe(data, layout, model)
    with observations.source.places.naming_faults():
        evaluate = passes_over(observations.source, model, model.n_components, method)
        evaluate.blocks.keep_if_small()
        return _finish(model.replace(schema=observations.schema), evaluate, settings, callback, 0)
