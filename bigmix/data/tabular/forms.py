"""An Arrow column as NumPy values, and back, with nothing lost.

NumPy's own type is used where it holds every value. Whole numbers and flags beside a null, and decimals, are Python's
objects. What Python has no exact object for stays one of Arrow's scalars.
"""

import uuid
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bigmix import limits
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array
from bigmix.schema import FAULT, TIME_ZONE

Cells: TypeAlias = pa.Array | pa.ChunkedArray

_PERIOD = "pandas.period"
_UUID = "arrow.uuid"


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def is_number(kind: pa.DataType) -> bool:
    """A column of nothing but nulls may be anything."""
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
    return any(test(kind) for test in tests)


def is_list_of_numbers(kind: pa.DataType) -> bool:
    is_list = pa.types.is_nested(kind) and hasattr(kind, "value_type")
    return is_list and is_number(kind.value_type) and not pa.types.is_null(kind.value_type)


def _extension_name(kind: pa.DataType) -> str | None:
    return kind.extension_name if isinstance(kind, pa.BaseExtensionType) else None


def is_period(kind: pa.DataType) -> bool:
    return _extension_name(decoded_type(kind)) == _PERIOD


def is_uuid(kind: pa.DataType) -> bool:
    return _extension_name(decoded_type(kind)) == _UUID


def decoded_type(kind: pa.DataType) -> pa.DataType:
    """Without the encodings, which change no value."""
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return decoded_type(kind.value_type)
    return kind


def stored_type(kind: pa.DataType) -> pa.DataType:
    """Without encodings or an extension, and in a layout that all of Arrow's functions take."""
    kind = decoded_type(kind)
    if _extension_name(kind):
        return stored_type(kind.storage_type)
    return _without_views(kind)


