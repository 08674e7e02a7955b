"""The quantities of an HMM on one block, given the messages from the blocks around it."""

from collections.abc import Collection, Sequence

import numpy as np

from bigmix.kernels.hmm.filters import copy_filtered, copy_predicted
from bigmix.kernels.hmm.steps import START, STOP, copy_normalised
from bigmix.kernels.hmm.viterbi import follow_pointers
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import HMM
from bigmix.posterior.hmm.backward import after_forward, smooth, smooth_in_logs, trace_path
from bigmix.posterior.hmm.batched import BatchedPass, is_batched, worth_batching
from bigmix.posterior.hmm.forward import NO_OUTPUTS, ForwardPass, Recursions, StepOutputs
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.pieces import forward_with_cuts
from bigmix.posterior.hmm.segments import Segments, observed_stops, rows_between
from bigmix.posterior.hmm.stored import to_stored
from bigmix.posterior.hmm.tiles import FilteredTile, TimeTile
from bigmix.posterior.outputs import Request
from bigmix.posterior.quantities import FILTER_STATE, QUANTITIES

Quantities = dict[str, Array]


def recursions_for(model: HMM, needs: Sequence[str], method: str) -> Recursions:
    """The recursions that give these quantities, and no others."""
    are_of_viterbi = [QUANTITIES[need].is_of_viterbi for need in needs]
    if all(are_of_viterbi):
        return Recursions(model, None, has_viterbi=True)
    if "log_responsibility" in needs:
        method = "log"
    return Recursions(model, method, has_viterbi=any(are_of_viterbi))


def need_no_cache(needs: Sequence[str]) -> bool:
    """Whether these quantities all follow from `StepOutputs` and the last messages."""
    return not any(QUANTITIES[need].needs_cache for need in needs)


def scores(
    run: ForwardPass, segments: Segments, forward: ForwardMessages, backward: BackwardMessages, request: Request
) -> dict[str, Array]:
    """The outputs of the block. The messages of sequences that go on in other blocks cross this one in place."""
    quantities = _quantities(run, segments, forward, backward, request.needs)
    return request.compute(run.model, run.rows, quantities)


def _quantities(
    run: ForwardPass, segments: Segments, forward: ForwardMessages, backward: BackwardMessages, needs: Sequence[str]
) -> Quantities:
    if need_no_cache(needs) and is_batched(run):
        steps = step_outputs(run, segments, forward, needs)
        return from_step_outputs(run.model, steps, segments, forward, backward, needs)

    of_rows = {
        need: QUANTITIES[need].all_missing(run.rows.n_rows, run.model.n_states)
        for need in needs
        if QUANTITIES[need].per != "sequence"
    }
    # The missing steps that end a sequence matter only to its filter.
    trim = segments.all_end and not _needs_filter(needs) and FILTER_STATE not in needs
    batched = _batched_segments(run, segments, needs)
    for span in (slice(0, batched.start), batched, slice(batched.stop, len(segments))):
        if span.start == span.stop:
            continue
        part = Segments(segments.edges[span.start : span.stop + 1], slice(0), slice(0))
        if span is batched:
            _fill_side_by_side(run, part, forward[span], backward[span], of_rows)
        else:
            _fill_one_at_a_time(run, part, forward[span], backward[span], of_rows, trim)
    return of_rows | _of_sequences(run.model, forward[segments.ending], needs)


def _of_sequences(model: HMM, ended: ForwardMessages, needs: Sequence[str]) -> Quantities:
    """The quantities of the sequences that end in the block, from their last messages."""
    totals = np.where(ended.n_observed > 0, ended.log_likelihood, np.nan)
    available = {"sequence_log_likelihood": totals[:, 0], "path_log_probability": totals[:, -1]}
    if FILTER_STATE in needs:
        available[FILTER_STATE] = to_stored(model, ended[:, 0])
    return {need: np.ascontiguousarray(available[need]) for need in needs if need in available}


