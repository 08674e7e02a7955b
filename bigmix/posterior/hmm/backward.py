"""The backward recursions over a block's rows, one segment at a time and tile by tile."""

from collections.abc import Iterator

import numpy as np

from bigmix.emissions.base import Statistics
from bigmix.kernels.hmm.backward import backward_in_logs, backward_recursion
from bigmix.kernels.hmm.viterbi import backtrack
from bigmix.kernels.memory import Array, Floats, Integers, lent
from bigmix.posterior.hmm.forward import NO_OUTPUTS, ForwardPass, StepOutputs
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.tiles import FilteredTile, tile_groups


def after_forward(
    run: ForwardPass,
    starts: Integers,
    stops: Integers,
    forward: ForwardMessages,
    backward: BackwardMessages,
    trim: bool,
    out: StepOutputs = NO_OUTPUTS,
) -> Iterator[list[FilteredTile]]:
    """Run forward through each group of segments, and give its tiles, ready to be gone through in reverse."""
    for group in tile_groups(starts, stops, run.tile_steps):
        cache = run.cache(sum(tile.n_table_rows for tile in group.tiles))
        filtered_tiles = []
        first_row = 0
        for tile in group.tiles:
            part = cache.part(slice(first_row, first_row + tile.n_table_rows))
            is_last = tile is group.tiles[-1]
            filtered_tiles.append(run.forward_tile(tile, forward, part, trim and is_last, out))
            first_row += tile.n_table_rows
        backward.beta_to_gamma(forward, np.arange(group.segments.start, group.segments.stop))
        yield filtered_tiles


def smooth(
    run: ForwardPass, tile: FilteredTile, weights: Floats, backward: BackwardMessages, totals: Statistics | None
) -> Floats:
    """Give each step's posterior times its segment's weight: (steps, padded states).

    The transition counts are added to `totals`, if there are any.
    """
    moves, add_counts = run.transitions_of(tile)
    posterior = run.rows.workspace.get("posterior", len(tile.rows), run.width)
    counts = lent("transition counts", *moves.counts_shape)
    counts.fill(0.0)

    steps = tile.steps_of(0, len(run.recursions))
    backward_recursion(moves, steps, weights, backward.flat, tile.cache.tables, posterior, counts, totals is not None)
    if totals is not None and add_counts is not None:
        add_counts(counts, totals)
    return posterior


def smooth_in_logs(run: ForwardPass, tile: FilteredTile, backward: BackwardMessages) -> Floats:
    """Give each step's log-posterior, (steps, states), after a forward recursion of log steps alone."""
    log_posterior = run.rows.workspace.get("posterior", len(tile.rows), run.width)
    steps = tile.steps_of(0, len(run.recursions))
    backward_in_logs(run.transitions_of(tile).moves, steps, backward.flat, tile.cache.tables, log_posterior)
    return log_posterior[:, : run.model.n_states]


def trace_path(run: ForwardPass, tile: FilteredTile, backward: BackwardMessages, labels: Array) -> None:
    """Fill in the `labels` of a tile's steps with the Viterbi path."""
    n_recursions = len(run.recursions)
    steps = tile.steps_of(n_recursions - 1, n_recursions)
    backtrack(run.transitions_of(tile).moves, steps, backward.flat, tile.cache.scores, labels)
