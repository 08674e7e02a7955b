"""`score` and `log_likelihood`."""

from collections.abc import Iterable
from typing import Unpack, cast

import dask.array as da
import xarray as xr
from numpy.typing import DTypeLike

from bigmix.blocks.executor import executor_for
from bigmix.blocks.origin import Origin
from bigmix.data.containers import Data
from bigmix.data.observations import LayoutKeywords, Observations
from bigmix.data.observe import observe
from bigmix.data.results.labelling import label_results, real_type, with_dtype
from bigmix.data.time.past import entering, leaving
from bigmix.groups.array import ModelArray
from bigmix.keywords import shows_keywords
from bigmix.models import HMM, Model
from bigmix.models.scorable import scorer_of
from bigmix.posterior.hmm.forward import require_method
from bigmix.posterior.outputs import Request, requested_outputs
from bigmix.posterior.quantities import FILTER_STATE
from bigmix.posterior.rows import WEIGHT
from bigmix.storage.fingerprint import snapshot_of


def score_observations(
    model: Model, observations: Observations, request: Request, method: str, filters: da.Array | None = None
) -> xr.Dataset:
    """The lazy, labelled outputs. An HMM's sequences go on from the `filters` of earlier steps, if given."""
    request.check(model.representative)
    unweighted = observations.source.with_extra(WEIGHT, None)
    source, first_messages = entering(cast(HMM, model), unweighted, filters)
    arrays = executor_for(source, model, model.n_components, method, first_messages).scores(model, request)
    if FILTER_STATE in arrays:
        arrays[FILTER_STATE] = leaving(cast(HMM, model), source, arrays[FILTER_STATE])

    inputs = (*unweighted.inputs, filters)
    origin = Origin({"method": method}, (*inputs, snapshot_of(inputs)))
    return label_results(model, observations, request, arrays, origin)


def names_in(names: str | Iterable[str] | None) -> list[str]:
    """A keyword that takes one name, several or none, as a list."""
    if names is None:
        return []
    return [names] if isinstance(names, str) else list(names)


@shows_keywords()
def score(
    model: Model | ModelArray,
    data: Data,
    *,
    outputs: str | Iterable[str] | None = None,
    method: str = "scaled",
    keep: str | Iterable[str] | None = None,
    dtype: DTypeLike = "float64",
    unseen: str = "error",
    **layout: Unpack[LayoutKeywords],
) -> xr.Dataset:
    """Score every observation, lazily. Only a long table's ids and times are read by the call.

    If such a table is lazy and not sorted by sequence and time, the call sorts a copy of it on disk.

    Parameters
    ----------
    outputs : the result variables; by default `log_density`, `responsibility`, `label` and, for an
        HMM, `sequence_log_likelihood`
    method : for an HMM, "scaled" or "log"; both are exact
    keep : variables of the input to carry into the results, as coordinates; `sequence` and `time` always are
    dtype : "float32" halves the real outputs; arithmetic, and the totals of sequences, stay float64
    unseen : with "missing", a category or a group that the model lacks counts as missing
    variables, feature_dim, time, sequence, step, sample_weight : the layout; a fitted model remembers its own

    Returns
    -------
    A Dataset of Dask arrays on the input's dimensions and coordinates.
    """
    model = scorer_of(model)
    require_method(method)
    request = requested_outputs(model.kind, outputs)
    real_dtype = real_type(dtype)
    observations = observe(data, layout, model, names_in(keep), unseen=unseen)
    return with_dtype(score_observations(model, observations, request, method), real_dtype)


@shows_keywords()
def log_likelihood(
    model: Model | ModelArray,
    data: Data,
    *,
    method: str = "scaled",
    unseen: str = "error",
    **layout: Unpack[LayoutKeywords],
) -> float:
    """The total log-likelihood, with the keywords of `score`. Missing observations are skipped; -inf is kept."""
    model = scorer_of(model)
    source = observe(data, layout, model, unseen=unseen).source
    with source.places.naming_faults():
        (totals,) = executor_for(source, model, model.n_components, method).totals([model], False)
    return float(totals["log_likelihood"])
