"""The two ways to hold covariances: as whole matrices, or as their diagonals.

A *stack* is the covariances along a first axis, with one for each component or a single one for all.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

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
# A feature with less of a flat direction's square than this, beside the main feature's, is not named for it.
_LEAST_PART = 1e-3
_SYMMETRY_TOLERANCE = 1e-6


class Floored(NamedTuple):
    """Covariances that have been raised to a floor."""

    stack: Floats
    is_flat: Array
    """(n, D): the features that were below it, alone or together."""


class CovarianceLayout(ABC):
    """The arithmetic and the kernels of a stack of matrices (n, D, D), or of diagonals (n, D)."""

    is_correlated: bool
    """Whether it holds whole matrices."""
    log_density: Callable[..., None]
    """The kernel for the log-densities of a tile without gaps."""
    moments: Callable[..., None]
    """The kernel for the weighted sums of such a tile."""
    incomplete: type[Correlated | Independent]
    """The class that does both for a tile with gaps."""
    constraint: Constraint

    @abstractmethod
    def roots(self, stack: Floats, is_tied: bool) -> Floats:
        """Take square roots, after checking that every covariance is a valid one."""

    @abstractmethod
    def pack(self, roots: Floats) -> Floats:
        """Arrange the roots as `log_density` reads them."""

    @abstractmethod
    def diagonals(self, stack: Floats) -> Floats:
        """Give the variances, (n, D)."""

    @abstractmethod
    def from_diagonals(self, diagonals: Floats) -> Floats:
        """Give the covariances of independent features with these variances."""

    @abstractmethod
    def outer(self, vectors: Floats) -> Floats:
        """Give the outer product of each row with itself."""

    @abstractmethod
    def empty_moments(self, n_components: int, n_features: int) -> Floats:
        """Give the second moments of no rows, as `moments` adds to them."""

    @abstractmethod
    def central(self, second: Floats, shifts: Floats) -> Floats:
        """Turn mean second moments about points `shifts` away from the means into covariances."""

    @abstractmethod
    def floored(self, stack: Floats, floor: Floats) -> Floored:
        """Raise the variances to `floor` (n, D), and keep the covariances away from singular ones."""

    @abstractmethod
    def solved(self, stack: Floats, vectors: Floats) -> Floats:
        """Give inv(C) v for each covariance C and row v."""

    @abstractmethod
    def divided(self, stack: Floats, right: Floats) -> Floats:
        """Give inv(C) R for each covariance C and R of the same layout."""

    @abstractmethod
    def symmetric_product(self, left: Floats, right: Floats) -> Floats:
        """Multiply two stacks whose product is symmetric, and keep it so through rounding."""

    @abstractmethod
    def log_determinants(self, stack: Floats) -> Floats:
        """Give the log-determinant of each covariance."""

    @abstractmethod
    def solved_on_both_sides(self, stack: Floats, middle: Floats) -> Floats:
        """Give inv(C) M inv(C) for each covariance C and symmetric M."""

    @abstractmethod
    def between(self, covariance: Floats, first: Floats, second: Floats) -> Floats:
        """Give the covariance between each of the `first` directions (N, D) and its `second`."""

    @abstractmethod
    def colour(self, root: Floats, noise: Floats) -> Floats:
        """Give standard normal rows the covariance that has this root."""


def _is_positive_definite(matrices: Floats) -> bool:
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    return True


class _Matrices(CovarianceLayout):
    is_correlated = True
    log_density = staticmethod(triangular_log_density)
    moments = staticmethod(full_moments)
    incomplete = Correlated
    constraint = Symmetric()

    def _is_skew(self, stack: Floats) -> Array:
        """Mark the entries that differ from their mirror images by more than rounding."""
        widths = np.sqrt(np.abs(self.diagonals(stack)))
        return np.abs(stack - stack.mT) > _SYMMETRY_TOLERANCE * self.outer(widths)

    def roots(self, stack: Floats, is_tied: bool) -> Floats:
        if (stack == stack.mT).all() or not self._is_skew(stack).any():  # A fit's are exactly symmetric.
            try:
                return np.asarray(np.linalg.cholesky(stack), dtype=np.float64)
            except np.linalg.LinAlgError:
                pass

        is_skew = self._is_skew(stack)
        k = next(k for k, matrix in enumerate(stack) if is_skew[k].any() or not _is_positive_definite(matrix))
        name = "The tied covariance of all components" if is_tied else f"The covariance of component {k}"
        quality = "symmetric" if is_skew[k].any() else "positive definite"
        raise BigmixError(f"{name} is not {quality}.")

    def pack(self, roots: Floats) -> Floats:
        return pack_factors(roots)

    def diagonals(self, stack: Floats) -> Floats:
        return stack.diagonal(axis1=1, axis2=2)

    def from_diagonals(self, diagonals: Floats) -> Floats:
        limits.COVARIANCE_ENTRIES.require(diagonals.size * diagonals.shape[1])
        return diagonals[:, :, None] * np.eye(diagonals.shape[1])

    def outer(self, vectors: Floats) -> Floats:
        return vectors[:, :, None] * vectors[:, None, :]

    def empty_moments(self, n_components: int, n_features: int) -> Floats:
        limits.COVARIANCE_ENTRIES.require(n_components * n_features**2)
        size = padded(n_features, 4)
        return np.zeros((n_components, size, size))

    def central(self, second: Floats, shifts: Floats) -> Floats:
        # The kernel sums only the lower triangle.
        size = shifts.shape[1]
        lower = second[:, :size, :size] - self.outer(shifts)
        features = np.arange(size)
        return np.where(features[:, None] >= features, lower, lower.mT)

    def floored(self, stack: Floats, floor: Floats) -> Floored:
        is_narrow = self.diagonals(stack) < floor
        if is_narrow.any():
            is_dropped = is_narrow[:, :, None] | is_narrow[:, None, :]
            stack = np.where(is_dropped, self.from_diagonals(is_narrow * floor), stack)

        # A factorisation settles the usual case at a tenth of the cost of eigenvalues.
        scales = self.outer(np.sqrt(self.diagonals(stack)))
        correlations = stack / scales
        if _is_positive_definite(correlations - _CORRELATION_FLOOR * np.eye(floor.shape[1])):
            return Floored(stack, is_narrow)

        eigenvalues, eigenvectors = np.linalg.eigh(correlations)
        shortfalls = np.maximum(_CORRELATION_FLOOR - eigenvalues, 0)
        lift = (eigenvectors * shortfalls[:, None, :]) @ eigenvectors.mT
        lifted = stack + scales * (lift + lift.mT) / 2
        parts = self.diagonals(lift)
        is_collinear = parts > _LEAST_PART * parts.max(axis=1, keepdims=True)
        return Floored(lifted, is_narrow | is_collinear)

    def divided(self, stack: Floats, right: Floats) -> Floats:
        """Solve with the correlations, so that the features' units cost no digits."""
        widths = np.sqrt(self.diagonals(stack))[..., None]
        return np.linalg.solve(stack / widths / widths.mT, right / widths) / widths

    def symmetric_product(self, left: Floats, right: Floats) -> Floats:
        product = left @ right
        return (product + product.mT) / 2

    def log_determinants(self, stack: Floats) -> Floats:
        return 2 * np.log(np.linalg.cholesky(stack).diagonal(0, 1, 2)).sum(axis=1)

    def solved(self, stack: Floats, vectors: Floats) -> Floats:
        return self.divided(stack, vectors[..., None])[..., 0]

    def solved_on_both_sides(self, stack: Floats, middle: Floats) -> Floats:
        return self.divided(stack, self.divided(stack, middle).mT)

    def between(self, covariance: Floats, first: Floats, second: Floats) -> Floats:
        return (first @ covariance * second).sum(axis=1)

    def colour(self, root: Floats, noise: Floats) -> Floats:
        return noise @ root.T


