"""The values that a parameter may take: checks, and the constraints that a parameter can declare."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats

# Loose enough for probabilities that were once float32.
_SUM_TOLERANCE = 1e-6
_LEAST_POSITIVE = 1e-300


def kept_positive(values: Floats, is_positive: ArrayLike) -> Floats:
    """EM never changes a zero, so what is merely too small for a float must not become one."""
    return np.maximum(values, np.multiply(is_positive, _LEAST_POSITIVE))


def kept_within(values: Floats, can_happen: ArrayLike, can_fail: ArrayLike) -> Floats:
    """`kept_positive`, at both ends of a probability."""
    return np.minimum(kept_positive(values, can_happen), 1 - np.multiply(can_fail, 2.0**-53))


class Constraint:
    """Any real values. A subclass allows fewer, and maps them to a space in which straight lines make sense."""

    def n_free(self, values: Floats) -> int:
        return values.size

    def to_vector(self, values: Floats) -> tuple[Floats, Floats]:
        """The point in that space, and the size of a large step along each of its axes."""
        return values, np.abs(values) + 1e-300

    def from_vector(self, point: Floats) -> Floats:
        return point

    def room(self, values: Floats) -> Floats:
        """How far each value is from the edge of those allowed."""
        return np.full(values.shape, np.inf)

    def is_on_edge(self, values: Floats) -> Array:
        return self.room(values) < 1e-10

    def is_given(self, values: Floats) -> Array:
        """Whether each value is what it is by definition."""
        return np.zeros(values.shape, bool)

    def directions(self, values: Floats, is_free: Array) -> Iterator[tuple[tuple[int, ...], Floats]]:
        """A basis of the changes that keep the constraint, each with the entry that it raises by one."""
        for index in map(tuple, np.argwhere(is_free)):
            direction = np.zeros(values.shape)
            direction[index] = 1.0
            yield index, direction


class Symmetric(Constraint):
    """Matrices in the last two axes. Not by their Cholesky factors, which depend on the order of the features."""

    def n_free(self, values: Floats) -> int:
        return values[..., 0].size * (values.shape[-1] + 1) // 2

    def _scales(self, values: Floats) -> Floats:
        widths = np.sqrt(values.diagonal(0, -2, -1))
        return widths[..., None] * widths[..., None, :]

    def room(self, values: Floats) -> Floats:
        return self._scales(values) * np.linalg.eigvalsh(values / self._scales(values))[..., :1, None]

    def is_on_edge(self, values: Floats) -> Array:
        return self.room(values) < 1e-8 * self._scales(values)

    def directions(self, values: Floats, is_free: Array) -> Iterator[tuple[tuple[int, ...], Floats]]:
        for index, direction in super().directions(values, np.tril(is_free)):
            yield index, np.maximum(direction, direction.mT)


@dataclass(frozen=True)
class NonNegative(Constraint):
    """By their square roots, in which equal steps matter equally and a zero stays zero."""

    step: float = 0.5

    def to_vector(self, values: Floats) -> tuple[Floats, Floats]:
        return np.sqrt(values), np.full(values.shape, self.step)

    def from_vector(self, point: Floats) -> Floats:
        return kept_positive(point**2, point != 0)

    def room(self, values: Floats) -> Floats:
        return values


class Simplex(NonNegative):
    """Probabilities along the last axis."""

    def n_free(self, values: Floats) -> int:
        return values.size - values[..., 0].size

    def from_vector(self, point: Floats) -> Floats:
        return kept_positive(point**2 / (point**2).sum(axis=-1, keepdims=True), point != 0)

    def directions(self, values: Floats, is_free: Array) -> Iterator[tuple[tuple[int, ...], Floats]]:
        """The largest of each row makes up the sum."""
        is_largest = np.arange(values.shape[-1]) == values.argmax(axis=-1, keepdims=True)
        for index, direction in super().directions(values, is_free & ~is_largest):
            direction[index[:-1]] -= is_largest[index[:-1]]
            yield index, direction


class Probability(NonNegative):
    """Each value is from 0 to 1. By the angle whose sine is its root."""

    def to_vector(self, values: Floats) -> tuple[Floats, Floats]:
        return np.arctan2(np.sqrt(values), np.sqrt(1 - values)), np.full(values.shape, self.step)

    def from_vector(self, point: Floats) -> Floats:
        return kept_within(np.sin(point) ** 2, point != 0, point != np.pi / 2)

    def room(self, values: Floats) -> Floats:
        return np.minimum(values, 1 - values)


class Positive(Constraint):
    """By their logs."""

    def to_vector(self, values: Floats) -> tuple[Floats, Floats]:
        return np.log(values), np.ones(values.shape)

    def from_vector(self, point: Floats) -> Floats:
        return np.exp(point.clip(-700, 700))


@dataclass(frozen=True)
class Reciprocal(Constraint):
    """Positive values whose limit at infinity is an ordinary model. Any point beyond `most` is taken for that."""

    most: Any

    def to_vector(self, values: Floats) -> tuple[Floats, Floats]:
        return 1 / values, 1 / values + 1e7 / self.most

    def from_vector(self, point: Floats) -> Floats:
        return 1 / np.maximum(point, 1 / self.most)

    def room(self, values: Floats) -> Floats:
        return values

    def is_on_edge(self, values: Floats) -> Array:
        return values >= self.most / 1000


class Contrasts(Constraint):
    """The slopes of logits, (..., outcomes, covariates). Those of the first outcome of the first logit are zero, those
    of the second of the second, and so on.
    """

    def is_given(self, values: Floats) -> Array:
        references = np.eye(len(values) if values.ndim > 2 else 1, values.shape[-2], dtype=bool)
        return np.broadcast_to(references.reshape(*values.shape[:-1], 1), values.shape)

    def n_free(self, values: Floats) -> int:
        return int((~self.is_given(values)).sum())

    def directions(self, values: Floats, is_free: Array) -> Iterator[tuple[tuple[int, ...], Floats]]:
        return super().directions(values, is_free & ~self.is_given(values))


def parameter(
    name: str, values: ArrayLike, shape: Mapping[str, int | None], *, positive: bool = False, finite: bool = True
) -> Floats:
    """A finite, read-only float64 copy. `shape` maps each axis's meaning to its size, if known."""
    expected = ", ".join(axis if size is None else f"{size} {axis}" for axis, size in shape.items())
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise BigmixError(f"{name} must be real numbers of shape ({expected}): {error}") from None
    if (
        array.ndim != len(shape)
        or not array.size
        or any(size not in (None, actual) for size, actual in zip(shape.values(), array.shape, strict=True))
    ):
        raise BigmixError(f"{name} must have shape ({expected}), not {array.shape}.")
    require(np.isfinite(array) | ((array == np.inf) & (not finite)), name, array, list(shape), "is not finite")
    if positive:
        require(array > 0, name, array, list(shape), "is not positive")
    array.flags.writeable = False
    return array


def require(holds: np.ndarray, name: str, array: Floats, axes: list[str], fault: str) -> None:
    """Raise for the first entry of `array` where `holds` is false. Axis names are plurals."""
    if not holds.all():
        index = tuple(int(i) for i in np.argwhere(~holds)[0])
        raise BigmixError(
            f"{name}{list(index)} = {array[index]:.10g}, of {axes[0].removesuffix('s')} {index[0]}, {fault}."
        )


def probabilities(name: str, values: ArrayLike, shape: Mapping[str, int | None]) -> Floats:
    """A `parameter` that is not negative and sums to one along its last axis."""
    array = parameter(name, values, shape)
    require(array >= 0, name, array, list(shape), "is negative")
    sums = np.atleast_1d(array.sum(axis=-1))
    for row in np.flatnonzero(np.abs(sums - 1) > _SUM_TOLERANCE)[:1]:
        owner = f" row {row} ({next(iter(shape)).removesuffix('s')} {row})" if array.ndim > 1 else ""
        raise BigmixError(f"{name}{owner} must sum to 1, but the sum is {sums[row]:.10g}.")
    return array
