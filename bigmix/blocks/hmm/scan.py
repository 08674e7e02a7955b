"""Blocks joined by a scan: all are reduced to transfer matrices at once, then scanned, then finished at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bigmix.blocks.blocks import Block
from bigmix.blocks.graphs import Index, add_call, unique_name
from bigmix.blocks.hmm.message_graph import (
    BlockMessages,
    MessageGraph,
    SavedItems,
    Work,
    item_name,
    merged_items,
    saved_messages,
)
from bigmix.blocks.hmm.plan import ALL, SequenceBlock, shifted
from bigmix.blocks.plan import block_bytes
from bigmix.blocks.scratch import Scratch
from bigmix.posterior.hmm.deferred import defer, resume
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.pieces import forward_with_cuts
from bigmix.posterior.hmm.scan import step_back, step_forward
from bigmix.posterior.hmm.scores import empty_step_outputs, from_step_outputs
from bigmix.posterior.hmm.transfers import Transfers, reduce_segments


def _reduce(data: Block, block: SequenceBlock, work: Work, scratch: Scratch, *given: SavedItems) -> SavedItems:
    """The first read. Segments that begin here are swept, and those that enter are reduced to transfers."""
    messages, entries = BlockMessages(work, block, merged_items(given)), {}
    transfers: dict[str, Any] = {}
    segments, (starts, stops) = messages.segments, messages.segments.bounds
    begins, goes_on = segments.flags(block.beginning), ~segments.flags(block.ending)
    swept, ends = begins if work.saved_outputs else begins & goes_on, starts.copy()
    for i, (run, forward) in enumerate(messages.runs(data.rows(work.vocabularies))):
        steps, own = empty_step_outputs(run, work.saved_outputs), forward[swept]
        forward_with_cuts(run, starts[swept], stops[swept], own, False, steps)
        forward[swept] = own
        if not begins.all():
            factors, ends[~begins], forward[~begins] = reduce_segments(run, starts[~begins], stops[~begins], steps)
            transfers |= {f"{i} {name}": array for name, array in factors._asdict().items()}
        if work.saved_outputs:
            entries[item_name("deferred", block.index)] = scratch.save(
                defer(run, starts, ends, forward, steps), for_rerun=True
            )
    if transfers:
        entries[item_name("transfers", block.index)] = scratch.save(transfers, for_rerun=True)
    return entries | (messages.save_forward(scratch) if (begins & goes_on).any() else {})


def _without(name: str, entries: SavedItems) -> SavedItems:
    return {key: saved for key, saved in entries.items() if key != name}


def _loaded(work: Work, entries: SavedItems, index: Index) -> list[tuple[Any, ForwardMessages, ForwardMessages]]:
    """Of each model: its recursions, the messages that enter a block, and the block's transfer matrices."""
    forward, factors = (entries[item_name(kind, index)].load() for kind in ("forward", "transfers"))
    return [
        (each, ForwardMessages(forward[str(i)]), Transfers(*(factors[f"{i} {n}"] for n in Transfers._fields)).matrices)
        for i, each in enumerate(work.models)
    ]


def _scan_forward(indices: Sequence[Index], work: Work, scratch: Scratch, *given: SavedItems) -> SavedItems:
    entries, names = merged_items(given), [item_name("forward", shifted(index, 1)) for index in indices]
    for index, name in zip(indices, names, strict=True):
        entries[name] = saved_messages(scratch, (step_forward(*each) for each in _loaded(work, entries, index)))
    return {name: entries[name] for name in names}


def _scan_back(indices: Sequence[Index], is_last: bool, work: Work, scratch: Scratch, *given: SavedItems) -> SavedItems:
    entries, own = merged_items(given), {}
    if is_last:
        leaving = [step_forward(*each) for each in _loaded(work, entries, indices[-1])]
        backward = [recursions.at_end(len(leaving[0])) for recursions in work.models]
        for each, forward in zip(backward, leaving, strict=True):
            each.beta_to_gamma(forward, np.arange(len(each)))
    else:
        backward = [BackwardMessages(values) for values in entries[item_name("backward", indices[-1])].load().values()]
    for index in reversed(indices):
        loaded = _loaded(work, entries, index)
        backward = [step_back(*each, following) for each, following in zip(loaded, backward, strict=True)]
        own[item_name("forward", index)] = saved_messages(scratch, (forward for _, forward, _ in loaded))
        own[item_name("backward", shifted(index, -1))] = saved_messages(scratch, backward)
    return own


