"""An HMM over all blocks."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import dask.array as da
from dask.task_spec import TaskRef

from bigmix.blocks.blocks import Blocks
from bigmix.blocks.graphs import Index, add_call, add_each, add_tree, compute, lazy_item, lazy_output, unique_name
from bigmix.blocks.hmm.boundaries import totals_by_boundaries
from bigmix.blocks.hmm.message_graph import MessageGraph, SavedItems, Work, item_name
from bigmix.blocks.hmm.scan import add_scan
from bigmix.blocks.hmm.sequential import add_sequential
from bigmix.blocks.hmm.strategy import Strategy, choose_strategy
from bigmix.blocks.plan import sizes
from bigmix.blocks.scratch import InMemory
from bigmix.blocks.source import Source
from bigmix.emissions.base import Statistics
from bigmix.emissions.lags import LAGS
from bigmix.kernels.memory import Floats
from bigmix.posterior.executor import Executor
from bigmix.posterior.hmm import e_step
from bigmix.posterior.hmm.forward import Recursions
from bigmix.posterior.hmm.scores import recursions_for, scores
from bigmix.posterior.outputs import Request

# Source work that this many slabs share is repeated in each: a sweep may reach them far apart.
_MOST_SHARING_SLABS = 8


def blocks_for(source: Source, strategy: Strategy) -> Blocks:
    return Blocks(
        source, strategy.plan, 1 if strategy.join == "none" and LAGS not in source.extras else _MOST_SHARING_SLABS
    )


def _first_messages(kind: str, index: Index, states: Floats) -> SavedItems:
    return {item_name(kind, index): InMemory({"0": states.reshape(-1, 1, states.shape[-1])})}


def _add_first_messages(built: MessageGraph, messages: da.Array) -> None:
    """An array's enter its first blocks. A table's go to the blocks in which its sequences begin."""
    plan, name = built.strategy.sequences, unique_name("first_messages")
    if built.blocks.source.sequence_edges is None:
        kind, chunks = "forward", list(map(sizes, plan.grid[:-1]))
        places = {index: index for index in plan.blocks if not index[-1]}
    else:
        counts = {i: n for i, block in plan.blocks.items() if (n := block.segments.flags(block.beginning).sum())}
        kind, chunks, places = "first", [tuple(counts.values())], {index: (i, 0) for i, index in enumerate(counts)}
    states = messages.rechunk((*chunks, -1))
    built.graph.update(states.__dask_graph__())
    for index, place in places.items():
        task = add_call(built.graph, (name, *index), _first_messages, kind, index, TaskRef((states.name, *place)))
        built.add_producer(task, kind, [index])


def message_graph(
    blocks: Blocks, strategy: Strategy, work: Work, first_messages: da.Array | None = None
) -> MessageGraph:
    """`first_messages` holds the forward messages that earlier steps left, in place of the model's start."""
    built = MessageGraph(blocks, strategy, work)
    if first_messages is not None:
        _add_first_messages(built, first_messages)
    (add_sequential if strategy.join == "sequential" else add_scan)(built)
    return built


def by_sequence(
    built: MessageGraph, tasks: Mapping[Index, TaskRef], item: str, extra: list[Any], dtype: str = "float64"
) -> da.Array:
    """The array of an item that each block gives for the sequences that end in it."""
    sequences = built.strategy.sequences
    ends = [block for block in sequences.blocks.values() if block.has_ends]
    if built.blocks.source.sequence_edges is None:
        ending, chunks = {block.index[:-1]: tasks[block.index] for block in ends}, list(map(sizes, sequences.grid[:-1]))
    else:
        ending, chunks = {(i,): tasks[b.index] for i, b in enumerate(ends)}, [tuple(block.n_ends for block in ends)]
    return lazy_item(built.graph, ending, item, chunks + extra, dtype)


class HmmExecutor(Executor):
    """Once boundaries fail, E-steps pass messages. The two round differently, so a checkpoint keeps `state`."""

    def __init__(
        self, source: Source, n_states: int, method: str, is_mixing: bool = True, first_messages: da.Array | None = None
    ) -> None:
        self._source, self._method, self._first_messages = source, method, first_messages
        self._choose = partial(choose_strategy, source, n_states, is_mixing, method=method)

    @cached_property
    def strategy(self) -> Strategy:
        """The strategy for passes of EM."""
        return self._choose()

    @cached_property
    def blocks(self) -> Blocks:
        return blocks_for(self._source, self.strategy)

    @cached_property
    def state(self) -> dict[str, bool]:
        return {"tries_boundaries": self.strategy.tries_boundaries}

    def totals(self, models: Sequence[Any], learn: bool) -> list[Statistics]:
        recursions, each = tuple(Recursions(model, self._method) for model in models), None
        if learn and self.state["tries_boundaries"] and self.strategy.tries_boundaries:
            each = totals_by_boundaries(self.blocks, self.strategy.sequences, recursions)
            self.state["tries_boundaries"] = each is not None
        if each is None:
            work = Work(recursions, partial(e_step.totals, learn=learn), learn, only_ends=not learn, is_sum=True)
            built = message_graph(self.blocks, self.strategy, work)
            each = compute(
                built.graph, add_tree(built.graph, [built.results[i] for i in sorted(built.results)], add_each)
            )
        return e_step.with_missing_count(each, self._source.n_rows - self._source.n_padded)

    def scores(self, model: Any, request: Request) -> dict[str, da.Array]:
        strategy = self._choose(request)
        work = Work(
            (recursions_for(model, request.needs, self._method),),
            partial(scores, request=request),
            strategy.needs_backward,
            only_ends=all(output.per == "sequence" for output in request),
            saved_outputs=request.needs if strategy.saves_step_outputs else (),
        )
        built = message_graph(blocks_for(self._source, strategy), strategy, work, self._first_messages)
        chunks = [sizes(edges) for edges in strategy.sequences.grid]
        arrays = {}
        for output in request:
            if output.per == "sequence":
                last = [(length,) for length in output.last_axis(model).values()]
                arrays[output.name] = by_sequence(built, built.results, output.name, last, output.dtype)
            else:
                arrays[output.name] = lazy_output(built.graph, built.results, output, chunks, model)
        return arrays
