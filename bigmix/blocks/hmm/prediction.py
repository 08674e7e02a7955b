"""Where each sequence stands after its last observed step."""

from collections.abc import Mapping

import dask.array as da
import numpy as np

from bigmix.blocks.graphs import add_call, unique_name
from bigmix.blocks.hmm.executor import blocks_for, by_sequence, message_graph
from bigmix.blocks.hmm.message_graph import Work
from bigmix.blocks.hmm.plan import SequenceBlock
from bigmix.blocks.hmm.strategy import choose_strategy
from bigmix.blocks.source import Source
from bigmix.emissions.lags import LAGS
from bigmix.emissions.side_columns import SideColumn
from bigmix.kernels.memory import Floats
from bigmix.models import HMM
from bigmix.models.terms import terms_of
from bigmix.posterior.hmm.forward import ForwardPass, Recursions, is_mixing
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.pieces import forward_with_cuts
from bigmix.posterior.hmm.segments import Segments, observed_stops

CLOCK = SideColumn("clock", "neither", "keep", is_variable=False)
"""The side column of times, as numbers."""


def _width(model: HMM) -> int:
    return model.n_states + 1 + terms_of(model).lags * model.emission.n_features


def _after_last_observed(
    run: ForwardPass, segments: Segments, forward: ForwardMessages, _: BackwardMessages
) -> dict[str, Floats]:
    """For each segment: log-weights, the time and the next lags; NaN for one with no observation."""
    (starts, stops), rows, k = segments.bounds, run.rows, run.model.n_states
    # A step that lacks a covariate or a lag still says where the future begins.
    ends = observed_stops(rows.without_extras() if terms_of(run.model) else rows, starts, stops)
    forward_with_cuts(run, starts, ends, forward)
    found, (seen,) = np.full((len(starts), _width(run.model)), np.nan), np.nonzero(ends > starts)
    found[seen, :k], extras = forward.log_weights[seen, 0], rows.extras_of(ends[seen] - 1)
    if CLOCK in rows.side_columns:
        found[seen, k] = rows.values_of(CLOCK, ends[seen] - 1)[0, : len(seen)]
    if LAGS in extras:
        lags = np.vstack([rows.gather(ends[seen] - 1), extras[LAGS]])
        found[seen, k + 1 :] = lags[: len(extras[LAGS]), : len(seen)].T
    if not segments.all_end:
        forward_with_cuts(run, ends, stops, forward)
    return {"next": found}


def _latest(
    block: SequenceBlock, k: int, own: Mapping[str, Floats], *earlier: Mapping[str, Floats]
) -> dict[str, Floats]:
    found = own["next"].copy()
    for before in reversed(earlier):
        np.copyto(found[block.entering], before["next"][block.leaving], where=np.isnan(found[block.entering, :1]))
    weights = found[block.ending, :k]
    with np.errstate(invalid="ignore"):  # Zero likelihood leaves no state.
        weights[...] = np.exp(weights - weights.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    return {"next": found[block.ending]}


def last_steps(model: HMM, source: Source, method: str) -> da.Array:
    """(*sequences, columns): the probabilities of the forward message, the `CLOCK`, and the next step's lags."""
    strategy = choose_strategy(source, model.n_states, is_mixing(model))
    work = Work((Recursions(model, method),), _after_last_observed, needs_backward=False)
    built, name, tasks = message_graph(blocks_for(source, strategy), strategy, work), unique_name("prediction"), {}
    earlier = {crossing[-1].index: crossing[:-1] for crossing in strategy.sequences.crossings()}
    for index, block in strategy.sequences.blocks.items():
        if block.has_ends:
            given = [built.results[each.index] for each in (block, *earlier.get(index, ()))]
            tasks[index] = add_call(built.graph, (name, *index), _latest, block, model.n_states, *given)
    return by_sequence(built, tasks, "next", [(_width(model),)])
