"""What a write has finished, kept beside its chunks.

Nothing in a ledger is trusted, so nothing in it need be synced: a rerun checks each entry against the files that it
names, and computes again what does not match.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bigmix.errors import BusyError
from bigmix.storage.location import Document, Location, Sync
from bigmix.storage.parallel import in_parallel
from bigmix.storage.results.gate import Gate
from bigmix.storage.results.summary import Summary

PRIVATE = "_bigmix"
"""The group of a result that holds what is not for readers."""
MARKER = f"{PRIVATE}/writing.json"
"""The file that names the work which is being written to a store."""
LEDGERS = f"{PRIVATE}/ledger"
FORMAT_VERSION = 2


class WrittenFile(NamedTuple):
    """A file whose content is synced. Its name may not be, so after a power cut an older file may have it."""

    path: str
    """Relative to the store."""
    size: int
    modified: int | None


class LedgerEntry(NamedTuple):
    """What one finished task has stored."""

    summary: Summary
    files: Sequence[WrittenFile]


def is_being_written(store: Location) -> bool:
    return (store / MARKER).exists()


@dataclass(frozen=True)
class Ledger:
    """The store that a write fills, and the list of its finished tasks."""

    store: Location
    work: str
    """A digest of the values being written, and of their chunks."""
    gate: Gate = field(default_factory=Gate, compare=False, repr=False)
    """Tasks write only inside it."""

    @property
    def folder(self) -> Location:
        """The place for this work's entries and scratch."""
        return (self.store / LEDGERS / self.work).private()

    @property
    def _marker(self) -> Document:
        return {"bigmix_format": "ledger", "bigmix_format_version": FORMAT_VERSION, "work": self.work}

    def is_open(self) -> bool:
        """Tell whether the store is claimed for this work."""
        return (self.store / MARKER).read_json() == self._marker

    def open(self) -> None:
        """Claim the store for this work, with nothing finished."""
        (self.store / LEDGERS).remove()
        (self.store / LEDGERS).private().make_folder()
        (self.store / MARKER).private().write(json.dumps(self._marker).encode())

    def require_open(self) -> None:
        """Stop a task that has outlived its killed client from writing into the next run's result."""
        if not self.is_open():
            raise BusyError(f"Another run has taken over {self.store}.")

    def close(self) -> None:
        """Remove the ledgers of every work, and the claim."""
        (self.store / LEDGERS).remove()
        (self.store / MARKER).remove()

    def discard_store(self) -> None:
        """Remove a store with no committed result. The marker goes last, so what a kill leaves is known as ours."""
        self.store.remove(but=MARKER)
        self.close()

    def written(self, file: Location, size: int) -> WrittenFile:
        """Describe a file that a task has just stored."""
        return WrittenFile(file.url.removeprefix(f"{self.store.url}/"), size, file.modified())

    def record(self, unit: int, entry: LedgerEntry) -> None:
        self._entry_file(unit).write(json.dumps(entry._asdict()).encode(), sync=Sync.NOTHING)

    def finished(self) -> dict[int, Summary]:
        """Give the summaries of the units whose files are still as they were written."""
        entries = self._entries()
        if not entries:
            return {}
        sizes = self.store.sizes()

        def is_intact(file: WrittenFile) -> bool:
            return sizes.get(file.path) == file.size and (self.store / file.path).modified() == file.modified

        return {unit: entry.summary for unit, entry in entries.items() if all(map(is_intact, entry.files))}

    def sync_folders(self) -> None:
        """Make the names of every unit's files outlast a power cut."""
        if self.store.is_local:
            self.store.sync_folders(file.path for entry in self._entries().values() for file in entry.files)

    def _entry_file(self, unit: int) -> Location:
        return self.folder / f"{unit}.json"

    def _read_entry(self, unit: int) -> LedgerEntry | None:
        document = self._entry_file(unit).read_json()
        if document is None:
            return None
        return LedgerEntry(document["summary"], [WrittenFile(*file) for file in document["files"]])

    def _entries(self) -> dict[int, LedgerEntry]:
        units = [int(name.removesuffix(".json")) for name in self.folder.names() if name.endswith(".json")]
        entries = in_parallel(self._read_entry, units)
        return {unit: entry for unit, entry in zip(units, entries, strict=True) if entry is not None}
