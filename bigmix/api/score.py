"""`score` and `log_likelihood`."""

from collections.abc import Iterable, Sequence
from typing import Unpack

import dask.array as da
import xarray as xr

from bigmix.chunked.executor import executor_for
from bigmix.chunked.origin import Origin
from bigmix.inference.hmm.forward import require_method
from bigmix.inference.outputs import chosen_outputs
from bigmix.inference.rows import WEIGHT
from bigmix.keywords import shows_keywords
from bigmix.labelled.containers import Data
from bigmix.labelled.observations import LayoutKeywords, Observations, observe
from bigmix.labelled.results import label_results
from bigmix.models import Model
from bigmix.models.base import require_model
from bigmix.storage.absent_chunks import warn_of_absent_chunks


def score_observations(
    model: Model, observations: Observations, names: Sequence[str], method: str, first_messages: da.Array | None = None
) -> xr.Dataset:
    source = observations.source.with_extra(WEIGHT, None)
    warn_of_absent_chunks(source.columns)
    arrays = executor_for(source, model, model.n_components, method, first_messages).scores(model, names)
    return label_results(model, observations, arrays, Origin({"method": method}, (*source.inputs, first_messages)))


@shows_keywords()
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


@shows_keywords()
def log_likelihood(model: Model, data: Data, *, method: str = "scaled", **layout: Unpack[LayoutKeywords]) -> float:
    """The total log-likelihood, from partial sums. Missing observations are skipped; -inf is kept."""
    require_model(model)
    source = observe(data, layout, model).source
    warn_of_absent_chunks(source.columns)
    with source.places.naming_faults():
        (totals,) = executor_for(source, model, model.n_components, method).totals([model], False)
    return float(totals["log_likelihood"])
