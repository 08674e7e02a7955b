"""The forward and Viterbi recursions over a block's rows, one segment at a time and tile by tile."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigmix.emissions.base import Tile
from bigmix.errors import BigmixError
from bigmix.inference.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.inference.hmm.segments import rows_between
from bigmix.inference.rows import Rows
from bigmix.kernels.hmm.forward import forward_recursion
from bigmix.kernels.hmm.steps import to_steps
from bigmix.kernels.hmm.viterbi import find_pointers, viterbi_recursion
from bigmix.kernels.memory import Array, Floats, Integers, padded
from bigmix.kernels.simd import LANES, MAX_LANES, TILE_STEP
from bigmix.models.hmm import HMM

_TILE_BYTES = 3_000_000
_MIN_TILE_STEPS = 2048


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


@dataclass
class TimeTile:
    """The steps of one tile: whole segments, or a part of a long one."""

    rows: Integers
    pieces: Integers
    """Of each segment in it: the first step, one past the last, and the segment's number."""
    offset: int
    """Its first step's place in the cache."""
    observations: Tile = None  # type: ignore[assignment]
    kept: Integers = None  # type: ignore[assignment]
    """The steps that are observed."""
    columns: Integers = None  # type: ignore[assignment]

    @property
    def span(self) -> slice:
        """Its rows, where they are consecutive."""
        return slice(self.rows[0], self.rows[-1] + 1)

    def steps(self, each: int, first: int = 0, count: int = 1) -> tuple[Integers, int, Integers]:
        """As the kernels take them, for `count` of the `each` messages that every segment has."""
        pieces = self.pieces
        if each > 1:
            pieces = pieces.repeat(count, axis=0)
            pieces[:, 2] = pieces[:, 2] * each + first + np.arange(len(pieces)) % count
        return self.columns, len(self.kept), pieces


class ForwardCache(NamedTuple):
    """What the backward recursions need of each step. `kernels.hmm.forward` describes the first three."""

    first: Floats
    second: Floats
    is_log: Array
    log_density: Floats
    scores: Floats
    """Viterbi's."""

    def of(self, tile: TimeTile) -> "ForwardCache":
        return ForwardCache._make(table[tile.offset : tile.offset + len(tile.rows)] for table in self)


class ForwardPass:
    """Recursions, set up on a block's rows."""

    def __init__(self, recursions: Recursions, rows: Rows) -> None:
        self.recursions, self.rows, self.model = recursions, rows, recursions.model
        self.transitions = self.model.latent.packed(recursions.method == "scaled")
        self.width = padded(self.model.n_states, LANES)
        # Not from `width`: the tiles, and so the rounding, should not depend on the processor.
        step_bytes = 8 * (rows.n_features + 5 * self.model.n_states + 6)
        self.tile_steps = max(_TILE_BYTES // step_bytes, _MIN_TILE_STEPS)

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
        tile.observations, kept = self.rows.tile(tile.rows, self.model.emission)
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
            forward_recursion(
                self.transitions, logs, peaks, *tile.steps(each, 0, copies), trim, forward.flat, *cache[:4]
            )
            if len(out.log_density):
                out.log_density[tile.observations.rows] = cache.log_density[tile.kept]
        if self.recursions.has_viterbi:
            steps = tile.steps(each, each - copies, copies)
            viterbi_recursion(self.transitions, logs, peaks, *steps, trim, forward.flat, cache.scores)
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
