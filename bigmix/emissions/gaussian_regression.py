"""A Gaussian regression: each component is a Gaussian of its own residuals."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from bigmix.emissions.base import Finding, Imagined, Rules, Statistics, Tile, Together
from bigmix.emissions.base.log_densities import LogDensityDistribution
from bigmix.emissions.base.optional import RowDistributions
from bigmix.emissions.base.side_columns import Extras
from bigmix.emissions.base.tails import LevelShifts
from bigmix.emissions.gaussian import Gaussian
from bigmix.emissions.priors.members import OfMember, central_sums, scatters_of
from bigmix.emissions.priors.outcomes import unit_of_strength
from bigmix.emissions.regression import Regression
from bigmix.emissions.support.newton import inverse_roots
from bigmix.kernels.effects import strips
from bigmix.kernels.gaussian import sloped
from bigmix.kernels.memory import Array, Floats, Integers, lent, padded
from bigmix.parameters import ratio

# A share of the squares about the old fit. What a far better fit leaves of them is rounding, until the next pass.
_ROUNDING = 1e-14


class _Component(NamedTuple):
    """One component, and a tile's values as they would be at the centre of the covariates."""

    rows: slice
    """Its row in an array that has one for each component."""
    gaussian: Gaussian
    tile: Tile


class _ShiftedGaussians(NamedTuple):
    """The Gaussians of some rows, whose means are moved by their `covariates` (slopes, rows)."""

    at_centre: Gaussian
    slopes: Floats
    covariates: Floats

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        values = self.at_centre.draw(labels, rng)
        for k, slopes in enumerate(self.slopes):
            values[labels == k] += (slopes @ self.covariates[:, labels == k]).T
        return values

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        return self.at_centre.distribution(values - self.slopes @ self.covariates)


