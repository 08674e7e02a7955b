"""The old steps of a chain that can be scored again: unbroken stretches, each from the stored step before it."""

from dataclasses import dataclass
from typing import NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.picking import values_at
from bigmix.data.observations import Observations
from bigmix.data.results.labelling import name_in
from bigmix.data.time.ends import Ends, last_of_each
from bigmix.data.time.ids import as_ids, places_among
from bigmix.data.time.keys import Keys
from bigmix.data.time.past import past_size
from bigmix.data.time.state import SequenceState, StateById, StateOfCells, in_chunks
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.posterior.hmm.stored import after_filtered
from bigmix.posterior.quantities import FILTER_ENTRY
from bigmix.streaming.identity import StoredRows
from bigmix.streaming.repeats import Repeats

_LEAST_PROBABILITY = 1e-30
"""A state that is predicted less may have been lost to underflow."""


@dataclass(frozen=True)
class _Steps:
    """Some stored steps: the number of each one's sequence, its time, and its position in the result."""

    sequences: Integers
    times: Array
    positions: Integers

    def latest_with(self, others: "_Steps") -> "_Steps":
        """The last step of each sequence, among both."""
        sequences = np.concatenate([self.sequences, others.sequences])
        times = np.concatenate([self.times, others.times])
        positions = np.concatenate([self.positions, others.positions])
        last = last_of_each(pd.Index(sequences), times)
        return _Steps(sequences[last], times[last], positions[last])


class _Survey(NamedTuple):
    is_unbroken: Array
    """For each sequence, whether its repeated steps leave out no stored one between them."""
    before: _Steps
    """The stored step just before them, for the sequences that have one."""


class StoredStretches:
    """The repeated steps of each sequence, and the stored filter before them.

    Attributes
    ----------
    are_usable : for each repeated row, whether its sequence can be scored again
    """

    def __init__(self, stored: StoredRows, repeats: Repeats) -> None:
        self._stored = stored
        self._model = stored.incoming.hmm
        keys = _keys_of(stored, repeats)
        ids = as_ids(np.zeros(keys.length, int) if keys.ids is None else keys.ids)
        self._ids = ids.unique()
        sequences = places_among(self._ids, ids)

        survey = self._survey(sequences, np.asarray(keys.times))
        before = survey.before
        filtered = self._filtered_at(before.positions)
        can_go_on = self._can_go_on(filtered)
        self._ends = Ends(self._ids[before.sequences[can_go_on]], before.times[can_go_on])
        self._filtered = filtered[can_go_on]

        is_usable = survey.is_unbroken.copy()
        is_usable[before.sequences[~can_go_on]] = False
        self.are_usable = is_usable[sequences]

    def _can_go_on(self, filtered: Floats) -> Array:
        """Tell for each step whether the stored filters of all its cells are good enough to go on from."""
        # An unknown filter is NaN, and fails this test as one that has underflowed does.
        is_possible = filtered @ self._model.transition > _LEAST_PROBABILITY
        return np.asarray(is_possible.all(axis=tuple(range(1, is_possible.ndim))))

    def _survey(self, sequences: Integers, times: Array) -> _Survey:
        """Read the stored keys once. `sequences` and `times` are those of the repeated rows."""
        earliest_first = np.argsort(times, kind="stable")
        first_times = times[_first_of_each(sequences, earliest_first)]
        last_times = times[_first_of_each(sequences, earliest_first[::-1])]

        n_stored_within = np.zeros(len(self._ids), int)
        before = _Steps(sequences[:0], times[:0], sequences[:0])
        for batch in _keys_without_checksums(self._stored).batches():
            places = places_among(self._ids, batch.ids)
            is_earlier = (places >= 0) & (batch.times < first_times[places])
            is_within = (places >= 0) & ~is_earlier & (batch.times <= last_times[places])
            n_stored_within += np.bincount(places[is_within], minlength=len(self._ids))

            earlier = np.flatnonzero(is_earlier)
            before = before.latest_with(_Steps(places[earlier], batch.times[earlier], batch.start + earlier))
        return _Survey(n_stored_within == np.bincount(sequences), before)

    @property
    def _cell_dims(self) -> tuple[str, ...]:
        """The dimensions of an array's cells. A table has none."""
        return tuple(self._stored.incoming.whole.source.places.dims[:-1])

    def _filtered_at(self, positions: Integers) -> Floats:
        """(positions, *cells, states). It is NaN if the result does not tell the filter there."""
        filtered = self._stored.result.dataset.variables.get("filtered")
        if filtered is None or past_size(self._model):
            return np.full((len(positions), self._model.n_states), np.nan)
        cell_dims = [name_in(filtered.dims, dim) for dim in self._cell_dims]
        return values_at(filtered.transpose(..., *cell_dims, "state").data, positions).astype(float)

    def entering(self, steps: Observations) -> da.Array | None:
        """The filters that enter the `steps`, which are the usable rows."""
        if not len(self._ends.ids):
            return None
        batch = self._stored.identity.batch_of(steps)
        filters = after_filtered(self._model, self._filtered)
        state: SequenceState
        if batch.timeline.sequence_ids is not None:
            state = StateById(self._ends, filters)
        else:
            of_cells = xr.Variable([*self._cell_dims, FILTER_ENTRY], da.asarray(filters[0]))
            state = StateOfCells(of_cells, None if batch.layout.time is None else self._ends.times)
        entering = state.entering(batch)
        return None if entering is None else in_chunks(entering)


def _keys_of(stored: StoredRows, repeats: Repeats) -> Keys:
    """Give the ids and times of the repeated rows. If there are no times, their stored positions stand in."""
    if stored.identity.layout.time is None:
        return Keys(len(repeats.rows), None, repeats.positions)
    return stored.identity.keys.at(repeats.rows)


def _keys_without_checksums(stored: StoredRows) -> Keys:
    """Give the ids and times of the stored entries that have no checksums. Positions stand in for times here too."""
    count = stored.result.n_without_checksums
    if stored.identity.layout.time is None:
        return Keys(count, None, da.arange(count))
    return stored.keys.between(0, count)


def _first_of_each(sequences: Integers, order: Integers) -> Integers:
    """The row of each sequence that comes first in `order`."""
    _, firsts = np.unique(sequences[order], return_index=True)
    return order[firsts]
