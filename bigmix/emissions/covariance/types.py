"""The four covariance types. All that differs between them is on this page."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigmix import limits
from bigmix.constraints import Constraint, Symmetric, require
from bigmix.emissions.covariance.gaps import Correlated, Independent
from bigmix.errors import BigmixError
from bigmix.kernels.gaussian.density import diagonal_log_density, pack_factors, triangular_log_density
from bigmix.kernels.gaussian.moments import diagonal_moments, full_moments
from bigmix.kernels.memory import Array, Floats, padded

# The least eigenvalue left to a correlation matrix. Its log-determinant keeps seven digits.
_CORRELATION_FLOOR = 1e-9
_SYMMETRY_TOLERANCE = 1e-6


class Storage(ABC):
    """Covariances held as a stack of whole matrices (n, D, D), or of diagonals (n, D)."""

    log_density: Callable[..., None]
    moments: Callable[..., None]
    incomplete: type[Correlated | Independent]
    constraint: Constraint

    @abstractmethod
    def roots(self, stack: Floats, shared: bool) -> Floats:
        """Square roots, after checking that every covariance is a valid one."""

    @abstractmethod
    def pack(self, roots: Floats) -> Floats:
        """The roots as `log_density` reads them."""

    @abstractmethod
    def diagonals(self, stack: Floats) -> Floats: ...

    @abstractmethod
    def from_diagonals(self, diagonals: Floats) -> Floats: ...

    @abstractmethod
    def outer(self, vectors: Floats) -> Floats: ...

    @abstractmethod
    def empty_moments(self, n_components: int, n_features: int) -> Floats: ...

    @abstractmethod
    def central(self, second: Floats, shifts: Floats) -> Floats:
        """Covariances, from mean second moments about points `shifts` away from the means."""

    @abstractmethod
    def floored(self, stack: Floats, floor: Floats) -> tuple[Floats, Any]:
        """The covariances raised to the floor, and which of them it changed."""

    @abstractmethod
    def solved(self, stack: Floats, right: Floats) -> Floats: ...

    @abstractmethod
    def colour(self, root: Floats, noise: Floats) -> Floats:
        """Standard normal rows, given the covariance with this root."""


def _cholesky(matrices: Floats) -> Any:
    """None if one is not positive definite."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return None


class _Matrices(Storage):
    log_density = staticmethod(triangular_log_density)
    moments = staticmethod(full_moments)
    incomplete = Correlated
    constraint = Symmetric()

    def roots(self, stack: Floats, shared: bool) -> Floats:
        widths = np.sqrt(np.abs(self.diagonals(stack)))
        allowed = _SYMMETRY_TOLERANCE * widths[:, :, None] * widths[:, None, :]
        is_skew: Any = (np.abs(stack - stack.swapaxes(1, 2)) > allowed).any(axis=(1, 2))
        if not is_skew.any() and (roots := _cholesky(stack)) is not None:
            return roots
        k = next(k for k, matrix in enumerate(stack) if is_skew[k] or _cholesky(matrix) is None)
        name = "The tied covariance of all components" if shared else f"The covariance of component {k}"
        raise BigmixError(f"{name} is not {'symmetric' if is_skew[k] else 'positive definite'}.")

    def pack(self, roots: Floats) -> Floats:
        return pack_factors(roots)

    def diagonals(self, stack: Floats) -> Floats:
        return np.diagonal(stack, axis1=1, axis2=2)

    def from_diagonals(self, diagonals: Floats) -> Floats:
        limits.COVARIANCE_ENTRIES.require(diagonals.size * diagonals.shape[1])
        return diagonals[:, :, None] * np.eye(diagonals.shape[1])

    def empty_moments(self, n_components: int, n_features: int) -> Floats:
        limits.COVARIANCE_ENTRIES.require(n_components * n_features**2)
        return np.zeros((n_components, padded(n_features, 4), padded(n_features, 4)))

    def central(self, second: Floats, shifts: Floats) -> Floats:
        size = shifts.shape[1]
        lower = second[:, :size, :size] - self.outer(shifts)
        return np.where(np.tri(size, dtype=bool), lower, lower.swapaxes(1, 2))

    def floored(self, stack: Floats, floor: Floats) -> tuple[Floats, Any]:
        is_narrow = self.diagonals(stack) < floor
        if is_narrow.any():
            is_dropped = is_narrow[:, :, None] | is_narrow[:, None, :]
            stack = np.where(is_dropped, self.from_diagonals(is_narrow * floor), stack)
        widths = np.sqrt(self.diagonals(stack))
        scales = widths[:, :, None] * widths[:, None, :]
        correlations = stack / scales
        # A factorisation settles the usual case at a tenth of the cost of eigenvalues.
        if _cholesky(correlations - _CORRELATION_FLOOR * np.eye(floor.shape[1])) is not None:
            return stack, is_narrow.any(axis=1)
        spectrum, vectors = np.linalg.eigh(correlations)
        lack = np.maximum(_CORRELATION_FLOOR - spectrum, 0)
        lift = (vectors * lack[:, None, :]) @ vectors.swapaxes(1, 2)
        lifted = stack + scales * (lift + lift.swapaxes(1, 2)) / 2
        return lifted, is_narrow.any(axis=1) | lack.any(axis=1)

    def solved(self, stack: Floats, right: Floats) -> Floats:
        widths = np.sqrt(self.diagonals(stack))[..., None]
        return np.linalg.solve(stack / widths / widths.mT, right / widths) / widths

    def colour(self, root: Floats, noise: Floats) -> Floats:
        return noise @ root.T

    def outer(self, vectors: Floats) -> Floats:
        return vectors[:, :, None] * vectors[:, None, :]


