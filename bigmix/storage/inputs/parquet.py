"""Parquet files as one Dataset along `row`."""

import re
from collections.abc import Iterator, Mapping, Sequence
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
from bigmix.data.tabular.forms import Form, is_list_of_numbers, stored, stored_type
from bigmix.data.tabular.partitions import LazyTable, Partitions
from bigmix.data.tabular.survey import common_form
from bigmix.data.tabular.table import UNNAMED_INDEX, MemoryTable, dataset_of, require_distinct, row_dim
from bigmix.data.tabular.use import ALL_COLUMNS, ColumnUse
from bigmix.errors import BigmixError, listing
from bigmix.storage.fingerprint import snapshot_of
from bigmix.storage.inputs.finding import Found
from bigmix.storage.inputs.parquet_files import ParquetFile, RowGroups
from bigmix.storage.parallel import in_parallel

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_MOST_ROWS = 2**20


def _stored_names(file: ParquetFile) -> list[str]:
    """pandas stores an index of plain numbers in some files and not in others, and it means nothing across them."""
    require_distinct(file.schema.names)
    names = [name for name, kind in file.types.items() if not (UNNAMED_INDEX.fullmatch(name) and kind == pa.int64())]
    return names if file.index.counted is None else [*names, file.index.counted.name]


def _form_in(file: ParquetFile, name: str) -> Form:
    """As far as the schema tells."""
    kind = file.types.get(name, pa.int64())  # An index that only counts is not stored.
    return Form(name, kind, has_nulls=False)


def _common_form_in(files: Sequence[ParquetFile], name: str) -> Form:
    form = common_form([_form_in(file, name) for file in files])
    if not form.fault:
        return form
    examples: dict[str, ParquetFile] = {}
    for file in files:
        examples.setdefault(str(_form_in(file, name).type), file)
    types = ", and ".join(f"{kind} in {file.location}" for kind, file in examples.items())
    return replace(form, fault=f"The column {name!r} has different types: {types}. Give it one in all files.")


def _stored_forms(files: Sequence[ParquetFile]) -> dict[str, Form]:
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
            forms[name] = Form(name, pa.null(), fault=fault)
    return forms


def _folder_forms(files: Sequence[ParquetFile]) -> dict[str, Form]:
    """They are text, unless each is a whole number that is written back the same."""
    forms = {}
    for name in dict.fromkeys(name for file in files for name in file.folder_values):
        values = {file.folder_values.get(name) for file in files}
        are_whole = all(_WHOLE_NUMBER.fullmatch(value) for value in values if value is not None)
        forms[name] = Form(name, pa.int64() if are_whole else pa.string(), has_nulls=None in values)
    return forms


def _partitions_of(file: ParquetFile, most_rows: int) -> Iterator[RowGroups]:
    """Small row groups are read together."""
    lengths = file.group_lengths
    edges = np.cumsum([0, *lengths]).tolist()
    first = 0
    for stop in range(1, len(edges)):
        is_full = stop == len(lengths) or edges[stop + 1] - edges[first] > most_rows
        if is_full and edges[stop] > edges[first]:
            yield RowGroups(file, range(first, stop), range(edges[first], edges[stop]))
            first = stop


