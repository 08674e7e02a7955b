"""Where a sequence can be cut without loss.

After some steps of *burn-in*, a chain that mixes has the same filter from whichever state it was entered. The steps
before and the steps after are then independent, to rounding: those after need only the burn-in's filter, and those
before only its likelihood from each state of entry. This is checked on the data, never assumed.
"""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.memory import Array, Integers
from bigmix.parameters import log_of
from bigmix.posterior.hmm.batched import forward_segments
from bigmix.posterior.hmm.forward import ForwardPass
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages

_FIRST_STEPS = 16
_ROUNDING = 1e-14


class BurnIns(NamedTuple):
    """A burn-in for each of some segments."""

    stops: Integers
    transfers: ForwardMessages
    """The message that leaves each, for each state in which it might be entered."""
    has_converged: Array
    """Whether all possible states of entry lead to the same filter, in every recursion."""

    def select(self, selection: Array) -> "BurnIns":
        return BurnIns(self.stops[selection], self.transfers[selection], self.has_converged[selection])

    @property
    def is_valid_cut(self) -> Array:
        """Whether a sequence can be cut at each: it has converged, is possible, and has an observation.

        Without an observation, it cannot tell the steps before it whether the sequence goes on.
        """
        is_possible = self.transfers.is_possible[:, 0].any(axis=1)
        return self.has_converged & _has_observation(self.transfers) & is_possible

    @property
    def forward(self) -> ForwardMessages:
        """The messages for the steps after them, with no sums."""
        messages = _from_likeliest_entry(self.transfers)
        messages.sums[...] = 0.0
        return messages

    @property
    def backward(self) -> BackwardMessages:
        """The messages for the steps before them."""
        return BackwardMessages.of_beta(self.transfers.given_entry)


def _has_observation(transfers: ForwardMessages) -> Array:
    return transfers.n_observed[:, 0, 0] > 0


def _from_likeliest_entry(transfers: ForwardMessages) -> ForwardMessages:
    likeliest = transfers.given_entry.argmax(axis=2)
    segments, recursions = np.indices(likeliest.shape, sparse=True)
    return transfers[segments, recursions, likeliest]


def _has_converged(transfers: ForwardMessages) -> Array:
    likeliest = _from_likeliest_entry(transfers).log_weights[:, :, None]
    margin = np.nan_to_num(_ROUNDING * (1 + np.abs(likeliest)), posinf=0.0)
    is_close = (transfers.log_weights >= likeliest - margin) & (transfers.log_weights <= likeliest + margin)
    agrees = is_close.all(axis=3) | ~transfers.is_possible
    return np.asarray(agrees.all(axis=(1, 2)))


def burn_in(run: ForwardPass, starts: Integers, limits: Integers) -> BurnIns:
    """Run on from each start until all states of entry agree, or to its limit. That costs K recursions."""
    n_states = run.model.n_states
    transfers = ForwardMessages.of(log_of(np.eye(n_states)), (len(starts), len(run.recursions), n_states))
    stops = starts.copy()
    has_converged = np.zeros(len(starts), bool)

    growing = np.arange(len(starts))
    length = _FIRST_STEPS
    while len(growing):
        grown = transfers[growing]
        new_stops = np.minimum(starts[growing] + length, limits[growing])
        forward_segments(run, stops[growing], new_stops, grown)
        transfers[growing] = grown
        stops[growing] = new_stops
        has_converged[growing] = _has_converged(grown)

        is_done = has_converged[growing] & _has_observation(grown)
        growing = growing[(new_stops < limits[growing]) & ~is_done]
        length *= 2
    return BurnIns(stops, transfers, has_converged)
