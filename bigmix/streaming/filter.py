"""`Filter`: an HMM's forward recursion for a live process, with no Dask."""

import json
import math
import threading
from collections.abc import Hashable, Iterable
from copy import deepcopy
from dataclasses import replace
from typing import Any, Unpack, cast

import dask
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.blocks import Block
from bigmix.data.columns import Roles
from bigmix.data.containers import SEQUENCE_DIM, Data, read_once, with_time_dim
from bigmix.data.observations import LayoutKeywords, Observations
from bigmix.data.observe import observe
from bigmix.data.results import label_results
from bigmix.data.tabular.streams import is_stream
from bigmix.data.time.ends import Ends
from bigmix.data.time.ids import as_ids, places_among, stored_ids
from bigmix.data.time.past import entering, leaving
from bigmix.data.time.timeline import DEFAULT_TIME, Timeline, index_of_times, zone_in
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array, Floats
from bigmix.keywords import shows_keywords
from bigmix.models import HMM
from bigmix.models.base import require_model
from bigmix.models.serialise import model_hash
from bigmix.posterior.executor import InMemoryHmm
from bigmix.posterior.outputs import FilterState, Request, causal_outputs
from bigmix.posterior.quantities import FILTER_STATE
from bigmix.posterior.rows import WEIGHT

FORMAT_VERSION = 1
Axes = dict[Hashable, pd.Index | int]
"""The labels along each dimension of the sequences, or only their number."""


def _axes(labelled: xr.Dataset, sizes: dict[Hashable, int]) -> Axes:
    return {dim: as_ids(labelled[dim]) if dim in labelled.coords else size for dim, size in sizes.items()}


def _shape(axes: Axes) -> list[int]:
    return [axis if isinstance(axis, int) else len(axis) for axis in axes.values()]


def _only_ids(axes: Axes) -> pd.Index | None:
    """Along one labelled dimension, any sequences may come, and new ones too. A grid comes whole."""
    first, *others = [*axes.values()] or [0]
    return None if others or isinstance(first, int) else first


def _cells(known: Axes, axes: Axes) -> pd.Index:
    """The number of each of a grid's sequences in the `known` grid, whose order may differ."""
    order = {}
    for (dim, axis), size in zip(axes.items(), _shape(axes), strict=True):
        old = known[dim]
        is_labelled = not isinstance(axis, int) and not isinstance(old, int)
        order[dim] = places_among(old, axis) if is_labelled else np.arange(size)
        if (type(old) is not type(axis) and not is_labelled) or [size] != _shape({dim: old}) or (order[dim] < 0).any():
            raise BigmixError(
                f"The filter's grid and the data's differ along {dim!r}. Give every cell, with NaN if need be."
            )
    numbers = xr.Variable(list(known), np.arange(math.prod(_shape(known))).reshape(_shape(known)))
    return pd.Index(numbers.isel(order).transpose(*axes).values.ravel())


