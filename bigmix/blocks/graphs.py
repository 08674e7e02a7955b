"""Parts of graphs: a sum in a fixed tree, a lazy array, and running on the active scheduler."""

import os
import sys
import uuid
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import dask.array as da
import dask.local
import numpy as np
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from bigmix.emissions.base import Statistics, add
from bigmix.models import Model
from bigmix.posterior.outputs import Output

Graph = dict[Any, Any]
Index = tuple[int, ...]

ANNOTATIONS = "bigmix-annotations"
"""The key under which a graph carries the Dask annotations that all of its tasks are to have."""


IN_MEMORY = "bigmix-in-memory"
"""The key that marks a graph of one block in this process's memory, which needs no scheduler."""

READ = "bigmix-read"
_FIRST_PROCESS = os.getpid()


def annotations_of(arrays: Iterable[Any]) -> Graph:
    """Those of some inputs, as a part of a graph. Ones that depend on a task's key cannot be carried over."""
    layers = (
        layer for array in arrays if isinstance(array, da.Array) for layer in array.__dask_graph__().layers.values()
    )
    found = {key: value for layer in layers for key, value in (layer.annotations or {}).items() if not callable(value)}
    return {ANNOTATIONS: DataNode(ANNOTATIONS, found)} if found else {}


def annotated(graph: Graph, name: Any) -> Any:
    if ANNOTATIONS not in graph:
        return graph
    tasks = {key: node for key, node in graph.items() if key != ANNOTATIONS}
    return HighLevelGraph({name: MaterializedLayer(tasks, annotations=graph[ANNOTATIONS].value)}, {name: set()})


def unique_name(purpose: str) -> str:
    """Dask's dashboard shows the words before the number."""
    return f"bigmix-{purpose.replace('_', '-')}-{uuid.uuid4().hex}"


def read_name(token: str | None = None) -> str:
    """For a layer of tasks that only read, and give the same at each run, so that any task may repeat them."""
    return f"{READ}-{token or uuid.uuid4().hex}"


def culled(graph: Graph, keys: Sequence[Hashable]) -> Graph:
    """The part that those keys need, with the annotations."""
    wanted = [*keys, ANNOTATIONS] if ANNOTATIONS in graph else list(keys)
    return cull(graph, wanted)[0]


def add_constant(graph: Graph, purpose: str, value: Any) -> TaskRef:
    """Put a value into the graph once, for many tasks to refer to."""
    key = unique_name(purpose)
    graph[key] = DataNode(key, value)
    return TaskRef(key)


def add_call(graph: Graph, key: Any, function: Callable[..., Any], *arguments: Any) -> TaskRef:
    graph[key] = Task(key, function, *arguments)
    return TaskRef(key)


def add_tree(
    graph: Graph, leaves: Sequence[TaskRef], combine: Callable[..., Any], *arguments: Any, fan_in: int = 8
) -> TaskRef:
    """Reduce by `combine(*arguments, *some)`, in a fixed tree so that rounding is the same on any scheduler."""
    while len(leaves) > 1:
        name, firsts = unique_name("combine"), range(0, len(leaves), fan_in)
        leaves = [add_call(graph, (name, i), combine, *arguments, *leaves[i : i + fan_in]) for i in firsts]
    return leaves[0]


def add_each(*lists: Sequence[Statistics]) -> list[Statistics]:
    """Sum several models' totals."""
    return [add(*totals) for totals in zip(*lists, strict=True)]


IS_IN_TASK = ContextVar("is_in_task", default=False)
"""Set by a task that computes graphs of its own, which must not wait for another thread."""


def is_serial() -> bool:
    """A forked process has Dask's pool of threads, but none of the threads, and would wait for ever."""
    return IS_IN_TASK.get() or (os.getpid() != _FIRST_PROCESS and active_client() is None)


def _evaluated(graph: Graph, key: Any, done: dict[Any, Any]) -> Any:
    """For a few small tasks, which even Dask's synchronous scheduler would take longer to order than to run."""
    if key not in done:
        done[key] = graph[key]({each: _evaluated(graph, each, done) for each in graph[key].dependencies})
    return done[key]


def compute(graph: Graph, result: TaskRef) -> Any:
    if IS_IN_TASK.get() or (IN_MEMORY in graph and not Callback.active):
        return _evaluated(graph, result.key, {})
    if IN_MEMORY in graph or is_serial():
        return dask.local.get_sync(graph, result.key)
    return Delayed(result.key, annotated(graph, result.key)).compute(optimize_graph=False)


def _listed(*results: Any) -> list[Any]:
    return list(results)


def compute_each(
    graph: Graph, tasks: Sequence[TaskRef], progress: Callable[[int, int], None] | None, sizes: Sequence[int] = ()
) -> list[Any]:
    """The small results of many tasks. `progress` hears how many of them are done, or how much of their `sizes`."""
    keys = [task.key for task in tasks]
    waiting, done = dict(zip(keys, sizes or [1] * len(keys), strict=True)), 0
    total = sum(waiting.values())
    graph = culled(graph, keys)
    if progress is None:
        return compute(graph, add_call(graph, unique_name("results"), _listed, *tasks))
    progress(0, total)

    def count(key: Any, *_: Any) -> None:
        nonlocal done
        if key in waiting:
            progress(done := done + waiting.pop(key), total)

    client = active_client()
    if client is not None:
        from distributed import as_completed

        futures = client.get(annotated(graph, unique_name("tasks")), keys, sync=False)
        for future in as_completed(futures):
            future.result()  # A failure should not wait for the rest.
            count(future.key)
        return client.gather(futures)
    with Callback(posttask=count):
        return compute_each(graph, tasks, None)


def active_client() -> Any:
    """The `distributed` client that Dask would use now, or None."""
    owner = getattr(get_scheduler(), "__self__", None)
    distributed = sys.modules.get("distributed")  # It is slow to import, and there is no client without it.
    return owner if distributed and isinstance(owner, distributed.Client) else None


def _item(results: Mapping[str, Any], name: str, shape: tuple[int, ...]) -> Any:
    return results[name].reshape(shape)


def lazy_item(
    graph: Graph, tasks: Mapping[Index, TaskRef], item: str, chunks: Sequence[Sequence[int]], dtype: Any
) -> da.Array:
    """The array made of one item of each task's dictionary. Extra trailing axes are one chunk."""
    name, layer = unique_name(item), dict(graph)
    for index, task in tasks.items():
        index = (*index, *[0] * (len(chunks) - len(index)))
        add_call(
            layer, (name, *index), _item, task, item, tuple(each[i] for each, i in zip(chunks, index, strict=True))
        )
    return da.Array(annotated(layer, name), name, tuple(map(tuple, chunks)), meta=np.empty((0,) * len(chunks), dtype))


def lazy_output(
    graph: Graph, tasks: Mapping[Index, TaskRef], output: Output, chunks: Sequence[Sequence[int]], model: Model
) -> da.Array:
    last = [(length,) for length in output.last_axis(model).values()]
    return lazy_item(graph, tasks, output.name, [*chunks, *last], output.dtype)
