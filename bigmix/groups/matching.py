"""The groups of some data, and the group of each row."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix import limits
from bigmix.blocks.batches import batches_of
from bigmix.blocks.picking import values_at
from bigmix.blocks.source import Source
from bigmix.data.side_columns import spread_over
from bigmix.data.time.ids import as_ids, places_among, require_alike
from bigmix.data.time.sequences import require_present
from bigmix.data.time.timeline import Timeline, column_along
from bigmix.data.weights import by_sequence
from bigmix.errors import BigmixError, listing
from bigmix.float_labels import rounded_all
from bigmix.groups.index import GROUP, GROUP_OF_CLASSES, Groups, dim_of
from bigmix.kernels.memory import Array, Floats, Integers


def is_id(dataset: xr.Dataset, by: Sequence[str]) -> bool:
    """Whether it is one variable along a dimension, rather than dimensions. A table's own index is an id."""
    return (
        len(by) == 1
        and by[0] in dataset.variables
        and dataset[by[0]].ndim == 1
        and (by[0] not in dataset.dims or len(dataset.dims) == 1)
    )


def _values(dataset: xr.Dataset, name: str) -> Any:
    variable = dataset.variables[name]
    return column_along(dataset, name, variable.dims[0], False) if variable.ndim == 1 else variable.data


def groups_in(dataset: xr.Dataset, by: tuple[str, ...], dims: Sequence[Hashable], timeline: Timeline | None) -> Groups:
    """This reads a table's ids."""
    if len(dims) == 1 and len(by) == 1 and by[0] in dataset.variables and dataset[by[0]].dims == tuple(dims):
        ids = None
        for start, (values,) in batches_of([_values(dataset, by[0])]) if dataset.sizes[dims[0]] else ():
            require_present(by[0], values, start)
            own = as_ids(pd.unique(values.astype(object) if values.dtype.kind in "SUT" else values))
            ids = (own if ids is None else ids.append(own)).unique()
            limits.GROUPS.require(len(ids))
        labels = np.empty(0) if ids is None else ids.sort_values().to_numpy()
        return Groups(by, labels.shape, xr.Dataset(coords={dim_of(by[0]): labels}))
    if odd := [name for name in by if name not in dims]:
        raise BigmixError(
            f"by names {listing(odd)}, but it takes dimensions of the observations, which are {listing(dims)}, or else "
            "one variable of a table. For several variables, add one that joins them."
        )
    if timeline is not None and timeline.dims[-1] in by:
        raise BigmixError(f"by cannot name {timeline.dims[-1]!r}, along which the chain runs.")
    for name, index in ((name, dataset.indexes[name]) for name in by if name in dataset.indexes):
        if isinstance(index, pd.MultiIndex):
            raise BigmixError(f"{name!r} is stacked, so its labels cannot name groups. Unstack it, or use reset_index.")
        if not index.is_unique or index.hasnans:
            raise BigmixError(f"Labels along {name!r} repeat or are missing, so they cannot name groups. Mend them.")
    own = {
        n: c.variable.to_base_variable().compute() for n, c in dataset.coords.items() if c.ndim and {*c.dims} <= {*by}
    }
    coords = xr.Dataset(
        coords={
            name: (each.dims, np.asarray(each.values), each.attrs)
            for name, each in own.items()
            if name in by or each.dtype.kind in "fiuOUM"
        }
    )
    renamed = {name: dim_of(name) for name in by if name != dim_of(name) and name in coords.dims}
    groups = Groups(by, tuple(dataset.sizes[name] for name in by), coords.rename(renamed))
    limits.GROUPS.require(groups.size)
    return groups


def _places_through_float32(known: Array, labels: Array) -> Array:
    """The place of each label among the `known` ones in single precision, or -1."""
    rounded_known = pd.Index(rounded_all(known))
    if not len(known) or not rounded_known.is_unique:
        return np.full(len(labels), -1)
    rounded_labels = rounded_all(labels)
    places = rounded_known.get_indexer(rounded_labels)
    # Where both have more digits than a float32, the label is a new group that lies close to a known one.
    was_float32 = (rounded_labels == labels) | (rounded_known.values == known)[places]
    return np.where(was_float32, places, -1)


def _positions(name: str, known: Array, is_strict: bool, values: Array) -> Floats:
    codes, distinct = pd.factorize(values.ravel().astype(object) if values.dtype.kind in "SUT" else values.ravel())
    labels, ids = as_ids(known), as_ids(distinct)
    require_alike(name, labels, ids)
    places = places_among(labels, ids)
    if labels.dtype.kind == ids.dtype.kind == "f":
        places = np.where(places < 0, _places_through_float32(known, distinct), places)
    elif ids.dtype.kind == "f" and labels.dtype.kind in "iu":
        places[np.abs(ids) >= 2**53] = -1  # It has lost its last digits.
    if is_strict and ((places < 0).any() or (codes < 0).any()):
        fault = (
            f"The model has no group {name}={ids[places < 0][0]}" if (places < 0).any() else f"A row has no {name!r}"
        )
        raise BigmixError(f'{fault}. Leave such rows out, fit again, or score with unseen="missing".')
    return np.append(np.where(places < 0, np.nan, places), np.nan)[codes].reshape(values.shape)


