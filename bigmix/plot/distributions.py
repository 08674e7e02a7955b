"""`components`: ellipses, densities, bars or profiles."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Unpack

import numpy as np
import scipy
import xarray as xr

from bigmix.data.containers import Data
from bigmix.data.observations import LayoutKeywords, Observations
from bigmix.data.observe import observe
from bigmix.em.fit import Fit
from bigmix.emissions import Categorical, Gaussian, GaussianMixture, Poisson
from bigmix.emissions.base.marginal import N_DRAWS
from bigmix.emissions.base.optional import family_of
from bigmix.emissions.regression import at_centre
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Floats
from bigmix.keywords import shows_keywords
from bigmix.models import HMM, Model
from bigmix.models.base import require_model
from bigmix.models.maps import dims_of
from bigmix.plot.canvas import (
    Axes,
    axes_or_new,
    class_legend,
    colours,
    matplotlib,
    named_ticks,
    patch,
    whole_ticks,
    with_units,
)
from bigmix.plot.mean_maps import draw_mean_maps, is_map
from bigmix.plot.thinning import sample_of, stride
from bigmix.schema import Feature, Schema

_DATA_GREY = "0.8"
_MOST_BARS, _MOST_STEPS = 40, 2000
# The Mahalanobis radius that holds 95% of a normal in two dimensions.
_RADIUS = np.sqrt(-2 * np.log(0.05))
_DOWNWARD = ("depth", "pres", "plev")
_VERTICAL = (*_DOWNWARD, "lev", "height", "alt")


def names_of(model: Model, observations: Observations | None) -> Sequence[Feature]:
    """A model that has met no data takes the data's names. Degrees, the one unit that is converted, become radians."""
    features = model.features if observations is None else observations.schema.features
    factors = model.unit_factors(features)
    return [replace(each, units="radians") if each.variable in factors else each for each in features]


def _sample(model: Model, observations: Observations, columns: list[int]) -> Floats:
    """With angles in the range that their family draws them from."""
    values = sample_of(observations.source, columns)
    for i, most in enumerate(family_of(model.emission, column)[0].traits.most_value for column in columns):
        values[:, i] = np.where(np.abs(values[:, i]) > most, (values[:, i] + most) % (2 * most) - most, values[:, i])
    return values


def schema_of(model: Model, observations: Observations | None) -> Schema | None:
    return model.schema if observations is None else observations.schema


def numeric_variables(model: Model, features: Sequence[Feature]) -> list[list[int]]:
    """The positions of each variable's features, without the categorical ones."""
    groups: dict[str | None, list[int]] = {}
    for i, (feature, vocabulary) in enumerate(zip(features, model.emission.vocabularies, strict=True)):
        if vocabulary is None:
            groups.setdefault(feature.variable, []).append(i)
    return list(groups.values())


def is_profile(features: Sequence[Feature], columns: Sequence[int]) -> bool:
    return len(columns) > 2 and all(isinstance(features[i].label, int | float) for i in columns)


def _columns(model: Model, observations: Observations | None, chosen: Any) -> list[int]:
    features, schema = names_of(model, observations), schema_of(model, observations)
    if chosen is None:
        groups = numeric_variables(model, features)
        pair = [i for group in groups for i in group][:2]
        return next((group for group in groups if is_profile(features, group) or is_map(schema, group)), pair or [0])
    columns = []
    for key in [chosen] if isinstance(chosen, str | Integral) else chosen:
        if isinstance(key, Integral):
            found = [int(key)] if 0 <= int(key) < len(features) else []
        else:
            found = [i for i, feature in enumerate(features) if key in (str(feature), feature.variable, feature.label)]
        if not found:
            raise BigmixError(f"The model has no feature {key!r}. Give a position, or one of {listing(features)}.")
        columns += found
    if not columns:
        raise BigmixError("features is empty. Name at least one, or leave it out.")
    if len(columns) > 1 and (text := [features[i] for i in columns if model.emission.vocabularies[i] is not None]):
        raise BigmixError(f"{listing(text)} holds categories, so it is drawn alone. Give it as the only feature.")
    return columns


