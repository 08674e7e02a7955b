"""Objects that hold parameters, and all that follows from each parameter's declared dimensions and constraint."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from bigmix.constraints import Constraint, ParameterVector, kept_positive
from bigmix.kernels.memory import Array, Floats, Integers

NO_COUNT = 1e-250
"""Responsibilities vanish near 1e-308, so a smaller sum of them than this tells nothing."""

_CLASS_DIMS = ("component", "state", "next_state")
_UNCONSTRAINED = Constraint()

T = TypeVar("T")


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
        """Give the arguments that build it again. A subclass overrides this where they differ from its attributes."""
        return {name: getattr(self, name) for name in self.argument_names}

    def replace(self, **changes: Any) -> Self:
        """Make a copy with some of the constructor's arguments changed."""
        return type(self)(**{**self._arguments(), **changes})

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[type[Self], dict[str, Any]]]:
        return _rebuild, (type(self), self._arguments())


def _rebuild(kind: Callable[..., T], arguments: Mapping[str, object]) -> T:
    return kind(**arguments)


class Parameter(NamedTuple):
    """One array of parameters, and the values that it may take."""

    name: str
    values: Floats
    constraint: Constraint


class Parameterised(Immutable):
    """An object that declares its parameters, so that they can be counted, fixed, reordered and flattened."""

    # A subclass gives these two as plain mappings, or as properties where they depend on the instance.
    dimensions: ClassVar[Any] = MappingProxyType({})
    """The dimension names of each parameter array; `component` comes first where it occurs."""
    constraints: ClassVar[Any] = MappingProxyType({})
    """The `Constraint` of each parameter that has one."""

    def declared(self) -> list[Parameter]:
        """List the parameters that a fit estimates."""
        constraints = self.constraints
        return [Parameter(name, getattr(self, name), constraints.get(name, _UNCONSTRAINED)) for name in self.dimensions]

    @property
    def parameter_counts(self) -> dict[str, int]:
        """The number of free values in each parameter."""
        return {name: constraint.n_free(values) for name, values, constraint in self.declared()}

    @property
    def structural_counts(self) -> dict[str, int]:
        """How many of those are structural zeros in each parameter, or have no effect because of them."""
        return {name: constraint.n_structural(values) for name, values, constraint in self.declared()}

    @property
    def n_parameters(self) -> int:
        """The number of free values in all parameters, without the structural zeros."""
        return sum(self.parameter_counts.values()) - sum(self.structural_counts.values())

    def with_values(self, values: Mapping[str, ArrayLike]) -> Self:
        """Make a copy with those of `values` that name its parameters."""
        changes = {name: values[name] for name in self.dimensions if name in values}
        return self.replace(**changes) if changes else self

    def with_fixed(self, other: Self, names: Collection[str]) -> Self:
        """Make a copy with the other's values of the named parameters."""
        return self.with_values({name: getattr(other, name) for name in self.dimensions if name in names})

    def take(self, order: Integers) -> Self:
        """Make a copy with its components or states in another order."""
        changes: dict[str, Floats] = {}
        for name, values, _ in self.declared():
            for axis, dim in enumerate(self.dimensions[name]):
                if dim in _CLASS_DIMS:
                    changes[name] = changes.get(name, values).take(order, axis)
        return self.replace(**changes)

    def softened(self) -> Self:
        """Give nearly the same, but with nothing impossible: what a sample lacks, the whole data may hold."""
        return self

    def finished(self) -> Self:
        """Drop what a fresh fit allowed for, and the data did not need."""
        return self

    def gradient(self, statistics: dict[str, Any]) -> Mapping[str, Floats] | None:
        """Give the log-likelihood's derivative in each entry of each parameter, from the E-step at these parameters."""
        return None

    def vector_scales(self) -> Mapping[str, Floats]:
        """Give the size of a large step of each parameter whose scale depends on others, as a mean's does."""
        return {}

    def to_vector(self) -> ParameterVector:
        """Flatten the parameters into one point, for acceleration."""
        dependent_scales = self.vector_scales()
        points = []
        scales = []
        for name, values, constraint in self.declared():
            point, default_scales = constraint.to_vector(values)
            points.append(point)
            scales.append(dependent_scales.get(name, default_scales))
        return ParameterVector(np.concatenate(points, axis=None), np.concatenate(scales, axis=None))

    def from_vector(self, point: Floats) -> Self:
        """Undo `to_vector`. It raises `BigmixError` if the point defines no distribution."""
        changes = {}
        start = 0
        for name, values, constraint in self.declared():
            changes[name] = constraint.from_vector(point[start : start + values.size].reshape(values.shape))
            start += values.size
        return self.replace(**changes)


