"""Counts, and the least likely observations, from one pass over the scores."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.data.observations import Observations
from bigmix.data.results.labelling import name_in
from bigmix.kernels.memory import Floats, Integers
from bigmix.models.maps import dims_of
from bigmix.plot.thinning import classes_of, coordinate_text, has_classes
from bigmix.storage.results.summary import Summary, added, summary_of

N_LEAST_LIKELY = 10
_MOST_COLUMNS, _FAN_IN = 6, 64


@dataclass(frozen=True)
class _Low:
    summary: Summary
    values: Floats
    positions: Integers
    """(observations, dimensions)"""


def _merged(*parts: _Low) -> _Low:
    """Ties go by position, so an HMM's first impossible step comes before those that follow from it."""
    values, positions = np.concatenate([p.values for p in parts]), np.concatenate([p.positions for p in parts])
    order = np.lexsort([*positions.T[::-1], values])[:N_LEAST_LIKELY]
    return _Low(added(part.summary for part in parts), values[order], positions[order])


def _of_chunk(chunk: Floats, origin: list[int]) -> _Low:
    flat = chunk.reshape(-1)
    seen = flat[~np.isnan(flat)]
    summary = {
        "log_likelihood": float(seen.sum()),
        "n_observations": len(seen),
        "n_missing": len(flat) - len(seen),
        "n_impossible": int(np.isneginf(seen).sum()),
    }
    bound = np.partition(seen, N_LEAST_LIKELY)[N_LEAST_LIKELY] if len(seen) > N_LEAST_LIKELY else np.inf
    rows = np.append(np.flatnonzero(flat < bound), np.flatnonzero(flat == bound)[:N_LEAST_LIKELY])
    return _Low(summary, flat[rows], np.column_stack(np.unravel_index(rows, chunk.shape)) + origin)


def _lowest(log_density: xr.DataArray) -> _Low:
    array = da.atleast_1d(da.asarray(log_density.data))
    starts = [np.cumsum([0, *lengths]) for lengths in array.chunks]
    tasks = [
        dask.delayed(_of_chunk)(chunk, [int(each[i]) for each, i in zip(starts, index, strict=True)])
        for index, chunk in np.ndenumerate(array.to_delayed())
    ]
    while len(tasks) > _FAN_IN:
        tasks = [dask.delayed(_merged)(*tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
    return _merged(*dask.compute(*tasks))


def feature_array(scores: xr.Dataset, observations: Observations, column: int) -> xr.DataArray:
    """One feature of the input, on the scores' dimensions."""
    feature, named = observations.features[column], observations.schema.features[column]
    variable = observations.arrays[feature.variable].variable.to_base_variable()
    if feature.index is not None:
        own = dims_of(feature, observations.schema.layout.feature_dims)
        place = np.unravel_index(feature.index, [variable.sizes[dim] for dim in own])
        variable = variable.isel(dict(zip(own, place, strict=True)))
    dims = [name_in(scores.dims, dim) for dim in variable.dims]
    return xr.DataArray(variable.data, dims=dims, name=str(named), attrs={"units": feature.units})


def _table(scores: xr.Dataset, low: _Low, observations: Observations | None) -> pd.DataFrame:
    log_density = scores["log_density"]
    places = dict(zip(log_density.dims, low.positions.T, strict=False))
    arrays = [log_density[dim] for dim in places if dim in log_density.coords]
    arrays += [c for name, c in log_density.coords.items() if name not in places and c.ndim][:_MOST_COLUMNS]
    if observations is not None and len(observations.features) <= _MOST_COLUMNS:
        arrays += [feature_array(scores, observations, i) for i in range(len(observations.features))]
    if "label" in scores.data_vars:
        arrays.append(scores["label"])
    # One element at a time, so that only the chunks that hold them are read.
    picked = dask.compute(
        *([a.variable[{d: int(places[d][i]) for d in a.dims}].data for i in range(len(low.values))] for a in arrays)
    )
    columns: dict[Hashable, Any] = {f"{dim} (index)": places[dim] for dim in places if dim not in log_density.coords}
    for array, values in zip(arrays, picked, strict=True):
        units, cells = array.attrs.get("units"), [np.asarray(value)[()] for value in values]
        is_measured = array.dtype.kind == "f" and array.name not in log_density.coords
        columns[f"{array.name} ({units})" if units else array.name] = (
            cells if is_measured else [coordinate_text(cell) for cell in cells]
        )
    return pd.DataFrame({**columns, "log-density": low.values})


def survey(scores: xr.Dataset, observations: Observations | None) -> tuple[Summary, pd.DataFrame | None]:
    """The counts and, if the scores hold `log_density`, the least likely observations."""
    stored = summary_of(scores.attrs)
    if "log_density" in scores.data_vars:
        low = _lowest(scores["log_density"])
        # The stored total comes last because it knows the sample weights.
        return low.summary | stored, _table(scores, low, observations) if len(low.values) else None
    if "n_observations" not in stored and has_classes(scores):
        label = classes_of(scores)["label"]
        labelled = int((label >= 0).sum())
        return {"n_labelled": labelled, "n_unlabelled": label.size - labelled}, None
    return stored, None
