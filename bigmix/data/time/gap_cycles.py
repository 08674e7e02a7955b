"""Cycles and trends in gaps. A step with no row still has a time, and so has the covariates that follow from it."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.blocks.batches import Column
from bigmix.blocks.source import Source
from bigmix.data.alignment import spread_over
from bigmix.data.pandas_types import Zone
from bigmix.data.time.calendars import LAST_DAY, zone_offsets
from bigmix.data.time.cycles import Clock, OnlyTimes, follows_from_time
from bigmix.data.time.forgetting import KEPT_BY_A_VARYING_CHAIN
from bigmix.data.time.gaps import MissingSteps
from bigmix.data.time.past import states_after_gap
from bigmix.data.time.step import Step
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.kernels.hmm.messages import stored_width
from bigmix.kernels.memory import Array, Floats, Integers, padded
from bigmix.kernels.simd import TILE_STEP
from bigmix.models import HMM
from bigmix.models.first_step import IS_FIRST
from bigmix.models.varying_chain import StepwiseChain
from bigmix.parameters import log_of
from bigmix.posterior.hmm.messages import log_sum
from bigmix.schema import Layout

N_TELLING_DATES = 24
"""So many dates tell on which day of the month a series falls. Quarters may end on weekdays for years in a row."""
_ENTRIES_AT_ONCE = 2**18


@dataclass(frozen=True)
class Pace:
    """How the times of steps follow from each other."""

    clock: Clock
    step: Step
    usual_day: int = LAST_DAY

    @classmethod
    def of(cls, times: Column, step: Step, zone: Zone | None) -> Self:
        """Find the pace of some times, as they are counted. It reads the last few if the step is of months."""
        clock = Clock.of(times, zone)
        if step.unit != "month":
            return cls(clock, step)
        return cls(clock, step, int(clock.usual_day(clock.numbers(np.asarray(times[-N_TELLING_DATES:])))))

    def numbers(self, times: Column) -> Column:
        """Put times on the clock. Those of business days are counted in local time, and so go back to UTC."""
        numbers = self.clock.numbers(times)
        if self.step.unit != "business day" or self.clock.zone is None:
            return numbers
        if isinstance(numbers, da.Array):
            return numbers - numbers.map_blocks(zone_offsets, self.clock.zone, are_local=True, meta=numbers)
        return numbers - zone_offsets(numbers, self.clock.zone, are_local=True)

    def later(self, times: Floats, counts: Integers) -> Floats:
        return self.clock.later(times, self.step, counts, self.usual_day)


def _moves_by_time(column: SideColumn, time: str | None) -> bool:
    """Tell whether the transitions read a column that follows from the time. In a gap, no emission reads any."""
    return column.is_read_by("classes") and follows_from_time(column, time)


def with_cycles_in_gaps(
    source: Source, layout: Layout, zone: Zone | None, times: Column, missing: MissingSteps
) -> Source:
    """Build those columns again for all steps of a source, given the `times` of its rows."""
    columns = [column for column in source.extras if _moves_by_time(column, layout.time)]
    if not columns:
        return source
    pace = Pace.of(times, Step.of(layout.step), zone)
    of_rows = pace.numbers(times)
    of_steps = missing.times(of_rows if source.first_lazy is None else da.asarray(of_rows), pace.later)
    variables = OnlyTimes(pace.clock, xr.Variable(source.places.dims[-1:], of_steps))
    for column in columns:
        values = column.build(variables)
        assert values is not None
        source = source.with_extra(column, spread_over(values, source.places.dims, source)[..., None])
    return source


class GapsBefore(NamedTuple):
    """The gaps between the ends of some sequences and their next batch: one for all sequences, or one for each."""

    n_missed: Integers
    last_times: Array
    next_times: Array
    layout: Layout
    zone: Zone | None


def states_across(model: HMM, gaps: GapsBefore, states: Floats) -> Floats:
    """Move filter states across the gaps before a batch."""
    counts = gaps.n_missed if len(gaps.n_missed) > 1 else int(gaps.n_missed[0])
    moved = states_after_gap(model, counts, states)
    chain = model.latent
    if not any(_moves_by_time(column, gaps.layout.time) for column in chain.side_columns) or not states.size:
        return moved

    assert isinstance(chain, StepwiseChain)
    pace = Pace(Clock.of(gaps.last_times, gaps.zone), Step.of(gaps.layout.step))
    flat = states.reshape(-1, states.shape[-1])
    ends = [pace.numbers(times) for times in (gaps.last_times, gaps.next_times)]
    marks = np.nan_to_num(flat[:, stored_width(model.n_states)], nan=-1)
    described = np.stack(np.broadcast_arrays(*ends, gaps.n_missed, marks), axis=1)
    distinct, kinds = np.unique(described, axis=0, return_inverse=True)

    log_moves = _log_moves_across(chain, pace, gaps.layout.time, distinct)
    log_weights = flat[:, : model.n_states]
    after = np.full(log_weights.shape, -np.inf)
    for state in range(model.n_states):
        after = np.logaddexp(after, log_weights[:, state, None] + log_moves[kinds.ravel(), state])
    moved[..., : model.n_states] = after.reshape(*states.shape[:-1], -1)
    return moved


def _log_moves_across(chain: StepwiseChain, pace: Pace, time: str | None, gaps: Floats) -> Floats:
    """Multiply the matrices of each gap's steps. A gap is the times on either side, its length and its model's mark."""
    n_missed = gaps[:, 2].astype(np.int64)
    n_kept = np.minimum(n_missed, KEPT_BY_A_VARYING_CHAIN)
    usual_days = pace.clock.usual_day(gaps[:, :2])
    identity = log_of(np.eye(chain.n_states))
    product = np.tile(identity, (len(gaps), 1, 1))

    # The steps are counted back from the next row, since it is the earliest that a chain forgets.
    n_done = 0
    while len(going_on := np.flatnonzero(n_kept > n_done)):
        room = max(_ENTRIES_AT_ONCE // (len(going_on) * chain.n_states**3), 1)
        n_steps = min(room, int(n_kept.max()) - n_done)
        steps_back = n_done + 1 + np.arange(n_steps)
        times = pace.clock.later(gaps[going_on, 1:2], pace.step, -steps_back, usual_days[going_on, None])
        marks = np.broadcast_to(gaps[going_on, 3:], times.shape)

        matrices = _log_moves_into(chain, pace.clock, time, times.ravel(), marks.ravel())
        matrices = matrices.reshape(*times.shape, *identity.shape)
        matrices[steps_back > n_kept[going_on, None]] = identity
        product[going_on] = _log_product(np.concatenate([matrices[:, ::-1], product[going_on, None]], axis=1))
        n_done += n_steps
    return product


def _log_moves_into(chain: StepwiseChain, clock: Clock, time: str | None, times: Floats, marks: Floats) -> Floats:
    """Give the log of the transition matrix into each of some missing steps, (steps, states, states)."""
    n_steps = len(times)
    padding = (0, padded(n_steps, TILE_STEP) - n_steps)
    times = np.pad(times, padding, "edge")
    variables = OnlyTimes(clock, xr.Variable(["step"], times))

    extras = {}
    for column in chain.side_columns:
        if follows_from_time(column, time):
            values = np.asarray(column.build(variables))
        elif column == IS_FIRST:
            values = np.zeros(len(times))
        elif column.is_variable:
            values = np.full(len(times), np.nan)
        else:  # It is the number of the model among many, which the filter has kept.
            values = np.pad(np.where(marks < 0, np.nan, marks), padding, "edge")
        extras[column] = values[None]

    probabilities, logs = np.empty((2, chain.n_states**2, len(times)))
    chain.fill_steps(extras, np.arange(len(times)), probabilities, logs)
    return logs.T[:n_steps].reshape(n_steps, chain.n_states, chain.n_states)


def _log_product(matrices: Floats) -> Floats:
    """Multiply matrices that are held as logs, (products, factors, states, states), a pair at a time."""
    while matrices.shape[1] > 1:
        n_paired = matrices.shape[1] // 2 * 2
        first = matrices[:, :n_paired:2, :, :, None]
        second = matrices[:, 1:n_paired:2, None]
        matrices = np.concatenate([log_sum(first + second, axis=3), matrices[:, n_paired:]], axis=1)
    return matrices[:, 0]
