"""What the conversions share: checks of either side's model, and the features' names."""

import importlib
from types import ModuleType
from typing import Any

import numpy as np

from bigmix.emissions import Emission
from bigmix.emissions.covariance import covariance_type_named
from bigmix.errors import BigmixError
from bigmix.models.base import Model
from bigmix.schema import Feature, Schema


def peer_module(name: str, package: str) -> ModuleType:
    """Import a module of the other library, or say how to install it."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise BigmixError(f"This conversion needs {package}: pip install {package}") from None


def class_among(peer: object, library: str, names: tuple[str, ...]) -> str:
    """Say which of a library's classes an estimator is, without importing the library."""
    for ancestor in type(peer).__mro__:
        if ancestor.__name__ in names and ancestor.__module__.startswith(library):
            return ancestor.__name__
    raise BigmixError(f"Expected {library}'s {' or '.join(names)}, not a {type(peer).__name__}.")


def fitted(peer: object, name: str) -> Any:
    """Give an attribute that only a fitted estimator has."""
    value = getattr(peer, name, None)
    if value is None:
        raise BigmixError(f"This {type(peer).__name__} is not fitted: it has no {name}.")
    return value


def schema_of(peer: object) -> Schema | None:
    """Name the features as the columns that the estimator was fitted to, if it knows them."""
    names = getattr(peer, "feature_names_in_", None)
    if names is None:
        return None
    return Schema(tuple(Feature(str(name)) for name in names))


def set_feature_names(peer: object, model: Model) -> None:
    """Pass on the features' names if a table's columns could have them: those of variables, or one array's labels."""
    names = [feature.variable if feature.index is None else feature.label for feature in model.features]
    are_text = all(isinstance(name, str) for name in names)
    if are_text and len(set(names)) == len(names):
        vars(peer)["feature_names_in_"] = np.array(names, object)


def require_kind(model: object, kind: type[Model], families: tuple[type[Emission], ...], library: str) -> None:
    """Refuse a model that the other library cannot hold."""
    description = type(model).__name__
    if isinstance(model, Model):
        model.latent.require_convertible(library)
        description += f" of {type(model.emission).__name__}"

    if not isinstance(model, kind) or not isinstance(model.emission, families):
        family_names = " or ".join(family.__name__ for family in families)
        raise BigmixError(f"{library} can hold a {kind.__name__} of {family_names}, not a {description}.")

    covariance_type = getattr(model.emission, "covariance_type", None)
    if covariance_type is not None and not covariance_type_named(covariance_type).is_standard:
        raise BigmixError(f"{library} has no covariance_type {covariance_type!r}.")
