"""Counts, and the least likely observations, from one pass over the scores."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.data.observations import Observations
from bigmix.data.results.labelling import name_in
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models.maps import dims_of
from bigmix.plot.coordinates import coordinate_text
from bigmix.plot.scores import classes_of, has_classes
from bigmix.storage.results.summary import Summary, added, summary_of

N_LEAST_LIKELY = 10
_MOST_COLUMNS = 6
_FAN_IN = 64


class ScoreSurvey(NamedTuple):
    counts: Summary
    least_likely: pd.DataFrame | None
    """A row for each observation. It is None if the scores hold no log-density."""


@dataclass(frozen=True)
class _Lowest:
    """The lowest log-densities of some chunks, and the counts of all their observations."""

    summary: Summary
    values: Floats
    positions: Integers
    """(observations, dimensions)"""


def _merged(*parts: _Lowest) -> _Lowest:
    """Keep the lowest. Ties go by position, so an HMM's first impossible step comes before the later ones."""
    values = np.concatenate([part.values for part in parts])
    positions = np.concatenate([part.positions for part in parts])
    order = np.lexsort([*positions.T[::-1], values])[:N_LEAST_LIKELY]
    return _Lowest(added(part.summary for part in parts), values[order], positions[order])


def _lowest_of_chunk(chunk: Floats, origin: list[int]) -> _Lowest:
    values = chunk.reshape(-1)
    observed = values[~np.isnan(values)]
    summary = {
        "log_likelihood": float(observed.sum()),
        "n_observations": len(observed),
        "n_missing": len(values) - len(observed),
        "n_impossible": int(np.isneginf(observed).sum()),
    }

    bound = np.inf
    if len(observed) > N_LEAST_LIKELY:
        bound = np.partition(observed, N_LEAST_LIKELY)[N_LEAST_LIKELY]
    below = np.flatnonzero(values < bound)
    first_ties = np.flatnonzero(values == bound)[:N_LEAST_LIKELY]
    rows = np.append(below, first_ties)
    positions = np.column_stack(np.unravel_index(rows, chunk.shape)) + origin
    return _Lowest(summary, values[rows], positions)


def _lowest_of(log_density: xr.DataArray) -> _Lowest:
    array = da.atleast_1d(da.asarray(log_density.data))
    edges = [np.cumsum([0, *lengths]) for lengths in array.chunks]
    tasks = []
    for cell, chunk in np.ndenumerate(array.to_delayed()):
        origin = [int(edges[axis][i]) for axis, i in enumerate(cell)]
        tasks.append(dask.delayed(_lowest_of_chunk)(chunk, origin))

    while len(tasks) > _FAN_IN:
        tasks = [dask.delayed(_merged)(*tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
    return _merged(*dask.compute(*tasks))


def feature_array(scores: xr.Dataset, observations: Observations, column: int) -> xr.DataArray:
    """Give one feature of the input, on the scores' dimensions."""
    feature = observations.features[column]
    variable = observations.arrays[feature.variable].variable.to_base_variable()
    if feature.index is not None:
        feature_dims = dims_of(feature, observations.schema.layout.feature_dims)
        place = np.unravel_index(feature.index, [variable.sizes[dim] for dim in feature_dims])
        variable = variable.isel(dict(zip(feature_dims, place, strict=True)))

    dims = [name_in(scores.dims, dim) for dim in variable.dims]
    name = str(observations.schema.features[column])
    return xr.DataArray(variable.data, dims=dims, name=name, attrs={"units": feature.units})


def _describing_arrays(scores: xr.Dataset, observations: Observations | None) -> list[xr.DataArray]:
    """List the arrays that describe an observation: its coordinates, its features if few, and its label."""
    log_density = scores["log_density"]
    arrays = [log_density[dim] for dim in log_density.dims if dim in log_density.coords]
    other_coords = [array for name, array in log_density.coords.items() if name not in log_density.dims and array.ndim]
    arrays += other_coords[:_MOST_COLUMNS]
    if observations is not None and len(observations.features) <= _MOST_COLUMNS:
        arrays += [feature_array(scores, observations, i) for i in range(len(observations.features))]
    if "label" in scores.data_vars:
        arrays.append(scores["label"])
    return arrays


def _elements(array: xr.DataArray, places: list[dict[Hashable, int]]) -> list[Array | da.Array]:
    """Select one element at a time, so that only the chunks that hold them are read."""
    return [array.variable.isel(place, missing_dims="ignore").data for place in places]


def _table(scores: xr.Dataset, lowest: _Lowest, observations: Observations | None) -> pd.DataFrame:
    log_density = scores["log_density"]
    # A single observation has no dimension, though it has a position.
    places = [dict(zip(log_density.dims, position, strict=False)) for position in lowest.positions.tolist()]
    columns: dict[Hashable, object] = {}
    for dim in log_density.dims:
        if dim not in log_density.coords:
            columns[f"{dim} (index)"] = [place[dim] for place in places]

    arrays = _describing_arrays(scores, observations)
    computed = dask.compute(*(_elements(array, places) for array in arrays))
    for array, elements in zip(arrays, computed, strict=True):
        cells = [np.asarray(element)[()] for element in elements]
        units = array.attrs.get("units")
        title = f"{array.name} ({units})" if units else array.name
        # Only measurements are rounded. Coordinates and ids keep every digit.
        is_measured = array.dtype.kind == "f" and array.name not in log_density.coords
        columns[title] = cells if is_measured else [coordinate_text(cell) for cell in cells]

    columns["log-density"] = lowest.values
    return pd.DataFrame(columns)


def survey(scores: xr.Dataset, observations: Observations | None) -> ScoreSurvey:
    """Count the observations and, if the scores hold `log_density`, find the least likely."""
    stored = summary_of(scores.attrs)
    if "log_density" in scores.data_vars:
        lowest = _lowest_of(scores["log_density"])
        table = _table(scores, lowest, observations) if len(lowest.values) else None
        # The stored total comes last because it knows the sample weights.
        return ScoreSurvey(lowest.summary | stored, table)

    if "n_observations" not in stored and has_classes(scores):
        label = classes_of(scores)["label"]
        n_labelled = int((label >= 0).sum())
        return ScoreSurvey({"n_labelled": n_labelled, "n_unlabelled": label.size - n_labelled}, None)
    return ScoreSurvey(stored, None)
