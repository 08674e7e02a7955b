"""`append`: scoring only what an input has gained."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, Unpack, cast

from bigmix.api.continuation import Continuation
from bigmix.api.gain import Gain
from bigmix.api.scoring import Scoring, output_names
from bigmix.chunked.plan import block_bytes
from bigmix.errors import BigmixError, listing
from bigmix.keywords import shows_keywords
from bigmix.labelled.containers import Data, is_table, with_time_dim
from bigmix.labelled.observations import LayoutKeywords, Observations
from bigmix.labelled.observe import observe
from bigmix.labelled.results import attributes_of, name_in
from bigmix.labelled.tabular.table import ROW
from bigmix.labelled.time.ends import Ends, as_ids, in_chunks
from bigmix.labelled.time.timeline import DEFAULT_TIME, Timeline, index_of_times, time_last
from bigmix.models import HMM, Model
from bigmix.models.array import ModelArray
from bigmix.models.grouped import as_one
from bigmix.storage.location import PathLike
from bigmix.storage.lock import locked
from bigmix.storage.results.batch import all_coordinates, conformed, without_numbering
from bigmix.storage.results.chunk_tasks import Summary
from bigmix.storage.results.encoding import with_plain_coordinates
from bigmix.storage.results.format import Root, require_extensible
from bigmix.storage.results.history import History, difference, private_groups, remove_other_lengths
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.plan import Content, WritePlan
from bigmix.storage.results.writer import Target, Writer, require_apart, summary_of


def growing_dim(observations: Observations, kind: str, along: str | None) -> tuple[Hashable, bool]:
    """The dimension that `along` means, and whether an HMM's chain runs along it."""
    dims, coords, layout = observations.dims, observations.coords, observations.schema.layout
    chain = time_last(dims, layout, coords)[-1] if kind == "hmm" else None
    name = along or chain or layout.time or (DEFAULT_TIME if DEFAULT_TIME in dims else index_of_times(coords))
    if name not in dims and name in coords.variables and coords.variables[name].ndim == 1:
        name = coords.variables[name].dims[0]
    elif name in (None, ROW) and len(dims) == 1:
        name = dims[0]
    if name not in dims:
        fault = f"append_along={along!r} is not among" if along else "Name the one to append along among"
        raise BigmixError(f"{fault} the observations' dimensions, {listing(dims)}.")
    if name == chain and layout.sequence is not None and len(dims) > 1:
        raise BigmixError(
            "An append along time cannot be used with sequence beside other dimensions. Stack them into a long table."
        )
    return name, name == chain


