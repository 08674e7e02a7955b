"""`labels`: the classes that are known, as one more column of numbers."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bigmix.blocks.source import Source
from bigmix.data.side_columns import aligned_with, as_labelled, spread_over, vocabulary_in
from bigmix.data.variables import cleaned
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array, Floats
from bigmix.posterior.categories import encoded
from bigmix.schema import Label

_UNKNOWN = (-1, "-1")


def _numbers(vocabulary: tuple[Label, ...], classes: tuple[float, ...], values: Array) -> Floats:
    (positions,) = encoded([values[..., None]], [vocabulary])
    return np.append(classes, np.nan)[np.fmin(positions, len(classes)).astype(np.intp)].reshape(values.shape)


def _classes(known: Sequence[Label], names: tuple[str, ...]) -> tuple[dict[Label, int], tuple[str, ...]]:
    """Each label's class, and the names of the classes."""
    if not any(isinstance(label, str) for label in known):
        for odd in (label for label in known if not isinstance(label, int) or label < 0):
            raise BigmixError(f"labels holds {odd!r}. Give text, or whole numbers from 0, with -1 for unknown.")
        return {label: int(label) for label in known}, names
    names = names or tuple(sorted(map(str, known)))
    if others := [label for label in known if str(label) not in names]:
        raise BigmixError(f"labels holds {listing(others)}, but the model's names are {listing(names)}.")
    return {label: names.index(str(label)) for label in known}, names


def with_labels(
    source: Source, labels: Any, dataset: xr.Dataset, dims: Sequence[Hashable], na_values: Sequence[str], names: Any
) -> tuple[Source, tuple[str, ...], int]:
    """With the classes' names, and the number of classes that the labels need. They are read here, once."""
    array = cleaned(as_labelled(labels, dataset, dims, "labels"), "labels", na_values, True)
    values: Any = array.data if array.chunks else np.asarray(array.data)
    vocabulary = vocabulary_in(values)
    classes, names = _classes([label for label in vocabulary if label not in _UNKNOWN], names)
    convert = partial(_numbers, vocabulary, tuple(classes.get(label, np.nan) for label in vocabulary))
    array = array.copy(data=values.map_blocks(convert, dtype=float) if array.chunks else convert(values))
    aligned = aligned_with(array, {dim: dataset.sizes[dim] for dim in dims}, dataset.indexes, "", "labels")
    if not classes:
        return source, names, 0
    places = replace(source.places, features=(*source.places.features, "the labels"))
    column = spread_over(aligned, source.places.dims, source)[..., None]
    return replace(source, arrays=(*source.arrays, column), places=places), names, max(classes.values()) + 1
