"""The ids and times that tell entries apart, which may be too many to hold in memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import dask.array as da
import numpy as np
import pandas as pd

from bigmix.blocks.batches import batches_of
from bigmix.blocks.picking import values_at
from bigmix.data.time.ids import as_ids
from bigmix.kernels.memory import Array, Integers


class KeyBatch(NamedTuple):
    """The keys of some consecutive entries, in memory."""

    start: int
    """The position of its first entry."""
    ids: pd.Index
    times: Array


@dataclass(frozen=True)
class Keys:
    """The id and the time of each entry along one dimension. Either may be absent."""

    length: int
    ids: Array | da.Array | None
    times: Array | da.Array | None

    def batches(self) -> Iterator[KeyBatch]:
        """All the keys, a batch at a time. Absent ids or times are zeros: one sequence, or one moment."""
        if not self.length:
            return
        for start, (ids, times) in batches_of([self.ids, self.times]):
            if ids is None:
                ids = np.zeros(len(times), int)
            if times is None:
                times = np.zeros(len(ids), int)
            yield KeyBatch(start, as_ids(ids), times)

    def between(self, start: int, stop: int) -> "Keys":
        ids = None if self.ids is None else self.ids[start:stop]
        times = None if self.times is None else self.times[start:stop]
        return Keys(len(range(self.length)[start:stop]), ids, times)

    def at(self, rows: Integers) -> "Keys":
        """The keys at some rising positions, in memory."""
        ids = None if self.ids is None else values_at(self.ids, rows)
        times = None if self.times is None else values_at(self.times, rows)
        return Keys(len(rows), ids, times)


def can_order_steps(times: Array | da.Array) -> bool:
    """Whether these are numbers, times or dates of some calendar. Text does not order steps."""
    if times.dtype == object:
        return any(hasattr(first, "month") for first in np.asarray(times[:1]))
    return times.dtype.kind in "iufmM"
