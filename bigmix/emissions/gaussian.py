"""The multivariate normal family."""

import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bigmix.constraints import Constraint, axis_sizes, parameter
from bigmix.emissions.base import Emission, Finding, Form, Imagined, Rules, Statistics, Tile, Traits, Vocabulary
from bigmix.emissions.base.log_densities import (
    LogDensityDistribution,
    halves_of_chi_squared,
    normal_scores,
)
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.base.optional import Imputing, Recentring, Titled
from bigmix.emissions.base.tails import KnowsLogDensities, LevelShifts, log_densities_at
from bigmix.emissions.covariance import STANDARD_TYPES, CovarianceType, covariance_type_named
from bigmix.emissions.covariance.factors import Factors
from bigmix.emissions.covariance.floor import findings_of, require_squares, rounding_variances
from bigmix.emissions.covariance.gaps import Correlated, Independent, sums_in
from bigmix.emissions.covariance.moments import Moments, moments_of
from bigmix.emissions.covariance.priors import GaussianRows, Normals, pooled_covariances, weak_covariances
from bigmix.emissions.covariance.types import find_covariance_type
from bigmix.emissions.support.special import chi_squared_tails
from bigmix.errors import BigmixError, DegenerateFitError
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.parameters import NO_COUNT

# A squared shift of the mean this many times the new variance cancels that many of its digits.
_CANCELLATION_LIMIT = 1e5


