"""`Filter`: an HMM's forward recursion for a live process, with no Dask."""

import json
import threading
from collections.abc import Hashable, Iterable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Unpack, cast

import dask
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.blocks import Block
from bigmix.data.containers import SEQUENCE_DIM, Data, read_once, with_time_dim
from bigmix.data.observations import LayoutKeywords, Observations, with_step
from bigmix.data.observe import observe
from bigmix.data.results.labelling import label_results
from bigmix.data.roles import Roles
from bigmix.data.tabular.streams import is_stream
from bigmix.data.time.axes import index_of_times, zone_in
from bigmix.data.time.ends import Ends
from bigmix.data.time.past import entering, leaving
from bigmix.data.time.state import Batch, Filters, Scored, StateById
from bigmix.data.time.step import UNKNOWN
from bigmix.errors import BigmixError
from bigmix.keywords import shows_keywords
from bigmix.models import HMM
from bigmix.models.scorable import require_model
from bigmix.models.serialise import model_hash
from bigmix.posterior.executor import InMemoryHmm
from bigmix.posterior.outputs import FilterState, LogDensity, Request, causal_outputs
from bigmix.posterior.quantities import FILTER_ENTRY, FILTER_STATE
from bigmix.posterior.rows import WEIGHT
from bigmix.streaming.axes import SequenceAxes
from bigmix.streaming.impossible import require_possible, revived
from bigmix.streaming.reading import name_of_time

FORMAT_VERSION = 1

_Settings = dict[str, str | bool | None]
"""What all updates must have alike, under the names that a refusal shows."""


class Filter:
    """An HMM's filter, which takes the steps of any number of sequences as they arrive.

    Threads may share one: their updates take turns.

    Parameters
    ----------
    state : an earlier filter's `state`, to go on from
    """

    def __init__(self, model: HMM, state: xr.Dataset | None = None) -> None:
        require_model(model)
        if not isinstance(model, HMM):
            raise BigmixError("Only an HMM has a filter. A mixture scores each row by itself: use predict_proba.")
        self.model = model
        self._lock = threading.Lock()
        self._sequences = StateById()
        # The first update settles these, and later ones must agree.
        self._axes: SequenceAxes | None = None
        self._settings: _Settings = {}
        if state is not None:
            self._restore(state)

    @shows_keywords()
    def update(
        self,
        data: Data,
        *,
        outputs: str | Iterable[str] | None = None,
        unseen: str = "error",
        **layout: Unpack[LayoutKeywords],
    ) -> xr.Dataset:
        """Take in new steps, and give their `log_density` and `filtered`. After an error the filter is as it was.

        Each step must come after the last of its sequence. The time between counts as missing steps. A call
        with no `step` takes that of the earlier updates. A step that is impossible under the model is refused.
        `outputs` may also name `p_value` and `residual`; `unseen` is as in `score`.
        """
        request = causal_outputs(outputs)
        request.check(self.model)
        data = _in_memory(self.model, data, layout)
        with self._lock:
            observations = self._observed(data, layout, unseen)
            if not observations.source.n_rows:
                return _no_scores(self.model, observations, request)
            observations.require_times()
            return self._advance(observations, request)

    def _observed(self, data: Data, layout: LayoutKeywords, unseen: str) -> Observations:
        """Lay out an update in the filter's step. If that is still unknown, the update may settle it."""
        earlier_step = self._settings.get("step", UNKNOWN)
        if earlier_step != UNKNOWN and layout.get("step") is None:
            layout = with_step(layout, cast(str | None, earlier_step))
        observations = observe(data, layout, self.model, unseen=unseen)
        if earlier_step != UNKNOWN or self._axes is None or not observations.source.n_rows:
            return observations

        batch = self._batch(observations, self._axes.ids_of(SequenceAxes.of_observations(observations)))
        step = batch.step_after(self._sequences.ends)
        if step == batch.timeline.recorded_step:
            return observations
        return observe(data, with_step(layout, step), self.model, unseen=unseen)

    def _batch(self, observations: Observations, ids: pd.Index) -> Batch:
        assert observations.timeline is not None
        layout = observations.schema.layout
        layout = replace(layout, time=layout.time or index_of_times(observations.coords, layout.sequence))
        return Batch(self.model, observations.timeline, layout, ids, zone_in(observations.coords, layout.time))

    def _advance(self, observations: Observations, request: Request) -> xr.Dataset:
        batch_axes = SequenceAxes.of_observations(observations)
        axes = batch_axes if self._axes is None else self._axes
        batch = self._batch(observations, axes.ids_of(batch_axes))

        step = batch.timeline.recorded_step
        settings = {"sequence": batch.layout.sequence, "step": step, "time zone": batch.zone is not None}
        self._require_same(settings)

        scores = self._sequences.advance(batch, partial(_score_in_memory, self.model, observations, request))
        self._axes = axes
        self._settings = settings
        return scores

    def _require_same(self, settings: _Settings) -> None:
        changed = [name for name, earlier in self._settings.items() if earlier != settings[name]]
        if "step" in changed and self._settings["step"] == UNKNOWN:
            changed.remove("step")
        if changed:
            name = changed[0]
            raise BigmixError(
                f"The filter's earlier steps had {name}={self._settings[name]!r}, and these have {settings[name]!r}."
            )

    @property
    def state(self) -> xr.Dataset:
        """All that the filter knows, by sequence id or grid coordinates. `to_netcdf` stores it."""
        with self._lock:
            return self._as_dataset()

    def _as_dataset(self) -> xr.Dataset:
        attrs = {
            "bigmix_format": "filter",
            "bigmix_format_version": FORMAT_VERSION,
            "bigmix_layout": json.dumps(self._settings),
            "bigmix_model_hash": model_hash(self.model),
        }
        if self._axes is None:
            return xr.Dataset(attrs=attrs)
        ends = self._sequences.ends
        axes = self._axes.with_ids(ends.ids)
        state = xr.Dataset(coords=axes.coordinates(), attrs=attrs)
        state[FILTER_STATE] = [*axes.dims, FILTER_ENTRY], self._sequences.filters.reshape(*axes.shape, -1).copy()
        if ends.times is not None:
            state["last_time"] = axes.dims, ends.times.reshape(axes.shape).copy()
        return state

    def _restore(self, state: xr.Dataset) -> None:
        _require_state_of(self.model, state)
        self._settings = json.loads(state.attrs["bigmix_layout"])
        if FILTER_STATE not in state:
            return
        filters = state[FILTER_STATE].transpose(..., FILTER_ENTRY)
        sizes: dict[Hashable, int] = {dim: filters.sizes[dim] for dim in filters.dims[:-1]}
        self._axes = SequenceAxes.of(state, sizes)
        times = state["last_time"].transpose(*sizes).values.flatten() if "last_time" in state else None
        values = np.array(filters, float).reshape(-1, filters.shape[-1])
        self._sequences = StateById(Ends(self._axes.ids, times), revived(self.model, values))

    def __getstate__(self) -> dict[str, object]:
        """A lock cannot be copied, and a later update would change the sequences' state in place."""
        with self._lock:
            fields = {**vars(self), "_sequences": deepcopy(self._sequences)}
        del fields["_lock"]
        return fields

    def __setstate__(self, fields: dict[str, object]) -> None:
        vars(self).update(fields)
        self._lock = threading.Lock()


