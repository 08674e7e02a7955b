"""The multivariate Student t family: a Gaussian whose precision varies from row to row."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bigmix.constraints import Constraint, Reciprocal, parameter
from bigmix.emissions.base import Emission, Finding, Form, Rules, Statistics, Tile, Traits, Vocabulary, worked_out
from bigmix.emissions.base.log_densities import LogDensityDistribution, normal_scores
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.base.optional import Imputing, Summarised, Titled, mean_columns
from bigmix.emissions.base.tails import KnowsLogDensities, log_densities_at
from bigmix.emissions.covariance import STANDARD_TYPES, covariance_type_named
from bigmix.emissions.gaussian import Gaussian, neutral_parameters, zeros_with_gaps_of
from bigmix.emissions.support.special import log1p_deficit, stirling_error, stirling_slope
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers, lent
from bigmix.kernels.student_t import t_log_density, t_terms, t_weights
from bigmix.parameters import NO_COUNT, ratio

_LEAST_DEGREES = 0.2
_MOST_DEGREES = 1e8
_FIRST_DEGREES = 30.0
# With more, the incomplete beta function loses its digits, and the tails are the Gaussian's anyway.
_MOST_DEGREES_OF_TAILS = 1e12


def _log_constant(degrees: Floats, n_features: Floats) -> Floats:
    """Give the log of the density's peak over that of the Gaussian with the same scale."""
    a = degrees / 2
    b = n_features / 2
    return (b - 0.5) * np.log1p(b / a) - a * log1p_deficit(b / a) + stirling_error(a + b) - stirling_error(a)


def _constant_slope(inverse_degrees: Floats, n_features: Floats) -> Floats:
    """Give the derivative of `_log_constant` in the inverse of the degrees."""
    a = 0.5 / inverse_degrees
    b = n_features / 2
    return 2 * a**2 * (log1p_deficit(b / a) - b / (2 * a * (a + b)) - stirling_slope(a + b) + stirling_slope(a))


@lru_cache(256)
def _depths(degrees: float, n_features: int) -> Floats:
    """Give how far the log-density lies below its peak, at the `normal_scores`."""
    # δ/n is the odds of a beta variable. Its quantiles come from whichever end keeps the digits.
    scores = normal_scores()
    a = n_features / 2
    b = degrees / 2
    from_below = scipy.special.betaincinv(a, b, scores.below.clip(1e-20, 0.5))
    near = np.where(scores.below < 0.5, from_below, scipy.special.betainccinv(a, b, scores.above))
    far = scipy.special.betaincinv(b, a, scores.above)
    logs = np.where(near < 0.5, -np.log1p(-np.fmin(near, 0.5)), -np.log(np.fmax(far, 1e-300)))
    return (a + b) * logs


class _Terms(NamedTuple):
    """What a tile's densities and sums share. δ is the squared Mahalanobis distance, and n the degrees."""

    inverses: Floats
    """1 / (1 + δ/n), (components, columns)."""
    logs: Floats
    """log(1 + δ/n)."""
    n_observed: Floats
    """The number of observed features, (1, columns)."""


