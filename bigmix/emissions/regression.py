"""`Regression`: an emission whose location moves with covariates. Each family that has one subclasses it."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from bigmix.constraints import Constraint
from bigmix.emissions.base import Emission, Statistics, Tile, worked_out
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.covariates import OF_EMISSION
from bigmix.emissions.effects import Effects, design_of
from bigmix.emissions.lags import lag_columns, lags_in
from bigmix.emissions.side_columns import Extras, SideColumn
from bigmix.emissions.support.composite import Composite
from bigmix.emissions.support.newton import unpacked
from bigmix.errors import BigmixError
from bigmix.kernels.effects import add_weighted_products, n_products, strips
from bigmix.kernels.memory import Floats, Integers, padded

REGRESSIONS: dict[type[Emission], type["Regression"]] = {}
"""By the family that each is of."""


class Regression(Emission):
    """A Gaussian whose means, or a Poisson whose log-rates, are linear in covariates.

    Parameters
    ----------
    emission : the distributions at the centre; its parameters are attributes of this one too
    effects : with slopes (K, D, P)
    lags : for a Gaussian in an HMM, how many earlier steps are covariates too. Their slopes come last: each feature one
        step before, then each two steps before, and so on.
    """

    family = "regression"
    can_start = False
    argument_names = ("emission", "effects", "lags")
    takes_lags: ClassVar[bool] = False
    _linear_in: ClassVar[str]
    emission: Emission
    effects: Effects
    lags: int
    _n_slopes: int

    def __init_subclass__(cls, of: type[Emission]) -> None:
        REGRESSIONS[of] = cls

    def __new__(cls, emission: Emission, effects: Effects, lags: int = 0) -> "Regression":
        if type(emission) not in REGRESSIONS:
            offered = " or ".join(family.__name__ for family in REGRESSIONS)
            raise BigmixError(
                f"A Regression is of a {offered}, not a {type(emission).__name__}. It may be part of a Product."
            )
        return super().__new__(REGRESSIONS[type(emission)])

    def __init__(self, emission: Emission, effects: Effects, lags: int = 0) -> None:
        if not isinstance(effects, Effects):
            raise BigmixError(f"effects must be an Effects, not a {type(effects).__name__}.")
        if isinstance(lags, bool) or not isinstance(lags, Integral) or lags < 0:
            raise BigmixError(f"lags must be a whole number of at least 0, not {lags!r}.")
        if lags and not self.takes_lags:
            raise BigmixError(f"lags cannot be used with the family {emission.family}.")
        self.emission, self.effects, self.lags = emission, effects, int(lags)
        effects._require_shape("a Regression", emission.expected_values.shape, self.lags * emission.n_features)
        self._n_slopes = len(effects.centre)

    def __getattr__(self, name: str) -> Any:
        if name in getattr(vars(self).get("emission"), "argument_names", ()):
            return getattr(self.emission, name)
        raise AttributeError(f"A Regression has no attribute {name!r}.")

    @property
    def slopes(self) -> Floats:
        return self.effects.slopes

    @cached_property
    def side_columns(self) -> tuple[SideColumn, ...]:
        return (*self.effects.side_columns(OF_EMISSION), *lag_columns([self.lags] * self.n_features))

    @property
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        return {**self.emission.dimensions, "slopes": ("component", "feature", "covariate")}

    @property
    def constraints(self) -> Mapping[str, Constraint]:
        return self.emission.constraints

    def replace(self, **changes: Any) -> Self:
        """It also takes `slopes`, and the arguments of its `emission`."""
        if own := {name: changes.pop(name) for name in self.emission.argument_names if name in changes}:
            changes["emission"] = changes.get("emission", self.emission).replace(**own)
        if "slopes" in changes:
            changes["effects"] = changes.get("effects", self.effects).replace(slopes=changes.pop("slopes"))
        return super().replace(**changes)

    def softened(self) -> Self:
        return self.replace(emission=self.emission.softened())

    @property
    def expected_values(self) -> Floats:
        return self.emission.expected_values

    @property
    def title(self) -> str:
        terms = [*self.effects.covariates, *[f"{self.lags} lag{'s' * (self.lags > 1)}"] * bool(self.lags)]
        return f"{self.emission.title}, regressed on {', '.join(terms)}"

    def check(self, tile: Tile) -> None:
        self.emission.check(tile)

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        return self.emission.marginal(first, second)

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        return self.emission.distribution(values)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return self.emission.draw(labels, rng)

    def _design_of(self, extras: Extras, rows: Integers, out: Floats | None = None) -> Floats:
        lags = lags_in(extras, self.lags * self.n_features)
        return design_of(self.effects, OF_EMISSION, extras, rows, lags, out=out)

    def _design(self, tile: Tile) -> Floats:
        def fill(design: Floats) -> None:
            self._design_of(tile.extras, tile.rows, design)

        return worked_out(tile, "design", self.effects, 1 + self._n_slopes, fill)

    def _shifts(self, tile: Tile) -> Floats:
        """(components, features, columns)"""
        return self.slopes @ self._design(tile)[1:]

    @abstractmethod
    def _moved(self, at_centre: Floats, shifts: Floats) -> Floats:
        """Expected values, given their effects."""

    @abstractmethod
    def _about(self, centre: Floats) -> Self:
        """The same distributions, with another centre."""

    def _unexplained(self, values: Floats, expected: Floats) -> Floats:
        """On the scale on which the effects add."""
        return values - expected

    def _expected(self, tile: Tile) -> Floats:
        """(components, features, columns)"""
        return self._moved(self.expected_values[..., None], self._shifts(tile))

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        return np.einsum("kn,kdn->dn", weights, self._expected(tile))

    def empty_statistics(self) -> Statistics:
        return {"products": np.zeros((padded(self.n_components, 4), n_products(self._n_slopes)))}

    def _add_moments(self, design: Floats, weights: Floats, statistics: Statistics) -> None:
        add_weighted_products(design, weights, statistics["products"], *strips(self._n_slopes))

    def _moments(self, statistics: Statistics) -> Floats:
        """Of the design, in each component."""
        return unpacked(statistics["products"][: self.n_components], self._n_slopes)


def parts_of(emission: Emission, features: Sequence[Any]) -> Iterator[tuple[Emission, Sequence[Any]]]:
    """The innermost emissions, each with its own `features`; after a projection, those are only its first ones."""
    if not isinstance(emission, Composite):
        yield emission, features
        return
    for member in emission.members.values():
        yield from parts_of(member, features[: member.n_features])
        features = features[member.n_features :]


def tiles_of(emission: Emission, tile: Tile) -> Iterator[tuple[Emission, Tile]]:
    """The innermost emissions, each with its own tile."""
    if not isinstance(emission, Composite):
        yield emission, tile
        return
    for name, own in emission.member_tiles(tile).items():
        yield from tiles_of(emission.members[name], own)


def regressions_in(emission: Emission) -> list[tuple[Regression, Sequence[int]]]:
    return [(part, own) for part, own in parts_of(emission, range(emission.n_features)) if isinstance(part, Regression)]


def most_slopes(emission: Emission) -> int:
    """Of one feature."""
    return max((len(part.effects.centre) for part, _ in regressions_in(emission)), default=0)


def with_parts(emission: Emission, parts: Iterator[Emission]) -> Emission:
    """With those in the place of `parts_of`."""
    if not isinstance(emission, Composite):
        return next(parts)
    return emission.with_members({name: with_parts(member, parts) for name, member in emission.members.items()})
