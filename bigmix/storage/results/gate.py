"""Waiting for the tasks that are still writing. Dask raises one task's error while the others go on."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager


class Gate:
    """Counts the threads of one process that are writing. Another process gets a new gate, which stays open."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._n_inside = 0
        self._is_closed = False

    def __reduce__(self) -> tuple[type["Gate"], tuple[()]]:
        return Gate, ()

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Count this thread in, or cancel its task if the gate is closed."""
        with self._changed:
            if self._is_closed:
                raise CancelledError
            self._n_inside += 1
        try:
            yield
        finally:
            with self._changed:
                self._n_inside -= 1
                self._changed.notify_all()

    def close(self) -> None:
        """Let no more tasks in, and wait until the last one has left."""
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: self._n_inside == 0)
