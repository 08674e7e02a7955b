"""`forecast`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix import limits
from bigmix.blocks.hmm.prediction import last_steps
from bigmix.blocks.origin import Origin
from bigmix.blocks.plan import block_bytes
from bigmix.constraints import parameter
from bigmix.data.containers import SEQUENCE_DIM, Data, as_dataset
from bigmix.data.covariates import covariate_columns, given_covariates
from bigmix.data.features import as_map, as_variables
from bigmix.data.observations import LayoutKeywords, Observations
from bigmix.data.observe import observe
from bigmix.data.results import label_results
from bigmix.data.side_columns import in_chunks_of
from bigmix.data.time.cycles import Clock
from bigmix.data.time.step import Step
from bigmix.em.em import require_number
from bigmix.emissions.covariates import columns_of_term, period_in
from bigmix.emissions.lags import LAGS
from bigmix.emissions.side_columns import SideColumn, blank_skipped
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array, Floats
from bigmix.keywords import shows_keywords
from bigmix.models import HMM
from bigmix.models.base import require_model
from bigmix.models.terms import terms_of
from bigmix.posterior.diagnostics import require_distribution
from bigmix.posterior.hmm.forward import require_method
from bigmix.posterior.hmm.future import future
from bigmix.posterior.outputs import FilterState, Request
from bigmix.posterior.quantiles import quantiles_of
from bigmix.posterior.quantities import FILTER_STATE
from bigmix.posterior.rows import WEIGHT
from bigmix.schema import Layout

HORIZON = "horizon"
_GIVEN_TIMES = SideColumn("times", "neither", "keep", is_variable=False)


@dataclass(frozen=True)
class _Future:
    """What a block needs beside its arrays."""

    model: HMM
    steps: int
    names: tuple[SideColumn, ...]
    """Of the side columns that were given."""
    clock: Clock | None = None
    interval: Step | None = None
    time: str | None = None
    """With these three, what depends only on the time is worked out from each sequence's last."""

    def _extras(self, last: Floats, columns: Sequence[Array]) -> dict[SideColumn, Floats]:
        extras = {name: np.asarray(each, float).reshape(1, -1) for name, each in zip(self.names, columns, strict=True)}
        if self.clock and self.interval:
            times = self.clock.later(last[:, self.model.n_states, None], self.interval, np.arange(1, self.steps + 1))
            if (given := extras.pop(_GIVEN_TIMES, None)) is not None:
                is_off = np.abs(given.reshape(times.shape) - times) > self.clock.length(self.interval) / 2
                if (is_off & ~np.isnan(last[:, :1])).any():
                    raise BigmixError(
                        f"The covariates' {self.time!r} is not that of the steps after a sequence's last observed one, "
                        "where a forecast begins. Give them from there on, or drop their times to have them taken so."
                    )
                return extras
            for role, term in ((role, term) for role, own in terms_of(self.model).by_role.items() for term in own):
                found = self.clock.waves(term, times) if period_in(term) else {term: times} if term == self.time else {}
                extras |= {c: found[c.name].reshape(1, -1) for c in columns_of_term(term, role) if found}
        return extras

    def values(self, needs_means: bool, last: Floats, *columns: Array) -> Floats:
        """(*sequences, steps, the states and then any means)"""
        k, flat = self.model.n_states, last.reshape(-1, last.shape[-1])
        found = future(self.model, flat[:, :k], flat[:, k + 1 :], self._extras(flat, columns), self.steps, needs_means)
        return found.reshape(*last.shape[:-1], *found.shape[1:])

    def quantiles(self, levels: Floats, last: Floats, *columns: Array) -> Floats:
        flat = last.reshape(-1, last.shape[-1])
        extras, lags = self._extras(flat, columns), flat[:, self.model.n_states + 1 :].T
        extras |= {LAGS: lags} if len(lags) else {}
        shares = self.values(False, last, *columns)
        found = quantiles_of(self.model.emission, levels, shares, extras)
        blank_skipped(found.reshape(-1, len(levels) * found.shape[-1], copy=False).T, extras)
        return found


def _by_sequence(table: pd.DataFrame, layout: Layout, steps: int) -> xr.Dataset:
    """A long table of the future, on the dimensions of a forecast."""
    horizons = table.groupby(layout.sequence, observed=True).cumcount().to_numpy()
    for name, count in table.groupby(layout.sequence, observed=True).size().items():
        if count != steps:
            raise BigmixError(f"covariates has {count} rows of {layout.sequence}={name}, but there are {steps} steps.")
    codes, ids = pd.factorize(table[layout.sequence])
    rows = xr.Variable((SEQUENCE_DIM, HORIZON), np.lexsort([horizons, codes]).reshape(len(ids), steps))
    dataset = as_dataset(table.reset_index(drop=True), None, None)[0].reset_coords()
    dataset = dataset.drop_vars([layout.sequence, *dataset.dims], errors="ignore")
    return dataset.isel(dict.fromkeys(dataset.dims, rows)).assign_coords({SEQUENCE_DIM: np.asarray(ids)})


