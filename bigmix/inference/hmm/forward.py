"""One HMM recursion over a block's rows, tile by tile.

A *segment* is the part of a sequence that lies in the block: consecutive rows, in time order.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bigmix.emissions.base import Tile
from bigmix.errors import BigmixError
from bigmix.inference.mixture import log_normalised
from bigmix.inference.rows import Rows
from bigmix.kernels.hmm.forward import forward
from bigmix.kernels.hmm.steps import AHEAD, IMPOSSIBLE, OBSERVED, OWN, STATUS, to_steps
from bigmix.kernels.hmm.transitions import pack_transitions
from bigmix.kernels.hmm.viterbi import viterbi_recursion
from bigmix.kernels.memory import Array, Floats, Integers, padded
from bigmix.kernels.simd import LANES, MAX_LANES, TILE_STEP
from bigmix.models.hmm import HMM
from bigmix.parameters import log_of

_TILE_BYTES = 3_000_000
_MIN_TILE_STEPS = 2048


def require_method(method: str) -> None:
    if method not in ("scaled", "log"):
        raise BigmixError(f"method must be 'scaled' or 'log', not {method!r}.")


def is_mixing(model: HMM) -> bool:
    """Whether every state can follow every other within a few steps."""
    return bool((np.linalg.matrix_power(model.transition, 4) > 0).all())


def rows_between(starts: Integers, stops: Integers) -> Integers:
    """The rows of some segments, one after another."""
    lengths = stops - starts
    return np.arange(lengths.sum()) + np.repeat(stops - np.cumsum(lengths), lengths)


def observed_stops(rows: Rows, starts: Integers, stops: Integers) -> Integers:
    """One past each segment's last observed step, or its start if it has none."""
    stops, (unknown,), length = stops.copy(), np.nonzero(stops > starts), 1
    while len(unknown):
        firsts = np.maximum(stops[unknown] - length, starts[unknown])
        observed = np.append(-1, rows.observed(rows_between(firsts, stops[unknown])))
        stops[unknown] = np.maximum(observed[observed.searchsorted(stops[unknown]) - 1] + 1, firsts)
        unknown, length = unknown[(stops[unknown] == firsts) & (firsts > starts[unknown])], 8 * length
    return stops


def look_ahead(pasts: Floats, futures: Floats, which: Integers) -> None:
    """After the forward recursion of some segments, make their futures ready for the backward one."""
    if len(ahead := which[futures[which, STATUS] == AHEAD]):
        futures[ahead, :STATUS] = log_normalised(pasts[ahead, :OWN] + futures[ahead, :STATUS], axis=1)
        futures[ahead, STATUS] = np.where(np.isnan(futures[ahead, 0]), IMPOSSIBLE, OBSERVED)
    futures[which[pasts[which, OWN] == -np.inf], STATUS] = IMPOSSIBLE


