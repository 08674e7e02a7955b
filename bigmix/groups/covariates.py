"""Covariates in the models of many groups.

Each group has its own centre and spread of the covariates. A model file keeps those in its description, but a batch
shares one description, so there they lie among the arrays.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy
import xarray as xr

from bigmix.emissions.base.side_columns import Extras
from bigmix.emissions.support.covariates import OF_CLASSES
from bigmix.emissions.support.effects import Effects, design_of
from bigmix.groups.placement import Placement, corner
from bigmix.kernels.memory import Floats, Integers
from bigmix.parameters import log_of

_PER_GROUP_KEYS = ("centre", "deviations")


def _effects_in(description: object) -> Iterator[dict[str, Any]]:
    """Find the records of effects, at any depth. They come in the order of their slopes among the arrays."""
    if isinstance(description, dict):
        if "effects" in description:
            yield description["effects"]
        for part in description.values():
            yield from _effects_in(part)
    elif isinstance(description, list):
        for part in description:
            yield from _effects_in(part)


def take_centres(description: dict[str, Any], variables: Mapping[str, xr.Variable]) -> dict[str, xr.Variable]:
    """Remove the centres, deviations and fallbacks from a model's description, and give them as arrays."""
    all_dims = [variable.dims for variable in variables.values() if variable.dims]
    slope_dims = [dims for dims in all_dims if str(dims[-1]).endswith("covariate")]
    taken = {}
    for (*class_dims, dim), effects in zip(slope_dims, _effects_in(description), strict=False):
        for key in _PER_GROUP_KEYS:
            taken[f"{dim}_{key}"] = xr.Variable(dim, np.array(effects.pop(key)))
        if "fallback" in effects:
            taken[f"{dim}_fallback"] = xr.Variable(class_dims, np.array(effects.pop("fallback")))
    return taken


def with_centres(description: dict[str, Any], arrays: Mapping[str, Floats]) -> dict[str, Any]:
    """Undo `take_centres` for one model, whose `arrays` are in their first order."""
    covariate_dims = [name.removesuffix("_centre") for name in arrays if name.endswith("covariate_centre")]
    if not covariate_dims:
        return description

    completed = copy.deepcopy(description)
    for dim, effects in zip(covariate_dims, _effects_in(completed), strict=True):
        for key in _PER_GROUP_KEYS:
            effects[key] = arrays[f"{dim}_{key}"]
        effects["fallback"] = arrays.get(f"{dim}_fallback")
    return completed


class Probabilities(NamedTuple):
    """The probabilities of the classes or the moves, with the shape (..., classes, columns)."""

    values: Floats
    logs: Floats


class ClassSlopes(NamedTuple):
    """The slopes of the weights or of the transitions, in all groups."""

    effects: Effects | None
    """The effects of any one group, which name the covariates."""
    stem: str
    """How the names of the arrays begin: "weight" or "transition"."""
    arrays: Sequence[Mapping[str, Floats]]
    """The parameters of each batch, by name."""
    placement: Placement

    def applied(self, at_centre: Floats, numbers: Floats, extras: Extras, rows: Integers) -> Probabilities:
        """Move each column's probabilities from the centre of its group, in `numbers`, to its own covariates."""
        logs = log_of(at_centre)
        if self.effects is None:
            return Probabilities(at_centre, logs)

        # A row of no group is not scored, so its covariates must raise no error.
        has_no_group = np.isnan(numbers)
        known = {column: np.where(has_no_group, np.nan, values) for column, values in extras.items()}
        covariates = design_of(self.effects.replace(centre=None), OF_CLASSES, known, rows, missing=np.nan)[1:]

        for batch, columns, positions in self.placement.shares(numbers):
            centres = self.arrays[batch][f"{self.stem}_covariate_centre"][positions]
            slopes = self.arrays[batch][f"{self.stem}_slopes"][positions]
            offsets = np.nan_to_num(covariates[:, columns].T - centres)
            shifts = np.einsum("n...p,np->...n", slopes, offsets)
            of_batch = logs[corner(shifts.shape[:-1])]
            fallbacks = self.arrays[batch].get(f"{self.stem}_covariate_fallback")
            if fallbacks is not None:
                is_lacking = np.isnan(covariates[:, columns]).any(axis=0)
                log_fallbacks = log_of(np.moveaxis(fallbacks[positions], 0, -1))
                of_batch[..., columns] = np.where(is_lacking, log_fallbacks, of_batch[..., columns])
            of_batch[..., columns] += shifts
        logs = scipy.special.log_softmax(logs, axis=-2)
        return Probabilities(np.exp(logs), logs)
