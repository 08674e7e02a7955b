"""A path or an fsspec URL, and what follows from its text."""

import os
import re
from dataclasses import dataclass, field, replace
from typing import Self

from bigmix.errors import BigmixError
from bigmix.redaction import redacted_url

_CACHES = ("simplecache::", "filecache::", "blockcache::")


@dataclass(frozen=True)
class Address:
    """The name of a file or a folder. It holds text alone, so a worker that gets one finds its own credentials."""

    url: str
    """A URL, or an absolute path with its links resolved. It may hold secrets, so it is for libraries alone."""
    is_private: bool = field(default=False, compare=False)
    """Whether the files and folders that are made here, and below, are for their owner alone."""

    @classmethod
    def of(cls, path: str | os.PathLike[str] | Self) -> Self:
        """Check a path or a URL that a user gave, and put it into its standard form."""
        if isinstance(path, cls):
            return path
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise BigmixError(f"Expected a path or a URL, not {path!r}.")

        text = os.fspath(path).removeprefix("file://")
        if not cls(text).is_local:
            return cls(text.rstrip("/"))
        # Unlike pathlib, this leaves a name such as ~draft.nc alone, as a shell does.
        return cls(os.path.realpath(os.path.expanduser(text)))

    def __str__(self) -> str:
        """Give the URL without its secrets. This is the one place where an address becomes text for people."""
        return redacted_url(self.url)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __truediv__(self, name: str) -> Self:
        if self.is_in_archive:
            member, _, archive = self.url.partition("::")
            return type(self)(f"{member}/{name}::{archive}", self.is_private)
        return type(self)(f"{self.url}/{name}", self.is_private)

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.url.rpartition("/")[0] or "/")

    def beside(self, suffix: str) -> Self:
        """Name a hidden neighbour: beside `out.zarr`, the suffix `lock` gives `.out.zarr.lock`."""
        parent, _, name = self.url.rpartition("/")
        return type(self)(f"{parent}/.{name}.{suffix}")

    def private(self) -> Self:
        """Give the same address, where what is made is for its owner alone."""
        return replace(self, is_private=True)

    @property
    def has_secrets(self) -> bool:
        return str(self) != self.url

    @property
    def is_local(self) -> bool:
        return "://" not in self.url and not self.is_cached

    @property
    def is_on_web(self) -> bool:
        """Whether it is on a web server, which gives no listing that can be relied on."""
        return re.search(r"(^|::)https?://", self.url) is not None

    @property
    def is_cached(self) -> bool:
        """Whether it is read through one of fsspec's caches, as in `simplecache::https://host/file`."""
        return self.url.startswith(_CACHES)

    @property
    def is_in_archive(self) -> bool:
        """Whether it lies within another file, as in `zip://member::archive.zip`."""
        # After a bracket, the colons are those of an IPv6 address.
        return re.match(r"\w+://[^\[]*::", self.url) is not None

    def require_apart(self, other: "Address", role: str = "the input") -> None:
        """Refuse this output if it is `other`, lies inside it, or holds it."""
        is_inside = f"{self.url}/".startswith(f"{other.url}/")
        holds_other = other.url.startswith(f"{self.url}/")
        if is_inside or holds_other:
            raise BigmixError(f"The output {self} would replace or change {role}. Choose another path.")

    def raise_if_about_ranges(self, error: Exception) -> None:
        """If `error` is fsspec's about a server with no range requests, raise one with a remedy that bigmix has."""
        if self.is_on_web and "range requests" in str(error):
            raise BigmixError(
                f"The server of {self} does not send parts of a file (range requests). "
                "Put simplecache:: before the URL, to download the file first."
            ) from None
