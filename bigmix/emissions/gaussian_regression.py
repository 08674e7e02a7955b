"""A Gaussian regression: each component is a Gaussian of its own residuals."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from bigmix.emissions.base import Finding, Rules, Statistics, Tile
from bigmix.emissions.base.log_densities import Levels
from bigmix.emissions.gaussian import Gaussian
from bigmix.emissions.regression import Regression
from bigmix.emissions.side_columns import Extras
from bigmix.emissions.support.newton import inverse_roots
from bigmix.kernels.effects import strips
from bigmix.kernels.gaussian import sloped
from bigmix.kernels.memory import Array, Floats, Integers, lent, padded
from bigmix.parameters import ratio

# Of the squares about the old fit. What a far better fit leaves of them is rounding, until the next pass.
_ROUNDING = 1e-14


class GaussianRegression(Regression, of=Gaussian):
    takes_lags, _linear_in = True, "mean"
    emission: Gaussian

    @cached_property
    def _each(self) -> list[Gaussian]:
        return [self.emission._alone(k) for k in range(self.n_components)]

    @cached_property
    def _packed(self) -> tuple[Floats, Floats]:
        """The slopes and the roots, as the kernels read them."""
        slopes, roots = np.zeros((self.means.size, padded(self._n_slopes, 4))), self.emission._roots
        slopes[:, : self._n_slopes] = self.slopes.reshape(len(slopes), -1)
        return slopes, np.broadcast_to(roots, (self.n_components, *roots.shape[1:])).reshape(len(slopes), -1).copy()

    def _is_small(self, tile: Tile) -> bool:
        return self.n_features <= sloped.MOST_FEATURES and not tile.has_gaps

    def _residuals(self, tile: Tile, design: Floats) -> Iterator[tuple[slice, Gaussian, Tile]]:
        """For each component: its place, itself, and the values as they would be at the centre."""
        values = lent("residuals", *tile.values.shape)
        for k, gaussian in enumerate(self._each):
            sloped.subtract_effects(tile.values, design, self._packed[0], k, values)
            own = Tile(values, tile.rows, tile.has_gaps)
            yield slice(k, k + 1), gaussian, own

    def _moved(self, at_centre: Floats, shifts: Floats) -> Floats:
        return at_centre + shifts

    def _about(self, centre: Floats) -> Self:
        effects, shifts = self.effects._about(centre)
        return self.replace(effects=effects, means=self.means + shifts)

    def log_density(self, tile: Tile, out: Floats) -> None:
        if self._is_small(tile):
            (slopes, roots), constants = self._packed, self.emission._constants
            sloped.sloped_log_density(tile.values, self._design(tile), slopes, self.means, roots, constants, out)
            return
        for k, gaussian, own in self._residuals(tile, self._design(tile)):
            gaussian.log_density(own, out[k])

    def empty_statistics(self) -> Statistics:
        cross = np.zeros((*self.means.shape, padded(self._n_slopes, 4)))
        return super().empty_statistics() | self.emission.empty_statistics() | {"cross": cross}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        design = self._design(tile)
        if self._is_small(tile):
            sums = [
                each.reshape(-1, each.shape[-1])
                for each in map(statistics.__getitem__, ("first", "second", "cross", "products"))
            ]
            sloped.sloped_moments(
                tile.values, design, self._packed[0], self.means, weights, *sums, *strips(self._n_slopes)
            )
            return
        self._add_moments(design, weights, statistics)
        for k, gaussian, own in self._residuals(tile, design):
            gaussian.accumulate(own, weights[k], {name: statistics[name][k] for name in ("counts", "first", "second")})
            values = own.values
            if tile.has_gaps:
                values = np.where(np.isnan(values), gaussian.estimates(own, np.ones(weights[k].shape)), values)
            sloped.add_cross_products(values, gaussian.means, design, weights[k], statistics["cross"][k.start])

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        """Least squares for the slopes. The Gaussian does the rest, from the sums of the new residuals."""
        moments, cross = self._moments(statistics), statistics["cross"][..., : self._n_slopes]
        sums, products, first = moments[:, 1:, :1], moments[:, 1:, 1:], statistics["first"][..., None]
        means = ratio(sums, moments[:, :1, :1]) * ("means" not in rules.fixed)
        roots = inverse_roots(products - sums * means.mT, products.diagonal(0, 1, 2))
        change = (cross - first * means.mT) @ roots @ roots.mT * ("slopes" not in rules.fixed)
        second, d = statistics["second"].copy(), self.n_features
        if second.ndim == 2:
            second += _ROUNDING * second + np.vecdot(change, change @ products - 2 * cross)
        else:
            half = change @ (change @ products / 2 - cross).mT
            second[:, :d, :d] += _ROUNDING * second[:, :d, :d] * np.eye(d) + half + half.mT
        left = {"counts": moments[:, 0, 0], "first": (first - change @ sums)[..., 0], "second": second}
        emission, findings = self.emission.updated(left, rules)
        return self.replace(emission=emission, slopes=self.slopes + change), findings

    def _vector_scales(self) -> dict[str, Floats]:
        scales = self.emission._vector_scales()
        return scales | {"slopes": scales["means"][..., None] / self.effects.deviations}

    def gradient(self, statistics: Any) -> dict[str, Floats]:
        statistics = statistics | {"counts": self._moments(statistics)[:, 0, 0]}
        crosses = np.moveaxis(statistics["cross"][..., : self._n_slopes], -1, 0)
        each = [self.emission.gradient(statistics | {"first": cross})["means"] for cross in crosses]
        return self.emission.gradient(statistics) | {"slopes": np.stack(each, axis=-1)}

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        each = self._residuals(tile, self._design(tile))
        at_centre = sum(
            gaussian.estimates(own, weights[k]) - gaussian.means.T * weights[k] for k, gaussian, own in each
        )
        return at_centre + super().estimates(tile, weights)

    def distribution_of(self, tile: Tile) -> tuple[Floats, Floats]:
        return self.emission.distribution(tile.values - self._shifts(tile))

    def _levels(self, k: int, is_seen: Array) -> list[Levels]:
        return self.emission._levels(k, is_seen)

    def tail_probabilities(self, tile: Tile) -> Floats:
        each = self._residuals(tile, self._design(tile))
        return np.vstack([gaussian.tail_probabilities(own) for _, gaussian, own in each])

    def draw_given(self, labels: Integers, rng: np.random.Generator, extras: Extras) -> Floats:
        values, design = self.draw(labels, rng), self._design_of(extras, np.arange(len(labels)))
        for k, slopes in enumerate(self.slopes):
            values[labels == k] += (slopes @ design[1:, labels == k]).T
        return values
