"""Categories as their positions in a vocabulary."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bigmix import limits
from bigmix.emissions.base import Vocabulary
from bigmix.errors import ObservationError, listing
from bigmix.kernels.memory import Array, Floats
from bigmix.schema import Label, as_category

_INFINITIES = (np.inf, -np.inf)


class _Factorised(NamedTuple):
    codes: Array
    """For each value, its place among `labels`, or -1 if it is missing, which picks the last entry of a table."""
    labels: list[Label]


def _factorised(column: Array, *, is_limited: bool) -> _Factorised:
    """Find the distinct values of a column, and the code of each value.

    If it `is_limited`, more distinct values than a vocabulary may hold are refused before they are converted.
    """
    values = column.reshape(-1)
    codes, distinct = pd.factorize(values.astype(object) if values.dtype.kind in "ST" else values)
    if is_limited:
        limits.CATEGORIES.require(len(distinct) - 1)  # One of them may be empty text.
    return _Factorised(codes, [as_category(value) for value in distinct])


def joined(labels: Iterable[Label]) -> tuple[Label, ...]:
    """A vocabulary of these labels, in order: numbers, then strings."""
    distinct = set(labels) - {"", *_INFINITIES}
    limits.CATEGORIES.require(len(distinct))
    return tuple(sorted(distinct, key=lambda label: (isinstance(label, str), label)))


def vocabulary_of(column: Array) -> tuple[Label, ...]:
    return joined(_factorised(column, is_limited=True).labels)


def columns_of(parts: Sequence[Array]) -> Iterator[Array]:
    """Each feature of arrays whose last axis is some features."""
    return (part[..., i] for part in parts for i in range(part.shape[-1]))


def encoded(parts: Sequence[Array], vocabularies: Sequence[Vocabulary]) -> list[Array]:
    """The `parts`, with each category replaced by its position. Empty text is missing."""
    result = []
    first_feature = 0
    for part in parts:
        of_part = vocabularies[first_feature : first_feature + part.shape[-1]]
        has_categories = any(vocabulary is not None for vocabulary in of_part)
        result.append(_encoded_part(part, of_part, first_feature) if has_categories else part)
        first_feature += len(of_part)
    return result


def _encoded_part(part: Array, vocabularies: Sequence[Vocabulary], first_feature: int) -> Floats:
    columns = []
    for i, (column, vocabulary) in enumerate(zip(columns_of([part]), vocabularies, strict=True)):
        if vocabulary is None:
            columns.append(column.reshape(-1))
        else:
            columns.append(_encoded_column(column, vocabulary, first_feature + i))
    return np.array(columns, np.float64).T


def _encoded_column(column: Array, vocabulary: Sequence[Label], feature: int) -> Floats:
    codes, labels = _factorised(column, is_limited=True)
    positions = {"": np.nan} | {label: float(i) for i, label in enumerate(vocabulary)}
    unknown = [code for code, label in enumerate(labels) if label not in positions]
    if unknown:
        first_row = int(np.argmax(codes == unknown[0]))
        label = labels[unknown[0]]
        reason = "infinite" if label in _INFINITIES else "invalid"
        raise ObservationError(_no_category(label, vocabulary), first_row, feature, reason=reason)
    return np.array([*(positions[label] for label in labels), np.nan])[codes]


def _no_category(label: Label, vocabulary: Sequence[Label]) -> str:
    """What is wrong with a value that is not in the vocabulary, and what to do."""
    if label in _INFINITIES:
        fault = "an infinite value"
        remedy = "Set it to NaN"
    else:
        fault = "not one of the model's categories"
        remedy = 'Set it to NaN, or score with unseen="missing",'
    return f"is {label!r}, which is {fault}: the categories are {listing(vocabulary)}. {remedy} to have it skipped."


def without_unseen(vocabularies: Sequence[Vocabulary], part: Array) -> Array:
    """The `part`, with NaN for the categories that its vocabularies lack. An infinite value is still a fault."""
    result = part.astype(float if part.dtype.kind in "biuf" else object)
    for i, vocabulary in enumerate(vocabularies):
        if vocabulary is None:
            continue
        codes, labels = _factorised(part[..., i], is_limited=False)
        known = {*vocabulary, *_INFINITIES}
        is_unseen = np.array([*(label not in known for label in labels), False])[codes]
        result[..., i][is_unseen.reshape(part.shape[:-1])] = np.nan
    return result


def _looked_up(table: Array, positions: Floats) -> Array:
    """The table's entries at some positions. Its last entry is for those that are missing."""
    return table[np.fmin(positions, len(table) - 1).astype(np.intp)]


def recoded(values: Floats, olds: Sequence[Vocabulary], news: Sequence[Vocabulary]) -> Floats:
    """Turn positions (rows, features) in the old vocabularies into those in the new, or NaN where those lack one."""
    result = values
    for i, (old, new) in enumerate(zip(olds, news, strict=True)):
        if not old or not new or tuple(old) == tuple(new):
            continue
        if result is values:
            result = values.copy()
        new_positions = {label: position for position, label in enumerate(new)}
        table = np.array([*(new_positions.get(label, np.nan) for label in old), np.nan])
        result[:, i] = _looked_up(table, values[:, i])
    return result


def decoded(values: Floats, vocabularies: Sequence[Vocabulary]) -> Array:
    """The inverse of `encoded`, for one array (rows, some features)."""
    result = values.astype(object) if any(vocabularies) else values
    for i, vocabulary in enumerate(vocabularies):
        if vocabulary:
            result[:, i] = _looked_up(np.array([*vocabulary, np.nan], object), values[:, i])
    return result
