"""Where in time each sequence has got to, and whether later steps follow on from there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bigmix.data.pandas_types import Zone
from bigmix.data.time.ids import joined_ids, places_among, require_alike, require_same_ids
from bigmix.data.time.keys import Keys
from bigmix.data.time.spacing import Spacing
from bigmix.data.time.spelling import spelled_time
from bigmix.data.time.step import Step, intervals
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Integers
from bigmix.schema import Layout


@dataclass(frozen=True)
class Ends:
    """Some sequences, and the time of the last step of each, if steps have times."""

    ids: pd.Index
    times: Array | None

    def places(self, layout: Layout, ids: pd.Index) -> Integers:
        """The place of each of `ids` among these sequences, or -1 for one that is new."""
        require_same_ids(layout.sequence, self.ids, ids)
        return places_among(self.ids, ids)

    def furthest(self, other: "Ends") -> "Ends":
        """Join two sets of sequences. One that is in both keeps its later end."""
        ids = joined_ids(self.ids, other.ids)
        times = np.concatenate([np.asarray(self.times), np.asarray(other.times)])
        last = last_of_each(ids, times)
        return Ends(ids[last], times[last])


class LastSteps(NamedTuple):
    ends: Ends
    rows: Integers
    """The position of each sequence's last step among the entries."""


def last_of_each(ids: pd.Index, times: Array) -> Integers:
    """Find the position of each id's latest row, in rising order."""
    in_time = pd.Series(times, dtype=times.dtype).sort_values(kind="stable", na_position="first").index.to_numpy()
    return np.sort(in_time[~ids[in_time].duplicated(keep="last")])


def find_last_steps(keys: Keys) -> LastSteps:
    """Read the keys once, holding only the latest entry of each sequence."""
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
    return LastSteps(Ends(ids, None if keys.times is None else times), rows)


def _of_sequence(layout: Layout, sequence_id: object) -> str:
    return "" if layout.sequence is None else f" of {layout.sequence}={sequence_id}"


def late_step(layout: Layout, sequence_id: object, time: str, last_time: str, fault: str = "") -> BigmixError:
    """Make the error for a step that does not come after its sequence's last. The times are text already."""
    last_step = "the last one" if layout.sequence is None else "that sequence's last"
    return BigmixError(
        f"The step at {layout.time}={time}{_of_sequence(layout, sequence_id)} does not come after {last_step}, at "
        f"{last_time}{fault}. Leave it out, or start again with the whole history (in an append, with overwrite)."
    )


def spacing_between(layout: Layout, last_times: Array, next_times: Array, zone: Zone | None) -> Spacing:
    """Measure from each sequence's last step to its next one. Those that are no later are refused elsewhere."""
    if not len(last_times):
        return Spacing()
    require_alike(layout.time, last_times, next_times)
    pairs = np.stack([last_times, next_times], axis=1).ravel()
    spans = intervals(pairs, layout.time)
    spans[1::2] = np.nan
    spans[spans <= 0] = np.nan
    # A few intervals cannot show that weekends are never steps.
    return replace(Spacing.of(pairs, spans, zone), skips_a_weekend=False)


def steps_missed(
    layout: Layout, ids: Sequence[object] | pd.Index, last_times: Array, next_times: Array, zone: Zone | None
) -> Integers:
    """How many steps lie between each sequence's last step and its next one, which must come after it."""
    if not len(last_times):
        return np.zeros(0, np.int64)
    require_alike(layout.time, last_times, next_times)
    # The times alternate, so every second interval is that of one sequence.
    pairs = np.stack([last_times, next_times], axis=1).ravel()
    spans = intervals(pairs, layout.time)[::2]
    is_later = spans > 0
    if not is_later.all():
        late = int(is_later.argmin())
        raise late_step(layout, ids[late], spelled_time(next_times[late], zone), spelled_time(last_times[late], zone))
    step = None if layout.step is None else Step.of(layout.step)
    if step is None or (step.unit in ("number", "second") and step.suits(pairs) and (spans == step.size).all()):
        return np.zeros(len(last_times), np.int64)

    n_steps = step.count(pairs, layout.time, zone)[::2]
    if np.isnan(n_steps).any():
        uneven = int(np.isnan(n_steps).argmax())
        last_time = spelled_time(last_times[uneven], zone)
        next_time = spelled_time(next_times[uneven], zone)
        raise BigmixError(
            f"From {layout.time}={last_time} to {next_time}{_of_sequence(layout, ids[uneven])} is "
            f"not a whole number of steps of {step.in_words()}. Round the times, or start again with "
            'another step= or with step="row".'
        )
    return n_steps.astype(np.int64) - 1
