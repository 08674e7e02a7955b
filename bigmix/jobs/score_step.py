"""Scoring an input into a store: whole, or only what the input has gained."""

import json
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.api.score import score_observations
from bigmix.errors import BigmixError, RejectedError, listing
from bigmix.inference.hmm.scan import after_missing_steps
from bigmix.inference.outputs import FILTER_STATE, chosen_outputs
from bigmix.jobs import spec
from bigmix.labelled.observations import Observations, observe
from bigmix.labelled.time.step import Step, intervals
from bigmix.labelled.time.timeline import index_of_times, times_along
from bigmix.models import HMM, Model
from bigmix.storage.inputs.opening import open_input
from bigmix.storage.location import Location
from bigmix.storage.results.append import extend
from bigmix.storage.results.chunk_tasks import SUMMARISED, WEIGHTS, Summary
from bigmix.storage.results.ledger import PRIVATE, Ledger
from bigmix.storage.results.plan import WritePlan, plan_write
from bigmix.storage.results.writer import Writer, require_replaceable, result_root, summary_of

CAUSAL = ("log_density", "filtered")


def require_quality(options: spec.ScoreOptions, summary: Summary) -> None:
    observed, missing = summary.get("n_observations", 0), summary.get("n_missing", 0)
    share = missing / max(observed + missing, 1)
    mean = summary["log_likelihood"] / summary["total_weight"] if summary.get("total_weight") else math.nan
    if options.max_missing_share is not None and share > options.max_missing_share:
        fault = f"{share:.4g} of it is missing, and max_missing_share is {options.max_missing_share:g}"
    elif options.min_mean_log_density is not None and not mean >= options.min_mean_log_density:
        fault = f"its mean log-density is {mean:.6g}, and min_mean_log_density is {options.min_mean_log_density:g}"
    else:
        return
    raise RejectedError(f"The batch was not published: {fault}.")


def runs_along_time(observations: Observations, dim: str | None) -> bool:
    if dim is not None and dim not in observations.dims:
        raise BigmixError(
            f"append_along={dim!r} is not among the observations' dimensions, {listing(observations.dims)}."
        )
    return observations.timeline is not None and dim == observations.timeline.dims[-1]


def outputs_for(kind: str, options: spec.ScoreOptions, along_time: bool) -> Sequence[str]:
    names = chosen_outputs(kind, CAUSAL if along_time and options.outputs is None else options.outputs)
    if along_time and (ahead := [name for name in names if name not in CAUSAL]):
        raise BigmixError(
            f"Cannot append {listing(ahead)} along time: they look ahead, so each new step would change the "
            f"values already stored. Choose outputs from {listing(CAUSAL)}; the likeliest current state is where "
            "'filtered' is largest."
        )
    return names


def _weights_like(log_density: xr.Variable, observations: Observations) -> xr.Variable:
    values, timeline = da.asarray(observations.source.weights)[..., 0], observations.timeline
    if timeline is not None:
        values = timeline.restored(values).transpose([timeline.dims.index(dim) for dim in observations.dims])
    return xr.Variable(log_density.dims, values.rechunk(log_density.chunks))


def _difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """How the model or the layout of a stored result differs, given the attributes of both."""
    if old.get("bigmix_model_hash") != new["bigmix_model_hash"]:
        return "another model"
    was, now = json.loads(old.get("bigmix_layout", "{}")), json.loads(new["bigmix_layout"])
    changes = [f"{key}={was.get(key)!r:.200}, not {now[key]!r:.200}" for key in now if was.get(key) != now[key]]
    return f"another layout ({'; '.join(changes)})" if changes else None


def _state_name(length: int) -> str:
    return f"{FILTER_STATE}_{length}"


