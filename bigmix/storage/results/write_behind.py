"""Storing one unit's files while the next unit is computed. A sync leaves the processor idle, and so does an upload."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

_MOST_THREADS = 64


class WriteBehind:
    """Runs the writes of one process's tasks in the background, while it is entered as a context.

    Each computing thread has at most one write under way, which bounds the memory. Another process gets a new object,
    which is never entered, since nothing there could wait for the last write. Its tasks make their writes themselves.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pool: ThreadPoolExecutor | None = None
        self._latest_writes: dict[int, Future[None]] = {}

    def __reduce__(self) -> tuple[type["WriteBehind"], tuple[()]]:
        return WriteBehind, ()

    def __enter__(self) -> Self:
        self._pool = ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="bigmix-write")
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        """Wait for every write. Raise the error of one that failed, unless another error is on its way."""
        with self._lock:
            pool = self._pool
            self._pool = None
        if pool:
            pool.shutdown()

        if error_type is None:
            for write in self._latest_writes.values():
                write.result()

    def start(self, write: Callable[[], None]) -> None:
        """Start a write once this thread's last one is done. If that one failed, raise its error instead."""
        thread = threading.get_ident()
        last_write = self._latest_writes.get(thread)
        if last_write:
            last_write.result()

        with self._lock:
            if self._pool:
                self._latest_writes[thread] = self._pool.submit(write)
                return
        write()