def _finish(data: Block, block: SequenceBlock, work: Work, _: Scratch, *given: SavedItems) -> Any:
    return BlockMessages(work, block, merged_items(given)).finish(data.rows(work.vocabularies))


def _finish_deferred(block: SequenceBlock, work: Work, _: Scratch, *given: SavedItems) -> Any:
    entries = merged_items(given)
    messages, deferred = BlockMessages(work, block, entries), entries[item_name("deferred", block.index)].load()
    steps = resume(work.models[0], deferred, messages.segments, messages.forward[0], work.saved_outputs)
    return from_step_outputs(steps, messages.segments, messages.forward[0], messages.backward[0], work.saved_outputs)


def _add_reductions(built: MessageGraph) -> None:
    name, work = unique_name("reduce"), built.work
    touched = {b.index: b for crossing in built.strategy.sequences.crossings() for b in crossing}
    for index, block in touched.items():
        if work.needs_backward or block.ending != ALL:
            given = built.producers_of(["first", *["forward"] * (not index[-1])], [index])
            task = built.blocks.add_task(built.graph, name, index, _reduce, block, *built.constants, *given)
            built.scratch.resumable[task.key] = None
            if work.saved_outputs:  # The scan has no use for the largest entry, so it should not have to fetch it.
                built.add_producer(task, "deferred", [index])
                task = add_call(built.graph, (f"small-{name}", *index), _without, item_name("deferred", index), task)
            built.add_producer(task, "transfers", [index])
            built.add_producer(task, "forward", [shifted(index, 1)] * (block.ending != ALL))


def _add_scans(built: MessageGraph, indices: Sequence[Index]) -> None:
    """`indices` are of the blocks that some sequences enter. Each task takes as many as keep its messages small."""
    size = built.strategy.message_bytes // len(built.strategy.sequences.blocks) * sum(map(len, built.work.models))
    length = max(1, block_bytes() // (size + 1))

    def add(function: Any, group: Sequence[Index], *arguments: Any) -> Any:
        given = built.producers_of(["transfers", "forward"], group)
        given += built.producers_of(["backward"] * len(arguments), group[-1:])
        return add_call(built.graph, unique_name("scan"), function, tuple(group), *arguments, *built.constants, *given)

    for first in range(0, len(indices) - 1, length):
        group = indices[:-1][first : first + length]
        built.add_producer(add(_scan_forward, group), "forward", [shifted(index, 1) for index in group])
    for first in reversed(range(0, len(indices), length) if built.work.needs_backward else ()):
        group = indices[first : first + length]
        task = add(_scan_back, group, first + length >= len(indices))
        built.add_producer(task, "forward", group)
        built.add_producer(task, "backward", [shifted(index, -1) for index in group])


def add_scan(built: MessageGraph) -> None:
    """Where no sequence crosses a block, only the tasks that finish the blocks are added."""
    _add_reductions(built)
    for crossing in built.strategy.sequences.crossings():
        _add_scans(built, [block.index for block in crossing[1:]])
    name, kinds, by_slab = unique_name("finish"), ("first", "forward", "backward", "deferred"), {}  # type: ignore[var-annotated]
    for index, block in built.strategy.sequences.blocks.items():
        if block.has_ends or not built.work.only_ends:
            by_slab.setdefault(built.blocks.slab_of(index), {})[index] = block
    for blocks in by_slab.values():
        # A shared read waits for every message that its blocks need, or it would be held for the last.
        gate = built.producers_of(kinds, blocks)
        for index, block in blocks.items():
            given = block, *built.constants, *built.producers_of(kinds, [index])
            if item_name("deferred", index) in built.producers:
                built.results[index] = add_call(built.graph, (name, *index), _finish_deferred, *given)
            else:
                built.results[index] = built.blocks.add_task(built.graph, name, index, _finish, *given, read_after=gate)
