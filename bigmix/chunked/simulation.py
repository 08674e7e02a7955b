"""Lazy draws from a model."""

import math

import dask.array as da
import numpy as np

from bigmix.chunked.blocks import Index, cells, unique_name
from bigmix.chunked.graphs import add_call, add_constant, lazy_item
from bigmix.chunked.plan import Grid, sizes
from bigmix.chunked.reading import Graph
from bigmix.kernels.memory import Array
from bigmix.models import Mixture


def _draw_block(model: Mixture, shape: tuple[int, ...], seed: int, index: Index) -> dict[str, Array]:
    rng = np.random.default_rng([seed, *index])
    labels = rng.choice(model.n_components, math.prod(shape), p=model.weights / model.weights.sum())
    values = model.emission.draw(labels, rng)
    return {"labels": labels.reshape(shape).astype(np.int32), "values": values.reshape(*shape, -1)}


def simulate(model: Mixture, grid: Grid, seed: int) -> tuple[da.Array, da.Array]:
    """Values (*observations, features) and their labels, in the chunks of `grid`."""
    graph: Graph = {}
    name, shared = unique_name("draw"), add_constant(graph, "model", model)
    tasks = {
        index: add_call(
            graph, (name, *index), _draw_block, shared, tuple(s.stop - s.start for s in region), seed, index
        )
        for index, region in cells(grid)
    }
    chunks = [sizes(edges) for edges in grid]
    values = lazy_item(graph, tasks, "values", [*chunks, (model.emission.n_features,)], np.float64)
    return values, lazy_item(graph, tasks, "labels", chunks, np.int32)
