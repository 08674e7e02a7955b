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
from bigmix.kernels.hmm.messages import backward_width, forward_width
from bigmix.posterior.hmm.batched import can_batch
from bigmix.posterior.hmm.forward import cache_bytes
from bigmix.posterior.hmm.scores import need_no_cache
from bigmix.posterior.outputs import NO_REQUEST, Request

MOST_THREADS = 4
"""The most threads of one task of a sequential sweep. Each holds about two blocks."""
_FEW_SEQUENCES = 16
# A burn-in costs K recursions for some tens of steps, and should be the smaller part of a block's work.
_STEPS_PER_STATE = 24
_STEPS_FOR_A_SCAN = 128
_STEPS_FOR_BOUNDARIES = 256
# A message is as large as ten or twenty steps of results, so a sweep should go on this long between two.
_STAGE_STEPS = 32
# In blocks: what one stage may hold in a temporary file, and what its results may come to.
_MOST_STAGE_INPUT = 32
_MOST_STAGE_OUTPUT = 6


@dataclass(frozen=True)
class Strategy:
    """The blocks of one pass, and the way to join them."""

    join: Literal["none", "scan", "sequential"]
    plan: Plan
    """The reads, and blocks that each lie within one."""
    sequences: SequencePlan
    """The blocks that messages pass between. A sequential sweep's may span several reads."""
    needs_backward: bool
    stages: Edges = ()
    """Along time: what one task of a sequential sweep reads."""
    tries_boundaries: bool = False
    """Whether an E-step first tries to do without messages."""
    saves_step_outputs: bool = False
    """Whether the first read leaves log-densities and back-pointers in scratch, and so is the only one."""
    message_bytes: int = 0
    """The size of one recursion's messages in one pass, if every burn-in converges."""

    @property
    def n_reads(self) -> int:
        """How often a pass reads the data."""
        if self.join == "none" or self.saves_step_outputs or self.tries_boundaries:
            return 1
        if self.join == "sequential" and not self.needs_backward:
            return 1
        return 2


def _message_bytes(n_states: int) -> int:
    """The mean size of a forward and a backward message."""
    return 8 * math.ceil((forward_width(n_states) + backward_width(n_states)) / 2)


def _blocks(source: Source, grid: Grid, n_states: int, row_bytes: int) -> Grid:
    """Cut a grid down until the rows' results, their messages and the forward cache of the longest segment fit."""
    time = len(grid) - 1
    longest = max(1, *sizes(grid[time]))
    typical = longest
    if source.sequence_edges is not None and source.n_rows:
        longest = np.diff(source.sequence_edges).max()
        typical = source.n_rows // (len(source.sequence_edges) - 1)

    most_steps = max(1, block_bytes() // cache_bytes(n_states))
    if longest > most_steps:
        grid = (*grid[:time], *split(grid[time:], most_steps, [0]))
    with_messages = row_bytes + 3 * _message_bytes(n_states) // typical
    return split(grid, rows_per_block(source, with_messages), range(time + 1))


def _stages(source: Source, slabs: Grid, row_bytes: int) -> Edges:
    """Merge the slabs along time into the stages of a sequential sweep."""
    slab_steps = max(sizes(slabs[-1]))
    # A few slabs at once keep the threads reading, but a stage is also what a rerun repeats.
    n_slabs = max(math.ceil(_STAGE_STEPS / slab_steps), min(MOST_THREADS, len(slabs[-1]) // 16))

    rows_of_input = _MOST_STAGE_INPUT * block_bytes() // source.bytes_per_row
    rows_of_output = _MOST_STAGE_OUTPUT * block_bytes() // row_bytes
    most_steps = min(rows_of_input, rows_of_output) // largest_cell(slabs[:-1])
    return merged(slabs[-1:], min(n_slabs * slab_steps, most_steps), [0])[0]


def _strips(source: Source, slabs: Grid, stage_blocks: Grid) -> Grid:
    """Cut the blocks of a sweep across the sequences, so that each thread of a stage has a strip."""
    rows_per_thread = largest_cell((*slabs[:-1], stage_blocks[-1])) // MOST_THREADS
    fewest_rows = rows_per_block(source, 64) // 8
    return split(stage_blocks, max(rows_per_thread, fewest_rows, 1), range(len(slabs) - 1))


def _can_save_step_outputs(n_states: int, request: Request, method: str) -> bool:
    """Whether the outputs all follow from the log-densities and back-pointers that the batched kernels leave."""
    if not can_batch(n_states, method):
        return False
    has_steps = "label" in request.needs or "log_density" in request.needs
    return has_steps and request.is_primitive and need_no_cache(request.needs)


def choose_strategy(
    source: Source,
    n_states: int,
    is_mixing: bool,
    request: Request = NO_REQUEST,
    method: str = "scaled",
    *,
    is_stepwise: bool = False,
) -> Strategy:
    """Choose the strategy for the outputs in `request`, or for EM if there are none.

    `is_stepwise` says that the chain has a matrix for each step, which the batched kernels do not take. It matters only
    if there are outputs.
    """
    is_em = not request
    needs_backward = is_em or request.needs_backward
    row_bytes = request.working_bytes_per_row(n_states, len(source.places.features))
    if "label" in request.needs:
        row_bytes += n_states + 1  # Its back-pointers.

    axes = range(len(source.shape))
    block_rows = rows_per_block(source, row_bytes)
    slabs = read_grid(source, block_rows, axes[::-1], axes)
    plan = Plan(slabs, _blocks(source, slabs, n_states, row_bytes))
    sequences = SequencePlan(source, plan.blocks)
    if not any(sequences.crossings()):
        return Strategy("none", plan, sequences, needs_backward)

    saves_step_outputs = not is_stepwise and _can_save_step_outputs(n_states, request, method)
    n_sequences = math.prod(source.shape[:-1])
    block_steps = sizes(plan.blocks[-1])
    # A sweep of few sequences would keep few cores busy, so those are scanned whatever it costs.
    are_few = n_sequences < _FEW_SEQUENCES
    steps_for_burn_ins = 0 if are_few else max(_STEPS_PER_STATE * n_states, _STEPS_FOR_A_SCAN)
    if are_few or (is_mixing and max(block_steps) >= steps_for_burn_ins):
        suits_boundaries = min(block_steps[:-1]) >= max(steps_for_burn_ins, _STEPS_FOR_BOUNDARIES)
        # Each cut has a transfer's two factors, and a message each way.
        n_messages = 4 * n_sequences * (len(block_steps) - 1)
        return Strategy(
            "scan",
            plan,
            sequences,
            needs_backward,
            tries_boundaries=is_em and is_mixing and suits_boundaries,
            saves_step_outputs=saves_step_outputs,
            message_bytes=n_messages * _message_bytes(n_states),
        )

    stages = _stages(source, slabs, row_bytes)
    stage_blocks = _blocks(source, (*slabs[:-1], stages), n_states, row_bytes)
    n_messages = 2 * n_sequences * (len(sizes(stage_blocks[-1])) - 1)
    return Strategy(
        "sequential",
        Plan(slabs, split(slabs, block_rows, axes)),
        SequencePlan(source, _strips(source, slabs, stage_blocks)),
        needs_backward,
        stages=stages,
        saves_step_outputs=saves_step_outputs and needs_backward,
        message_bytes=n_messages * _message_bytes(n_states),
    )
