"""The first states, moves and classes that a prior imagines."""

from dataclasses import dataclass

from bigmix.emissions.base import Imagined, Statistics
from bigmix.emissions.priors.outcomes import penalty_of
from bigmix.kernels.memory import Floats
from bigmix.kernels.priors import observation_weight
from bigmix.parameters import Parameterised


def observation_weight_in(totals: Statistics) -> float:
    """Give the weight that the weak prior takes for one observation, from the totals of an E-step."""
    return observation_weight(float(totals["weight"] / totals["observed"]))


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
        return penalty_of(self.counts, getattr(holder, self.parameter))