def _name(feature: Feature) -> str:
    return with_units(feature, feature.units)


def _shares(model: Any, observations: Observations | None) -> Floats:
    """Of the observations, by class. A chain need not be near its stationary distribution, so it is run."""
    if not isinstance(model, HMM):
        return model.weights
    steps = _MOST_STEPS
    if observations is not None and observations.timeline is not None:
        edges = observations.timeline.input_edges
        steps = int(np.clip(edges[-1] // max(len(edges) - 1, 1), 1, steps))
    total, now = np.zeros(model.n_states), model.initial
    for _ in range(steps):
        total, now = total + now, now @ model.transition
    return total / steps


def _directions(model: Model, columns: list[int]) -> Floats:
    return (np.array(columns)[:, None] == np.arange(model.emission.n_features)).astype(np.float64)


def _deviations(model: Model, columns: list[int]) -> Floats:
    """A few features at a time, since their directions are as large as a covariance matrix."""
    parts = np.array_split(columns, len(columns) * model.emission.n_features // 2**22 + 1)
    marginals = (model.emission.marginal(d := _directions(model, list(part)), d) for part in parts)
    return np.sqrt(np.maximum(np.hstack([each.total_covariances(each) for each in marginals]), 0))


def _ellipses(ax: Axes, model: Model, columns: list[int], sample: Floats) -> None:
    ax.scatter(*sample.T, s=10 if len(sample) < 1000 else 3, color="0.6", linewidths=0, rasterized=True)
    x, y = columns
    weights, means, covariances = model.emission.marginal(_directions(model, [x, y, x]), _directions(model, [x, y, y]))
    angles, palette = np.linspace(0, 2 * np.pi, 129), colours(model.n_components)
    for k, m in np.argwhere(weights > 0):
        # From the correlation, which keeps its digits however the two features' scales differ.
        widths = np.sqrt(np.maximum(covariances[k, m, :2], 0))
        shift = np.arccos(np.clip(covariances[k, m, 2] / widths.prod(), -1, 1)) if widths.prod() else 0.0
        outline = means[k, m, :2] + _RADIUS * widths * np.cos(angles[:, None] + [0, shift])
        ax.fill(*outline.T, facecolor=(*palette[k], 0.15), edgecolor=palette[k], linewidth=1.6)
        ax.plot(*means[k, m, :2], "+", color=palette[k], markersize=9, markeredgewidth=2)


def _curves(ax: Axes, model: Model, column: int, shares: Floats, sample: Floats) -> None:
    direction = _directions(model, [column])
    weights, means, variances = model.emission.marginal(direction, direction)
    widths = np.sqrt(np.maximum(variances, np.finfo(np.float64).tiny))
    # Points about every mean, or a narrow component would fall between them.
    x = np.unique(means + widths * np.linspace(-4, 4, 81))
    x = np.union1d(x[:: stride(len(x), 20_000)], np.linspace(x[0], x[-1], 400))
    total, tallest = np.zeros(len(x)), 0.0
    for k, colour in enumerate(colours(model.n_components)):
        with np.errstate(over="ignore"):
            normals = np.exp(-0.5 * ((x - means[k]) / widths[k]) ** 2) / (widths[k] * np.sqrt(2 * np.pi))
        density = shares[k] * weights[k] @ normals
        ax.plot(x, density, color=colour, linewidth=1.8)
        total += density
    ax.plot(x, total, color="0.15", linewidth=0.9, linestyle="--")
    if len(sample):
        n_bins = int(np.clip(len(sample) ** 0.5 * 1.5, 5, 60))
        tallest = ax.hist(sample, n_bins, density=True, color=_DATA_GREY)[0].max()
    # A collapsed component's spike would flatten everything else.
    ax.set_ylim(0, 1.05 * max(tallest, min(total.max(), 3 * tallest) if tallest else total.max()))
    ax.set_ylabel("density")


def _counts(ax: Axes, rates: Floats, shares: Floats, sample: Floats) -> None:
    """Stacked, so that the bars' tops are the whole model's probabilities. Wide ranges are binned."""
    low = int(max(0, (rates - 4 * np.sqrt(rates)).min()))
    high = int(max((rates + 4 * np.sqrt(rates)).max(), sample.max(initial=0))) + 2
    width = stride(high - low, 2 * _MOST_BARS)
    edges = np.arange(low, high + width, width, dtype=np.float64) - 0.5
    below = np.where(edges < 0, 0.0, scipy.special.pdtr(np.maximum(np.floor(edges), 0), rates[:, None]))
    heights = shares[:, None] * np.diff(below)
    for height, top, colour in zip(heights, heights.cumsum(axis=0), colours(len(rates)), strict=True):
        ax.bar(edges[:-1] + width / 2, height, 0.85 * width, bottom=top - height, color=colour)
    if len(sample):
        ax.stairs(np.histogram(sample, edges)[0] / len(sample), edges, color="0.15")
    ax.set_ylabel("probability" if width == 1 else f"probability, in bins of {width:,}")
    ax.set_ylim(bottom=0)
    whole_ticks(ax.xaxis)


def _categories(ax: Axes, emission: Categorical) -> None:
    shown = np.sort(np.argsort(-emission.probabilities.max(axis=0), kind="stable")[:_MOST_BARS])
    k, n = emission.probabilities.shape
    for i, colour in enumerate(colours(k)):
        centres = np.arange(len(shown)) + 0.8 * (i - (k - 1) / 2) / k
        ax.bar(centres, emission.probabilities[i, shown], 0.8 / k, color=colour)
    named_ticks(ax.xaxis, list(emission.categories[shown]))
    ax.set_ylabel("probability" if n == len(shown) else f"probability (likeliest {len(shown)} of {n:,})")


def _one_feature(ax: Axes, model: Model, column: int, observations: Observations | None) -> list[Any]:
    """Gives the legend's further entries."""
    family, own = family_of(model.emission, column)
    family = at_centre(family)
    if isinstance(family, Categorical):
        _categories(ax, family)
        return []
    is_read = observations is not None and model.emission.vocabularies[column] is None
    sample = _sample(model, observations, [column])[:, 0] if observations and is_read else np.empty(0)
    shares, line = _shares(model, observations), matplotlib("lines").Line2D
    if isinstance(family, Poisson):
        _counts(ax, family.rates[:, own], shares, sample)
        return [line([], [], color="0.15", label="data")] * bool(len(sample))
    data = [patch(_DATA_GREY, "data")] * bool(len(sample))
    if isinstance(family, Gaussian | GaussianMixture):
        _curves(ax, model, column, shares, sample)
        return [line([], [], color="0.15", linewidth=0.9, linestyle="--", label="sum"), *data]
    drawn = [model.emission.draw(np.full(N_DRAWS, k), np.random.default_rng(0))[:, column] for k in range(len(shares))]
    # A heavy tail would leave one bar, and a bar must hold as many whole numbers as the next.
    low, high = np.quantile(every := np.concatenate([*drawn, sample]), [0.005, 0.995])
    edges = np.histogram_bin_edges(every, _MOST_BARS, (low, high))
    if (every == np.round(every)).all():
        edges = np.arange(low // 1 - 0.5, high + (width := stride(int(high - low) + 1, _MOST_BARS)), width)
    if len(sample):
        ax.hist(sample, edges, weights=np.full(len(sample), 1 / len(sample) / (edges[1] - edges[0])), color=_DATA_GREY)
    for values, share, colour in zip(drawn, shares, colours(len(drawn)), strict=True):
        ax.stairs(share * np.histogram(values, edges)[0] / N_DRAWS / np.diff(edges), edges, color=colour, linewidth=1.8)
    ax.set_ylabel("density, by simulation")
    return data


def _profiles(ax: Axes, model: Model, columns: list[int], observations: Observations | None) -> None:
    features = names_of(model, observations)
    is_one_variable = len({features[i].variable for i in columns}) == 1
    is_ordered = is_one_variable and is_profile(features, columns)
    if is_ordered:
        columns = sorted(columns, key=lambda i: float(features[i].label or 0))
    columns = columns[:: stride(len(columns), _MOST_STEPS)]
    own, schema = [features[i] for i in columns], schema_of(model, observations)
    dim, attrs = next(iter(dims_of(own[0], schema.layout.feature_dims if schema else ())), "feature"), {}
    if observations is not None:
        array: xr.DataArray = observations.arrays[observations.features[columns[0]].variable]
        attrs = array[dim].attrs if dim in array.coords else {}
    along = np.array([feature.label for feature in own] if is_ordered else range(len(own)))
    is_vertical = is_ordered and (attrs.get("axis") == "Z" or "positive" in attrs or dim.lower().startswith(_VERTICAL))
    means, widths = model.emission.expected_values[:, columns], _deviations(model, columns)
    for mean, width, colour in zip(means, widths, colours(len(means)), strict=True):
        band = ax.fill_betweenx if is_vertical else ax.fill_between
        band(along, mean - width, mean + width, color=colour, alpha=0.15, linewidth=0)
        ax.plot(*((mean, along) if is_vertical else (along, mean)), color=colour, marker=None if is_ordered else "o")
    units = {feature.units for feature in own}
    value = with_units((is_one_variable and own[0].variable) or "value", units.pop() if len(units) == 1 else None)
    place = with_units(dim, attrs.get("units")) if is_one_variable else "feature"
    ax.set(xlabel=value if is_vertical else place, ylabel=place if is_vertical else value)
    is_downward = attrs.get("positive", "down" if dim.lower().startswith(_DOWNWARD) and along[0] >= 0 else "up")
    if is_vertical and str(is_downward).lower() == "down":
        ax.yaxis.set_inverted(True)
    if not is_ordered:
        keys = [feature.index if feature.label is None else feature.label for feature in own]
        named_ticks(ax.xaxis, keys if is_one_variable else own)


def draw_components(model: Model, observations: Observations | None, columns: list[int], ax: Axes) -> None:
    features, schema, more = names_of(model, observations), schema_of(model, observations), []
    if schema is not None and is_map(schema, columns):
        draw_mean_maps(ax, model, schema, columns)
        return
    if len(columns) == 1:
        more = _one_feature(ax, model, columns[0], observations)
        ax.set_xlabel(_name(features[columns[0]]))
    elif len(columns) == 2:
        _ellipses(ax, model, columns, _sample(model, observations, columns) if observations else np.empty((0, 2)))
        ax.set(xlabel=_name(features[columns[0]]), ylabel=_name(features[columns[1]]))
    else:
        _profiles(ax, model, columns, observations)
    if isinstance(ax.xaxis.get_major_formatter(), matplotlib("ticker").ScalarFormatter):  # Long numbers would touch.
        ax.locator_params(axis="x", nbins=np.clip(ax.xaxis.get_tick_space() * 2 // 3, 3, 6))
        ax.ticklabel_format(axis="x", scilimits=(-3, 6))
    class_legend(ax, model.class_dim, model.n_components, more)


@shows_keywords()
def components(
    model: Model | Fit,
    data: Data | None = None,
    *,
    features: str | int | Sequence[str | int] | None = None,
    ax: Axes | None = None,
    **layout: Unpack[LayoutKeywords],
) -> Axes:
    """The distribution of each component or state, in the data's own units.

    Parameters
    ----------
    data : a bounded sample of it is drawn behind the components
    features : names or positions; a variable's name stands for all its features. One gives densities or
        bars, two give ellipses that hold 95%, and more give profiles of the mean with one standard deviation.
        A variable on two feature dimensions gives a map of each mean. By default the first such variable, or the
        first along a numeric coordinate, or else the first two features.
    """
    subject = model.model if isinstance(model, Fit) else model
    require_model(subject)
    observations = None if data is None else observe(data, layout, subject)
    columns = _columns(subject, observations, features)
    ax = axes_or_new(ax)
    draw_components(subject, observations, columns, ax)
    return ax
