"""`Regression`: an emission whose location moves with covariates. Each family that has one subclasses it."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from bigmix.constraints import Constraint
from bigmix.emissions.base import Emission, Rules, Statistics, Tile, worked_out
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.base.optional import Conditional, Imputing, Titled, title_of
from bigmix.emissions.base.side_columns import Extras, SideColumn
from bigmix.emissions.base.tails import KnowsLogDensities
from bigmix.emissions.support.covariates import OF_EMISSION
from bigmix.emissions.support.custom_record import Coordinates, CustomRecord, Description
from bigmix.emissions.support.effects import Effects, SlopeRow, SpreadOf, design_of, require_effects
from bigmix.emissions.support.lags import lag_columns, lags_in
from bigmix.emissions.support.newton import unpacked
from bigmix.emissions.support.parts import parts_of, with_parts
from bigmix.errors import BigmixError
from bigmix.kernels.effects import add_weighted_products, n_products, strips
from bigmix.kernels.memory import Array, Floats, Integers, padded
from bigmix.schema import Feature

REGRESSIONS: dict[type[Emission], type["Regression"]] = {}
"""The regression of each family that has one."""


class Residuals(NamedTuple):
    """What a regression leaves unexplained of some rows."""

    values: Floats
    """(rows, features), on the scale on which the effects add."""
    scores: Floats
    """(rows, features times slopes): each residual times each covariate."""


class Regression(Emission, Conditional, CustomRecord, Imputing, KnowsLogDensities, Titled):
    """A Gaussian whose means, or a Poisson whose log-rates, are linear in covariates.

    Parameters
    ----------
    emission : the distributions at the centre; its parameters are attributes of this one too
    effects : with slopes (K, D, P)
    lags : for a Gaussian in an HMM, how many earlier steps are covariates too. Their slopes come last: each feature one
        step before, then each two steps before, and so on.
    """

    family = "regression"
    argument_names = ("emission", "effects", "lags")
    takes_lags: ClassVar[bool] = False
    _location: ClassVar[str]
    """The name of the family's parameter that the covariates move."""
    _linear_in: ClassVar[str]
    """What is linear in the covariates, in words."""

    emission: Emission
    effects: Effects
    lags: int
    _n_slopes: int

    def __init_subclass__(cls, of: type[Emission]) -> None:
        super().__init_subclass__()
        REGRESSIONS[of] = cls

    def __new__(cls, emission: Emission, effects: Effects, lags: int = 0) -> "Regression":
        if type(emission) not in REGRESSIONS:
            offered = " or ".join(family.__name__ for family in REGRESSIONS)
            raise BigmixError(
                f"A Regression is of a {offered}, not a {type(emission).__name__}. It may be part of a Product."
            )
        return super().__new__(REGRESSIONS[type(emission)])

    def __init__(self, emission: Emission, effects: Effects, lags: int = 0) -> None:
        require_effects(effects)
        if isinstance(lags, bool) or not isinstance(lags, Integral) or lags < 0:
            raise BigmixError(f"lags must be a whole number of at least 0, not {lags!r}.")
        if lags and not self.takes_lags:
            raise BigmixError(f"lags cannot be used with the family {emission.family}.")
        effects.require_shape("a Regression", emission.expected_values.shape, int(lags) * emission.n_features)

        self.emission = emission
        self.effects = effects
        self.lags = int(lags)
        self._n_slopes = len(effects.centre)

    # Parameters

    def __getattr__(self, name: str) -> Any:
        emission = vars(self).get("emission")
        if emission is not None and name in emission.argument_names:
            return getattr(emission, name)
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
        """Copy it with some arguments changed, which may also be `slopes` and those of its `emission`."""
        of_emission = {name: changes.pop(name) for name in self.emission.argument_names if name in changes}
        if of_emission:
            changes["emission"] = changes.get("emission", self.emission).replace(**of_emission)
        if "slopes" in changes:
            changes["effects"] = changes.get("effects", self.effects).replace(slopes=changes.pop("slopes"))
        return super().replace(**changes)

    def softened(self) -> Self:
        return self.replace(emission=self.emission.softened())

    @abstractmethod
    def _about(self, centre: Floats) -> Self:
        """Express the same distributions about another centre."""

    def _on_own_centre(self, reference: Self) -> Self:
        """Express the regression of a prior about this one's centre."""
        if np.array_equal(reference.effects.centre, self.effects.centre):
            return reference
        return reference._about(self.effects.centre)

    def suited_to(self, spread_of: SpreadOf, features: Sequence[Feature], fixed: Collection[str]) -> Self:
        """Prepare to be refined. The centre stays if it is near the data, or if the location is fixed there."""
        if "slopes" in fixed:
            return self
        spread = spread_of(self.slope_names(features))
        centre = self.effects.better_centre(spread)
        centred = self if centre is None or self._location in fixed else self._about(centre)
        return centred.replace(effects=centred.effects.replace(deviations=spread.deviations))

    # For files and for people

    def description(self, describe: Callable[[Emission], Description]) -> Description:
        return {
            "family": self.family,
            "of": describe(self.emission),
            "effects": self.effects.description(),
            "lags": self.lags,
        }

    @classmethod
    def from_description(
        cls, description: Description, build: Callable[[Description], Emission], array: Callable[[str], Floats]
    ) -> Emission:
        effects = Effects(array("slopes"), **description["effects"])
        return cls(build(description["of"]), effects, description["lags"])

    def parameter_coordinates(self, prefix: str, features: Sequence[Feature]) -> Coordinates:
        return self.effects.slope_coordinates(f"{prefix}covariate", self.slope_names(features))

    def slope_names(self, features: Sequence[Feature]) -> list[str]:
        """Name every slope, given the features that it models."""
        return [*self.effects.columns, *lag_names(features, self.lags)]

    def slope_rows(self, feature: int, name: str, slope_names: Sequence[str]) -> list[SlopeRow]:
        """Tabulate the slopes of one of its features, which is called `name`."""
        return [
            SlopeRow(f"{self._linear_in} {name}", covariate, self.effects.centre[p], self.slopes[:, feature, p])
            for p, covariate in enumerate(slope_names)
        ]

    @property
    def title(self) -> str:
        terms = list(self.effects.covariates)
        if self.lags:
            terms.append("1 lag" if self.lags == 1 else f"{self.lags} lags")
        return f"{title_of(self.emission)}, regressed on {', '.join(terms)}"

    # The distributions at the centre

    @property
    def expected_values(self) -> Floats:
        return self.emission.expected_values

    def check(self, tile: Tile) -> None:
        self.emission.check(tile)

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        return self.emission.marginal(first, second)

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        return self.emission.distribution(values)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return self.emission.draw(labels, rng)

    # The distributions at each row's covariates

    def _design_of(self, extras: Extras, rows: Integers, out: Floats | None = None) -> Floats:
        lags = lags_in(extras, self.lags * self.n_features)
        return design_of(self.effects, OF_EMISSION, extras, rows, lags, out=out)

    def _kept_design(self, extras: Extras, rows: Integers) -> Floats:
        """Make a design matrix without its row of ones, in memory that no other regression will overwrite."""
        return self._design_of(extras, rows)[1:].copy()

    def _design(self, tile: Tile) -> Floats:
        """Make a tile's design matrix once, for the densities and then the sums."""

        def fill(design: Floats) -> None:
            self._design_of(tile.extras, tile.rows, design)

        return worked_out(tile, "design", self.effects, 1 + self._n_slopes, fill)

    def _shifts(self, tile: Tile) -> Floats:
        """Sum the effects in each column, (components, features, columns)."""
        return self.slopes @ self._design(tile)[1:]

    @abstractmethod
    def _moved(self, at_centre: Floats, shifts: Floats) -> Floats:
        """Move expected values from the centre by the sums of their effects."""

    def _expected(self, tile: Tile) -> Floats:
        """Compute the expected values, (components, features, columns)."""
        return self._moved(self.expected_values[..., None], self._shifts(tile))

    def _unexplained(self, values: Floats, expected: Floats) -> Floats:
        """Subtract the expected values, on the scale on which the effects add."""
        return values - expected

    def residuals(self, tile: Tile) -> Residuals:
        """Find what its first component leaves unexplained. The starts of a search cluster that."""
        values = self._unexplained(tile.values.T, self._expected(tile)[0].T)
        covariates = self._design(tile)[1:].T
        scores = values[:, :, None] * covariates[:, None, :]
        return Residuals(values, scores.reshape(len(values), -1))

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        return np.einsum("kn,kdn->dn", weights, self._expected(tile))

    def empty_statistics(self) -> Statistics:
        return {"products": np.zeros((padded(self.n_components, 4), n_products(self._n_slopes)))}

    def _free_coefficients(self, rules: Rules) -> Array:
        """Tell whether an M-step may change the intercept, and then each slope."""
        is_free = np.full(1 + self._n_slopes, "slopes" not in rules.fixed)
        is_free[0] = self._location not in rules.fixed
        return is_free

    def _add_moments(self, design: Floats, weights: Floats, statistics: Statistics) -> None:
        add_weighted_products(design, weights, statistics["products"], *strips(self._n_slopes))

    def _moments(self, statistics: Statistics) -> Floats:
        """Unpack each component's weighted sum of the design's outer products."""
        return unpacked(statistics["products"][: self.n_components], self._n_slopes)


