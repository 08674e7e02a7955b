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
_FEWEST_ROWS = 4096
_MOST_ROWS = 1_000_000

Column: TypeAlias = Array | da.Array
"""An array that may be lazy."""


def rows_per_batch(n_columns: int) -> int:
    n_rows = _BATCH_BYTES // (8 * n_columns)
    return min(max(n_rows, _FEWEST_ROWS), _MOST_ROWS)


def _rows(column: Column | None, start: int, stop: int) -> Array | Delayed | None:
    if column is None:
        return None
    rows = column[start:stop]
    if not isinstance(rows, da.Array):
        return rows
    # Fusing would give the scheduler other tasks under the names that it knows from the last pass.
    return rows.rechunk(-1).to_delayed(optimize_graph=False).item()


def batches_of(columns: Sequence[Column | None], n_columns: int = 1) -> Iterator[tuple[int, list[Any]]]:
    """Yield the number of each batch's first row, and its part of every column. A column that is None stays so.

    `n_columns` is the width of a row, by which the batches are sized.
    """
    present = [column for column in columns if column is not None]
    lazy = [column for column in present if isinstance(column, da.Array)]
    chunks = lazy[0].chunks[0] if lazy else [len(present[0])]
    n_rows = rows_per_batch(n_columns)
    (cuts,) = merged((edges_of(chunks),), n_rows, [0])

    for start, stop in pairwise(cuts):
        parts = dask.compute(*(_rows(column, start, stop) for column in columns))

        # A chunk that is longer than a batch is read once, and handed out in pieces.
        (inner_cuts,) = split(((0, stop - start),), n_rows, [0])
        for first, last in pairwise(inner_cuts):
            yield start + first, [None if part is None else part[first:last] for part in parts]