def empty_step_outputs(run: ForwardPass, needs: Sequence[str]) -> StepOutputs:
    """Room for the log-densities and Viterbi's back-pointers, as far as they are needed."""
    log_density = NO_OUTPUTS.log_density
    if "log_density" in needs:
        log_density = np.full(run.rows.n_rows, np.nan)
    pointers = NO_OUTPUTS.pointers
    if "label" in needs:
        pointers = np.full((run.rows.n_rows, run.model.n_states + 1), -1, np.int8)
    return StepOutputs(log_density, pointers)


def step_outputs(run: ForwardPass, segments: Segments, forward: ForwardMessages, needs: Sequence[str]) -> StepOutputs:
    """Carry the forward messages across the block, and keep what `needs` asks for of each step."""
    steps = empty_step_outputs(run, needs)
    forward_with_cuts(run, *segments.bounds, forward, trim=False, out=steps)
    mark_impossible(steps.log_density, segments, forward)
    return steps


def from_step_outputs(
    model: HMM,
    steps: StepOutputs,
    segments: Segments,
    forward: ForwardMessages,
    backward: BackwardMessages,
    needs: Sequence[str],
) -> Quantities:
    """The quantities that need no cache, once `forward` has crossed the block."""
    backward.beta_to_gamma(forward, np.arange(len(segments)))
    quantities = _of_sequences(model, forward[segments.ending], needs)
    if "log_density" in needs:
        quantities["log_density"] = steps.log_density
    if "label" in needs:
        quantities["label"] = labels(steps.pointers, segments.edges, backward)
    return quantities


def mark_impossible(log_density: Floats, segments: Segments, forward: ForwardMessages) -> None:
    """Give zero likelihood to the steps that follow one of zero likelihood. A piece that ran alone gave them some."""
    is_impossible = ~forward.is_possible[:, 0]
    if not len(log_density) or not is_impossible.any():
        return
    starts = segments.edges[:-1][is_impossible]
    stops = segments.edges[1:][is_impossible]
    rows = rows_between(starts, stops)

    latest_zero = np.maximum.accumulate(np.where(log_density[rows] == -np.inf, rows, -1))
    follows_a_zero = latest_zero >= np.repeat(starts, stops - starts)
    is_observed = ~np.isnan(log_density[rows])
    log_density[rows[follows_a_zero & is_observed]] = -np.inf


def labels(pointers: Array, edges: Integers, backward: BackwardMessages) -> Array:
    """The Viterbi path, from its back-pointers. Viterbi's backward messages cross the block in place."""
    path = QUANTITIES["label"].all_missing(len(pointers), 0)
    messages = np.ascontiguousarray(backward.values[:, -1])
    follow_pointers(pointers, edges, messages, path)
    backward.values[:, -1] = messages
    return path


def path_of_one_tile(run: ForwardPass) -> Array:
    """The Viterbi path of rows that are one short sequence. Planning segments would take most of their time."""
    n_steps = run.rows.n_rows
    forward = run.recursions.at_start(1)
    whole = TimeTile.of_one_segment(0, 0, n_steps)
    tile = run.forward_tile(whole, forward, run.cache(whole.n_table_rows), trim=True)

    path = QUANTITIES["label"].all_missing(n_steps, 0)
    if forward.is_possible[0, 0]:
        trace_path(run, tile, run.recursions.at_end(1), path)
    return path


def _batched_segments(run: ForwardPass, segments: Segments, needs: Sequence[str]) -> slice:
    """The segments that are whole sequences, if every one of them can be smoothed beside others; or else none."""
    none = slice(0, 0)
    if "responsibility" not in needs or _needs_filter(needs):
        return none
    beginning = range(len(segments))[segments.beginning]
    ending = range(len(segments))[segments.ending]
    start = max(beginning.start, ending.start)
    stop = min(beginning.stop, ending.stop)
    if start >= stop:
        return none
    lengths = np.diff(segments.edges[start : stop + 1])
    return slice(start, stop) if len(worth_batching(run, lengths)) == len(lengths) else none


