"""Sorting an input's rows into new ones, stored ones and rejects. The caller refuses the rejects."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bigmix.data.time.ids import require_alike
from bigmix.data.time.keys import KeyBatch
from bigmix.data.time.overlap import find_namesakes
from bigmix.data.time.survey import require_present
from bigmix.kernels.memory import Array, Integers
from bigmix.streaming.identity import StoredRows
from bigmix.streaming.incoming import Positions, as_run
from bigmix.streaming.old_rows import OldRows
from bigmix.streaming.rejects import Reason, Rejects


@dataclass(frozen=True)
class Verdict:
    new: Positions
    """The rows that the stored result lacks."""
    rejects: list[Rejects]
    """The rows that are neither new nor stored as they are."""


def find_new_rows(stored: StoredRows) -> Verdict:
    """Find what the input has gained, and check that all its other rows are stored as they are."""
    if not stored.result.length or not stored.incoming.length:
        return Verdict(slice(0, None), [])
    if stored.identity.layout.time is None:
        return _by_label(stored)
    return _by_time(stored)


def _by_label(stored: StoredRows) -> Verdict:
    """Judge an input that has no time. A row is new if it follows all the stored ones, or if its label is new."""
    identity = stored.identity
    n_stored = stored.result.length
    if stored.are_first_in_input():
        rejects = _without_empty(OldRows(stored).rejects_in_place())
        return Verdict(new=slice(n_stored, None), rejects=rejects)

    all_rows = np.arange(stored.incoming.length)
    if not identity.is_shared(stored.incoming.dim):  # There are no labels to go by.
        return Verdict(new=slice(0, 0), rejects=[Rejects(Reason.UNPLACED, all_rows)])

    namesakes = find_namesakes(identity.keys.at(all_rows), stored.keys)
    is_old = np.isin(namesakes.incoming_keys, namesakes.stored_keys)
    old = all_rows[is_old]
    new = as_run(all_rows[~is_old])

    # Row numbers begin again in each table. They serve as labels only if the old ones are the last stored ones.
    repeats_the_end = np.array_equal(namesakes.positions, np.arange(n_stored - len(old), n_stored))
    if not identity.has_labels and not repeats_the_end:
        return Verdict(new, [Rejects(Reason.UNPLACED, old)])
    return Verdict(new, _without_empty(OldRows(stored).rejects_among(old)))


def _by_time(stored: StoredRows) -> Verdict:
    """A row is new if it comes after its sequence's last stored step."""
    identity = stored.identity
    result = stored.result
    if result.has_notes and result.notes.get("has_zone", False) != identity.has_zone:
        raise result.refusal(f"{identity.layout.time!r} has a time zone in only one of it and the input. Convert it.")

    if _may_begin_with_stored_row(stored) and stored.are_first_in_input():
        return _of_whole_history(stored)
    return _in_any_order(stored, stored.incoming.length)


def _may_begin_with_stored_row(stored: StoredRows) -> bool:
    """Tell whether the first row may be old. If it is not, the stored rows need not be read to compare them."""
    first = next(stored.identity.keys.between(0, 1).batches())
    if pd.isna(first.times[0]) or first.ids.hasnans:  # A row with a gap in its key cannot be placed in time.
        return True
    return bool(_are_old(stored, first)[0])


def _of_whole_history(stored: StoredRows) -> Verdict:
    """The verdict on an input that has the stored ids and times first, in their order, and then the new rows."""
    n_stored = stored.result.length
    rejects = _without_empty(OldRows(stored).rejects_in_place())
    if rejects and not stored.incoming.is_chain:  # Rows that share a time may only have changed places.
        rejects = _in_any_order(stored, n_stored).rejects
    return Verdict(slice(n_stored, None), rejects + _late_after_stored(stored))


def _in_any_order(stored: StoredRows, stop: int) -> Verdict:
    """The verdict on the rows before `stop`, wherever among them the old ones are."""
    layout = stored.identity.layout
    new = []
    old = []
    for batch in stored.identity.keys.between(0, stop).batches():
        require_present(layout.sequence, batch.ids.to_numpy(), batch.start)
        require_present(layout.time, batch.times, batch.start)
        are_old = _are_old(stored, batch)
        new.append(batch.start + np.flatnonzero(~are_old))
        old.append(batch.start + np.flatnonzero(are_old))
    rejects = OldRows(stored).rejects_among(np.concatenate(old))
    return Verdict(as_run(np.concatenate(new)), _without_empty(rejects))


def _late_after_stored(stored: StoredRows) -> list[Rejects]:
    """Check the rows after the stored ones in a whole history, and reject those that are no later in time."""
    incoming = stored.incoming
    if not stored.identity.layout.sequence:
        if incoming.is_chain:
            return []  # `StateOfCells` checks that the first new step follows the last stored one.
        if not incoming.whole.schema.layout.time:
            return []  # A mixture that names no time and no id takes rows in any order.

    start = stored.result.length
    rejects = []
    for batch in stored.identity.keys.between(start, incoming.length).batches():
        continuing = _continuing(stored, batch)
        times = batch.times[continuing.rows]
        rows = start + batch.start + continuing.rows
        rejects.append(Rejects(Reason.LATE, rows[times < continuing.last_times]))
        if incoming.is_chain:
            rejects.append(Rejects(Reason.DOUBLED, rows[times == continuing.last_times]))
    return _without_empty(rejects)


class _Continuing(NamedTuple):
    """The rows of a batch whose sequences are stored, and the time of the last stored step of each."""

    rows: Integers
    last_times: Array


def _continuing(stored: StoredRows, batch: KeyBatch) -> _Continuing:
    ends = stored.ends
    layout = stored.identity.layout
    assert ends.times is not None
    require_alike(layout.time, ends.times, batch.times)
    places = ends.places(layout, batch.ids)
    rows = np.flatnonzero(places >= 0)
    return _Continuing(rows, ends.times[places[rows]])


def _are_old(stored: StoredRows, batch: KeyBatch) -> Array:
    """Whether each row is no later than its sequence's last stored step."""
    continuing = _continuing(stored, batch)
    are_old = np.zeros(len(batch.times), bool)
    are_later = batch.times[continuing.rows] > continuing.last_times
    are_old[continuing.rows] = ~are_later
    return are_old


def _without_empty(rejects: Iterable[Rejects]) -> list[Rejects]:
    return [group for group in rejects if len(group.rows)]
