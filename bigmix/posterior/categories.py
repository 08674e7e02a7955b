"""Categories as their positions in a vocabulary."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from bigmix import limits
from bigmix.emissions.base import Vocabulary
from bigmix.errors import ObservationError, listing
from bigmix.kernels.memory import Array, Floats
from bigmix.schema import Label, as_category


def _factorised(column: Array) -> tuple[Array, Array]:
    column = column.reshape(-1)
    return pd.factorize(column.astype(object) if column.dtype.kind in "ST" else column)


def _distinct(column: Array) -> tuple[Array, list[Label]]:
    codes, uniques = _factorised(column)
    limits.CATEGORIES.require(len(uniques) - 1)
    return codes, [as_category(value) for value in uniques]


def joined(labels: Iterable[Label]) -> tuple[Label, ...]:
    """A vocabulary of these labels, in order: numbers, then strings."""
    distinct = set(labels) - {"", np.inf, -np.inf}
    limits.CATEGORIES.require(len(distinct))
    return tuple(sorted(distinct, key=lambda label: (isinstance(label, str), label)))


def vocabulary_of(column: Array) -> tuple[Label, ...]:
    return joined(_distinct(column)[1])


def _encoded(column: Array, vocabulary: Sequence[Label], feature: int) -> Floats:
    codes, labels = _distinct(column)
    positions = {"": np.nan} | {label: float(i) for i, label in enumerate(vocabulary)}
    for code, label in enumerate(labels):
        if label not in positions:
            is_infinite = label in (np.inf, -np.inf)
            kind = "an infinite value" if is_infinite else "not one of the model's categories"
            problem = f"is {label!r}, which is {kind}: the categories are {listing(vocabulary)}."
            remedy = "" if is_infinite else ', or score with unseen="missing",'
            raise ObservationError(
                f"{problem} Set it to NaN{remedy} to have it skipped.",
                int(np.argmax(codes == code)),
                feature,
                reason="infinite" if is_infinite else "invalid",
            )
    return np.array([*(positions[label] for label in labels), np.nan])[codes]


def columns_of(parts: Sequence[Array]) -> Iterator[Array]:
    """Each feature of arrays whose last axis is some features."""
    return (part[..., i] for part in parts for i in range(part.shape[-1]))


def encoded(parts: Sequence[Array], vocabularies: Sequence[Vocabulary]) -> list[Array]:
    """`parts` with positions for categories. Empty text is missing."""
    result, first = [], 0
    for part in parts:
        own = vocabularies[first : first + part.shape[-1]]
        if any(vocabulary is not None for vocabulary in own):
            columns = [
                column.reshape(-1) if vocabulary is None else _encoded(column, vocabulary, first + i)
                for i, (column, vocabulary) in enumerate(zip(columns_of([part]), own, strict=True))
            ]
            part = np.array(columns, np.float64).T
        result.append(part)
        first += len(own)
    return result


def without_unseen(vocabularies: Sequence[Vocabulary], part: Array) -> Array:
    """With NaN for the categories that its features' vocabularies lack. An infinite value is still a fault."""
    result = part.astype(float if part.dtype.kind in "biuf" else object)
    for i, vocabulary in enumerate(vocabularies):
        if vocabulary is not None:
            (codes, uniques), known = _factorised(part[..., i]), {*vocabulary, np.inf, -np.inf}
            is_unseen = np.array([*(as_category(value) not in known for value in uniques), False])[codes]
            result[..., i][is_unseen.reshape(part.shape[:-1])] = np.nan
    return result


def recoded(values: Floats, olds: Sequence[Vocabulary], news: Sequence[Vocabulary]) -> Floats:
    """Positions in other vocabularies; NaN for a category that they lack."""
    pairs = enumerate(zip(olds, news, strict=True))
    changed = [(i, old, new) for i, (old, new) in pairs if old and new and tuple(old) != tuple(new)]
    values = values.copy() if changed else values
    for i, old, new in changed:
        positions = {label: j for j, label in enumerate(new)}
        table = np.array([*(positions.get(label, np.nan) for label in old), np.nan])
        values[:, i] = table[np.fmin(values[:, i], len(old)).astype(np.intp)]
    return values


def decoded(values: Floats, vocabularies: Sequence[Vocabulary]) -> Array:
    """The inverse of `encoded`, for one array (rows, some features)."""
    result = values.astype(object) if any(vocabularies) else values
    for i, vocabulary in enumerate(vocabularies):
        if vocabulary:
            positions = np.fmin(values[:, i], len(vocabulary)).astype(np.intp)
            result[:, i] = np.array([*vocabulary, np.nan], object)[positions]
    return result
