"""Parquet files as one Dataset along `row`."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import xarray as xr
from dask.base import tokenize
from dask.task_spec import DataNode, Task, TaskRef

from bigmix.blocks.graphs import read_name
from bigmix.blocks.origin import Origin
from bigmix.blocks.plan import block_bytes
from bigmix.data.tabular import partitions
from bigmix.data.tabular.forms import ColumnForm, is_list_of_numbers, stored, stored_type
from bigmix.data.tabular.partitions import LazyTable, Partitions
from bigmix.data.tabular.survey import common_form
from bigmix.data.tabular.table import UNNAMED_INDEX, MemoryTable, dataset_of, require_distinct, row_dim
from bigmix.data.tabular.use import ALL_COLUMNS, ColumnUse
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Integers
from bigmix.storage.fingerprint import snapshot_of
from bigmix.storage.inputs.finding import InputFiles
from bigmix.storage.inputs.parquet_files import ParquetFile, RowGroups
from bigmix.storage.parallel import in_parallel

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_MOST_ROWS = 2**20


def _stored_names(file: ParquetFile) -> list[str]:
    """List a file's columns, with pandas' index unless that is unnamed and holds plain numbers.

    pandas stores such an index in some files and not in others, and it means nothing across them.
    """
    require_distinct(file.schema.names)
    names = [name for name, kind in file.types.items() if not (UNNAMED_INDEX.fullmatch(name) and kind == pa.int64())]
    if file.index.counted is not None:
        names.append(file.index.counted.name)
    return names


def _form_in(file: ParquetFile, name: str) -> ColumnForm:
    """Give a column's form in one file, as far as the schema tells it."""
    kind = file.types.get(name, pa.int64())  # An index that only counts is not stored.
    return ColumnForm(name, kind, has_nulls=False)


def _common_form_in(files: Sequence[ParquetFile], name: str) -> ColumnForm:
    """Give a column's form in all of some files. If their types clash, its fault names a file of each type."""
    form = common_form([_form_in(file, name) for file in files])
    if not form.fault:
        return form

    examples: dict[str, ParquetFile] = {}
    for file in files:
        examples.setdefault(str(_form_in(file, name).type), file)
    types = ", and ".join(f"{kind} in {file.location}" for kind, file in examples.items())
    return replace(form, fault=f"The column {name!r} has different types: {types}. Give it one in all files.")


def _stored_forms(files: Sequence[ParquetFile]) -> dict[str, ColumnForm]:
    """Give the forms of the columns that the files hold. A column that some file lacks has a fault."""
    holders: dict[str, list[ParquetFile]] = {}
    for file in files:
        for name in _stored_names(file):
            holders.setdefault(name, []).append(file)

    forms = {}
    for name, holding in holders.items():
        forms[name] = _common_form_in(holding, name)
        if len(holding) < len(files):
            lacking = next(file for file in files if file not in holding)
            fault = (
                f"{lacking.location} has the columns {listing(_stored_names(lacking))}, and lacks {name!r}, which "
                f"{holding[0].location} has. Give all files that column, or do not use it."
            )
            forms[name] = ColumnForm(name, pa.null(), fault=fault)
    return forms


def _folder_forms(files: Sequence[ParquetFile]) -> dict[str, ColumnForm]:
    """Give the forms of the columns in the folders' names. They are text, unless all values are plain integers."""
    forms = {}
    for name in dict.fromkeys(name for file in files for name in file.folder_values):
        values = {file.folder_values.get(name) for file in files}
        are_whole = all(_WHOLE_NUMBER.fullmatch(value) for value in values if value is not None)
        forms[name] = ColumnForm(name, pa.int64() if are_whole else pa.string(), has_nulls=None in values)
    return forms


def _partitions_of(file: ParquetFile, most_rows: int) -> Iterator[RowGroups]:
    """Cut a file into partitions, each of as many consecutive row groups as fit into `most_rows`."""
    n_groups = len(file.group_lengths)
    edges = np.cumsum([0, *file.group_lengths]).tolist()
    first = 0
    for stop in range(1, n_groups + 1):
        rows = range(edges[first], edges[stop])
        is_full = stop == n_groups or edges[stop + 1] - rows.start > most_rows
        if is_full and rows:
            yield RowGroups(file, range(first, stop), rows)
            first = stop


