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


def with_origin(array: da.Array, origin: Origin) -> da.Array:
    key, graph = f"origin-{array.name}", array.__dask_graph__()
    layers = {**graph.layers, key: {key: DataNode(key, origin)}}
    return da.Array(HighLevelGraph(layers, {**graph.dependencies, key: set()}), array.name, array.chunks, meta=array)


def origin_of(array: da.Array) -> Origin | None:
    key = f"origin-{array.name}"
    layer = array.__dask_graph__().layers.get(key)
    origin = None if layer is None else layer[key].value
    return origin if origin is not None and origin.recipe is not None else None
