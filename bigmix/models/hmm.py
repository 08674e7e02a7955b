"""The hidden Markov model, and its latent process."""

import math
from collections.abc import Callable, Collection
from functools import cache, cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.constraints import Constraint, Simplex, probabilities
from bigmix.emissions.base import Emission, Finding, Rules, Statistics
from bigmix.errors import BigmixError
from bigmix.kernels.hmm.transitions import PackedTransitions, pack_transitions, walk
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models.base import Model, size_of
from bigmix.models.latent import LatentProcess
from bigmix.models.stationary import best_transition, stationary_distribution
from bigmix.parameters import NO_COUNT, estimated, log_of, ratio
from bigmix.schema import Schema

# Enough for the smallest probability that a float can hold to drain a state.
_MOST_SQUARINGS = 1100
_TIES = {"stationary": stationary_distribution, "uniform": lambda moves: np.full(len(moves), 1 / len(moves))}
# With fewer sequences than this for each state, a rare first state is easily never seen.
_FEW_SEQUENCES = 5


class MarkovChain(LatentProcess):
    argument_names = ("initial", "transition")
    dimensions: ClassVar = {"initial": ("state",), "transition": ("state", "next_state")}
    constraints: ClassVar = {"initial": Simplex(), "transition": Simplex()}

    def __init__(self, initial: ArrayLike, transition: ArrayLike, size: int | None = None) -> None:
        self._tie = initial if isinstance(initial, str) else None
        if self._tie is not None and self._tie not in _TIES:
            raise BigmixError(f"initial must be probabilities, 'stationary' or 'uniform'; not {initial!r}.")
        k = size or np.shape(transition)[0]
        self.transition = probabilities("transition", transition, {"states": k, "next states": k})
        initial = _TIES[self._tie](self.transition) if self._tie else initial
        self.initial = probabilities("initial", initial, {"states": k})

    @property
    def settings(self) -> dict[str, str]:
        return {"initial": self._tie} if self._tie else {}

    @property
    def of_first_steps(self) -> tuple[str, ...]:
        return () if self._tie else ("initial",)

    @cached_property
    def log_initial(self) -> Floats:
        return log_of(self.initial / self.initial.sum())

    @cached_property
    def packed(self) -> Callable[[bool], PackedTransitions]:
        """The transitions as the kernels read them, for scaled steps or for log steps alone."""
        return cache(partial(pack_transitions, self.transition))

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | self.settings

    def _declared(self) -> list[tuple[str, Floats, Constraint]]:
        return [each for each in super()._declared() if each[0] not in self.settings]

    @classmethod
    def uniform(cls, n_classes: int) -> Self:
        return cls(np.full(n_classes, 1 / n_classes), np.full((n_classes, n_classes), 1 / n_classes))

    @classmethod
    def from_responsibilities(cls, shares: Floats, weights: Floats, masses: Floats, edges: Any) -> Self:
        follows = weights[1:] * (weights[:-1] > 0)
        follows[edges[1:-1] - 1] = 0.0
        counts = np.einsum("ni,nj->ij", shares[:-1] * follows[:, None], shares[1:], optimize=True) + weights.mean()
        return cls(np.full(len(counts), 1 / len(counts)), counts / counts.sum(axis=1, keepdims=True))

    def empty_statistics(self) -> Statistics:
        """The expected counts of first states, and of transitions."""
        return {"initial": np.zeros(self.initial.shape), "transition": np.zeros(self.transition.shape)}

    def updated(self, totals: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        """The M-step of Baum-Welch: each row of expected counts, divided by its sum."""
        initial = estimated(totals["initial"], self.initial, rules.pseudo_count)
        transition = estimated(totals["transition"], self.transition, rules.pseudo_count)
        text = "is never followed by another step, so its row of transitions keeps its values"
        findings = [Finding("empty", int(k), text) for k in np.flatnonzero(totals["transition"].sum(axis=1) < NO_COUNT)]
        if self._tie == "stationary":
            firsts, counts = (totals[n] + rules.pseudo_count * (getattr(self, n) > 0) for n in self.argument_names)
            transition = best_transition(firsts, counts, [transition, self.transition])
        return self.replace(initial=self._tie or initial, transition=transition), findings

    def gradient(self, statistics: Any) -> dict[str, Floats]:
        initial, transition = (ratio(statistics[name], getattr(self, name)) for name in self.argument_names)
        if self._tie == "stationary":  # It moves with the transitions, through the chain's fundamental matrix.
            inverse = np.eye(len(initial)) - self.transition + self.initial
            transition = transition + np.outer(self.initial, np.linalg.lstsq(inverse, initial)[0])
        return {"initial": initial, "transition": transition}

    def softened(self) -> Self:
        return super().softened().replace(initial=self._tie or _TIES["uniform"](self.transition))

    def notes(self, n_sequences: int, fixed: Collection[str]) -> list[str]:
        is_learned = not self._tie and "initial" not in fixed
        if (
            is_learned
            and n_sequences < _FEW_SEQUENCES * len(self.initial)
            and self.initial[self.initial > 0].min() < 0.01
        ):
            return [
                f"The start rests on too few sequences ({n_sequences}), so others that begin in another state will "
                'score badly. Unless all begin alike, fit with initial="stationary".'
            ]
        return []

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator, before: Integers | None) -> Array:
        thresholds = np.vstack([self.transition, self.initial]).cumsum(axis=1)  # The start is one more state.
        labels = np.empty((math.prod(shape[:-1]), shape[-1]), np.int32)
        states = np.full(len(labels), len(self.initial)) if before is None else before.copy()
        walk(thresholds / thresholds[:, -1:], rng.random(labels.shape), states, labels)
        return labels.reshape(shape)

    def summary(self) -> dict[str, Floats]:
        if len(self.initial) > 4:
            return {"initial": self.initial, "stays": self.transition.diagonal()}
        return {"initial": self.initial, **{f"to {k}": column for k, column in enumerate(self.transition.T)}}


class HMM(Model):
    """Each step's observation comes from one state of a Markov chain.

    Parameters
    ----------
    initial : (K,); or "stationary" or "uniform", which then holds through every change and fit
    transition : (K, K); row i holds the probabilities of the state after state i
    emission : K distributions
    schema : the features and layout of the data; a fit sets it
    """

    kind = "hmm"
    class_dim = "state"
    latent_type = MarkovChain
    dimensions = MarkovChain.dimensions
    argument_names = ("initial", "transition", "emission", "schema")
    initial: Floats
    transition: Floats
    latent: MarkovChain

    def __init__(
        self, initial: ArrayLike, transition: ArrayLike, emission: Emission, *, schema: Schema | None = None
    ) -> None:
        super().__init__(MarkovChain(initial, transition, size_of(emission)), emission, schema)

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | self.latent.settings

    @property
    def n_states(self) -> int:
        return self.n_components

    @property
    def stationary(self) -> Floats:
        """The share of time in each state in the long run. Where that depends on the start, it is from `initial`."""
        # Staying put half of the time has the same long run, and no period.
        power = (np.eye(self.n_states) + self.transition) / 2
        for _ in range(_MOST_SQUARINGS):
            before, power = power, power @ power
            power /= power.sum(axis=1, keepdims=True)
            if np.allclose(power, before, rtol=1e-14, atol=0):
                break
        return self.initial @ power / self.initial.sum()

    @property
    def dwell_times(self) -> Floats:
        """The expected steps of one visit to each state; infinite for one that is never left."""
        leaving = np.where(np.eye(self.n_states), 0.0, self.transition).sum(axis=1)
        return np.divide(1.0, leaving, out=np.full(self.n_states, np.inf), where=leaving > 0)
