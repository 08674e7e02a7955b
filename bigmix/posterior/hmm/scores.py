"""The result variables of an HMM on one block, given the messages from the blocks around it."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import scipy

from bigmix.kernels.hmm.steps import copy_normalised
from bigmix.kernels.hmm.viterbi import follow_pointers
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import HMM
from bigmix.posterior.diagnostics import diagnostics
from bigmix.posterior.hmm.backward import after_forward, smooth
from bigmix.posterior.hmm.batched import BatchedPass, is_batched, worth_batching
from bigmix.posterior.hmm.forward import NO_OUTPUTS, ForwardPass, Recursions, StepOutputs
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.pieces import forward_with_cuts
from bigmix.posterior.hmm.scan import after_missing_steps
from bigmix.posterior.hmm.segments import Segments, observed_stops, rows_between
from bigmix.posterior.hmm.tiles import ForwardCache, TimeTile
from bigmix.posterior.hmm.transitions import Varying
from bigmix.posterior.imputation import imputed
from bigmix.posterior.mixture import log_normalised
from bigmix.posterior.outputs import DIAGNOSTICS, FILTER_STATE, IMPUTED, OUTPUTS

SMOOTHED = {"responsibility", "log_responsibility", "entropy", IMPUTED}
_OF_VITERBI = {"label", "path_log_probability"}


def recursions_for(model: HMM, outputs: Sequence[str], method: str) -> Recursions:
    method = "log" if "log_responsibility" in outputs else method
    return Recursions(model, None if _OF_VITERBI.issuperset(outputs) else method, not _OF_VITERBI.isdisjoint(outputs))


def need_no_cache(outputs: Sequence[str]) -> bool:
    """Whether they all follow from `StepOutputs` and the last messages."""
    return {*SMOOTHED, *DIAGNOSTICS, "filtered"}.isdisjoint(outputs)


def empty_step_outputs(run: ForwardPass, outputs: Sequence[str]) -> StepOutputs:
    n_rows, k = run.rows.n_rows, run.model.n_states
    return StepOutputs(
        np.full(n_rows, np.nan) if "log_density" in outputs else NO_OUTPUTS.log_density,
        np.full((n_rows, k + 1), -1, np.int8) if "label" in outputs else NO_OUTPUTS.pointers,
    )


def mark_impossible(log_density: Floats, segments: Segments, forward: ForwardMessages) -> None:
    """No step after one of zero likelihood has any, though a piece that ran by itself gave it some."""
    starts, stops = (each[~forward.is_possible[:, 0]] for each in segments.bounds)
    if len(log_density) and len(rows := rows_between(starts, stops)):
        latest = np.maximum.accumulate(np.where(log_density[rows] == -np.inf, rows, -1))
        log_density[rows[(latest >= np.repeat(starts, stops - starts)) & ~np.isnan(log_density[rows])]] = -np.inf


def step_outputs(run: ForwardPass, segments: Segments, forward: ForwardMessages, outputs: Sequence[str]) -> StepOutputs:
    steps = empty_step_outputs(run, outputs)
    forward_with_cuts(run, *segments.bounds, forward, False, steps)
    mark_impossible(steps.log_density, segments, forward)
    return steps


def labels(pointers: Array, edges: Integers, backward: BackwardMessages) -> Array:
    found, own = OUTPUTS["label"].all_missing(len(pointers), 0), np.ascontiguousarray(backward.values[:, -1])
    follow_pointers(pointers, edges, own, found)
    backward.values[:, -1] = own
    return found


def _of_sequences(ended: ForwardMessages, outputs: Sequence[str]) -> dict[str, Array]:
    totals = np.where(ended.n_observed > 0, ended.log_likelihood, np.nan)
    found = {
        "sequence_log_likelihood": totals[:, 0],
        "path_log_probability": totals[:, -1],
        FILTER_STATE: ended.values[:, 0],
    }
    return {name: found[name].copy() for name in outputs if name in found}


def from_step_outputs(
    steps: StepOutputs, segments: Segments, forward: ForwardMessages, backward: BackwardMessages, outputs: Sequence[str]
) -> dict[str, Array]:
    """`forward` has crossed the block."""
    backward.beta_to_gamma(forward, np.arange(len(segments)))
    results = {"log_density": steps.log_density} if "log_density" in outputs else {}
    if "label" in outputs:
        results["label"] = labels(steps.pointers, segments.edges, backward)
    return results | _of_sequences(forward[segments.ending], outputs)


def _write_filtered(run: ForwardPass, tile: TimeTile, cache: ForwardCache, seen: Array, out: Floats) -> None:
    """`seen` says of each segment whether anything was observed before this tile, and is updated."""
    run.kernels.copy_filtered(cache.of(tile), out)
    starts, stops, rows = tile.pieces.T
    counted = np.concatenate([[0], np.cumsum(tile.columns < len(tile.kept))])
    out[counted[1:] == np.repeat(np.where(seen[rows], -1, counted[starts]), stops - starts)] = np.nan
    seen[rows] |= counted[stops] > counted[starts]


def _write_smoothed(
    run: ForwardPass, tile: TimeTile, cache: ForwardCache, backward: BackwardMessages, results: dict[str, Array]
) -> None:
    k, span, get = run.model.n_states, tile.span, run.rows.workspace.get
    posterior = results["responsibility"][span] if "responsibility" in results else get("shares", len(tile.rows), k)
    if "log_responsibility" in results:
        logs = get("posterior", len(tile.rows), run.width)
        run.kernels.backward_in_logs(tile, *tile.steps(len(run.recursions)), backward.flat, *cache.of(tile)[:2], logs)
        results["log_responsibility"][span] = logs[:, :k]
        np.exp(logs[:, :k], out=posterior)
    else:
        copy_normalised(smooth(run, tile, cache, np.broadcast_to(1.0, len(backward.flat)), backward, None), posterior)
    if "entropy" in results:
        results["entropy"][span] = scipy.special.entr(posterior).sum(axis=1)


def path_of_one_tile(run: ForwardPass) -> Array:
    """The labels of rows that are one short sequence. Planning segments would take most of their time."""
    n = run.rows.n_rows
    tile, cache = TimeTile(np.arange(n), np.array([[0, n, 0]]), 0), run.cache(n)
    forward, found = run.recursions.at_start(1), OUTPUTS["label"].all_missing(n, 0)
    run.forward_tile(tile, forward, cache, True)
    if forward.is_possible[0, 0]:
        run.kernels.backtrack(*tile.steps(1), run.recursions.at_end(1).flat, cache.scores, found)
    return found


def _side_by_side(
    run: ForwardPass,
    segments: Segments,
    forward: ForwardMessages,
    backward: BackwardMessages,
    results: dict[str, Array],
) -> None:
    """Of whole sequences that are all worth batching."""
    starts, stops = segments.bounds
    steps = empty_step_outputs(run, ["label"] * ("label" in results))._replace(
        log_density=results.get("log_density", NO_OUTPUTS.log_density)
    )
    shares, span = results["responsibility"], slice(starts[0], stops[-1])
    BatchedPass(run, starts, stops, worth_batching(run, stops - starts)).posteriors(forward, steps, shares)
    mark_impossible(steps.log_density, segments, forward)
    if len(odd := np.flatnonzero(~forward.is_possible[:, 0] | (forward.n_observed[:, 0] < stops - starts))):
        ends = np.where(forward.is_possible[odd, 0], observed_stops(run.rows, starts[odd], stops[odd]), starts[odd])
        shares[rows_between(ends, stops[odd])] = np.nan
    backward.beta_to_gamma(forward, np.arange(len(segments)))
    if "label" in results:
        results["label"][span] = labels(steps.pointers, segments.edges, backward)[span]
    if "entropy" in results:
        results["entropy"][span] = scipy.special.entr(shares[span]).sum(axis=1)


def _one_at_a_time(
    run: ForwardPass,
    segments: Segments,
    forward: ForwardMessages,
    backward: BackwardMessages,
    results: dict[str, Array],
    trim: bool,
) -> None:
    seen, count = forward.n_observed[:, 0] > 0, len(run.recursions)
    out = StepOutputs(results.get("log_density", NO_OUTPUTS.log_density))
    for tiles, cache in after_forward(run, *segments.bounds, forward, backward, trim, out):
        for tile in tiles if "filtered" in results else ():
            _write_filtered(run, tile, cache, seen, results["filtered"][tile.span])
        for tile in reversed(tiles):
            if "label" in results:
                steps = tile.steps(count, count - 1)
                run.kernels.backtrack(*steps, backward.flat, cache.of(tile).scores, results["label"][tile.span])
            if not SMOOTHED.isdisjoint(results):
                _write_smoothed(run, tile, cache, backward, results)


def _batched_run(run: ForwardPass, segments: Segments, outputs: Sequence[str]) -> range:
    """The whole sequences, if every one of them can have its posteriors beside others."""
    beginning, ending = range(len(segments))[segments.beginning], range(len(segments))[segments.ending]
    whole = range(max(beginning.start, ending.start), min(beginning.stop, ending.stop))
    if "responsibility" not in outputs or "filtered" in outputs or not whole:
        return range(0)
    lengths = np.diff(segments.edges[whole.start : whole.stop + 1])
    return whole if len(worth_batching(run, lengths)) == len(whole) else range(0)


def _predicted(run: ForwardPass, segments: Segments, entering: Floats, filtered: Floats) -> Floats:
    """Each step's states given the steps before it. A segment's first observed step has them from its message."""
    transition, predicted = run.model.transition, np.full(filtered.shape, np.nan)
    if isinstance(run.kernels, Varying):
        forward = ForwardMessages(entering[:, None].repeat(len(run.recursions), axis=1))
        for tiles, cache in after_forward(run, *segments.bounds, forward, run.recursions.at_end(len(segments)), False):
            for tile in tiles:
                predicted[tile.rows] = run.kernels.predicted(tile, cache.of(tile))
        return predicted
    predicted[1:] = np.einsum("ni,ij->nj", filtered[:-1], transition / transition.sum(axis=1, keepdims=True))
    observed, (starts, stops) = np.append(run.rows.observed(np.arange(len(filtered))), len(filtered)), segments.bounds
    firsts = observed[observed.searchsorted(starts)]
    moved = after_missing_steps(run.model, (firsts - starts)[firsts < stops], entering[firsts < stops])
    predicted[firsts[firsts < stops]] = np.exp(log_normalised(ForwardMessages(moved).log_weights, axis=1))
    return predicted


def scores(
    run: ForwardPass, segments: Segments, forward: ForwardMessages, backward: BackwardMessages, outputs: Sequence[str]
) -> dict[str, Array]:
    """The messages of sequences that go on in other blocks are carried across this one in place."""
    if IMPUTED in outputs:
        shares = scores(run, segments, forward, backward, ["responsibility"])["responsibility"]
        return {IMPUTED: imputed(run.model.emission, run.rows, shares)}
    if any(name in DIAGNOSTICS for name in outputs):
        entering = forward.values[:, 0].copy()
        found = scores(run, segments, forward, backward, [*{*outputs, "filtered"}.difference(DIAGNOSTICS)])
        prior = _predicted(run, segments, entering, found["filtered"])
        found |= diagnostics(run.model.emission, run.rows, outputs, found["filtered"], prior)
        return {name: found[name] for name in outputs}
    if need_no_cache(outputs) and is_batched(run):
        return from_step_outputs(step_outputs(run, segments, forward, outputs), segments, forward, backward, outputs)
    n_rows, k, batched = run.rows.n_rows, run.model.n_states, _batched_run(run, segments, outputs)
    results = {name: OUTPUTS[name].all_missing(n_rows, k) for name in outputs if OUTPUTS[name].per != "sequence"}
    trim = segments.all_end and {"filtered", FILTER_STATE}.isdisjoint(outputs)
    for start, stop in pairwise([0, batched.start, batched.stop, len(segments)]):
        if start < stop:
            given = (
                run,
                Segments(segments.edges[start : stop + 1], slice(0), slice(0)),
                forward[start:stop],
                backward[start:stop],
                results,
            )
            _side_by_side(*given) if start in batched else _one_at_a_time(*given, trim)
    return results | _of_sequences(forward[segments.ending], outputs)
