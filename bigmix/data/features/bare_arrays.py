"""The variables that hold features, as bare arrays with the features last."""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix import limits
from bigmix.blocks.batches import Column
from bigmix.blocks.plan import block_bytes
from bigmix.blocks.source import Places, Source
from bigmix.blocks.stored import Stored
from bigmix.data.containers import Keys, lazy_if_stored
from bigmix.data.missing.masking import masked, may_hold_default_fills
from bigmix.data.pandas_types import as_numbers
from bigmix.data.tabular.table import Table, column_origin
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.schema import BLANK_WORDS, FAULT, NUMBERS, Feature

# From this many variables, looking one up in the Dataset is slow.
_MANY_VARIABLES = 100


def picked_features(values: Column, order: Integers) -> Column:
    """Pick some features. Dask's own indexing is slow for as many as a map has."""
    if np.array_equal(order, np.arange(values.shape[-1])):
        return values
    if not isinstance(values, da.Array):
        return values.take(order, -1)
    values = _with_whole_rows(values, 1)
    return values.map_blocks(np.take, indices=order, axis=-1, chunks=(*values.chunks[:-1], (len(order),)), meta=values)


def _with_whole_rows(values: da.Array, n_axes: int) -> da.Array:
    """Put the last `n_axes` into one chunk, with fewer rows if it would be too large."""
    n_leading = values.ndim - n_axes
    whole = dict.fromkeys(range(n_leading, values.ndim), -1)
    joined = values.rechunk(whole)
    if joined is values or math.prod(joined.chunksize) * values.itemsize <= block_bytes():
        return joined
    return values.rechunk(dict.fromkeys(range(n_leading), "auto") | whole, block_size_limit=block_bytes())


def _flattened(values: Column, n_axes: int) -> Column:
    """Make one axis of the last `n_axes`."""
    if isinstance(values, da.Array):
        values = _with_whole_rows(values, n_axes)
    return values.reshape(*values.shape[:-n_axes], math.prod(values.shape[-n_axes:]))


def arrays_of(dataset: xr.Dataset, keys: Keys) -> dict[str | None, xr.DataArray]:
    """Look up some variables. `dataset[key]` takes time for every other one, so it does not suit a wide table."""
    if len(dataset.variables) < _MANY_VARIABLES:
        return {name: dataset[key] for name, key in keys.items()}
    coords = dataset.coords.to_dataset()
    arrays = {}
    for name, key in keys.items():
        narrow = coords if key in coords else coords.assign({key: dataset.variables[key]})
        arrays[name] = narrow[key]
    return arrays


def _parsed(blanks: Sequence[str], values: Array) -> Floats:
    """Convert numbers that are held as text or objects."""
    objects = values.astype(object)
    is_blank = pd.Series(objects.ravel()).isin(["", *blanks]).to_numpy().reshape(values.shape)
    return np.where(pd.isna(objects) | is_blank, np.nan, objects).astype(np.float64)


def _as_numbers(variable: xr.Variable, blanks: Sequence[str]) -> xr.Variable:
    """Convert a variable that holds numbers as text or objects. Any other stays as it is."""
    numbers = None
    if NUMBERS in variable.attrs and variable.dtype.kind in "OTU":
        parse = partial(_parsed, blanks)
        numbers = variable.data.map_blocks(parse, dtype=float) if variable.chunks else parse(variable.values)
    elif variable.dtype == object and not variable.chunks:
        numbers = as_numbers(variable.values)
    return variable if numbers is None else variable.copy(data=numbers)


def cleaned(
    array: xr.DataArray, name: str | None, na_values: Sequence[str], takes_categories: bool = False
) -> xr.DataArray:
    """Make a variable ready for a model: lazy if it is stored, with numbers as numbers, and NaN for what is missing."""
    is_plain = array.dtype.kind == "f" and not (array.attrs or array.encoding or na_values)
    is_index = array.dims == (array.name,)
    if is_plain and not is_index and not may_hold_default_fills(array.variable):
        return array

    variable = lazy_if_stored(array.variable)
    blanks = [word for word in variable.attrs.get(BLANK_WORDS, "").split("\t") if word]
    if not takes_categories:
        variable = _as_numbers(variable, [*blanks, *na_values])
    is_text = variable.dtype.kind in "OTU"
    variable = masked(variable, name or "The data", [*na_values, *blanks] if is_text else na_values)

    result = xr.DataArray(variable) if is_index else array.copy(deep=False, data=variable.data)
    result.attrs = variable.attrs
    return result


