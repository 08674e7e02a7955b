"""The files that some work reads, as they were when it began, so that a change is noticed before the commit."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import zarr
from fsspec import AbstractFileSystem
from zarr.storage import FsspecStore, LocalStore

from bigmix.errors import InputChangedError
from bigmix.faults import is_transient, with_retries
from bigmix.storage.growth import Growth
from bigmix.storage.location import Location, in_parallel

T = TypeVar("T")

# The first of these that a file system gives tells one version of a file from another.
_VERSIONS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created", "CRC", "modify")
_FRESH_SECONDS = 10
_MOST_GROWING_ARRAYS = 16
_SMALL_EDGE_BYTES = 2**25


def _files_below(fs: AbstractFileSystem, path: str) -> dict[str, Any]:
    """With those in linked folders. There are none if the server gives no listing."""
    fs.invalidate_cache()
    files = with_retries(lambda: fs.find(path, detail=True))
    seen = {os.path.realpath(path)}
    links = [name for name, info in files.items() if info.get("islink")]
    while links:
        folder = os.path.realpath(links.pop(0))
        if os.path.isdir(folder) and folder not in seen:
            seen.add(folder)
            inner = fs.find(folder, detail=True)
            files |= inner
            links += [name for name, info in inner.items() if info.get("islink")]
    return files


class Stamp(NamedTuple):
    size: int | None
    version: object

    @classmethod
    def of(cls, info: dict[str, Any]) -> Self:
        return cls(info.get("size"), next((info[key] for key in _VERSIONS if key in info), None))


Listing = dict[str, Stamp]


class Source(NamedTuple):
    """A file, or a folder with all below it."""

    fs: AbstractFileSystem
    path: str

    @classmethod
    def of_node(cls, store: LocalStore | FsspecStore, path: str) -> Self:
        if isinstance(store, LocalStore):
            return cls(Location.of(store.root).fs, str((store.root / path).resolve()))
        return cls(Location.synchronous(store.fs), f"{store.path}/{path}".rstrip("/"))

    @property
    def location(self) -> Location:
        return Location.of(self.fs.unstrip_protocol(self.path))

    def listing(self) -> Listing:
        """Empty if the server will not tell."""
        try:
            if "http" not in self.fs.protocol:
                return {name: Stamp.of(info) for name, info in _files_below(self.fs, self.path).items()}
            # A web server has no listing: fsspec would fetch the whole file, and search it for links.
            info = with_retries(lambda: self.fs.info(self.path))
            return {} if info.get("mimetype") == "text/html" else {self.path: Stamp.of(info)}
        except OSError as error:
            if is_transient(error):
                raise
            return {}


def _for_each(action: Callable[[Source], T], sources: Sequence[Source]) -> list[T]:
    """Other file systems than the asynchronous ones may have one connection for all threads, as FTP's has."""
    are_asynchronous = all(source.fs.async_impl for source in sources)
    return in_parallel(action, sources) if are_asynchronous else [action(source) for source in sources]


@dataclass
class Snapshot:
    listings: dict[Source, Listing] = field(default_factory=dict)
    growths: dict[Source, Growth] = field(default_factory=dict)
    """Of the sources that are Zarr arrays."""
    identities: dict[str, object] = field(default_factory=dict)
    """What the fingerprint has found out about Dask arrays, by their names."""
    taken_at: float = field(default_factory=time.monotonic)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Snapshot, ()  # Workers have no use for it.

    @property
    def locations(self) -> list[Location]:
        return [source.location for source in self.listings]

    def add(self, source: Source, array: zarr.Array | None = None) -> Listing:
        if source not in self.listings:
            self.listings[source] = source.listing()
            if array is not None:
                self.growths[source] = Growth(array)
        return self.listings[source]

    def add_all(self, sources: Sequence[Source]) -> None:
        self.listings = dict(zip(sources, _for_each(Source.listing, sources), strict=True)) | self.listings

    def take_over(self, earlier: Self) -> None:
        """Where both have seen a source, the first to be taken over counts."""
        self.listings = earlier.listings | self.listings
        self.growths = earlier.growths | self.growths
        self.identities = earlier.identities | self.identities
        self.taken_at = min(self.taken_at, earlier.taken_at)

    def _allow_growth(self) -> None:
        """Before the reads begin. It costs at most a fiftieth of them, or one small read."""
        n_arrays = len(self.growths)
        small = _SMALL_EDGE_BYTES // n_arrays if 0 < n_arrays <= _MOST_GROWING_ARRAYS else 0
        for source, growth in self.growths.items():
            growth.remember_edges(max(small, growth.n_bytes // 50), partial(self._is_as_listed, source))

    def _is_as_listed(self, source: Source, key: str) -> bool:
        listing = self.listings[source]
        file = f"{source.path}/{key}"
        return file in listing and Stamp.of(source.fs.info(file)) == listing[file]

    def _has_changed(self, source: Source) -> bool:
        before = self.listings[source]
        if not before:
            return False
        now = source.listing()
        changed = {name for name, stamp in before.items() if now.get(name) != stamp}
        if source not in self.growths:
            return bool(changed)  # A file that has come since is not read.
        changed |= now.keys() - before.keys()
        keys = [name.removeprefix(f"{source.path}/") for name in changed]
        return bool(keys) and not self.growths[source].explains(keys)

    def require_unchanged(self) -> None:
        sources = list(self.listings)
        for source, has_changed in zip(sources, _for_each(self._has_changed, sources), strict=True):
            if has_changed:
                raise InputChangedError(
                    f"The input {source.location} changed after this run had opened it, so nothing was published. "
                    "When it is at rest, open it again and rerun."
                )

    @contextmanager
    def watching(self, discard: Callable[[], None]) -> Iterator[None]:
        """Around the reads. If the input changes meanwhile, `discard` removes what was made of it."""
        try:
            if time.monotonic() - self.taken_at > _FRESH_SECONDS:
                self.require_unchanged()  # Only to refuse before the work, and not after it.
            self._allow_growth()
            try:
                yield
            except Exception as error:
                if not is_transient(error):
                    self.require_unchanged()  # A file that is cut short under a reader raises almost anything.
                raise
            self.require_unchanged()
        except InputChangedError:
            discard()
            raise
