"""Any input as well-chunked Zarr, in bounded memory. A long table is sorted on the way."""

import math
import tempfile
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import dask
import xarray as xr

from bigmix import limits
from bigmix.blocks.batches import rows_per_batch
from bigmix.blocks.plan import edges_of, merged, sizes, split
from bigmix.blocks.sorting import Sorted
from bigmix.data.missing.marks import is_packed
from bigmix.data.missing.masking import masked, with_doubtful_ranges
from bigmix.data.time.ordering import require_keys
from bigmix.data.time.sequences import find_sequences
from bigmix.data.time.survey import KeyReading
from bigmix.errors import BigmixError, listing
from bigmix.jobs import spec
from bigmix.jobs.ingest_input import open_for_ingest
from bigmix.jobs.inputs import find_apart
from bigmix.kernels.memory import Array
from bigmix.schema import Layout, as_dims
from bigmix.storage.fingerprint import fingerprint, snapshot_of
from bigmix.storage.inputs.finding import InputFiles
from bigmix.storage.inputs.opening import FeatureDim, open_input, opening
from bigmix.storage.location import Location
from bigmix.storage.names import with_escaped_names
from bigmix.storage.results.encoding import encoded, with_plain_coordinates
from bigmix.storage.results.plan import Content
from bigmix.storage.results.writer import Writer

_CHUNK_BYTES = 32_000_000


def _values_of(variables: xr.Dataset | dict[Hashable, xr.Variable], name: str | None) -> Array | None:
    return None if name is None else variables[name].data


def _sorted_rows(data: xr.Dataset, layout: Layout) -> xr.Dataset:
    """Sort a long table by sequence and time, through files."""
    (row_dim,) = data[layout.sequence or layout.time].dims
    columns = {}
    for name, variable in with_plain_coordinates(data).variables.items():
        if row_dim in variable.dims:
            # Calendar dates sort as the numbers that they are stored as, and other objects are text or are refused.
            plain = encoded(str(name), variable) if variable.dtype == object else variable.to_base_variable()
            columns[name] = plain.transpose(row_dim, ...)

    ids = _values_of(columns, layout.sequence)
    times = _values_of(columns, layout.time)
    require_keys(layout, ids, times)
    if times is not None and times.dtype.kind not in "iufmM":
        raise BigmixError(f"{layout.time!r} must hold numbers or dates to order the rows. Convert it.")

    rows = Sorted.of(ids, times, [column.data for column in columns.values()], by_value=True)
    sorted_columns = {}
    for (name, column), values in zip(columns.items(), rows.columns, strict=True):
        sorted_columns[name] = xr.Variable(column.dims, values, column.attrs)
    return data.drop_dims([row_dim]).assign(sorted_columns).set_coords(list(data.coords))


def _sorted(data: xr.Dataset, options: spec.Ingest) -> xr.Dataset:
    """Sort by sequence and time, and check the sequences as a fit would."""
    keys = options.sort_keys
    if len({data[key].dims for key in keys}) > 1 or any(data[key].ndim != 1 for key in keys):
        raise BigmixError(f"To sort by {listing(keys)}, each must have one value for each row of a table.")

    layout = Layout(time=options.time, sequence=options.sequence)
    if options.sequence is not None or options.time not in data.dims:
        data = _sorted_rows(data, layout)
    elif not data.indexes[options.time].is_monotonic_increasing:
        data = data.sortby(options.time)

    n_rows = data[keys[0]].size
    find_sequences(KeyReading(layout), n_rows, _values_of(data, options.sequence), _values_of(data, options.time))
    return data


