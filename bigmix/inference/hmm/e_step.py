"""The likelihood and the E-step of a block's segments.

Long segments are cut at zones into pieces, so that even a single sequence fills the lanes. Pieces run
side by side where they can, and otherwise one at a time.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bigmix.emissions.base import Statistics
from bigmix.inference.hmm.batched import BatchedPass, chosen, most_steps
from bigmix.inference.hmm.burn_in import BurnIn, burn_in, carry
from bigmix.inference.hmm.forward import ForwardPass, is_mixing
from bigmix.inference.hmm.posteriors import Segments, learn_in_turn
from bigmix.kernels.hmm.steps import COMMON, IMPOSSIBLE, OBSERVED, OWN, SEEN, STATUS
from bigmix.kernels.memory import Floats, Integers

# A zone takes some tens of steps from each state, and should be a small part of a piece's work.
_PIECE_STEPS_PER_STATE, _SHORTEST_PIECE = 128, 1000
_FEWEST_CUTS = 15


@dataclass(frozen=True)
class _Cuts:
    """BurnIn inside segments, in order."""

    owners: Integers
    starts: Integers
    zones: BurnIn

    @classmethod
    def find(cls, runner: ForwardPass, starts: Integers, stops: Integers) -> Self | None:
        length = max(_SHORTEST_PIECE, _PIECE_STEPS_PER_STATE * runner.model.n_states)
        counts = np.maximum((stops - starts) // length - 1, 0)
        if counts.sum() < _FEWEST_CUTS or 2 * length > most_steps(runner) or not is_mixing(runner.model):
            return None
        owners = np.repeat(np.arange(len(starts)), counts)
        ranks = np.arange(1, len(owners) + 1) - np.repeat(np.cumsum(counts) - counts, counts)
        cuts = starts[owners] + ranks * (stops - starts)[owners] // (counts[owners] + 1)
        zones = burn_in(runner, cuts, cuts + length // 4)
        holds = zones.separate
        return cls(owners[holds], cuts[holds], BurnIn._make(each[holds] for each in zones))

    def before(self, of_segments: np.ndarray, of_zones: np.ndarray) -> np.ndarray:
        """For each piece: its segment's value if it is the first, and otherwise that of the zone before it."""
        return np.insert(of_segments, self.owners + 1, of_zones, axis=0)

    def after(self, of_segments: np.ndarray, of_zones: np.ndarray) -> np.ndarray:
        """For each piece: its segment's value if it is the last, and otherwise that of the zone after it."""
        return np.insert(of_segments, self.owners, of_zones, axis=0)

    @property
    def closed(self) -> Integers:
        """The piece before each zone."""
        return self.owners + np.arange(len(self.owners))

    def joined(self, pasts: Floats) -> Floats:
        """The past that leaves each segment, from those that leave its pieces."""
        whole = np.delete(pasts, self.closed, axis=0)
        np.add.at(whole[:, OWN:], self.owners, pasts[self.closed, OWN:])
        whole[whole[:, OWN] == -np.inf, :OWN] = -np.inf
        return whole


def sweep(runner: ForwardPass, starts: Integers, stops: Integers, pasts: Floats, trim: bool = False) -> None:
    """Carry `pasts` across segments. With `trim`, only their sums are sure to be right."""
    cuts = _Cuts.find(runner, starts, stops)
    if cuts is None:
        carry(runner, starts, stops, pasts[:, None], trim)
        return
    pieces = cuts.before(pasts, cuts.zones.pasts)
    carry(runner, cuts.before(starts, cuts.zones.stops), cuts.after(stops, cuts.zones.stops), pieces[:, None], trim)
    pasts[:] = cuts.joined(pieces)


def _learn_pieces(
    runner: ForwardPass, starts: Integers, stops: Integers, pasts: Floats, futures: Floats, sums: Statistics
) -> bool:
    members = chosen(runner, stops - starts)
    weights, rest = runner.weights_at(starts), np.delete(np.arange(len(starts)), members)
    if len(members):
        BatchedPass(runner, starts, stops, members).learn(pasts, futures, weights, sums)
    if len(rest):
        messages = pasts[rest], futures[rest]
        learn_in_turn(runner, starts[rest], stops[rest], *messages, sums)
        pasts[rest], futures[rest] = messages
    return bool((futures[:, STATUS] != IMPOSSIBLE).all() and (pasts[:, OWN] > -np.inf).all())


def _learn_quickly(
    runner: ForwardPass, starts: Integers, stops: Integers, pasts: Floats, futures: Floats, sums: Statistics
) -> bool:
    """False if some likelihood is zero."""
    cuts = _Cuts.find(runner, starts, stops)
    if cuts is None:
        return _learn_pieces(runner, starts, stops, pasts, futures, sums)
    zones, closed = cuts.zones, cuts.closed
    onward, backward = cuts.before(pasts, zones.pasts), cuts.after(futures, zones.futures)
    if not _learn_pieces(
        runner, cuts.before(starts, zones.stops), cuts.after(stops, cuts.starts), onward, backward, sums
    ):
        return False
    # The pieces have left the messages that the zones between them need.
    through = onward[closed]
    is_possible = _learn_pieces(runner, cuts.starts, zones.stops, through, backward[closed + 1], sums)
    onward[closed] = through
    pasts[:], futures[:] = cuts.joined(onward), np.delete(backward, closed + 1, axis=0)
    return is_possible


def learn(runner: ForwardPass, starts: Integers, stops: Integers, pasts: Floats, futures: Floats) -> Statistics:
    """The E-step's sums, but for the starts and the likelihood. The messages are carried across in place."""
    if (futures[:, STATUS] != IMPOSSIBLE).all():
        sums, messages = runner.model.empty_totals(True), (pasts.copy(), futures.copy())
        if _learn_quickly(runner, starts, stops, *messages, sums):
            pasts[:], futures[:] = messages
            return sums
    # Only this way can name the step at which a likelihood becomes zero.
    sums = runner.model.empty_totals(True)
    learn_in_turn(runner, starts, stops, pasts, futures, sums)
    return sums


def of_starts(futures: Floats, weights: Floats) -> Floats:
    """The expected first states of sequences, from the futures that have come back to their starts."""
    is_seen = futures[:, STATUS] == OBSERVED
    return (np.exp(futures[is_seen, :STATUS]) * weights[is_seen, None]).sum(axis=0)


def of_ends(pasts: Floats, weights: Floats) -> Statistics:
    """The sums that have gathered in pasts."""
    return {
        "log_likelihood": float(((pasts[:, OWN] + pasts[:, COMMON]) * weights).sum()),
        "observed": float(pasts[:, SEEN].sum()),
        "weight": float((pasts[:, SEEN] * weights).sum()),
    }


def totals(runner: ForwardPass, segments: Segments, pasts: Floats, futures: Floats, to_learn: bool) -> Statistics:
    """The likelihood of the sequences that end here and, `to_learn`, the block's E-step.

    The messages are carried across the block in place. `missing` is left to the caller.
    """
    (starts, stops), beginning, ending = segments.bounds, segments.beginning, segments.ending
    weights = runner.weights_at(starts)
    if to_learn:
        sums = learn(runner, starts, stops, pasts, futures)
        sums["initial"] = of_starts(futures[beginning], weights[beginning])
    else:
        sums = runner.model.empty_totals(False)
        sweep(runner, starts[ending], stops[ending], pasts[ending], trim=True)
    return sums | of_ends(pasts[ending], weights[ending])
