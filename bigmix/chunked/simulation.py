"""Lazy draws from a model."""

from typing import Any

import dask.array as da
import numpy as np

from bigmix.chunked.blocks import cells
from bigmix.chunked.graphs import Graph, add_call, add_constant, lazy_item, unique_name
from bigmix.chunked.plan import Grid, sizes
from bigmix.kernels.memory import Array, Integers
from bigmix.models import HMM, Model


def _draw_labels(model: Model, shape: tuple[int, ...], seed: list[int], before: Integers | None) -> Array:
    return model.latent.draw(shape, np.random.default_rng(seed), before)


def _last_states(*arguments: Any) -> Integers:
    return _draw_labels(*arguments)[..., -1].astype(np.int64).reshape(-1)


def _draw_block(model: Model, shape: tuple[int, ...], seed: list[int], before: Integers | None) -> dict[str, Array]:
    labels = _draw_labels(model, shape, seed, before)
    values = model.emission.draw(labels.reshape(-1), np.random.default_rng([*seed, 1]))
    return {"labels": labels, "values": values}


def simulate(model: Model, grid: Grid, seed: int) -> tuple[da.Array, da.Array]:
    """Values (*observations, features) and their labels, in the chunks of `grid`. An HMM's time is last."""
    graph: Graph = {}
    name, states, shared = unique_name("draw"), unique_name("states"), add_constant(graph, "model", model)
    tasks, before = {}, None
    for index, region in cells(grid):
        arguments = shared, tuple(s.stop - s.start for s in region), [seed, *index], before if index[-1] else None
        tasks[index] = add_call(graph, (name, *index), _draw_block, *arguments)
        if isinstance(model, HMM):
            before = add_call(graph, (states, *index), _last_states, *arguments)
    chunks = [sizes(edges) for edges in grid]
    values = lazy_item(graph, tasks, "values", [*chunks, (model.emission.n_features,)], np.float64)
    return values, lazy_item(graph, tasks, "labels", chunks, np.int32)
