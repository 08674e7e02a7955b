"""Where each sequence has got to, so that later steps can go on from there."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np
import pandas as pd

from bigmix.blocks.batches import batches_of
from bigmix.blocks.origin import Origin, with_origin
from bigmix.blocks.picking import values_at
from bigmix.data.time.ids import as_ids, joined_ids, places_among, require_alike, require_same_ids
from bigmix.data.time.past import states_after_gap, states_at_start
from bigmix.data.time.step import Step, intervals
from bigmix.data.time.timeline import Timeline
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import HMM
from bigmix.schema import Layout

_ROWS_PER_CHUNK = 2**18


def late_step(layout: Layout, owner: Any, time: Any, last: Any, fault: str = "") -> BigmixError:
    of_sequence = "" if layout.sequence is None else f" of {layout.sequence}={owner}"
    return BigmixError(
        f"The step at {layout.time}={time}{of_sequence} does not come after that sequence's last, at {last}{fault}. "
        "Leave it out, or start again with the whole history."
    )


def steps_missed(layout: Layout, last: Array, first: Array, owner: Callable[[int], Any]) -> Integers:
    """Between each sequence's last step and its next one, which must come after it."""
    require_alike(layout.time, last, first)
    pairs = np.stack([last, first], axis=1).ravel()
    for i in np.flatnonzero(~(intervals(pairs, layout.time)[::2] > 0))[:1]:
        raise late_step(layout, owner(i), first[i], last[i])
    if layout.step is None or not len(pairs):
        return np.zeros(len(last), np.int64)
    steps = Step.of(layout.step).count(pairs, layout.time)[::2]
    for i in np.flatnonzero(np.isnan(steps))[:1]:
        of_sequence = "" if layout.sequence is None else f" of {layout.sequence}={owner(i)}"
        raise BigmixError(
            f"From {layout.time}={last[i]} to {first[i]}{of_sequence} is not a whole number of steps of {layout.step}. "
            "Round the times, or choose another step."
        )
    return steps.astype(np.int64) - 1


def in_chunks(values: Any) -> da.Array:
    return values if isinstance(values, da.Array) else da.from_array(values, (_ROWS_PER_CHUNK, -1))


class KeyBatch(NamedTuple):
    start: int
    """The position of its first row."""
    ids: pd.Index
    times: Array


@dataclass(frozen=True)
class Keys:
    """What tells the entries along one dimension apart."""

    length: int
    ids: Array | da.Array | None
    times: Array | da.Array | None

    def batches(self) -> Iterator[KeyBatch]:
        """No ids make one sequence, and no times make one moment."""
        if not self.length:
            return
        for start, (ids, times) in batches_of([self.ids, self.times]):
            zeros = np.zeros(len(times if ids is None else ids), int)
            yield KeyBatch(start, as_ids(zeros if ids is None else ids), zeros if times is None else times)

    def between(self, start: int, stop: int) -> "Keys":
        ids = None if self.ids is None else self.ids[start:stop]
        times = None if self.times is None else self.times[start:stop]
        return Keys(len(range(self.length)[start:stop]), ids, times)

    def at(self, rows: Integers) -> "Keys":
        """In memory. `rows` rise."""
        ids = None if self.ids is None else values_at(self.ids, rows)
        times = None if self.times is None else values_at(self.times, rows)
        return Keys(len(rows), ids, times)


def last_of_each(ids: pd.Index, times: Array) -> Integers:
    """The positions, rising, of each id's latest row."""
    in_time = pd.Series(times, dtype=times.dtype).sort_values(kind="stable", na_position="first").index.to_numpy()
    return np.sort(in_time[~ids[in_time].duplicated(keep="last")])


