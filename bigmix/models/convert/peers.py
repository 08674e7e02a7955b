"""What the conversions share: checks of either side's model, and the features' names."""

import importlib
from typing import Any

import numpy as np

from bigmix.emissions import Emission
from bigmix.emissions.covariance import covariance_type_named
from bigmix.errors import BigmixError
from bigmix.models.base import Model
from bigmix.schema import Feature, Schema


def peer_module(name: str, package: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise BigmixError(f"This conversion needs {package}: pip install {package}") from None


def class_among(peer: Any, library: str, names: tuple[str, ...]) -> str:
    for ancestor in type(peer).__mro__:
        if ancestor.__name__ in names and ancestor.__module__.startswith(library):
            return ancestor.__name__
    raise BigmixError(f"Expected {library}'s {' or '.join(names)}, not a {type(peer).__name__}.")


def fitted(peer: Any, name: str) -> Any:
    if getattr(peer, name, None) is None:
        raise BigmixError(f"This {type(peer).__name__} is not fitted: it has no {name}.")
    return getattr(peer, name)


def schema_of(peer: Any) -> Schema | None:
    names = getattr(peer, "feature_names_in_", None)
    return None if names is None else Schema(tuple(Feature(str(name)) for name in names))


def with_names(peer: Any, model: Model) -> Any:
    """Only names that a table's columns could have: those of variables, or of one array's labels."""
    names = [feature.variable if feature.index is None else feature.label for feature in model.features]
    if all(isinstance(name, str) for name in names) and len(set(names)) == len(names):
        peer.feature_names_in_ = np.array(names, object)
    return peer


def require_kind(model: Any, kind: type[Model], families: tuple[type[Emission], ...], peer: str) -> None:
    if isinstance(model, Model):
        model.latent.require_convertible(peer)
    if not isinstance(model, kind) or not isinstance(model.emission, families):
        found = (
            f"{type(model).__name__} of {type(model.emission).__name__}"
            if isinstance(model, Model)
            else type(model).__name__
        )
        raise BigmixError(
            f"{peer} can hold a {kind.__name__} of {' or '.join(f.__name__ for f in families)}, not a {found}."
        )
    covariance_type = getattr(model.emission, "covariance_type", None)
    if covariance_type is not None and not covariance_type_named(covariance_type).is_standard:
        raise BigmixError(f"{peer} has no covariance_type {covariance_type!r}.")
