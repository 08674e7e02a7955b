"""Arrays laid out for vector loads."""

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bigmix.kernels.compiler import step

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Array = NDArray[Any]

_LINE = 8  # float64 values in a cache line


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@step
def scratch(rows: int, columns: int) -> Floats:
    """Zeros that start on a cache line, for use inside a kernel."""
    memory = np.zeros(rows * columns + _LINE)
    start = -(np.int64(memory.ctypes.data) // 8) % _LINE
    return memory[start : start + rows * columns].reshape(rows, columns)


@step
def copy(source: Floats, target: Floats) -> None:
    """To the start of `target`. An assignment to a slice would take seconds to compile."""
    for i in range(len(source)):
        target[i] = source[i]


class Workspace:
    """Named buffers that one task reuses from tile to tile.

    They start on a cache line, since a vector that straddles two loads at half the speed.
    """

    def __init__(self) -> None:
        self._buffers: dict[str, Floats] = {}
        self._latest: dict[str, Floats] = {}

    def get(self, name: str, *shape: int) -> Floats:
        """An uninitialised array, valid until `name` is asked for again."""
        latest = self._latest.get(name)
        if latest is not None and latest.shape == shape:
            return latest
        size = math.prod(shape)
        buffer = self._buffers.get(name)
        if buffer is None or buffer.size < size:
            memory = np.empty(size + _LINE)
            buffer = self._buffers[name] = memory[-(memory.ctypes.data // 8) % _LINE :]
        self._latest[name] = buffer[:size].reshape(shape)
        return self._latest[name]


def aligned(values: Floats) -> Floats:
    """A copy that starts on a cache line."""
    copy = Workspace().get("", *values.shape)
    copy[:] = values
    return copy


class _ThreadWorkspaces(threading.local):
    def __init__(self) -> None:
        self.workspace = Workspace()
        self.for_small_calls = Workspace()


_of_thread = _ThreadWorkspaces()


def kept_workspace() -> Workspace:
    """For a call so small that making its buffers would take longer than its work."""
    return _of_thread.for_small_calls


def lent(name: str, *shape: int) -> Floats:
    """Uninitialised memory for one call of a kernel, which this thread reuses.

    Dask's workers give freed memory straight back to the system, so a large allocation for each tile
    would cost more in page faults than the kernel does in arithmetic.
    """
    return _of_thread.workspace.get(name, *shape)
