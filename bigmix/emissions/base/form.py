"""What a fit knows of an emission before there is one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bigmix.schema import Label

Vocabulary = tuple[Label, ...] | None
"""The categories of a feature, or None for a number."""


@dataclass(frozen=True)
class Form:
    """What the caller of a fit chooses about the emission."""

    n_components: int
    covariance_type: str = "full"
    n_mix: int = 2
    options: Mapping[str, Any] = field(default_factory=dict)
    """The value of each of the family's `fit_options`."""


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What a fit must know about a family in order to prepare its data and its starts."""

    takes_categories: bool = False
    """Whether a fit collects each feature's distinct values as its vocabulary."""
    takes_one_feature: bool = False
    """Whether a fit of several features needs a `Product` of the family."""
    takes_angles: bool = False
    """Whether the values are radians, to which whole turns make no difference."""
    is_continuous: bool = False
    """Whether the features may be standardised and rotated."""
    takes_measurements: bool = False
    """Whether the family heeds a tile's `measurement`."""
    takes_bold_steps: bool = False
    """Whether the M-step heeds `Rules.boldness`."""
    starts_soft: bool = False
    """Whether a feature has so few values that a cluster of rows may lack one, which EM would be slow to learn."""
    most_value: float = 1e300
    """The magnitude within which the quantiles lie."""
    covariance_types: tuple[str, ...] = ()
    """The covariance types that `select` compares by default."""
