"""Where arrays wait between the sweeps of a pass, so that no order of Dask's can fill the memory."""

import json
import os
import tempfile
import weakref
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Protocol

import dask
import numpy as np
import pandas as pd

from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array
from bigmix.schema import Label, as_category

Arrays = Mapping[str, Array]


class Saved(Protocol):
    def load(self) -> dict[str, Array]:
        """Give new arrays, which the caller may change."""


def _is_plain(dtype: np.dtype) -> bool:
    """Tell whether an array's bytes are its values."""
    return dtype.kind not in "OT"


def _as_json(value: object) -> Label | None:
    return None if pd.isna(value) else as_category(value)


def save_arrays(file: BinaryIO, arrays: Arrays) -> None:
    """Write a line of JSON, then the bytes. NumPy's own formats copy each array on its way to any but a plain file.

    Objects go into the JSON, as the categories that they stand for.
    """
    header = []
    for name, array in arrays.items():
        dtype_or_objects = array.dtype.str if _is_plain(array.dtype) else array.ravel().tolist()
        header.append((name, dtype_or_objects, array.shape))
    file.write(json.dumps(header, default=_as_json).encode() + b"\n")

    for array in arrays.values():
        if _is_plain(array.dtype):
            file.write(array.ravel().view(np.uint8).data)


def load_arrays(file: BinaryIO) -> dict[str, Array]:
    """Read what `save_arrays` wrote."""
    arrays = {}
    for name, dtype_or_objects, shape in json.loads(file.readline()):
        if isinstance(dtype_or_objects, list):
            arrays[name] = np.array(dtype_or_objects, object).reshape(shape)
            continue
        array = np.empty(shape, dtype_or_objects)
        if file.readinto(array.ravel().view(np.uint8).data) != array.nbytes:  # type: ignore[attr-defined]
            raise BigmixError(f"The scratch file {file} is cut short. Delete its folder, and run this again.")
        arrays[name] = array
    return arrays


def temporary_folder() -> str | None:
    """Give Dask's temporary folder, or None for the system's."""
    folder = dask.config.get("temporary-directory", None)
    if folder:
        os.makedirs(folder, exist_ok=True)
    return folder or None


def _remove_if_owner(path: str, owner: int) -> None:
    """Remove a file if this is the process that made it. A forked process must leave its parent's file alone."""
    if os.getpid() == owner:
        Path(path).unlink(missing_ok=True)


def scratch_file(holder: object) -> str:
    """Make a file that only this user can read, and that goes when `holder` does. Return its path."""
    descriptor, path = tempfile.mkstemp(prefix="bigmix-", dir=temporary_folder())
    os.close(descriptor)
    weakref.finalize(holder, _remove_if_owner, path, os.getpid())
    return path


@dataclass(frozen=True)
class InMemory:
    arrays: Arrays

    def load(self) -> dict[str, Array]:
        return {name: array.copy() for name, array in self.arrays.items()}


class OnLocalDisk:
    """A scratch file of some parts, which are read one at a time.

    The file is deleted with this object. Pickling sends the arrays, so another worker writes a file of its own.
    """

    def __init__(self, *parts: Arrays) -> None:
        self._path = scratch_file(self)
        self._offsets = []
        with open(self._path, "wb") as file:
            for arrays in parts:
                self._offsets.append(file.tell())
                save_arrays(file, arrays)

    def __getitem__(self, part: int) -> dict[str, Array]:
        with open(self._path, "rb") as file:
            file.seek(self._offsets[part])
            return load_arrays(file)

    def load(self) -> dict[str, Array]:
        return self[0]

    def __reduce__(self) -> tuple[type, tuple[Arrays, ...]]:
        return OnLocalDisk, tuple(self[part] for part in range(len(self._offsets)))


@dataclass(frozen=True)
class Scratch:
    """Saves the arrays that a graph's tasks keep between sweeps: in memory if they are small, or else in a file.

    It is a constant of the graph. The writer replaces it by one with a `durable` place, so that a rerun can go on.
    """

    plan: str
    """Tells one plan's tasks from another's."""
    most_in_memory: int
    """The bytes above which arrays go into a file."""
    resumable: dict[Hashable, Hashable | None] = field(default_factory=dict)
    """The tasks whose value is a dictionary of what is saved `for_rerun`, in the order of their making.

    If such a task only hands on the messages of another, which also gave results, it maps to that other task's key.
    Otherwise it maps to None.
    """
    durable: Callable[[Arrays], Saved] | None = None
    """Saves arrays where a rerun finds them."""

    def save(self, arrays: Arrays, *, for_rerun: bool = False) -> Saved:
        if for_rerun and self.durable is not None:
            return self.durable(arrays)
        is_small = sum(array.nbytes for array in arrays.values()) <= self.most_in_memory
        return InMemory(arrays) if is_small else OnLocalDisk(arrays)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Scratch, (self.plan, self.most_in_memory, {}, self.durable)
