"""Any input as well-chunked Zarr, in bounded memory. A long table is sorted on the way."""

import math
import tempfile
from collections.abc import Container, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import dask
import pyarrow as pa
import xarray as xr

from bigmix import limits
from bigmix.blocks.batches import rows_per_batch
from bigmix.blocks.plan import edges_of, merged, sizes, split
from bigmix.blocks.sorting import Sorted
from bigmix.data.column_views import with_wanted_case
from bigmix.data.missing.marks import is_packed
from bigmix.data.missing.masking import masked, with_doubtful_ranges
from bigmix.data.reading_options import with_units
from bigmix.data.tabular.streams import from_stream
from bigmix.data.tabular.text import exact_cells, filled_rows
from bigmix.data.tabular.use import ALL_COLUMNS, ColumnUse, in_their_case
from bigmix.data.time.sequences import find_sequences
from bigmix.data.time.timeline import require_keys
from bigmix.errors import BigmixError, listing
from bigmix.jobs import spec
from bigmix.jobs.inputs import find_apart, with_whole_names
from bigmix.schema import FAULT, READING, Layout, as_dims
from bigmix.storage.fingerprint import fingerprint, snapshot_of
from bigmix.storage.inputs.finding import Found
from bigmix.storage.inputs.opening import FeatureDim, csv_options, open_found, open_input, opening, options_for
from bigmix.storage.inputs.text.table import TextTable
from bigmix.storage.location import Location
from bigmix.storage.names import with_escaped_names
from bigmix.storage.results.encoding import encoded, with_plain_coordinates
from bigmix.storage.results.plan import Content
from bigmix.storage.results.writer import Writer

_CHUNK_BYTES = 32_000_000


def _require_names(names: Sequence[str], offered: Sequence[Hashable], matched: Container[Hashable]) -> None:
    if unknown := [name for name in names if name not in matched]:
        raise BigmixError(f"The data has no variable {listing(unknown)}; it has {listing(offered)}.")


def _keys(options: spec.Ingest) -> list[str]:
    return [key for key in (options.sequence, options.time) if key is not None]


def _id_type(table: TextTable, name: str) -> pa.DataType:
    """Ids are text, unless every one is a whole number that is written back the same."""
    parts = (batch.cells[name].drop_null() for batch in table.batches([name]))
    are_whole = all(exact_cells(pa.chunked_array([cells])).type == pa.int64() for cells in parts if len(cells))
    return pa.int64() if are_whole else pa.string()


def _from_text(found: Found, options: spec.Ingest) -> xr.Dataset:
    """In bounded memory, unlike the text of any other command."""
    reading = options_for("CSV", options.keywords(spec.ReadingOptions), {})
    table = TextTable(found.files, csv_options(reading))
    options = with_whole_names(options, table.names)
    wanted = [*(options.variables or table.names), *_keys(options)]
    columns = in_their_case(wanted, table.names) | in_their_case(_keys(options), table.names)
    _require_names(wanted, table.names, columns)
    names = list(dict.fromkeys(columns[name] for name in wanted))
    id_name = columns.get(options.sequence or "")
    attributes = {name: table.attributes[name] for name in names if name != id_name}
    faults = [attrs[FAULT] for attrs in attributes.values() if FAULT in attrs]
    if faults:
        raise BigmixError(faults[0])
    id_type = None if id_name is None else _id_type(table, id_name)

    def batches() -> Iterator[pa.RecordBatch]:
        for values, cells in table.batches(table.names if _keys(options) else names):
            batch = values.select(names)
            if id_name is not None:
                batch = batch.set_column(names.index(id_name), id_name, cells[id_name].cast(id_type))
            # A row with no cell has no id and no time, and so no place among the others.
            yield batch.filter(filled_rows(cells.columns)) if _keys(options) else batch

    stream = batches()
    first = next(stream)
    data = from_stream(pa.RecordBatchReader.from_batches(first.schema, chain([first], stream)), ALL_COLUMNS)
    for name, attrs in attributes.items():
        data.variables[name].attrs.update(attrs)
    data = with_units(data, reading.get("units", {}), are_required=True)
    return data if options.variables else data.set_coords(table.index)


def _opened(found: Found, options: spec.Ingest) -> xr.Dataset:
    """With only the variables that are asked for."""
    if found.format == "CSV":
        data = _from_text(found, options)
    else:
        use = ColumnUse(frozenset([*options.variables, *_keys(options)])) if options.variables else ALL_COLUMNS
        data = open_found(found, options.keywords(spec.ReadingOptions), {}, options.feature_dim, use)
    options = with_whole_names(options, data.variables)
    wanted = list(dict.fromkeys([*(options.variables or ()), *_keys(options)]))
    data = with_wanted_case(data, wanted)
    _require_names(wanted, list(data.variables), data.variables)
    data = data[wanted] if options.variables else data

    for variable in data.variables.values():
        variable.attrs.pop(READING, None)
        if FAULT in variable.attrs:
            raise BigmixError(variable.attrs[FAULT])
    return data


