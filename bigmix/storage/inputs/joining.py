"""Finding the dimensions along which several files follow each other, and joining them along those."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

import xarray as xr

from bigmix.data.tabular.table import ROW
from bigmix.data.time.spelling import spelled_time
from bigmix.errors import BigmixError, listing
from bigmix.schema import as_dims

FeatureDim = str | Sequence[str] | None

_STRICTLY: dict[str, Any] = {
    "coords": "different",
    "compat": "equals",
    "join": "exact",
    "combine_attrs": "drop_conflicts",
}
"""xarray's keywords for a join that neither drops nor invents a value."""


def joined(parts: Sequence[xr.Dataset], file_names: Sequence[str], feature_dim: FeatureDim) -> xr.Dataset:
    """Join files whose units and marks agree. docs/reference/files.md gives the rule."""
    feature_dims = as_dims(feature_dim or "feature")
    differing_scalars = _differing(parts, _scalar_coordinates(parts[0]))
    parts = _with_overlaps_aligned(parts, file_names, feature_dims, differing_scalars)

    first = parts[0]
    differing_dims = _differing(parts, first.indexes)
    unlabelled = _unlabelled_dims(first, feature_dims)
    for name in differing_scalars:
        # As many scalars become dimensions as it takes to tell the files apart.
        may_be_dimension = _is_time(first[name]) or bool(differing_dims) or not unlabelled
        if may_be_dimension and _first_pair_at_one_place(parts, differing_dims):
            parts = [part.expand_dims([name]) for part in parts]
            differing_dims.append(name)

    have_same_variables = all(part.data_vars.keys() == first.data_vars.keys() for part in parts)
    if differing_dims or not have_same_variables:
        _require_distinct_places(parts, file_names, differing_dims)
        return _by_coordinates(parts, differing_dims)
    return _one_after_another(parts, unlabelled)


def _scalar_coordinates(part: xr.Dataset) -> list[Hashable]:
    return [name for name, coordinate in part.coords.items() if not coordinate.ndim]


def _is_time(coordinate: xr.DataArray) -> bool:
    return coordinate.name == "time" or coordinate.dtype.kind == "M"


def _with_overlaps_aligned(
    parts: Sequence[xr.Dataset],
    file_names: Sequence[str],
    feature_dims: Sequence[str],
    differing_scalars: Sequence[Hashable],
) -> Sequence[xr.Dataset]:
    """Give each file all the labels of a dimension along which the files share only some.

    They may do so only among the features, or if a scalar such as a time tells them apart.
    """
    for dim in _overlapping(parts):
        if dim not in feature_dims and not differing_scalars:
            raise BigmixError(
                f"The files overlap along {dim!r}, so their values may repeat{_first_overlap(parts, file_names, dim)}. "
                f"Trim them, drop {dim!r}, or name it in --feature-dim if it holds the features."
            )
        other_dims = {other for part in parts for other in part.dims} - {dim}
        parts = xr.align(*parts, join="outer", exclude=other_dims)
    return parts


def _unlabelled_dims(part: xr.Dataset, feature_dims: Sequence[str]) -> list[Hashable]:
    """List the dimensions of the largest variable of numbers that have no coordinate, and hold no features."""
    largest = max(part.values(), key=_n_numbers)
    return [dim for dim in largest.dims if dim not in part.indexes and dim not in feature_dims]


def _require_distinct_places(parts: Sequence[xr.Dataset], file_names: Sequence[str], dims: Sequence[Hashable]) -> None:
    """Refuse two files for one place, such as one day. xarray would keep only one of them."""
    pair = _first_pair_at_one_place(parts, dims)
    if not pair:
        return
    earlier, later = pair
    part = parts[later]
    labels = [_labelled(dim, part[dim].values[0]) for dim in dims if len(part.indexes.get(dim, []))]
    held = ", ".join(labels) or listing(list(part.data_vars))
    raise BigmixError(
        f"{file_names[earlier]} and {file_names[later]} both hold {held}. Move one of them away, or give a pattern "
        "that leaves it out."
    )


def _labelled(dim: Hashable, label: object) -> str:
    return f"{dim}={spelled_time(label)}"


def _first_overlap(parts: Sequence[xr.Dataset], file_names: Sequence[str], dim: Hashable) -> str:
    """Name the first two files that share some but not all of their labels along `dim`, as the end of a sentence."""
    first_holders: dict[tuple[frozenset[Hashable], Hashable], int] = {}
    for later, part in enumerate(parts):
        for place, label in enumerate(part.indexes.get(dim, [])):
            earlier = first_holders.setdefault((frozenset(part.data_vars), label), later)
            if earlier != later and not parts[earlier].indexes[dim].equals(part.indexes[dim]):
                held = _labelled(dim, part[dim].values[place])
                return f": {file_names[earlier]} and {file_names[later]} both hold {held}"
    return ""


