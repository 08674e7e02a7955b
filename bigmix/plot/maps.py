"""`label_map`, and the choice of a map's two axes."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Floats
from bigmix.plot.canvas import Axes, axes_or_new, class_legend, colours, patch, set_notes, with_units
from bigmix.plot.coordinates import Scale, place_text, positions_of, scale_of
from bigmix.plot.scores import class_dim, classes_of, count_classes, integer_labels
from bigmix.plot.thinning import stride

MOST_CELLS = 600
_MOST_POINTS = 20_000
_NAMES = {"X": ("lon", "longitude", "x"), "Y": ("lat", "latitude", "y")}


class MapAxes(NamedTuple):
    """The names of two dimensions, or of two coordinates of points along one."""

    x: Hashable
    y: Hashable


def axis_named(arrays: Mapping[Hashable, xr.DataArray], axis: str) -> Hashable | None:
    """Find the first of some variables that runs east (X) or north (Y), by its name or its CF attributes."""
    for name, array in arrays.items():
        names = {str(name).lower(), str(array.attrs.get("standard_name"))}
        if str(array.attrs.get("axis")) == axis or not names.isdisjoint(_NAMES[axis]):
            return name
    return None


def map_axes(array: xr.DataArray, x: Hashable | None = None, y: Hashable | None = None) -> MapAxes | None:
    """Choose the axes that are not given: longitude and latitude, or the last dimensions. None means no map."""
    long_dims = [dim for dim in array.dims if array.sizes[dim] > 1]
    candidates = {dim: array[dim] for dim in long_dims}
    for name, coordinate in array.coords.items():
        if coordinate.ndim == 1 and coordinate.size > 1 and coordinate.dtype.kind in "iuf":
            candidates[name] = coordinate
    x = x or axis_named(candidates, "X")
    y = y or axis_named(candidates, "Y")

    used_dims = {dim for name in (x, y) if name is not None for dim in array[name].dims}
    unused_dims = [dim for dim in long_dims if dim not in used_dims]
    if x is None and unused_dims:
        x = unused_dims.pop()
    if y is None and unused_dims:
        y = unused_dims.pop()
    if x is None or y is None or x == y:
        return None
    return MapAxes(x, y)


def _checked_axes(label: xr.DataArray, x: str | None, y: str | None) -> MapAxes:
    usable = {*label.dims, *(name for name, coordinate in label.coords.items() if coordinate.ndim == 1)}
    unusable = [name for name in (x, y) if name is not None and name not in usable]
    if unusable:
        raise BigmixError(f"{unusable[0]!r} is not a dimension of the scores, {listing(label.dims)}, or along one.")
    names = map_axes(label, x, y)
    if names is None or not label.size:
        raise BigmixError(f"A map needs two dimensions, but the scores have {dict(label.sizes)}. Name x and y.")
    return names


def _opacity(confidence: Floats | float) -> Floats:
    """Fade with doubt, but never wholly, so that a doubtful cell is not taken for land."""
    return 0.15 + 0.85 * np.clip(confidence, 0, 1) ** 2


def _rgba_of(classes: xr.Dataset) -> Floats:
    """Give the red, green, blue and opacity of each observation."""
    labels = integer_labels(classes)
    opacity = np.ones(labels.shape)
    if "posterior" in classes:
        confidence = np.take_along_axis(classes["posterior"].values, labels[..., None], axis=-1)[..., 0]
        opacity = _opacity(np.nan_to_num(confidence))
    opacity[labels < 0] = 0
    return np.concatenate([colours(count_classes(classes))[labels], opacity[..., None]], axis=-1)


def _draw_points(ax: Axes, thin: xr.Dataset, names: MapAxes) -> None:
    x = thin[names.x]
    y = thin[names.y]
    rgba = _rgba_of(thin)
    ax.scatter(x.values, y.values, s=24 if len(rgba) < 1000 else 4, c=rgba, linewidths=0, rasterized=True)
    Scale(x.values, with_units(names.x, x.attrs.get("units"))).label(ax.xaxis)
    Scale(y.values, with_units(names.y, y.attrs.get("units"))).label(ax.yaxis)


def _draw_cells(ax: Axes, thin: xr.Dataset, names: MapAxes, steps: Mapping[Hashable, int]) -> None:
    def scale_along(name: Hashable) -> Scale:
        (dim,) = thin[name].dims
        coordinate = thin[name] if name in thin.coords else None
        return scale_of(coordinate, dim, steps[dim] * np.arange(thin.sizes[dim]))

    x_scale = scale_along(names.x)
    y_scale = scale_along(names.y)
    ax.pcolormesh(x_scale.values, y_scale.values, _rgba_of(thin), shading="nearest", rasterized=True)
    x_scale.label(ax.xaxis)
    y_scale.label(ax.yaxis)


def label_map(
    scores: xr.Dataset,
    *,
    x: str | None = None,
    y: str | None = None,
    at: Mapping[str, object] | None = None,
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
    names = _checked_axes(label, x, y)
    (x_dim,) = label[names.x].dims
    (y_dim,) = label[names.y].dims
    is_scattered = x_dim == y_dim
    map_dims = [x_dim] if is_scattered else [y_dim, x_dim]

    other_dims = [dim for dim in label.dims if dim not in map_dims]
    place = dict.fromkeys(other_dims, 0) | positions_of(label, at or {}, other_dims)
    most = _MOST_POINTS if is_scattered else MOST_CELLS
    steps = {dim: stride(label.sizes[dim], most) for dim in map_dims}
    kept = {dim: slice(None, None, step) for dim, step in steps.items()}
    thin = classes.isel({**place, **kept})
    thin = thin.drop_vars([name for name in thin.coords if name not in names]).transpose(*map_dims, ...).compute()

    ax = axes_or_new(ax)
    if is_scattered:
        _draw_points(ax, thin, names)
    else:
        _draw_cells(ax, thin, names, steps)

    notes = place_text(label, place)
    if max(steps.values()) > 1:
        notes.append("thinned")
    set_notes(ax, notes)

    opacity_key = []
    if "posterior" in thin:
        opacity_key = [patch((0.2, 0.2, 0.2, float(_opacity(p))), f"{p:.0%} sure") for p in (1, 0.75, 0.5)]
    class_legend(ax, class_dim(scores), count_classes(thin), opacity_key)
    return ax
