"""The likelihood and the E-step of a block's segments: batched where they can be, and otherwise one at a time."""

from typing import NamedTuple

import numpy as np

from bigmix.emissions.base import Statistics
from bigmix.errors import ObservationError
from bigmix.kernels.hmm.messages import IMPOSSIBLE, OBSERVED, UNOBSERVED
from bigmix.kernels.hmm.steps import to_columns
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.posterior.hmm.backward import after_forward, smooth
from bigmix.posterior.hmm.batched import BatchedPass, worth_batching
from bigmix.posterior.hmm.emitted import add_emission_sums, room_for_posteriors
from bigmix.posterior.hmm.forward import ForwardPass
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.pieces import Cuts, forward_with_cuts
from bigmix.posterior.hmm.segments import Segments
from bigmix.posterior.hmm.tiles import FilteredTile
from bigmix.posterior.mixture import ZERO_LIKELIHOOD


class Stretches(NamedTuple):
    """Runs of consecutive steps, with the messages that enter them from either side. An E-step carries those across."""

    starts: Integers
    stops: Integers
    forward: ForwardMessages
    backward: BackwardMessages

    def select(self, selection: Integers) -> "Stretches":
        """A copy of some of them."""
        return Stretches(
            self.starts[selection], self.stops[selection], self.forward[selection], self.backward[selection]
        )

    @property
    def are_possible(self) -> bool:
        """Whether no message tells of zero likelihood."""
        return bool((self.backward.status != IMPOSSIBLE).all() and self.forward.is_possible.all())


def _refuse_impossible(tile: FilteredTile, has_failed: Array) -> None:
    """Name the step at which a segment's likelihood became zero, if that is in this tile."""
    for start, stop, *_ in tile.steps.pieces[has_failed[tile.segments]]:
        impossible = np.flatnonzero(tile.cache.log_density[start:stop] == -np.inf)
        if len(impossible):
            raise ObservationError(ZERO_LIKELIHOOD, int(tile.rows[start + impossible[0]]))


def _add_one_at_a_time(run: ForwardPass, stretches: Stretches, totals: Statistics) -> None:
    starts, stops, forward, backward = stretches
    weights = run.weights_at(starts)
    was_possible = forward.is_possible[:, 0]
    # If nothing later is observed, the missing steps at the ends tell nothing, and are left out.
    trim = bool((backward.status == UNOBSERVED).all())
    for tiles in after_forward(run, starts, stops, forward, backward, trim):
        if tiles and (backward.status[tiles[0].segments] == IMPOSSIBLE).any():
            # A sequence has zero likelihood. If the step at fault is in another block, that block will name it.
            has_failed_here = was_possible & ~forward.is_possible[:, 0]
            for tile in tiles:
                _refuse_impossible(tile, has_failed_here)
            continue
        for tile in reversed(tiles):
            by_step = smooth(run, tile, weights, backward, totals)
            observations = run.observations_of(tile)
            posteriors = room_for_posteriors(run.model, observations, run.rows.workspace)
            to_columns(by_step, tile.observed, posteriors)
            add_emission_sums(run.model, observations, posteriors, totals)


def _add_in_batches(run: ForwardPass, stretches: Stretches, totals: Statistics) -> None:
    """Run side by side the stretches that are worth it, and the rest one at a time."""
    starts, stops, forward, backward = stretches
    members = worth_batching(run, stops - starts)
    if len(members):
        BatchedPass(run, starts, stops, members).e_step(forward, backward, run.weights_at(starts), totals)

    rest = np.delete(np.arange(len(starts)), members)
    if len(rest):
        unbatched = stretches.select(rest)
        _add_one_at_a_time(run, unbatched, totals)
        forward[rest] = unbatched.forward
        backward[rest] = unbatched.backward


def _add_in_pieces(run: ForwardPass, stretches: Stretches, totals: Statistics) -> Stretches | None:
    """Cut long stretches, so that their pieces can be batched.

    It gives the stretches with the messages that leave them, or None if some likelihood is zero.
    """
    starts, stops, forward, backward = stretches
    cuts = Cuts.find(run, starts, stops)
    if cuts is None:
        whole = Stretches(starts, stops, forward.copy(), backward.copy())
        _add_in_batches(run, whole, totals)
        return whole if whole.are_possible else None

    pieces = Stretches(
        cuts.at_piece_starts(starts, cuts.burn_ins.stops),
        cuts.at_piece_stops(stops, cuts.starts),
        cuts.entering(forward),
        BackwardMessages(cuts.at_piece_stops(backward.values, cuts.burn_ins.backward.values)),
    )
    _add_in_batches(run, pieces, totals)
    if not pieces.are_possible:
        return None

    # The pieces have left the messages that the burn-ins between them need.
    before = cuts.pieces_before
    after = before + 1
    burn_ins = Stretches(cuts.starts, cuts.burn_ins.stops, pieces.forward[before], pieces.backward[after])
    _add_in_batches(run, burn_ins, totals)
    if not burn_ins.are_possible:
        return None

    # A burn-in ends the piece before it. What leaves a stretch backward is what leaves its first piece, which is the
    # only one that comes after no cut.
    pieces.forward[before] = burn_ins.forward
    from_first_pieces = BackwardMessages(np.delete(pieces.backward.values, after, axis=0))
    return Stretches(starts, stops, cuts.leaving(pieces.forward), from_first_pieces)


def e_step(run: ForwardPass, stretches: Stretches, begins: Array) -> Statistics:
    """Sum the statistics of some stretches, without the likelihood. `begins` says which start their sequence."""
    starts, _, forward, backward = stretches
    totals = run.model.empty_totals(learn=True)
    crossed = None
    if (backward.status != IMPOSSIBLE).all():
        crossed = _add_in_pieces(run, stretches, totals)

    if crossed is None:
        # Only this way can name the step at which a likelihood becomes zero.
        totals = run.model.empty_totals(learn=True)
        _add_one_at_a_time(run, stretches, totals)
    else:
        forward[:] = crossed.forward
        backward[:] = crossed.backward

    # No move comes before a sequence's first step, so the message that leaves it backward is of that step.
    has_first_step = begins & (backward.status[:, 0] == OBSERVED)
    first_posteriors = np.exp(backward.log_posterior[has_first_step, 0])
    totals["initial"] = (first_posteriors * run.weights_at(starts)[has_first_step, None]).sum(axis=0)
    return totals


def likelihood_totals(forward: ForwardMessages, weights: Floats) -> Statistics:
    """The sums that have gathered in forward messages."""
    return {
        "log_likelihood": float((forward.log_likelihood[:, 0] * weights).sum()),
        "observed": float(forward.n_observed.sum()),
        "weight": float((forward.n_observed[:, 0] * weights).sum()),
    }


def totals(
    run: ForwardPass, segments: Segments, forward: ForwardMessages, backward: BackwardMessages, learn: bool
) -> Statistics:
    """The likelihood of the sequences that end in the block and, to `learn`, the block's E-step."""
    starts, stops = segments.bounds
    ending = segments.ending
    if learn:
        statistics = e_step(run, Stretches(starts, stops, forward, backward), segments.begins)
    else:
        statistics = run.model.empty_totals(learn=False)
        forward_with_cuts(run, starts[ending], stops[ending], forward[ending], trim=True)
    return statistics | likelihood_totals(forward[ending], run.weights_at(starts)[ending])


def with_missing_count(of_models: list[Statistics], n_rows: int) -> list[Statistics]:
    """Complete the totals of a whole pass. Only then has every observation been counted."""
    return [statistics | {"missing": n_rows - statistics["observed"]} for statistics in of_models]
