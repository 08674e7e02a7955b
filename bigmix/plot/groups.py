"""A number for each group: a map over two dimensions, and otherwise bars or a histogram."""

from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from bigmix.plot.canvas import Axes, colours, literal, patch
from bigmix.plot.coordinates import thinned_scale
from bigmix.plot.maps import MOST_CELLS, map_axes
from bigmix.plot.thinning import thinning_slice


def _draw_frequencies(ax: Axes, values: xr.DataArray, names: Sequence[str]) -> None:
    finite = values.values[np.isfinite(values.values)]
    if names:
        codes = np.unique(values)
        ax.bar([names[code] for code in codes], np.bincount(finite)[codes], color=colours(len(names))[codes])
    else:
        varies = np.ptp(finite) > 1e-12 * np.abs(finite).max()
        ax.hist(finite, 40 if varies else 1, color="0.45")
    ax.set(xlabel=literal(values.name), ylabel="groups")


def _draw_map(ax: Axes, values: xr.DataArray, names: Sequence[str], x: Hashable, y: Hashable) -> None:
    kept = {dim: thinning_slice(values.sizes[dim], MOST_CELLS) for dim in (x, y)}
    first_level = dict.fromkeys(values.dims, 0)
    thin = values.isel(first_level | kept).transpose(y, x)
    x_scale = thinned_scale(thin, x, values.sizes[x], kept[x])
    y_scale = thinned_scale(thin, y, values.sizes[y], kept[y])

    if names:
        palette = colours(len(names))
        ax.pcolormesh(x_scale.values, y_scale.values, palette[thin.values], shading="nearest", rasterized=True)
        entries = [patch(palette[code], names[code]) for code in np.unique(values)]
        ax.legend(handles=entries, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)
    else:
        mesh = ax.pcolormesh(x_scale.values, y_scale.values, thin.values, shading="nearest", rasterized=True)
        ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.03, 1)), label=literal(values.name))
    ax.set_facecolor("0.8")
    x_scale.label(ax.xaxis)
    y_scale.label(ax.yaxis)


def draw_groups(values: xr.DataArray, names: Sequence[str] = (), *, ax: Axes) -> None:
    """Draw a value for each group. With `names`, the values are their positions. A map shows the first level."""
    dims = map_axes(values.reset_coords(drop=True))
    if dims is None:
        _draw_frequencies(ax, values, names)
    else:
        _draw_map(ax, values, names, dims.x, dims.y)
