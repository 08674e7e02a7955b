"""Writing results to Zarr, so that a reader sees nothing, the old result or the whole new one."""

import json
import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import xarray as xr

from bigmix.errors import BigmixError
from bigmix.storage.location import Location, PathLike
from bigmix.storage.lock import Confirm, locked
from bigmix.storage.results.chunk_tasks import Progress, Summary, write_chunks
from bigmix.storage.results.encoding import json_safe
from bigmix.storage.results.ledger import PRIVATE, Ledger, is_being_written
from bigmix.storage.results.plan import ROOT, WritePlan, plan_write
from bigmix.version import VERSION

FORMAT_VERSION = 1
_OTHER_FORMATS = (".parquet", ".csv", ".nc")


def result_root(location: Location) -> dict[str, Any] | None:
    """The root document of the bigmix result there, if there is one."""
    root = (location / ROOT).read_json()
    if root is None or root.get("attributes", {}).get("bigmix_format") != "result":
        return None
    if (version := root["attributes"].get("bigmix_format_version")) != FORMAT_VERSION:
        raise BigmixError(
            f"{location} has result format version {version}, which bigmix {VERSION} cannot change. Upgrade."
        )
    if not root.get("consolidated_metadata"):  # Zarr drops it when the attributes are edited without it.
        arrays = {name: (location / name / ROOT).read_json() for name in location.names() if name != PRIVATE}
        documents = {name: document for name, document in arrays.items() if document}
        root["consolidated_metadata"] = {"kind": "inline", "must_understand": False, "metadata": documents}
    return root


def summary_of(attributes: dict[str, Any]) -> Summary:
    stored = json.loads(attributes.get("bigmix_summary", "{}"))
    return {key: float(value) if isinstance(value, str) else value for key, value in stored.items()}


def require_replaceable(
    target: Location, fingerprint: str | None, overwrite: bool, refusal: Callable[[dict[str, Any]], str] | None = None
) -> dict[str, Any] | None:
    """Refuse a path that holds anything else. Gives the root of a result that is this one already.

    `refusal` makes the message for another result, from that result's attributes.
    """
    root = result_root(target)
    if root is None:
        if target.url.lower().endswith(_OTHER_FORMATS):
            raise BigmixError(f"Results are written as Zarr, which {target} would hide. End its name with .zarr.")
        if not (target.is_vacant() or (is_being_written(target) and not (target / ROOT).exists())):
            raise BigmixError(
                f"{target} exists and is not a bigmix result, so it is never replaced. Choose another path."
            )
    elif fingerprint is not None and root["attributes"].get("bigmix_fingerprint") == fingerprint:
        return root
    elif not overwrite:
        cause = "from another model, other options or other input" if fingerprint else "that may be of other input"
        plain = f"{target} already holds a result {cause}. Use overwrite to replace it."
        raise BigmixError(refusal(root["attributes"]) if refusal else plain)
    return None


@dataclass(frozen=True)
class Writer:
    """Writes to one target, whose lock is held."""

    target: Location
    confirm: Confirm
    progress: Progress | None = None
    approve: Callable[[Summary], None] = lambda _: None
    """Raises to keep a batch from being published."""

    def fill(self, plan: WritePlan, ledger: Ledger) -> Summary:
        """Store every chunk that is not yet there."""
        if not ledger.is_open():
            ledger.open()
        summary = write_chunks(plan, ledger, self.progress)
        self.approve(summary)
        self.confirm()
        return summary

    def commit(self, plan: WritePlan, store: Location, summary: Summary, fingerprint: str | None) -> None:
        for key, content in {**plan.chunks, **plan.documents}.items():
            (store / key).write(content)
        attributes = {
            **plan.root["attributes"],
            "bigmix_format": "result",
            "bigmix_format_version": FORMAT_VERSION,
            "bigmix_version": VERSION,
            "bigmix_fingerprint": fingerprint or "",
            "bigmix_summary": json.dumps(json_safe(summary)),
        }
        (store / ROOT).write(json.dumps({**plan.root, "attributes": attributes}).encode())

    def restore(self) -> None:
        """Put back a result that a killed run had moved aside."""
        old = self.target.beside("replaced")
        if self.target.is_local and old.exists() and not self.target.exists():
            os.rename(old.url, self.target.url)

    def tidy(self, keep: Location | None = None) -> None:
        """Remove what earlier runs left beside the target."""
        self.target.beside("replaced").remove()
        for stage in self.target.neighbours("partial-"):
            if stage != keep:
                stage.remove()

    def _empty_target(self, ledger: Ledger) -> None:
        """On object storage. Write the marker, delete the root, then the rest: the folder stays known as ours."""
        ledger.open()
        (self.target / ROOT).remove()
        self.target.remove(but=f"{PRIVATE}/writing.json")

    def _move_into_place(self, stage: Location, work: str) -> None:
        if self.target.is_local:
            if self.target.exists():
                os.rename(self.target.url, self.target.beside("replaced").url)
            os.rename(stage.url, self.target.url)
        else:
            self._empty_target(Ledger(self.target, f"copy-{work}"))
            stage.copy_to(self.target, but=(ROOT, f"{PRIVATE}/ledger/", f"{PRIVATE}/writing.json"))
            (self.target / ROOT).write((stage / ROOT).read())

    def publish(self, plan: WritePlan, overwrite: bool) -> tuple[Summary, bool]:
        """The result's summary, and whether anything had to be written."""
        fingerprint = plan.fingerprint
        if fingerprint is None:
            plan = replace(plan, fingerprint=uuid.uuid4().hex)
        stage = self.target.beside(f"partial-{plan.work}")
        self.restore()
        root = require_replaceable(self.target, fingerprint, overwrite)
        self.tidy(keep=stage)
        if root is not None:
            summary = summary_of(root["attributes"])
        else:
            # Object storage cannot rename, so there a stage is used only to spare an old result.
            in_place = not (self.target.is_local or (self.target / ROOT).exists() or stage.exists())
            ledger = Ledger(self.target if in_place else stage, plan.work)
            if in_place and not ledger.is_open():
                self._empty_target(ledger)
            try:
                summary = self.fill(plan, ledger)
            except Exception:
                if fingerprint is None:
                    self.tidy()
                raise
            self.commit(plan, ledger.store, summary, fingerprint)
            if not in_place:
                self._move_into_place(stage, plan.work)
        Ledger(self.target, plan.work).close()
        self.tidy()
        return summary, root is None


def write(results: xr.Dataset | xr.DataArray, path: PathLike, *, overwrite: bool = False) -> None:
    """Compute `results` and store them as Zarr. A reader never sees a partial result.

    If the write is cut short, the same call resumes it; if it is done, the same call does nothing.

    Parameters
    ----------
    overwrite : replace an earlier bigmix result; nothing else is ever replaced
    """
    if isinstance(results, xr.DataArray) and results.name is not None:
        results = results.to_dataset()
    if not isinstance(results, xr.Dataset):
        raise BigmixError(f"results must be a Dataset or a named DataArray, not a {type(results).__name__}.")
    target, plan = Location.of(path), plan_write(results)
    for source in plan.sources:
        target.require_apart(source)
    with locked(target) as confirm:
        Writer(target, confirm).publish(plan, overwrite)
