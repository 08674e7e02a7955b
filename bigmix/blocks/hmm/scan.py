"""Blocks joined by a scan: all are reduced to transfer matrices at once, then scanned, then finished at once."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bigmix.blocks.blocks import Block
from bigmix.blocks.graphs import Index, add_call, unique_name
from bigmix.blocks.hmm.message_graph import (
    BlockMessages,
    BlockWork,
    Kind,
    MessageGraph,
    Result,
    SavedItems,
    item_name,
    loaded_messages,
    merged_items,
    saved_messages,
)
from bigmix.blocks.hmm.plan import SequenceBlock, next_in_time, previous_in_time
from bigmix.blocks.plan import block_bytes
from bigmix.blocks.scratch import Scratch
from bigmix.kernels.memory import Array
from bigmix.posterior.hmm.deferred import defer, resume
from bigmix.posterior.hmm.forward import Recursions
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.pieces import forward_with_cuts
from bigmix.posterior.hmm.scan import step_back, step_forward
from bigmix.posterior.hmm.scores import empty_step_outputs, from_step_outputs
from bigmix.posterior.hmm.transfers import Transfers, reduce_segments

_NEEDED_TO_FINISH: tuple[Kind, ...] = ("first", "forward", "backward", "deferred")


def _reduce(data: Block, block: SequenceBlock, work: BlockWork, scratch: Scratch, *inputs: SavedItems) -> SavedItems:
    """The first read. It runs through the segments that begin here, and reduces those that enter to transfers."""
    messages = BlockMessages(work, block, merged_items(inputs))
    starts, stops = messages.segments.bounds
    begins = messages.segments.begins
    enters = ~begins
    begins_and_goes_on = begins & ~messages.segments.ends
    # A whole sequence can wait for the second read, if there is one.
    is_run = begins if work.saved_outputs else begins_and_goes_on

    items = {}
    transfers: dict[str, Array] = {}
    for i, (run, forward) in enumerate(messages.runs(data.rows(work.vocabularies))):
        outputs = empty_step_outputs(run, work.saved_outputs)
        from_beginnings = forward[is_run]
        forward_with_cuts(run, starts[is_run], stops[is_run], from_beginnings, trim=False, out=outputs)
        forward[is_run] = from_beginnings

        waiting_stops = starts.copy()
        if enters.any():
            reduced = reduce_segments(run, starts[enters], stops[enters], outputs)
            waiting_stops[enters] = reduced.burn_in_stops
            forward[enters] = reduced.rest
            transfers |= {f"{i} {field}": array for field, array in reduced.transfers._asdict().items()}
        if work.saved_outputs:
            deferred = defer(run, starts, waiting_stops, forward, outputs)
            items[item_name("deferred", block.index)] = scratch.save(deferred, for_rerun=True)

    if transfers:
        items[item_name("transfers", block.index)] = scratch.save(transfers, for_rerun=True)
    if begins_and_goes_on.any():
        items |= messages.save_forward(scratch)
    return items


def _without(name: str, items: SavedItems) -> SavedItems:
    return {key: saved for key, saved in items.items() if key != name}


class _Link(NamedTuple):
    """One block as a link of one model's scan."""

    recursions: Recursions
    entering: ForwardMessages
    transfers: ForwardMessages


def _links(work: BlockWork, items: SavedItems, index: Index) -> list[_Link]:
    """Load a block's link for each model."""
    entering = loaded_messages(items[item_name("forward", index)], ForwardMessages)
    arrays = items[item_name("transfers", index)].load()
    links = []
    for i, recursions in enumerate(work.models):
        transfers = Transfers._make(arrays[f"{i} {field}"] for field in Transfers._fields)
        links.append(_Link(recursions, entering[i], transfers.matrices))
    return links


def _scan_forward(indices: Sequence[Index], work: BlockWork, scratch: Scratch, *inputs: SavedItems) -> SavedItems:
    """Carry the forward messages across consecutive blocks."""
    items = merged_items(inputs)
    new_items = {}
    for index in indices:
        name = item_name("forward", next_in_time(index))
        leaving = [step_forward(*link) for link in _links(work, items, index)]
        items[name] = new_items[name] = saved_messages(scratch, leaving)
    return new_items


def _after_last_block(link: _Link) -> BackwardMessages:
    """The backward messages with which sequences end. They tell only which have zero likelihood."""
    leaving = step_forward(*link)
    backward = link.recursions.at_end(len(leaving))
    backward.beta_to_gamma(leaving, np.arange(len(leaving)))
    return backward


def _scan_back(
    indices: Sequence[Index], is_last: bool, work: BlockWork, scratch: Scratch, *inputs: SavedItems
) -> SavedItems:
    """Carry the backward messages across consecutive blocks. `is_last` says that the sequences end with them."""
    items = merged_items(inputs)
    if is_last:
        backward = [_after_last_block(link) for link in _links(work, items, indices[-1])]
    else:
        backward = loaded_messages(items[item_name("backward", indices[-1])], BackwardMessages)

    new_items = {}
    for index in reversed(indices):
        links = _links(work, items, index)
        backward = [step_back(*link, following) for link, following in zip(links, backward, strict=True)]
        # The step has narrowed Viterbi's forward messages, so they are saved again.
        new_items[item_name("forward", index)] = saved_messages(scratch, [link.entering for link in links])
        new_items[item_name("backward", previous_in_time(index))] = saved_messages(scratch, backward)
    return new_items


