"""The tasks that store whole chunks, with no metadata, and sum up what they store."""

from collections.abc import Callable, Mapping

from dask.task_spec import TaskRef

from bigmix.blocks.graphs import Graph, add_call, add_constant, annotations_of, compute_each, unique_name
from bigmix.errors import BigmixError
from bigmix.faults import with_retries
from bigmix.kernels.memory import Array
from bigmix.storage.results.durable_scratch import keep_scratch_in_ledger
from bigmix.storage.results.ledger import Ledger, LedgerEntry
from bigmix.storage.results.plan import EXACT, SUMMARISED, WEIGHTS, Sink, WritePlan, WriteUnit
from bigmix.storage.results.summary import Summary, added, summary_of_block

Progress = Callable[[int, int], None]
"""It is called with the number of units that are done, and the number of all units."""


def write_chunks(plan: WritePlan, ledger: Ledger, progress: Progress | None) -> Summary:
    """Compute and store what the ledger lacks. Give the summary of `log_density`, if there is one."""
    graph = _graph_of(plan)
    summaries = ledger.finished()  # By the unit's number. These units are left from an earlier run.

    name = unique_name("write")
    shared_ledger = add_constant(graph, "to", ledger)
    tasks: dict[int, TaskRef] = {}
    n_units = 0
    for stream in plan.streams:
        sink = add_constant(graph, "sink", stream.sink)
        for unit, chunks in stream.units(first_number=n_units):
            n_units += 1
            if unit.number not in summaries:
                key = (name, unit.number)
                tasks[unit.number] = add_call(graph, key, _write_unit, shared_ledger, sink, unit, *chunks)
    keep_scratch_in_ledger(graph, ledger, tasks.values())

    def report(n_done: int, n_tasks: int) -> None:
        n_done_earlier = n_units - n_tasks
        if progress:
            progress(n_done_earlier + n_done, n_units)

    try:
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


def _write_unit(ledger: Ledger, sink: Sink, unit: WriteUnit, *chunks: Array) -> Summary:
    values = dict(zip(unit.regions, chunks, strict=True))
    summary = _summary_of_unit(values)

    def store() -> None:
        ledger.require_open()
        files = sink(ledger, unit, values)
        ledger.record(unit.number, LedgerEntry(summary, files))

    with ledger.gate.entered():
        with_retries(store)
    return summary


def _summary_of_unit(values: Mapping[str, Array]) -> Summary:
    log_density = values.get(EXACT, values.get(SUMMARISED))
    if log_density is None or log_density.dtype.kind != "f":
        return {}
    return summary_of_block(log_density, values.get(WEIGHTS))
