"""The keyword `labels`: the classes that are known, as a side column of their numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from bigmix.data.alignment import aligned_with, as_labelled, mapped_to_numbers, vocabulary_in
from bigmix.data.covariates import with_columns
from bigmix.data.features.bare_arrays import cleaned
from bigmix.data.observations import Observations
from bigmix.data.side_columns.data_column import Context, DataColumn
from bigmix.emissions.support.labelled import KNOWN_CLASS
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array, Floats
from bigmix.posterior.categories import encoded
from bigmix.schema import Label

_UNKNOWN = (-1, "-1")


@dataclass(frozen=True, eq=False, kw_only=True)
class _KnownLabels(DataColumn):
    name: str = "labels"
    is_variable: bool = False
    values: ArrayLike
    """The name of a variable, or an array."""

    @property
    def variables(self) -> tuple[str, ...]:
        return (self.values,) if isinstance(self.values, str) else ()

    def attach_to_input(self, observations: Observations, context: Context) -> Observations:
        """This reads the labels once, to learn which there are. If none is known, no column is added."""
        dataset = observations.dataset
        array = as_labelled(self.values, dataset, observations.dims, self.name)
        array = cleaned(array, self.name, observations.na_values, True)

        vocabulary = vocabulary_in(array.data)
        known = [label for label in vocabulary if label not in _UNKNOWN]
        names = observations.schema.names
        if any(isinstance(label, str) for label in known):
            names = names or tuple(sorted(map(str, known)))
            classes = _classes_by_name(known, names)
        else:
            classes = _classes_by_number(known)

        convert = partial(_class_numbers, vocabulary, tuple(classes.get(label, np.nan) for label in vocabulary))
        sizes = {dim: dataset.sizes[dim] for dim in observations.dims}
        numbers = aligned_with(mapped_to_numbers(array, convert), sizes, dataset.indexes, name=self.name)
        if not classes:
            return observations
        return replace(
            observations,
            source=with_columns(observations.source, {KNOWN_CLASS: numbers}),
            schema=replace(observations.schema, names=names),
            side_columns=(*observations.side_columns, KNOWN_CLASS),
            n_labelled=max(classes.values()) + 1,
        )


def label_columns(labels: ArrayLike | None) -> list[DataColumn]:
    """List the side columns that `observe` needs for the keyword `labels`."""
    return [] if labels is None else [_KnownLabels(values=labels)]


def _classes_by_number(known: Sequence[Label]) -> dict[Label, int]:
    invalid = [label for label in known if not isinstance(label, int) or label < 0]
    if invalid:
        raise BigmixError(f"labels holds {invalid[0]!r}. Give text, or whole numbers from 0, with -1 for unknown.")
    return {label: int(label) for label in known}


def _classes_by_name(known: Sequence[Label], names: tuple[str, ...]) -> dict[Label, int]:
    others = [label for label in known if str(label) not in names]
    if others:
        raise BigmixError(f"labels holds {listing(others)}, but the model's names are {listing(names)}.")
    return {label: names.index(str(label)) for label in known}


def _class_numbers(vocabulary: tuple[Label, ...], classes: tuple[float, ...], values: Array) -> Floats:
    """Look up each value's class, given that of each label in the vocabulary. A gap becomes NaN."""
    (positions,) = encoded([values[..., None]], [vocabulary])
    with_gaps_last = np.fmin(positions, len(classes)).astype(np.intp)
    return np.append(classes, np.nan)[with_gaps_last].reshape(values.shape)
