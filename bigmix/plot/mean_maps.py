"""A variable on two feature dimensions: the mean of each class as a map."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr

from bigmix.models import Model
from bigmix.models.maps import FEATURE, dims_of, grid_of, on_grid
from bigmix.plot.canvas import Axes, fit_ticks, with_units
from bigmix.plot.maps import map_axes
from bigmix.plot.thinning import axis_of, stride
from bigmix.schema import Schema

_MOST_MAPS, _MOST_CELLS = 16, 400


def is_map(schema: Schema | None, columns: Sequence[int]) -> bool:
    """Whether the features are all of one variable on several dimensions."""
    if schema is None or len(columns) < 3:
        return False
    first = schema.features[columns[0]]
    own = [i for i, feature in enumerate(schema.features) if feature.variable == first.variable]
    return (
        own == list(columns)
        and sum(
            schema.grid[dim]["size"] > 1 for dim in dims_of(first, schema.layout.feature_dims) if dim in schema.grid
        )
        > 1
    )


def draw_mean_maps(ax: Axes, model: Model, schema: Schema, columns: list[int]) -> None:
    """Panels inside `ax`, on one scale of colours. Along a third dimension, the first level is drawn."""
    own, count = [schema.features[i] for i in columns], min(model.n_components, _MOST_MAPS)
    sizes, coords, places = grid_of(schema, own)
    means = xr.Variable(["class", FEATURE], model.emission.expected_values[:count, columns])
    maps = xr.DataArray(on_grid(means, FEATURE, places, sizes), coords)
    x, y = map_axes(maps[0]) or list(sizes)[::-1][:2]
    steps = {dim: slice(None, None, stride(sizes[dim], _MOST_CELLS)) for dim in (x, y)}
    maps = maps.isel(dict.fromkeys(sizes, 0) | steps).transpose("class", y, x)
    low, high = float(maps.min()), float(maps.max())
    # Anomalies have both signs, and zero should be white.
    scale = (
        {"cmap": "RdBu_r", "vmin": -max(-low, high), "vmax": max(-low, high)}
        if low < 0 < high
        else {"vmin": low, "vmax": high}
    )
    axes = [axis_of(maps[dim] if dim in coords else None, dim, np.arange(sizes[dim])[steps[dim]]) for dim in (x, y)]
    across = math.ceil(math.sqrt(count))
    down = math.ceil(count / across)
    ax.set_axis_off()
    for k, values in enumerate(maps.values):
        row, column = divmod(k, across)
        panel = ax.inset_axes(
            (0.9 * column / across, 1 - (row + 1) / down, 0.84 / across, 0.84 / down), facecolor="0.8"
        )
        mesh = panel.pcolormesh(axes[0][0], axes[1][0], values, shading="nearest", rasterized=True, **scale)
        panel.set_title(f"{model.class_dim} {k}", loc="left", fontsize="small", pad=2)
        for axis, (ticks, text), is_outer in zip(
            (panel.xaxis, panel.yaxis), axes, (k + across >= count, not column), strict=True
        ):
            axis.set_label_text(text) if is_outer else axis.set_visible(False)
            fit_ticks(axis, ticks)
    label = with_units(own[0].variable or "mean", own[0].units)
    ax.figure.colorbar(mesh, cax=ax.inset_axes((0.92, 0.1, 0.025, 0.8)), label=label)
