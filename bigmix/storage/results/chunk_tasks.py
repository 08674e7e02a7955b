"""The tasks that store whole chunks, with no metadata, and sum up what they store."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from dask.task_spec import TaskRef

from bigmix.blocks.graphs import Graph, add_call, add_constant, annotations_of, compute_each, unique_name
from bigmix.errors import BigmixError
from bigmix.faults import with_retries
from bigmix.kernels.memory import Array
from bigmix.storage.location import Sync
from bigmix.storage.results.durable_scratch import keep_scratch_in_ledger
from bigmix.storage.results.ledger import Ledger, LedgerEntry
from bigmix.storage.results.plan import EXACT, SUMMARISED, WEIGHTS, EncodedFile, Sink, WritePlan, WriteUnit
from bigmix.storage.results.summary import Summary, added, summary_of_block
from bigmix.storage.results.write_behind import WriteBehind

Progress = Callable[[int, int], None]
"""It is called with the number of units that are done, and the number of all units."""


def write_chunks(plan: WritePlan, ledger: Ledger, progress: Progress | None) -> Summary:
    """Compute and store what the ledger lacks. Give the summary of `log_density`, if there is one."""
    graph = _graph_of(plan)
    summaries = ledger.finished()  # By the unit's number. These units are left from an earlier run.

    name = unique_name("write")
    shared_ledger = add_constant(graph, "to", ledger)
    write_behind = WriteBehind()
    shared_write_behind = add_constant(graph, "behind", write_behind)
    tasks: dict[int, TaskRef] = {}
    n_units = 0
    for stream in plan.streams:
        sink = add_constant(graph, "sink", stream.sink)
        for unit, chunks in stream.units(first_number=n_units):
            n_units += 1
            if unit.number not in summaries:
                key = (name, unit.number)
                arguments = (shared_ledger, shared_write_behind, sink, unit, *chunks)
                tasks[unit.number] = add_call(graph, key, _write_unit, *arguments)
    keep_scratch_in_ledger(graph, ledger, tasks.values())

    def report(n_done: int, n_tasks: int) -> None:
        n_done_earlier = n_units - n_tasks
        if progress:
            progress(n_done_earlier + n_done, n_units)

    try:
        with write_behind:
            new_summaries = compute_each(graph, list(tasks.values()), report if progress else None)
    except BigmixError:
        ledger.gate.close()  # The stage is about to be removed, and a late task would make it again.
        raise
    summaries.update(zip(tasks, new_summaries, strict=True))
    return added(summaries[number] for number in range(n_units))


def _graph_of(plan: WritePlan) -> Graph:
    """Merge the graphs of all the variables that are still to compute."""
    variables = sorted(item for stream in plan.streams for item in stream.lazy.items())
    arrays = [variable.data for _, variable in variables]
    graph = annotations_of(arrays)
    for array in arrays:
        graph.update(array.__dask_graph__())
    return graph


def _write_unit(ledger: Ledger, write_behind: WriteBehind, sink: Sink, unit: WriteUnit, *chunks: Array) -> Summary:
    values = dict(zip(unit.regions, chunks, strict=True))
    summary = _summary_of_unit(values)
    files = sink(ledger, unit, values)
    write_behind.start(partial(_store, ledger, unit, files, summary))
    return summary


def _store(ledger: Ledger, unit: WriteUnit, files: Sequence[EncodedFile], summary: Summary) -> None:
    """Write and sync a unit's files, and only then list the unit as finished."""

    def attempt() -> None:
        ledger.require_open()
        written = []
        for file, content, like in files:
            file.write(content, sync=Sync.CONTENT, like=like)
            written.append(ledger.written(file, content.nbytes))
        ledger.record(unit.number, LedgerEntry(summary, written))

    with ledger.gate.entered():
        with_retries(attempt)


def _summary_of_unit(values: Mapping[str, Array]) -> Summary:
    log_density = values.get(EXACT, values.get(SUMMARISED))
    if log_density is None or log_density.dtype.kind != "f":
        return {}
    return summary_of_block(log_density, values.get(WEIGHTS))
