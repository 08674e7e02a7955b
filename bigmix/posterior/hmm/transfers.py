"""Segments reduced to transfer matrices: the message that leaves, for each state in which they might be entered.

After a burn-in every state of entry leads to the same weights. The matrix then has rank one, and only its two factors
are kept.
"""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.memory import Floats, Integers
from bigmix.posterior.hmm.burn_in import burn_in
from bigmix.posterior.hmm.forward import NO_OUTPUTS, ForwardPass, StepOutputs
from bigmix.posterior.hmm.messages import ForwardMessages
from bigmix.posterior.hmm.pieces import forward_with_cuts
from bigmix.posterior.hmm.segments import observed_stops


class Transfers(NamedTuple):
    """The transfer matrices of some segments, as the few arrays that are saved."""

    entering: Floats
    """(segments, recursions, states): the first factor, a log-likelihood for each state of entry."""
    leaving: Floats
    """The second factor: the values of a forward message, whose `given_entry` the first replaces."""
    whole: Floats
    """The values of the matrices that have no such factors. Segments with no observation share theirs."""
    which: Integers
    """Each segment's place in `whole`, or -1 if its matrix is given by its factors."""

    @property
    def matrices(self) -> ForwardMessages:
        n_states = self.entering.shape[2]
        matrices = ForwardMessages(self.leaving[:, :, None].repeat(n_states, axis=2))
        matrices.given_entry[...] = self.entering
        is_whole = self.which >= 0
        matrices.values[is_whole] = self.whole[self.which[is_whole]]
        return matrices


class Reduced(NamedTuple):
    """The transfer matrices of some segments, and what was learnt of the steps after their burn-ins."""

    transfers: Transfers
    burn_in_stops: Integers
    rest: ForwardMessages
    """What leaves each segment, with the sums of the steps after its burn-in."""


def _kinds(run: ForwardPass, starts: Integers, stops: Integers) -> Integers:
    """A number for each segment, which is the same for those that are sure to have the same transfer matrix.

    Under a constant chain, all segments of one length that have no observation share a matrix, and get one negative
    number. That saves much, since they never burn in.
    """
    numbers = np.arange(len(starts))
    if run.recursions.constant_moves is None:
        return numbers
    is_empty = observed_stops(run.rows, starts, stops) == starts
    return np.where(is_empty, -1 - (stops - starts), numbers)


def reduce_segments(run: ForwardPass, starts: Integers, stops: Integers, out: StepOutputs = NO_OUTPUTS) -> Reduced:
    """Find each segment's transfer matrix, and fill `out` for the steps after its burn-in.

    That costs K recursions only during the burn-ins.
    """
    # One example of each kind of segment is burnt in, and `[kind]` hands its results to all of that kind.
    _, examples, kind = np.unique(_kinds(run, starts, stops), return_index=True, return_inverse=True)
    burn_ins = burn_in(run, starts[examples], stops[examples])
    burn_in_stops = starts + (burn_ins.stops - starts[examples])[kind]
    rest = burn_ins.forward[kind]
    forward_with_cuts(run, burn_in_stops, stops, rest, trim=False, out=out)

    # After a burn-in, the likelihood is the same from every state of entry that is still possible.
    leaving = rest.copy()
    leaving.shared[...] = burn_ins.transfers.shared[kind, :, 0] + np.where(rest.is_possible, rest.log_likelihood, 0.0)
    leaving.n_observed[...] += burn_ins.transfers.n_observed[kind, :, 0]
    entering = np.where(rest.is_possible[:, :, None], burn_ins.transfers.given_entry[kind], -np.inf)

    is_whole = ~burn_ins.has_converged
    place_among_whole = np.where(is_whole, np.cumsum(is_whole) - 1, -1)
    transfers = Transfers(entering, leaving.values, burn_ins.transfers.values[is_whole], place_among_whole[kind])
    return Reduced(transfers, burn_in_stops, rest)
