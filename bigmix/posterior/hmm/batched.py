"""Many segments of a block, run side by side. It is the faster way wherever they fill the lanes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bigmix.emissions.base import Statistics, Tile
from bigmix.kernels.hmm.batched_backward import batched_backward
from bigmix.kernels.hmm.batched_forward import batched_forward
from bigmix.kernels.hmm.batched_viterbi import batched_viterbi
from bigmix.kernels.hmm.batches import Batches, by_row, collect, interleave, spread
from bigmix.kernels.memory import Array, Floats, Integers, padded
from bigmix.kernels.simd import LANES, TILE_STEP
from bigmix.kernels.tiles import add_row_sums
from bigmix.posterior.hmm.forward import NO_OUTPUTS, ForwardPass, StepOutputs
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages

# With more states, one sequence fills the lanes by itself.
_MOST_STATES = 32
_TILE_BYTES, _LARGEST_TILE_BYTES = 2_400_000, 16_000_000
_LEAST_SHARE_OF_LANES = 0.4
# Fewer steps than this do not repay the sorting.
_FEWEST_STEPS = 1000


def _step_bytes(run: ForwardPass) -> int:
    return 8 * LANES * (run.rows.n_features + 3 * run.model.n_states + 2)


def can_batch(n_states: int, method: str | None, is_varying: bool) -> bool:
    return method != "log" and n_states <= _MOST_STATES and not is_varying


def is_batched(run: ForwardPass) -> bool:
    return can_batch(run.model.n_states, run.recursions.method, run.model.latent.is_varying)


def most_steps(run: ForwardPass) -> int:
    """Of a segment that can run beside others."""
    return _LARGEST_TILE_BYTES // _step_bytes(run) * is_batched(run)


def worth_batching(run: ForwardPass, lengths: Integers) -> Integers:
    """The segments to run side by side, longest first: all that are not empty, but for the few that are far longer."""
    if len(lengths) < 2 or lengths.sum() < _FEWEST_STEPS:
        return np.empty(0, np.int64)
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    sums = np.cumsum(np.concatenate([[0], lengths[order], np.zeros(LANES - 1, np.int64)]))
    can_lead = sums[LANES:] - sums[:-LANES] >= _LEAST_SHARE_OF_LANES * LANES * lengths[order]
    return order[np.logical_or.accumulate(can_lead & (lengths[order] <= most_steps(run)))]


class _Columns(NamedTuple):
    observations: Tile
    kept: Integers | None
    """The columns that are observed, unless all are."""
    log_densities: Floats
    seen: Floats
    rows: Integers


class BatchedPass:
    """The `members` among some segments. Messages and weights have a row for every segment."""

    def __init__(self, run: ForwardPass, starts: Integers, stops: Integers, members: Integers) -> None:
        self._run, self._starts, self._get = run, np.ascontiguousarray(starts), run.rows.workspace.get
        self._members = np.full((padded(len(members), LANES) // LANES, LANES), members[-1])
        self._members.flat[: len(members)] = members
        self._lengths = (stops - starts)[self._members].astype(np.float64)
        self._lengths.flat[len(members) :] = 0.0
        self._emission, self._n_states = run.model.emission, run.model.n_states
        self._width = padded(self._n_states, 4) * LANES

    def _batches(self) -> Iterator[Batches]:
        """As many at a time as fill a tile."""
        edges = np.cumsum(np.append(0, self._lengths[:, 0].astype(np.int64)))
        first, room = 0, _TILE_BYTES // _step_bytes(self._run)
        while first < len(self._members):
            last = max(first + 1, int(edges.searchsorted(edges[first] + room, "right")) - 1)
            yield Batches(edges[first : last + 1] - edges[first], self._members[first:last], self._lengths[first:last])
            first = last

    def _load(self, batches: Batches) -> _Columns:
        emission, k = self._emission, self._n_states
        # An odd multiple puts the same column of successive states into different cache sets.
        rows = np.empty((padded(int(batches.edges[-1]) * LANES, TILE_STEP) // TILE_STEP | 1) * TILE_STEP, np.int64)
        seen = self._get("seen", 1, len(rows))
        interleave(batches, self._starts, rows, seen)
        tile, kept = self._run.rows.tile(rows, emission)
        components = self._get("components", k, tile.values.shape[1])
        if len(tile.rows):
            emission.log_density(tile, components)
        if kept is None:
            return _Columns(tile, kept, components, seen, rows)
        columns = self._get("all_columns", k, len(rows))
        spread(components, kept, columns, seen)
        return _Columns(tile, kept, columns, seen, rows)

    def _cache(self, batches: Batches) -> tuple[Floats, Floats, Array]:
        n_steps = int(batches.edges[-1])
        filtered, moved = self._get("first", n_steps, self._width), self._get("second", n_steps, self._width)
        if self._n_states % 4:
            filtered[:, self._n_states * LANES :] = 0.0
        return filtered, moved, np.empty(len(batches.members), np.bool_)

    def forward_segments(self, forward: ForwardMessages, out: StepOutputs) -> None:
        recursions, transitions = self._run.recursions, self._run.transitions
        messages = forward.flat.reshape(len(forward), -1, self._n_states + 3)
        for batches in self._batches():
            given = transitions, *self._load(batches)[2:], batches, messages, messages.shape[1] // len(recursions)
            if recursions.method:
                batched_forward(*given, *self._cache(batches), out.log_density)
            if recursions.has_viterbi:
                batched_viterbi(*given, out.pointers)

    def posteriors(self, forward: ForwardMessages, out: StepOutputs, responsibility: Floats) -> None:
        """Of whole sequences. It means nothing after a sequence's last observed step, or if its likelihood is zero."""
        run, k, n = self._run, self._n_states, len(forward)
        counts, backward = np.zeros((self._width // LANES, self._width)), np.zeros((n, k + 1))
        weights = np.ones(n)
        for batches in self._batches():
            (_, kept, columns, seen, rows), cache = self._load(batches), self._cache(batches)
            given = run.transitions, columns, seen, rows, batches, forward.values, 1
            batched_forward(*given, *cache, out.log_density)
            if run.recursions.has_viterbi:
                batched_viterbi(*given, out.pointers)
            if kept is not None:  # Missing steps have a posterior too.
                interleave(batches, self._starts, rows, seen)
            batched_backward(run.transitions, seen, batches, weights, backward, *cache, columns, counts)
            by_row(columns, rows, seen, responsibility)

    def e_step(self, forward: ForwardMessages, backward: BackwardMessages, weights: Floats, sums: Statistics) -> None:
        """Add to `sums`. They mean nothing if a segment turns out to have zero likelihood."""
        transitions, emission, k = self._run.transitions, self._emission, self._n_states
        counts, nothing = np.zeros((self._width // LANES, self._width)), NO_OUTPUTS.log_density
        for batches in self._batches():
            (tile, kept, columns, seen, rows), cache = self._load(batches), self._cache(batches)
            batched_forward(transitions, columns, seen, rows, batches, forward.values, 1, *cache, nothing)
            batched_backward(transitions, seen, batches, weights, backward.flat, *cache, columns, counts)
            if kept is not None:
                columns, all_columns = self._get("components", k, tile.values.shape[1]), columns
                collect(all_columns, kept, columns)
            if len(tile.rows):
                add_row_sums(columns, sums["occupancy"])
                emission.accumulate(tile, columns, sums["emission"])
        sums["transition"] += counts[:k].reshape(k, -1, LANES)[:, :k].sum(axis=2)


def forward_segments(
    run: ForwardPass,
    starts: Integers,
    stops: Integers,
    forward: ForwardMessages,
    trim: bool = False,
    out: StepOutputs = NO_OUTPUTS,
) -> None:
    """Carry messages or transfer matrices across segments, each by the faster way."""
    members = worth_batching(run, stops - starts)
    if len(members):
        BatchedPass(run, starts, stops, members).forward_segments(forward, out)
        stops = stops.copy()
        stops[members] = starts[members]
    if len(rest := np.flatnonzero(stops > starts)):
        own = forward[rest]
        run.forward_segments(starts[rest], stops[rest], own, trim, out)
        forward[rest] = own
