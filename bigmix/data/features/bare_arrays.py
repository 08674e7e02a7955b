"""The variables that hold features, as bare arrays with the features last."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix import limits
from bigmix.blocks.batches import Column
from bigmix.blocks.plan import block_bytes
from bigmix.blocks.source import Places, Source
from bigmix.blocks.stored import Stored
from bigmix.data.containers import lazy_if_stored
from bigmix.data.missing.masking import masked, may_hold_default_fills
from bigmix.data.pandas_types import as_numbers
from bigmix.data.tabular.table import Table, column_origin
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.schema import BLANK_WORDS, FAULT, NUMBERS, Feature


def taken(values: Any, order: Integers) -> Any:
    """Some features. Dask's own indexing is slow for as many as a map has."""
    if np.array_equal(order, np.arange(values.shape[-1])):
        return values
    if not isinstance(values, da.Array):
        return values.take(order, -1)
    values = _with_whole_rows(values, 1)
    return values.map_blocks(np.take, indices=order, axis=-1, chunks=(*values.chunks[:-1], (len(order),)), meta=values)


def _with_whole_rows(values: da.Array, n_axes: int) -> da.Array:
    """With the last `n_axes` in one chunk, and fewer rows in it if it would be too large."""
    n_leading = values.ndim - n_axes
    whole = dict.fromkeys(range(n_leading, values.ndim), -1)
    joined = values.rechunk(whole)
    if joined is values or math.prod(joined.chunksize) * values.itemsize <= block_bytes():
        return joined
    return values.rechunk(dict.fromkeys(range(n_leading), "auto") | whole, block_size_limit=block_bytes())


def _flattened(values: Any, n_axes: int) -> Any:
    values = _with_whole_rows(values, n_axes) if isinstance(values, da.Array) else values
    return values.reshape(*values.shape[:-n_axes], math.prod(values.shape[-n_axes:]))


def arrays_of(dataset: xr.Dataset, keys: Mapping[str | None, Any]) -> dict[str | None, xr.DataArray]:
    """`dataset[key]` takes time for every other variable, so it does not suit a wide table."""
    if len(dataset.variables) < 100:
        return {name: dataset[key] for name, key in keys.items()}
    coords = dataset.coords.to_dataset()
    return {
        name: (coords if key in coords else coords.assign({key: dataset.variables[key]}))[key]
        for name, key in keys.items()
    }


def _parsed(blanks: Sequence[str], values: Array) -> Floats:
    """Of numbers that are held as text or objects."""
    objects = values.astype(object)
    is_missing = pd.isna(objects) | pd.Series(objects.ravel()).isin(["", *blanks]).to_numpy().reshape(values.shape)
    return np.where(is_missing, np.nan, objects).astype(np.float64)


def _as_numbers(variable: xr.Variable, blanks: Sequence[str]) -> xr.Variable:
    """It stays as it is, if it holds anything else."""
    if NUMBERS in variable.attrs and variable.dtype.kind in "OTU":
        parse = partial(_parsed, blanks)
        numbers = variable.data.map_blocks(parse, dtype=float) if variable.chunks else parse(variable.values)
    else:
        numbers = as_numbers(variable.values) if variable.dtype == object and not variable.chunks else None
    return variable if numbers is None else variable.copy(data=numbers)


def cleaned(
    array: xr.DataArray, name: str | None, na_values: Sequence[str], takes_categories: bool = False
) -> xr.DataArray:
    """Lazy if it is stored, with numbers as numbers, and NaN for what is missing."""
    is_plain = array.dtype.kind == "f" and not (array.attrs or array.encoding or na_values)
    if is_plain and array.dims != (array.name,) and not may_hold_default_fills(array.variable):
        return array
    variable = lazy_if_stored(array.variable)
    blanks = [word for word in variable.attrs.get(BLANK_WORDS, "").split("\t") if word]
    if not takes_categories:
        variable = _as_numbers(variable, [*blanks, *na_values])
    is_text = variable.dtype.kind in "OTU"
    variable = masked(variable, name or "The data", [*na_values, *blanks] if is_text else na_values)
    result = array.copy(deep=False, data=variable.data) if variable.dims != (array.name,) else xr.DataArray(variable)
    result.attrs = variable.attrs
    return result


