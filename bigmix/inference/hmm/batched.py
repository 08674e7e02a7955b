"""Many segments of a block, run side by side. It is the faster way wherever they fill the lanes."""

from collections.abc import Iterator

import numpy as np

from bigmix.emissions.base import Statistics, Tile
from bigmix.inference.hmm.forward import ForwardPass, look_ahead
from bigmix.kernels.hmm.batched_backward import batched_backward
from bigmix.kernels.hmm.batched_forward import Batches, batched_forward, collect, interleave, spread
from bigmix.kernels.hmm.steps import AHEAD, STATUS
from bigmix.kernels.memory import Floats, Integers, padded
from bigmix.kernels.simd import LANES, TILE_STEP
from bigmix.kernels.tiles import add_row_sums

# With more states, one sequence fills the lanes by itself.
_MOST_STATES = 32
_TILE_BYTES, _LARGEST_TILE_BYTES = 2_400_000, 16_000_000
_LEAST_SHARE_OF_LANES = 0.4
# Fewer steps than this do not repay the sorting.
_FEWEST_STEPS = 1000


def _step_bytes(runner: ForwardPass) -> int:
    return 8 * LANES * (runner.rows.n_features + 3 * runner.model.n_states + 2)


def most_steps(runner: ForwardPass) -> int:
    """Of a segment that can run beside others."""
    is_suited = runner.recursion.method == "scaled" and runner.model.n_states <= _MOST_STATES
    return _LARGEST_TILE_BYTES // _step_bytes(runner) * is_suited


def chosen(runner: ForwardPass, lengths: Integers) -> Integers:
    """The segments to run side by side, longest first: all that are not empty, but for the few that are far longer."""
    if len(lengths) < 2 or lengths.sum() < _FEWEST_STEPS:
        return np.empty(0, np.int64)
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    sums = np.cumsum(np.concatenate([[0], lengths[order], np.zeros(LANES - 1, np.int64)]))
    can_lead = sums[LANES:] - sums[:-LANES] >= _LEAST_SHARE_OF_LANES * LANES * lengths[order]
    return order[np.logical_or.accumulate(can_lead & (lengths[order] <= most_steps(runner)))]


class BatchedPass:
    """The `members` among some segments. Messages and weights have a row for every segment."""

    def __init__(self, runner: ForwardPass, starts: Integers, stops: Integers, members: Integers) -> None:
        self._runner, self._starts, self._get = runner, np.ascontiguousarray(starts), runner.rows.workspace.get
        self._members = np.full((padded(len(members), LANES) // LANES, LANES), members[-1])
        self._members.flat[: len(members)] = members
        self._lengths = (stops - starts)[self._members].astype(np.float64)
        self._lengths.flat[len(members) :] = 0.0
        self._emission, self._n_states = runner.model.emission, runner.model.n_states
        self._width = padded(self._n_states, 4) * LANES

    def _batches(self) -> Iterator[Batches]:
        """As many at a time as fill a tile."""
        edges = np.cumsum(np.append(0, self._lengths[:, 0].astype(np.int64)))
        first, room = 0, _TILE_BYTES // _step_bytes(self._runner)
        while first < len(self._members):
            last = max(first + 1, int(edges.searchsorted(edges[first] + room, "right")) - 1)
            yield Batches(edges[first : last + 1] - edges[first], self._members[first:last], self._lengths[first:last])
            first = last

    def _load(self, batches: Batches) -> tuple[Tile, Integers | None, Floats, Floats]:
        """The observed columns and their positions; then, for all columns, log-densities and which are seen."""
        emission, k = self._emission, self._n_states
        # An odd multiple puts the same column of successive states into different cache sets.
        rows = np.empty((padded(int(batches.edges[-1]) * LANES, TILE_STEP) // TILE_STEP | 1) * TILE_STEP, np.int64)
        seen = self._get("seen", 1, len(rows))
        interleave(batches, self._starts, rows, seen)
        tile, kept = self._runner.rows.tile(rows, emission)
        components = self._get("components", k, tile.values.shape[1])
        if len(tile.rows):
            emission.log_density(tile, components)
        if kept is None:
            return tile, kept, components, seen
        columns = self._get("all_columns", k, len(rows))
        spread(components, kept, columns, seen)
        return tile, kept, columns, seen

    def _trail(self, batches: Batches) -> tuple[Floats, Floats, np.ndarray]:
        n_steps = int(batches.edges[-1])
        filtered, moved = self._get("first", n_steps, self._width), self._get("second", n_steps, self._width)
        if self._n_states % 4:
            filtered[:, self._n_states * LANES :] = 0.0
        return filtered, moved, np.empty(len(batches.members), np.bool_)

    def sweep(self, pasts: Floats) -> None:
        """`pasts` is (segments, copies, past)."""
        for batches in self._batches():
            _, _, columns, seen = self._load(batches)
            batched_forward(self._runner.transitions, columns, seen, batches, pasts, *self._trail(batches))

    def learn(self, pasts: Floats, futures: Floats, weights: Floats, sums: Statistics) -> None:
        """Add the E-step to `sums`. They mean nothing if a segment turns out to have zero likelihood."""
        transitions, emission, k = self._runner.transitions, self._emission, self._n_states
        counts, one_copy = np.zeros((self._width // LANES, self._width)), pasts.reshape(len(pasts), 1, -1)
        looks_ahead = (futures[:, STATUS] == AHEAD).any()
        for batches in self._batches():
            (tile, kept, columns, seen), trail = self._load(batches), self._trail(batches)
            batched_forward(transitions, columns, seen, batches, one_copy, *trail)
            if looks_ahead:
                look_ahead(pasts, futures, batches.members.reshape(-1))
            batched_backward(transitions, seen, batches, weights, futures, *trail, columns, counts)
            if kept is not None:
                columns, all_columns = self._get("components", k, tile.values.shape[1]), columns
                collect(all_columns, kept, columns)
            if len(tile.rows):
                add_row_sums(columns, sums["occupancy"])
                emission.accumulate(tile, columns, sums["emission"])
        sums["transition"] += counts[:k].reshape(k, -1, LANES)[:, :k].sum(axis=2)
