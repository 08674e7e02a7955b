"""The Poisson family."""

import math
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.constraints import NonNegative, kept_positive, parameter, require
from bigmix.emissions.base import Emission, Finding, Form, Rules, Statistics, Tile, Vocabulary
from bigmix.emissions.marginal import Marginal
from bigmix.errors import ObservationError
from bigmix.kernels.memory import Floats, Integers
from bigmix.kernels.poisson import poisson_log_density, weighted_sums
from bigmix.parameters import NO_COUNT

_TABLE_SIZE = 64
_COUNTS = np.arange(_TABLE_SIZE)
_LOG_PEAKS = _COUNTS * (np.log(np.maximum(_COUNTS, 1)) - 1) - [math.lgamma(count + 1) for count in _COUNTS]
_LEAST_STARTING_RATE = 1e-6


def _log_peaks(counts: Floats) -> Floats:
    """log P(x) at the rate x, by Stirling's series where the direct form would cancel."""
    peaks = _LOG_PEAKS[np.fmin(counts, _TABLE_SIZE - 1).astype(np.intp)]
    is_large = counts >= _TABLE_SIZE
    x = counts[is_large]
    square = (1 / x) ** 2
    peaks[is_large] = -0.5 * np.log(2 * np.pi * x) - (1 / 12 - square * (1 / 360 - square / 1260)) / x
    return np.where(np.isnan(counts), 0.0, peaks)


def log_peaks_of(tile: Tile) -> Floats:
    """Summed over the features, (1, columns)."""
    if "log_peaks" not in tile.derived:
        tile.derived["log_peaks"] = _log_peaks(tile.values).sum(axis=0, keepdims=True)
    return tile.derived["log_peaks"]


class Poisson(Emission):
    """Independent Poisson counts.

    Parameters
    ----------
    rates : (K, D); a rate of zero allows only the count zero
    """

    family = "poisson"
    argument_names = ("rates",)
    dimensions: ClassVar = {"rates": ("component", "feature")}
    constraints: ClassVar = {"rates": NonNegative()}

    def __init__(self, rates: ArrayLike) -> None:
        self.rates = parameter("rates", rates, {"components": None, "features": None})
        require(self.rates >= 0, "rates", self.rates, ["components"], "is negative")

    @property
    def expected_values(self) -> Floats:
        return self.rates

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Self:
        return cls(np.tile(np.abs(np.nanmean(values, axis=0)), (form.n_components, 1)))

    def softened(self) -> Self:
        return self.replace(rates=np.maximum(self.rates, _LEAST_STARTING_RATE))

    def check(self, tile: Tile) -> None:
        is_wrong = (tile.values < 0) | (tile.values > np.floor(tile.values))
        if is_wrong.any():
            column, feature = np.argwhere(is_wrong.T)[0]
            problem = f"is {tile.values[feature, column]:.15g}, but a Poisson count is a whole number from 0 up."
            raise ObservationError(f"{problem} Set it to NaN to have it skipped.", int(tile.rows[column]), int(feature))

    def log_density(self, tile: Tile, out: Floats) -> None:
        poisson_log_density(tile.values, self.rates, log_peaks_of(tile), out)

    def empty_statistics(self) -> Statistics:
        return {"counts": np.zeros(len(self.rates)), "sums": np.zeros(self.rates.shape)}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        weighted_sums(tile.values, weights, self.rates, statistics["counts"], statistics["sums"])

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        counts = statistics["counts"][:, None]
        rates = np.divide(statistics["sums"], counts, out=self.rates.copy(), where=counts >= NO_COUNT)
        return self.replace(rates=kept_positive(rates, (self.rates > 0) & statistics["sums"].any(axis=0))), []

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        return Marginal.of_one_part(self.rates @ first.T, self.rates @ (first * second).T)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return rng.poisson(self.rates[labels]).astype(np.float64)
