"""A block's values as Arrow cells of the stored type. A value that would change is refused."""

from contextlib import suppress
from enum import Enum, auto

import numpy as np
import pandas as pd
import pyarrow as pa

from bigmix.data.tabular.forms import (
    ColumnForm,
    decimals_as_floats,
    decoded_type,
    is_bytes,
    is_number,
    is_text,
    is_uuid,
    stored,
    stored_type,
    to_cells,
)
from bigmix.kernels.memory import Array
from bigmix.storage.results.format import misfit


def cells_for(field: pa.Field, values: Array, source_type: pa.DataType | None) -> pa.Array:
    """Convert values to the field's type, which for a batch is that of the stored result."""
    values = np.ascontiguousarray(values)
    cells = _plain_cells(values) if source_type is None else to_cells(values, source_type)
    if cells.type == field.type:
        return cells

    with suppress(pa.ArrowException):
        converted = _cast_exactly(cells, field.type)
        if converted is not None:
            return converted
    raise misfit(field.name, str(field.type), str(cells.type), is_text=is_text(decoded_type(cells.type)))


def text_of(values: Array) -> Array:
    """Spell out any objects, with None for a gap."""
    # Of a list, `pd.isna` gives an array.
    return np.array([None if pd.isna(value) is True else str(value) for value in values.ravel()], object)


def inferred_cells(objects: Array) -> pa.Array | None:
    """Convert objects that all have one of Arrow's types, and give None for others."""
    if pd.api.types.infer_dtype(objects) in ("mixed-integer", "mixed-integer-float"):
        return None  # Arrow would make floats of whole numbers beside fractions.
    with suppress(pa.ArrowException, OverflowError, TypeError):
        return pa.array(objects, from_pandas=True)
    return None


def _plain_cells(values: Array) -> pa.Array:
    """Convert values that came from no table. NaN becomes null, which the sums and counts of other programs skip."""
    if values.dtype.kind == "f":
        gaps = np.isnan(values)
        return pa.array(values, mask=gaps if gaps.any() else None)
    if values.dtype.kind not in "OTU":
        return pa.array(values, from_pandas=True)
    cells = inferred_cells(values.astype(object))
    return pa.array(text_of(values), pa.string()) if cells is None else cells


class _TypeFamily(Enum):
    """Types among which a cast keeps the meaning of a value."""

    TEXT = auto()
    NUMBER = auto()
    TIME_OF_DAY = auto()
    TIME = auto()
    STRUCT = auto()
    MAP = auto()
    LIST = auto()
    OTHER = auto()


def _family_of(arrow_type: pa.DataType) -> _TypeFamily:
    plain = stored_type(arrow_type)
    if is_text(plain) or is_bytes(plain):
        return _TypeFamily.TEXT
    if is_number(plain):
        return _TypeFamily.NUMBER
    if pa.types.is_time(plain):  # Arrow would cast a timestamp to it, and drop the date.
        return _TypeFamily.TIME_OF_DAY
    if pa.types.is_temporal(plain):
        return _TypeFamily.TIME
    if pa.types.is_struct(plain):
        return _TypeFamily.STRUCT
    if pa.types.is_map(plain):
        return _TypeFamily.MAP
    if pa.types.is_nested(plain) and hasattr(plain, "value_type"):
        return _TypeFamily.LIST
    return _TypeFamily.OTHER


def _cast_exactly(cells: pa.Array, target: pa.DataType) -> pa.Array | None:
    """Cast cells to a type. If a value would change, give None, or let Arrow raise its error."""
    if pa.types.is_dictionary(target):
        words = _cast_exactly(cells, target.value_type)
        return None if words is None else words.dictionary_encode().cast(target)
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), target)

    has_exact_text = is_number(cells.type) or is_uuid(cells.type) or pa.types.is_time(cells.type)
    if is_text(target) and has_exact_text:
        return pa.array(text_of(ColumnForm.of("", cells).exact(cells)), target)

    if _family_of(cells.type) != _family_of(target):
        return None
    if _has_zone(target) and not _has_zone(cells.type):  # Arrow would take a local time for UTC.
        return None
    if pa.types.is_decimal(cells.type) and pa.types.is_floating(target):
        return decimals_as_floats(cells, target)

    plain = stored(cells).combine_chunks()
    if not _parts_fit(plain, stored_type(target)):
        return None
    converted = plain.cast(target)
    if _loses_silently(target) and not converted.cast(cells.type).equals(cells):
        return None
    return converted


def _has_zone(arrow_type: pa.DataType) -> bool:
    return bool(getattr(arrow_type, "tz", None))


def _loses_silently(target: pa.DataType) -> bool:
    """Tell whether Arrow lets a cast to this type round its values."""
    is_narrow = target in (pa.float16(), pa.float32(), pa.bool_())
    return is_narrow or pa.types.is_date(target) or pa.types.is_decimal(target)


def _parts_fit(cells: pa.Array, target: pa.DataType) -> bool:
    """Check the parts of nested cells, within which Arrow's cast would drop fields, round numbers and parse text."""
    family = _family_of(target)
    if family is _TypeFamily.STRUCT:
        field_types = {field.name: field.type for field in target}
        parts = zip(cells.type, cells.flatten(), strict=True)
        return all(field.name in field_types and _fits(part, field_types[field.name]) for field, part in parts)
    if family is _TypeFamily.MAP:
        return _fits(cells.keys, target.key_type) and _fits(cells.items, target.item_type)
    if family is _TypeFamily.LIST:
        return _fits(cells.flatten(), target.value_type)
    return True


def _fits(cells: pa.Array, target: pa.DataType) -> bool:
    return cells.type == target or _cast_exactly(cells, target) is not None
