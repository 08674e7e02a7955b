"""Reading and writing a file or a folder, on a disk or behind an fsspec URL.

Every file that bigmix keeps is written by a `Location`. On a disk, content is synced before it gets its name, and the
name before the call returns. So whatever is written later, such as a commit, cannot outlast it in a power cut. Object
storage does the same by itself.
"""

import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fsspec

from bigmix.errors import BigmixError, import_extra
from bigmix.faults import read_with_retries, with_retries
from bigmix.storage import disk
from bigmix.storage.address import Address
from bigmix.storage.parallel import in_parallel

if TYPE_CHECKING:
    from zarr.abc.buffer import Buffer
    from zarr.abc.store import Store

PathLike = str | os.PathLike[str]

Document = dict[str, Any]
"""A JSON object."""


class Sync(Enum):
    """How much of a write is on the disk when it returns."""

    ALL = auto()
    CONTENT = auto()
    """For one of many files. Its name lasts after `sync_folders`, or when its whole folder is moved into place."""
    NOTHING = auto()
    """For scratch whose reader checks it."""


class Location(Address):
    """The file or the folder at an address. A request that meets a passing fault is tried again."""

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        if self.is_local:
            return fsspec.filesystem("file", auto_mkdir=True)

        protocol = self.url.partition("://")[0]
        if protocol == "s3":
            import_extra("s3fs", "s3", "Using S3")
        try:
            return fsspec.url_to_fs(self.url, use_listings_cache=False)[0]
        except (ImportError, ValueError) as error:
            raise BigmixError(f"Cannot use {protocol}:// URLs: {error}") from None

    @property
    def path(self) -> str:
        """The name by which `fs` knows it."""
        if self.is_local:
            return self.url
        return fsspec.url_to_fs(self.url, use_listings_cache=False)[1]

    # What is there

    def exists(self) -> bool:
        return with_retries(lambda: self.fs.exists(self.path))

    def is_folder(self) -> bool:
        if self.is_on_web and self.is_cached:  # A cache takes the page that lists a folder for a file.
            uncached = Location(self.url.partition("::")[2])
            return uncached.is_folder()
        return with_retries(lambda: self.fs.isdir(self.path))

    def is_file(self) -> bool:
        """Tell whether it is an ordinary file, and not a device or a pipe."""
        return with_retries(lambda: self.fs.isfile(self.path))

    def is_vacant(self) -> bool:
        """Tell whether nothing is there, or only an empty folder."""
        return not self.exists() or (self.is_folder() and not self.names())

    def size(self) -> int:
        return with_retries(lambda: self.fs.size(self.path)) or 0

    def modified(self) -> int | None:
        """Give the time of the last change in nanoseconds, or None if the file is not on a disk."""
        return os.stat(self.url).st_mtime_ns if self.is_local else None

    def require_no_file_above(self) -> None:
        """Refuse an output whose folders cannot be made, because a file has the name of one."""
        if not self.is_local:
            return
        in_the_way = [parent for parent in Path(self.url).parents if os.path.isfile(parent)]
        if in_the_way:
            raise BigmixError(f"Cannot write {self}: {in_the_way[0]} is a file, and not a folder. Choose another path.")

    # Listing a folder. One that does not exist is empty.

    def names(self) -> list[str]:
        """List the entries in order, except for drafts that a killed run has left."""
        try:
            paths = read_with_retries(lambda: self.fs.ls(self.path, detail=False), self.name)
        except (FileNotFoundError, NotADirectoryError):
            return []
        entries = {path.rstrip("/") for path in paths}
        entries.discard(self.path)  # Object storage may list the folder's marker.
        return [path.rpartition("/")[2] for path in sorted(entries) if not path.endswith(disk.DRAFT_SUFFIX)]

    def paths_below(self, but: str | tuple[str, ...] = ()) -> list[str]:
        """List the files at any depth by their relative paths, except those that start with `but`."""
        start = len(self.path) + 1
        paths = [path[start:] for path in with_retries(lambda: self.fs.find(self.path))]
        return [path for path in paths if not path.startswith(but)]

    def files(self) -> list["Location"]:
        """List the files at any depth."""
        return [self / path for path in self.paths_below()]

    def sizes(self) -> dict[str, int]:
        """Give the sizes of the files at any depth, by their relative paths."""
        if self.is_local:
            return disk.sizes_below(self.url)
        files = with_retries(lambda: self.fs.find(self.path, detail=True))
        start = len(self.path) + 1
        return {path[start:]: info["size"] for path, info in files.items() if path[start:] and not path.endswith("/")}

    def neighbours(self, suffix_start: str) -> list["Location"]:
        """List the hidden neighbours, as `beside` names them, whose suffix starts so."""
        start = self.beside(suffix_start).name
        names = [name for name in self.parent.names() if name.startswith(start)]
        # A name with a further dot belongs to another output, whose name starts with this one's.
        return [self.parent / name for name in names if "." not in name.removeprefix(start)]

    # Reading

    def open(self, mode: str = "rb", **options: Any) -> Any:
        """Open the file with fsspec, whose class of stream depends on the mode and on the file system."""
        return with_retries(lambda: self.fs.open(self.path, mode, **options))

    def read(self, most: int | None = None) -> bytes:
        """Read the whole file, or its first `most` bytes."""
        start = None if most is None else 0
        content = read_with_retries(lambda: self.fs.cat_file(self.path, start=start, end=most), self.name)
        return content[:most]  # A server may ignore the range.

    def read_end(self, length: int) -> bytes:
        """Read the last `length` bytes."""
        start = max(self.size() - length, 0)
        return read_with_retries(lambda: self.fs.cat_file(self.path, start=start), self.name)

    def read_json(self) -> Document | None:
        """Read a JSON object, or give None if there is none."""
        try:
            value = json.loads(self.read())
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None

    def zarr_store(self, *, read_only: bool = False) -> "Store":
        import zarr.storage  # It takes half a second, which a fit in memory need not wait for.

        if self.is_local:
            return zarr.storage.LocalStore(self.url, read_only=read_only)
        is_asynchronous = not (self.is_in_archive or self.is_cached) and self.fs.async_impl
        if read_only and not is_asynchronous:
            return zarr.storage.MemoryStore(_Contents(self), read_only=True)  # type: ignore[arg-type]
        return zarr.storage.FsspecStore.from_url(self.url, {"use_listings_cache": False}, read_only=read_only)

    # Writing

    def make_folder(self) -> None:
        """Make the folder on a disk. A private one is closed to others, even if it was there already."""
        if not self.is_local:  # Object storage has no folders.
            return
        folder = Path(self.url)
        disk.make_folder(folder, is_private=self.is_private, is_synced=True)
        if self.is_private:
            inherits_group = folder.stat().st_mode & stat.S_ISGID
            disk.set_mode(folder, inherits_group | disk.PRIVATE_FOLDER)

    def write(self, content: bytes | memoryview, *, sync: Sync = Sync.ALL, like: "Location | None" = None) -> None:
        """Replace the file in one step, as `drafting` does."""
        if not self.is_local:
            with_retries(lambda: self.fs.pipe_file(self.path, bytes(content)))
            return
        with self.drafting(sync=sync, like=like) as draft:
            draft.write_bytes(content)

    @contextmanager
    def drafting(self, *, sync: Sync = Sync.ALL, like: "Location | None" = None) -> Iterator[Path]:
        """Give a private path on disk to write to, whose content then replaces this file in one step.

        The file gets the permissions of `like`, which by default is the file that it replaces.
        """
        if not self.is_local:
            with tempfile.TemporaryDirectory() as folder:
                draft = Path(folder, "draft")
                draft.touch(disk.PRIVATE_FILE)
                yield draft
                with_retries(lambda: self.fs.put_file(str(draft), self.path))
            return

        file = Path(self.url)
        disk.make_folder(file.parent, is_private=self.is_private, is_synced=sync is Sync.ALL)
        example = Path((like or self).url)
        with disk.drafted(file, example, is_private=self.is_private, is_synced=sync is not Sync.NOTHING) as draft:
            yield draft
        if sync is Sync.ALL:
            disk.sync_folder(file.parent)

    def sync_folders(self, paths: Iterable[str]) -> None:
        """Make the names of some files outlast a power cut. Their paths are relative to this folder."""
        if self.is_local:
            folders = {parent for path in paths for parent in Path(path).parents}
            in_parallel(disk.sync_folder, [Path(self.url, folder) for folder in folders])

    def remove(self, but: str | tuple[str, ...] = ()) -> None:
        """Delete a file or a whole folder, if there is one. In a remote folder, paths that start with `but` stay."""

        def remove_object(path: str) -> None:
            with_retries(lambda: self.fs.rm_file((self / path).path))

        if not self.is_local:
            # fsspec's recursive `rm` would take brackets and stars in a name for a pattern.
            in_parallel(remove_object, self.paths_below(but))
        elif os.path.isdir(self.url):
            # A killed client's tasks may still be adding files. What stays goes at the next run.
            shutil.rmtree(self.url, ignore_errors=True)
        elif os.path.lexists(self.url):
            os.remove(self.url)


class _Contents(Mapping):
    """A folder's files, read one at a time. Zarr's own wrapper would share one connection or archive among threads."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder

    def __reduce__(self) -> tuple[type["_Contents"], tuple[Location]]:
        return _Contents, (self._folder,)

    @cached_property
    def _files(self) -> fsspec.FSMap:
        return self._folder.fs.get_mapper(self._folder.path)

    def __getitem__(self, key: str) -> "Buffer":
        import zarr.buffer.cpu

        return zarr.buffer.cpu.Buffer.from_bytes(read_with_retries(lambda: self._files[key], key))

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
