"""A Poisson regression, with the log link."""

from typing import Any, Self

import numpy as np
import scipy

from bigmix.constraints import kept_positive
from bigmix.emissions.base import Finding, Rules, Statistics, Tile
from bigmix.emissions.base.log_densities import Levels
from bigmix.emissions.poisson import Poisson, distribution_at, log_peaks_of
from bigmix.emissions.regression import Regression
from bigmix.emissions.side_columns import Extras
from bigmix.emissions.support.newton import newton_step, tempered, unpacked
from bigmix.errors import BigmixError
from bigmix.kernels.effects import add_poisson_sums, n_products, poisson_regression_log_density, strips
from bigmix.kernels.memory import Array, Floats, Integers, padded
from bigmix.parameters import ratio

_NO_P_VALUE = "p_value cannot be used with a Poisson regression beside other features. Use residual."


def _no_more_probable(counts: Floats, rates: Floats) -> Floats:
    """The probability of the count's own tail, and of that beyond the mode, whose start is found by bisection."""

    def logs(x: Floats) -> Floats:
        return scipy.special.xlogy(x, rates) - scipy.special.gammaln(x + 1)

    level, is_low = logs(counts), counts < np.floor(rates)
    near, far = np.floor(rates) + ~is_low - is_low, np.where(is_low, np.floor(3 * rates) + 60, -1.0)
    while (np.abs(far - near) > np.maximum(1, 1e-15 * far)).any():
        middle = np.where(np.abs(far - near) > 1, np.floor((near + far) / 2), far)
        is_rare = (middle == far) | (logs(middle) <= level + 1e-15 * np.abs(level) + 1e-12)
        near, far = np.where(is_rare, near, middle), np.where(is_rare, middle, far)
    low, high = np.where(is_low, counts, far), np.where(is_low, far, counts)
    below = np.where(low < 0, 0.0, scipy.special.pdtr(np.maximum(low, 0), rates))
    return np.minimum(below + np.where(high < 1, 1.0, scipy.special.pdtrc(np.maximum(high - 1, 0), rates)), 1.0)


class PoissonRegression(Regression, of=Poisson):
    takes_bold_steps, _linear_in = True, "log-rate"
    emission: Poisson

    def _moved(self, at_centre: Floats, shifts: Floats) -> Floats:
        return at_centre * np.exp(np.minimum(shifts, 400))

    def _unexplained(self, values: Floats, expected: Floats) -> Floats:
        return np.log((values + 0.5) / (expected + 0.5))

    def _about(self, centre: Floats) -> Self:
        effects, shifts = self.effects._about(centre)
        return self.replace(effects=effects, rates=kept_positive(self._moved(self.rates, shifts), self.rates > 0))

    def _given(self, tile: Tile) -> tuple[Floats, ...]:
        return tile.values, self._design(tile), self.rates, self.slopes.reshape(self.rates.size, -1)

    def log_density(self, tile: Tile, out: Floats) -> None:
        poisson_regression_log_density(*self._given(tile), log_peaks_of(tile), out)

    def empty_statistics(self) -> Statistics:
        widths = {"observed": padded(self._n_slopes + 1, 4), "expected": n_products(self._n_slopes)}
        return super().empty_statistics() | {name: np.zeros((self.rates.size, n)) for name, n in widths.items()}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        given = self._given(tile)
        self._add_moments(given[1], weights, statistics)
        add_poisson_sums(*given, weights, statistics["observed"], statistics["expected"], *strips(self._n_slopes))

    def _sums(self, statistics: Statistics) -> tuple[Floats, Floats]:
        """The design weighted by the counts, and its products weighted by the rates, which are the information."""
        observed, expected = (statistics[name].reshape(*self.rates.shape, -1) for name in ("observed", "expected"))
        return observed[..., : self._n_slopes + 1], unpacked(expected, self._n_slopes)

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        """The best rates given the slopes, and from there a Newton step."""
        (observed, information), moments = self._sums(statistics), self._moments(statistics)[:, None]
        is_free = np.array(["rates" not in rules.fixed] + ["slopes" not in rules.fixed] * self._n_slopes)
        factors = ratio(observed[..., 0], information[..., 0, 0], 1.0) if is_free[0] else np.ones(self.rates.shape)
        information = information * factors[..., None, None]
        gradient, slopes = (observed - information[..., 0])[:, :, None], self.slopes[:, :, None]
        step = (
            newton_step(gradient, information[:, :, None, :, None], moments, slopes, is_free)[:, :, 0] * rules.boldness
        )
        step = tempered(step, self.effects)
        rates = self._moved(self.rates * factors, step[..., 0])
        is_positive = (self.rates > 0) & observed[..., 0].any(axis=0)
        return self.replace(rates=kept_positive(rates, is_positive), slopes=self.slopes + step[..., 1:]), []

    def _vector_scales(self) -> dict[str, Floats]:
        return {"slopes": 1 / np.sqrt(1 + self.rates)[..., None] / self.effects.deviations}

    def gradient(self, statistics: Any) -> dict[str, Floats]:
        observed, information = self._sums(statistics)
        gradient = observed - information[..., 0]
        return {"rates": ratio(gradient[..., 0], self.rates), "slopes": gradient[..., 1:]}

    def distribution_of(self, tile: Tile) -> tuple[Floats, Floats]:
        return distribution_at(self._expected(tile), tile.values)

    def _levels(self, k: int, is_seen: Array) -> list[Levels]:
        raise BigmixError(_NO_P_VALUE)

    def tail_probabilities(self, tile: Tile) -> Floats:
        if self.n_features > 1:
            raise BigmixError(_NO_P_VALUE)
        return _no_more_probable(tile.values, self._expected(tile)[:, 0])

    def draw_given(self, labels: Integers, rng: np.random.Generator, extras: Extras) -> Floats:
        shifts = np.einsum("ndp,pn->nd", self.slopes[labels], self._design_of(extras, np.arange(len(labels)))[1:])
        return rng.poisson(self._moved(self.rates[labels], shifts)).astype(np.float64)
