"""`sample_weight` as one array beside the observations."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.positions import salt_of, strides_of, uniforms
from bigmix.blocks.source import Source
from bigmix.data.containers import SEQUENCE_DIM
from bigmix.data.side_columns import aligned_with, as_labelled, spread_over
from bigmix.data.time.timeline import Timeline
from bigmix.errors import BigmixError
from bigmix.posterior.rows import WEIGHT


def weights_at(
    weights: Any, whole: xr.Dataset, dims: Sequence[Hashable], timeline: Timeline | None, only: Mapping[Hashable, Any]
) -> Any:
    """Of weights that were given for all of the data, those of a part."""
    if timeline is not None and timeline.sequence_ids is None:
        dims = [dim for dim in dims if dim != timeline.dims[-1]]
    elif timeline is not None and np.shape(weights) != (whole.sizes[dims[-1]],):
        return weights
    array = as_labelled(weights, whole, dims)
    return array.isel(
        {
            dim: part
            for dim, part in only.items()
            if dim not in array.indexes and array.sizes.get(dim) == whole.sizes[dim]
        }
    )


def _of_each_row(weights: np.ndarray, edges: np.ndarray, block_info: Any = None) -> np.ndarray:
    return weights[np.searchsorted(edges, np.arange(*block_info[None]["array-location"][0]), side="right") - 1]


def by_sequence(each: np.ndarray, source: Source) -> Any:
    edges: Any = source.sequence_edges
    like = source.first_lazy
    if like is None:
        return np.repeat(each, np.diff(edges))
    return da.map_blocks(_of_each_row, each, edges, chunks=like.chunks[:1], meta=each[:0])


def _of_table(weights: xr.DataArray, source: Source, timeline: Timeline, id_name: str, indexes: Any) -> Any:
    """One weight for each sequence, given by sequence or repeated on its rows."""
    (dim,) = timeline.dims
    assert timeline.sequence_ids is not None
    if weights.dims == (dim,):
        column = timeline.sorted(aligned_with(weights, {dim: timeline.n_input_rows}, indexes, "").data)
        starts = timeline.input_edges[:-1]
        changes = np.asarray(np.flatnonzero(column[1:] != column[:-1])) + 1
        for row in np.setdiff1d(changes, starts)[:1]:
            owner = timeline.sequence_ids[np.searchsorted(starts, row) - 1]
            raise BigmixError(
                f"An HMM takes one sample_weight for each sequence, but it varies or is missing in {id_name}={owner}."
            )
        each = np.asarray(column[starts])
    else:
        weights = (
            weights.rename({id_name: SEQUENCE_DIM}) if id_name in weights.dims and id_name != SEQUENCE_DIM else weights
        )
        ids = pd.Index(timeline.sequence_ids.astype(object))
        each = np.broadcast_to(
            aligned_with(weights, {SEQUENCE_DIM: len(ids)}, {SEQUENCE_DIM: ids}, "").values, len(ids)
        )
    return by_sequence(each, source)


def _by_folded_sequence(weights: xr.DataArray, timeline: Timeline, id_name: str) -> xr.DataArray:
    """Weights along an array's time, as those of the sequences within it."""
    time, edges = timeline.dims[-1], timeline.input_edges
    if time not in weights.dims:
        return weights.rename({SEQUENCE_DIM: id_name}) if SEQUENCE_DIM in weights.dims else weights
    if weights.sizes[time] != edges[-1] or not weights.variable.equals(
        weights.variable.isel({time: np.repeat(edges[:-1], np.diff(edges))})
    ):
        raise BigmixError(f"An HMM takes one sample_weight for each sequence, but it varies within a {id_name!r}.")
    return weights.drop_vars([time, id_name], errors="ignore").isel({time: edges[:-1]}).rename({time: id_name})


def weighted(
    source: Source,
    weights: Any,
    dataset: xr.Dataset,
    dims: Sequence[Hashable],
    timeline: Timeline | None,
    sequence: str | None,
) -> Source:
    """`dims` are the input's, in its order; the source's are those of the timeline, if there is one."""
    if timeline is not None and sequence is not None and timeline.folding is not None:
        own, indexes = source.places.dims, {**dataset.indexes, sequence: pd.Index(timeline.sequence_ids)}
        given = _by_folded_sequence(as_labelled(weights, dataset, own[:-1]), timeline, sequence)
        aligned = aligned_with(given, dict(zip(own[:-1], source.shape, strict=False)), indexes, "")
        return source.with_extra(WEIGHT, spread_over(aligned, own, source)[..., None])
    if timeline is not None and sequence is not None:
        is_by_row = (
            np.ndim(weights) == 1 and len(weights) == timeline.n_input_rows and not isinstance(weights, xr.DataArray)
        )
        given = as_labelled(weights, dataset, dims if is_by_row else [SEQUENCE_DIM])
        return source.with_extra(WEIGHT, _of_table(given, source, timeline, sequence, dataset.indexes)[..., None])
    allowed = [dim for dim in dims if timeline is None or dim != timeline.dims[-1]]
    note = " An HMM takes one weight for each sequence." * (timeline is not None)
    aligned = aligned_with(
        as_labelled(weights, dataset, allowed), {d: dataset.sizes[d] for d in allowed}, dataset.indexes, note
    )
    return source.with_extra(WEIGHT, spread_over(aligned, timeline.dims if timeline else dims, source)[..., None])


def held_apart(source: Source, share: float, seed: int, in_time: bool) -> tuple[Source, Source]:
    """The data twice, with no weight on a random `share` of it and then on the rest. Sequences stay whole."""
    if not 0 < share < 1:
        raise BigmixError(f"held_out must be a share between 0 and 1, or data; not {share!r}.")
    salt, dims = salt_of(seed, 1), source.places.dims
    if source.sequence_edges is not None:
        is_held = by_sequence(uniforms(np.arange(len(source.sequence_edges) - 1), salt) < share, source)
    elif in_time and math.prod(source.shape[:-1]) == 1:
        raise BigmixError("A share of one sequence cannot be held out. Give held_out data of its own.")
    else:
        axes = list(zip(dims, source.shape, strides_of(source, in_time), strict=True))[: len(dims) - in_time]
        like = source.first_lazy
        counts = [
            np.arange(n) if like is None else da.arange(n, chunks=(like.chunks[i],)) for i, (_, n, _) in enumerate(axes)
        ]
        positions: Any = sum(
            xr.Variable(dim, count * stride) for (dim, _, stride), count in zip(axes, counts, strict=True)
        )
        draws = (
            uniforms(positions.data, salt) if like is None else positions.data.map_blocks(uniforms, salt, dtype=float)
        )
        is_held = spread_over(xr.Variable(positions.dims, draws < share), dims, source)
    weights = 1.0 if source.weights is None else source.weights
    train, test = (source.with_extra(WEIGHT, weights * is_in[..., None]) for is_in in (~is_held, is_held))
    return train, test
