"""Parts of graphs: a sum in a fixed tree, a lazy array, and running on the active scheduler."""

import os
import sys
import uuid
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import dask.array as da
import dask.local
import numpy as np
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.optimization import cull
from dask.task_spec import DataNode, GraphNode, Task, TaskRef
from numpy.typing import DTypeLike

from bigmix.emissions.base import Statistics, add
from bigmix.kernels.memory import Array
from bigmix.models import Model
from bigmix.posterior.outputs import Output

if TYPE_CHECKING:
    from distributed import Client

Graph = dict[Hashable, GraphNode]
Index = tuple[int, ...]
Progress = Callable[[int, int], None]
"""A function that is called with the amount of work that is done, and the amount in all."""

FAN_IN = 8
"""How many values a task of a tree combines, unless they are large."""

ANNOTATIONS = "bigmix-annotations"
"""The key under which a graph carries the Dask annotations that all of its tasks are to have."""

IN_MEMORY = "bigmix-in-memory"
"""The key that marks a graph of one block in this process's memory, which needs no scheduler."""

READ = "bigmix-read"
"""The prefix in the name of a layer whose tasks only read."""

IS_IN_TASK = ContextVar("is_in_task", default=False)
"""Set by a task that computes graphs of its own, which must not wait for another thread."""

_FIRST_PROCESS = os.getpid()


def annotations_of(arrays: Iterable[object]) -> Graph:
    """Collect the Dask annotations of some inputs, as a part of a graph."""
    annotations: dict[str, object] = {}
    for array in arrays:
        if not isinstance(array, da.Array):
            continue
        for layer in array.__dask_graph__().layers.values():
            # A function depends on a task's key, and so cannot be carried over.
            annotations |= {key: value for key, value in (layer.annotations or {}).items() if not callable(value)}
    return {ANNOTATIONS: DataNode(ANNOTATIONS, annotations)} if annotations else {}


def annotated(graph: Graph, name: Hashable) -> Graph | HighLevelGraph:
    """Put the annotations that a graph carries on its tasks, as one layer of that name."""
    if ANNOTATIONS not in graph:
        return graph
    tasks = {key: node for key, node in graph.items() if key != ANNOTATIONS}
    layer = MaterializedLayer(tasks, annotations=graph[ANNOTATIONS].value)
    return HighLevelGraph({name: layer}, {name: set()})


def unique_name(purpose: str) -> str:
    """Name some tasks. Dask's dashboard shows the words before the number."""
    return f"bigmix-{purpose.replace('_', '-')}-{uuid.uuid4().hex}"


def read_name(token: str | None = None) -> str:
    """Name a layer of tasks that only read. Any task may repeat them, so their values must never vary."""
    return f"{READ}-{token or uuid.uuid4().hex}"


def culled(graph: Graph, keys: Sequence[Hashable]) -> Graph:
    """Keep the tasks that those keys need, and the annotations."""
    wanted = [*keys, ANNOTATIONS] if ANNOTATIONS in graph else list(keys)
    needed, _ = cull(graph, wanted)
    return needed


def add_constant(graph: Graph, purpose: str, value: object) -> TaskRef:
    """Put a value into the graph once, for many tasks to refer to."""
    key = unique_name(purpose)
    graph[key] = DataNode(key, value)
    return TaskRef(key)


def add_call(graph: Graph, key: Hashable, function: Callable[..., object], *arguments: object) -> TaskRef:
    graph[key] = Task(key, function, *arguments)
    return TaskRef(key)


def add_tree(
    graph: Graph, leaves: Sequence[TaskRef], combine: Callable[..., object], *arguments: object, fan_in: int = FAN_IN
) -> TaskRef:
    """Reduce by `combine(*arguments, *values)`, in a fixed tree so that rounding is the same on any scheduler."""
    level = leaves
    while len(level) > 1:
        name = unique_name("combine")
        firsts = range(0, len(level), fan_in)
        level = [add_call(graph, (name, i), combine, *arguments, *level[i : i + fan_in]) for i in firsts]
    return level[0]


def add_by_model(*totals_by_block: Sequence[Statistics]) -> list[Statistics]:
    """Sum the totals of each model over some blocks."""
    return [add(*totals) for totals in zip(*totals_by_block, strict=True)]


