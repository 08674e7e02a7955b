"""The side columns of the steps that a forecast looks ahead to."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.hmm.prediction import CLOCK
from bigmix.blocks.picking import values_at
from bigmix.data.alignment import Indexes
from bigmix.data.containers import SEQUENCE_DIM, as_dataset
from bigmix.data.covariates import DataVariables, times_of
from bigmix.data.observations import Observations
from bigmix.data.side_columns.scenario import Scenario, scenario_dataset, variables_of
from bigmix.data.time.calendars import LAST_DAY
from bigmix.data.time.cycles import Clock, OnlyTimes, follows_from_time
from bigmix.data.time.gap_cycles import N_TELLING_DATES
from bigmix.data.time.step import Step
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.schema import Layout

HORIZON = "horizon"
_USUAL_DAY = SideColumn("usual day", "neither", "keep", is_variable=False)
"""The day of the month on which each monthly sequence falls."""


class _Pace(NamedTuple):
    """How the times of future steps follow from that of a sequence's last observed one."""

    name: str
    clock: Clock
    interval: Step


@dataclass(frozen=True)
class FutureColumns:
    """It completes the side columns of each block of a forecast, from the time at which each sequence ended."""

    steps: int
    supplied: tuple[SideColumn, ...]
    """The columns that come from the caller's scenario. `CLOCK` is among them if its times are to be checked."""
    derived: tuple[SideColumn, ...] = ()
    """The columns that follow from the times alone, if the scenario has no times."""
    pace: _Pace | None = None

    def times(self, last_times: Floats, blocks: Sequence[Array]) -> Floats:
        """Give the times ahead as numbers, (sequences, steps). `blocks` hold the columns that were supplied."""
        assert self.pace is not None
        usual_days: Integers | int = LAST_DAY
        if _USUAL_DAY in self.supplied:
            usual_days = blocks[self.supplied.index(_USUAL_DAY)].reshape(-1, self.steps)
        return self.pace.clock.later(last_times[:, None], self.pace.interval, np.arange(1, self.steps + 1), usual_days)

    def extras(self, last_times: Floats, is_observed: Array, blocks: Sequence[Array]) -> dict[SideColumn, Floats]:
        """Give each column as (1, sequences times steps)."""
        pairs = zip(self.supplied, blocks, strict=True)
        extras = {column: np.asarray(block, float).reshape(1, -1) for column, block in pairs if column != _USUAL_DAY}
        if self.pace is None or not (self.derived or CLOCK in extras):
            return extras

        name, clock, interval = self.pace
        times = self.times(last_times, blocks)
        if CLOCK in extras:
            is_off = np.abs(extras.pop(CLOCK).reshape(times.shape) - times) > clock.length(interval) / 2
            if is_off[is_observed].any():
                raise BigmixError(
                    f"The covariates' {name!r} is not that of the steps after a sequence's last observed one, "
                    "where a forecast begins. Give them from there on, or drop their times to have them taken so."
                )

        variables = OnlyTimes(clock, xr.Variable((SEQUENCE_DIM, HORIZON), times))
        for column in self.derived:
            extras[column] = np.asarray(column.build(variables)).reshape(1, -1)
        return extras


def future_columns(
    observations: Observations, scenario: Scenario | None, sizes: Mapping[Hashable, int], indexes: Indexes
) -> tuple[FutureColumns, list[xr.Variable]]:
    """Plan the side columns of a forecast, and build those that the scenario supplies.

    `sizes` and `indexes` are those of the sequences' dimensions, and `sizes` ends with the horizon.
    """
    columns = observations.side_columns
    steps = sizes[HORIZON]
    scenario = _by_horizon(scenario, observations.schema.layout, steps)
    dataset = _in_order_of_horizon(scenario_dataset(scenario, columns, sizes, indexes), steps)

    time = observations.time if CLOCK in observations.source.extras else None
    derived: tuple[SideColumn, ...] = ()
    if time is not None and time not in dataset.variables:
        derived = tuple(column for column in columns if follows_from_time(column, time))
    pace = None if time is None else _pace_of(observations, time)
    if derived and pace is None:
        raise BigmixError(
            "The future's times are not known, since the data's tell no step. Give step, or the times as covariates."
        )

    others = [column for column in columns if column not in derived]
    lacking = [name for name in variables_of(others) if name not in dataset.variables]
    if lacking:
        raise BigmixError(f"A forecast needs the future of {listing(lacking)}. Give it as covariates.")
    supplied = DataVariables(dataset, sizes, time, observations.schema.covariates).build(others)

    # Variables with times of their own must be those of the very steps that are forecast.
    if pace is not None and time in dataset.variables and variables_of(columns):
        clock, times = Clock.read(dataset, time)
        if clock.year == pace.clock.year and {*times.dims} <= {*sizes}:
            supplied[CLOCK] = times
    if pace is not None and pace.interval.unit == "month" and observations.source.n_rows:
        supplied[_USUAL_DAY] = _usual_days(observations, pace.clock)
    return FutureColumns(steps, tuple(supplied), derived, pace), list(supplied.values())


