"""Long segments cut into pieces after burn-ins, so that even a single sequence fills the lanes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bigmix.kernels.memory import Array, Integers
from bigmix.posterior.hmm.batched import forward_segments, most_steps
from bigmix.posterior.hmm.burn_in import BurnIn, burn_in
from bigmix.posterior.hmm.forward import NO_OUTPUTS, ForwardPass, StepOutputs, is_mixing
from bigmix.posterior.hmm.messages import ForwardMessages

# A burn-in takes some tens of steps from each state, and should be a small part of a piece's work.
_PIECE_STEPS_PER_STATE, _SHORTEST_PIECE = 128, 1000
_FEWEST_CUTS = 15


@dataclass(frozen=True)
class Cuts:
    """Burn-ins inside segments, in order."""

    segments: Integers
    starts: Integers
    burn_ins: BurnIn

    @classmethod
    def find(cls, run: ForwardPass, starts: Integers, stops: Integers) -> Self | None:
        length = max(_SHORTEST_PIECE, _PIECE_STEPS_PER_STATE * run.model.n_states)
        counts = np.maximum((stops - starts) // length - 1, 0)
        if counts.sum() < _FEWEST_CUTS or 2 * length > most_steps(run) or not is_mixing(run.model):
            return None
        segments = np.repeat(np.arange(len(starts)), counts)
        ranks = np.arange(1, len(segments) + 1) - np.repeat(np.cumsum(counts) - counts, counts)
        cuts = starts[segments] + ranks * (stops - starts)[segments] // (counts[segments] + 1)
        found = burn_in(run, cuts, cuts + length // 4)
        holds = found.is_valid_cut
        return cls(segments[holds], cuts[holds], BurnIn._make(each[holds] for each in found))

    def before(self, of_segments: Array, of_cuts: Array) -> Array:
        """For each piece: its segment's value if it is the first, and otherwise that of the cut before it."""
        return np.insert(of_segments, self.segments + 1, of_cuts, axis=0)

    def after(self, of_segments: Array, of_cuts: Array) -> Array:
        """For each piece: its segment's value if it is the last, and otherwise that of the cut after it."""
        return np.insert(of_segments, self.segments, of_cuts, axis=0)

    @property
    def pieces_before(self) -> Integers:
        return self.segments + np.arange(len(self.segments))

    def entering(self, forward: ForwardMessages) -> ForwardMessages:
        """The message that enters each piece, from those that enter the segments."""
        return ForwardMessages(self.before(forward.values, self.burn_ins.forward.values))

    def leaving(self, pieces: ForwardMessages) -> ForwardMessages:
        """The message that leaves each segment, from those that leave its pieces."""
        whole = ForwardMessages(np.delete(pieces.values, self.pieces_before, axis=0))
        np.add.at(whole.sums, self.segments, pieces.sums[self.pieces_before])
        whole.log_weights[~whole.is_possible] = -np.inf
        return whole


def forward_with_cuts(
    run: ForwardPass,
    starts: Integers,
    stops: Integers,
    forward: ForwardMessages,
    trim: bool = False,
    out: StepOutputs = NO_OUTPUTS,
) -> None:
    """Carry forward messages across segments of any length. With `trim`, only their sums are sure to be right."""
    cuts = Cuts.find(run, starts, stops)
    if cuts is None:
        forward_segments(run, starts, stops, forward, trim, out)
        return
    pieces, inner = cuts.entering(forward), cuts.burn_ins.stops
    forward_segments(run, cuts.before(starts, inner), cuts.after(stops, inner), pieces, trim, out)
    forward[:] = cuts.leaving(pieces)
