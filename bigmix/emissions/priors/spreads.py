"""Imagined rows that inform only the spread of a class, and lie about its own mean wherever that is.

A *spread* is a mean distance from the mean that grows as a variance does, such as a gamma's mean deviance.
"""

from typing import NamedTuple

import numpy as np

from bigmix.emissions.base import Statistics
from bigmix.kernels.memory import Floats
from bigmix.kernels.priors import rows_for_covariance, trust_in_size
from bigmix.parameters import ratio

_trust_in_sizes = np.vectorize(trust_in_size, otypes=[float])


class Spreads(NamedTuple):
    """So many rows with such a spread, each (components, features)."""

    counts: Floats
    spreads: Floats

    def statistics(self) -> Statistics:
        return {"prior_counts": self.counts, "prior_spreads": self.counts * self.spreads}

    def with_prior(self, statistics: Statistics) -> "Spreads":
        """Add the imagined rows that `statistics` hold, if they hold any."""
        if "prior_counts" not in statistics:
            return self
        counts = self.counts + statistics["prior_counts"]
        return Spreads(counts, ratio(self.counts * self.spreads + statistics["prior_spreads"], counts))

    @property
    def within_classes(self) -> Floats:
        """The pooled spread of each feature."""
        return ratio((self.counts * self.spreads).sum(axis=0), self.counts.sum(axis=0))


def enough_rows(unit: float) -> float:
    """Give the weight of the rows that a spread needs, where `unit` is that of one row."""
    return rows_for_covariance(1) * unit


def lacking_rows(counts: Floats, unit: float) -> Floats:
    """Give the weight by which each class falls short of enough rows."""
    return np.maximum(enough_rows(unit) - counts, 0.0)


def borrowed_spreads(observed: Spreads, unit: float) -> Spreads:
    """Make up the rows that a small class lacks. The fewer it has, the nearer they are to the pooled spread."""
    lacking = lacking_rows(observed.counts, unit) * observed.counts.any(axis=0)
    trust = _trust_in_sizes(observed.counts / unit)
    return Spreads(lacking, trust * observed.spreads + (1 - trust) * observed.within_classes)


def pooled_spreads(observed: Spreads, strength: float) -> Spreads:
    """Imagine `strength` rows for each class, at the pooled spread. A feature with no rows has none to pool."""
    counts = np.full(observed.counts.shape, strength) * observed.counts.any(axis=0)
    return Spreads(counts, np.broadcast_to(observed.within_classes, counts.shape))
