"""The likelihood and the E-step of a block's segments: batched where they can be, and otherwise one at a time."""

import numpy as np

from bigmix.emissions.base import Statistics
from bigmix.errors import ObservationError
from bigmix.kernels.hmm.steps import IMPOSSIBLE, OBSERVED, UNOBSERVED, to_columns
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.kernels.tiles import add_row_sums
from bigmix.posterior.hmm.backward import after_forward, smooth
from bigmix.posterior.hmm.batched import BatchedPass, worth_batching
from bigmix.posterior.hmm.forward import ForwardPass
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.pieces import Cuts, forward_with_cuts
from bigmix.posterior.hmm.segments import Segments
from bigmix.posterior.hmm.tiles import ForwardCache, TimeTile
from bigmix.posterior.mixture import ZERO_LIKELIHOOD


def _refuse_impossible(tile: TimeTile, cache: ForwardCache, has_failed: Array) -> None:
    for start, stop, _ in tile.pieces[has_failed[tile.pieces[:, 2]]]:
        for step in np.flatnonzero(cache.of(tile).log_density[start:stop] == -np.inf)[:1]:
            raise ObservationError(ZERO_LIKELIHOOD, int(tile.rows[start + step]))


def _one_at_a_time(
    run: ForwardPass,
    starts: Integers,
    stops: Integers,
    forward: ForwardMessages,
    backward: BackwardMessages,
    sums: Statistics,
) -> None:
    k, weights, was_possible = run.model.n_states, run.weights_at(starts), forward.is_possible[:, 0]
    trim = bool((backward.status == UNOBSERVED).all())
    for tiles, cache in after_forward(run, starts, stops, forward, backward, trim):
        if tiles and (backward.status[tiles[0].pieces[:, 2]] == IMPOSSIBLE).any():
            for tile in tiles:  # If it is not here, the block that holds the step will say so.
                _refuse_impossible(tile, cache, was_possible & ~forward.is_possible[:, 0])
            continue
        for tile in reversed(tiles):
            if tile is not tiles[-1]:
                run.load(tile)
            posterior = smooth(run, tile, cache, weights, backward, sums)
            if len(tile.kept):
                components = run.rows.workspace.get("components", k, tile.observations.values.shape[1])
                to_columns(posterior, tile.kept, components)
                add_row_sums(components, sums["occupancy"])
                run.model.emission.accumulate(tile.observations, components, sums["emission"])


def _in_batches(
    run: ForwardPass,
    starts: Integers,
    stops: Integers,
    forward: ForwardMessages,
    backward: BackwardMessages,
    sums: Statistics,
) -> bool:
    """False if some likelihood is zero."""
    members = worth_batching(run, stops - starts)
    if len(members):
        BatchedPass(run, starts, stops, members).e_step(forward, backward, run.weights_at(starts), sums)
    if len(rest := np.delete(np.arange(len(starts)), members)):
        messages = forward[rest], backward[rest]
        _one_at_a_time(run, starts[rest], stops[rest], *messages, sums)
        forward[rest], backward[rest] = messages
    return bool((backward.status != IMPOSSIBLE).all() and forward.is_possible.all())


def _in_pieces(
    run: ForwardPass,
    starts: Integers,
    stops: Integers,
    forward: ForwardMessages,
    backward: BackwardMessages,
    sums: Statistics,
) -> bool:
    cuts = Cuts.find(run, starts, stops)
    if cuts is None:
        return _in_batches(run, starts, stops, forward, backward, sums)
    burn_ins, before = cuts.burn_ins, cuts.pieces_before
    onward, back = cuts.entering(forward), BackwardMessages(cuts.after(backward.values, burn_ins.backward.values))
    if not _in_batches(run, cuts.before(starts, burn_ins.stops), cuts.after(stops, cuts.starts), onward, back, sums):
        return False
    # The pieces have left the messages that the burn-ins between them need.
    through = onward[before]
    is_possible = _in_batches(run, cuts.starts, burn_ins.stops, through, back[before + 1], sums)
    onward[before] = through
    forward[:], backward.values[:] = cuts.leaving(onward), np.delete(back.values, before + 1, axis=0)
    return is_possible


def e_step(
    run: ForwardPass,
    starts: Integers,
    stops: Integers,
    forward: ForwardMessages,
    backward: BackwardMessages,
    begins: Array,
) -> Statistics:
    """The statistics, without the likelihood. `begins` says which segments start their sequence."""
    sums, messages = run.model.empty_totals(True), (forward.copy(), backward.copy())
    if (backward.status != IMPOSSIBLE).all() and _in_pieces(run, starts, stops, *messages, sums):
        forward[:], backward[:] = messages
    else:  # Only this way can name the step at which a likelihood becomes zero.
        sums = run.model.empty_totals(True)
        _one_at_a_time(run, starts, stops, forward, backward, sums)
    firsts = begins & (backward.status[:, 0] == OBSERVED)
    sums["initial"] = (np.exp(backward.log_posterior[firsts, 0]) * run.weights_at(starts)[firsts, None]).sum(axis=0)
    return sums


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
    """The likelihood of the sequences that end here and, to `learn`, the block's E-step."""
    (starts, stops), ending = segments.bounds, segments.ending
    if learn:
        sums = e_step(run, starts, stops, forward, backward, segments.flags(segments.beginning))
    else:
        sums = run.model.empty_totals(False)
        forward_with_cuts(run, starts[ending], stops[ending], forward[ending], trim=True)
    return sums | likelihood_totals(forward[ending], run.weights_at(starts)[ending])


def with_missing_count(each: list[Statistics], n_rows: int) -> list[Statistics]:
    """Only the totals of whole sequences have counted all that is observed."""
    return [sums | {"missing": n_rows - sums["observed"]} for sums in each]
