"""Finding a model's features, which are `wanted`, among those that the data has `offered`."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from bigmix.data.features.naming import GridRecord, are_anonymous
from bigmix.data.missing.absent_chunks import zarr_arrays_behind
from bigmix.data.units import require_units
from bigmix.errors import BigmixError, listing
from bigmix.float_labels import rounded
from bigmix.schema import Feature, Label, Schema, as_category

Features = Sequence[Feature]
Matches = list[int | None]
"""The position of each wanted feature among those offered, or None where it has none."""


def _are_one_variable(features: Features) -> bool:
    return len({feature.variable for feature in features}) == 1


def _have_labels(features: Features) -> bool:
    return any(feature.label is not None for feature in features)


def _rounded_if_float(label: Label | None) -> Label | None:
    return rounded(label) if isinstance(label, float) else label


def _stay_distinct_in_float32(features: Features) -> bool:
    labels = {feature.label for feature in features}
    return len(set(map(_rounded_if_float, labels))) == len(labels)


def _require_equal_counts(wanted: Counter[str | None], offered: Counter[str | None]) -> None:
    """Refuse a variable that has another number of features, where there are no labels to pick them by."""
    for name, count in wanted.items():
        if offered[name] not in (0, count):
            of_name = f" of {name!r}" if name else ""
            raise BigmixError(
                f"The model has {count} features{of_name}, but the data has {offered[name]}. Check feature_dim."
            )


def _match_by_variable(wanted: Features, offered: Features) -> Matches:
    """Match by variable, and within one by label, or by position if either side has no labels."""
    is_unnamed = any(feature.variable is None for feature in (*wanted, *offered))
    ignores_names = is_unnamed and _are_one_variable(wanted) and _are_one_variable(offered)
    by_label = _have_labels(wanted) and _have_labels(offered)
    rounds_labels = by_label and _stay_distinct_in_float32(wanted) and _stay_distinct_in_float32(offered)

    def name_of(feature: Feature) -> str | None:
        return None if ignores_names else feature.variable

    def key_of(feature: Feature) -> Hashable:
        if not by_label:
            return name_of(feature), feature.index
        label = _rounded_if_float(feature.label) if rounds_labels else feature.label
        return name_of(feature), label

    if not by_label:
        _require_equal_counts(Counter(map(name_of, wanted)), Counter(map(name_of, offered)))
    positions = {key_of(feature): i for i, feature in enumerate(offered)}
    return [positions.get(key_of(feature)) for feature in wanted]


def _plain_names(features: Features) -> list[str | None]:
    """Give names that are the same whether features are variables, or labels along a dimension of one array."""
    is_one_array = _are_one_variable(features)
    names = []
    for feature in features:
        if feature.index is None:
            names.append(feature.variable)
        elif is_one_array and isinstance(feature.label, str):
            names.append(feature.label)
        else:
            names.append(None)
    return names


def _match_by_plain_name(wanted: Features, offered: Features) -> Matches:
    positions: dict[str | None, int] = {name: i for i, name in enumerate(_plain_names(offered)) if name is not None}
    return [positions.get(name) for name in _plain_names(wanted)]


def _best_matches(wanted: Features, offered: Features) -> Matches:
    if are_anonymous(wanted) or are_anonymous(offered):
        if len(wanted) != len(offered):
            raise BigmixError(
                f"The model has {len(wanted)} features, but the data has {len(offered)}: {listing(offered)}. "
                "Name the dimension that holds the features with feature_dim, or choose variables."
            )
        return list(range(len(offered)))

    by_variable = _match_by_variable(wanted, offered)
    if None not in by_variable:
        return by_variable
    by_name = _match_by_plain_name(wanted, offered)
    return by_name if by_name.count(None) < by_variable.count(None) else by_variable


def _coordinate_names(features: Features) -> set[str]:
    return {name for feature in features for name, _ in feature.coordinates}


def _coordinates_among(feature: Feature, names: set[str]) -> list[tuple[str, Label]]:
    return [(name, value) for name, value in feature.coordinates if name in names]


def _shared_coordinates(wanted: Features, offered: Features) -> set[str]:
    """Name the coordinates that both have. If each has others too, the shared ones must tell the features apart."""
    of_model = _coordinate_names(wanted)
    of_data = _coordinate_names(offered)
    shared = of_model & of_data
    if shared in (of_model, of_data):
        return shared

    keys = {(feature.variable, *_coordinates_among(feature, shared)) for feature in wanted}
    if len(keys) < len(wanted):
        raise BigmixError(
            f"The model's features are known by {listing(sorted(of_model))}, but the data's by "
            f"{listing(sorted(of_data))}. Rename those, or drop them to match by position."
        )
    return shared


def _spelled(label: Label) -> str:
    """Spell a label so that equal values have one spelling, whatever their type or precision."""
    if isinstance(label, float) and not rounded(label).is_integer():
        return str(np.float32(label))
    return str(as_category(_rounded_if_float(label)))


def _labelled_by(names: set[str], features: Features) -> Features:
    """Make labels of some coordinates. Features that those do not tell apart are numbered in their order."""
    counts: Counter[tuple[str | None, str]] = Counter()
    labelled = []
    for feature in features:
        coordinates = sorted(_coordinates_among(feature, names))
        if not coordinates:
            labelled.append(feature)
            continue
        label = ", ".join(f"{name}={_spelled(value)}" for name, value in coordinates)
        counts[feature.variable, label] += 1
        count = counts[feature.variable, label]
        labelled.append(replace(feature, label=label if count == 1 else f"{label} ({count})"))
    return labelled


def _require_coordinate_units(wanted: Feature, offered: Feature) -> None:
    offered_units = dict(offered.coordinate_units)
    for coordinate, units in wanted.coordinate_units:
        require_units(coordinate, units, offered_units.get(coordinate))


def match_features(wanted: Features, offered: Features, feature_dim: str | Sequence[str] | None = None) -> list[int]:
    """Find the position of each of a model's features among the data's."""
    _require_coordinate_units(wanted[0], offered[0])
    if wanted[0].coordinates and wanted[0].label is not None:  # The usual case of wide maps, at a tenth of the cost.
        positions = {feature: i for i, feature in enumerate(offered)}
        if all(feature in positions for feature in wanted):
            return [positions[feature] for feature in wanted]

    shared = _shared_coordinates(wanted, offered)
    if shared:
        wanted = _labelled_by(shared, wanted)
        offered = _labelled_by(shared, offered)

    matches = _best_matches(wanted, offered)
    missing = [feature for feature, i in zip(wanted, matches, strict=True) if i is None]
    if missing:
        along = f"along {feature_dim!r} " if feature_dim and missing[0].index is not None else ""
        raise BigmixError(
            f"The data lacks the model's features {listing(missing)}; {along}it has {listing(offered)}. Features are "
            "matched by name and coordinate: add them, rename them if they are the same, or give the feature_dim "
            "along which they lie."
        )

    order = [i for i in matches if i is not None]
    for feature, i in zip(wanted, order, strict=True):
        require_units(feature, feature.units, offered[i].units)
    return order


def _require_equal_sizes(fitted: GridRecord, offered: GridRecord) -> None:
    """Refuse a dimension of another size, unless both have labels along it."""
    for dim, axis in fitted.items():
        if dim not in offered or ("labels" in axis and "labels" in offered[dim]):
            continue
        if axis["size"] != offered[dim]["size"]:
            raise BigmixError(
                f"The model has {axis['size']} features along {dim!r}, but the data has {offered[dim]['size']}."
            )


def match_by_position(schema: Schema, offered: Features, grid: GridRecord) -> list[int] | None:
    """Find the features of a model that left cells out, where it or the data has no coordinate to find them by.

    Give None if they must be matched in the usual way.
    """
    wanted = schema.features
    _require_coordinate_units(wanted[0], offered[0])
    _require_equal_sizes(schema.grid, grid)
    both_have_labels = wanted[0].label is not None and offered[0].label is not None
    if not schema.grid or both_have_labels:
        return None

    ignores_names = _are_one_variable(wanted) and _are_one_variable(offered)
    if ignores_names and len(offered) != math.prod(axis["size"] for axis in schema.grid.values()):
        return None

    def key_of(feature: Feature) -> Hashable:
        return feature.index if ignores_names else (feature.variable, feature.index)

    positions = {key_of(feature): i for i, feature in enumerate(offered)}
    keys = [key_of(feature) for feature in wanted]
    if any(key not in positions for key in keys):
        return None
    return [positions[key] for key in keys]


def _is_from_zarr(variable: xr.Variable) -> bool:
    # Only xarray's reader of Zarr sets the encoding `chunks`, but arithmetic drops it.
    return "chunks" in variable.encoding or bool(zarr_arrays_behind(variable))


def require_known_order(wanted: Features, arrays: Mapping[str | None, xr.DataArray]) -> None:
    """Refuse to match a Zarr store's variables by position, since it lists them in any order."""
    if are_anonymous(wanted) and len(arrays) > 1 and any(_is_from_zarr(array.variable) for array in arrays.values()):
        raise BigmixError(
            "The model's features have no names, and a Zarr store does not keep the order of its variables. Name "
            f"{listing(list(arrays))} in variables, in the model's order."
        )
