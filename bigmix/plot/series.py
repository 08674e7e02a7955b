"""`sequence`."""

from collections.abc import Hashable, Mapping
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from bigmix.data.containers import DEFAULT_FEATURE_DIM
from bigmix.data.results.labelling import name_in
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Array
from bigmix.plot import thinning
from bigmix.plot.canvas import (
    Axes,
    axes_or_new,
    class_legend,
    colours,
    fit_ticks,
    literal,
    matplotlib,
    named_ticks,
    with_units,
)

_MOST_STEPS, _MOST_CANDIDATES = 2000, 10_000
_STRIP = 0.24
"""The share of the height that the posteriors take."""


def _rows_of(ids: xr.DataArray, wanted: Any) -> range | Array:
    """A sequence's rows. Scattered ones come from a table that was sorted in memory, so they fit there too."""
    is_own = (ids.data if ids.chunks else ids.values) == wanted
    count, first, from_end = dask.compute(is_own.sum(), is_own.argmax(), is_own[::-1].argmax())
    if not count:
        raise BigmixError(f"There is no sequence {ids.name}={wanted!r}.")
    is_one_run = first + count + from_end == ids.size
    return range(first, first + count) if is_one_run else np.asarray(np.flatnonzero(is_own))


def _observed_place(label: xr.DataArray, along: Hashable, chosen: dict[Hashable, int]) -> dict[Hashable, int]:
    """A sequence that is not land, found among a bounded number of first steps."""
    firsts = label.isel({**chosen, along: 0})
    if not firsts.ndim:
        return chosen
    most = int(_MOST_CANDIDATES ** (1 / max(sum(size > 1 for size in firsts.shape), 1)))
    steps = [thinning.stride(size, most) for size in firsts.shape]
    found = np.argwhere(firsts[tuple(slice(None, None, step) for step in steps)].values >= 0)
    first = found[0] * steps if len(found) else [0] * firsts.ndim
    return chosen | {dim: int(i) for dim, i in zip(firsts.dims, first, strict=True)}


def _series(scores: xr.Dataset, label: xr.DataArray, values: Any) -> tuple[xr.Variable, str]:
    """What to draw as a line, on the dimensions of the labels."""
    if values is None:
        if "log_density" in scores.data_vars:
            return scores["log_density"].variable, "log-density (nats)"
        return label.where(label >= 0).variable, thinning.class_dim(scores)
    if isinstance(values, xr.DataArray):
        variable = values.variable.to_base_variable()
        variable = xr.Variable([name_in(scores.dims, dim) for dim in variable.dims], variable.data)
        variable = variable.squeeze([dim for dim, n in variable.sizes.items() if n == 1 and dim not in label.dims])
        name = with_units(values.name or "value", values.attrs.get("units"))
    else:
        array = values if isinstance(values, da.Array) else np.asarray(values)
        array = array[..., 0] if array.shape == (*label.shape, 1) else array
        dims = [*label.dims, *(f"{DEFAULT_FEATURE_DIM}_{i}" for i in range(array.ndim))][: array.ndim]
        variable, name = xr.Variable(dims, array), literal(getattr(values, "name", None) or "value")
        name = "value" if isinstance(values, da.Array) else name
    if dict(variable.sizes) != dict(label.sizes):
        raise BigmixError(
            f"values must be one feature on the scores' dimensions, {dict(label.sizes)}, not on "
            f"{dict(variable.sizes)}. Select one variable, and one feature of it."
        )
    return variable, name


def _edges(times: Array) -> Array:
    """Halfway between steps."""
    if len(times) == 1:
        return times + np.array([-0.5, 0.5])
    middles = (times[1:] + times[:-1]) / 2
    return np.concatenate([[2 * times[0] - middles[0]], middles, [2 * times[-1] - middles[-1]]])


def _draw_line(ax: Axes, times: Array, values: Array, room: float) -> None:
    """With this share of the height left free below it."""
    names = None
    if values.dtype.kind not in "biuf":
        text = [thinning.coordinate_text(value) if value == value and value is not None else "" for value in values]
        names = sorted(set(text) - {""})
        codes = {name: i for i, name in enumerate(names)}
        values = np.array([codes.get(each, np.nan) for each in text])
    values = np.where(np.isfinite(values), values, np.nan)
    style = {"linewidth": 0 if names else 0.9, "markersize": 3 if len(times) <= 300 else 1}
    ax.plot(times, values, color="0.1", marker=".", **style)
    low, high = ax.get_ylim()
    if names:
        named_ticks(ax.yaxis, names)
    else:
        ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
    ax.set_ylim(low - (high - low) * (room + 0.04) / (1 - room), high)


