"""Any input as well-chunked Zarr, in bounded memory. A long table is sorted on the way."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from bigmix import limits
from bigmix.chunked.plan import edges_of, merged, sizes, split
from bigmix.chunked.sorting import batches_of, record_batch, rows_per_batch, sorted_batches
from bigmix.errors import BigmixError, listing
from bigmix.jobs import spec
from bigmix.labelled.conventions import is_packed, masked, with_doubtful_ranges
from bigmix.labelled.time.sequences import find_sequences
from bigmix.schema import FAULT, READING, Layout, as_dims
from bigmix.storage.absent_chunks import warn_of_absent_chunks
from bigmix.storage.fingerprint import fingerprint
from bigmix.storage.inputs.opening import find_input, open_input, opening, options_for
from bigmix.storage.inputs.parquet import open_parquet, parquet
from bigmix.storage.inputs.tables import row_dim
from bigmix.storage.inputs.text.options import CsvOptions
from bigmix.storage.inputs.text.table import TextTable
from bigmix.storage.location import Location
from bigmix.storage.results.encoding import encoded
from bigmix.storage.results.plan import Content
from bigmix.storage.results.writer import Writer

_CHUNK_BYTES = 32_000_000


def _require_names(names: Sequence[Any], offered: Sequence[Any]) -> None:
    if unknown := [name for name in names if name not in offered]:
        raise BigmixError(f"The data has no variable {listing(unknown)}; it has {listing(offered)}.")


def _sorted_to_parquet(batches: Iterator[Any], keys: Sequence[int], folder: Path) -> xr.Dataset:
    ordered = (batch.drop_columns("position") for batch in sorted_batches(batches, keys, folder))
    file = folder / "table"
    first = next(ordered)
    with parquet().ParquetWriter(file, first.schema, compression="lz4", use_dictionary=False) as out:
        for batch in chain([first], ordered):
            out.write_batch(batch)
    return open_parquet([Location.of(file)], lazily=True)


def _from_csv(files: Sequence[Location], options: spec.Ingest, keys: Sequence[str], folder: Path) -> xr.Dataset:
    table = TextTable(files, CsvOptions(**options_for("CSV", options.keywords(spec.ReadingOptions), {})))
    offered = table.names
    names = list(dict.fromkeys([*(options.variables or offered), *keys]))
    _require_names(names, offered)
    if options.time is not None:
        table.read_as_time(options.time)
    for name in names:
        if FAULT in table.attributes[name]:
            raise BigmixError(table.attributes[name][FAULT])
    stored = _sorted_to_parquet(
        (batch.values for batch in table.batches(names)), [names.index(k) for k in keys], folder
    )
    data = xr.Dataset({name: (row_dim(names), stored[f"c{i}"].data) for i, name in enumerate(names)})
    for name in names:
        data[name].attrs.update(table.attributes[name])
    return data if options.variables else data.set_coords(table.index)


def _sorted_dataset(data: xr.Dataset, keys: Sequence[str], folder: Path) -> xr.Dataset:
    """Variables with more dimensions than the rows' are sorted as several columns."""
    (dim,) = data[keys[0]].dims
    moved = {name: each.to_base_variable() for name, each in data.variables.items() if dim in each.dims}
    # Calendar dates sort as the numbers that they are stored as, and other objects are refused.
    moved = {
        n: (encoded(str(n), each) if each.dtype == object else each).transpose(dim, ...) for n, each in moved.items()
    }
    widths = {name: math.prod(each.shape[1:]) for name, each in moved.items()}
    firsts = dict(zip(moved, np.cumsum([0, *widths.values()]).tolist(), strict=False))
    parts = batches_of([each.data for each in moved.values()], sum(widths.values()))
    with dask.config.set(scheduler="synchronous"):
        stored = _sorted_to_parquet(
            (record_batch(arrays) for _, arrays in parts), [firsts[key] for key in keys], folder
        )
    result = data.drop_dims([dim])
    for name, each in moved.items():
        values = da.stack([stored[f"c{firsts[name] + i}"].data for i in range(widths[name])], axis=1).rechunk({1: -1})
        values = values.reshape(each.shape).astype(each.dtype if each.dtype.kind not in "UT" else object)
        result[name] = xr.Variable(each.dims, values, each.attrs)
    return result.set_coords(list(data.coords))


