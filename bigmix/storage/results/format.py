"""What the writer needs of a format."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, NamedTuple

import xarray as xr

from bigmix.data.tabular.text import Kind
from bigmix.errors import BigmixError
from bigmix.storage.inputs.opening import open_input
from bigmix.storage.location import Location
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.plan import Content, WritePlan

STAGE = "partial-"
BATCH_STAGE = "batch-"
"""The names of a result's hidden neighbours go on so."""

Root = dict[str, Any]
"""The document that describes a stored result. It has `attributes`."""


class Outline(NamedTuple):
    """What the root alone tells of a result."""

    sizes: dict[Hashable, int]
    variables: list[Hashable]
    coordinates: list[Hashable]


class Damage(NamedTuple):
    """Of a result that no longer has the parts that it was committed with."""

    cause: str
    """It follows "it", as in "lacks 2 chunks"."""
    has_foreign_files: bool = False


def new_stage(target: Location, kind: str, work: str) -> Ledger:
    """The folder is private, so what is made in it can have the permissions that it will keep."""
    folder = target.beside(f"{kind}{work}")
    folder.private().make_folder()
    return Ledger(folder, work)


class Format(ABC):
    """Workers fill a hidden stage. `finish` makes a whole result of it, which is then moved into place."""

    name: str
    version = 1
    is_table = False
    keeps_attributes = True

    @abstractmethod
    def plan(self, content: Content) -> WritePlan: ...

    @abstractmethod
    def root(self, target: Location) -> Root | None:
        """Of the bigmix result there, if there is one."""

    @abstractmethod
    def finish(self, plan: WritePlan, ledger: Ledger, root: Root) -> Location:
        """Gives the file or the folder that is the result."""

    def upload(self, finished: Location, target: Location, work: str) -> None:
        """Move it into place on object storage, which cannot rename."""
        finished.move_file(target)

    def damage(self, target: Location, root: Root, *, is_quick: bool = False) -> Damage | None:
        """A quick look does not open more files as the result grows. A single file has no parts to lose."""
        return None

    def tidy(self, target: Location) -> None:
        """Remove from a committed result what a write has left in it."""
        if target.is_folder():
            Ledger(target, "").close()

    def stage(self, target: Location, work: str) -> Ledger:
        return new_stage(target, STAGE, work)

    def open(self, target: Location) -> xr.Dataset:
        return open_input(target)


class Extensible(Format):
    """A result that can grow in place."""

    @abstractmethod
    def plan_extension(self, target: Location, root: Root, content: Content, dim: Hashable, offset: int) -> WritePlan:
        """`content` is a batch that follows the first `offset` entries along `dim`."""

    @abstractmethod
    def stage_extension(self, target: Location, work: str) -> Ledger: ...

    @abstractmethod
    def commit_extension(self, plan: WritePlan, ledger: Ledger, root: Root, target: Location) -> None: ...

    def remove_uncommitted(self, target: Location) -> None:
        """Remove the values of a batch that was staged inside the result."""

    @abstractmethod
    def outline(self, root: Root) -> Outline: ...

    @abstractmethod
    def kinds(self, target: Location, root: Root) -> dict[Hashable, Kind]:
        """Of its variables or columns."""


def require_extensible(kind: Format) -> Extensible:
    if not isinstance(kind, Extensible):
        raise BigmixError(f"A {kind.name} file cannot be appended to. Write to .parquet or .zarr.")
    return kind
