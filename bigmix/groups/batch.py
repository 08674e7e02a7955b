"""Many models of one form, as arrays with a first axis for the models."""

import copy
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from bigmix.kernels.memory import Floats, Integers
from bigmix.models.base import Model
from bigmix.models.serialise import decode

EXPECTED = "expected_value"


def _effects_in(description: Any) -> Iterator[dict[str, Any]]:
    """Those of the latent process come first, as its slopes do."""
    if isinstance(description, dict) and "effects" in description:
        yield description["effects"]
    for each in (
        description.values() if isinstance(description, dict) else description if isinstance(description, list) else ()
    ):
        yield from _effects_in(each)


@dataclass(frozen=True, eq=False)
class Batch:
    description: dict[str, Any]
    """As in a model file, but with no schema, and with the centres of covariates among the arrays."""
    dims: dict[str, tuple[str, ...]]
    arrays: dict[str, Floats]
    groups: Integers
    """The group of each model, in rising order."""

    @classmethod
    def of(cls, model: Model, group: int) -> Self:
        dataset, description = model.replace(schema=None).encode()
        arrays = {str(name): (array.dims, array.values) for name, array in dataset.items()}
        of_slopes = [own[-1] for own, _ in arrays.values() if str(own[-1]).endswith("covariate")]
        for dim, effects in zip(of_slopes, _effects_in(description), strict=False):
            arrays |= {f"{dim}_{key}": ((dim,), np.array(effects.pop(key))) for key in ("centre", "deviations")}
        if EXPECTED in (whole := model.to_dataset()):
            arrays[EXPECTED] = whole[EXPECTED].dims, whole[EXPECTED].values
        dims = {name: tuple(map(str, own)) for name, (own, _) in arrays.items()}
        stacked = {name: values[None] for name, (_, values) in arrays.items()}
        return cls(json.loads(json.dumps(description)), dims, stacked, np.array([group]))

    def model(self, i: int) -> Model:
        """With no schema."""
        arrays, description = {name: values[i] for name, values in self.arrays.items()}, self.description
        if of_slopes := [name.removesuffix("_centre") for name in self.dims if name.endswith("covariate_centre")]:
            description = copy.deepcopy(description)
            for dim, effects in zip(of_slopes, _effects_in(description), strict=True):
                effects.update({key: arrays[f"{dim}_{key}"] for key in ("centre", "deviations")})
        return decode(arrays, description)

    @cached_property
    def like(self) -> Model:
        """One of them, for all that they share."""
        return self.model(0)

    @property
    def form(self) -> str:
        shapes = {name: values.shape[1:] for name, values in self.arrays.items()}
        return json.dumps([self.description, shapes], sort_keys=True)

    def take(self, which: Any) -> Self:
        return replace(
            self, arrays={name: each[which] for name, each in self.arrays.items()}, groups=self.groups[which]
        )

    def record(self) -> dict[str, Any]:
        """For a checkpoint. The lists keep their order."""
        return {
            "description": self.description,
            "dims": list(self.dims.items()),
            "arrays": self.arrays,
            "groups": self.groups,
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        return cls(
            record["description"],
            {name: tuple(own) for name, own in record["dims"]},
            record["arrays"],
            record["groups"],
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.description, self.dims, self.arrays, self.groups)


def joined(batches: Iterable[Batch]) -> list[Batch]:
    """One for each form, in an order that depends on nothing else."""
    by_form: dict[str, list[Batch]] = {}
    for batch in (batch for batch in batches if len(batch.groups)):
        by_form.setdefault(batch.form, []).append(batch)
    return [_stacked(each) for _, each in sorted(by_form.items())]


def _stacked(each: Sequence[Batch]) -> Batch:
    groups = np.concatenate([batch.groups for batch in each])
    arrays = {name: np.concatenate([batch.arrays[name] for batch in each]) for name in each[0].arrays}
    whole = replace(each[0], arrays=arrays, groups=groups)
    return whole if (np.diff(groups) > 0).all() else whole.take(groups.argsort())