def cache_bytes(n_states: int) -> int:
    """What a step of the longest segment costs while it waits for the backward recursion."""
    return 16 * padded(n_states, MAX_LANES // 2) + 24


@dataclass(frozen=True)
class Recursion:
    """A model, and how its paths are combined: summed by one of the two methods, or maximised."""

    model: HMM
    method: Literal["scaled", "log", "viterbi"]

    def first_pasts(self, count: int) -> Floats:
        initial = self.model.initial / self.model.initial.sum()
        return np.tile(np.append(log_of(initial), np.zeros(3)), (count, 1))

    def last_futures(self, count: int) -> Floats:
        return np.zeros((count, self.model.n_states + 1))


@dataclass
class TimeTile:
    """The steps of one tile: whole segments, or a part of a long one."""

    rows: Integers
    pieces: Integers
    offset: int
    """Its first step's place in the trail."""
    tile: Tile = None  # type: ignore[assignment]
    kept: Integers = None  # type: ignore[assignment]
    """The steps that are observed."""
    columns: Integers = None  # type: ignore[assignment]

    @property
    def span(self) -> slice:
        """Its rows, where they are consecutive."""
        return slice(self.rows[0], self.rows[-1] + 1)


@dataclass(frozen=True)
class ForwardCache:
    """What the forward recursion leaves of each step."""

    first: Floats
    second: Floats
    is_log: Array
    log_density: Floats

    def of(self, stretch: TimeTile) -> tuple[Floats, Floats, Array, Floats]:
        span = slice(stretch.offset, stretch.offset + len(stretch.rows))
        return self.first[span], self.second[span], self.is_log[span], self.log_density[span]


class ForwardPass:
    """A recursion, set up on a block's rows."""

    def __init__(self, recursion: Recursion, rows: Rows) -> None:
        self.recursion, self.rows, self.model = recursion, rows, recursion.model
        self.transitions = pack_transitions(self.model.transition, recursion.method == "scaled")
        self.width = padded(self.model.n_states, LANES)
        # Not from `width`: the tiles, and so the rounding, should not depend on the processor.
        step_bytes = 8 * (rows.n_features + 5 * self.model.n_states + 6)
        self.tile_steps = max(_TILE_BYTES // step_bytes, _MIN_TILE_STEPS)

    def groups(self, starts: Integers, stops: Integers) -> Iterator[tuple[slice, list[TimeTile]]]:
        """Runs of segments that fill one tile, and long segments alone, each with its stretches."""
        ends, first = np.cumsum(stops - starts), 0
        while first < len(starts):
            before = ends[first - 1] if first else 0
            last = int(np.searchsorted(ends, before + self.tile_steps, side="right"))
            if last == first:
                last, cuts = first + 1, range(starts[first], stops[first], self.tile_steps)
                parts = [np.arange(cut, min(cut + self.tile_steps, stops[first])) for cut in cuts]
                stretches = [TimeTile(p, np.array([[0, len(p), first]]), int(p[0] - starts[first])) for p in parts]
            else:
                pieces = np.empty((last - first, 3), np.int64)
                pieces[0, 0], pieces[:, 1], pieces[:, 2] = 0, ends[first:last] - before, np.arange(first, last)
                pieces[1:, 0] = pieces[:-1, 1]
                rows = np.arange(starts[first], starts[first] + pieces[-1, 1])
                if len(rows) and rows[-1] + 1 != stops[last - 1]:
                    rows = rows_between(starts[first:last], stops[first:last])
                stretches = [TimeTile(rows, pieces, 0)] if len(rows) else []
            yield slice(first, last), stretches
            first = last

    def weights_at(self, starts: Integers) -> Floats:
        """The weight of each segment."""
        weights = self.rows.weights
        if weights is None or not len(weights):
            return np.ones(len(starts))
        return np.nan_to_num(weights[np.minimum(starts, len(weights) - 1)], posinf=0.0)  # Land may have no weight.

    def trail(self, n_steps: int) -> ForwardCache:
        get = self.rows.workspace.get
        first, second = get("first", n_steps, self.width), get("second", n_steps, self.width)
        return ForwardCache(first, second, np.empty(n_steps, np.bool_), get("step_log_density", n_steps))

    def load(self, stretch: TimeTile) -> None:
        """Gather the stretch's tile, which is valid until the next one."""
        stretch.tile, kept = self.rows.tile(stretch.rows, self.model.emission)
        stretch.kept = stretch.columns = np.arange(len(stretch.tile.rows))
        if kept is not None:
            stretch.columns = np.full(len(stretch.rows), len(kept))
            stretch.columns[kept] = stretch.kept
            stretch.kept = kept

    def advance(self, stretch: TimeTile, pasts: Floats, trail: ForwardCache, trim: bool) -> None:
        """Carry the pasts of the stretch's pieces across it."""
        self.load(stretch)
        get, count = self.rows.workspace.get, len(stretch.kept)
        components = get("components", self.model.n_states, stretch.tile.values.shape[1])
        if count:
            self.model.emission.log_density(stretch.tile, components)
        room = padded(count + 1, TILE_STEP)
        logs, peaks = get("log_likelihoods", room, self.width), get("peaks", 1, room)
        to_steps(components, count, logs, peaks)
        steps = peaks, stretch.columns, count, stretch.pieces, trim, pasts
        if self.recursion.method == "viterbi":
            viterbi_recursion(self.transitions, logs, *steps, trail.of(stretch)[0])
        else:
            forward(self.transitions, logs, *steps, *trail.of(stretch))

    def sweep(self, starts: Integers, stops: Integers, pasts: Floats, trim: bool) -> None:
        """Carry `pasts` (segments, copies, past) across segments in turn, keeping nothing else."""
        copies, pasts = pasts.shape[1], pasts.reshape(-1, pasts.shape[2])
        for _, stretches in self.groups(starts, stops):
            for stretch in stretches:
                stretch.offset = 0
                if copies > 1:
                    stretch.pieces = stretch.pieces.repeat(copies, axis=0)
                    stretch.pieces[:, 2] = stretch.pieces[:, 2] * copies + np.arange(len(stretch.pieces)) % copies
                self.advance(stretch, pasts, self.trail(len(stretch.rows)), trim and stretch is stretches[-1])
