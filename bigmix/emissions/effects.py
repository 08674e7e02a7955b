"""`Effects`: slopes on covariates."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix import limits
from bigmix.constraints import parameter
from bigmix.emissions.covariates import UNSEEN, Role, columns_of_term, columns_of_terms, keys_of
from bigmix.emissions.side_columns import Extras, SideColumn
from bigmix.errors import BigmixError, ObservationError, listing
from bigmix.kernels.effects import centre_rows
from bigmix.kernels.memory import Floats, Integers, lent
from bigmix.kernels.simd import TILE_STEP
from bigmix.parameters import Immutable
from bigmix.schema import Label, as_category


def as_terms(keyword: str, names: Any) -> tuple[str, ...]:
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    terms = () if names is None else (names,) if is_one else tuple(names)
    if isinstance(names, Mapping) or hasattr(names, "columns") or not all(isinstance(term, str) for term in terms):
        raise BigmixError(f"{keyword} must name variables or coordinates of the data; not {names!r:.60}.")
    if twice := [term for term, count in Counter(terms).items() if count > 1]:
        raise BigmixError(f"{keyword} names {listing(twice)} twice.")
    return tuple(map(str, terms))


def columns_of(terms: Iterable[str], categories: Mapping[str, Sequence[Label]]) -> list[str]:
    """A name for each slope."""
    each = ([f"{term}={c}" for c in categories[term][1:]] if term in categories else keys_of(term) for term in terms)
    return [name for names in each for name in names]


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
    """

    argument_names = ("slopes", "covariates", "centre", "categories", "deviations")

    def __init__(
        self,
        slopes: ArrayLike,
        covariates: str | Sequence[str],
        centre: ArrayLike | None = None,
        *,
        categories: Mapping[str, Sequence[Label]] | None = None,
        deviations: ArrayLike | None = None,
    ) -> None:
        self.covariates = as_terms("covariates", covariates)
        own = {term: each for term, each in (categories or {}).items() if term in self.covariates}
        self.categories = MappingProxyType({term: tuple(map(as_category, each)) for term, each in own.items()})
        axes = ("components", "features", "covariates") if np.ndim(slopes) > 2 else ("components", "covariates")
        self.slopes = parameter("slopes", slopes, dict.fromkeys(axes))
        size = {"covariates": (n := self.slopes.shape[-1])}
        limits.COVARIATES.require(n)
        self.centre = parameter("centre", np.zeros(n) if centre is None else centre, size)
        self.deviations = parameter("deviations", np.ones(n) if deviations is None else deviations, size, positive=True)

    def _arguments(self) -> dict[str, Any]:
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

    def _require_shape(self, owner: str, shape: tuple[int, ...], n_lagged: int = 0) -> None:
        if self.slopes.shape != (*shape, len(self.columns) + n_lagged):
            parts = [listing(self.columns)] * bool(self.columns) + [f"{n_lagged} lagged values"] * bool(n_lagged)
            raise BigmixError(
                f"The slopes of {owner} must have shape {(*shape, len(self.columns) + n_lagged)}, not "
                f"{self.slopes.shape}. The last axis is for {' and then '.join(parts) or 'the covariates'}."
            )

    def _record(self) -> dict[str, Any]:
        """All but the slopes, as JSON."""
        return {
            "covariates": list(self.covariates),
            "centre": self.centre.tolist(),
            "categories": {term: list(each) for term, each in self.categories.items()},
            "deviations": self.deviations.tolist(),
        }

    def _about(self, centre: Floats) -> tuple[Self, Floats]:
        """With another centre; and the effects there."""
        return self.replace(centre=centre), self.slopes @ (centre - self.centre)


def design_of(
    effects: Effects,
    role: Role,
    extras: Extras,
    rows: Integers,
    lags: Floats | None = None,
    missing: float = 0.0,
    out: Floats | None = None,
) -> Floats:
    """Ones, and each covariate less its centre, in `out` or lent memory. One that is NaN becomes `missing`."""
    parts = []
    for term in effects.covariates:
        columns = columns_of_term(term, role)
        if columns[0] not in extras:
            raise BigmixError(f"The model needs the covariate {term!r}, which this call does not have.")
        own = [extras[key] for key in columns]
        if (categories := effects.categories.get(term)) is not None:
            for column in np.flatnonzero(own[0][0] == UNSEEN)[:1]:
                problem = f"has a {term!r} that is none of the model's categories, {listing(categories)}."
                raise ObservationError(f'{problem} Set it to NaN, or score with unseen="missing".', int(rows[column]))
            own = [(own[0] == np.arange(1, len(categories))[:, None]) + 0 * own[0]]
        parts += own
    parts += [] if lags is None else [lags]
    design = lent(f"{role}design", 1 + len(effects.centre), parts[0].shape[1]) if out is None else out
    design[0], first, is_finite = 1.0, 0, True
    for part in parts:
        if part.shape[1] % TILE_STEP or not part.flags.c_contiguous:
            design[1 + first :][: len(part)], is_finite = part - effects.centre[first:][: len(part), None], False
        else:
            is_finite &= centre_rows(part, effects.centre, design, first)
        first += len(part)
    if not is_finite:
        for column, p in np.argwhere(np.isinf(design[1:].T))[:1]:
            name = repr(effects.columns[p]) if p < len(effects.columns) else "a lag, which is an earlier value"
            raise ObservationError(
                f"has an infinite covariate, {name}. Set it to NaN.", int(rows[column]), reason="infinite"
            )
        np.copyto(design, missing, where=np.isnan(design))
    return design