def _needs_nanoseconds(name: str, parts: Sequence[RowGroups]) -> bool:
    """Of INT96 times, which have both nanoseconds and a range that no 64 bits hold with them."""
    has_nanoseconds = False
    is_far = False
    for part in parts:
        micro, nano = (
            part.file.read(part.numbers, [name], unit)[name].drop_null().cast(pa.int64()).to_numpy()
            for unit in ("us", "ns")
        )
        has_nanoseconds |= bool((nano != micro * 1000).any())  # Where they overflow, both wrap around alike.
        is_far |= bool((np.abs(micro) > np.iinfo(np.int64).max // 1000).any())
    if has_nanoseconds and is_far:
        raise BigmixError(
            f"The times of {name!r} have nanoseconds, and also dates outside 1678 to 2261. No type holds both. "
            "Round them, or do not use that column."
        )
    return has_nanoseconds


def _completed(form: Form, files: Sequence[ParquetFile], parts: Sequence[RowGroups], may_read: bool) -> Form:
    """With what its values' NumPy type depends on. The column is read for that, if the footers do not tell."""
    kind = stored_type(form.type)
    has_lists = is_list_of_numbers(kind)
    if has_lists and pa.types.is_fixed_size_list(kind):
        return replace(form, width=max(kind.list_size, 1))
    if not (has_lists or pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        return form

    answers = {file.facts(form.name).has_nulls for file in files if form.name in file.types}
    if not has_lists and (True in answers or None not in answers):
        return replace(form, has_nulls=form.has_nulls or True in answers)
    if not may_read:
        return replace(form, has_nulls=True)
    seen = common_form([Form.of(form.name, part.select([form.name])[form.name]) for part in parts])
    return replace(form, has_nulls=seen.has_nulls, width=seen.width)


def _lazy_table(parts: Sequence[RowGroups], forms: Sequence[Form]) -> LazyTable:
    files = list(dict.fromkeys(part.file for part in parts))
    # A footer's size, and its rows, nearly always change with its file. The stamps are for the writer to compare.
    places = [(file.location.url, file.metadata.serialized_size, file.folder_values) for file in files]
    cuts = [(part.numbers.start, part.rows.stop) for part in parts]
    name = read_name(tokenize(places, cuts, sorted(parts[0].in_nanoseconds)))

    footers = {file: f"{name}-footer-{i}" for i, file in enumerate(files)}
    layer: dict[object, object] = {key: DataNode(key, file) for file, key in footers.items()}
    for i, part in enumerate(parts):
        given = DataNode(None, part.numbers), DataNode(None, part.rows), DataNode(None, part.in_nanoseconds)
        layer[name, i] = Task((name, i), RowGroups, TaskRef(footers[part.file]), *given)
    locations = [file.location for file in files]
    origin = Origin("Parquet", [*locations, snapshot_of(locations)])  # The footers hold only for these versions.
    return LazyTable(Partitions({name: layer}, name, tuple(len(part.rows) for part in parts), origin), forms)


def _read_now(parts: Sequence[RowGroups], forms: Sequence[Form]) -> MemoryTable:
    tables = in_parallel(partial(RowGroups.select, names=[form.name for form in forms]), parts)
    columns = {}
    completed = []
    for form in forms:
        chunks = [chunk for table in tables for chunk in form.conformed(table[form.name]).chunks]
        cells = pa.chunked_array(chunks, stored_type(form.type))
        columns[form.name] = cells
        completed.append(replace(Form.of(form.name, stored(cells)), type=form.type))
    return MemoryTable(columns, completed)


def _with_int96(
    forms: Mapping[str, Form], needed: Sequence[str], parts: Sequence[RowGroups]
) -> tuple[dict[str, Form], list[RowGroups]]:
    files = list(dict.fromkeys(part.file for part in parts))
    times = [name for name in needed if pa.types.is_timestamp(forms[name].type)]
    int96 = [name for name in times if any(file.facts(name).is_int96 for file in files)]
    fine = frozenset(name for name in int96 if _needs_nanoseconds(name, parts))
    changed = {name: replace(forms[name], type=pa.timestamp("ns", forms[name].zone)) for name in fine}
    return {**forms, **changed}, [replace(part, in_nanoseconds=fine) for part in parts]


def open_parquet(found: Found, use: ColumnUse = ALL_COLUMNS, *, lazily: bool = False) -> xr.Dataset:
    """If the columns in use are small, they are read now. No other is, unless it is computed."""
    every_file = in_parallel(partial(ParquetFile.at, root=found.root), found.files)
    files = [file for file in every_file if file.metadata.num_rows]
    if not files:
        raise BigmixError(f"{found.files[0]} has no rows.")
    forms = _stored_forms(files)
    in_folders = {name: form for name, form in _folder_forms(files).items() if name not in forms}
    forms |= in_folders

    indexes = [*files[0].index.columns, *(file.index.counted.name for file in files if file.index.counted)]
    coordinates = {name for name in (*indexes, *in_folders) if name in forms and not forms[name].fault}
    used = {*use.needed(forms), *coordinates}
    needed = [name for name, form in forms.items() if name in used and not form.fault]
    n_rows = sum(file.metadata.num_rows for file in files)
    nested = [name for name in needed if pa.types.is_nested(stored_type(forms[name].type))]
    n_cells = n_rows * len(needed) + sum(file.facts(name).n_values for file in files for name in nested)

    most_rows = min(_MOST_ROWS, block_bytes() * n_rows // (32 * max(n_cells, 1)))
    parts = [part for file in files for part in _partitions_of(file, most_rows)]
    forms, parts = _with_int96(forms, needed, parts)

    dim = row_dim(forms)
    exact = use.exact_among(forms)
    exact = None if exact is None else exact | coordinates
    variables = {}
    if not lazily and n_cells <= partitions.CELLS_IN_MEMORY:
        variables = _read_now(parts, [forms[name] for name in needed]).variables(dim, exact)
    rest = [_completed(form, files, parts, name in used) for name, form in forms.items() if name not in variables]
    variables |= _lazy_table(parts, rest).variables(dim, None)
    return dataset_of({name: variables[name] for name in forms}, coordinates)
