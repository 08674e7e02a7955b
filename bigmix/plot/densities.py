"""One feature by class: as densities, as counts or as categories."""

import numpy as np
import scipy

from bigmix.data.observations import Observations
from bigmix.emissions import Categorical, Gaussian, GaussianMixture, Poisson
from bigmix.emissions.base.marginal import N_DRAWS
from bigmix.emissions.base.optional import family_of
from bigmix.emissions.noise import HALF_SIDE, has_noise, n_clusters_of
from bigmix.emissions.regression import at_centre
from bigmix.kernels.memory import Array, Floats
from bigmix.models import HMM, Mixture, Model
from bigmix.plot.canvas import Artist, Axes, colours, line, named_ticks, patch, whole_ticks
from bigmix.plot.marginals import directions_of, is_recorded, sample_in_range
from bigmix.plot.thinning import stride, thinning_slice

_DATA_GREY = "0.8"
_LINE_GREY = "0.15"
_MOST_BARS = 40
_MOST_STEPS = 2000
_MOST_POINTS = 20_000


def _class_shares(model: Model, observations: Observations | None) -> Floats:
    """Give each class's share of the observations. For an HMM, average the state probabilities over a sequence."""
    if isinstance(model, Mixture):
        return model.weights
    assert isinstance(model, HMM)

    n_steps = _MOST_STEPS
    if observations is not None and observations.timeline is not None:
        edges = observations.timeline.input_edges
        mean_length = edges[-1] // max(len(edges) - 1, 1)
        n_steps = int(np.clip(mean_length, 1, _MOST_STEPS))

    visits = np.zeros(model.n_states)
    state = model.initial
    for _ in range(n_steps):
        visits = visits + state
        state = state @ model.transition
    return visits / n_steps


def _draw_normal_densities(ax: Axes, model: Model, column: int, shares: Floats, sample: Floats) -> None:
    direction = directions_of(model, [column])
    weights, means, variances = model.emission.marginal(direction, direction)
    deviations = np.sqrt(np.maximum(variances, np.finfo(np.float64).tiny))

    # There are points about every mean, or a narrow component would fall between them.
    n_clusters = n_clusters_of(model.emission)
    reaches = np.where(np.arange(model.n_components) < n_clusters, 4, 1.01 * HALF_SIDE)[:, None, None]
    near_means = np.unique(means + deviations * reaches * np.linspace(-1, 1, 81))
    even = np.linspace(near_means[0], near_means[-1], 400)
    x = np.union1d(near_means[thinning_slice(len(near_means), _MOST_POINTS)], even)

    total = np.zeros(len(x))
    for k, colour in enumerate(colours(model.n_components)):
        with np.errstate(over="ignore"):
            parts = np.exp(-0.5 * ((x - means[k]) / deviations[k]) ** 2) / (deviations[k] * np.sqrt(2 * np.pi))
        if k == n_clusters:
            half_sides = HALF_SIDE * deviations[k]
            parts = (np.abs(x - means[k]) <= half_sides) / (2 * half_sides)
        density = shares[k] * weights[k] @ parts
        ax.plot(x, density, color=colour, linewidth=1.8)
        total += density
    ax.plot(x, total, color=_LINE_GREY, linewidth=0.9, linestyle="--")

    top = total.max()
    if len(sample):
        n_bins = int(np.clip(len(sample) ** 0.5 * 1.5, 5, 60))
        heights, _, _ = ax.hist(sample, n_bins, density=True, color=_DATA_GREY)
        tallest_bar = np.max(heights)
        # A collapsed component's spike would flatten everything else.
        top = np.clip(top, tallest_bar, 3 * tallest_bar)
    ax.set_ylim(0, 1.05 * top)
    ax.set_ylabel("density")


def _draw_counts(ax: Axes, rates: Floats, shares: Floats, sample: Floats) -> None:
    """Stack the classes, so that the bars' tops are the whole model's probabilities. Wide ranges are binned."""
    reach = 4 * np.sqrt(rates)
    low = int(max(0, (rates - reach).min()))
    high = int(max((rates + reach).max(), sample.max(initial=0))) + 2
    width = stride(high - low, 2 * _MOST_BARS)
    edges = np.arange(low, high + width, width, dtype=np.float64) - 0.5
    centres = edges[:-1] + width / 2

    cumulative = scipy.special.pdtr(np.maximum(np.floor(edges), 0), rates[:, None])
    cumulative[:, edges < 0] = 0.0
    heights = shares[:, None] * np.diff(cumulative)
    for height, top, colour in zip(heights, heights.cumsum(axis=0), colours(len(rates)), strict=True):
        ax.bar(centres, height, 0.85 * width, bottom=top - height, color=colour)

    if len(sample):
        counts, _ = np.histogram(sample, edges)
        ax.stairs(counts / len(sample), edges, color=_LINE_GREY)
    ax.set_ylabel("probability" if width == 1 else f"probability, in bins of {width:,}")
    ax.set_ylim(bottom=0)
    whole_ticks(ax.xaxis)


