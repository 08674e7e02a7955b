"""What the writer needs of a format."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, NamedTuple

import xarray as xr

from bigmix.errors import BigmixError
from bigmix.faults import with_retries
from bigmix.storage.inputs.opening import open_input
from bigmix.storage.location import Location
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.plan import Content, WritePlan

Root = dict[str, Any]
"""The document that describes a stored result. It has `attributes`."""


class Outline(NamedTuple):
    """What the root alone tells of a result."""

    sizes: dict[Hashable, int]
    variables: list[Hashable]
    coordinates: list[Hashable]


class Format(ABC):
    """Workers fill a hidden stage. `finish` makes a whole result of it, which is then moved into place."""

    name: str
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
        with_retries(lambda: target.fs.cp_file(finished.path, target.path))

    def stage(self, target: Location, work: str) -> Ledger:
        return Ledger(target.beside(f"partial-{work}"), work)

    def open(self, target: Location) -> xr.Dataset:
        return open_input(target)


class Extensible(Format):
    """`finish` also commits an extension, in place."""

    @abstractmethod
    def plan_extension(self, target: Location, root: Root, content: Content, dim: Hashable, offset: int) -> WritePlan:
        """`content` is a batch that follows the first `offset` entries along `dim`."""

    @abstractmethod
    def outline(self, root: Root) -> Outline: ...


def write_files(plan: WritePlan, store: Location) -> None:
    for key, content in plan.files.items():
        (store / key).write(content)


def require_extensible(kind: Format) -> Extensible:
    if not isinstance(kind, Extensible):
        raise BigmixError(f"A {kind.name} file cannot be appended to. Write to .parquet or .zarr.")
    return kind
