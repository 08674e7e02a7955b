"""Columns that only count, as an id, a year or a step does. They are found in a pass that reads the data anyway."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from bigmix.blocks.blocks import Block, Blocks
from bigmix.blocks.source import Source, Watch
from bigmix.blocks.watches import with_watch
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array, Integers

# The first rows, which show at little cost that most columns do not count.
_HEAD = 64
# A column counts if so many steps are all by one.
_FEWEST_STEPS = 4
# With so many steps by one, it may also start again, every third row at most, and now and then skip or repeat a number.
_FEWEST_WITH_RESTARTS = 12
_LEAST_SHARE = 0.6
_MOST_IRREGULAR = 0.1


Suspects = Mapping[int, str]
"""The names of the features that may not be counters, by their positions."""


class _Steps(NamedTuple):
    """How often each of some columns changes in each way from one value to the next. These counts add."""

    total: Integers
    up_by_one: Integers
    down_by_one: Integers
    far_up: Integers
    far_down: Integers

    @classmethod
    def joined(cls, *parts: "_Steps") -> "_Steps":
        return cls._make(np.sum(parts, axis=0))

    @property
    def are_of_counters(self) -> Array:
        """Whether each column counts up, or counts down as it does once its rows are reversed."""
        counts_up = self._count(self.up_by_one, skips=self.far_up, restarts=self.far_down)
        counts_down = self._count(self.down_by_one, skips=self.far_down, restarts=self.far_up)
        return counts_up | counts_down

    def _count(self, by_one: Integers, skips: Integers, restarts: Integers) -> Array:
        is_unbroken = (by_one == self.total) & (by_one >= _FEWEST_STEPS)
        is_mostly_by_one = (by_one >= _LEAST_SHARE * self.total) & (by_one >= _FEWEST_WITH_RESTARTS)
        is_regular = self.total - by_one - restarts <= _MOST_IRREGULAR * self.total
        never_turns = by_one + skips == self.total  # So run the days or years of a series with gaps.
        return is_unbroken | (is_mostly_by_one & (is_regular | never_turns))


def _steps_in(block: Block, suspects: Suspects) -> _Steps:
    counts = np.zeros((len(_Steps._fields), len(suspects)), np.int64)
    for i, position in enumerate(suspects):
        column = block.variable(range(position, position + 1))
        if _may_count(column):
            counts[:, i] = _steps_of(column.astype(np.float64).ravel())
        else:
            counts[0, i] = column.size
    return _Steps._make(counts)


def _may_count(column: Array) -> bool:
    if column.dtype.kind not in "iuf":
        return False
    head = column.flat[:_HEAD].astype(np.float64)
    if (head > np.floor(head)).any():
        return False
    with np.errstate(invalid="ignore"):
        sizes = np.abs(np.diff(head))
    return int(np.count_nonzero((sizes == 0) | (sizes > 1))) < 0.75 * _HEAD


def _steps_of(values: Array) -> list[int]:
    rows = np.flatnonzero(np.isfinite(values))
    changes = np.diff(values[rows])
    # A counter may or may not run on through the rows in which it is missing.
    is_by_one = (np.abs(changes) == 1) | (np.abs(changes) == np.diff(rows))
    is_far = ~is_by_one & (np.abs(changes) > 1)
    kinds = [is_by_one & (changes > 0), is_by_one & (changes < 0), is_far & (changes > 0), is_far & (changes < 0)]
    return [len(changes), *(int(is_of_kind.sum()) for is_of_kind in kinds)]


def refusing_counters(source: Source, suspects: Suspects) -> Source:
    """Make the first pass over a source refuse its counters. Classes would merely cut their range into pieces."""
    if not suspects:
        return source
    return with_watch(source, Watch(partial(_steps_in, suspects=suspects), _Steps.joined, partial(_conclude, suspects)))


def refuse_counters(block: Block, suspects: Suspects) -> None:
    """Refuse the counters of data in memory."""
    if suspects:
        _conclude(suspects, None, _steps_in(block, suspects))


def _conclude(suspects: Suspects, _: Blocks | None, steps: _Steps) -> None:
    names = [name for name, is_counter in zip(suspects.values(), steps.are_of_counters, strict=True) if is_counter]
    if names:
        verb = "counts" if len(names) == 1 else "count"
        raise BigmixError(
            f"{listing(names)} only {verb} by one from row to row, as an id, a year or a step does, and is no "
            "measurement to find classes in. Choose the features with variables, which may name a counter too."
        )