class Nested(Parameterised, ABC):
    """Its members hold the parameters. `means` names that parameter of every member, and `rt.means` that of one."""

    @property
    @abstractmethod
    def members(self) -> Mapping[str, Any]:
        """The holders of its parameters, by name. One with an empty name adds nothing to its parameters' paths."""

    @abstractmethod
    def with_members(self, members: Mapping[str, Any]) -> Self:
        """Make a copy with other members of the same names."""

    def member_statistics(self, statistics: dict[str, Any]) -> Mapping[str, Any]:
        """Find each member's statistics in its own."""
        return statistics

    def _names_in(self, member: str, names: Collection[str]) -> dict[str, str]:
        """Map what a member calls each of `names` to the name itself."""
        return {name.removeprefix(f"{member}."): name for name in names}

    @property
    def parameter_counts(self) -> dict[str, int]:
        return self._by_path(lambda member: member.parameter_counts)

    @property
    def structural_counts(self) -> dict[str, int]:
        return self._by_path(lambda member: member.structural_counts)

    def _by_path(self, counts_of: Callable[[Parameterised], Mapping[str, int]]) -> dict[str, int]:
        counts = {}
        for member_name, member in self.members.items():
            prefix = f"{member_name}." if member_name else ""
            for name, count in counts_of(member).items():
                counts[prefix + name] = count
        return counts

    def with_values(self, values: Mapping[str, ArrayLike]) -> Self:
        if not values:
            return self
        members = {}
        for name, member in self.members.items():
            paths = self._names_in(name, values)
            members[name] = member.with_values({inner: values[outer] for inner, outer in paths.items()})
        return self.with_members(members)

    def with_fixed(self, other: Self, names: Collection[str]) -> Self:
        if not names:
            return self
        members = {}
        for name, member in self.members.items():
            members[name] = member.with_fixed(other.members[name], self._names_in(name, names))
        return self.with_members(members)

    def take(self, order: Integers) -> Self:
        return self.with_members({name: member.take(order) for name, member in self.members.items()})

    def softened(self) -> Self:
        return self.with_members({name: member.softened() for name, member in self.members.items()})

    def finished(self) -> Self:
        members = {name: member.finished() for name, member in self.members.items()}
        if all(members[name] is member for name, member in self.members.items()):
            return self
        return self.with_members(members)

    @cached_property
    def _member_vectors(self) -> dict[str, ParameterVector]:
        return {name: member.to_vector() for name, member in self.members.items()}

    def to_vector(self) -> ParameterVector:
        points, scales = zip(*self._member_vectors.values(), strict=True)
        return ParameterVector(np.concatenate(points), np.concatenate(scales))

    def from_vector(self, point: Floats) -> Self:
        members = {}
        start = 0
        for name, member in self.members.items():
            present, _ = self._member_vectors[name]
            members[name] = member.from_vector(point[start : start + len(present)])
            start += len(present)
        return self.with_members(members)


def ratio(counts: Floats, values: Floats, otherwise: Floats | float = 0.0) -> Floats:
    """Divide `counts` by `values`, and give `otherwise` where there is nothing to divide by."""
    shape = np.broadcast(counts, values).shape
    return np.divide(counts, values, out=np.full(shape, otherwise, float), where=np.asarray(values) >= NO_COUNT)


def log_of(values: Floats) -> Floats:
    """Take logs, with -inf for zero and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(values)


def estimated(counts: Floats, previous: Floats, is_seen: Array | np.bool | bool = True) -> Floats:
    """Estimate probabilities along the last axis. A row with no counts is kept.

    No other probability becomes zero, but for one whose outcome is known not to be seen in the data.
    """
    sums = counts.sum(axis=-1, keepdims=True)
    shares = np.divide(counts, sums, out=previous.copy(), where=sums >= NO_COUNT)
    return kept_positive(shares, (previous > 0) & is_seen)


def names_of(path: str) -> set[str]:
    """List the ways to name a parameter such as `reduced.rt.means`."""
    parts = path.split(".")
    return {".".join(parts[i:]) for i in range(len(parts))}
