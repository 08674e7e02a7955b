"""The scores of an append's new rows, with what the next append will need."""

from dataclasses import dataclass, replace
from typing import cast

import dask.array as da
import xarray as xr

from bigmix.blocks.plan import block_bytes
from bigmix.data.observations import Observations
from bigmix.data.results import name_in
from bigmix.data.time.ends import Ends, in_chunks
from bigmix.data.time.ids import as_ids
from bigmix.data.time.timeline import Timeline
from bigmix.models import HMM
from bigmix.posterior.outputs import Request
from bigmix.storage.results.batch import all_coordinates, conformed, without_numbering
from bigmix.storage.results.format import Format
from bigmix.storage.results.plan import Content
from bigmix.storage.results.stored_result import Handover
from bigmix.streaming.continuation import Continuation
from bigmix.streaming.identity import comparable
from bigmix.streaming.new_rows import NewRows
from bigmix.streaming.rescoring import EARLIER_TAIL, tail_of


@dataclass(frozen=True)
class _Scored:
    content: Content
    ends: Ends | None
    messages: xr.Variable | None = None
    """Those that leave an array's sequences."""


def _continuation(new: NewRows) -> Continuation | None:
    if new.result is None or not new.result.length:
        return None
    scoring = new.given.scoring
    return Continuation(cast(HMM, scoring.model), scoring.method, new.result, new)


def _ends_of_times(new: NewRows, batch: Observations) -> Ends | None:
    """Where the times of a table's rows have got to."""
    identity = new.identity
    if len(batch.dims) > 1 or identity.layout.time is None:
        return None
    later = Ends.of_keys(identity.keys_in(batch.coords, new.given.dim, new.count))
    return identity.ends.furthest(later) if new.result and new.result.length else later


def _scored_sequences(new: NewRows, batch: Observations, request: Request) -> _Scored:
    """Of a chain in a long table."""
    scoring = new.given.scoring
    layout = new.identity.layout
    timeline = cast(Timeline, batch.timeline)
    ids = as_ids(timeline.sequence_ids)
    continuation = _continuation(new)
    earlier = continuation.of_table() if continuation else None
    first: da.Array | None = None
    if earlier is not None:
        places = earlier.places(layout, ids)
        first = in_chunks(earlier.first_messages(cast(HMM, scoring.model), layout, timeline, places))
    content, leaving = scoring.content(batch, request, True, first)
    later = Ends.of_timeline(timeline, ids, leaving.data)
    return _Scored(content, later if earlier is None else earlier.followed_by(later))


def _scored(new: NewRows, batch: Observations, request: Request) -> _Scored:
    given = new.given
    if given.is_chain and new.identity.layout.sequence:
        return _scored_sequences(new, batch, request)
    continuation = _continuation(new) if given.is_chain else None
    first = continuation.of_array(cast(Timeline, batch.timeline)) if continuation else None
    content, leaving = given.scoring.content(batch, request, given.is_chain, first)
    return _Scored(content, _ends_of_times(new, batch), leaving)


def _coordinates_beside_table(new: NewRows, batch: Observations) -> xr.Dataset | None:
    """A table could give back neither a grid nor the dates of another calendar."""
    coords = comparable(batch.coords, new.identity.layout)
    time = new.identity.layout.time
    has_calendar = time is not None and coords[time].dtype.kind == "O"
    return all_coordinates(new.result, coords, new.given.dim) if has_calendar or len(batch.dims) > 1 else None


def _handover(new: NewRows, batch: Observations, scored: _Scored, stored_as: Format) -> Handover:
    result = new.result
    checksums = new.given.checksums(new.rows)
    notes = {"has_zone": new.identity.has_zone, EARLIER_TAIL: result and tail_of(result)}
    return Handover(
        length=new.count + (result.length if result else 0),
        checksums=result.checksums_to_store(checksums) if result else checksums,
        notes={key: value for key, value in notes.items() if value},
        ends=scored.ends,
        messages=scored.messages,
        coords=_coordinates_beside_table(new, batch) if stored_as.is_table else None,
    )


def content_of(new: NewRows, request: Request, stored_as: Format) -> Content:
    result = new.result
    batch = new.given.observed(new.rows)
    scored = _scored(new, batch, request)
    dim = name_in(scored.content.results.dims, new.given.dim)
    content = replace(
        scored.content,
        private=_handover(new, batch, scored, stored_as).groups(),
        least_chunks={dim: block_bytes() // 1000} if len(batch.dims) == 1 else {},
    )
    is_numbering_stored = result is not None and dim in result.outline.coordinates
    if stored_as.is_table and not is_numbering_stored and new.identity.layout.time not in (None, new.given.dim):
        content = without_numbering(content, dim)
    return conformed(content, dim, result)
