"""The scores of an append's new rows, with what the next append will need."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import dask.array as da
import xarray as xr

from bigmix.blocks.plan import block_bytes
from bigmix.data.observations import Observations
from bigmix.data.results.labelling import name_in
from bigmix.data.time.ends import Ends, find_last_steps
from bigmix.data.time.state import Filters, Scored, SequenceState, StateById, StateOfCells, in_chunks
from bigmix.data.time.step import UNKNOWN
from bigmix.posterior.outputs import FilterState, Request
from bigmix.posterior.quantities import FILTER_STATE
from bigmix.storage.results.batch import all_coordinates, conformed, without_numbering
from bigmix.storage.results.format import Format
from bigmix.storage.results.plan import Content
from bigmix.storage.results.stored_result import Handover, StoredResult, first_step_of
from bigmix.storage.results.summary import Summary
from bigmix.streaming.averaged_p_values import AVERAGED_P_VALUES, has_averaged_p_values
from bigmix.streaming.continuation import stored_state
from bigmix.streaming.identity import Identity, StoredRows, comparable
from bigmix.streaming.impossible import require_possible_steps
from bigmix.streaming.incoming import Incoming, Positions
from bigmix.streaming.tails import EARLIER_TAIL, tail_of

_BLOCK_BYTES_PER_ROW = 1000
"""A generous size of a row. It sizes a table's stored chunks, which a short first batch would otherwise make tiny."""


class Addition(NamedTuple):
    """What an append adds to a result."""

    content: Content
    approve: Callable[[Summary], None]
    """It is given the totals of the new rows before their commit, and raises to refuse them."""


def first_content(incoming: Incoming, request: Request, stored_as: Format) -> Addition:
    """What a new result holds of all the input's rows."""
    rows = slice(0, None)
    observations = incoming.observed(rows)
    new = _NewRows(Identity(incoming.in_steps_of(_step_of(observations))), rows, observations, stored_as, result=None)
    return new.content(request, _state_at_start(new.identity), earlier_ends=None)


def later_content(stored: StoredRows, rows: Positions, request: Request) -> Addition:
    """What the input's `rows` add to a stored result."""
    observations = stored.incoming.observed(rows)
    if stored.result.step == UNKNOWN:
        step = _settled_step(stored, observations)
        stored = StoredRows(stored.result, stored.incoming.in_steps_of(step))
        if step != _step_of(observations):
            observations = stored.incoming.observed(rows)

    incoming = stored.incoming
    new = _NewRows(stored.identity, rows, observations, stored.result.format, stored.result)
    if not stored.result.length:
        return new.content(request, _state_at_start(new.identity), earlier_ends=None)
    state = stored_state(stored, rows, new.observations) if incoming.is_chain else None
    earlier_ends = stored.ends if new.needs_ends else None
    return new.content(request, state, earlier_ends)


def _step_of(observations: Observations) -> str | None:
    return None if observations.timeline is None else observations.timeline.recorded_step


def _settled_step(stored: StoredRows, new_steps: Observations) -> str | None:
    """Find the step of a result in which no sequence has two times yet."""
    step = _step_of(new_steps)
    if not stored.incoming.is_chain or not stored.result.length:
        return step
    identity = StoredRows(stored.result, stored.incoming.in_steps_of(step)).identity
    return identity.batch_of(new_steps).step_after(stored.ends)


def _state_at_start(identity: Identity) -> SequenceState | None:
    """Only an HMM that grows along its time has a state."""
    if not identity.incoming.is_chain:
        return None
    return StateById() if identity.layout.sequence else StateOfCells()


@dataclass
class _LazyScorer:
    """Scores an append's new rows, and judges them once they are computed."""

    incoming: Incoming
    observations: Observations
    request: Request
    entering: da.Array | None = None
    """The filters that a chain's steps were scored from."""

    def from_filters(self, filters: Filters | None) -> Scored:
        self.entering = None if filters is None else in_chunks(filters)
        scores = self.incoming.scoring.scores(self.observations, self.request.including(FilterState()), self.entering)
        return Scored(scores, scores.variables[FILTER_STATE])

    def approve(self, summary: Summary) -> None:
        """Refuse a step that ends a filter. The totals say whether there is one, so only a refusal reads rows again."""
        if self.incoming.is_chain and summary.get("n_impossible"):
            require_possible_steps(self.incoming.hmm, self.observations, self.incoming.scoring.method, self.entering)


