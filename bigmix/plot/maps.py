"""`label_map`."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Floats
from bigmix.plot.canvas import Axes, axes_or_new, class_legend, colours, fit_ticks, patch, with_units
from bigmix.plot.thinning import axis_of, class_dim, classes_of, place_text, positions_of, stride

MOST_CELLS, _MOST_POINTS = 600, 20_000
_NAMES = {"X": ("lon", "longitude", "x"), "Y": ("lat", "latitude", "y")}


def axis_named(arrays: Mapping[Any, Any], axis: str) -> Hashable | None:
    """The first of some variables that runs east (X) or north (Y), by its name or its CF attributes."""
    for name, array in arrays.items():
        names = {str(name).lower(), str(array.attrs.get("standard_name"))}
        if str(array.attrs.get("axis")) == axis or not names.isdisjoint(_NAMES[axis]):
            return name
    return None


def map_axes(label: xr.DataArray, x: Hashable | None = None, y: Hashable | None = None) -> tuple[Any, Any] | None:
    """Two dimensions, or two coordinates of points along one; None if there are neither."""
    long = {dim: label[dim] for dim in label.dims if label.sizes[dim] > 1}
    lines = {name: c for name, c in label.coords.items() if c.ndim == 1 and c.size > 1 and c.dtype.kind in "iuf"}
    offered = {**long, **lines}
    x, y = x or axis_named(offered, "X"), y or axis_named(offered, "Y")
    rest = [dim for dim in long if all(name is None or dim not in label[name].dims for name in (x, y))]
    x = x or (rest.pop() if rest else None)
    y = y or (rest.pop() if rest else None)
    return None if x is None or y is None or x == y else (x, y)


def _opacity(confidence: Any) -> Any:
    """Never zero, so that a doubtful cell is not taken for land."""
    return 0.15 + 0.85 * np.clip(confidence, 0, 1) ** 2


def _painted(classes: xr.Dataset) -> tuple[Floats, int]:
    """The RGBA of each observation, and the number of classes."""
    labels = np.nan_to_num(classes["label"].values, nan=-1).astype(np.intp)
    k, opacity = int(labels.max(initial=0)) + 1, np.ones(labels.shape)
    if "posterior" in classes:
        posterior = classes["posterior"].values
        k = posterior.shape[-1]
        opacity = _opacity(np.nan_to_num(np.take_along_axis(posterior, labels[..., None], -1)[..., 0]))
    return np.concatenate([colours(k)[labels], np.where(labels < 0, 0, opacity)[..., None]], axis=-1), k


def label_map(
    scores: xr.Dataset,
    *,
    x: str | None = None,
    y: str | None = None,
    at: Mapping[str, Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Labels in colour, paler where their posterior is lower, and blank where there is none.

    Parameters
    ----------
    scores : from `bm.score`, or a stored result; a large map is thinned before it is computed
    x, y : two dimensions, or two coordinates of scattered points; by default longitude and latitude, or
        else the last two dimensions
    at : a coordinate along each other dimension; by default the first
    """
    classes = classes_of(scores)
    label = classes["label"]
    for name in (x, y):
        if name is not None and name not in label.dims and (name not in label.coords or label[name].ndim != 1):
            raise BigmixError(f"{name!r} is not a dimension of the scores, {listing(label.dims)}, or along one.")
    names = map_axes(label, x, y)
    if names is None or not label.size:
        raise BigmixError(f"A map needs two dimensions, but the scores have {dict(label.sizes)}. Name x and y.")
    dims = list(dict.fromkeys(label[name].dims[0] for name in names[::-1]))
    others = [dim for dim in label.dims if dim not in dims]
    place = dict.fromkeys(others, 0) | positions_of(label, at or {}, others)
    steps = {dim: stride(label.sizes[dim], MOST_CELLS if len(dims) == 2 else _MOST_POINTS) for dim in dims}
    thin = classes.isel({**place, **{dim: slice(None, None, step) for dim, step in steps.items()}})
    thin = thin.drop_vars([name for name in thin.coords if name not in names]).transpose(*dims, ...).compute()
    ax, (rgba, k) = axes_or_new(ax), _painted(thin)
    if len(dims) == 1:
        axes = [(thin[name].values, with_units(name, thin[name].attrs.get("units"))) for name in names]
        ax.scatter(axes[0][0], axes[1][0], s=24 if len(rgba) < 1000 else 4, c=rgba, linewidths=0, rasterized=True)
    else:
        axes = [
            axis_of(thin[name] if name in thin.coords else None, dim, np.arange(0, label.sizes[dim], steps[dim]))
            for name, dim in zip(names, dims[::-1], strict=True)
        ]
        ax.pcolormesh(axes[0][0], axes[1][0], rgba, shading="nearest", rasterized=True)
    for axis, (values, text) in zip((ax.xaxis, ax.yaxis), axes, strict=True):
        axis.set_label_text(text)
        fit_ticks(axis, values)
    notes = [*place_text(label, place), *["thinned"] * (max(steps.values()) > 1)]
    ax.set_title(", ".join(notes), loc="left", fontsize="small")
    key = [patch((0.2, 0.2, 0.2, _opacity(p)), f"{p:.0%} sure") for p in (1, 0.75, 0.5) if "posterior" in thin]
    class_legend(ax, class_dim(scores), k, key)
    return ax
