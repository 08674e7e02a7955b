"""Each sequence's prediction for the step after its last observed one."""

from collections.abc import Mapping

import dask.array as da
import numpy as np

from bigmix.chunked.graphs import add_call, unique_name
from bigmix.chunked.hmm.executor import blocks_for, by_sequence, message_graph
from bigmix.chunked.hmm.message_graph import Work
from bigmix.chunked.hmm.plan import SequenceBlock
from bigmix.chunked.hmm.strategy import choose_strategy
from bigmix.chunked.source import Source
from bigmix.inference.hmm.forward import ForwardPass, Recursions, is_mixing
from bigmix.inference.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.inference.hmm.pieces import forward_with_cuts
from bigmix.inference.hmm.segments import Segments, observed_stops
from bigmix.kernels.memory import Floats
from bigmix.models import HMM


def _after_last_observed(
    run: ForwardPass, segments: Segments, forward: ForwardMessages, _: BackwardMessages
) -> dict[str, Floats]:
    """Log-weights for each segment; NaN for one with no observation."""
    starts, stops = segments.bounds
    ends = observed_stops(run.rows, starts, stops)
    forward_with_cuts(run, starts, ends, forward)
    weights = np.where((ends > starts)[:, None], forward.log_weights[:, 0], np.nan)
    if not segments.all_end:
        forward_with_cuts(run, ends, stops, forward)
    return {"next": weights}


def _latest(block: SequenceBlock, own: Mapping[str, Floats], *earlier: Mapping[str, Floats]) -> dict[str, Floats]:
    weights = own["next"].copy()
    for before in reversed(earlier):
        np.copyto(weights[block.entering], before["next"][block.leaving], where=np.isnan(weights[block.entering]))
    with np.errstate(invalid="ignore"):  # Zero likelihood leaves no state.
        weights = np.exp(weights[block.ending] - weights[block.ending].max(axis=1, keepdims=True))
    return {"next": weights / weights.sum(axis=1, keepdims=True)}


def next_states(model: HMM, source: Source, method: str) -> da.Array:
    """(*sequences, states)."""
    strategy = choose_strategy(source, model.n_states, is_mixing(model))
    work = Work((Recursions(model, method),), _after_last_observed, needs_backward=False)
    built, name, tasks = message_graph(blocks_for(source, strategy), strategy, work), unique_name("prediction"), {}
    earlier = {crossing[-1].index: crossing[:-1] for crossing in strategy.sequences.crossings()}
    for index, block in strategy.sequences.blocks.items():
        if block.has_ends:
            given = [built.results[each.index] for each in (block, *earlier.get(index, ()))]
            tasks[index] = add_call(built.graph, (name, *index), _latest, block, *given)
    return by_sequence(built, tasks, "next", [(model.n_states,)])
