"""Sorting more rows than memory holds, by DuckDB, and putting results back into the first order."""

import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from dask.task_spec import List, TaskRef

from bigmix.chunked.graphs import Graph, add_call, add_constant, unique_name
from bigmix.chunked.plan import Edges, edges_of, merged, sizes, split
from bigmix.chunked.scratch import temporary_folder
from bigmix.errors import BigmixError, import_extra
from bigmix.kernels.memory import Array, Integers

_SORT_MEMORY = "640MB"
_BATCH_BYTES = 64_000_000


def _module(name: str) -> Any:
    return import_extra(name, "tables", "Sorting a table")


def rows_per_batch(n_columns: int) -> int:
    return min(max(_BATCH_BYTES // (8 * n_columns), 4096), 1_000_000)


def batches_of(columns: Sequence[Any], n_columns: int = 1) -> Iterator[tuple[int, Sequence[Any]]]:
    """Each run of rows in memory, with its first row. A column may be lazy, or None."""
    present = [column for column in columns if column is not None]
    chunks = next((column.chunks[0] for column in present if isinstance(column, da.Array)), [len(present[0])])
    rows = rows_per_batch(n_columns)
    (cuts,) = merged((edges_of(chunks),), rows, [0])
    for start, stop in pairwise(cuts):
        parts = dask.compute(*(None if column is None else column[start:stop] for column in columns))
        for first, last in pairwise(split(((0, stop - start),), rows, [0])[0]):
            yield start + first, [None if part is None else part[first:last] for part in parts]


def record_batch(arrays: Iterable[Array]) -> Any:
    """With a column for each value of a row."""
    pa = _module("pyarrow")
    columns: list[Any] = [column for each in arrays for column in each.reshape(len(each), -1).T]
    columns = [pa.array(c.astype(object), from_pandas=True) if c.dtype.kind in "OUT" else c for c in columns]
    columns = [c.cast("string") if getattr(c, "type", None) == pa.null() else c for c in columns]
    return pa.record_batch(columns, list(map(str, range(len(columns)))))


def sorted_batches(batches: Iterator[Any], keys: Sequence[int], folder: Path) -> Iterator[Any]:
    """Arrow's batches in a stable order, with each row's first position as one more column.

    Columns go by number, so that no name of the user's is part of a query.
    """
    pa, first, file = _module("pyarrow"), next(batches), folder / "unsorted.parquet"
    names = [*(f"c{i}" for i in range(first.num_columns)), "position"]
    schema, start = pa.schema(zip(names, [*first.schema.types, pa.int64()], strict=True)), 0
    with _module("pyarrow.parquet").ParquetWriter(file, schema, compression="lz4", use_dictionary=False) as out:
        for batch in chain([first], batches):
            out.write_batch(
                pa.record_batch([*batch.columns, np.arange(start, start := start + len(batch))], schema), 2**17
            )
    settings = {"memory_limit": _SORT_MEMORY, "temp_directory": str(folder), "threads": 2}
    with _module("duckdb").connect(config=settings) as database:
        table = database.read_parquet(str(file))
        table = table.order(", ".join([*(names[key] for key in keys), "position"])) if keys else table
        yield from table.to_arrow_reader(rows_per_batch(len(names) - 1))
    file.unlink()


class Folder:
    """Temporary. It goes with this object, which lazy arrays hold; a worker's copy is only the path."""

    def __init__(self) -> None:
        self._path = tempfile.mkdtemp(prefix="bigmix-sort-", dir=temporary_folder())
        weakref.finalize(self, shutil.rmtree, self._path, ignore_errors=True)

    def __fspath__(self) -> str:
        return self._path

    def __reduce__(self) -> tuple[Any, ...]:
        return Path, (self._path,)


def path_in(folder: Any, name: str) -> str:
    if not os.path.isdir(folder):
        raise BigmixError(
            f"A worker cannot find the sorted rows in {os.fspath(folder)}. Set Dask's temporary-directory to a "
            "folder that all of them share, or sort the table first with bigmix ingest, or rechunk the array."
        )
    return os.path.join(folder, name)


def _read(folder: Any, number: int, columns: range, dtype: np.dtype, shape: tuple[int, ...]) -> Array:
    table = _module("pyarrow.feather").read_table(path_in(folder, f"{number}.arrow"), list(columns), use_threads=False)
    return np.array([column.to_numpy() for column in table.columns], dtype).T.reshape(-1, *shape)


def _save_by_place(folder: Any, name: str, cuts: Edges, values: Array, places: Integers) -> tuple[str, Integers]:
    order, draft = np.argsort(places), path_in(folder, f"{uuid.uuid4().hex}.npy")
    records = np.empty(len(values), [("place", np.int64), ("value", values.dtype, values.shape[1:])])
    records["place"], records["value"] = places[order], values[order]
    np.save(draft, records)
    os.replace(draft, path_in(folder, name))  # The same results may be computed twice at once.
    return name, np.searchsorted(records["place"], cuts)


def _collect(folder: Any, files: Sequence[tuple[str, Integers]], i: int, cuts: Edges, like: Array) -> Array:
    result = np.empty((cuts[i + 1] - cuts[i], *like.shape[1:]), like.dtype)
    for name, ends in files:
        records = np.load(path_in(folder, name), mmap_mode="r")[ends[i] : ends[i + 1]]
        result[records["place"] - cuts[i]] = records["value"]
    return result


@dataclass(frozen=True)
class OrderOnDisk:
    """The rows of a lazy table by sequence, as those first appear, and then by time."""

    ids: Any
    times: Any
    """As they were given."""
    cuts: Edges
    """Of the given rows, and so of restored results."""
    positions: da.Array
    folder: Any

    @classmethod
    def sort(cls, ids: Any, times: Any, columns: Sequence[Any]) -> tuple["OrderOnDisk", Any, list[da.Array]]:
        """The order, and the sorted ids; and the sorted times and `columns`."""
        folder, known, lengths = Folder(), pd.Index([], object), list[int]()
        widths = [1, 1, *(int(np.prod(column.shape[1:])) for column in columns), 1]

        def batches() -> Iterator[Any]:
            nonlocal known
            for _, (own, *rest) in batches_of([ids, times, *columns], sum(widths)):
                codes, names = pd.factorize(np.zeros(len(rest[0])) if own is None else own)
                if (are_new := known.get_indexer(names) < 0).any():
                    known = known.append(pd.Index(names[are_new])) if len(known) else pd.Index(names)
                yield record_batch([known.get_indexer(names)[codes], *rest])

        for batch in sorted_batches(batches(), [0, 1], Path(folder)):
            table = _module("pyarrow").table(batch)
            _module("pyarrow.feather").write_feather(table, path_in(folder, f"{len(lengths)}.arrow"), "uncompressed")
            lengths.append(len(batch))
        arrays, number = [], np.empty(0, np.int64)
        for like, span in zip([number, times, *columns, number], pairwise(np.cumsum([0, *widths])), strict=True):
            graph, name, shape = Graph(), unique_name("sorted"), like.shape[1:]
            dtype, held = np.dtype(object) if like.dtype.kind in "UT" else like.dtype, add_constant(graph, "in", folder)
            for i in range(len(lengths)):
                add_call(graph, (name, i, *[0] * len(shape)), _read, held, i, range(*span), dtype, shape)
            arrays.append(da.Array(graph, name, (tuple(lengths), *((n,) for n in shape)), dtype))
        codes, *arrays, positions = arrays
        names = None if ids is None else da.from_array(known.to_numpy(), -1, name=False)
        if names is not None:
            names = da.blockwise(np.take, "i", names, "j", codes, "i", concatenate=True, dtype=names.dtype)
        (cuts,) = split(((0, len(times)),), max(lengths), [0])
        return cls(ids, times, cuts, positions, folder), names, arrays

    def sorted(self, column: Any) -> da.Array:
        return self.sort(self.ids, self.times, [column])[2][-1]

    def restored(self, values: da.Array) -> da.Array:
        """Each chunk is saved in the order of its rows' places, and then each result reads its part of every file."""
        values = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
        places, name, rest = self.positions.rechunk(values.chunks[:1]), unique_name("restored"), [0] * (values.ndim - 1)
        graph = {**values.__dask_graph__(), **places.__dask_graph__()}
        folder, saved = add_constant(graph, "in", self.folder), []
        for i in range(values.numblocks[0]):
            given = f"{name}-{i}", self.cuts, TaskRef((values.name, i, *rest)), TaskRef((places.name, i))
            saved.append(add_call(graph, (f"save-{name}", i), _save_by_place, folder, *given))
        files = add_call(graph, f"files-{name}", list, List(*saved))
        like = np.empty((0, *values.shape[1:]), values.dtype)
        for i in range(len(self.cuts) - 1):
            add_call(graph, (name, i, *rest), _collect, folder, files, i, self.cuts, like)
        return da.Array(graph, name, (sizes(self.cuts), *values.chunks[1:]), values.dtype)
