"""The side columns of the steps that a forecast looks ahead to."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.hmm.prediction import CLOCK
from bigmix.data.alignment import Indexes
from bigmix.data.containers import SEQUENCE_DIM, as_dataset
from bigmix.data.covariates import DataVariables, times_of
from bigmix.data.observations import Observations
from bigmix.data.side_columns.scenario import Scenario, scenario_dataset, variables_of
from bigmix.data.time.cycles import Clock
from bigmix.data.time.step import Step
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array, Floats
from bigmix.schema import Label, Layout

HORIZON = "horizon"


class _Pace(NamedTuple):
    """How the times of future steps follow from that of a sequence's last observed one."""

    name: str
    clock: Clock
    interval: Step


class _FutureTimes(NamedTuple):
    """The `Variables` of a future of which only the times are known."""

    clock: Clock
    values: xr.Variable

    def times(self) -> xr.Variable:
        return self.values

    def numbers(self, name: str) -> xr.Variable:
        return self.values

    def codes(self, name: str, categories: Sequence[Label] | None) -> xr.Variable:
        return self.values

    def phase(self, cycle: str) -> xr.Variable:
        return self.clock.phase(cycle, self.values)


@dataclass(frozen=True)
class FutureColumns:
    """It completes the side columns of each block of a forecast, from the time at which each sequence ended."""

    steps: int
    supplied: tuple[SideColumn, ...]
    """The columns that come from the caller's scenario. `CLOCK` is among them if its times are to be checked."""
    derived: tuple[SideColumn, ...] = ()
    """The columns that follow from the times alone, if the scenario has no times."""
    pace: _Pace | None = None

    def extras(self, last_times: Floats, is_observed: Array, blocks: Sequence[Array]) -> dict[SideColumn, Floats]:
        """Give each column as (1, sequences times steps). `blocks` hold the values of those that were supplied."""
        pairs = zip(self.supplied, blocks, strict=True)
        extras = {column: np.asarray(block, float).reshape(1, -1) for column, block in pairs}
        if self.pace is None:
            return extras

        name, clock, interval = self.pace
        times = clock.later(last_times[:, None], interval, np.arange(1, self.steps + 1))
        if CLOCK in extras:
            is_off = np.abs(extras.pop(CLOCK).reshape(times.shape) - times) > clock.length(interval) / 2
            if is_off[is_observed].any():
                raise BigmixError(
                    f"The covariates' {name!r} is not that of the steps after a sequence's last observed one, "
                    "where a forecast begins. Give them from there on, or drop their times to have them taken so."
                )

        variables = _FutureTimes(clock, xr.Variable((SEQUENCE_DIM, HORIZON), times))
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
    dataset = scenario_dataset(scenario, columns, sizes, indexes)

    time = observations.time if CLOCK in observations.source.extras else None
    derived: tuple[SideColumn, ...] = ()
    pace = None
    if time is not None and time not in dataset.variables:
        derived = tuple(column for column in columns if _follows_from_time(column, time))
        pace = _pace_of(observations, time) if derived else None

    others = [column for column in columns if column not in derived]
    lacking = [name for name in variables_of(others) if name not in dataset.variables]
    if lacking:
        raise BigmixError(f"A forecast needs the future of {listing(lacking)}. Give it as covariates.")
    supplied = DataVariables(dataset, sizes, time, observations.schema.covariates).build(others)

    # Variables with times of their own must be those of the very steps that are forecast.
    if time is not None and time in dataset.variables and observations.schema.interval and variables_of(columns):
        checked = _pace_of(observations, time)
        clock, times = Clock.read(dataset, time)
        if clock.year == checked.clock.year and {*times.dims} <= {*sizes}:
            supplied[CLOCK] = times
            pace = checked
    return FutureColumns(steps, tuple(supplied), derived, pace), list(supplied.values())


def _follows_from_time(column: SideColumn, time: str) -> bool:
    return (column.needs_time or time in column.variables) and {*column.variables} <= {time}


def _pace_of(observations: Observations, time: str) -> _Pace:
    interval = observations.schema.interval
    if not interval and time in observations.coords:
        raise BigmixError(
            "The future's times are not known, since the steps are uneven. Give step, or the times as covariates."
        )
    # With no coordinate, the times are positions.
    return _Pace(time, times_of(observations.dataset, time).clock, Step.of(interval or "1"))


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
