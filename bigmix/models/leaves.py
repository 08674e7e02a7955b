"""The parts of a model that hold parameters themselves."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from bigmix.emissions.base import Statistics
from bigmix.parameters import Nested, Parameterised


class Leaf(NamedTuple):
    holder: Any
    """A latent process or a family."""
    prefix: str
    """The start of its parameters' paths, such as "emission.rt."."""
    statistics: Statistics
    """Its part of the statistics; empty if none were given."""


def leaves_of(holder: Parameterised, statistics: Statistics | None = None, prefix: str = "") -> Iterator[Leaf]:
    """Yield the latent process and each innermost family, in the order of their parameters."""
    if not isinstance(holder, Nested):
        yield Leaf(holder, prefix, {} if statistics is None else statistics)
        return
    for name, member in holder.members.items():
        of_member = None if statistics is None else holder.member_statistics(statistics)[name]
        yield from leaves_of(member, of_member, f"{prefix}{name}." if name else prefix)
