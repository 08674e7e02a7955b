"""The scores of an append's new rows, with what the next append will need."""

from dataclasses import dataclass, replace
from functools import partial

import xarray as xr

from bigmix.api.scoring import Scoring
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
from bigmix.streaming.continuation import stored_state
from bigmix.streaming.identity import Identity, StoredRows, comparable
from bigmix.streaming.incoming import Incoming, Positions
from bigmix.streaming.tails import EARLIER_TAIL, tail_of

_BLOCK_BYTES_PER_ROW = 1000
"""A generous size of a row. It sizes a table's stored chunks, which a short first batch would otherwise make tiny."""


def first_content(incoming: Incoming, request: Request, stored_as: Format) -> Content:
    """What a new result holds of all the input's rows."""
    rows = slice(0, None)
    observations = incoming.observed(rows)
    new = _NewRows(Identity(incoming.in_steps_of(_step_of(observations))), rows, observations, stored_as, result=None)
    return new.content(request, _state_at_start(new.identity), earlier_ends=None)


def later_content(stored: StoredRows, rows: Positions, request: Request) -> Content:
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


def _score_lazily(scoring: Scoring, observations: Observations, request: Request, filters: Filters | None) -> Scored:
    entering = None if filters is None else in_chunks(filters)
    scores = scoring.scores(observations, request.including(FilterState()), entering)
    return Scored(scores, scores.variables[FILTER_STATE])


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

    def content(self, request: Request, state: SequenceState | None, earlier_ends: Ends | None) -> Content:
        """Score the rows lazily, and add the handover. This advances `state`, in place, to the end of the rows."""
        scoring = self._incoming.scoring
        if state is None:
            scores = scoring.scores(self.observations, request)
        else:
            batch = self.identity.batch_of(self.observations)
            scores = state.advance(batch, partial(_score_lazily, scoring, self.observations, request))
        content = scoring.content(self.observations, request, scores)
        content = replace(content, private=self._handover(state, earlier_ends).groups())
        return self._in_stored_form(content)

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
