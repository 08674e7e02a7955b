"""An emission as arrays plus a JSON description, and back. Its constructor's argument names are file format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bigmix.emissions.base import Emission, family_named
from bigmix.emissions.effects import Effects
from bigmix.emissions.regression import Regression


def describe(emission: Emission, prefix: str, class_dim: str, arrays: dict[str, Any]) -> dict[str, Any]:
    """Move the emission's parameters into `arrays`, and give the rest. Inner emissions get a prefix."""
    for name, dims in emission.dimensions.items():
        arrays[prefix + name] = ([class_dim if d == "component" else prefix + d for d in dims], getattr(emission, name))
    if isinstance(emission, Regression):  # Its parameters keep the names that they have without covariates.
        inner = describe(emission.emission, prefix, class_dim, arrays)
        return {"family": emission.family, "of": inner, "effects": emission.effects._record(), "lags": emission.lags}
    description: dict[str, Any] = {"family": emission.family, "options": {}}
    for name in (name for name in emission.argument_names if name not in emission.dimensions):
        value = getattr(emission, name)
        if isinstance(value, Emission):
            description.setdefault("inner", {})[name] = describe(value, f"{prefix}{name}_", class_dim, arrays)
        elif isinstance(value, Mapping):
            named = [
                [key, describe(part, f"{prefix}{name}{i}_", class_dim, arrays)]
                for i, (key, part) in enumerate(value.items())
            ]
            description.setdefault("inner", {})[name] = named
        elif name in family_named(emission.family).argument_names:
            description["options"][name] = value.tolist() if isinstance(value, np.ndarray) else value
    return description


def build(description: dict[str, Any], prefix: str, arrays: Any) -> Emission:
    if description["family"] == Regression.family:
        effects = Effects(arrays[f"{prefix}slopes"], **description["effects"])
        return Regression(build(description["of"], prefix, arrays), effects, description["lags"])  # type: ignore[abstract]
    family, arguments = family_named(description["family"]), dict(description["options"])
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
            arguments[name] = np.asarray(arrays[prefix + name])
    return family(**arguments)
