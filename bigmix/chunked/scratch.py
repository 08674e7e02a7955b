"""Where arrays wait between the sweeps of a pass, so that no order of Dask's can fill the memory."""

import json
import os
import tempfile
import weakref
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import dask
import numpy as np

from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array

Arrays = Mapping[str, Array]


class Saved(Protocol):
    def load(self) -> dict[str, Array]:
        """New arrays, which the caller may change."""


def save_arrays(file: Any, arrays: Arrays) -> None:
    """A line of JSON, then the bytes. NumPy's own formats copy each array on its way to any but a plain file."""
    file.write(json.dumps([(name, each.dtype.str, each.shape) for name, each in arrays.items()]).encode() + b"\n")
    for array in arrays.values():
        file.write(array.ravel().view(np.uint8).data)


def load_arrays(file: Any) -> dict[str, Array]:
    arrays = {name: np.empty(shape, dtype) for name, dtype, shape in json.loads(file.readline())}
    for array in arrays.values():
        if file.readinto(array.ravel().view(np.uint8).data) != array.nbytes:
            raise BigmixError(f"The scratch file {file} is cut short. Delete its folder, and run this again.")
    return arrays


def temporary_folder() -> str | None:
    return dask.config.get("temporary-directory", None)


@dataclass(frozen=True)
class InMemory:
    arrays: Arrays

    def load(self) -> dict[str, Array]:
        return {name: array.copy() for name, array in self.arrays.items()}


class OnLocalDisk:
    """The file goes with the object, and another worker gets one of its own."""

    def __init__(self, arrays: Arrays) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix="bigmix-", dir=temporary_folder())
        weakref.finalize(self, os.remove, self._path)
        with open(descriptor, "wb") as file:
            save_arrays(file, arrays)

    def load(self) -> dict[str, Array]:
        with open(self._path, "rb") as file:
            return load_arrays(file)

    def __reduce__(self) -> tuple[Any, ...]:
        return OnLocalDisk, (self.load(),)


@dataclass(frozen=True)
class Scratch:
    """A constant of a graph. The writer replaces it by one with a `durable` place, so that a rerun can go on."""

    plan: str
    """Tells one plan's tasks from another's."""
    most_in_memory: int
    resumable: dict[Hashable, Hashable | None] = field(default_factory=dict)
    """The tasks whose value is a dictionary of what is saved `for_rerun`, in the order of their making.

    One that hands on the messages of a task that also gave results has that task's key as its value.
    """
    durable: Callable[[Arrays], Saved] | None = None

    def save(self, arrays: Arrays, *, for_rerun: bool = False) -> Saved:
        if for_rerun and self.durable is not None:
            return self.durable(arrays)
        is_small = sum(array.nbytes for array in arrays.values()) <= self.most_in_memory
        return InMemory(arrays) if is_small else OnLocalDisk(arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, (self.plan, self.most_in_memory, {}, self.durable)
