"""Standard errors from the observed information.

By Fisher's identity an E-step gives the exact gradient, so the information is its central difference along each free
direction. All of those models share one read.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bigmix import limits
from bigmix.constraints import Constraint, NonNegative
from bigmix.em.em import NO_OBSERVATIONS, Evaluate
from bigmix.em.fit import is_fixed
from bigmix.errors import BigmixError, NoObservationsError, listing
from bigmix.kernels.memory import Array, Floats
from bigmix.models import Model
from bigmix.parameters import Nested, Parameterised

_STEP = 1e-4
# Of the information, scaled to a unit diagonal. Differences are too coarse to tell a smaller eigenvalue from zero.
_FLAT = 1e-7


class _Direction(NamedTuple):
    path: str
    entry: tuple[int, ...]
    change: Floats
    """Of the parameter, in one step."""
    constraint: Constraint


def _leaves(holder: Parameterised, sums: Any = None, prefix: str = "") -> Iterator[tuple[str, Parameterised, Any]]:
    """What holds parameters itself, with the start of their paths and its statistics."""
    if not isinstance(holder, Nested):
        yield prefix, holder, sums
        return
    for name, member in holder.members.items():
        yield from _leaves(
            member, sums and holder.member_statistics(sums)[name], f"{prefix}{name}." if name else prefix
        )


def _steps(values: Floats, constraint: Constraint, scales: Floats | None) -> Floats:
    """A small part of a large step of the vector, in the parameter's own units, and of the way to the edge."""
    with np.errstate(all="ignore"):
        point, own = constraint.to_vector(values)
        slopes = np.where(
            values == 0, 1.0, np.abs((constraint.to_vector(values * (1 - 1e-7))[0] - point) / (1e-7 * values))
        )
        sizes = (own if scales is None else scales) / slopes
    return np.fmin(_STEP * np.where(sizes > 1e-290, sizes, 1.0), 1e-3 * constraint.room(values))


def _parameters(model: Model) -> dict[str, tuple[Floats, Constraint, Floats | None]]:
    return {
        prefix + name: (values, constraint, leaf.vector_scales().get(name))
        for prefix, leaf, _ in _leaves(model)
        for name, values, constraint in leaf.declared()
    }


def _moved(model: Model, values: dict[str, Floats], *moves: tuple[_Direction, float]) -> Model:
    changed = {direction.path: values[direction.path] for direction, _ in moves}
    for direction, times in moves:
        changed[direction.path] = changed[direction.path] + times * direction.change
    return model.with_values(changed)


def _slopes(model: Model, totals: Any, directions: Sequence[_Direction]) -> Floats:
    """The gain of one step along each."""
    each = {
        p + name: own for p, leaf, sums in _leaves(model, totals) for name, own in (leaf.gradient(sums) or {}).items()
    }
    return np.array([(each[own.path][own.change != 0] * own.change[own.change != 0]).sum() for own in directions])


def _derivatives(
    model: Model, values: dict[str, Floats], directions: Sequence[_Direction], evaluate: Evaluate
) -> tuple[Floats, Floats]:
    """The gradient and the information, in steps."""
    n = len(directions)
    has_gradient = all(type(leaf).gradient is not Parameterised.gradient for _, leaf, _ in _leaves(model))
    (limits.ERROR_PARAMETERS if has_gradient else limits.DIFFERENCED_PARAMETERS).require(n)
    pairs, signs = list(combinations_with_replacement(range(n), 2)), ((5, 5), (5, -5), (-5, 5), (-5, -5))
    if has_gradient:
        models = [_moved(model, values, (each, sign)) for each in directions for sign in (1, -1)]
    else:  # Second differences lose more digits, and so take longer steps.
        models = [_moved(model, values, (directions[i], a), (directions[j], b)) for i, j in pairs for a, b in signs]
    totals = evaluate(models or [model], has_gradient)
    if not totals[0]["observed"]:
        raise NoObservationsError(NO_OBSERVATIONS)
    if totals[0]["log_likelihood"] == -np.inf:
        raise BigmixError("The data has zero likelihood under the model, so there are no standard errors.")
    if has_gradient:
        slopes = np.array([_slopes(*pair, directions) for pair in zip(models, totals, strict=False)]).reshape(n, 2, n)
        information = (slopes[:, 1] - slopes[:, 0]) / 2
        return slopes.mean(axis=1).diagonal(), (information + information.T) / 2
    corners = np.array([each["log_likelihood"] for each in totals[: len(models)]]).reshape(-1, 4)
    gradient, information = np.zeros(n), np.zeros((n, n))
    for (i, j), (both, first, second, neither) in zip(pairs, corners, strict=True):
        information[i, j] = information[j, i] = ((first - both) + (second - neither)) / 100
        gradient[i] += (both - neither) / 20 * (i == j)
    return gradient, information


