"""Many models of one form, held as arrays whose first axis runs over the models."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bigmix.groups.covariates import take_centres, with_centres
from bigmix.groups.placement import NO_MODEL, Placement
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models.base import Model
from bigmix.models.serialise import decode
from bigmix.schema import Schema

EXPECTED = "expected_value"
"""The array of each class's means. It is no parameter, but keeping it spares making a model for each group."""

ROUNDING = "rounding"
"""The array of each model's `Schema.rounding`. Only models with a class at one exact value have it."""

_CLASS_DIMS = ("component", "state", "next_state")


@dataclass(frozen=True, eq=False)
class ModelBatch:
    """The models of some groups, which differ only in the values of their parameters."""

    description: dict[str, Any]
    """What the models share, as in a model file. It has no schema, and the centres of covariates are in `arrays`."""
    dims: dict[str, tuple[str, ...]]
    """The dimensions of each array, after the first axis."""
    arrays: dict[str, Floats]
    numbers: Integers
    """The number of each model's group, in rising order."""

    @classmethod
    def of(cls, model: Model, number: int) -> Self:
        """Make a batch of one model."""
        dataset, description = model.replace(schema=None).encode()
        variables = {str(name): array.variable for name, array in dataset.items()}
        variables |= take_centres(description, variables)
        shown = model.to_dataset()
        if EXPECTED in shown:
            variables[EXPECTED] = shown[EXPECTED].variable

        dims = {name: tuple(map(str, variable.dims)) for name, variable in variables.items()}
        arrays = {name: variable.values[None] for name, variable in variables.items()}
        # Tuples become lists, so that the description is the same after a checkpoint or a file.
        batch = cls(json.loads(json.dumps(description)), dims, arrays, np.array([number]))
        if model.schema is not None and model.schema.rounding:
            return batch.with_rounding(np.array([model.schema.rounding]))
        return batch

    def with_rounding(self, steps: Floats) -> Self:
        """Have the models remember the steps of their features, (models, features)."""
        return replace(
            self, dims={**self.dims, ROUNDING: ("rounded_feature",)}, arrays={**self.arrays, ROUNDING: steps}
        )

    def split_by_rounding(self) -> list[Self]:
        """Part the models that have a rounding from those whose steps are all zero, which then lose the array."""
        has_rounding = np.asarray(self.arrays[ROUNDING].any(axis=1))
        dims = {name: dims for name, dims in self.dims.items() if name != ROUNDING}
        plain = replace(self, dims=dims, arrays={name: self.arrays[name] for name in dims})
        return [plain.take(~has_rounding), self.take(has_rounding)]

    def __len__(self) -> int:
        return len(self.numbers)

    def model(self, position: int) -> Model:
        """Make one of the models. It has no schema."""
        arrays = {name: values[position] for name, values in self.arrays.items()}
        return decode(arrays, with_centres(self.description, {name: arrays[name] for name in self.dims}))

    def model_in(self, schema: Schema, position: int) -> Model:
        """Make one of the models, with the schema that all share and its own rounding."""
        steps = self.arrays[ROUNDING][position].tolist() if ROUNDING in self.arrays else []
        rounding = tuple(steps) if any(steps) else ()
        return self.model(position).replace(schema=replace(schema, rounding=rounding))

    @cached_property
    def representative(self) -> Model:
        """One of the models, to ask about what they all share."""
        return self.model(0)

    @property
    def form(self) -> str:
        """A text that is the same for two batches only if they can be joined."""
        shapes = {name: values.shape[1:] for name, values in self.arrays.items()}
        return json.dumps([self.description, shapes], sort_keys=True)

    def take(self, which: Array) -> Self:
        """Keep some of the models, chosen by their positions or by a mask."""
        arrays = {name: values[which] for name, values in self.arrays.items()}
        return replace(self, arrays=arrays, numbers=self.numbers[which])

    def renumbered(self, new_numbers: Integers) -> Self:
        """Give the models to the same groups in another index. `new_numbers` has an entry for each old number."""
        numbers = new_numbers[self.numbers]
        return replace(self, numbers=numbers).take(numbers.argsort())

    def positions_of(self, numbers: Integers) -> Integers:
        """Find the position of each group's model, or `NO_MODEL` if it is not in this batch."""
        nearest = self.numbers.searchsorted(numbers).clip(max=len(self) - 1)
        return np.where(self.numbers[nearest] == numbers, nearest, NO_MODEL)

    def with_classes_in_order(self, feature_precedence: Sequence[int]) -> Self:
        """Number each model's classes as a fresh fit does: by the mean of the first ranked feature, then the next."""
        means = self.arrays[EXPECTED][..., feature_precedence]
        order = np.lexsort(np.moveaxis(means, -1, 0)[::-1])

        arrays = dict(self.arrays)
        for name, dims in self.dims.items():
            for axis, dim in enumerate(dims, start=1):
                if dim in _CLASS_DIMS:
                    other_axes = [other for other in range(1, len(dims) + 1) if other != axis]
                    arrays[name] = np.take_along_axis(arrays[name], np.expand_dims(order, other_axes), axis)
        return replace(self, arrays=arrays)

    def record(self) -> dict[str, Any]:
        """Give the batch as a checkpoint stores it."""
        return {
            "description": self.description,
            "dims": list(self.dims.items()),
            "arrays": self.arrays,
            "numbers": self.numbers,
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        dims = {name: tuple(names) for name, names in record["dims"]}
        return cls(record["description"], dims, record["arrays"], record["numbers"])

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """Leave the cached model out of a pickle."""
        return type(self), (self.description, self.dims, self.arrays, self.numbers)


def merged(batches: Iterable[ModelBatch]) -> list[ModelBatch]:
    """Join the batches of each form. The order of the result depends on the forms alone."""
    by_form: dict[str, list[ModelBatch]] = {}
    for batch in batches:
        if len(batch):
            by_form.setdefault(batch.form, []).append(batch)
    return [_concatenated(by_form[form]) for form in sorted(by_form)]


def _concatenated(batches: Sequence[ModelBatch]) -> ModelBatch:
    first = batches[0]
    numbers = np.concatenate([batch.numbers for batch in batches])
    arrays = {name: np.concatenate([batch.arrays[name] for batch in batches]) for name in first.arrays}
    whole = replace(first, arrays=arrays, numbers=numbers)
    is_in_order = (np.diff(numbers) > 0).all()
    return whole if is_in_order else whole.take(numbers.argsort())


def largest_model(batches: Iterable[ModelBatch]) -> Model:
    """Give a model with the most classes. After a selection, groups differ in size."""
    return max((batch.representative for batch in batches), key=lambda model: model.n_components)


def placement_of(batches: Sequence[ModelBatch], n_groups: int) -> Placement:
    placement = Placement(np.full(n_groups, NO_MODEL), np.full(n_groups, NO_MODEL), len(batches))
    for i, batch in enumerate(batches):
        placement.batch[batch.numbers] = i
        placement.position[batch.numbers] = np.arange(len(batch))
    return placement
