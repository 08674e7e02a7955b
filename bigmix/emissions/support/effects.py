"""`Effects`: slopes on covariates, and the design matrix that they multiply."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix import limits
from bigmix.constraints import parameter, probabilities
from bigmix.emissions.base.side_columns import Extras, SideColumn
from bigmix.emissions.support.covariates import OF_CLASSES, UNSEEN, Role, columns_of_term, columns_of_terms, keys_of
from bigmix.emissions.support.custom_record import Coordinates, Description
from bigmix.errors import BigmixError, ObservationError, listing
from bigmix.kernels.effects import centre_rows
from bigmix.kernels.memory import Floats, Integers, lent
from bigmix.kernels.simd import TILE_STEP
from bigmix.parameters import Immutable
from bigmix.schema import Label, as_category

# In standard deviations. Sums about a centre that is farther from the mean lose their digits.
_FARTHEST_CENTRE = 100


class Spread(NamedTuple):
    """Where some covariates lie in the data."""

    means: Floats
    deviations: Floats


SpreadOf = Callable[[Sequence[str]], Spread]
"""Looks up the covariates of some slopes by name, and refuses those that can have no slope."""


class SlopeRow(NamedTuple):
    """One line of a table of slopes."""

    target: str
    """What the covariate moves, in words."""
    covariate: str
    centre: float
    slopes: Floats
    """One for each class."""


def as_terms(keyword: str, names: object) -> tuple[str, ...]:
    """Check the value of a keyword that takes one name, several, or None."""
    if names is None:
        return ()
    terms = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    is_data = isinstance(names, Mapping) or hasattr(names, "columns")
    if is_data or not all(isinstance(term, str) for term in terms):
        raise BigmixError(f"{keyword} must name variables or coordinates of the data; not {names!r:.60}.")

    repeated = [term for term, count in Counter(terms).items() if count > 1]
    if repeated:
        raise BigmixError(f"{keyword} names {listing(repeated)} twice.")
    return tuple(map(str, terms))


def columns_of(terms: Iterable[str], categories: Mapping[str, Sequence[Label]]) -> list[str]:
    """Name the slopes of some covariates. Text has one for each category but the first."""
    names = []
    for term in terms:
        if term in categories:
            names += [f"{term}={category}" for category in categories[term][1:]]
        else:
            names += keys_of(term)
    return names


class Effects(Immutable):
    """How means, rates, transitions or weights move with covariates.

    Parameters
    ----------
    slopes : (K, D, P) for a `Regression`, (K, K, P) for an `HMM`, or (K, P) for a `Mixture`
    covariates : names of variables or coordinates. `"cycle(1 year)"` has two slopes, for the sine and the cosine, and
        text has one for each category but the first. The slopes of any lags come last, and have no name here.
    centre : (P,), the covariates at which they have no effect; by default zeros
    categories : of each covariate that is text, by name
    deviations : (P,), the covariates' standard deviations, for the range of plots; a fit sets them
    fallback : (K, K) or (K,), the transitions or the weights in a row that lacks a covariate; a fit sets them. Without
        them, the covariate counts as its centre.
    """

    argument_names = ("slopes", "covariates", "centre", "categories", "deviations", "fallback")

    def __init__(
        self,
        slopes: ArrayLike,
        covariates: str | Sequence[str],
        centre: ArrayLike | None = None,
        *,
        categories: Mapping[str, Sequence[Label]] | None = None,
        deviations: ArrayLike | None = None,
        fallback: ArrayLike | None = None,
    ) -> None:
        self.covariates = as_terms("covariates", covariates)
        used = {term: labels for term, labels in (categories or {}).items() if term in self.covariates}
        self.categories = MappingProxyType({term: tuple(map(as_category, labels)) for term, labels in used.items()})

        axes = ("components", "features", "covariates") if np.ndim(slopes) > 2 else ("components", "covariates")
        self.slopes = parameter("slopes", slopes, dict.fromkeys(axes))
        n_slopes = self.slopes.shape[-1]
        limits.COVARIATES.require(n_slopes)

        if centre is None:
            centre = np.zeros(n_slopes)
        if deviations is None:
            deviations = np.ones(n_slopes)
        self.centre = parameter("centre", centre, {"covariates": n_slopes})
        self.deviations = parameter("deviations", deviations, {"covariates": n_slopes}, positive=True)
        shape = dict(zip(("classes", "next states"), self.slopes.shape[:-1], strict=False))
        self.fallback = None if fallback is None else probabilities("fallback", fallback, shape)

    def _arguments(self) -> dict[str, object]:
        # A mapping proxy cannot be pickled.
        return super()._arguments() | {"categories": dict(self.categories)}

    def __repr__(self) -> str:
        return f"<Effects: slopes of shape {self.slopes.shape}, on {listing(self.covariates) or 'lags'}>"

    @property
    def columns(self) -> list[str]:
        """A name for each slope, but for those of lags."""
        return columns_of(self.covariates, self.categories)

    def side_columns(self, role: Role) -> tuple[SideColumn, ...]:
        """List the columns that its covariates need, but for any lags."""
        return columns_of_terms(self.covariates, role, self.categories)

    def require_shape(self, owner: str, shape: tuple[int, ...], n_lagged: int = 0) -> None:
        """Refuse slopes that do not suit a parameter of this shape. `owner` names it in the error."""
        columns = self.columns
        expected = (*shape, len(columns) + n_lagged)
        if self.slopes.shape == expected:
            return

        parts = [listing(columns)] if columns else []
        if n_lagged:
            parts.append(f"{n_lagged} lagged values")
        raise BigmixError(
            f"The slopes of {owner} must have shape {expected}, not {self.slopes.shape}. "
            f"The last axis is for {' and then '.join(parts) or 'the covariates'}."
        )

    def description(self) -> Description:
        """Give the constructor's arguments other than the slopes, as JSON values."""
        fallback = {} if self.fallback is None else {"fallback": self.fallback.tolist()}
        return fallback | {
            "covariates": list(self.covariates),
            "centre": self.centre.tolist(),
            "categories": {term: list(labels) for term, labels in self.categories.items()},
            "deviations": self.deviations.tolist(),
        }

    def slope_coordinates(self, dim: str, names: Sequence[str]) -> Coordinates:
        """Label the last dimension of the slopes with their names and their centre."""
        return {dim: (dim, names), f"{dim}_centre": (dim, self.centre)}

    def at(self, values: Floats) -> Floats:
        """Compute the sum of the effects where the covariates have these values."""
        return self.slopes @ (values - self.centre)

    def better_centre(self, spread: Spread) -> Floats | None:
        """Move each entry of the centre that is far from the data to the data's mean. Return None if none is."""
        is_far = np.abs(spread.means - self.centre) > _FARTHEST_CENTRE * spread.deviations
        return np.where(is_far, spread.means, self.centre) if is_far.any() else None

    @classmethod
    def zero(
        cls, shape: tuple[int, ...], terms: Sequence[str], categories: Mapping[str, Sequence[Label]], spread: Spread
    ) -> Self:
        """Make slopes of zero for a parameter of this shape, about the covariates' means."""
        slopes = np.zeros((*shape, len(spread.means)))
        return cls(slopes, terms, spread.means, categories=categories, deviations=spread.deviations)


