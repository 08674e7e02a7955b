"""`sample`."""

import math
from collections.abc import Hashable, Mapping, Sequence

import dask.array as da
import numpy as np
import xarray as xr

from bigmix import limits
from bigmix.blocks.plan import Grid, block_bytes, edges_of, sizes, split
from bigmix.blocks.simulation import simulate
from bigmix.data.alignment import in_chunks_of
from bigmix.data.containers import DEFAULT_FEATURE_DIM
from bigmix.data.covariates import DataVariables, time_for_cycles
from bigmix.data.features.restoring import as_variables
from bigmix.data.pandas_types import DEFAULT_TIME
from bigmix.data.side_columns.scenario import Scenario, scenario_dataset, variables_of
from bigmix.data.time.cycles import Clock, period_of
from bigmix.data.time.step import Step
from bigmix.em.em import require_number
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array
from bigmix.models import Model
from bigmix.models.covariate_spec import covariate_spec_of, slope_counts
from bigmix.models.maps import grid_of, on_grid
from bigmix.models.scorable import require_model
from bigmix.schema import Schema

# In seconds.
_START_OF_2000 = 946_684_800.0
_DAY = 86_400

Shape = dict[Hashable, int]
"""The length of each dimension that indexes observations. An HMM's time is last."""


def sample(
    model: Model,
    size: int | Mapping[str, int],
    *,
    seed: int = 0,
    chunks: Mapping[str, int] | None = None,
    covariates: Scenario | None = None,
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
    schema = model.schema or Schema(())
    time = schema.layout.time or DEFAULT_TIME

    if not isinstance(size, Mapping):
        size = {time if model.kind == "hmm" else "observation": size}
    shape: Shape = dict(size.items())
    if model.kind == "hmm":
        shape = _with_time_last(shape, time)
    grid = _grid(model, shape, dict((chunks or {}).items()))

    scenario = _scenario(model, covariate_spec_of(model).cycles, covariates, shape, time)
    clock_time = time_for_cycles(scenario, time)
    columns = DataVariables(scenario, shape, clock_time, schema.covariates).build(model.side_columns)
    lengths = dict(zip(shape, map(sizes, grid), strict=True))
    extras = {column: in_chunks_of(values, lengths) for column, values in columns.items()}
    values, labels = simulate(model, grid, seed, extras)

    data = _as_dataset(model, schema, list(shape), values)
    data = data.assign_coords(_coordinates(scenario, [*variables_of(model.side_columns), clock_time], shape))
    data.coords["true_label"] = list(shape), labels, {"long_name": f"{model.class_dim} that was drawn"}
    return data.transpose(*size, ...)


def _with_time_last(shape: Shape, time: str) -> Shape:
    """Move the time to the end of the shape. It may have the name that it had in the fit, or the default one."""
    name = time if time in shape else DEFAULT_TIME
    if name not in shape:
        raise BigmixError(f"An HMM's size needs the dimension {time!r}, but it has {list(shape)}.")
    return {dim: length for dim, length in shape.items() if dim != name} | {name: shape[name]}


def _n_chunks(length: int, chunk_length: int) -> int:
    """Divide and round up, in whole numbers, since a length may be too large for a float."""
    return -(-length // chunk_length)


def _grid(model: Model, shape: Shape, chunks: Shape) -> Grid:
    """Cut the result into the chunks that were asked for, and along the other dimensions into blocks."""
    for dim, length in (*shape.items(), *chunks.items()):
        if dim not in shape:
            raise BigmixError(f"chunks names {dim!r}, which is not among the dimensions {list(shape)}.")
        require_number(f"The length of {dim!r}", length, 1, whole=True)

    block_rows = max(1, block_bytes() // _bytes_per_row(model))
    n_free_rows = math.prod(length for dim, length in shape.items() if dim not in chunks)
    n_asked = math.prod(_n_chunks(shape[dim], length) for dim, length in chunks.items())
    limits.SAMPLE_CHUNKS.require(n_asked * _n_chunks(n_free_rows, block_rows))

    asked = da.core.normalize_chunks(tuple(chunks.get(dim, -1) for dim in shape), tuple(shape.values()))
    free_axes = [axis for axis, dim in enumerate(shape) if dim not in chunks]
    return split(tuple(map(edges_of, asked)), block_rows, free_axes)


def _bytes_per_row(model: Model) -> int:
    """Estimate the memory of a draw. It sets the default chunks, and so decides which data a seed gives."""
    n_values = 2 * model.emission.n_features + 1
    for n_slopes in slope_counts(model):
        n_values += 2 * n_slopes + 2 * model.n_components
    return 8 * n_values


def _scenario(model: Model, cycles: Sequence[str], covariates: Scenario | None, shape: Shape, time: str) -> xr.Dataset:
    """Collect the variables that the model's side columns need. Times that are not given are made up."""
    columns = model.side_columns
    scenario = scenario_dataset(covariates, columns, shape, {})
    if cycles and time_for_cycles(scenario, time) not in scenario.variables:
        dim = time if time in shape else list(shape)[-1]
        scenario = scenario.assign_coords({time: (dim, _even_times(model.schema or Schema(()), cycles, shape[dim]))})

    lacking = [name for name in variables_of(columns) if name not in scenario.variables]
    if lacking:
        raise BigmixError(f"The model needs the covariates {listing(lacking)}. Give them as covariates.")
    return scenario


def _even_times(schema: Schema, cycles: Sequence[str], length: int) -> Array:
    """Make times at the interval of the fit; failing that, at one that shows the shortest cycle."""
    periods = [period_of(cycle) for cycle in cycles]
    interval = Step.of(schema.interval) if schema.interval else None
    if periods[0].unit == "number":
        return np.arange(length) * (interval.size if interval else 1)

    clock = Clock()
    if interval is None:
        interval = Step(min(_DAY, min(map(clock.length, periods)) / 24), "second")
    seconds = clock.later(np.array(_START_OF_2000), interval, np.arange(length))
    dates = np.round(seconds * 1000).astype("M8[ms]")

    kinds = [quantity.kind for name, quantity in schema.covariates.items() if name in cycles]
    return dates - dates[:1] if "durations" in kinds else dates


def _coordinates(scenario: xr.Dataset, names: Sequence[str | None], shape: Shape) -> dict[Hashable, xr.Variable]:
    """Pick those of the named variables, and of the dimensions' own, that lie along the result."""
    variables = {name: scenario.variables[name] for name in (*names, *shape) if name in scenario.variables}
    return {name: variable for name, variable in variables.items() if {*variable.dims} <= {*shape}}


def _as_dataset(model: Model, schema: Schema, dims: list[Hashable], values: da.Array) -> xr.Dataset:
    """Give the drawn features the variables, units and coordinates that they had in the fit."""
    features = model.features
    feature_dim = next(iter(schema.layout.feature_dims), DEFAULT_FEATURE_DIM)
    order = range(len(features))
    variables = as_variables(
        values, dims, feature_dim, features, model.emission.vocabularies, order, model.unit_factors()
    )

    data = xr.Dataset()
    for name, variable in variables.items():
        its_features = [feature for feature in features if feature.variable == name]
        first = its_features[0]
        coords: dict[str, object] = {}
        if first.label is not None:
            coords[feature_dim] = [feature.label for feature in its_features]
        if schema.grid and first.index is not None:
            grid_sizes, coords, places = grid_of(schema, its_features)
            variable = on_grid(variable, feature_dim, places, grid_sizes)

        attrs = {} if first.units is None else {"units": first.units}
        data[name or "value"] = variable.dims, variable.data, attrs
        data.coords.update(coords)
    return data