def active_client() -> "Client | None":
    """Find the `distributed` client that Dask would use now."""
    owner = getattr(get_scheduler(), "__self__", None)
    distributed = sys.modules.get("distributed")  # It is slow to import, and there is no client without it.
    return owner if distributed and isinstance(owner, distributed.Client) else None


def is_serial() -> bool:
    """Tell whether graphs must run in this thread."""
    if IS_IN_TASK.get():
        return True
    # A forked process has Dask's pool of threads, but none of the threads, and would wait for ever.
    return os.getpid() != _FIRST_PROCESS and active_client() is None


def _evaluated(graph: Graph, key: Hashable, values: dict[Hashable, object]) -> object:
    """Compute a key by recursion, and remember each result in `values`.

    This is for a few small tasks, which even Dask's synchronous scheduler would take longer to order than to run.
    """
    if key not in values:
        node = graph[key]
        inputs = {dependency: _evaluated(graph, dependency, values) for dependency in node.dependencies}
        values[key] = node(inputs)
    return values[key]


def compute(graph: Graph, result: TaskRef) -> Any:
    """Compute the value of one task, in this thread or on the active scheduler."""
    if IS_IN_TASK.get() or (IN_MEMORY in graph and not Callback.active):
        return _evaluated(graph, result.key, {})
    if IN_MEMORY in graph or is_serial():
        return dask.local.get_sync(graph, result.key)
    return Delayed(result.key, annotated(graph, result.key)).compute(optimize_graph=False)


def _listed(*results: object) -> list[object]:
    return list(results)


class _Tally:
    """Reports the progress of some tasks as they finish."""

    def __init__(self, sizes: dict[Hashable, int], progress: Progress) -> None:
        self._waiting = sizes
        self._progress = progress
        self._total = sum(sizes.values())
        self._done = 0
        progress(0, self._total)

    def finish(self, key: Hashable, *_details: object) -> None:
        if key in self._waiting:
            self._done += self._waiting.pop(key)
            self._progress(self._done, self._total)


def compute_each(
    graph: Graph, tasks: Sequence[TaskRef], progress: Progress | None, sizes: Sequence[int] = ()
) -> list[Any]:
    """Compute the small results of many tasks.

    `progress` is called as they finish. Each task counts as its item of `sizes`, or as one if there are no sizes.
    """
    keys = [task.key for task in tasks]
    graph = culled(graph, keys)
    if progress is None:
        return compute(graph, add_call(graph, unique_name("results"), _listed, *tasks))

    tally = _Tally(dict(zip(keys, sizes or [1] * len(keys), strict=True)), progress)
    client = active_client()
    if client is None:
        with Callback(posttask=tally.finish):
            return compute_each(graph, tasks, None)

    from distributed import as_completed

    futures = client.get(annotated(graph, unique_name("tasks")), keys, sync=False)
    for future in as_completed(futures):
        future.result()  # A failure should not wait for the rest.
        tally.finish(future.key)
    return client.gather(futures)


def _item(results: Mapping[str, Array], name: str, shape: tuple[int, ...]) -> Array:
    return results[name].reshape(shape)


def lazy_item(
    graph: Graph, tasks: Mapping[Index, TaskRef], item: str, chunks: Sequence[Sequence[int]], dtype: DTypeLike
) -> da.Array:
    """Make an array of one item of each task's dictionary. Axes beyond the tasks' indexes are one chunk."""
    name = unique_name(item)
    layer = dict(graph)
    for index, task in tasks.items():
        chunk_index = index + (0,) * (len(chunks) - len(index))
        shape = tuple(lengths[i] for lengths, i in zip(chunks, chunk_index, strict=True))
        add_call(layer, (name, *chunk_index), _item, task, item, shape)

    meta = np.empty((0,) * len(chunks), dtype)
    return da.Array(annotated(layer, name), name, tuple(map(tuple, chunks)), meta=meta)


def lazy_output(
    graph: Graph, tasks: Mapping[Index, TaskRef], output: Output, chunks: Sequence[Sequence[int]], model: Model
) -> da.Array:
    """Make the array of one output, whose observations have those `chunks`."""
    last_axis = [(length,) for length in output.last_axis(model).values()]
    return lazy_item(graph, tasks, output.name, [*chunks, *last_axis], output.dtype)
