"""`sequence`, which draws one sequence over its labels."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from bigmix.data.containers import DEFAULT_FEATURE_DIM
from bigmix.data.results.labelling import name_in
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.plot.canvas import (
    Axes,
    axes_or_new,
    class_legend,
    colours,
    literal,
    matplotlib,
    named_ticks,
    set_notes,
    with_units,
)
from bigmix.plot.coordinates import Scale, coordinate_text, place_text, positions_of, scale_of
from bigmix.plot.extremes import thinned_steps
from bigmix.plot.gaps import with_blank_gaps
from bigmix.plot.scores import class_dim, classes_of, count_classes, integer_labels, layout_of
from bigmix.plot.thinning import stride

_MOST_STEPS = 2000
_MOST_CANDIDATES = 10_000
_STRIP = 0.24
"""The share of the height that the posteriors take."""


class _Series(NamedTuple):
    """What is drawn as a line, on the dimensions of the labels."""

    variable: xr.Variable
    title: str


class _Sequence(NamedTuple):
    """Where one sequence lies in the scores."""

    rows: range | Array
    """Its positions along the dimension of steps."""
    place: dict[Hashable, int]
    """Its position along each other dimension."""
    notes: list[str]


def _default_series(scores: xr.Dataset, label: xr.DataArray) -> _Series:
    if "log_density" in scores.data_vars:
        return _Series(scores["log_density"].variable, "log-density (nats)")
    return _Series(label.where(label >= 0).variable, class_dim(scores))


def _labelled_series(values: xr.DataArray, scores: xr.Dataset, label: xr.DataArray) -> _Series:
    """Name the dimensions as the scores do, and drop a feature dimension of length one."""
    dims = [name_in(scores.dims, dim) for dim in values.dims]
    variable = xr.Variable(dims, values.variable.to_base_variable().data)
    single_dims = [dim for dim, size in variable.sizes.items() if size == 1 and dim not in label.dims]
    return _Series(variable.squeeze(single_dims), with_units(values.name or "value", values.attrs.get("units")))


def _bare_series(values: ArrayLike, label: xr.DataArray) -> _Series:
    """Give an array's axes the dimensions of the labels, in order."""
    if isinstance(values, da.Array):
        array = values
        title = "value"  # A Dask array's name is a hash.
    else:
        array = np.asarray(values)
        title = literal(getattr(values, "name", None) or "value")
    if array.shape == (*label.shape, 1):
        array = array[..., 0]

    surplus_dims = [f"{DEFAULT_FEATURE_DIM}_{i}" for i in range(array.ndim - label.ndim)]
    return _Series(xr.Variable([*label.dims[: array.ndim], *surplus_dims], array), title)


def _series_of(values: ArrayLike | None, scores: xr.Dataset, label: xr.DataArray) -> _Series:
    if values is None:
        return _default_series(scores, label)
    if isinstance(values, xr.DataArray):
        series = _labelled_series(values, scores, label)
    else:
        series = _bare_series(values, label)
    if dict(series.variable.sizes) != dict(label.sizes):
        raise BigmixError(
            f"values must be one feature on the scores' dimensions, {dict(label.sizes)}, not on "
            f"{dict(series.variable.sizes)}. Select one variable, and one feature of it."
        )
    return series


def _lies_along(label: xr.DataArray, name: Hashable, dim: Hashable) -> bool:
    return name in label.coords and label[name].dims == (dim,)


def _rows_of(ids: xr.DataArray, wanted: object) -> range | Array:
    """Find a sequence's rows: as a range if they are consecutive, and otherwise as an array of positions."""
    values = ids.data if ids.chunks else ids.values
    is_wanted = values == wanted
    count, n_before, n_after = dask.compute(is_wanted.sum(), is_wanted.argmax(), is_wanted[::-1].argmax())
    if not count:
        raise BigmixError(f"There is no sequence {ids.name}={wanted!r}.")
    if n_before + count + n_after == ids.size:
        return range(n_before, n_before + count)
    return np.asarray(np.flatnonzero(is_wanted))


