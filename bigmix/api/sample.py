"""`sample`."""

import math
from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from bigmix import limits
from bigmix.blocks.plan import Grid, block_bytes, edges_of, sizes, split
from bigmix.blocks.simulation import simulate
from bigmix.data.containers import DEFAULT_FEATURE_DIM
from bigmix.data.covariates import covariate_columns, given_covariates, time_for_cycles
from bigmix.data.features import as_variables
from bigmix.data.side_columns import in_chunks_of
from bigmix.data.time.cycles import Clock, period_of
from bigmix.data.time.step import Step
from bigmix.data.time.timeline import DEFAULT_TIME
from bigmix.em.em import require_number
from bigmix.emissions.covariates import period_in
from bigmix.emissions.regression import regressions_in
from bigmix.emissions.side_columns import SideColumn
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array
from bigmix.models import Model
from bigmix.models.base import require_model
from bigmix.models.maps import grid_of, on_grid
from bigmix.models.terms import Terms, terms_of
from bigmix.schema import Schema

_START_OF_2000 = 946_684_800.0


def _as_dataset(model: Model, dims: list[str], values: da.Array) -> xr.Dataset:
    schema, features, data = model.schema or Schema(()), model.features, xr.Dataset()
    feature_dim = next(iter(schema.layout.feature_dims), DEFAULT_FEATURE_DIM)
    vocabularies, order = model.emission.vocabularies, range(len(features))
    variables = as_variables(values, dims, feature_dim, features, vocabularies, order, model.unit_factors())
    for name, variable in variables.items():
        own = [feature for feature in features if feature.variable == name]
        coords = {} if own[0].label is None else {feature_dim: [feature.label for feature in own]}
        if schema.grid and own[0].index is not None:
            sizes, coords, places = grid_of(schema, own)
            variable = on_grid(variable, feature_dim, places, sizes)
        data[name or "value"] = variable.dims, variable.data, {} if own[0].units is None else {"units": own[0].units}
        data.coords.update(coords)
    return data


def _times(model: Model, terms: Terms, length: int) -> Array:
    """At the interval of the fit; failing that, one that shows the shortest cycle."""
    periods = [period_of(term) for term in terms.of_emission + terms.of_classes if period_in(term) is not None]
    clock, interval = Clock(None) if periods[0].unit == "number" else Clock(), model.schema and model.schema.interval
    if clock.year is None:
        return np.arange(length) * (Step.of(interval).size if interval else 1)
    step = Step.of(interval) if interval else Step(min(86_400, min(map(clock.length, periods)) / 24), "second")
    seconds = clock.later(np.array(_START_OF_2000), step, np.arange(length))
    dates = np.round(seconds * 1000).astype("M8[ms]")
    has_durations = any(period_in(term) and each.kind == "durations" for term, each in terms.quantities.items())
    return dates - dates[:1] if has_durations else dates


def _covariates(model: Model, given: Any, shape: dict[str, int], grid: Grid) -> tuple[Any, dict[SideColumn, da.Array]]:
    """As coordinates, and as side columns."""
    terms, dataset = terms_of(model), given_covariates(given, terms_of(model), shape, {})  # type: ignore[arg-type]
    name = (model.schema and model.schema.layout.time) or DEFAULT_TIME
    if terms.has_cycles and time_for_cycles(dataset, name) not in dataset.variables:
        dim = name if name in shape else list(shape)[-1]
        dataset = dataset.assign_coords({name: (dim, _times(model, terms, shape[dim]))})
    if lacking := [each for each in terms.variables if each not in dataset.variables]:
        raise BigmixError(f"The model needs the covariates {listing(lacking)}. Give them as covariates.")
    time, chunks = time_for_cycles(dataset, name), dict(zip(shape, map(sizes, grid), strict=True))
    columns = covariate_columns(dataset, terms, shape, time)[0]
    names = [each for each in (*terms.variables, time, *shape) if each in dataset.variables]
    own = {each: dataset.variables[each] for each in names if {*dataset.variables[each].dims} <= {*shape}}
    return own, {key: in_chunks_of(column, chunks) for key, column in columns.items()}


def sample(
    model: Model,
    size: int | Mapping[str, int],
    *,
    seed: int = 0,
    chunks: Mapping[str, int] | None = None,
    covariates: Any = None,
) -> xr.Dataset:
    """Simulate data from a model, lazily.

    Parameters
    ----------
    size : the number of observations, or the size of each dimension that indexes them; an HMM
        runs along `time`
    seed : with the same seed and chunks, the data is the same
    chunks : the chunk length along some dimensions; the others are chosen to suit
    covariates : those that the model needs: a Dataset, a table or a mapping. Lags begin at their centre. Cycles go by
        the time there or, without one, by even steps from 2000.

    Returns
    -------
    The model's variables, or one named `value`, with the coordinate `true_label`, and any covariates
    as coordinates too.
    """
    require_model(model)
    require_number("seed", seed, 0, whole=True)
    time = ((model.schema and model.schema.layout.time) or DEFAULT_TIME) if model.kind == "hmm" else None
    shape, chunks = dict(size) if isinstance(size, Mapping) else {time or "observation": size}, chunks or {}
    dims = list(shape)
    if time is not None:
        if time not in shape and DEFAULT_TIME not in shape:
            raise BigmixError(f"An HMM's size needs the dimension {time!r}, but it has {dims}.")
        time = time if time in shape else DEFAULT_TIME
        shape[time] = shape.pop(time)
    for dim, length in (*shape.items(), *chunks.items()):
        if dim not in shape:
            raise BigmixError(f"chunks names {dim!r}, which is not among the dimensions {list(shape)}.")
        require_number(f"The length of {dim!r}", length, 1, whole=True)
    effects = [model.effects, *(part.effects for part, _ in regressions_in(model.emission))]
    n_more = sum(2 * len(each.centre) + 2 * model.n_components for each in effects if each)
    rows = max(1, block_bytes() // (16 * model.emission.n_features + 8 + 8 * n_more))
    free = math.prod(length for dim, length in shape.items() if dim not in chunks)
    limits.SAMPLE_CHUNKS.require(-(-free // rows) * math.prod(-(-shape[dim] // n) for dim, n in chunks.items()))
    grid = tuple(
        edges_of(c) for c in da.core.normalize_chunks(tuple(chunks.get(d, -1) for d in shape), tuple(shape.values()))
    )
    grid = split(grid, rows, [i for i, dim in enumerate(shape) if dim not in chunks])
    given, extras = _covariates(model, covariates, shape, grid)
    values, labels = simulate(model, grid, seed, extras)
    data = _as_dataset(model, list(shape), values).assign_coords(given)
    data.coords["true_label"] = list(shape), labels, {"long_name": f"{model.class_dim} that was drawn"}
    return data.transpose(*dims, ...)
