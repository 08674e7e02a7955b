"""What a pass over a table's partitions learns of its columns."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigmix.data.tabular.forms import (
    ColumnForm,
    columns_of,
    decoded_type,
    is_bytes,
    is_list_of_numbers,
    is_number,
    is_text,
    list_lengths,
    stored,
)
from bigmix.errors import listing


def _checksum_of_words(words: pa.ChunkedArray) -> int:
    """Give the checksum of text or bytes, from the list of the distinct values and each cell's place in that list."""
    encoded = words.dictionary_encode().combine_chunks()
    distinct = encoded.dictionary.cast(pa.large_binary())
    as_one_list = pa.LargeListArray.from_arrays([0, len(distinct)], distinct)
    joined = pc.binary_join(as_one_list, pa.scalar(b"\0", distinct.type))[0].as_buffer()
    return zlib.crc32(encoded.indices.to_numpy().data, zlib.crc32(joined))


def _checksum_of_present(cells: pa.ChunkedArray) -> int:
    """Give the checksum of cells among which is no null."""
    kind = cells.type
    if is_text(kind) or is_bytes(kind):
        return _checksum_of_words(cells)
    if pa.types.is_decimal(kind):
        return _checksum_of_words(cells.cast(pa.string()))
    if pa.types.is_time(kind) or pa.types.is_date(kind):
        return _checksum_of_present(cells.cast(f"int{kind.bit_width}"))
    if is_number(kind) or pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        return zlib.crc32(cells.to_numpy().view(np.uint8).data)
    if is_list_of_numbers(kind):
        return zlib.crc32(list_lengths(cells).data, checksum(pc.list_flatten(cells)))
    unabridged = cells.combine_chunks().to_string(window=2**29, container_window=2**29)
    return zlib.crc32(unabridged.encode())


def checksum(cells: pa.ChunkedArray) -> int:
    """Give a checksum of the values in their order, however Arrow has laid them out."""
    cells = stored(cells)
    if not len(cells):
        return 0
    if not cells.null_count:
        return _checksum_of_present(cells)

    null_bits = np.packbits(cells.is_null().to_numpy())
    return zlib.crc32(null_bits.data, checksum(cells.drop_null()))


@dataclass(frozen=True)
class Survey:
    """The length of one partition, and the form and the checksum of each of its columns."""

    n_rows: int
    forms: Sequence[ColumnForm]
    checksums: Mapping[str, int]

    @classmethod
    def of(cls, table: pa.Table) -> "Survey":
        columns = columns_of(table)
        forms = [ColumnForm.of(name, cells) for name, cells in columns.items()]
        return cls(table.num_rows, forms, {name: checksum(cells) for name, cells in columns.items()})


def common_form(forms: Sequence[ColumnForm]) -> ColumnForm:
    """Give a column's form from those of its parts. Its type is the narrowest that holds all of theirs."""
    first = forms[0]
    widths = [form.width for form in forms if form.width is not None]
    joined = replace(first, has_nulls=any(form.has_nulls for form in forms), width=max(widths, default=None))
    if all(form.type == first.type for form in forms):
        return joined

    decoded = [decoded_type(form.type) for form in forms]
    kinds = list({str(kind): kind for kind in decoded}.values())
    try:
        schema = pa.unify_schemas([pa.schema([("", kind)]) for kind in kinds], promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        fault = f"The column {first.name!r} has the types {listing(kinds)} in different parts. Give it one in all."
        return ColumnForm(first.name, pa.null(), fault=fault)
    return replace(joined, type=schema.types[0])


def common_forms(surveys: Sequence[Survey]) -> list[ColumnForm]:
    """Give the form of each column of a table, from the surveys of its partitions."""
    by_partition = [survey.forms for survey in surveys]
    return [common_form(forms) for forms in zip(*by_partition, strict=True)]