def _require_state_of(model: HMM, state: xr.Dataset) -> None:
    if not isinstance(state, xr.Dataset) or state.attrs.get("bigmix_format") != "filter":
        raise BigmixError("state must be the Dataset that a Filter's state gave. Open its file with xr.load_dataset.")
    version = state.attrs["bigmix_format_version"]
    if version != FORMAT_VERSION:
        raise BigmixError(f"The state has format version {version}, which this bigmix cannot read. Upgrade.")
    if state.attrs["bigmix_model_hash"] != model_hash(model):
        raise BigmixError("The state is that of another model. Give that model, or filter the history again.")


def _in_memory(model: HMM, data: Data, layout: LayoutKeywords) -> Data:
    """The steps of an update, computed, and with a dimension of time even if there is only one."""
    if is_stream(data) and not isinstance(data, pd.DataFrame):
        data = read_once(data, Roles.of(layout, model).use)
    if dask.is_dask_collection(data):
        data = data.compute()
    return with_time_dim(data, name_of_time(model, layout))


def _no_scores(model: HMM, observations: Observations, request: Request) -> xr.Dataset:
    """The result of an update that has no steps."""
    arrays = {}
    for output in request:
        shape = (*observations.source.shape, *output.last_axis(model).values())
        arrays[output.name] = np.empty(shape, output.dtype)
    return label_results(model, observations, request, arrays)


def _score_in_memory(model: HMM, observations: Observations, request: Request, filters: Filters | None) -> Scored:
    """Score all the steps as one block, from the `filters` (sequences, entries) that enter."""
    source = observations.source.with_extra(WEIGHT, None)
    edges = source.sequence_edges
    if edges is None:  # In an array, every sequence has the length of the last dimension.
        edges = np.arange(0, source.n_rows + 1, source.shape[-1])
        filters = None if filters is None else filters.reshape(*source.shape[:-1], -1)
    source, messages = entering(model, source, filters)

    arrays = [np.asarray(array) for array in source.arrays]
    extras = {column: np.asarray(values) for column, values in source.extras.items()}
    block = Block(arrays, extras, (0,) * len(source.shape), source.places)
    with block.naming_faults():
        executor = InMemoryHmm(block.rows(model.emission.vocabularies), edges, first_messages=messages)
        flat = executor.scores(model, request.including(FilterState(), LogDensity()))
        require_possible(flat[LogDensity.name])

    shaped = {name: flat[name].reshape(source.shape + flat[name].shape[1:]) for name in request.names}
    filters_after = np.asarray(leaving(model, source, flat[FILTER_STATE]))
    scores = label_results(model, observations, request, shaped)
    return Scored(scores, xr.Variable((SEQUENCE_DIM, FILTER_ENTRY), filters_after))
