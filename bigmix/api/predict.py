"""A model's `predict`, `predict_proba` and `score_samples`: one output as a NumPy array, with no Dask graph."""

from typing import Any

import numpy as np

from bigmix.api.score import score
from bigmix.blocks.blocks import Block
from bigmix.data.columns import Roles
from bigmix.data.containers import Data, read_once
from bigmix.data.observations import LayoutKeywords
from bigmix.data.observe import observe
from bigmix.errors import ObservationError
from bigmix.groups.array import ModelArray
from bigmix.kernels.memory import Array, Integers, kept_workspace
from bigmix.models import Model
from bigmix.posterior.executor import InMemoryHmm, InMemoryMixture
from bigmix.posterior.outputs import Request
from bigmix.posterior.rows import WEIGHT, Rows

_SMALL = 4096
_REQUESTS = {name: Request.named(name) for name in ("label", "responsibility", "log_density")}


def _scored(model: Model, rows: Rows, output: str, shape: tuple[int, ...], edges: Integers | None = None) -> Array:
    executor: Any = InMemoryMixture(rows)
    if model.kind == "hmm":
        executor = InMemoryHmm(rows, np.arange(0, rows.n_rows + 1, shape[-1]) if edges is None else edges)
    values = executor.scores(model, _REQUESTS[output])[output]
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
        and not (model.schema and (model.schema.reading or model.schema.layout.sequence or model.unit_factors()))
    )


def answer_in_blocks(model: Model | ModelArray, x: Data, output: str, layout: LayoutKeywords) -> Array:
    return score(model, x, outputs=output, **layout)[output].values


def answer(model: Model, x: Data, output: str, layout: LayoutKeywords) -> Array:
    if not layout and _needs_no_layout(model, x):
        try:
            return _scored(model, Rows([x], None, kept_workspace() if x.size < _SMALL else None), output, x.shape[:-1])
        except ObservationError:
            pass  # The long way names its place.
    x = read_once(x, Roles.of(layout, model).use)
    observations = observe(x, layout, model)
    source, timeline = observations.source.with_extra(WEIGHT, None), observations.timeline
    if source.first_lazy is not None or not source.n_rows:
        return answer_in_blocks(model, x, output, layout)
    block = Block(source.arrays, source.extras, (0,) * len(source.shape), source.places)
    with block.naming_faults():
        values = _scored(model, block.rows(model.emission.vocabularies), output, source.shape, source.sequence_edges)
    if timeline is None:
        return values
    axes = [timeline.dims.index(dim) for dim in observations.dims]
    return timeline.restored(values).transpose(*axes, *range(len(axes), values.ndim))
