"""What a write has finished, kept beside its chunks.

Nothing in a ledger is trusted, so nothing in it need be synced: a rerun checks each entry against the files that it
names, and computes again what does not match.
"""

import json
import uuid
import zlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from io import BytesIO
from typing import NamedTuple, Self

from dask.task_spec import DataNode, Task

from bigmix.blocks.graphs import Graph
from bigmix.blocks.scratch import Arrays, Scratch, load_arrays, save_arrays
from bigmix.errors import BusyError
from bigmix.faults import with_retries
from bigmix.kernels.memory import Array
from bigmix.storage.location import Location, Sync, in_parallel
from bigmix.storage.results.gate import Gate

PRIVATE = "_bigmix"
"""The group of a result that holds what is not for readers."""
FORMAT_VERSION = 2
MARKER = f"{PRIVATE}/writing.json"
LEDGERS = f"{PRIVATE}/ledger"


class Written(NamedTuple):
    """A file whose content is synced. Its name may not be, so after a power cut an older file may have it."""

    path: str
    """Within the store."""
    size: int
    modified: int | None


class Entry(NamedTuple):
    """Of a unit that is finished."""

    summary: dict[str, float]
    files: Sequence[Written]


@dataclass(frozen=True)
class _InLedger:
    """Scratch, most of which is deleted before it would reach the disk. So it has a checksum in place of a sync."""

    file: Location
    checksum: int

    @classmethod
    def save(cls, folder: Location, gate: Gate, arrays: Arrays) -> Self:
        content = BytesIO()
        save_arrays(content, arrays)
        file = folder / f"{uuid.uuid4().hex}.arrays"
        with gate.entered():
            file.write(content.getbuffer(), sync=Sync.NOTHING)
        return cls(file, zlib.crc32(content.getbuffer()))

    def is_whole(self) -> bool:
        try:
            return zlib.crc32(self.file.read()) == self.checksum
        except FileNotFoundError:
            return False

    def load(self) -> dict[str, Array]:
        def attempt() -> dict[str, Array]:
            with self.file.open() as stream:
                return load_arrays(stream)

        return with_retries(attempt)


def _listed(file: Location, gate: Gate, entries: Mapping[str, _InLedger]) -> Mapping[str, _InLedger]:
    described = {key: [saved.file.name, saved.checksum] for key, saved in entries.items()}
    with gate.entered():
        file.write(json.dumps(described).encode(), sync=Sync.NOTHING)
    return entries


def _from_list(file: Location) -> dict[str, _InLedger] | None:
    """None unless the list and all its files are whole."""
    described = file.read_json()
    if described is None:
        return None
    entries = {key: _InLedger(file.parent / name, checksum) for key, (name, checksum) in described.items()}
    return entries if all(saved.is_whole() for saved in entries.values()) else None


def is_being_written(store: Location) -> bool:
    return (store / MARKER).exists()


@dataclass(frozen=True)
class Ledger:
    store: Location
    work: str
    """Names the values being written, and their chunks."""
    gate: Gate = field(default_factory=Gate, compare=False, repr=False)
    """Tasks write only inside it."""

    @property
    def folder(self) -> Location:
        return (self.store / LEDGERS / self.work).private()

    @property
    def _marker(self) -> dict[str, object]:
        return {"bigmix_format": "ledger", "bigmix_format_version": FORMAT_VERSION, "work": self.work}

    def is_open(self) -> bool:
        return (self.store / MARKER).read_json() == self._marker

    def open(self) -> None:
        """Claim the store for this work, with nothing finished."""
        (self.store / LEDGERS).remove()
        (self.store / LEDGERS).private().make_folder()
        (self.store / MARKER).private().write(json.dumps(self._marker).encode())

    def require_open(self) -> None:
        """A task can outlive its killed client, and must not write into the next run's result."""
        if not self.is_open():
            raise BusyError(f"Another run has taken over {self.store}.")

    def written(self, file: Location, size: int) -> Written:
        return Written(file.url.removeprefix(f"{self.store.url}/"), size, file.modified())

    def record(self, unit: int, entry: Entry) -> None:
        (self.folder / f"{unit}.json").write(json.dumps(entry._asdict()).encode(), sync=Sync.NOTHING)

    def _entries(self) -> dict[int, Entry]:
        units = [int(name.removesuffix(".json")) for name in self.folder.names() if name.endswith(".json")]
        documents = in_parallel(lambda unit: (self.folder / f"{unit}.json").read_json(), units)
        return {
            unit: Entry(document["summary"], [Written(*file) for file in document["files"]])
            for unit, document in zip(units, documents, strict=True)
            if document is not None
        }

    def finished(self) -> dict[int, dict[str, float]]:
        """The summaries of the units whose files are as they were written."""
        entries = self._entries()
        sizes = self.store.sizes() if entries else {}

        def is_intact(file: Written) -> bool:
            return sizes.get(file.path) == file.size and (self.store / file.path).modified() == file.modified

        return {unit: entry.summary for unit, entry in entries.items() if all(map(is_intact, entry.files))}

    def sync_folders(self) -> None:
        """Those of every unit's files."""
        if self.store.is_local:
            self.store.sync_folders(file.path for entry in self._entries().values() for file in entry.files)

    def hold_scratch(self, graph: Graph, key: Hashable, number: int) -> None:
        """Have the graph save in the ledger what a rerun needs, and skip the tasks that have done so."""
        scratch: Scratch = graph[key].value
        self.folder.make_folder()
        folder = self.folder / f"scratch-{number}-{scratch.plan}"
        graph[key] = DataNode(key, replace(scratch, durable=partial(_InLedger.save, folder, self.gate)))
        stored = set(folder.names())
        lists = {task: folder / f"{i}.json" for i, task in enumerate(scratch.resumable) if task in graph}
        earlier = [task for task, file in lists.items() if file.name in stored]
        saved = dict(zip(earlier, in_parallel(lambda task: _from_list(lists[task]), earlier, n_threads=4), strict=True))
        for task, file in lists.items():
            entries = saved.get(task)
            graph[task] = (
                Task(task, _listed, file, self.gate, graph[task]) if entries is None else DataNode(task, entries)
            )

    def close(self) -> None:
        (self.store / LEDGERS).remove()
        (self.store / MARKER).remove()

    def discard_store(self) -> None:
        """One that holds no committed result. The marker goes last, so that what a kill leaves is known as ours."""
        self.store.remove(but=MARKER)
        self.close()
