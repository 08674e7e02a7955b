"""The negative binomial family.

Its statistics are a histogram. Each small count has a bin. Larger counts fall in cells, a few to an octave, each of
which sums Chebyshev polynomials, so that a few weighted nodes can stand for all the counts in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import ClassVar, NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bigmix.constraints import Constraint, NonNegative, Reciprocal, kept_positive, parameter, require
from bigmix.emissions.base import Finding, Form, Imagined, Rules, Statistics, Tile, Together, Vocabulary
from bigmix.emissions.base.optional import Summarised, mean_columns
from bigmix.emissions.base.tails import log_densities_at
from bigmix.emissions.priors.events import Events, pooled_events, weak_events
from bigmix.emissions.priors.outcomes import unit_of_strength
from bigmix.emissions.priors.spreads import lacking_rows
from bigmix.emissions.support.independent import Outcomes, PerFeature, around_counts, counts_between
from bigmix.emissions.support.pulls import Pull, Pulled
from bigmix.kernels import negative_binomial as kernels
from bigmix.kernels.memory import Floats, Integers, aligned, padded
from bigmix.kernels.negative_binomial import CELLS_PER_OCTAVE, N_BINS, NODES, SMALL
from bigmix.kernels.priors import WEAK_ROWS
from bigmix.kernels.simd import MAX_LANES, TILE_STEP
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
# What one row tells of the log of the size. It is at most a half, where the counts are large.
_INFORMATION_OF_ROW = 0.25


class _Histogram(NamedTuple):
    """Weighted counts that stand for the data."""

    counts: Floats
    weights: Floats
    """(components x features, counts)"""
    total_weights: Floats
    """(components, features)"""
    sums: Floats
    """The weighted sums of the counts, (components, features)."""

    def pooled_log_sizes(self, unit: float) -> Floats:
        """Estimate one size for each feature, from the variances within classes. `unit` is the weight of one row.

        Each variance is raised by its standard error, since few rows cannot show that counts are exactly Poisson's.
        """
        means = ratio(self.sums, self.total_weights)
        squares = (self.weights * (self.counts - means.reshape(-1, 1)) ** 2).sum(axis=1).reshape(means.shape)
        excess = np.maximum(squares - self.sums, 0.0) + unit * means * np.sqrt(2 * self.total_weights / unit)

        # A class with a low mean tells little of the size, and one more row stands for a size of one.
        weights = self.total_weights * (means / (1 + means)) ** 2
        return np.log(weights.sum(axis=0) + unit) - np.log((excess / (1 + means) ** 2).sum(axis=0) + unit)

    def log_likelihood(self, means: Floats, sizes: Floats) -> float:
        totals = np.empty(means.size)
        kernels.log_likelihoods(self.counts, self.weights, means.ravel(), sizes.ravel(), totals)
        return float(totals.sum())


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

    def log_likelihood_of(self, statistics: Statistics) -> float:
        """Give the log-likelihood of the counts that some statistics sum."""
        return self._histogram(statistics).log_likelihood(self._means, self._sizes)

    @property
    def log_sizes(self) -> Floats:
        return np.log(self._sizes)

    def _drawn_to_pool(self, events: Events, n_rows: Floats, log_sizes: Floats) -> Imagined["NegativeBinomial"]:
        """Draw the means towards some events, and the sizes towards `log_sizes` as `n_rows` rows would."""
        # A row tells less of the mean than a Poisson's would, by the ratio of their variances.
        weakened = events.possible_at(self.means).times(1 / (1 + self.means / self._sizes))
        pull = Pull(_INFORMATION_OF_ROW * n_rows * (self.means > 0), np.broadcast_to(log_sizes, self.means.shape))
        return Together(_ImaginedEvents(weakened), Pulled(attrgetter("log_sizes"), pull))

    def weak_prior(self, statistics: Statistics, unit: float) -> Imagined["NegativeBinomial"]:
        histogram = self._histogram(statistics)
        events = weak_events(histogram.total_weights, histogram.sums, unit)
        n_rows = WEAK_ROWS * unit + lacking_rows(histogram.total_weights, unit)
        return self._drawn_to_pool(events, n_rows, histogram.pooled_log_sizes(unit))

    def pooled_prior(self, statistics: Statistics, strength: float) -> Imagined["NegativeBinomial"]:
        histogram = self._histogram(statistics)
        events = pooled_events(histogram.total_weights, histogram.sums, strength)
        return self._drawn_to_pool(events, np.array(strength), histogram.pooled_log_sizes(unit_of_strength(strength)))

    @cached_property
    def _expected_bins(self) -> Floats:
        """The expected histogram of one row of each component, (features, bins, components)."""
        expected = np.zeros((self.n_features, N_BINS, self.n_components))
        for k, feature in np.ndindex(self.means.shape):
            alone = NegativeBinomial([[self.means[k, feature]]], [[self.sizes[k, feature]]])
            counts, masses, are_atoms = alone.outcomes()
            probabilities = np.where(are_atoms, np.exp(log_densities_at(alone, counts[None])), masses)

            padding = [(0, 0), (0, -len(counts) % TILE_STEP)]
            sums = alone.empty_statistics()
            kernels.add_histograms(np.pad(counts[None], padding), np.pad(probabilities, padding), sums["bins"])
            expected[feature, :, k] = sums["bins"][:, 0] / probabilities.sum()
        return expected

    def prior_like(self, reference: Self, counts: Floats) -> Imagined["NegativeBinomial"]:
        n_rows = counts * (self.means > 0).T
        sums = self.empty_statistics()
        sums["bins"][:, : len(counts)] = (reference._expected_bins * n_rows[:, None]).reshape(-1, len(counts))
        return _ImaginedHistogram(sums, reference.log_likelihood_of(sums))

    def _new_means(self, histogram: _Histogram, statistics: Statistics) -> Floats:
        """Give the best means at the present sizes. With imagined events, each is the root of a quadratic."""
        if "prior_events" not in statistics:
            return ratio(histogram.sums, histogram.total_weights, self._means)

        a = statistics["prior_rows"] / self._sizes
        b = histogram.total_weights + statistics["prior_rows"] - statistics["prior_events"] / self._sizes
        c = histogram.sums + statistics["prior_events"]
        root = np.sqrt(b**2 + 4 * a * c)
        return np.where(b >= 0, ratio(2 * c, root + b, self._means), ratio(root - b, 2 * a, self._means))

    def updated(self, statistics: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        histogram = self._histogram(statistics)
        means = self._means
        if "means" not in rules.fixed:
            is_positive = (means > 0) & histogram.sums.any(axis=0)
            means = kept_positive(self._new_means(histogram, statistics), is_positive)

        sizes = self._sizes.copy()
        if "sizes" not in rules.fixed:
            precisions, centres = Pull.among(statistics, means.shape)
            kernels.improve_sizes(
                histogram.counts, histogram.weights, means.ravel(), precisions.ravel(), centres.ravel(), sizes.ravel()
            )
        return self.replace(means=means, sizes=sizes), []

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        histogram = self._histogram(statistics)
        of_means = ratio(histogram.sums - histogram.total_weights * self.means, self.variances)
        of_sizes = np.zeros(self.means.size)
        kernels.size_slopes(histogram.counts, histogram.weights, self._means.ravel(), self._sizes.ravel(), of_sizes)
        of_imagined_events = ratio(statistics.get("prior_events", 0.0), self.means) - statistics.get("prior_rows", 0.0)
        of_pull = Pull.among(statistics, self.means.shape).slopes(self.log_sizes) / self._sizes
        return {"means": of_means + of_imagined_events, "sizes": of_sizes.reshape(self.means.shape) + of_pull}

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


@dataclass(frozen=True)
class _ImaginedEvents(Imagined[NegativeBinomial]):
    """Poisson counts, which inform the means and say nothing of the sizes."""

    events: Events

    def statistics(self, holder: NegativeBinomial) -> Statistics:
        return {"prior_rows": self.events.rows, "prior_events": self.events.events}

    def penalty(self, holder: NegativeBinomial) -> float:
        return self.events.penalty(holder.means)


@dataclass(frozen=True)
class _ImaginedHistogram(Imagined[NegativeBinomial]):
    sums: Statistics
    best_log_likelihood: float

    def statistics(self, holder: NegativeBinomial) -> Statistics:
        return self.sums

    def penalty(self, holder: NegativeBinomial) -> float:
        return holder.log_likelihood_of(self.sums) - self.best_log_likelihood