def _observed_place(label: xr.DataArray, along: Hashable, chosen: dict[Hashable, int]) -> dict[Hashable, int]:
    """Choose the remaining positions so that the sequence's first step is observed. Only a sample is searched."""
    first_steps = label.isel({**chosen, along: 0})
    if not first_steps.ndim:
        return chosen

    n_long_dims = sum(size > 1 for size in first_steps.shape)
    most_per_dim = int(_MOST_CANDIDATES ** (1 / max(n_long_dims, 1)))
    steps = [stride(size, most_per_dim) for size in first_steps.shape]
    candidates = first_steps[tuple(slice(None, None, step) for step in steps)]
    observed = np.argwhere(candidates.values >= 0)
    positions = observed[0] * steps if len(observed) else [0] * first_steps.ndim
    return chosen | {dim: int(i) for dim, i in zip(first_steps.dims, positions, strict=True)}


def _find_sequence(scores: xr.Dataset, label: xr.DataArray, along: Hashable, at: Mapping[str, object]) -> _Sequence:
    coordinates = dict(at)
    rows: range | Array = range(label.sizes[along])
    notes = []

    id_keyword = layout_of(scores).get("sequence", "")
    id_name = name_in({*scores.coords, *scores.dims}, id_keyword)
    if _lies_along(label, id_name, along):
        ids = label[id_name]
        wanted = coordinates.pop(id_keyword) if id_keyword in coordinates else ids[0].values[()]
        rows = _rows_of(ids, wanted)
        notes.append(literal(f"{id_keyword} = {coordinate_text(wanted)}"))

    other_dims = [dim for dim in label.dims if dim != along]
    place = _observed_place(label, along, positions_of(label, coordinates, other_dims))
    return _Sequence(rows, place, [*notes, *place_text(label, place)])


def _steps_in_order(classes: xr.Dataset, along: Hashable, time: Hashable | None, located: _Sequence) -> xr.Dataset:
    """Select the sequence lazily, along the dimension `step` and in the order of its `time`, if it has one."""
    # A slice spares Dask an array of positions.
    rows = slice(located.rows.start, located.rows.stop) if isinstance(located.rows, range) else located.rows
    chosen = classes.isel({**located.place, along: rows}).transpose(along, ...)
    arrays = dict(chosen.data_vars) if time is None else {**chosen.data_vars, "time": chosen[time]}
    steps = xr.Dataset()
    for name, array in arrays.items():
        steps[name] = xr.Variable(("step", *array.dims[1:]), array.data if array.chunks else array.values, array.attrs)

    if time is not None and steps["time"].dtype.kind in "iufM":  # A table's rows come in any order.
        times = steps["time"].data
        if (times[1:] < times[:-1]).any():
            return steps.isel(step=np.argsort(np.asarray(times), kind="stable"))
    return steps


def _horizontal_scale(thin: xr.Dataset, time: Hashable) -> Scale:
    coordinate = thin["time"].rename(time) if "time" in thin else None
    return scale_of(coordinate, "step", thin["position"].values)


def _edges(times: Array) -> Floats:
    """Put an edge halfway between steps, in the numbers of the horizontal axis."""
    x = matplotlib("dates").date2num(times) if times.dtype.kind == "M" else times.astype(np.float64)
    if len(x) == 1:
        return x + np.array([-0.5, 0.5])
    middles = (x[1:] + x[:-1]) / 2
    return np.concatenate([[2 * x[0] - middles[0]], middles, [2 * x[-1] - middles[-1]]])


def _category_name(value: object) -> str:
    is_missing = value is None or value != value
    return "" if is_missing else coordinate_text(value)


def _draw_line(ax: Axes, times: Array, values: Array, room: float) -> None:
    """Draw numbers as a line or categories as dots, and leave the share `room` of the height free below."""
    categories = []
    if values.dtype.kind in "biuf":
        heights = np.where(np.isfinite(values), values, np.nan)
    else:
        names = [_category_name(value) for value in values]
        categories = sorted(set(names) - {""})
        codes = {name: code for code, name in enumerate(categories)}
        heights = np.array([codes.get(name, np.nan) for name in names], np.float64)

    linewidth = 0 if categories else 0.9
    markersize = 3 if len(times) <= 300 else 1
    ax.plot(times, heights, color="0.1", marker=".", linewidth=linewidth, markersize=markersize)

    low, high = ax.get_ylim()
    if categories:
        named_ticks(ax.yaxis, categories)
    else:
        ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
    ax.set_ylim(low - (high - low) * (room + 0.04) / (1 - room), high)


