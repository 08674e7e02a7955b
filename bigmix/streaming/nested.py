"""Structs, maps and lists as text that is the same for equal values, in whatever types they come."""

import datetime
from collections.abc import Mapping
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa

from bigmix.kernels.memory import Array

_NULL = "null"


def spelled_cells(cells: Array) -> Array:
    """Spell out each of Arrow's scalars or Python's objects."""
    return np.array([_spelled(cell) for cell in cells.flat], object).reshape(cells.shape)


def _spelled(value: object) -> str:
    if isinstance(value, pa.Scalar):
        return _spelled(_opened(value))
    if isinstance(value, Mapping):
        # A struct gains a null field when it is stored with others that have that field.
        entries = [(_spelled(key), _spelled(item)) for key, item in value.items()]
        return "{" + ", ".join(f"{key}: {item}" for key, item in sorted(entries) if item != _NULL) + "}"
    if isinstance(value, list | tuple | set | np.ndarray):
        return "[" + ", ".join(map(_spelled, value)) + "]"
    return _spelled_leaf(value)


def _opened(scalar: pa.Scalar) -> object:
    """Give what one of Arrow's scalars holds. A map is a list of pairs, as pandas has it, in the order of its keys."""
    if not scalar.is_valid:
        return None
    if isinstance(scalar, pa.MapScalar):
        return sorted(([pair[0], pair[1]] for pair in scalar.values), key=_spelled)
    if isinstance(scalar, pa.StructScalar):
        return dict(scalar.items())
    if isinstance(scalar, pa.ListScalar):
        return list(scalar.values)
    try:
        return scalar.as_py()
    except (OverflowError, ValueError):  # Python's dates end at the year 9999.
        return scalar.value


def _spelled_leaf(value: object) -> str:
    if pd.isna(value):
        return _NULL
    if isinstance(value, datetime.date | np.datetime64):
        time = pd.Timestamp(value)
        return str(time if time.tz is None else time.tz_convert("UTC"))
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return str(pd.Timedelta(value))
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int | float | Decimal):
        digits = format(Decimal(str(int(value) if isinstance(value, bool) else value)) or Decimal(0), "f")
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return repr(value)
