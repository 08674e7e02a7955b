"""Priors. A prior gives statistics that add to the data's before an M-step, and a penalty that EM watches."""

from dataclasses import dataclass
from typing import Protocol

from bigmix.emissions.base import Rules, Statistics
from bigmix.models.base import Model


class Prior(Protocol):
    def statistics(self, model: Model, totals: Statistics) -> Statistics:
        """Give the sums of imagined observations, as an E-step at `model` would.

        They are nested as the data's `totals` are, and may leave out any entry that they do not add to.
        """

    def penalty(self, model: Model) -> float | None:
        """Give the log-density of the parameters, less any constant: that is, the imagined observations' likelihood.

        No M-step may lower the log-likelihood plus this. A prior for which no penalty makes that true gives None.
        """


@dataclass(frozen=True)
class PseudoCounts:
    count: float

    def statistics(self, model: Model, totals: Statistics) -> Statistics:
        return {}

    def penalty(self, model: Model) -> float | None:
        return None


@dataclass(frozen=True)
class Ridge:
    """What `reg_covar` asks for. It is a prior only in part.

    The same amount goes on every variance, whatever the component's count. No fixed statistics do that, and no penalty
    is sure to rise. So the Gaussian's M-step adds the amount itself, in the place of its floor.
    """

    def statistics(self, model: Model, totals: Statistics) -> Statistics:
        return {}

    def penalty(self, model: Model) -> float | None:
        return None


def priors_in(rules: Rules) -> tuple[Prior, ...]:
    """Give the priors that a fit's keywords ask for."""
    priors: list[Prior] = []
    if rules.pseudo_count:
        priors.append(PseudoCounts(rules.pseudo_count))
    if rules.reg_covar:
        priors.append(Ridge())
    return tuple(priors)
