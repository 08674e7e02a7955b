"""An HMM over all blocks."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import dask.array as da
from dask.task_spec import TaskRef

from bigmix.blocks.blocks import Blocks
from bigmix.blocks.graphs import Index, add_by_model, add_call, add_tree, lazy_item, lazy_output, unique_name
from bigmix.blocks.hmm.boundaries import totals_by_boundaries
from bigmix.blocks.hmm.message_graph import BlockWork, MessageGraph, SavedItems, item_name
from bigmix.blocks.hmm.scan import add_scan
from bigmix.blocks.hmm.sequential import add_sequential
from bigmix.blocks.hmm.strategy import Strategy, choose_strategy
from bigmix.blocks.plan import sizes
from bigmix.blocks.scratch import InMemory
from bigmix.blocks.source import Source
from bigmix.emissions.base import Statistics
from bigmix.emissions.support.lags import LAGS
from bigmix.kernels.memory import Floats
from bigmix.models import HMM, Model
from bigmix.posterior.executor import Executor
from bigmix.posterior.hmm import e_step
from bigmix.posterior.hmm.forward import Recursions
from bigmix.posterior.hmm.scores import recursions_for, scores
from bigmix.posterior.outputs import Request

# Source work that this many slabs share is repeated in each: a sweep may reach them far apart.
_MOST_SHARING_SLABS = 8


def blocks_for(source: Source, strategy: Strategy) -> Blocks:
    """Cut a source as the strategy says."""
    are_independent = strategy.join == "none" and LAGS not in source.extras
    return Blocks(source, strategy.plan, 1 if are_independent else _MOST_SHARING_SLABS)


def _first_item(index: Index, stored: Floats) -> SavedItems:
    return {item_name("first", index): InMemory({"stored": stored})}


def _add_first_messages(pass_graph: MessageGraph, stored: da.Array) -> None:
    """Hand each sequence's stored message to the block in which the sequence begins."""
    sequences = pass_graph.strategy.sequences
    # The messages get one chunk for each block in which sequences begin.
    if pass_graph.blocks.source.sequence_edges is None:
        # Each cell of an array is a sequence, and begins in the first block along time.
        indices = [index for index in sequences.blocks if index[-1] == 0]
        chunked = stored.rechunk((*map(sizes, sequences.grid[:-1]), -1))
        chunk_indices = indices
    else:
        # Sequences lie end to end, and may begin in any block.
        indices = [index for index, block in sequences.blocks.items() if block.n_beginnings]
        chunked = stored.rechunk((tuple(sequences.blocks[index].n_beginnings for index in indices), -1))
        chunk_indices = [(number, 0) for number in range(len(indices))]

    name = unique_name("first_messages")
    pass_graph.graph.update(chunked.__dask_graph__())
    for index, chunk_index in zip(indices, chunk_indices, strict=True):
        chunk = TaskRef((chunked.name, *chunk_index))
        task = add_call(pass_graph.graph, (name, *index), _first_item, index, chunk)
        pass_graph.add_producer(task, "first", [index])


def message_graph(
    blocks: Blocks, strategy: Strategy, work: BlockWork, first_messages: da.Array | None = None
) -> MessageGraph:
    """Build the graph of one pass.

    `first_messages` holds the stored messages that earlier steps left, in the place of the model's start.
    """
    pass_graph = MessageGraph(blocks, strategy, work)
    if first_messages is not None:
        _add_first_messages(pass_graph, first_messages)
    if strategy.join == "sequential":
        add_sequential(pass_graph)
    else:
        add_scan(pass_graph)
    return pass_graph


