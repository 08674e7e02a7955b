"""The mean and covariance of each variable's features, in one pass."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bigmix.chunked.blocks import Block, Blocks
from bigmix.chunked.graphs import add_tree, compute, unique_name
from bigmix.inference.rows import Rows
from bigmix.kernels.memory import Floats

_ROWS_AT_ONCE = 2048


class Moments(NamedTuple):
    """Of some features. With whole rows alone, `scatter` is a matrix; otherwise each feature stands by itself."""

    weight: Floats
    mean: Floats
    scatter: Floats


def _joined(*parts: Moments) -> Moments:
    """About the means, so that data far from the origin keeps its digits."""
    total = parts[0]
    for part in parts[1:]:
        weight, shift = total.weight + part.weight, part.mean - total.mean
        share = np.divide(part.weight, weight, out=np.zeros_like(weight), where=weight > 0)
        between = (total.weight * share * shift) * (shift if total.scatter.ndim == 1 else shift[:, None])
        total = Moments(weight, total.mean + share * shift, total.scatter + part.scatter + between)
    return total


def _of(values: Floats, weights: Floats, is_joint: bool) -> Moments:
    is_seen = ~np.isnan(values)
    own = weights * (is_seen & is_seen.all(axis=0) if is_joint else is_seen)
    weight, values = own.sum(axis=1), np.nan_to_num(values)
    mean = (own * values).sum(axis=1) / np.where(weight > 0, weight, 1.0)
    offsets = values - mean[:, None]
    return Moments(weight, mean, (own * offsets) @ offsets.T if is_joint else (own * offsets**2).sum(axis=1))


def _block_moments(block: Block, joint: Sequence[bool | None]) -> list[Moments | None]:
    results: list[Moments | None] = []
    for part, is_joint in zip(block.arrays, joint, strict=True):
        if is_joint is None:
            results.append(None)
            continue
        rows = Rows([part], block.extras)
        total = _of(np.zeros((rows.n_features, 0)), np.zeros(0), is_joint)
        for start in range(0, rows.n_rows, _ROWS_AT_ONCE):
            tile, _ = rows.tile(np.arange(start, min(start + _ROWS_AT_ONCE, rows.n_rows)))
            total = _joined(total, _of(tile.values, rows.weights_of(tile), is_joint))
        results.append(total)
    return results


def _join_each(*lists: Sequence[Moments | None]) -> list[Moments | None]:
    return [None if each[0] is None else _joined(*each) for each in zip(*lists, strict=True)]


def moments(blocks: Blocks, joint: Sequence[bool | None]) -> list[Moments | None]:
    """For each array of the source: its covariance, its variances, or with None nothing."""
    graph, name = blocks.new_graph(), unique_name("moments")
    parts = [blocks.add_task(graph, name, index, _block_moments, tuple(joint)) for index in blocks.regions]
    return compute(graph, add_tree(graph, parts, _join_each))
