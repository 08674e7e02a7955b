"""The multivariate Student t family: a Gaussian whose precision varies from row to row."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bigmix.constraints import Constraint, Reciprocal, parameter
from bigmix.emissions.base import Emission, Finding, Form, Rules, Statistics, Tile, Vocabulary, worked_out
from bigmix.emissions.base.log_densities import Levels, normal_scores
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.gaussian import Gaussian
from bigmix.emissions.support.special import log1p_deficit, stirling_error, stirling_slope
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers, lent
from bigmix.kernels.student_t import t_log_density, t_terms, t_weights
from bigmix.parameters import NO_COUNT, ratio

_LEAST_DEGREES, _MOST_DEGREES, _FIRST_DEGREES = 0.2, 1e8, 30.0


def _log_constant(degrees: Floats, sizes: Floats) -> Floats:
    """Over that of the Gaussian with the same scale, for `sizes` features."""
    a, b = degrees / 2, sizes / 2
    return (b - 0.5) * np.log1p(b / a) - a * log1p_deficit(b / a) + stirling_error(a + b) - stirling_error(a)


def _constant_slope(inverse: Floats, sizes: Floats) -> Floats:
    """Its derivative in the inverse of the degrees."""
    a, b = 0.5 / inverse, sizes / 2
    return 2 * a**2 * (log1p_deficit(b / a) - b / (2 * a * (a + b)) - stirling_slope(a + b) + stirling_slope(a))


class StudentT(Emission):
    """Heavy-tailed distributions, which outliers hardly move.

    Parameters
    ----------
    means : (K, D), the centres
    scales : as a `Gaussian`'s covariances; the covariance is n / (n - 2) times as large
    degrees_of_freedom : (K,), n, or one number for all; an infinite one gives the Gaussian
    covariance_type : "full", "tied", "diag" or "spherical"
    """

    family = "student_t"
    is_continuous = takes_bold_steps = True
    covariance_types = Gaussian.covariance_types
    argument_names = ("means", "scales", "degrees_of_freedom", "covariance_type")

    def __init__(
        self, means: ArrayLike, scales: ArrayLike, degrees_of_freedom: ArrayLike, covariance_type: str = "full"
    ) -> None:
        try:
            self._normal = Gaussian(means, scales, covariance_type)
        except BigmixError as error:
            raise BigmixError(str(error).replace("covariances", "scales")) from None
        self.means, self.scales, self.covariance_type = self._normal.means, self._normal.covariances, covariance_type
        shape = {"components": len(self.means)}
        if np.isscalar(degrees_of_freedom):
            degrees_of_freedom = np.full(len(self.means), degrees_of_freedom)
        self.degrees_of_freedom = parameter(
            "degrees_of_freedom", degrees_of_freedom, shape, positive=True, finite=False
        )
        self._degrees = np.minimum(self.degrees_of_freedom, 1e100)

    @property
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        own = self._normal.dimensions
        return {"means": own["means"], "scales": own["covariances"], "degrees_of_freedom": ("component",)}

    @property
    def constraints(self) -> dict[str, Constraint]:
        return {"scales": self._normal.constraints["covariances"], "degrees_of_freedom": Reciprocal(_MOST_DEGREES)}

    @property
    def expected_values(self) -> Floats:
        return self.means

    @property
    def title(self) -> str:
        return f"student t, {self.covariance_type} scale"

    def summary(self, features: Sequence[str]) -> dict[str, Floats]:
        return {"degrees": self.degrees_of_freedom} | super().summary(features)

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Self:
        normal = Gaussian.neutral(values, vocabularies, form)
        return cls(normal.means, normal.covariances, np.full(form.n_components, _FIRST_DEGREES), form.covariance_type)

    @cached_property
    def _constants(self) -> Floats:
        """By the number of features that are observed."""
        return _log_constant(self._degrees[:, None], np.arange(self.n_features + 1.0))

    def _terms(self, tile: Tile) -> tuple[Floats, Floats, Floats]:
        """1 / (1 + δ/n), its log negated, and the number of observed features."""
        k = self.n_components

        def fill(rows: Floats) -> None:
            self._normal._exponents(tile, rows[:k])
            t_terms(rows[:k], self._degrees, rows[k:-1])
            rows[-1] = (~np.isnan(tile.values)).sum(axis=0) if tile.has_gaps else self.n_features

        rows = worked_out(tile, "t terms", weakref.ref(self), 2 * k + 1, fill)
        return rows[:k], rows[k:-1], rows[-1:]

    def log_density(self, tile: Tile, out: Floats) -> None:
        (_, logs, sizes), peaks = self._terms(tile), self._normal._log_peaks(tile)
        t_log_density(logs, sizes, self._degrees, (peaks[:, 0] + self._constants[:, -1]) * (not tile.has_gaps), out)
        if tile.has_gaps:
            out += peaks + self._constants[:, sizes[0].astype(np.intp)]

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        return self._normal.estimates(tile, weights)

    def empty_statistics(self) -> Statistics:
        k, d = self.means.shape
        return {"normal": self._normal.empty_statistics(), "degrees": np.zeros((k, 8)), "sizes": np.zeros((k, d))}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        """`sizes` has the weight of the rows with each number of features short of all."""
        (inverses, logs, sizes), scaled = self._terms(tile), lent("t weights", *weights.shape)
        t_weights(inverses, logs, sizes, self._degrees, weights, scaled, statistics["degrees"])
        self._normal.accumulate(tile, scaled, statistics["normal"])
        if tile.has_gaps:
            statistics["sizes"] += weights @ (np.arange(self.n_features) == sizes.T)
            # The spread of what is missing does not grow with the precision.
            statistics["normal"]["second"] += self._normal._unseen_moments(tile, weights)
            statistics["normal"]["second"] -= self._normal._unseen_moments(tile, scaled)

    def _derivatives(self, statistics: Any) -> tuple[Floats, Floats]:
        """The first and the second, in the inverse of the degrees."""
        counts, squares, linear, sized_squares, cubes = statistics["degrees"].T[:5]
        by_size, nu = np.column_stack([statistics["sizes"], counts - statistics["sizes"].sum(axis=1)]), self._degrees
        step, sizes = 1e-4 * (1 / nu + 0.01), np.arange(self.n_features + 1.0)
        here, near = (by_size * _constant_slope(np.array([1 / nu, 1 / nu + step])[..., None], sizes)).sum(axis=2)
        slope = here + nu**2 / 2 * (cubes + squares / 2) - nu / 2 * linear
        return slope, (near - here) / step + nu**2 * (sized_squares / 2 - nu * cubes)

    def _new_degrees(self, statistics: Statistics, boldness: float) -> Floats:
        """A Newton step with the precisions integrated out. EM's own step would crawl towards the Gaussian."""
        (slope, bend), inverse = self._derivatives(statistics), 1 / self._degrees
        step = np.where(bend < 0, ratio(slope, -bend), np.sign(slope) * (inverse + 0.05))
        moved = inverse + boldness * step.clip(-(inverse + 0.05) / 2, inverse + 0.1)
        is_kept = (statistics["degrees"][:, 0] < NO_COUNT) | (not boldness)
        return np.where(
            is_kept, self.degrees_of_freedom, 1 / moved.clip(1 / _MOST_DEGREES, np.maximum(1 / _LEAST_DEGREES, inverse))
        )

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        """A component's own scale is divided by its summed precisions, not its count: the same end, sooner."""
        sums, fixed = statistics["normal"], frozenset("covariances" if n == "scales" else n for n in rules.fixed)
        normal, findings = self._normal.updated(sums, replace(rules, fixed=fixed))
        is_shared = self.covariance_type == "tied" and "scales" not in rules.fixed
        scales = normal.covariances * (sums["counts"].sum() / statistics["degrees"][:, 0].sum() if is_shared else 1.0)
        degrees = self._new_degrees(statistics, rules.boldness)
        return self.replace(means=normal.means, scales=scales, degrees_of_freedom=degrees), findings

    def gradient(self, statistics: Any) -> dict[str, Floats]:
        own = self._normal.gradient({**statistics["normal"], "counts": statistics["degrees"][:, 0]})
        of_degrees = -self._derivatives(statistics)[0] / self._degrees**2
        return {"means": own["means"], "scales": own["covariances"], "degrees_of_freedom": of_degrees}

    def _vector_scales(self) -> dict[str, Floats]:
        return dict(zip(("means", "scales"), self._normal._vector_scales().values(), strict=True))

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        """Of the scale, since there may be no variance."""
        return self._normal.marginal(first, second)

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        scores, degrees = self._normal._standard_scores(values), self._degrees[:, None, None]
        return scipy.special.stdtr(degrees, scores), scipy.special.stdtr(degrees, -scores)

    def _levels(self, k: int, is_seen: Array) -> list[Levels]:
        (masses, below, above), d, nu = normal_scores(), is_seen.sum(), min(self._degrees[k], 1e12)
        (peak,) = self._log_densities_of(np.where(is_seen, self.means[k], np.nan)[:, None])[k]
        with np.errstate(divide="ignore"):
            near = np.log1p(-scipy.special.betaincinv(d / 2, nu / 2, below))
            far = np.log(scipy.special.betaincinv(nu / 2, d / 2, above))
        return [Levels(peak + (nu + d) / 2 * np.where(near > -1, near, np.maximum(far, -700)), masses)]

    def tail_probabilities(self, tile: Tile) -> Floats:
        (inverses, logs, sizes), nu = self._terms(tile), np.minimum(self._degrees, 1e12)[:, None]
        shares = -np.expm1(-logs) * (self._degrees[:, None] / nu)
        return np.where(
            shares < 0.5,
            scipy.special.betaincc(sizes / 2, nu / 2, shares),
            scipy.special.betainc(nu / 2, sizes / 2, inverses),
        )

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        precisions = np.maximum(rng.gamma(self._degrees[labels] / 2, 2 / self._degrees[labels]), 1e-200)
        return self.means[labels] + self._normal._centred.draw(labels, rng) / np.sqrt(precisions)[:, None]
