"""Plots of a fit's own figures, which need no data."""

import math
from collections.abc import Sequence
from itertools import cycle

import numpy as np
import xarray as xr

from bigmix.em.fit import Fit
from bigmix.errors import BigmixError
from bigmix.fitting.selection import Selection
from bigmix.kernels.memory import Floats
from bigmix.models import HMM
from bigmix.plot.canvas import Axes, axes_or_new, colours, whole_ticks

_CRITERIA = {
    "bic": "BIC (lower is better)",
    "aic": "AIC (lower is better)",
    "held_out": "held-out log-likelihood (higher is better)",
}
_MOST_WRITTEN_STATES = 10
_LINE_STYLES = ("o-", "s--", "^-.", "d:")
_GREYS = ("0", "0.25", "0.4", "0.55", "0.7")


def convergence(fit: Fit | Sequence[float], ax: Axes | None = None) -> Axes:
    """The log-likelihood after each iteration on the whole data, from a `Fit` or a list of values."""
    if not isinstance(fit, Fit | list | tuple | np.ndarray | xr.DataArray):
        raise BigmixError(f"convergence takes a Fit, not a {type(fit).__name__}.")
    history = np.asarray(fit.history["log_likelihood"] if isinstance(fit, Fit) else fit)
    ax = axes_or_new(ax)
    ax.plot(history, color="0.2", marker="o" if len(history) <= 60 else None, markersize=4)
    ax.set(xlabel="iteration on the whole data", ylabel="log-likelihood (nats)")
    # A start that has already converged gains only rounding, which must not fill the picture.
    low, high = ax.get_ylim()
    least_height = max(0.1, 1e-6 * abs(high))
    margin = max(0, least_height - (high - low)) / 2
    ax.set_ylim(low - margin, high + margin)
    ax.ticklabel_format(axis="y", useOffset=False, style="plain")
    whole_ticks(ax.xaxis)
    return ax


def selection(selection: Selection, ax: Axes | None = None) -> Axes:
    """The criterion by size, with a line for each covariance type. Crosses mark collapsed fits, and a ring the best."""
    if not isinstance(selection, Selection):
        raise BigmixError(f"selection takes what bm.select returns, not a {type(selection).__name__}.")
    table = selection.table.isel(n_components=np.argsort(selection["n_components"].values))
    values = table[selection.criterion].values
    sizes = np.broadcast_to(table["n_components"].values[:, None], values.shape)

    ax = axes_or_new(ax)
    # The lines are grey, since colours stand for components.
    styles = zip(table["covariance_type"].values, cycle(_LINE_STYLES), cycle(_GREYS))
    for column, (name, style, grey) in enumerate(styles):
        ax.plot(sizes[:, column], values[:, column], style, color=grey, markersize=5, label=str(name))

    is_collapsed = table["collapsed"].values
    if is_collapsed.any():
        # Such a fit may have no criterion, so the crosses lie along the top.
        heights = np.full(is_collapsed.sum(), 0.97)
        along_top = ax.get_xaxis_transform()
        ax.plot(sizes[is_collapsed], heights, "x", color="crimson", transform=along_top, label="collapsed")
    is_best = np.array([[model is selection.best.model for model in row] for row in table["model"].values])
    ax.plot(sizes[is_best], values[is_best], "o", color="crimson", fillstyle="none", markersize=14, label="best")

    ax.set(xlabel=f"number of {selection.best.model.class_dim}s", ylabel=_CRITERIA[selection.criterion])
    whole_ticks(ax.xaxis)
    ax.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize="small", labelspacing=1)
    return ax


def _probability_text(probability: float, n_states: int) -> str:
    if probability == 0:
        return "0"
    if probability < 0.005:
        return f"{probability:.0e}"
    digits = 3 if n_states <= 5 else 2
    return f"{probability:.{digits}f}"


def _write_probabilities(ax: Axes, transition: Floats) -> None:
    n_states = len(transition)
    for (row, column), probability in np.ndenumerate(transition):
        text = _probability_text(probability, n_states)
        colour = "white" if probability > 0.55 else "black"
        ax.text(column, row, text, ha="center", va="center", color=colour, fontsize=min(10, 55 / n_states))


def transitions(model: HMM | Fit, ax: Axes | None = None) -> Axes:
    """An HMM's transition matrix, bordered by the colours of its states."""
    hmm = model.model if isinstance(model, Fit) else model
    if not isinstance(hmm, HMM):
        raise BigmixError(f"Only an HMM has transitions, not a {type(hmm).__name__}.")
    n_states = hmm.n_states

    ax = axes_or_new(ax)
    image = ax.imshow(hmm.transition, cmap="Greys", vmin=0, vmax=1, interpolation="nearest")
    ax.figure.colorbar(image, cax=ax.inset_axes((1.04, 0, 0.04, 1)), label="probability")
    if n_states <= _MOST_WRITTEN_STATES:
        _write_probabilities(ax, hmm.transition)
    ticks = range(0, n_states, math.ceil(n_states / _MOST_WRITTEN_STATES))
    ax.set(xticks=ticks, yticks=ticks)

    border = 0.04 * n_states
    end = n_states - 0.5
    ax.bar(range(n_states), border, 1, bottom=end, color=colours(n_states))
    ax.barh(range(n_states), border, 1, left=-0.5 - border, color=colours(n_states))
    ax.set(xlim=(-0.5 - border, end), ylim=(end + border, -0.5), xlabel="to state", ylabel="from state")
    return ax
