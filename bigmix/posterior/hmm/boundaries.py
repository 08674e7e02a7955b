"""An E-step that reads each block once, though its sequences run on into other blocks.

A block finds a burn-in at each edge that a sequence crosses, finishes all that lies between them, and
hands on the rows outside them, its *halos*. Two neighbours' halos make a boundary, which is finished when they meet.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from bigmix.emissions.base import Statistics, add
from bigmix.errors import ObservationError
from bigmix.kernels.memory import Array, Integers
from bigmix.posterior.hmm.burn_in import burn_in
from bigmix.posterior.hmm.e_step import e_step, likelihood_totals
from bigmix.posterior.hmm.forward import ForwardPass, Recursions
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.pieces import forward_with_cuts
from bigmix.posterior.hmm.segments import Segments, observed_stops, rows_between
from bigmix.posterior.rows import Rows

_FIRST_TAIL = 32
# A segment whose observations stop this long before the edge, and in its first half, is taken to end there.
_LONG_GAP = 128
# Halos are held until their neighbours are done, so they must be the smaller part of a block.
_MOST_IN_HALOS, _ALWAYS_HELD = 0.4, 4096


class Halo(NamedTuple):
    """The unfinished steps of the segments that cross one edge of a block."""

    rows: Rows
    lengths: Integers
    messages: list[Any]
    """For each model: the backward messages that follow a block's first steps, or the forward ones into its last."""
    begins: Array
    """Of last steps: which of them start their sequence."""
    is_over: Array
    """Of last steps: which sequences were taken to have ended. The next block must bear that out."""


@dataclass(frozen=True)
class PartialEStep:
    """Consecutive blocks, finished but for their two outer halos."""

    totals: list[Statistics]
    head: Halo
    tail: Halo


def _heads(
    runs: Sequence[ForwardPass], starts: Integers, limits: Integers
) -> tuple[Integers, Array, list[ForwardMessages]]:
    """The stops of burn-ins that serve every model, whether they converged, and each model's messages after them."""
    each = [burn_in(run, starts, limits) for run in runs]
    stops, messages = np.max([found.stops for found in each], axis=0), [found.forward for found in each]
    for run, found, forward in zip(runs, each, messages, strict=True):
        forward_with_cuts(run, found.stops, stops, forward)
        forward.sums[...] = 0.0
    return stops, np.all([found.is_valid_cut for found in each], axis=0), messages


def _tails(
    runs: Sequence[ForwardPass], limits: Integers, stops: Integers
) -> tuple[Integers, Array, list[BackwardMessages]]:
    """As `_heads`: the starts of the burn-ins, whether they converged, and each model's messages before them."""
    starts, is_valid_cut = stops.copy(), np.zeros(len(stops), bool)
    messages = [run.recursions.at_end(len(stops)) for run in runs]
    wanting, length = np.arange(len(stops)), _FIRST_TAIL
    while len(wanting):
        starts[wanting] = np.maximum(stops[wanting] - length, limits[wanting])
        each = [burn_in(run, starts[wanting], stops[wanting]) for run in runs]
        is_valid_cut[wanting] = np.all([found.is_valid_cut for found in each], axis=0)
        for backward, found in zip(messages, each, strict=True):
            backward[wanting] = found.backward
        wanting, length = wanting[~is_valid_cut[wanting] & (starts[wanting] > limits[wanting])], 2 * length
    return starts, is_valid_cut, messages


def _finish(
    run: ForwardPass,
    starts: Integers,
    stops: Integers,
    forward: ForwardMessages,
    backward: BackwardMessages,
    begins: Array,
) -> Statistics:
    return e_step(run, starts, stops, forward, backward, begins) | likelihood_totals(forward, run.weights_at(starts))


def partial_e_step(models: Sequence[Recursions], rows: Rows, segments: Segments) -> PartialEStep | None:
    """None if a sequence does not forget its start soon enough."""
    runs, (starts, stops) = [ForwardPass(recursions, rows) for recursions in models], segments.bounds
    begins, ends_here = segments.flags(segments.beginning), segments.flags(segments.ending)
    heads, tails, crossing = (np.flatnonzero(~each) for each in (begins, ends_here, begins & ends_here))
    forwards = [recursions.at_start(len(segments)) for recursions in models]
    backwards = [recursions.at_end(len(segments)) for recursions in models]

    ends = stops.copy()
    ends[crossing] = observed_stops(rows, starts[crossing], stops[crossing])
    is_over = ends_here | (stops - ends > np.maximum(ends - starts, _LONG_GAP))
    ends, going_on = np.where(is_over, ends, stops), np.flatnonzero(~is_over)

    firsts, lasts = starts.copy(), ends.copy()
    firsts[heads], is_cut, entering = _heads(runs, starts[heads], ends[heads])
    if not (is_cut | is_over[heads] & (firsts == ends)[heads]).all():
        return None
    lasts[going_on], is_cut, following = _tails(runs, firsts[going_on], ends[going_on])
    is_empty, in_halos = firsts == lasts, (firsts - starts).sum() + (ends - lasts).sum()
    if not (is_cut | begins[going_on]).all() or in_halos > max(_MOST_IN_HALOS * rows.n_rows, _ALWAYS_HELD):
        return None

    totals = []
    for run, forward, backward, after_heads, before_tails in zip(
        runs, forwards, backwards, entering, following, strict=True
    ):
        forward[heads], backward[going_on] = after_heads, before_tails
        totals.append(_finish(run, firsts, lasts, forward, backward, begins & ~is_empty))
        forward.sums[...] = 0.0

    def halo(which: Integers, first: Integers, stop: Integers, messages: list[Any]) -> Halo:
        taken, own = rows.take(rows_between(first[which], stop[which])), [each[which] for each in messages]
        return Halo(taken, (stop - first)[which], own, (begins & is_empty)[which], is_over[which])

    return PartialEStep(totals, halo(heads, starts, firsts, backwards), halo(tails, lasts, ends, forwards))


def _join(models: Sequence[Recursions], before: PartialEStep | None, after: PartialEStep | None) -> PartialEStep | None:
    if before is None or after is None or after.head.lengths[before.tail.is_over].any():
        return None
    tail, head = before.tail, after.head
    lengths = np.column_stack([tail.lengths, head.lengths])
    places = np.cumsum(lengths.T).reshape(2, -1).T
    rows = tail.rows.followed_by(head.rows).take(rows_between((places - lengths).ravel(), places.ravel()))
    stops = np.cumsum(lengths.sum(axis=1))
    starts = stops - lengths.sum(axis=1)
    try:
        boundary = [
            _finish(ForwardPass(recursions, rows), starts, stops, forward.copy(), backward.copy(), tail.begins)
            for recursions, forward, backward in zip(models, tail.messages, head.messages, strict=True)
        ]
    except ObservationError:  # Zero likelihood, at a place that only a pass over whole blocks can name.
        return None
    totals = [add(*each) for each in zip(before.totals, boundary, after.totals, strict=True)]
    return PartialEStep(totals, before.head, after.tail)


def joined(models: Sequence[Recursions], *parts: PartialEStep | None) -> PartialEStep | None:
    """Consecutive ones as one. None if a sequence that seemed to have ended goes on."""
    return reduce(lambda before, after: _join(models, before, after), parts)