class Gaussian(Emission, Imputing, KnowsLogDensities, Recentring, Titled):
    """Normal distributions, one for each component.

    Parameters
    ----------
    means : (K, D)
    covariances : (K, D, D) if full, (D, D) if tied, (K, D) if diag, (K,) if spherical
    covariance_type : "full", "tied", "diag", "spherical", or the name of a registered `CovarianceType`
    """

    family = "gaussian"
    traits = Traits(is_continuous=True, takes_measurements=True, covariance_types=STANDARD_TYPES)
    argument_names: ClassVar[tuple[str, ...]] = ("means", "covariances", "covariance_type")

    def __init__(self, means: ArrayLike, covariances: ArrayLike, covariance_type: str = "full") -> None:
        self._structure = covariance_type_named(covariance_type)
        self._layout = self._structure.layout
        self.covariance_type = covariance_type
        self.means = parameter("means", means, {"components": None, "features": None})

        k, d = self.means.shape
        sizes = axis_sizes(self._structure.dimensions, self._structure.shape(k, d))
        self.covariances = parameter(f"{covariance_type} covariances", covariances, sizes)
        self._factors = Factors.of(self._structure, self.covariances, k, d)

    @property
    def structure(self) -> CovarianceType:
        """The type that `covariance_type` names."""
        return self._structure

    @property
    def factors(self) -> Factors:
        return self._factors

    @property
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        return {"means": ("component", "feature"), "covariances": self._structure.dimensions}

    @property
    def constraints(self) -> dict[str, Constraint]:
        return {"covariances": self._structure.constraint(*self.means.shape)}

    @property
    def expected_values(self) -> Floats:
        return self.means

    @property
    def title(self) -> str:
        return f"gaussian, {self.covariance_type} covariance"

    @property
    def centres(self) -> Floats:
        """The points about which the sums are taken."""
        return self.means

    @cached_property
    def _incomplete(self) -> Correlated | Independent:
        dense = (self.means, self._factors.packed, self._factors.constants)
        return self._layout.incomplete(dense, self.centres, self._factors.stack)

    @cached_property
    def centred(self) -> "Gaussian":
        """The same Gaussians with means of zero."""
        return Gaussian(np.zeros(self.means.shape), self.covariances, self.covariance_type)

    def component(self, k: int) -> "Gaussian":
        """Give one component as a Gaussian. It shares the factors, which `take` would work out again."""
        alone = object.__new__(Gaussian)
        alone._structure = self._structure
        alone._layout = self._layout
        alone._factors = self._factors.of_component(k)
        alone.covariance_type = self.covariance_type
        alone.means = self.means[k : k + 1]
        alone.covariances = self.covariances if self._structure.is_tied else self.covariances[k : k + 1]
        return alone

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Emission:
        structure = find_covariance_type(form.covariance_type)
        if not isinstance(structure, CovarianceType):
            return structure.neutral(values, vocabularies, form)
        return cls(*neutral_parameters(values, form.n_components, structure), form.covariance_type)

    def log_density(self, tile: Tile, out: Floats) -> None:
        factors = self._factors
        if tile.has_gaps:
            self._incomplete.log_density(tile, out)
        else:
            self._layout.log_density(tile.values, self.means, factors.packed, factors.constants, out)
        if tile.measurement is not None:
            out[:, tile.measurement.columns] = tile.measurement.log_densities(self.means, factors.stack)

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        estimates = self._incomplete.estimates(tile, weights)
        if tile.measurement is not None:
            estimates[:, tile.measurement.columns] = tile.measurement.estimates(
                self.means, self._factors.stack, weights
            )
        return estimates

    def empty_statistics(self) -> Statistics:
        return {
            "counts": np.zeros(len(self.means)),
            "first": np.zeros(self.means.shape),
            "second": self._layout.empty_moments(*self.means.shape),
        }

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        if tile.measurement is not None:
            tile.measurement.accumulate(self.means, self._factors.stack, self.centres, weights, statistics)
            weights = weights.copy()
            weights[:, tile.measurement.columns] = 0.0
        if tile.has_gaps:
            self._incomplete.accumulate(tile, weights, statistics)
        else:
            self._layout.moments(tile.values, weights, self.centres, *sums_in(statistics))

    def _moments(self, statistics: Statistics, rules: Rules) -> Moments:
        moments = moments_of(statistics, self.centres, self._layout, self._structure.is_tied)
        if not rules.rounding:
            return moments
        floor = rounding_variances(rules.rounding, self.n_features)
        return moments._replace(rounding_floor=self._structure.shared_floor(floor))

    def recentred(self, statistics: Statistics, rules: Rules) -> "Gaussian | None":
        layout = self._layout
        squares = layout.diagonals(statistics["second"])[:, : self.means.shape[1]]
        with np.errstate(over="ignore"):
            is_near_centre = statistics["first"] ** 2 < 0.99 * squares * statistics["counts"][:, None]
        if is_near_centre.all():  # The usual case: the shift of the mean cancels at most two digits of a variance.
            return None

        counts, shifts, covariances, floor, rounding_floor = self._moments(statistics, rules)
        if rounding_floor is not None:
            floor = np.maximum(floor, rounding_floor)
        variances = layout.diagonals(self._structure.pooled(covariances, counts))
        squared_shifts = layout.diagonals(self._structure.pooled(layout.from_diagonals(shifts**2), counts))
        if (squared_shifts <= _CANCELLATION_LIMIT * (np.abs(variances) + (rules.reg_covar or floor))).all():
            return None
        return _Recentred(self.means, self.covariances, self.covariance_type, self.centres + shifts)

    def updated(self, statistics: Statistics, rules: Rules) -> tuple["Gaussian", list[Finding]]:
        return self.updated_over(statistics, rules, row_counts=None)

    def updated_over(
        self, statistics: Statistics, rules: Rules, row_counts: Floats | None
    ) -> tuple["Gaussian", list[Finding]]:
        """Take the M-step. If there are `row_counts`, they divide the scatter in place of the summed weights."""
        moments = self._moments(statistics, rules)
        is_empty = moments.counts < NO_COUNT
        sample_means = self.centres + moments.shifts
        means = np.where(is_empty[:, None], self.means, sample_means)
        if "covariances" in rules.fixed:
            return Gaussian(means, self.covariances, self.covariance_type), []

        if "means" in rules.fixed:  # The spread is then about those means, not about the data's.
            moments = moments._replace(covariances=moments.covariances + self._layout.outer(sample_means - self.means))
        if row_counts is not None:
            moments = moments.over(row_counts)
        stack, is_flat = self._structure.updated(moments.with_prior(statistics), self.covariances, rules.reg_covar)
        if not self._structure.is_tied:
            stack[is_empty] = self._factors.stack[is_empty]

        try:
            successor = Gaussian(means, self._structure.unstacked(stack), self.covariance_type)
        except BigmixError as error:
            raise DegenerateFitError(
                f"{error} It collapsed onto too few distinct observations. Leave reg_covar at its "
                "default, raise it, or fit fewer components."
            ) from None

        variances = self._layout.diagonals(stack)
        return successor, findings_of(means, variances, moments.counts, is_flat, moments.rounding_floor)

    def weak_prior(self, statistics: Statistics, unit: float) -> Imagined[Normals]:
        return weak_covariances(self, statistics, unit)

    def pooled_prior(self, statistics: Statistics, strength: float) -> Imagined[Normals]:
        return pooled_covariances(self, statistics, strength)

    def prior_like(self, reference: "Gaussian", counts: Floats) -> Imagined[Normals]:
        return GaussianRows(reference, counts)

    def vector_scales(self) -> dict[str, Floats]:
        widths = np.sqrt(self._layout.diagonals(self._factors.stack))
        return {
            "means": np.broadcast_to(widths, self.means.shape),
            "covariances": 2 * self._structure.unstacked(self._layout.outer(widths)),
        }

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        counts = statistics["counts"] + statistics.get("prior_counts", 0.0)
        stack = np.broadcast_to(self._factors.stack, (len(counts), *self._factors.stack.shape[1:]))
        scatter = self._layout.central(statistics["second"], np.zeros(self.means.shape))
        scatter = scatter + statistics.get("prior_scatter", 0.0)
        expected_scatter = (stack.T * counts).T
        of_stack = self._layout.solved_on_both_sides(stack, scatter - expected_scatter) / 2

        # A shared entry has the sum of the derivatives of all that share it.
        if self._structure.is_spherical:
            of_stack = of_stack.sum(axis=1)
        if self._structure.is_tied:
            of_stack = of_stack.sum(axis=0)
        return {"means": self._layout.solved(stack, statistics["first"]), "covariances": of_stack}

    def log_peaks(self, tile: Tile) -> Floats:
        """Give the log-density at the mean, of each column's observed features. Without gaps it is one column."""
        if not tile.has_gaps:
            return self._factors.constants[:, None]
        key = (weakref.ref(self), "peaks")
        if key not in tile.derived:
            tile.derived[key] = np.empty((len(self.means), tile.values.shape[1]))
            self.centred.log_density(zeros_with_gaps_of(tile), tile.derived[key])
        return tile.derived[key]

    def exponents(self, tile: Tile, out: Floats) -> None:
        """Fill `out` with minus half the squared Mahalanobis distance of each column's observed features."""
        if tile.has_gaps:
            self._incomplete.log_density(tile, out)
            out -= self.log_peaks(tile)
        else:
            self._layout.log_density(tile.values, self.means, self._factors.packed, np.zeros(len(self.means)), out)

    def standard_scores(self, values: Floats) -> Floats:
        """Measure `values` (features, n) in each component's standard deviations from its mean."""
        widths = np.sqrt(self._layout.diagonals(self._factors.stack))
        with np.errstate(over="ignore"):
            return (values - self.means[..., None]) / widths[..., None]

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        scores = self.standard_scores(values)
        return scipy.special.ndtr(scores), scipy.special.ndtr(-scores)

    def log_density_terms(self, k: int, is_observed: Array) -> list[LogDensityDistribution]:
        at_mean = np.where(is_observed, self.means[k], np.nan)
        peak = log_densities_at(self, at_mean[:, None])[k, 0]
        return [LogDensityDistribution(peak - halves_of_chi_squared(int(is_observed.sum())), normal_scores().masses)]

    def _peaks_and_degrees(self, tile: Tile) -> tuple[Floats, Integers]:
        """Give each column's highest log-density, and the number of directions in which the column is seen."""
        peaks = self.log_peaks(tile)
        degrees = (~np.isnan(tile.values)).sum(axis=0)
        if tile.measurement is not None:
            peaks = np.broadcast_to(peaks, (len(self.means), len(degrees))).copy()
            peaks[:, tile.measurement.columns] = tile.measurement.log_peaks(len(self.means), self._factors.stack)
            degrees[tile.measurement.columns] = tile.measurement.n_directions
        return peaks, degrees

    def level_shifts(self, tile: Tile) -> LevelShifts:
        """Let the first features stand for any as many, since their log-densities differ only in the peak."""
        peaks, degrees = self._peaks_and_degrees(tile)
        is_observed = np.arange(self.n_features)[:, None] < degrees
        stand_in = Tile(np.where(is_observed, 0.0, np.nan), tile.rows, has_gaps=not is_observed.all())
        return LevelShifts(self.log_peaks(stand_in) - peaks, is_observed)

    def tails_at(self, tile: Tile, levels: Floats) -> Floats:
        peaks, degrees = self._peaks_and_degrees(tile)
        return chi_squared_tails(degrees, peaks - levels)

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        covariances = [self._layout.between(covariance, first, second) for covariance in self._factors.stack]
        return Marginal.of_one_part(self.means @ first.T, np.array(covariances))

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        values = rng.standard_normal((len(labels), self.n_features))
        for k, mean in enumerate(self.means):
            rows = np.flatnonzero(labels == k)
            root = self._factors.roots[0 if self._structure.is_tied else k]
            values[rows] = mean + self._layout.colour(root, values[rows])
        return values


