"""An E-step that reads each block once, though its sequences run on into other blocks.

A block finds a burn-in at each edge that a sequence crosses, and finishes the *interior* between them. It hands on the
rows outside that, its *halos*. Two neighbours' halos make a boundary, which is finished when they meet.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigmix.emissions.base import Statistics, add
from bigmix.errors import ObservationError
from bigmix.kernels.memory import Array, Integers
from bigmix.posterior.hmm.burn_in import burn_in
from bigmix.posterior.hmm.e_step import Stretches, e_step, likelihood_totals
from bigmix.posterior.hmm.forward import ForwardPass, Recursions
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.pieces import forward_with_cuts
from bigmix.posterior.hmm.segments import Segments, observed_stops, rows_between
from bigmix.posterior.rows import Rows

_FIRST_TAIL = 32
# A segment whose observations stop this long before the edge, and in its first half, is taken to end there.
_LONG_GAP = 128
# Halos are held until their neighbours are done, so they must be the smaller part of a block, or few rows.
_MOST_IN_HALOS = 0.4
_ROWS_ALWAYS_HELD = 4096


class Head(NamedTuple):
    """The halo at a block's start: the first steps of the segments that come from an earlier block."""

    rows: Rows
    lengths: Integers
    backward: list[BackwardMessages]
    """For each model, the messages that follow those steps."""


class Tail(NamedTuple):
    """The halo at a block's end: the last steps of the segments that go on in a later block."""

    rows: Rows
    lengths: Integers
    forward: list[ForwardMessages]
    """For each model, the messages that enter those steps."""
    begins: Array
    """Which of them start their sequence."""
    is_over: Array
    """Which sequences were taken to have ended. The next block must bear that out."""


@dataclass(frozen=True)
class PartialEStep:
    """Consecutive blocks, finished but for their two outer halos."""

    totals: list[Statistics]
    head: Head
    tail: Tail


class _HeadCuts(NamedTuple):
    """Burn-ins at the starts of segments, long enough for every model."""

    stops: Integers
    is_valid: Array
    forward: list[ForwardMessages]


class _TailCuts(NamedTuple):
    """Burn-ins at the ends of segments, long enough for every model."""

    starts: Integers
    is_valid: Array
    backward: list[BackwardMessages]


def _cut_heads(runs: Sequence[ForwardPass], starts: Integers, limits: Integers) -> _HeadCuts:
    """Run a burn-in from each start, no further than its limit, until every model has forgotten its state of entry."""
    of_models = [burn_in(run, starts, limits) for run in runs]
    stops = np.max([burn_ins.stops for burn_ins in of_models], axis=0)
    is_valid = np.all([burn_ins.is_valid_cut for burn_ins in of_models], axis=0)

    # A model that forgets sooner runs on to where the slowest has.
    messages = []
    for run, burn_ins in zip(runs, of_models, strict=True):
        forward = burn_ins.forward
        forward_with_cuts(run, burn_ins.stops, stops, forward)
        forward.sums[...] = 0.0
        messages.append(forward)
    return _HeadCuts(stops, is_valid, messages)


def _cut_tails(runs: Sequence[ForwardPass], limits: Integers, stops: Integers) -> _TailCuts:
    """Start ever earlier, back to the `limits`, until a burn-in converges by the stop."""
    starts = stops.copy()
    is_valid = np.zeros(len(stops), bool)
    messages = [run.recursions.at_end(len(stops)) for run in runs]
    searching = np.arange(len(stops))
    length = _FIRST_TAIL
    while len(searching):
        starts[searching] = np.maximum(stops[searching] - length, limits[searching])
        of_models = [burn_in(run, starts[searching], stops[searching]) for run in runs]
        is_valid[searching] = np.all([burn_ins.is_valid_cut for burn_ins in of_models], axis=0)
        for backward, burn_ins in zip(messages, of_models, strict=True):
            backward[searching] = burn_ins.backward
        searching = searching[~is_valid[searching] & (starts[searching] > limits[searching])]
        length *= 2
    return _TailCuts(starts, is_valid, messages)


def _finish(run: ForwardPass, stretches: Stretches, begins: Array) -> Statistics:
    statistics = e_step(run, stretches, begins)
    return statistics | likelihood_totals(stretches.forward, run.weights_at(stretches.starts))


def _apparent_ends(rows: Rows, segments: Segments) -> tuple[Integers, Array]:
    """Where each segment's work stops, and whether its sequence is over there, or seems to be.

    A long gap has no burn-in, and is most often the end of a sequence in a grid, or a cell with no data at all.
    """
    starts, stops = segments.bounds
    crossing = np.flatnonzero(~(segments.begins & segments.ends))
    last_observed = stops.copy()
    last_observed[crossing] = observed_stops(rows, starts[crossing], stops[crossing])
    has_long_gap = stops - last_observed > np.maximum(last_observed - starts, _LONG_GAP)
    is_over = segments.ends | has_long_gap
    return np.where(is_over, last_observed, stops), is_over


