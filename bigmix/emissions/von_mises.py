"""The von Mises family, for angles."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bigmix.constraints import NonNegative, parameter, require
from bigmix.emissions.base import Finding, Form, Rules, Statistics, Tile, Vocabulary
from bigmix.emissions.support.independent import MOST_CANCELLATION, Linear
from bigmix.errors import warn
from bigmix.kernels.linear import von_mises_terms
from bigmix.kernels.memory import Floats, Integers
from bigmix.parameters import NO_COUNT, ratio

_MOST_CONCENTRATION = 1e12


def _wrapped(angles: Floats) -> Floats:
    return np.where(np.abs(angles) <= np.pi, angles, np.arctan2(np.sin(angles), np.cos(angles)))


def _resultant(concentrations: Floats) -> Floats:
    """The mean cosine about the mean."""
    return scipy.special.i1e(concentrations) / scipy.special.i0e(concentrations)


def _concentration(resultant: Floats) -> Floats:
    """Its inverse: by Newton's method, or by the series where that is exact."""
    moderate = resultant.clip(1e-100, 1 - 1e-5)
    found = moderate * (2 - moderate**2) / (1 - moderate**2)
    for _ in range(4):
        own = _resultant(found)
        found = found - (own - moderate) / (1 - own / found - own**2)
    series = 0.5 / np.maximum(1 - resultant, 0.5 / _MOST_CONCENTRATION) + 0.25
    return np.where(resultant > moderate, np.minimum(series, _MOST_CONCENTRATION), found)


class _Concentration(NonNegative):
    def is_on_edge(self, values: Floats) -> Any:
        return super().is_on_edge(values) | (values >= _MOST_CONCENTRATION)


