"""Passes over variables with too many features for a covariance matrix, or for a tile."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bigmix.blocks.blocks import Block, Blocks
from bigmix.blocks.graphs import add_constant, add_tree, compute, unique_name
from bigmix.emissions.base.side_columns import without_evidence
from bigmix.kernels.memory import Array, Floats
from bigmix.posterior.rows import Rows

_VALUES_AT_ONCE = 2**22


def rows_with_weights(block: Block, features: range) -> Iterator[tuple[Floats, Floats]]:
    """Of one array: a few rows at a time, as (rows, features), leaving out those with no weight."""
    values = block.variable(features).reshape(-1, len(features))
    rows, count = Rows([values], without_evidence(block.extras)), max(1, _VALUES_AT_ONCE // values.shape[1])
    weights = np.ones(len(values)) if rows.weights is None else rows.weights
    for start in range(0, len(values), count):
        own = start + np.flatnonzero(weights[start : start + count] != 0)
        some = values[own].astype(np.float64, copy=False)
        if np.isinf(some).any() or not ((weights[own] > 0) & (weights[own] < np.inf)).all():
            own = rows.tile(own)[0].rows  # It names the fault, if an observation has it.
            some = values[own].astype(np.float64, copy=False)
        yield some, weights[own]


def _sum(*parts: Any) -> Any:
    return sum(parts[1:], parts[0])


def _total(blocks: Blocks, function: Callable[..., Any], *arguments: Any) -> Any:
    graph, name = blocks.new_graph(), unique_name("wide")
    shared = [add_constant(graph, "given", argument) for argument in arguments]
    parts = [blocks.add_task(graph, name, index, function, *shared) for index in blocks.regions]
    return compute(graph, add_tree(graph, parts, _sum, fan_in=2))


def _are_observed(block: Block) -> Array:
    found: list[Any] = [np.full(array.shape[-1], array.dtype.kind != "f") for array in block.arrays]
    for i in (i for i, array in enumerate(block.arrays) if array.dtype.kind == "f"):
        values, weights = block.arrays[i], Rows([block.arrays[i][..., :1]], block.extras).weights
        is_gap = np.isnan(values).reshape(-1, values.shape[-1])
        found[i] = ~(is_gap if weights is None else is_gap[weights != 0]).all(axis=0)
    return np.concatenate(found)


def observed_features(blocks: Blocks) -> Array:
    """Whether each feature has any value."""
    return _total(blocks, _are_observed)


def _scatter_times(block: Block, features: range, mean: Floats, vectors: Floats) -> Floats:
    result = np.zeros(vectors.shape)
    for values, weights in rows_with_weights(block, features):
        values -= mean
        values[np.isnan(values)] = 0.0
        result += (vectors @ values.T * weights) @ values
    return result


def scatter_times(blocks: Blocks, features: range, mean: Floats, vectors: Floats) -> Floats:
    """Each row of `vectors` times the scatter matrix of one array, whose gaps count as the mean."""
    return _total(blocks, _scatter_times, features, mean, vectors)