def _draw_posteriors(ax: Axes, edges: Array, posterior: xr.DataArray) -> None:
    strip, shares = ax.inset_axes((0, 0, 1, _STRIP)), np.nan_to_num(posterior.values)
    closed = np.vstack([shares, shares[-1:]]).T
    strip.stackplot(edges, closed, colors=colours(len(closed)), step="post", linewidth=0)
    strip.sharex(ax)
    strip.set(ylim=(0, 1), yticks=(0, 1))
    strip.set_ylabel("filtered" if posterior.attrs["source"] == "filtered" else "posterior", fontsize="small")
    strip.xaxis.set_visible(False)
    strip.tick_params(labelsize="small")


def sequence(
    scores: xr.Dataset, values: Any = None, *, at: Mapping[str, Any] | None = None, ax: Axes | None = None
) -> Axes:
    """One sequence, shaded by its labels, above its stacked posteriors.

    Parameters
    ----------
    scores : from `bm.score`, or a stored result; a long sequence is thinned before it is computed
    values : one feature of the scored data, such as `data["rt"]`; by default the log-density
    at : the sequence, as a coordinate along each other dimension or as a long table's id; by default the
        first that has observations
    """
    classes, layout, at = thinning.classes_of(scores), thinning.layout_of(scores), dict(at or {})
    label = classes["label"]
    time, ids = (
        name_in({*scores.coords, *scores.dims}, name) for name in (layout.get("time") or "time", layout.get("sequence"))
    )
    if not label.size or (time not in label.dims and label.ndim != 1):
        raise BigmixError(f"The scores have no steps along {time!r}; their dimensions are {listing(label.dims)}.")
    along = time if time in label.dims else label.dims[0]
    line, name = _series(scores, label, values)
    rows: range | Array = range(label.sizes[along])
    notes = []
    if ids in label.coords and label[ids].dims == (along,):
        wanted = at.pop(layout["sequence"]) if layout["sequence"] in at else label[ids][0].values[()]
        rows = _rows_of(label[ids], wanted)
        notes.append(literal(f"{layout['sequence']} = {thinning.coordinate_text(wanted)}"))
    place = _observed_place(label, along, thinning.positions_of(label, at, [d for d in label.dims if d != along]))
    step = thinning.stride(len(rows), _MOST_STEPS)
    notes += [*thinning.place_text(label, place), *[f"one step in {step:,}"] * (step > 1)]
    kept = slice(rows.start, rows.stop, step) if isinstance(rows, range) else rows[::step]
    has_times = time in label.coords and label[time].dims == (along,)
    thin = classes.drop_vars([key for key in classes.coords if key != time or not has_times]).assign(line=line)
    thin = thin.isel({**place, along: kept}).compute()
    if has_times and time != along and thin[time].dtype.kind in "iufM":  # A table's rows come in any order.
        thin = thin.isel({along: np.argsort(thin[time].values, kind="stable")})
    times, across = thinning.axis_of(thin[time] if has_times else None, "step", np.arange(0, len(rows), step))

    ax, labels = axes_or_new(ax), np.nan_to_num(thin["label"].values, nan=-1).astype(np.intp)
    k = thin["posterior"].shape[-1] if "posterior" in thin else int(labels.max(initial=0)) + 1
    numbers = matplotlib("dates").date2num(times) if times.dtype.kind == "M" else times.astype(np.float64)
    edges, room = _edges(numbers), _STRIP if "posterior" in thin else 0.0
    _draw_line(ax, times, thin["line"].values, room)
    starts = np.flatnonzero(np.diff(labels, prepend=-2))
    spans = np.column_stack([edges[starts], np.diff(edges[[*starts, len(labels)]])])
    for state in np.unique(labels[labels >= 0]):
        style = {"facecolor": colours(k)[state], "alpha": 0.3, "linewidth": 0, "zorder": 0}
        shading = matplotlib("collections").PolyCollection(
            [[(x, 0), (x, 1), (x + width, 1), (x + width, 0)] for x, width in spans[labels[starts] == state]],
            transform=ax.get_xaxis_transform(),
            **style,
        )
        ax.add_collection(shading, autolim=False)
    ax.set(xlim=(edges[0], edges[-1]), xlabel=across)
    ax.set_ylabel(name, y=(1 + room) / 2)
    if "posterior" in thin:
        _draw_posteriors(ax, edges, thin["posterior"])
    fit_ticks(ax.xaxis, times)
    ax.set_title(", ".join(notes), loc="left", fontsize="small")
    class_legend(ax, thinning.class_dim(scores), k)
    return ax
