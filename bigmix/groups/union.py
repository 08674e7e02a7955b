"""The groups of some data together with those of an earlier `ModelArray`, so that a refit loses none."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from bigmix import limits
from bigmix.data.time.ids import as_ids, joined_ids
from bigmix.groups.index import GroupIndex
from bigmix.groups.matching import positions_among
from bigmix.kernels.memory import Array, Integers


class _Axis(NamedTuple):
    """One dimension of the union."""

    size: int
    of_present: Integers
    """The position along it of each of the data's groups."""
    of_earlier: Integers
    labels: Array | None
    """They are None if the data's own will do."""


class Union(NamedTuple):
    groups: GroupIndex
    of_present: Integers
    """The number in the union of each of the data's groups."""
    of_earlier: Integers


def union_of(present: GroupIndex, earlier: GroupIndex) -> Union:
    """Add to the data's groups the earlier ones that it lacks. The groups of a grid stay a whole grid."""
    axes = {dim: _joined_axis(dim, present, earlier) for dim in present.dims}
    shape = tuple(axis.size for axis in axes.values())
    index = present
    if shape != present.shape:
        limits.GROUPS.require(int(np.prod(shape, dtype=object)))
        index = GroupIndex(present.by, shape, _joined_coords(axes, present, earlier))

    of_present = np.ravel_multi_index(np.ix_(*(axis.of_present for axis in axes.values())), shape)
    of_earlier = np.ravel_multi_index(np.ix_(*(axis.of_earlier for axis in axes.values())), shape)
    return Union(index, of_present.ravel(), of_earlier.ravel())


def _joined_axis(dim: str, present: GroupIndex, earlier: GroupIndex) -> _Axis:
    size = present.shape[present.dims.index(dim)]
    if dim not in present.coords or dim not in earlier.coords:  # They are matched by position.
        return _Axis(size, np.arange(size), np.arange(size), None)

    present_labels = present.coords[dim].values
    earlier_labels = earlier.coords[dim].values
    in_earlier = positions_among(dim, earlier_labels, False, present_labels)
    is_new = np.isnan(in_earlier)
    # In `joined`, the new labels follow the earlier ones.
    in_joined = np.where(is_new, len(earlier_labels) + is_new.cumsum() - 1, in_earlier).astype(np.int64)
    if size == len(earlier_labels) + is_new.sum():
        return _Axis(size, np.arange(size), in_joined.argsort()[: len(earlier_labels)], None)
    if not is_new.any():
        return _Axis(len(earlier_labels), in_joined, np.arange(len(earlier_labels)), earlier_labels)

    earlier_ids = as_ids(earlier_labels)
    joined = joined_ids(earlier_ids, as_ids(present_labels[is_new]))
    order = np.arange(len(joined))
    if earlier_ids.is_monotonic_increasing:
        order = joined.argsort()
    elif earlier_ids.is_monotonic_decreasing:
        order = joined.argsort()[::-1]
    positions = order.argsort()
    return _Axis(len(joined), positions[in_joined], positions[: len(earlier_labels)], joined[order].to_numpy())


def _joined_coords(axes: Mapping[str, _Axis], present: GroupIndex, earlier: GroupIndex) -> xr.Dataset:
    """Give the union its labels, and each other coordinate that is known for all of its groups."""
    coords = {}
    for name, variable in {**present.coords.variables, **earlier.coords.variables}.items():
        if name in axes:
            labels = axes[str(name)].labels
            unchanged = present.coords.variables.get(name, variable)
            coords[name] = unchanged if labels is None else xr.Variable(variable.dims, labels, variable.attrs)
            continue

        along = [axes[str(dim)] for dim in variable.dims]
        sides = [
            (earlier.coords.variables.get(name), np.ix_(*(axis.of_earlier for axis in along))),
            (present.coords.variables.get(name), np.ix_(*(axis.of_present for axis in along))),
        ]
        values = np.empty([axis.size for axis in along], object if variable.dtype.kind == "U" else variable.dtype)
        is_known = np.zeros(values.shape, bool)
        for side, places in sides:
            if side is not None and {*side.dims} == {*variable.dims} and np.can_cast(side.dtype, values.dtype):
                values[places] = side.transpose(*variable.dims).values
                is_known[places] = True
        if is_known.all():
            coords[name] = xr.Variable(variable.dims, values, variable.attrs)
    return xr.Dataset(coords=coords)
