"""Emissions made of others, whose densities multiply."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Self

import numpy as np

from bigmix.emissions.base import Emission, Finding, Rules, Statistics, Tile, Traits
from bigmix.emissions.base.optional import Recentring, recentred_of
from bigmix.emissions.base.side_columns import SideColumn
from bigmix.emissions.support.lags import columns_side_by_side
from bigmix.kernels.memory import Floats
from bigmix.parameters import Nested


class Composite(Nested, Emission, Recentring):
    """An emission whose members each model a tile of their own, and share the responsibilities."""

    @abstractmethod
    def member_tiles(self, tile: Tile) -> Mapping[str, Tile]:
        """Give the tile that each member sees."""

    @property
    def n_components(self) -> int:
        return next(iter(self.members.values())).n_components

    @cached_property
    def side_columns(self) -> tuple[SideColumn, ...]:
        members = self.members.values()
        return columns_side_by_side([part.side_columns for part in members], [part.n_features for part in members])

    @property
    def traits(self) -> Traits:  # type: ignore[override]
        """The traits that any member has. A fit never starts from a composite's class, so they may be a property."""
        of_members = [member.traits for member in self.members.values()]
        return Traits(
            takes_bold_steps=any(traits.takes_bold_steps for traits in of_members),
            starts_soft=any(traits.starts_soft for traits in of_members),
        )

    def log_density(self, tile: Tile, out: Floats) -> None:
        (first_name, first_tile), *others = self.member_tiles(tile).items()
        self.members[first_name].log_density(first_tile, out)
        for name, member_tile in others:
            term = np.empty_like(out)
            self.members[name].log_density(member_tile, term)
            out += term

    def empty_statistics(self) -> Statistics:
        return {name: member.empty_statistics() for name, member in self.members.items()}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        sums = self.member_statistics(statistics)
        for name, member_tile in self.member_tiles(tile).items():
            self.members[name].accumulate(member_tile, weights, sums[name])

    def _start_of(self, name: str) -> int:
        """Give the position of a member's first feature among those of all members."""
        earlier = takewhile(lambda other: other != name, self.members)
        return sum(self.members[other].n_features for other in earlier)

    def _rules_for(self, name: str, rules: Rules) -> Rules:
        """Name the fixed parameters as a member knows them, and keep the rounding of its own features."""
        rounding = rules.rounding
        if rounding:
            start = self._start_of(name)
            rounding = rounding[start : start + self.members[name].n_features]
        return replace(rules, fixed=frozenset(self._names_in(name, rules.fixed)), rounding=rounding)

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        sums = self.member_statistics(statistics)
        members = {}
        findings = []
        for name, member in self.members.items():
            members[name], of_member = member.updated(sums[name], self._rules_for(name, rules))
            for finding in of_member:
                start = self._start_of(name)
                findings.append(finding._replace(features=tuple(start + i for i in finding.features)))
        distinct_findings = list(dict.fromkeys(findings))
        return self.with_members(members), distinct_findings

    def recentred(self, statistics: Statistics, rules: Rules) -> Self | None:
        sums = self.member_statistics(statistics)
        moved = {}
        for name, member in self.members.items():
            recentred = recentred_of(member, sums[name], self._rules_for(name, rules))
            if recentred is not None:
                moved[name] = recentred
        if not moved:
            return None
        return self.with_members({**self.members, **moved})
