"""Emissions made of others, whose densities multiply."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from bigmix.emissions.base import Emission, Finding, Rules, Statistics, Tile
from bigmix.emissions.lags import columns_side_by_side
from bigmix.emissions.side_columns import SideColumn
from bigmix.kernels.memory import Floats
from bigmix.parameters import Nested


class Composite(Nested, Emission):
    can_start = False

    @abstractmethod
    def member_tiles(self, tile: Tile) -> Mapping[str, Tile]: ...

    @property
    def n_components(self) -> int:
        return next(iter(self.members.values())).n_components

    @cached_property
    def side_columns(self) -> tuple[SideColumn, ...]:
        members = self.members.values()
        return columns_side_by_side([part.side_columns for part in members], [part.n_features for part in members])

    @property
    def takes_bold_steps(self) -> bool:  # type: ignore[override]
        return any(member.takes_bold_steps for member in self.members.values())

    @property
    def starts_soft(self) -> bool:  # type: ignore[override]
        return any(member.starts_soft for member in self.members.values())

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
        fixed = frozenset(self._names_in(name, rules.fixed))
        return self.member_statistics(statistics)[name], replace(rules, fixed=fixed)

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        steps = {
            name: member.updated(*self._arguments_for(name, statistics, rules)) for name, member in self.members.items()
        }
        findings = dict.fromkeys(finding for _, found in steps.values() for finding in found)
        return self.with_members({name: step[0] for name, step in steps.items()}), list(findings)

    def recentred(self, statistics: Statistics, rules: Rules) -> Self | None:
        moved = {
            name: member.recentred(*self._arguments_for(name, statistics, rules))
            for name, member in self.members.items()
        }
        return (
            self.with_members({name: moved[name] or member for name, member in self.members.items()})
            if any(moved.values())
            else None
        )
