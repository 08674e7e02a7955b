"""The tasks that store whole chunks, with no metadata, and tally what they store."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate, product
from typing import Any

import numpy as np
import xarray as xr
import zarr
from dask.task_spec import TaskRef
from zarr.storage import StorePath

from bigmix.chunked.blocks import unique_name
from bigmix.chunked.graphs import add_call, add_constant, compute_each
from bigmix.chunked.reading import Graph, Region
from bigmix.kernels.memory import Array
from bigmix.storage.blueprint import Blueprint
from bigmix.storage.location import Location

Tally = dict[str, float]
_TALLIED = "log_density"


@dataclass(frozen=True)
class _Destination:
    location: Location
    metadata: Mapping[str, Any]


@dataclass(frozen=True)
class _Unit:
    """The chunks, one of each of some variables, that one task writes."""

    regions: dict[str, Region]


def tally_of(log_density: Array) -> Tally:
    missing = int(np.isnan(log_density).sum())
    total = float(np.nansum(log_density) if missing else log_density.sum())
    impossible = 0 if math.isfinite(total) else int(np.isneginf(log_density).sum())
    return {
        "log_likelihood": total,
        "n_observations": log_density.size - missing,
        "n_missing": missing,
        "n_impossible": impossible,
    }


def _write_unit(destination: _Destination, unit: _Unit, *chunks: Array) -> Tally:
    store, tally = destination.location.zarr_store(), {}
    for (name, region), values in zip(unit.regions.items(), chunks, strict=True):
        if name == _TALLIED and values.dtype.kind == "f":
            tally = tally_of(values)
        if name in destination.metadata:
            array = zarr.AsyncArray(destination.metadata[name], StorePath(store, name), {"write_empty_chunks": True})
            zarr.Array(array)[region] = values
    return tally


def _units(variables: Mapping[str, xr.Variable]) -> list[tuple[_Unit, list[TaskRef]]]:
    """Variables that are cut alike are written together, since one task computed them."""
    groups: dict[Any, list[str]] = {}
    for name, variable in variables.items():
        cuts = tuple((dim, chunks) for dim, chunks in variable.chunksizes.items() if len(chunks) > 1)
        groups.setdefault(cuts, []).append(name)
    units = []
    for cuts, names in groups.items():
        edges = {dim: (0, *accumulate(chunks)) for dim, chunks in cuts}
        for position in product(*(range(len(chunks)) for _, chunks in cuts)):
            index = dict(zip(edges, position, strict=True))
            spans = {dim: slice(*edges[dim][i : i + 2]) for dim, i in index.items()}
            regions = {n: tuple(spans.get(dim, slice(None)) for dim in variables[n].dims) for n in names}
            keys = [(variables[n].data.name, *(index.get(dim, 0) for dim in variables[n].dims)) for n in names]
            units.append((_Unit(regions), [TaskRef(key) for key in keys]))
    return units


def write_chunks(
    blueprint: Blueprint,
    location: Location,
    tally_only: xr.DataArray | None,
    progress: Callable[[int, int], None] | None,
) -> Tally:
    """Compute and store every lazy variable. Returns the tally of `log_density`, if it is one."""
    variables = dict(blueprint.lazy)
    if tally_only is not None:
        variables[_TALLIED] = tally_only.variable
    graph: Graph = {}
    for variable in variables.values():
        graph.update(variable.data.__dask_graph__())
    name, destination = (
        unique_name("write"),
        add_constant(graph, "destination", _Destination(location, blueprint.metadata)),
    )
    tasks = [
        add_call(graph, (name, i), _write_unit, destination, unit, *chunks)
        for i, (unit, chunks) in enumerate(_units(variables))
    ]
    tallies = [tally for tally in compute_each(graph, tasks, progress) if tally]
    return {key: sum(tally[key] for tally in tallies) for key in (tallies[0] if tallies else ())}
