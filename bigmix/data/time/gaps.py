"""Putting missing steps into the gaps of time, and taking them out of results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd

from bigmix import limits
from bigmix.blocks.batches import Column
from bigmix.data.time.forgetting import Shortening
from bigmix.kernels.memory import Array, Floats, Integers

_MOST_LABELLED_STEPS = 2**22


def all_missing(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Make an array of NaN, of a type that can also hold values of `dtype`."""
    wider = np.result_type(dtype, np.float32) if dtype.kind in "biuf" else np.dtype(object)
    return np.full(shape, np.nan, wider)


def _steps_of_rows(advances: Integers) -> Integers:
    return np.cumsum(advances.reshape(-1)) - 1


def _spread(values: Array, advances: Integers, axis: int) -> Array:
    n_steps = int(advances.sum())
    result = all_missing((*values.shape[:axis], n_steps, *values.shape[axis + 1 :]), values.dtype)
    result.swapaxes(0, axis)[_steps_of_rows(advances)] = values.swapaxes(0, axis)
    return result


def _picked(values: Array, advances: Integers, axis: int) -> Array:
    return values.take(_steps_of_rows(advances), axis)


Later = Callable[[Floats, Integers], Floats]
"""It moves some times, which are plain numbers, by some numbers of steps."""


def _times_of_steps(later: Later, shortening: Shortening, times: Array, true_advances: Integers, axis: int) -> Floats:
    """Count back from each row's time through the gap before it. A shortened gap lacks its middle."""
    advances = shortening.of(true_advances)
    rows = np.repeat(np.arange(len(advances)), advances)
    steps_back = _steps_of_rows(advances)[rows] - np.arange(len(rows))
    is_in_first_half = 2 * steps_back > advances[rows]
    steps_back += is_in_first_half * (true_advances - advances)[rows]
    return np.where(steps_back == 0, times[rows], later(times[rows], -steps_back))


@dataclass(frozen=True)
class MissingSteps:
    """Where a table's rows lie among the steps of its chains."""

    true_advances: Column
    """For each row, the steps since the one before: one, unless there is a gap."""
    shortening: Shortening
    """How many of those are put in."""
    row_chunks: Sequence[int]
    step_chunks: Sequence[int]
    """How many steps each of `row_chunks` becomes."""

    def __post_init__(self) -> None:
        limits.MISSING_STEPS.require(max(self.step_chunks))

    @property
    def _advances(self) -> Column:
        return self.shortening.of(self.true_advances)

    def _apply(
        self,
        function: Callable[[Array, Integers, int], Array],
        values: Column,
        advances: Column,
        axis: int,
        chunks_before: Sequence[int],
        chunks_after: Sequence[int],
    ) -> Column:
        """Apply `function` along `axis`.

        For lazy values it turns each of `chunks_before` into one of `chunks_after`.
        """
        if not isinstance(values, da.Array):
            return function(values, np.asarray(advances), axis)

        along_axis = tuple(slice(None) if i == axis else None for i in range(values.ndim))
        advances = da.asarray(advances).rechunk((tuple(self.row_chunks),))[along_axis]
        values = values.rechunk({axis: tuple(chunks_before)})
        meta = function(np.empty((0,) * values.ndim, values.dtype), np.empty(0, np.int64), axis)
        chunks = (*values.chunks[:axis], tuple(chunks_after), *values.chunks[axis + 1 :])
        return da.map_blocks(function, values, advances, axis, chunks=chunks, meta=meta)

    def spread(self, values: Column, axis: int) -> Column:
        """Go from rows to steps along `axis`, with NaN at the missing steps."""
        return self._apply(_spread, values, self._advances, axis, self.row_chunks, self.step_chunks)

    def picked(self, values: Column, axis: int) -> Column:
        """Go from steps back to rows along `axis`."""
        return self._apply(_picked, values, self._advances, axis, self.step_chunks, self.row_chunks)

    @property
    def can_label(self) -> bool:
        """Whether a label for each step takes no read, and little memory."""
        return not isinstance(self.true_advances, da.Array) and sum(self.step_chunks) <= _MOST_LABELLED_STEPS

    def labels(self, of_rows: pd.Index | Array) -> pd.Index | Array:
        """Go from the labels of the rows to those of all steps. A missing step takes the next row's."""
        return of_rows.repeat(np.asarray(self._advances))

    def times(self, of_rows: Column, later: Later) -> Column:
        """Go from the times of the rows to those of all steps, as plain numbers."""
        function = partial(_times_of_steps, later, self.shortening)
        return self._apply(function, of_rows, self.true_advances, 0, self.row_chunks, self.step_chunks)
