"""Sending a piece of every block to every other block.

On a cluster this is Dask's own shuffle, so that the workers need share no disk. In one process, each sender puts its
pieces into a scratch file.
"""

import io
from collections.abc import Sequence

import numpy as np
import pandas as pd
from dask.task_spec import DataNode, List, TaskRef

from bigmix.blocks.graphs import Graph, active_client, add_call, unique_name
from bigmix.blocks.scratch import Arrays, OnLocalDisk, load_arrays, save_arrays


def _only_piece(receiver: int, *sent: Sequence[Arrays]) -> list[Arrays]:
    return [pieces[receiver] for pieces in sent]


def _to_disk(pieces: Sequence[Arrays]) -> OnLocalDisk:
    return OnLocalDisk(*pieces)


def _from_disk(receiver: int, files: Sequence[OnLocalDisk]) -> list[Arrays]:
    return [file[receiver] for file in files]


def _through_scratch(graph: Graph, purpose: str, senders: Sequence[TaskRef], n_receivers: int) -> list[TaskRef]:
    sending = unique_name(f"{purpose}-send")
    files = [add_call(graph, (sending, i), _to_disk, sender) for i, sender in enumerate(senders)]
    all_files = add_call(graph, unique_name(f"{purpose}-barrier"), list, List(*files))
    receiving = unique_name(f"{purpose}-receive")
    return [add_call(graph, (receiving, i), _from_disk, i, all_files) for i in range(n_receivers)]


def _as_bytes(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    save_arrays(buffer, arrays)
    return buffer.getvalue()


def _to_frame(sender: int, pieces: Sequence[Arrays]) -> pd.DataFrame:
    """Pack each piece into one row, so that the shuffle's cost does not depend on the data's columns or types."""
    columns = {
        "receiver": np.arange(len(pieces)),
        "sender": np.full(len(pieces), sender),
        "piece": pd.Series([_as_bytes(piece) for piece in pieces], dtype=object),
    }
    return pd.DataFrame(columns)


def _from_frame(frame: pd.DataFrame) -> list[Arrays]:
    return [load_arrays(io.BytesIO(piece)) for piece in frame.sort_values("sender")["piece"]]


def _through_dask(graph: Graph, purpose: str, senders: Sequence[TaskRef], n_receivers: int) -> list[TaskRef]:
    import dask.dataframe as dd  # It is slow to import.

    # Dask builds the shuffle on placeholders, so that it cannot fuse or rename the senders' tasks.
    sending = unique_name(f"{purpose}-send")
    keys = [(sending, i) for i in range(len(senders))]
    placeholders = {key: DataNode(key, None) for key in keys}
    frame = dd.from_graph(placeholders, _to_frame(0, []), [None] * (len(keys) + 1), keys, sending)
    divisions = [*range(n_receivers), n_receivers - 1]
    shuffled = frame.set_index("receiver", divisions=divisions, shuffle_method="p2p").optimize(fuse=False)
    graph.update(shuffled.__dask_graph__())

    for i, sender in enumerate(senders):
        add_call(graph, keys[i], _to_frame, i, sender)
    receiving = unique_name(f"{purpose}-receive")
    partitions = map(TaskRef, shuffled.__dask_keys__())
    return [add_call(graph, (receiving, i), _from_frame, partition) for i, partition in enumerate(partitions)]


def add_shuffle(graph: Graph, purpose: str, senders: Sequence[TaskRef], n_receivers: int) -> list[TaskRef]:
    """Add a shuffle to the graph, and give the task of each receiver.

    A sender's value must list a piece for each receiver. A receiver's value lists its pieces in the senders' order.
    """
    if len(senders) == 1 or n_receivers == 1:
        receiving = unique_name(f"{purpose}-receive")
        return [add_call(graph, (receiving, i), _only_piece, i, *senders) for i in range(n_receivers)]
    if active_client() is None:
        return _through_scratch(graph, purpose, senders, n_receivers)
    return _through_dask(graph, purpose, senders, n_receivers)