class GaussianRegression(Regression, of=Gaussian):
    """Gaussians whose means are linear in covariates.

    A tile with few features and no gap goes through fused kernels. Any other goes to the Gaussian, a component at a
    time.
    """

    takes_lags = True
    _location = "means"
    _linear_in = "mean"
    emission: Gaussian

    @cached_property
    def _gaussians(self) -> list[Gaussian]:
        return [self.emission.component(k) for k in range(self.n_components)]

    @cached_property
    def _packed_slopes(self) -> Floats:
        """A padded row for each component and feature, as the kernels read them."""
        slopes = np.zeros((self.means.size, padded(self._n_slopes, 4)))
        slopes[:, : self._n_slopes] = self.slopes.reshape(len(slopes), -1)
        return slopes

    @cached_property
    def _packed_roots(self) -> Floats:
        """A row of a Cholesky factor, or one deviation, for each component and feature."""
        roots = self.emission.factors.roots
        of_each_component = np.broadcast_to(roots, (self.n_components, *roots.shape[1:]))
        return of_each_component.reshape(self.means.size, -1).copy()

    def _suits_fused_kernels(self, tile: Tile) -> bool:
        return self.n_features <= sloped.MOST_FEATURES and not tile.has_gaps

    def _components(self, tile: Tile, design: Floats) -> Iterator[_Component]:
        """Yield each component in turn. They share the memory of their tiles."""
        values = lent("residuals", *tile.values.shape)
        for k, gaussian in enumerate(self._gaussians):
            sloped.subtract_effects(tile.values, design, self._packed_slopes, k, values)
            yield _Component(slice(k, k + 1), gaussian, Tile(values, tile.rows, tile.has_gaps))

    def _moved(self, at_centre: Floats, shifts: Floats) -> Floats:
        return at_centre + shifts

    def _about(self, centre: Floats) -> Self:
        return self.replace(effects=self.effects.replace(centre=centre), means=self.means + self.effects.at(centre))

    def log_density(self, tile: Tile, out: Floats) -> None:
        design = self._design(tile)
        if self._suits_fused_kernels(tile):
            constants = self.emission.factors.constants
            sloped.sloped_log_density(
                tile.values, design, self._packed_slopes, self.means, self._packed_roots, constants, out
            )
            return
        for rows, gaussian, centred in self._components(tile, design):
            gaussian.log_density(centred, out[rows])

    def empty_statistics(self) -> Statistics:
        """Beside the design's moments and the residuals', `cross` sums the residuals times the covariates."""
        cross = np.zeros((*self.means.shape, padded(self._n_slopes, 4)))
        return super().empty_statistics() | self.emission.empty_statistics() | {"cross": cross}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        design = self._design(tile)
        if self._suits_fused_kernels(tile):
            sums = [_as_matrix(statistics[name]) for name in ("first", "second", "cross", "products")]
            scratch = strips(self._n_slopes)
            sloped.sloped_moments(tile.values, design, self._packed_slopes, self.means, weights, *sums, *scratch)
            return

        self._add_moments(design, weights, statistics)
        for rows, gaussian, centred in self._components(tile, design):
            of_component = {name: statistics[name][rows] for name in ("counts", "first", "second")}
            gaussian.accumulate(centred, weights[rows], of_component)

            values = centred.values
            if tile.has_gaps:
                estimates = gaussian.estimates(centred, np.ones(weights[rows].shape))
                values = np.where(np.isnan(values), estimates, values)
            sloped.add_cross_products(values, gaussian.means, design, weights[rows], statistics["cross"][rows.start])

    def _sums_of_residuals(self, statistics: Statistics, unit: float) -> Statistics:
        """Give the residuals' sums, as a Gaussian's. Each slope uses up a row, whose weight is `unit`."""
        counts = self._moments(statistics)[:, 0, 0]
        scatters = scatters_of(self.emission.structure.layout, statistics | {"counts": counts})
        return central_sums(np.maximum(counts - self._n_slopes * unit, np.minimum(counts, unit)), scatters)

    def _with_borrowed_slopes(
        self, rows: Imagined[Gaussian], statistics: Statistics, unit: float
    ) -> Imagined["GaussianRegression"]:
        """Add to the `rows` of the covariances a row at the mean slopes, for each class that has too few of its own."""
        of_covariances = OfMember[GaussianRegression](attrgetter("emission"), rows)
        counts = self._moments(statistics)[:, 0, 0]
        lacking = np.clip((self._n_slopes + 2) * unit - counts, 0.0, unit)
        if self.n_components == 1 or not lacking.any():
            return of_covariances
        return Together(of_covariances, _ImaginedSlopes(lacking, np.average(self.slopes, axis=0, weights=counts)))

    def weak_prior(self, statistics: Statistics, unit: float) -> Imagined["GaussianRegression"]:
        rows = self.emission.weak_prior(self._sums_of_residuals(statistics, unit), unit)
        return self._with_borrowed_slopes(rows, statistics, unit)

    def pooled_prior(self, statistics: Statistics, strength: float) -> Imagined["GaussianRegression"]:
        rows = self.emission.pooled_prior(self._sums_of_residuals(statistics, unit=0.0), strength)
        return self._with_borrowed_slopes(rows, statistics, unit_of_strength(strength))

    def prior_like(self, reference: Self, counts: Floats) -> Imagined["GaussianRegression"]:
        """Imagine rows about the centre, whose covariates vary independently, and as widely as the data's."""
        at_centre = self.emission.prior_like(self._on_own_centre(reference).emission, counts)
        rows = OfMember[GaussianRegression](attrgetter("emission"), at_centre)
        return Together(rows, _ImaginedSlopes(counts, reference.slopes, has_intercept=True))

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        """Find the slopes by least squares. The Gaussian does the rest, from the sums of the new residuals."""
        moments = self._moments(statistics)
        change = self._change_of_slopes(statistics, moments, rules)

        covariate_sums = moments[:, 1:, :1]
        of_new_residuals = statistics | {
            "counts": moments[:, 0, 0],
            "first": statistics["first"] - (change @ covariate_sums)[..., 0],
            "second": self._squares_after(change, statistics, moments),
        }
        emission, findings = self.emission.updated(of_new_residuals, rules)
        return self.replace(emission=emission, slopes=self.slopes + change), findings

    def _cross(self, statistics: Statistics) -> Floats:
        return statistics["cross"][..., : self._n_slopes]

    def _change_of_slopes(self, statistics: Statistics, moments: Floats, rules: Rules) -> Floats:
        """Regress the residuals on the covariates, with an intercept unless the means are fixed."""
        is_free = self._free_coefficients(rules)
        sums = moments[:, 1:, :1]
        products = moments[:, 1:, 1:]
        covariate_means = ratio(sums, moments[:, :1, :1]) if is_free[0] else np.zeros(sums.shape)

        roots = inverse_roots(products - sums * covariate_means.mT, products.diagonal(0, 1, 2))
        centred_cross = self._cross(statistics) - statistics["first"][..., None] * covariate_means.mT
        return np.where(is_free[1:], centred_cross @ roots @ roots.mT, 0.0)

    def _squares_after(self, change: Floats, statistics: Statistics, moments: Floats) -> Floats:
        """Turn the sums of squares of the old residuals into those after a change of the slopes."""
        cross = self._cross(statistics)
        products = moments[:, 1:, 1:]
        second = statistics["second"].copy()
        if second.ndim == 2:
            second += _ROUNDING * second + np.vecdot(change, change @ products - 2 * cross)
            return second

        d = self.n_features
        half = change @ (change @ products / 2 - cross).mT
        second[:, :d, :d] += _ROUNDING * second[:, :d, :d] * np.eye(d) + half + half.mT
        return second

    def vector_scales(self) -> dict[str, Floats]:
        scales = self.emission.vector_scales()
        return scales | {"slopes": scales["means"][..., None] / self.effects.deviations}

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        """A slope's derivative is a mean's, with the cross products in the place of the residuals' sums."""
        sums = statistics | {"counts": self._moments(statistics)[:, 0, 0]}
        crosses = np.moveaxis(self._cross(statistics), -1, 0)
        of_slopes = [self.emission.gradient(sums | {"first": cross})["means"] for cross in crosses]
        return self.emission.gradient(sums) | {"slopes": np.stack(of_slopes, axis=-1)}

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        # The observed features of a row move each component's estimate away from its expected value.
        corrections = np.zeros(tile.values.shape)
        for rows, gaussian, centred in self._components(tile, self._design(tile)):
            corrections += gaussian.estimates(centred, weights[rows]) - gaussian.means.T * weights[rows]
        return corrections + super().estimates(tile, weights)

    def conditioned_on(self, extras: Extras, rows: Integers) -> RowDistributions:
        return _ShiftedGaussians(self.emission, self.slopes, self._kept_design(extras, rows))

    def log_density_terms(self, k: int, is_observed: Array) -> list[LogDensityDistribution]:
        return self.emission.log_density_terms(k, is_observed)

    def level_shifts(self, tile: Tile) -> LevelShifts:
        return self.emission.level_shifts(Tile(tile.values, tile.rows, tile.has_gaps))

    def tails_at(self, tile: Tile, levels: Floats) -> Floats:
        """The covariates move only the means, on which the tails do not depend."""
        return self.emission.tails_at(Tile(tile.values, tile.rows, tile.has_gaps), levels)


