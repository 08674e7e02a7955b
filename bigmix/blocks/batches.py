"""Going through long columns on the client, in bounded memory."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import dask
import dask.array as da
from dask.delayed import Delayed

from bigmix.blocks.plan import edges_of, merged, split
from bigmix.kernels.memory import Array

_BATCH_BYTES = 64_000_000

Column: TypeAlias = Array | da.Array


def rows_per_batch(n_columns: int) -> int:
    return min(max(_BATCH_BYTES // (8 * n_columns), 4096), 1_000_000)


def _rows(column: Column, start: int, stop: int) -> Array | Delayed:
    """Not fused, or the scheduler would get other tasks under the names that it knows from the last pass."""
    rows = column[start:stop]
    return rows.rechunk(-1).to_delayed(optimize_graph=False).item() if isinstance(rows, da.Array) else rows


def batches_of(columns: Sequence[Column | None], n_columns: int = 1) -> Iterator[tuple[int, list[Any]]]:
    """Each run of rows in memory, with its first row. A column that is None stays so."""
    present = [column for column in columns if column is not None]
    lazy = [column for column in present if isinstance(column, da.Array)]
    chunks = lazy[0].chunks[0] if lazy else [len(present[0])]
    n_rows = rows_per_batch(n_columns)
    (cuts,) = merged((edges_of(chunks),), n_rows, [0])

    for start, stop in pairwise(cuts):
        parts = dask.compute(*(None if column is None else _rows(column, start, stop) for column in columns))
        (inner_cuts,) = split(((0, stop - start),), n_rows, [0])
        for first, last in pairwise(inner_cuts):
            yield start + first, [part if part is None else part[first:last] for part in parts]
