"""What the steps before a point, and those after it, say of the state there."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bigmix.kernels.hmm.steps import GIVEN_ENTRY, HOLDS_BETA, IMPOSSIBLE, OBSERVED, SEEN, SHARED, STATUS
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.posterior.mixture import log_normalised


@dataclass(frozen=True)
class _Messages:
    """An index picks segments. Properties are views, and the recursions carry messages on in place."""

    values: Floats
    """(segments, recursions, columns), as `kernels.hmm.steps` lays them out."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: Any) -> Self:
        return type(self)(self.values[which])

    def __setitem__(self, which: Any, other: Self) -> None:
        self.values[which] = other.values

    def copy(self) -> Self:
        return type(self)(self.values.copy())

    @property
    def flat(self) -> Floats:
        return self.values.reshape(-1, self.values.shape[-1], copy=False)


class ForwardMessages(_Messages):
    """Alpha, moved on to the next step. A *transfer matrix* has one more axis, for each state of entry."""

    @property
    def log_weights(self) -> Floats:
        return self.values[..., :GIVEN_ENTRY]

    @property
    def given_entry(self) -> Floats:
        """The part of the log-likelihood that depends on the state of entry."""
        return self.values[..., GIVEN_ENTRY]

    @property
    def shared(self) -> Floats:
        return self.values[..., SHARED]

    @property
    def n_observed(self) -> Floats:
        return self.values[..., SEEN]

    @property
    def sums(self) -> Floats:
        """`given_entry`, `shared` and `n_observed`."""
        return self.values[..., GIVEN_ENTRY:]

    @property
    def log_likelihood(self) -> Floats:
        return self.given_entry + self.shared

    @property
    def is_possible(self) -> Array:
        return self.given_entry > -np.inf

    def followed_by(self, later: Self) -> Self:
        """After more steps, whose own message `later` began from these weights with no sums."""
        joined = later.copy()
        joined.sums[...] += self.sums
        joined.log_weights[~joined.is_possible] = -np.inf
        return joined


class BackwardMessages(_Messages):
    """Gamma, the posterior of the next step; or beta, if the status says so. Viterbi's is certain of one state."""

    @property
    def log_posterior(self) -> Floats:
        return self.values[..., :STATUS]

    @property
    def status(self) -> Floats:
        return self.values[..., STATUS]

    def beta_to_gamma(self, forward: ForwardMessages, which: Integers) -> None:
        """After the forward recursion of some segments, make these ready for the backward one."""
        if len(ahead := which[self.status[which, 0] == HOLDS_BETA]):
            self.log_posterior[ahead] = log_normalised(forward.log_weights[ahead] + self.log_posterior[ahead], axis=-1)
            self.status[ahead] = np.where(np.isnan(self.log_posterior[ahead, :, 0]), IMPOSSIBLE, OBSERVED)
        self.status[which[forward.given_entry[which, 0] == -np.inf]] = IMPOSSIBLE
