"""The forward and Viterbi recursions over a block's rows, one segment at a time and tile by tile."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigmix.emissions.base import Tile
from bigmix.errors import BigmixError
from bigmix.kernels.hmm.dense_moves import DenseMoves
from bigmix.kernels.hmm.forward import ForwardTables, forward_recursion
from bigmix.kernels.hmm.steps import Likelihoods, Steps, to_steps
from bigmix.kernels.hmm.viterbi import find_pointers, viterbi_recursion
from bigmix.kernels.memory import Array, Floats, Integers, padded
from bigmix.kernels.simd import LANES, MAX_LANES, TILE_STEP
from bigmix.models.chain import Transitions
from bigmix.models.hmm import HMM
from bigmix.posterior.hmm.emitted import state_log_densities
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.tiles import FilteredTile, ForwardCache, TimeTile, tile_groups
from bigmix.posterior.rows import Rows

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
    """How the forward recursion sums the paths, or None to leave it out."""
    has_viterbi: bool = False
    """Whether Viterbi finds the best path. Its messages come last."""

    def __len__(self) -> int:
        return (self.method is not None) + self.has_viterbi

    @property
    def is_scaled(self) -> bool:
        return self.method == "scaled"

    @property
    def constant_moves(self) -> DenseMoves | None:
        """The moves of every step, unless they differ from step to step."""
        return self.model.latent.constant_moves(self.is_scaled)

    def at_start(self, count: int) -> ForwardMessages:
        """The forward messages of `count` sequences that have had no step."""
        messages = ForwardMessages.of(self.model.latent.log_initial, (count, len(self)))
        # A chain that gives each step a matrix gives its first step one too.
        messages.is_predicted[...] = self.constant_moves is not None
        return messages

    def at_end(self, count: int) -> BackwardMessages:
        """The backward messages of `count` sequences that have no later step."""
        return BackwardMessages.at_end(self.model.n_states, (count, len(self)))


class StepOutputs(NamedTuple):
    """What the recursions can leave of each row of a block. An empty array asks for nothing."""

    log_density: Floats = np.empty(0)
    pointers: Array = np.empty((0, 0), np.int8)


NO_OUTPUTS = StepOutputs()
_NO_TABLES = ForwardTables(np.empty((0, LANES)), np.empty((0, LANES)), np.empty(0, np.int8))
_NO_CACHE = ForwardCache(_NO_TABLES, np.empty(0), np.empty((0, LANES)))


class ForwardPass:
    """Recursions, set up on a block's rows."""

    def __init__(self, recursions: Recursions, rows: Rows) -> None:
        self.recursions = recursions
        self.rows = rows
        self.model = recursions.model
        self.width = padded(self.model.n_states, LANES)
        # The workspace holds one tile's observations and one tile's transitions. Each is kept here with that
        # tile's array of rows, whose identity tells whether it can be used again.
        self._observations: tuple[Integers, Tile] | None = None
        self._transitions: tuple[Integers, Transitions] | None = None

    @property
    def tile_steps(self) -> int:
        # Not from `width`: the tiles, and so the rounding, should not depend on the processor.
        step_bytes = 8 * (self.rows.n_features + 5 * self.model.n_states + 6)
        return self.model.latent.tile_steps(max(_TILE_BYTES // step_bytes, _MIN_TILE_STEPS))

    def weights_at(self, starts: Integers) -> Floats:
        """The weight of each segment, which is that of its first row."""
        weights = self.rows.weights
        if weights is None or not len(weights):
            return np.ones(len(starts))
        # An empty segment may start past the last row, and missing data may have any weight.
        return np.nan_to_num(weights[np.minimum(starts, len(weights) - 1)], posinf=0.0)

    def cache(self, n_table_rows: int) -> ForwardCache:
        """Room for the tables of some tiles, valid until the next call."""
        get = self.rows.workspace.get
        tables, log_density, scores = _NO_CACHE
        if self.recursions.method:
            first = get("first", n_table_rows, self.width)
            second = get("second", n_table_rows, self.width)
            tables = ForwardTables(first, second, np.empty(n_table_rows, np.int8))
            log_density = get("log_density", n_table_rows)
        if self.recursions.has_viterbi:
            scores = get("scores", n_table_rows, self.width)
        return ForwardCache(tables, log_density, scores)

    def transitions_of(self, tile: FilteredTile) -> Transitions:
        """The moves into a tile's steps. They are made again if another tile has taken their place."""
        if self._transitions is None or self._transitions[0] is not tile.rows:
            extras = self.rows.extras_of(tile.rows, consumer="classes")
            chain = self.model.latent
            transitions = chain.transitions_into(extras, tile.rows, self.recursions.is_scaled, self.rows.workspace)
            self._transitions = (tile.rows, transitions)
        return self._transitions[1]

    def observations_of(self, tile: FilteredTile) -> Tile:
        """A tile's observations. They are gathered again if another tile has taken their place."""
        if self._observations is None or self._observations[0] is not tile.rows:
            observations, _ = self.rows.tile(tile.rows, self.model.emission, consumer="emission")
            self._observations = (tile.rows, observations)
        return self._observations[1]

    def _likelihoods(self, observations: Tile) -> Likelihoods:
        workspace = self.rows.workspace
        log_densities = state_log_densities(self.model, observations, workspace)
        room = padded(len(observations.rows) + 1, TILE_STEP)
        likelihoods = Likelihoods(workspace.get("log_likelihoods", room, self.width), workspace.get("peaks", 1, room))
        to_steps(log_densities, len(observations.rows), *likelihoods)
        return likelihoods

    def forward_tile(
        self, tile: TimeTile, forward: ForwardMessages, cache: ForwardCache, trim: bool, out: StepOutputs = NO_OUTPUTS
    ) -> FilteredTile:
        """Carry the messages of the tile's pieces across it; with `trim`, only to the last observed step of each."""
        observations, observed = self.rows.tile(tile.rows, self.model.emission, consumer="emission")
        self._observations = (tile.rows, observations)
        filtered = _with_observed(tile, observed, cache)
        likelihoods = self._likelihoods(observations)
        moves = self.transitions_of(filtered).moves

        messages = forward.flat
        n_recursions = len(self.recursions)
        n_copies = len(messages) // (len(forward) * n_recursions)
        if self.recursions.method:
            steps = filtered.steps_of(0, n_recursions, n_copies)
            forward_recursion(moves, likelihoods, steps, trim, messages, cache.tables, cache.log_density)
            if len(out.log_density):
                out.log_density[observations.rows] = cache.log_density[filtered.observed]
        if self.recursions.has_viterbi:
            steps = filtered.steps_of(n_recursions - 1, n_recursions, n_copies)
            viterbi_recursion(moves, likelihoods, steps, trim, messages, cache.scores)
            if len(out.pointers):
                find_pointers(moves, filtered.steps, cache.scores, tile.rows, out.pointers)
        return filtered

    def forward_segments(
        self, starts: Integers, stops: Integers, forward: ForwardMessages, trim: bool, out: StepOutputs
    ) -> None:
        """Carry messages across segments in turn, keeping nothing for a backward recursion."""
        for group in tile_groups(starts, stops, self.tile_steps):
            for tile in group.tiles:
                is_last = tile is group.tiles[-1]
                self.forward_tile(tile, forward, self.cache(tile.n_table_rows), trim and is_last, out)


def _with_observed(tile: TimeTile, observed: Integers | None, cache: ForwardCache) -> FilteredTile:
    """Say where each step's observation is. `observed` lists the steps that have one, unless all have."""
    if observed is None:
        columns = np.arange(len(tile.rows))
        return FilteredTile(tile.rows, Steps(columns, len(columns), tile.pieces), columns, cache)
    missing = len(observed)
    columns = np.full(len(tile.rows), missing)
    columns[observed] = np.arange(len(observed))
    return FilteredTile(tile.rows, Steps(columns, missing, tile.pieces), observed, cache)