def _by_coordinates(parts: Sequence[xr.Dataset], dims: Sequence[Hashable]) -> xr.Dataset:
    """Join files that differ in their coordinates along `dims`, or in their variables."""
    try:
        dataset = xr.combine_by_coords(_padded(parts, None), data_vars="minimal", **_STRICTLY)
    except ValueError as error:
        raise _misfit(parts, dims, str(error).rstrip(".")) from None
    assert isinstance(dataset, xr.Dataset)
    return dataset


def _misfit(parts: Sequence[xr.Dataset], dims: Sequence[Hashable], reason: str) -> BigmixError:
    return BigmixError(
        f"The files differ in {listing(dims or list(parts[0].data_vars))}, and do not fit together along those: "
        f"{reason}. Give them the same coordinates but for the one that they follow."
    )


def _one_after_another(parts: Sequence[xr.Dataset], unlabelled: Sequence[Hashable]) -> xr.Dataset:
    """Join files along the first dimension that has no coordinate, or else along a new one."""
    if not unlabelled:
        return xr.concat(_padded(parts, "file"), "file", data_vars="all", **_STRICTLY)

    dim = unlabelled[0]
    if len(unlabelled) > 1 and not _plainly_follow_along(dim, parts):
        raise BigmixError(
            f"Nothing says how the files follow each other, since {listing(unlabelled)} have no coordinates. "
            "Give each file a time, or give those dimensions coordinates, or name the ones that hold the features in "
            "--feature-dim."
        )
    return xr.concat(_padded(parts, dim), dim, data_vars="different", **_STRICTLY)


def _plainly_follow_along(dim: Hashable, parts: Sequence[xr.Dataset]) -> bool:
    """Tell whether a dimension is time or the rows, or has a coordinate that differs, as a swath's latitudes do.

    Otherwise the files may as well be maps of one place, or later times of the same sites.
    """
    auxiliaries = [name for name, coordinate in parts[0].coords.items() if dim in coordinate.dims]
    return dim in ("time", ROW) or bool(_differing(parts, auxiliaries))


def _n_numbers(array: xr.DataArray) -> int:
    return array.size if array.dtype.kind in "biuf" else 0


def _differing(parts: Sequence[xr.Dataset], names: Iterable[Hashable]) -> list[Hashable]:
    """List those of the first file's variables that some file lacks, or has with other values."""
    first = parts[0].variables
    return [name for name in names if not all(first[name].equals(part.variables.get(name)) for part in parts)]


def _overlapping(parts: Sequence[xr.Dataset]) -> list[Hashable]:
    """List the dimensions along which files of the same variables share only some labels. xarray would drop files."""
    distinct_indexes: dict[tuple[frozenset[Hashable], Hashable], set[tuple[Hashable, ...]]] = defaultdict(set)
    for part in parts:
        variables = frozenset(part.data_vars)
        for dim, index in part.indexes.items():
            distinct_indexes[variables, dim].add(tuple(index))

    dims = []
    for (_, dim), indexes in distinct_indexes.items():
        n_labels = len(set().union(*indexes))
        n_labels_if_apart = sum(len(set(labels)) for labels in indexes)
        if n_labels < n_labels_if_apart and dim not in dims:
            dims.append(dim)
    return dims


def _first_pair_at_one_place(parts: Sequence[xr.Dataset], dims: Sequence[Hashable]) -> tuple[int, int] | None:
    """Find the first two files that have the same variables, and begin at the same labels along all of `dims`."""
    first_holders: dict[tuple[Collection[Hashable], ...], int] = {}
    for later, part in enumerate(parts):
        first_labels = [tuple(part.indexes.get(dim, [])[:1]) for dim in dims]
        earlier = first_holders.setdefault((frozenset(part.data_vars), *first_labels), later)
        if earlier != later:
            return earlier, later
    return None


def _padded(parts: Sequence[xr.Dataset], joined_dim: Hashable) -> list[xr.Dataset]:
    """Pad the files to one size along their other dimensions with no coordinate, such as a profile's levels."""
    dims = {dim for part in parts for dim in part.dims if dim not in part.indexes} - {joined_dim}
    longest = {dim: max(part.sizes.get(dim, 0) for part in parts) for dim in dims}

    padded = []
    for part in parts:
        widths = {dim: (0, longest[dim] - size) for dim, size in part.sizes.items() if size < longest.get(dim, 0)}
        padded.append(part.pad(widths, keep_attrs=True) if widths else part)
    return padded