def _ticks(part: RowGroups, name: str, unit: str) -> Integers:
    """Read a column of INT96 times as numbers of some unit since 1970, without its nulls."""
    times = part.file.read(part.numbers, [name], unit)[name]
    return times.drop_null().cast(pa.int64()).to_numpy()


def _needs_nanoseconds(name: str, parts: Sequence[RowGroups]) -> bool:
    """Tell whether a column of INT96 times must be read in nanoseconds.

    Such times have both nanoseconds and a wide range of years. In 64 bits, they keep only one of the two.
    """
    has_nanoseconds = False
    has_distant_dates = False
    for part in parts:
        micro = _ticks(part, name, "us")
        nano = _ticks(part, name, "ns")
        has_nanoseconds |= bool((nano != micro * 1000).any())  # Where they overflow, both wrap around alike.
        has_distant_dates |= bool((np.abs(micro) > np.iinfo(np.int64).max // 1000).any())
    if has_nanoseconds and has_distant_dates:
        raise BigmixError(
            f"The times of {name!r} have nanoseconds, and also dates outside 1678 to 2261. No type holds both. "
            "Round them, or do not use that column."
        )
    return has_nanoseconds


def _with_nulls_and_width(
    form: ColumnForm, files: Sequence[ParquetFile], parts: Sequence[RowGroups], may_read: bool
) -> ColumnForm:
    """Add to a form what its NumPy type depends on: whether it has nulls, and how long its lists are.

    If the footers do not tell, the column is read. One that may not be read is taken to have nulls.
    """
    kind = stored_type(form.type)
    has_lists = is_list_of_numbers(kind)
    if has_lists and pa.types.is_fixed_size_list(kind):
        return replace(form, width=max(kind.list_size, 1))
    if not (has_lists or pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return form

    if not has_lists:
        nulls_by_footers = {file.facts(form.name).has_nulls for file in files if form.name in file.types}
        if True in nulls_by_footers:
            return replace(form, has_nulls=True)
        if None not in nulls_by_footers:
            return form

    if not may_read:
        return replace(form, has_nulls=True)
    as_read = common_form([ColumnForm.of(form.name, part.select([form.name])[form.name]) for part in parts])
    return replace(form, has_nulls=as_read.has_nulls, width=as_read.width)


def _lazy_table(parts: Sequence[RowGroups], forms: Sequence[ColumnForm]) -> LazyTable:
    """Make a table whose graph holds each footer once, for all of that file's partitions."""
    files = list(dict.fromkeys(part.file for part in parts))
    # A footer's size and its rows nearly always change with its file. The writer also compares the origin's snapshot.
    places = [(file.location.url, file.metadata.serialized_size, file.folder_values) for file in files]
    cuts = [(part.numbers.start, part.rows.stop) for part in parts]
    name = read_name(tokenize(places, cuts, sorted(parts[0].in_nanoseconds)))

    footers = {file: f"{name}-footer-{i}" for i, file in enumerate(files)}
    layer: dict[object, object] = {key: DataNode(key, file) for file, key in footers.items()}
    for i, part in enumerate(parts):
        numbers = DataNode(None, part.numbers)
        rows = DataNode(None, part.rows)
        in_nanoseconds = DataNode(None, part.in_nanoseconds)
        layer[name, i] = Task((name, i), RowGroups, TaskRef(footers[part.file]), numbers, rows, in_nanoseconds)

    locations = [file.location for file in files]
    origin = Origin("Parquet", [*locations, snapshot_of(locations)])  # The footers hold only for these versions.
    lengths = tuple(len(part.rows) for part in parts)
    return LazyTable(Partitions({name: layer}, name, lengths, origin), forms)


def _read_now(parts: Sequence[RowGroups], forms: Sequence[ColumnForm]) -> MemoryTable:
    """Read some columns of all the partitions into memory."""
    tables = in_parallel(partial(RowGroups.select, names=[form.name for form in forms]), parts)
    columns = {}
    completed = []
    for form in forms:
        chunks = [chunk for table in tables for chunk in form.conformed(table[form.name]).chunks]
        cells = pa.chunked_array(chunks, stored_type(form.type))
        columns[form.name] = cells
        completed.append(replace(ColumnForm.of(form.name, stored(cells)), type=form.type))
    return MemoryTable(columns, completed)


def _columns_in_nanoseconds(
    forms: Sequence[ColumnForm], files: Sequence[ParquetFile], parts: Sequence[RowGroups]
) -> frozenset[str]:
    """Find the columns of INT96 times that microseconds would round."""
    times = [form.name for form in forms if pa.types.is_timestamp(form.type)]
    int96 = [name for name in times if any(file.facts(name).is_int96 for file in files)]
    return frozenset(name for name in int96 if _needs_nanoseconds(name, parts))


def _files_with_rows(source: InputFiles) -> list[ParquetFile]:
    all_files = in_parallel(partial(ParquetFile.at, root=source.root), source.files)
    files = [file for file in all_files if file.metadata.num_rows]
    if not files:
        raise BigmixError(f"{source.files[0]} has no rows.")
    return files


def _coordinates(
    files: Sequence[ParquetFile], forms: Mapping[str, ColumnForm], in_folders: Collection[str]
) -> set[str]:
    """Give the columns that become coordinates: pandas' indexes, and the values in the folders' names."""
    counted = [file.index.counted.name for file in files if file.index.counted]
    names = {*files[0].index.columns, *counted, *in_folders}
    return {name for name in names if name in forms and not forms[name].fault}


def _n_cells(files: Sequence[ParquetFile], forms: Sequence[ColumnForm]) -> int:
    """Count the cells of some columns, and the items of their lists too."""
    n_rows = sum(file.metadata.num_rows for file in files)
    nested = [form.name for form in forms if pa.types.is_nested(stored_type(form.type))]
    n_items = sum(file.facts(name).n_values for file in files for name in nested)
    return n_rows * len(forms) + n_items


def _partitions(files: Sequence[ParquetFile], n_cells: int) -> list[RowGroups]:
    """Cut the files so that a partition's cells in use, as floats, fill at most a quarter of a block."""
    n_rows = sum(file.metadata.num_rows for file in files)
    n_bytes = 8 * max(n_cells, 1)
    most_rows = min(_MOST_ROWS, block_bytes() * n_rows // (4 * n_bytes))
    return [part for file in files for part in _partitions_of(file, most_rows)]


def open_parquet(source: InputFiles, use: ColumnUse = ALL_COLUMNS, *, lazily: bool = False) -> xr.Dataset:
    """Open a table. The columns in use are read now if they are small, and all others are lazy."""
    files = _files_with_rows(source)
    forms = _stored_forms(files)
    in_folders = {name: form for name, form in _folder_forms(files).items() if name not in forms}
    forms |= in_folders

    coordinates = _coordinates(files, forms, in_folders)
    used = {*use.needed(forms), *coordinates}
    readable = [form for name, form in forms.items() if name in used and not form.fault]
    n_cells = _n_cells(files, readable)
    parts = _partitions(files, n_cells)

    in_nanoseconds = _columns_in_nanoseconds(readable, files, parts)
    parts = [replace(part, in_nanoseconds=in_nanoseconds) for part in parts]
    for name in in_nanoseconds:
        forms[name] = replace(forms[name], type=pa.timestamp("ns", forms[name].zone))

    dim = row_dim(forms)
    variables = {}
    if not lazily and n_cells <= partitions.CELLS_IN_MEMORY:
        in_memory = _read_now(parts, [forms[form.name] for form in readable])
        variables = in_memory.variables(dim, use.exact_among(forms, also=coordinates))

    unread = [
        _with_nulls_and_width(form, files, parts, name in used) for name, form in forms.items() if name not in variables
    ]
    variables |= _lazy_table(parts, unread).variables(dim, None)
    return dataset_of({name: variables[name] for name in forms}, coordinates)
