"""All that an HMM's later steps need of the earlier ones. A `Filter` holds it, and `append` stores it.

A sequence's *filter* is one row of numbers: its forward message, and then what the model's side columns carry, such as
the next step's lags. `past.py` lays it out.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeAlias

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.origin import Origin, with_origin
from bigmix.blocks.picking import values_at
from bigmix.data.pandas_types import Zone
from bigmix.data.time.axes import counts_business_days
from bigmix.data.time.ends import Ends, spacing_between, steps_missed
from bigmix.data.time.gap_cycles import GapsBefore, states_across
from bigmix.data.time.ids import joined_ids, places_among
from bigmix.data.time.keys import can_order_steps
from bigmix.data.time.past import states_at_start
from bigmix.data.time.timeline import Timeline
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import HMM
from bigmix.schema import Layout

Filters: TypeAlias = Floats | da.Array
"""The filters of some sequences, as (*sequences, entries)."""

_FILTERS_PER_CHUNK = 2**18


@dataclass(frozen=True)
class Batch:
    """The next steps of some sequences."""

    model: HMM
    timeline: Timeline
    layout: Layout
    """Its `sequence` and `time` are those that tell the steps apart."""
    ids: pd.Index
    """What the state calls each of the timeline's sequences."""
    zone: Zone | None
    """The zone of the times."""

    @property
    def shown_zone(self) -> Zone | None:
        """The zone in which messages show the times. Business days are in their zone already."""
        return None if counts_business_days(self.layout) else self.zone

    def _times_at(self, rows: Integers) -> Array | None:
        times = self.timeline.times
        if times is None or not can_order_steps(times):
            return None
        # The sequences of an array share their times.
        return np.broadcast_to(values_at(times, rows), len(self.ids)).copy()

    def first_times(self) -> Array | None:
        """The time of each sequence's first step, if steps have times."""
        return self._times_at(self.timeline.input_edges[:-1])

    def ends(self) -> Ends:
        return Ends(self.ids, self._times_at(self.timeline.input_edges[1:] - 1))

    def step_after(self, ends: Ends) -> str | None:
        """Settle the step, where each earlier sequence has had only the one time at which it `ends`.

        It comes from the batch's own intervals and from those that lead to it, unless the call has a step.
        """
        timeline = self.timeline
        if self.zone is not None and counts_business_days(self.layout):
            raise BigmixError('The earlier times were not counted in business days. Start again with step="B".')
        first_times = self.first_times()
        if timeline.spacing is None or first_times is None or ends.times is None:
            return timeline.recorded_step

        places = ends.places(self.layout, self.ids)
        is_known = places >= 0
        last_times = ends.times[places[is_known]]
        spacing = timeline.spacing | spacing_between(self.layout, last_times, first_times[is_known], self.zone)
        step = spacing.step(first_times)
        return timeline.recorded_step if step is None else str(step)


class Scored(NamedTuple):
    """The scores of a batch, and the filters that leave its sequences."""

    scores: xr.Dataset
    filters: xr.Variable


Scorer = Callable[[Filters | None], Scored]
"""It scores a batch from the filters that enter its sequences. With None, they all begin at the model's start."""


class SequenceState(ABC):
    """Where each sequence ends, and its filter there."""

    @abstractmethod
    def entering(self, batch: Batch) -> Filters | None:
        """The filters at the batch's first steps, carried across any steps that were missed before them."""

    @abstractmethod
    def _move_to_end(self, batch: Batch, leaving: xr.Variable) -> None: ...

    def advance(self, batch: Batch, score: Scorer) -> xr.Dataset:
        """Score a batch from here, and move on to its end. After an error the state is as it was."""
        scored = score(self.entering(batch))
        self._move_to_end(batch, scored.filters)
        return scored.scores


