"""Transition covariates that are missing too often for a fit, and are found in a pass that reads the data anyway.

Where a covariate resembles its neighbours in time, one of its values tells of the move before it as well as of its
own. If that earlier value is missing, and the data does not show at which of the two steps the state changed, the fit
credits both moves to the one value. Its slope then comes out too steep.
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
from bigmix.models.first_step import IS_FIRST

_MOST_BORROWED = 0.15
"""The limit on the share of values that follow a hidden move, times their correlation in time.

Slopes are then about a tenth too steep.
"""
_STANDARD_ERRORS_OF_CHANCE = 4


class _Sums(NamedTuple):
    """Sums over the values of one covariate."""

    n_values: float
    total: float
    scatter: float
    """The sum of squares about their mean."""
    n_interrupted: float
    """The values that follow a step without one."""
    n_after_unseen: float
    """Those of them whose step before lacks features too."""
    n_pairs: float
    squared_changes: float
    """From each value to the next that is known."""

    @property
    def correlation(self) -> float:
        """That of successive values, by von Neumann's ratio. It is 0 if chance explains it."""
        variance = self.scatter / self.n_values if self.n_pairs else 0.0
        if not variance > 0:
            return 0.0
        correlation = 1 - self.squared_changes / self.n_pairs / (2 * variance)
        return correlation if correlation > _STANDARD_ERRORS_OF_CHANCE / np.sqrt(self.n_pairs) else 0.0

    def is_too_patchy(self, confusion: float) -> bool:
        n_after_hidden = self.n_after_unseen + confusion * (self.n_interrupted - self.n_after_unseen)
        return n_after_hidden * self.correlation > _MOST_BORROWED * self.n_values


class CovariateGaps:
    """What the first pass over an HMM's source learns of the gaps in its transition covariates."""

    def __init__(self, columns: Sequence[Covariate] = ()) -> None:
        self._columns = columns
        self._totals: Sequence[_Sums] | None = None if columns else []

    @classmethod
    def of(cls, source: Source) -> "CovariateGaps":
        covariates = [column for column in source.extras if isinstance(column, Covariate)]
        return cls([column for column in covariates if column.consumer == OF_CLASSES])

    def watching(self, source: Source) -> Source:
        """Make the first pass count the gaps, and refuse at once those that no model could bear."""
        if not self._columns:
            return source
        return with_watch(source, Watch(partial(_of_block, self._columns), _added, self._conclude))

    def _conclude(self, blocks: Blocks, totals: Sequence[_Sums]) -> None:
        self._totals = totals
        self.require_bearable(blocks, confusion=0.0)

    @np.errstate(over="ignore", invalid="ignore")
    def _too_patchy(self, blocks: Blocks, confusion: float) -> dict[Covariate, _Sums]:
        if self._totals is None:  # Every pass came from a checkpoint.
            self._totals = blocks.map_reduce("covariate-gaps", partial(_of_block, self._columns), _added)
        pairs = zip(self._columns, self._totals, strict=True)
        return {column: sums for column, sums in pairs if sums.is_too_patchy(confusion)}

    def may_mislead(self, blocks: Blocks) -> bool:
        """Tell whether the gaps are too many for states that overlap."""
        return bool(self._too_patchy(blocks, confusion=1.0))

    def require_bearable(self, blocks: Blocks, confusion: float) -> None:
        """Refuse gaps that steepen the slopes. `confusion` is the share of doubt that a step leaves of its state."""
        for column, sums in self._too_patchy(blocks, confusion).items():
            share = sums.n_interrupted / sums.n_values
            raise BigmixError(
                f"The transition covariate {column.name!r} is missing just before {share:.0%} of its values, and "
                "those are correlated in time, so its slopes would come out too steep. Give it a value at every step, "
                "for example by interpolation; a gap in time needs rows for that, whose features are NaN. Or leave "
                'the covariate out, or give step="row" if the gaps in time are no steps.'
            )


def _of_block(columns: Sequence[Covariate], block: Block) -> list[_Sums]:
    return [_sums_of(column, block) for column in columns]


@np.errstate(over="ignore", invalid="ignore")  # The pass itself refuses such values.
def _sums_of(column: Covariate, block: Block) -> _Sums:
    values = block.extras[column][..., 0]
    is_known = ~np.isnan(values)
    n_interrupted = 0
    n_after_unseen = 0
    if not is_known.all():
        # No move leads into a sequence's first step, so what that step lacks does not matter.
        is_move = block.extras[IS_FIRST][..., 0] != 1
        is_interrupted = (is_known & is_move)[..., 1:] & (~is_known & is_move)[..., :-1]
        is_unseen = np.any([pd.isna(array).any(axis=-1) for array in block.arrays], axis=0)
        n_interrupted = int(np.count_nonzero(is_interrupted))
        n_after_unseen = int(np.count_nonzero(is_interrupted & is_unseen[..., :-1]))

    known = values[is_known].astype(np.float64)
    lines = np.flatnonzero(is_known) // max(values.shape[-1], 1)
    changes = np.diff(known)[np.diff(lines) == 0]
    offsets = known - known.sum() / max(len(known), 1)
    scatter = float(offsets @ offsets)
    return _Sums(len(known), known.sum(), scatter, n_interrupted, n_after_unseen, len(changes), changes @ changes)


@np.errstate(over="ignore", invalid="ignore")
def _joined(parts: Sequence[_Sums]) -> _Sums:
    """Add one covariate's sums. The scatter also gains that of the parts' means."""
    whole = _Sums._make(np.sum(parts, axis=0))
    mean = whole.total / max(whole.n_values, 1)
    between = sum(part.n_values * (part.total / part.n_values - mean) ** 2 for part in parts if part.n_values)
    return whole._replace(scatter=whole.scatter + between)


def _added(*parts: Sequence[_Sums]) -> list[_Sums]:
    return [_joined(of_covariate) for of_covariate in zip(*parts, strict=True)]
