"""How an HMM's blocks are cut and joined. That depends on the chunks and the model, never on the workers."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bigmix.blocks.hmm.plan import SequencePlan
from bigmix.blocks.plan import (
    Edges,
    Grid,
    Plan,
    block_bytes,
    largest_cell,
    merged,
    read_grid,
    rows_per_block,
    sizes,
    split,
)
from bigmix.blocks.source import Source
from bigmix.models.first_step import IS_FIRST
from bigmix.posterior.hmm.batched import can_batch
from bigmix.posterior.hmm.forward import cache_bytes
from bigmix.posterior.hmm.scores import need_no_cache
from bigmix.posterior.outputs import NO_REQUEST, Request

MOST_THREADS = 4
"""Of one task of a sequential sweep. Each holds about two blocks."""
_FEW_SEQUENCES = 16
# A burn-in costs K recursions for some tens of steps, and should be the smaller part of a block's work.
_STEPS_PER_STATE, _STEPS_FOR_A_SCAN, _STEPS_FOR_BOUNDARIES = 24, 128, 256
# A message is as large as ten or twenty steps of results, so a sweep should go on this long between two.
_STAGE_STEPS = 32
# In blocks: what one stage may hold in a temporary file, and what its results may come to.
_MOST_STAGE_INPUT, _MOST_STAGE_OUTPUT = 32, 6


@dataclass(frozen=True)
class Strategy:
    join: Literal["none", "scan", "sequential"]
    plan: Plan
    """The reads, and blocks that each lie within one."""
    sequences: SequencePlan
    """The blocks that messages pass between. A sequential sweep's may span several reads."""
    stages: Edges
    """Along time: what one task of a sequential sweep reads."""
    tries_boundaries: bool
    """Whether an E-step first tries to do without messages."""
    needs_backward: bool
    saves_step_outputs: bool
    """Whether the first read leaves log-densities and back-pointers in scratch, and so is the only one."""
    message_bytes: int
    """Of one recursion in one pass, if every burn-in converges."""

    @property
    def n_reads(self) -> int:
        is_one = (
            self.saves_step_outputs or self.tries_boundaries or (self.join == "sequential" and not self.needs_backward)
        )
        return 1 if is_one or self.join == "none" else 2


def _message_bytes(n_states: int) -> int:
    return 8 * (n_states + 3)


def _blocks(source: Source, grid: Grid, n_states: int, cost: int) -> Grid:
    """Cut down until the rows' results, their messages and the forward cache of the longest segment fit."""
    time, most_steps = len(grid) - 1, max(1, block_bytes() // cache_bytes(n_states))
    longest = typical = max(1, *sizes(grid[time]))
    if source.sequence_edges is not None and source.n_rows:
        longest = np.diff(source.sequence_edges).max()
        typical = source.n_rows // (len(source.sequence_edges) - 1)
    grid = grid if longest <= most_steps else (*grid[:time], *split(grid[time:], most_steps, [0]))
    return split(grid, rows_per_block(source, cost + 3 * _message_bytes(n_states) // typical), range(time + 1))


def _stages(source: Source, slabs: Grid, cost: int) -> Edges:
    steps, step_rows = max(sizes(slabs[-1])), largest_cell(slabs[:-1])
    # A few slabs at once keep the threads reading, but a stage is also what a rerun repeats.
    n_slabs = max(math.ceil(_STAGE_STEPS / steps), min(MOST_THREADS, len(slabs[-1]) // 16))
    room = min(_MOST_STAGE_INPUT * block_bytes() // source.bytes_per_row, _MOST_STAGE_OUTPUT * block_bytes() // cost)
    return merged(slabs[-1:], min(n_slabs * steps, room // step_rows), [0])[0]


def choose_strategy(
    source: Source, n_states: int, is_mixing: bool, request: Request = NO_REQUEST, method: str = "scaled"
) -> Strategy:
    """The strategy for the outputs in `request`, or for EM if there are none."""
    k, axes, n_features = n_states, range(len(source.shape)), len(source.places.features)
    cost = request.working_bytes_per_row(k, n_features) + (k + 1) * ("label" in request.needs)
    slabs = read_grid(source, rows_per_block(source, cost), axes[::-1], axes)
    plan = Plan(slabs, _blocks(source, slabs, k, cost))
    sequences, lengths = SequencePlan(source, plan.blocks), sizes(plan.blocks[-1])
    n_sequences, n_edges = math.prod(source.shape[:-1]), len(lengths) - 1
    least = 0 if n_sequences < _FEW_SEQUENCES else max(_STEPS_PER_STATE * k, _STEPS_FOR_A_SCAN)
    needs_backward = not request or request.needs_backward
    if not any(sequences.crossings()):
        return Strategy("none", plan, sequences, (), False, needs_backward, False, 0)
    tries_boundaries = not request and is_mixing and min(lengths[:-1]) >= max(least, _STEPS_FOR_BOUNDARIES)
    saves_step_outputs = (
        request.is_primitive
        and need_no_cache(request.needs)
        and can_batch(k, method, IS_FIRST in source.extras)
        and not {"label", "log_density"}.isdisjoint(request.needs)
    )
    if not least or (is_mixing and max(lengths) >= least):
        size = n_sequences * n_edges * 4 * _message_bytes(k)  # A transfer's two factors, and a message each way.
        return Strategy("scan", plan, sequences, (), tries_boundaries, needs_backward, saves_step_outputs, size)
    stages = _stages(source, slabs, cost)
    grid = _blocks(source, (*slabs[:-1], stages), k, cost)
    narrow = max(largest_cell((*slabs[:-1], grid[-1])) // MOST_THREADS, rows_per_block(source, 64) // 8, 1)
    sequences = SequencePlan(source, split(grid, narrow, axes[:-1]))
    size = n_sequences * (len(grid[-1]) - 2) * 2 * _message_bytes(k)
    plan = Plan(slabs, split(slabs, rows_per_block(source, cost), axes))
    return Strategy(
        "sequential", plan, sequences, stages, False, needs_backward, saves_step_outputs and needs_backward, size
    )
