"""An emission as arrays plus a JSON description, and back. Its constructor's argument names are file format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bigmix.emissions.base import Emission, family_named
from bigmix.emissions.noise import WithNoise
from bigmix.emissions.support.custom_record import CustomRecord, Description
from bigmix.kernels.memory import Floats
from bigmix.schema import Feature


@dataclass
class ParameterArrays:
    """The parameters of a model, collected as the variables and coordinates of a Dataset."""

    class_dim: str
    variables: dict[str, tuple[Sequence[str], Floats]] = field(default_factory=dict)
    coordinates: dict[str, tuple[str, Sequence[str] | Floats]] = field(default_factory=dict)


def describe(emission: Emission, prefix: str, features: Sequence[Feature], arrays: ParameterArrays) -> Description:
    """Add an emission's parameters to `arrays` under names that begin with `prefix`, and describe the rest."""
    for name, dims in emission.dimensions.items():
        named_dims = [arrays.class_dim if dim == "component" else prefix + dim for dim in dims]
        arrays.variables[prefix + name] = (named_dims, getattr(emission, name))

    if isinstance(emission, WithNoise):  # The other parameters have no entry for the noise.
        arrays = replace(arrays, class_dim="cluster")
    if isinstance(emission, CustomRecord):
        arrays.coordinates.update(emission.parameter_coordinates(prefix, features))
        return emission.description(lambda inner: describe(inner, prefix, features, arrays))

    options = {}
    inner: dict[str, object] = {}
    for name in emission.argument_names:
        if name in emission.dimensions:
            continue
        value = getattr(emission, name)
        if isinstance(value, Emission):
            inner[name] = describe(value, f"{prefix}{name}_", features[: value.n_features], arrays)
        elif isinstance(value, Mapping):
            inner[name] = _describe_parts(value, prefix + name, features, arrays)
        elif name in family_named(emission.family).argument_names:
            options[name] = value.tolist() if isinstance(value, np.ndarray) else value

    description: Description = {"family": emission.family, "options": options}
    if inner:
        description["inner"] = inner
    return description


def _describe_parts(
    parts: Mapping[object, Emission], prefix: str, features: Sequence[Feature], arrays: ParameterArrays
) -> list[list[object]]:
    """Describe emissions whose features lie side by side. They form pairs, since a key may be a tuple."""
    pairs: list[list[object]] = []
    start = 0
    for i, (key, part) in enumerate(parts.items()):
        stop = start + part.n_features
        pairs.append([key, describe(part, f"{prefix}{i}_", features[start:stop], arrays)])
        start = stop
    return pairs


def build(description: Description, prefix: str, arrays: Mapping[str, Floats]) -> Emission:
    """Invert `describe`."""

    def array(name: str) -> Floats:
        return np.asarray(arrays[prefix + name])

    family = family_named(description["family"])
    if issubclass(family, CustomRecord):
        return family.from_description(description, lambda inner: build(inner, prefix, arrays), array)

    arguments = dict(description["options"])
    for name, inner in description.get("inner", {}).items():
        if isinstance(inner, dict):
            arguments[name] = build(inner, f"{prefix}{name}_", arrays)
        else:
            arguments[name] = {
                key if isinstance(key, str) else tuple(key): build(part, f"{prefix}{name}{i}_", arrays)
                for i, (key, part) in enumerate(inner)
            }
    for name in family.argument_names:
        if name not in arguments:
            arguments[name] = array(name)
    return family(**arguments)
