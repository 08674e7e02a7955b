"""Several NetCDF files or Zarr stores as one Dataset."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bigmix.errors import BigmixError, listing
from bigmix.labelled.conventions import auxiliaries, masked
from bigmix.schema import as_dims


def _require_same_units(parts: Sequence[xr.Dataset]) -> None:
    known: dict[Hashable, Any] = {}
    for part in parts:
        for name, variable in part.variables.items():
            units = variable.attrs.get("time_units", variable.attrs.get("units") if name in part.data_vars else None)
            if known.setdefault(name, str(units)) != str(units):
                raise BigmixError(f"The files give {name!r} in different units: {known[name]!r} and {units!r}.")


def _like(first: xr.Dataset, part: xr.Dataset) -> xr.Dataset:
    """A coordinate that was once float32 is still the same coordinate."""
    for name in first.indexes.keys() & part.indexes.keys():
        a, b = first[name].values, part[name].values
        if {a.dtype.str[1:], b.dtype.str[1:]} == {"f4", "f8"} and np.array_equal(np.float32(a), np.float32(b)):
            part = part.assign_coords({name: first.variables[name]})
    return part


def _differing(parts: Sequence[xr.Dataset], names: Any) -> list[Hashable]:
    first = parts[0].variables
    return [name for name in names if not all(first[name].equals(part.variables.get(name)) for part in parts)]


def _overlapping(parts: Sequence[xr.Dataset]) -> list[Hashable]:
    """The dimensions along which files of the same variables share only some labels. xarray would drop files."""
    labels: dict[Any, set[tuple[Any, ...]]] = {}
    for part in parts:
        for dim, index in part.indexes.items():
            labels.setdefault((frozenset(part.data_vars), dim), set()).add(tuple(index))
    return list(
        {dim: 0 for (_, dim), each in labels.items() if len(set().union(*each)) < sum(len({*one}) for one in each)}
    )


def _padded(parts: Sequence[xr.Dataset], but: Hashable) -> list[xr.Dataset]:
    """To the same size along the dimensions that have no coordinate, such as the levels of ragged profiles."""
    dims = {dim for part in parts for dim in part.dims if dim not in part.indexes} - {but}
    most = {dim: max(part.sizes.get(dim, 0) for part in parts) for dim in dims}
    lacks = [{dim: (0, most[dim] - n) for dim, n in part.sizes.items() if n < most.get(dim, 0)} for part in parts]
    return [part.pad(lack, keep_attrs=True) if lack else part for part, lack in zip(parts, lacks, strict=True)]


def _masked(part: xr.Dataset, na_values: Sequence[str]) -> xr.Dataset:
    """Each file has its own marks of missing values. No float holds every 64-bit id, so those are left."""
    part = part.set_coords(auxiliaries(part))
    names = [name for name in part.data_vars if part.variables[name].dtype.str[1:] not in ("i8", "u8")]
    return part.assign({name: masked(part.variables[name], str(name), na_values) for name in names})


def _share_a_place(parts: Sequence[xr.Dataset], dims: Sequence[Hashable]) -> bool:
    """Of two such files, xarray would keep one."""
    places = {(frozenset(part.data_vars), *(tuple(part.indexes.get(dim, [])[:1]) for dim in dims)) for part in parts}
    return len(places) < len(parts)


def combined(parts: Sequence[xr.Dataset], feature_dim: Any, na_values: Sequence[str]) -> xr.Dataset:
    """By their coordinates or, where those are the same, one after another."""
    _require_same_units(parts)
    parts = [_like(parts[0], _masked(part, na_values)) for part in parts]
    feature_dims = as_dims(feature_dim or "feature")
    scalars = _differing(parts, [name for name, coord in parts[0].coords.items() if not coord.ndim])
    for dim in _overlapping(parts):
        if dim not in feature_dims and not scalars:
            raise BigmixError(
                f"The files overlap along {dim!r}, so their values may repeat. Trim them, drop {dim!r}, or "
                "name it in --feature-dim if it holds the features."
            )
        parts = xr.align(*parts, join="outer", exclude={other for part in parts for other in part.dims} - {dim})
    first, differing = parts[0], _differing(parts, parts[0].indexes)
    largest = max(first.values(), key=lambda array: array.size * (array.dtype.kind in "biuf"))
    unlabelled = [dim for dim in largest.dims if dim not in {*first.indexes, *feature_dims}]
    for name in scalars:  # As many as it takes to tell the files apart become dimensions.
        is_time = name == "time" or first[name].dtype.kind == "M"
        if (differing or is_time or not unlabelled) and _share_a_place(parts, differing):
            parts, differing = [part.expand_dims([name]) for part in parts], [*differing, name]
    options: Any = {"coords": "different", "compat": "equals", "join": "exact", "combine_attrs": "drop_conflicts"}
    if not differing and all(part.data_vars.keys() == first.data_vars.keys() for part in parts):
        dim = next(iter(unlabelled), "file")
        return xr.concat(_padded(parts, dim), dim, data_vars="different" if unlabelled else "all", **options)
    try:
        if _share_a_place(parts, differing):
            raise ValueError("two of them have the same")
        return xr.combine_by_coords(_padded(parts, None), data_vars="minimal", **options)  # type: ignore[return-value]
    except ValueError as error:
        raise BigmixError(
            f"The files differ in {listing(differing or list(first.data_vars))}, and do not fit together along those: "
            f"{str(error).rstrip('.')}. Give them the same coordinates but for the one that they follow."
        ) from None
