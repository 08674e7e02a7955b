"""Covariates as side columns of numbers."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigmix import limits
from bigmix.blocks.source import Source
from bigmix.data.containers import as_dataset, lazy_if_stored
from bigmix.data.side_columns import aligned_with, as_labelled, spread_over, vocabulary_in
from bigmix.data.time.cycles import Clock
from bigmix.data.time.timeline import DEFAULT_TIME, holds_times, index_of_times
from bigmix.data.units import require_units
from bigmix.data.variables import cleaned
from bigmix.emissions.covariates import UNSEEN, columns_of_term, period_in
from bigmix.emissions.effects import columns_of
from bigmix.emissions.side_columns import SideColumn
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array, Floats
from bigmix.models.terms import Terms
from bigmix.posterior.categories import encoded, without_unseen
from bigmix.schema import FAULT, Label, Quantity


def time_for_cycles(dataset: xr.Dataset, time: str | None) -> str | None:
    """A variable; or else a dimension, whose positions are then the times."""
    named = time or DEFAULT_TIME
    return (
        named if named in dataset.variables else index_of_times(dataset) or (named if named in dataset.dims else None)
    )


def times_of(dataset: xr.Dataset, time: str | None) -> tuple[Clock, xr.Variable]:
    if time is None:
        raise BigmixError("A cycle needs the time of each observation, but the data has none. Name it with time.")
    if time not in dataset.variables:
        return Clock(None), xr.Variable(time, np.arange(dataset.sizes[time], dtype=float))
    if FAULT in dataset.variables[time].attrs:
        raise BigmixError(dataset.variables[time].attrs[FAULT])
    return Clock.read(dataset, time)


def _positions(categories: Sequence[Label], values: Array) -> Floats:
    if {*categories} == {"False", "True"} and values.dtype.kind in "biufO":  # As Dask turns flags with gaps into text.
        values = (
            pd.Series(values.ravel(), dtype=object).replace({0: "False", 1: "True"}).to_numpy().reshape(values.shape)
        )
    known = without_unseen([tuple(categories)], values[..., None])
    (positions,) = encoded([known], [tuple(categories)])
    is_missing = pd.isna(values)
    if values.dtype.kind in "OSTU":
        is_missing = is_missing | (np.where(is_missing, "", values) == "")
    return np.where(np.isnan(positions.reshape(values.shape)) & ~is_missing, UNSEEN, positions.reshape(values.shape))


def _from_objects(name: str, values: Array) -> Floats:
    try:
        flags = pd.Series(values.ravel(), dtype=object).replace({"False": 0, "True": 1})
        return pd.to_numeric(flags).to_numpy(float, na_value=np.nan).reshape(values.shape)
    except (TypeError, ValueError) as error:
        raise BigmixError(f"The covariate {name!r} must hold numbers: {error}. Convert it.") from None


def _numbers(dataset: xr.Dataset, name: str, known: Any, na_values: Sequence[str]) -> tuple[xr.Variable, Any, str]:
    """With its categories, if it is text, and its kind. `known` are the model's, unless there is no model yet."""
    if name not in dataset.variables:
        raise BigmixError(f"The covariate {name!r} is not in the data, which has {listing(list(dataset.variables))}.")
    categories = known.get(name) if known else None
    if not categories and holds_times(dataset.variables[name]):
        clock, times = Clock.read(dataset, name)
        return times, None, clock.kind
    array = cleaned(dataset[name], name, na_values, bool(categories))
    if not categories and array.dtype.kind in "biuf":
        return lazy_if_stored(array.variable), None, "numbers"
    if not categories and FAULT in array.attrs:
        raise BigmixError(array.attrs[FAULT])
    if not categories and known is not None and array.chunks and array.dtype.kind == "O":
        numbers = array.data.map_blocks(partial(_from_objects, name), dtype=float)
        return xr.Variable(array.dims, numbers), None, "numbers"
    if not categories and (known is not None or array.dtype.kind not in "OSTU"):
        raise BigmixError(
            f"The covariate {name!r} holds {array.dtype} values, but real numbers are needed. Convert it."
        )
    values: Any = array.data if array.chunks else np.asarray(array.data)
    if len(categories := categories or vocabulary_in(values)) < 2:
        raise BigmixError(f"The covariate {name!r} does not vary, so it can have no slope. Leave it out.")
    convert = partial(_positions, categories)
    positions = values.map_blocks(convert, dtype=float) if array.chunks else convert(values)
    return xr.Variable(array.dims, positions), categories, "text"


def _quantity(dataset: xr.Dataset, name: Any, kind: str) -> Quantity:
    attrs = dataset.variables[name].attrs if name in dataset.variables and kind == "numbers" else {}
    units = attrs.get("units", attrs.get("time_units"))
    return Quantity(kind, None if units is None else str(units))


