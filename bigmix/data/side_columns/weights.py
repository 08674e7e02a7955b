"""The keyword `sample_weight` as a side column. An HMM has one weight for each sequence."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from bigmix.blocks.positions import salt_of, strides_of, uniforms
from bigmix.blocks.source import Source
from bigmix.data.alignment import Indexes, aligned_with, as_labelled, spread_over
from bigmix.data.containers import SEQUENCE_DIM
from bigmix.data.features.bare_arrays import cleaned
from bigmix.data.observations import Observations
from bigmix.data.side_columns.data_column import Context, DataColumn
from bigmix.data.time.timeline import Timeline
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Integers
from bigmix.posterior.rows import WEIGHT


@dataclass(frozen=True, eq=False)
class SampleWeights(DataColumn):
    """The weights of the keyword, or else of the variable that the model remembers. There may be none."""

    name: str = "sample_weight"

    def attach_in_order(self, observations: Observations, context: Context) -> Observations:
        weights = _chosen_weights(observations, context)
        if weights is None:
            return observations

        timeline = observations.timeline
        id_name = context.layout.sequence
        if timeline is None or id_name is None:
            column = _along_dimensions(weights, observations)
        elif timeline.folding is not None:
            column = _of_folded_sequences(weights, observations, timeline, id_name)
        else:
            column = _of_table_sequences(weights, observations, timeline, id_name)
        return replace(observations, source=observations.source.with_extra(WEIGHT, column[..., None]))


def _chosen_weights(observations: Observations, context: Context) -> ArrayLike | None:
    name = context.layout.sample_weight
    if name in observations.dataset.variables:
        return cleaned(observations.dataset[name], name, observations.na_values)
    weights = context.keywords.get("sample_weight")
    if weights is None:
        return name  # If the data lacks the variable, that is reported when it is looked up.
    if context.only:
        return _weights_of_part(weights, observations, context.whole, context.only)
    return weights


def _weights_of_part(
    weights: ArrayLike, observations: Observations, whole: xr.Dataset, only: Mapping[Hashable, Array | slice]
) -> ArrayLike:
    """Cut the weights of a part out of those that were given for all of the data."""
    dims: Sequence[Hashable] = observations.dims
    timeline = observations.timeline
    if timeline is not None and timeline.sequence_ids is None:
        dims = [dim for dim in dims if dim != timeline.dims[-1]]
    elif timeline is not None and np.shape(weights) != (whole.sizes[dims[-1]],):
        return weights  # They go by sequence, and not by row.

    # Along a dimension with an index, they are matched by their coordinates later.
    array = as_labelled(weights, whole, dims)
    by_position = [dim for dim in only if dim not in array.indexes and array.sizes.get(dim) == whole.sizes[dim]]
    return array.isel({dim: only[dim] for dim in by_position})


def _along_dimensions(weights: ArrayLike, observations: Observations) -> Array | da.Array:
    """Spread weights that lie along the observations' dimensions, other than an HMM's time."""
    dataset = observations.dataset
    source = observations.source
    allowed = list(observations.dims)
    advice = ""
    if observations.timeline is not None:
        allowed.remove(observations.timeline.dims[-1])
        advice = " An HMM takes one weight for each sequence."

    sizes = {dim: dataset.sizes[dim] for dim in allowed}
    aligned = aligned_with(as_labelled(weights, dataset, allowed), sizes, dataset.indexes, advice=advice)
    return spread_over(aligned, observations.timeline.dims if observations.timeline else observations.dims, source)


def _of_folded_sequences(
    weights: ArrayLike, observations: Observations, timeline: Timeline, id_name: str
) -> Array | da.Array:
    """Spread the weights of an array whose time an id cuts into sequences."""
    source = observations.source
    *sequence_dims, _ = source.places.dims
    array = as_labelled(weights, observations.dataset, sequence_dims)
    if timeline.dims[-1] in array.dims:
        array = _first_of_each_sequence(array, timeline, id_name)
    elif SEQUENCE_DIM in array.dims:
        array = array.rename({SEQUENCE_DIM: id_name})

    sizes: dict[Hashable, int] = dict(zip(sequence_dims, source.shape, strict=False))
    indexes = {**observations.dataset.indexes, id_name: pd.Index(timeline.sequence_ids)}
    return spread_over(aligned_with(array, sizes, indexes), source.places.dims, source)


def _first_of_each_sequence(weights: xr.DataArray, timeline: Timeline, id_name: str) -> xr.DataArray:
    """Turn weights along an array's time into those of the sequences within it."""
    time = timeline.dims[-1]
    edges = timeline.input_edges
    firsts = np.repeat(edges[:-1], np.diff(edges))
    if isinstance(timeline.order, np.ndarray) and weights.sizes[time] == edges[-1]:
        weights = weights.isel({time: timeline.order})
    if weights.sizes[time] != edges[-1] or not weights.variable.equals(weights.variable.isel({time: firsts})):
        raise BigmixError(f"An HMM takes one sample_weight for each sequence, but it varies within a {id_name!r}.")
    return weights.drop_vars([time, id_name], errors="ignore").isel({time: edges[:-1]}).rename({time: id_name})


