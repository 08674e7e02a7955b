"""The columns of a CSV file, in the types that Arrow writes as the wanted text."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bigmix.data.tabular.forms import Cells, ColumnForm, is_bytes, is_text, is_uuid, stored
from bigmix.storage.results.objects import bytes_as_text

_SIGNED_NUMBER = r"^[-+][0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?$"
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"


def writable(column: Cells) -> Cells:
    """Spell out the types that Arrow's writer lacks, and make text safe for a spreadsheet."""
    if is_uuid(column.type):
        column = pa.array(ColumnForm("", column.type).exact(column), pa.string())
    column = stored(column)

    if pa.types.is_duration(column.type):
        return pa.array(column.to_pandas().map(str, na_action="ignore"), pa.string(), from_pandas=True)
    if is_bytes(column.type):
        column = pa.array([None if cell is None else bytes_as_text(cell) for cell in column.to_pylist()], pa.string())
    return _without_formulas(column) if is_text(column.type) else column


def _without_formulas(text: Cells) -> Cells:
    """Put an apostrophe before text that a spreadsheet would run as a formula. A number with a sign is none."""
    is_number = pc.match_substring_regex(text, _SIGNED_NUMBER)
    escaped = pc.replace_substring_regex(text, _FORMULA, r"'\1")
    return pc.if_else(is_number, text, escaped)


def coarsest_type(timestamp: pa.TimestampType, blocks: Iterable[pa.ChunkedArray]) -> pa.DataType:
    """Find the type that shows all the blocks of a column of times with no needless zeros."""
    zone = timestamp.tz
    exact_units = ["second", "millisecond"] if zone else ["day", "second", "millisecond"]
    for times in blocks:
        if zone and not _has_offsets_of_whole_minutes(times.drop_null()):
            zone = "UTC"  # Arrow writes no seconds of an offset, though old local times have them.
        utc = times.cast(pa.timestamp(times.type.unit)).drop_null()
        exact_units = [unit for unit in exact_units if pc.floor_temporal(utc, unit=unit).equals(utc)]

    if "day" in exact_units:
        return pa.date32()
    if "second" in exact_units:
        return pa.timestamp("s", zone)
    if "millisecond" in exact_units:
        return pa.timestamp("ms", zone)
    return pa.timestamp(timestamp.unit, zone)


def _has_offsets_of_whole_minutes(times: pa.ChunkedArray) -> bool:
    utc = times.cast(pa.timestamp(times.type.unit))
    offsets = pc.subtract(pc.local_timestamp(times), utc).to_numpy()
    odd_seconds = offsets % np.timedelta64(1, "m")
    return not odd_seconds.astype(bool).any()
