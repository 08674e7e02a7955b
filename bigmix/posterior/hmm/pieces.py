"""Long segments cut into pieces at burn-ins, so that even a single sequence fills the lanes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bigmix.kernels.memory import Array, Integers
from bigmix.posterior.hmm.batched import forward_segments, most_steps
from bigmix.posterior.hmm.burn_in import BurnIns, burn_in
from bigmix.posterior.hmm.forward import NO_OUTPUTS, ForwardPass, StepOutputs, is_mixing
from bigmix.posterior.hmm.messages import ForwardMessages

# A burn-in takes some tens of steps from each state, and should be a small part of a piece's work.
_PIECE_STEPS_PER_STATE = 128
_SHORTEST_PIECE = 1000
_FEWEST_CUTS = 15


@dataclass(frozen=True)
class Cuts:
    """Burn-ins inside segments, in order. A segment with n cuts has n + 1 pieces."""

    segments: Integers
    """The segment of each cut."""
    starts: Integers
    burn_ins: BurnIns

    @classmethod
    def find(cls, run: ForwardPass, starts: Integers, stops: Integers) -> Self | None:
        """Try cuts at even spaces, and keep those whose burn-ins converge. It gives None if cuts would not pay."""
        piece_steps = max(_SHORTEST_PIECE, _PIECE_STEPS_PER_STATE * run.model.n_states)
        lengths = stops - starts
        n_cuts = np.maximum(lengths // piece_steps - 1, 0)
        if n_cuts.sum() < _FEWEST_CUTS or 2 * piece_steps > most_steps(run) or not is_mixing(run.model):
            return None

        segments = np.repeat(np.arange(len(starts)), n_cuts)
        cuts_before = np.cumsum(n_cuts) - n_cuts
        rank_in_segment = np.arange(1, len(segments) + 1) - cuts_before[segments]
        cut_starts = starts[segments] + rank_in_segment * lengths[segments] // (n_cuts[segments] + 1)

        burn_ins = burn_in(run, cut_starts, cut_starts + piece_steps // 4)
        holds = burn_ins.is_valid_cut
        return cls(segments[holds], cut_starts[holds], burn_ins.select(holds))

    def at_piece_starts(self, of_segments: Array, of_cuts: Array) -> Array:
        """For each piece, its segment's value if it is the first, and otherwise that of the cut before it."""
        return np.insert(of_segments, self.segments + 1, of_cuts, axis=0)

    def at_piece_stops(self, of_segments: Array, of_cuts: Array) -> Array:
        """For each piece, its segment's value if it is the last, and otherwise that of the cut after it."""
        return np.insert(of_segments, self.segments, of_cuts, axis=0)

    @property
    def pieces_before(self) -> Integers:
        """The number of the piece before each cut."""
        return self.segments + np.arange(len(self.segments))

    def entering(self, forward: ForwardMessages) -> ForwardMessages:
        """The message that enters each piece, from those that enter the segments."""
        return ForwardMessages(self.at_piece_starts(forward.values, self.burn_ins.forward.values))

    def leaving(self, of_pieces: ForwardMessages) -> ForwardMessages:
        """The message that leaves each segment: that of its last piece, with the sums of all."""
        messages = ForwardMessages(np.delete(of_pieces.values, self.pieces_before, axis=0))
        np.add.at(messages.sums, self.segments, of_pieces.sums[self.pieces_before])
        messages.log_weights[~messages.is_possible] = -np.inf
        return messages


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
    # Each piece runs on through the burn-in after it, whose likelihood depends on the state that the piece reaches.
    piece_starts = cuts.at_piece_starts(starts, cuts.burn_ins.stops)
    piece_stops = cuts.at_piece_stops(stops, cuts.burn_ins.stops)
    of_pieces = cuts.entering(forward)
    forward_segments(run, piece_starts, piece_stops, of_pieces, trim, out)
    forward[:] = cuts.leaving(of_pieces)
