"""The forward messages from which an append's sequences go on: stored, or else worked out again."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import cast

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.api.score import score_observations
from bigmix.blocks.picking import values_at
from bigmix.data.results import name_in
from bigmix.data.time.ends import Ends, steps_missed
from bigmix.data.time.ids import as_ids
from bigmix.data.time.past import past_size, states_after_gap
from bigmix.data.time.timeline import Timeline
from bigmix.kernels.memory import Array, Floats
from bigmix.models import HMM
from bigmix.posterior.hmm.stored import after_filtered
from bigmix.posterior.outputs import FilterState, Request
from bigmix.posterior.quantities import FILTER_STATE
from bigmix.storage.results.stored_result import StoredResult
from bigmix.streaming.new_rows import NewRows


@dataclass(frozen=True)
class Continuation:
    model: HMM
    method: str
    result: StoredResult
    new: NewRows

    def _rescored(self) -> tuple[Timeline, xr.Variable] | None:
        """The stored steps, and the messages that leave them, if the input begins with those steps."""
        if not isinstance(self.new.rows, slice) or self.new.rows != slice(self.result.length, None):
            return None
        before = self.new.given.observed(slice(self.result.length))
        scores = score_observations(self.model, before, Request([FilterState()]), self.method)
        return cast(Timeline, before.timeline), scores.variables[FILTER_STATE]

    def _after_stored(self, last: Callable[[xr.Variable], Array]) -> Floats:
        """From `filtered` at each sequence's `last` step."""
        filtered = self.result.dataset.variables.get("filtered")
        if filtered is not None and filtered.dtype == np.float64 and not past_size(self.model):
            values = last(filtered)
            # A zero may be an underflow, which counts if no other state leads to where that one does.
            if (values @ self.model.transition > 1e-200).all():
                return after_filtered(self.model, values)
        raise self.result.refusal(", which keeps no filter yet. Give the whole history once, with the new rows last.")

    def of_table(self) -> Ends:
        if (ends := self.result.ends) is not None:
            return ends
        if (rescored := self._rescored()) is not None:
            return Ends.of_timeline(rescored[0], as_ids(rescored[0].sequence_ids), rescored[1].values)
        result = self.result
        keys = self.new.identity.keys_in(result.coords, result.dim, result.length)
        return Ends.of_keys(keys, lambda rows: self._after_stored(lambda filtered: values_at(filtered.data, rows)))

    def of_array(self, timeline: Timeline) -> da.Array:
        """For the steps of `timeline`, across any that were missed before them."""
        dims = [name_in(self.result.outline.sizes, dim) for dim in timeline.dims[:-1]]
        if (stored := self.result.messages()) is None and (rescored := self._rescored()):
            stored = rescored[1]
        if stored is not None:
            messages = stored.transpose(*dims, ...).data
        else:
            messages = da.asarray(
                self._after_stored(lambda filtered: filtered.transpose(*dims, ..., "state")[..., -1, :].values)
            )
        if self.new.identity.layout.time is None:
            return messages
        last = cast(Array, self.new.identity.ends.times)
        first = values_at(timeline.times, np.zeros(1, int))
        if missed := steps_missed(self.new.identity.layout, last, first, str)[0]:
            return messages.rechunk({-1: -1}).map_blocks(partial(states_after_gap, self.model, missed), meta=messages)
        return messages