def require_effects(effects: object) -> None:
    if not isinstance(effects, Effects):
        raise BigmixError(f"effects must be an Effects, not a {type(effects).__name__}.")


def design_of(
    effects: Effects,
    role: Role,
    extras: Extras,
    rows: Integers,
    further: Sequence[Floats] = (),
    missing: float = 0.0,
    out: Floats | None = None,
) -> Floats:
    """Make the design matrix, (1 + slopes, columns): a row of ones, then each covariate less its centre.

    The `further` values, such as lags, come after the covariates. The matrix goes into `out`, or else into lent
    memory. A covariate that is NaN becomes `missing`. For the classes, the first row is then zero in its column.
    """
    parts = []
    for term in effects.covariates:
        parts += _values_of_term(effects, term, role, extras, rows)
    parts += further

    design = lent(f"{role}design", 1 + len(effects.centre), parts[0].shape[1]) if out is None else out
    design[0] = 1.0
    is_known_finite = True
    start = 0
    for part in parts:
        stop = start + len(part)
        if part.shape[1] % TILE_STEP == 0 and part.flags.c_contiguous:
            is_known_finite &= centre_rows(part, effects.centre, design, start)
        else:
            design[1 + start : 1 + stop] = part - effects.centre[start:stop, None]
            is_known_finite = False
        start = stop

    if not is_known_finite:
        _refuse_infinite(effects, design, rows)
        is_missing = np.isnan(design)
        np.copyto(design, missing, where=is_missing)
        if role == OF_CLASSES:
            design[0, is_missing.any(axis=0)] = 0.0
    return design


def _values_of_term(effects: Effects, term: str, role: Role, extras: Extras, rows: Integers) -> list[Floats]:
    """Pick a covariate's rows of the design from the side columns. Text becomes indicators."""
    columns = columns_of_term(term, role)
    if columns[0] not in extras:
        raise BigmixError(f"The model needs the covariate {term!r}, which this call does not have.")
    categories = effects.categories.get(term)
    if categories is None:
        return [extras[column] for column in columns]

    codes = extras[columns[0]]
    unseen = np.flatnonzero(codes[0] == UNSEEN)
    if len(unseen):
        problem = f"has a {term!r} that is none of the model's categories, {listing(categories)}."
        raise ObservationError(f'{problem} Set it to NaN, or score with unseen="missing".', int(rows[unseen[0]]))

    # Adding the product keeps a missing code as NaN in every indicator.
    indicators = codes == np.arange(1, len(categories))[:, None]
    return [indicators + 0 * codes]


def _refuse_infinite(effects: Effects, design: Floats, rows: Integers) -> None:
    infinite = np.argwhere(np.isinf(design[1:].T))
    if not len(infinite):
        return
    column, slope = infinite[0]
    names = effects.columns
    name = repr(names[slope]) if slope < len(names) else "a lag, which is an earlier value"
    raise ObservationError(f"has an infinite covariate, {name}. Set it to NaN.", int(rows[column]), reason="infinite")
