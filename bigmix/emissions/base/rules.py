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
    rounding: tuple[float, ...] = ()
    """The step to which each feature is rounded, or zero. No variance falls below that of the rounding, step² / 12."""


class Finding(NamedTuple):
    """Something that an M-step noticed about a component."""

    kind: Literal["collapsed", "exact", "empty", "separated"]
    """An "exact" component sits at one value of some features. With enough rows that is no fault."""
    component: int
    text: str
    features: tuple[int, ...] = ()
    """The positions of the features that it concerns, if it does not concern them all."""
    share: float = 0.0
    """An exact component's share of the observations."""
    excess: float = 0.0
    """The nats by which an exact component's density overstates the probability of each of its rounded values."""
