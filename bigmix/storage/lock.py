"""One writer for each output, by a lock that dies with its holder."""

import errno
import json
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from bigmix.errors import BigmixError, BusyError
from bigmix.faults import is_transient, with_retries
from bigmix.storage.location import Location

Confirm = Callable[[], None]
"""Raises `BusyError` if the lock has been lost."""

BEAT_SECONDS = 2.0
"""How often the holder of a lease shows that it is alive."""
LEASE_SECONDS = 30.0
"""After so long with no sign of life, a holder on another host counts as dead."""

_START_TOLERANCE_SECONDS = 2
"""Two readings of one process's time of starting may differ by so much."""
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def locked(target: Location) -> AbstractContextManager[Confirm]:
    """Hold the lock of an output. Raise `BusyError` if another run holds it."""
    return _file_lock(target) if target.is_local else _leased(target)


def _busy(target: Location, holder: str = "") -> BusyError:
    return BusyError(f"Another run{holder} is already running and writing {target}. Wait for it, or stop it.")


@contextmanager
def _file_lock(target: Location) -> Iterator[Confirm]:
    """Lock a file beside the output. The kernel releases it when the process ends, and never before."""
    path = Path(target.beside("lock").url)
    target.require_no_file_above()
    target.parent.make_folder()
    while True:
        with path.open("a") as file:
            _take_flock(file, path, target)
            if not _is_still_at(file, path):  # The last holder removed it between our opening and locking it.
                continue
            try:
                yield lambda: None
            finally:
                path.unlink(missing_ok=True)
            return


def _take_flock(file: IO[str], path: Path, target: Location) -> None:
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise _busy(target) from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        path.unlink(missing_ok=True)
        raise BigmixError(
            f"The file system of {target} does not support flock, which keeps two runs from writing one "
            "output. Mount it with locks, or write elsewhere."
        ) from None


def _is_still_at(file: IO[str], path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False


@contextmanager
def _leased(target: Location) -> Iterator[Confirm]:
    lease = _Lease(target)
    lease.acquire()
    try:
        lease.confirm()
        yield lease.confirm
    finally:
        with suppress(Exception):  # An unreleased lease runs out, and the first error says more.
            lease.release()


def _process_space() -> str:
    """Name the place in which a process id has a meaning. Containers may share a host's name, but not its ids."""
    link = Path("/proc/self/ns/pid")
    namespace = link.readlink() if link.is_symlink() else ""
    return f"{socket.gethostname()} {namespace}"


def _is_alive(pid: int, started: float) -> bool:
    """Tell whether a process still runs. Its time of starting tells it from a later one with the same id."""
    try:
        process = psutil.Process(pid)
        is_same_process = abs(process.create_time() - started) < _START_TOLERANCE_SECONDS
        return is_same_process and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class _Lease:
    """A lock on object storage. It is a folder of numbered claims, and the highest claim holds the lock.

    A number is taken by a conditional write, so of two who find the holder dead, only one succeeds.
    A thread of the holder rewrites its claim at every beat, to show that it is alive.
    No clocks are compared: a holder is dead if its claim stops changing, or its process is gone.
    """

    def __init__(self, target: Location) -> None:
        self._target = target
        self._folder = target.beside("lock")
        self._process = {"space": _process_space(), "pid": os.getpid(), "started": psutil.Process().create_time()}
        self._number = -1
        self._token = uuid.uuid4().hex
        self._released = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)

    def acquire(self) -> None:
        self._number = self._next_number()
        claim = self._claim(self._number)
        try:
            with_retries(lambda: claim.fs.pipe_file(claim.path, self._fresh_content(), mode="create"))
        except FileExistsError:
            if not self._is_mine():  # A write may have arrived though its answer did not.
                raise _busy(self._target) from None
        self._heartbeat.start()

    def confirm(self) -> None:
        is_highest = self._highest_number() == self._number
        if not (is_highest and self._is_mine()):
            raise BusyError(f"This run stalled, and another took over {self._target}. Nothing was published.")

    def release(self) -> None:
        self._released.set()
        self._heartbeat.join()
        if not self._is_mine():
            return
        for number in self._numbers():
            if number <= self._number:
                self._claim(number).remove()

    def _claim(self, number: int) -> Location:
        return self._folder / str(number)

    def _numbers(self) -> list[int]:
        return sorted(int(name) for name in self._folder.names() if name.isdigit())

    def _highest_number(self) -> int | None:
        return max(self._numbers(), default=None)

    def _next_number(self) -> int:
        """Give the number after that of the last holder, who must be dead."""
        last_holder = self._highest_number()
        if last_holder is not None:
            with suppress(FileNotFoundError):  # It was released meanwhile.
                self._require_dead(self._claim(last_holder))

        is_released = not self._numbers()  # The wait may have been long, so the folder is listed again.
        if is_released or last_holder is None:
            return 0
        return last_holder + 1

    def _require_dead(self, claim: Location) -> None:
        """Raise `BusyError` if a claim's holder is alive. On another host, only watching the claim can show that."""
        first_content = claim.read()
        holder = json.loads(first_content)
        host = holder["space"].split()[0]
        busy = _busy(self._target, f" (process {holder['pid']} on {host})")
        if holder["space"] == self._process["space"]:
            if _is_alive(holder["pid"], holder["started"]):
                raise busy
            return

        deadline = time.monotonic() + LEASE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 4)
            if claim.read() != first_content:
                raise busy

    def _is_mine(self) -> bool:
        """Check the token of our claim. Numbers begin again after a release, so ours may have become another's."""
        claim = self._claim(self._number).read_json()
        return claim is not None and claim.get("token") == self._token

    def _fresh_content(self) -> bytes:
        """Make our claim's content, which differs at every beat."""
        return json.dumps({**self._process, "token": self._token, "beat": uuid.uuid4().hex}).encode()

    def _beat(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            try:
                self.confirm()
                self._claim(self._number).write(self._fresh_content())
            except BusyError:
                return
            except Exception as error:
                if not is_transient(error):
                    raise
