"""The principal axes of one variable, from its covariance matrix or from products with it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from bigmix.em.eigenvectors import leading_eigenvectors
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats

# An axis with less than this share of the largest variance is rounding.
_NOISE = 1e-13
# Sums of the leading variances come no nearer than this to the total.
_LARGEST_SHARE = 1 - 1e-10
MANY = 512
"""A matrix of more rows is slow to decompose in full."""
# For more than this share of a matrix's eigenvectors, a full decomposition is the quicker way.
_LARGEST_PART = 1 / 32
# Products with a matrix in memory read no data, so there may be many.
_MOST_PRODUCTS = 100


class PrincipalAxes(NamedTuple):
    axes: Floats
    """(axes, features), orthonormal."""
    variances: Floats
    """The variance along each axis, then the mean variance of the directions left out."""
    n_passes: int = 0
    """How many times the data was read for them, beyond the pass for its moments."""


class AxisRule(Protocol):
    """Decides how many axes to keep."""

    def n_axes(self, spectrum: Floats) -> int:
        """Decide from all the variances, in descending order."""

    def n_wanted(self, leading: Floats, total: float) -> int:
        """Decide from the leading variances and the sum of all. An answer beyond them asks for more."""


@dataclass(frozen=True)
class NumberOfAxes:
    number: int

    def n_axes(self, spectrum: Floats) -> int:
        return self.number

    def n_wanted(self, leading: Floats, total: float) -> int:
        return self.number


@dataclass(frozen=True)
class ShareOfVariance:
    """Keeps the fewest axes that hold this share of the variance."""

    share: float

    def n_axes(self, spectrum: Floats) -> int:
        most = max(_rank(spectrum), 1)
        if self.share == 1:
            return most
        return min(_n_to_reach(spectrum, self.share * spectrum.sum()), most)

    def n_wanted(self, leading: Floats, total: float) -> int:
        enough = _n_to_reach(leading, min(self.share, _LARGEST_SHARE) * total)
        return enough if enough <= len(leading) else 2 * len(leading) + 6


def axes_of_matrix(name: str, covariance: Floats, rule: AxisRule) -> PrincipalAxes:
    """Find the axes of the variable called `name` from its covariance matrix."""
    size = len(covariance)
    if size > MANY:
        total = float(covariance.trace())
        most = int(_LARGEST_PART * size)

        def n_wanted(leading: Floats) -> int:
            n_axes = rule.n_wanted(leading, total)
            return n_axes if n_axes <= most else 0

        leading, axes, _ = leading_eigenvectors(lambda vectors: vectors @ covariance, size, n_wanted, _MOST_PRODUCTS)
        if n_wanted(leading):
            return _of_leading(name, leading, axes, total, rule)

    ascending, vectors = np.linalg.eigh(covariance)
    spectrum = np.maximum(ascending[::-1], 0.0)
    return _leading(name, spectrum, vectors[:, ::-1].T, rule.n_axes(spectrum))


def axes_of_rows(name: str, rows: Floats, rule: AxisRule) -> PrincipalAxes:
    """Find the axes of the covariance `rows.T @ rows`, from the smaller matrix `rows @ rows.T`."""
    of_rows = axes_of_matrix(name, rows @ rows.T, rule)
    n_axes = len(of_rows.axes)
    axes = np.linalg.qr((of_rows.axes @ rows).T).Q.T
    variance_left_out = of_rows.variances[-1] * (len(rows) - n_axes)
    leading = of_rows.variances[:-1]
    return _of_leading(name, leading, axes, leading.sum() + variance_left_out, NumberOfAxes(n_axes))


def axes_by_products(
    name: str, times_covariance: Callable[[Floats], Floats], size: int, total_variance: float, rule: AxisRule
) -> PrincipalAxes:
    """Find the axes of a variable that is too wide for a matrix. Each product is a pass over the data."""
    leading, axes, n_passes = leading_eigenvectors(
        times_covariance, size, lambda variances: rule.n_wanted(variances, total_variance)
    )
    return _of_leading(name, leading, axes, total_variance, rule)._replace(n_passes=n_passes)


def _of_leading(name: str, leading: Floats, axes: Floats, total_variance: float, rule: AxisRule) -> PrincipalAxes:
    """Keep some of the leading axes, where the variances of the others are known only by their sum."""
    n_axes = min(rule.n_wanted(leading, total_variance), len(leading))

    n_left_out = axes.shape[1] - n_axes
    variance_left_out = max(total_variance - leading[:n_axes].sum(), 0.0)
    spectrum = np.append(leading[:n_axes], np.full(n_left_out, variance_left_out / max(n_left_out, 1)))
    return _leading(name, spectrum, axes, n_axes)


def _leading(name: str, spectrum: Floats, axes: Floats, n_axes: int) -> PrincipalAxes:
    rank = _rank(spectrum)
    if n_axes > rank:
        raise BigmixError(f"{name!r} varies in only {rank} directions, so pca cannot keep {n_axes}.")

    # The largest entry of each axis is positive, so that the same data gives the same signs.
    kept = axes[:n_axes]
    signs = np.sign(kept[np.arange(n_axes), np.abs(kept).argmax(axis=1)])

    left_out = spectrum[n_axes:]
    mean_left_out = left_out.mean() if len(left_out) else 0.0
    return PrincipalAxes(kept * signs[:, None], np.append(spectrum[:n_axes], mean_left_out))


def _n_to_reach(variances: Floats, target: float) -> int:
    return int(np.searchsorted(np.cumsum(variances), target)) + 1


def _rank(spectrum: Floats) -> int:
    return int((spectrum > _NOISE * spectrum[0]).sum())
