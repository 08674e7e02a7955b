"""`save` and `load`."""

from typing import Any

from bigmix.em.fit import Fit
from bigmix.groups.array import ModelArray, decode_model_or_array
from bigmix.groups.group_fit import GroupFit
from bigmix.models import Model
from bigmix.storage.location import Location, PathLike
from bigmix.storage.model_file import ModelFile, read_model_file, write_model_file


def save(model_or_fit: Model | ModelArray | Fit | GroupFit, path: PathLike) -> None:
    """Write a model to one file, in one step. A `Fit` adds its figures and history.

    Only an earlier model is ever replaced, and the file keeps its permissions.
    """
    write_model_file(model_or_fit, Location.of(path))


def open_model_file(path: PathLike | Location) -> ModelFile:
    """Read a model together with the figures of its fit."""
    return read_model_file(path, decode_model_or_array)


def load(path: PathLike) -> Any:
    """Read the model, a `Mixture`, an `HMM` or a `ModelArray`, from a file that `save` wrote."""
    return open_model_file(path).model
