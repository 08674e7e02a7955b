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
    values: Floats
    fillings: Fillings
    found: Integers
    table: Floats


class Patterns(threading.local):
    """`covariances` are `in_lanes`, and `constants` are those of the dense log-densities."""

    def __init__(self, means: Floats, covariances: Floats, constants: Floats) -> None:
        self._k, d = means.shape
        columns = np.minimum(np.arange(covariances.size // (d * d)), self._k - 1)
        self._means, self._constants, self._covariances = means[columns].T.copy(), constants[columns][None], covariances
        self._starts, self._table = np.full(2**d, regressions.UNKNOWN), np.empty((0, len(columns)))
        self._starts[0] = 0

    def _enter(self, found: Integers) -> bool:
        """New patterns, if there is room."""
        parameters = self._means, self._covariances, self._constants
        while not regressions.enter_patterns(found, self._starts, *parameters, self._table):
            known, (d, width) = self._table[: self._starts[0]], self._means.shape
            size = min(max(4 * len(self._table), 16 * d**3), _MOST_ENTRIES // width)
            if size <= len(self._table):
                return False
            self._table = Workspace().get("", size, width)
            self._table[: len(known)] = known
        return True

    def filled(self, values: Floats) -> Filled | None:
        """Valid until this thread fills another tile; None if there are too many patterns."""
        filled, lanes = lent("filled", *values.shape), lent("lanes", 1, max(WIDE, self._table.shape[1]))
        places, found = lent("places", values.size).view(np.int64), lent("found", values.size, 4).view(np.int64)
        firsts = np.empty(-(-values.shape[1] // STRIP) + 1, np.int64)
        n = find_gaps(values, self._starts, filled, lanes, places, firsts, found)
        found = found[: abs(n)]
        if n < 0 and not self._enter(found):
            return None
        # An odd number of cache lines keeps the rows in different sets.
        means = lent("conditional means", self._k, padded(len(found), 32 * MAX_LANES) + MAX_LANES)
        regressions.conditional_means(found, filled, self._table, lanes, means)
        return Filled(filled, (places, firsts, means), found, self._table)
