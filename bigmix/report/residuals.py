"""A bounded part of the residuals, and the two plots that check a model by them."""

import math
from collections.abc import Hashable

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from bigmix.api.score import score_observations
from bigmix.data.observations import Observations
from bigmix.data.results.labelling import name_in
from bigmix.data.results.table import to_table, with_stacked_features
from bigmix.emissions.projected import preprocessing_of
from bigmix.kernels.memory import Floats, Integers
from bigmix.models import Model
from bigmix.plot.canvas import Axes, colours, literal, whole_ticks
from bigmix.plot.scores import layout_of
from bigmix.plot.thinning import thinning_slice
from bigmix.posterior.outputs import Request

_MOST_ROWS = 20_000
_MOST_SEQUENCES = 40
_MOST_FEATURES = 6
_N_WINDOWS = 20
_N_LAGS = 20


def _scores_with_residuals(
    model: Model, scores: xr.Dataset | None, observations: Observations | None
) -> xr.Dataset | None:
    """Find the residuals in the scores, or else plan them lazily from the data."""
    if scores is not None and "residual" not in scores:  # A table has a column for each feature.
        stored_features = layout_of(scores).get("features")
        features = stored_features if isinstance(stored_features, list) else model.features
        scores = with_stacked_features(scores, "residual", features)
    if scores is not None and "residual" in scores:
        return scores
    if observations is None or not preprocessing_of(model.representative.emission).keeps_features_apart:
        return None
    return score_observations(model, observations, Request.named("residual"), "scaled")


def _bounded_part(residuals: xr.DataArray, time: Hashable, is_chain: bool) -> xr.DataArray:
    """Take the first steps of some sequences; or, of independent rows, windows from all over."""
    dims = [dim for dim in residuals.dims if dim != "feature"]
    along = time if time in dims else max(dims, key=lambda dim: residuals.sizes[dim])
    other_dims = [dim for dim in dims if dim != along]
    if other_dims:
        most_per_dim = math.ceil(_MOST_SEQUENCES ** (1 / len(other_dims)))
        residuals = residuals.isel({dim: thinning_slice(residuals.sizes[dim], most_per_dim) for dim in other_dims})

    length = residuals.sizes[along]
    most_steps = _MOST_ROWS // math.prod(residuals.sizes[dim] for dim in other_dims)
    if is_chain or length <= most_steps:
        return residuals.isel({along: slice(most_steps)})
    window = most_steps // _N_WINDOWS
    starts = np.linspace(0, length - window, _N_WINDOWS).astype(int)
    return residuals.isel({along: (starts[:, None] + np.arange(window)).ravel()})


def _sequence_numbers(keys: pd.DataFrame, dims: list[Hashable], time: Hashable, ids: Hashable) -> Integers:
    """Number each row's sequence: by its place along the dimensions other than time, and by its id."""
    groupers: list[pd.Index | pd.Series] = []
    if len(dims) > 1:
        groupers += [keys.index.get_level_values(level) for level, dim in enumerate(dims) if dim != time]
    if ids in keys:
        groupers.append(keys[ids])
    if not groupers:
        return np.zeros(len(keys), np.int64)
    return keys.groupby([grouper.to_numpy() for grouper in groupers], sort=False).ngroup().to_numpy()


def some_residuals(model: Model, scores: xr.Dataset | None, observations: Observations | None) -> pd.DataFrame | None:
    """Tabulate the first few numeric features in time order within each sequence, which is the index."""
    numeric = [i for i, vocabulary in enumerate(model.emission.vocabularies) if vocabulary is None]
    columns = numeric[:_MOST_FEATURES]
    scores = _scores_with_residuals(model, scores, observations)
    if scores is None or not columns or not scores["residual"].size or scores["residual"].ndim < 2:
        return None

    layout = layout_of(scores)
    names = {*scores.variables, *scores.dims}
    time = name_in(names, layout.get("time"))
    ids = name_in(names, layout.get("sequence"))
    part = _bounded_part(scores["residual"].isel(feature=columns), time, model.kind == "hmm")
    unused_coords = [name for name in part.coords if name not in (time, ids, *part.xindexes)]
    table = to_table(part.reset_coords(unused_coords, drop=True))

    # The table's last columns are the residuals, and any before them are coordinates.
    keys = table.iloc[:, : -len(columns)]
    features = model.features if observations is None else observations.features
    residuals = table.iloc[:, -len(columns) :].set_axis([str(features[i]) for i in columns], axis=1)

    sequences = _sequence_numbers(keys, [dim for dim in part.dims if dim != "feature"], time, ids)
    order = keys[time].to_numpy().argsort(kind="stable") if time in keys else np.arange(len(table))
    order = order[sequences[order].argsort(kind="stable")]
    return residuals.set_axis(sequences).iloc[order]


def draw_quantiles(residuals: pd.DataFrame, ax: Axes) -> None:
    """Plot each feature's sorted residuals against the quantiles of a standard normal."""
    for (name, column), colour in zip(residuals.items(), colours(residuals.shape[1]), strict=True):
        observed = np.sort(column.dropna().to_numpy())
        expected = scipy.special.ndtri((np.arange(len(observed)) + 0.5) / len(observed))
        ax.plot(expected, observed, ".", color=colour, markersize=3, label=literal(name), rasterized=True)
    ax.axline((0, 0), slope=1, color="0.4", linewidth=0.9, linestyle="--")
    ax.set(xlabel="normal quantile", ylabel="residual")
    ax.legend(frameon=False, fontsize="small")


def autocorrelations(column: pd.Series) -> Floats:
    """Give the autocorrelations from lag 1 on, of the pairs that lie within one sequence."""
    centred = (column - column.mean()).to_numpy()
    sequences = column.index.to_numpy()
    covariances = []
    for lag in range(1, _N_LAGS + 1):
        products = centred[lag:] * centred[:-lag]
        is_within_sequence = sequences[lag:] == sequences[:-lag]
        covariances.append(pd.Series(products[is_within_sequence]).mean())  # Pandas skips missing residuals.
    variance = column.var(ddof=0)
    return np.array(covariances) / (variance or np.nan)


def draw_autocorrelations(residuals: pd.DataFrame, ax: Axes) -> None:
    """Plot each feature's autocorrelations, over the band that holds 95% of those of white noise."""
    for (name, column), colour in zip(residuals.items(), colours(residuals.shape[1]), strict=True):
        ax.plot(range(1, _N_LAGS + 1), autocorrelations(column), "o-", color=colour, markersize=3, label=literal(name))
    band = 1.96 / math.sqrt(max(residuals.count().max(), 1))
    ax.axhspan(-band, band, color="0.9")
    ax.set(xlabel="lag, in observations", ylabel="autocorrelation of the residuals")
    whole_ticks(ax.xaxis)
    ax.legend(frameon=False, fontsize="small")
