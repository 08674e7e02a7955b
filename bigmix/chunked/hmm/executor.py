"""An HMM over all blocks."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from bigmix.chunked.blocks import Block, Index, unique_name
from bigmix.chunked.graphs import add_call, add_constant, add_each, add_tree, compute, lazy_item
from bigmix.chunked.hmm.message_graph import Message, MessageGraph
from bigmix.chunked.hmm.plan import ALL, Cut, SequencePlan
from bigmix.chunked.plan import sizes
from bigmix.chunked.reading import Graph
from bigmix.chunked.source import Source
from bigmix.emissions.base import Statistics
from bigmix.inference.hmm import boundaries, e_step, posteriors
from bigmix.inference.hmm.forward import ForwardPass, Recursion, is_mixing
from bigmix.inference.hmm.posteriors import LOOKING_AHEAD, OF_PATHS, Segments
from bigmix.inference.imputation import imputed
from bigmix.inference.outputs import FILTER_STATE, IMPUTED, OUTPUTS
from bigmix.kernels.memory import Array, Floats
from bigmix.models import HMM


def _block_totals(
    learn: bool, block: Block, runner: ForwardPass, segments: Segments, pasts: Floats, futures: Floats
) -> Statistics:
    return e_step.totals(runner, segments, pasts, futures, learn)


def _block_run(block: Block, cut: Cut, recursions: Sequence[Recursion]) -> boundaries.Run | None:
    return boundaries.open_run(recursions, block.rows(recursions[0].model.emission.vocabularies), cut.segments(block))


def _totals_of(run: boundaries.Run | None) -> list[Statistics] | None:
    return None if run is None else run.totals


def _add_all(*parts: list[Statistics] | None) -> list[Statistics] | None:
    return None if any(part is None for part in parts) else add_each(*parts)  # type: ignore[arg-type]


class HmmPasses:
    """Each call is one pass over the data, and gives the totals of every model.

    Where sequences cross long blocks, an E-step first tries `seams`, which reads them once. If that
    fails, it and the later ones pass messages and read twice. The two round differently, so a
    checkpoint must keep `memory`.
    """

    def __init__(self, source: Source, n_states: int, method: str, forgetful: bool = True) -> None:
        self._chains = self._seam_chains = SequencePlan(source, n_states, n_states, forgetful)
        self._method: Any = method
        self.memory = {"tries_seams": forgetful and self._chains.suit_seams}
        if self.memory["tries_seams"] and not self._chains.by_transfers:
            self._seam_chains = SequencePlan(source, n_states, n_states, forgetful, for_seams=True)
        self.blocks = self._seam_chains.blocks

    def _by_seams(self, recursions: Sequence[Recursion]) -> list[Statistics] | None:
        graph, name, columns = self.blocks.new_graph(), unique_name("run"), {}  # type: ignore[var-annotated]
        shared = add_constant(graph, "recursions", tuple(recursions))
        for index, cut in self._seam_chains.cuts.items():
            columns.setdefault(index[:-1], []).append(self.blocks.add_task(graph, name, index, _block_run, cut, shared))
        # A small fan-in, since runs wait in memory with the rows of their edges.
        runs = [add_tree(graph, column, boundaries.joined, shared, fan_in=4) for column in columns.values()]
        totals = [add_call(graph, (f"totals-{name}", i), _totals_of, run) for i, run in enumerate(runs)]
        return compute(graph, add_tree(graph, totals, _add_all))

    def _by_messages(self, recursions: Sequence[Recursion], learn: bool) -> list[Statistics]:
        passage = MessageGraph(
            self._chains, recursions, partial(_block_totals, learn), looks_ahead=learn, only_ends=not learn
        )
        parts = [passage.results[index] for index in sorted(passage.results)]
        return compute(passage.graph, add_tree(passage.graph, parts, add_each))

    def __call__(self, models: Sequence[HMM], learn: bool) -> list[Statistics]:
        recursions, each = [Recursion(model, self._method) for model in models], None
        if learn and self.memory["tries_seams"]:
            each = self._by_seams(recursions)
            self.memory["tries_seams"] = each is not None
        return [
            {**totals, "missing": self.blocks.source.n_rows - totals["observed"]}
            for totals in each or self._by_messages(recursions, learn)
        ]


def _block_scores(
    outputs: Sequence[str],
    is_table: bool,
    block: Block,
    runner: ForwardPass,
    segments: Segments,
    pasts: Floats,
    futures: Floats,
) -> dict[str, Array]:
    own = [name for name in outputs if (name in OF_PATHS) == (runner.recursion.method == "viterbi")]
    results = posteriors.scores(runner, segments, pasts, futures, ["responsibility"] if IMPUTED in own else own)
    if IMPUTED in own:
        results = {IMPUTED: imputed(runner.model.emission, runner.rows, results["responsibility"])}
    for name, values in results.items():
        if OUTPUTS[name].per != "sequence":
            results[name] = values.reshape(block.shape + values.shape[1:])
        elif not is_table and segments.all_end:
            results[name] = values.reshape(block.shape[:-1] + values.shape[1:])
    return results


def _joined(each: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    return {name: values for results in each for name, values in results.items()}


def by_sequence(
    chains: SequencePlan, graph: Graph, tasks: Mapping[Index, TaskRef], item: str, extra: list[Any]
) -> da.Array:
    """The array of an item that each block gives for the sequences that end in it."""
    ends = [index for index, cut in chains.cuts.items() if cut.has_ends]
    if chains.blocks.source.sequence_edges is None:
        ending, chunks = {index[:-1]: tasks[index] for index in ends}, list(map(sizes, chains.blocks.plan.blocks[:-1]))
    else:
        ending, chunks = (
            {(i,): tasks[index] for i, index in enumerate(ends)},
            [tuple(chains.cuts[i].n_ends for i in ends)],
        )
    return lazy_item(graph, ending, item, chunks + extra, np.float64)


def _as_opening(count: int, states: Floats) -> Message:
    return Message(ALL, [states.reshape(-1, states.shape[-1])] * count)


def _openings(states: da.Array, chains: SequencePlan, count: int) -> Callable[[Graph, Index], TaskRef]:
    states, name = states.rechunk((*map(sizes, chains.blocks.plan.blocks[:-1]), -1)), unique_name("opening")

    def opening(graph: Graph, column: Index) -> TaskRef:
        if (states.name, *column, 0) not in graph:
            graph.update(states.__dask_graph__())
        return add_call(graph, (name, *column, 0), _as_opening, count, TaskRef((states.name, *column, 0)))

    return opening


def hmm_scores(
    model: HMM, source: Source, outputs: Sequence[str], method: Any, opening: da.Array | None = None
) -> tuple[dict[str, da.Array], dict[Any, Any]]:
    """The results, and the keys of the messages. `opening` is the filter state of earlier steps."""
    k, is_table = model.n_states, source.sequence_edges is not None
    chains = SequencePlan(
        source,
        k,
        max(k, sum(OUTPUTS[name].bytes_per_row(k, model.emission.n_features) for name in outputs)),
        is_mixing(model),
    )
    methods: list[Any] = [("log" if "log_responsibility" in outputs else method)] * (not set(outputs) <= set(OF_PATHS))
    methods += ["viterbi"] * (not set(outputs).isdisjoint(OF_PATHS))
    passage = MessageGraph(
        chains,
        [Recursion(model, each) for each in methods],
        partial(_block_scores, tuple(outputs), is_table),
        looks_ahead=not set(outputs).isdisjoint((*LOOKING_AHEAD, IMPUTED)),
        only_ends=all(OUTPUTS[name].per == "sequence" for name in outputs),
        openings=None if opening is None else _openings(opening, chains, len(methods)),
    )
    graph, name = passage.graph, unique_name("score")
    tasks = {index: add_call(graph, (name, *index), _joined, task) for index, task in passage.results.items()}
    chunks = [sizes(edges) for edges in chains.blocks.plan.blocks]
    extra = {"observation": [], "class": [(k,)], "feature": [(model.emission.n_features,)]}
    arrays = {}
    for name, output in ((name, OUTPUTS[name]) for name in outputs):
        if output.per == "sequence":
            arrays[name] = by_sequence(chains, graph, tasks, name, [(k + 3,)] * (name == FILTER_STATE))
        else:
            arrays[name] = lazy_item(graph, tasks, name, chunks + extra[output.per], output.dtype)
    return arrays, passage.milestones
