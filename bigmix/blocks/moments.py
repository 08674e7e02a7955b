"""The means and covariances of some variables' features, in one pass."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Literal, NamedTuple

import numpy as np

from bigmix.blocks.blocks import Block, Blocks
from bigmix.blocks.wide import WeightedRows, rows_with_weights
from bigmix.em.low_rank import LowRankModel
from bigmix.em.ppca import FactorModel
from bigmix.emissions.base.side_columns import without_evidence
from bigmix.emissions.support.covariates import Role
from bigmix.emissions.support.effects import Effects, design_of
from bigmix.emissions.support.lags import lags_in
from bigmix.kernels.memory import Floats
from bigmix.posterior.rows import Rows

_ROWS_AT_ONCE = 2048
WIDE = 4096
"""A variable with more features gets no covariance matrix."""

Kind = Literal["each", "complete"] | FactorModel | LowRankModel
"""How the moments treat gaps.

- "each" takes each feature by itself, wherever it has a value. The scatter is then only a diagonal.
- "complete" takes the features together, in the rows that have no gap.
- A `FactorModel` or a `LowRankModel` takes them together in all rows, and fills the gaps with what its factors expect.

The scatter of a wide variable is always a diagonal.
"""


class FeatureMoments(NamedTuple):
    """The weighted moments of some features."""

    weight: Floats
    """The total weight of each feature's values."""
    mean: Floats
    scatter: Floats
    """The sums of products about the mean: a matrix, or its diagonal."""
    largest: Floats
    """The largest absolute value."""


@np.errstate(over="ignore", invalid="ignore")  # The caller detects an overflow by `largest`.
def _joined(first: FeatureMoments, second: FeatureMoments) -> FeatureMoments:
    """Combine the moments of two sets of rows about their means, so that data far from the origin keeps its digits."""
    weight = first.weight + second.weight
    second_share = np.divide(second.weight, weight, out=np.zeros_like(weight), where=weight > 0)
    shift = second.mean - first.mean

    weighted_shift = first.weight * second_share * shift
    is_diagonal = first.scatter.ndim == 1
    between = weighted_shift * shift if is_diagonal else weighted_shift * shift[:, None]
    return FeatureMoments(
        weight=weight,
        mean=first.mean + second_share * shift,
        scatter=first.scatter + second.scatter + between,
        largest=np.maximum(first.largest, second.largest),
    )


def _join_lists(*lists: Sequence[FeatureMoments]) -> list[FeatureMoments]:
    return [reduce(_joined, parts) for parts in zip(*lists, strict=True)]


@np.errstate(over="ignore", invalid="ignore")
def _moments_of(values: Floats, weights: Floats, kind: Kind) -> FeatureMoments:
    """Take the moments of `values` (features, rows), with `weights` (1, rows)."""
    scatter_of_gaps: Floats | float = 0.0
    if isinstance(kind, FactorModel):
        completed, scatter_of_gaps = kind.completed(values.T, weights[0])
        values = completed.T
    elif isinstance(kind, LowRankModel):
        values = kind.filled(values.T).T

    is_counted = ~np.isnan(values)
    if kind != "each":
        is_counted &= is_counted.all(axis=0)
    value_weights = weights * is_counted
    values = np.nan_to_num(values)

    weight = value_weights.sum(axis=1)
    mean = (value_weights * values).sum(axis=1) / np.where(weight > 0, weight, 1.0)
    offsets = values - mean[:, None]
    if kind == "each" or len(values) > WIDE:
        scatter = (value_weights * offsets**2).sum(axis=1)
    else:
        scatter = (value_weights * offsets) @ offsets.T + scatter_of_gaps
    return FeatureMoments(weight, mean, scatter, largest=np.abs(values).max(axis=1, initial=0.0))


def moments_of_rows(rows: WeightedRows) -> FeatureMoments:
    """Take the moments of each feature by itself."""
    return _moments_of(rows.values.T, rows.weights[None], "each")


def _no_moments(n_features: int, kind: Kind) -> FeatureMoments:
    return _moments_of(np.zeros((n_features, 0)), np.zeros((1, 0)), kind)


def _batches(block: Block, features: range) -> Iterator[tuple[Floats, Floats]]:
    """Yield a variable's values (features, rows) and weights (1, rows), a few rows at a time."""
    if len(features) > WIDE:
        for batch in rows_with_weights(block, features):
            yield batch.values.T, batch.weights[None]
        return

    rows = Rows([block.variable(features)], without_evidence(block.extras))
    for start in range(0, rows.n_rows, _ROWS_AT_ONCE):
        tile, _ = rows.tile(np.arange(start, min(start + _ROWS_AT_ONCE, rows.n_rows)))
        yield tile.values, rows.weights_of(tile)


def _block_moments(block: Block, wanted: Sequence[tuple[range, Kind]]) -> list[FeatureMoments]:
    totals = [_no_moments(len(features), kind) for features, kind in wanted]
    for variable in dict.fromkeys(features for features, _ in wanted):
        kinds = {i: kind for i, (features, kind) in enumerate(wanted) if features == variable}
        for values, weights in _batches(block, variable):
            # With no gap, all the moments of a wide variable are the same.
            are_alike = len(variable) > WIDE and not np.isnan(values).any()
            shared = _moments_of(values, weights, "each") if are_alike else None
            for i, kind in kinds.items():
                totals[i] = _joined(totals[i], shared or _moments_of(values, weights, kind))
    return totals


def moments(
    blocks: Blocks, variables: Sequence[range], *requests: Mapping[int, Kind]
) -> list[dict[int, FeatureMoments]]:
    """Answer several requests in one pass.

    Each of `variables` is a range of the source's features. A request asks for some of them, by their positions.
    """
    wanted = [(variables[position], kind) for request in requests for position, kind in request.items()]
    totals = iter(blocks.map_reduce("moments", partial(_block_moments, wanted=wanted), _join_lists))
    return [{position: next(totals) for position in request} for request in requests]


def _block_covariate_moments(
    block: Block, is_categorical: Sequence[bool], blanks: Mapping[Role, Effects]
) -> list[FeatureMoments]:
    rows = block.rows(block.vocabularies(is_categorical))
    wanted: list[tuple[Role, Kind]] = [(role, kind) for role in blanks for kind in ("each", "complete")]
    totals = [_no_moments(len(blanks[role].centre), kind) for role, kind in wanted]

    for tile in rows.tiles():
        covariates = {}
        for role, effects in blanks.items():
            lagged = lags_in(tile.extras, len(effects.centre) - len(effects.columns))
            design = design_of(effects, role, tile.extras, tile.rows, lagged, np.nan)
            covariates[role] = design[1:]  # The first row is the intercept's.
        weights = rows.weights_of(tile)
        totals = _join_lists(totals, [_moments_of(covariates[role], weights, kind) for role, kind in wanted])
    return totals


def covariate_moments(
    blocks: Blocks, is_categorical: Sequence[bool], blanks: Mapping[Role, Effects]
) -> list[FeatureMoments]:
    """Give two moments for each role: of each covariate by itself, and then of all together in the complete rows.

    Only rows with an observation count. `blanks` are effects whose design holds the covariates as they are.
    """
    of_block = partial(_block_covariate_moments, is_categorical=tuple(is_categorical), blanks=blanks)
    return blocks.map_reduce("covariates", of_block, _join_lists)