def _draw_categories(ax: Axes, family: Categorical, has_values: Array) -> None:
    """Draw a bar for each class, side by side, at each of the likeliest categories."""
    n_classes, n_categories = family.probabilities.shape
    by_likelihood = np.argsort(-family.probabilities.max(axis=0), kind="stable")
    shown = np.sort(by_likelihood[:_MOST_BARS])
    for k, colour in enumerate(colours(n_classes)):
        offset = 0.8 * (k - (n_classes - 1) / 2) / n_classes
        heights = family.probabilities[k, shown] * has_values[k]
        ax.bar(np.arange(len(shown)) + offset, heights, 0.8 / n_classes, color=colour)

    named_ticks(ax.xaxis, list(family.categories[shown]))
    if len(shown) == n_categories:
        ax.set_ylabel("probability")
    else:
        ax.set_ylabel(f"probability (likeliest {len(shown)} of {n_categories:,})")


def _bin_edges(values: Floats) -> Floats:
    # With the whole of a heavy tail, one bar would hold nearly everything.
    low, high = np.quantile(values, [0.005, 0.995])
    if (values != np.round(values)).any():
        return np.histogram_bin_edges(values, _MOST_BARS, (low, high))
    # Each bar must hold as many whole numbers as the next.
    width = stride(int(high - low) + 1, _MOST_BARS)
    return np.arange(np.floor(low) - 0.5, high + width, width)


def _draw_simulated_densities(ax: Axes, model: Model, column: int, shares: Floats, sample: Floats) -> None:
    """Draw histograms of draws, which any family can give."""
    draws = [model.emission.draw(np.full(N_DRAWS, k), np.random.default_rng(0))[:, column] for k in range(len(shares))]
    edges = _bin_edges(np.concatenate([*draws, sample]))
    if len(sample):
        # `density=True` would ignore the values beyond the edges.
        density_of_one = 1 / len(sample) / (edges[1] - edges[0])
        ax.hist(sample, list(edges), weights=np.full(len(sample), density_of_one), color=_DATA_GREY)
    for values, share, colour in zip(draws, shares, colours(len(draws)), strict=True):
        counts, _ = np.histogram(values, edges)
        ax.stairs(share * counts / N_DRAWS / np.diff(edges), edges, color=colour, linewidth=1.8)
    ax.set_ylabel("density, by simulation")


def draw_one_feature(ax: Axes, model: Model, column: int, observations: Observations | None) -> list[Artist]:
    """Draw one feature as suits its family. Give the legend's entries beyond the classes."""
    part, column_in_part = family_of(model.emission, column)
    family = at_centre(part)
    has_values = is_recorded(model, [column])[:, 0]
    if isinstance(family, Categorical):
        _draw_categories(ax, family, has_values)
        return []

    is_numeric = model.emission.vocabularies[column] is None
    sample = sample_in_range(model, observations, [column])[:, 0] if is_numeric else np.empty(0)
    shares = _class_shares(model, observations)
    if shares[has_values].any() and not has_values.all():  # The sample is of the other classes alone.
        shares = shares * has_values / shares[has_values].sum()

    entries = []
    data_entry = patch(_DATA_GREY, "data")
    if isinstance(family, Poisson) and not has_noise(model.emission):
        _draw_counts(ax, family.rates[:, column_in_part], shares, sample)
        data_entry = line("data", color=_LINE_GREY)
    elif isinstance(family, Gaussian | GaussianMixture):
        _draw_normal_densities(ax, model, column, shares, sample)
        entries.append(line("sum", color=_LINE_GREY, linewidth=0.9, linestyle="--"))
    else:
        _draw_simulated_densities(ax, model, column, shares, sample)
    if len(sample):
        entries.append(data_entry)
    return entries
