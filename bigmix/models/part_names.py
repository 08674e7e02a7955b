"""The names under which users see the parameters of a product's parts. A file only numbers the parts."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

import xarray as xr

from bigmix.emissions import Categorical, Product
from bigmix.emissions.base import Emission
from bigmix.emissions.noise import WithNoise
from bigmix.emissions.projected import Projected
from bigmix.schema import Feature

_MOST_VARIABLES_IN_A_NAME = 3


class _Part(NamedTuple):
    """An innermost emission, and what the names of its parameters and dimensions begin with."""

    emission: Emission
    features: Sequence[str]
    stored_prefix: str
    shown_prefix: str


def _name_of(key: str | tuple[str, ...]) -> str:
    if isinstance(key, str):
        return key
    return "_".join(key) if len(key) <= _MOST_VARIABLES_IN_A_NAME else f"{key[0]}_to_{key[-1]}"


def _parts(emission: Emission, features: Sequence[str], stored: str = "", shown: str = "") -> Iterator[_Part]:
    if isinstance(emission, Projected):
        reduced_features = emission.preprocessing.reduced_names(features)
        yield from _parts(emission.reduced, reduced_features, f"{stored}reduced_", f"{shown}reduced_")
    elif isinstance(emission, WithNoise):
        yield from _parts(emission.clusters, features, stored, shown)
    elif isinstance(emission, Product):
        start = 0
        for i, (key, part) in enumerate(emission.parts.items()):
            stop = start + part.n_features
            yield from _parts(part, features[start:stop], f"{stored}parts{i}_", f"{shown}{_name_of(key)}_")
            start = stop
    elif stored:
        yield _Part(emission, features, stored, shown)


def shown_names(stored_names: Collection[Hashable], emission: Emission, features: Sequence[Feature]) -> dict[str, str]:
    """Map the names of a file to those that users see. If two would become one, all stay as they are."""
    names = {str(name): str(name) for name in stored_names}
    for part in _parts(emission, [str(feature) for feature in features]):
        for name in names:
            if name.startswith(part.stored_prefix):
                names[name] = name.replace(part.stored_prefix, part.shown_prefix)
    if len(set(names.values())) < len(names):
        return {name: name for name in names}
    return names


def with_part_names(stored: xr.Dataset, emission: Emission, features: Sequence[Feature]) -> xr.Dataset:
    """Name each part's parameters after its variables, and label its features and categories."""
    labels: dict[str, Sequence[object]] = {}
    for part in _parts(emission, [str(feature) for feature in features]):
        labels[f"{part.stored_prefix}feature"] = part.features
        labels[f"{part.stored_prefix}other_feature"] = part.features
        if isinstance(part.emission, Categorical):
            labels[f"{part.stored_prefix}category"] = part.emission.categories  # type: ignore[assignment]
    if not labels:
        return stored

    coords = {dim: values for dim, values in labels.items() if stored.sizes.get(dim) == len(values)}
    names = shown_names({*stored.variables, *stored.dims}, emission, features)
    return stored.assign_coords(coords).rename({old: new for old, new in names.items() if old != new})
