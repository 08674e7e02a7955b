"""`score` and `log_likelihood`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Unpack, cast

import dask.array as da
import xarray as xr

from bigmix.chunked.executor import passes_over
from bigmix.chunked.hmm.executor import hmm_scores
from bigmix.chunked.mixture import mixture_scores
from bigmix.chunked.origin import Origin
from bigmix.inference.hmm.forward import require_method
from bigmix.inference.outputs import chosen_outputs
from bigmix.labelled.containers import Data
from bigmix.labelled.observations import LayoutKeywords, Observations, observe
from bigmix.labelled.results import label_results
from bigmix.models import HMM, Mixture, Model
from bigmix.models.base import require_model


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
