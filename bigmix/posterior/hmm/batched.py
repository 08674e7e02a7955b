"""Many segments of a block, run side by side. It is the faster way wherever they fill the lanes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bigmix.emissions.base import Statistics, Tile
from bigmix.kernels.hmm.batched_backward import batched_backward
from bigmix.kernels.hmm.batched_forward import batched_forward
from bigmix.kernels.hmm.batched_viterbi import batched_viterbi
from bigmix.kernels.hmm.batches import Batches, BatchTables, Columns, by_row, collect, interleave, spread
from bigmix.kernels.memory import Floats, Integers, padded
from bigmix.kernels.simd import LANES, TILE_STEP
from bigmix.posterior.hmm.emitted import add_emission_sums, room_for_posteriors, state_log_densities
from bigmix.posterior.hmm.forward import NO_OUTPUTS, ForwardPass, StepOutputs
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages

# With more states, one sequence fills the lanes by itself.
_MOST_STATES = 32
_TILE_BYTES = 2_400_000
_LARGEST_TILE_BYTES = 16_000_000
_LEAST_SHARE_OF_LANES = 0.4
# Fewer steps than this do not repay the sorting.
_FEWEST_STEPS = 1000


def _step_bytes(run: ForwardPass) -> int:
    """What one step of a batch takes in a tile and its tables."""
    return 8 * LANES * (run.rows.n_features + 3 * run.model.n_states + 2)


def can_batch(n_states: int, method: str | None) -> bool:
    """Whether segments of a constant chain can run side by side."""
    return method != "log" and n_states <= _MOST_STATES


def is_batched(run: ForwardPass) -> bool:
    """Whether this run's segments can run side by side. The lanes must share their transition matrix."""
    return can_batch(run.model.n_states, run.recursions.method) and run.recursions.constant_moves is not None


def most_steps(run: ForwardPass) -> int:
    """The length of the longest segment that can run beside others."""
    return _LARGEST_TILE_BYTES // _step_bytes(run) if is_batched(run) else 0


def worth_batching(run: ForwardPass, lengths: Integers) -> Integers:
    """The segments to run side by side, longest first: all that are not empty, but for the few that are far longer."""
    if len(lengths) < 2 or lengths.sum() < _FEWEST_STEPS:
        return np.empty(0, np.int64)
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    sorted_lengths = lengths[order]

    # A batch takes as long as the segment that leads it, and holds that one and the next few.
    steps_before = np.cumsum(np.concatenate([[0], sorted_lengths, np.zeros(LANES - 1, np.int64)]))
    steps_in_batch = steps_before[LANES:] - steps_before[:-LANES]
    fills_lanes = steps_in_batch >= _LEAST_SHARE_OF_LANES * LANES * sorted_lengths
    can_lead = fills_lanes & (sorted_lengths <= most_steps(run))
    # The first segment that can lead a batch is taken, with all that are shorter.
    return order[np.logical_or.accumulate(can_lead)]


class _BatchTile(NamedTuple):
    """The batches of one tile, with their observations and room for their tables."""

    batches: Batches
    observations: Tile
    kept: Integers | None
    """The columns that are observed, unless all are."""
    columns: Columns
    tables: BatchTables


