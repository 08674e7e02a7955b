"""Where each sequence stands after its last observed step, which is where a forecast begins."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.blocks.graphs import add_call, unique_name
from bigmix.blocks.hmm.executor import blocks_for, by_sequence, message_graph
from bigmix.blocks.hmm.message_graph import BlockWork
from bigmix.blocks.hmm.plan import SequenceBlock
from bigmix.blocks.hmm.strategy import choose_strategy
from bigmix.blocks.source import Source
from bigmix.emissions.base.side_columns import SideColumn, Variables, carrying
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import HMM
from bigmix.posterior.hmm.forward import ForwardPass, Recursions, is_mixing
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.pieces import forward_with_cuts
from bigmix.posterior.hmm.segments import Segments, observed_stops
from bigmix.posterior.mixture import log_normalised
from bigmix.posterior.rows import Rows


class _ClockColumn(SideColumn):
    def build(self, data: Variables) -> xr.Variable | None:
        return data.times()


CLOCK = _ClockColumn("clock", "neither", "keep", is_variable=False)
"""The side column of times, as numbers. It is left out if the data has none."""

_LAST_STEP = "last_step"


class LastStates(NamedTuple):
    """Where each sequence of a block stands, by the columns that `last_steps` gives. The sequences come first."""

    probabilities: Floats
    times: Floats
    carried: Floats
    """What the side columns carry to the next step."""

    @classmethod
    def of(cls, model: HMM, block: Floats) -> Self:
        flat = block.reshape(-1, block.shape[-1])
        return cls(flat[:, : model.n_states], flat[:, model.n_states], flat[:, model.n_states + 1 :])

    @property
    def is_observed(self) -> Array:
        return ~np.isnan(self.probabilities[:, 0])


def _width(model: HMM) -> int:
    return model.n_states + 1 + sum(column.n_carried for column in carrying(model.side_columns))


def _time_and_carried(model: HMM, rows: Rows, last_rows: Integers) -> Floats:
    """For each of `last_rows`, give its time or NaN, and then what it carries to the next step."""
    count = len(last_rows)
    parts = [np.full((count, 1), np.nan)]
    if CLOCK in rows.side_columns:
        parts = [rows.values_of(CLOCK, last_rows)[:, :count].T]
    for column in carrying(model.side_columns):
        features = rows.gather(last_rows)[:, :count].T
        parts.append(column.carried_after(features, rows.values_of(column, last_rows)[:, :count].T))
    return np.hstack(parts)


def _at_last_observed(
    run: ForwardPass, segments: Segments, forward: ForwardMessages, _: BackwardMessages
) -> dict[str, Floats]:
    """Give each segment's row of `last_steps`, with logs for its probabilities. It is NaN if nothing is observed."""
    model = run.model
    starts, stops = segments.bounds
    # A step that lacks a side column, such as a covariate or a lag, still says where the future begins.
    ends = observed_stops(run.rows.without_extras() if model.side_columns else run.rows, starts, stops)
    forward_with_cuts(run, starts, ends, forward)

    has_observation = ends > starts
    last = np.full((len(starts), _width(model)), np.nan)
    last[has_observation, : model.n_states] = forward.log_weights[has_observation, 0]
    last[has_observation, model.n_states :] = _time_and_carried(model, run.rows, ends[has_observation] - 1)

    if not segments.all_end:
        forward_with_cuts(run, ends, stops, forward)
    return {_LAST_STEP: last}


def _of_ending_sequences(
    block: SequenceBlock, n_states: int, of_block: Mapping[str, Floats], *of_earlier: Mapping[str, Floats]
) -> dict[str, Floats]:
    """Give the rows of `last_steps` for the sequences that end in a block.

    A sequence with no observation in its last block takes the row of the latest block that has one.
    """
    last = of_block[_LAST_STEP].copy()
    entering = last[block.entering]
    for earlier in reversed(of_earlier):
        np.copyto(entering, earlier[_LAST_STEP][block.leaving], where=np.isnan(entering[:, :1]))

    ending = last[block.ending]
    ending[:, :n_states] = np.exp(log_normalised(ending[:, :n_states], axis=1))
    return {_LAST_STEP: ending}


def last_steps(model: HMM, source: Source, method: str) -> da.Array:
    """Describe each sequence's last observed step: (*sequences, columns).

    The columns are the filtered probabilities of its states, its `CLOCK`, and the next step's lags.
    """
    strategy = choose_strategy(source, model.n_states, is_mixing(model))
    work = BlockWork((Recursions(model, method),), _at_last_observed, needs_backward=False)
    pass_graph = message_graph(blocks_for(source, strategy), strategy, work)

    name = unique_name("prediction")
    earlier_blocks = {crossing[-1].index: crossing[:-1] for crossing in strategy.sequences.crossings()}
    tasks = {}
    for index, block in strategy.sequences.blocks.items():
        if block.has_ends:
            of_earlier = [pass_graph.results[earlier.index] for earlier in earlier_blocks.get(index, ())]
            arguments = (block, model.n_states, pass_graph.results[index], *of_earlier)
            tasks[index] = add_call(pass_graph.graph, (name, *index), _of_ending_sequences, *arguments)
    return by_sequence(pass_graph, tasks, _LAST_STEP, [_width(model)])
