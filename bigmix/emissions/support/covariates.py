"""Covariates as side columns. A *term* is the name of a variable, or a cycle such as `"cycle(1 year)"`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Final, Literal

import numpy as np
import xarray as xr

from bigmix.emissions.base.side_columns import SideColumn, Variables
from bigmix.schema import Label

Role = Literal["emission", "classes"]
"""What a covariate moves: the emission's location, or the probabilities of the classes."""
OF_EMISSION: Final = "emission"
OF_CLASSES: Final = "classes"

UNSEEN = -1.0
"""It stands in place of the position of a category that the model lacks."""


def period_in(term: str) -> str | None:
    """Find the period of a cycle. Any other term has none."""
    match = re.fullmatch(r"cycle\((.*)\)", term)
    return match[1].strip() if match else None


@dataclass(frozen=True, eq=False, kw_only=True)
class TermColumn(SideColumn):
    """A side column on which a model has slopes."""

    term: str
    categories: Sequence[Label] | None = ()
    """They are empty for numbers, and None where the data is to decide."""


class Covariate(TermColumn):
    """A variable of numbers, or of text, which becomes positions among its categories."""

    @property
    def known_values(self) -> Mapping[str, Sequence[Label]]:
        return {self.name: self.categories} if self.categories else {}

    def build(self, data: Variables) -> xr.Variable:
        if self.categories == ():
            return data.numbers(self.name)
        return data.codes(self.name, self.categories)


@dataclass(frozen=True, eq=False, kw_only=True)
class Wave(TermColumn):
    """The sine or the cosine of a cycle."""

    function: np.ufunc
    is_variable: bool = False

    @property
    def needs_time(self) -> bool:
        return True

    def build(self, data: Variables) -> xr.Variable:
        # Rounded, so that a sine which is always zero is seen to be.
        return self.function(data.phase(self.term)).round(15)


@lru_cache(1024)  # Every tile asks.
def columns_of_term(term: str, role: Role, categories: tuple[Label, ...] | None = ()) -> tuple[SideColumn, ...]:
    """List the side columns of one term."""
    # The classes of a row without their covariates have probabilities of their own.
    when_missing: Literal["skip", "keep"] = "skip" if role == OF_EMISSION else "keep"
    period = period_in(term)
    if period is None:
        return (Covariate(term, role, when_missing, term=term, categories=categories),)
    return (
        Wave(f"sin({period})", role, when_missing, term=term, function=np.sin),
        Wave(f"cos({period})", role, when_missing, term=term, function=np.cos),
    )


def columns_of_terms(
    terms: Iterable[str], role: Role, categories: Mapping[str, Sequence[Label]] | None
) -> tuple[SideColumn, ...]:
    """List the side columns of some terms. `categories` has those that are text; None leaves that to the data."""
    columns: list[SideColumn] = []
    for term in terms:
        columns += columns_of_term(term, role, None if categories is None else tuple(categories.get(term, ())))
    return tuple(columns)


def keys_of(term: str) -> list[str]:
    """List the names of a term's side columns."""
    return [column.name for column in columns_of_term(term, OF_EMISSION)]
