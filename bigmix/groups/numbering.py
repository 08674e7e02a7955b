"""Giving each observation the number of its group."""

from collections.abc import Hashable, Sequence
from functools import partial

import dask.array as da
import numpy as np
import xarray as xr

from bigmix.blocks.batches import Column
from bigmix.blocks.picking import values_at
from bigmix.blocks.source import Source
from bigmix.data.alignment import spread_over
from bigmix.data.observations import Observations
from bigmix.data.side_columns.weights import by_sequence
from bigmix.data.time.timeline import Timeline
from bigmix.errors import BigmixError, listing
from bigmix.groups.index import GroupIndex
from bigmix.groups.matching import numbers_in, positions_among
from bigmix.kernels.memory import Array, Floats


def row_numbers(
    observations: Observations, index: GroupIndex, sequence: str | None, is_strict: bool, has_model: Array | None = None
) -> Column:
    """Make the side column of each row's group. In an HMM it is that of the sequence, so missing steps have one too.

    `sequence` names the sequences' ids. A group that the index lacks is refused if `is_strict`, and is NaN otherwise.
    So is a group for which `has_model` is false.
    """
    source = observations.source
    timeline = observations.timeline
    is_by_sequence = source.sequence_edges is not None and index.by == (sequence,) and index.dims[0] in index.coords
    if timeline is not None and is_by_sequence:
        # The timeline has read the ids already.
        labels = index.coords[index.dims[0]].values
        of_sequences = positions_among(index.by[0], labels, is_strict, np.asarray(timeline.sequence_ids))
        return by_sequence(_only_with_models(of_sequences, has_model), source)[..., None]

    numbers = numbers_in(observations.dataset, index, is_strict)
    require_along(numbers, timeline.dims if timeline else source.places.dims)
    if timeline is None or timeline.dims[-1] not in numbers.dims:
        return spread(numbers.copy(data=_only_with_models(numbers.data, has_model)), source)

    if len(timeline.dims) > 1:
        raise BigmixError(f"The groups change along {timeline.dims[-1]!r}, along which the chain runs.")
    of_sequences = np.zeros(0)
    if source.n_rows:
        of_sequences = _one_for_each_sequence(numbers.data, timeline, index, sequence)
    of_sequences = _only_with_models(of_sequences, has_model)
    if source.sequence_edges is None:  # There is one sequence, or none.
        return spread(xr.Variable((), of_sequences.sum()), source)
    return by_sequence(of_sequences, source)[..., None]


def require_along(numbers: xr.Variable, dims: Sequence[Hashable]) -> None:
    other_dims = sorted(str(dim) for dim in numbers.dims if dim not in dims)
    if other_dims:
        raise BigmixError(f"The groups lie along {listing(other_dims)}, but the observations do not.")


def spread(numbers: xr.Variable, source: Source) -> Column:
    """Make a side column of numbers that lie along some of the source's dimensions."""
    return spread_over(numbers, source.places.dims, source)[..., None]


def _one_for_each_sequence(numbers: Column, timeline: Timeline, index: GroupIndex, sequence: str | None) -> Floats:
    """Give each sequence the number that all of its rows have, and refuse one whose rows differ."""
    in_time_order = timeline.sorted(numbers)
    first_rows = timeline.input_edges[:-1]
    comparable = np.where(np.isnan(in_time_order), -1.0, in_time_order)
    changes = np.asarray(np.flatnonzero(comparable[1:] != comparable[:-1])) + 1
    changes_within = np.setdiff1d(changes, first_rows)
    if len(changes_within):
        culprit = "The sequence"
        if timeline.sequence_ids is not None:
            culprit += f" {sequence}={timeline.sequence_ids[first_rows.searchsorted(changes_within[0]) - 1]}"
        raise BigmixError(f"{culprit} lies in more than one group of {listing(index.by)}. Give each an id of its own.")
    return values_at(in_time_order, first_rows)


def _only_with_models(numbers: Column, has_model: Array | None) -> Column:
    if has_model is None:
        return numbers
    if isinstance(numbers, da.Array):
        return numbers.map_blocks(partial(_blank_without_model, has_model), dtype=float)
    return _blank_without_model(has_model, np.asarray(numbers))


def _blank_without_model(has_model: Array, numbers: Floats) -> Floats:
    # `fmin` turns NaN into the position after the last group.
    positions = np.fmin(numbers, len(has_model)).astype(np.int64)
    return np.where(np.append(has_model, False)[positions], numbers, np.nan)