def _fill_side_by_side(
    run: ForwardPass, segments: Segments, forward: ForwardMessages, backward: BackwardMessages, out: Quantities
) -> None:
    """Fill the rows of whole sequences, which the batched kernels take several at a time."""
    starts, stops = segments.bounds
    lengths = stops - starts
    pointers = empty_step_outputs(run, ["label"]).pointers if "label" in out else NO_OUTPUTS.pointers
    steps = StepOutputs(out.get("log_density", NO_OUTPUTS.log_density), pointers)
    BatchedPass(run, starts, stops, worth_batching(run, lengths)).posteriors(forward, steps, out["responsibility"])
    mark_impossible(steps.log_density, segments, forward)

    # There is no posterior after a sequence's last observed step, nor anywhere in one of zero likelihood.
    is_possible = forward.is_possible[:, 0]
    incomplete = np.flatnonzero(~is_possible | (forward.n_observed[:, 0] < lengths))
    if len(incomplete):
        last_observed = observed_stops(run.rows, starts[incomplete], stops[incomplete])
        first_blank = np.where(is_possible[incomplete], last_observed, starts[incomplete])
        out["responsibility"][rows_between(first_blank, stops[incomplete])] = np.nan

    backward.beta_to_gamma(forward, np.arange(len(segments)))
    if "label" in out:
        span = slice(starts[0], stops[-1])
        out["label"][span] = labels(pointers, segments.edges, backward)[span]


def _fill_one_at_a_time(
    run: ForwardPass,
    segments: Segments,
    forward: ForwardMessages,
    backward: BackwardMessages,
    out: Quantities,
    trim: bool,
) -> None:
    """Fill the rows of any segments: forward through the tiles of each, and then back."""
    has_begun = forward.n_observed[:, 0] > 0
    steps = StepOutputs(out.get("log_density", NO_OUTPUTS.log_density))
    for tiles in after_forward(run, *segments.bounds, forward, backward, trim, steps):
        if _needs_filter(out):
            for tile in tiles:
                _fill_filter(run, tile, has_begun, out)
        for tile in reversed(tiles):
            if "label" in out:
                trace_path(run, tile, backward, out["label"][tile.span])
            if "log_responsibility" in out:
                logs = smooth_in_logs(run, tile, backward)
                out["log_responsibility"][tile.span] = logs
                if "responsibility" in out:
                    np.exp(logs, out=out["responsibility"][tile.span])
            elif "responsibility" in out:
                unit_weights = np.broadcast_to(1.0, len(backward.flat))
                smoothed = smooth(run, tile, unit_weights, backward, None)
                copy_normalised(smoothed, out["responsibility"][tile.span])


def _needs_filter(needs: Collection[str]) -> bool:
    """Whether the states are wanted as the forward recursion alone has them."""
    return "filtered" in needs or "predicted" in needs


def _fill_filter(run: ForwardPass, tile: FilteredTile, has_begun: Array, out: Quantities) -> None:
    """Fill in `filtered` and `predicted` for a tile's steps.

    `has_begun` says of each segment whether anything was observed before this tile, and is updated.
    """
    columns, missing, pieces = tile.steps
    starts = pieces[:, START]
    stops = pieces[:, STOP]

    # There is no filter before a sequence's first observed step.
    n_observed_before = np.concatenate([[0], np.cumsum(columns != missing)])
    count_at_start = np.where(has_begun[tile.segments], -1, n_observed_before[starts])
    is_too_early = n_observed_before[1:] == np.repeat(count_at_start, stops - starts)
    has_begun[tile.segments] |= n_observed_before[stops] > n_observed_before[starts]

    if "filtered" in out:
        copy_filtered(pieces, tile.cache.tables, out["filtered"][tile.span])
        out["filtered"][tile.span][is_too_early] = np.nan
    if "predicted" in out:
        copy_predicted(run.transitions_of(tile).moves, pieces, tile.cache.tables, out["predicted"][tile.span])
        out["predicted"][tile.span][is_too_early] = np.nan
