"""`score` and `log_likelihood`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Unpack, cast

import dask.array as da
import xarray as xr

from bigmix.chunked.hmm import HmmPasses, hmm_scores
from bigmix.chunked.mixture import MixturePasses, mixture_scores
from bigmix.chunked.origin import Origin
from bigmix.chunked.source import Source
from bigmix.errors import BigmixError
from bigmix.labelled.blank import Blank
from bigmix.labelled.containers import Data
from bigmix.labelled.observations import LayoutKeywords, Observations, observe
from bigmix.labelled.results import label_results
from bigmix.models import HMM, Mixture, Model
from bigmix.models.outputs import chosen_outputs
from bigmix.models.recursion import forgets, require_method


def require_model(model: Any) -> None:
    if not isinstance(model, Model):
        hint = " Pass its .model." if hasattr(model, "model") else ""
        hint = " Convert it with from_sklearn or from_hmmlearn." if hasattr(model, "get_params") else hint
        raise BigmixError(f"model must be a Mixture or an HMM, not a {type(model).__name__}.{hint}")


def passes_over(source: Source, subject: Model | Blank, n_components: int, method: str) -> Any:
    """The function that reads the data once, for models like `subject`."""
    require_method(method)
    if subject.kind == "mixture":
        return MixturePasses(source, n_components)
    return HmmPasses(source, n_components, method, not isinstance(subject, HMM) or forgets(subject))


def score_observations(
    model: Model, observations: Observations, names: Sequence[str], method: str, opening: da.Array | None = None
) -> xr.Dataset:
    source, milestones = replace(observations.source, weights=None), {}  # type: ignore[var-annotated]
    if isinstance(model, HMM):
        arrays, milestones = hmm_scores(model, source, names, method, opening)
    else:
        arrays = mixture_scores(cast(Mixture, model), source, names)
    origin = Origin({"method": method}, (*source.inputs, opening), milestones)
    return label_results(model, observations, arrays, origin)


def score(
    model: Model,
    data: Data,
    *,
    outputs: str | Iterable[str] | None = None,
    method: str = "scaled",
    **layout: Unpack[LayoutKeywords],
) -> xr.Dataset:
    """Score every observation, lazily. Only a long table's ids and times are read by the call.

    Parameters
    ----------
    outputs : the result variables; by default `log_density`, `responsibility`, `label` and, for an
        HMM, `sequence_log_likelihood`
    method : for an HMM, "scaled" or "log"; both are exact
    variables, feature_dim, time, sequence, step, sample_weight : the layout; a fitted model remembers its own

    Returns
    -------
    A Dataset of Dask arrays on the input's dimensions and coordinates.
    """
    require_model(model)
    require_method(method)
    names = chosen_outputs(model.kind, outputs)
    return score_observations(model, observe(data, layout, model), names, method)


def log_likelihood(model: Model, data: Data, *, method: str = "scaled", **layout: Unpack[LayoutKeywords]) -> float:
    """The total log-likelihood, from partial sums. Missing observations are skipped; -inf is kept."""
    require_model(model)
    source = observe(data, layout, model).source
    with source.places.naming_faults():
        (totals,) = passes_over(source, model, model.n_components, method)([model], False)
    return float(totals["log_likelihood"])