def by_sequence(
    pass_graph: MessageGraph,
    tasks: Mapping[Index, TaskRef],
    item: str,
    last_axes: Sequence[int],
    dtype: str = "float64",
) -> da.Array:
    """Make the lazy array of an item that each block's task gives for the sequences that end in it."""
    sequences = pass_graph.strategy.sequences
    last_blocks = [block for block in sequences.blocks.values() if block.has_ends]
    if pass_graph.blocks.source.sequence_edges is None:
        by_chunk = {block.index[:-1]: tasks[block.index] for block in last_blocks}
        chunks = [sizes(edges) for edges in sequences.grid[:-1]]
    else:
        by_chunk = {(number,): tasks[block.index] for number, block in enumerate(last_blocks)}
        chunks = [tuple(block.n_ends for block in last_blocks)]
    chunks += [(length,) for length in last_axes]
    return lazy_item(pass_graph.graph, by_chunk, item, chunks, dtype)


def _as_hmm(model: Model) -> HMM:
    """Check that a model is an HMM, since the protocol of executors takes any model."""
    if not isinstance(model, HMM):
        raise TypeError(f"An HMM's executor cannot run a {type(model).__name__}.")
    return model


class HmmExecutor(Executor):
    """It runs HMMs of up to `n_states` states on a source, by Dask."""

    def __init__(
        self, source: Source, n_states: int, method: str, is_mixing: bool = True, first_messages: da.Array | None = None
    ) -> None:
        self._source = source
        self._method = method
        self._first_messages = first_messages
        self._strategy_for = partial(choose_strategy, source, n_states, is_mixing, method=method)

    @cached_property
    def strategy(self) -> Strategy:
        """The strategy for passes of EM."""
        return self._strategy_for()

    @cached_property
    def blocks(self) -> Blocks:
        return blocks_for(self._source, self.strategy)

    @cached_property
    def state(self) -> dict[str, bool]:
        """What a checkpoint must keep. Once boundaries fail, E-steps pass messages, and the two round differently."""
        return {"tries_boundaries": self.strategy.tries_boundaries}

    def totals(self, models: Sequence[Model], learn: bool) -> list[Statistics]:
        recursions = tuple(Recursions(_as_hmm(model), self._method) for model in models)
        totals = None
        # The state may have come from a checkpoint, so this run's strategy must allow boundaries too.
        if learn and self.state["tries_boundaries"] and self.strategy.tries_boundaries:
            totals = totals_by_boundaries(self.blocks, self.strategy.sequences, recursions)
            self.state["tries_boundaries"] = totals is not None
        if totals is None:
            totals = self._totals_by_messages(recursions, learn)
        return e_step.with_missing_count(totals, self._source.n_rows - self._source.n_padded)

    def _totals_by_messages(self, recursions: tuple[Recursions, ...], learn: bool) -> list[Statistics]:
        finish = partial(e_step.totals, learn=learn)
        work = BlockWork(recursions, finish, needs_backward=learn, only_ends=not learn, is_sum=True)
        pass_graph = message_graph(self.blocks, self.strategy, work)
        in_order = [pass_graph.results[index] for index in sorted(pass_graph.results)]
        return self.blocks.compute(pass_graph.graph, add_tree(pass_graph.graph, in_order, add_by_model))

    def scores(self, model: Model, request: Request) -> dict[str, da.Array]:
        hmm = _as_hmm(model)
        strategy = self._strategy_for(request, is_stepwise=hmm.latent.constant_moves() is None)
        work = BlockWork(
            (recursions_for(hmm, request.needs, self._method),),
            partial(scores, request=request),
            strategy.needs_backward,
            only_ends=all(output.per == "sequence" for output in request),
            saved_outputs=request.needs if strategy.saves_step_outputs else (),
        )
        pass_graph = message_graph(blocks_for(self._source, strategy), strategy, work, self._first_messages)
        chunks = [sizes(edges) for edges in strategy.sequences.grid]
        arrays = {}
        for output in request:
            if output.per == "sequence":
                last_axes = list(output.last_axis(model).values())
                arrays[output.name] = by_sequence(pass_graph, pass_graph.results, output.name, last_axes, output.dtype)
            else:
                arrays[output.name] = lazy_output(pass_graph.graph, pass_graph.results, output, chunks, model)
        return arrays
