"""The gradient and the observed information of the objective, by differences.

By Fisher's identity an E-step gives the exact gradient, so the information is its central difference along each free
direction. All of those models share one read. A prior's imagined observations count as the data's do.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np

from bigmix import limits
from bigmix.constraints import Constraint
from bigmix.em.em import Evaluate
from bigmix.em.fit import is_fixed
from bigmix.emissions.base import NOTHING, Imagined, Statistics, with_more_sums
from bigmix.errors import BigmixError, NoObservationsError
from bigmix.kernels.memory import Floats, Integers
from bigmix.models import Model
from bigmix.models.leaves import leaves_of
from bigmix.models.prior_rules import PriorRule
from bigmix.parameters import Parameterised

# As a share of a large step.
_STEP = 1e-4
# Second differences lose more digits than first ones, and so go this many steps.
_LONG_STEP = 5


class FreeParameter(NamedTuple):
    path: str
    values: Floats
    constraint: Constraint
    scales: Floats | None
    """The size of a large step, where that depends on other parameters."""


class ParameterDirection(NamedTuple):
    parameter: FreeParameter
    entry: tuple[int, ...]
    """The entry that it raises. Others may change with it, to keep the constraint."""
    change: Floats
    """The change of the parameter in one step."""


class LikelihoodDerivatives(NamedTuple):
    """In units of the directions' steps."""

    gradient: Floats
    information: Floats


def free_parameters(model: Model, fixed: frozenset[str]) -> list[FreeParameter]:
    parameters = []
    for leaf in leaves_of(model):
        scales = leaf.holder.vector_scales()
        for name, values, constraint in leaf.holder.declared():
            if not is_fixed(model, fixed, leaf.prefix + name):
                parameters.append(FreeParameter(leaf.prefix + name, values, constraint, scales.get(name)))
    return parameters


def _step_sizes(parameter: FreeParameter) -> Floats:
    """Choose each entry's step for the differences, in the parameter's own units.

    It is a small share of a large step, or of the distance to the constraint's edge if that gives less.
    """
    values = parameter.values
    with np.errstate(all="ignore"):
        point, scales = parameter.constraint.to_vector(values)
        nearby_point, _ = parameter.constraint.to_vector(values * (1 - 1e-7))
        # The scales are in the units of the vector, which changes `stretch` times as fast as the parameter.
        stretch = np.where(values == 0, 1.0, np.abs((nearby_point - point) / (1e-7 * values)))
        large_steps = (scales if parameter.scales is None else parameter.scales) / stretch
    usable_steps = np.where(large_steps > 1e-290, large_steps, 1.0)
    return np.fmin(_STEP * usable_steps, 1e-3 * parameter.constraint.room(values))


def directions_of(parameter: FreeParameter) -> Iterator[ParameterDirection]:
    """Yield a basis of the changes that keep the constraint, and move no entry that is on its edge."""
    step_sizes = _step_sizes(parameter)
    is_inside = ~parameter.constraint.is_on_edge(parameter.values)
    for entry, unit in parameter.constraint.directions(parameter.values, is_inside):
        yield ParameterDirection(parameter, entry, unit * step_sizes[entry])


def moved(model: Model, *moves: tuple[ParameterDirection, float]) -> Model:
    """Move the model some number of steps along each of some directions."""
    changed: dict[str, Floats] = {}
    for direction, n_steps in moves:
        parameter = direction.parameter
        changed[parameter.path] = changed.get(parameter.path, parameter.values) + n_steps * direction.change
    return model.with_values(changed)


