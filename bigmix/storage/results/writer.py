"""Writing results, so that a reader sees nothing, the old result or the whole new one."""

import hashlib
import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import xarray as xr

from bigmix.data.results.table import as_results
from bigmix.errors import BigmixError, BusyError
from bigmix.schema import EXACT_COLUMNS
from bigmix.storage import moves
from bigmix.storage.inputs.opening import open_input
from bigmix.storage.location import Location, PathLike
from bigmix.storage.lock import Confirm, locked
from bigmix.storage.results.chunk_tasks import Progress, write_chunks
from bigmix.storage.results.encoding import json_safe
from bigmix.storage.results.format import BATCH_STAGE, STAGE, Format, Root, require_extensible
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.plan import Content, WritePlan
from bigmix.storage.results.summary import Summary, added, summary_of
from bigmix.storage.results.target import Target
from bigmix.version import VERSION

_ASIDE = "replaced"
"""The suffix of the hidden neighbour where an old result waits while the new one takes its name."""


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


def open_result(path: PathLike | Location, **reading: Any) -> xr.Dataset:
    """Open a result, once it is checked for damage. Anything else is opened as an input.

    A table gets back the attributes and the variables that it was written from, unless `reading` sets any option.
    """
    target = Target.to_read(path)
    root = target.format.root(target.location)
    if root is None:
        return open_input(path, **reading)

    if not target.location.is_on_web:
        with suppress(PermissionError):  # A reader may have the right to get objects, and none to list them.
            target.require_whole(root)
    if target.format.is_table and not any(reading.values()):
        return target.format.open(target.location)
    return open_input(path, **reading)


def require_apart(target: Target, plan: WritePlan) -> None:
    """Refuse to write over anything that the plan reads."""
    for source in plan.sources.locations:
        target.location.require_apart(source)


@contextmanager
def undone_if_refused(discard: Callable[[], None]) -> Iterator[None]:
    """Call `discard` if the block raises a `BigmixError`: a rerun would be refused too, so its work is of no use.

    After a `BusyError` nothing is discarded, since the files now belong to another run.
    """
    try:
        yield
    except BigmixError as error:
        if not isinstance(error, BusyError):
            discard()
        raise


class Publication(NamedTuple):
    """The outcome of a write."""

    summary: Summary
    """The totals of the whole result."""
    was_written: bool
    """False if it was all there already."""
    batch: Summary | None = None
    """The totals of the new rows, if they extended an earlier result."""


