"""Opening the input of `bigmix ingest`, with only the variables that are asked for."""

from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain

import pyarrow as pa
import xarray as xr

from bigmix.data.column_views import with_wanted_case
from bigmix.data.reading_options import with_units
from bigmix.data.tabular.streams import from_stream
from bigmix.data.tabular.text import exact_cells, filled_rows
from bigmix.data.tabular.use import ALL_COLUMNS, ColumnUse, in_their_case
from bigmix.errors import BigmixError, listing
from bigmix.jobs import spec
from bigmix.jobs.inputs import with_whole_names
from bigmix.schema import FAULT, READING
from bigmix.storage.inputs.finding import InputFiles
from bigmix.storage.inputs.opening import csv_options, open_files, options_for
from bigmix.storage.inputs.text.table import TextTable


def _require_names(names: Sequence[str], offered: Sequence[Hashable], matched: Container[Hashable]) -> None:
    unknown = [name for name in names if name not in matched]
    if unknown:
        raise BigmixError(f"The data has no variable {listing(unknown)}; it has {listing(offered)}.")


def _require_no_fault(all_attributes: Iterable[Mapping[str, object]]) -> None:
    """Refuse a column that could not be read as numbers or dates."""
    faults = [attributes[FAULT] for attributes in all_attributes if FAULT in attributes]
    if faults:
        raise BigmixError(faults[0])


def _id_type(table: TextTable, name: str) -> pa.DataType:
    """Choose the type of a column of ids: integers if no id would change its spelling as one, and otherwise text."""
    for batch in table.batches([name]):
        cells = batch.cells[name].drop_null()
        if len(cells) and exact_cells(pa.chunked_array([cells])).type != pa.int64():
            return pa.string()
    return pa.int64()


def _batches(table: TextTable, names: list[str], id_name: str | None, will_sort: bool) -> Iterator[pa.RecordBatch]:
    """Read some columns of a text table, with the ids exactly as they are written."""
    id_type = None if id_name is None else _id_type(table, id_name)
    names_to_read = table.names if will_sort else names  # Only all of a row's cells tell whether it is empty.
    for values, cells in table.batches(names_to_read):
        batch = values.select(names)
        if id_name is not None:
            batch = batch.set_column(names.index(id_name), id_name, cells[id_name].cast(id_type))
        if will_sort:
            # A row with no cell has no id and no time, and so no place among the others.
            batch = batch.filter(filled_rows(cells.columns))
        yield batch


def _from_text(input_files: InputFiles, options: spec.Ingest) -> xr.Dataset:
    """Read text in bounded memory, which no other command does."""
    reading = options_for("CSV", options.keywords(spec.ReadingOptions), {})
    table = TextTable(input_files.files, csv_options(reading))
    options = with_whole_names(options, table.names)

    wanted = [*(options.variables or table.names), *options.sort_keys]
    # A key is matched by itself too, so that "Time" finds the column "time" even if that is among the variables.
    columns = in_their_case(wanted, table.names) | in_their_case(options.sort_keys, table.names)
    _require_names(wanted, table.names, columns)
    names = list(dict.fromkeys(columns[name] for name in wanted))
    id_name = columns.get(options.sequence) if options.sequence else None
    attributes = {name: table.attributes[name] for name in names if name != id_name}
    _require_no_fault(attributes.values())

    batches = _batches(table, names, id_name, will_sort=bool(options.sort_keys))
    first = next(batches)
    reader = pa.RecordBatchReader.from_batches(first.schema, chain([first], batches))
    data = from_stream(reader, ALL_COLUMNS)

    for name, column_attributes in attributes.items():
        data.variables[name].attrs.update(column_attributes)
    data = with_units(data, reading.get("units", {}), are_required=True)
    return data if options.variables else data.set_coords(table.index)


def open_for_ingest(input_files: InputFiles, options: spec.Ingest) -> xr.Dataset:
    """Open the variables that are asked for, and those to sort by."""
    if input_files.format == "CSV":
        data = _from_text(input_files, options)
    else:
        use = ColumnUse(frozenset([*options.variables, *options.sort_keys])) if options.variables else ALL_COLUMNS
        data = open_files(input_files, options.keywords(spec.ReadingOptions), {}, options.feature_dim, use)

    options = with_whole_names(options, data.variables)
    wanted = list(dict.fromkeys([*(options.variables or ()), *options.sort_keys]))
    data = with_wanted_case(data, wanted)
    _require_names(wanted, list(data.variables), data.variables)
    if options.variables:
        data = data[wanted]

    _require_no_fault(variable.attrs for variable in data.variables.values())
    for variable in data.variables.values():
        variable.attrs.pop(READING, None)
    return data