class _Diagonals(CovarianceLayout):
    is_correlated = False
    log_density = staticmethod(diagonal_log_density)
    moments = staticmethod(diagonal_moments)
    incomplete = Independent
    constraint = Constraint()

    def roots(self, stack: Floats, is_tied: bool) -> Floats:
        fault = "is not positive, so the covariance is not positive definite"
        require(stack > 0, "covariances", stack, ["components"], fault)
        return np.sqrt(stack)

    def pack(self, roots: Floats) -> Floats:
        return np.ascontiguousarray(1 / roots)

    def diagonals(self, stack: Floats) -> Floats:
        return stack

    def from_diagonals(self, diagonals: Floats) -> Floats:
        return diagonals

    def outer(self, vectors: Floats) -> Floats:
        return vectors**2

    def empty_moments(self, n_components: int, n_features: int) -> Floats:
        return np.zeros((n_components, n_features))

    def central(self, second: Floats, shifts: Floats) -> Floats:
        return second - shifts**2

    def floored(self, stack: Floats, floor: Floats) -> Floored:
        return Floored(np.maximum(stack, floor), stack < floor)

    def solved(self, stack: Floats, vectors: Floats) -> Floats:
        return vectors / stack

    def divided(self, stack: Floats, right: Floats) -> Floats:
        return right / stack

    def symmetric_product(self, left: Floats, right: Floats) -> Floats:
        return left * right

    def log_determinants(self, stack: Floats) -> Floats:
        return np.log(stack).sum(axis=1)

    def solved_on_both_sides(self, stack: Floats, middle: Floats) -> Floats:
        return middle / stack / stack

    def between(self, covariance: Floats, first: Floats, second: Floats) -> Floats:
        return (first * covariance * second).sum(axis=1)

    def colour(self, root: Floats, noise: Floats) -> Floats:
        return noise * root


MATRICES: CovarianceLayout = _Matrices()
DIAGONALS: CovarianceLayout = _Diagonals()