class Appending:
    """The checked plan of one append. Making it writes nothing."""

    def __init__(self, scoring: Scoring, data: Data, layout: Any, target: Target, along: str | None) -> None:
        self._format, self._target, self._layout = require_extensible(target.format), target, layout
        model, root = scoring.model, None if target.overwrite else target.root_to_extend()
        remembered = model.schema.layout.time if model.schema else None
        self._data = with_time_dim(data, along or layout.get("time") or remembered or DEFAULT_TIME)
        self._scoring, self._keep = scoring, [*scoring.keep, *self._unnamed_time(model)]
        self.whole = observe(self._data, layout, model, self._keep, in_order=False)
        self.whole.require_times()
        self.dim, self._is_chain = growing_dim(self.whole, model.kind, along)
        if self._is_chain and isinstance(data, list | tuple):
            raise BigmixError("The sequences of a list have no ids to go on by. Append a table or an array.")
        self.names = output_names(model.kind, scoring.outputs, self._format, self._is_chain)
        self._history = None if root is None else self._checked_history(root)
        self._gain = Gain(self.whole, self.dim, self._history, self._is_chain)
        self._across, self.n_new = self._gain.order_across(), self._gain.n_new
        self._length = self.n_new + (self._history.length if self._history else 0)
        self.plan = self._plan() if self.n_new or not self._history else None
        if self.plan is not None and not self._history:
            require_apart(target, self.plan)
            target.require_replaceable(self.plan.fingerprint)

    def _unnamed_time(self, model: Model) -> list[str]:
        """A mixture needs no time, but a column of that name tells the rows of one night from those of the next."""
        names = self._data.columns if is_table(self._data) else getattr(self._data, "data_vars", ())
        if model.kind == "hmm" or DEFAULT_TIME not in names or self._layout.get("time"):
            return []
        is_feature = any(feature.variable == DEFAULT_TIME for feature in model.features)
        return [DEFAULT_TIME] * (not is_feature and DEFAULT_TIME not in (self._layout.get("variables") or ()))

    def _checked_history(self, root: Root) -> History:
        """Refuse a stored result that is not of the same kind as this one."""
        outline = self._format.outline(root)
        dim = name_in(outline.sizes, self.dim)
        taken = (self._scoring.model.class_dim, "feature", *self.whole.coords.dims)
        others = [each for each in outline.sizes if each not in taken]
        if dim not in outline.sizes and len(others) == len(self.whole.dims) == 1:
            dim = others[0]  # The rows of a DataFrame and of a file go by different names.
        history = History(self._target.location, self._format, root, dim)
        if cause := difference(root["attributes"], attributes_of(self._scoring.model, self.whole)):
            raise history.refusal(f", which was made with {cause}. Use overwrite to start again.")
        if {*outline.variables} != {*self.names} or history.dim not in outline.sizes:
            raise history.refusal(
                f", which was made with the outputs {listing(outline.variables)} on {listing(list(outline.sizes))}: "
                f"this run, along {self.dim!r}, gives {listing(self.names)}. Check append_along and outputs, or use "
                "overwrite to start again."
            )
        needed = [*self._scoring.keep, *filter(None, [self._is_chain and self.whole.schema.layout.sequence])]
        if lacking := [n for n in needed if name_in(outline.coordinates, n) not in outline.coordinates]:
            raise history.refusal(f", which was made without keeping {listing(lacking)}. Use overwrite to start again.")
        return history

    def _observed(self, rows: Any) -> Observations:
        only = {self.dim: rows, **self._across} if self._history else None
        model, unseen = self._scoring.model, self._scoring.unseen
        return observe(self._data, self._layout, model, self._keep, only=only, unseen=unseen)

    def _content(self) -> Content:
        gain, history, is_list = self._gain, self._history, len(self.whole.dims) == 1
        batch, model, first, ends = self._observed(gain.rows), cast(HMM, self._scoring.model), None, None
        timeline, goes_on = cast(Timeline, batch.timeline), history is not None and history.length > 0
        ids = as_ids(timeline.sequence_ids) if self._is_chain and gain.layout.sequence else None
        if history and goes_on and self._is_chain:
            earlier = Continuation(model, self._scoring.method, history, gain, self._observed)
            if ids is None:
                first = earlier.of_array(timeline)
            else:
                ends = earlier.of_table()
                first = in_chunks(ends.first_messages(model, gain.layout, timeline, ends.places(gain.layout, ids)))
        content, leaving = self._scoring.content(batch, self.names, self._is_chain, first)
        coords = with_plain_coordinates(batch.coords)
        if ids is not None:
            later = Ends.of_timeline(timeline, ids, leaving.data)
            ends, leaving = ends.followed_by(later) if ends else later, None
        elif is_list and gain.layout.time:
            later = Ends.of_keys(gain.keys_in(coords, self.dim))
            ends = gain.ends.furthest(later) if goes_on else later
        has_calendar = gain.layout.time is not None and coords[gain.layout.time].dtype.kind == "O"
        # A table could not give these coordinates back.
        grid = (
            all_coordinates(history, coords, self.dim)
            if self._format.is_table and (has_calendar or not is_list)
            else None
        )
        private = private_groups(self._length, leaving, ends, gain.notes(), grid)
        dim = name_in(content.results.dims, self.dim)
        content = replace(content, private=private, least_chunks={dim: block_bytes() // 1000} if is_list else {})
        if self._format.is_table and not (history and dim in history.outline.coordinates):
            content = without_numbering(content, dim) if gain.layout.time not in (None, self.dim) else content
        return conformed(content, dim, history)

    def _plan(self) -> WritePlan:
        content, history = self._content(), self._history
        if history is None:
            return self._format.plan(content)
        return self._format.plan_extension(history.location, history.root, content, history.dim, history.length)

    def stored_sizes(self) -> dict[Hashable, int]:
        return self._format.outline(cast(Root, self._target.root())).sizes

    def run(self, writer: Writer) -> tuple[Summary, Summary | None, bool]:
        """The summaries of the whole result and of a batch that extended it, and whether anything was written."""
        if self._history is None:
            summary, was_written = writer.publish(cast(WritePlan, self.plan))
            return summary, None, was_written
        if self.plan and not Ledger(self._history.location, self.plan.work).is_open():
            remove_other_lengths(self._history.location, self._history.length)  # Another batch's, which was killed.
        summary, batch = writer.extend(self.plan) if self.plan else (summary_of(self._history.root["attributes"]), None)
        writer.tidy()
        remove_other_lengths(self._history.location, self._length)
        return summary, batch, self.plan is not None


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
    dtype: Any = "float64",
    unseen: str = "error",
    overwrite: bool = False,
    **layout: Unpack[LayoutKeywords],
) -> None:
    """Score what the result at `path` still lacks, and add it there. The first call creates the result.

    `data` may be the whole history, an overlap, or only new steps. An HMM goes on from each sequence's stored filter.
    A step that is neither stored nor later than its sequence's last is refused. If the call is cut short, the same
    call finishes it; if it is done, the same call changes nothing.

    Parameters
    ----------
    path : Parquet if it ends in `.parquet`, and otherwise Zarr
    along : the dimension that grows; by default the time or, in a table, the rows
    outputs : along an HMM's time, by default `log_density` and `filtered`; also `p_value` and `residual`
    overwrite : start again, and replace an earlier bigmix result
    method, keep, dtype, unseen, variables, feature_dim, time, sequence, step, sample_weight : as in `score`
    """
    model = as_one(model)
    scoring, target = Scoring.of(model, outputs, method, keep, dtype, unseen), Target.of(path, overwrite)
    require_extensible(target.format)
    with locked(target.location) as confirm:
        (writer := Writer(target, confirm)).restore()
        Appending(scoring, data, layout, target, along).run(writer)
