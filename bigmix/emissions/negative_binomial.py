"""The negative binomial family."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bigmix.constraints import Constraint, NonNegative, Reciprocal, kept_positive, parameter, require
from bigmix.emissions.base import Finding, Form, Rules, Statistics, Tile, Vocabulary
from bigmix.emissions.support.independent import PerFeature, around_counts, counts_between
from bigmix.kernels import negative_binomial as kernels
from bigmix.kernels.memory import Floats, Integers, aligned, padded
from bigmix.kernels.negative_binomial import CELLS_PER_OCTAVE, N_BINS, NODES, SMALL
from bigmix.kernels.simd import MAX_LANES
from bigmix.kernels.tiles import all_within
from bigmix.parameters import ratio

_ANGLES = np.pi * (np.arange(NODES) + 0.5) / NODES
# From the sums of a cell's polynomials to the weights of its nodes.
_TO_NODES = np.cos(np.outer(np.arange(NODES), _ANGLES)) * np.append(1, np.full(NODES - 1, 2))[:, None] / NODES
_OCTAVES, _CELLS = np.divmod(np.arange((N_BINS - SMALL) // NODES)[:, None], CELLS_PER_OCTAVE)
_COUNTS = np.append(
    np.arange(SMALL), SMALL * 2.0**_OCTAVES * (1 + (_CELLS + (1 + np.cos(_ANGLES)) / 2) / CELLS_PER_OCTAVE)
)


class NegativeBinomial(PerFeature):
    """Independent counts that vary more than Poisson's: the variance is m + m² / size.

    Parameters
    ----------
    means : (K, D)
    sizes : (K, D); an infinite one gives the Poisson distribution
    """

    family = "negative_binomial"
    argument_names = ("means", "sizes")
    dimensions: ClassVar = dict.fromkeys(argument_names, ("component", "feature"))

    def __init__(self, means: ArrayLike, sizes: ArrayLike) -> None:
        self.means = parameter("means", means, {"components": None, "features": None})
        require(self.means >= 0, "means", self.means, ["components"], "is negative")
        shape = dict(zip(("components", "features"), self.means.shape, strict=True))
        self.sizes = parameter("sizes", sizes, shape, positive=True, finite=False)
        self._means, self._sizes = self.means.copy(), np.minimum(self.sizes, 1e100)

    @property
    def constraints(self) -> dict[str, Constraint]:
        return {"means": NonNegative(), "sizes": Reciprocal(kernels.MOST_SIZE * (1 + self.means))}

    @property
    def expected_values(self) -> Floats:
        return self.means

    @property
    def variances(self) -> Floats:
        return self.means + self.means**2 / self.sizes

    def summary(self, features: Sequence[str]) -> dict[str, Floats]:
        return super().summary(features) | {f"size {name}": self.sizes[:, i] for i, name in enumerate(features)}

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Self:
        means = np.tile(np.abs(np.nanmean(values, axis=0)), (form.n_components, 1))
        return cls(means, np.full(means.shape, 5.0))

    def softened(self) -> Self:
        return self.replace(means=np.maximum(self.means, 1e-6))

    def check(self, tile: Tile) -> None:
        tile.require(0, 2.0**53, "a count is a whole number from 0 to 2**53", whole=True)

    @cached_property
    def _table(self) -> Floats:
        table = aligned(np.zeros((self.n_features * (SMALL + 1), padded(self.n_components, MAX_LANES))))
        kernels.tabulate(self._means, self._sizes, table)
        return table

    def log_density(self, tile: Tile, out: Floats) -> None:
        kernels.look_up(tile.values, self._table, out)
        if not all_within(tile.values, 0.0, SMALL - 1.0, False):
            kernels.add_large_counts(tile.values, self._means, self._sizes, out)

    def empty_statistics(self) -> Statistics:
        return {"bins": aligned(np.zeros((self.n_features * N_BINS, padded(self.n_components, MAX_LANES))))}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        kernels.add_histograms(tile.values, weights, statistics["bins"])

    def _weighted_counts(self, statistics: Any) -> tuple[Floats, Floats]:
        """Some counts, and for each component and feature the weights with which they stand for the data."""
        bins = statistics["bins"].reshape(self.n_features, N_BINS, -1)[..., : self.n_components]
        cells = np.flatnonzero(bins[:, SMALL::NODES].any(axis=(0, 2)))
        rows = np.append(np.arange(SMALL), SMALL + NODES * cells[:, None] + np.arange(NODES))
        weights = bins[:, rows].transpose(2, 0, 1).reshape(self.means.size, -1).copy()
        weights[:, SMALL:] = (weights[:, SMALL:].reshape(len(weights), -1, NODES) @ _TO_NODES).reshape(len(weights), -1)
        return _COUNTS[rows], weights

    def _totals(self, counts: Floats, weights: Floats) -> list[Floats]:
        return [each.reshape(self.means.shape) for each in (weights.sum(axis=1), (weights * counts).sum(axis=1))]

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        counts, weights = self._weighted_counts(statistics)
        (masses, sums), means, sizes = self._totals(counts, weights), self._means, self._sizes.copy()
        if "means" not in rules.fixed:
            means = kept_positive(ratio(sums, masses, means), (means > 0) & sums.any(axis=0))
        if "sizes" not in rules.fixed:
            kernels.improve_sizes(counts, weights, means.ravel(), sizes.ravel())
        return self.replace(means=means, sizes=sizes), []

    def gradient(self, statistics: Any) -> dict[str, Floats]:
        (counts, weights), slopes = self._weighted_counts(statistics), np.zeros(self.means.shape)
        masses, sums = self._totals(counts, weights)
        kernels.size_slopes(counts, weights, self._means.ravel(), self._sizes.ravel(), slopes.ravel())
        return {"means": ratio(sums - masses * self.means, self.variances), "sizes": slopes}

    def _vector_scales(self) -> dict[str, Floats]:
        return {"means": 0.5 * np.sqrt(1 + self.means / self.sizes), "sizes": 1 / self.sizes + 1 / (1 + self.means)}

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        sizes = np.minimum(self.sizes, 1e15 * (1 + self.means))[..., None]
        share = self.means[..., None] / (self.means[..., None] + sizes)
        return around_counts(
            lambda x: scipy.special.betaincc(x + 1, sizes, share),
            lambda x: scipy.special.betainc(x + 1, sizes, share),
            np.minimum(values, 2.0**60),
        )

    def _outcomes(self) -> tuple[Floats, Any, Any]:
        mean, width = self.means.item(), np.sqrt(self.variances.item())
        return counts_between(self, mean - 15 * width, mean + 15 * width + 60 * (1 + mean / self._sizes.item()))

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        return rng.poisson(rng.gamma(self._sizes[labels], (self.means / self._sizes)[labels])).astype(np.float64)
