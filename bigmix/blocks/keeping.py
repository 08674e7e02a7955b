"""Computing some tasks once, for every later graph to use, and lazy arrays of what they gave."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from bigmix.blocks.graphs import (
    Graph,
    active_client,
    add_call,
    annotated,
    compute_each,
    culled,
    read_name,
    unique_name,
)
from bigmix.kernels.memory import Array

Value = TypeVar("Value")
Summary = TypeVar("Summary")


class Kept(NamedTuple):
    graph: Graph
    """It has the same keys as the tasks, and holds their values for as long as it exists."""
    summaries: list
    """One for each task."""


def kept(graph: Graph, tasks: Sequence[TaskRef], summarise: Callable[[Value], Summary]) -> Kept:
    """Compute the tasks, keep their values, and give a summary of each.

    On a cluster the values stay on the workers, which spill what they have no room for. Elsewhere they come into this
    process, so a large one should be a scratch file.
    """
    keys = [task.key for task in tasks]
    client = active_client()
    if client is None:
        values = compute_each(graph, tasks, None)
        held = {key: DataNode(key, value) for key, value in zip(keys, values, strict=True)}
        return Kept(held, [summarise(value) for value in values])

    name = unique_name("summarise")
    summary_keys = [add_call(graph, (name, i), summarise, task).key for i, task in enumerate(tasks)]
    needed = annotated(culled(graph, summary_keys), name)
    futures, summaries = client.get(needed, [keys, summary_keys], sync=False)
    return Kept(dict(zip(keys, futures, strict=True)), client.gather(summaries))


def lazy_part(
    held: Graph,
    tasks: Sequence[TaskRef],
    lengths: Sequence[int],
    take: Callable[[Value], Array],
    dtype: np.dtype,
    widths: Sequence[int],
) -> da.Array:
    """Make an array of the rows that `take` gives of each kept value, one after another.

    `lengths` has the number of rows of each value, and `widths` is the shape of one row.
    """
    name = read_name()
    filled = [(task, length) for task, length in zip(tasks, lengths, strict=True) if length]
    keys = [(name, i, *[0] * len(widths)) for i in range(len(filled))]
    layer = {key: Task(key, take, task) for key, (task, _) in zip(keys, filled, strict=True)}

    held_name = tasks[0].key[0]
    graph = HighLevelGraph({held_name: held, name: layer}, {held_name: set(), name: {held_name}})
    chunks = (tuple(length for _, length in filled), *((width,) for width in widths))
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))
