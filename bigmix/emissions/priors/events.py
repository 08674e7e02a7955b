"""Imagined events, which inform the mean of a count."""

from typing import NamedTuple, Self

import numpy as np
import scipy

from bigmix.emissions.priors.outcomes import unit_of_strength
from bigmix.kernels.memory import Array, Floats
from bigmix.kernels.priors import UNSEEN_OUTCOMES, WEAK_OUTCOMES
from bigmix.parameters import ratio


class Events(NamedTuple):
    """So many `events` in so many imagined rows, each (components, features). It is a gamma prior on each rate."""

    rows: Floats
    events: Floats

    def penalty(self, rates: Floats) -> float:
        """Give their Poisson log-likelihood, less that at their own rates."""
        return -float(scipy.special.kl_div(self.events, self.rows * rates).sum())

    def possible_at(self, rates: Floats) -> Self:
        """Leave out those of the rates that are zero by design."""
        return self.times(rates > 0)

    def times(self, factors: Array) -> Self:
        return self._replace(rows=self.rows * factors, events=self.events * factors)


class _Pooled(NamedTuple):
    rates: Floats
    """The rate of each feature in all of the data. It is never zero."""
    supposed: Floats
    """The events that each class is supposed to hold, of a feature that the data never showed."""

    def events_in(self, rows: Floats) -> Events:
        return Events(np.broadcast_to(rows, self.supposed.shape), rows * self.rates + self.supposed)


def _pooled(rows: Floats, sums: Floats, unit: float) -> _Pooled:
    """Pool the data's `sums` (components, features) over its `rows`, which broadcast against them."""
    totals = sums.sum(axis=0)
    lacking = np.maximum(UNSEEN_OUTCOMES * unit - totals, 0.0)
    all_rows = rows.sum(axis=0)
    return _Pooled(ratio(totals + lacking, all_rows, 1.0), lacking * ratio(rows, all_rows))


def weak_events(rows: Floats, sums: Floats, unit: float) -> Events:
    """Imagine part of a row at the pooled rate, and no more than part of an event, which would swamp a quiet class."""
    pooled = _pooled(rows, sums, unit)
    return pooled.events_in(WEAK_OUTCOMES * unit / np.maximum(pooled.rates, 1.0))


def pooled_events(rows: Floats, sums: Floats, strength: float) -> Events:
    """Imagine `strength` rows for each class, at the pooled rates."""
    return _pooled(rows, sums, unit_of_strength(strength)).events_in(np.array(strength))


def events_like(rates: Floats, counts: Floats) -> Events:
    """Imagine `counts[k]` rows at the rates of class k."""
    return Events(np.broadcast_to(counts[:, None], rates.shape), counts[:, None] * rates)
