"""Gaussians' regressions for the patterns of gaps that a thread has met, and tiles filled in by them."""

import threading
from typing import NamedTuple

import numpy as np

from bigmix.kernels.gaussian import regressions
from bigmix.kernels.gaussian.gaps import STRIP, Fillings, find_gaps
from bigmix.kernels.memory import Floats, Integers, Workspace, lent, padded
from bigmix.kernels.simd import MAX_LANES, WIDE

_MOST_ENTRIES = 2**25


class Filled(NamedTuple):
    """A tile that the dense kernels can read, though it had gaps."""

    values: Floats
    fillings: Fillings
    """Where the gaps are, and each component's conditional mean in them."""
    gaps: Integers
    """A row for each gap, as `find_gaps` lists them."""
    table: Floats
    """The regressions of the patterns."""


class Patterns(threading.local):
    """A growing table of the regressions of missing features on observed ones, with a column for each component.

    `covariances` are `in_lanes`, and `constants` are those of the dense log-densities.
    """

    def __init__(self, means: Floats, covariances: Floats, constants: Floats) -> None:
        self._n_components, n_features = means.shape
        n_columns = covariances.size // n_features**2
        # Spare lanes repeat the last component.
        components = np.minimum(np.arange(n_columns), self._n_components - 1)
        self._means = means[components].T.copy()
        self._constants = constants[components][None]
        self._covariances = covariances
        self._table = np.empty((0, n_columns))

        # Each pattern's first row in the table. The pattern without gaps has none, and holds the number of used rows.
        self._starts = np.full(2**n_features, regressions.UNKNOWN)
        self._starts[0] = 0

    def _grow(self) -> bool:
        """Enlarge the table, and say whether its limit allowed that."""
        n_features, n_columns = self._means.shape
        n_rows = min(max(4 * len(self._table), 16 * n_features**3), _MOST_ENTRIES // n_columns)
        if n_rows <= len(self._table):
            return False
        used = self._table[: self._starts[0]]
        self._table = Workspace().get("", n_rows, n_columns)
        self._table[: len(used)] = used
        return True

    def _enter(self, gaps: Integers) -> bool:
        """Add the new patterns among these gaps, and say whether there was room."""
        while not regressions.enter_patterns(
            gaps, self._starts, self._means, self._covariances, self._constants, self._table
        ):
            if not self._grow():
                return False
        return True

    def filled(self, values: Floats) -> Filled | None:
        """Fill a tile, or give None if there are too many patterns. It is valid until this thread fills another."""
        filled = lent("filled", *values.shape)
        lanes = lent("lanes", 1, max(WIDE, self._table.shape[1]))
        places = lent("places", values.size).view(np.int64)
        gaps = lent("gaps", values.size, 4).view(np.int64)
        n_strips = padded(values.shape[1], STRIP) // STRIP
        strip_starts = np.empty(n_strips + 1, np.int64)

        # The count is negative if some pattern is new.
        signed_count = find_gaps(values, self._starts, filled, lanes, places, strip_starts, gaps)
        gaps = gaps[: abs(signed_count)]
        if signed_count < 0 and not self._enter(gaps):
            return None

        # An odd number of cache lines keeps the rows in different sets.
        means = lent("conditional means", self._n_components, padded(len(gaps), 32 * MAX_LANES) + MAX_LANES)
        regressions.conditional_means(gaps, filled, self._table, lanes, means)
        return Filled(filled, (places, strip_starts, means), gaps, self._table)
