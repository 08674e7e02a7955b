"""What a pass over a table's partitions learns of its columns."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigmix.errors import listing
from bigmix.labelled.tabular.forms import Form, decoded_type, is_bytes, is_text, stored


def checksum(cells: pa.ChunkedArray) -> int:
    """Of the values in their order, however Arrow has laid them out."""
    present = stored(cells).drop_null()
    total = zlib.crc32(np.packbits(cells.is_null().to_numpy()).data if cells.null_count else b"")
    if is_text(present.type) or is_bytes(present.type):
        encoded = present.dictionary_encode().combine_chunks()
        words = encoded.dictionary.cast(pa.large_binary())
        joined = pc.binary_join(pa.LargeListArray.from_arrays([0, len(words)], words), pa.scalar(b"\0", words.type))
        return zlib.crc32(encoded.indices.to_numpy().data, zlib.crc32(joined[0].as_buffer(), total))
    if pa.types.is_primitive(present.type) and (values := present.to_numpy()).dtype != object:
        return zlib.crc32(values.view(np.uint8).data, total)
    if pa.types.is_list(present.type) or pa.types.is_large_list(present.type):
        return zlib.crc32(pc.list_value_length(present).to_numpy().data, total ^ checksum(pc.list_flatten(present)))
    return zlib.crc32(repr(present.to_pylist()).encode(), total)


@dataclass(frozen=True)
class Survey:
    """Of one partition."""

    n_rows: int
    forms: Sequence[Form]
    checksums: Mapping[str, int]

    @classmethod
    def of(cls, table: pa.Table) -> "Survey":
        columns = dict(zip(table.column_names, table.columns, strict=True))
        forms = [Form.of(name, cells) for name, cells in columns.items()]
        return cls(table.num_rows, forms, {name: checksum(cells) for name, cells in columns.items()})


def common_form(forms: Sequence[Form]) -> Form:
    """Of a column, given those of its parts. Its type is the narrowest that holds theirs."""
    first = forms[0]
    widths = [form.width for form in forms if form.width is not None]
    joined = replace(first, has_nulls=any(form.has_nulls for form in forms), width=max(widths, default=None))
    if all(form.type == first.type for form in forms):
        return joined

    kinds = list({str(kind): kind for kind in (decoded_type(form.type) for form in forms)}.values())
    try:
        schema = pa.unify_schemas([pa.schema([("", kind)]) for kind in kinds], promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid):
        fault = f"The column {first.name!r} has the types {listing(kinds)} in different parts. Give it one in all."
        return Form(first.name, pa.null(), fault=fault)
    return replace(joined, type=schema.types[0])


def common_forms(surveys: Sequence[Survey]) -> list[Form]:
    return [common_form(parts) for parts in zip(*(survey.forms for survey in surveys), strict=True)]
