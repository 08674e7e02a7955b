"""The tasks that store whole chunks, with no metadata, and sum up what they store."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from dask.core import get_dependencies
from dask.task_spec import DataNode, Task, TaskRef

from bigmix.blocks.graphs import Graph, add_call, add_constant, annotations_of, compute_each, unique_name
from bigmix.blocks.scratch import Scratch
from bigmix.errors import BigmixError
from bigmix.faults import with_retries
from bigmix.kernels.memory import Array
from bigmix.storage.results.ledger import Entry, Ledger
from bigmix.storage.results.plan import EXACT, SUMMARISED, WEIGHTS, Sink, Unit, WritePlan

Summary = dict[str, float]
Progress = Callable[[int, int], None]


def _summary_of(log_density: Array, weights: Array | None) -> Summary:
    log_density = log_density.astype(np.float64, copy=False)
    missing = int(np.isnan(log_density).sum())
    total = float(np.nansum(log_density) if missing else log_density.sum())
    impossible = 0 if math.isfinite(total) else int(np.isneginf(log_density).sum())
    weight = float(log_density.size - missing)
    if weights is not None:
        counts = ~np.isnan(log_density) & (weights != 0)
        if not (np.isfinite(weights[counts]) & (weights[counts] > 0)).all():
            raise BigmixError("sample_weight must be finite and not negative wherever there is an observation.")
        total = float((log_density[counts] * weights[counts]).sum())
        weight = float(weights[counts].sum())
    return {
        "log_likelihood": total,
        "total_weight": weight,
        "n_observations": log_density.size - missing,
        "n_missing": missing,
        "n_impossible": impossible,
    }


def added(summaries: Iterable[Summary]) -> Summary:
    total: Summary = {}
    for summary in summaries:
        total.update({key: total.get(key, 0) + value for key, value in summary.items()})
    return total


def _write_unit(ledger: Ledger, sink: Sink, unit: Unit, *chunks: Array) -> Summary:
    values = dict(zip(unit.regions, chunks, strict=True))
    density = values.get(EXACT, values.get(SUMMARISED))
    summary = _summary_of(density, values.get(WEIGHTS)) if density is not None and density.dtype.kind == "f" else {}

    def store() -> None:
        ledger.require_open()
        ledger.record(unit.number, Entry(summary, sink(ledger, unit, values)))

    with ledger.gate.entered():
        with_retries(store)
    return summary


def _first(value: Any, *_: Any) -> Any:
    return value


def _hold_sweeps_for_writes(graph: Graph, resumable: Mapping[Any, Any], writes: Iterable[TaskRef]) -> None:
    """Dask favours a long chain, and would leave finished blocks in scratch until the sweep ends."""
    relays = {block: (rank, message) for rank, (message, block) in enumerate(resumable.items()) if block}
    for write in writes if relays else ():
        found = []
        seen = set()
        pending = [write.key]
        while pending:
            if (key := pending.pop()) in relays:
                found.append(relays[key])
            elif key not in seen and key not in resumable:
                seen.add(key)
                pending.extend(get_dependencies(graph, key))
        if found:
            message = max(found)[1]  # Of the latest block, so that no write waits for itself.
            graph[message] = Task(message, _first, graph[message], write)


def write_chunks(plan: WritePlan, ledger: Ledger, progress: Progress | None) -> Summary:
    """Compute and store what the ledger lacks. Returns the summary of `log_density`, if there is one."""
    variables = sorted((name, each) for part in plan.parts for name, each in part.lazy.items())
    graph = annotations_of(variable.data for _, variable in variables)
    summaries = ledger.finished()
    for _, variable in variables:
        graph.update(variable.data.__dask_graph__())
    name = unique_name("write")
    to = add_constant(graph, "to", ledger)
    tasks = {}
    n_units = 0
    for part in plan.parts:
        sink = add_constant(graph, "sink", part.sink)
        for unit, chunks in part.units(n_units):
            n_units += 1
            if unit.number not in summaries:
                tasks[unit.number] = add_call(graph, (name, unit.number), _write_unit, to, sink, unit, *chunks)
    scratches = [key for key, node in graph.items() if isinstance(node, DataNode) and isinstance(node.value, Scratch)]
    for number, key in enumerate(scratches):
        _hold_sweeps_for_writes(graph, graph[key].value.resumable, tasks.values())
        ledger.hold_scratch(graph, key, number)
    report = progress and (lambda done, total: progress(n_units - total + done, n_units))
    try:
        summaries.update(zip(tasks, compute_each(graph, list(tasks.values()), report), strict=True))
    except BigmixError:
        ledger.gate.close()  # The stage is about to be removed, and a late task would make it again.
        raise
    return added(summaries[number] for number in range(n_units))
