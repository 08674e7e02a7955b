"""Where a lazy result came from, carried in its graph so that the writer can resume it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode


@dataclass(frozen=True)
class Origin:
    recipe: Any = None
    """Everything but the data that decides the values, as JSON."""
    inputs: Sequence[Any] = ()
    """The data: arrays, lazy or not."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, ()  # Workers have no use for it.


def origin_layer(name: str, origin: Origin) -> dict[str, dict[str, DataNode]]:
    """For a graph that has the layer `name`. No task needs it."""
    key = f"origin-{name}"
    return {key: {key: DataNode(key, origin)}}


def with_origin(array: da.Array, origin: Origin) -> da.Array:
    graph = array.__dask_graph__()
    added = origin_layer(array.name, origin)
    dependencies = {**graph.dependencies, **{key: set() for key in added}}
    return da.Array(HighLevelGraph({**graph.layers, **added}, dependencies), array.name, array.chunks, meta=array)


def origin_in(graph: HighLevelGraph, name: str) -> Origin | None:
    """Of one of its layers."""
    key = f"origin-{name}"
    origin = graph.layers[key][key].value if key in graph.layers else None
    return origin if origin is not None and origin.recipe is not None else None


def origin_of(array: da.Array) -> Origin | None:
    return origin_in(array.__dask_graph__(), array.name)


def origins_in(array: da.Array) -> list[Origin]:
    """Its own, and those of the arrays that it was computed from."""
    layers = array.__dask_graph__().layers
    return [layer[key].value for key, layer in layers.items() if str(key).startswith("origin-") and key in layer]
