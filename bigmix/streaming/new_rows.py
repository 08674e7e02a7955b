"""Sorting an input's rows into new ones, stored ones and rejects. The caller refuses the rejects."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bigmix.data.time.ends import KeyBatch
from bigmix.data.time.ids import require_alike
from bigmix.data.time.overlap import find_namesakes
from bigmix.data.time.sequences import require_present
from bigmix.kernels.memory import Array, Integers
from bigmix.storage.results.stored_result import StoredResult
from bigmix.streaming.identity import Identity
from bigmix.streaming.incoming import Given, Rows, as_run
from bigmix.streaming.old_rows import OldRows
from bigmix.streaming.rejects import Reason, Rejects


@dataclass(frozen=True)
class _Verdict:
    new: Rows
    rejects: list[Rejects]


def _without_empty(rejects: Iterable[Rejects]) -> list[Rejects]:
    return [some for some in rejects if len(some.rows)]


class NewRows:
    """What an input has that a stored result lacks.

    Attributes
    ----------
    rows : the positions of the new rows along the growing dimension
    rejects : the rows that are neither new nor stored as they are
    """

    def __init__(self, given: Given, result: StoredResult | None) -> None:
        self.given = given
        self.result = result
        self.identity = Identity(given, result)
        if result is None or not result.length or not given.length:
            verdict = _Verdict(slice(0, None), [])
        elif self.identity.layout.time is None:
            verdict = self._by_label(result)
        else:
            verdict = self._by_time(result)
        self.rows = verdict.new
        self.rejects = verdict.rejects

    @property
    def count(self) -> int:
        return len(range(self.given.length)[self.rows] if isinstance(self.rows, slice) else self.rows)

    def _by_label(self, result: StoredResult) -> _Verdict:
        identity = self.identity
        old_rows = OldRows(identity, result)
        if identity.begins_with_the_stored_rows():
            return _Verdict(slice(result.length, None), _without_empty(old_rows.rejects_in_place()))
        everything = np.arange(self.given.length)
        if not identity.is_shared(self.given.dim):
            return _Verdict(slice(0), [Rejects(Reason.UNPLACED, everything)])

        namesakes = find_namesakes(identity.keys.at(everything), identity.stored_keys)
        is_old = np.isin(namesakes.given_keys, namesakes.stored_keys)
        old = everything[is_old]
        new = as_run(everything[~is_old])
        # Row numbers begin again in each table, so they count only where they go on from the last stored ones.
        are_last = np.array_equal(namesakes.positions, np.arange(result.length - len(old), result.length))
        if not identity.has_labels and not are_last:
            return _Verdict(new, [Rejects(Reason.UNPLACED, old)])
        return _Verdict(new, _without_empty(old_rows.rejects_among(old)))

    def _last_times(self, batch: KeyBatch) -> tuple[Integers, Array]:
        """The rows whose sequences are stored, and the time of the last stored step of each."""
        ends = self.identity.ends
        layout = self.identity.layout
        assert ends.times is not None
        require_alike(layout.time, ends.times, batch.times)
        places = ends.places(layout, batch.ids)
        rows = np.flatnonzero(places >= 0)
        return rows, ends.times[places[rows]]

    def _are_old(self, batch: KeyBatch) -> Array:
        """Whether each row is no later than its sequence's last."""
        rows, last_times = self._last_times(batch)
        are_old = np.zeros(len(batch.times), bool)
        are_old[rows] = ~(batch.times[rows] > last_times)
        return are_old

    def _by_time(self, result: StoredResult) -> _Verdict:
        identity = self.identity
        if result.has_notes and result.notes.get("has_zone", False) != identity.has_zone:
            raise result.refusal(
                f": {identity.layout.time!r} has a time zone in only one of it and the input. Convert it."
            )
        # The first row alone shows an input of only new rows, for which nothing stored is read.
        first = next(identity.keys.between(0, 1).batches())
        may_be_stored = pd.isna(first.times[0]) or first.ids.hasnans or self._are_old(first)[0]
        if not (may_be_stored and identity.begins_with_the_stored_rows()):
            return self._in_any_order(result, self.given.length)
        rejects = _without_empty(OldRows(identity, result).rejects_in_place())
        if rejects and not self.given.is_chain:  # Rows that share a time may only have changed places.
            rejects = self._in_any_order(result, result.length).rejects
        return _Verdict(slice(result.length, None), rejects + self._late_after(result.length))

    def _in_any_order(self, result: StoredResult, stop: int) -> _Verdict:
        """Of the rows before `stop`."""
        layout = self.identity.layout
        new = []
        old = []
        for batch in self.identity.keys.between(0, stop).batches():
            require_present(layout.sequence, batch.ids.to_numpy(), batch.start)
            require_present(layout.time, batch.times, batch.start)
            are_old = self._are_old(batch)
            new.append(batch.start + np.flatnonzero(~are_old))
            old.append(batch.start + np.flatnonzero(are_old))
        rejects = OldRows(self.identity, result).rejects_among(np.concatenate(old))
        return _Verdict(as_run(np.concatenate(new)), _without_empty(rejects))

    def _late_after(self, start: int) -> list[Rejects]:
        """Among the rows that follow the stored ones. A mixture that names no time or id takes them in any order."""
        given = self.given
        if not (self.identity.layout.sequence or (given.whole.schema.layout.time and not given.is_chain)):
            return []
        rejects = []
        for batch in self.identity.keys.between(start, given.length).batches():
            rows, last_times = self._last_times(batch)
            times = batch.times[rows]
            rows = start + batch.start + rows
            rejects.append(Rejects(Reason.LATE, rows[times < last_times]))
            if given.is_chain:
                rejects.append(Rejects(Reason.DOUBLED, rows[times == last_times]))
        return _without_empty(rejects)
