"""A bounded part of the residuals, and the two plots that check a model by them."""

import math

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from bigmix.api.score import score_observations
from bigmix.data.observations import Observations
from bigmix.data.results.labelling import name_in
from bigmix.data.results.table import to_table, with_stacked_features
from bigmix.emissions.projected import preprocessing_of
from bigmix.kernels.memory import Floats
from bigmix.models import Model
from bigmix.plot.canvas import Axes, colours, literal, whole_ticks
from bigmix.plot.thinning import layout_of, stride
from bigmix.posterior.outputs import Request

_MOST_ROWS, _MOST_SEQUENCES, _MOST_FEATURES, _N_WINDOWS, _N_LAGS = 20_000, 40, 6, 20, 20


def _part(residuals: xr.DataArray, time: object, is_chain: bool) -> xr.DataArray:
    """Some steps of some sequences; or, of independent rows, windows from all over."""
    dims = [dim for dim in residuals.dims if dim != "feature"]
    along = time if time in dims else max(dims, key=residuals.sizes.__getitem__)
    others = [dim for dim in dims if dim != along]
    steps = {
        dim: slice(None, None, stride(residuals.sizes[dim], math.ceil(_MOST_SEQUENCES ** (1 / len(others)))))
        for dim in others
    }
    residuals, length = residuals.isel(steps), residuals.sizes[along]
    room = _MOST_ROWS // math.prod(residuals.sizes[dim] for dim in others)
    if is_chain or length <= room:
        return residuals.isel({along: slice(room)})
    starts = np.linspace(0, length - room // _N_WINDOWS, _N_WINDOWS).astype(int)
    return residuals.isel({along: (starts[:, None] + np.arange(room // _N_WINDOWS)).ravel()})


def some_residuals(model: Model, scores: xr.Dataset | None, observations: Observations | None) -> pd.DataFrame | None:
    """A column for each of the first few numbers. An HMM's rows are in time order, with the sequence as the index."""
    numbers = [i for i, vocabulary in enumerate(model.emission.vocabularies) if vocabulary is None][:_MOST_FEATURES]
    if scores is not None and "residual" not in scores:
        scored = layout_of(scores).get("features")
        scores = with_stacked_features(scores, "residual", scored if isinstance(scored, list) else model.features)
    if scores is None or "residual" not in scores:
        if observations is None or not preprocessing_of(model.representative.emission).keeps_features_apart:
            return None
        scores = score_observations(model, observations, Request.named("residual"), "scaled")
    if not numbers or not scores["residual"].size or scores["residual"].ndim < 2:
        return None
    time, ids = (name_in({*scores.variables, *scores.dims}, layout_of(scores).get(key)) for key in ("time", "sequence"))
    part = _part(scores["residual"].isel(feature=numbers), time, model.kind == "hmm")
    table = to_table(
        part.reset_coords([name for name in part.coords if name not in (time, ids, *part.xindexes)], drop=True)
    )
    values = table.iloc[:, -len(numbers) :].set_axis(
        [str(model.features[i] if observations is None else observations.features[i]) for i in numbers], axis=1
    )
    keys = table.iloc[:, : -len(numbers)].assign(
        **{f"level {i}": table.index.get_level_values(i) for i in range(table.index.nlevels)}
    )
    dims = [dim for dim in part.dims if dim != "feature"]
    sequence = [f"level {i}" for i, dim in enumerate(dims) if dim != time and len(dims) > 1] + [ids] * (ids in keys)
    codes = keys.groupby(sequence, sort=False).ngroup().to_numpy() if sequence else np.zeros(len(table), int)
    order = np.lexsort([keys[time].to_numpy().argsort(kind="stable").argsort(), codes] if time in keys else [codes])
    return values.set_axis(codes).iloc[order]


def draw_quantiles(residuals: pd.DataFrame, ax: Axes) -> None:
    for (name, column), colour in zip(residuals.items(), colours(residuals.shape[1]), strict=True):
        found = np.sort(column.dropna().to_numpy())
        expected = scipy.special.ndtri((np.arange(len(found)) + 0.5) / len(found))
        ax.plot(expected, found, ".", color=colour, markersize=3, label=literal(name), rasterized=True)
    ax.axline((0, 0), slope=1, color="0.4", linewidth=0.9, linestyle="--")
    ax.set(xlabel="normal quantile", ylabel="residual")
    ax.legend(frameon=False, fontsize="small")


def autocorrelations(column: pd.Series) -> Floats:
    """From lag 1 on, of the pairs within a sequence."""
    x, owners = (column - column.mean()).to_numpy(), column.index.to_numpy()
    products = (np.where(owners[lag:] == owners[:-lag], x[lag:] * x[:-lag], np.nan) for lag in range(1, _N_LAGS + 1))
    return np.array([pd.Series(each).mean() for each in products]) / (column.var(ddof=0) or np.nan)


def draw_autocorrelations(residuals: pd.DataFrame, ax: Axes) -> None:
    for (name, column), colour in zip(residuals.items(), colours(residuals.shape[1]), strict=True):
        ax.plot(range(1, _N_LAGS + 1), autocorrelations(column), "o-", color=colour, markersize=3, label=literal(name))
    band = 1.96 / math.sqrt(max(residuals.count().max(), 1))
    ax.axhspan(-band, band, color="0.9")
    ax.set(xlabel="lag, in observations", ylabel="autocorrelation of the residuals")
    whole_ticks(ax.xaxis)
    ax.legend(frameon=False, fontsize="small")
