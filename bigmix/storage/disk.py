"""What a local disk needs beyond a write: syncs, so that a file survives a power cut, and permissions."""

import errno
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

DRAFT_SUFFIX = ".draft"
PRIVATE_FILE = 0o600
PRIVATE_FOLDER = 0o700
_ORDINARY_FILE = 0o666
_ORDINARY_FOLDER = 0o777
_ACCESS_LIST = "system.posix_acl_access"
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EPERM, errno.EACCES)


@contextmanager
def _where_supported() -> Iterator[None]:
    """Pass over a call that the mount refuses. Windows shares, for one, have no modes and cannot sync a folder."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def sync_folder(folder: Path) -> None:
    """Sync a folder's entries. Syncing a file saves its content, but not its name."""
    with _where_supported():
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def set_mode(path: Path, mode: int) -> None:
    with _where_supported():
        os.chmod(path, mode)


def make_folder(folder: Path, *, is_private: bool, is_synced: bool) -> None:
    """Make a folder and its missing parents. The parents are never private."""
    if folder.is_dir():
        return
    make_folder(folder.parent, is_private=False, is_synced=is_synced)
    with suppress(FileExistsError):  # Another worker was first. If it is a file, the next step says so.
        folder.mkdir(PRIVATE_FOLDER if is_private else _ORDINARY_FOLDER)
    if is_synced:
        sync_folder(folder.parent)


def sizes_below(folder: str) -> dict[str, int]:
    """Give the sizes of the files at any depth, by their relative paths.

    It is several times as fast as fsspec's listing, which matters in a store of many small chunks.
    """
    sizes = {}
    for parent, _, names in os.walk(folder, followlinks=True):
        prefix = f"{parent}/"[len(folder) + 1 :]
        for name in names:
            with suppress(FileNotFoundError):  # It was a writer's draft, or is a broken link.
                sizes[prefix + name] = os.stat(f"{parent}/{name}").st_size
    return sizes


def _new_draft_in(folder: Path) -> Path:
    return folder / f".{uuid.uuid4().hex}{DRAFT_SUFFIX}"


@dataclass(frozen=True)
class Permissions:
    """Who may use a file or a folder."""

    mode: int
    owner: int
    group: int
    access_list: bytes | None

    @classmethod
    def of(cls, path: Path) -> Self:
        status = path.stat()
        access_list = None
        with suppress(OSError, AttributeError):  # The file has none, or the system knows none.
            access_list = os.getxattr(path, _ACCESS_LIST)
        return cls(stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, access_list)

    @classmethod
    def of_new(cls, folder: Path, *, is_folder: bool) -> Self:
        """Find what a new entry of `folder` gets, by making one. To ask for the umask changes it for every thread."""
        probe = _new_draft_in(folder)
        if is_folder:
            probe.mkdir()
        else:
            probe.touch()
        try:
            return cls.of(probe)
        finally:
            if is_folder:
                probe.rmdir()
            else:
                probe.unlink()

    def give_to(self, path: Path) -> None:
        """Apply them to a file or a folder, as far as this user and the mount allow."""
        before = self.of(path)
        mode = self.mode
        if path.is_dir():
            mode |= stat.S_IRWXU  # Its owner must be able to finish it.

        if before.group != self.group:
            try:
                os.chown(path, -1, self.group)
            except OSError:
                mode &= ~stat.S_IRWXG  # Those rights were meant for another group.
        if before.access_list != self.access_list:
            with _where_supported():
                if self.access_list is None:
                    os.removexattr(path, _ACCESS_LIST)
                else:
                    os.setxattr(path, _ACCESS_LIST, self.access_list)
        set_mode(path, mode)
        if before.owner != self.owner:
            with _where_supported():  # Only root may.
                os.chown(path, self.owner, -1)


def permissions_for(like: Path, folder: Path, *, is_folder: bool) -> Permissions:
    """Give the permissions of `like`, or if it does not exist those of a new entry of `folder`."""
    if not like.exists():
        return Permissions.of_new(folder, is_folder=is_folder)
    permissions = Permissions.of(like)
    if like.is_dir() and not is_folder:  # The right to enter a folder must not become a right to run a file.
        return replace(permissions, mode=permissions.mode & _ORDINARY_FILE)
    return permissions


@contextmanager
def drafted(file: Path, like: Path, *, is_private: bool, is_synced: bool) -> Iterator[Path]:
    """Give a private path to write to, which then replaces `file`, with the permissions of `like` if that exists."""
    draft = _new_draft_in(file.parent)
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, PRIVATE_FILE if is_private else _ORDINARY_FILE)
    try:
        final_permissions = None
        if not is_private:
            final_permissions = Permissions.of(like if like.exists() else draft)
            set_mode(draft, PRIVATE_FILE)

        yield draft

        if not os.path.samestat(os.fstat(descriptor), draft.stat()):  # A library may make the file anew.
            stale = descriptor
            descriptor = os.open(draft, os.O_WRONLY)
            os.close(stale)
        if final_permissions:
            final_permissions.give_to(draft)
        if is_synced:
            os.fsync(descriptor)
        os.replace(draft, file)
    finally:
        os.close(descriptor)
        draft.unlink(missing_ok=True)


def copy_inner_permissions(old: Path, new: Path) -> None:
    """Give the files below `new` the permissions of the first file in `old`, and do the same for the folders."""
    entries = sorted(entry for entry in old.iterdir() if entry.exists() and not entry.name.startswith("."))
    for is_folder in (False, True):
        examples = [entry for entry in entries if entry.is_dir() == is_folder]
        if not examples:
            continue
        permissions = Permissions.of(examples[0])
        if permissions == Permissions.of_new(new.parent, is_folder=is_folder):
            continue
        for parent, folders, files in os.walk(new):
            names = folders if is_folder else files
            for name in names:
                permissions.give_to(Path(parent, name))
