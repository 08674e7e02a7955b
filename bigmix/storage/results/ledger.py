"""What a write has finished, kept beside its chunks."""

import json
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from dask.task_spec import Task

from bigmix.chunked.hmm.message_graph import Message
from bigmix.chunked.reading import Graph
from bigmix.errors import BusyError
from bigmix.faults import with_retries
from bigmix.storage import records
from bigmix.storage.location import Location, in_parallel

PRIVATE = "_bigmix"
"""The group of a result that holds what is not for readers."""
FORMAT_VERSION = 1
_MARKER = "writing.json"


def _load_message(file: Location) -> Any:
    stored = records.loads(with_retries(file.read))
    return Message(slice(None), stored["pasts"], stored["futures"])


def _save_message(file: Location, message: Message) -> Message:
    with_retries(lambda: file.write(records.dumps({"pasts": message.pasts, "futures": message.futures}), durable=False))
    return message


def is_being_written(store: Location) -> bool:
    return (store / PRIVATE / _MARKER).exists()


@dataclass(frozen=True)
class Ledger:
    store: Location
    work: str
    """Names the values being written, and their chunks."""

    @property
    def _entries(self) -> Location:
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
        (self._entries / f"{unit}.json").write(json.dumps(summary).encode(), durable=False)

    def finished(self) -> dict[int, dict[str, float]]:
        units = [int(name.removesuffix(".json")) for name in self._entries.names() if name.endswith(".json")]
        summaries = in_parallel(lambda unit: (self._entries / f"{unit}.json").read_json(), units)
        return {unit: summary for unit, summary in zip(units, summaries, strict=True) if summary is not None}

    def keep_messages(self, graph: Graph, keys: Iterable[Hashable]) -> None:
        """Have the graph load the messages that are stored, and store the others."""
        stored = set(self._entries.names())
        for number, key in enumerate(keys):
            file = self._entries / f"message-{number}.npz"
            if f"message-{number}.npz" in stored:
                graph[key] = Task(key, _load_message, file)
            elif key in graph:
                graph[key] = Task(key, _save_message, file, graph[key])

    def close(self) -> None:
        (self.store / PRIVATE / "ledger").remove()
        (self.store / PRIVATE / _MARKER).remove()
