"""Where a sequence can be cut without loss.

After some steps, a chain that mixes predicts the same from whichever state it started. Across such a
*zone* the steps before and the steps after are independent, to rounding: those after need only its
prediction, and those before only its likelihood from each start. This is checked on the data, never
assumed.
"""

from typing import NamedTuple

import numpy as np

from bigmix.inference.hmm.batched import BatchedPass, chosen
from bigmix.inference.hmm.forward import ForwardPass
from bigmix.kernels.hmm.steps import AHEAD, OWN, SEEN
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.parameters import log_of

_FIRST_STRETCH = 16
_ROUNDING = 1e-14


class BurnIn(NamedTuple):
    stops: Integers
    transfers: Floats
    """(zones, states, past): the past that leaves a zone, for each state in which it might be entered."""
    have_met: Array
    """Whether all possible starts predict the same."""

    @property
    def separate(self) -> Array:
        """One with no observation cannot tell the steps before it whether the sequence goes on."""
        return self.have_met & (self.transfers[:, 0, SEEN] > 0) & (self.transfers[..., OWN].max(axis=1) > -np.inf)

    @property
    def pasts(self) -> Floats:
        """Of the steps after each zone, with their sums at zero."""
        pasts = _leaders(self.transfers)
        pasts[:, OWN:] = 0.0
        return pasts

    @property
    def futures(self) -> Floats:
        """Of the steps before each zone."""
        return np.column_stack([self.transfers[..., OWN], np.full(len(self.stops), AHEAD)])


def _leaders(transfers: Floats) -> Floats:
    return transfers[np.arange(len(transfers)), transfers[..., OWN].argmax(axis=1)]


def _have_met(transfers: Floats) -> Array:
    weights, leaders = transfers[..., :OWN], _leaders(transfers)[:, None, :OWN]
    agrees = np.isclose(weights, leaders, rtol=_ROUNDING, atol=_ROUNDING).all(axis=2)
    return np.asarray((agrees | (transfers[..., OWN] == -np.inf)).all(axis=1))


def carry(runner: ForwardPass, starts: Integers, stops: Integers, pasts: Floats, trim: bool = False) -> None:
    """Carry `pasts` (segments, copies, past) across segments, each by the faster way."""
    members = chosen(runner, stops - starts)
    if len(members):
        BatchedPass(runner, starts, stops, members).sweep(pasts)
        stops = stops.copy()
        stops[members] = starts[members]
    (rest,) = np.nonzero(stops > starts)
    own = pasts[rest]
    runner.sweep(starts[rest], stops[rest], own, trim)
    pasts[rest] = own


def burn_in(runner: ForwardPass, starts: Integers, limits: Integers) -> BurnIn:
    """Grow a zone from each start until it is one, or reaches its limit. That costs K recursions."""
    k = runner.model.n_states
    zones = BurnIn(starts.copy(), np.zeros((len(starts), k, k + 3)), np.zeros(len(starts), bool))
    zones.transfers[..., :k] = log_of(np.eye(k))
    growing, length = np.arange(len(starts)), _FIRST_STRETCH
    while len(growing):
        transfers, reached = zones.transfers[growing], zones.stops[growing]
        # Each stretch but the first doubles the zone.
        stops = np.minimum(starts[growing] + length, limits[growing])
        carry(runner, reached, stops, transfers)
        zones.transfers[growing], zones.stops[growing], zones.have_met[growing] = transfers, stops, _have_met(transfers)
        is_done = zones.have_met[growing] & (transfers[:, 0, SEEN] > 0)
        growing, length = growing[(stops < limits[growing]) & ~is_done], 2 * length
    return zones
