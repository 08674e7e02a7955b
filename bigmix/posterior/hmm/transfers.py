"""Segments reduced to transfer matrices: the message that leaves, for each state in which they might be entered.

After a burn-in every state of entry leads to the same weights. The matrix then has rank one, and only
its two factors are kept.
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
    entering: Floats
    """(segments, recursions, states): the first factor, a log-likelihood for each state of entry."""
    leaving: Floats
    """The second: the values of a forward message, whose `own` sum is in the first."""
    whole: Floats
    """The values of the matrices that have no such factors. Segments with no observation share theirs."""
    which: Integers
    """Each segment's place among those, or -1."""

    @property
    def matrices(self) -> ForwardMessages:
        matrices = ForwardMessages(self.leaving[:, :, None].repeat(self.entering.shape[2], axis=2))
        matrices.given_entry[...] = self.entering
        matrices.values[self.which >= 0] = self.whole[self.which[self.which >= 0]]
        return matrices


class Reduced(NamedTuple):
    transfers: Transfers
    burn_in_stops: Integers
    rest: ForwardMessages
    """What leaves each segment, with the sums of the steps after its burn-in."""


def reduce_segments(run: ForwardPass, starts: Integers, stops: Integers, out: StepOutputs = NO_OUTPUTS) -> Reduced:
    """This costs K recursions only during the burn-ins. `out` is filled for the steps after them."""
    # A segment with no observation never burns in, and all such of one length are alike, if the chain is.
    is_empty = (observed_stops(run.rows, starts, stops) == starts) & (not run.model.latent.is_varying)
    kinds = np.where(is_empty, starts - stops - 1, np.arange(len(starts)))
    _, distinct, kind = np.unique(kinds, return_index=True, return_inverse=True)
    found = burn_in(run, starts[distinct], stops[distinct])
    ends, rest = starts + (found.stops - starts[distinct])[kind], found.forward[kind]
    forward_with_cuts(run, ends, stops, rest, False, out)
    # From here on the likelihood is the same from every start that is still possible.
    leaving = rest.copy()
    leaving.shared[...] = found.transfers.shared[kind, :, 0] + np.where(rest.is_possible, rest.log_likelihood, 0.0)
    leaving.n_observed[...] += found.transfers.n_observed[kind, :, 0]
    entering = found.transfers.given_entry[kind] + np.where(rest.is_possible, 0.0, -np.inf)[:, :, None]
    which = np.where(found.has_converged, -1, np.cumsum(~found.has_converged) - 1)[kind]
    return Reduced(Transfers(entering, leaving.values, found.transfers.values[~found.has_converged], which), ends, rest)
