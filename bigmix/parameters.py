"""Checked, read-only parameter arrays, and the base of the objects that hold them."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats

NO_COUNT = 1e-250
"""Responsibilities vanish near 1e-308, so a smaller sum of them than this tells nothing."""

# Loose enough for probabilities that were once float32.
_SUM_TOLERANCE = 1e-6


class Parameterised:
    """Immutable once built, and rebuilt from its constructor's arguments when copied or pickled."""

    argument_names: ClassVar[tuple[str, ...]]
    """The constructor's arguments, each kept as an attribute of that name."""

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__ or (name not in self.argument_names and not name.startswith("_")):
            raise AttributeError(f"A {type(self).__name__} is immutable; use .replace({name}=...).")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"A {type(self).__name__} is immutable.")

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.argument_names}

    def replace(self, **changes: Any) -> Self:
        """A copy with some of the constructor's arguments changed."""
        return type(self)(**{**self._arguments(), **changes})

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self._arguments())


def _rebuild(kind: type, arguments: Mapping[str, Any]) -> Any:
    return kind(**arguments)


def parameter(name: str, values: ArrayLike, shape: Mapping[str, int | None], *, positive: bool = False) -> Floats:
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
    require(np.isfinite(array), name, array, list(shape), "is not finite")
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


def log_of(values: Floats) -> Floats:
    """Zero stays zero: its log is -inf."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def normalised_squares(roots: Floats) -> Floats:
    """Probabilities along the last axis. Any real roots will do, and a zero stays zero."""
    return roots**2 / (roots**2).sum(axis=-1, keepdims=True)


def estimated(counts: Floats, previous: Floats, pseudo_count: float) -> Floats:
    """Probabilities along the last axis. A zero gets no pseudo-count, and a row with no counts is kept."""
    counts = counts + pseudo_count * (previous > 0)
    sums = counts.sum(axis=-1, keepdims=True)
    return np.divide(counts, sums, out=previous.copy(), where=sums >= NO_COUNT)


def names_of(path: str) -> set[str]:
    """The ways to name a parameter such as `reduced.rt.means`."""
    parts = path.split(".")
    return {".".join(parts[i:]) for i in range(len(parts))}
