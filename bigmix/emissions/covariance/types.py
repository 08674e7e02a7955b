"""`CovarianceType`: what a Gaussian's covariances have in common. Defining one registers it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bigmix.constraints import Constraint, Direction
from bigmix.emissions.base import Emission
from bigmix.emissions.covariance.layouts import CovarianceLayout, Floored
from bigmix.emissions.covariance.moments import Moments
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats
from bigmix.registry import Registry

_TYPES: Registry["CovarianceType | type[StructuredGaussian]"] = Registry(
    "covariance type", "bigmix.covariance_types", BigmixError
)


class CovarianceType(ABC):
    """A restriction on the covariances of a `Gaussian`, `StudentT` or `GaussianMixture`.

    Defining a subclass with a `name` registers it.
    """

    name: ClassVar[str]
    """The name for `covariance_type=` and for model files."""

    layout: ClassVar[CovarianceLayout]
    """`MATRICES` or `DIAGONALS`, which gives it its sums and its density."""

    dimensions: ClassVar[tuple[str, ...]]
    """The axes of the parameter `covariances`: `component`, `feature` and `other_feature`, less any that it shares."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in cls.__dict__:
            _TYPES.add(cls.name, cls())

    @abstractmethod
    def estimate(self, covariances: Floats, counts: Floats, previous: Floats) -> Floats:
        """Give the most likely parameter, given each component's free covariance and its count.

        `covariances` is (K, D, D) or (K, D), as the layout says, and is positive definite. `previous` is the parameter
        before this step, from which an iterative estimate may start.
        """

    @abstractmethod
    def n_free(self, n_components: int, n_features: int) -> int:
        """Count the free values of the parameter."""

    @property
    def is_standard(self) -> bool:
        """Whether it is exactly one of the four types that the compiled search and other libraries know."""
        return False

    @property
    def is_tied(self) -> bool:
        """Whether all components share one covariance."""
        return "component" not in self.dimensions

    @property
    def is_spherical(self) -> bool:
        """Whether all features share one variance."""
        return "feature" not in self.dimensions

    def shape(self, n_components: int, n_features: int) -> tuple[int, ...]:
        """Give the shape of the parameter."""
        return tuple(n_components if dim == "component" else n_features for dim in self.dimensions)

    def constraint(self, n_components: int, n_features: int) -> Constraint:
        """Give the constraint that counts the parameter, and keeps an accelerated step within the type."""
        return _Restricted(self, n_components, n_features)

    def stacked(self, covariances: Array, n_features: int) -> Array:
        """Turn the parameter into a stack of its layout."""
        stack = covariances[None] if self.is_tied else covariances
        if self.is_spherical:
            return np.repeat(stack[:, None], n_features, axis=1)
        return stack

    def unstacked(self, stack: Floats) -> Floats:
        """Turn a stack back into the parameter."""
        covariances = stack[:, 0] if self.is_spherical else stack
        return covariances[0] if self.is_tied else covariances

    def pooled(self, stack: Floats, counts: Floats) -> Floats:
        """Average a covariance for each component over whatever the parameter shares."""
        if self.is_spherical:
            stack = np.broadcast_to(stack.mean(axis=1, keepdims=True), stack.shape)
        if self.is_tied:
            stack = np.einsum("k,k...->...", counts / counts.sum(), stack)[None]
        return stack

    def updated(self, moments: Moments, previous: Floats, reg_covar: float | None) -> Floored:
        """Take the M-step. The floor comes first, so that the result is still of this type."""
        free = self._regularised(moments.covariances, moments, reg_covar)
        covariances = np.array(self.estimate(free.stack, moments.counts, previous), dtype=np.float64)
        return Floored(self.stacked(covariances, moments.shifts.shape[1]), free.is_flat)

    def shared_floor(self, floor: Floats) -> Floats:
        """Average a floor (..., features) over the features, if they share one variance."""
        if self.is_spherical:
            return np.broadcast_to(floor.mean(axis=-1, keepdims=True), floor.shape)
        return floor

    def _regularised(self, stack: Floats, moments: Moments, reg_covar: float | None) -> Floored:
        """Raise the variances to the floors, or add `reg_covar` to them if there is one."""
        raised = stack
        if moments.rounding_floor is not None:
            shortfalls = moments.rounding_floor - self.layout.diagonals(stack)
            if (shortfalls > 0).any():
                raised = stack + self.layout.from_diagonals(np.maximum(shortfalls, 0.0))
        floored = self.layout.floored(raised, self.shared_floor(moments.floor))
        if reg_covar is None:
            return floored
        ridge = self.layout.from_diagonals(np.full((1, moments.floor.shape[1]), reg_covar))
        return Floored(stack + ridge, floored.is_flat)


