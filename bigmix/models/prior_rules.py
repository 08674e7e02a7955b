"""Priors. Each imagines observations, whose statistics add to the data's and whose penalty EM watches.

A prior may follow the data, as by its pooled rates. It is *anchored* on the totals of an E-step, and is then fixed.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np

from bigmix.constraints import Probability, Simplex
from bigmix.emissions.base import NOTHING, Imagined, Rules, Statistics
from bigmix.emissions.noise import n_clusters_of
from bigmix.kernels.memory import Floats
from bigmix.models.base import Model
from bigmix.models.imagined_outcomes import observation_weight_in
from bigmix.models.leaves import Leaf, leaves_of
from bigmix.models.prior import Prior, PriorKeyword
from bigmix.parameters import Parameterised


class PriorRule(ABC):
    """A way to imagine observations."""

    strength: float = 0.0
    """About how much they weigh, if that may matter beside the data's weight."""
    knows_each_class: ClassVar[bool] = False
    """Whether they give all of a class's parameters, so that it is no fault if the data lacks the class."""

    @abstractmethod
    def anchored(self, model: Model, totals: Statistics) -> Imagined[Model]:
        """Imagine observations to go with the data's `totals` at `model`. They serve every model of that form."""


def _skeleton(statistics: Statistics) -> Statistics:
    """Give the nested dictionaries, without their sums."""
    return {name: _skeleton(value) for name, value in statistics.items() if isinstance(value, dict)}


class _ByLeaf(Imagined[Model]):
    """The observations of each of a model's leaves, in their order. `totals` shows how their statistics are nested."""

    def __init__(self, parts: Sequence[Imagined[Any]], totals: Statistics) -> None:
        self._parts = parts
        self._nesting = _skeleton(totals)

    def statistics(self, holder: Model) -> Statistics:
        sums = _skeleton(self._nesting)
        for part, leaf in zip(self._parts, leaves_of(holder, sums), strict=True):
            leaf.statistics.update(part.statistics(leaf.holder))
        return sums

    def penalty(self, holder: Model) -> float:
        return sum(part.penalty(leaf.holder) for part, leaf in zip(self._parts, leaves_of(holder), strict=True))

    @property
    def is_exact(self) -> bool:
        return all(part.is_exact for part in self._parts)


def _of_each_leaf(model: Model, totals: Statistics, imagine: Callable[[Leaf], Imagined[Any]]) -> Imagined[Model]:
    return _ByLeaf([imagine(leaf) for leaf in leaves_of(model, totals)], totals)


@dataclass(frozen=True)
class WeakPrior(PriorRule):
    """What `prior="weak"` asks for."""

    def anchored(self, model: Model, totals: Statistics) -> Imagined[Model]:
        unit = observation_weight_in(totals)
        return _of_each_leaf(model, totals, lambda leaf: leaf.holder.weak_prior(leaf.statistics, unit))


@dataclass(frozen=True)
class PooledPrior(PriorRule):
    """What `Prior(strength)` asks for."""

    strength: float

    def anchored(self, model: Model, totals: Statistics) -> Imagined[Model]:
        return _of_each_leaf(model, totals, lambda leaf: leaf.holder.pooled_prior(leaf.statistics, self.strength))


@dataclass(frozen=True)
class ModelPrior(PriorRule):
    """What `Prior(strength, model)` asks for. The fitted model has the same classes and families as `model`."""

    model: Model
    strength: float
    knows_each_class = True

    def anchored(self, model: Model, totals: Statistics) -> Imagined[Model]:
        counts = self.strength * self.model.latent.component_shares
        parts: list[Imagined[Any]] = [model.latent.prior_like(self.model.latent, totals, self.strength)]
        for leaf, reference in zip(leaves_of(model.emission), leaves_of(self.model.emission), strict=True):
            parts.append(leaf.holder.prior_like(reference.holder, counts[: n_clusters_of(model.emission)]))
        return _ByLeaf(parts, totals)


@runtime_checkable
class CountsOutcomes(Protocol):
    """A family or a latent process whose probabilities take pseudo-counts."""

    def pseudo_statistics(self, statistics: Statistics) -> Statistics:
        """Give what one observation of each possible outcome would add to the data's `statistics`."""


@runtime_checkable
class ChoosesOutcomes(Protocol):
    """A family that gives pseudo-counts to only some of its possible outcomes, and so has a penalty of its own."""

    def pseudo_prior(self, statistics: Statistics, count: float) -> Imagined[Any]:
        """Imagine `count` observations of each of those outcomes, given the data's sums."""


def _outcome_probabilities(holder: Parameterised) -> Iterator[Floats]:
    for name in holder.dimensions:
        constraint = holder.constraints.get(name)
        if isinstance(constraint, Simplex | Probability):
            yield getattr(holder, name)
        if isinstance(constraint, Probability):
            yield 1 - getattr(holder, name)


@dataclass(frozen=True)
class _EachOutcome(Imagined[Any]):
    """Every outcome of one leaf that is not a structural zero, `count` times."""

    count: float
    of_data: Statistics

    def statistics(self, holder: CountsOutcomes) -> Statistics:
        return {name: self.count * sums for name, sums in holder.pseudo_statistics(self.of_data).items()}

    def penalty(self, holder: Parameterised) -> float:
        logs = (np.log(probabilities[probabilities > 0]).sum() for probabilities in _outcome_probabilities(holder))
        return self.count * float(sum(logs))


class _Inexact(Imagined[object]):
    """Stands for a change to the M-step that no statistics make, and that no penalty is sure to rise under."""

    def statistics(self, holder: object) -> Statistics:
        return {}

    def penalty(self, holder: object) -> float:
        return 0.0

    @property
    def is_exact(self) -> bool:
        return False


@dataclass(frozen=True)
class PseudoCounts(PriorRule):
    """The Dirichlet prior of `pseudo_count`: every outcome that is not a structural zero was seen `count` times."""

    count: float

    def _of_leaf(self, leaf: Leaf) -> Imagined[Any]:
        if isinstance(leaf.holder, ChoosesOutcomes):
            return leaf.holder.pseudo_prior(leaf.statistics, float(self.count))
        if isinstance(leaf.holder, CountsOutcomes):
            return _EachOutcome(float(self.count), leaf.statistics)
        # A family from outside the package may put `Rules.pseudo_count` to any use.
        return NOTHING if type(leaf.holder).__module__.startswith("bigmix.") else _Inexact()

    def anchored(self, model: Model, totals: Statistics) -> Imagined[Model]:
        return _of_each_leaf(model, totals, self._of_leaf)


@dataclass(frozen=True)
class Ridge(PriorRule):
    """What `reg_covar` asks for. It is a prior only in part.

    The same amount goes on every variance, whatever the component's count. So the Gaussian's M-step adds the amount
    itself, in the place of its floor.
    """

    def anchored(self, model: Model, totals: Statistics) -> Imagined[Model]:
        return _Inexact()


def rule_of(prior: PriorKeyword) -> PriorRule | None:
    """Give the rule that the keyword `prior` asks for."""
    if not isinstance(prior, Prior):
        return None if prior is None else WeakPrior()
    if not prior.strength:
        return None
    if prior.model is None:
        return PooledPrior(float(prior.strength))
    return ModelPrior(prior.model, float(prior.strength))


def priors_in(rules: Rules) -> tuple[PriorRule, ...]:
    """Give the priors that `pseudo_count` and `reg_covar` ask for."""
    priors: list[PriorRule] = []
    if rules.pseudo_count:
        priors.append(PseudoCounts(rules.pseudo_count))
    if rules.reg_covar:
        priors.append(Ridge())
    return tuple(priors)