class ScoreStep:
    """The checked plan for one store. Making it reads no observation and writes nothing."""

    def __init__(self, model: Model, data: xr.Dataset, layout: Any, options: spec.ScoreSection) -> None:
        self._model, self._data, self._layout, self._options = model, data, layout, options
        self._target, self._dim = Location.of(options.output), options.append_along
        self.whole = observe(data, layout, model)
        self._along_time = runs_along_time(self.whole, self._dim)
        self.names = list(outputs_for(model.kind, options, self._along_time))
        self._has_state = self._along_time and self.whole.source.sequence_edges is None
        self._results, self._plan = self._plan_write(self.whole)
        self._root = result_root(self._target) if self._dim and not options.overwrite else None
        self.n_stored = self._length_to_continue(self._root) if self._root else 0
        """The length along `append_along` that needs no scoring."""
        if not self._root:
            require_replaceable(self._target, self._plan.fingerprint, options.overwrite, self._refusal)

    def _refusal(self, stored: Mapping[str, Any]) -> str:
        cause = _difference(stored, self._results.attrs)
        advice = "Use" if cause else "If the input has only grown, extend it with append_along. Otherwise use"
        return (
            f"{self._target} already holds a result, made with {cause or 'other input or outputs'}. "
            f"{advice} overwrite to replace it."
        )

    def _plan_write(
        self, observations: Observations, first_messages: da.Array | None = None, skip: int = 0
    ) -> tuple[xr.Dataset, WritePlan]:
        outputs = dict.fromkeys([*self.names, SUMMARISED, *[FILTER_STATE] * self._has_state])
        scores = score_observations(self._model, observations, list(outputs), self._options.method, first_messages)
        if observations.source.weights is not None:
            scores[WEIGHTS] = _weights_like(scores[SUMMARISED].variable, observations)
        if skip:
            scores = scores.isel({self._dim: slice(skip, None)})
        private = None
        if self._has_state:
            private = xr.Dataset({_state_name(self._data.sizes[self._dim]): scores[FILTER_STATE].variable})
        summarised = xr.Dataset(
            {name: scores[name].variable for name in (SUMMARISED, WEIGHTS) if name in scores and name not in self.names}
        )
        return scores[self.names], plan_write(scores[self.names], summarised, private)

    def _length_to_continue(self, root: dict[str, Any]) -> int:
        """Refuse a stored result that is not this one, of a shorter input."""
        old, new, refusal = open_input(self._target), self._results, f"Cannot append to {self._target}"
        old = old.set_coords([name for name in new.coords if name in old])
        if cause := _difference(root["attributes"], new.attrs):
            raise BigmixError(f"{refusal}, which was made with {cause}. Use overwrite to start again.")
        if set(old.data_vars) != set(new.data_vars):
            raise BigmixError(
                f"{refusal}, which was made with the outputs {listing(list(old.data_vars))}: this run, along "
                f"{self._dim!r}, gives {listing(self.names)}. Check append_along and outputs, or use overwrite to "
                "start again."
            )
        _require_same_coordinates(old, new, self._dim, self._target)
        return old.sizes[self._dim]

    def _first_messages(self) -> da.Array:
        """Each sequence's filter after the stored steps; worked out again if the store has none."""
        path = f"{PRIVATE}/{_state_name(self.n_stored)}"
        if (self._target / path / "zarr.json").exists():
            return da.from_zarr(self._target.zarr_store(read_only=True), path)
        before = observe(self._data.isel({self._dim: slice(self.n_stored)}), self._layout, self._model)
        return score_observations(self._model, before, [FILTER_STATE], self._options.method)[FILTER_STATE].data

    def _steps_missed(self) -> int:
        """Between the last stored step and the first new one, which must come after it."""
        layout, first = self.whole.schema.layout, self.n_stored
        layout = replace(layout, time=layout.time or (layout.step and index_of_times(self.whole.coords)))
        if layout.time not in self._data.variables or self._data[layout.time].dtype.kind in "UT":
            return 0
        times = times_along(self._data.isel({self._dim: slice(first - 1, None)}), layout, self._dim, True)
        for i in np.flatnonzero(~(intervals(times, layout.time) > 0))[:1]:
            raise BigmixError(f"Cannot append {layout.time}={times[i + 1]}, which does not come after {times[i]}.")
        return 0 if layout.step is None else int(Step.of(layout.step).count(times[:2], layout.time)[0]) - 1

    def _batch(self) -> tuple[xr.Dataset, WritePlan]:
        first, timeline, first_messages = self.n_stored, self.whole.timeline, None
        if self._has_state and first:
            first_messages, missed = self._first_messages(), self._steps_missed()
            if missed:
                first_messages = first_messages.rechunk({-1: -1}).map_blocks(
                    partial(after_missing_steps, cast(HMM, self._model), missed), meta=first_messages
                )
        elif self._along_time and timeline is not None:  # A table's last sequence may go on.
            if timeline.order is not None:
                raise BigmixError(
                    "Cannot append to a table whose rows are not sorted by sequence and time. Use bigmix ingest."
                )
            first = int(timeline.input_edges[np.searchsorted(timeline.input_edges, first, side="right") - 1])
        gained = observe(self._data.isel({self._dim: slice(first, None)}), self._layout, self._model)
        return self._plan_write(gained, first_messages, self.n_stored - first)

    def run(self, writer: Writer) -> dict[str, Any]:
        writer = replace(writer, approve=lambda summary: require_quality(self._options, summary))
        batch: Summary | None = None
        if not self._root:
            summary, was_written = writer.publish(self._plan, self._options.overwrite)
        elif was_written := self.n_stored < self._data.sizes[self._dim]:
            summary, batch = extend(writer, self._root, *self._batch(), self._dim, self.n_stored)
        else:
            summary = summary_of(self._root["attributes"])
        if self._root:
            Ledger(self._target, "").close()
            writer.tidy()
            for name in (self._target / PRIVATE).names():
                if name.startswith(FILTER_STATE) and name != _state_name(self._data.sizes[self._dim]):
                    (self._target / PRIVATE / name).remove()
        return {
            "log_likelihood": 0.0,
            **summary,
            "appended": batch,
            "variables": self.names,
            "sizes": dict(self._results[self.names].sizes),
            "model_hash": self._results.attrs["bigmix_model_hash"],
            "output": self._target.url,
            "status": "written" if was_written else "already done",
        }


def _require_same_coordinates(old: xr.Dataset, new: xr.Dataset, dim: Hashable, target: Location) -> None:
    """Coordinates with `dim` and other dimensions are as large as the data, and are not read."""
    refusal = f"Cannot append to {target}:"
    for name, size in old.sizes.items():
        if new.sizes.get(name, 0) < size or (name != dim and new.sizes[name] != size):
            raise BigmixError(
                f"{refusal} it has {size:,} along {name!r}, and the input has {new.sizes.get(name, 0):,}. Old "
                "coordinates must not vanish or change, so the input must hold the old ones too."
            )
    kept = new.isel({dim: slice(old.sizes[dim])})
    # A later bigmix may carry more of the input's coordinates than the store's writer did.
    for name in {*old.coords, *new.indexes}:
        if name not in old.coords or name not in new.coords:
            raise BigmixError(f"{refusal} the coordinate {name!r} is in only one of it and the input.")
        was, now = old.variables[name], kept.variables[name]
        if (dim not in was.dims or was.ndim == 1) and not was.broadcast_equals(
            now.fillna("") if now.dtype == object else now
        ):
            raise BigmixError(
                f"{refusal} old values of the coordinate {name!r} have changed. Use overwrite to start again."
            )
