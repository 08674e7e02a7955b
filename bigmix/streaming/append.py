"""`append`: scoring only what an input has gained."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple, Unpack, cast

import pandas as pd
import xarray as xr

from bigmix.api.score import names_in
from bigmix.api.scoring import Scoring, outputs_to_store
from bigmix.data.columns import Roles, with_wanted_case
from bigmix.data.containers import Data, read_once, with_time_dim
from bigmix.data.observations import LayoutKeywords, Observations
from bigmix.data.observe import observe
from bigmix.data.results import attributes_of, name_in
from bigmix.data.tabular.table import ROW
from bigmix.data.tabular.text import Kind, text_columns_in, with_kinds
from bigmix.data.time.timeline import DEFAULT_TIME, index_of_times, time_last
from bigmix.errors import BigmixError, listing
from bigmix.groups.array import ModelArray
from bigmix.keywords import shows_keywords
from bigmix.models import Model
from bigmix.models.base import scorer_of
from bigmix.schema import EXACT_COLUMNS
from bigmix.storage.location import PathLike
from bigmix.storage.lock import locked
from bigmix.storage.results.format import Extensible, Outline, Root, require_extensible
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.plan import WritePlan
from bigmix.storage.results.stored_result import StoredResult, difference, remove_other_lengths
from bigmix.storage.results.target import Target
from bigmix.storage.results.writer import Publication, Writer, require_apart, summary_of, undone_if_refused
from bigmix.streaming.content import content_of
from bigmix.streaming.incoming import Given
from bigmix.streaming.new_rows import NewRows
from bigmix.streaming.other_dims import order_across
from bigmix.streaming.rejects import refusal_of


class GrowingDim(NamedTuple):
    name: Hashable
    is_chain: bool
    """Whether an HMM's chain runs along it."""


def growing_dim(observations: Observations, kind: str, along: str | None) -> GrowingDim:
    """The dimension that `along` means."""
    dims = observations.dims
    coords = observations.coords
    layout = observations.schema.layout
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
    return GrowingDim(name, is_chain=name == chain)


def _settled(data: xr.Dataset, stored_as: Extensible, target: Target, root: Root | None) -> xr.Dataset:
    """Text has no types of its own, so the stored result's hold for it."""
    if root is None or not text_columns_in(data):
        return data
    stored = stored_as.kinds(target.location, root)
    kinds = {name: stored[name_in(stored, name)] for name in data.variables if name_in(stored, name) in stored}
    # An exact result refuses a zone after none, and 007 after 7. Any other was made by reading both so.
    unsettled = Kind.TIMES_WITH_NO_ZONE if EXACT_COLUMNS in root["attributes"] else Kind.WHOLE_NUMBERS
    return with_kinds(data, {name: Kind.OTHER if kind is unsettled else kind for name, kind in kinds.items()})


def _names_to_keep(scoring: Scoring, data: Data, layout: LayoutKeywords) -> list[str]:
    """A mixture needs no time, but a column of that name tells the rows of one night from those of the next."""
    model = scoring.model
    names = data.columns if isinstance(data, pd.DataFrame) else getattr(data, "data_vars", ())
    if model.kind == "hmm" or layout.get("time") or DEFAULT_TIME not in names:
        return list(scoring.keep)
    features = [*(feature.variable for feature in model.features), *names_in(layout.get("variables"))]
    return list(scoring.keep) if DEFAULT_TIME in features else [*scoring.keep, DEFAULT_TIME]