def lag_names(features: Sequence[Feature], n_lags: int) -> list[str]:
    return [f"{feature}[t-{lag}]" for lag in range(1, n_lags + 1) for feature in features]


class PlacedRegression(NamedTuple):
    regression: Regression
    positions: Sequence[int]
    """Where its features are among those of all parts."""


def regressions_in(emission: Emission) -> list[PlacedRegression]:
    """List the parts of an emission that are regressions."""
    parts = parts_of(emission, range(emission.n_features))
    return [PlacedRegression(part, positions) for part, positions in parts if isinstance(part, Regression)]


def with_regressions(emission: Emission, change: Callable[[Regression, Sequence[int]], Emission]) -> Emission:
    """Change each part that is a regression, given the positions of its features."""
    parts = parts_of(emission, range(emission.n_features))
    changed = (change(part, positions) if isinstance(part, Regression) else part for part, positions in parts)
    return with_parts(emission, changed)


def at_centre(part: Emission) -> Emission:
    """Return a part's distributions where covariates have no effect. Only a regression's differ from the part."""
    return part.emission if isinstance(part, Regression) else part


def most_slopes(emission: Emission) -> int:
    """Count the slopes of the feature that has the most."""
    return max((len(part.effects.centre) for part, _ in regressions_in(emission)), default=0)


def lag_order(family: type[Emission], n_lags: int) -> int:
    """Count the lags that a family's features get in a fit which asks for `n_lags`."""
    return n_lags if family in REGRESSIONS and REGRESSIONS[family].takes_lags else 0


def require_regressions(families: Iterable[type[Emission]], asked: str, terms: Sequence[str], n_lags: int) -> None:
    """Refuse covariates or lags that none of the families can take. `asked` is the call's `family`, as text."""
    able = [family for family in families if family in REGRESSIONS]
    if terms and not able:
        raise BigmixError(f"covariates cannot be used with family={asked}: some part must be gaussian or poisson.")
    if n_lags and not any(lag_order(family, n_lags) for family in able):
        raise BigmixError(f"lags cannot be used with family={asked}: some part must be gaussian.")