@dataclass(frozen=True)
class _ImaginedSlopes(Imagined[GaussianRegression]):
    """What some `slopes` add to `counts` rows of each component, whose covariates vary about the centre."""

    counts: Floats
    slopes: Floats
    has_intercept: bool = False
    """Whether the rows' values at the centre are added to the Gaussian's sums, so that the design counts them."""

    def _scaled_errors(self, holder: GaussianRegression) -> Floats:
        """Give the residual that one deviation of each covariate makes, (components, features, slopes)."""
        return (self.slopes - holder.slopes) * holder.effects.deviations

    def _mean_squares(self, holder: GaussianRegression) -> Floats:
        errors = self._scaled_errors(holder)
        return errors @ errors.mT if holder.emission.structure.layout.is_correlated else np.vecdot(errors, errors)

    def statistics(self, holder: GaussianRegression) -> Statistics:
        sums = holder.empty_statistics()
        deviations = holder.effects.deviations
        sums["cross"][..., : len(deviations)] = self.counts[:, None, None] * self._scaled_errors(holder) * deviations

        squares = (self._mean_squares(holder).T * self.counts).T
        sums["second"][tuple(map(slice, squares.shape))] = squares  # The sums may be padded.

        design = np.diag(np.append(self.has_intercept, deviations**2))
        products = np.outer(self.counts, design[np.triu_indices(len(design))])
        sums["products"][tuple(map(slice, products.shape))] = products
        return sums

    def penalty(self, holder: GaussianRegression) -> float:
        layout = holder.emission.structure.layout
        traces = layout.diagonals(layout.divided(holder.emission.factors.stack, self._mean_squares(holder))).sum(axis=1)
        return -float(self.counts @ traces) / 2


def _as_matrix(sums: Floats) -> Floats:
    return sums.reshape(-1, sums.shape[-1])
