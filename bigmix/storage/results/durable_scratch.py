"""Keeping in the ledger what an HMM saves between its sweeps, so that a rerun can skip those tasks."""

import json
import uuid
import zlib
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO
from typing import NamedTuple, Self, TypeVar

from dask.core import get_dependencies
from dask.task_spec import DataNode, Task, TaskRef

from bigmix.blocks.graphs import Graph
from bigmix.blocks.scratch import Arrays, Scratch, load_arrays, save_arrays
from bigmix.faults import with_retries
from bigmix.kernels.memory import Array
from bigmix.storage.location import Location, Sync
from bigmix.storage.parallel import in_parallel
from bigmix.storage.results.gate import Gate
from bigmix.storage.results.ledger import Ledger

Value = TypeVar("Value")


def keep_scratch_in_ledger(graph: Graph, ledger: Ledger, writes: Iterable[TaskRef]) -> None:
    """Change a graph so that it saves its scratch in the ledger, and takes over what an earlier run saved there."""
    keys = [key for key, node in graph.items() if isinstance(node, DataNode) and isinstance(node.value, Scratch)]
    for number, key in enumerate(keys):
        scratch: Scratch = graph[key].value
        _hold_sweep_for_writes(graph, scratch, writes)

        ledger.folder.make_folder()
        folder = ledger.folder / f"scratch-{number}-{scratch.plan}"
        save = partial(_SavedArrays.save, folder, ledger.gate)
        graph[key] = DataNode(key, replace(scratch, durable=save))
        _resume_tasks(graph, scratch, folder, ledger.gate)


@dataclass(frozen=True)
class _SavedArrays:
    """A file of scratch. Most are deleted before they would reach the disk, so it has a checksum and no sync."""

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


def _write_index(index: Location, gate: Gate, saved: Mapping[str, _SavedArrays]) -> Mapping[str, _SavedArrays]:
    """Record the files that a task has saved, so that a rerun can skip the task. Give `saved` back unchanged."""
    document = {key: [arrays.file.name, arrays.checksum] for key, arrays in saved.items()}
    with gate.entered():
        index.write(json.dumps(document).encode(), sync=Sync.NOTHING)
    return saved


def _read_index(index: Location) -> dict[str, _SavedArrays] | None:
    """Give the value of a task of an earlier run, or None unless the index and all its files are whole."""
    document = index.read_json()
    if document is None:
        return None
    saved = {key: _SavedArrays(index.parent / name, checksum) for key, (name, checksum) in document.items()}
    return saved if all(arrays.is_whole() for arrays in saved.values()) else None


def _resume_tasks(graph: Graph, scratch: Scratch, folder: Location, gate: Gate) -> None:
    """Replace the tasks that an earlier run has done by their values, and have the others write an index."""
    indexes = {task: folder / f"{number}.json" for number, task in enumerate(scratch.resumable) if task in graph}
    stored_names = set(folder.names())
    indexed_tasks = [task for task, index in indexes.items() if index.name in stored_names]
    values = in_parallel(_read_index, [indexes[task] for task in indexed_tasks], n_threads=4)
    earlier_values = dict(zip(indexed_tasks, values, strict=True))

    for task, index in indexes.items():
        value = earlier_values.get(task)
        if value is None:
            graph[task] = Task(task, _write_index, index, gate, graph[task])
        else:
            graph[task] = DataNode(task, value)


class _Relay(NamedTuple):
    """The task that hands a block's messages on to the next block."""

    rank: int
    """Its place in the sweep."""
    key: Hashable


def _after(value: Value, *_: object) -> Value:
    """Give a value, once the other arguments have been computed."""
    return value


def _hold_sweep_for_writes(graph: Graph, scratch: Scratch, writes: Iterable[TaskRef]) -> None:
    """Make a block's messages wait until its results are written.

    Dask favours a long chain, and would otherwise leave finished blocks in scratch until the sweep ends.
    """
    relays = {block: _Relay(rank, key) for rank, (key, block) in enumerate(scratch.resumable.items()) if block}
    if not relays:
        return
    for write in writes:
        blocks = _blocks_behind(write, graph, scratch, relays)
        if blocks:
            # Only the last of these relays may wait. The write needs the blocks that the earlier ones feed.
            latest = max(relays[block] for block in blocks)
            graph[latest.key] = Task(latest.key, _after, graph[latest.key], write)


def _blocks_behind(write: TaskRef, graph: Graph, scratch: Scratch, relays: Mapping[Hashable, _Relay]) -> set[Hashable]:
    """Find the blocks of the sweep whose results a write stores."""
    blocks = set()
    visited = set()
    pending = [write.key]
    while pending:
        key = pending.pop()
        if key in relays:
            blocks.add(key)
        elif key not in visited and key not in scratch.resumable:
            visited.add(key)
            pending.extend(get_dependencies(graph, key))
    return blocks