@dataclass(frozen=True)
class _Restricted(Constraint):
    """Covariances of one type. The values may have a leading axis, for the states of a `GaussianMixture`."""

    structure: CovarianceType
    n_components: int
    n_features: int

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.structure.shape(self.n_components, self.n_features)

    def n_free(self, values: Floats) -> int:
        n_states = values.size // math.prod(self._shape)
        return n_states * self.structure.n_free(self.n_components, self.n_features)

    def from_vector(self, point: Floats) -> Floats:
        """Turn a point into covariances of this type.

        A straight line between two members of the type may leave it, so the point is estimated back into it.
        """
        projections = [self._projected(covariances) for covariances in point.reshape(-1, *self._shape)]
        return np.reshape(projections, point.shape)

    def _projected(self, covariances: Floats) -> Floats:
        stack = self.structure.stacked(np.asarray(covariances), self.n_features)
        self.structure.layout.roots(stack, self.structure.is_tied)  # It refuses what is no covariance.
        of_components = np.broadcast_to(stack, (self.n_components, *stack.shape[1:]))
        return self.structure.estimate(of_components, np.ones(self.n_components), covariances)

    def room(self, values: Floats) -> Floats:
        return self.structure.layout.constraint.room(values)

    def is_on_edge(self, values: Floats) -> Array:
        return self.structure.layout.constraint.is_on_edge(values)

    def directions(self, values: Floats, is_free: Array) -> Iterator[Direction]:
        of_layout = self.structure.layout.constraint
        if self.n_free(values) < of_layout.n_free(values):
            raise BigmixError(
                f"standard_errors cannot be used with covariance_type={self.structure.name!r}, whose entries are not "
                "all free. Name the covariances in fixed."
            )
        return of_layout.directions(values, is_free)


class StructuredGaussian(Emission):
    """A Gaussian family whose covariances have parameters, sums and a density of their own, as factor models do.

    Defining a subclass with a `covariance_type` registers that name. A fit of `family="gaussian"` with it then starts
    from the subclass's `neutral`, and takes its `fit_options`.
    """

    covariance_type: ClassVar[str]
    """The name for `covariance_type=`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "covariance_type" in cls.__dict__:
            _TYPES.add(cls.covariance_type, cls)


def find_covariance_type(name: str) -> CovarianceType | type[StructuredGaussian]:
    """Find what a fit's `covariance_type` stands for, among those that are defined or installed."""
    entry = _TYPES.find(name)
    if entry is None:
        raise BigmixError(f"covariance_type must be one of {', '.join(_TYPES.names())}, not {name!r}.")
    return entry


def covariance_type_named(name: str) -> CovarianceType:
    """Find the type of a parameter `covariances`."""
    entry = find_covariance_type(name)
    if not isinstance(entry, CovarianceType):
        raise BigmixError(
            f"covariance_type={name!r} has parameters of its own. Fit it with family='gaussian', or build a "
            f"{entry.__name__}."
        )
    return entry


def covariance_fit_options(name: str) -> Mapping[str, Any]:
    """Check a fit's `covariance_type`, and give the defaults of the keywords that come with it."""
    entry = find_covariance_type(name)
    if isinstance(entry, CovarianceType):
        return {}
    return entry.fit_options


def has_matrix_per_component(name: str) -> bool:
    """Say whether a fit of this type holds a whole matrix for each component, and so needs more rows."""
    entry = find_covariance_type(name)
    return isinstance(entry, CovarianceType) and entry.layout.is_correlated and not entry.is_tied
