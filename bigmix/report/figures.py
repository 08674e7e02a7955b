"""The plots that apply to a model and its scores, as PNG images."""

import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, islice
from typing import NamedTuple

import pandas as pd
import xarray as xr

from bigmix import plot
from bigmix.data.observations import Observations
from bigmix.groups.array import ModelArray
from bigmix.groups.outcome import REASONS
from bigmix.models import HMM, Model
from bigmix.plot.canvas import matplotlib
from bigmix.plot.distributions import draw_components
from bigmix.plot.features import is_map, is_profile, names_of, numeric_variables, schema_of
from bigmix.plot.groups import draw_groups
from bigmix.plot.maps import map_axes
from bigmix.plot.scores import classes_of, has_classes
from bigmix.plot.slopes import effects_in
from bigmix.report.residuals import draw_autocorrelations, draw_quantiles
from bigmix.report.survey import feature_array

_MOST_OF_A_KIND = 6
_MOST_PAIRS = 3
_MOST_CATEGORICALS = 24
_MOST_GROUP_MEANS = 3


class Picture(NamedTuple):
    name: str
    caption: str
    png: bytes
    is_wide: bool


class _View(NamedTuple):
    """Features that are drawn together."""

    columns: list[int]
    caption: str


def _picture(name: str, caption: str, draw: Callable[..., object], is_wide: bool = False) -> Picture:
    """Render what `draw` puts on its keyword `ax`."""
    # The Figure is a bare one, since pyplot would choose a backend, and remember the figure.
    figure = matplotlib("figure").Figure(figsize=(11, 4.8) if is_wide else (5.5, 3.7), layout="constrained")
    file = io.BytesIO()
    with warnings.catch_warnings():
        # One warning for each character that the font lacks; the caption gives the name in full.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        draw(ax=figure.subplots())
        figure.savefig(file, format="png", dpi=150, facecolor="white", metadata={"Software": None})
    return Picture(name, caption, file.getvalue(), is_wide)


def _columns_to_pair(variables: list[list[int]], wide_variables: list[list[int]]) -> list[int]:
    """Choose the features for ellipses. A wide variable gives its first, and also its last if it stands alone."""
    columns = []
    for variable in variables:
        columns += variable[:1] if variable in wide_variables else variable
    if len(columns) == 1 and wide_variables:
        columns.append(wide_variables[0][-1])
    return columns


def _views(model: Model, observations: Observations | None) -> Iterator[_View]:
    """Choose what to draw: each wide variable whole, then some pairs, then the other features one by one."""
    features = names_of(model, observations)
    schema = schema_of(model, observations)
    noun = model.class_dim
    variables = numeric_variables(model, features)
    wide_variables = [
        columns
        for columns in variables
        if is_map(schema, columns) or is_profile(features, columns) or len(columns) > _MOST_OF_A_KIND
    ]

    for columns in wide_variables[:_MOST_OF_A_KIND]:
        name = features[columns[0]].variable or "Features"
        spread = "" if is_map(schema, columns) else ", with one standard deviation"
        yield _View(columns, f"{name}: each {noun}'s mean{spread}.")

    behind = ", over a sample of the data" if observations else ""
    pairs = combinations(_columns_to_pair(variables, wide_variables), 2)
    for x, y in islice(pairs, _MOST_PAIRS):
        yield _View([x, y], f"{features[x]} and {features[y]}: outlines that hold about 95% of each {noun}{behind}.")

    wide_columns = {i for columns in wide_variables for i in columns}
    other_columns = [i for i in range(len(features)) if i not in wide_columns]
    vocabularies = model.emission.vocabularies
    numbers = [i for i in other_columns if vocabularies[i] is None]
    categoricals = [i for i in other_columns if vocabularies[i] is not None]
    for i in sorted([*numbers[:_MOST_OF_A_KIND], *categoricals[:_MOST_CATEGORICALS]]):
        yield _View([i], f"{features[i]}: its distribution by {noun}.")


