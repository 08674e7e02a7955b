"""Where a lazy result came from, carried in its graph so that the writer can resume it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode

_PREFIX = "origin-"


@dataclass(frozen=True)
class Origin:
    recipe: Any = None
    """Everything but the data that decides the values, as JSON."""
    inputs: Sequence[Any] = ()
    """The data: arrays that may be lazy, and the locations and snapshots of files."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Origin, ()  # Workers have no use for it.


def origin_layer(name: str, origin: Origin) -> dict[str, dict[str, DataNode]]:
    """Make the layer that holds the origin of the layer `name`. No task needs it."""
    key = _PREFIX + name
    return {key: {key: DataNode(key, origin)}}


def with_origin(array: da.Array, origin: Origin) -> da.Array:
    graph = array.__dask_graph__()
    added = origin_layer(array.name, origin)
    layers = {**graph.layers, **added}
    dependencies = {**graph.dependencies, **{key: set() for key in added}}
    return da.Array(HighLevelGraph(layers, dependencies), array.name, array.chunks, meta=array)


def origin_in(graph: HighLevelGraph, name: str) -> Origin | None:
    """Look up the origin of one of a graph's layers."""
    key = _PREFIX + name
    if key not in graph.layers:
        return None
    origin = graph.layers[key][key].value
    return None if origin.recipe is None else origin  # One that was pickled is empty.


def origin_of(array: da.Array) -> Origin | None:
    return origin_in(array.__dask_graph__(), array.name)


def origins_in(array: da.Array) -> list[Origin]:
    """List an array's origin, and those of the arrays that it was computed from."""
    layers = array.__dask_graph__().layers
    return [layer[key].value for key, layer in layers.items() if str(key).startswith(_PREFIX) and key in layer]