class Appending:
    """The checked plan of one append. Making it writes nothing."""

    def __init__(self, scoring: Scoring, data: Data, layout: LayoutKeywords, target: Target, along: str | None) -> None:
        model = scoring.model
        self._scoring = scoring
        self._target = target
        self._format = require_extensible(target.format)
        root = None if target.overwrite else target.root_to_extend()

        roles = Roles.of(layout, model, scoring.keep)
        data = read_once(data, roles.use)
        if isinstance(data, xr.Dataset):
            data = _settled(with_wanted_case(data, roles.named), self._format, target, root)
        remembered_time = model.schema.layout.time if model.schema else None
        data = with_time_dim(data, along or layout.get("time") or remembered_time or DEFAULT_TIME)
        keep = _names_to_keep(scoring, data, layout)
        self.whole = observe(data, layout, model, keep, in_order=False)
        self.whole.require_times()
        self.dim, is_chain = growing_dim(self.whole, model.kind, along)
        if is_chain and isinstance(data, list | tuple):
            raise BigmixError("The sequences of a list have no ids to go on by. Append a table or an array.")
        self.request = outputs_to_store(model.kind, scoring.outputs, self._format, is_chain)

        self._result = None if root is None else self._checked_result(root, is_chain)
        across = order_across(self.whole, self.dim, self._result) if self._result else {}
        new = NewRows(Given(data, layout, scoring, keep, self.whole, self.dim, is_chain, across), self._result)
        if new.rejects:
            raise refusal_of(new.rejects[0], new.identity)
        self.n_new = new.count
        self._length = self.n_new + (self._result.length if self._result else 0)
        self.plan = self._plan(new) if self.n_new or not self._result else None

    def _stored_dim(self, outline: Outline) -> Hashable:
        """The rows of a DataFrame and of a file go by different names."""
        dim = name_in(outline.sizes, self.dim)
        taken = (self._scoring.model.class_dim, "feature", *self.whole.coords.dims)
        others = [name for name in outline.sizes if name not in taken]
        return others[0] if dim not in outline.sizes and len(others) == len(self.whole.dims) == 1 else dim

    def _checked_result(self, root: Root, is_chain: bool) -> StoredResult:
        """Refuse a stored result that is not of the same kind as this one."""
        outline = self._format.outline(root)
        result = StoredResult(self._target.location, self._format, root, self._stored_dim(outline))
        if cause := difference(root["attributes"], attributes_of(self._scoring.model, self.whole)):
            raise result.refusal(f", which was made with {cause}. Use overwrite to start again.")
        if {*outline.variables} != {*self.request.names} or result.dim not in outline.sizes:
            raise result.refusal(
                f", which was made with the outputs {listing(outline.variables)} on {listing(list(outline.sizes))}: "
                f"this run, along {self.dim!r}, gives {listing(self.request.names)}. Check append_along and "
                "outputs, or use overwrite to start again."
            )
        needed = list(self._scoring.keep)
        if is_chain and self.whole.schema.layout.sequence:
            needed.append(self.whole.schema.layout.sequence)
        lacking = [name for name in needed if name_in(outline.coordinates, name) not in outline.coordinates]
        if lacking:
            raise result.refusal(f", which was made without keeping {listing(lacking)}. Use overwrite to start again.")
        return result

    def _plan(self, new: NewRows) -> WritePlan:
        result = self._result
        content = content_of(new, self.request, self._format)
        if result is not None:
            return self._format.plan_extension(result.location, result.root, content, result.dim, result.length)
        plan = self._format.plan(content)
        require_apart(self._target, plan)
        self._target.require_replaceable(plan.fingerprint)
        return plan

    def stored_sizes(self) -> dict[Hashable, int]:
        return self._format.outline(cast(Root, self._target.root())).sizes

    def run(self, writer: Writer) -> Publication:
        result = self._result
        if result is None:
            return writer.publish(cast(WritePlan, self.plan))
        if self.plan is None:
            publication = Publication(summary_of(result.root["attributes"]), was_written=False)
        else:
            if not Ledger(result.location, self.plan.work).is_open():
                remove_other_lengths(result.location, result.length)  # Another batch's, which was killed.
            with undone_if_refused(lambda: remove_other_lengths(result.location, result.length)):
                publication = writer.extend(self.plan)
        writer.tidy()
        remove_other_lengths(result.location, self._length)
        return publication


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
    A step that is neither stored nor later than its sequence's last is refused, as is a stored one that comes again
    with other values. If the call is cut short, the same call finishes it; if it is done, it changes nothing.

    Parameters
    ----------
    path : Parquet if it ends in `.parquet`, and otherwise Zarr
    along : the dimension that grows; by default the time or, in a table, the rows
    outputs : along an HMM's time, by default `log_density` and `filtered`; also `p_value` and `residual`
    overwrite : start again, and replace an earlier bigmix result
    method, keep, dtype, unseen, variables, feature_dim, time, sequence, step, sample_weight : as in `score`
    """
    model = scorer_of(model)
    scoring = Scoring.of(model, outputs, method, keep, dtype, unseen)
    target = Target.of(path, overwrite)
    require_extensible(target.format)
    with locked(target.location) as confirm:
        writer = Writer(target, confirm)
        writer.restore()
        Appending(scoring, data, layout, target, along).run(writer)