def _of_effects(model: Model) -> Iterator[Picture]:
    """Draw each covariate's effect on the first feature that it moves, and on the classes."""
    first_targets: dict[tuple[str, str], str] = {}
    for effect in effects_in(model):
        first_targets.setdefault((effect.covariate, effect.role), effect.target)
    for (term, _), target in islice(first_targets.items(), _MOST_OF_A_KIND):
        caption = f"The effect of {term} on {target}. Other covariates are at their centres, as in the plots above."
        yield _picture("effects", caption, partial(plot.effects, model, term, target))


def of_model(model: Model, observations: Observations | None) -> Iterator[Picture]:
    """Draw the components, the transitions and the covariates' effects."""
    for view in _views(model, observations):
        yield _picture("components", view.caption, partial(draw_components, model, observations, view.columns))
    if isinstance(model, HMM):
        yield _picture("transitions", "The probability of each next state.", partial(plot.transitions, model))
    yield from _of_effects(model)


def _class_parameters(parameters: xr.Dataset, model: Model, k: int) -> Iterator[xr.DataArray]:
    """Choose what to show of one class in every group: its weight or persistence, and its first means."""
    of_class = parameters.isel({model.class_dim: k})
    if model.kind == "hmm":
        yield of_class["transition"].isel(next_state=k).rename("probability of staying")
    else:
        yield of_class["weights"].rename("weight")

    numeric = [i for i, vocabulary in enumerate(model.emission.vocabularies) if vocabulary is None]
    for i in numeric[:_MOST_GROUP_MEANS]:
        yield of_class["expected_value"].isel(feature=i).rename(f"mean {model.features[i]}")


def of_groups(array: ModelArray, stop_reasons: xr.DataArray | None) -> Iterator[Picture]:
    """Draw why each group's fit stopped, and the main parameters across the groups."""
    if stop_reasons is not None:
        reasons = array.index.labelled(stop_reasons.values.ravel()).rename("stop reason")
        yield _picture("stop_reason", "Why each group's fit stopped.", partial(draw_groups, reasons, list(REASONS)))

    parameters = array.to_dataset()
    model = array.representative
    for k in range(min(model.n_components, _MOST_OF_A_KIND)):
        for values in _class_parameters(parameters, model, k):
            caption = f"{model.class_dim.capitalize()} {k}: each group's {values.name}."
            yield _picture("parameters", caption, partial(draw_groups, values))


def of_history(history: list[float]) -> Iterator[Picture]:
    if history:
        caption = "Convergence on the whole data. Iteration 0 is the start, which may already be fitted to a sample."
        yield _picture("convergence", caption, partial(plot.convergence, history))


def of_scores(model: Model, scores: xr.Dataset, observations: Observations | None) -> Iterator[Picture]:
    """Draw a map of the labels if they have one, and an HMM's first sequence."""
    if not has_classes(scores):
        return
    label = classes_of(scores)["label"]
    if not label.size or not label.ndim:
        return

    if map_axes(label) is not None:
        caption = "Labels. Paler means less sure; blank means no observation, or an impossible one."
        yield _picture("label_map", caption, partial(plot.label_map, scores), is_wide=True)
    if isinstance(model, HMM):
        values = feature_array(scores, observations, 0) if observations else None
        caption = "The first sequence with observations, shaded by state."
        yield _picture("sequence", caption, partial(plot.sequence, scores, values), is_wide=True)


def of_residuals(model: Model, residuals: pd.DataFrame | None) -> Iterator[Picture]:
    if residuals is None or not residuals.count().any():
        return
    caption = "Residuals of a part of the data. If the model holds, those of real numbers lie along the line."
    yield _picture("residual_quantiles", caption, partial(draw_quantiles, residuals))
    if isinstance(model, HMM):
        caption = "If the states explain the dependence in time, about 19 in 20 of these lie in the band."
        yield _picture("residual_autocorrelation", caption, partial(draw_autocorrelations, residuals))
