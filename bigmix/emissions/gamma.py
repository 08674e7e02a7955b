"""The gamma family, with a mass at zero."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bigmix.constraints import Constraint, Positive, Probability, kept_within, parameter, require
from bigmix.emissions.base import Finding, Form, Rules, Statistics, Tile, Vocabulary
from bigmix.emissions.base.log_densities import normal_scores
from bigmix.emissions.support.independent import MOST_CANCELLATION, Linear
from bigmix.emissions.support.special import bisected, log1p_deficit, stirling_error, stirling_slope
from bigmix.kernels.linear import gamma_terms
from bigmix.kernels.memory import Floats, Integers
from bigmix.parameters import NO_COUNT, log_of, ratio

_MOST_SHAPE = 1e12


class _OfZeros(Probability):
    def n_free(self, values: Floats) -> int:
        """A feature with no zeros has no such parameter."""
        return len(values) * int(values.any(axis=0).sum())


def _expected_deviance(shapes: Floats) -> Floats:
    """log a - ψ(a): the mean of x/m - 1 - log(x/m)."""
    return 0.5 / shapes - stirling_slope(shapes)


def _shapes_of(deviances: Floats) -> Floats:
    """Its inverse, by secants in 1/a, in which it is nearly straight."""
    d = np.maximum(deviances, 0.5 / _MOST_SHAPE)
    inverse = 12 * d / (3 - d + np.sqrt((d - 3) ** 2 + 24 * d))
    for _ in range(3):
        here, near = _expected_deviance(1 / np.multiply.outer([1, 1 + 1e-6], inverse))
        inverse = inverse * (1 + 1e-6 * (d - here) / (near - here))
    return 1 / inverse


class Gamma(Linear):
    """Independent amounts, each of which is zero or else has a gamma distribution.

    Parameters
    ----------
    means, deviations : (K, D), of the amounts that are not zero
    zero_probabilities : (K, D); by default no amount is zero
    """

    family = "gamma"
    argument_names = ("means", "deviations", "zero_probabilities")
    _n_terms, _fill_terms = 4, staticmethod(gamma_terms)

    def __init__(self, means: ArrayLike, deviations: ArrayLike, zero_probabilities: ArrayLike | None = None) -> None:
        self.means = parameter("means", means, {"components": None, "features": None}, positive=True)
        shape = dict(zip(("components", "features"), self.means.shape, strict=True))
        self.deviations = parameter("deviations", deviations, shape, positive=True)
        self._zeros = p = parameter(
            "zero_probabilities", 0 * self.means if zero_probabilities is None else zero_probabilities, shape
        )
        require((p >= 0) & (p <= 1), "zero_probabilities", p, ["components"], "is not from 0 to 1")
        self.zero_probabilities = None if zero_probabilities is None else p
        spans = np.abs(np.log10(self.means) - np.log10(self.deviations))
        require(spans < 100, "deviations", self.deviations, ["components"], "is too far from its mean in size")
        self._shapes = (self.means / self.deviations) ** 2

    @property
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        return {name: ("component", "feature") for name in self.argument_names if getattr(self, name) is not None}

    @property
    def constraints(self) -> dict[str, Constraint]:
        return {"means": Positive(), "deviations": Positive(), "zero_probabilities": _OfZeros()}

    @property
    def expected_values(self) -> Floats:
        return (1 - self._zeros) * self.means

    @property
    def variances(self) -> Floats:
        return (1 - self._zeros) * (self.deviations**2 + self._zeros * self.means**2)

    def summary(self, features: Sequence[str]) -> dict[str, Floats]:
        zeros = {f"P({name}=0)": p for name, p in zip(features, self._zeros.T, strict=True) if p.any()}
        return super().summary(features) | zeros

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Self:
        means = np.tile(np.nanmean(np.abs(values), axis=0), (form.n_components, 1))
        means[means == 0] = 1.0
        return cls(means, means, np.full(means.shape, 0.5))

    def softened(self) -> Self:
        return self.replace(zero_probabilities=self._zeros.clip(1e-7, 1 - 1e-7))

    def finished(self) -> Self:
        return self if self._zeros.any() else self.replace(zero_probabilities=None)

    def check(self, tile: Tile) -> None:
        tile.require(0, np.inf, "an amount is not negative")

    @cached_property
    def _is_narrow(self) -> Any:
        return self._shapes * (1 + np.abs(np.log(self.means))) > 10 * MOST_CANCELLATION

    def _coefficients(self) -> list[Floats]:
        linear = np.where(self._is_narrow, 0.0, self._shapes)
        peaks = log_of(1 - self._zeros) + 0.5 * np.log(self._shapes / (2 * np.pi)) - stirling_error(self._shapes)
        return [peaks + linear * (1 - np.log(self.means)), -linear / self.means, linear - 1, log_of(self._zeros)]

    def log_density(self, tile: Tile, out: Floats) -> None:
        super().log_density(tile, out)
        for k, i in np.argwhere(self._is_narrow):
            x, mean = np.where(tile.values[i] > 0, tile.values[i], self.means[k, i]), self.means[k, i]
            y = (x - mean) / mean
            out[k] -= self._shapes[k, i] * np.where(
                y > -0.5, log1p_deficit(np.maximum(y, -0.5)), y - np.log(x) + np.log(mean)
            )

    def _deviances(self, statistics: Any, means: Floats) -> Floats:
        """The mean of x/m - 1 - log(x/m)."""
        counts, sums, logs, _ = self._sums(statistics)
        return (ratio(sums / means, counts) - 1) + (np.log(means) - ratio(logs, counts))

    def _means_given_deviations(self, statistics: Statistics, free: Floats) -> Floats:
        """A root of the derivative that is uphill of the present means, and no worse than they are."""

        def likelihood(means: Floats) -> Floats:
            shapes = (means / self.deviations) ** 2
            return 0.5 * np.log(shapes) - stirling_error(shapes) - shapes * self._deviances(statistics, means)

        def falls(logs: Floats) -> Any:
            return self.replace(means=np.exp(logs)).gradient(statistics)["means"] < 0

        far = np.log(
            np.where(falls(np.log(self.means)), np.minimum(free, self.means) / 9, np.maximum(free, self.means) * 9)
        )
        found = np.exp(bisected(falls, np.minimum(far, np.log(self.means)), np.maximum(far, np.log(self.means)), 45))
        return np.where(likelihood(found) > likelihood(self.means), found, self.means)

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        (counts, sums, _, zeros), p, findings = self._sums(statistics), self._zeros, []
        is_used = (counts >= NO_COUNT) & (sums > 0)
        means = self.means if "means" in rules.fixed else np.where(is_used, ratio(sums, counts), self.means)
        if "deviations" in rules.fixed:
            changes = {} if "means" in rules.fixed else {"means": self._means_given_deviations(statistics, means)}
        else:
            shapes = _shapes_of(np.where(is_used, self._deviances(statistics, means), 1.0))
            changes = {"means": means, "deviations": np.where(is_used, means / np.sqrt(shapes), self.deviations)}
            text = "has collapsed: its amounts do not vary, so its deviation is at its floor"
            findings = [
                Finding("collapsed", k, text) for k in np.flatnonzero((shapes > _MOST_SHAPE / 2).any(axis=1)).tolist()
            ]
        counts, zeros = counts + rules.pseudo_count * (p < 1), zeros + rules.pseudo_count * (p > 0) * zeros.any(axis=0)
        shares = np.where(zeros.any(axis=0), ratio(zeros, zeros + counts, p), 0.0 if counts.any() else p)
        shares = kept_within(shares, (p > 0) & zeros.any(axis=0), (p < 1) & counts.any(axis=0))
        return self.with_values(changes | {"zero_probabilities": shares}), findings

    def gradient(self, statistics: Any) -> dict[str, Floats]:
        (counts, sums, _, zeros), shapes = self._sums(statistics), self._shapes
        of_log_shape = counts * shapes * (_expected_deviance(shapes) - self._deviances(statistics, self.means))
        return {
            "means": (shapes * (sums / self.means - counts) + 2 * of_log_shape) / self.means,
            "deviations": -2 * of_log_shape / self.deviations,
            "zero_probabilities": ratio(zeros, self._zeros) - ratio(counts, 1 - self._zeros),
        }

    def _vector_scales(self) -> dict[str, Floats]:
        return {"means": np.minimum(self.deviations / self.means, 1.0)}

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        shapes, zeros, means = self._shapes[..., None], self._zeros[..., None], self.means[..., None]
        with np.errstate(over="ignore"):
            scaled, share = np.maximum(values, 0) / means * shapes, np.heaviside(values, 0.5)
        below, above = scipy.special.gammainc(shapes, scaled), scipy.special.gammaincc(shapes, scaled)
        return zeros * share + (1 - zeros) * below, zeros * (1 - share) + (1 - zeros) * above

    def _outcomes(self) -> tuple[Floats, Floats, Any]:
        (masses, below, above), shape, zero = normal_scores(), self._shapes.item(), self._zeros.item()
        scaled = np.where(
            below < 0.5, scipy.special.gammaincinv(shape, below), scipy.special.gammainccinv(shape, above)
        )
        amounts = np.append(np.maximum(scaled / shape * self.means.item(), 1e-300), 0)
        return amounts, np.append(masses * (1 - zero), zero), amounts == 0

    def tail_probabilities(self, tile: Tile) -> Floats:
        """Of one feature, from the two amounts at which the density has the value's."""
        if self.n_features > 1:
            return super().tail_probabilities(tile)
        self.log_density(tile, levels := np.empty((self.n_components, tile.values.shape[1])))
        shapes, zeros = self._shapes, self._zeros
        at_mean = log_of(1 - zeros) + 0.5 * np.log(shapes / (2 * np.pi)) - stirling_error(shapes) - np.log(self.means)

        def is_higher(logs: Floats) -> Any:
            return at_mean - shapes * (np.expm1(logs) - logs) - logs > levels

        mode = np.log(np.maximum(1 - 1 / shapes, 1e-300)) + np.zeros(levels.shape)
        low = bisected(is_higher, np.full(mode.shape, -691.0), mode)
        high = bisected(lambda x: ~is_higher(x), mode, mode * 0 + 300)
        below = np.where(shapes > 1, scipy.special.gammainc(shapes, shapes * np.exp(low)), 0.0)
        tails = (1 - zeros) * (below + scipy.special.gammaincc(shapes, shapes * np.exp(high)))
        return np.minimum(tails + zeros * (log_of(zeros) <= levels + 1e-12), 1.0)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        amounts = np.maximum(rng.gamma(self._shapes[labels], (self.means / self._shapes)[labels]), 1e-300)
        return amounts * (rng.random(amounts.shape) >= self._zeros[labels])