class Objective(NamedTuple):
    """The log-likelihood of some data plus the penalty of any prior, near one model."""

    centre: Model
    evaluate: Evaluate
    prior: PriorRule | None

    def _read(self, models: Sequence[Model], learn: bool) -> tuple[list[Statistics], Imagined[Model]]:
        """Give each model's totals from one read, and the prior as the centre's totals anchor it."""
        at_centre, *totals = self.evaluate([self.centre, *models], learn or self.prior is not None)
        if not at_centre["observed"]:
            raise NoObservationsError
        if at_centre["log_likelihood"] == -np.inf:
            raise BigmixError("The data has zero likelihood under the model, so there are no standard errors.")
        return totals, NOTHING if self.prior is None else self.prior.anchored(self.centre, at_centre)

    def statistics(self, models: Sequence[Model]) -> list[Statistics]:
        """Give the sums of the real and the imagined observations at each model."""
        totals, imagined = self._read(models, learn=True)
        return [with_more_sums(sums, imagined.statistics(model)) for model, sums in zip(models, totals, strict=True)]

    def values(self, models: Sequence[Model]) -> list[float]:
        totals, imagined = self._read(models, learn=False)
        return [sums["log_likelihood"] + imagined.penalty(model) for model, sums in zip(models, totals, strict=True)]


class _Steps(NamedTuple):
    """The entries of one parameter that some directions move."""

    directions: Integers
    """The position of each one's direction."""
    entries: Integers
    """Their places in the flattened parameter."""
    changes: Floats


def _steps_by_path(directions: Sequence[ParameterDirection]) -> dict[str, _Steps]:
    """List only what each direction moves, since the gradient of another entry may be infinite."""
    by_path = defaultdict(list)
    for position, direction in enumerate(directions):
        for entry in np.flatnonzero(direction.change):
            by_path[direction.parameter.path].append((position, entry, direction.change.flat[entry]))
    return {path: _Steps(*map(np.array, zip(*moves, strict=True))) for path, moves in by_path.items()}


def _slopes(model: Model, totals: Statistics, steps: Mapping[str, _Steps], n_directions: int) -> Floats:
    """Give the gain of one step along each direction."""
    slopes = np.zeros(n_directions)
    for leaf in leaves_of(model, totals):
        for name, gradient in (leaf.holder.gradient(leaf.statistics) or {}).items():
            if leaf.prefix + name in steps:
                directions, entries, changes = steps[leaf.prefix + name]
                np.add.at(slopes, directions, np.ravel(gradient)[entries] * changes)
    return slopes


def _from_gradients(directions: Sequence[ParameterDirection], objective: Objective) -> LikelihoodDerivatives:
    n = len(directions)
    limits.ERROR_PARAMETERS.require(n)
    neighbours = [moved(objective.centre, (direction, sign)) for direction in directions for sign in (1, -1)]
    totals = objective.statistics(neighbours)
    steps = _steps_by_path(directions)
    slopes = [_slopes(neighbour, sums, steps, n) for neighbour, sums in zip(neighbours, totals, strict=True)]
    ahead, behind = np.reshape(slopes, (n, 2, n)).swapaxes(0, 1)
    information = (behind - ahead) / 2
    return LikelihoodDerivatives(((ahead + behind) / 2).diagonal(), (information + information.T) / 2)


def _from_values(directions: Sequence[ParameterDirection], objective: Objective) -> LikelihoodDerivatives:
    n = len(directions)
    limits.DIFFERENCED_PARAMETERS.require(n)
    pairs = list(combinations_with_replacement(range(n), 2))
    corners = list(product((_LONG_STEP, -_LONG_STEP), repeat=2))
    neighbours = [moved(objective.centre, (directions[i], a), (directions[j], b)) for i, j in pairs for a, b in corners]
    at_corners = np.reshape(objective.values(neighbours), (-1, len(corners)))

    gradient = np.zeros(n)
    information = np.zeros((n, n))
    for (i, j), (both_up, first_up, second_up, both_down) in zip(pairs, at_corners, strict=True):
        information[i, j] = ((first_up - both_up) + (second_up - both_down)) / (4 * _LONG_STEP**2)
        information[j, i] = information[i, j]
        if i == j:
            gradient[i] = (both_up - both_down) / (4 * _LONG_STEP)
    return LikelihoodDerivatives(gradient, information)


def derivatives_along(directions: Sequence[ParameterDirection], objective: Objective) -> LikelihoodDerivatives:
    """Differentiate the objective. If some family has no `gradient`, it takes second differences."""
    leaves = leaves_of(objective.centre)
    has_gradient = all(type(leaf.holder).gradient is not Parameterised.gradient for leaf in leaves)
    if has_gradient:
        return _from_gradients(directions, objective)
    return _from_values(directions, objective)
