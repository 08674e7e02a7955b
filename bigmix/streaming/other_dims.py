"""The dimensions that do not grow, whose coordinates must be the stored ones."""

from collections.abc import Hashable, Mapping

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from bigmix.blocks.batches import batches_of
from bigmix.data.observations import Observations
from bigmix.data.results.labelling import name_in
from bigmix.data.time.ids import as_ids, joined_ids, places_among
from bigmix.kernels.memory import Array, Integers
from bigmix.storage.results.encoding import with_plain_coordinates
from bigmix.storage.results.stored_result import StoredResult


def _as_stored(values: Array) -> Array:
    """The values with missing text as empty text, which is how it is stored."""
    return np.where(pd.isna(values), "", values.astype(object)) if values.dtype.kind in "OTU" else values


def _are_equal_in_memory(old: Array, new: Array) -> bool:
    is_only_one_of_times = (old.dtype.kind in "mM") != (new.dtype.kind in "mM")
    if is_only_one_of_times:
        return False
    if {old.dtype.kind, new.dtype.kind} == {"i", "f"}:  # NumPy would compare them as floats.
        both = joined_ids(as_ids(old), as_ids(new))
        return both[: len(old)].equals(both[len(old) :])
    old = _as_stored(old)
    new = _as_stored(new)
    return bool(((old == new) | (pd.isna(old) & pd.isna(new))).all())


def are_equal(old: Array | da.Array, new: Array | da.Array) -> bool:
    """Whether two coordinates of one length hold the same values."""
    if not len(old):
        return True
    # If any entries differ, the last ones mostly do, and they are cheap to read.
    return _are_equal_in_batches(old[-1:], new[-1:]) and _are_equal_in_batches(old, new)


def _are_equal_in_batches(old: Array | da.Array, new: Array | da.Array) -> bool:
    return all(_are_equal_in_memory(old_batch, new_batch) for _, (old_batch, new_batch) in batches_of([old, new]))


def _stored_coordinate(result: StoredResult, name: Hashable, like: xr.Variable) -> xr.Variable | None:
    stored = result.coords.variables.get(name_in(result.coords.variables, name))
    if stored is not None and result.format.is_table and stored.ndim > like.ndim:
        return stored[0]  # A table repeats a scalar in each row.
    return stored


def _order_of(labels: xr.Variable, stored: xr.Variable) -> Integers | None:
    """Find the positions that put `labels` in the stored order.

    Give None if they are in that order already, or if no order would make them the stored labels.
    """
    incoming = as_ids(labels)
    if not incoming.is_unique:
        return None
    places = places_among(incoming, as_ids(stored))
    has_all = (places >= 0).all()
    is_reordered = (np.diff(places) < 0).any()
    return places if has_all and is_reordered else None


def _with_its_type(values: Array, place: int) -> str:
    value = values[place] if values.dtype.kind in "mM" else values.item(place)
    return f"{value} ({values.dtype})"


def _first_change(stored: xr.Variable, incoming: xr.Variable) -> str:
    """The words for the first value that differs. They give the types, since 50.1 in float32 is not 50.1 in float64."""
    old = np.ravel(stored.values)
    new = np.ravel(incoming.values)
    for place in range(min(len(old), len(new))):
        if not _are_equal_in_memory(old[place : place + 1], new[place : place + 1]):
            return f": {_with_its_type(old, place)} is stored where the input has {_with_its_type(new, place)}"
    return ""


def _require_stored_sizes(sizes: Mapping[Hashable, int], result: StoredResult) -> None:
    stored_sizes = result.outline.sizes
    for dim, size in sizes.items():
        stored_size = stored_sizes.get(name_in(stored_sizes, dim), 0)
        if stored_size != size:
            raise result.refusal(f"it has {stored_size:,} along {dim!r}, and the input has {size:,}.")


def _require_stored_values(name: Hashable, incoming: xr.Variable, stored: xr.Variable, result: StoredResult) -> None:
    if {*stored.dims} == {*incoming.dims}:
        incoming = incoming.transpose(*stored.dims)
    if not are_equal(np.ravel(stored.data), np.ravel(incoming.data)):
        raise result.refusal(
            f"values of the coordinate {name!r} have changed{_first_change(stored, incoming)}. Give it the stored "
            "values and type, drop it, or use overwrite to start again."
        )


def match_other_dims(whole: Observations, dim: Hashable, result: StoredResult) -> dict[Hashable, Integers]:
    """Check that the input's dimensions other than `dim` have the stored sizes and coordinates.

    Their labels may come in another order. For each such dimension, give the positions that restore the stored order.
    """
    sizes = {name: size for name, size in whole.source.sizes.items() if name != str(dim)}
    _require_stored_sizes(sizes, result)
    if not result.length:
        return {}

    coords = with_plain_coordinates(whole.coords.drop_dims([dim], errors="ignore")).variables
    labels = [name for name in coords if name in sizes]
    others = [name for name in coords if name not in sizes]

    # The labels come first, since they give the orders in which the other coordinates are compared.
    orders: dict[Hashable, Integers] = {}
    for name in labels + others:
        incoming = coords[name]
        stored = _stored_coordinate(result, name, incoming)
        if stored is None and name in labels:
            raise result.refusal(f"the coordinate {name!r} is in only one of it and the input.")
        if stored is None or stored.ndim != incoming.ndim:
            continue

        if name in labels:
            order = _order_of(incoming, stored)
            if order is not None:
                orders[name] = order
        _require_stored_values(name, incoming.isel(orders, missing_dims="ignore"), stored, result)
    return orders
