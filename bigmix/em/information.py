"""Standard errors from the observed information, by the delta method."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from bigmix.constraints import NonNegative
from bigmix.em.derivatives import (
    FreeParameter,
    Objective,
    ParameterDirection,
    derivatives_along,
    directions_of,
    free_parameters,
    moved,
)
from bigmix.em.em import Evaluate
from bigmix.errors import listing
from bigmix.kernels.memory import Array, Floats
from bigmix.models import Model
from bigmix.models.base import bare_parameters, with_stored_names
from bigmix.models.part_names import shown_names, with_part_names
from bigmix.models.prior import prior_of
from bigmix.models.prior_rules import rule_of

# Of the information, scaled to a unit diagonal. Differences are too coarse to tell a smaller eigenvalue from zero.
_FLAT = 1e-7


class StandardErrors(NamedTuple):
    errors: xr.Dataset
    """The standard errors, with the names and shapes of `model.to_dataset()`."""
    warnings: list[str]


class _Covariance(NamedTuple):
    root: Floats
    """A root of the inverse of the information, (directions, rank)."""
    is_flat: Array
    """Whether each direction takes part in a combination along which the likelihood has no maximum."""


def _is_heading_out(direction: ParameterDirection, slope: float, curvature: float) -> bool:
    """Whether a Newton step along it would leave the allowed values, as it does where EM is creeping to an edge."""
    parameter = direction.parameter
    if not isinstance(parameter.constraint, NonNegative):
        return False
    room = parameter.constraint.room(parameter.values)[direction.entry]
    room_uphill = parameter.constraint.room(parameter.values + np.sign(slope) * direction.change)[direction.entry]
    return room_uphill < room and abs(slope) * (room - room_uphill) > abs(curvature) * room


def _covariance_from(information: Floats) -> _Covariance:
    curvatures = np.abs(information.diagonal())
    # What is only rounding must not be scaled up to one.
    is_real = curvatures > 1e-10 * curvatures.max(initial=0)
    scales = np.sqrt(np.where(is_real, curvatures, np.inf))[:, None]
    spectrum, vectors = np.linalg.eigh(information / scales / scales.T)
    is_flat = spectrum < _FLAT
    root = (vectors / scales)[:, ~is_flat] / np.sqrt(spectrum[~is_flat])
    return _Covariance(root, np.abs(vectors[:, is_flat]).max(axis=1, initial=0) > 0.01)


def _jacobians(model: Model, table: xr.Dataset, directions: Sequence[ParameterDirection]) -> Mapping[str, Floats]:
    """Give the change of each variable of the table in one step along each direction, (directions, entries)."""
    jacobians = {str(name): np.empty((len(directions), array.size)) for name, array in table.items()}
    for i, direction in enumerate(directions):
        ahead = bare_parameters(moved(model, (direction, 1)))
        behind = bare_parameters(moved(model, (direction, -1)))
        for name, jacobian in jacobians.items():
            with np.errstate(invalid="ignore"):
                jacobian[i] = np.ravel(ahead[name] - behind[name]) / 2
    return {name: np.nan_to_num(jacobian, copy=False) for name, jacobian in jacobians.items()}


def _free_entries(values: Array, parameters: Sequence[FreeParameter]) -> Array:
    """Mark the entries of one of the table's arrays that the fit estimated. A derived array has none."""
    is_free = np.zeros(values.size, bool)
    for parameter in parameters:
        if np.shares_memory(values, parameter.values) and parameter.constraint.n_free(parameter.values):
            is_free = ~parameter.constraint.is_given(parameter.values).ravel()
    return is_free


def _propagated(
    model: Model, parameters: Sequence[FreeParameter], directions: Sequence[ParameterDirection], covariance: _Covariance
) -> StandardErrors:
    table = with_stored_names(model)
    shown = shown_names({*table.variables, *table.dims}, model.emission, model.features)
    errors = table.copy()
    names_on_edge = []
    flat_names = []
    for name, jacobian in _jacobians(model, table, directions).items():
        array = table[name]
        is_on_edge = _free_entries(array.values, parameters) & ~jacobian.any(axis=0)
        is_flat = jacobian[covariance.is_flat].any(axis=0)
        deviations = np.linalg.norm(covariance.root.T @ jacobian, axis=0)
        deviations[is_on_edge | is_flat | np.isnan(array.values.ravel())] = np.nan
        errors[name] = array.copy(data=deviations.reshape(array.shape))
        if is_on_edge.any():
            names_on_edge.append(shown[name])
        if is_flat.any():
            flat_names.append(shown[name])

    warnings = []
    if names_on_edge:
        warnings.append(f"Some of {listing(names_on_edge)} are on a boundary, so their standard errors are NaN.")
    if flat_names:
        warnings.append(
            f"Some of {listing(flat_names)} are not identified by the data, or not at a maximum, "
            "so their standard errors are NaN."
        )
    return StandardErrors(with_part_names(errors, model.emission, model.features), warnings)


def standard_errors(model: Model, fixed: frozenset[str], evaluate: Evaluate) -> StandardErrors:
    """Give the standard errors of a model at its maximum, from one read of the data.

    What is at its maximum is the log-likelihood plus the penalty of any prior that the model remembers.
    """
    parameters = free_parameters(model, fixed)
    directions = [direction for parameter in parameters for direction in directions_of(parameter)]
    gradient, information = derivatives_along(directions, Objective(model, evaluate, rule_of(prior_of(model))))

    inside = [
        i for i, direction in enumerate(directions) if not _is_heading_out(direction, gradient[i], information[i, i])
    ]
    covariance = _covariance_from(information[np.ix_(inside, inside)])
    result = _propagated(model, parameters, [directions[i] for i in inside], covariance)

    # A Newton step would gain this much. From the true parameters, that is about half a nat for each.
    whitened_gradient = gradient[inside] @ covariance.root
    gain = whitened_gradient @ whitened_gradient / 2
    if gain > 10 + 2 * len(inside):
        result.warnings.append(f"The model is about {gain:,.0f} nats below its maximum on this data. Refine it first.")
    return result
