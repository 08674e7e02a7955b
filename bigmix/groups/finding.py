"""Finding the groups that `by` names in some data."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bigmix import limits
from bigmix.blocks.batches import batches_of
from bigmix.data.time.ids import as_ids
from bigmix.data.time.survey import require_present
from bigmix.data.time.timeline import Timeline
from bigmix.errors import BigmixError, listing
from bigmix.groups.index import GroupIndex, dim_of
from bigmix.groups.matching import values_of, with_text_as_objects
from bigmix.kernels.memory import Array


def find_index(
    dataset: xr.Dataset, by: tuple[str, ...], dims: Sequence[Hashable], timeline: Timeline | None
) -> GroupIndex:
    """Find the groups of data whose observations lie along `dims`. This reads a table's ids."""
    is_table = len(dims) == 1
    if is_table and len(by) == 1 and by[0] in dataset.variables and dataset[by[0]].dims == tuple(dims):
        ids = _distinct_ids(dataset, by[0])
        return GroupIndex(by, ids.shape, xr.Dataset(coords={dim_of(by[0]): ids}))

    _require_dims(by, dims, timeline)
    for name in by:
        if name in dataset.indexes:
            _require_labels(name, dataset.indexes[name])
    index = GroupIndex(by, tuple(dataset.sizes[name] for name in by), _coords_along(dataset, by))
    limits.GROUPS.require(index.size)
    return index


def _distinct_ids(dataset: xr.Dataset, name: str) -> Array:
    """Read a table's ids a batch at a time, and give the distinct ones in order."""
    if not dataset.variables[name].size:
        return np.empty(0)

    ids = None
    for start, (values,) in batches_of([values_of(dataset, name)]):
        require_present(name, values, start)
        in_batch = as_ids(pd.unique(with_text_as_objects(values)))
        ids = in_batch.unique() if ids is None else ids.append(in_batch).unique()
        limits.GROUPS.require(len(ids))
    assert ids is not None
    return ids.sort_values().to_numpy()


def _require_dims(names: Sequence[str], dims: Sequence[Hashable], timeline: Timeline | None) -> None:
    others = [name for name in names if name not in dims]
    if others:
        raise BigmixError(
            f"by names {listing(others)}, but it takes dimensions of the observations, which are {listing(dims)}, or "
            "else one variable of a table. For several variables, add one that joins them."
        )
    if timeline is not None and timeline.dims[-1] in names:
        raise BigmixError(f"by cannot name {timeline.dims[-1]!r}, along which the chain runs.")


def _require_labels(name: str, labels: pd.Index) -> None:
    if isinstance(labels, pd.MultiIndex):
        raise BigmixError(f"{name!r} is stacked, so its labels cannot name groups. Unstack it, or use reset_index.")
    if not labels.is_unique or labels.hasnans:
        raise BigmixError(f"Labels along {name!r} repeat or are missing, so they cannot name groups. Mend them.")


def _coords_along(dataset: xr.Dataset, dims: Sequence[str]) -> xr.Dataset:
    """Copy into memory the labels of those dimensions, and their other coordinates of numbers, text or dates."""
    variables = {}
    for name, coordinate in dataset.coords.items():
        if not coordinate.ndim or not {*coordinate.dims} <= {*dims}:
            continue
        variable = coordinate.variable.to_base_variable().compute()
        if name in dims or variable.dtype.kind in "fiuOUM":
            variables[name] = (variable.dims, np.asarray(variable.values), variable.attrs)

    coords = xr.Dataset(coords=variables)
    return coords.rename({name: dim_of(name) for name in dims if name != dim_of(name) and name in coords.dims})