class VonMises(Linear):
    """Independent angles. The data is in radians, or in degrees if its `units` say so.

    Parameters
    ----------
    means : (K, D), in radians
    concentrations : (K, D); zero is the uniform distribution
    """

    family = "von_mises"
    argument_names = ("means", "concentrations")
    dimensions: ClassVar = dict.fromkeys(argument_names, ("component", "feature"))
    constraints: ClassVar = {"concentrations": _Concentration()}
    _n_terms, _fill_terms, most_value = 3, staticmethod(von_mises_terms), np.pi

    def __init__(self, means: ArrayLike, concentrations: ArrayLike) -> None:
        self.means = parameter("means", means, {"components": None, "features": None})
        shape = dict(zip(("components", "features"), self.means.shape, strict=True))
        self.concentrations = parameter("concentrations", concentrations, shape)
        require(self.concentrations >= 0, "concentrations", self.concentrations, ["components"], "is negative")

    @property
    def expected_values(self) -> Floats:
        return self.means

    @property
    def variances(self) -> Floats:
        return np.minimum(-2 * np.log(_resultant(self.concentrations) + 1e-300), np.pi**2 / 3)

    @classmethod
    def unit_factor(cls, units: str | None) -> float:
        return np.pi / 180 if units and ("deg" in units.lower() or "°" in units) else 1.0

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Self:
        if 45 < (most := np.nanquantile(np.abs(values), 0.9, axis=0).max()) <= 360:
            warn(f'Angles as large as {most:.0f} are taken as radians. Give degrees the units "degrees".')
        return cls(*np.zeros((2, form.n_components, values.shape[1])))

    def _coefficients(self) -> list[Floats]:
        linear = np.where(self.concentrations > MOST_CANCELLATION, 0.0, self.concentrations)
        constants = -np.log(2 * np.pi * scipy.special.i0e(self.concentrations)) - linear
        return [constants, linear * np.cos(self.means), linear * np.sin(self.means)]

    def log_density(self, tile: Tile, out: Floats) -> None:
        super().log_density(tile, out)
        for k, i in np.argwhere(self.concentrations > MOST_CANCELLATION):
            out[k] -= (
                2 * self.concentrations[k, i] * np.nan_to_num(np.sin((tile.values[i] - self.means[k, i]) / 2)) ** 2
            )

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        counts, cosines, sines = self._sums(statistics)
        is_used = counts >= NO_COUNT
        means = np.where(is_used & ("means" not in rules.fixed), np.arctan2(sines, cosines), self.means)
        found = _concentration(ratio(cosines * np.cos(means) + sines * np.sin(means), counts))
        is_collapsed = (found >= _MOST_CONCENTRATION).any(axis=1) & ("concentrations" not in rules.fixed)
        text = "has collapsed: its angles do not vary, so its concentration is at its limit"
        findings = [Finding("collapsed", k, text) for k in np.flatnonzero(is_collapsed).tolist()]
        return self.replace(means=means, concentrations=np.where(is_used, found, self.concentrations)), findings

    def gradient(self, statistics: Any) -> dict[str, Floats]:
        (counts, cosines, sines), cosine, sine = self._sums(statistics), np.cos(self.means), np.sin(self.means)
        return {
            "means": self.concentrations * (sines * cosine - cosines * sine),
            "concentrations": cosines * cosine + sines * sine - counts * _resultant(self.concentrations),
        }

    def _vector_scales(self) -> dict[str, Floats]:
        return {"means": 1 / np.sqrt(1 + self.concentrations), "concentrations": np.sqrt(1 + self.concentrations)}

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        return np.angle((_resultant(self.concentrations) * np.exp(1j * self.means)).T @ weights)

    def _outcomes(self) -> tuple[Floats, Floats, bool]:
        distances, tails = self._tails[0][0]
        return self.means.item() + (distances[1:] + distances[:-1]) / 2, -2 * np.diff(tails), False

    @cached_property
    def _tails(self) -> list[list[tuple[Floats, Floats]]]:
        """Distances from the mean, and the mass beyond each on one side, by Simpson's rule."""

        def table(concentration: float) -> tuple[Floats, Floats]:
            distances = np.linspace(0, min(np.pi, 36 / np.sqrt(concentration + 1e-9)), 20_001)
            density = np.exp(-2 * concentration * np.sin(distances / 2) ** 2)
            tails = np.append(np.cumsum((density[:-2:2] + 4 * density[1::2] + density[2::2])[::-1])[::-1], 0.0)
            return distances[::2], tails / tails[0] / 2

        return [[table(each) for each in own] for own in self.concentrations]

    def _beyond(self, offsets: Floats) -> Floats:
        """The mass farther from the mean than `offsets` (components, features, n), on one side."""
        result = np.empty(offsets.shape)
        for k, i in np.ndindex(self.means.shape):
            result[k, i] = np.interp(np.abs(_wrapped(offsets[k, i])), *self._tails[k][i])
        return result

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        """From -π. There it jumps from one to zero, and so takes the middle."""
        means = _wrapped(self.means)[..., None]

        def below(angles: Floats, centres: Floats) -> Floats:
            offsets = np.concatenate([np.full(centres.shape, -np.pi) - centres, angles - centres], axis=-1)
            # Up to a constant: each half turn from the mean holds half of the mass.
            turns = np.round(offsets / (2 * np.pi))
            is_above, tails = offsets > 2 * np.pi * turns, self._beyond(offsets)
            whole, part = turns + is_above, np.where(is_above, -tails, tails)
            return ((whole[..., 1:] - whole[..., :1]) + (part[..., 1:] - part[..., :1])).clip(0, 1)

        angles = _wrapped(values)
        lower, upper = np.where(np.abs(angles) > np.pi - 1e-9, 0.5, [below(angles, means), below(-angles, -means)])
        return lower, upper

    def tail_probabilities(self, tile: Tile) -> Floats:
        if self.n_features > 1:
            return super().tail_probabilities(tile)
        tails = 2 * self._beyond(tile.values - self.means[..., None])[:, 0]
        return np.where(self.concentrations > 0, tails, 1.0)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return rng.vonmises(self.means[labels], self.concentrations[labels])
