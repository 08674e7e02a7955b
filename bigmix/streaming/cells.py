"""Whether the cells of a stored column and of the input's hold the same values, in whatever types they come."""

import math
import re
import warnings
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from enum import Enum, auto

import numpy as np
import pandas as pd

from bigmix.float_labels import rounded
from bigmix.kernels.memory import Array, Integers

_GAPS = ("", "na", "n/a", "nan", "nat", "none", "null")
"""The words for a missing value, in text that stands for numbers or times."""
_FLAGS = {"true": 1, "false": 0}
_NUMBER = re.compile(r"-?(inf|(0|[1-9]\d*)?(\.\d*)?(e[-+]?\d+)?)")
"""Text that counts as a number. 007 and +44 do not, since as ids they differ from 7 and 44."""
_TEXT_PRECISION = 1e-14
"""The relative precision of a number that was written with 15 digits."""


class Meaning(Enum):
    """What a column's cells stand for. Text may spell any of the others."""

    TEXT = auto()
    NUMBER = auto()
    TIME = auto()
    DURATION = auto()

    @classmethod
    def of(cls, dtype: np.dtype) -> "Meaning":
        if dtype.kind in "biuf":
            return cls.NUMBER
        return {"M": cls.TIME, "m": cls.DURATION}.get(dtype.kind, cls.TEXT)


def _number(text: str) -> Hashable:
    """The number that the text spells, or else the text. Python compares its kinds of number exactly."""
    if text.lower() in _FLAGS:
        return _FLAGS[text.lower()]
    if _NUMBER.fullmatch(text.lower()):
        with suppress(InvalidOperation):
            exact = Decimal(text)
            nearest = float(exact)
            survives_as_float = Decimal(repr(nearest)) == exact
            return nearest if survives_as_float else exact
    return text


def _nanoseconds(value: np.datetime64 | np.timedelta64) -> int:
    """A time or a duration as one of Python's integers, which no date overflows."""
    unit, _ = np.datetime_data(value.dtype)
    tick = np.ones((), f"m8[{unit}]").astype("m8[ns]").astype(np.int64)
    return int(value.astype(np.int64)) * int(tick)


def _value(cell: object, meaning: Meaning) -> Hashable:
    """What a cell that is not null stands for."""
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return _nanoseconds(cell)
    if isinstance(cell, np.number | np.bool_):
        return cell.item()
    text = str(cell)
    if meaning is Meaning.TEXT:
        return text or None  # Zarr stores a gap as empty text.
    if text.strip().lower() in _GAPS:
        return None
    if meaning is Meaning.NUMBER:
        return _number(text.strip())
    parse = pd.Timestamp if meaning is Meaning.TIME else pd.Timedelta
    with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
        return _nanoseconds(parse(text).asm8)
    return text


def _values(cells: Array, meaning: Meaning) -> Array:
    """What the cells stand for, as objects, with None for a gap. Each distinct cell is converted once."""
    if cells.dtype.kind in "STU":
        cells = cells.astype(object)
    elif cells.dtype == np.float16:
        cells = cells.astype(np.float32)
    codes, distinct = pd.factorize(cells)
    values = [_value(cell, meaning) for cell in distinct]
    return np.array([*values, None], object)[codes]  # A gap has the code -1, and so gets the last value.


def _is_fraction(value: object) -> bool:
    return isinstance(value, float) and not value.is_integer()


@dataclass(frozen=True)
class Comparison:
    """The way to compare the cells of two columns."""

    meaning: Meaning
    is_exact: bool
    """False if an earlier bigmix stored them, which rounded long numbers and took some words for gaps."""

    def _are_alike(self, stored: object, incoming: object, precision: float) -> bool:
        """Whether two values that are not equal differ only by what storing them may have lost."""
        is_only_one_text = isinstance(stored, str) != isinstance(incoming, str)
        if not self.is_exact and (stored is None or is_only_one_text):
            return True  # A word may have been taken for a gap or a number.
        if not isinstance(stored, int | float | Decimal) or not isinstance(incoming, int | float | Decimal):
            return False
        may_be_rounded = not self.is_exact and isinstance(stored, float)
        if may_be_rounded or _is_fraction(stored) or _is_fraction(incoming):
            return math.isclose(stored, incoming, rel_tol=precision)
        return False

    def differ(self, stored: Array, incoming: Array) -> Array:
        """Tell whether each pair of cells differs. Each test is slower than the last, and sees fewer pairs."""
        # Cells that are equal as they are do not differ.
        is_different = np.ones(len(stored), bool)
        if stored.dtype == incoming.dtype:
            is_different = np.asarray(stored != incoming)

        # Nor do those that stand for one value, as "1" and 1.0 do.
        doubtful = np.flatnonzero(is_different)
        old = _values(stored[doubtful], self.meaning)
        new = _values(incoming[doubtful], self.meaning)
        is_different[doubtful] = old != new

        # Nor do those that are apart only by what storing may have lost.
        epsilons = [float(np.finfo(cells.dtype).eps) for cells in (stored, incoming) if cells.dtype.kind == "f"]
        precision = max([_TEXT_PRECISION, *epsilons])
        for place in np.flatnonzero(is_different[doubtful]):
            is_different[doubtful[place]] = not self._are_alike(old[place], new[place], precision)
        return is_different

    def codes(self, stored: Array, incoming: Array) -> Integers:
        """Number the stored cells and then the input's. Cells that agree in single precision get one number."""
        values = np.concatenate([_values(stored, self.meaning), _values(incoming, self.meaning)])
        coarse = [rounded(value) if isinstance(value, float) else value for value in values]
        return pd.factorize(np.array(coarse, object))[0]
