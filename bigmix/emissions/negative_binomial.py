"""The negative binomial family.

Its statistics are a histogram. Each small count has a bin. Larger counts fall in cells, a few to an octave, each of
which sums Chebyshev polynomials, so that a few weighted nodes can stand for all the counts in it.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bigmix.constraints import Constraint, NonNegative, Reciprocal, kept_positive, parameter, require
from bigmix.emissions.base import Finding, Form, Rules, Statistics, Tile, Vocabulary
from bigmix.emissions.base.optional import Summarised, mean_columns
from bigmix.emissions.support.independent import Outcomes, PerFeature, around_counts, counts_between
from bigmix.kernels import negative_binomial as kernels
from bigmix.kernels.memory import Floats, Integers, aligned, padded
from bigmix.kernels.negative_binomial import CELLS_PER_OCTAVE, N_BINS, NODES, SMALL
from bigmix.kernels.simd import MAX_LANES
from bigmix.kernels.tiles import all_within
from bigmix.parameters import ratio

_ANGLES = np.pi * (np.arange(NODES) + 0.5) / NODES
# From the sums of a cell's polynomials to the weights of its nodes.
_TO_NODES = np.cos(np.outer(np.arange(NODES), _ANGLES)) * np.append(1, np.full(NODES - 1, 2))[:, None] / NODES


def _counts_of_bins() -> Floats:
    """List the small counts, and then the nodes of every cell."""
    n_cells = (N_BINS - SMALL) // NODES
    octaves, cells = np.divmod(np.arange(n_cells)[:, None], CELLS_PER_OCTAVE)
    within_cell = (1 + np.cos(_ANGLES)) / 2
    nodes = SMALL * 2.0**octaves * (1 + (cells + within_cell) / CELLS_PER_OCTAVE)
    return np.append(np.arange(SMALL), nodes)


_COUNTS = _counts_of_bins()


class _Histogram(NamedTuple):
    """Weighted counts that stand for the data."""

    counts: Floats
    weights: Floats
    """(components x features, counts)"""
    total_weights: Floats
    """(components, features)"""
    sums: Floats
    """The weighted sums of the counts, (components, features)."""


class NegativeBinomial(PerFeature, Summarised):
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
        shape = {"components": self.means.shape[0], "features": self.means.shape[1]}
        self.sizes = parameter("sizes", sizes, shape, positive=True, finite=False)

        # The kernels take finite arrays that are not read-only.
        self._means = self.means.copy()
        self._sizes = np.minimum(self.sizes, 1e100)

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
        sizes = {f"size {name}": self.sizes[:, i] for i, name in enumerate(features)}
        return mean_columns(self, features) | sizes

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Self:
        means = np.tile(np.abs(np.nanmean(values, axis=0)), (form.n_components, 1))
        return cls(means, np.full(means.shape, 5.0))

    def softened(self) -> Self:
        return self.replace(means=np.maximum(self.means, 1e-6))

    def check(self, tile: Tile) -> None:
        tile.require(0, 2.0**53, "a count is a whole number from 0 to 2**53", whole=True)

    def _zeros_in_lanes(self, n_rows: int) -> Floats:
        """Make a table with `n_rows` rows for each feature, and a component in each lane."""
        return aligned(np.zeros((self.n_features * n_rows, padded(self.n_components, MAX_LANES))))

    @cached_property
    def _table(self) -> Floats:
        """The log-densities of the small counts."""
        table = self._zeros_in_lanes(SMALL + 1)
        kernels.tabulate(self._means, self._sizes, table)
        return table

    def log_density(self, tile: Tile, out: Floats) -> None:
        kernels.look_up(tile.values, self._table, out)
        if not all_within(tile.values, 0.0, SMALL - 1.0, False):
            kernels.add_large_counts(tile.values, self._means, self._sizes, out)

    def empty_statistics(self) -> Statistics:
        return {"bins": self._zeros_in_lanes(N_BINS)}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        kernels.add_histograms(tile.values, weights, statistics["bins"])

    def _histogram(self, statistics: Statistics) -> _Histogram:
        bins = statistics["bins"].reshape(self.n_features, N_BINS, -1)[..., : self.n_components]
        used_cells = np.flatnonzero(bins[:, SMALL::NODES].any(axis=(0, 2)))
        used_bins = np.append(np.arange(SMALL), SMALL + NODES * used_cells[:, None] + np.arange(NODES))
        counts = _COUNTS[used_bins]

        n_series = self.means.size
        weights = bins[:, used_bins].transpose(2, 0, 1).reshape(n_series, -1).copy()
        polynomial_sums = weights[:, SMALL:].reshape(n_series, -1, NODES)
        weights[:, SMALL:] = (polynomial_sums @ _TO_NODES).reshape(n_series, -1)

        total_weights = weights.sum(axis=1).reshape(self.means.shape)
        sums = (weights * counts).sum(axis=1).reshape(self.means.shape)
        return _Histogram(counts, weights, total_weights, sums)

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        histogram = self._histogram(statistics)
        means = self._means
        if "means" not in rules.fixed:
            is_positive = (means > 0) & histogram.sums.any(axis=0)
            means = kept_positive(ratio(histogram.sums, histogram.total_weights, means), is_positive)

        sizes = self._sizes.copy()
        if "sizes" not in rules.fixed:
            kernels.improve_sizes(histogram.counts, histogram.weights, means.ravel(), sizes.ravel())
        return self.replace(means=means, sizes=sizes), []

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        histogram = self._histogram(statistics)
        of_means = ratio(histogram.sums - histogram.total_weights * self.means, self.variances)
        of_sizes = np.zeros(self.means.size)
        kernels.size_slopes(histogram.counts, histogram.weights, self._means.ravel(), self._sizes.ravel(), of_sizes)
        return {"means": of_means, "sizes": of_sizes.reshape(self.means.shape)}

    def vector_scales(self) -> dict[str, Floats]:
        return {"means": 0.5 * np.sqrt(1 + self.means / self.sizes), "sizes": 1 / self.sizes + 1 / (1 + self.means)}

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        means = self.means[..., None]
        sizes = np.minimum(self.sizes[..., None], 1e15 * (1 + means))
        p = means / (means + sizes)
        return around_counts(
            at_most=lambda count: scipy.special.betaincc(count + 1, sizes, p),
            beyond=lambda count: scipy.special.betainc(count + 1, sizes, p),
            values=np.minimum(values, 2.0**60),
        )

    def outcomes(self) -> Outcomes:
        mean = self.means.item()
        deviation = np.sqrt(self.variances.item())
        tail_length = 60 * (1 + mean / self._sizes.item())
        return counts_between(self, mean - 15 * deviation, mean + 15 * deviation + tail_length)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        rates = rng.gamma(self._sizes[labels], (self.means / self._sizes)[labels])
        return rng.poisson(rates).astype(np.float64)