def _future(
    model: HMM, observations: Observations, given: Any, like: xr.DataArray, steps: int
) -> tuple[_Future, dict[SideColumn, xr.Variable]]:
    """With the side columns, on some dimensions of `like` and the horizon."""
    terms, layout, time = terms_of(model), observations.schema.layout, observations.clock_time
    if isinstance(given, pd.DataFrame):
        is_named = {*given.index.names} & ({layout.time, layout.sequence, HORIZON} - {None})
        given = given.reset_index() if is_named and not {*given.index.names} & {*given.columns} else given
        given = given.sort_index(kind="stable") if isinstance(given.index, pd.DatetimeIndex) else given
        for name in (name for name in (HORIZON, layout.time) if name in given.columns):
            given = given.sort_values(name, kind="stable")
        given = _by_sequence(given, layout, steps) if layout.sequence in given.columns else given
    elif isinstance(given, xr.Dataset | xr.DataArray) and layout.sequence in given.dims:
        given = given.rename({layout.sequence: SEQUENCE_DIM}) if layout.sequence != SEQUENCE_DIM else given
    if isinstance(given, xr.Dataset | xr.DataArray) and HORIZON in given.indexes:
        given = given.sortby(HORIZON)
    sizes = {dim: like.sizes[dim] for dim in like.dims[:-1]} | {HORIZON: steps}
    dataset = given_covariates(given, terms, sizes, like.indexes)
    timing: tuple[Any, ...] = ()
    if (
        observations.clock is not None
        and time not in dataset.variables
        and (terms.has_cycles or time in terms.variables)
    ):
        own = [
            tuple(term for term in each if term != time and period_in(term) is None) for each in terms.by_role.values()
        ]
        terms, clock = replace(terms, of_emission=own[0], of_classes=own[1]), observations.clock
        if (interval := observations.schema.interval or ("1" if time not in observations.coords else None)) is None:
            raise BigmixError(
                "The future's times are not known, since the steps are uneven. Give step, or the times as covariates."
            )
        timing = clock, Step.of(interval), time
    if lacking := [name for name in terms.variables if name not in dataset.variables]:
        raise BigmixError(f"A forecast needs the future of {listing(lacking)}. Give it as covariates.")
    columns = covariate_columns(dataset, terms, sizes, time)[0]
    if (
        observations.clock is not None
        and time in dataset.variables
        and observations.schema.interval
        and terms.variables
    ):
        clock, times = Clock.read(dataset, time)
        if clock.year == observations.clock.year and {*times.dims} <= {*sizes}:
            columns[_GIVEN_TIMES], timing = times, (observations.clock, Step.of(observations.schema.interval), time)
    return _Future(model, steps, tuple(columns), *timing), columns


def _levels(model: HMM, quantiles: Any, steps: int) -> Floats:
    levels = parameter(
        "quantiles", list(quantiles) if isinstance(quantiles, Iterable) else [quantiles], {"levels": None}
    )
    if not ((levels > 0) & (levels < 1)).all():
        raise BigmixError(f"quantiles must be between 0 and 1, not {levels.tolist()}.")
    require_distribution(model)
    if terms_of(model).lags and steps > 1:
        raise BigmixError("quantiles cannot be used with lags beyond one step, where they depend on the whole path.")
    return levels


@shows_keywords()
def forecast(
    model: HMM,
    data: Data,
    steps: int,
    *,
    quantiles: Iterable[float] | None = None,
    covariates: Any = None,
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
    All are missing for a sequence with no observation, or with zero likelihood.
    """
    require_model(model)
    if not isinstance(model, HMM):
        raise BigmixError("Only an HMM can forecast: a mixture's observations are independent.")
    require_number("steps", steps, 1, whole=True)
    limits.FORECAST_STEPS.require(steps)
    require_method(method)
    levels = None if quantiles is None else _levels(model, quantiles, steps)
    observations, k, d = observe(data, layout, model, with_clock=True), model.n_states, model.emission.n_features
    last = last_steps(model, observations.source.with_extra(WEIGHT, None), method)
    labelled = label_results(model, observations, Request([FilterState()]), {FILTER_STATE: last}, Origin({}))[
        FILTER_STATE
    ]
    work, columns = _future(model, observations, covariates, labelled, steps)
    width = (
        k + d * (1 if levels is None else 1 + len(levels)) + (k * (2 * k + d) + len(columns)) * bool(observations.terms)
    )
    room = max(block_bytes() * last.shape[-1] // (steps * width), 8 * last.shape[-1])
    if last.ndim > 1 and last.size and 8 * np.prod(last.chunksize) > room:
        last = last.rechunk(dict.fromkeys(range(last.ndim - 1), "auto"), block_size_limit=room)
    lead = last.chunks[:-1]
    given = [
        in_chunks_of(each, dict(zip((*labelled.dims[:-1], HORIZON), (*lead, (steps,)), strict=True)))
        for each in columns.values()
    ]

    def on_blocks(function: Any, argument: Any, *sizes: int) -> da.Array:
        chunks, axes = (*lead, (steps,), *((size,) for size in sizes)), list(range(last.ndim, last.ndim + len(sizes)))
        return da.map_blocks(
            partial(function, argument), last, *given, new_axis=axes, chunks=chunks, meta=np.empty((0,) * len(chunks))
        )

    ahead, expected = on_blocks(work.values, False, k), on_blocks(work.values, True, k + d)[..., k:]
    dims = (*labelled.dims[:-1], HORIZON)
    feature_dims = observations.schema.layout.feature_dims
    features = observations.features
    feature_dim = next(iter(feature_dims), "")
    variables = {"probability": xr.Variable((*dims, "state"), ahead, {"long_name": "probability of the state"})}
    coords = {**labelled.coords, HORIZON: np.arange(1, steps + 1), "state": np.arange(k)}
    vocabularies, factors = model.emission.vocabularies, model.unit_factors(features)
    found = {"expected": as_variables(expected, dims, feature_dim, features, vocabularies, range(d), factors)}
    if levels is not None:
        values, coords["quantile"] = on_blocks(work.quantiles, levels, len(levels), d), levels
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
