"""The means and covariances of some variables' features, in one pass."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from bigmix.blocks.blocks import Block, Blocks
from bigmix.blocks.graphs import add_constant, add_tree, compute, unique_name
from bigmix.blocks.wide import rows_with_weights
from bigmix.em.ppca import Factors
from bigmix.emissions.base.side_columns import without_evidence
from bigmix.emissions.support.covariates import Role
from bigmix.emissions.support.effects import Effects, design_of
from bigmix.emissions.support.lags import lags_in
from bigmix.kernels.memory import Floats
from bigmix.posterior.rows import Rows

_ROWS_AT_ONCE = 2048
WIDE = 4096
"""A variable with more features gets no covariance matrix."""

Kind = Literal["each", "complete"] | Factors
"""Each feature by itself; all together, in the complete rows; or together, with gaps completed by these factors."""


class Moments(NamedTuple):
    weight: Floats
    mean: Floats
    scatter: Floats
    """A matrix, or its diagonal."""
    largest: Floats
    """The largest absolute value."""


@np.errstate(over="ignore", invalid="ignore")  # `largest` will tell.
def _joined(*parts: Moments) -> Moments:
    """About the means, so that data far from the origin keeps its digits."""
    total = parts[0]
    for part in parts[1:]:
        weight, shift = total.weight + part.weight, part.mean - total.mean
        share = np.divide(part.weight, weight, out=np.zeros_like(weight), where=weight > 0)
        between = (total.weight * share * shift) * (shift if total.scatter.ndim == 1 else shift[:, None])
        scatter, largest = total.scatter + part.scatter + between, np.maximum(total.largest, part.largest)
        total = Moments(weight, total.mean + share * shift, scatter, largest)
    return total


@np.errstate(over="ignore", invalid="ignore")
def _of(values: Floats, weights: Floats, kind: Kind) -> Moments:
    spread: Floats | float = 0.0
    if isinstance(kind, Factors):
        rows, spread = kind.completed(values.T, weights[0])
        values = rows.T
    is_seen = ~np.isnan(values)
    own = weights * (is_seen if kind == "each" else is_seen & is_seen.all(axis=0))
    weight, values = own.sum(axis=1), np.nan_to_num(values)
    mean = (own * values).sum(axis=1) / np.where(weight > 0, weight, 1.0)
    offsets = values - mean[:, None]
    scatter = (own * offsets**2).sum(axis=1) if kind == "each" else (own * offsets) @ offsets.T + spread
    return Moments(weight, mean, scatter, np.abs(values).max(axis=1, initial=0.0))


def _block_moments(block: Block, wanted: Sequence[tuple[range, Kind]]) -> list[Moments]:
    results = []
    for features, kind in wanted:
        rows = Rows([block.variable(features)], without_evidence(block.extras))
        total = _of(np.zeros((rows.n_features, 0)), np.zeros((1, 0)), kind)
        for values, weights in rows_with_weights(block, features) if rows.n_features > WIDE else ():
            total = _joined(total, _of(values.T, weights[None], kind))
        for start in range(0, rows.n_rows, _ROWS_AT_ONCE) if rows.n_features <= WIDE else ():
            tile, _ = rows.tile(np.arange(start, min(start + _ROWS_AT_ONCE, rows.n_rows)))
            total = _joined(total, _of(tile.values, rows.weights_of(tile), kind))
        results.append(total)
    return results


def _join_each(*lists: Sequence[Moments]) -> list[Moments]:
    return [_joined(*each) for each in zip(*lists, strict=True)]


def moments(blocks: Blocks, variables: Sequence[range], *groups: Mapping[int, Kind]) -> list[dict[int, Moments]]:
    """Each group asks for some of the `variables`, by their positions. Those are ranges of the source's features."""
    graph, name = blocks.new_graph(), unique_name("moments")
    wanted = add_constant(graph, "wanted", [(variables[i], kind) for group in groups for i, kind in group.items()])
    parts = [blocks.add_task(graph, name, index, _block_moments, wanted) for index in blocks.regions]
    found = iter(compute(graph, add_tree(graph, parts, _join_each)))
    return [{position: next(found) for position in group} for group in groups]


def _of_covariates(block: Block, is_categorical: Sequence[bool], blanks: Mapping[Role, Effects]) -> list[Moments]:
    rows = block.rows(block.vocabularies(is_categorical))
    kinds: list[tuple[Role, Kind]] = [(role, kind) for role in blanks for kind in ("each", "complete")]
    totals = [_of(np.empty((len(blanks[role].centre), 0)), np.empty((1, 0)), kind) for role, kind in kinds]
    for tile in rows.tiles():
        designs = {}
        for role, effects in blanks.items():
            lagged = lags_in(tile.extras, len(effects.centre) - len(effects.columns))
            designs[role] = design_of(effects, role, tile.extras, tile.rows, lagged, np.nan)
        totals = _join_each(totals, [_of(designs[role][1:], rows.weights_of(tile), kind) for role, kind in kinds])
    return totals


def covariate_moments(blocks: Blocks, is_categorical: Sequence[bool], blanks: Mapping[Role, Effects]) -> list[Moments]:
    """Over the observed rows, for each role: of each covariate by itself, and then of all in the complete rows."""
    graph, name = blocks.new_graph(), unique_name("covariates")
    parts = [blocks.add_task(graph, name, i, _of_covariates, tuple(is_categorical), blanks) for i in blocks.regions]
    return compute(graph, add_tree(graph, parts, _join_each))
