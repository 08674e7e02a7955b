"""The tasks that store whole chunks, with no metadata, and sum up what they store."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate, product
from typing import Any

import numpy as np
import xarray as xr
import zarr
from dask.core import get_dependencies
from dask.task_spec import DataNode, Task, TaskRef
from zarr.storage import StorePath

from bigmix.chunked.graphs import Graph, add_call, add_constant, annotations_of, compute_each, unique_name
from bigmix.chunked.reading import Region
from bigmix.chunked.scratch import Scratch
from bigmix.errors import BigmixError
from bigmix.faults import with_retries
from bigmix.kernels.memory import Array
from bigmix.storage.results.ledger import Ledger
from bigmix.storage.results.plan import WritePlan

Summary = dict[str, float]
Progress = Callable[[int, int], None]
SUMMARISED = "log_density"
WEIGHTS = "_bigmix_weights"


@dataclass(frozen=True)
class _Destination:
    ledger: Ledger
    metadata: Mapping[str, Any]


@dataclass(frozen=True)
class _Unit:
    """The chunks, one of each of some variables, that one task writes."""

    number: int
    regions: dict[str, Region]


def _summary_of(log_density: Array, weights: Array | None) -> Summary:
    missing = int(np.isnan(log_density).sum())
    total = float(np.nansum(log_density) if missing else log_density.sum())
    impossible = 0 if math.isfinite(total) else int(np.isneginf(log_density).sum())
    weight = float(log_density.size - missing)
    if weights is not None:
        counts = ~np.isnan(log_density) & (weights != 0)
        if not (np.isfinite(weights[counts]) & (weights[counts] > 0)).all():
            raise BigmixError("sample_weight must be finite and not negative wherever there is an observation.")
        total, weight = float((log_density[counts] * weights[counts]).sum()), float(weights[counts].sum())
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


def _write_unit(destination: _Destination, unit: _Unit, *chunks: Array) -> Summary:
    ledger, values = destination.ledger, dict(zip(unit.regions, chunks, strict=True))
    summary = (
        _summary_of(values[SUMMARISED], values.get(WEIGHTS))
        if SUMMARISED in values and values[SUMMARISED].dtype.kind == "f"
        else {}
    )

    def store() -> None:
        ledger.require_open()
        for name in values.keys() & destination.metadata.keys():
            path = StorePath(ledger.store.zarr_store(), name)
            array = zarr.Array(zarr.AsyncArray(destination.metadata[name], path, {"write_empty_chunks": True}))
            array[unit.regions[name]] = values[name]
        ledger.record(unit.number, summary)

    with_retries(store)
    return summary


def _units(variables: Mapping[str, xr.Variable], offsets: Mapping[Any, int]) -> list[tuple[_Unit, list[TaskRef]]]:
    """Variables that are cut alike are written together, since one task computed them."""
    groups: dict[Any, list[str]] = {}
    for name, variable in sorted(variables.items()):
        cuts = tuple((dim, chunks) for dim, chunks in variable.chunksizes.items() if len(chunks) > 1)
        groups.setdefault(cuts, []).append(name)
    units: list[tuple[_Unit, list[TaskRef]]] = []
    for cuts, names in groups.items():
        edges = {dim: tuple(accumulate(chunks, initial=offsets.get(dim, 0))) for dim, chunks in cuts}
        for position in product(*(range(len(chunks)) for _, chunks in cuts)):
            index = dict(zip(edges, position, strict=True))
            spans = {dim: slice(*edges[dim][i : i + 2]) for dim, i in index.items()}
            regions = {n: tuple(spans.get(d, slice(offsets.get(d), None)) for d in variables[n].dims) for n in names}
            keys = [(variables[n].data.name, *(index.get(dim, 0) for dim in variables[n].dims)) for n in names]
            units.append((_Unit(len(units), regions), [TaskRef(key) for key in keys]))
    return units


def _first(value: Any, *_: Any) -> Any:
    return value


def _hold_sweeps_for_writes(graph: Graph, resumable: Mapping[Any, Any], writes: Iterable[TaskRef]) -> None:
    """Dask favours a long chain, and would leave finished blocks in scratch until the sweep ends."""
    relays = {block: (rank, message) for rank, (message, block) in enumerate(resumable.items()) if block}
    for write in writes if relays else ():
        found, seen, pending = [], set(), [write.key]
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
    graph = annotations_of(variable.data for variable in plan.lazy.values())
    for _, variable in sorted(plan.lazy.items()):
        graph.update(variable.data.__dask_graph__())
    summaries, units = ledger.finished(), _units(plan.lazy, plan.offsets)
    name, destination = unique_name("write"), add_constant(graph, "to", _Destination(ledger, plan.metadata))
    tasks = {
        unit.number: add_call(graph, (name, unit.number), _write_unit, destination, unit, *chunks)
        for unit, chunks in units
        if unit.number not in summaries
    }
    scratches = [key for key, node in graph.items() if isinstance(node, DataNode) and isinstance(node.value, Scratch)]
    for number, key in enumerate(scratches):
        _hold_sweeps_for_writes(graph, graph[key].value.resumable, tasks.values())
        ledger.hold_scratch(graph, key, number)
    report = progress and (lambda done, total: progress(len(units) - total + done, len(units)))
    summaries.update(zip(tasks, compute_each(graph, list(tasks.values()), report), strict=True))
    return added(summaries[number] for number in range(len(units)))
