"""`forecast`."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Unpack

import dask.array as da
import numpy as np
import xarray as xr

from bigmix import limits
from bigmix.blocks.hmm.prediction import CLOCK, LastStates, last_steps
from bigmix.blocks.origin import Origin
from bigmix.blocks.plan import block_bytes
from bigmix.constraints import parameter
from bigmix.data.alignment import in_chunks_of
from bigmix.data.containers import Data
from bigmix.data.features.restoring import as_map, as_variables
from bigmix.data.observations import LayoutKeywords, Observations
from bigmix.data.observe import observe
from bigmix.data.pandas_types import DEFAULT_TIME, zone_name
from bigmix.data.results.labelling import label_results
from bigmix.data.side_columns.future import HORIZON, FutureColumns, future_columns
from bigmix.data.side_columns.scenario import Scenario
from bigmix.data.time.cycles import Clock
from bigmix.em.em import require_number
from bigmix.emissions.base import Vocabulary
from bigmix.emissions.base.side_columns import blank_skipped, carrying
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats
from bigmix.keywords import shows_keywords
from bigmix.models import HMM
from bigmix.models.scorable import require_model
from bigmix.posterior.diagnostics import require_distribution
from bigmix.posterior.hmm.forward import require_method
from bigmix.posterior.hmm.future import future
from bigmix.posterior.outputs import FilterState, Request
from bigmix.posterior.quantiles import quantiles_of
from bigmix.posterior.quantities import FILTER_STATE
from bigmix.posterior.rows import WEIGHT
from bigmix.schema import TIME_ZONE

_UNNAMED_INDEX = "index"


@shows_keywords()
def forecast(
    model: HMM,
    data: Data,
    steps: int,
    *,
    quantiles: Iterable[float] | None = None,
    covariates: Scenario | None = None,
    method: str = "scaled",
    **layout: Unpack[LayoutKeywords],
) -> xr.Dataset:
    """Each sequence's future, lazily, for 1 to `steps` steps after its last observed one.

    Parameters
    ----------
    covariates : the future of those that the model needs, other than lags, cycles and the time: a Dataset, a mapping,
        or a table with a row for each step, and perhaps for each sequence

    Returns
    -------
    A Dataset on the sequences' dimensions and `horizon`, with `probability` by `state`, and
    `expected_<variable>` (or `expected`): the mean of a number, or the most probable category.
    With `quantiles`, each number also gets `quantile_<variable>` (or `quantile_value`), along `quantile`.
    If the data has times with a step, a coordinate of the same name has the time of each step ahead.
    All are missing for a sequence with no observation, or with zero likelihood.
    """
    require_model(model)
    if not isinstance(model, HMM):
        raise BigmixError("Only an HMM can forecast: a mixture's observations are independent.")
    require_number("steps", steps, 1, whole=True)
    limits.FORECAST_STEPS.require(steps)
    require_method(method)
    levels = None if quantiles is None else _checked_levels(model, quantiles, steps)

    # Run the filter to each sequence's last observed step. The times ahead follow from its time.
    observations = observe(data, layout, model, side_columns=[CLOCK])
    ends = last_steps(model, observations.source.with_extra(WEIGHT, None), method)
    labelled = label_results(model, observations, Request([FilterState()]), {FILTER_STATE: ends}, Origin({}))
    sequences = labelled[FILTER_STATE]

    # Find the side columns of the steps ahead.
    sizes = {dim: sequences.sizes[dim] for dim in sequences.dims[:-1]} | {HORIZON: steps}
    columns, supplied = future_columns(observations, covariates, sizes, sequences.indexes)
    dims = tuple(sizes)
    ends = _in_small_blocks(ends, steps * _values_per_step(model, levels, len(supplied)))
    chunks = dict(zip(dims, (*ends.chunks[:-1], (steps,)), strict=True))
    ahead = _LazyForecast(_BlockForecast(model, columns), ends, [in_chunks_of(values, chunks) for values in supplied])

    result = _Result(model, observations, {**sequences.coords, HORIZON: np.arange(1, steps + 1)})
    if columns.pace is not None:
        result.add_times(ahead.times(), dims, columns.pace.name, columns.pace.clock)
    result.add_probabilities(ahead.probabilities(), dims)
    result.add_means(ahead.means(), dims)
    if levels is not None:
        result.add_quantiles(ahead.quantiles(levels), dims, levels)
    return result.dataset()


def _checked_levels(model: HMM, quantiles: Iterable[float] | float, steps: int) -> Floats:
    listed = list(quantiles) if isinstance(quantiles, Iterable) else [quantiles]
    levels = parameter("quantiles", listed, {"levels": None})
    if not ((levels > 0) & (levels < 1)).all():
        raise BigmixError(f"quantiles must be between 0 and 1, not {levels.tolist()}.")
    require_distribution(model)
    if steps > 1 and carrying(model.side_columns):
        raise BigmixError("quantiles cannot be used with lags beyond one step, where they depend on the whole path.")
    return levels


def _values_per_step(model: HMM, levels: Floats | None, n_supplied: int) -> int:
    """Estimate how many numbers a block holds for each step of each sequence."""
    n_states = model.n_states
    n_features = model.emission.n_features
    count = n_states + n_features
    if levels is not None:
        count += n_features * len(levels)
    if model.side_columns:  # Each step may then have its own transitions, and its own mean in each state.
        count += n_states * (2 * n_states + n_features) + n_supplied
    return count


def _in_small_blocks(ends: da.Array, values_per_sequence: int) -> da.Array:
    """Cut the sequences into blocks whose forecasts fit in memory."""
    width = ends.shape[-1]
    most_bytes = max(block_bytes() * width // values_per_sequence, 8 * width)
    if ends.ndim == 1 or not ends.size or 8 * np.prod(ends.chunksize) <= most_bytes:
        return ends
    return ends.rechunk(dict.fromkeys(range(ends.ndim - 1), "auto"), block_size_limit=most_bytes)


@dataclass(frozen=True)
class _BlockForecast:
    """The forecast of one block of sequences.

    Each method takes their `last_steps` and the supplied side columns, and gives (*sequences, steps, ...).
    """

    model: HMM
    columns: FutureColumns

    def _future(self, ends: Floats, supplied: Sequence[Array], needs_means: bool) -> Floats:
        last = LastStates.of(self.model, ends)
        extras = self.columns.extras(last.times, last.is_observed, supplied)
        values = future(self.model, last.probabilities, last.carried, extras, self.columns.steps, needs_means)
        return values.reshape(*ends.shape[:-1], *values.shape[1:])

    def times(self, ends: Floats, *supplied: Array) -> Floats:
        times = self.columns.times(LastStates.of(self.model, ends).times, supplied)
        return times.reshape(*ends.shape[:-1], self.columns.steps)

    def probabilities(self, ends: Floats, *supplied: Array) -> Floats:
        return self._future(ends, supplied, needs_means=False)

    def means(self, ends: Floats, *supplied: Array) -> Floats:
        return self._future(ends, supplied, needs_means=True)[..., self.model.n_states :]

    def quantiles(self, levels: Floats, ends: Floats, *supplied: Array) -> Floats:
        last = LastStates.of(self.model, ends)
        extras = self.columns.extras(last.times, last.is_observed, supplied)
        for column in carrying(self.model.side_columns):  # There is only one step, whose values were carried.
            extras[column] = last.carried.T

        quantiles = quantiles_of(self.model.emission, levels, self.probabilities(ends, *supplied), extras)
        by_step = quantiles.reshape(-1, len(levels) * quantiles.shape[-1], copy=False)
        blank_skipped(by_step.T, extras)
        return quantiles


@dataclass(frozen=True)
class _LazyForecast:
    """It maps a `_BlockForecast` over all blocks of sequences."""

    of_block: _BlockForecast
    ends: da.Array
    supplied: Sequence[da.Array]

    def _mapped(self, function: Callable[..., Floats], *last_sizes: int) -> da.Array:
        chunks = (*self.ends.chunks[:-1], (self.of_block.columns.steps,), *((size,) for size in last_sizes))
        new_axes = list(range(self.ends.ndim, len(chunks)))
        meta = np.empty((0,) * len(chunks))
        return da.map_blocks(function, self.ends, *self.supplied, new_axis=new_axes, chunks=chunks, meta=meta)

    def times(self) -> da.Array:
        return self._mapped(self.of_block.times)

    def probabilities(self) -> da.Array:
        return self._mapped(self.of_block.probabilities, self.of_block.model.n_states)

    def means(self) -> da.Array:
        return self._mapped(self.of_block.means, self.of_block.model.emission.n_features)

    def quantiles(self, levels: Floats) -> da.Array:
        n_features = self.of_block.model.emission.n_features
        return self._mapped(partial(self.of_block.quantiles, levels), len(levels), n_features)


class _Result:
    """It collects the variables of a forecast, on the feature dimensions and in the units of the data."""

    def __init__(self, model: HMM, observations: Observations, coords: Mapping[Hashable, xr.DataArray | Array]) -> None:
        self._model = model
        self._observations = observations
        self._coords: dict[Hashable, xr.DataArray | xr.Variable | Array] = dict(coords)
        self._variables: dict[str, xr.Variable | xr.DataArray] = {}

    def dataset(self) -> xr.Dataset:
        return xr.Dataset(self._variables, self._coords)

    def add_times(self, numbers: da.Array, dims: Sequence[Hashable], name: str, clock: Clock) -> None:
        """Add the times ahead, which are `numbers` on a clock, under the name that the data's have."""
        timeline = self._observations.timeline
        if timeline is None or timeline.times is None or not len(timeline.times):
            return
        # Only dates of other calendars need a value to go by.
        example = (
            np.asarray(timeline.times[:1]) if timeline.times.dtype == object else np.empty(0, timeline.times.dtype)
        )
        times = numbers.map_blocks(partial(clock.times_like, example), meta=clock.times_like(example, np.empty(0)))
        attrs = {} if clock.zone is None else {TIME_ZONE: zone_name(clock.zone)}

        title = DEFAULT_TIME if name == _UNNAMED_INDEX or name in self._coords else name
        self._coords[title] = xr.Variable(dims, times, attrs)

    def add_probabilities(self, values: da.Array, dims: Sequence[Hashable]) -> None:
        self._coords["state"] = np.arange(self._model.n_states)
        self._variables["probability"] = xr.Variable(
            (*dims, "state"), values, {"long_name": "probability of the state"}
        )

    def add_means(self, values: da.Array, dims: Sequence[Hashable]) -> None:
        for name, variable in self._by_variable(values, dims, self._model.emission.vocabularies).items():
            title = "expected" if name is None else f"expected_{name or 'value'}"
            self._variables[title] = self._like_the_data(name, variable)

    def add_quantiles(self, values: da.Array, dims: Sequence[Hashable], levels: Floats) -> None:
        """Add the quantiles of each variable of numbers. Categories have none."""
        features = self._observations.features
        vocabularies = zip(features, self._model.emission.vocabularies, strict=True)
        numbers = {feature.variable for feature, vocabulary in vocabularies if not vocabulary}

        self._coords["quantile"] = levels
        for name, variable in self._by_variable(values, (*dims, "quantile"), [None] * len(features)).items():
            if name in numbers:
                self._variables[f"quantile_{name or 'value'}"] = self._like_the_data(name, variable)

    def _by_variable(
        self, values: da.Array, dims: Sequence[Hashable], vocabularies: Sequence[Vocabulary]
    ) -> dict[str | None, xr.Variable]:
        features = self._observations.features
        feature_dim = next(iter(self._observations.schema.layout.feature_dims), "")
        factors = self._model.unit_factors(features)
        return as_variables(values, dims, feature_dim, features, vocabularies, range(len(features)), factors)

    def _like_the_data(self, name: str | None, variable: xr.Variable) -> xr.Variable | xr.DataArray:
        """Give a variable the units and the feature dimensions of the data's.

        Any labels go into the result's coordinates.
        """
        features = [feature for feature in self._observations.features if feature.variable == name]
        first = features[0]
        array = self._observations.arrays[name]
        feature_dims = self._observations.schema.layout.feature_dims

        variable.attrs = {} if first.units is None else {"units": first.units}
        if len(feature_dims) > 1 and first.index is not None:
            return as_map(variable, features, array)
        if first.label is not None and feature_dims and feature_dims[0] in array.coords:
            positions = [feature.index or 0 for feature in features]
            self._coords[feature_dims[0]] = array[feature_dims[0]].values[positions]
        return variable
