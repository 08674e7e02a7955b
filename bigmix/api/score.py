"""`score` and `log_likelihood`."""

from collections.abc import Iterable, Sequence
from typing import Any, Unpack, cast

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.blocks.executor import executor_for
from bigmix.blocks.origin import Origin
from bigmix.data.containers import Data
from bigmix.data.observations import LayoutKeywords, Observations
from bigmix.data.observe import observe
from bigmix.data.results import label_results, real_type, with_dtype
from bigmix.data.time.past import entering, leaving
from bigmix.emissions.regression import regressions_in
from bigmix.kernels.memory import Array, Floats
from bigmix.keywords import shows_keywords
from bigmix.models import HMM, Model
from bigmix.models.array import ModelArray
from bigmix.models.base import scorer_of
from bigmix.posterior.hmm.forward import require_method
from bigmix.posterior.outputs import FILTER_STATE, chosen_outputs
from bigmix.posterior.rows import WEIGHT
from bigmix.storage.fingerprint import snapshot_of


def _of_label(responsibility: Floats, label: Array) -> Floats:
    return np.where(label < 0, np.nan, np.take_along_axis(responsibility, label[..., None], -1)[..., 0])


def require_diagnostics(model: Model, names: Sequence[str]) -> None:
    """Now, and not when the results are computed."""
    model = model.representative
    if "residual" in names:
        model.emission.distribution(np.zeros((model.emission.n_features, 1)))
    for part, own in regressions_in(model.emission) if "p_value" in names else ():
        if len(own) < model.emission.n_features or len(own) > 1:
            part._levels(0, np.ones(len(own), bool))


def score_observations(
    model: Model, observations: Observations, names: Sequence[str], method: str, first_messages: da.Array | None = None
) -> xr.Dataset:
    source, parts = observations.source.with_extra(WEIGHT, None), {"label_probability": ("responsibility", "label")}
    require_diagnostics(model, names)
    states, (source, first_messages) = first_messages, entering(cast(HMM, model), source, first_messages)
    needed = list(dict.fromkeys(part for name in names for part in parts.get(name, [name])))
    arrays = executor_for(source, model, model.n_components, method, first_messages).scores(model, needed)
    if "label_probability" in names:
        axes, given = range(arrays["responsibility"].ndim), (arrays["responsibility"], arrays["label"])
        arrays["label_probability"] = da.blockwise(
            _of_label, axes[:-1], given[0], axes, given[1], axes[:-1], concatenate=True, dtype=float
        )
    if FILTER_STATE in names:
        arrays[FILTER_STATE] = leaving(cast(HMM, model), source, arrays[FILTER_STATE])
    inputs = (*observations.source.with_extra(WEIGHT, None).inputs, states)
    origin = Origin({"method": method}, (*inputs, snapshot_of(inputs)))
    return label_results(model, observations, {name: arrays[name] for name in names}, origin)


def names_in(keep: str | Iterable[str] | None) -> list[str]:
    return [keep] if isinstance(keep, str) else list(() if keep is None else keep)


@shows_keywords()
def score(
    model: Model | ModelArray,
    data: Data,
    *,
    outputs: str | Iterable[str] | None = None,
    method: str = "scaled",
    keep: str | Iterable[str] | None = None,
    dtype: Any = "float64",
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
    names, dtype = chosen_outputs(model.kind, outputs), real_type(dtype)
    observations = observe(data, layout, model, names_in(keep), unseen=unseen)
    return with_dtype(score_observations(model, observations, names, method), dtype)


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
