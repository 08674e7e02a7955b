"""A model's `predict`, `predict_proba` and `score_samples`: one output as a NumPy array, with no Dask graph."""

import numpy as np

from bigmix.api.score import score
from bigmix.blocks.blocks import Block
from bigmix.data.containers import Data, read_once
from bigmix.data.observations import LayoutKeywords
from bigmix.data.observe import observe
from bigmix.data.roles import Roles
from bigmix.errors import ObservationError
from bigmix.groups.array import ModelArray
from bigmix.kernels.memory import Array, Integers, kept_workspace
from bigmix.models import HMM, Mixture, Model
from bigmix.posterior.executor import InMemoryHmm, InMemoryMixture
from bigmix.posterior.outputs import Request
from bigmix.posterior.rows import WEIGHT, Rows

_SMALL = 4096
"""For fewer values than this, allocating a workspace would take much of the time."""
_REQUESTS = {name: Request.named(name) for name in ("label", "responsibility", "log_density")}


def _output_of_rows(
    model: Model, rows: Rows, output: str, shape: tuple[int, ...], edges: Integers | None = None
) -> Array:
    """The output of rows that have that `shape`. Without `edges`, an HMM's sequences run along its last axis."""
    request = _REQUESTS[output]
    if isinstance(model, HMM):
        if edges is None:
            edges = np.arange(0, rows.n_rows + 1, shape[-1])
        values = InMemoryHmm(rows, edges).scores(model, request)[output]
    else:
        assert isinstance(model, Mixture)
        values = InMemoryMixture(rows).scores(model, request)[output]
    return values.reshape(shape + values.shape[1:])


def _needs_no_layout(model: Model, x: Data) -> bool:
    """Whether it is plain numbers with the model's features last, which is all that `observe` would find."""
    return (
        type(x) is np.ndarray
        and x.dtype.kind == "f"
        and x.ndim > 1
        and x.size > 0
        and x.shape[-1] == model.emission.n_features
        and not any(model.emission.vocabularies)
        and not model.side_columns
        and not _schema_affects_reading(model)
    )


def _schema_affects_reading(model: Model) -> bool:
    """Whether the model remembers options for reading, an id of sequences, or units to convert."""
    schema = model.schema
    if not schema:
        return False
    return bool(schema.reading or schema.layout.sequence or model.unit_factors())


def answer_in_blocks(model: Model | ModelArray, x: Data, output: str, layout: LayoutKeywords) -> Array:
    """The output by way of `score`, for data that is lazy or a model that needs it."""
    return score(model, x, outputs=output, **layout)[output].values


def answer(model: Model, x: Data, output: str, layout: LayoutKeywords) -> Array:
    """The output for `x`, by the shortest way that suits it."""
    if not layout and _needs_no_layout(model, x):
        workspace = kept_workspace() if x.size < _SMALL else None
        try:
            return _output_of_rows(model, Rows([x], None, workspace), output, x.shape[:-1])
        except ObservationError:
            pass  # The long way names its place.

    x = read_once(x, Roles.of(layout, model).use)
    observations = observe(x, layout, model)
    source = observations.source.with_extra(WEIGHT, None)
    if source.first_lazy is not None or not source.n_rows:
        return answer_in_blocks(model, x, output, layout)
    block = Block(source.arrays, source.extras, (0,) * len(source.shape), source.places)
    with block.naming_faults():
        values = _output_of_rows(
            model, block.rows(model.emission.vocabularies), output, source.shape, source.sequence_edges
        )

    timeline = observations.timeline
    if timeline is None:
        return values
    axes = [timeline.dims.index(dim) for dim in observations.dims]
    values = timeline.restored(values)
    return values.transpose(*axes, *range(len(axes), values.ndim))
