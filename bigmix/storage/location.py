"""A path or an fsspec URL."""

import os
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fsspec
import zarr.abc.store
import zarr.storage

from bigmix.errors import BigmixError, import_extra

PathLike = str | os.PathLike[str]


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
        return cls(text.rstrip("/") if "://" in text else str(Path(text).expanduser().resolve()))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url}/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def fs(self) -> Any:
        if self.is_local:
            return fsspec.filesystem("file", auto_mkdir=True)
        protocol = self.url.partition("://")[0]
        if protocol == "s3":
            import_extra("s3fs", "s3", "Using S3")
        try:
            return fsspec.filesystem(protocol, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise BigmixError(f"Cannot use {protocol}:// URLs: {error}") from None

    def beside(self, suffix: str) -> "Location":
        """A hidden neighbour."""
        parent, _, name = self.url.rpartition("/")
        return Location(f"{parent}/.{name}.{suffix}")

    def overlaps(self, other: "Location") -> bool:
        """Whether one is, or lies inside, the other."""
        return f"{self.url}/".startswith(f"{other.url}/") or other.url.startswith(f"{self.url}/")

    def exists(self) -> bool:
        return self.fs.exists(self.url)

    def read(self) -> bytes:
        return self.fs.cat_file(self.url)

    def write(self, content: bytes) -> None:
        """Replace the file in one step."""
        if not self.is_local:
            self.fs.pipe_file(self.url, content)
            return
        draft = Path(self.beside(uuid.uuid4().hex).url)
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.url)
        finally:
            draft.unlink(missing_ok=True)

    def remove(self) -> None:
        """Delete a file or a whole folder, if there is one."""
        if not self.exists():
            return
        if self.is_local:
            # Path by path: `rm` would take brackets and stars in a name for a pattern.
            shutil.rmtree(self.url) if os.path.isdir(self.url) else os.remove(self.url)
        else:
            for path in self.fs.find(self.url):
                self.fs.rm_file(path)

    def zarr_store(self, *, read_only: bool = False) -> zarr.abc.store.Store:
        if self.is_local:
            return zarr.storage.LocalStore(self.url, read_only=read_only)
        self.fs  # noqa: B018  Names a missing extra.
        return zarr.storage.FsspecStore.from_url(self.url, {"use_listings_cache": False}, read_only=read_only)