def _shade_labels(ax: Axes, edges: Floats, labels: Integers, n_classes: int) -> None:
    """Shade each run of one label over the whole height."""
    starts = np.flatnonzero(np.diff(labels, prepend=-2))
    lefts = edges[starts]
    rights = np.append(lefts[1:], edges[-1])
    palette = colours(n_classes)
    for k in np.unique(labels[labels >= 0]):
        is_of_class = labels[starts] == k
        spans = zip(lefts[is_of_class], rights[is_of_class], strict=True)
        rectangles = [[(left, 0), (left, 1), (right, 1), (right, 0)] for left, right in spans]
        shading = matplotlib("collections").PolyCollection(
            rectangles, transform=ax.get_xaxis_transform(), facecolor=palette[k], alpha=0.3, linewidth=0, zorder=0
        )
        ax.add_collection(shading, autolim=False)


def _draw_posteriors(ax: Axes, edges: Floats, posterior: xr.DataArray) -> None:
    probabilities = np.nan_to_num(posterior.values)
    # There is one more edge than steps, so the last step is repeated.
    layers = np.vstack([probabilities, probabilities[-1:]]).T

    strip = ax.inset_axes((0, 0, 1, _STRIP))
    strip.stackplot(edges, layers, colors=colours(len(layers)), step="post", linewidth=0)
    strip.sharex(ax)
    strip.set(ylim=(0, 1), yticks=(0, 1))
    strip.set_ylabel("filtered" if posterior.attrs["source"] == "filtered" else "posterior", fontsize="small")
    strip.xaxis.set_visible(False)
    strip.tick_params(labelsize="small")


def _draw_sequence(ax: Axes, thin: xr.Dataset, times: Scale, title: str) -> None:
    edges = _edges(times.values)
    room = _STRIP if "posterior" in thin else 0.0
    _draw_line(ax, times.values, thin["line"].values, room)
    _shade_labels(ax, edges, integer_labels(thin), count_classes(thin))
    ax.set_xlim(edges[0], edges[-1])
    ax.set_ylabel(title, y=(1 + room) / 2)
    if "posterior" in thin:
        _draw_posteriors(ax, edges, thin["posterior"])
    times.label(ax.xaxis)


def sequence(
    scores: xr.Dataset,
    values: ArrayLike | None = None,
    *,
    at: Mapping[str, object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One sequence, shaded by its labels, above its stacked posteriors.

    Parameters
    ----------
    scores : from `bm.score`, or a stored result; a long sequence is thinned chunk by chunk, and keeps its extremes
    values : one feature of the scored data, such as `data["rt"]`; by default the log-density
    at : the sequence, as a coordinate along each other dimension or as a long table's id; by default the
        first that has observations
    """
    classes = classes_of(scores)
    label = classes["label"]
    time = name_in({*scores.coords, *scores.dims}, layout_of(scores).get("time") or "time")
    if not label.size or (time not in label.dims and label.ndim != 1):
        raise BigmixError(f"The scores have no steps along {time!r}; their dimensions are {listing(label.dims)}.")
    along = time if time in label.dims else label.dims[0]
    has_times = _lies_along(label, time, along)

    series = _series_of(values, scores, label)
    located = _find_sequence(scores, label, along, at or {})
    steps = _steps_in_order(classes.assign(line=series.variable), along, time if has_times else None, located)
    step = stride(len(located.rows), _MOST_STEPS)
    notes = located.notes if step == 1 else [*located.notes, f"the first and the extremes of every {step:,} steps"]

    thin = thinned_steps(steps, step)
    times = _horizontal_scale(thin, time)
    if has_times and np.array_equal(times.values, thin["time"].values):
        is_on_grid = class_dim(scores) == "state" and layout_of(scores).get("step") != "row"
        thin = with_blank_gaps(thin, step, is_on_grid)
        times = times._replace(values=thin["time"].values)

    ax = axes_or_new(ax)
    _draw_sequence(ax, thin, times, series.title)
    set_notes(ax, notes)
    class_legend(ax, class_dim(scores), count_classes(thin))
    return ax
