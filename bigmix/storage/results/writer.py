"""Writing results, so that a reader sees nothing, the old result or the whole new one."""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import xarray as xr

from bigmix.data.tables import as_results
from bigmix.errors import BigmixError, BusyError
from bigmix.schema import EXACT_COLUMNS
from bigmix.storage.inputs.opening import open_input
from bigmix.storage.location import Location, PathLike
from bigmix.storage.lock import Confirm, locked
from bigmix.storage.results.chunk_tasks import Progress, Summary, added, write_chunks
from bigmix.storage.results.encoding import json_safe
from bigmix.storage.results.format import BATCH_STAGE, STAGE, Format, Root, require_extensible
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.plan import Content, WritePlan
from bigmix.storage.results.target import Target
from bigmix.version import VERSION

_ASIDE = "replaced"


class Publication(NamedTuple):
    summary: Summary
    """Of the whole result."""
    was_written: bool
    """False if it was all there already."""
    batch: Summary | None = None
    """The summary of what extended an earlier result."""


def summary_of(attributes: dict[str, Any]) -> Summary:
    stored = json.loads(attributes.get("bigmix_summary", "{}"))
    return {key: float(value) if isinstance(value, str) else value for key, value in stored.items()}


def _root_of(kind: Format, plan: WritePlan, summary: Summary, fingerprint: str | None) -> Root:
    attributes = {
        **plan.root["attributes"],
        "bigmix_format": "result",
        "bigmix_format_version": kind.version,
        "bigmix_version": VERSION,
        "bigmix_fingerprint": fingerprint or "",
        "bigmix_summary": json.dumps(json_safe(summary)),
    }
    return {**plan.root, "attributes": attributes}


def _checksum(file: Location) -> bytes:
    with file.open() as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def _identified(plan: WritePlan) -> WritePlan:
    """Work whose source cannot be told is never taken for the same."""
    return plan if plan.fingerprint else replace(plan, fingerprint=uuid.uuid4().hex)


@contextmanager
def undone_if_refused(discard: Callable[[], None]) -> Iterator[None]:
    """A rerun would be refused again, so there is nothing to keep for it. But a busy output is another run's."""
    try:
        yield
    except BigmixError as error:
        if not isinstance(error, BusyError):
            discard()
        raise


@dataclass(frozen=True)
class Writer:
    """Writes to one target, whose lock is held."""

    target: Target
    confirm: Confirm
    progress: Progress | None = None
    approve: Callable[[Summary], None] = lambda _: None
    """Raises to keep a batch from being published."""

    def _fill(self, plan: WritePlan, ledger: Ledger, discard: Callable[[], None]) -> Summary:
        """Store every chunk that is not yet there, and check all that must hold before a commit."""
        if not ledger.is_open():
            ledger.open()
        with plan.sources.watching(discard):
            summary = write_chunks(plan, ledger, self.progress)
        self.approve(summary)
        self.confirm()
        return summary

    def restore(self) -> None:
        """Put back a result that a killed run had moved aside."""
        place = self.target.location
        if place.is_local and place.beside(_ASIDE).exists() and not place.exists():
            place.beside(_ASIDE).rename(place)

    def _remove_neighbours(self, keep: Location | None = None) -> None:
        place = self.target.location
        place.beside(_ASIDE).remove()
        for stage in [*place.neighbours(STAGE), *place.neighbours(BATCH_STAGE)]:
            if stage != keep:
                stage.remove()

    def tidy(self) -> None:
        """Remove what this run and earlier ones have left in the result, and beside it."""
        self.target.format.tidy(self.target.location)
        self._remove_neighbours()

    def _discard_batch(self) -> None:
        self.tidy()
        require_extensible(self.target.format).remove_uncommitted(self.target.location)

    def _move_into_place(self, finished: Location, work: str) -> bool:
        """Whether it was needed. A file that keeps no fingerprint shows only now if it is this result."""
        place = self.target.location
        if not (self.target.format.keeps_attributes or self.target.overwrite) and self.target.root():
            if _checksum(finished) != _checksum(place):
                self.tidy()
                raise BigmixError(self.target.refusal())
            return False
        if not place.is_local:
            if finished != place:
                self.target.format.upload(finished, place, work)
        elif finished.is_folder():
            finished.move_folder(place, place.beside(_ASIDE))
        else:
            replaced = place.beside(_ASIDE) if place.is_folder() else place
            if replaced != place:
                place.rename(replaced)
            finished.move_file(place, like=replaced)
        return True

    def publish(self, plan: WritePlan) -> Publication:
        kind = self.target.format
        place = self.target.location
        fingerprint = plan.fingerprint
        plan = _identified(plan)
        self.restore()
        root = self.target.require_replaceable(fingerprint)
        if root is not None:
            plan.sources.require_unchanged()
            self.tidy()
            return Publication(summary_of(root["attributes"]), was_written=False)

        self._remove_neighbours(keep=place.beside(f"{STAGE}{plan.work}"))
        ledger = kind.stage(place, plan.work)
        try:
            with undone_if_refused(ledger.discard_store):
                summary = self._fill(plan, ledger, ledger.discard_store)
        except Exception:
            if fingerprint is None:  # No rerun could go on from it.
                self._remove_neighbours()
            raise
        root = _root_of(kind, plan, summary, fingerprint)
        root["attributes"][EXACT_COLUMNS] = 1
        with undone_if_refused(ledger.discard_store):
            finished = kind.finish(plan, ledger, root)
        was_written = self._move_into_place(finished, plan.work)
        self.tidy()
        return Publication(summary, was_written)

    def extend(self, plan: WritePlan) -> Publication:
        """Carry out a format's `plan_extension`."""
        kind = require_extensible(self.target.format)
        plan = _identified(plan)
        ledger = kind.stage_extension(self.target.location, plan.work)
        self._remove_neighbours(keep=ledger.store)
        with undone_if_refused(self._discard_batch):
            of_batch = self._fill(plan, ledger, self.tidy)
        summary = added([summary_of(plan.root["attributes"]), of_batch])
        kind.commit_extension(plan, ledger, _root_of(kind, plan, summary, None), self.target.location)
        return Publication(summary, was_written=True, batch=of_batch)


def open_result(path: PathLike | Location, **reading: Any) -> xr.Dataset:
    """A table of ours with its attributes and its variables as they were, or anything else as an input."""
    target = Target.to_read(path)
    root = target.format.root(target.location)
    if root is not None and not target.location.is_on_web:
        with suppress(PermissionError):  # A reader may have the right to get objects, and none to list them.
            target.require_whole(root)
    if root is not None and target.format.is_table and not any(reading.values()):
        return target.format.open(target.location)
    return open_input(path, **reading)


def require_apart(target: Target, plan: WritePlan) -> None:
    for source in plan.sources.locations:
        target.location.require_apart(source)


def write(results: xr.Dataset | xr.DataArray, path: PathLike, *, overwrite: bool = False) -> None:
    """Compute `results` and store them. A reader never sees a partial result.

    If the write is cut short, the same call resumes it; if it is done, the same call changes nothing.

    Parameters
    ----------
    path : its suffix chooses. `.parquet` and `.csv` hold the columns of `to_table`, after those of its index; `.nc` is
        NetCDF; that of another known format is refused; anything else is Zarr
    overwrite : replace an earlier bigmix result; nothing else is ever replaced
    """
    target = Target.of(path, overwrite)
    plan = target.format.plan(Content(as_results(results)))
    require_apart(target, plan)
    with locked(target.location) as confirm:
        Writer(target, confirm).publish(plan)
