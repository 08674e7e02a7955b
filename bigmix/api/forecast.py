"""`forecast`."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Unpack

import dask.array as da
import numpy as np
import xarray as xr

from bigmix import limits
from bigmix.api.score import require_distribution
from bigmix.chunked.hmm.prediction import next_states
from bigmix.chunked.origin import Origin
from bigmix.chunked.plan import block_bytes
from bigmix.constraints import parameter
from bigmix.emissions import Emission
from bigmix.errors import BigmixError
from bigmix.fitting.em import require_number
from bigmix.inference.hmm.forward import require_method
from bigmix.inference.imputation import imputed
from bigmix.inference.outputs import FILTER_STATE
from bigmix.inference.quantiles import quantiles_of
from bigmix.inference.rows import WEIGHT, Rows
from bigmix.kernels.memory import Floats
from bigmix.keywords import shows_keywords
from bigmix.labelled.containers import Data
from bigmix.labelled.features import as_map, as_variables
from bigmix.labelled.observations import LayoutKeywords, observe
from bigmix.labelled.results import label_results
from bigmix.models import HMM
from bigmix.models.base import require_model

HORIZON = "horizon"


def _ahead(first: Floats, transition: Floats, steps: int) -> Floats:
    result = np.empty((*first.shape[:-1], steps, first.shape[-1]))
    result[..., 0, :] = first
    for step in range(1, steps):
        result[..., step, :] = np.einsum("...i,ij->...j", result[..., step - 1, :], transition)
    return result


def _expected(probabilities: Floats, emission: Emission) -> Floats:
    flat = probabilities.reshape(-1, probabilities.shape[-1])
    unknown = Rows([np.full((len(flat), emission.n_features), np.nan)])
    return imputed(emission, unknown, flat).reshape(*probabilities.shape[:-1], emission.n_features)


def _levels(model: HMM, quantiles: Any) -> Floats:
    levels = parameter(
        "quantiles", list(quantiles) if isinstance(quantiles, Iterable) else [quantiles], {"levels": None}
    )
    if not ((levels > 0) & (levels < 1)).all():
        raise BigmixError(f"quantiles must be between 0 and 1, not {levels.tolist()}.")
    require_distribution(model)
    return levels


@shows_keywords()
def forecast(
    model: HMM,
    data: Data,
    steps: int,
    *,
    quantiles: Iterable[float] | None = None,
    method: str = "scaled",
    **layout: Unpack[LayoutKeywords],
) -> xr.Dataset:
    """Each sequence's future, lazily, for 1 to `steps` steps after its last observed one.

    Returns
    -------
    A Dataset on the sequences' dimensions and `horizon`, with `probability` by `state`, and
    `expected_<variable>` (or `expected`): the mean of a number, or the most probable category.
    With `quantiles`, each number also gets `quantile_<variable>` (or `quantile_value`), along `quantile`.
    All are missing for a sequence with no observation, or with zero likelihood.
    """
    require_model(model)
    if not isinstance(model, HMM):
        raise BigmixError("Only an HMM can forecast: a mixture's observations are independent.")
    require_number("steps", steps, 1, whole=True)
    limits.FORECAST_STEPS.require(steps)
    require_method(method)
    levels = None if quantiles is None else _levels(model, quantiles)
    observations, k, d = observe(data, layout, model), model.n_states, model.emission.n_features
    first = next_states(model, observations.source.with_extra(WEIGHT, None), method)
    labelled = label_results(model, observations, {FILTER_STATE: first}, Origin({}))[FILTER_STATE]
    room = max(block_bytes() * k // (steps * (k + d * (1 if levels is None else 1 + len(levels)))), 8 * k)
    if first.ndim > 1 and first.size and 8 * np.prod(first.chunksize) > room:
        first = first.rechunk(dict.fromkeys(range(first.ndim - 1), "auto"), block_size_limit=room)
    transition, lead = model.transition / model.transition.sum(axis=1, keepdims=True), first.chunks[:-1]
    ahead = da.map_blocks(
        _ahead,
        first,
        steps=steps,
        transition=transition,
        new_axis=first.ndim - 1,
        chunks=(*lead, (steps,), (k,)),
        dtype=float,
    )
    expected = ahead.map_blocks(_expected, model.emission, chunks=(*lead, (steps,), (d,)), meta=ahead)
    dims, feature_dims, features = (
        (*labelled.dims[:-1], HORIZON),
        observations.schema.layout.feature_dims,
        observations.features,
    )
    feature_dim = next(iter(feature_dims), "")
    variables = {"probability": xr.Variable((*dims, "state"), ahead, {"long_name": "probability of the state"})}
    coords = {**labelled.coords, HORIZON: np.arange(1, steps + 1), "state": np.arange(k)}
    vocabularies, factors = model.emission.vocabularies, model.unit_factors(features)
    found = {"expected": as_variables(expected, dims, feature_dim, features, vocabularies, range(d), factors)}
    if levels is not None:
        chunks, coords["quantile"] = (*lead, (steps,), (len(levels),), (d,)), levels
        values = ahead.map_blocks(
            partial(quantiles_of, model.emission, levels), new_axis=ahead.ndim, chunks=chunks, dtype=float
        )
        each = as_variables(values, (*dims, "quantile"), feature_dim, features, [None] * d, range(d), factors)
        numbers = {
            feature.variable for feature, vocabulary in zip(features, vocabularies, strict=True) if not vocabulary
        }
        found["quantile"] = {name: variable for name, variable in each.items() if name in numbers}
    for kind, name, variable in ((kind, *pair) for kind, each in found.items() for pair in each.items()):
        own = [feature for feature in features if feature.variable == name]
        variable.attrs = {} if own[0].units is None else {"units": own[0].units}
        if len(feature_dims) > 1 and own[0].index is not None:
            variable = as_map(variable, own, observations.arrays[name])
        elif own[0].label is not None and feature_dim in observations.arrays[name].coords:
            coords[feature_dim] = observations.arrays[name][feature_dim].values[[feature.index or 0 for feature in own]]
        variables[kind if name is None and kind == "expected" else f"{kind}_{name or 'value'}"] = variable
    return xr.Dataset(variables, coords)