@dataclass(frozen=True)
class _NewRows:
    """The rows that an append adds."""

    identity: Identity
    rows: Positions
    observations: Observations
    stored_as: Format
    result: StoredResult | None
    """The result that they extend, if any."""

    @property
    def _incoming(self) -> Incoming:
        return self.identity.incoming

    @property
    def needs_ends(self) -> bool:
        """Whether the input is a table with times whose ends must be handed over. A `StateById` has them already."""
        layout = self.identity.layout
        has_state_by_id = self._incoming.is_chain and layout.sequence
        return len(self.observations.dims) == 1 and layout.time is not None and not has_state_by_id

    def content(self, request: Request, state: SequenceState | None, earlier_ends: Ends | None) -> Addition:
        """Score the rows lazily, and add the handover. This advances `state`, in place, to the end of the rows."""
        scoring = self._incoming.scoring
        scorer = _LazyScorer(self._incoming, self.observations, request)
        if state is None:
            scores = scoring.scores(self.observations, request)
        else:
            batch = self.identity.batch_of(self.observations)
            scores = state.advance(batch, scorer.from_filters)
        content = scoring.content(self.observations, request, scores)
        content = replace(content, private=self._handover(state, earlier_ends).groups())
        return Addition(self._in_stored_form(content), scorer.approve)

    def _handover(self, state: SequenceState | None, earlier_ends: Ends | None) -> Handover:
        """Gather what the next append will need. The `state` is at the end of the new rows."""
        length = self._incoming.count(self.rows)
        checksums = self._incoming.checksums(self.rows)
        notes: dict[str, object] = {}
        if self.identity.has_zone:
            notes["has_zone"] = True
        if self.result is not None:
            length += self.result.length
            checksums = self.result.checksums_to_store(checksums)
            if first_step_of(self.result.root) == UNKNOWN:
                notes["step"] = _step_of(self.observations) or ""
            tail = tail_of(self.result)
            if tail:
                notes[EARLIER_TAIL] = tail
            if has_averaged_p_values(self.result):
                notes[AVERAGED_P_VALUES] = True
        return Handover(length, checksums, notes, state, self._ends(earlier_ends), self._coordinates_beside_table())

    def _ends(self, earlier: Ends | None) -> Ends | None:
        """Find where each sequence ends once the new rows are stored."""
        if not self.needs_ends:
            return None
        keys = self.identity.keys_in(self.observations.coords, self._incoming.dim, self._incoming.count(self.rows))
        later = find_last_steps(keys).ends
        return later if earlier is None else earlier.furthest(later)

    def _coordinates_beside_table(self) -> xr.Dataset | None:
        """Give all the result's coordinates if it is a table that would lose them: a grid, or a calendar's dates."""
        if not self.stored_as.is_table:
            return None
        coords = comparable(self.observations.coords, self.identity.layout)
        time = self.identity.layout.time
        has_calendar = time is not None and coords[time].dtype.kind == "O"
        if has_calendar or len(self.observations.dims) > 1:
            return all_coordinates(self.result, coords, self._incoming.dim)
        return None

    def _in_stored_form(self, content: Content) -> Content:
        """Give the content the chunks, the index and the dimensions that every batch of the result must have."""
        dim = name_in(content.results.dims, self._incoming.dim)
        if len(self.observations.dims) == 1:
            content = replace(content, least_chunks={dim: block_bytes() // _BLOCK_BYTES_PER_ROW})

        # Where a column of times tells the rows apart, pandas' row numbers are dropped, unless the result has them.
        is_numbering_stored = self.result is not None and dim in self.result.outline.coordinates
        has_column_of_times = self.identity.layout.time not in (None, self._incoming.dim)
        if self.stored_as.is_table and has_column_of_times and not is_numbering_stored:
            content = without_numbering(content, dim)
        return conformed(content, dim, self.result)