def _sorted_rows(data: xr.Dataset, layout: Layout) -> xr.Dataset:
    (dim,) = data[layout.sequence or layout.time].dims
    moved = {}
    for name, variable in with_plain_coordinates(data).variables.items():
        if dim in variable.dims:
            # Calendar dates sort as the numbers that they are stored as, and other objects are text or are refused.
            plain = encoded(str(name), variable) if variable.dtype == object else variable.to_base_variable()
            moved[name] = plain.transpose(dim, ...)
    ids, times = (None if key is None else moved[key].data for key in (layout.sequence, layout.time))
    require_keys(layout, ids, times)
    if times is not None and times.dtype.kind not in "iufmM":
        raise BigmixError(f"{layout.time!r} must hold numbers or dates to order the rows. Convert it.")

    rows = Sorted.of(ids, times, [variable.data for variable in moved.values()], by_value=True)
    columns = zip(moved.items(), rows.columns, strict=True)
    variables = {name: xr.Variable(variable.dims, values, variable.attrs) for (name, variable), values in columns}
    return data.drop_dims([dim]).assign(variables).set_coords(list(data.coords))


def _sorted(data: xr.Dataset, options: spec.Ingest) -> xr.Dataset:
    """And checked, as a fit would check it."""
    keys = _keys(options)
    if len({data[key].dims for key in keys}) > 1 or any(data[key].ndim != 1 for key in keys):
        raise BigmixError(f"To sort by {listing(keys)}, each must have one value for each row of a table.")
    layout = Layout(time=options.time, sequence=options.sequence)
    if options.sequence is not None or options.time not in data.dims:
        data = _sorted_rows(data, layout)
    elif not data.indexes[options.time].is_monotonic_increasing:
        data = data.sortby(options.time)
    ids, times = (None if key is None else data[key].data for key in (options.sequence, options.time))
    find_sequences(layout, data[keys[0]].size, ids, times)
    return data


def _well_chunked(data: xr.Dataset, feature_dim: FeatureDim) -> xr.Dataset:
    """Neighbouring chunks are joined and large ones cut; nothing is shuffled, so memory stays bounded."""
    largest = max(data.variables.values(), key=lambda variable: variable.size)
    for variable in data.variables.values():
        if variable.chunks:
            limits.CHUNK_BYTES.require(math.prod(variable.data.chunksize) * variable.dtype.itemsize)
    dims = [dim for dim in largest.dims if dim not in as_dims(feature_dim or "feature")]
    width = largest.size // max(1, math.prod(largest.sizes[dim] for dim in dims))
    if largest.ndim == 1:
        rows = rows_per_batch(len(data.variables))
    else:
        rows = max(1, _CHUNK_BYTES // (width * largest.dtype.itemsize))
    grid = tuple(edges_of(largest.chunksizes.get(dim, [largest.sizes[dim]])) for dim in dims)
    axes = range(len(dims))
    grid = split(grid, rows, axes)
    grid = merged(grid, rows, axes[::-1])
    lengths = {dim: max(1, *sizes(edges)) for dim, edges in zip(dims, grid, strict=True)}
    return data.chunk(dict.fromkeys(data.dims, -1) | lengths)


def _masked(data: xr.Dataset, na_values: Sequence[str]) -> xr.Dataset:
    """The store keeps no convention but NaN. Whole numbers stay so, if none is missing."""
    variables = {}
    for name in data.data_vars:
        before = data.variables[name]
        after = masked(before, str(name), na_values)
        is_whole = (
            before.dtype.kind in "iu" and after.dtype.kind == "f" and not is_packed(before) and not after.isnull().any()
        )
        variables[name] = after.copy(data=before.data) if is_whole else after
    return data.assign(variables)


def _prepared(found: Found, options: spec.Ingest) -> xr.Dataset:
    with opening(Location.of(options.input)):
        data = _opened(found, options)
    ids = [] if options.sequence is None else [options.sequence]
    features = _masked(with_doubtful_ranges(data).drop_vars(ids), options.na_values or ())
    data = data.assign({name: features.variables[name] for name in features.data_vars})
    return _well_chunked(_sorted(data, options) if _keys(options) else data, options.feature_dim)


def ingest(options: spec.Ingest, writer: Writer) -> dict[str, Any]:
    source = Location.of(options.input)
    target = writer.target.location
    found = find_apart(source, [target])
    if options.scratch and not Path(options.scratch).is_dir():
        raise BigmixError(f"There is no folder at {options.scratch}, which --scratch names. Make it first.")
    snapshot = snapshot_of(found.files)
    facts = options.model_dump(exclude={"overwrite", "scratch", "output"}, exclude_defaults=True)
    identity = fingerprint(found.files, facts, snapshot=snapshot)
    writer.restore()
    was_done = writer.target.require_replaceable(identity) is not None
    if not was_done:
        # Beside the output there is room for the data, which the system's folder may not have.
        scratch = options.scratch or (target.parent.url if target.is_local else None)
        for stale in target.neighbours("sorting-"):
            stale.remove()
        prefix = target.beside("sorting-").name
        with (
            tempfile.TemporaryDirectory(prefix=prefix, dir=scratch) as folder,
            dask.config.set({"num_workers": 2, "temporary-directory": folder}),
        ):
            plan = writer.target.format.plan(Content(with_escaped_names(_prepared(found, options))))
            # A store that is only copied is watched through its arrays, which lets it grow meanwhile.
            sources = plan.sources if found.format == "Zarr" and not _keys(options) else snapshot
            writer.publish(replace(plan, fingerprint=identity, sources=sources))
    stored = open_input(target)
    return {
        "log_likelihood": None,
        "variables": list(stored.data_vars),
        "sizes": dict(stored.sizes),
        "output": str(target),
        "status": "already done" if was_done else "written",
    }