@dataclass
class Ends:
    ids: pd.Index
    times: Array | None
    """Of each sequence's last step."""
    messages: Any = None
    """An HMM's forward message after it. It may be lazy."""

    @classmethod
    def of_keys(cls, keys: Keys, messages_at: Callable[[Integers], Floats] | None = None) -> Self:
        ids = pd.Index([])
        times = np.empty(0, int if keys.times is None else keys.times.dtype)
        rows = np.empty(0, np.int64)
        for batch in keys.batches():
            ids = joined_ids(ids, batch.ids)
            times = np.concatenate([times, batch.times])
            rows = np.concatenate([rows, batch.start + np.arange(len(batch.ids))])
            last = last_of_each(ids, times)
            ids = ids[last]
            times = times[last]
            rows = rows[last]
        messages = messages_at(rows) if messages_at and len(rows) else None
        return cls(ids, None if keys.times is None else times, messages)

    @classmethod
    def of_timeline(cls, timeline: Timeline, ids: pd.Index, messages: Any) -> Self:
        """An array's sequences, which `ids` names, all end together."""
        return cls(ids, _times_at(timeline, timeline.input_edges[1:] - 1, len(ids)), messages)

    def places(self, layout: Layout, ids: pd.Index) -> Integers:
        """-1 for a sequence that is new."""
        require_same_ids(layout.sequence, self.ids, ids)
        return places_among(self.ids, ids)

    def first_messages(self, model: HMM, layout: Layout, timeline: Timeline, places: Integers) -> Floats:
        """For the sequences of some later steps, which have those `places`."""
        messages = states_at_start(model, len(places))
        known = np.flatnonzero(places >= 0)
        times = _times_at(timeline, timeline.input_edges[:-1], len(places))
        if len(self.ids) and (times is None) != (self.times is None):
            raise BigmixError("Either the earlier steps or the new ones have no time. Give it with both, or neither.")
        if len(known):
            messages[known] = self.messages[places[known]]
        if len(known) and times is not None and self.times is not None:
            missed = steps_missed(layout, self.times[places[known]], times[known], lambda i: self.ids[places[known[i]]])
            messages[known[missed > 0]] = states_after_gap(model, missed[missed > 0], messages[known[missed > 0]])
        return messages

    def followed_by(self, later: Self) -> Self:
        """The sequences that did not go on, and then those of `later`."""
        idle = np.flatnonzero(places_among(later.ids, self.ids) < 0)
        if not len(idle):
            return later
        ids = joined_ids(self.ids[idle], later.ids)
        times = None if self.times is None or later.times is None else np.concatenate([self.times[idle], later.times])
        if later.messages is None:
            return type(self)(ids, times)
        parts = (self.messages[idle], later.messages)
        if not isinstance(later.messages, da.Array):
            return type(self)(ids, times, np.concatenate(parts))
        messages = da.concatenate([in_chunks(part) for part in parts]).rechunk((_ROWS_PER_CHUNK, -1))
        return type(self)(ids, times, with_origin(messages, Origin({}, parts)))

    def furthest(self, other: Self) -> Self:
        """The later end of each sequence."""
        ids = joined_ids(self.ids, other.ids)
        times = np.concatenate([np.asarray(self.times), np.asarray(other.times)])
        last = last_of_each(ids, times)
        return type(self)(ids[last], times[last])

    def moved_on(self, later: Self, places: Integers) -> Self:
        """`followed_by`, but in place where no sequence is new, so that its time does not grow with the idle ones."""
        if (places < 0).any():
            return self.followed_by(later)
        self.messages[places] = later.messages
        if self.times is not None and later.times is not None:
            self.times = self.times.astype(np.result_type(self.times, later.times), copy=False)
            self.times[places] = later.times
        return self


def _times_at(timeline: Timeline, rows: Integers, count: int) -> Array | None:
    """Text does not order steps."""
    times = timeline.times
    if times is None or not is_ordered(times):
        return None
    return np.broadcast_to(values_at(times, rows), count).copy()


def is_ordered(times: Any) -> bool:
    return times.dtype.kind in "iufmM" or (
        times.dtype == object and any(hasattr(t, "month") for t in np.asarray(times[:1]))
    )