def _require_same_places(dataset: xr.Dataset, groups: Groups, name: str) -> None:
    """Along a dimension with no index, any other coordinates show whether the positions still mean the same."""
    for key, known in groups.coords.variables.items():
        key = key if key in dataset.variables else str(key).removeprefix("input_")
        given = dataset.variables.get(key)
        if given is None or name not in given.dims or {*given.dims} != {*known.dims}:
            continue
        # Where another dimension is indexed, the data may have it in another order.
        if any(dim in groups.coords and dim in dataset.variables for dim in known.dims):
            continue
        a, b = known.values, given.transpose(*known.dims).values
        if a.dtype.kind == "M" or b.dtype.kind == "M":
            a, b = (each.astype("M8[s]") if each.dtype.kind == "M" else each for each in (a, b))
        are_numbers = a.dtype.kind in "iuf" and b.dtype.kind in "iuf" and "f" in (a.dtype.kind, b.dtype.kind)
        if a.shape != b.shape or not (
            np.allclose(a, b, 2e-7, 0, equal_nan=True) if are_numbers else (a.astype(str) == b.astype(str)).all()
        ):
            raise BigmixError(
                f"The groups along {name!r} are matched by position, but {key!r} differs from the model's. "
                "Keep the fit's order, or give that dimension an index and fit again."
            )


def _numbers(dataset: xr.Dataset, groups: Groups, is_strict: bool) -> xr.Variable:
    """By coordinates or ids; and by position along a dimension that has none on one side."""
    numbers = xr.Variable((), 0.0)
    for name, dim, size in zip(groups.by, groups.dims, groups.shape, strict=True):
        if name in dataset.variables and dim in groups.coords:
            values, convert = _values(dataset, name), partial(_positions, name, groups.coords[dim].values, is_strict)
            places = (
                values.map_blocks(convert, dtype=float) if isinstance(values, da.Array) else convert(np.asarray(values))
            )
            numbers = numbers * size + xr.Variable(dataset.variables[name].dims, places)
        elif dataset.sizes.get(name) == size:
            _require_same_places(dataset, groups, name)
            numbers = numbers * size + xr.Variable(name, np.arange(size, dtype=float))
        else:
            has = f"has {dataset.sizes[name]}" if name in dataset.dims else "lacks it"
            raise BigmixError(f"The model has {size} groups along {name!r}, but the data {has}.")
    return numbers


def _of_sequences(numbers: Any, timeline: Timeline, groups: Groups, sequence: str | None) -> Floats:
    column, starts = timeline.sorted(numbers), timeline.input_edges[:-1]
    plain = np.where(np.isnan(column), -1.0, column)
    for row in np.setdiff1d(np.asarray(np.flatnonzero(plain[1:] != plain[:-1])) + 1, starts)[:1]:
        own = (
            ""
            if timeline.sequence_ids is None
            else f" {sequence}={timeline.sequence_ids[starts.searchsorted(row) - 1]}"
        )
        raise BigmixError(
            f"The sequence{own} lies in more than one group of {listing(groups.by)}. Give each an id of its own."
        )
    return values_at(column, starts)


def _only_fitted(is_fitted: Array, numbers: Floats) -> Floats:
    return np.where(np.append(is_fitted, False)[np.fmin(numbers, len(is_fitted)).astype(np.int64)], numbers, np.nan)


def with_groups(
    source: Source,
    dataset: xr.Dataset,
    groups: Groups,
    timeline: Timeline | None,
    sequence: str | None,
    is_strict: bool = True,
    is_fitted: Array | None = None,
) -> Source:
    """With the number of each row's group. An HMM's is that of its sequence, so that missing steps have one too."""

    def known(numbers: Any) -> Any:
        if is_fitted is None:
            return numbers
        keep = partial(_only_fitted, is_fitted)
        return numbers.map_blocks(keep, dtype=float) if isinstance(numbers, da.Array) else keep(np.asarray(numbers))

    if (
        timeline is not None
        and source.sequence_edges is not None
        and groups.by == (sequence,)
        and groups.dims[0] in groups.coords
    ):
        ids = np.asarray(timeline.sequence_ids)
        column = by_sequence(
            known(_positions(groups.by[0], groups.coords[groups.dims[0]].values, is_strict, ids)), source
        )
        return source.with_extra(GROUP, column[..., None]).with_extra(GROUP_OF_CLASSES, column[..., None])
    numbers = _numbers(dataset, groups, is_strict)
    if others := {*numbers.dims} - {*(timeline.dims if timeline else source.places.dims)}:
        raise BigmixError(f"The groups lie along {listing(sorted(map(str, others)))}, but the observations do not.")
    if timeline is not None and timeline.dims[-1] in numbers.dims:
        if len(timeline.dims) > 1:
            raise BigmixError(f"The groups change along {timeline.dims[-1]!r}, along which the chain runs.")
        each = known(_of_sequences(numbers.data, timeline, groups, sequence)) if source.n_rows else np.zeros(0)
        column = (
            spread_over(xr.Variable((), each.sum()), source.places.dims, source)
            if source.sequence_edges is None
            else by_sequence(each, source)
        )
    else:
        column = spread_over(numbers.copy(data=known(numbers.data)), source.places.dims, source)
    return source.with_extra(GROUP, column[..., None]).with_extra(GROUP_OF_CLASSES, column[..., None])


def numbers_in(groups: Groups, known: Groups) -> Integers:
    """For each of the first, its number among the second, or -1."""
    names = {dim: name for name, dim in zip(groups.by, groups.dims, strict=True) if dim != name}
    own = xr.Dataset({"": groups.labelled(np.empty(groups.size, bool))}).rename(names)
    numbers = _numbers(own, known, False).transpose(*groups.by)
    return np.nan_to_num(numbers.values, nan=-1).astype(np.int64).ravel()
