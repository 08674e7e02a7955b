"""Transition covariates that are missing too often for a fit, and are found in a pass that reads the data anyway.

Where a covariate resembles its neighbours in time, one of its values tells of the moves before it as well as of its
own. If the values of those moves are often missing, the fit credits all of that to the slope, which then comes out
too steep.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from bigmix.blocks.blocks import Block, Blocks
from bigmix.blocks.source import Source, Watch
from bigmix.blocks.watches import with_watch
from bigmix.emissions.support.covariates import OF_CLASSES, Covariate
from bigmix.errors import BigmixError

# At most this share of the values may follow an observation that lacks one, if they are correlated in time.
_MOST_INTERRUPTED = 0.15
_MOST_CORRELATION = 0.2


class _Sums(NamedTuple):
    """Sums over the values of one covariate."""

    n_values: float
    total: float
    squares: float
    n_interrupted: float
    """The values that follow an observation without one."""
    n_pairs: float
    squared_changes: float
    """From each value to the next that is known."""

    @property
    def is_correlated(self) -> bool:
        """Whether successive values are clearly alike, by von Neumann's ratio."""
        if not self.n_pairs:
            return False
        variance = self.squares / self.n_values - (self.total / self.n_values) ** 2
        least = max(_MOST_CORRELATION, 4 / np.sqrt(self.n_pairs))
        return bool(self.squared_changes / self.n_pairs < 2 * variance * (1 - least))


def refusing_patchy_covariates(source: Source) -> Source:
    """Make the first pass over an HMM's source refuse them."""
    columns = [column for column in source.extras if isinstance(column, Covariate) and column.consumer == OF_CLASSES]
    if not columns:
        return source
    return with_watch(source, Watch(partial(_of_block, columns), _added, partial(_conclude, columns)))


def _of_block(columns: Sequence[Covariate], block: Block) -> list[_Sums]:
    return [_sums_of(column, block) for column in columns]


@np.errstate(over="ignore", invalid="ignore")  # The pass itself refuses such values.
def _sums_of(column: Covariate, block: Block) -> _Sums:
    values = block.extras[column][..., 0]
    is_known = ~np.isnan(values)
    n_interrupted = 0
    if not is_known.all():
        is_observed = np.any([~pd.isna(array).all(axis=-1) for array in block.arrays], axis=0)
        n_interrupted = int(np.count_nonzero(is_known[..., 1:] & (is_observed & ~is_known)[..., :-1]))

    known = values[is_known].astype(np.float64)
    lines = np.flatnonzero(is_known) // max(values.shape[-1], 1)
    changes = np.diff(known)[np.diff(lines) == 0]
    return _Sums(len(known), known.sum(), float(known @ known), n_interrupted, len(changes), float(changes @ changes))


def _added(*parts: Sequence[_Sums]) -> list[_Sums]:
    return [_Sums._make(sums) for sums in np.array(parts).sum(axis=0)]


@np.errstate(over="ignore", invalid="ignore")
def _conclude(columns: Sequence[Covariate], _: Blocks, totals: Sequence[_Sums]) -> None:
    for column, sums in zip(columns, totals, strict=True):
        if sums.n_interrupted > _MOST_INTERRUPTED * sums.n_values and sums.is_correlated:
            share = sums.n_interrupted / sums.n_values
            raise BigmixError(
                f"The transition covariate {column.name!r} is missing just before {share:.0%} "
                "of its values, and those are correlated in time, so its slopes would come out too steep. Fill its "
                "gaps, for example by interpolation, or leave it out."
            )
