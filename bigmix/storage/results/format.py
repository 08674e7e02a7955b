"""What the writer needs of a format."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import NamedTuple

import xarray as xr

from bigmix.data.tabular.text import Kind
from bigmix.errors import BigmixError
from bigmix.storage import moves
from bigmix.storage.inputs.opening import open_input
from bigmix.storage.location import Document, Location
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.plan import Content, WritePlan

# A stage is a hidden neighbour of the result. Its suffix is one of these, and then the digest of the work.
STAGE = "partial-"
BATCH_STAGE = "batch-"

Root = Document
"""The document that describes a stored result. It has `attributes`."""


class Outline(NamedTuple):
    """What the root alone tells of a result."""

    sizes: dict[Hashable, int]
    variables: list[Hashable]
    coordinates: list[Hashable]


class Damage(NamedTuple):
    """How a result differs from the files that it was committed with."""

    cause: str
    """Words that follow "it", as in "lacks 2 chunks"."""
    has_foreign_files: bool = False


def new_stage(target: Location, prefix: str, work: str) -> Ledger:
    """Make a stage. Its folder is private, so what is made in it can have the permissions that it will keep."""
    folder = target.beside(f"{prefix}{work}")
    folder.private().make_folder()
    return Ledger(folder, work)


class Format(ABC):
    """A way to store results.

    The writer calls `plan`, `stage` and, when the workers have filled the stage, `finish`. It then moves the finished
    result into place, and calls `tidy`.
    """

    name: str
    version = 1
    is_table = False
    keeps_attributes = True

    @abstractmethod
    def plan(self, content: Content) -> WritePlan:
        """Work out the write in memory, and refuse what the format cannot hold."""

    def stage(self, target: Location, work: str) -> Ledger:
        """Give the place that the workers fill."""
        return new_stage(target, STAGE, work)

    @abstractmethod
    def finish(self, plan: WritePlan, ledger: Ledger, root: Root) -> Location:
        """Make a whole result of a filled stage, and give its file or folder."""

    def upload(self, finished: Location, target: Location, work: str) -> None:
        """Put a finished result into place on object storage, which cannot rename."""
        moves.move_file(finished, target)

    def tidy(self, target: Location) -> None:
        """Remove from a committed result what a write has left in it."""
        if target.is_folder():
            Ledger(target, work="").close()  # Closing removes the ledgers of every work, so none is named.

    @abstractmethod
    def root(self, target: Location) -> Root | None:
        """Read the root of the bigmix result at `target`, if there is one."""

    def damage(self, target: Location, root: Root, *, is_quick: bool = False) -> Damage | None:
        """Check a result's files against its root. A quick check opens no more files as the result grows."""
        return None  # A single file has no parts to lose.

    def open(self, target: Location) -> xr.Dataset:
        return open_input(target)


class Extensible(Format):
    """A format whose results can grow in place."""

    @abstractmethod
    def plan_extension(self, target: Location, root: Root, content: Content, dim: Hashable, offset: int) -> WritePlan:
        """Work out the write of a batch that follows the first `offset` entries along `dim`."""

    @abstractmethod
    def stage_extension(self, target: Location, work: str) -> Ledger:
        """Give the place where the workers store the batch, out of readers' sight."""

    @abstractmethod
    def commit_extension(self, plan: WritePlan, ledger: Ledger, root: Root, target: Location) -> None:
        """Make the staged batch part of the result, in one step for a reader."""

    def remove_uncommitted(self, target: Location) -> None:
        """Remove the values of a batch that was staged inside the result."""

    @abstractmethod
    def outline(self, root: Root) -> Outline:
        """Read the sizes and the names of a result from its root."""

    @abstractmethod
    def kinds(self, target: Location, root: Root) -> dict[Hashable, Kind]:
        """Tell what kind of values each variable or column holds."""


def require_extensible(result_format: Format) -> Extensible:
    if not isinstance(result_format, Extensible):
        raise BigmixError(f"A {result_format.name} file cannot be appended to. Write to .parquet or .zarr.")
    return result_format


def misfit(name: str, stored: str, new: str, *, is_text: bool = False) -> BigmixError:
    """Word the refusal of a batch whose values do not fit the stored type.

    `stored` and `new` describe the two types. `is_text` says that the new values are text, which adds some advice.
    """
    advice = f" A text file's column is text from the first batch on with --text-columns {name}." if is_text else ""
    return BigmixError(
        f"The new values of {name!r} do not fit its stored type or units: they are {new}, and the first batch's were "
        f"{stored}. Convert them, or start again with a type that suits every batch.{advice}"
    )
