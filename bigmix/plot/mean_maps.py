"""A variable on two feature dimensions: the mean of each class as a map."""

import math
from typing import NamedTuple

import xarray as xr

from bigmix.models import Model
from bigmix.models.maps import FEATURE, grid_of, on_grid
from bigmix.plot.canvas import Axes, with_units
from bigmix.plot.coordinates import thinned_scale
from bigmix.plot.maps import map_axes
from bigmix.plot.thinning import thinning_slice
from bigmix.schema import Schema

_MOST_MAPS = 16
_MOST_CELLS = 400


class _ColourRange(NamedTuple):
    cmap: str | None
    low: float
    high: float


def _colour_range(maps: xr.DataArray) -> _ColourRange:
    low = float(maps.min())
    high = float(maps.max())
    if low < 0 < high:  # Anomalies have both signs, and zero should be white.
        bound = max(-low, high)
        return _ColourRange("RdBu_r", -bound, bound)
    return _ColourRange(None, low, high)


def _panels(ax: Axes, n_panels: int) -> list[Axes]:
    """Fill the axes with a grid of panels, of which only the outer ones show their scales."""
    n_columns = math.ceil(math.sqrt(n_panels))
    n_rows = math.ceil(n_panels / n_columns)
    ax.set_axis_off()
    panels = []
    for k in range(n_panels):
        row, column = divmod(k, n_columns)
        left = 0.9 * column / n_columns
        bottom = 1 - (row + 1) / n_rows
        panel = ax.inset_axes((left, bottom, 0.84 / n_columns, 0.84 / n_rows), facecolor="0.8")
        panel.xaxis.set_visible(k + n_columns >= n_panels)
        panel.yaxis.set_visible(column == 0)
        panels.append(panel)
    return panels


def draw_mean_maps(ax: Axes, model: Model, schema: Schema, columns: list[int]) -> None:
    """Draw panels inside `ax`, on one scale of colours. Along a third dimension, the first level is drawn."""
    features = [schema.features[i] for i in columns]
    sizes, coords, places = grid_of(schema, features)
    means = xr.Variable(["class", FEATURE], model.emission.expected_values[:_MOST_MAPS, columns])
    maps = xr.DataArray(on_grid(means, FEATURE, places, sizes), coords)

    x, y = map_axes(maps[0]) or (maps.dims[-1], maps.dims[-2])
    kept = {dim: thinning_slice(maps.sizes[dim], _MOST_CELLS) for dim in (x, y)}
    first_level = dict.fromkeys(sizes, 0)
    thin = maps.isel(first_level | kept).transpose("class", y, x)
    x_scale = thinned_scale(thin, x, maps.sizes[x], kept[x])
    y_scale = thinned_scale(thin, y, maps.sizes[y], kept[y])

    colour_range = _colour_range(thin)
    for k, panel in enumerate(_panels(ax, len(thin))):
        mesh = panel.pcolormesh(
            x_scale.values,
            y_scale.values,
            thin.values[k],
            cmap=colour_range.cmap,
            vmin=colour_range.low,
            vmax=colour_range.high,
            shading="nearest",
            rasterized=True,
        )
        panel.set_title(f"{model.class_dim} {k}", loc="left", fontsize="small", pad=2)
        x_scale.label(panel.xaxis)
        y_scale.label(panel.yaxis)

    title = with_units(features[0].variable or "mean", features[0].units)
    ax.figure.colorbar(mesh, cax=ax.inset_axes((0.92, 0.1, 0.025, 0.8)), label=title)
