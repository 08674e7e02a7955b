"""Where each sequence has got to, so that later steps can go on from there."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import dask.array as da
import numpy as np
import pandas as pd

from bigmix.chunked.batches import batches_of
from bigmix.chunked.origin import Origin, with_origin
from bigmix.chunked.picking import values_at
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.labelled.time.past import states_after_gap, states_at_start
from bigmix.labelled.time.step import Step, intervals
from bigmix.labelled.time.timeline import Timeline
from bigmix.models import HMM
from bigmix.schema import Layout

_ROWS_PER_CHUNK = 2**18


def as_ids(values: Any) -> pd.Index:
    """In one form, whether they were given or stored: numbers, times or text."""
    values = np.asarray(values)
    if values.dtype == np.float32:  # So that its 0.1 is that of a float64.
        values = values.astype(str).astype(float)
    if values.dtype.kind in "iu" and values.max(initial=0) < 2**63:
        values = values.astype(np.int64, copy=False)
    if values.dtype.kind not in "OSTU":
        return pd.Index(values)
    ids = pd.Index(values.astype(object, copy=False), object)
    if ids.inferred_type in ("string", "empty"):
        return ids
    inferred = np.asarray(ids.infer_objects())
    return pd.Index(ids.map(str), object) if inferred.dtype == object else as_ids(inferred)


def _joined(first: pd.Index, second: pd.Index) -> pd.Index:
    """pandas would make floats of signed and unsigned integers together, and merge neighbours."""
    if {first.dtype.kind, second.dtype.kind} == {"i", "u"}:
        return first.astype(np.uint64).append(second.astype(np.uint64))
    return first.append(second)


def require_alike(name: Any, earlier: Any, later: Any) -> None:
    """Or else 7 would be another id than "7", and would begin afresh."""
    kinds = [{"u": "i", "f": "i", "b": "i"}.get(each.dtype.kind, each.dtype.kind) for each in (earlier, later)]
    if (
        len(earlier)
        and len(later)
        and (kinds[0] != kinds[1] or (kinds[0] == "O" and type(earlier[0]) is not type(later[0])))
    ):
        hint = " In CSV, --text-columns keeps digits as text." * isinstance(earlier[0], str)
        old, new = (repr(str(each[0])) if isinstance(each[0], str) else each[0] for each in (earlier, later))
        raise BigmixError(f"{name!r} held values like {old}, but now holds {new}. Convert them.{hint}")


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


@dataclass(frozen=True)
class Keys:
    """What tells the entries along one dimension apart. Either may be None, or lazy."""

    length: int
    ids: Any
    times: Any

    def batches(self) -> Iterator[tuple[int, pd.Index, Array]]:
        """With the first position of each. No ids make one sequence, and positions stand in for no times."""
        for start, (ids, times) in batches_of([self.ids, self.times]) if self.length else ():
            n = len(times if ids is None else ids)
            yield (
                start,
                as_ids(np.zeros(n, int) if ids is None else ids),
                start + np.arange(n) if times is None else times,
            )


@dataclass
class Ends:
    ids: pd.Index
    times: Array | None
    """Of each sequence's last step."""
    messages: Any = None
    """An HMM's forward message after it. It may be lazy."""

    @classmethod
    def of_keys(cls, keys: Keys, messages_at: Callable[[Integers], Floats] | None = None) -> Self:
        last = None
        for start, ids, times in keys.batches():
            rows = pd.DataFrame(
                {"id": ids, "time": pd.Series(times, dtype=times.dtype), "row": start + np.arange(len(ids))}
            )
            rows = rows if last is None else pd.concat([last, rows])
            last = rows.sort_values("time", kind="stable", na_position="first").drop_duplicates("id", keep="last")
        if last is None:
            return cls(pd.Index([]), None if keys.times is None else np.empty(0, keys.times.dtype))
        last = last.sort_values("row")
        messages = messages_at and messages_at(last["row"].to_numpy())
        return cls(as_ids(last["id"]), None if keys.times is None else last["time"].to_numpy(), messages)

    @classmethod
    def of_timeline(cls, timeline: Timeline, ids: pd.Index, messages: Any) -> Self:
        """An array's sequences, which `ids` names, all end together."""
        return cls(ids, _times_at(timeline, timeline.input_edges[1:] - 1, len(ids)), messages)

    def places(self, layout: Layout, ids: pd.Index) -> Integers:
        """-1 for a sequence that is new."""
        require_alike(layout.sequence, self.ids, ids)
        return self.ids.get_indexer(ids)

    def first_messages(self, model: HMM, layout: Layout, timeline: Timeline, places: Integers) -> Floats:
        """For the sequences of some later steps, which have those `places`."""
        messages = states_at_start(model, len(places))
        known, times = np.flatnonzero(places >= 0), _times_at(timeline, timeline.input_edges[:-1], len(places))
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
        idle = np.flatnonzero(~self.ids.isin(later.ids))
        if not len(idle):
            return later
        times = None if self.times is None or later.times is None else np.concatenate([self.times[idle], later.times])
        if later.messages is None:
            return type(self)(_joined(self.ids[idle], later.ids), times)
        parts = self.messages[idle], later.messages
        if not isinstance(later.messages, da.Array):
            return type(self)(_joined(self.ids[idle], later.ids), times, np.concatenate(parts))
        messages = da.concatenate([in_chunks(parts[0]), parts[1]]).rechunk((_ROWS_PER_CHUNK, -1))
        return type(self)(_joined(self.ids[idle], later.ids), times, with_origin(messages, Origin({}, parts)))

    def furthest(self, other: Self) -> Self:
        """The later end of each sequence."""
        ids, times = _joined(self.ids, other.ids), np.concatenate([np.asarray(self.times), np.asarray(other.times)])
        return self.of_keys(Keys(len(ids), ids.to_numpy(), times))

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