def partial_e_step(models: Sequence[Recursions], rows: Rows, segments: Segments) -> PartialEStep | None:
    """Finish a block's interior. It gives None if a sequence does not forget its start soon enough."""
    runs = [ForwardPass(recursions, rows) for recursions in models]
    starts = segments.bounds[0]
    stops, is_over = _apparent_ends(rows, segments)
    begins = segments.begins
    entering = np.flatnonzero(~begins)
    leaving = np.flatnonzero(~segments.ends)
    going_on = np.flatnonzero(~is_over)

    # A halo needs no burn-in if it holds all that is left of its sequence, or all that there has been.
    heads = _cut_heads(runs, starts[entering], stops[entering])
    holds_the_end = is_over[entering] & (heads.stops == stops[entering])
    if not (heads.is_valid | holds_the_end).all():
        return None
    inner_starts = starts.copy()
    inner_starts[entering] = heads.stops

    tails = _cut_tails(runs, inner_starts[going_on], stops[going_on])
    if not (tails.is_valid | begins[going_on]).all():
        return None
    inner_stops = stops.copy()
    inner_stops[going_on] = tails.starts

    n_in_halos = (inner_starts - starts).sum() + (stops - inner_stops).sum()
    if n_in_halos > max(_MOST_IN_HALOS * rows.n_rows, _ROWS_ALWAYS_HELD):
        return None

    begins_in_tail = begins & (inner_starts == inner_stops)
    totals = []
    after_heads = []
    before_tails = []
    for run, from_heads, from_tails in zip(runs, heads.forward, tails.backward, strict=True):
        forward = run.recursions.at_start(len(segments))
        forward[entering] = from_heads
        backward = run.recursions.at_end(len(segments))
        backward[going_on] = from_tails
        # A tail's beta is of the step before it, and these have none.
        backward[begins_in_tail] = run.recursions.at_end(1)

        interior = Stretches(inner_starts, inner_stops, forward, backward)
        totals.append(_finish(run, interior, begins & ~begins_in_tail))
        forward.sums[...] = 0.0
        after_heads.append(backward[entering])
        before_tails.append(forward[leaving])

    head_rows = rows.take(rows_between(starts[entering], inner_starts[entering]))
    tail_rows = rows.take(rows_between(inner_stops[leaving], stops[leaving]))
    head = Head(head_rows, (inner_starts - starts)[entering], after_heads)
    tail = Tail(tail_rows, (stops - inner_stops)[leaving], before_tails, begins_in_tail[leaving], is_over[leaving])
    return PartialEStep(totals, head, tail)


def _boundary_rows(tail: Tail, head: Head) -> Rows:
    """The rows of two halos, with each sequence's tail followed by its head."""
    tail_stops = np.cumsum(tail.lengths)
    head_stops = tail.rows.n_rows + np.cumsum(head.lengths)
    stops = np.column_stack([tail_stops, head_stops]).ravel()
    lengths = np.column_stack([tail.lengths, head.lengths]).ravel()
    return tail.rows.followed_by(head.rows).take(rows_between(stops - lengths, stops))


def _join(models: Sequence[Recursions], before: PartialEStep | None, after: PartialEStep | None) -> PartialEStep | None:
    """Finish the boundary between two neighbours, and add up their totals. It gives None if that cannot be done."""
    if before is None or after is None:
        return None
    tail = before.tail
    head = after.head
    if head.lengths[tail.is_over].any():
        return None

    rows = _boundary_rows(tail, head)
    lengths = tail.lengths + head.lengths
    stops = np.cumsum(lengths)
    totals = []
    for i, recursions in enumerate(models):
        boundary = Stretches(stops - lengths, stops, tail.forward[i].copy(), head.backward[i].copy())
        try:
            of_boundary = _finish(ForwardPass(recursions, rows), boundary, tail.begins)
        except ObservationError:  # Zero likelihood, at a place that only a pass over whole blocks can name.
            return None
        totals.append(add(before.totals[i], of_boundary, after.totals[i]))
    return PartialEStep(totals, before.head, after.tail)


def joined(models: Sequence[Recursions], *parts: PartialEStep | None) -> PartialEStep | None:
    """Join consecutive parts into one. It gives None if any is None, or if a sequence that seemed over goes on."""
    whole = parts[0]
    for part in parts[1:]:
        whole = _join(models, whole, part)
    return whole
