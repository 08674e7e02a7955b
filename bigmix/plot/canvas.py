"""What all plots share: the axes, the colours, and users' text."""

import colorsys
import math
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from bigmix.errors import import_extra
from bigmix.kernels.memory import Array, Floats

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.typing import ColorType
else:
    # Matplotlib is optional and slow to import, so only type checkers see its classes.
    Artist = Axes = Axis = ColorType = Any

_FIRST_COLOURS = ("1f77b4", "ff7f0e", "2ca02c", "d62728", "9467bd", "8c564b", "e377c2", "17becf", "bcbd22", "1b3a4b")
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_LIGHTNESSES = (0.3, 0.62, 0.45)
_LEGEND_ROWS = 12
_LEGEND_ENTRIES = 24
_MOST_NAMED_TICKS = 20
_MOST_UNTILTED_CHARACTERS = 45
"""The room along the horizontal axis for names that are not tilted."""


def matplotlib(module: str) -> ModuleType:
    """Import a module of matplotlib, or say how to install it."""
    return import_extra(f"matplotlib.{module}", "plot", "Plotting")


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    _, new_axes = matplotlib("pyplot").subplots(layout="constrained")
    return new_axes


def _colour(component: int) -> Sequence[float]:
    if component < len(_FIRST_COLOURS):
        return [byte / 255 for byte in bytes.fromhex(_FIRST_COLOURS[component])]
    # Steps of the golden ratio never repeat a hue, and keep neighbours far apart.
    hue = component * _GOLDEN_RATIO % 1
    lightness = _LIGHTNESSES[component % len(_LIGHTNESSES)]
    return colorsys.hls_to_rgb(hue, lightness, 0.8)


def colours(n_components: int) -> Floats:
    """The red, green and blue of each component, (n_components, 3). Its number alone decides its colour."""
    return np.array([_colour(component) for component in range(n_components)])


def literal(text: object, most: int = 60) -> str:
    """Make one short line that matplotlib draws as it is. A pair of dollar signs would start a formula."""
    one_line = " ".join(str(text).split())
    if len(one_line) > most:
        one_line = f"{one_line[: most - 1]}…"
    return one_line.replace("$", r"\$")


def with_units(name: object, units: object = None) -> str:
    """Make the label of an axis."""
    if units:
        return f"{literal(name, 40)} ({literal(units, 24)})"
    return literal(name, 40)


def set_notes(ax: Axes, notes: Sequence[str]) -> None:
    """Say above the axes which part of the data they show."""
    ax.set_title(", ".join(notes), loc="left", fontsize="small")


def whole_ticks(axis: Axis) -> None:
    """Put ticks only at whole numbers."""
    axis.set_major_locator(matplotlib("ticker").MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def named_ticks(axis: Axis, names: Sequence[object]) -> None:
    """Name positions 0, 1, ..., or as many of them as fit."""
    positions = range(0, len(names), math.ceil(len(names) / _MOST_NAMED_TICKS))
    labels = [literal(names[i], 20) for i in positions]
    is_horizontal = axis is axis.axes.xaxis
    if is_horizontal and len(labels) * max(map(len, labels)) > _MOST_UNTILTED_CHARACTERS:
        axis.set_ticks(positions, labels, rotation=45, ha="right")
    else:
        axis.set_ticks(positions, labels)


def fit_ticks(axis: Axis, values: Array) -> None:
    """Write dates without repeated parts, and put no fractions between whole numbers."""
    if values.dtype.kind == "M":
        dates = matplotlib("dates")
        locator = dates.AutoDateLocator(minticks=3, maxticks=8)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif values.dtype.kind in "iu":
        whole_ticks(axis)


def patch(colour: ColorType | Floats, label: str) -> Artist:
    """Make a legend's entry for an area."""
    return matplotlib("patches").Patch(facecolor=colour, label=label)


def line(label: str, **style: object) -> Artist:
    """Make a legend's entry for a line."""
    return matplotlib("lines").Line2D([], [], label=label, **style)


def class_legend(ax: Axes, noun: str, n_components: int, more: Sequence[Artist] = ()) -> None:
    """Put a legend of the classes, and of `more`, beside the axes, where it hides no data."""
    handles = [patch(colour, f"{noun} {k}") for k, colour in enumerate(colours(n_components)[:_LEGEND_ENTRIES])]
    if n_components > _LEGEND_ENTRIES:
        handles[-1] = patch("none", f"and {n_components - _LEGEND_ENTRIES + 1} more")
    n_columns = math.ceil(len(handles) / _LEGEND_ROWS)
    ax.legend(
        handles=[*handles, *more],
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        borderaxespad=0,
        frameon=False,
        fontsize="small" if n_columns == 1 else "x-small",
        handlelength=1,
        columnspacing=1,
        ncols=n_columns,
    )