def _pace_of(observations: Observations, time: str) -> _Pace | None:
    """Find how the times go on, if that is known. With no coordinate, the times are positions."""
    interval = observations.schema.interval if time in observations.coords else "1"
    if interval is None:
        return None
    clock = times_of(observations.dataset, time).clock
    step = Step.of(interval)
    return _Pace(time, clock, step) if (step.unit == "number") == (clock.year is None) else None


def _usual_days(observations: Observations, clock: Clock) -> xr.Variable:
    """Tell each sequence's day of the month from its last few dates."""
    timeline = observations.timeline
    assert timeline is not None
    edges = timeline.input_edges
    rows = np.maximum(edges[1:, None] + np.arange(-N_TELLING_DATES, 0), edges[:-1, None])
    days = clock.usual_day(np.asarray(clock.numbers(values_at(timeline.times, rows.ravel()))).reshape(rows.shape))
    return xr.Variable((), days[0]) if timeline.sequence_ids is None else xr.Variable([SEQUENCE_DIM], days)


def _in_order_of_horizon(dataset: xr.Dataset, steps: int) -> xr.Dataset:
    """Sort a scenario by the numbers that label its horizon, which must be those of the forecast."""
    labels = dataset.variables.get(HORIZON)
    if labels is None or labels.dtype.kind not in "iuf":
        return dataset
    if labels.dims == (HORIZON,):
        dataset = dataset.sortby(HORIZON)
    labels = dataset.variables[HORIZON]
    if not (labels == xr.Variable([HORIZON], np.arange(1, steps + 1))).all():
        raise BigmixError(
            f"covariates has the horizons {listing(np.unique(labels).tolist())}, but the forecast's are 1 to {steps}. "
            "Horizon 1 is the step after the last observed one."
        )
    return dataset


def _by_horizon(scenario: Scenario | None, layout: Layout, steps: int) -> Scenario | None:
    """Put a scenario in time order, with its sequences along the dimension that a forecast has for them."""
    if isinstance(scenario, pd.DataFrame):
        table = _sorted_table(scenario, layout)
        return _by_sequence(table, str(layout.sequence), steps) if layout.sequence in table.columns else table
    if not isinstance(scenario, xr.Dataset | xr.DataArray):
        return scenario
    if layout.sequence in scenario.dims and layout.sequence != SEQUENCE_DIM:
        scenario = scenario.rename({layout.sequence: SEQUENCE_DIM})
    return scenario.sortby(HORIZON) if HORIZON in scenario.indexes else scenario


def _sorted_table(table: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Make columns of the levels of the index that say which step a row is, and sort by them."""
    levels = {*table.index.names}
    keys = {layout.time, layout.sequence, HORIZON} - {None}
    if levels & keys and not levels & {*table.columns}:
        table = table.reset_index()
    if isinstance(table.index, pd.DatetimeIndex):
        table = table.sort_index(kind="stable")
    for name in (HORIZON, layout.time):
        if name in table.columns:
            table = table.sort_values(name, kind="stable")
    return table


def _by_sequence(table: pd.DataFrame, id_name: str, steps: int) -> xr.Dataset:
    """Put a long table of the future, which is in time order, on the dimensions of a forecast."""
    counts = table.groupby(id_name, observed=True).size()
    wrong = counts[counts != steps]
    if len(wrong):
        raise BigmixError(
            f"covariates has {wrong.iloc[0]} rows of {id_name}={wrong.index[0]}, but there are {steps} steps."
        )

    codes, ids = pd.factorize(table[id_name])
    rows = xr.Variable((SEQUENCE_DIM, HORIZON), codes.argsort(kind="stable").reshape(len(ids), steps))
    dataset = as_dataset(table.reset_index(drop=True), None, None)[0].reset_coords()
    dataset = dataset.drop_vars([id_name, *dataset.dims], errors="ignore")
    return dataset.isel(dict.fromkeys(dataset.dims, rows)).assign_coords({SEQUENCE_DIM: np.asarray(ids)})
