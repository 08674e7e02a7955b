"""The old steps of a chain that can be scored again: unbroken stretches, each from the stored step before it."""

from dataclasses import dataclass
from typing import cast

import dask.array as da
import numpy as np
import pandas as pd

from bigmix.blocks.picking import values_at
from bigmix.data.results import name_in
from bigmix.data.time.ends import Ends, Keys, in_chunks, last_of_each, steps_missed
from bigmix.data.time.ids import as_ids, places_among
from bigmix.data.time.past import past_size, states_after_gap
from bigmix.data.time.timeline import Timeline
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import HMM
from bigmix.posterior.hmm.stored import after_filtered
from bigmix.storage.results.stored_result import StoredResult
from bigmix.streaming.identity import Identity

_LEAST_PROBABILITY = 1e-30
"""A state that is predicted less may have been lost to underflow."""


@dataclass(frozen=True)
class _Steps:
    """Of some sequences, which go by number."""

    sequences: Integers
    times: Array
    positions: Integers

    def followed_by(self, later: "_Steps") -> "_Steps":
        """Only the last of each sequence."""
        sequences = np.concatenate([self.sequences, later.sequences])
        times = np.concatenate([self.times, later.times])
        last = last_of_each(pd.Index(sequences), times)
        return _Steps(sequences[last], times[last], np.concatenate([self.positions, later.positions])[last])


class Stretches:
    """Of the input's `rows`, which repeat the stored entries at `positions`.

    Attributes
    ----------
    are_usable : for each of those rows, whether its sequence can be scored again
    """

    def __init__(self, identity: Identity, result: StoredResult, rows: Integers, positions: Integers) -> None:
        self._identity = identity
        self._result = result
        self._model = cast(HMM, identity.given.scoring.model)
        if identity.layout.time is None:
            given = Keys(len(rows), None, positions)
            stored = Keys(result.length, None, da.arange(result.length))
        else:
            given = identity.keys.at(rows)
            stored = identity.stored_keys
        ids = as_ids(np.zeros(len(rows), int) if given.ids is None else given.ids)
        self._ids = ids.unique()
        sequences = places_among(self._ids, ids)
        are_unbroken, before = self._survey(sequences, np.asarray(given.times), stored)

        filtered = self._filtered_at(before.positions)
        is_possible = filtered @ self._model.transition > _LEAST_PROBABILITY
        can_go_on = is_possible.all(axis=tuple(range(1, is_possible.ndim)))
        are_unbroken[before.sequences[~can_go_on]] = False
        self.are_usable = are_unbroken[sequences]
        self._before = Ends(self._ids[before.sequences[can_go_on]], before.times[can_go_on], filtered[can_go_on])

    def _survey(self, sequences: Integers, times: Array, stored: Keys) -> tuple[Array, _Steps]:
        """Whether each sequence's given steps leave out no stored one between them, and the steps just before them."""
        in_time = np.argsort(times, kind="stable")
        firsts = times[in_time[np.unique(sequences[in_time], return_index=True)[1]]]
        lasts = times[in_time[::-1][np.unique(sequences[in_time[::-1]], return_index=True)[1]]]
        n_left_out = -np.bincount(sequences)
        before = _Steps(sequences[:0], times[:0], sequences[:0])
        for batch in stored.between(0, self._result.n_without_checksums).batches():
            places = places_among(self._ids, batch.ids)
            is_earlier = (places >= 0) & (batch.times < firsts[places])
            is_within = (places >= 0) & ~is_earlier & (batch.times <= lasts[places])
            n_left_out += np.bincount(places[is_within], minlength=len(firsts))
            earlier = np.flatnonzero(is_earlier)
            before = before.followed_by(_Steps(places[earlier], batch.times[earlier], batch.start + earlier))
        return n_left_out == 0, before

    def _filtered_at(self, positions: Integers) -> Floats:
        """(positions, *the other dimensions, states). It is NaN if the result does not tell the filter there."""
        filtered = self._result.dataset.variables.get("filtered")
        if filtered is None or past_size(self._model):
            return np.full((len(positions), self._model.n_states), np.nan)
        others = [name_in(filtered.dims, dim) for dim in self._identity.given.whole.source.places.dims[:-1]]
        return values_at(filtered.transpose(..., *others, "state").data, positions).astype(float)

    def first_messages(self, timeline: Timeline) -> da.Array | None:
        """For the usable rows, which have that timeline."""
        before = self._before
        layout = self._identity.layout
        if not len(before.ids):
            return None
        messages = after_filtered(self._model, before.messages)
        if timeline.sequence_ids is not None:
            places = places_among(before.ids, as_ids(timeline.sequence_ids))
            ends = Ends(before.ids, before.times, messages)
            return in_chunks(ends.first_messages(self._model, layout, timeline, places))
        if layout.time is not None:
            first_time = values_at(timeline.times, np.zeros(1, int))
            if missed := steps_missed(layout, cast(Array, before.times), first_time, str)[0]:
                messages = states_after_gap(self._model, missed, messages)
        return da.asarray(messages[0])
