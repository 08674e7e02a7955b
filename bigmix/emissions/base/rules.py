"""What an M-step is told, and what it reports."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


@dataclass(frozen=True)
class Rules:
    """How an M-step departs from plain maximum likelihood."""

    reg_covar: float | None = None
    """What is added to each variance. With None, variances are only kept above a floor."""
    fixed: frozenset[str] = frozenset()
    """These parameters are put back after the step; a family heeds them only if its other estimates depend on them."""
    pseudo_count: float = 0.0
    """What is added to the count of each possible outcome."""
    boldness: float = 1.0
    """The share to take of a step that is not sure to raise the likelihood. A fit lowers it if the likelihood falls."""


class Finding(NamedTuple):
    """Something that an M-step noticed about a component."""

    kind: Literal["collapsed", "outlying", "empty", "separated"]
    component: int
    text: str
