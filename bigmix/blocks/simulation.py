"""Lazy draws from a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from bigmix.blocks.blocks import cells
from bigmix.blocks.graphs import Graph, add_call, add_constant, lazy_item, unique_name
from bigmix.blocks.plan import Grid, sizes
from bigmix.emissions.base import Emission
from bigmix.emissions.base.optional import conditioned
from bigmix.emissions.base.side_columns import Extras, SideColumn, carrying
from bigmix.kernels.effects import autoregress
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import HMM, Model
from bigmix.models.autoregression import Autoregression


class _Continuation(NamedTuple):
    """What the next block of the same sequences goes on from."""

    states: Integers
    """The last state of each sequence."""
    lags: Floats | None
    """The lags of each sequence's next step, if the model has any."""


class _DrawnValues(NamedTuple):
    values: Floats
    next_lags: Floats | None
    """The lags of each sequence's next step, if the emission has any."""


@dataclass(frozen=True)
class _BlockDraw:
    """The draw of one block. Its methods take the continuation of the block before, and the side columns' values."""

    shape: tuple[int, ...]
    seed: Sequence[int]
    side_columns: Sequence[SideColumn]

    def _extras(self, columns: Sequence[Array]) -> dict[SideColumn, Floats]:
        pairs = zip(self.side_columns, columns, strict=True)
        return {column: np.asarray(values, float).reshape(1, -1) for column, values in pairs}

    def _labels(self, model: Model, before: _Continuation | None, extras: Extras) -> Array:
        states = None if before is None else before.states
        return model.latent.draw(self.shape, np.random.default_rng(self.seed), states, extras)

    def _values(self, emission: Emission, labels: Array, before: _Continuation | None, extras: Extras) -> _DrawnValues:
        """Draw the values as if the lags were at their centre, and then add the effects of the true lags."""
        autoregression = Autoregression.of(emission)
        centred_extras = {**extras, **autoregression.at_centre(labels.size)}
        distributions = conditioned(emission, centred_extras, np.arange(labels.size))
        values = distributions.draw(labels.reshape(-1), np.random.default_rng([*self.seed, 1]))
        if not carrying(emission.side_columns):
            return _DrawnValues(values, None)

        by_sequence = labels.reshape(-1, self.shape[-1]).astype(np.int64)
        lags = np.tile(autoregression.centre, (len(by_sequence), 1)) if before is None else np.array(before.lags)
        values = np.ascontiguousarray(values).reshape(*by_sequence.shape, -1)
        autoregress(values, by_sequence, autoregression.slopes, autoregression.centre, lags)
        return _DrawnValues(values, lags)  # The kernel has advanced both in place.

    def observations(self, model: Model, before: _Continuation | None, *columns: Array) -> dict[str, Array]:
        extras = self._extras(columns)
        labels = self._labels(model, before, extras)
        values = self._values(model.emission, labels, before, extras).values
        return {"labels": labels, "values": values}

    def continuation(self, model: Model, before: _Continuation | None, *columns: Array) -> _Continuation:
        """Draw the same again, but only as far as the next block needs. So no block is kept for the next one's sake."""
        extras = self._extras(columns)
        labels = self._labels(model, before, extras)
        states = labels[..., -1].astype(np.int64).reshape(-1)
        if not carrying(model.side_columns):
            return _Continuation(states, None)
        lags = self._values(model.emission, labels, before, extras).next_lags
        return _Continuation(states, lags)


def simulate(model: Model, grid: Grid, seed: int, extras: Mapping[SideColumn, da.Array]) -> tuple[da.Array, da.Array]:
    """Draw values (*observations, features) and labels, in the chunks of `grid` and `extras`. An HMM's time is last."""
    graph: Graph = {key: task for column in extras.values() for key, task in column.__dask_graph__().items()}
    shared_model = add_constant(graph, "model", model)
    draws_name = unique_name("draw")
    states_name = unique_name("states")

    tasks = {}
    continuation: TaskRef | None = None
    for index, region in cells(grid):
        block = _BlockDraw(tuple(span.stop - span.start for span in region), [seed, *index], tuple(extras))
        is_first_in_time = index[-1] == 0
        before = None if is_first_in_time else continuation
        arguments = [shared_model, before, *(TaskRef((column.name, *index)) for column in extras.values())]
        tasks[index] = add_call(graph, (draws_name, *index), block.observations, *arguments)
        if isinstance(model, HMM):
            continuation = add_call(graph, (states_name, *index), block.continuation, *arguments)

    chunks = [sizes(edges) for edges in grid]
    values = lazy_item(graph, tasks, "values", [*chunks, (model.emission.n_features,)], np.float64)
    labels = lazy_item(graph, tasks, "labels", chunks, np.int32)
    return values, labels