def _as_fitted(name: str, fitted: Quantity | None, found: Quantity) -> Quantity:
    """Slopes and phases hold only for the same kind of values, in the same units."""
    if fitted is None:
        return found
    if fitted.kind != found.kind and (fitted.kind, found.kind) != ("positions", "numbers"):
        raise BigmixError(f"{name!r} holds {found.kind}, but the model was fitted on {fitted.kind}. Convert it.")
    require_units(name, fitted.units, found.units)
    return fitted if fitted.units else fitted._replace(units=found.units)


def _of_cycles(dataset: xr.Dataset, time: Any, kind: str, fitted: Quantity | None) -> Quantity:
    found = _quantity(dataset, time, kind)
    if fitted is None and kind == "numbers":
        index = dataset.indexes.get(time)
        is_counted = time not in dataset.variables or (index is not None and index.equals(pd.RangeIndex(len(index))))
        return found._replace(kind="positions") if is_counted else found
    if fitted is not None and fitted.kind == "numbers" and time not in dataset.variables:
        raise BigmixError("A cycle needs the time of each observation, as in the fit, but the data has none. Add it.")
    return _as_fitted(time, fitted, found)


def covariate_columns(
    dataset: xr.Dataset, terms: Terms, sizes: Mapping[Any, int], time: str | None, na_values: Sequence[str] = ()
) -> tuple[dict[SideColumn, xr.Variable], Terms]:
    """Each side column by name, on some of the dimensions in `sizes`; and the terms, as the data completes them."""
    found, categories, quantities = dict[str, dict[str, xr.Variable]](), dict[str, Any](), dict(terms.quantities)
    for name in terms.variables:
        values, own, kind = _numbers(dataset, name, terms.categories, na_values)
        found[name] = {name: values}
        if own:
            categories[name] = own
        else:
            quantities[name] = _as_fitted(name, quantities.get(name), _quantity(dataset, name, kind))
    if terms.has_cycles:
        clock, times = times_of(dataset, time)
        for term in (term for term in terms.of_emission + terms.of_classes if period_in(term) is not None):
            found[term] = clock.waves(term, times)
            quantities[term] = _of_cycles(dataset, time, clock.kind, terms.quantities.get(term))
    columns = {}
    for role, own in terms.by_role.items():
        limits.COVARIATES.require(len(columns_of(own, categories)))
        for term, column in ((each, column) for each in own for column in columns_of_term(each, role)):
            values = found[term][column.name]
            columns[column] = aligned_with(xr.DataArray(values), dict(sizes), {}, "", f"The covariate {term!r}")
    return columns, replace(terms, categories=categories, quantities=quantities)


def with_columns(source: Source, columns: Mapping[SideColumn, xr.Variable]) -> Source:
    spread = {name: spread_over(each, source.places.dims, source)[..., None] for name, each in columns.items()}
    return replace(source, extras={**source.extras, **spread})


def with_unseen_missing(source: Source, terms: Terms) -> Source:
    names = [
        columns_of_term(term, role)[0]
        for role, own in terms.by_role.items()
        for term in own
        if term in (terms.categories or ())
    ]
    changed = {name: np.where(source.extras[name] == UNSEEN, np.nan, source.extras[name]) for name in names}
    return replace(source, extras={**source.extras, **changed})


def given_covariates(given: Any, terms: Terms, sizes: Mapping[Hashable, int], indexes: Any) -> xr.Dataset:
    """Those that a call takes apart from any data, on the dimensions of its result. Time is the last."""
    dims = list(sizes)
    if given is None:
        return xr.Dataset()
    if not terms:
        raise BigmixError("The model has no covariates, so it takes none.")
    if isinstance(given, Mapping) and not isinstance(given, xr.Dataset):
        plain = {name: each.to_numpy() if isinstance(each, pd.Series) else each for name, each in given.items()}
        dataset = xr.Dataset({name: as_labelled(each, xr.Dataset(), dims, name) for name, each in plain.items()})
    elif isinstance(given, xr.DataArray) and given.name is not None:
        dataset = given.to_dataset()
    elif isinstance(given, xr.Dataset | pd.DataFrame) or (isinstance(given, pd.Series) and given.name is not None):
        dataset = as_dataset(pd.DataFrame(given) if isinstance(given, pd.Series) else given, None, None)[0]
    else:
        raise BigmixError(f"covariates must be a Dataset, a table or a mapping that holds {listing(terms.variables)}.")
    used = {dim for name in terms.variables if name in dataset.variables for dim in dataset.variables[name].dims}
    for other in [dim for dim in dataset.dims if dim not in sizes and (dim in used or not used)][:1]:
        dataset = dataset.swap_dims({other: dims[-1]}) if dims[-1] not in dataset.dims else dataset
    for dim in (dim for dim in dims if dim in dataset.dims):
        places = xr.DataArray(
            np.arange(dataset.sizes[dim]), {d: i for d, i in dataset.indexes.items() if d == dim}, [dim]
        )
        order = aligned_with(places, dict(sizes), indexes, "", "covariates").values
        dataset = dataset if np.array_equal(order, places) else dataset.isel({dim: order})
    return dataset