def _rows_per_chunk(data: xr.Dataset, largest: xr.Variable, row_dims: Sequence[Hashable]) -> int:
    """Size the chunks of a table by its number of columns, and those of arrays by the bytes of the `largest`."""
    if largest.ndim == 1:
        return rows_per_batch(len(data.variables))
    n_rows = math.prod(largest.sizes[dim] for dim in row_dims)
    bytes_per_row = largest.size // max(1, n_rows) * largest.dtype.itemsize
    return max(1, _CHUNK_BYTES // bytes_per_row)


def _well_chunked(data: xr.Dataset, feature_dim: FeatureDim) -> xr.Dataset:
    """Join neighbouring chunks and cut large ones. Nothing is shuffled, so memory stays bounded."""
    for variable in data.variables.values():
        if variable.chunks:
            limits.CHUNK_BYTES.require(math.prod(variable.data.chunksize) * variable.dtype.itemsize)

    largest = max(data.variables.values(), key=lambda variable: variable.size)
    if largest.ndim > 1 and not largest.size:
        empty_dims = [dim for dim, size in largest.sizes.items() if not size]
        raise BigmixError(f"The input holds no values: it is empty along {listing(empty_dims)}. Check the input.")

    feature_dims = as_dims(feature_dim or "feature")
    row_dims = [dim for dim in largest.dims if dim not in feature_dims]
    rows_per_chunk = _rows_per_chunk(data, largest, row_dims)

    grid = tuple(edges_of(largest.chunksizes.get(dim, [largest.sizes[dim]])) for dim in row_dims)
    axes = range(len(row_dims))
    grid = split(grid, rows_per_chunk, axes)
    grid = merged(grid, rows_per_chunk, axes[::-1])

    lengths = dict.fromkeys(data.dims, -1)
    for dim, edges in zip(row_dims, grid, strict=True):
        lengths[dim] = max(1, *sizes(edges))
    return data.chunk(lengths)


def _masked_variable(variable: xr.Variable, name: str, na_values: Sequence[str]) -> xr.Variable:
    """Turn every mark of a missing value into NaN. Whole numbers stay whole if none is missing."""
    result = masked(variable, name, na_values)
    became_real = variable.dtype.kind in "iu" and result.dtype.kind == "f"
    if became_real and not is_packed(variable) and not result.isnull().any():
        return result.copy(data=variable.data)
    return result


def _masked(data: xr.Dataset, options: spec.Ingest) -> xr.Dataset:
    """Mask every variable but the ids, since the store keeps no convention but NaN."""
    candidates = with_doubtful_ranges(data)
    if options.sequence is not None:
        candidates = candidates.drop_vars([options.sequence])
    na_values = options.na_values or ()
    return data.assign(
        {name: _masked_variable(candidates.variables[name], str(name), na_values) for name in candidates.data_vars}
    )


def _prepared(input_files: InputFiles, options: spec.Ingest) -> xr.Dataset:
    """Give the data as it is to be stored."""
    with opening(Location.of(options.input)):
        data = open_for_ingest(input_files, options)
    data = _masked(data, options)
    if options.sort_keys:
        data = _sorted(data, options)
    return with_escaped_names(_well_chunked(data, options.feature_dim))


@contextmanager
def _scratch_folder(target: Location, parent: str | None) -> Iterator[None]:
    """Give Dask a folder for the sort's files, after removing any that a killed run has left."""
    if not parent and target.is_local:
        parent = target.parent.url  # Beside the output there is room, which the system's folder may not have.
    for stale in target.neighbours("sorting-"):
        stale.remove()
    with (
        tempfile.TemporaryDirectory(prefix=target.beside("sorting-").name, dir=parent or None) as folder,
        dask.config.set({"num_workers": 2, "temporary-directory": folder}),
    ):
        yield


def ingest(options: spec.Ingest, writer: Writer) -> dict[str, Any]:
    """Convert the input, unless the output already holds it, and give a summary."""
    target = writer.target.location
    input_files = find_apart(Location.of(options.input), [target])
    if options.scratch and not Path(options.scratch).is_dir():
        raise BigmixError(f"There is no folder at {options.scratch}, which --scratch names. Make it first.")

    snapshot = snapshot_of(input_files.files)
    facts = options.model_dump(exclude={"overwrite", "scratch", "output"}, exclude_defaults=True)
    identity = fingerprint(input_files.files, facts, snapshot=snapshot)
    writer.restore()
    was_done = writer.target.require_replaceable(identity) is not None

    if not was_done:
        with _scratch_folder(target, options.scratch):
            plan = writer.target.format.plan(Content(_prepared(input_files, options)))
            # A store that is only copied is watched through its arrays, which lets it grow meanwhile.
            is_copy = input_files.format == "Zarr" and not options.sort_keys
            watched = plan.sources if is_copy else snapshot
            writer.publish(replace(plan, fingerprint=identity, sources=watched))

    stored = open_input(target)
    return {
        "log_likelihood": None,
        "variables": list(stored.data_vars),
        "sizes": dict(stored.sizes),
        "output": str(target),
        "status": "already done" if was_done else "written",
    }
