"""Lazy draws from a model."""

import math
from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from bigmix.blocks.blocks import cells
from bigmix.blocks.graphs import Graph, add_call, add_constant, lazy_item, unique_name
from bigmix.blocks.plan import Grid, sizes
from bigmix.emissions.base.optional import conditioned
from bigmix.emissions.lags import LAGS
from bigmix.emissions.side_columns import SideColumn
from bigmix.kernels.effects import autoregress
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import HMM, Model
from bigmix.models.terms import Autoregression

_Before = tuple[Integers, Floats | None] | None
"""Each sequence's last state, and the lags of its next step."""


def _draw(
    needs_values: bool,
    model: Model,
    shape: tuple[int, ...],
    seed: list[int],
    before: _Before,
    names: Any,
    *columns: Array,
) -> dict[str, Any]:
    extras = {name: np.asarray(column, float).reshape(1, -1) for name, column in zip(names, columns, strict=True)}
    labels, n = model.latent.draw(shape, np.random.default_rng(seed), before and before[0], extras), math.prod(shape)
    (slopes, centre), values, lags = Autoregression.of(model.emission), None, None
    if needs_values or len(centre):
        at_centre = {LAGS: np.broadcast_to(centre[:, None], (len(centre), n))} if len(centre) else {}
        distributions = conditioned(model.emission, extras | at_centre, np.arange(n))
        values = distributions.draw(labels.reshape(-1), np.random.default_rng([*seed, 1]))
    if values is not None and len(centre):
        lags = np.tile(centre, (n // shape[-1], 1)) if before is None else np.array(before[1])
        values = np.ascontiguousarray(values).reshape(len(lags), shape[-1], -1)
        autoregress(values, labels.reshape(len(lags), -1).astype(np.int64), slopes, centre, lags)
    return {"labels": labels, "values": values, "after": (labels[..., -1].astype(np.int64).reshape(-1), lags)}


def _after(*arguments: Any) -> _Before:
    return _draw(False, *arguments)["after"]


def simulate(model: Model, grid: Grid, seed: int, extras: Mapping[SideColumn, da.Array]) -> tuple[da.Array, da.Array]:
    """Values (*observations, features) and labels, in the chunks of `grid` and `extras`. An HMM's time is last."""
    graph: Graph = {key: task for column in extras.values() for key, task in column.__dask_graph__().items()}
    name, states, shared = unique_name("draw"), unique_name("states"), add_constant(graph, "model", model)
    tasks, before = {}, None
    for index, region in cells(grid):
        arguments = shared, tuple(s.stop - s.start for s in region), [seed, *index], before if index[-1] else None
        given = *arguments, tuple(extras), *(TaskRef((column.name, *index)) for column in extras.values())
        tasks[index] = add_call(graph, (name, *index), _draw, True, *given)
        if isinstance(model, HMM):
            before = add_call(graph, (states, *index), _after, *given)
    chunks = [sizes(edges) for edges in grid]
    values = lazy_item(graph, tasks, "values", [*chunks, (model.emission.n_features,)], np.float64)
    return values, lazy_item(graph, tasks, "labels", chunks, np.int32)
