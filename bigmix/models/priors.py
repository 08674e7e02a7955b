"""Priors. A prior gives statistics that add to the data's before an M-step, and a penalty that EM watches."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from bigmix.constraints import Probability, Simplex
from bigmix.emissions.base import Rules, Statistics
from bigmix.kernels.memory import Floats
from bigmix.models.base import Model
from bigmix.models.leaves import leaves_of
from bigmix.parameters import Parameterised


class Prior(Protocol):
    def statistics(self, model: Model, totals: Statistics) -> Statistics:
        """Give the sums of imagined observations, as an E-step at `model` would.

        They are nested as the data's `totals` are, and may leave out any entry that they do not add to.
        """

    def penalty(self, model: Model) -> float | None:
        """Give the log-density of the parameters, less any constant: that is, the imagined observations' likelihood.

        No M-step may lower the log-likelihood plus this. A prior for which no penalty makes that true gives None.
        """


@runtime_checkable
class CountsOutcomes(Protocol):
    """A family or a latent process whose probabilities take pseudo-counts."""

    def pseudo_statistics(self, statistics: Statistics) -> Statistics:
        """Give what one observation of each possible outcome would add to the data's `statistics`."""


def _outcome_probabilities(holder: Parameterised) -> Iterator[Floats]:
    for name in holder.dimensions:
        constraint = holder.constraints.get(name)
        if isinstance(constraint, Simplex | Probability):
            yield getattr(holder, name)
        if isinstance(constraint, Probability):
            yield 1 - getattr(holder, name)


def _skeleton(statistics: Statistics) -> Statistics:
    """Give the nested dictionaries, without their sums."""
    return {name: _skeleton(value) for name, value in statistics.items() if isinstance(value, dict)}


@dataclass(frozen=True)
class PseudoCounts:
    """The Dirichlet prior of `pseudo_count`: every outcome that is not a structural zero was seen `count` times."""

    count: float

    def statistics(self, model: Model, totals: Statistics) -> Statistics:
        imagined = _skeleton(totals)
        for leaf, target in zip(leaves_of(model, totals), leaves_of(model, imagined), strict=True):
            if isinstance(leaf.holder, CountsOutcomes):
                for name, sums in leaf.holder.pseudo_statistics(leaf.statistics).items():
                    target.statistics[name] = float(self.count) * sums
        return imagined

    def penalty(self, model: Model) -> float | None:
        total = 0.0
        for leaf in leaves_of(model):
            if isinstance(leaf.holder, CountsOutcomes):
                for probabilities in _outcome_probabilities(leaf.holder):
                    total += np.log(probabilities[probabilities > 0]).sum()
            elif not type(leaf.holder).__module__.startswith("bigmix."):
                return None  # A family from outside the package may put `Rules.pseudo_count` to any use.
        return self.count * total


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