class BatchedPass:
    """The `members` among some segments, in batches. Messages and weights have a row for every segment."""

    def __init__(self, run: ForwardPass, starts: Integers, stops: Integers, members: Integers) -> None:
        self._run = run
        self._moves = run.recursions.constant_moves
        self._starts = np.ascontiguousarray(starts)

        # The spare lanes of the last batch repeat a segment, for no steps.
        self._members = np.full((padded(len(members), LANES) // LANES, LANES), members[-1])
        self._members.flat[: len(members)] = members
        self._lengths = (stops - starts)[self._members].astype(np.float64)
        self._lengths.flat[len(members) :] = 0.0

        self._n_states = run.model.n_states
        # The kernels take four states at a time.
        self._n_padded_states = padded(self._n_states, 4)

    def _tiles(self) -> Iterator[_BatchTile]:
        """Load as many batches at a time as fill a tile. Each tile is valid until the next."""
        edges = np.cumsum(np.append(0, self._lengths[:, 0].astype(np.int64)))
        tile_steps = _TILE_BYTES // _step_bytes(self._run)
        first = 0
        while first < len(self._members):
            stop = max(first + 1, int(edges.searchsorted(edges[first] + tile_steps, "right")) - 1)
            tile_edges = edges[first : stop + 1] - edges[first]
            yield self._load(Batches(tile_edges, self._members[first:stop], self._lengths[first:stop]))
            first = stop

    def _load(self, batches: Batches) -> _BatchTile:
        run = self._run
        workspace = run.rows.workspace
        n_columns = padded(int(batches.edges[-1]) * LANES, TILE_STEP)
        # An odd multiple puts the same column of successive states into different cache sets.
        rows = np.empty((n_columns // TILE_STEP | 1) * TILE_STEP, np.int64)
        is_observed = workspace.get("is_observed", 1, len(rows))
        interleave(batches, self._starts, rows, is_observed)

        observations, kept = run.rows.tile(rows, run.model.emission)
        log_densities = state_log_densities(run.model, observations, workspace)
        if kept is not None:
            of_kept = log_densities
            log_densities = workspace.get("all_columns", self._n_states, len(rows))
            spread(of_kept, kept, log_densities, is_observed)
        return _BatchTile(batches, observations, kept, Columns(log_densities, is_observed, rows), self._tables(batches))

    def _tables(self, batches: Batches) -> BatchTables:
        """Make room for the forward recursion's tables. They are empty if Viterbi runs alone, since it needs none."""
        get = self._run.rows.workspace.get
        n_batches = len(batches.members)
        n_rows = int(batches.edges[-1]) + n_batches if self._run.recursions.method else 0
        filtered = get("first", n_rows, self._n_padded_states * LANES)
        moved = get("second", n_rows, self._n_padded_states * LANES)
        if self._n_states < self._n_padded_states:
            filtered[:, self._n_states * LANES :] = 0.0
        return BatchTables(filtered, moved, np.empty(n_batches, np.bool_), get("is_predicted", n_batches, LANES))

    def _empty_counts(self) -> Floats:
        """Transition counts with a vector for each pair of states, since each lane sums its own."""
        return np.zeros((self._n_padded_states, self._n_padded_states * LANES))

    def _forward(self, tile: _BatchTile, forward: ForwardMessages, out: StepOutputs) -> None:
        recursions = self._run.recursions
        messages = forward.flat.reshape(len(forward), -1, forward.values.shape[-1])
        n_copies = messages.shape[1] // len(recursions)
        if recursions.method:
            batched_forward(self._moves, tile.columns, tile.batches, messages, n_copies, tile.tables, out.log_density)
        if recursions.has_viterbi:
            batched_viterbi(self._moves, tile.columns, tile.batches, messages, n_copies, out.pointers)

    def _backward(self, tile: _BatchTile, weights: Floats, backward: BackwardMessages, counts: Floats) -> Floats:
        """Give the weighted posteriors (states, columns), which take the place of the log-densities."""
        posteriors, is_observed, _ = tile.columns
        batched_backward(
            self._moves, is_observed, tile.batches, weights, backward.flat, tile.tables, posteriors, counts
        )
        return posteriors

    def forward_segments(self, forward: ForwardMessages, out: StepOutputs) -> None:
        """Carry messages or transfer matrices across the segments."""
        for tile in self._tiles():
            self._forward(tile, forward, out)

    def posteriors(self, forward: ForwardMessages, out: StepOutputs, responsibility: Floats) -> None:
        """Fill in the `responsibility` (rows, states) of whole sequences.

        It means nothing after a sequence's last observed step, or if its likelihood is zero.
        """
        backward = BackwardMessages.at_end(self._n_states, (len(forward), 1))
        weights = np.ones(len(forward))
        counts = self._empty_counts()
        for tile in self._tiles():
            self._forward(tile, forward, out)
            _, is_live, rows = tile.columns
            if tile.kept is not None:
                # Missing steps have a posterior too, so every step counts as observed from here on.
                interleave(tile.batches, self._starts, rows, is_live)
            by_row(self._backward(tile, weights, backward, counts), rows, is_live, responsibility)

    def e_step(self, forward: ForwardMessages, backward: BackwardMessages, weights: Floats, totals: Statistics) -> None:
        """Add the segments' statistics to `totals`. They mean nothing if one turns out to have zero likelihood."""
        model = self._run.model
        counts = self._empty_counts()
        for tile in self._tiles():
            self._forward(tile, forward, NO_OUTPUTS)
            posteriors = self._backward(tile, weights, backward, counts)
            if tile.kept is not None:
                of_all_columns = posteriors
                posteriors = room_for_posteriors(model, tile.observations, self._run.rows.workspace)
                collect(of_all_columns, tile.kept, posteriors)
            add_emission_sums(model, tile.observations, posteriors, totals)
        by_lane = counts.reshape(self._n_padded_states, self._n_padded_states, LANES)
        model.latent.add_transition_counts(by_lane.sum(axis=2), totals)


def forward_segments(
    run: ForwardPass,
    starts: Integers,
    stops: Integers,
    forward: ForwardMessages,
    trim: bool = False,
    out: StepOutputs = NO_OUTPUTS,
) -> None:
    """Carry messages or transfer matrices across segments, each by the faster way."""
    is_left = stops > starts
    members = worth_batching(run, stops - starts)
    if len(members):
        BatchedPass(run, starts, stops, members).forward_segments(forward, out)
        is_left[members] = False

    rest = np.flatnonzero(is_left)
    if len(rest):
        messages = forward[rest]
        run.forward_segments(starts[rest], stops[rest], messages, trim, out)
        forward[rest] = messages
