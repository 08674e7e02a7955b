"""One writer for each output, by a lock that dies with its holder."""

import errno
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from bigmix.errors import BigmixError, BusyError
from bigmix.faults import is_transient, with_retries
from bigmix.storage.location import Location

Confirm = Callable[[], None]
"""Raises if the lock has been lost."""

BEAT_SECONDS = 2.0
LEASE_SECONDS = 30.0


def _busy(target: Location, holder: str) -> BusyError:
    return BusyError(f"Another run{holder} is already running and writing {target}. Wait for it, or stop it.")


@contextmanager
def _file_lock(target: Location) -> Iterator[Confirm]:
    """The kernel releases it when the process ends."""
    import fcntl

    path = Path(target.beside("lock").url)
    target.require_no_file_above()
    target.parent.make_folder()
    while True:
        with path.open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise _busy(target, "") from None
            except OSError as error:
                if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                    raise
                path.unlink(missing_ok=True)
                raise BigmixError(
                    f"The file system of {target} does not support flock, which keeps two runs from writing one "
                    "output. Mount it with locks, or write elsewhere."
                ) from None
            try:  # The last holder may have removed the file between our opening and locking it.
                if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    continue
            except FileNotFoundError:
                continue
            try:
                yield lambda: None
            finally:
                path.unlink(missing_ok=True)
            return


def _process_space() -> str:
    """Where a process id has a meaning: containers may share a host's name, but not its ids."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()} {namespace.readlink() if namespace.is_symlink() else ''}"


def _is_alive(pid: int, started: float) -> bool:
    try:
        process = psutil.Process(pid)
        return abs(process.create_time() - started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class _Lease:
    """For object storage. The highest of numbered objects holds the lock, and keeps rewriting itself.

    A number is taken by a conditional write, so of two who find the holder dead, only one succeeds.
    No clocks are compared: a holder is dead if its object stops changing, or its process is gone.
    """

    def __init__(self, target: Location) -> None:
        self._target = target
        self._folder = target.beside("lock")
        self._me = {"space": _process_space(), "pid": os.getpid(), "started": psutil.Process().create_time()}
        self._number = -1
        self._token = uuid.uuid4().hex
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def _numbers(self) -> list[int]:
        return sorted(int(name) for name in self._folder.names() if name.isdigit())

    def _is_mine(self) -> bool:
        """Numbers begin again after a release, so ours may have become another's."""
        return ((self._folder / str(self._number)).read_json() or {}).get("token") == self._token

    def _content(self) -> bytes:
        return json.dumps({**self._me, "token": self._token, "beat": uuid.uuid4().hex}).encode()

    def _require_dead(self, record: Location) -> None:
        first = record.read()
        holder = json.loads(first)
        busy = _busy(self._target, f" (process {holder['pid']} on {holder['space'].split()[0]})")
        if holder["space"] == self._me["space"]:
            if _is_alive(holder["pid"], holder["started"]):
                raise busy
            return
        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 4)
            if record.read() != first:
                raise busy

    def acquire(self) -> None:
        numbers = self._numbers()
        with suppress(FileNotFoundError):  # It was released meanwhile.
            for number in numbers[-1:]:
                self._require_dead(self._folder / str(number))
        self._number = max(self._numbers()[-1:] and numbers, default=-1) + 1
        record = self._folder / str(self._number)
        try:
            with_retries(lambda: record.fs.pipe_file(record.path, self._content(), mode="create"))
        except FileExistsError:
            if not self._is_mine():  # A write may have arrived though its answer did not.
                raise _busy(self._target, "") from None
        self._heart.start()

    def _beat(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            try:
                self.confirm()
                (self._folder / str(self._number)).write(self._content())
            except BusyError:
                return
            except Exception as error:
                if not is_transient(error):
                    raise

    def confirm(self) -> None:
        if self._numbers()[-1:] != [self._number] or not self._is_mine():
            raise BusyError(f"This run stalled, and another took over {self._target}. Nothing was published.")

    def release(self) -> None:
        self._released.set()
        self._heart.join()
        for number in self._numbers() if self._is_mine() else ():
            if number <= self._number:
                (self._folder / str(number)).remove()


@contextmanager
def locked(target: Location) -> Iterator[Confirm]:
    """Raises `BusyError` if another run holds the lock."""
    if target.is_local:
        with _file_lock(target) as confirm:
            yield confirm
        return
    lease = _Lease(target)
    lease.acquire()
    try:
        lease.confirm()
        yield lease.confirm
    finally:
        with suppress(Exception):  # An unreleased lease runs out, and the first error says more.
            lease.release()
