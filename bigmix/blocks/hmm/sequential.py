"""Blocks joined by sweeps: forward through time, and then back. With no burn-in, it suits any chain and chunks.

The last sweep finishes the blocks. If no backward messages are needed it runs forward, and is often the only one.
"""

from collections.abc import Sequence
from dataclasses import replace
from operator import getitem
from typing import NamedTuple

from dask.task_spec import List

from bigmix.blocks.blocks import Read
from bigmix.blocks.graphs import Index, add_by_model, add_call, unique_name
from bigmix.blocks.hmm.message_graph import (
    BlockMessages,
    BlockWork,
    Kind,
    MessageGraph,
    Result,
    SavedItems,
    item_name,
    merged_items,
)
from bigmix.blocks.hmm.plan import SequenceBlock, next_in_time, previous_in_time
from bigmix.blocks.hmm.stages import PlannedStage, Stage, plan_stages
from bigmix.blocks.scratch import Scratch
from bigmix.emissions.base import Statistics
from bigmix.kernels.memory import Array
from bigmix.posterior.hmm.scores import labels, step_outputs
from bigmix.posterior.rows import Rows

_STEP_OUTPUTS: tuple[Kind, ...] = ("log_density", "pointers")


def _sweep(stage: Stage, reads: Sequence[Read], work: BlockWork, scratch: Scratch, *inputs: SavedItems) -> SavedItems:
    """Carry the forward messages across a stage, and save them for each block with any outputs of its steps."""
    items = merged_items(inputs)

    def visit(block: SequenceBlock, rows: Rows) -> SavedItems:
        messages = BlockMessages(work, block, items)
        new_items = {}
        for run, forward in messages.runs(rows):
            outputs = step_outputs(run, messages.segments, forward, work.saved_outputs)
            for kind in _STEP_OUTPUTS:
                array = getattr(outputs, kind)
                if len(array):
                    new_items[item_name(kind, block.index)] = scratch.save({kind: array}, for_rerun=True)
        new_items |= messages.save_forward(scratch)
        # The next block of the strip finds its messages here.
        items.update(new_items)
        return new_items

    return merged_items(stage.map_rows(reads, work, visit))


class _Finished(NamedTuple):
    """What a finished block gives: the messages for its neighbour, and either its totals or its saved outputs."""

    messages: SavedItems
    totals: list[Statistics]
    outputs: SavedItems


def _finish(
    stage: Stage, reads: Sequence[Read], work: BlockWork, scratch: Scratch, *inputs: SavedItems
) -> tuple[SavedItems, SavedItems | list[Statistics]]:
    """Give the messages for the next stage, and the totals or the saved outputs.

    There are no `reads` if every block's back-pointers are saved.
    """
    items = merged_items(inputs)

    def hand_on(messages: BlockMessages, results: list[Result]) -> _Finished:
        handed = messages.save_backward(scratch) if work.needs_backward else messages.save_forward(scratch)
        # The next block of the strip finds its messages here.
        items.update(handed)
        if work.is_sum:
            return _Finished(handed, results, {})
        return _Finished(handed, [], {item_name("results", messages.block.index): scratch.save(results[0])})

    def from_pointers(block: SequenceBlock) -> _Finished:
        messages = BlockMessages(work, block, items)
        pointers = items[item_name("pointers", block.index)].load()["pointers"]
        return hand_on(messages, [{"label": labels(pointers, messages.segments.edges, messages.backward[0])}])

    def from_rows(block: SequenceBlock, rows: Rows) -> _Finished:
        if item_name("pointers", block.index) in items:
            return from_pointers(block)
        messages = BlockMessages(work, block, items)
        return hand_on(messages, messages.finish(rows))

    blocks = stage.map_rows(reads, work, from_rows) if reads else stage.map_blocks(from_pointers)
    handed = merged_items(block.messages for block in blocks)
    if work.is_sum:
        return handed, add_by_model(*(block.totals for block in blocks))
    return handed, merged_items(block.outputs for block in blocks)


def _outputs_of(index: Index, *inputs: SavedItems) -> dict[str, Array]:
    """Load a block's outputs. Its log-densities may be from the first sweep."""
    items = merged_items(inputs)
    names = (item_name("results", index), item_name("log_density", index))
    return merged_items(items[name].load() for name in names if name in items)


def _add_forward_sweep(pass_graph: MessageGraph, stages: Sequence[PlannedStage]) -> None:
    name = unique_name("sweep")
    for number, (whole_stage, reads) in enumerate(stages):
        stage = replace(whole_stage, blocks=[block for block in whole_stage.blocks if block.goes_on])
        if not stage.blocks:
            continue
        inputs = pass_graph.producers_of(["first", "forward"], stage.indices)
        task = add_call(pass_graph.graph, (name, number), _sweep, stage, List(*reads), *pass_graph.constants, *inputs)
        pass_graph.scratch.resumable[task.key] = None
        pass_graph.add_producer(task, "forward", map(next_in_time, stage.indices))
        if pass_graph.work.saved_outputs:
            for kind in _STEP_OUTPUTS:
                pass_graph.add_producer(task, kind, stage.indices)


def _add_finish(pass_graph: MessageGraph, name: str, number: int, planned: PlannedStage) -> None:
    stage, reads = planned
    indices = stage.indices
    kinds: list[Kind] = ["backward", "pointers"]
    if all(pass_graph.has_producer("pointers", index) for index in indices):
        reads = []
    else:
        kinds += ["first", "forward"]
    inputs = pass_graph.producers_of(kinds, indices)
    finished = add_call(pass_graph.graph, (name, number), _finish, stage, List(*reads), *pass_graph.constants, *inputs)

    # The next stage takes only the messages, so that it does not hold the results in memory.
    messages = add_call(pass_graph.graph, (f"{name}-0", number), getitem, finished, 0)
    results = add_call(pass_graph.graph, (f"{name}-1", number), getitem, finished, 1)
    pass_graph.scratch.resumable[messages.key] = finished.key
    if pass_graph.work.needs_backward:
        pass_graph.add_producer(messages, "backward", map(previous_in_time, indices))
    else:
        pass_graph.add_producer(messages, "forward", map(next_in_time, indices))

    if pass_graph.work.is_sum:
        pass_graph.results[indices[0]] = results
        return
    for index in indices:
        log_density = pass_graph.producers_of(["log_density"], [index])
        key = (f"results-{name}", *index)
        pass_graph.results[index] = add_call(pass_graph.graph, key, _outputs_of, index, results, *log_density)


def add_sequential(pass_graph: MessageGraph) -> None:
    """Add a pass's tasks."""
    work = pass_graph.work
    stages = plan_stages(pass_graph)
    if work.needs_backward or work.only_ends:
        _add_forward_sweep(pass_graph, stages)

    name = unique_name("finish")
    direction = -1 if work.needs_backward else 1
    for number, (stage, reads) in enumerate(stages[::direction]):
        blocks = [block for block in stage.blocks[::direction] if work.has_results_in(block)]
        if blocks:
            _add_finish(pass_graph, name, number, PlannedStage(replace(stage, blocks=blocks), reads))
