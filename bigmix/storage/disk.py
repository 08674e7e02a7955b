"""What a local disk needs beyond a write: syncs, so that it survives a power cut, and permissions."""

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
_ACL = "system.posix_acl_access"
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EPERM, errno.EACCES)


@contextmanager
def _where_supported() -> Iterator[None]:
    """Some mounts, such as those of Windows shares, have no modes and cannot sync a folder."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def sync_folder(folder: Path) -> None:
    """Its entries: syncing a file does not make its name last."""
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
    """With its parents, which are never private."""
    if folder.is_dir():
        return
    make_folder(folder.parent, is_private=False, is_synced=is_synced)
    with suppress(FileExistsError):  # Another worker was first. If it is a file, the next step says so.
        folder.mkdir(PRIVATE_FOLDER if is_private else 0o777)
    if is_synced:
        sync_folder(folder.parent)


def sizes_below(folder: str) -> dict[str, int]:
    """Several times as fast as fsspec's listing, which tells in a store of many small chunks."""
    sizes = {}
    for parent, _, names in os.walk(folder, followlinks=True):
        inner = f"{parent}/"[len(folder) + 1 :]
        for name in names:
            with suppress(FileNotFoundError):  # A writer's draft, or a broken link.
                sizes[inner + name] = os.stat(f"{parent}/{name}").st_size
    return sizes


def draft_beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex}{DRAFT_SUFFIX}")


@dataclass(frozen=True)
class Permissions:
    mode: int
    owner: int
    group: int
    access_list: bytes | None

    @classmethod
    def of(cls, path: Path) -> Self:
        status = path.stat()
        access_list = None
        with suppress(OSError, AttributeError):  # It has none, or the system knows none.
            access_list = os.getxattr(path, _ACL)
        return cls(stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid, access_list)

    @classmethod
    def of_new(cls, folder: Path, *, is_folder: bool) -> Self:
        """What a new entry of `folder` gets. Asking for the umask would change it for every thread."""
        probe = draft_beside(folder / "probe")
        if is_folder:
            probe.mkdir()
        else:
            probe.touch()
        try:
            return cls.of(probe)
        finally:
            (probe.rmdir if is_folder else probe.unlink)()

    def give_to(self, path: Path) -> None:
        before = self.of(path)
        mode = self.mode | stat.S_IRWXU if path.is_dir() else self.mode  # Its owner must be able to finish it.
        if before.group != self.group:
            try:
                os.chown(path, -1, self.group)
            except OSError:
                mode &= ~stat.S_IRWXG  # Those rights were meant for another group.
        if before.access_list != self.access_list:
            with _where_supported():
                if self.access_list is None:
                    os.removexattr(path, _ACL)
                else:
                    os.setxattr(path, _ACL, self.access_list)
        set_mode(path, mode)
        if before.owner != self.owner:
            with _where_supported():  # Only root may.
                os.chown(path, self.owner, -1)


def permissions_for(like: Path, folder: Path, *, is_folder: bool) -> Permissions:
    """Those of `like`, or if it does not exist the usual ones in `folder`."""
    if not like.exists():
        return Permissions.of_new(folder, is_folder=is_folder)
    permissions = Permissions.of(like)
    return replace(permissions, mode=permissions.mode & 0o666) if like.is_dir() and not is_folder else permissions


@contextmanager
def drafted(file: Path, like: Path, *, is_private: bool, is_synced: bool) -> Iterator[Path]:
    """A private path, which then replaces `file`. It takes the permissions of `like`, if that exists."""
    draft = draft_beside(file)
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, PRIVATE_FILE if is_private else 0o666)
    try:
        permissions = None if is_private else Permissions.of(like if like.exists() else draft)
        if permissions:
            set_mode(draft, PRIVATE_FILE)
        yield draft
        if not os.path.samestat(os.fstat(descriptor), draft.stat()):  # A library may make the file anew.
            stale = descriptor
            descriptor = os.open(draft, os.O_WRONLY)
            os.close(stale)
        if permissions:
            permissions.give_to(draft)
        if is_synced:
            os.fsync(descriptor)
        os.replace(draft, file)
    finally:
        os.close(descriptor)
        draft.unlink(missing_ok=True)


def copy_inner_permissions(old: Path, new: Path) -> None:
    """All below `new` become like the old folder's first file, or like its first folder."""
    entries = sorted(entry for entry in old.iterdir() if entry.exists() and not entry.name.startswith("."))
    for is_folder in (False, True):
        examples = [entry for entry in entries if entry.is_dir() == is_folder]
        if not examples:
            continue
        permissions = Permissions.of(examples[0])
        if permissions == Permissions.of_new(new.parent, is_folder=is_folder):
            continue
        for parent, folders, files in os.walk(new):
            for name in folders if is_folder else files:
                permissions.give_to(Path(parent, name))
