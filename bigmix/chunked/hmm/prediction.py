"""Each sequence's prediction for the step after its last observed one."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from bigmix.chunked.blocks import Block, unique_name
from bigmix.chunked.graphs import add_call
from bigmix.chunked.hmm.executor import by_sequence
from bigmix.chunked.hmm.message_graph import MessageGraph
from bigmix.chunked.hmm.plan import SequencePlan
from bigmix.chunked.source import Source
from bigmix.inference.hmm.e_step import sweep
from bigmix.inference.hmm.forward import ForwardPass, Recursion, is_mixing, observed_stops
from bigmix.inference.hmm.posteriors import Segments
from bigmix.kernels.hmm.steps import OWN
from bigmix.kernels.memory import Floats
from bigmix.models import HMM


def _after_last_observed(
    block: Block, runner: ForwardPass, segments: Segments, pasts: Floats, futures: Floats
) -> Floats:
    """Log-weights for each segment; NaN for one with no observation."""
    starts, stops = segments.bounds
    ends = observed_stops(runner.rows, starts, stops)
    sweep(runner, starts, ends, pasts)
    weights = np.where((ends > starts)[:, None], pasts[:, :OWN], np.nan)
    if not segments.all_end:
        sweep(runner, ends, stops, pasts)
    return weights


def _latest(
    ending: slice, shape: tuple[int, ...], which: Sequence[slice], own: Sequence[Floats], *earlier: Sequence[Floats]
) -> dict[str, Floats]:
    weights = own[0].copy()
    for segments, (before,) in zip(which[-2::-1], earlier[::-1], strict=True):
        weights[which[-1]] = np.where(np.isnan(weights[which[-1]]), before[segments], weights[which[-1]])
    with np.errstate(invalid="ignore"):  # Zero likelihood leaves no state.
        weights = np.exp(weights[ending] - weights[ending].max(axis=1, keepdims=True))
    return {"next": (weights / weights.sum(axis=1, keepdims=True)).reshape(*shape, weights.shape[1])}


def next_states(model: HMM, source: Source, method: Any) -> da.Array:
    """(*sequences, states)."""
    chains = SequencePlan(source, model.n_states, model.n_states, is_mixing(model))
    passage = MessageGraph(chains, [Recursion(model, method)], _after_last_observed, looks_ahead=False)
    crossings, name, tasks = {chain[-1][0]: chain for chain in chains.crossings()}, unique_name("ending"), {}
    for index, cut in chains.cuts.items():
        if cut.has_ends:
            chain, region = crossings.get(index, []), chains.blocks.regions[index]
            shape = (cut.n_ends,) if cut.edges is not None else tuple(span.stop - span.start for span in region[:-1])
            given = passage.results[index], *(passage.results[before] for before, _ in chain[:-1])
            tasks[index] = add_call(
                passage.graph, (name, *index), _latest, cut.ending, shape, [w for _, w in chain], *given
            )
    return by_sequence(chains, passage.graph, tasks, "next", [(model.n_states,)])
