"""Several NetCDF files or Zarr stores as one Dataset."""

from collections.abc import Container, Hashable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from bigmix.data.missing.marks import FILLS, PACKING, RANGES, has_zero_fill
from bigmix.data.missing.masking import auxiliaries, with_doubtful_ranges, with_gaps
from bigmix.data.units import are_one_unit
from bigmix.errors import BigmixError, listing
from bigmix.float_labels import rounded_all
from bigmix.kernels.memory import Array
from bigmix.schema import as_dims


def _units(variable: xr.Variable) -> str | None:
    units = variable.attrs.get("time_units", variable.attrs.get("units"))
    return None if units is None else str(units)


def _conflict_of_units(parts: Sequence[xr.Dataset], name: Hashable) -> str | None:
    """A coordinate without units is taken to have those of the other files."""
    spellings = dict.fromkeys(_units(part.variables[name]) for part in parts if name in part.variables)
    if any(name in part.coords for part in parts):
        spellings.pop(None, None)
    for first, second in pairwise(spellings):
        if first is None or second is None or not are_one_unit(first, second):
            return (
                f"The files give {name!r} in different units: {first!r} and {second!r}. Convert it, or correct its "
                "units attribute."
            )
    return None


def _refuse(values: Array, refusal: str) -> Array:
    raise BigmixError(refusal)


def _in_common_units(parts: Sequence[xr.Dataset]) -> list[xr.Dataset]:
    """Each unit gets one spelling. A variable in different units is refused when it is read, and so only if in use."""
    parts = [part.copy() for part in parts]
    for name in dict.fromkeys(name for part in parts for name in part.variables):
        variables = [part.variables[name] for part in parts if name in part.variables]
        conflict = _conflict_of_units(parts, name)
        if conflict and any(name in part.coords for part in parts):
            raise BigmixError(conflict)
        for variable in variables:
            if conflict:
                variable.data = variable.chunk().data.map_blocks(_refuse, conflict, meta=variable.chunk().data)
            for key in variable.attrs.keys() & variables[0].attrs.keys() & {"units", "time_units"}:
                variable.attrs[key] = variables[0].attrs[key]
    return parts


def _like(first: xr.Dataset, part: xr.Dataset) -> xr.Dataset:
    """A coordinate that was once float32 is still the same coordinate."""
    for name in first.indexes.keys() & part.indexes.keys():
        a = first[name].values
        b = part[name].values
        if {a.dtype.str[1:], b.dtype.str[1:]} == {"f4", "f8"} and np.array_equal(rounded_all(a), rounded_all(b)):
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


def _conventions(variable: xr.Variable) -> str:
    """All that decides which of its values are missing."""
    keys = (*RANGES, *FILLS, *PACKING, "_Unsigned", "fill_value", "dtype")
    facts = [(variable.attrs.get(key), variable.encoding.get(key)) for key in keys]
    return repr([facts, has_zero_fill(variable)])


def _shared_encodings(parts: Sequence[xr.Dataset]) -> dict[Hashable, dict[Hashable, Any]]:
    """Of the variables whose missing values are marked alike in every file."""
    encodings = {}
    for name in dict.fromkeys(name for part in parts for name in part.data_vars):
        variables = [part.variables[name] for part in parts if name in part.variables]
        if len({_conventions(variable) for variable in variables}) == 1:
            encodings[name] = variables[0].encoding
    return encodings


def _with_gaps(part: xr.Dataset, but: Container[Hashable], na_values: Sequence[str]) -> xr.Dataset:
    """No float holds every 64-bit id, so those are left."""
    part = with_doubtful_ranges(part)
    names = [name for name in part.data_vars if name not in but and part[name].dtype.str[1:] not in ("i8", "u8")]
    return part.assign({name: with_gaps(part.variables[name], str(name), na_values) for name in names})


def _share_a_place(parts: Sequence[xr.Dataset], dims: Sequence[Hashable]) -> bool:
    """Of two such files, xarray would keep one."""
    places = {(frozenset(part.data_vars), *(tuple(part.indexes.get(dim, [])[:1]) for dim in dims)) for part in parts}
    return len(places) < len(parts)


def _joined(parts: Sequence[xr.Dataset], feature_dim: Any) -> xr.Dataset:
    feature_dims = as_dims(feature_dim or "feature")
    scalars = _differing(parts, [name for name, coord in parts[0].coords.items() if not coord.ndim])
    for dim in _overlapping(parts):
        if dim not in feature_dims and not scalars:
            raise BigmixError(
                f"The files overlap along {dim!r}, so their values may repeat. Trim them, drop {dim!r}, or "
                "name it in --feature-dim if it holds the features."
            )
        parts = xr.align(*parts, join="outer", exclude={other for part in parts for other in part.dims} - {dim})
    first = parts[0]
    differing = _differing(parts, parts[0].indexes)
    largest = max(first.values(), key=lambda array: array.size * (array.dtype.kind in "biuf"))
    unlabelled = [dim for dim in largest.dims if dim not in {*first.indexes, *feature_dims}]
    for name in scalars:  # As many as it takes to tell the files apart become dimensions.
        is_time = name == "time" or first[name].dtype.kind == "M"
        if (differing or is_time or not unlabelled) and _share_a_place(parts, differing):
            parts = [part.expand_dims([name]) for part in parts]
            differing = [*differing, name]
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


def combined(parts: Sequence[xr.Dataset], feature_dim: Any, na_values: Sequence[str]) -> xr.Dataset:
    """By their coordinates or, where those are the same, one after another."""
    parts = _in_common_units([part.set_coords(auxiliaries(part)) for part in parts])
    # Masking makes floats of ids, so it waits until a variable is used, unless the files' marks differ.
    encodings = _shared_encodings(parts)
    parts = [_like(parts[0], _with_gaps(part, encodings, na_values)) for part in parts]
    dataset = _joined(parts, feature_dim)
    for name in dataset.data_vars:
        dataset.variables[name].encoding = dict(encodings.get(name, {}))
    return dataset
