"""The dimensions that do not grow, whose coordinates must be the stored ones."""

from collections.abc import Hashable

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.batches import batches_of
from bigmix.data.observations import Observations
from bigmix.data.results import name_in
from bigmix.data.time.ids import as_ids, joined_ids, places_among
from bigmix.kernels.memory import Array, Integers
from bigmix.storage.results.encoding import with_plain_coordinates
from bigmix.storage.results.stored_result import StoredResult


def _as_stored(values: Array) -> Array:
    """Missing text is stored as empty."""
    return np.where(pd.isna(values), "", values.astype(object)) if values.dtype.kind in "OTU" else values


def _are_equal_in_memory(old: Array, new: Array) -> bool:
    if (old.dtype.kind in "mM") != (new.dtype.kind in "mM"):
        return False
    if {old.dtype.kind, new.dtype.kind} == {"i", "f"}:  # NumPy would compare them as floats.
        both = joined_ids(as_ids(old), as_ids(new))
        return both[: len(old)].equals(both[len(old) :])
    old = _as_stored(old)
    new = _as_stored(new)
    return bool(((old == new) | (pd.isna(old) & pd.isna(new))).all())


def are_equal(old: Array | da.Array, new: Array | da.Array) -> bool:
    """Of two coordinates of one length."""
    if not len(old):
        return True
    # The last entries come first, since they mostly differ if any do.
    parts = (slice(-1, None), slice(None))
    return all(_are_equal_in_memory(*pair) for part in parts for _, pair in batches_of([old[part], new[part]]))


def _stored_coordinate(result: StoredResult, name: Hashable, like: xr.Variable) -> xr.Variable | None:
    stored = result.coords.variables.get(name_in(result.coords.variables, name))
    if stored is not None and result.format.is_table and stored.ndim > like.ndim:
        return stored[0]  # A table repeats a scalar in each row.
    return stored


def _order_of(labels: xr.Variable, stored: xr.Variable) -> Integers | None:
    """None unless they are the stored labels in another order."""
    given = as_ids(labels)
    if not given.is_unique:
        return None
    places = places_among(given, as_ids(stored))
    return places if (places >= 0).all() and (np.diff(places) < 0).any() else None


def _first_change(stored: xr.Variable, given: xr.Variable) -> str:
    """With the types, since 50.1 in float32 is another number than 50.1 in float64."""
    old = np.ravel(stored.values)
    new = np.ravel(given.values)
    for place in range(min(len(old), len(new))):
        if not _are_equal_in_memory(old[place : place + 1], new[place : place + 1]):
            before, after = (
                values[place] if values.dtype.kind in "mM" else values.item(place) for values in (old, new)
            )
            return f": {before} ({old.dtype}) is stored where the input has {after} ({new.dtype})"
    return ""


def order_across(whole: Observations, dim: Hashable, result: StoredResult) -> dict[Hashable, Integers]:
    """Along each other dimension that needs it, the order that puts the input's labels as the store has them."""
    sizes = {name: size for name, size in whole.source.sizes.items() if name != str(dim)}
    for name, size in sizes.items():
        stored_size = result.outline.sizes.get(name_in(result.outline.sizes, name), 0)
        if stored_size != size:
            raise result.refusal(f": it has {stored_size:,} along {name!r}, and the input has {size:,}.")
    if not result.length:
        return {}

    orders: dict[Hashable, Integers] = {}
    coords = with_plain_coordinates(whole.coords.drop_dims([dim], errors="ignore"))
    # The dimensions' own labels come first, since they give the orders in which the others are compared.
    for key in sorted(coords.variables, key=lambda key: key not in sizes):
        given = coords.variables[key]
        stored = _stored_coordinate(result, key, given)
        if stored is None and key in sizes:
            raise result.refusal(f": the coordinate {key!r} is in only one of it and the input.")
        if stored is None or stored.ndim != given.ndim:
            continue
        if key in sizes and (order := _order_of(given, stored)) is not None:
            orders[key] = order
        given = given.isel(orders, missing_dims="ignore")
        if {*stored.dims} == {*given.dims}:
            given = given.transpose(*stored.dims)
        if not are_equal(np.ravel(stored.data), np.ravel(given.data)):
            raise result.refusal(
                f": values of the coordinate {key!r} have changed{_first_change(stored, given)}. Give it the stored "
                "values and type, drop it, or use overwrite to start again."
            )
    return orders