@dataclass(frozen=True)
class Writer:
    """Writes to one target, whose lock is held."""

    target: Target
    confirm: Confirm
    """Raises if the lock has been lost."""
    progress: Progress | None = None
    approve: Callable[[Summary], None] = lambda _: None
    """Raises to keep a batch from being published."""

    def publish(self, plan: WritePlan) -> Publication:
        """Write a whole result, unless it is there already."""
        self.restore()
        stored_root = self.target.require_replaceable(plan.fingerprint)
        if stored_root is not None:
            plan.sources.require_unchanged()
            self.tidy()
            return Publication(summary_of(stored_root["attributes"]), was_written=False)

        result_format = self.target.format
        place = self.target.location
        work = _work_of(plan)
        self._remove_neighbours(keep=place.beside(f"{STAGE}{work}"))
        ledger = result_format.stage(place, work)
        try:
            with undone_if_refused(ledger.discard_store):
                summary = self._fill(plan, ledger, discard=ledger.discard_store)
        except Exception:
            if plan.fingerprint is None:  # No rerun could go on from it.
                self._remove_neighbours()
            raise

        root = _new_root(result_format, plan, summary, plan.fingerprint)
        root["attributes"][EXACT_COLUMNS] = 1
        with undone_if_refused(ledger.discard_store):
            finished = result_format.finish(plan, ledger, root)

        is_new = not self._is_stored_already(finished)
        if is_new:
            self._move_into_place(finished, work)
        self.tidy()
        return Publication(summary, was_written=is_new)

    def extend(self, plan: WritePlan) -> Publication:
        """Add a batch to the stored result. The plan is from the format's `plan_extension`."""
        result_format = require_extensible(self.target.format)
        place = self.target.location
        ledger = result_format.stage_extension(place, _work_of(plan))
        self._remove_neighbours(keep=ledger.store)
        with undone_if_refused(self._discard_batch):
            batch_summary = self._fill(plan, ledger, discard=self.tidy)

        summary = added([summary_of(plan.root["attributes"]), batch_summary])
        root = _new_root(result_format, plan, summary, fingerprint=None)
        result_format.commit_extension(plan, ledger, root, place)
        return Publication(summary, was_written=True, batch=batch_summary)

    def restore(self) -> None:
        """Put back a result that a killed run had moved aside."""
        place = self.target.location
        aside = place.beside(_ASIDE)
        if place.is_local and aside.exists() and not place.exists():
            moves.rename(aside, place)

    def tidy(self) -> None:
        """Remove what this run and earlier ones have left in the result, and beside it."""
        self.target.format.tidy(self.target.location)
        self._remove_neighbours()

    def _fill(self, plan: WritePlan, ledger: Ledger, discard: Callable[[], None]) -> Summary:
        """Store every chunk that is not yet there, and check all that must hold before a commit.

        `discard` removes those chunks if the input changes meanwhile.
        """
        if not ledger.is_open():
            ledger.open()
        with plan.sources.watching(discard):
            summary = write_chunks(plan, ledger, self.progress)
        self.approve(summary)
        self.confirm()
        return summary

    def _is_stored_already(self, finished: Location) -> bool:
        """Tell whether the finished file is at the target already, and refuse to replace one that differs from it.

        This is for a format such as CSV, which stores no fingerprint that could have been compared before the work.
        """
        if self.target.format.keeps_attributes or self.target.overwrite or not self.target.root():
            return False
        if _checksum(finished) != _checksum(self.target.location):
            self.tidy()
            raise BigmixError(self.target.refusal())
        return True

    def _move_into_place(self, finished: Location, work: str) -> None:
        place = self.target.location
        aside = place.beside(_ASIDE)
        if not place.is_local:
            if finished != place:  # A first Zarr result is written in place.
                self.target.format.upload(finished, place, work)
        elif finished.is_folder():
            moves.move_folder(finished, place, aside)
        elif place.is_folder():  # A file cannot replace a folder in one step.
            moves.rename(place, aside)
            moves.move_file(finished, place, like=aside)
        else:
            moves.move_file(finished, place)

    def _remove_neighbours(self, keep: Location | None = None) -> None:
        """Remove the old result that was moved aside, and every stage but `keep`."""
        place = self.target.location
        place.beside(_ASIDE).remove()
        for stage in [*place.neighbours(STAGE), *place.neighbours(BATCH_STAGE)]:
            if stage != keep:
                stage.remove()

    def _discard_batch(self) -> None:
        self.tidy()
        require_extensible(self.target.format).remove_uncommitted(self.target.location)


def _work_of(plan: WritePlan) -> str:
    """Name the work of one write. If its source cannot be told, the name is random, so that no rerun resumes it."""
    if plan.fingerprint:
        return plan.work
    return replace(plan, fingerprint=uuid.uuid4().hex).work


def _new_root(result_format: Format, plan: WritePlan, summary: Summary, fingerprint: str | None) -> Root:
    attributes = {
        **plan.root["attributes"],
        "bigmix_format": "result",
        "bigmix_format_version": result_format.version,
        "bigmix_version": VERSION,
        "bigmix_fingerprint": fingerprint or "",
        "bigmix_summary": json.dumps(json_safe(summary)),
    }
    return {**plan.root, "attributes": attributes}


def _checksum(file: Location) -> bytes:
    with file.open() as stream:
        return hashlib.file_digest(stream, "sha256").digest()
