"""The files that some work reads, as they were when it began, so that a change is noticed before the commit."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Self, TypeVar

import zarr

from bigmix.errors import InputChangedError
from bigmix.faults import is_transient
from bigmix.storage.growth import Growth
from bigmix.storage.listing import InputPath, Listing, Stamp
from bigmix.storage.location import Location
from bigmix.storage.parallel import in_parallel

Answer = TypeVar("Answer")

_FRESH_SECONDS = 10
"""A younger snapshot is not checked again before the work starts."""

# An array may grow during the work only if its partly filled chunks are read first. The budget for that read is the
# larger of two: the array's size over `_EDGE_RATIO`, or its even share of `_SMALL_READ_BYTES`. There is no such share
# among more than `_FEW_ARRAYS` arrays.
_EDGE_RATIO = 50
_FEW_ARRAYS = 16
_SMALL_READ_BYTES = 2**25


def _ask_all(request: Callable[[InputPath], Answer], inputs: Sequence[InputPath]) -> list[Answer]:
    """Make a request for every input, in threads if all their file systems are asynchronous.

    Other file systems, such as FTP, may have one connection that threads cannot share.
    """
    if all(path.fs.async_impl for path in inputs):
        return in_parallel(request, inputs)
    return [request(path) for path in inputs]


@dataclass
class Snapshot:
    """The listings of the inputs, each as it was when the input was first seen."""

    listings: dict[InputPath, Listing] = field(default_factory=dict)
    growths: dict[InputPath, Growth] = field(default_factory=dict)
    """The first state of each input that is a Zarr array, since those may grow during the work."""
    identities: dict[str, object] = field(default_factory=dict)
    """The JSON values that stand for Dask arrays in a fingerprint, by the arrays' names."""
    taken_at: float = field(default_factory=time.monotonic)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Snapshot, ()  # Workers have no use for it.

    @property
    def locations(self) -> list[Location]:
        return [path.location for path in self.listings]

    def add(self, path: InputPath, array: zarr.Array | None = None) -> Listing:
        """List an input, unless that is done already. `array` is the Zarr array that is stored there, if any."""
        if path not in self.listings:
            self.listings[path] = path.listing()
            if array is not None:
                self.growths[path] = Growth(array)
        return self.listings[path]

    def add_all(self, inputs: Sequence[InputPath]) -> None:
        """List many inputs at once. An earlier listing stays."""
        listings = _ask_all(InputPath.listing, inputs)
        self.listings = dict(zip(inputs, listings, strict=True)) | self.listings

    def take_over(self, earlier: Self) -> None:
        """Add what an earlier snapshot knows of inputs that this one has not listed."""
        self.listings = earlier.listings | self.listings
        self.growths = earlier.growths | self.growths
        self.identities = earlier.identities | self.identities
        self.taken_at = min(self.taken_at, earlier.taken_at)

    def require_unchanged(self) -> None:
        inputs = list(self.listings)
        changed = list(compress(inputs, _ask_all(self._has_changed, inputs)))
        if changed:
            raise InputChangedError(
                f"The input {changed[0].location} changed after this run had opened it, so nothing was published. "
                "When it is at rest, open it again and rerun."
            )

    @contextmanager
    def watching(self, discard: Callable[[], None]) -> Iterator[None]:
        """Watch the inputs while they are read. If one changes, `discard` removes what was made of it."""
        try:
            if time.monotonic() - self.taken_at > _FRESH_SECONDS:
                self.require_unchanged()  # It is kinder to refuse before the work than after it.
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

    def _allow_growth(self) -> None:
        """Remember the arrays' edges before the reads begin, where that is cheap."""
        n_arrays = len(self.growths)
        small_share = 0
        if 0 < n_arrays <= _FEW_ARRAYS:
            small_share = _SMALL_READ_BYTES // n_arrays
        for path, growth in self.growths.items():
            most_bytes = max(small_share, growth.n_bytes // _EDGE_RATIO)
            growth.remember_edges(most_bytes, partial(self._is_as_listed, path))

    def _is_as_listed(self, array: InputPath, chunk_key: str) -> bool:
        listing = self.listings[array]
        file = f"{array.path}/{chunk_key}"
        return file in listing and Stamp.of(array.fs.info(file)) == listing[file]

    def _has_changed(self, path: InputPath) -> bool:
        before = self.listings[path]
        if not before:  # The server gave no listing, so there is nothing to compare.
            return False

        now = path.listing()
        changed = {name for name, stamp in before.items() if now.get(name) != stamp}
        if path not in self.growths:
            return bool(changed)  # A file that has come since is not read.

        changed |= now.keys() - before.keys()
        keys = [name.removeprefix(f"{path.path}/") for name in changed]
        return bool(keys) and not self.growths[path].explains(keys)