class _Diagonals(Storage):
    log_density = staticmethod(diagonal_log_density)
    moments = staticmethod(diagonal_moments)
    incomplete = Independent
    constraint = Constraint()

    def roots(self, stack: Floats, shared: bool) -> Floats:
        fault = "is not positive, so the covariance is not positive definite"
        require(stack > 0, "covariances", stack, ["components"], fault)
        return np.sqrt(stack)

    def pack(self, roots: Floats) -> Floats:
        return np.ascontiguousarray(1 / roots)

    def diagonals(self, stack: Floats) -> Floats:
        return stack

    def from_diagonals(self, diagonals: Floats) -> Floats:
        return diagonals

    def empty_moments(self, n_components: int, n_features: int) -> Floats:
        return np.zeros((n_components, n_features))

    def central(self, second: Floats, shifts: Floats) -> Floats:
        return second - shifts**2

    def floored(self, stack: Floats, floor: Floats) -> tuple[Floats, Any]:
        return np.maximum(stack, floor), (stack < floor).any(axis=1)

    def solved(self, stack: Floats, right: Floats) -> Floats:
        return right / stack

    def colour(self, root: Floats, noise: Floats) -> Floats:
        return noise * root

    def outer(self, vectors: Floats) -> Floats:
        return vectors**2


@dataclass(frozen=True)
class CovarianceType:
    """A storage, and what its components or features share."""

    storage: Storage
    dimensions: tuple[str, ...]

    @property
    def is_tied(self) -> bool:
        return "component" not in self.dimensions

    @property
    def is_spherical(self) -> bool:
        return "feature" not in self.dimensions

    def stacked(self, covariances: Array, n_features: int) -> Array:
        if self.is_spherical:
            return np.repeat(covariances[:, None], n_features, axis=1)
        return covariances[None] if self.is_tied else covariances

    def unstacked(self, stack: Floats) -> Floats:
        return stack[:, 0] if self.is_spherical else stack[0] if self.is_tied else stack

    def pooled(self, stack: Floats, counts: Floats) -> Floats:
        """Free covariances of each component, averaged over whatever this type shares."""
        if self.is_spherical:
            return np.broadcast_to(stack.mean(axis=1, keepdims=True), stack.shape)
        return np.einsum("k,k...->...", counts / counts.sum(), stack)[None] if self.is_tied else stack


COVARIANCE_TYPES = {
    "full": CovarianceType(_Matrices(), ("component", "feature", "other_feature")),
    "tied": CovarianceType(_Matrices(), ("feature", "other_feature")),
    "diag": CovarianceType(_Diagonals(), ("component", "feature")),
    "spherical": CovarianceType(_Diagonals(), ("component",)),
}


def covariance_type_named(name: str) -> CovarianceType:
    if not isinstance(name, str) or name not in COVARIANCE_TYPES:
        raise BigmixError(f"covariance_type must be one of {', '.join(COVARIANCE_TYPES)}, not {name!r}.")
    return COVARIANCE_TYPES[name]
