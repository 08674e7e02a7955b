"""The multivariate Student t family: a Gaussian whose precision varies from row to row."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bigmix.constraints import Constraint, Reciprocal, parameter
from bigmix.emissions.base import (
    Emission,
    Finding,
    Form,
    Imagined,
    Rules,
    Statistics,
    Tile,
    Together,
    Traits,
    Vocabulary,
    worked_out,
)
from bigmix.emissions.base.log_densities import LogDensityDistribution, normal_scores
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.base.optional import Imputing, Summarised, Titled, mean_columns
from bigmix.emissions.base.tails import KnowsLogDensities, log_densities_at
from bigmix.emissions.covariance import STANDARD_TYPES, covariance_type_named
from bigmix.emissions.gaussian import Gaussian, neutral_parameters, zeros_with_gaps_of
from bigmix.emissions.priors.degrees import drawn_to_degrees, weak_degrees
from bigmix.emissions.priors.members import OfMember
from bigmix.emissions.support.t_degrees import (
    FINITE_DEGREES,
    MOST_DEGREES,
    degrees_derivatives,
    log_constant,
    new_degrees,
    row_counts_in,
)
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers, lent
from bigmix.kernels.student_t import t_log_density, t_terms, t_weights

_FIRST_DEGREES = 30.0
# With more, the incomplete beta function loses its digits, and the tails are the Gaussian's anyway.
_MOST_DEGREES_OF_TAILS = 1e12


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
        self._degrees = np.minimum(self.degrees_of_freedom, FINITE_DEGREES)

    @property
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        return {
            "means": ("component", "feature"),
            "scales": self._normal.structure.dimensions,
            "degrees_of_freedom": ("component",),
        }

    @property
    def constraints(self) -> dict[str, Constraint]:
        return {"scales": self._normal.constraints["covariances"], "degrees_of_freedom": Reciprocal(MOST_DEGREES)}

    @property
    def normal(self) -> Gaussian:
        """The Gaussians whose covariances are the scales."""
        return self._normal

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
        """The `log_constant` of each component, by the number of features that are observed."""
        return log_constant(self._degrees[:, None], np.arange(self.n_features + 1.0))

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

    def weak_prior(self, statistics: Statistics, unit: float) -> Imagined["StudentT"]:
        of_scales = self._normal.weak_prior(statistics["normal"], unit)
        return Together(_of_normal(of_scales), weak_degrees(row_counts_in(statistics), self.n_features, unit))

    def pooled_prior(self, statistics: Statistics, strength: float) -> Imagined["StudentT"]:
        of_scales = self._normal.pooled_prior(statistics["normal"], strength)
        inverses = 1 / new_degrees(self.degrees_of_freedom, statistics, boldness=1.0)
        pooled = np.full(self.n_components, np.average(inverses, weights=row_counts_in(statistics)))
        return Together(_of_normal(of_scales), drawn_to_degrees(pooled, strength, self.n_features))

    def prior_like(self, reference: Self, counts: Floats) -> Imagined["StudentT"]:
        """A t's rows have no sums in closed form, so Gaussian rows stand for them, beside a prior on the degrees."""
        rows = _of_normal(self._normal.prior_like(reference.normal, counts))
        of_degrees = drawn_to_degrees(1 / reference.degrees_of_freedom, counts, self.n_features)
        return Together(rows, _GaussianCounts(counts), of_degrees)

    def _divisors_under_prior(self, statistics: Statistics, boldness: float) -> Floats:
        """Give what divides each scatter: EM's count, moved by as much as the summed precisions are from their end.

        Without a prior they end at that count. The move hastens EM, but under a prior it is not sure to gain.
        """
        counts = _all_counts(statistics)
        structure = self._normal.structure
        if "gaussian_rows" in statistics or structure.is_tied or not structure.is_standard:
            return counts

        sums = statistics["normal"]
        layout = structure.layout
        traces = layout.diagonals(layout.divided(self._normal.factors.stack, sums["prior_scatter"])).sum(axis=1)
        at_end = counts + (traces - self.n_features * sums["prior_counts"]) / self._degrees
        return np.maximum(counts + boldness * (sums["counts"] - at_end), counts / 4)

    def _new_normal(self, statistics: Statistics, rules: Rules) -> tuple[Floats, Floats, list[Finding]]:
        """Give the new means and scales, and the findings about them.

        EM divides the scatter by the counts. A component with a scale of its own reaches the same end sooner if it is
        divided by the summed precisions, as the Gaussian's M-step does.
        """
        sums = statistics["normal"]
        fixed = frozenset("covariances" if name == "scales" else name for name in rules.fixed)
        structure = self._normal.structure
        has_prior = "prior_counts" in sums or "gaussian_rows" in statistics
        if has_prior:
            divisors = self._divisors_under_prior(statistics, rules.boldness)
            normal, findings = self._normal.updated_over(sums, replace(rules, fixed=fixed), divisors)
            return normal.means, normal.covariances, findings

        row_counts = None if structure.is_standard else row_counts_in(statistics)
        normal, findings = self._normal.updated_over(sums, replace(rules, fixed=fixed), row_counts)

        scales = normal.covariances
        if structure.is_standard and structure.is_tied and "scales" not in rules.fixed:
            scales = scales * (sums["counts"].sum() / row_counts_in(statistics).sum())
        return normal.means, scales, findings

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        means, scales, findings = self._new_normal(statistics, rules)
        degrees = new_degrees(self.degrees_of_freedom, statistics, rules.boldness)
        return self.replace(means=means, scales=scales, degrees_of_freedom=degrees), findings

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        of_normal = self._normal.gradient({**statistics["normal"], "counts": _all_counts(statistics)})
        of_inverse_degrees, _ = degrees_derivatives(self._degrees, statistics)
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


def _all_counts(statistics: Statistics) -> Floats:
    """Add to the `row_counts_in` the Gaussian rows that a prior imagines."""
    return row_counts_in(statistics) + statistics.get("gaussian_rows", 0.0)


def _of_normal(imagined: Imagined[Gaussian]) -> Imagined[StudentT]:
    return OfMember(attrgetter("normal"), imagined, "normal")


@dataclass(frozen=True)
class _GaussianCounts(Imagined[StudentT]):
    """The number of imagined Gaussian rows among the sums, which count precisions and not rows."""

    counts: Floats

    def statistics(self, holder: StudentT) -> Statistics:
        return {"gaussian_rows": self.counts}

    def penalty(self, holder: StudentT) -> float:
        return 0.0
