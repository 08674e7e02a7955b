"""The hidden Markov model."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.emissions.base import Emission, Finding, Statistics
from bigmix.kernels.memory import Floats
from bigmix.models.base import Model
from bigmix.parameters import NO_COUNT, probabilities
from bigmix.schema import Schema

# Enough for the smallest probability that a float can hold to drain a state.
_MOST_SQUARINGS = 1100


class HMM(Model):
    """Each step's observation comes from one state of a Markov chain.

    Parameters
    ----------
    initial : (K,)
    transition : (K, K); row i holds the probabilities of the state after state i
    emission : K distributions
    schema : the features and layout of the data; a fit sets it
    """

    kind = "hmm"
    class_dim = "state"
    dimensions: ClassVar = {"initial": ("state",), "transition": ("state", "next_state")}
    argument_names = ("initial", "transition", "emission", "schema")

    def __init__(
        self, initial: ArrayLike, transition: ArrayLike, emission: Emission, *, schema: Schema | None = None
    ) -> None:
        super().__init__(emission, schema)
        k = self.n_components
        self.initial = probabilities("initial", initial, {"states": k})
        self.transition = probabilities("transition", transition, {"states": k, "next states": k})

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

    def empty_totals(self, learn: bool) -> Statistics:
        totals = super().empty_totals(learn)
        if learn:
            totals.update(initial=np.zeros(self.n_states), transition=np.zeros(self.transition.shape))
        return totals

    def _own_findings(self, totals: Statistics) -> list[Finding]:
        text = "is never followed by another step, so its row of transitions keeps its values"
        return [Finding("empty", int(k), text) for k in np.flatnonzero(totals["transition"].sum(axis=1) < NO_COUNT)]

    def softened(self) -> Self:
        """A sample's stretches say nothing of how sequences begin."""
        return super().softened().replace(initial=np.full(self.n_states, 1 / self.n_states))

    def _columns(self) -> dict[str, Floats]:
        if self.n_states > 4:
            return {"initial": self.initial, "stays": self.transition.diagonal()}
        return {"initial": self.initial, **{f"to {k}": column for k, column in enumerate(self.transition.T)}}