def _scores(model: HMM, observations: Observations, request: Request, first: Floats) -> dict[str, Array]:
    """With the messages that leave the sequences. `first` are those that enter."""
    source = observations.source.with_extra(WEIGHT, None)
    if cast(Timeline, observations.timeline).sequence_ids is None:
        first = first.reshape(*source.shape[:-1], -1)
        edges = np.arange(0, source.n_rows + 1, source.shape[-1])
    else:
        edges = np.asarray(source.sequence_edges)
    source, first = entering(model, source, first)
    extras = {name: np.asarray(column) for name, column in source.extras.items()}
    block = Block([np.asarray(array) for array in source.arrays], extras, (0,) * len(source.shape), source.places)
    with block.naming_faults():
        rows = block.rows(model.emission.vocabularies)
        flat = InMemoryHmm(rows, edges, first_messages=first).scores(model, request.including(FilterState()))
    scores = {name: flat[name].reshape(source.shape + flat[name].shape[1:]) for name in request.names}
    return scores | {FILTER_STATE: np.asarray(leaving(model, source, flat[FILTER_STATE]))}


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
        self._ends = Ends(pd.Index([]), None)
        self._axes: Axes | None = None
        self._layout: dict[str, Any] = {}
        if state is not None:
            self._restore(state)

    def __getstate__(self) -> dict[str, Any]:
        """A lock cannot be copied, and a later update would change the ends in place."""
        with self._lock:
            fields = {**vars(self), "_ends": deepcopy(self._ends)}
        del fields["_lock"]
        return fields

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields)
        self._lock = threading.Lock()

    def _restore(self, state: xr.Dataset) -> None:
        if not isinstance(state, xr.Dataset) or state.attrs.get("bigmix_format") != "filter":
            raise BigmixError(
                "state must be the Dataset that a Filter's state gave. Open its file with xr.load_dataset."
            )
        if (version := state.attrs["bigmix_format_version"]) != FORMAT_VERSION:
            raise BigmixError(f"The state has format version {version}, which this bigmix cannot read. Upgrade.")
        if state.attrs["bigmix_model_hash"] != model_hash(self.model):
            raise BigmixError("The state is that of another model. Give that model, or filter the history again.")
        self._layout = json.loads(state.attrs["bigmix_layout"])
        if FILTER_STATE in state:
            messages = state[FILTER_STATE].transpose(..., "filter_entry")
            self._axes = _axes(state, dict(zip(messages.dims[:-1], messages.shape, strict=False)))
            times = state["last_time"].transpose(*self._axes).values.flatten() if "last_time" in state else None
            values, ids = np.array(messages, float).reshape(-1, messages.shape[-1]), _only_ids(self._axes)
            self._ends = Ends(pd.RangeIndex(len(values)) if ids is None else ids, times, values)

    @property
    def state(self) -> xr.Dataset:
        """All that the filter knows, by sequence id or grid coordinates. `to_netcdf` stores it."""
        with self._lock:
            return self._as_dataset()

    def _as_dataset(self) -> xr.Dataset:
        attrs = {
            "bigmix_format": "filter",
            "bigmix_format_version": FORMAT_VERSION,
            "bigmix_layout": json.dumps(self._layout),
            "bigmix_model_hash": model_hash(self.model),
        }
        if self._axes is None:
            return xr.Dataset(attrs=attrs)
        ends = self._ends
        axes = self._axes if _only_ids(self._axes) is None else dict.fromkeys(self._axes, ends.ids)
        coords = {dim: stored_ids(dim, axis) for dim, axis in axes.items() if not isinstance(axis, int)}
        state = xr.Dataset(coords=coords, attrs=attrs)
        state[FILTER_STATE] = [*axes, "filter_entry"], ends.messages.reshape(*_shape(axes), -1).copy()
        if ends.times is not None:
            state["last_time"] = list(axes), ends.times.reshape(_shape(axes)).copy()
        return state

    def _sequences(self, observations: Observations) -> tuple[Axes, pd.Index]:
        """The axes of the filter after these steps, and the id that each of their sequences has in it."""
        timeline = cast(Timeline, observations.timeline)
        if timeline.folding is not None:
            raise BigmixError("A Filter cannot be used with sequence beside other dimensions. Give it a long table.")
        if timeline.sequence_ids is None:
            axes = _axes(observations.coords, dict(zip(timeline.dims[:-1], observations.source.shape, strict=False)))
            for dim in (dim for dim, axis in axes.items() if not isinstance(axis, int) and not axis.is_unique):
                raise BigmixError(f"The labels along {dim!r} repeat, so they cannot tell the sequences apart.")
        else:
            axes = {SEQUENCE_DIM: as_ids(timeline.sequence_ids)}
        known = axes if self._axes is None else self._axes
        if known.keys() != axes.keys():
            had, has = (listing(list(each)) or "nothing" for each in (known, axes))
            raise BigmixError(f"The filter's sequences go by {had}, but the data's go by {has}.")
        ids = _only_ids(axes)
        return known, _cells(known, axes) if ids is None or _only_ids(known) is None else ids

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

        Each step must come after the last of its sequence. With `step`, the time between counts as missing steps.
        `outputs` may also name `p_value` and `residual`; `unseen` is as in `score`.
        """
        model = self.model
        request = causal_outputs(outputs)
        time = layout.get("time") or (model.schema and model.schema.layout.time) or DEFAULT_TIME
        data = (
            read_once(data, Roles.of(layout, model).use)
            if is_stream(data) and not isinstance(data, pd.DataFrame)
            else data
        )
        data = with_time_dim(data.compute() if dask.is_dask_collection(data) else data, time)
        observations = observe(data, layout, model, unseen=unseen)
        if not observations.source.n_rows:
            shape = observations.source.shape
            empty = {each.name: np.empty((*shape, *each.last_axis(model).values()), each.dtype) for each in request}
            return label_results(model, observations, request, empty)
        observations.require_times()
        with self._lock:
            return self._advance(observations, request)

    def _advance(self, observations: Observations, request: Request) -> xr.Dataset:
        timeline = cast(Timeline, observations.timeline)
        axes, ids = self._sequences(observations)
        layout = observations.schema.layout
        layout = replace(layout, time=layout.time or index_of_times(observations.coords))
        settings = {
            "sequence": layout.sequence,
            "step": layout.step,
            "time zone": zone_in(observations.coords, layout.time) is not None,
        }
        for key, earlier in self._layout.items():
            if earlier != settings[key]:
                raise BigmixError(
                    f"The filter's earlier steps had {key}={earlier!r}, and these have {settings[key]!r}."
                )
        places = self._ends.places(layout, ids)
        first = self._ends.first_messages(self.model, layout, timeline, places)
        scores = _scores(self.model, observations, request, first)
        messages = scores.pop(FILTER_STATE)
        results = label_results(self.model, observations, request, scores)

        self._ends = self._ends.moved_on(Ends.of_timeline(timeline, ids, messages), places)
        self._axes = axes
        self._layout = settings
        return results