def _finish(
    data: Block, block: SequenceBlock, work: BlockWork, _: Scratch, *inputs: SavedItems
) -> Result | list[Result]:
    """The second read, with the messages from both sides."""
    results = BlockMessages(work, block, merged_items(inputs)).finish(data.rows(work.vocabularies))
    return results if work.is_sum else results[0]


def _finish_deferred(block: SequenceBlock, work: BlockWork, _: Scratch, *inputs: SavedItems) -> Result:
    """Finish a block from what its first read saved, with no second one."""
    items = merged_items(inputs)
    messages = BlockMessages(work, block, items)
    (recursions,) = work.models
    (forward,) = messages.forward
    (backward,) = messages.backward
    deferred = items[item_name("deferred", block.index)].load()
    outputs = resume(recursions, deferred, messages.segments, forward, work.saved_outputs)
    return from_step_outputs(recursions.model, outputs, messages.segments, forward, backward, work.saved_outputs)


def _add_reductions(pass_graph: MessageGraph) -> None:
    name = unique_name("reduce")
    touched = {block.index: block for crossing in pass_graph.strategy.sequences.crossings() for block in crossing}
    for index, block in touched.items():
        if not pass_graph.work.needs_backward and not block.goes_on:
            continue
        inputs = pass_graph.producers_of(["first"], [index])
        task = pass_graph.blocks.add_task(pass_graph.graph, name, index, _reduce, block, *pass_graph.constants, *inputs)
        pass_graph.scratch.resumable[task.key] = None
        if pass_graph.work.saved_outputs:
            pass_graph.add_producer(task, "deferred", [index])
            # The scan has no use for the largest item, so it should not have to fetch it.
            task = add_call(pass_graph.graph, (f"small-{name}", *index), _without, item_name("deferred", index), task)
        pass_graph.add_producer(task, "transfers", [index])
        if block.goes_on:
            pass_graph.add_producer(task, "forward", [next_in_time(index)])


def _in_groups(pass_graph: MessageGraph, indices: Sequence[Index]) -> list[Sequence[Index]]:
    """Give each task of a scan as many blocks as keep its messages small."""
    n_recursions = sum(len(recursions) for recursions in pass_graph.work.models)
    bytes_per_block = pass_graph.strategy.message_bytes // len(pass_graph.strategy.sequences.blocks) * n_recursions
    size = max(1, block_bytes() // (bytes_per_block + 1))
    return [tuple(indices[first : first + size]) for first in range(0, len(indices), size)]


def _add_forward_scan(pass_graph: MessageGraph, indices: Sequence[Index]) -> None:
    for group in _in_groups(pass_graph, indices):
        inputs = pass_graph.producers_of(["transfers", "forward"], group)
        task = add_call(pass_graph.graph, unique_name("scan"), _scan_forward, group, *pass_graph.constants, *inputs)
        pass_graph.add_producer(task, "forward", map(next_in_time, group))


def _add_backward_scan(pass_graph: MessageGraph, indices: Sequence[Index]) -> None:
    for group in reversed(_in_groups(pass_graph, indices)):
        is_last = group[-1] == indices[-1]
        inputs = pass_graph.producers_of(["transfers", "forward"], group) + pass_graph.producers_of(
            ["backward"], group[-1:]
        )
        task = add_call(
            pass_graph.graph, unique_name("scan"), _scan_back, group, is_last, *pass_graph.constants, *inputs
        )
        pass_graph.add_producer(task, "forward", group)
        pass_graph.add_producer(task, "backward", map(previous_in_time, group))


def _add_finishes(pass_graph: MessageGraph) -> None:
    name = unique_name("finish")
    by_slab: dict[Index, dict[Index, SequenceBlock]] = defaultdict(dict)
    for index, block in pass_graph.strategy.sequences.blocks.items():
        if pass_graph.work.has_results_in(block):
            by_slab[pass_graph.blocks.slab_of(index)][index] = block

    for blocks in by_slab.values():
        # A shared read waits for every message that its blocks need, or it would be held for the last.
        needed_by_slab = pass_graph.producers_of(_NEEDED_TO_FINISH, blocks)
        for index, block in blocks.items():
            arguments = (block, *pass_graph.constants, *pass_graph.producers_of(_NEEDED_TO_FINISH, [index]))
            if pass_graph.has_producer("deferred", index):
                task = add_call(pass_graph.graph, (name, *index), _finish_deferred, *arguments)
            else:
                task = pass_graph.blocks.add_task(
                    pass_graph.graph, name, index, _finish, *arguments, read_after=needed_by_slab
                )
            pass_graph.results[index] = task


def add_scan(pass_graph: MessageGraph) -> None:
    """Add a pass's tasks. Where no sequence crosses a block, there are only those that finish the blocks."""
    _add_reductions(pass_graph)
    for crossing in pass_graph.strategy.sequences.crossings():
        entered = [block.index for block in crossing[1:]]
        _add_forward_scan(pass_graph, entered[:-1])
        if pass_graph.work.needs_backward:
            _add_backward_scan(pass_graph, entered)
    _add_finishes(pass_graph)
