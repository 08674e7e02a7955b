"""Matching the labels in some data to the groups of an index."""

from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.batches import Column
from bigmix.data.time.axes import column_along
from bigmix.data.time.ids import as_ids, places_among, require_alike
from bigmix.errors import BigmixError
from bigmix.float_labels import rounded_all
from bigmix.groups.index import RENAMED, GroupIndex
from bigmix.groups.placement import NO_MODEL
from bigmix.kernels.memory import Array, Floats, Integers

_NOT_FOUND = -1
# From this magnitude on, a float no longer tells neighbouring whole numbers apart.
_FLOAT64_LIMIT = 2**53
# Coordinates may differ by the rounding of a float32.
_COORDINATE_TOLERANCE = 2e-7


def values_of(dataset: xr.Dataset, name: str) -> Column:
    """Give a variable's values. A table's column comes in its exact view."""
    variable = dataset.variables[name]
    if variable.ndim == 1:
        return column_along(dataset, name, variable.dims[0], False)
    return variable.data


def with_text_as_objects(values: Array) -> Array:
    """Give text as Python strings, which pandas needs in order to find the distinct ones."""
    return values.astype(object) if values.dtype.kind in "SUT" else values


def positions_among(name: str, labels: Array, is_strict: bool, values: Array) -> Floats:
    """Find each value's position among the labels. One that is not there is refused if `is_strict`, and else NaN."""
    codes, distinct = pd.factorize(with_text_as_objects(values.ravel()))
    positions = _positions_of_distinct(name, labels, distinct)
    is_unknown = positions == _NOT_FOUND

    remedy = 'Leave such rows out, fit again, or score with unseen="missing".'
    if is_strict and is_unknown.any():
        raise BigmixError(f"The model has no group {name}={as_ids(distinct)[is_unknown][0]}. {remedy}")
    if is_strict and (codes < 0).any():
        raise BigmixError(f"A row has no {name!r}. {remedy}")

    # A missing value has the code -1, and so takes the NaN at the end.
    by_code = np.append(np.where(is_unknown, np.nan, positions), np.nan)
    return by_code[codes].reshape(values.shape)


def _positions_of_distinct(name: str, labels: Array, distinct: Array) -> Integers:
    known_ids = as_ids(labels)
    ids = as_ids(distinct)
    require_alike(name, known_ids, ids)
    positions = places_among(known_ids, ids)
    if ids.dtype.kind == "f" and known_ids.dtype.kind == "f":
        return np.where(positions == _NOT_FOUND, _positions_as_float32(labels, distinct), positions)
    if ids.dtype.kind == "f" and known_ids.dtype.kind in "iu":
        positions[np.abs(ids) >= _FLOAT64_LIMIT] = _NOT_FOUND
    return positions


def _positions_as_float32(labels: Array, values: Array) -> Integers:
    """Match floats of which one side may once have been float32."""
    rounded_labels = pd.Index(rounded_all(labels))
    if not len(labels) or not rounded_labels.is_unique:
        return np.full(len(values), _NOT_FOUND)

    rounded_values = rounded_all(values)
    positions = rounded_labels.get_indexer(rounded_values)
    # Where both have more digits than a float32, the value is a new group that lies close to a known one.
    was_float32 = (rounded_values == values) | (rounded_labels.values == labels)[positions]
    return np.where(was_float32, positions, _NOT_FOUND)


def numbers_in(dataset: xr.Dataset, index: GroupIndex, is_strict: bool) -> xr.Variable:
    """Find the number of the group at each place in the data, or NaN.

    A dimension or an id is matched by its labels if both sides have them, and otherwise by position.
    """
    numbers = xr.Variable((), 0.0)
    for name, dim, size in zip(index.by, index.dims, index.shape, strict=True):
        if name in dataset.variables and dim in index.coords:
            positions = _by_label(dataset, name, index.coords[dim].values, is_strict)
        else:
            positions = _by_position(dataset, name, size, index)
        numbers = numbers * size + positions
    return numbers


def _by_label(dataset: xr.Dataset, name: str, labels: Array, is_strict: bool) -> xr.Variable:
    values = values_of(dataset, name)
    find = partial(positions_among, name, labels, is_strict)
    positions = values.map_blocks(find, dtype=float) if isinstance(values, da.Array) else find(np.asarray(values))
    return xr.Variable(dataset.variables[name].dims, positions)


def _by_position(dataset: xr.Dataset, name: str, size: int, index: GroupIndex) -> xr.Variable:
    if dataset.sizes.get(name) != size:
        has = f"has {dataset.sizes[name]}" if name in dataset.dims else "lacks it"
        raise BigmixError(f"The model has {size} groups along {name!r}, but the data {has}.")
    _require_same_places(dataset, name, index)
    return xr.Variable(name, np.arange(size, dtype=float))


def _require_same_places(dataset: xr.Dataset, name: str, index: GroupIndex) -> None:
    """Along a dimension with no labels, let the other coordinates show whether the positions still mean the same."""
    for stored_name, known in index.coords.variables.items():
        input_name = stored_name if stored_name in dataset.variables else str(stored_name).removeprefix(RENAMED)
        coordinate = dataset.variables.get(input_name)
        if coordinate is None or name not in coordinate.dims or {*coordinate.dims} != {*known.dims}:
            continue
        # Along another dimension that has labels, the data may rightly be in another order.
        if any(dim in index.coords and dim in dataset.variables for dim in known.dims):
            continue
        if not _are_same(known.values, coordinate.transpose(*known.dims).values):
            raise BigmixError(
                f"The groups along {name!r} are matched by position, but {input_name!r} differs from the model's. "
                "Keep the fit's order, or give that dimension an index and fit again."
            )


def _are_same(first: Array, second: Array) -> bool:
    """Compare coordinates whose types a file may have changed."""
    if first.shape != second.shape:
        return False
    kinds = {first.dtype.kind, second.dtype.kind}
    if "f" in kinds and kinds <= {"i", "u", "f"}:
        return np.allclose(first, second, rtol=_COORDINATE_TOLERANCE, atol=0, equal_nan=True)
    return bool((_as_text(first) == _as_text(second)).all())


def _as_text(values: Array) -> Array:
    if values.dtype.kind == "M":
        values = values.astype("M8[s]")
    return values.astype(str)


def numbers_among(index: GroupIndex, other: GroupIndex) -> Integers:
    """For each group of `index`, find its number in `other`, or `NO_MODEL`."""
    input_names = {dim: name for name, dim in zip(index.by, index.dims, strict=True) if dim != name}
    as_data = xr.Dataset({"": index.labelled(np.empty(index.size, bool))}).rename(input_names)
    numbers = numbers_in(as_data, other, is_strict=False).transpose(*index.by)
    return np.nan_to_num(numbers.values, nan=NO_MODEL).astype(np.int64).ravel()
