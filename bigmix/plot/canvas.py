"""What all plots share: the axes, the colours, and users' text."""

import colorsys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from bigmix.errors import import_extra
from bigmix.kernels.memory import Floats

Axes = Any
"""A matplotlib Axes, which cannot be named without importing matplotlib."""

_FIRST_COLOURS = "1f77b4 ff7f0e 2ca02c d62728 9467bd 8c564b e377c2 17becf bcbd22 1b3a4b"
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_LEGEND_ROWS, _LEGEND_ENTRIES = 12, 24


def matplotlib(module: str) -> ModuleType:
    return import_extra(f"matplotlib.{module}", "plot", "Plotting")


def axes_or_new(ax: Axes | None) -> Axes:
    return matplotlib("pyplot").subplots(layout="constrained")[1] if ax is None else ax


def colours(n_components: int) -> Floats:
    """The red, green and blue of each component, (n_components, 3). Its number alone decides its colour."""
    first = [[byte / 255 for byte in bytes.fromhex(code)] for code in _FIRST_COLOURS.split()]
    # Steps of the golden ratio never repeat a hue, and keep neighbours far apart.
    more = [
        list(colorsys.hls_to_rgb(k * _GOLDEN_RATIO % 1, (0.3, 0.62, 0.45)[k % 3], 0.8))
        for k in range(len(first), n_components)
    ]
    return np.array([*first, *more][:n_components])


def literal(text: Any, most: int = 60) -> str:
    """One line that matplotlib draws as it is: a pair of dollar signs would start a formula."""
    line = " ".join(str(text).split())
    return (line if len(line) <= most else f"{line[: most - 1]}…").replace("$", r"\$")


def with_units(name: Any, units: Any = None) -> str:
    return literal(name, 40) + (f" ({literal(units, 24)})" if units else "")


def whole_ticks(axis: Any) -> None:
    axis.set_major_locator(matplotlib("ticker").MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def named_ticks(axis: Any, names: Sequence[Any]) -> None:
    """Name positions 0, 1, ..., or as many of them as fit."""
    positions = range(0, len(names), -(-len(names) // 20))
    labels = [literal(names[i], 20) for i in positions]
    is_crowded = axis.axis_name == "x" and len(labels) * max(map(len, labels)) > 45
    axis.set_ticks(positions, labels, **({"rotation": 45, "ha": "right"} if is_crowded else {}))


def fit_ticks(axis: Any, values: Any) -> None:
    """Dates without repeated parts, and no fractions between whole numbers."""
    if values.dtype.kind == "M":
        dates = matplotlib("dates")
        locator = dates.AutoDateLocator(minticks=3, maxticks=8)
        axis.set_major_locator(locator)
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif values.dtype.kind in "iu":
        whole_ticks(axis)


def patch(colour: Any, label: str) -> Any:
    return matplotlib("patches").Patch(facecolor=colour, label=label)


def class_legend(ax: Axes, noun: str, n_components: int, more: Sequence[Any] = ()) -> None:
    """Beside the axes, where it hides no data."""
    handles = [patch(colour, f"{noun} {k}") for k, colour in enumerate(colours(n_components)[:_LEGEND_ENTRIES])]
    if n_components > _LEGEND_ENTRIES:
        handles[-1] = patch("none", f"and {n_components - _LEGEND_ENTRIES + 1} more")
    columns = -(-len(handles) // _LEGEND_ROWS)
    ax.legend(
        handles=[*handles, *more],
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        borderaxespad=0,
        frameon=False,
        fontsize="small" if columns == 1 else "x-small",
        handlelength=1,
        columnspacing=1,
        ncols=columns,
    )
