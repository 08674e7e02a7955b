"""The state of an HMM's sequences at the end of a stored result.

It comes from the first of three sources that has it:

1. the state that the last append stored, which a plain `score` does not;
2. the stored steps, scored again, if the input begins with all of them;
3. the stored output `filtered`, at each sequence's last step.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.api.score import score_observations
from bigmix.blocks.picking import values_at
from bigmix.data.observations import Observations
from bigmix.data.results.labelling import name_in
from bigmix.data.time.ends import find_last_steps
from bigmix.data.time.past import past_size
from bigmix.data.time.state import SequenceState, StateById, StateOfCells
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats
from bigmix.posterior.hmm.stored import after_filtered
from bigmix.posterior.outputs import FilterState, Request
from bigmix.posterior.quantities import FILTER_ENTRY, FILTER_STATE
from bigmix.streaming.identity import StoredRows
from bigmix.streaming.impossible import revived
from bigmix.streaming.incoming import Positions

_LEAST_PREDICTED = 1e-200
"""A state that is predicted less may have been lost to underflow."""


class _Rescored(NamedTuple):
    """The stored steps as the input gives them again, and the lazy filters that leave them."""

    observations: Observations
    filters: xr.Variable


def stored_state(stored: StoredRows, rows: Positions, new_steps: Observations) -> SequenceState:
    """The state from which the `new_steps` go on. They are the input's `rows`."""
    if stored.identity.layout.sequence:
        state = _state_by_id(stored, rows)
        return StateById(state.ends, revived(stored.incoming.hmm, np.asarray(state.filters)))
    return _state_of_cells(stored, rows, new_steps)


def _state_by_id(stored: StoredRows, rows: Positions) -> StateById:
    result = stored.result
    state = result.state_by_id()
    if state is not None:
        return state

    rescored = _rescored(stored, rows)
    if rescored is not None:
        return StateById(stored.identity.batch_of(rescored.observations).ends(), rescored.filters.values)

    last_steps = find_last_steps(stored.identity.keys_in(result.coords, result.dim, result.length))
    filtered = values_at(_stored_filtered(stored).data, last_steps.rows)
    return StateById(last_steps.ends, _filters_after(stored, filtered))


def _state_of_cells(stored: StoredRows, rows: Positions, new_steps: Observations) -> StateOfCells:
    assert new_steps.timeline is not None
    dims = [name_in(stored.result.outline.sizes, dim) for dim in new_steps.timeline.dims[:-1]]
    filters = _filters_of_cells(stored, rows, dims).transpose(*dims, ...)
    last_time = None if stored.identity.layout.time is None else stored.ends.times
    return StateOfCells(filters.copy(data=revived(stored.incoming.hmm, filters.data)), last_time)


def _filters_of_cells(stored: StoredRows, rows: Positions, dims: Sequence[Hashable]) -> xr.Variable:
    filters = stored.result.filters_of_cells()
    if filters is not None:
        return filters

    rescored = _rescored(stored, rows)
    if rescored is not None:
        return rescored.filters

    last = -1 if stored.identity.layout.time is None else int(find_last_steps(stored.keys).rows[0])
    at_last_step = _stored_filtered(stored).transpose(*dims, ..., "state")[..., last, :].values
    return xr.Variable([*dims, FILTER_ENTRY], da.asarray(_filters_after(stored, at_last_step)))


def _has_time(stored: StoredRows) -> bool:
    """Whether a time puts the input's steps in order, so that the order of its rows does not matter."""
    return stored.incoming.whole.schema.layout.time is not None and stored.identity.layout.time is not None


def _follow_the_stored_steps(stored: StoredRows, rows: Positions) -> bool:
    """Whether the input holds all the stored steps, and then the new `rows`."""
    if not isinstance(rows, slice):
        return False
    length = stored.result.length
    if rows == slice(length, None):  # The stored steps are in their stored order.
        return True
    # Each earlier row is a stored step, and scoring refuses one that comes twice. So as many rows are all of them.
    return _has_time(stored) and rows == slice(length, stored.incoming.length)


def _rescored(stored: StoredRows, rows: Positions) -> _Rescored | None:
    """Score the stored steps again, if they are all that comes before the new `rows` in the input."""
    if not _follow_the_stored_steps(stored, rows):
        return None
    scoring = stored.incoming.scoring
    old_steps = stored.incoming.observed(slice(stored.result.length))
    scores = score_observations(scoring.model, old_steps, Request([FilterState()]), scoring.method)
    return _Rescored(old_steps, scores.variables[FILTER_STATE])


def _stored_filtered(stored: StoredRows) -> xr.Variable:
    """The output `filtered`, if it holds all that a filter does, and in full precision."""
    filtered = stored.result.dataset.variables.get("filtered")
    if filtered is None or filtered.dtype != "float64" or past_size(stored.incoming.hmm):
        raise _no_filter(stored)
    return filtered


def _filters_after(stored: StoredRows, filtered: Floats) -> Floats:
    """The filters that follow steps with these filtered probabilities."""
    model = stored.incoming.hmm
    # A filtered zero may be an underflow. That is harmless only while every state can be reached from the others.
    if not (filtered @ model.transition > _LEAST_PREDICTED).all():
        raise _no_filter(stored)
    return after_filtered(model, filtered)


def _no_filter(stored: StoredRows) -> BigmixError:
    order = "the new rows last" if _has_time(stored) else "the stored rows in their order and the new rows last"
    return stored.result.unsuitable(f"keeps no filter yet. Give the whole history once, with {order}.")
