"""Emissions made of others, whose densities multiply."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from bigmix.emissions.base import Emission, Finding, Rules, Statistics, Tile
from bigmix.kernels.memory import Floats, Integers


def _own(member: str, name: str) -> str:
    """`means` names that parameter of every member, and `rt.means` that of one."""
    return name.removeprefix(f"{member}.")


class Composite(Emission):
    can_start = False

    @property
    @abstractmethod
    def members(self) -> Mapping[str, Emission]: ...

    @abstractmethod
    def with_members(self, members: Mapping[str, Emission]) -> Self: ...

    @abstractmethod
    def member_tiles(self, tile: Tile) -> Mapping[str, Tile]: ...

    def member_statistics(self, statistics: Statistics) -> Mapping[str, Statistics]:
        return statistics

    def _mapped(self, change: Callable[[str, Emission], Emission]) -> Self:
        return self.with_members({name: change(name, member) for name, member in self.members.items()})

    @property
    def n_components(self) -> int:
        return next(iter(self.members.values())).n_components

    @property
    def parameter_counts(self) -> dict[str, int]:
        return {
            f"{name}.{key}": n for name, member in self.members.items() for key, n in member.parameter_counts.items()
        }

    def log_density(self, tile: Tile, out: Floats) -> None:
        for i, (name, part) in enumerate(self.member_tiles(tile).items()):
            own = np.empty_like(out) if i else out
            self.members[name].log_density(part, own)
            if i:
                out += own

    def empty_statistics(self) -> Statistics:
        return {name: member.empty_statistics() for name, member in self.members.items()}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        for name, part in self.member_tiles(tile).items():
            self.members[name].accumulate(part, weights, self.member_statistics(statistics)[name])

    def _arguments_for(self, name: str, statistics: Statistics, rules: Rules) -> tuple[Statistics, Rules]:
        return self.member_statistics(statistics)[name], replace(
            rules, fixed=frozenset(_own(name, n) for n in rules.fixed)
        )

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        steps = {
            name: member.updated(*self._arguments_for(name, statistics, rules)) for name, member in self.members.items()
        }
        findings = dict.fromkeys(finding for _, found in steps.values() for finding in found)
        return self._mapped(lambda name, _: steps[name][0]), list(findings)

    def recentred(self, statistics: Statistics, rules: Rules) -> Self | None:
        moved = {
            name: member.recentred(*self._arguments_for(name, statistics, rules))
            for name, member in self.members.items()
        }
        return self._mapped(lambda name, member: moved[name] or member) if any(moved.values()) else None

    def softened(self) -> Self:
        return self._mapped(lambda _, member: member.softened())

    def take(self, order: Integers) -> Self:
        return self._mapped(lambda _, member: member.take(order))

    def coordinates(self) -> tuple[Floats, Floats]:
        points, scales = zip(*(member.coordinates() for member in self.members.values()), strict=True)
        return np.concatenate(points), np.concatenate(scales)

    def at(self, point: Floats) -> Self:
        ends = np.cumsum([len(member.coordinates()[0]) for member in self.members.values()])
        parts = dict(zip(self.members, np.split(point, ends[:-1]), strict=True))
        return self._mapped(lambda name, member: member.at(parts[name]))

    def setting(self, values: Mapping[str, Any]) -> Self:
        return self._mapped(
            lambda name, member: member.setting({_own(name, key): value for key, value in values.items()})
        )

    def holding(self, other: Self, names: Collection[str]) -> Self:
        return self._mapped(
            lambda name, member: member.holding(other.members[name], [_own(name, key) for key in names])
        )