def observation_dims(arrays: dict[str | None, xr.DataArray], feature_dims: Sequence[str]) -> tuple[Hashable, ...]:
    """Find the dimensions that index observations, which all variables must share."""
    by_name = {name: tuple(dim for dim in array.dims if dim not in feature_dims) for name, array in arrays.items()}
    first_name, first_dims = next(iter(by_name.items()))
    for name, dims in by_name.items():
        if set(dims) != set(first_dims):
            raise BigmixError(
                f"Features must share their dimensions, but {first_name!r} is on {first_dims} and {name!r} is on "
                f"{dims}. Choose the features with variables, name feature_dim, or broadcast them."
            )
    return first_dims


class _Run(NamedTuple):
    """Features that follow each other in one variable."""

    variable: xr.Variable
    order: list[int]
    """Their places among all of the variable's."""


class _SharedTable(NamedTuple):
    table: Table
    dtype: np.dtype


def _shared_table(run: _Run) -> _SharedTable | None:
    """Give the table and the type of a plain column of numbers. Neighbours that share both can form one matrix."""
    origin = column_origin(run.variable)
    is_plain = run.variable.ndim == 1 and run.variable.dtype.kind in "biuf"
    return _SharedTable(origin.table, run.variable.dtype) if origin and is_plain else None


def _with_features_last(
    run: _Run, dims: Sequence[Hashable], feature_dims: Sequence[str]
) -> tuple[Column, Stored | None]:
    """Make the bare array of a run, and find the way to read it straight from its store, if there is one."""
    variable = run.variable.to_base_variable()
    present_feature_dims = [dim for dim in feature_dims if dim in variable.dims]
    all_dims = [*dims, *present_feature_dims]
    values = variable.data if list(variable.dims) == all_dims else variable.transpose(*all_dims).data

    n_feature_dims = len(present_feature_dims)
    is_map = n_feature_dims > 1 or (n_feature_dims == 1 and values.shape[-1] > limits.FEATURES.most)
    if is_map:
        flat = _flattened(values, n_feature_dims)
        return picked_features(flat, np.array(run.order)), None

    order = None
    if n_feature_dims == 0:
        values = values[..., None]
    elif run.order != list(range(values.shape[-1])):
        order = run.order
        values = values[..., order]
    return values, Stored.behind(variable.data, variable.get_axis_num(all_dims), order)


def _matrices_of(shared: _SharedTable, runs: Sequence[_Run]) -> Sequence[Column] | None:
    origins = (column_origin(run.variable) for run in runs)
    return shared.table.matrices([origin.name for origin in origins if origin])


def source_of(
    arrays: dict[str | None, xr.DataArray],
    features: Sequence[Feature],
    dims: Sequence[Hashable],
    feature_dims: Sequence[str],
    places: Places,
) -> Source:
    """Make one array (*dims, some features) for each run of features from one variable, or from a wide table."""
    runs = [
        _Run(arrays[name].variable, [feature.index or 0 for feature in run])
        for name, run in groupby(features, key=lambda feature: feature.variable)
    ]

    bare: list[Column] = []
    stored = {}
    for shared, group in groupby(runs, key=_shared_table):
        alike = list(group)
        matrices = _matrices_of(shared, alike) if shared else None
        if matrices:
            bare += matrices
            continue
        for run in alike:
            values, direct = _with_features_last(run, dims, feature_dims)
            if direct and isinstance(values, da.Array):
                stored[values.name] = direct
            bare.append(values)
    return Source(tuple(bare), places, stored=stored)


def require_numbers(
    arrays: dict[str | None, xr.DataArray], features: Sequence[Feature], take_categories: Sequence[bool]
) -> None:
    """Refuse a feature that holds anything but numbers, or text where its family takes categories."""
    for feature, takes_categories in zip(features, take_categories, strict=True):
        array = arrays[feature.variable]
        if FAULT in array.attrs and not takes_categories:
            raise BigmixError(array.attrs[FAULT])
        dtype = array.dtype
        if dtype.kind not in ("biufOUST" if takes_categories else "biuf"):
            raise BigmixError(
                f"{feature.variable or 'The data'!r} holds {dtype} values, not real numbers. Convert it, choose "
                "the features with variables, or give it the categorical family."
            )
