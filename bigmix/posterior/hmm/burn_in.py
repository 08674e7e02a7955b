"""Where a sequence can be cut without loss.

After some steps of *burn-in*, a chain that mixes predicts the same from whichever state it started. The
steps before and the steps after are then independent, to rounding: those after need only the burn-in's
prediction, and those before only its likelihood from each start. This is checked on the data, never
assumed.
"""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.hmm.steps import HOLDS_BETA
from bigmix.kernels.memory import Array, Integers
from bigmix.parameters import log_of
from bigmix.posterior.hmm.batched import forward_segments
from bigmix.posterior.hmm.forward import ForwardPass
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages

_FIRST_STEPS = 16
_ROUNDING = 1e-14


class BurnIn(NamedTuple):
    stops: Integers
    transfers: ForwardMessages
    """The message that leaves it, for each state in which it might be entered."""
    has_converged: Array
    """Whether all possible starts predict the same, in every recursion."""

    @property
    def is_valid_cut(self) -> Array:
        """One with no observation cannot tell the steps before it whether the sequence goes on."""
        transfers = self.transfers
        return self.has_converged & (transfers.n_observed[:, 0, 0] > 0) & transfers.is_possible[:, 0].any(axis=1)

    @property
    def forward(self) -> ForwardMessages:
        """For the steps after it, with no sums."""
        messages = _from_likeliest_start(self.transfers)
        messages.sums[...] = 0.0
        return messages

    @property
    def backward(self) -> BackwardMessages:
        """For the steps before it."""
        own = self.transfers.given_entry
        return BackwardMessages(np.concatenate([own, np.full((*own.shape[:2], 1), HOLDS_BETA)], axis=2))


def _from_likeliest_start(transfers: ForwardMessages) -> ForwardMessages:
    return transfers[*np.indices(transfers.given_entry.shape[:2], sparse=True), transfers.given_entry.argmax(axis=2)]


def _has_converged(transfers: ForwardMessages) -> Array:
    likeliest = _from_likeliest_start(transfers).log_weights[:, :, None]
    margin = np.nan_to_num(_ROUNDING * (1 + np.abs(likeliest)), posinf=0.0)
    agrees = ((transfers.log_weights >= likeliest - margin) & (transfers.log_weights <= likeliest + margin)).all(axis=3)
    return np.asarray((agrees | ~transfers.is_possible).all(axis=(1, 2)))


def burn_in(run: ForwardPass, starts: Integers, limits: Integers) -> BurnIn:
    """Run on from each start until all states of entry agree, or to its limit. That costs K recursions."""
    k = run.model.n_states
    transfers = ForwardMessages(np.zeros((len(starts), len(run.recursions), k, k + 3)))
    transfers.log_weights[...] = log_of(np.eye(k))
    found = BurnIn(starts.copy(), transfers, np.zeros(len(starts), bool))
    growing, length = np.arange(len(starts)), _FIRST_STEPS
    while len(growing):
        own, stops = transfers[growing], np.minimum(starts[growing] + length, limits[growing])
        forward_segments(run, found.stops[growing], stops, own)
        transfers[growing], found.stops[growing], found.has_converged[growing] = own, stops, _has_converged(own)
        is_done = found.has_converged[growing] & (own.n_observed[:, 0, 0] > 0)
        growing, length = growing[(stops < limits[growing]) & ~is_done], 2 * length
    return found