def _is_heading_out(direction: _Direction, values: Floats, slope: float, bend: float) -> bool:
    """Whether a Newton step along it would leave the allowed values, as it does where EM is creeping to an edge."""
    if not isinstance(direction.constraint, NonNegative):
        return False
    here, there = (
        direction.constraint.room(values + sign * direction.change)[direction.entry] for sign in (0, np.sign(slope))
    )
    return there < here and abs(slope) * (here - there) > abs(bend) * here


def _covariance(information: Floats) -> tuple[Floats, Array]:
    """A root of the inverse, and whether each direction is part of one in which the likelihood has no maximum."""
    bends = np.abs(information.diagonal())
    # What is only rounding must not be scaled up to one.
    scales = np.sqrt(np.where(bends > 1e-10 * bends.max(initial=0), bends, np.inf))[:, None]
    spectrum, vectors = np.linalg.eigh(information / scales / scales.T)
    is_flat = spectrum < _FLAT
    root = (vectors / scales)[:, ~is_flat] / np.sqrt(spectrum[~is_flat])
    return root, np.abs(vectors[:, is_flat]).max(axis=1, initial=0) > 0.01


def standard_errors(model: Model, fixed: frozenset[str], evaluate: Evaluate) -> tuple[xr.Dataset, list[str]]:
    """Those of `model.to_dataset()`, by the delta method; and what to warn of."""
    parameters = {path: each for path, each in _parameters(model).items() if not is_fixed(model, fixed, path)}
    values = {path: each[0] for path, each in parameters.items()}
    directions = [
        _Direction(path, index, unit * steps[index], constraint)
        for path, (own, constraint, scales) in parameters.items()
        for steps in [_steps(own, constraint, scales)]
        for index, unit in constraint.directions(own, ~constraint.is_on_edge(own))
    ]
    gradient, information = _derivatives(model, values, directions, evaluate)
    bends = zip(directions, gradient, information.diagonal(), strict=True)
    inside = [i for i, (each, *given) in enumerate(bends) if not _is_heading_out(each, values[each.path], *given)]
    directions, (root, are_flat) = [directions[i] for i in inside], _covariance(information[np.ix_(inside, inside)])
    table = model.to_dataset()
    moved = [[_moved(model, values, (each, sign)).to_dataset() for sign in (1, -1)] for each in directions]
    errors, on_edge, flat = table.copy(), list[str](), list[str]()
    for name, array in table.items():
        with np.errstate(invalid="ignore"):
            halves = [np.nan_to_num(up[name].values - down[name].values) / 2 for up, down in moved]
        changes = np.reshape(halves, (-1, array.size))
        found, is_flat = np.linalg.norm(root.T @ changes, axis=0), changes[are_flat].any(axis=0)
        is_free = np.zeros(array.size, bool)
        for own, constraint, _ in parameters.values():
            if np.shares_memory(array.values, own) and constraint.n_free(own):
                is_free = ~constraint.is_given(own).ravel()
        is_on_edge = is_free & ~changes.any(axis=0)
        errors[name] = array.copy(
            data=np.where(is_on_edge | is_flat | np.isnan(array.values.ravel()), np.nan, found).reshape(array.shape)
        )
        on_edge, flat = on_edge + [str(name)] * bool(is_on_edge.any()), flat + [str(name)] * bool(is_flat.any())
    faults = ("are on a boundary", on_edge), ("are not identified by the data, or not at a maximum", flat)
    warnings = [
        f"Some of {listing(names)} {fault}, so their standard errors are NaN." for fault, names in faults if names
    ]
    # The true parameters would give about half a nat for each.
    if (gain := (gradient[inside] @ root) @ (gradient[inside] @ root) / 2) > 10 + 2 * len(inside):
        warnings.append(f"The model is about {gain:,.0f} nats below its maximum on this data. Refine it first.")
    return errors, warnings
