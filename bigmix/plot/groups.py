"""A number for each group: a map over two dimensions, and otherwise a line or a histogram."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bigmix.plot.canvas import Axes, colours, fit_ticks, literal, patch
from bigmix.plot.maps import MOST_CELLS, map_axes
from bigmix.plot.thinning import axis_of, stride


def draw_groups(values: xr.DataArray, names: Sequence[str] = (), *, ax: Axes) -> None:
    """With `names`, the values are their positions. Along a third dimension, the first level is drawn."""
    palette, present = colours(max(len(names), 1)), np.unique(values) if names else ()
    if (dims := map_axes(values.reset_coords(drop=True))) is None:
        flat = values.values[np.isfinite(values.values)]
        if names:
            ax.bar([names[i] for i in present], np.bincount(flat)[present], color=palette[present])
        else:
            ax.hist(flat, 40 if np.ptp(flat) > 1e-12 * np.abs(flat).max() else 1, color="0.45")
        ax.set(xlabel=literal(values.name), ylabel="groups")
        return
    steps = {dim: slice(None, None, stride(values.sizes[dim], MOST_CELLS)) for dim in dims}
    thin = values.isel(dict.fromkeys(values.dims, 0) | steps).transpose(*dims[::-1])
    axes = [
        axis_of(thin[dim] if dim in thin.coords else None, dim, np.arange(values.sizes[dim])[steps[dim]])
        for dim in dims
    ]
    mesh = ax.pcolormesh(
        axes[0][0], axes[1][0], palette[thin.values] if names else thin.values, shading="nearest", rasterized=True
    )
    if names:
        ax.legend(
            handles=[patch(palette[i], names[i]) for i in present],
            loc="upper left",
            bbox_to_anchor=(1.01, 1),
            frameon=False,
        )
    else:
        ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.03, 1)), label=literal(values.name))
    ax.set_facecolor("0.8")
    for axis, (ticks, text) in zip((ax.xaxis, ax.yaxis), axes, strict=True):
        axis.set_label_text(text)
        fit_ticks(axis, ticks)
