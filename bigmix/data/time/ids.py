"""Ids in a form that can be stored, and that matches them exactly, whatever their type."""

from collections.abc import Hashable
from decimal import Decimal, InvalidOperation

import numpy as np
import pandas as pd
import xarray as xr

from bigmix.errors import BigmixError
from bigmix.float_labels import widened_all
from bigmix.kernels.memory import Array, Integers

_DIGITS = "digits"
"""The name of an index of text that spells numbers, which no type of NumPy holds."""
_FORM = "bigmix_ids"
"""The attribute that keeps that name when the ids are stored."""
_EXACT_IN_A_FLOAT = 2**53
_MOST_DIGITS = 400
"""Text such as 1e999 is an id, and is not spelled out."""


def _spelled(number: object) -> str:
    """Spell equal numbers in one way. Text that is no number stays as it is."""
    try:
        exact = Decimal(str(number))
    except InvalidOperation:
        return str(number)
    if not exact.is_finite() or abs(exact.adjusted()) > _MOST_DIGITS:
        return str(number)
    if exact.is_zero():
        return "0"  # It may have a sign.
    digits = f"{exact:f}"
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def _as_digits(ids: pd.Index) -> pd.Index:
    if ids.name == _DIGITS:
        return ids
    return pd.Index([None if pd.isna(value) else _spelled(value) for value in ids], object, name=_DIGITS)


def _from_objects(objects: pd.Index) -> pd.Index:
    """Give objects the type that they all have: text, times or numbers. A mixture becomes text."""
    kind = pd.api.types.infer_dtype(objects)
    if kind in ("string", "empty"):
        return objects
    if kind == "date":
        days = np.where(objects.isna(), np.array(None), objects).astype("M8[D]")
        return pd.Index(days.astype("M8[s]"))

    typed = np.asarray(objects.infer_objects())
    if typed.dtype.kind in "biu" or kind == "floating":
        return as_ids(typed)
    if all(isinstance(value, int | float | Decimal | np.integer) for value in objects.dropna()):
        return _as_digits(objects)
    if typed.dtype != object:
        return as_ids(typed)
    return pd.Index([None if pd.isna(value) is True else str(value) for value in objects], object)


def as_ids(values: object) -> pd.Index:
    """Put ids, given or stored, into one form: numbers, times or text. Match them with `places_among`."""
    array = np.asarray(values)
    if isinstance(values, xr.Variable | xr.DataArray) and values.attrs.get(_FORM) == _DIGITS:
        return pd.Index(array.astype(object), object, name=_DIGITS)
    if array.dtype.kind in "OSTU":
        return _from_objects(pd.Index(array.astype(object, copy=False), object))
    if array.dtype == np.float32:
        array = widened_all(array)
    if array.dtype.kind in "iu" and array.max(initial=0) < 2**63:
        array = array.astype(np.int64, copy=False)
    return pd.Index(array)


def stored_ids(dim: Hashable, ids: pd.Index) -> xr.Variable:
    """Make the variable from which `as_ids` gives the same ids back."""
    return xr.Variable([dim], ids.to_numpy(), {_FORM: _DIGITS} if ids.name == _DIGITS else {})


def _are_numbers(ids: pd.Index) -> bool:
    return ids.dtype.kind in "iuf" or ids.name == _DIGITS


def _has_lost_digits(ids: pd.Index) -> bool:
    return ids.dtype.kind == "f" and bool((np.abs(ids) >= _EXACT_IN_A_FLOAT).any())


def _whole_floats_as_integers(ids: pd.Index) -> pd.Index:
    if ids.dtype.kind != "f" or _has_lost_digits(ids) or not (ids == np.floor(ids)).all():
        return ids
    return ids.astype(np.int64)


def _in_one_form(first: pd.Index, second: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Make two sets of ids comparable. pandas would bring numbers of two types together as floats, and merge some."""
    if not len(first):
        return second[:0], second
    if not len(second):
        return first, first[:0]
    is_one_form = first.dtype == second.dtype and first.name == second.name
    if is_one_form or not (_are_numbers(first) or _are_numbers(second)):
        return first, second

    first = _whole_floats_as_integers(first)
    second = _whole_floats_as_integers(second)
    if first.dtype == second.dtype == np.int64:
        return first, second
    if {first.dtype.kind, second.dtype.kind} == {"i", "u"} and first.min() >= 0 and second.min() >= 0:
        return first.astype(np.uint64), second.astype(np.uint64)
    return _as_digits(first), _as_digits(second)


def places_among(known: pd.Index, ids: pd.Index) -> Integers:
    """Find the place of each id among the distinct `known` ones, or -1."""
    known, ids = _in_one_form(known, ids)
    if not known.is_unique:
        raise BigmixError(
            f"The ids are now numbers, but were text that spells {known[known.duplicated()][0]} in two ways. "
            "Give them as text."
        )
    return known.get_indexer(ids)


def joined_ids(first: pd.Index, second: pd.Index) -> pd.Index:
    first, second = _in_one_form(first, second)
    return first.append(second)


def _kind(values: pd.Index | Array) -> object:
    if values.dtype.kind in "biuf":
        return "number"
    return type(values[0]) if values.dtype.kind == "O" else values.dtype.kind


def _example(values: pd.Index | Array) -> str:
    return repr(str(values[0])) if isinstance(values[0], str) else str(values[0])


def require_alike(name: Hashable, earlier: pd.Index | Array, later: pd.Index | Array) -> None:
    """Refuse ids or times of another kind than before. Or else 7 would be another id than "7", and begin afresh."""
    if not len(earlier) or not len(later) or _kind(earlier) == _kind(later):
        return
    has_digits = any(isinstance(values, pd.Index) and values.name == _DIGITS for values in (earlier, later))
    if has_digits and {_kind(earlier), _kind(later)} == {str, "number"}:
        return
    hint = " In CSV, --text-columns keeps digits as text." if isinstance(earlier[0], str) else ""
    raise BigmixError(
        f"{name!r} held values like {_example(earlier)}, but now holds {_example(later)}. Convert them.{hint}"
    )


def require_same_ids(name: Hashable, earlier: pd.Index, later: pd.Index) -> None:
    """Refuse ids among which it cannot be told which are the `earlier` ones."""
    require_alike(name, earlier, later)
    if len(earlier) and len(later) and _has_lost_digits(earlier) and later.dtype.kind != "f":
        raise BigmixError(
            f"{name!r} was kept as floats, which lost the last digits of its long ids. "
            "Start again with the whole history."
        )
    if len(earlier) and _has_lost_digits(later) and earlier.dtype.kind != "f":
        raise BigmixError(f"{name!r} now holds floats, which have lost the last digits of long ids. Give integers.")
