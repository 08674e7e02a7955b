"""The segments of a block: consecutive rows of one sequence, in time order."""

from dataclasses import dataclass

import numpy as np

from bigmix.kernels.memory import Array, Integers
from bigmix.posterior.rows import Rows


@dataclass(frozen=True)
class Segments:
    """Segment s is rows `edges[s]` to `edges[s + 1]`. The slices say which begin or end their sequence."""

    edges: Integers
    beginning: slice
    ending: slice

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def bounds(self) -> tuple[Integers, Integers]:
        return self.edges[:-1], self.edges[1:]

    @property
    def all_end(self) -> bool:
        return len(range(len(self))[self.ending]) == len(self)

    def flags(self, which: slice) -> Array:
        flags = np.zeros(len(self), bool)
        flags[which] = True
        return flags


def rows_between(starts: Integers, stops: Integers) -> Integers:
    """The rows of some segments, one after another."""
    lengths = stops - starts
    return np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths)


def observed_stops(rows: Rows, starts: Integers, stops: Integers) -> Integers:
    """One past each segment's last observed step, or its start if it has none."""
    stops, (unknown,), length = stops.copy(), np.nonzero(stops > starts), 1
    while len(unknown):
        firsts = np.maximum(stops[unknown] - length, starts[unknown])
        observed = np.append(-1, rows.observed(rows_between(firsts, stops[unknown])))
        stops[unknown] = np.maximum(observed[observed.searchsorted(stops[unknown]) - 1] + 1, firsts)
        unknown, length = unknown[(stops[unknown] == firsts) & (firsts > starts[unknown])], 8 * length
    return stops
