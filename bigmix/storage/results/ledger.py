"""What a write has finished, kept beside its chunks."""

import json
import uuid
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dask.task_spec import DataNode, Task

from bigmix.chunked.graphs import Graph
from bigmix.chunked.scratch import Arrays, Scratch, load_arrays, save_arrays
from bigmix.errors import BusyError
from bigmix.faults import with_retries
from bigmix.kernels.memory import Array
from bigmix.storage.location import Location, in_parallel

PRIVATE = "_bigmix"
"""The group of a result that holds what is not for readers."""
FORMAT_VERSION = 1
_MARKER = "writing.json"


@dataclass(frozen=True)
class _InLedger:
    folder: Location
    name: str

    @classmethod
    def save(cls, folder: Location, arrays: Arrays) -> "_InLedger":
        saved = cls(folder, f"{uuid.uuid4().hex}.arrays")
        saved._use("wb", lambda file: save_arrays(file, arrays))
        return saved

    def _use(self, mode: str, action: Callable[[Any], Any]) -> Any:
        def attempt() -> Any:
            with (self.folder / self.name).open(mode) as file:
                return action(file)

        return with_retries(attempt)

    def load(self) -> dict[str, Array]:
        return self._use("rb", load_arrays)


def _listed(file: Location, entries: Mapping[str, _InLedger]) -> Mapping[str, _InLedger]:
    """The list comes after the files, so it shows that they are whole."""
    content = json.dumps({key: saved.name for key, saved in entries.items()}).encode()
    file.write(content, durable=False)
    return entries


def _from_list(file: Location) -> dict[str, _InLedger]:
    return {key: _InLedger(file.parent, name) for key, name in json.loads(file.read()).items()}


def is_being_written(store: Location) -> bool:
    return (store / PRIVATE / _MARKER).exists()


@dataclass(frozen=True)
class Ledger:
    store: Location
    work: str
    """Names the values being written, and their chunks."""

    @property
    def folder(self) -> Location:
        return self.store / PRIVATE / "ledger" / self.work

    def is_open(self) -> bool:
        return ((self.store / PRIVATE / _MARKER).read_json() or {}).get("work") == self.work

    def open(self) -> None:
        """Claim the store for this work, with nothing finished."""
        (self.store / PRIVATE / "ledger").remove()
        marker = {"bigmix_format": "ledger", "bigmix_format_version": FORMAT_VERSION, "work": self.work}
        (self.store / PRIVATE / _MARKER).write(json.dumps(marker).encode())

    def require_open(self) -> None:
        """A task can outlive its killed client, and must not write into the next run's result."""
        if not self.is_open():
            raise BusyError(f"Another run has taken over {self.store}.")

    def record(self, unit: int, summary: dict[str, float]) -> None:
        (self.folder / f"{unit}.json").write(json.dumps(summary).encode(), durable=False)

    def finished(self) -> dict[int, dict[str, float]]:
        units = [int(name.removesuffix(".json")) for name in self.folder.names() if name.endswith(".json")]
        summaries = in_parallel(lambda unit: (self.folder / f"{unit}.json").read_json(), units)
        return {unit: summary for unit, summary in zip(units, summaries, strict=True) if summary is not None}

    def hold_scratch(self, graph: Graph, key: Hashable, number: int) -> None:
        """Have the graph save in the ledger what a rerun needs, and skip the tasks that have done so."""
        scratch: Scratch = graph[key].value
        folder = self.folder / f"scratch-{number}-{scratch.plan}"
        graph[key] = DataNode(key, replace(scratch, durable=partial(_InLedger.save, folder)))
        stored = set(folder.names())
        for i, task in enumerate(scratch.resumable):
            file = folder / f"{i}.json"
            if task in graph:
                graph[task] = (
                    Task(task, _from_list, file) if f"{i}.json" in stored else Task(task, _listed, file, graph[task])
                )

    def close(self) -> None:
        (self.store / PRIVATE / "ledger").remove()
        (self.store / PRIVATE / _MARKER).remove()
