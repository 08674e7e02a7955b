"""What the steps before a cut, and those after it, say of the state at the last step before it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bigmix.kernels.hmm.messages import (
    GIVEN_ENTRY,
    HOLDS_BETA,
    IMPOSSIBLE,
    IS_PREDICTED,
    N_OBSERVED,
    OBSERVED,
    SHARED,
    STATUS,
    backward_width,
    forward_width,
)
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.posterior.mixture import log_normalised

Selection = slice | Array | tuple[int | slice | Array, ...]


@dataclass(frozen=True)
class _Messages:
    """A message for each segment and recursion. An index picks segments.

    Properties are views, and the recursions carry messages on in place. The recursion that sums the paths comes before
    Viterbi's, so `[:, 0]` of a property is what the likelihood and the E-step use.
    """

    values: Floats
    """(segments, recursions, columns). `kernels.hmm.messages` lays out the columns."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, selection: Selection) -> Self:
        return type(self)(self.values[selection])

    def __setitem__(self, selection: Selection, messages: Self) -> None:
        self.values[selection] = messages.values

    def copy(self) -> Self:
        return type(self)(self.values.copy())

    @property
    def flat(self) -> Floats:
        """One row for each message, as the kernels take them."""
        return self.values.reshape(-1, self.values.shape[-1], copy=False)


class ForwardMessages(_Messages):
    """Alpha: the filtered state, with the likelihood so far.

    A *transfer matrix* has one more axis before the columns: a message for each state in which it might be entered.
    """

    @classmethod
    def of(cls, log_weights: Floats, shape: tuple[int, ...]) -> Self:
        """Messages of these weights, with no steps behind them. `shape` is that of the axes before the columns."""
        values = np.zeros((*shape, forward_width(log_weights.shape[-1])))
        values[..., :IS_PREDICTED] = log_weights
        return cls(values)

    @property
    def log_weights(self) -> Floats:
        return self.values[..., :IS_PREDICTED]

    @property
    def is_predicted(self) -> Floats:
        """One where the weights are already those of the next step, which then makes no move."""
        return self.values[..., IS_PREDICTED]

    @property
    def given_entry(self) -> Floats:
        """The part of the log-likelihood that depends on the state of entry."""
        return self.values[..., GIVEN_ENTRY]

    @property
    def shared(self) -> Floats:
        """The rest of the log-likelihood."""
        return self.values[..., SHARED]

    @property
    def n_observed(self) -> Floats:
        return self.values[..., N_OBSERVED]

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
        """The messages after more steps, whose own message `later` began from these weights with no sums."""
        joined = later.copy()
        joined.sums[...] += self.sums
        joined.log_weights[~joined.is_possible] = -np.inf
        return joined


class BackwardMessages(_Messages):
    """Gamma, the posterior of the state; or beta, if the status says so. Viterbi's is certain of one state."""

    @classmethod
    def at_end(cls, n_states: int, shape: tuple[int, ...]) -> Self:
        """Messages which say that no later step is observed."""
        return cls(np.zeros((*shape, backward_width(n_states))))

    @classmethod
    def of_beta(cls, log_beta: Floats) -> Self:
        """Messages that hold the log-likelihood of the later steps, given each state."""
        messages = cls.at_end(log_beta.shape[-1], log_beta.shape[:-1])
        messages.log_posterior[...] = log_beta
        messages.status[...] = HOLDS_BETA
        return messages

    @property
    def log_posterior(self) -> Floats:
        return self.values[..., :STATUS]

    @property
    def status(self) -> Floats:
        return self.values[..., STATUS]

    def beta_to_gamma(self, forward: ForwardMessages, segments: Integers) -> None:
        """Make some segments' messages ready for the backward recursion, once `forward` has crossed them."""
        with_beta = segments[self.status[segments, 0] == HOLDS_BETA]
        if len(with_beta):
            log_gamma = log_normalised(forward.log_weights[with_beta] + self.log_posterior[with_beta], axis=-1)
            self.log_posterior[with_beta] = log_gamma
            self.status[with_beta] = np.where(np.isnan(log_gamma[..., 0]), IMPOSSIBLE, OBSERVED)
        self.status[segments[forward.given_entry[segments, 0] == -np.inf]] = IMPOSSIBLE


def log_sum(logs: Floats, axis: int) -> Floats:
    """The log-sum-exp. SciPy's takes ten times as long on arrays of the size of messages."""
    peak = np.nan_to_num(logs.max(axis=axis, keepdims=True), neginf=0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(logs - peak).sum(axis=axis)) + peak.squeeze(axis)