class _Recentred(Gaussian):
    """Stands in for a Gaussian during one pass, after a mean moved very far."""

    argument_names = (*Gaussian.argument_names, "new_centres")

    def __init__(self, means: ArrayLike, covariances: ArrayLike, covariance_type: str, new_centres: Floats) -> None:
        super().__init__(means, covariances, covariance_type)
        self.new_centres = parameter("centres", new_centres, {"components": None, "features": None})

    @property
    def centres(self) -> Floats:
        return self.new_centres


def neutral_parameters(values: Floats, n_components: int, structure: CovarianceType) -> tuple[Floats, Floats]:
    """Give means and covariances for equal components with the data's variances, and no correlations."""
    require_squares(np.fmax.reduce(np.abs(values)))
    if np.isnan(values).any():
        mean = np.nanmean(values, axis=0)
        variance = np.nanvar(values, axis=0)
    else:
        mean = values.mean(axis=0)
        variance = values.var(axis=0)

    means = np.tile(mean, (n_components, 1))
    variances = np.broadcast_to(np.where(variance > 0, variance, 1.0), means.shape)
    stack = structure.layout.from_diagonals(variances)
    counts = np.ones(n_components)
    pooled = structure.unstacked(structure.pooled(stack, counts))
    return means, structure.estimate(stack, counts, pooled)


def zeros_with_gaps_of(tile: Tile) -> Tile:
    """Give a tile with the same gaps whose values are all zero, and so at the mean of a `centred` Gaussian."""
    if "zeros" not in tile.derived:
        tile.derived["zeros"] = Tile(tile.values * 0, tile.rows, has_gaps=True)
    return tile.derived["zeros"]