@dataclass
class StateById(SequenceState):
    """The state of sequences that have ids. Each ends at its own time. A batch may hold any of them, or new ones."""

    ends: Ends = field(default_factory=lambda: Ends(pd.Index([]), None))
    filters: Filters = field(default_factory=lambda: np.empty((0, 0)))
    """In the order of `ends`. They are lazy after a lazy batch, until they are stored."""

    def entering(self, batch: Batch) -> Floats | None:
        if not len(self.ends.ids):
            return None
        all_places = self.ends.places(batch.layout, batch.ids)
        first_times = batch.first_times()
        if (first_times is None) != (self.ends.times is None):
            raise BigmixError("Either the earlier steps or the new ones have no time. Give it with both, or neither.")

        # New sequences begin at the model's start, and known ones go on from their filters.
        filters = states_at_start(batch.model, len(batch.ids))
        known = np.flatnonzero(all_places >= 0)
        if not len(known):
            return filters
        places = all_places[known]
        filters[known] = self.filters[places]
        if first_times is not None and self.ends.times is not None:
            last_times = self.ends.times[places]
            next_times = first_times[known]
            n_missed = steps_missed(batch.layout, self.ends.ids[places], last_times, next_times, batch.shown_zone)
            has_gap = n_missed > 0
            if has_gap.any():
                after_gap = known[has_gap]
                gaps = GapsBefore(n_missed[has_gap], last_times[has_gap], next_times[has_gap], batch.layout, batch.zone)
                filters[after_gap] = states_across(batch.model, gaps, filters[after_gap])
        return filters

    def _move_to_end(self, batch: Batch, leaving: xr.Variable) -> None:
        places = places_among(self.ends.ids, batch.ids)
        if isinstance(leaving.data, np.ndarray) and (places >= 0).all():
            self._overwrite(places, batch.ends(), leaving.data)
        else:
            self._put_last(places, batch.ends(), leaving.data)

    def _overwrite(self, places: Integers, later: Ends, filters: Floats) -> None:
        """Move known sequences on in place, so that the time does not grow with the number of idle ones."""
        self.filters[places] = filters
        if self.ends.times is not None and later.times is not None:
            times = self.ends.times.astype(np.result_type(self.ends.times, later.times), copy=False)
            times[places] = later.times
            self.ends = Ends(self.ends.ids, times)

    def _put_last(self, places: Integers, later: Ends, filters: Filters) -> None:
        """Put the batch's sequences after those that it leaves idle."""
        is_idle = np.ones(len(self.ends.ids), bool)
        is_idle[places[places >= 0]] = False
        if not is_idle.any():
            self.ends = later
            self.filters = filters
            return
        times = None
        if self.ends.times is not None and later.times is not None:
            times = np.concatenate([self.ends.times[is_idle], later.times])
        self.ends = Ends(joined_ids(self.ends.ids[is_idle], later.ids), times)
        self.filters = _joined(self.filters[is_idle], filters)


@dataclass
class StateOfCells(SequenceState):
    """The state of an array's sequences, which all go on together. There may be too many to hold in memory."""

    filters: xr.Variable | None = None
    """Lazy, on the dimensions of the batch's cells in their order. It is None before the first step."""
    last_time: Array | da.Array | None = None
    """An array of one time, if steps have times."""

    def entering(self, batch: Batch) -> da.Array | None:
        if self.filters is None:
            return None
        filters = self.filters.data
        if self.last_time is None:
            return filters
        first_time = values_at(batch.timeline.times, np.zeros(1, int))
        last_time = np.asarray(self.last_time)
        n_missed = steps_missed(batch.layout, batch.ids, last_time, first_time, batch.shown_zone)
        if not n_missed.any():
            return filters
        gaps = GapsBefore(n_missed, last_time, first_time, batch.layout, batch.zone)
        return filters.rechunk({-1: -1}).map_blocks(partial(states_across, batch.model, gaps), meta=filters)

    def _move_to_end(self, batch: Batch, leaving: xr.Variable) -> None:
        times = batch.timeline.times
        self.filters = leaving
        self.last_time = None if times is None or batch.layout.time is None else times[-1:]


def in_chunks(filters: Filters) -> da.Array:
    """The filters (sequences, entries) as a lazy array. One that is lazy already is left as it is."""
    return filters if isinstance(filters, da.Array) else da.from_array(filters, (_FILTERS_PER_CHUNK, -1))


def _joined(first: Filters, second: Filters) -> Filters:
    if not isinstance(second, da.Array):
        return np.concatenate([first, second])
    joined = da.concatenate([in_chunks(first), second]).rechunk((_FILTERS_PER_CHUNK, -1))
    return with_origin(joined, Origin({}, (first, second)))
