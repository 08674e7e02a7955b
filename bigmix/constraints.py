"""The values that a parameter may take: checks, and the constraints that a parameter can declare."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats

# Loose enough for probabilities that were once float32.
_SUM_TOLERANCE = 1e-6
_LEAST_POSITIVE = 1e-300


class ParameterVector(NamedTuple):
    """Parameters in a space in which straight lines make sense."""

    point: Floats
    scales: Floats
    """The size of a large step along each axis."""


class Direction(NamedTuple):
    """A change of a parameter that keeps its constraint."""

    entry: tuple[int, ...]
    """The entry that it raises by one."""
    change: Floats


def kept_positive(values: Floats, is_positive: ArrayLike) -> Floats:
    """Keep a value that is merely too small for a float from becoming zero, which EM would never change."""
    return np.maximum(values, np.multiply(is_positive, _LEAST_POSITIVE))


def kept_within(values: Floats, can_happen: ArrayLike, can_fail: ArrayLike) -> Floats:
    """Keep a probability from 0 where its event can happen, and from 1 where it can fail."""
    return np.minimum(kept_positive(values, can_happen), 1 - np.multiply(can_fail, 2.0**-53))


class Constraint:
    """Any real values. A subclass allows fewer, and maps them to a space in which straight lines make sense."""

    def n_free(self, values: Floats) -> int:
        """Count the values that can be chosen freely."""
        return values.size

    def n_structural(self, values: Floats) -> int:
        """Count those of them that EM never moves from where they are, as it does not a probability of zero."""
        return 0

    def n_unseen(self, values: Floats, n_observations: int) -> int:
        """Count those that a fit of so many observations has only because its prior leaves nothing impossible."""
        return 0

    def to_vector(self, values: Floats) -> ParameterVector:
        """Map the values into that space."""
        return ParameterVector(values, np.abs(values) + 1e-300)

    def from_vector(self, point: Floats) -> Floats:
        """Map a point of that space back to values."""
        return point

    def room(self, values: Floats) -> Floats:
        """Measure how far each value is from the edge of those allowed."""
        return np.full(values.shape, np.inf)

    def is_on_edge(self, values: Floats) -> Array:
        """Mark the values that are too near that edge to have a standard error."""
        return self.room(values) < 1e-10

    def is_given(self, values: Floats) -> Array:
        """Mark the values that are fixed by definition."""
        return np.zeros(values.shape, bool)

    def directions(self, values: Floats, is_free: Array) -> Iterator[Direction]:
        """Give a basis of the changes that keep the constraint, among the entries that are free."""
        for entry in map(tuple, np.argwhere(is_free)):
            change = np.zeros(values.shape)
            change[entry] = 1.0
            yield Direction(entry, change)


class Symmetric(Constraint):
    """Symmetric matrices in the last two axes.

    They move by their entries, since their Cholesky factors would depend on the order of the features.
    """

    def n_free(self, values: Floats) -> int:
        return values[..., 0].size * (values.shape[-1] + 1) // 2

    def _scales(self, values: Floats) -> Floats:
        widths = np.sqrt(values.diagonal(0, -2, -1))
        return widths[..., None] * widths[..., None, :]

    def room(self, values: Floats) -> Floats:
        scales = self._scales(values)
        least_eigenvalues = np.linalg.eigvalsh(values / scales)[..., :1, None]
        return scales * least_eigenvalues

    def is_on_edge(self, values: Floats) -> Array:
        return self.room(values) < 1e-8 * self._scales(values)

    def directions(self, values: Floats, is_free: Array) -> Iterator[Direction]:
        for entry, change in super().directions(values, np.tril(is_free)):
            yield Direction(entry, np.maximum(change, change.mT))


@dataclass(frozen=True)
class NonNegative(Constraint):
    """Values from 0 up. They move by their square roots, in which equal steps matter equally and a zero stays zero."""

    step: float = 0.5

    def n_structural(self, values: Floats) -> int:
        return values.size - int(np.count_nonzero(values))

    def to_vector(self, values: Floats) -> ParameterVector:
        return ParameterVector(np.sqrt(values), np.full(values.shape, self.step))

    def from_vector(self, point: Floats) -> Floats:
        return kept_positive(point**2, point != 0)

    def room(self, values: Floats) -> Floats:
        return values


class Simplex(NonNegative):
    """Probabilities that sum to one along the last axis."""

    def n_free(self, values: Floats) -> int:
        return values.size - values[..., 0].size

    def from_vector(self, point: Floats) -> Floats:
        squares = point**2
        return kept_positive(squares / squares.sum(axis=-1, keepdims=True), point != 0)

    def directions(self, values: Floats, is_free: Array) -> Iterator[Direction]:
        """The largest of each row makes up the sum."""
        is_largest = np.arange(values.shape[-1]) == values.argmax(axis=-1, keepdims=True)
        for entry, change in super().directions(values, is_free & ~is_largest):
            row = entry[:-1]
            change[row] -= is_largest[row]
            yield Direction(entry, change)


class Probability(NonNegative):
    """Values from 0 to 1. Each moves by the angle whose sine is its square root."""

    def n_structural(self, values: Floats) -> int:
        return self.n_free(values) - int(np.count_nonzero((values > 0) & (values < 1)))

    def to_vector(self, values: Floats) -> ParameterVector:
        return ParameterVector(np.arctan2(np.sqrt(values), np.sqrt(1 - values)), np.full(values.shape, self.step))

    def from_vector(self, point: Floats) -> Floats:
        return kept_within(np.sin(point) ** 2, point != 0, point != np.pi / 2)

    def room(self, values: Floats) -> Floats:
        return np.minimum(values, 1 - values)


class Positive(Constraint):
    """Values above 0. They move by their logs."""

    def to_vector(self, values: Floats) -> ParameterVector:
        return ParameterVector(np.log(values), np.ones(values.shape))

    def from_vector(self, point: Floats) -> Floats:
        return np.exp(point.clip(-700, 700))


@dataclass(frozen=True)
class Reciprocal(Constraint):
    """Positive values whose limit at infinity is an ordinary model. Any point beyond `most` is taken for that."""

    most: Floats | float

    def to_vector(self, values: Floats) -> ParameterVector:
        return ParameterVector(1 / values, 1 / values + 1e7 / self.most)

    def from_vector(self, point: Floats) -> Floats:
        return 1 / np.maximum(point, 1 / self.most)

    def room(self, values: Floats) -> Floats:
        return values

    def is_on_edge(self, values: Floats) -> Array:
        return values >= self.most / 1000


class Contrasts(Constraint):
    """The slopes of logits, (..., outcomes, covariates).

    The k-th logit takes its k-th outcome as its reference, so that outcome's slopes are zero.
    """

    def is_given(self, values: Floats) -> Array:
        n_logits = len(values) if values.ndim > 2 else 1
        references = np.eye(n_logits, values.shape[-2], dtype=bool)
        return np.broadcast_to(references.reshape(*values.shape[:-1], 1), values.shape)

    def n_free(self, values: Floats) -> int:
        return int((~self.is_given(values)).sum())

    def directions(self, values: Floats, is_free: Array) -> Iterator[Direction]:
        return super().directions(values, is_free & ~self.is_given(values))


def axis_sizes(dimensions: Sequence[str], shape: Sequence[int]) -> dict[str, int]:
    """Name the axes of a parameter in the plural, as `parameter` takes them."""
    return {f"{dim.replace('_', ' ')}s": size for dim, size in zip(dimensions, shape, strict=True)}


def parameter(
    name: str, values: ArrayLike, shape: Mapping[str, int | None], *, positive: bool = False, finite: bool = True
) -> Floats:
    """Check a parameter, and give a read-only float64 copy of it.

    `shape` maps the meaning of each axis, in the plural, to its size or to None. Unless `finite`, +inf is allowed.
    """
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise BigmixError(f"{name} must be real numbers of shape ({_described(shape)}): {error}") from None
    if not _has_shape(array, shape):
        raise BigmixError(f"{name} must have shape ({_described(shape)}), not {array.shape}.")

    axes = list(shape)
    is_allowed = np.isfinite(array) if finite else array > -np.inf
    require(is_allowed, name, array, axes, "is not finite")
    if positive:
        require(array > 0, name, array, axes, "is not positive")
    array.flags.writeable = False
    return array


def _described(shape: Mapping[str, int | None]) -> str:
    return ", ".join(axis if size is None else f"{size} {axis}" for axis, size in shape.items())


def _has_shape(array: Floats, shape: Mapping[str, int | None]) -> bool:
    if array.ndim != len(shape) or not array.size:
        return False
    return all(size in (None, actual) for size, actual in zip(shape.values(), array.shape, strict=True))


def require(holds: Array, name: str, array: Floats, axes: list[str], fault: str) -> None:
    """Raise for the first entry of `array` where `holds` is false. Axis names are plurals."""
    if holds.all():
        return
    if not axes:
        raise BigmixError(f"{name} = {array.item():.10g} {fault}.")
    entry = tuple(np.argwhere(~holds)[0].tolist())
    owner = f"{axes[0].removesuffix('s')} {entry[0]}"
    raise BigmixError(f"{name}{list(entry)} = {array[entry]:.10g}, of {owner}, {fault}.")


def probabilities(name: str, values: ArrayLike, shape: Mapping[str, int | None]) -> Floats:
    """Check a `parameter` that is not negative and sums to one along its last axis."""
    array = parameter(name, values, shape)
    axes = list(shape)
    require(array >= 0, name, array, axes, "is negative")

    sums = np.atleast_1d(array.sum(axis=-1))
    is_wrong = np.abs(sums - 1) > _SUM_TOLERANCE
    if is_wrong.any():
        row = is_wrong.argmax()
        owner = f" row {row} ({axes[0].removesuffix('s')} {row})" if array.ndim > 1 else ""
        raise BigmixError(f"{name}{owner} must sum to 1, but the sum is {sums[row]:.10g}.")
    return array