def _of_table_sequences(
    weights: ArrayLike, observations: Observations, timeline: Timeline, id_name: str
) -> Array | da.Array:
    """Spread the weights of a long table, which are given by sequence, or repeated on its rows."""
    assert timeline.sequence_ids is not None
    is_by_row = not isinstance(weights, xr.DataArray) and np.shape(weights) == (timeline.n_input_rows,)
    array = as_labelled(weights, observations.dataset, observations.dims if is_by_row else [SEQUENCE_DIM])
    if array.dims == timeline.dims:
        return by_sequence(
            _sequence_weights_from_rows(array, timeline, id_name, observations.dataset.indexes), observations.source
        )

    if id_name in array.dims and id_name != SEQUENCE_DIM:
        array = array.rename({id_name: SEQUENCE_DIM})
    ids = pd.Index(timeline.sequence_ids.astype(object))
    aligned = aligned_with(array, {SEQUENCE_DIM: len(ids)}, {SEQUENCE_DIM: ids})
    return by_sequence(np.broadcast_to(aligned.values, len(ids)), observations.source)


def _sequence_weights_from_rows(weights: xr.DataArray, timeline: Timeline, id_name: str, indexes: Indexes) -> Array:
    """Find the weight of each sequence, which must be the same on all its rows."""
    assert timeline.sequence_ids is not None
    column = timeline.sorted(aligned_with(weights, {timeline.dims[0]: timeline.n_input_rows}, indexes).data)
    starts = timeline.input_edges[:-1]
    changes = np.asarray(np.flatnonzero(column[1:] != column[:-1])) + 1
    changes_within = np.setdiff1d(changes, starts)
    if len(changes_within):
        sequence = timeline.sequence_ids[np.searchsorted(starts, changes_within[0]) - 1]
        raise BigmixError(
            f"An HMM takes one sample_weight for each sequence, but it varies or is missing in {id_name}={sequence}."
        )
    return np.asarray(column[starts])


def _of_each_row(values: Array, edges: Integers, block_info: Mapping | None = None) -> Array:
    """Give each row of one Dask block the value of its sequence."""
    assert block_info is not None
    rows = np.arange(*block_info[None]["array-location"][0])
    return values[np.searchsorted(edges, rows, side="right") - 1]


def by_sequence(values: Array, source: Source) -> Array | da.Array:
    """Repeat the value of each sequence of a long table on its rows."""
    edges = source.sequence_edges
    assert edges is not None
    like = source.first_lazy
    if like is None:
        return np.repeat(values, np.diff(edges))
    return da.map_blocks(_of_each_row, values, edges, chunks=like.chunks[:1], meta=values[:0])


def held_apart(source: Source, share: float, seed: int, in_time: bool) -> tuple[Source, Source]:
    """Split data into training and test data by zero weights. A random `share` of rows or sequences is the test."""
    if not 0 < share < 1:
        raise BigmixError(f"held_out must be a share between 0 and 1, or data; not {share!r}.")
    salt = salt_of(seed, 1)
    if source.sequence_edges is not None:
        is_held = by_sequence(uniforms(np.arange(source.n_sequences), salt) < share, source)
    elif in_time and math.prod(source.shape[:-1]) == 1:
        raise BigmixError("A share of one sequence cannot be held out. Give held_out data of its own.")
    else:
        is_held = spread_over(_draws_by_position(source, salt, in_time) < share, source.places.dims, source)

    weights = 1.0 if source.weights is None else source.weights
    train = source.with_extra(WEIGHT, weights * ~is_held[..., None])
    test = source.with_extra(WEIGHT, weights * is_held[..., None])
    return train, test


def _draws_by_position(source: Source, salt: int, in_time: bool) -> xr.Variable:
    """Draw a uniform number for each observation, or for each sequence, whatever the chunks."""
    like = source.first_lazy
    dims = source.places.dims[:-1] if in_time else source.places.dims
    strides = strides_of(source, in_time)

    positions = xr.Variable((), 0)
    for axis, dim in enumerate(dims):
        size = source.shape[axis]
        counts = np.arange(size) if like is None else da.arange(size, chunks=(like.chunks[axis],))
        positions = positions + xr.Variable(dim, counts * strides[axis])

    if like is None:
        return xr.Variable(positions.dims, uniforms(positions.data, salt))
    return xr.Variable(positions.dims, positions.data.map_blocks(uniforms, salt, dtype=float))