class StudentT(Emission, Imputing, KnowsLogDensities, Summarised, Titled):
    """Heavy-tailed distributions, which outliers hardly move.

    Parameters
    ----------
    means : (K, D), the centres
    scales : as a `Gaussian`'s covariances; the covariance is n / (n - 2) times as large
    degrees_of_freedom : (K,), n, or one number for all; an infinite one gives the Gaussian
    covariance_type : as a `Gaussian`'s
    """

    family = "student_t"
    traits = Traits(is_continuous=True, takes_bold_steps=True, covariance_types=STANDARD_TYPES)
    argument_names = ("means", "scales", "degrees_of_freedom", "covariance_type")

    def __init__(
        self, means: ArrayLike, scales: ArrayLike, degrees_of_freedom: ArrayLike, covariance_type: str = "full"
    ) -> None:
        try:
            self._normal = Gaussian(means, scales, covariance_type)
        except BigmixError as error:
            raise BigmixError(str(error).replace("covariances", "scales")) from None
        self.means = self._normal.means
        self.scales = self._normal.covariances
        self.covariance_type = covariance_type

        if np.isscalar(degrees_of_freedom):
            degrees_of_freedom = np.full(len(self.means), degrees_of_freedom)
        self.degrees_of_freedom = parameter(
            "degrees_of_freedom", degrees_of_freedom, {"components": len(self.means)}, positive=True, finite=False
        )
        self._degrees = np.minimum(self.degrees_of_freedom, 1e100)

    @property
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        return {
            "means": ("component", "feature"),
            "scales": self._normal.structure.dimensions,
            "degrees_of_freedom": ("component",),
        }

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
        return {"degrees": self.degrees_of_freedom} | mean_columns(self, features)

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Self:
        means, scales = neutral_parameters(values, form.n_components, covariance_type_named(form.covariance_type))
        return cls(means, scales, np.full(form.n_components, _FIRST_DEGREES), form.covariance_type)

    @cached_property
    def _constants(self) -> Floats:
        """The `_log_constant` of each component, by the number of features that are observed."""
        return _log_constant(self._degrees[:, None], np.arange(self.n_features + 1.0))

    def _terms(self, tile: Tile) -> _Terms:
        k = self.n_components

        def fill(rows: Floats) -> None:
            self._normal.exponents(tile, rows[:k])
            t_terms(rows[:k], self._degrees, rows[k:-1])
            rows[-1] = (~np.isnan(tile.values)).sum(axis=0) if tile.has_gaps else self.n_features

        rows = worked_out(tile, "t terms", weakref.ref(self), 2 * k + 1, fill)
        return _Terms(rows[:k], rows[k:-1], rows[-1:])

    def log_density(self, tile: Tile, out: Floats) -> None:
        terms = self._terms(tile)
        peaks = self._normal.log_peaks(tile)
        if tile.has_gaps:
            t_log_density(terms.logs, terms.n_observed, self._degrees, np.zeros(self.n_components), out)
            out += peaks + self._constants[:, terms.n_observed[0].astype(np.intp)]
        else:
            t_log_density(terms.logs, terms.n_observed, self._degrees, peaks[:, 0] + self._constants[:, -1], out)

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        return self._normal.estimates(tile, weights)

    def empty_statistics(self) -> Statistics:
        """Give the sums of no observations.

        `normal` holds a Gaussian's sums, weighted by the precisions too. `degrees` holds those for the degrees of
        freedom, with the summed responsibilities first. `sizes` has the weight of the rows with 0 to D - 1 features.
        """
        k, d = self.means.shape
        return {"normal": self._normal.empty_statistics(), "degrees": np.zeros((k, 8)), "sizes": np.zeros((k, d))}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        terms = self._terms(tile)
        precision_weights = lent("t weights", *weights.shape)
        t_weights(*terms, self._degrees, weights, precision_weights, statistics["degrees"])
        self._normal.accumulate(tile, precision_weights, statistics["normal"])
        if tile.has_gaps:
            statistics["sizes"] += weights @ (np.arange(self.n_features) == terms.n_observed.T)
            # The spread of what is missing does not grow with the precision.
            statistics["normal"]["second"] += self._conditional_covariances(tile, weights)
            statistics["normal"]["second"] -= self._conditional_covariances(tile, precision_weights)

    def _conditional_covariances(self, tile: Tile, weights: Floats) -> Floats:
        """Sum the conditional covariances of the missing features, in the form of the second moments."""
        sums = self._normal.empty_statistics()
        self._normal.centred.accumulate(zeros_with_gaps_of(tile), weights, sums)
        return sums["second"]

    def _derivatives(self, statistics: Statistics) -> tuple[Floats, Floats]:
        """Give the log-likelihood's first and second derivatives in the inverse of the degrees."""
        nu = self._degrees
        counts, squares, linear, sized_squares, cubes = statistics["degrees"].T[:5]
        complete_counts = counts - statistics["sizes"].sum(axis=1)
        counts_by_size = np.column_stack([statistics["sizes"], complete_counts])

        # The constant's second derivative is taken by a difference.
        step = 1e-4 * (1 / nu + 0.01)
        inverses = np.array([1 / nu, 1 / nu + step])[..., None]
        here, near = (counts_by_size * _constant_slope(inverses, np.arange(self.n_features + 1.0))).sum(axis=2)

        slope = here + nu**2 / 2 * (cubes + squares / 2) - nu / 2 * linear
        curvature = (near - here) / step + nu**2 * (sized_squares / 2 - nu * cubes)
        return slope, curvature

    def _new_degrees(self, statistics: Statistics, boldness: float) -> Floats:
        """Take a Newton step with the precisions integrated out. EM's own step would crawl towards the Gaussian."""
        if not boldness:
            return self.degrees_of_freedom

        slope, curvature = self._derivatives(statistics)
        inverse = 1 / self._degrees
        step = np.where(curvature < 0, ratio(slope, -curvature), np.sign(slope) * (inverse + 0.05))
        moved = inverse + boldness * step.clip(-(inverse + 0.05) / 2, inverse + 0.1)
        degrees = 1 / moved.clip(1 / _MOST_DEGREES, np.maximum(1 / _LEAST_DEGREES, inverse))
        return np.where(_row_counts(statistics) < NO_COUNT, self.degrees_of_freedom, degrees)

    def _new_normal(self, statistics: Statistics, rules: Rules) -> tuple[Floats, Floats, list[Finding]]:
        """Give the new means and scales, and the findings about them.

        EM divides the scatter by the counts. A component with a scale of its own reaches the same end sooner if it is
        divided by the summed precisions, as the Gaussian's M-step does.
        """
        sums = statistics["normal"]
        fixed = frozenset("covariances" if name == "scales" else name for name in rules.fixed)
        structure = self._normal.structure
        row_counts = None if structure.is_standard else _row_counts(statistics)
        normal, findings = self._normal.updated_over(sums, replace(rules, fixed=fixed), row_counts)

        scales = normal.covariances
        if structure.is_standard and structure.is_tied and "scales" not in rules.fixed:
            scales = scales * (sums["counts"].sum() / _row_counts(statistics).sum())
        return normal.means, scales, findings

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        means, scales, findings = self._new_normal(statistics, rules)
        degrees = self._new_degrees(statistics, rules.boldness)
        return self.replace(means=means, scales=scales, degrees_of_freedom=degrees), findings

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        of_normal = self._normal.gradient({**statistics["normal"], "counts": _row_counts(statistics)})
        of_inverse_degrees, _ = self._derivatives(statistics)
        return {
            "means": of_normal["means"],
            "scales": of_normal["covariances"],
            "degrees_of_freedom": -of_inverse_degrees / self._degrees**2,
        }

    def vector_scales(self) -> dict[str, Floats]:
        of_normal = self._normal.vector_scales()
        return {"means": of_normal["means"], "scales": of_normal["covariances"]}

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        """Give the marginal with the scales in the place of covariances, which may not exist."""
        return self._normal.marginal(first, second)

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        scores = self._normal.standard_scores(values)
        degrees = self._degrees[:, None, None]
        return scipy.special.stdtr(degrees, scores), scipy.special.stdtr(degrees, -scores)

    def log_density_terms(self, k: int, is_observed: Array) -> list[LogDensityDistribution]:
        at_mean = np.where(is_observed, self.means[k], np.nan)
        peak = log_densities_at(self, at_mean[:, None])[k, 0]
        depths = _depths(min(float(self._degrees[k]), _MOST_DEGREES_OF_TAILS), int(is_observed.sum()))
        return [LogDensityDistribution(peak - depths, normal_scores().masses)]

    def tails_at(self, tile: Tile, levels: Floats) -> Floats:
        n_observed = (~np.isnan(tile.values)).sum(axis=0)
        depths = self._normal.log_peaks(tile) + self._constants[:, n_observed] - levels
        nu = np.minimum(self._degrees, _MOST_DEGREES_OF_TAILS)[:, None]
        logs = 2 * np.maximum(depths, 0.0) / (nu + n_observed)

        # 1 / (1 + δ/n) has a beta distribution. Its tail comes from whichever end keeps the digits.
        is_near = logs < np.log(2)
        tails = np.empty(levels.shape)
        scipy.special.betaincc(n_observed / 2, nu / 2, -np.expm1(-logs), out=tails, where=is_near)
        scipy.special.betainc(nu / 2, n_observed / 2, np.exp(-logs), out=tails, where=~is_near)
        return tails

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        degrees = self._degrees[labels]
        precisions = np.maximum(rng.gamma(degrees / 2, 2 / degrees), 1e-200)
        return self.means[labels] + self._normal.centred.draw(labels, rng) / np.sqrt(precisions)[:, None]


def _row_counts(statistics: Statistics) -> Floats:
    """Give each component's summed responsibilities, without the precisions."""
    return statistics["degrees"][:, 0]
