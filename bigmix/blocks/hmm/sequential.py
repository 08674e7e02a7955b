"""Blocks joined by sweeps: forward through time, and then back. With no burn-in, it suits any chain and chunks.

A *stage* is one task: some consecutive slabs of one column of chunks, cut into strips of sequences. The
stages of a column run one after another, so each works on a few threads of its own.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import groupby
from operator import getitem
from typing import Any

import dask
import numpy as np
from dask.system import CPU_COUNT
from dask.task_spec import List

from bigmix.blocks.blocks import Block, Read, cell_at, cells
from bigmix.blocks.graphs import Index, add_call, add_each, unique_name
from bigmix.blocks.hmm.message_graph import BlockMessages, MessageGraph, SavedItems, Work, item_name, merged_items
from bigmix.blocks.hmm.plan import ALL, SequenceBlock, shifted
from bigmix.blocks.hmm.strategy import MOST_THREADS
from bigmix.blocks.reading import Region
from bigmix.blocks.scratch import Scratch
from bigmix.blocks.spool import Spool
from bigmix.kernels.memory import Array
from bigmix.posterior.categories import encoded
from bigmix.posterior.hmm.scores import labels, step_outputs
from bigmix.posterior.rows import Rows


@dataclass(frozen=True)
class _Stage:
    region: Region
    blocks: Sequence[SequenceBlock]
    """Strip after strip, each in the order of the sweep."""
    dtypes: Sequence[np.dtype]
    n_columns: int

    @property
    def n_threads(self) -> int:
        is_serial = dask.config.get("scheduler", None) in ("sync", "synchronous", "single-threaded")
        cores = 1 if is_serial else dask.config.get("num_workers", None) or CPU_COUNT
        return min(math.ceil(cores / self.n_columns), MOST_THREADS)


def _numeric(read: Read, work: Work) -> Block:
    slab = read()
    with slab.naming_faults():
        return replace(slab, arrays=[each.reshape(*slab.shape, -1) for each in encoded(slab.arrays, work.vocabularies)])


def _visit_blocks(
    stage: _Stage,
    reads: Sequence[Read],
    work: Work,
    entries: SavedItems,
    visit: Callable[[BlockMessages, Rows | None], Any],
) -> list[Any]:
    """What `visit` gives for each block. It may add to `entries` for the next block of its strip."""
    with ExitStack() as stack:
        slabs: Any = None
        if len(reads) > 1:
            slabs = stack.enter_context(closing(Spool(stage.region, stage.dtypes)))
        elif reads:
            slabs = _numeric(reads[0], work)
        pool = ThreadPoolExecutor(stage.n_threads)
        stack.callback(pool.shutdown, cancel_futures=True)
        list(pool.map(lambda read: slabs.add(_numeric(read, work)), reads if len(reads) > 1 else ()))

        def along(strip: Sequence[SequenceBlock]) -> list[Any]:
            done = []
            for block in strip:
                data = slabs and slabs.part(block.region)
                with data.naming_faults() if data else ExitStack():
                    done.append(visit(BlockMessages(work, block, entries), data and data.rows(())))
            return done

        strips = [list(strip) for _, strip in groupby(stage.blocks, lambda block: block.index[:-1])]
        return [each for done in pool.map(along, strips) for each in done]


def _sweep(stage: _Stage, reads: Sequence[Read], work: Work, scratch: Scratch, *given: SavedItems) -> SavedItems:
    entries = merged_items(given)

    def visit(messages: BlockMessages, rows: Any) -> SavedItems:
        own, index = {}, messages.block.index
        for run, forward in messages.runs(rows):
            steps = step_outputs(run, messages.segments, forward, work.saved_outputs)
            own = {
                item_name(k, index): scratch.save({k: v}, for_rerun=True) for k, v in steps._asdict().items() if len(v)
            }
        entries.update(own := own | messages.save_forward(scratch))
        return own

    return merged_items(_visit_blocks(stage, reads, work, entries, visit))


def _finish(
    stage: _Stage, reads: Sequence[Read], work: Work, scratch: Scratch, *given: SavedItems
) -> tuple[SavedItems, Any]:
    """The messages for the next stage; and the totals, or the entries of the results."""
    entries = merged_items(given)

    def visit(messages: BlockMessages, rows: Any) -> tuple[SavedItems, Any]:
        index, pointers = messages.block.index, entries.get(item_name("pointers", messages.block.index))
        if pointers is None:
            results = messages.finish(rows)
        else:
            results = {"label": labels(pointers.load()["pointers"], messages.segments.edges, messages.backward[0])}
        entries.update(
            handed := messages.save_backward(scratch) if work.needs_backward else messages.save_forward(scratch)
        )
        return handed, results if work.is_sum else {item_name("results", index): scratch.save(results)}

    handed, results = zip(*_visit_blocks(stage, reads, work, entries, visit), strict=True)
    return merged_items(handed), add_each(*results) if work.is_sum else merged_items(results)


def _results(index: Index, *given: SavedItems) -> dict[str, Array]:
    entries, names = merged_items(given), (item_name("results", index), item_name("log_density", index))
    return merged_items(entries[name].load() for name in names if name in entries)


def _stages(built: MessageGraph) -> Iterator[tuple[_Stage, list[Any]]]:
    """Each with the reads of its slabs, column after column in time order."""
    source, slabs = built.blocks.source, built.strategy.plan.slabs
    grid, has_categories = (*slabs[:-1], built.strategy.stages), any(built.work.vocabularies)
    dtypes = [np.dtype("f4" if each.dtype == np.float32 and not has_categories else "f8") for each in source.columns]
    blocks: dict[Index, list[SequenceBlock]] = {}
    reads: dict[Index, list[Any]] = {}
    for block in built.strategy.sequences.blocks.values():
        blocks.setdefault(cell_at(grid, block.region), []).append(block)
    for index, region in built.blocks.slabs.items():
        reads.setdefault(cell_at(grid, region), []).append(built.blocks.reads[index])
    for index, region in cells(grid):
        yield _Stage(region, blocks[index], dtypes, math.prod(len(edges) - 1 for edges in slabs[:-1])), reads[index]


def add_sequential(built: MessageGraph) -> None:
    work, stages, sweeps, finishes = built.work, list(_stages(built)), unique_name("sweep"), unique_name("finish")

    def add(key: Any, function: Any, stage: _Stage, reads: list[Any], blocks: Any, kinds: Sequence[str]) -> Any:
        given = built.producers_of(kinds, [block.index for block in blocks])
        return add_call(
            built.graph, key, function, replace(stage, blocks=blocks), List(*reads), *built.constants, *given
        )

    for number, (stage, reads) in enumerate(stages if work.needs_backward or work.only_ends else ()):
        if blocks := [block for block in stage.blocks if block.ending != ALL]:
            task, indices = add((sweeps, number), _sweep, stage, reads, blocks, ["forward"]), [b.index for b in blocks]
            built.scratch.resumable[task.key] = None
            built.add_producer(task, "forward", [shifted(index, 1) for index in indices])
            for kind in ("pointers", "log_density") if work.saved_outputs else ():
                built.add_producer(task, kind, indices)
    step, kind = (-1, "backward") if work.needs_backward else (1, "forward")
    for number, (stage, reads) in enumerate(stages[::step]):
        if not (blocks := [block for block in stage.blocks[::step] if block.has_ends or not work.only_ends]):
            continue
        indices = [b.index for b in blocks]
        is_saved = all(item_name("pointers", b.index) in built.producers for b in blocks)
        kinds = ["backward", "pointers", *["forward"] * (not is_saved)]
        both = add((finishes, number), _finish, stage, [] if is_saved else reads, blocks, kinds)
        handed, results = (add_call(built.graph, (f"{finishes}-{i}", number), getitem, both, i) for i in (0, 1))
        built.scratch.resumable[handed.key] = both.key
        built.add_producer(handed, kind, [shifted(index, step) for index in indices])
        built.results[indices[0]] = results
        for index in indices if not work.is_sum else ():
            given = results, *built.producers_of(["log_density"], [index])
            built.results[index] = add_call(built.graph, (f"results-{finishes}", *index), _results, index, *given)
