"""`append`: scoring only what an input has gained."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Unpack

from numpy.typing import DTypeLike

from bigmix.api.scoring import Scoring, outputs_to_store
from bigmix.data.containers import Data
from bigmix.data.observations import LayoutKeywords, Observations
from bigmix.groups.array import ModelArray
from bigmix.keywords import shows_keywords
from bigmix.models import Model
from bigmix.models.scorable import scorer_of
from bigmix.posterior.outputs import Request
from bigmix.storage.location import PathLike
from bigmix.storage.lock import locked
from bigmix.storage.results.format import Root, require_extensible
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.plan import WritePlan
from bigmix.storage.results.stored_result import StoredResult, remove_other_lengths
from bigmix.storage.results.summary import Summary, summary_of
from bigmix.storage.results.target import Target
from bigmix.storage.results.writer import Publication, Writer, require_apart, undone_if_refused
from bigmix.streaming.content import Addition, first_content, later_content
from bigmix.streaming.identity import StoredRows
from bigmix.streaming.incoming import Incoming
from bigmix.streaming.matching import matching_result
from bigmix.streaming.new_rows import find_new_rows
from bigmix.streaming.other_dims import match_other_dims
from bigmix.streaming.reading import read_input
from bigmix.streaming.rejects import refusal_of


@shows_keywords()
def append(
    model: Model | ModelArray,
    data: Data,
    path: PathLike,
    *,
    along: str | None = None,
    outputs: str | Iterable[str] | None = None,
    method: str = "scaled",
    keep: str | Iterable[str] | None = None,
    dtype: DTypeLike = "float64",
    unseen: str = "error",
    overwrite: bool = False,
    **layout: Unpack[LayoutKeywords],
) -> None:
    """Score what the result at `path` still lacks, and add it there. The first call creates the result.

    `data` may be the whole history, an overlap, or only new steps. An HMM goes on from each sequence's stored filter.
    A step that is neither stored nor later than its sequence's last is refused, as is a stored one that comes again
    with other values. So is a new step that is impossible under an HMM, since its filter could not go on.

    If the call is cut short, the same call finishes it; if it is done, it changes nothing.

    Parameters
    ----------
    path : Parquet if it ends in `.parquet`, and otherwise Zarr
    along : the dimension that grows; by default the time or, in a table, the rows
    outputs : along an HMM's time, by default `log_density` and `filtered`; also `p_value` and `residual`
    overwrite : start again, and replace an earlier bigmix result
    method, keep, dtype, unseen, variables, feature_dim, time, sequence, step, sample_weight : as in `score`
    """
    scoring = Scoring.of(scorer_of(model), outputs, method, keep, dtype, unseen)
    target = Target.of(path, overwrite)
    require_extensible(target.format)  # Refuse before the lock is taken.
    with locked(target.location) as confirm:
        writer = Writer(target, confirm)
        writer.restore()
        planned = plan_append(scoring, data, layout, target, along)
        planned.run(writer)


def plan_append(
    scoring: Scoring, data: Data, layout: LayoutKeywords, target: Target, along: str | None
) -> "FirstAppend | LaterAppend":
    """Check one append, and work out what it will store. Nothing is written yet."""
    require_extensible(target.format)
    root = None if target.overwrite else target.root_to_extend()
    incoming = read_input(scoring, data, layout, along, target, root)
    request = outputs_to_store(scoring.model.kind, scoring.outputs, target.format, incoming.is_chain)
    if root is None:
        return _plan_first(incoming, request, target)
    return _plan_later(incoming, request, target, root)


def _plan_first(incoming: Incoming, request: Request, target: Target) -> "FirstAppend":
    addition = first_content(incoming, request, target.format)
    plan = target.format.plan(addition.content)
    require_apart(target, plan)
    target.require_replaceable(plan.fingerprint)
    return FirstAppend(incoming.whole, request, incoming.length, addition, plan)


def _plan_later(incoming: Incoming, request: Request, target: Target, root: Root) -> "LaterAppend":
    result = matching_result(target, root, incoming, request)
    orders = match_other_dims(incoming.whole, incoming.dim, result)
    stored = StoredRows(result, replace(incoming, other_dim_orders=orders).in_steps_of(result.step))

    verdict = find_new_rows(stored)
    if verdict.rejects:
        raise refusal_of(verdict.rejects[0], stored)

    n_new = incoming.count(verdict.new)
    addition = None
    plan = None
    if n_new:
        addition = later_content(stored, verdict.new, request)
        plan = result.format.plan_extension(result.location, result.root, addition.content, result.dim, result.length)
    return LaterAppend(incoming.whole, request, n_new, addition, result, plan)


@dataclass(frozen=True)
class _PlannedAppend:
    whole: Observations
    """All of the input."""
    request: Request
    n_new: int
    """How many of its entries along the growing dimension are to be added."""
    addition: Addition | None
    """Their scores, or None if a result gains no rows."""

    def _approving(self, writer: Writer) -> Writer:
        """Give a writer that asks the addition for its approval first."""

        def approve(summary: Summary) -> None:
            if self.addition is not None:
                self.addition.approve(summary)
            writer.approve(summary)

        return replace(writer, approve=approve)


@dataclass(frozen=True)
class FirstAppend(_PlannedAppend):
    """An append that creates the result."""

    plan: WritePlan

    def run(self, writer: Writer) -> Publication:
        return self._approving(writer).publish(self.plan)


@dataclass(frozen=True)
class LaterAppend(_PlannedAppend):
    """An append that extends a result."""

    result: StoredResult
    plan: WritePlan | None
    """The write of the new rows, or None if there are none."""

    def run(self, writer: Writer) -> Publication:
        if self.plan is None:
            publication = Publication(summary_of(self.result.root["attributes"]), was_written=False)
        else:
            publication = self._extend(self._approving(writer), self.plan)
        writer.tidy()
        remove_other_lengths(self.result.location, self.result.length + self.n_new)
        return publication

    def _extend(self, writer: Writer, plan: WritePlan) -> Publication:
        location = self.result.location
        length = self.result.length

        def remove_uncommitted_state() -> None:
            remove_other_lengths(location, length)

        # A killed append may have left state for a length that was never committed. That state is still good only if
        # this call resumes the same batch in a Zarr result, which is staged in place.
        is_resumed_in_place = Ledger(location, plan.work).is_open()
        if not is_resumed_in_place:
            remove_uncommitted_state()
        with undone_if_refused(remove_uncommitted_state):
            return writer.extend(plan)


def stored_sizes(target: Target) -> dict[Hashable, int]:
    """The sizes of the dimensions of a result that an append has just left."""
    root = target.root()
    assert root is not None
    return require_extensible(target.format).outline(root).sizes
