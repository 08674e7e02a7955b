"""`components`, which draws densities, ellipses, profiles or maps as suits the features."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from bigmix.data.containers import Data
from bigmix.data.observations import LayoutKeywords, Observations
from bigmix.data.observe import observe
from bigmix.em.fit import Fit
from bigmix.emissions.noise import HALF_SIDE, n_clusters_of
from bigmix.kernels.memory import Floats
from bigmix.keywords import shows_keywords
from bigmix.models import Model
from bigmix.models.scorable import require_model
from bigmix.plot.canvas import Axes, axes_or_new, class_legend, colours, matplotlib, with_units
from bigmix.plot.densities import draw_one_feature
from bigmix.plot.features import chosen_columns, is_map, names_of, schema_of
from bigmix.plot.marginals import bounds_of, directions_of, is_recorded, sample_in_range, values_at_scores
from bigmix.plot.mean_maps import draw_mean_maps
from bigmix.plot.profiles import draw_profiles
from bigmix.schema import Feature

# The Mahalanobis radius that holds 95% of a normal in two dimensions.
_RADIUS = np.sqrt(-2 * np.log(0.05))


def _title(feature: Feature) -> str:
    return with_units(feature, feature.units)


def _ellipse(centre: Floats, variances: Floats, covariance: float) -> Floats:
    """Trace the outline, (points, 2), from the correlation, which keeps its digits however the scales differ."""
    deviations = np.sqrt(np.maximum(variances, 0))
    phase = 0.0
    if deviations.prod():
        correlation = np.clip(covariance / deviations.prod(), -1, 1)
        phase = np.arccos(correlation)
    angles = np.linspace(0, 2 * np.pi, 129)
    return centre + _RADIUS * deviations * np.cos(angles[:, None] + [0, phase])


def _within_bounds(model: Model, k: int, columns: list[int], ellipse: Floats, centre: Floats) -> Floats:
    """Bend an ellipse along each amount or count, by taking that feature's own quantiles for the normal's."""
    outline = ellipse.copy()
    for axis, column in enumerate(columns):
        least, _ = bounds_of(model, column)
        offsets = ellipse[:, axis] - centre[axis]
        if np.isfinite(least) and offsets.any():
            outline[:, axis] = values_at_scores(model, k, column, _RADIUS * offsets / np.abs(offsets).max())
    return outline


def _draw_ellipses(ax: Axes, model: Model, columns: list[int], sample: Floats) -> None:
    """Draw an ellipse for each Gaussian of each class, and the box of any noise, over the sample."""
    ax.scatter(
        sample[:, 0], sample[:, 1], s=10 if len(sample) < 1000 else 3, color="0.6", linewidths=0, rasterized=True
    )

    # The three pairs of directions give the variance of x, that of y, and their covariance.
    x, y = columns
    weights, means, moments = model.emission.marginal(directions_of(model, [x, y, x]), directions_of(model, [x, y, y]))
    palette = colours(model.n_components)
    for k, m in np.argwhere((weights > 0) & is_recorded(model, columns).all(axis=1, keepdims=True)):
        centre = means[k, m, :2]
        if k == n_clusters_of(model.emission):
            corners = centre + HALF_SIDE * np.sqrt(moments[k, m, :2]) * [[-1, -1], [-1, 1], [1, 1], [1, -1]]
            ax.fill(*corners.T, fill=False, edgecolor=palette[k], linewidth=1.6, linestyle="--")
            continue
        ellipse = _ellipse(centre, variances=moments[k, m, :2], covariance=moments[k, m, 2])
        outline = _within_bounds(model, k, columns, ellipse, centre)
        ax.fill(*outline.T, facecolor=(*palette[k], 0.15), edgecolor=palette[k], linewidth=1.6)
        ax.plot(*centre, "+", color=palette[k], markersize=9, markeredgewidth=2)


def _space_out_numbers(ax: Axes) -> None:
    """Use few ticks along a horizontal axis of numbers, since long ones would touch."""
    if isinstance(ax.xaxis.get_major_formatter(), matplotlib("ticker").ScalarFormatter):
        ax.locator_params(axis="x", nbins=np.clip(ax.xaxis.get_tick_space() * 2 // 3, 3, 6))
        ax.ticklabel_format(axis="x", scilimits=(-3, 6))


def draw_components(model: Model, observations: Observations | None, columns: list[int], ax: Axes) -> None:
    """Draw the classes in some columns of data that has already been observed."""
    schema = schema_of(model, observations)
    if schema is not None and is_map(schema, columns):
        draw_mean_maps(ax, model, schema, columns)
        return

    features = names_of(model, observations)
    legend_entries = []
    if len(columns) == 1:
        legend_entries = draw_one_feature(ax, model, columns[0], observations)
        ax.set_xlabel(_title(features[columns[0]]))
    elif len(columns) == 2:
        _draw_ellipses(ax, model, columns, sample_in_range(model, observations, columns))
        ax.set(xlabel=_title(features[columns[0]]), ylabel=_title(features[columns[1]]))
    else:
        draw_profiles(ax, model, columns, observations)
    _space_out_numbers(ax)
    class_legend(ax, model.class_dim, model.n_components, legend_entries)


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
        bars, two give outlines that hold 95%, and more give profiles of the mean with one standard deviation.
        A variable on two feature dimensions gives a map of each mean. By default the first such variable, or the
        first along a numeric coordinate, or else the first two features.
    """
    subject = model.model if isinstance(model, Fit) else model
    require_model(subject)
    observations = None if data is None else observe(data, layout, subject)
    columns = chosen_columns(subject, observations, features)
    ax = axes_or_new(ax)
    draw_components(subject, observations, columns, ax)
    return ax