def observation_dims(arrays: dict[str | None, xr.DataArray], feature_dims: Sequence[str]) -> tuple[Hashable, ...]:
    dims = {name: tuple(d for d in array.dims if d not in feature_dims) for name, array in arrays.items()}
    first, wanted = next(iter(dims.items()))
    for name, found in dims.items():
        if set(found) != set(wanted):
            raise BigmixError(
                f"Features must share their dimensions, but {first!r} is on {wanted} and {name!r} is on {found}. "
                "Choose the features with variables, name feature_dim, or broadcast them."
            )
    return wanted


class _Run(NamedTuple):
    """Features that follow each other in one variable."""

    variable: xr.Variable
    order: list[int]
    """Their places among the variable's own."""


class _SharedTable(NamedTuple):
    table: Table
    dtype: np.dtype


def _shared_table(run: _Run) -> _SharedTable | None:
    """The same for the plain columns of numbers that one table can put into one matrix."""
    origin = column_origin(run.variable)
    is_plain = run.variable.ndim == 1 and run.variable.dtype.kind in "biuf"
    return _SharedTable(origin.table, run.variable.dtype) if origin and is_plain else None


def _with_features_last(
    run: _Run, dims: Sequence[Hashable], feature_dims: Sequence[str]
) -> tuple[Column, Stored | None]:
    """With the way to read it straight from its store, if there is one."""
    variable = run.variable.to_base_variable()
    own = [*dims, *(dim for dim in feature_dims if dim in variable.dims)]
    values = variable.transpose(*own).data
    index = None
    if len(own) == len(dims):
        values = values[..., None]
    elif len(own) > len(dims) + 1 or values.shape[-1] > limits.FEATURES.most:
        return taken(_flattened(values, len(own) - len(dims)), np.array(run.order)), None
    elif run.order != list(range(values.shape[-1])):
        values = values[..., run.order]
        index = run.order
    return values, Stored.behind(variable.data, variable.get_axis_num(own), index)


def source_of(
    arrays: dict[str | None, xr.DataArray],
    features: Sequence[Feature],
    dims: Sequence[Hashable],
    feature_dims: Sequence[str],
    places: Places,
) -> Source:
    """One array (*dims, some features) for each run of features from one variable, or from a wide table."""
    runs = [
        _Run(arrays[name].variable, [feature.index or 0 for feature in own])
        for name, own in groupby(features, key=lambda feature: feature.variable)
    ]
    bare = []
    stored = {}
    for shared, group in groupby(runs, key=_shared_table):
        alike = list(group)
        names = [origin.name for run in alike if (origin := column_origin(run.variable))]
        if shared and (matrices := shared.table.matrices(names)):
            bare += matrices
            continue
        for run in alike:
            values, direct = _with_features_last(run, dims, feature_dims)
            if direct and isinstance(values, da.Array):
                stored[values.name] = direct
            bare.append(values)
    return Source(tuple(bare), places, stored=stored)


def require_numbers(arrays: dict[str | None, xr.DataArray], features: Sequence[Feature], text: Sequence[bool]) -> None:
    for feature, takes_categories in zip(features, text, strict=True):
        dtype = arrays[feature.variable].dtype
        if FAULT in arrays[feature.variable].attrs and not takes_categories:
            raise BigmixError(arrays[feature.variable].attrs[FAULT])
        if dtype.kind not in ("biufOUST" if takes_categories else "biuf"):
            raise BigmixError(
                f"{feature.variable or 'The data'!r} holds {dtype} values, not real numbers. Convert it, choose "
                "the features with variables, or give it the categorical family."
            )
