"""The segments of a block: consecutive rows of one sequence, in time order."""

from dataclasses import dataclass

import numpy as np

from bigmix.kernels.memory import Array, Integers
from bigmix.posterior.rows import Rows


@dataclass(frozen=True)
class Segments:
    """Segment s is the rows from `edges[s]` up to `edges[s + 1]`."""

    edges: Integers
    beginning: slice
    """The segments that begin their sequence."""
    ending: slice
    """The segments that end their sequence."""

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def bounds(self) -> tuple[Integers, Integers]:
        """The starts and the stops."""
        return self.edges[:-1], self.edges[1:]

    @property
    def begins(self) -> Array:
        """For each segment, whether it begins its sequence."""
        return self._mask(self.beginning)

    @property
    def ends(self) -> Array:
        """For each segment, whether it ends its sequence."""
        return self._mask(self.ending)

    @property
    def all_end(self) -> bool:
        return len(range(len(self))[self.ending]) == len(self)

    def _mask(self, segments: slice) -> Array:
        mask = np.zeros(len(self), bool)
        mask[segments] = True
        return mask


def rows_between(starts: Integers, stops: Integers) -> Integers:
    """The rows of some segments, one segment after another."""
    lengths = stops - starts
    return np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths)


def observed_stops(rows: Rows, starts: Integers, stops: Integers) -> Integers:
    """One past each segment's last observed step, or its start if it has none."""
    stops = stops.copy()
    searching = np.flatnonzero(stops > starts)
    # The last step is usually observed, so the search goes back through windows that grow.
    window = 1
    while len(searching):
        window_starts = np.maximum(stops[searching] - window, starts[searching])
        observed = np.append(-1, rows.observed(rows_between(window_starts, stops[searching])))
        last_observed = observed[observed.searchsorted(stops[searching]) - 1]
        stops[searching] = np.maximum(last_observed + 1, window_starts)
        searching = searching[(last_observed < window_starts) & (window_starts > starts[searching])]
        window *= 8
    return stops
