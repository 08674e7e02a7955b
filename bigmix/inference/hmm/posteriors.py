"""An HMM on the segments of one block, given the messages from the blocks around it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from bigmix.emissions.base import Statistics
from bigmix.errors import ObservationError
from bigmix.inference.hmm.forward import ForwardCache, ForwardPass, TimeTile, look_ahead
from bigmix.inference.mixture import ZERO_LIKELIHOOD
from bigmix.inference.outputs import FILTER_STATE, OUTPUTS
from bigmix.kernels.hmm.backward import backward_in_logs, backward_recursion
from bigmix.kernels.hmm.forward import copy_filtered
from bigmix.kernels.hmm.steps import COMMON, IMPOSSIBLE, NOTHING, OWN, SEEN, STATUS, copy_normalised, to_columns
from bigmix.kernels.hmm.viterbi import backtrack
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.kernels.tiles import add_row_sums

SMOOTHED = ("responsibility", "log_responsibility", "entropy")
OF_PATHS = ("label", "path_log_probability")
LOOKING_AHEAD = (*SMOOTHED, "label")


@dataclass(frozen=True)
class Segments:
    """Segment s is rows `edges[s]` to `edges[s + 1]`. The slices say which begin or end their sequence."""

    edges: Integers
    beginning: slice
    ending: slice

    @classmethod
    def whole(cls, edges: Integers) -> "Segments":
        return cls(edges, slice(None), slice(None))

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def bounds(self) -> tuple[Integers, Integers]:
        return self.edges[:-1], self.edges[1:]

    @property
    def all_end(self) -> bool:
        return len(range(len(self))[self.ending]) == len(self)


def _forward_groups(
    runner: ForwardPass, starts: Integers, stops: Integers, pasts: Floats, futures: Floats, trim: bool
) -> Iterator[tuple[list[TimeTile], ForwardCache]]:
    """Each group of segments after its forward recursion, ready for the backward one."""
    for group, stretches in runner.groups(starts, stops):
        trail = runner.trail(sum(len(stretch.rows) for stretch in stretches))
        for stretch in stretches:
            runner.advance(stretch, pasts, trail, trim and stretch is stretches[-1])
        look_ahead(pasts, futures, np.arange(group.start, group.stop))
        yield stretches, trail


def _smooth(
    runner: ForwardPass,
    stretch: TimeTile,
    trail: ForwardCache,
    weights: Floats,
    futures: Floats,
    counts: Floats,
    learn: bool,
) -> Floats:
    posterior = runner.rows.workspace.get("posterior", len(stretch.rows), runner.width)
    steps = stretch.columns, len(stretch.kept), stretch.pieces
    backward_recursion(runner.transitions, *steps, weights, futures, *trail.of(stretch)[:3], posterior, counts, learn)
    return posterior


def _refuse_impossible(stretch: TimeTile, trail: ForwardCache, was_possible: Array, pasts: Floats) -> None:
    for start, stop, row in stretch.pieces[(was_possible & (pasts[:, OWN] == -np.inf))[stretch.pieces[:, 2]]]:
        for step in np.flatnonzero(trail.of(stretch)[3][start:stop] == -np.inf)[:1]:
            was_possible[row] = False
            raise ObservationError(ZERO_LIKELIHOOD, int(stretch.rows[start + step]))


def learn_in_turn(
    runner: ForwardPass, starts: Integers, stops: Integers, pasts: Floats, futures: Floats, sums: Statistics
) -> None:
    """Add the E-step of each segment to `sums`, but for the starts and the likelihood."""
    k, weights, was_possible = runner.model.n_states, runner.weights_at(starts), pasts[:, OWN] > -np.inf
    trim = bool((futures[:, STATUS] == NOTHING).all())
    counts = np.zeros((runner.width, runner.width))
    for stretches, trail in _forward_groups(runner, starts, stops, pasts, futures, trim):
        if stretches and (futures[stretches[0].pieces[:, 2], STATUS] == IMPOSSIBLE).any():
            for stretch in stretches:  # If it is not here, the block that holds the step will say so.
                _refuse_impossible(stretch, trail, was_possible, pasts)
            continue
        for stretch in reversed(stretches):
            if stretch is not stretches[-1]:
                runner.load(stretch)
            posterior = _smooth(runner, stretch, trail, weights, futures, counts, True)
            if len(stretch.kept):
                components = runner.rows.workspace.get("components", k, stretch.tile.values.shape[1])
                to_columns(posterior, stretch.kept, components)
                add_row_sums(components, sums["occupancy"])
                runner.model.emission.accumulate(stretch.tile, components, sums["emission"])
    sums["transition"] += counts[:k, :k]


def _write_filtered(stretch: TimeTile, trail: ForwardCache, seen: Array, out: Floats) -> None:
    """`seen` says of each segment whether anything was observed before this stretch, and is updated."""
    copy_filtered(*trail.of(stretch)[:3], out)
    starts, stops, rows = stretch.pieces.T
    counted = np.concatenate([[0], np.cumsum(stretch.columns < len(stretch.kept))])
    out[counted[1:] == np.repeat(np.where(seen[rows], -1, counted[starts]), stops - starts)] = np.nan
    seen[rows] |= counted[stops] > counted[starts]


def _write_smoothed(
    runner: ForwardPass, stretch: TimeTile, trail: ForwardCache, futures: Floats, results: dict[str, Array]
) -> None:
    k, span, get = runner.model.n_states, stretch.span, runner.rows.workspace.get
    posterior = results["responsibility"][span] if "responsibility" in results else get("shares", len(stretch.rows), k)
    if "log_responsibility" in results:
        logs = get("posterior", len(stretch.rows), runner.width)
        steps = stretch.columns, len(stretch.kept), stretch.pieces
        backward_in_logs(runner.transitions, *steps, futures, *trail.of(stretch)[:2], logs)
        results["log_responsibility"][span] = logs[:, :k]
        np.exp(logs[:, :k], out=posterior)
    else:
        weights, unused = np.broadcast_to(1.0, len(futures)), np.zeros((runner.width, runner.width))
        copy_normalised(_smooth(runner, stretch, trail, weights, futures, unused, False), posterior)
    if "entropy" in results:
        results["entropy"][span] = scipy.special.entr(posterior).sum(axis=1)


def scores(
    runner: ForwardPass, segments: Segments, pasts: Floats, futures: Floats, outputs: Sequence[str]
) -> dict[str, Array]:
    """The result variables that this recursion gives. The messages are carried across in place."""
    n_rows, k = runner.rows.n_rows, runner.model.n_states
    results = {name: OUTPUTS[name].blank(n_rows, k) for name in outputs if OUTPUTS[name].per != "sequence"}
    seen, trim = pasts[:, SEEN] > 0, segments.all_end and {"filtered", FILTER_STATE}.isdisjoint(outputs)
    for stretches, trail in _forward_groups(runner, *segments.bounds, pasts, futures, trim):
        for stretch in stretches:
            if "log_density" in results:
                results["log_density"][stretch.span][stretch.kept] = trail.of(stretch)[3][stretch.kept]
            if "filtered" in results:
                _write_filtered(stretch, trail, seen, results["filtered"][stretch.span])
        for stretch in reversed(stretches):
            if "label" in results:
                steps = stretch.columns, len(stretch.kept), stretch.pieces
                backtrack(runner.transitions, *steps, futures, trail.of(stretch)[0], results["label"][stretch.span])
            if not results.keys().isdisjoint(SMOOTHED):
                _write_smoothed(runner, stretch, trail, futures, results)
    ended = pasts[segments.ending]
    for name in outputs:
        if name == FILTER_STATE:
            results[name] = ended.copy()
        elif OUTPUTS[name].per == "sequence":
            results[name] = np.where(ended[:, SEEN] > 0, ended[:, OWN] + ended[:, COMMON], np.nan)
    return results
