"""The forward and Viterbi recursions over a block's rows, one segment at a time and tile by tile."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigmix.errors import BigmixError
from bigmix.kernels.hmm.steps import to_steps
from bigmix.kernels.hmm.viterbi import find_pointers
from bigmix.kernels.memory import Array, Floats, Integers, padded
from bigmix.kernels.simd import LANES, MAX_LANES, TILE_STEP
from bigmix.models.hmm import HMM
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.segments import rows_between
from bigmix.posterior.hmm.tiles import ForwardCache, TimeTile
from bigmix.posterior.hmm.transitions import Constant, Varying
from bigmix.posterior.rows import Rows

_TILE_BYTES = 3_000_000
_MIN_TILE_STEPS = 2048
# Of a tile whose steps each have their own matrix.
_MATRIX_ENTRIES = 2**17


def require_method(method: str) -> None:
    if method not in ("scaled", "log"):
        raise BigmixError(f"method must be 'scaled' or 'log', not {method!r}.")


def is_mixing(model: HMM) -> bool:
    """Whether every state can follow every other within a few steps."""
    return bool((np.linalg.matrix_power(model.transition, 4) > 0).all())


def cache_bytes(n_states: int) -> int:
    """What a step of the longest segment costs while it waits for the backward recursion."""
    return 16 * padded(n_states, MAX_LANES // 2) + 24


@dataclass(frozen=True)
class Recursions:
    """A model, and the ways in which its paths are combined. They share each evaluation of the densities."""

    model: HMM
    method: str | None
    """How the forward recursion sums them, or None to leave it out."""
    has_viterbi: bool = False
    """Whether Viterbi maximises them. Its messages come last."""

    def __len__(self) -> int:
        return (self.method is not None) + self.has_viterbi

    def at_start(self, count: int) -> ForwardMessages:
        messages = ForwardMessages(np.zeros((count, len(self), self.model.n_states + 3)))
        messages.log_weights[...] = self.model.latent.log_initial
        return messages

    def at_end(self, count: int) -> BackwardMessages:
        return BackwardMessages(np.zeros((count, len(self), self.model.n_states + 1)))


class StepOutputs(NamedTuple):
    """What the recursions can leave of each row of a block. An empty array asks for nothing."""

    log_density: Floats = np.empty(0)
    pointers: Array = np.empty((0, 0), np.int8)


NO_OUTPUTS = StepOutputs()


class ForwardPass:
    """Recursions, set up on a block's rows."""

    def __init__(self, recursions: Recursions, rows: Rows) -> None:
        self.recursions, self.rows, self.model = recursions, rows, recursions.model
        chain, is_scaled, k = self.model.latent, recursions.method == "scaled", self.model.n_states
        self.transitions = chain.packed(is_scaled)
        self.kernels = Varying(chain, rows, is_scaled) if chain.is_varying else Constant(self.transitions)
        self.width = padded(self.model.n_states, LANES)
        # Not from `width`: the tiles, and so the rounding, should not depend on the processor.
        self.tile_steps = max(_TILE_BYTES // (8 * (rows.n_features + 5 * k + 6)), _MIN_TILE_STEPS)
        if chain.is_varying:  # An odd multiple puts one step's entries into different cache sets.
            self.tile_steps = (min(self.tile_steps, _MATRIX_ENTRIES // k**2) // TILE_STEP | 1) * TILE_STEP

    def groups(self, starts: Integers, stops: Integers) -> Iterator[tuple[slice, list[TimeTile]]]:
        """Runs of segments that fill one tile, and long segments alone, each with its tiles."""
        ends, first = np.cumsum(stops - starts), 0
        while first < len(starts):
            before = ends[first - 1] if first else 0
            last = int(np.searchsorted(ends, before + self.tile_steps, side="right"))
            if last == first:
                last, cuts = first + 1, range(starts[first], stops[first], self.tile_steps)
                parts = [np.arange(cut, min(cut + self.tile_steps, stops[first])) for cut in cuts]
                tiles = [TimeTile(p, np.array([[0, len(p), first]]), int(p[0] - starts[first])) for p in parts]
            else:
                pieces = np.empty((last - first, 3), np.int64)
                pieces[0, 0], pieces[:, 1], pieces[:, 2] = 0, ends[first:last] - before, np.arange(first, last)
                pieces[1:, 0] = pieces[:-1, 1]
                rows = np.arange(starts[first], starts[first] + pieces[-1, 1])
                if last > first + 1 and (starts[first + 1 : last] != stops[first : last - 1]).any():
                    rows = rows_between(starts[first:last], stops[first:last])
                tiles = [TimeTile(rows, pieces, 0)] if len(rows) else []
            yield slice(first, last), tiles
            first = last

    def weights_at(self, starts: Integers) -> Floats:
        """The weight of each segment."""
        weights = self.rows.weights
        if weights is None or not len(weights):
            return np.ones(len(starts))
        return np.nan_to_num(weights[np.minimum(starts, len(weights) - 1)], posinf=0.0)  # Missing data may have NaN.

    def cache(self, n_steps: int) -> ForwardCache:
        get, n = self.rows.workspace.get, n_steps * (self.recursions.method is not None)
        tables = get("first", n, self.width), get("second", n, self.width), np.empty(n, np.bool_), get("of_steps", n)
        return ForwardCache(*tables, get("scores", n_steps * self.recursions.has_viterbi, self.width))

    def load(self, tile: TimeTile) -> None:
        """Gather its observations, which are valid until the next tile's are."""
        tile.observations, kept = self.rows.tile(tile.rows, self.model.emission, of_classes=False)
        tile.kept = tile.columns = np.arange(len(tile.observations.rows))
        if kept is not None:
            tile.columns = np.full(len(tile.rows), len(kept))
            tile.columns[kept] = tile.kept
            tile.kept = kept

    def forward_tile(
        self, tile: TimeTile, forward: ForwardMessages, cache: ForwardCache, trim: bool, out: StepOutputs = NO_OUTPUTS
    ) -> None:
        """Carry the messages of the tile's pieces across it; with `trim`, only to the last observed step of each."""
        self.load(tile)
        get, count, cache = self.rows.workspace.get, len(tile.kept), cache.of(tile)
        components = get("components", self.model.n_states, tile.observations.values.shape[1])
        if count:
            self.model.emission.log_density(tile.observations, components)
        room = padded(count + 1, TILE_STEP)
        logs, peaks = get("log_likelihoods", room, self.width), get("peaks", 1, room)
        to_steps(components, count, logs, peaks)
        each = len(forward.flat) // len(forward)
        copies = each // len(self.recursions)
        if self.recursions.method:
            self.kernels.forward(tile, logs, peaks, *tile.steps(each, 0, copies), trim, forward.flat, *cache[:4])
            if len(out.log_density):
                out.log_density[tile.observations.rows] = cache.log_density[tile.kept]
        if self.recursions.has_viterbi:
            steps = tile.steps(each, each - copies, copies)
            self.kernels.viterbi(tile, logs, peaks, *steps, trim, forward.flat, cache.scores)
            if len(out.pointers):
                find_pointers(self.transitions, cache.scores, tile.rows, tile.kept, out.pointers)

    def forward_segments(
        self, starts: Integers, stops: Integers, forward: ForwardMessages, trim: bool, out: StepOutputs
    ) -> None:
        """Carry messages across segments in turn, with no cache for a backward recursion."""
        for _, tiles in self.groups(starts, stops):
            for tile in tiles:
                tile.offset = 0
                self.forward_tile(tile, forward, self.cache(len(tile.rows)), trim and tile is tiles[-1], out)
