"""The first states, moves and classes that a prior imagines."""

from dataclasses import dataclass

import numpy as np

from bigmix.emissions.base import Imagined, Statistics
from bigmix.kernels.memory import Floats
from bigmix.parameters import Parameterised, log_of


def minus_divergence(counts: Floats, log_probabilities: Floats) -> float:
    """Give the log-likelihood of outcomes that are counted along the last axis, less that at their own shares."""
    is_counted = counts > 0
    totals = np.broadcast_to(counts.sum(axis=-1, keepdims=True), counts.shape)
    counted = counts[is_counted]
    return float(counted @ (log_probabilities[is_counted] - np.log(counted) + np.log(totals[is_counted])))


def shares_of(counts: Floats, more: float) -> Floats:
    """Give each class's share of the counts, after adding `more` to each."""
    return (counts + more) / (counts + more).sum()


@dataclass(frozen=True)
class ImaginedOutcomes(Imagined[Parameterised]):
    """Counts of the outcomes of one parameter, whose probabilities lie along its last axis."""

    parameter: str
    statistic: str
    """The name of the data's expected counts of the same outcomes."""
    counts: Floats

    def statistics(self, holder: Parameterised) -> Statistics:
        return {self.statistic: self.counts}

    def penalty(self, holder: Parameterised) -> float:
        return minus_divergence(self.counts, log_of(getattr(holder, self.parameter)))
