"""`fit_mixture` and `refine`."""

import warnings
from collections.abc import Callable, Sequence

from bigmix.chunked.mixture import MixturePasses
from bigmix.chunked.sampling import draw_sample
from bigmix.emissions.contract import Form, Rules, family_named
from bigmix.emissions.covariance import covariance_type_named
from bigmix.errors import BigmixWarning
from bigmix.fitting.em import DEFAULT_MAX_ITER, DEFAULT_TOL, Ascent, Settings, passes, require_number
from bigmix.fitting.fit import Fit, outcome
from bigmix.fitting.starts import best_mixture
from bigmix.labelled.containers import Data
from bigmix.labelled.observations import observe
from bigmix.labelled.scoring import require_model
from bigmix.models import Mixture, Model
from bigmix.schema import Layout

Callback = Callable[[Fit], object]

_SAMPLE_SIZE = 20_000


def _finish(
    start: Model, evaluate: MixturePasses, settings: Settings, callback: Callback | None, other_passes: int
) -> Fit:
    ascent = Ascent(start, settings)
    for _ in passes([ascent], evaluate):  # type: ignore[arg-type]
        if callback is not None:
            callback(outcome(ascent, other_passes))
    fit = outcome(ascent, other_passes)
    for text in fit.warnings:
        warnings.warn(text, BigmixWarning, stacklevel=3)
    return fit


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
    variables: str | Sequence[str] | None = None,
    feature_dim: str | None = None,
    callback: Callback | None = None,
) -> Fit[Mixture]:
    """Fit a mixture from scratch: restarts on a sample, then EM on all of the data.

    Parameters
    ----------
    family, covariance_type : the form of the components
    seed : chooses the sample and the starts
    max_iter, tol, reg_covar, callback : as in `refine`
    variables, feature_dim : the layout
    """
    settings = Settings(max_iter, tol, Rules(reg_covar))
    require_number("n_components", n_components, 1, whole=True)
    require_number("seed", seed, 0, whole=True)
    covariance_type_named(covariance_type)
    emission_type = family_named(family)
    observations = observe(data, Layout(feature_dim), variables)
    with observations.source.places.naming_faults():
        evaluate = MixturePasses(observations.source, n_components)
        evaluate.blocks.keep_if_small()
        sample = draw_sample(evaluate.blocks, max(_SAMPLE_SIZE, 50 * n_components), seed)
        start = best_mixture(sample, emission_type, Form(n_components, covariance_type), settings, seed)
        return _finish(start.replace(schema=observations.schema), evaluate, settings, callback, 1)


def refine(
    model: Mixture,
    data: Data,
    *,
    max_iter: int = DEFAULT_MAX_ITER,
    tol: float = DEFAULT_TOL,
    reg_covar: float | None = None,
    variables: str | Sequence[str] | None = None,
    feature_dim: str | None = None,
    callback: Callback | None = None,
) -> Fit:
    """Plain EM from the given parameters.

    Parameters
    ----------
    max_iter : the most M-steps; with `tol=0`, exactly this many
    tol : stop when the log-likelihood per observation changes by less
    reg_covar : a number is added to the diagonal of each covariance, and 0 is plain maximum
        likelihood. The default is a floor that follows the data's scale.
    variables, feature_dim : the layout; a fitted model remembers its own
    callback : called after each pass with the fit so far, whose `stop_reason` is "running"
    """
    require_model(model)
    settings = Settings(max_iter, tol, Rules(reg_covar))
    observations = observe(data, Layout(feature_dim), variables, model)
    with observations.source.places.naming_faults():
        evaluate = MixturePasses(observations.source, model.n_components)
        evaluate.blocks.keep_if_small()
        return _finish(model.replace(schema=observations.schema), evaluate, settings, callback, 0)
