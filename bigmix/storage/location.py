"""A path or an fsspec URL. Every file that bigmix keeps is written or moved by a `Location`.

On a disk, content is synced before it gets its name, and the name before the call returns. So whatever is written
later, such as a commit, cannot outlast it in a power cut. Object storage does the same by itself.
"""

import errno
import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any

import fsspec

from bigmix.errors import BigmixError, import_extra
from bigmix.faults import with_retries
from bigmix.redaction import redacted_url
from bigmix.storage import disk

PathLike = str | os.PathLike[str]

_CACHES = ("simplecache::", "filecache::", "blockcache::")


def in_parallel(action: Callable[[Any], Any], items: Sequence[Any], n_threads: int = 32) -> list[Any]:
    """For requests to a store, which mostly wait."""
    if len(items) < 2:
        return [action(item) for item in items]
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(action, items))


class Sync(Enum):
    """How much of a write is on the disk when it returns."""

    ALL = auto()
    CONTENT = auto()
    """For one of many files. Its name lasts after `sync_folders`, or when its whole folder is moved into place."""
    NOTHING = auto()
    """For scratch whose reader checks it."""


@dataclass(frozen=True)
class Location:
    """Holds text alone, so a worker that gets one finds its own credentials."""

    url: str
    """A URL, or an absolute path with its links resolved."""
    is_private: bool = field(default=False, compare=False)
    """Whether the files and folders that are made here, and below, are for their owner alone."""

    @classmethod
    def of(cls, path: "PathLike | Location") -> "Location":
        if isinstance(path, Location):
            return path
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise BigmixError(f"Expected a path or a URL, not {path!r}.")
        text = os.fspath(path).removeprefix("file://")
        if not cls(text).is_local:
            return cls(text.rstrip("/"))
        # Unlike pathlib, this leaves a name such as ~draft.nc alone, as a shell does.
        return cls(os.path.realpath(os.path.expanduser(text)))

    def __str__(self) -> str:
        """The one place where a location becomes text for people. `url` is for libraries alone."""
        return redacted_url(self.url)

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    def __truediv__(self, name: str) -> "Location":
        inner, colons, outer = self.url.partition("::") if self._is_in_archive else (self.url, "", "")
        return Location(f"{inner}/{name}{colons}{outer}", self.is_private)

    @property
    def has_secrets(self) -> bool:
        return str(self) != self.url

    @property
    def is_on_web(self) -> bool:
        """A web server gives no listing that can be relied on."""
        return re.search(r"(^|::)https?://", self.url) is not None

    def private(self) -> "Location":
        return replace(self, is_private=True)

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def _is_in_archive(self) -> bool:
        return re.match(r"\w+://[^\[]*::", self.url) is not None

    @property
    def _is_chained(self) -> bool:
        return self._is_in_archive or self.url.startswith(_CACHES)

    @property
    def is_local(self) -> bool:
        return "://" not in self.url and not self.url.startswith(_CACHES)

    @property
    def fs(self) -> Any:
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
        """What `fs` calls it."""
        return self.url if self.is_local else fsspec.url_to_fs(self.url, use_listings_cache=False)[1]

    def files(self) -> list["Location"]:
        """All below a folder."""
        return [self / name for name in self._objects(())]

    @staticmethod
    def synchronous(fs: Any) -> Any:
        """The twin of a file system that Zarr uses asynchronously."""
        fs = getattr(fs, "sync_fs", fs)
        return type(fs)(*fs.storage_args, **{**fs.storage_options, "asynchronous": False}) if fs.async_impl else fs

    @property
    def parent(self) -> "Location":
        return Location(self.url.rpartition("/")[0] or "/")

    def names(self) -> list[str]:
        """What a folder holds, but for drafts that a kill left; nothing, if there is no folder."""
        try:
            paths = with_retries(lambda: self.fs.ls(self.path, detail=False))
        except (FileNotFoundError, NotADirectoryError):
            return []
        inner = {path.rstrip("/") for path in paths} - {self.path}  # Object storage may list a folder's own marker.
        return [path.rpartition("/")[2] for path in sorted(inner) if not path.endswith(disk.DRAFT_SUFFIX)]

    def is_vacant(self) -> bool:
        return not self.exists() or (self.is_folder() and not self.names())

    def neighbours(self, suffix: str) -> list["Location"]:
        """The hidden neighbours whose suffix starts so."""
        start = self.beside(suffix).name
        return [
            self.parent / name
            for name in self.parent.names()
            if name.startswith(start) and "." not in name[len(start) :]
        ]

    def beside(self, suffix: str) -> "Location":
        """A hidden neighbour."""
        parent, _, name = self.url.rpartition("/")
        return Location(f"{parent}/.{name}.{suffix}")

    def require_apart(self, other: "Location", role: str = "the input") -> None:
        """Of an output: neither may be, or lie inside, the other."""
        if f"{self.url}/".startswith(f"{other.url}/") or other.url.startswith(f"{self.url}/"):
            raise BigmixError(f"The output {self} would replace or change {role}. Choose another path.")

    def require_no_file_above(self) -> None:
        """Of an output, whose folders may have to be made."""
        for above in Path(self.url).parents if self.is_local else ():
            if os.path.isfile(above):
                raise BigmixError(f"Cannot write {self}: {above} is a file, and not a folder. Choose another path.")

    def exists(self) -> bool:
        return with_retries(lambda: self.fs.exists(self.path))

    def is_folder(self) -> bool:
        if self.is_on_web and self.url.startswith(_CACHES):  # A cache takes the page that lists a folder for a file.
            return Location(self.url.partition("::")[2]).is_folder()
        return with_retries(lambda: self.fs.isdir(self.path))

    def is_file(self) -> bool:
        """An ordinary one, and not a device or a pipe."""
        return with_retries(lambda: self.fs.isfile(self.path))

    def size(self) -> int:
        return with_retries(lambda: self.fs.size(self.path)) or 0

    def read(self, most: int | None = None) -> bytes:
        start = None if most is None else 0
        return with_retries(lambda: self.fs.cat_file(self.path, start=start, end=most))[:most]

    def read_end(self, length: int) -> bytes:
        start = max(self.size() - length, 0)
        return with_retries(lambda: self.fs.cat_file(self.path, start=start))

    def modified(self) -> int | None:
        """In nanoseconds, on disk."""
        return os.stat(self.url).st_mtime_ns if self.is_local else None

    def sizes(self) -> dict[str, int]:
        """Of all files below a folder, by their paths within it. Nothing, if there is no folder."""
        if self.is_local:
            return disk.sizes_below(self.url)
        files = with_retries(lambda: self.fs.find(self.path, detail=True))
        start = len(self.path) + 1
        return {path[start:]: info["size"] for path, info in files.items() if path[start:] and not path.endswith("/")}

    def open(self, mode: str = "rb", **options: Any) -> Any:
        return with_retries(lambda: self.fs.open(self.path, mode, **options))

    def require_ranges(self, error: Exception) -> None:
        """Refuse if that error is fsspec's for a server with no range requests, whose remedy is no option of ours."""
        if self.is_on_web and "range requests" in str(error):
            raise BigmixError(
                f"The server of {self} does not send parts of a file (range requests). "
                "Put simplecache:: before the URL, to download the file first."
            ) from None

    def read_json(self) -> dict[str, Any] | None:
        """The JSON object there, if there is one."""
        try:
            value = json.loads(self.read())
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None

    def make_folder(self) -> None:
        """A private one that exists is closed to others. Object storage has no folders."""
        if not self.is_local:
            return
        folder = Path(self.url)
        disk.make_folder(folder, is_private=self.is_private, is_synced=True)
        if self.is_private:
            disk.set_mode(folder, (folder.stat().st_mode & stat.S_ISGID) | disk.PRIVATE_FOLDER)

    def write(self, content: bytes | memoryview, *, sync: Sync = Sync.ALL, like: "Location | None" = None) -> None:
        """Replace the file in one step, as `drafting` does."""
        if not self.is_local:
            with_retries(lambda: self.fs.pipe_file(self.path, bytes(content)))
            return
        with self.drafting(sync=sync, like=like) as draft:
            draft.write_bytes(content)

    @contextmanager
    def drafting(self, *, sync: Sync = Sync.ALL, like: "Location | None" = None) -> Iterator[Path]:
        """A private path on disk to write to, whose content then replaces this file in one step.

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

    def sync_folders(self, files: Iterable[str]) -> None:
        """Make the names of these files, given by their paths within this folder, last."""
        if self.is_local:
            folders = {parent for file in files for parent in Path(file).parents}
            in_parallel(disk.sync_folder, [self.url / folder for folder in folders])

    def move_file(self, place: "Location", *, sync: Sync = Sync.ALL, like: "Location | None" = None) -> None:
        """As `place.write` of this file's content. On object storage, which cannot rename, it is a copy."""
        if not self.is_local:
            with_retries(lambda: place.fs.cp_file(self.path, place.path))
            return
        file = Path(self.url)
        folder = Path(place.url).parent
        disk.make_folder(folder, is_private=False, is_synced=sync is Sync.ALL)
        disk.permissions_for(Path((like or place).url), folder, is_folder=False).give_to(file)
        try:
            os.replace(file, place.url)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            with place.drafting(sync=Sync.CONTENT, like=like) as draft:  # The folder is a mount of its own.
                shutil.copyfile(file, draft)
        if sync is Sync.ALL:
            disk.sync_folder(folder)

    def move_folder(self, place: "Location", aside: "Location") -> None:
        """On disk. What was at `place` goes `aside`, and this folder takes its permissions."""
        folder = Path(self.url)
        old = Path(place.url)
        if old.is_dir():
            disk.copy_inner_permissions(old, folder)
        disk.permissions_for(old, old.parent, is_folder=True).give_to(folder)
        in_parallel(disk.sync_folder, [Path(inner) for inner, _, _ in os.walk(folder)])
        if old.exists():
            place.rename(aside)
        self.rename(place)

    def rename(self, place: "Location") -> None:
        """On disk, and to a name that is free."""
        os.replace(self.url, place.url)
        disk.sync_folder(Path(place.url).parent)

    def _objects(self, but: str | tuple[str, ...]) -> list[str]:
        """The paths below a folder, relative to it, except those that start with `but`."""
        start = len(self.path) + 1
        paths = with_retries(lambda: self.fs.find(self.path))
        return [path[start:] for path in paths if not path[start:].startswith(but)]

    def remove(self, but: str | tuple[str, ...] = ()) -> None:
        """Delete a file or a whole folder, if there is one. `but` spares objects of a remote folder."""
        # Path by path: `rm` would take brackets and stars in a name for a pattern.
        if not self.is_local:
            in_parallel(lambda name: with_retries(lambda: self.fs.rm_file((self / name).path)), self._objects(but))
        elif os.path.isdir(self.url):
            # A killed client's tasks may still be adding files. What stays goes at the next run.
            shutil.rmtree(self.url, ignore_errors=True)
        elif os.path.lexists(self.url):
            os.remove(self.url)

    def copy_to(self, other: "Location", but: tuple[str, ...]) -> None:
        """Copy a remote folder on its server."""
        in_parallel(
            lambda name: with_retries(lambda: self.fs.cp_file((self / name).path, (other / name).path)),
            self._objects(but),
        )

    def zarr_store(self, *, read_only: bool = False) -> Any:
        import zarr.storage  # Half a second, which a fit in memory need not wait for.

        if self.is_local:
            return zarr.storage.LocalStore(self.url, read_only=read_only)
        if (self._is_chained or not self.fs.async_impl) and read_only:
            return zarr.storage.MemoryStore(_Contents(self), read_only=True)  # type: ignore[arg-type]
        return zarr.storage.FsspecStore.from_url(self.url, {"use_listings_cache": False}, read_only=read_only)


class _Contents(Mapping):
    """A folder's files, read one at a time. Zarr's own wrapper would share one connection or archive among threads."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder

    def __reduce__(self) -> tuple[Any, ...]:
        return _Contents, (self._folder,)

    @cached_property
    def _files(self) -> fsspec.FSMap:
        return self._folder.fs.get_mapper(self._folder.path)

    def __getitem__(self, key: str) -> Any:
        import zarr.buffer.cpu

        return zarr.buffer.cpu.Buffer.from_bytes(self._files[key])

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)
