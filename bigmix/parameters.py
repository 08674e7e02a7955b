"""Objects that hold parameters, and all that follows from each parameter's declared dimensions and constraint."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np

from bigmix.constraints import Constraint, kept_positive
from bigmix.kernels.memory import Floats, Integers

NO_COUNT = 1e-250
"""Responsibilities vanish near 1e-308, so a smaller sum of them than this tells nothing."""

_CLASS_DIMS = ("component", "state", "next_state")


class Immutable:
    """Unchanged once built, and rebuilt from its constructor's arguments when copied or pickled."""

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


class Parameterised(Immutable):
    dimensions: ClassVar[Any] = MappingProxyType({})
    """The dimension names of each parameter array; `component` comes first where it occurs."""
    constraints: ClassVar[Any] = MappingProxyType({})
    """The `Constraint` of each parameter that has one."""

    def _declared(self) -> list[tuple[str, Floats, Constraint]]:
        return [(name, getattr(self, name), self.constraints.get(name, Constraint())) for name in self.dimensions]

    @property
    def parameter_counts(self) -> dict[str, int]:
        """The number of free values in each parameter."""
        return {name: constraint.n_free(values) for name, values, constraint in self._declared()}

    @property
    def n_parameters(self) -> int:
        return sum(self.parameter_counts.values())

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """With those of `values` that name its parameters."""
        own = {name: values[name] for name in self.dimensions if name in values}
        return self.replace(**own) if own else self

    def with_fixed(self, other: Self, names: Collection[str]) -> Self:
        """With the other's values of those parameters."""
        return self.with_values({name: getattr(other, name) for name in self.dimensions if name in names})

    def take(self, order: Integers) -> Self:
        """With its components or states in another order."""
        taken = {}
        for name, values, _ in self._declared():
            for axis in (axis for axis, dim in enumerate(self.dimensions[name]) if dim in _CLASS_DIMS):
                taken[name] = values = values.take(order, axis)
        return self.replace(**taken)

    def softened(self) -> Self:
        """Nearly the same, but with nothing impossible: what a sample lacks, the whole data may hold."""
        return self

    def finished(self) -> Self:
        """Without what a fresh fit allowed for, and the data did not need."""
        return self

    def gradient(self, statistics: dict[str, Any]) -> Mapping[str, Floats] | None:
        """The log-likelihood's derivative in each entry of each parameter, from the E-step at these parameters."""
        return None

    def _vector_scales(self) -> Mapping[str, Floats]:
        """For parameters whose scale depends on others, as a mean's does on the variance."""
        return {}

    def to_vector(self) -> tuple[Floats, Floats]:
        """The parameters as one point, for acceleration, and the size of a large step along each axis."""
        each = {name: constraint.to_vector(values) for name, values, constraint in self._declared()}
        scales = {name: pair[1] for name, pair in each.items()} | dict(self._vector_scales())
        return np.concatenate([pair[0] for pair in each.values()], None), np.concatenate([*scales.values()], None)

    def from_vector(self, point: Floats) -> Self:
        """The inverse of `to_vector`. It raises `BigmixError` if the point defines no distribution."""
        own = {}
        for name, values, constraint in self._declared():
            own[name], point = constraint.from_vector(point[: values.size].reshape(values.shape)), point[values.size :]
        return self.replace(**own)

    # Programs written for version 0.1 know the four methods by these names.
    def setting(self, values: Mapping[str, Any]) -> Self:
        return self.with_values(values)

    def holding(self, other: Self, names: Collection[str]) -> Self:
        return self.with_fixed(other, names)

    def coordinates(self) -> tuple[Floats, Floats]:
        return self.to_vector()

    def at(self, point: Floats) -> Self:
        return self.from_vector(point)


class Nested(Parameterised, ABC):
    """Its members hold the parameters. `means` names that parameter of every member, and `rt.means` that of one."""

    @property
    @abstractmethod
    def members(self) -> Mapping[str, Any]: ...

    @abstractmethod
    def with_members(self, members: Mapping[str, Any]) -> Self: ...

    def _mapped(self, change: Callable[[str, Any], Any]) -> Self:
        return self.with_members({name: change(name, member) for name, member in self.members.items()})

    def _names_in(self, member: str, names: Collection[str]) -> dict[str, str]:
        """Each of `names`, by what the member calls it."""
        return {name.removeprefix(f"{member}."): name for name in names}

    @property
    def parameter_counts(self) -> dict[str, int]:
        counts = {name: member.parameter_counts for name, member in self.members.items()}
        return {f"{name}.{key}" if name else key: n for name, own in counts.items() for key, n in own.items()}

    def with_values(self, values: Mapping[str, Any]) -> Self:
        def change(name: str, member: Parameterised) -> Parameterised:
            return member.with_values({own: values[key] for own, key in self._names_in(name, values).items()})

        return self._mapped(change) if values else self

    def with_fixed(self, other: Self, names: Collection[str]) -> Self:
        def change(name: str, member: Parameterised) -> Parameterised:
            return member.with_fixed(other.members[name], self._names_in(name, names))

        return self._mapped(change) if names else self

    def take(self, order: Integers) -> Self:
        return self._mapped(lambda _, member: member.take(order))

    def softened(self) -> Self:
        return self._mapped(lambda _, member: member.softened())

    def finished(self) -> Self:
        members = {name: member.finished() for name, member in self.members.items()}
        return self if all(members[name] is each for name, each in self.members.items()) else self.with_members(members)

    def member_statistics(self, statistics: Any) -> Mapping[str, Any]:
        return statistics

    @cached_property
    def _vectors(self) -> dict[str, tuple[Floats, Floats]]:
        return {name: member.to_vector() for name, member in self.members.items()}

    def to_vector(self) -> tuple[Floats, Floats]:
        points, scales = zip(*self._vectors.values(), strict=True)
        return np.concatenate(points), np.concatenate(scales)

    def from_vector(self, point: Floats) -> Self:
        parts = iter(np.split(point, np.cumsum([len(own) for own, _ in self._vectors.values()])))
        return self._mapped(lambda _, member: member.from_vector(next(parts)))


def _rebuild(kind: type, arguments: Mapping[str, Any]) -> Any:
    return kind(**arguments)


def ratio(counts: Floats, values: Floats, otherwise: Any = 0.0) -> Floats:
    """counts / values, or `otherwise` where there is nothing to divide by."""
    shape = np.broadcast_shapes(np.shape(counts), np.shape(values))
    return np.divide(counts, values, out=np.full(shape, otherwise, float), where=np.asarray(values) >= NO_COUNT)


def log_of(values: Floats) -> Floats:
    """Zero stays zero: its log is -inf."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def estimated(counts: Floats, previous: Floats, pseudo_count: float, is_seen: Any = True) -> Floats:
    """Probabilities along the last axis. A zero gets no pseudo-count, and a row with no counts is kept.

    No other probability becomes zero, but for one whose outcome is known not to be seen in the data.
    """
    counts = counts + pseudo_count * (previous > 0)
    sums = counts.sum(axis=-1, keepdims=True)
    return kept_positive(np.divide(counts, sums, out=previous.copy(), where=sums >= NO_COUNT), (previous > 0) & is_seen)


def names_of(path: str) -> set[str]:
    """The ways to name a parameter such as `reduced.rt.means`."""
    parts = path.split(".")
    return {".".join(parts[i:]) for i in range(len(parts))}
