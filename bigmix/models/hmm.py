"""The hidden Markov model."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bigmix.emissions.base import Emission
from bigmix.emissions.support.effects import Effects
from bigmix.kernels.memory import Floats
from bigmix.models.base import Model, size_of
from bigmix.models.chain import MarkovChain
from bigmix.models.varying_chain import VaryingChain
from bigmix.schema import Schema


class HMM(Model):
    """Each step's observation comes from one state of a Markov chain.

    Parameters
    ----------
    initial : (K,); or "stationary" or "uniform", which then holds through every change and fit
    transition : (K, K); row i holds the probabilities of the state after state i
    emission : K distributions
    effects : of covariates on the transitions, with slopes (K, K, P) that are zero on the diagonal. Row t's covariates
        govern the move into step t.
    schema : the features and layout of the data; a fit sets it
    """

    kind = "hmm"
    class_dim = "state"
    latent_type = MarkovChain
    varying_type = VaryingChain
    dimensions = MarkovChain.dimensions
    argument_names = ("initial", "transition", "emission", "effects", "schema")
    initial: Floats
    transition: Floats
    latent: MarkovChain

    def __init__(
        self,
        initial: ArrayLike,
        transition: ArrayLike,
        emission: Emission,
        *,
        effects: Effects | None = None,
        schema: Schema | None = None,
    ) -> None:
        chain = MarkovChain(initial, transition, size_of(emission))
        super().__init__(self.latent_with(chain, effects), emission, schema)

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | self.latent.settings

    @property
    def n_states(self) -> int:
        return self.latent.n_states

    @property
    def stationary(self) -> Floats:
        """The share of time in each state in the long run. Where that depends on the start, it is from `initial`."""
        return self.latent.long_run.copy()

    @property
    def dwell_times(self) -> Floats:
        """The expected steps of one visit to each state; infinite for one that is never left."""
        leaving = np.where(np.eye(self.n_states), 0.0, self.transition).sum(axis=1)
        return np.divide(1.0, leaving, out=np.full(self.n_states, np.inf), where=leaving > 0)
