"""What a disk may hold after a power cut. It knows nothing of bigmix, and watches only the calls to the system.

A file has the content of its last sync, and is empty if it had none. Each entry of a folder is either as it is now, or
as it was at the folder's last sync. The run is not stopped: at the chosen moment the disk is pictured, and the picture
is put in its place afterwards.
"""

import os
import shutil
import stat
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

_CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod"}
_watchers = []


@cache
def _listen():
    """A hook cannot be removed, so there is one for all."""

    def hook(event, arguments):
        if _watchers and (event in _CHANGES or (event == "open" and arguments[2] & os.O_CREAT)):
            _watchers[-1].tick()

    sys.addaudithook(hook)


@dataclass
class File:
    content: bytes
    mode: int
    modified: int


@dataclass
class Folder:
    entries: dict
    mode: int


def put_back(picture, path):
    if path.exists():
        shutil.rmtree(path)
    if isinstance(picture, Folder):
        path.mkdir()
        for name, entry in picture.entries.items():
            put_back(entry, path / name)
    else:
        path.write_bytes(picture.content)
        os.utime(path, ns=(picture.modified, picture.modified))
    path.chmod(picture.mode)


class Disk:
    """A folder whose content so far is all synced. A moment is a sync, or a change to some folder's entries."""

    def __init__(self, folder, rng=None, moment=None, undone_share=1.0):
        self.n_moments = 0
        self.picture = None
        self._rng = rng
        self._moment = moment
        self._undone_share = undone_share
        self._lock = threading.RLock()
        self._held = {}  # A descriptor for each inode, which keeps its number from being used again.
        self._synced = {}
        self._top = self._hold(os.open(folder, os.O_RDONLY))
        self._sync_all(self._top)

    def _hold(self, descriptor):
        inode = os.fstat(descriptor).st_ino
        if self._held.setdefault(inode, descriptor) != descriptor:
            os.close(descriptor)
        return inode

    def _is_folder(self, inode):
        return stat.S_ISDIR(os.fstat(self._held[inode]).st_mode)

    def _entries(self, inode):
        entries = {}
        with suppress(FileNotFoundError):
            for name in os.listdir(self._held[inode]):
                with suppress(FileNotFoundError):
                    entries[name] = self._hold(os.open(name, os.O_RDONLY, dir_fd=self._held[inode]))
        return entries

    def _sync(self, inode):
        if self._is_folder(inode):
            self._synced[inode] = self._entries(inode)
        else:
            self._synced[inode] = os.pread(self._held[inode], os.fstat(self._held[inode]).st_size, 0)

    def _sync_all(self, inode):
        self._sync(inode)
        for entry in self._synced[inode].values() if self._is_folder(inode) else ():
            self._sync_all(entry)

    def _after_cut(self, inode):
        status = os.fstat(self._held[inode])
        mode = stat.S_IMODE(status.st_mode)
        if not self._is_folder(inode):
            return File(self._synced.get(inode, b""), mode, status.st_mtime_ns)
        synced = self._synced.get(inode, {})
        now = self._entries(inode)
        entries = {}
        for name in sorted({*synced, *now}):
            state = synced if self._rng.random() < self._undone_share else now
            if name in state:
                entries[name] = self._after_cut(state[name])
        return Folder(entries, mode)

    def tick(self):
        with self._lock:
            if self.n_moments == self._moment:
                self.picture = self._after_cut(self._top)
            self.n_moments += 1

    def _fsync(self, file):
        with self._lock:
            self.tick()
            descriptor = file if isinstance(file, int) else file.fileno()
            self._sync(self._hold(os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)))

    @contextmanager
    def watching(self, hears_syncs=True):
        """If the run ends before the moment comes, the power goes just after it."""
        _listen()
        with ExitStack() as stack:
            stack.callback(lambda: [os.close(descriptor) for descriptor in self._held.values()])
            for name in ("fsync", "fdatasync"):
                stack.enter_context(mock.patch.object(os, name, self._fsync if hears_syncs else lambda _: self.tick()))
            _watchers.append(self)
            stack.callback(_watchers.pop)
            yield self
            if self.picture is None and self._moment is not None:
                self.picture = self._after_cut(self._top)


def picture_of(folder: Path):
    """As it is, with nothing lost."""
    mode = stat.S_IMODE(folder.stat().st_mode)
    if folder.is_dir():
        return Folder({entry.name: picture_of(entry) for entry in folder.iterdir()}, mode)
    return File(folder.read_bytes(), mode, folder.stat().st_mtime_ns)
