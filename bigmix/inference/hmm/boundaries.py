"""An E-step that reads each block once, though its sequences run on into other blocks.

A block finds a zone at each edge that a sequence crosses, finishes all that lies between them, and
hands on the rows of the edges. Two neighbours' edges make a seam, which is finished when they meet.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from bigmix.emissions.base import Statistics, add
from bigmix.errors import ObservationError
from bigmix.inference.hmm import e_step
from bigmix.inference.hmm.burn_in import BurnIn, burn_in
from bigmix.inference.hmm.forward import ForwardPass, Recursion, observed_stops, rows_between
from bigmix.inference.hmm.posteriors import Segments
from bigmix.inference.rows import Rows
from bigmix.kernels.hmm.steps import OWN
from bigmix.kernels.memory import Array, Floats, Integers

_FIRST_TAIL = 64
# A segment whose observations stop this long before the edge, and in its first half, is taken to end there.
_SILENCE = 128
# Edges are held until their neighbours are done, so they must be the smaller part of a block.
_MOST_IN_EDGES, _ALWAYS_HELD = 0.4, 4096


class Edge(NamedTuple):
    """The unfinished steps of the segments that cross one edge of a block."""

    rows: Rows
    lengths: Integers
    messages: list[Floats]
    """For each recursion: the futures that follow a block's first steps, or the pasts that enter its last."""
    begins: Array
    """Of last steps: which of them start their sequence."""
    is_over: Array
    """Of last steps: which sequences were taken to have ended. The next block must bear that out."""


@dataclass(frozen=True)
class Run:
    """Consecutive blocks, finished but for their two outer edges."""

    totals: list[Statistics]
    head: Edge
    tail: Edge


def _heads(runners: Sequence[ForwardPass], starts: Integers, limits: Integers) -> tuple[Integers, Array, list[Floats]]:
    """The stops of zones that serve every recursion, whether there are such, and each recursion's pasts."""
    each = [burn_in(runner, starts, limits) for runner in runners]
    stops = np.max([zones.stops for zones in each], axis=0)
    pasts = [zones.pasts for zones in each]
    for runner, zones, past in zip(runners, each, pasts, strict=True):
        e_step.sweep(runner, zones.stops, stops, past)
        past[:, OWN:] = 0.0
    return stops, np.all([zones.separate for zones in each], axis=0), pasts


def _tails(runners: Sequence[ForwardPass], limits: Integers, stops: Integers) -> tuple[Integers, Array, list[Floats]]:
    """As `_heads`: the starts of the zones, whether there are such, and each recursion's futures."""
    starts, separate = stops.copy(), np.zeros(len(stops), bool)
    futures = [runner.recursion.last_futures(len(stops)) for runner in runners]
    wanting, length = np.arange(len(stops)), _FIRST_TAIL
    while len(wanting):
        starts[wanting] = np.maximum(stops[wanting] - length, limits[wanting])
        each: list[BurnIn] = [burn_in(runner, starts[wanting], stops[wanting]) for runner in runners]
        separate[wanting] = np.all([zones.separate for zones in each], axis=0)
        for future, zones in zip(futures, each, strict=True):
            future[wanting] = zones.futures
        wanting, length = wanting[~separate[wanting] & (starts[wanting] > limits[wanting])], 2 * length
    return starts, separate, futures


def _finish(
    runner: ForwardPass, starts: Integers, stops: Integers, pasts: Floats, futures: Floats, begins: Array
) -> Statistics:
    weights, sums = runner.weights_at(starts), e_step.learn(runner, starts, stops, pasts, futures)
    return sums | e_step.of_ends(pasts, weights) | {"initial": e_step.of_starts(futures[begins], weights[begins])}


def open_run(recursions: Sequence[Recursion], rows: Rows, segments: Segments) -> Run | None:
    """One block as a run. None if a sequence does not forget its past soon enough."""
    runners, (starts, stops) = [ForwardPass(recursion, rows) for recursion in recursions], segments.bounds
    heads, tails = (np.delete(np.arange(len(segments)), each) for each in (segments.beginning, segments.ending))
    pasts = [recursion.first_pasts(len(segments)) for recursion in recursions]
    futures = [recursion.last_futures(len(segments)) for recursion in recursions]

    crossing, ends = np.union1d(heads, tails), stops.copy()
    ends[crossing] = observed_stops(rows, starts[crossing], stops[crossing])
    is_over = stops - ends > np.maximum(ends - starts, _SILENCE)
    is_over[segments.ending] = True
    ends, going_on = np.where(is_over, ends, stops), np.flatnonzero(~is_over)

    firsts, lasts = starts.copy(), ends.copy()
    firsts[heads], is_cut, entering = _heads(runners, starts[heads], ends[heads])
    if not (is_cut | is_over[heads] & (firsts == ends)[heads]).all():
        return None
    lasts[going_on], is_cut, following = _tails(runners, firsts[going_on], ends[going_on])
    begins, is_empty = np.zeros(len(segments), bool), firsts == lasts
    begins[segments.beginning] = True
    in_edges = (firsts - starts).sum() + (ends - lasts).sum()
    if not (is_cut | begins[going_on]).all() or in_edges > max(_MOST_IN_EDGES * rows.n_rows, _ALWAYS_HELD):
        return None

    totals = []
    for runner, past, future, after_heads, before_tails in zip(
        runners, pasts, futures, entering, following, strict=True
    ):
        past[heads], future[going_on] = after_heads, before_tails
        totals.append(_finish(runner, firsts, lasts, past, future, begins & ~is_empty))
        past[:, OWN:] = 0.0

    def edge(which: Integers, first: Integers, stop: Integers, messages: list[Floats]) -> Edge:
        taken, own = rows.take(rows_between(first[which], stop[which])), [each[which] for each in messages]
        return Edge(taken, (stop - first)[which], own, (begins & is_empty)[which], is_over[which])

    return Run(totals, edge(heads, starts, firsts, futures), edge(tails, lasts, ends, pasts))


def _stitch(recursions: Sequence[Recursion], before: Run | None, after: Run | None) -> Run | None:
    if before is None or after is None or after.head.lengths[before.tail.is_over].any():
        return None
    tail, head = before.tail, after.head
    lengths = np.column_stack([tail.lengths, head.lengths])
    places = np.cumsum(lengths.T).reshape(2, -1).T
    rows = tail.rows.followed_by(head.rows).take(rows_between((places - lengths).ravel(), places.ravel()))
    stops = np.cumsum(lengths.sum(axis=1))
    starts = stops - lengths.sum(axis=1)
    try:
        seam = [
            _finish(ForwardPass(recursion, rows), starts, stops, pasts.copy(), futures.copy(), tail.begins)
            for recursion, pasts, futures in zip(recursions, tail.messages, head.messages, strict=True)
        ]
    except ObservationError:  # Zero likelihood, at a place that only a pass over whole blocks can name.
        return None
    return Run([add(*each) for each in zip(before.totals, seam, after.totals, strict=True)], before.head, after.tail)


def joined(recursions: Sequence[Recursion], *runs: Run | None) -> Run | None:
    """Consecutive runs as one. None if a sequence that seemed to have ended goes on."""
    return reduce(lambda before, after: _stitch(recursions, before, after), runs)
