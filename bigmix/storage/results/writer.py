"""Writing results, so that a reader sees nothing, the old result or the whole new one."""

import hashlib
import json
import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import xarray as xr

from bigmix.errors import BigmixError
from bigmix.labelled.tables import as_results
from bigmix.storage.inputs.opening import open_input
from bigmix.storage.location import Location, PathLike
from bigmix.storage.lock import Confirm, locked
from bigmix.storage.results.chunk_tasks import Progress, Summary, added, write_chunks
from bigmix.storage.results.csv_format import Csv
from bigmix.storage.results.encoding import json_safe
from bigmix.storage.results.format import Format, Root
from bigmix.storage.results.ledger import Ledger, is_being_written
from bigmix.storage.results.netcdf_format import NetCdf
from bigmix.storage.results.parquet_format import Parquet
from bigmix.storage.results.plan import Content, WritePlan
from bigmix.storage.results.zarr_format import Zarr
from bigmix.storage.results.zarr_plan import ROOT
from bigmix.version import VERSION

FORMAT_VERSION = 1
FORMATS: dict[str, Format] = {".parquet": Parquet(), ".csv": Csv(), ".nc": NetCdf()}


def summary_of(attributes: dict[str, Any]) -> Summary:
    stored = json.loads(attributes.get("bigmix_summary", "{}"))
    return {key: float(value) if isinstance(value, str) else value for key, value in stored.items()}


