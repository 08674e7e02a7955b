"""A path or an fsspec URL."""

import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import fsspec

from bigmix.errors import BigmixError, import_extra
from bigmix.faults import with_retries
from bigmix.redaction import redacted_url

PathLike = str | os.PathLike[str]

_DRAFT = ".draft"
_CACHES = ("simplecache::", "filecache::", "blockcache::")


def in_parallel(action: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """For requests to a store, which mostly wait."""
    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(action, items))


@dataclass(frozen=True)
class Location:
    """Holds text alone, so a worker that gets one finds its own credentials."""

    url: str
    """A URL, or an absolute path with its links resolved."""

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
        return Location(f"{inner}/{name}{colons}{outer}")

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

    def glob(self) -> list["Location"]:
        found = with_retries(lambda: self.fs.glob(self.path))
        return [Location.of(self.url.replace(self.path, path, 1)) for path in found]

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
        return Location(self.url.rpartition("/")[0])

    def names(self) -> list[str]:
        """What a folder holds, but for drafts that a kill left; nothing, if there is no folder."""
        try:
            paths = with_retries(lambda: self.fs.ls(self.path, detail=False))
        except (FileNotFoundError, NotADirectoryError):
            return []
        inner = {path.rstrip("/") for path in paths} - {self.path}  # Object storage may list a folder's own marker.
        return [path.rpartition("/")[2] for path in sorted(inner) if not path.endswith(_DRAFT)]

    def is_vacant(self) -> bool:
        return not self.exists() or (self.is_folder() and not self.names())

    def neighbours(self, suffix: str) -> list["Location"]:
        """The hidden neighbours whose suffix starts so."""
        start = self.beside(suffix).url.rpartition("/")[2]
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

    def exists(self) -> bool:
        return with_retries(lambda: self.fs.exists(self.path))

    def is_folder(self) -> bool:
        return with_retries(lambda: self.fs.isdir(self.path))

    def size(self) -> int:
        return with_retries(lambda: self.fs.size(self.path)) or 0

    def read(self, most: int | None = None) -> bytes:
        return with_retries(lambda: self.fs.cat_file(self.path, start=most and 0, end=most))[:most]

    def open(self, mode: str = "rb", **options: Any) -> Any:
        return with_retries(lambda: self.fs.open(self.path, mode, **options))

    def read_json(self) -> dict[str, Any] | None:
        """The JSON object there, if there is one."""
        try:
            value = json.loads(self.read())
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None

    def write(self, content: bytes, *, durable: bool = True) -> None:
        """Replace the file in one step. A `durable` one is on the disk first."""
        if not self.is_local:
            with_retries(lambda: self.fs.pipe_file(self.path, content))
            return
        with self.drafting() as draft, draft.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())

    @contextmanager
    def drafting(self) -> Iterator[Path]:
        """A path on disk to write to, whose content then replaces this file in one step."""
        if not self.is_local:
            with tempfile.TemporaryDirectory() as folder:
                yield (draft := Path(folder, "draft"))
                with_retries(lambda: self.fs.put_file(str(draft), self.path))
            return
        draft = Path(self.beside(uuid.uuid4().hex + _DRAFT).url)
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            draft.replace(self.url)
        finally:
            draft.unlink(missing_ok=True)

    def _objects(self, but: str | tuple[str, ...]) -> list[str]:
        """The paths below a folder, relative to it, except those that start with `but`."""
        start, paths = len(self.path) + 1, with_retries(lambda: self.fs.find(self.path))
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