def _without_views(kind: pa.DataType) -> pa.DataType:
    def inner(field: pa.Field) -> pa.Field:
        return field.with_type(_without_views(field.type))

    if pa.types.is_struct(kind):
        return pa.struct(map(inner, kind))
    if pa.types.is_map(kind):
        return pa.map_(inner(kind.key_field), inner(kind.item_field), kind.keys_sorted)
    if pa.types.is_large_list(kind):
        return pa.large_list(inner(kind.value_field))
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(inner(kind.value_field), getattr(kind, "list_size", -1))
    return {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(kind, kind)


def _stored(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        return _stored(cells.dictionary).take(cells.indices)
    if pa.types.is_run_end_encoded(cells.type):
        return _stored(pc.run_end_decode(cells))
    if _extension_name(cells.type):
        return _stored(cells.storage)
    return cells.cast(stored_type(cells.type))


def stored(cells: Cells) -> pa.ChunkedArray:
    """The same values in their `stored_type`."""
    chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    return pa.chunked_array(map(_stored, chunks), stored_type(cells.type))


def columns_of(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))


def _objects(values: list[object]) -> Array:
    return np.fromiter(values, object, len(values))


def _shared_objects(cells: pa.ChunkedArray) -> Array:
    """Ids repeat, so each distinct one becomes an object once."""
    encoded = cells.dictionary_encode().combine_chunks()
    distinct = np.append(encoded.dictionary.to_numpy(zero_copy_only=False), _objects([None]))
    return distinct[encoded.indices.fill_null(-1).to_numpy()]


def _with_none(cells: pa.ChunkedArray) -> Array:
    """Of whole numbers or flags."""
    values = cells.fill_null(pa.scalar(0).cast(cells.type)).to_numpy().astype(object)
    values[cells.is_null().to_numpy()] = None
    return values


def _exact_floats(cells: pa.ChunkedArray) -> Array:
    """A null becomes NaN. So that `to_cells` can tell them apart, a true NaN gets a minus sign."""
    values = cells.to_numpy()
    is_nan = np.isnan(values)
    if np.count_nonzero(is_nan) == cells.null_count:
        return values
    return np.where(is_nan, np.where(cells.is_null().to_numpy(), np.nan, -np.nan).astype(values.dtype), values)


def _floats(cells: pa.ChunkedArray) -> Array:
    if pa.types.is_decimal(cells.type):  # Arrow's own cast may miss the nearest float.
        cells = cells.cast(pa.string())
    return cells.cast(pa.float32() if cells.type == pa.float32() else pa.float64(), safe=False).to_numpy()


def decimals_as_floats(cells: Cells, kind: pa.DataType) -> Cells:
    """It raises if digits would be lost. Arrow's own cast does not, and may even miss the nearest float."""
    floats = cells.cast(pa.string()).cast(kind)
    if not floats.cast(pa.string()).cast(cells.type).equals(cells):
        raise pa.ArrowInvalid("it has too many digits")
    return floats


def list_lengths(cells: Cells) -> Array:
    return pc.list_value_length(stored(cells)).fill_null(0).to_numpy()


def padded_lists(lengths: Array, values: Array, width: int) -> Array:
    """(lists, width), with NaN after each one's end."""
    limits.FEATURES.require(width)
    limits.PADDED_VALUES.require(len(lengths) * width)
    result = np.full((len(lengths), width), np.nan, np.result_type(values.dtype, np.float32))
    result[np.arange(width) < lengths[:, None]] = values
    return result


@dataclass(frozen=True)
class Form:
    """What must be known of a whole column, so that each of its parts becomes the same NumPy type."""

    name: str
    type: pa.DataType
    has_nulls: bool = True
    width: int | None = None
    """Of the longest list, if the column holds lists of numbers."""
    fault: str | None = None
    """Why it cannot be read. That matters only if it is used."""

    @classmethod
    def of(cls, name: str, cells: Cells) -> "Form":
        has_lists = is_list_of_numbers(stored_type(cells.type))
        width = int(list_lengths(cells).max(initial=1)) if has_lists else None
        return cls(name, cells.type, stored(cells).null_count > 0, width)

    @property
    def holds_numbers(self) -> bool:
        if self.fault is not None or is_period(self.type):
            return False
        return is_number(stored_type(self.type)) or self.width is not None

    @property
    def zone(self) -> str | None:
        return getattr(decoded_type(self.type), "tz", None)

    @property
    def attributes(self) -> dict[str, object]:
        attrs = {TIME_ZONE: self.zone, FAULT: self.fault}
        return {key: value for key, value in attrs.items() if value}

    def conformed(self, cells: Cells) -> pa.ChunkedArray:
        """The files of a table may each have a narrower type."""
        if self.fault:
            raise BigmixError(self.fault)
        return self._cast(stored(cells), stored_type(self.type))

    def _cast(self, cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
        try:
            if pa.types.is_decimal(cells.type) and pa.types.is_floating(kind):
                return decimals_as_floats(cells, kind)
            return cells.cast(kind)
        except pa.ArrowInvalid as error:
            raise BigmixError(f"The column {self.name!r} has a value that {kind} cannot hold: {error}.") from None

    def exact(self, cells: Cells) -> Array:
        """One value for each row."""
        cells = self.conformed(cells)
        kind = cells.type
        if is_period(self.type):
            ordinals = cells.fill_null(pd.NaT.value).to_numpy()
            periods = pd.PeriodIndex.from_ordinals(ordinals, freq=decoded_type(self.type).freq)
            return periods.to_timestamp().to_numpy()
        if is_uuid(self.type):
            return _objects([cell and str(uuid.UUID(bytes=cell)) for cell in cells.to_pylist()])
        if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            if cells.null_count and not self.has_nulls:
                raise BigmixError(f"The column {self.name!r} has nulls, though its table said not. Write it again.")
            return _with_none(cells) if self.has_nulls else cells.to_numpy()
        if pa.types.is_floating(kind):
            return _exact_floats(cells)
        if pa.types.is_date(kind):
            return self._cast(cells, pa.timestamp("us")).to_numpy()
        if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
            return cells.to_numpy()
        if is_text(kind) or is_bytes(kind):
            return _shared_objects(cells)
        if is_number(kind) or (pa.types.is_time(kind) and kind.unit != "ns"):
            return _objects(cells.to_pylist())
        return _objects([cell if cell.is_valid else None for cell in cells])

    def numbers(self, cells: Cells) -> Array:
        """As a feature or a covariate takes them, with NaN for nulls. Lists become a matrix."""
        cells = self.conformed(cells)
        if self.width is not None:
            return padded_lists(list_lengths(cells), _floats(pc.list_flatten(cells)), self.width)
        is_whole = pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type)
        return cells.to_numpy() if is_whole and not self.has_nulls and not cells.null_count else _floats(cells)

    @property
    def no_cells(self) -> pa.Array:
        return pa.nulls(0, stored_type(self.type))


def to_cells(values: Array, kind: pa.DataType) -> pa.Array:
    """The inverse of `Form.exact`, for a column of that type. Periods have become their starts."""
    kind = decoded_type(kind)
    if is_period(kind):
        return pa.array(values, from_pandas=True)
    if is_uuid(kind):
        values = _objects([value and uuid.UUID(value).bytes for value in values])

    plain = stored_type(kind)
    if values.dtype.kind == "f":
        cells = pa.array(values, mask=np.isnan(values) & ~np.signbit(values))
    elif values.dtype == object:
        cells = pa.array(values.tolist(), plain, from_pandas=True)
    else:
        cells = pa.array(values, from_pandas=True)
    cells = cells.cast(plain)
    return pa.ExtensionArray.from_storage(kind, cells.cast(kind.storage_type)) if _extension_name(kind) else cells
