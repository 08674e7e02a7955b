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
    """Tell whether a type holds numbers or flags. A column of nothing but nulls may be anything, so it counts."""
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
    """Give a type without its dictionary or run-end encoding, which changes no value."""
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return decoded_type(kind.value_type)
    return kind


def stored_type(kind: pa.DataType) -> pa.DataType:
    """Give a type without encodings or an extension, and in a layout that all of Arrow's functions take."""
    kind = decoded_type(kind)
    if _extension_name(kind):
        return stored_type(kind.storage_type)
    return _without_views(kind)


def _without_views(kind: pa.DataType) -> pa.DataType:
    """Replace the view layouts of text and bytes at any depth, since few of Arrow's functions take them."""

    def inner(field: pa.Field) -> pa.Field:
        return field.with_type(_without_views(field.type))

    if pa.types.is_struct(kind):
        return pa.struct(map(inner, kind))
    if pa.types.is_map(kind):
        return pa.map_(inner(kind.key_field), inner(kind.item_field), kind.keys_sorted)
    if pa.types.is_large_list(kind):
        return pa.large_list(inner(kind.value_field))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(inner(kind.value_field), kind.list_size)
    if pa.types.is_list(kind):
        return pa.list_(inner(kind.value_field))
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    return kind


def _stored(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        return _stored(cells.dictionary).take(cells.indices)
    if pa.types.is_run_end_encoded(cells.type):
        return _stored(pc.run_end_decode(cells))
    if _extension_name(cells.type):
        return _stored(cells.storage)
    return cells.cast(stored_type(cells.type))


def stored(cells: Cells) -> pa.ChunkedArray:
    """Give the same values in their `stored_type`."""
    chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    return pa.chunked_array(map(_stored, chunks), stored_type(cells.type))


def columns_of(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    return dict(zip(table.column_names, table.columns, strict=True))


def _objects(values: list[object]) -> Array:
    """Make an array of objects, which stays one-dimensional even if they are lists."""
    return np.fromiter(values, object, len(values))


def _shared_objects(cells: pa.ChunkedArray) -> Array:
    """Convert text or bytes to objects. Ids repeat, so each distinct one becomes an object only once."""
    encoded = cells.dictionary_encode().combine_chunks()
    distinct = np.append(encoded.dictionary.to_numpy(zero_copy_only=False), _objects([None]))
    return distinct[encoded.indices.fill_null(-1).to_numpy()]


def _with_none(cells: pa.ChunkedArray) -> Array:
    """Convert whole numbers or flags to Python's objects, with None for each null."""
    values = cells.fill_null(pa.scalar(0).cast(cells.type)).to_numpy().astype(object)
    values[cells.is_null().to_numpy()] = None
    return values


def _exact_floats(cells: pa.ChunkedArray) -> Array:
    """Convert floats, with NaN for a null. A true NaN gets a minus sign, so that `to_cells` can tell them apart."""
    values = cells.to_numpy()
    is_nan = np.isnan(values)
    if np.count_nonzero(is_nan) == cells.null_count:
        return values

    signed_nans = np.where(cells.is_null().to_numpy(), np.nan, -np.nan).astype(values.dtype)
    return np.where(is_nan, signed_nans, values)


def _floats(cells: pa.ChunkedArray) -> Array:
    """Convert any numbers to the nearest floats, with NaN for a null."""
    if pa.types.is_decimal(cells.type):  # Arrow's direct cast may miss the nearest float.
        cells = cells.cast(pa.string())
    kind = pa.float32() if cells.type == pa.float32() else pa.float64()
    return cells.cast(kind, safe=False).to_numpy()


def decimals_as_floats(cells: Cells, kind: pa.DataType) -> Cells:
    """Cast decimals to floats, and raise if digits would be lost.

    Arrow's direct cast does not raise, and may even miss the nearest float.
    """
    floats = cells.cast(pa.string()).cast(kind)
    if not floats.cast(pa.string()).cast(cells.type).equals(cells):
        raise pa.ArrowInvalid("it has too many digits")
    return floats


def list_lengths(cells: Cells) -> Array:
    return pc.list_value_length(stored(cells)).fill_null(0).to_numpy()


def padded_lists(lengths: Array, values: Array, width: int) -> Array:
    """Lay out lists as an array of shape (lists, width), with NaN after the end of each."""
    limits.FEATURES.require(width)
    limits.PADDED_VALUES.require(len(lengths) * width)
    result = np.full((len(lengths), width), np.nan, np.result_type(values.dtype, np.float32))
    result[np.arange(width) < lengths[:, None]] = values
    return result


@dataclass(frozen=True)
class ColumnForm:
    """What must be known of a whole column, so that each of its parts becomes the same NumPy type."""

    name: str
    type: pa.DataType
    has_nulls: bool = True
    width: int | None = None
    """The length of the longest list, if the column holds lists of numbers."""
    fault: str | None = None
    """The reason why the column cannot be read. That matters only if it is used."""

    @classmethod
    def of(cls, name: str, cells: Cells) -> "ColumnForm":
        has_lists = is_list_of_numbers(stored_type(cells.type))
        width = int(list_lengths(cells).max(initial=1)) if has_lists else None
        return cls(name, cells.type, stored(cells).null_count > 0, width)

    @property
    def token(self) -> str:
        """The text that stands for it in Dask names. Stored work is recognised by those, so it must not change."""
        return (
            f"Form(name={self.name!r}, type={self.type!r}, has_nulls={self.has_nulls!r}, width={self.width!r}, "
            f"fault={self.fault!r})"
        )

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
        """Cast a part of the column to the stored type of the whole. Each file may have a narrower one."""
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
        """Convert a part of the column to one NumPy value for each row, with nothing lost."""
        cells = self.conformed(cells)
        kind = cells.type
        if is_period(self.type):
            ordinals = cells.fill_null(pd.NaT.value).to_numpy()
            periods = pd.PeriodIndex.from_ordinals(ordinals, freq=decoded_type(self.type).freq)
            return periods.to_timestamp().to_numpy()
        if is_uuid(self.type):
            return _objects([None if cell is None else str(uuid.UUID(bytes=cell)) for cell in cells.to_pylist()])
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
        """Convert a part of the column to features or covariates, with NaN for nulls. Lists become a matrix."""
        cells = self.conformed(cells)
        if self.width is not None:
            return padded_lists(list_lengths(cells), _floats(pc.list_flatten(cells)), self.width)

        is_whole = pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type)
        if is_whole and not self.has_nulls and not cells.null_count:
            return cells.to_numpy()
        return _floats(cells)

    @property
    def no_cells(self) -> pa.Array:
        """An empty part of the column."""
        return pa.nulls(0, stored_type(self.type))


def _cells_of_objects(objects: list[object], kind: pa.DataType) -> pa.Array:
    try:
        return pa.array(objects, kind, from_pandas=True)
    except pa.ArrowNotImplementedError:  # Arrow cannot gather nested scalars in which a field has only nulls.
        return pa.concat_arrays([pa.nulls(1, kind) if cell is None else pa.repeat(cell, 1) for cell in objects])


def to_cells(values: Array, kind: pa.DataType) -> pa.Array:
    """Undo `ColumnForm.exact` for a column of some type. Periods have become their starts, and stay so."""
    kind = decoded_type(kind)
    if is_period(kind):
        return pa.array(values, from_pandas=True)
    if is_uuid(kind):
        values = _objects([uuid.UUID(value).bytes if value else value for value in values])

    plain = stored_type(kind)
    if values.dtype.kind == "f":
        is_null = np.isnan(values) & ~np.signbit(values)  # `_exact_floats` gives a true NaN a minus sign.
        cells = pa.array(values, mask=is_null)
    elif values.dtype == object:
        cells = _cells_of_objects(values.tolist(), plain)
    else:
        cells = pa.array(values, from_pandas=True)
    cells = cells.cast(plain)

    if _extension_name(kind):
        return pa.ExtensionArray.from_storage(kind, cells.cast(kind.storage_type))
    return cells
