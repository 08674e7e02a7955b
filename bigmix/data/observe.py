"""From labelled data and the layout keywords to `Observations`, a step at a time."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from bigmix.data.column_views import Positions
from bigmix.data.containers import Data
from bigmix.data.covariates import with_columns
from bigmix.data.feature_source import observe_features
from bigmix.data.observations import LayoutKeywords, Observations
from bigmix.data.request import DataRequest
from bigmix.data.side_columns.data_column import Context, data_columns_in
from bigmix.data.side_columns.weights import SampleWeights
from bigmix.data.time.axes import time_last
from bigmix.data.time.forgetting import GapRule
from bigmix.data.time.past import with_past
from bigmix.data.time.timeline import Stepping, in_time_order
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.errors import BigmixError
from bigmix.models import HMM, Model
from bigmix.models.spec import ModelSpec

_WEIGHTS = SampleWeights()


def observe(
    data: Data,
    keywords: LayoutKeywords,
    subject: Model | ModelSpec,
    keep: Sequence[str] = (),
    *,
    side_columns: Sequence[SideColumn] = (),
    only: Mapping[Hashable, Positions] | None = None,
    in_order: bool = True,
    unseen: str = "error",
    is_fit: bool = False,
) -> Observations:
    """Lay out `data` for a model, with its features in that model's order, or for one that is still to be fitted.

    Parameters
    ----------
    keep : variables to carry into the results
    side_columns : those that the call needs, beside the subject's own and the weights
    only : positions along some dimensions, if only that part of the data is wanted
    in_order : if false, a chain's rows stay as they are, and there is no timeline and no side column
    unseen : with `"missing"`, a category or a group that the model lacks counts as missing
    is_fit : whether the subject's parameters are going to change
    """
    if unseen not in ("error", "missing"):
        raise BigmixError(f'unseen must be "error" or "missing", not {unseen!r}.')
    request = DataRequest(data, keywords, subject, keep, only, side_columns)
    observations = observe_features(request)
    if not in_order:
        return observations
    if request.model is not None and not request.counts_positions:
        observations.require_times()

    context = Context(request.layout, keywords, request.whole, only, is_strict=unseen == "error")
    data_columns = [*data_columns_in(request.side_columns), _WEIGHTS]

    for column in data_columns:
        observations = column.attach_to_input(observations, context)
    observations = _with_built_columns(observations, [*observations.side_columns, *side_columns])

    if request.is_chain:
        observations = _in_time_order(observations, request, is_fit)
    for column in data_columns:
        observations = column.attach_in_order(observations, context)

    if request.model and unseen == "missing":
        return observations.with_unseen_missing(request.model)
    return observations


def _with_built_columns(observations: Observations, columns: Sequence[SideColumn]) -> Observations:
    """Add the side columns that come from the data's variables, and remember what those were like."""
    if not columns:
        return observations
    variables = observations.variables()
    source = with_columns(observations.source, variables.build(columns))
    covariate_spec = observations.covariate_spec.with_categories(variables.categories)
    schema = replace(observations.schema, covariates=variables.quantities)
    return replace(observations, source=source, schema=schema, covariate_spec=covariate_spec)


def _in_time_order(observations: Observations, request: DataRequest, is_fit: bool) -> Observations:
    """Sort a chain's rows, fill its gaps with missing steps, and add the side columns that come from earlier steps."""
    layout = request.layout
    dims = time_last(observations.dims, layout, observations.coords)
    gap_rule = GapRule(request.model if isinstance(request.model, HMM) else None, is_fit)
    stepping = Stepping(request.infers_step, gap_rule)
    source, timeline = in_time_order(observations.source, observations.coords, dims, layout, request.is_frame, stepping)
    source = with_past(source, observations.side_columns)

    # Data that tells no step leaves a model with the one that it had.
    fitted = request.fitted
    step = None if request.is_by_rows else fitted.layout.step
    if timeline.step is not None:
        step = str(timeline.step)
    schema = replace(
        observations.schema,
        layout=replace(observations.schema.layout, step=step),
        interval=fitted.interval if timeline.interval is None else str(timeline.interval),
        infers_step=request.infers_step,
    )
    return replace(observations, source=source, schema=schema, timeline=timeline)