@dataclass(frozen=True)
class Target:
    location: Location
    format: Format
    overwrite: bool

    @classmethod
    def of(cls, path: PathLike | Location, overwrite: bool = False) -> "Target":
        """The suffix chooses the format. But Zarr once went under any name, and such a store stays what it is."""
        location = Location.of(path)
        name = location.url if isinstance(path, Location) else os.fspath(path).rstrip("/")
        named = FORMATS.get(os.path.splitext(name)[1].lower())
        return cls(location, named if named and (overwrite or not Zarr().root(location)) else Zarr(), overwrite)

    def root(self) -> Root | None:
        root = self.format.root(self.location)
        if root and (version := root["attributes"].get("bigmix_format_version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise BigmixError(
                f"{self.location} has result format version {version}, which bigmix {VERSION} cannot change. Upgrade."
            )
        return root

    def refusal(self, cause: str = "from another model, other options or other input") -> str:
        return f"{self.location} already holds a result {cause}. Use overwrite to replace it."

    def require_replaceable(
        self, fingerprint: str | None, refusal: Callable[[dict[str, Any]], str] | None = None
    ) -> Root | None:
        """Refuse a path that holds anything else. Gives the root of a result that is this one already.

        `refusal` makes the message for another result, from that result's attributes.
        """
        place, root = self.location, self.root()
        if root is None:
            if not (
                place.is_vacant() or Zarr().root(place) or (is_being_written(place) and not (place / ROOT).exists())
            ):
                raise BigmixError(
                    f"{place} exists and is not a bigmix result, so it is never replaced. Choose another path."
                )
        elif fingerprint is not None and root["attributes"].get("bigmix_fingerprint") == fingerprint:
            return root
        elif not self.overwrite and (self.format.keeps_attributes or fingerprint is None):
            plain = self.refusal() if fingerprint else self.refusal("that may be of other input")
            raise BigmixError(refusal(root["attributes"]) if refusal else plain)
        return None


def _root_of(plan: WritePlan, summary: Summary, fingerprint: str | None) -> Root:
    attributes = {
        **plan.root["attributes"],
        "bigmix_format": "result",
        "bigmix_format_version": FORMAT_VERSION,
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


@dataclass(frozen=True)
class Writer:
    """Writes to one target, whose lock is held."""

    target: Target
    confirm: Confirm
    progress: Progress | None = None
    approve: Callable[[Summary], None] = lambda _: None
    """Raises to keep a batch from being published."""

    def _fill(self, plan: WritePlan, ledger: Ledger) -> Summary:
        """Store every chunk that is not yet there."""
        if not ledger.is_open():
            ledger.open()
        summary = write_chunks(plan, ledger, self.progress)
        self.approve(summary)
        self.confirm()
        return summary

    def restore(self) -> None:
        """Put back a result that a killed run had moved aside."""
        place = self.target.location
        if place.is_local and place.beside("replaced").exists() and not place.exists():
            os.rename(place.beside("replaced").url, place.url)

    def tidy(self, keep: str | None = None) -> None:
        """Remove what earlier runs left, but for the stage of the work to `keep`."""
        place = self.target.location
        if keep is None and place.is_folder():
            Ledger(place, "").close()
        place.beside("replaced").remove()
        for stage in place.neighbours("partial-"):
            if stage != place.beside(f"partial-{keep}"):
                stage.remove()

    def _move_into_place(self, finished: Location, work: str) -> bool:
        """Whether it was needed. A file that keeps no fingerprint shows only now if it is this result."""
        place = self.target.location
        if not (self.target.format.keeps_attributes or self.target.overwrite) and self.target.root():
            if _checksum(finished) != _checksum(place):
                self.tidy()
                raise BigmixError(self.target.refusal())
            return False
        if place.is_local:
            if place.is_folder():
                os.rename(place.url, place.beside("replaced").url)
            os.replace(finished.url, place.url)
        elif finished != place:
            self.target.format.upload(finished, place, work)
        return True

    def publish(self, plan: WritePlan) -> tuple[Summary, bool]:
        """The result's summary, and whether anything had to be written."""
        fingerprint, plan = plan.fingerprint, _identified(plan)
        self.restore()
        root = self.target.require_replaceable(fingerprint)
        self.tidy(keep=plan.work)
        if root is not None:
            summary, was_written = summary_of(root["attributes"]), False
        else:
            ledger = self.target.format.stage(self.target.location, plan.work)
            try:
                summary = self._fill(plan, ledger)
            except Exception:
                if fingerprint is None:
                    self.tidy(keep="")
                raise
            finished = self.target.format.finish(plan, ledger, _root_of(plan, summary, fingerprint))
            was_written = self._move_into_place(finished, plan.work)
        self.tidy()
        return summary, was_written

    def extend(self, plan: WritePlan) -> tuple[Summary, Summary]:
        """Carry out a format's `plan_extension`. Gives the summaries of the whole result and of the batch."""
        plan = _identified(plan)
        of_batch = self._fill(plan, ledger := Ledger(self.target.location, plan.work))
        summary = added([summary_of(plan.root["attributes"]), of_batch])
        self.target.format.finish(plan, ledger, _root_of(plan, summary, None))
        return summary, of_batch


def open_result(path: PathLike | Location, **reading: Any) -> xr.Dataset:
    """A table of ours with its attributes and its variables as they were, or anything else as an input."""
    target = Target.of(path)
    is_table = target.format.is_table and target.format.root(target.location) and not any(reading.values())
    return target.format.open(target.location) if is_table else open_input(path, **reading)


def require_apart(target: Target, plan: WritePlan) -> None:
    for source in plan.sources:
        target.location.require_apart(source)


def write(results: xr.Dataset | xr.DataArray, path: PathLike, *, overwrite: bool = False) -> None:
    """Compute `results` and store them. A reader never sees a partial result.

    If the write is cut short, the same call resumes it; if it is done, the same call changes nothing.

    Parameters
    ----------
    path : its suffix chooses. `.parquet` and `.csv` hold the columns of `to_table`, after those of its index; `.nc` is
        NetCDF; anything else is Zarr
    overwrite : replace an earlier bigmix result; nothing else is ever replaced
    """
    content, target = Content(as_results(results)), Target.of(path, overwrite)
    require_apart(target, plan := target.format.plan(content))
    with locked(target.location) as confirm:
        Writer(target, confirm).publish(plan)
