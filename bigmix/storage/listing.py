"""The files below a path, each with a stamp that changes when the file does."""

import os
from collections import deque
from typing import Any, NamedTuple, Self

from fsspec import AbstractFileSystem
from zarr.storage import FsspecStore, LocalStore

from bigmix.faults import is_transient, with_retries
from bigmix.storage.location import Location

FileInfo = dict[str, Any]
"""What fsspec tells of a file. The keys depend on the file system."""

# The first of these that a file system gives tells one version of a file from another.
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "created", "CRC", "modify")


class Stamp(NamedTuple):
    """What tells one state of a file from another, with no read of its content."""

    size: int | None
    version: object
    """A tag or a time, or None if the file system gives neither."""

    @classmethod
    def of(cls, info: FileInfo) -> Self:
        versions = (info[key] for key in _VERSION_KEYS if key in info)
        return cls(info.get("size"), next(versions, None))


Listing = dict[str, Stamp]


class InputPath(NamedTuple):
    """A file that some work reads, or a folder with all below it."""

    fs: AbstractFileSystem
    path: str

    @classmethod
    def of_location(cls, location: Location) -> Self:
        return cls(location.fs, location.path)

    @classmethod
    def of_node(cls, store: LocalStore | FsspecStore, path: str) -> Self:
        """Find the folder of the array or the group at `path` in a Zarr store."""
        if isinstance(store, LocalStore):
            return cls(Location.of(store.root).fs, str((store.root / path).resolve()))
        return cls(_synchronous(store.fs), f"{store.path}/{path}".rstrip("/"))

    @property
    def location(self) -> Location:
        return Location.of(self.fs.unstrip_protocol(self.path))

    def listing(self) -> Listing:
        """Stamp the files as they are now. The listing is empty if the server will not tell."""
        try:
            files = self._file_on_web() if "http" in self.fs.protocol else self._files_below()
        except OSError as error:
            if is_transient(error):
                raise
            return {}
        return {name: Stamp.of(info) for name, info in files.items()}

    def _file_on_web(self) -> dict[str, FileInfo]:
        """Ask about the path itself. For a listing, fsspec would fetch the whole file and search it for links."""
        info = with_retries(lambda: self.fs.info(self.path))
        is_folder = info.get("mimetype") == "text/html"
        return {} if is_folder else {self.path: info}

    def _files_below(self) -> dict[str, FileInfo]:
        """List the files at any depth, and follow links to folders."""
        self.fs.invalidate_cache()
        files = with_retries(lambda: self.fs.find(self.path, detail=True))

        visited = {os.path.realpath(self.path)}
        links = deque(_links_among(files))
        while links:
            folder = os.path.realpath(links.popleft())
            if os.path.isdir(folder) and folder not in visited:
                visited.add(folder)
                linked_files = self.fs.find(folder, detail=True)
                files |= linked_files
                links.extend(_links_among(linked_files))
        return files


def _links_among(files: dict[str, FileInfo]) -> list[str]:
    return [name for name, info in files.items() if info.get("islink")]


def _synchronous(fs: AbstractFileSystem) -> AbstractFileSystem:
    """Give the blocking twin of a file system that Zarr uses asynchronously."""
    fs = getattr(fs, "sync_fs", fs)
    if not fs.async_impl:
        return fs
    options = {**fs.storage_options, "asynchronous": False}
    return type(fs)(*fs.storage_args, **options)