def _well_chunked(data: xr.Dataset, feature_dim: Any) -> xr.Dataset:
    """Neighbouring chunks are joined and large ones cut; nothing is shuffled, so memory stays bounded."""
    largest = max(data.variables.values(), key=lambda variable: variable.size)
    for variable in data.variables.values():
        if variable.chunks:
            limits.CHUNK_BYTES.require(math.prod(variable.data.chunksize) * variable.dtype.itemsize)
    dims = [dim for dim in largest.dims if dim not in as_dims(feature_dim or "feature")]
    width = largest.size // max(1, math.prod(largest.sizes[dim] for dim in dims))
    rows = (
        rows_per_batch(len(data.variables))
        if largest.ndim == 1
        else max(1, _CHUNK_BYTES // (width * largest.dtype.itemsize))
    )
    grid = tuple(edges_of(largest.chunksizes.get(dim, [largest.sizes[dim]])) for dim in dims)
    grid = merged(split(grid, rows, range(len(dims))), rows, range(len(dims))[::-1])
    return data.chunk(
        {**dict.fromkeys(data.dims, -1), **{d: max(1, *sizes(e)) for d, e in zip(dims, grid, strict=True)}}
    )


def _masked(data: xr.Dataset, na_values: Sequence[str]) -> xr.Dataset:
    """The store keeps no convention but NaN. Whole numbers stay so, if none is missing."""
    warn_of_absent_chunks(variable.data for variable in data.variables.values() if variable.chunks)
    variables = {}
    for name in data.data_vars:
        before = data.variables[name]
        after = masked(before, str(name), na_values)
        is_whole = (
            before.dtype.kind in "iu" and after.dtype.kind == "f" and not is_packed(before) and not after.isnull().any()
        )
        variables[name] = after.copy(data=before.data) if is_whole else after
    return data.assign(variables)


def _prepared(options: spec.Ingest, kind: str, files: Sequence[Location], folder: Path) -> xr.Dataset:
    keys = [key for key in (options.sequence, options.time) if key is not None]
    if kind == "CSV":
        data = _masked(_from_csv(files, options, keys, folder), options.na_values or ())
    else:
        data = open_input(options.input, options.feature_dim, **options.keywords(spec.ReadingOptions))
        data.attrs.pop(READING, None)
        _require_names([*(options.variables or ()), *keys], list(data.variables))
        data = data[list(dict.fromkeys([*options.variables, *keys]))] if options.variables else data
        data = _masked(with_doubtful_ranges(data), options.na_values or ())
        if len({data[key].dims for key in keys}) > 1 or any(data[key].ndim != 1 for key in keys):
            raise BigmixError(f"To sort by {listing(keys)}, each must have one value for each row of a table.")
        if options.sequence is None and options.time in data.dims:
            data = data.sortby(options.time) if not data.indexes[options.time].is_monotonic_increasing else data
        elif keys:
            data = _sorted_dataset(data, keys, folder)
    if keys:
        ids, times = (None if key is None else data[key].data for key in (options.sequence, options.time))
        find_sequences(Layout(time=options.time, sequence=options.sequence), data[keys[0]].size, ids, times)
    return _well_chunked(data, options.feature_dim)


def ingest(options: spec.Ingest, writer: Writer) -> dict[str, Any]:
    source, target = Location.of(options.input), writer.target.location
    with opening(source):
        kind, files = find_input(source)
    for file in files:
        target.require_apart(file)
    if options.scratch and not Path(options.scratch).is_dir():
        raise BigmixError(f"There is no folder at {options.scratch}, which --scratch names. Make it first.")
    identity = fingerprint(files, options.model_dump(exclude={"overwrite", "scratch", "output"}, exclude_defaults=True))
    writer.restore()
    was_done = writer.target.require_replaceable(identity) is not None
    if not was_done:
        # Beside the output there is room for the data, which the system's folder may not have.
        scratch = options.scratch or (target.parent.url if target.is_local else None)
        for stale in target.neighbours("sorting-"):
            stale.remove()
        prefix = target.beside("sorting-").url.rpartition("/")[2]
        with tempfile.TemporaryDirectory(prefix=prefix, dir=scratch) as folder, dask.config.set(num_workers=2):
            plan = writer.target.format.plan(Content(_prepared(options, kind, files, Path(folder))))
            writer.publish(replace(plan, fingerprint=identity))
    stored = open_input(target)
    return {
        "log_likelihood": None,
        "variables": list(stored.data_vars),
        "sizes": dict(stored.sizes),
        "output": target.url,
        "status": "already done" if was_done else "written",
    }
