"""The plots that apply to a model and its scores, as PNG images."""

import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, islice
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from bigmix import plot
from bigmix.data.observations import Observations
from bigmix.groups.array import ModelArray
from bigmix.groups.outcome import REASONS
from bigmix.models import HMM, Model
from bigmix.plot.canvas import matplotlib
from bigmix.plot.distributions import draw_components, is_profile, names_of, numeric_variables, schema_of
from bigmix.plot.groups import draw_groups
from bigmix.plot.maps import map_axes
from bigmix.plot.mean_maps import is_map
from bigmix.plot.slopes import effects_in
from bigmix.plot.thinning import classes_of, has_classes
from bigmix.report.residuals import draw_autocorrelations, draw_quantiles
from bigmix.report.survey import feature_array

_MOST_OF_A_KIND, _MOST_PAIRS = 6, 3


class Picture(NamedTuple):
    name: str
    caption: str
    png: bytes
    is_wide: bool


def _picture(name: str, caption: str, draw: Callable[..., Any], is_wide: bool = False) -> Picture:
    # A bare Figure: pyplot would choose a backend, and remember the figure.
    figure = matplotlib("figure").Figure(figsize=(11, 4.8) if is_wide else (5.5, 3.7), layout="constrained")
    file = io.BytesIO()
    with warnings.catch_warnings():
        # One warning for each character that the font lacks; the caption gives the name in full.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        draw(ax=figure.subplots())
        figure.savefig(file, format="png", dpi=150, facecolor="white", metadata={"Software": None})
    return Picture(name, caption, file.getvalue(), is_wide)


def _views(model: Model, observations: Observations | None) -> Iterator[tuple[list[int], str]]:
    """The features to draw together, and a caption."""
    features, noun = names_of(model, observations), model.class_dim
    groups = numeric_variables(model, features)
    maps = [group for group in groups if is_map(schema_of(model, observations), group)]
    long = [group for group in groups if group in maps or is_profile(features, group) or len(group) > _MOST_OF_A_KIND]
    for group in long[:_MOST_OF_A_KIND]:
        spread = "" if group in maps else ", with one standard deviation"
        yield group, f"{features[group[0]].variable or 'Features'}: each {noun}'s mean{spread}."
    in_profiles = {i for group in long for i in group}
    single = [i for i in range(len(features)) if i not in in_profiles]
    numbers = [i for group in groups for i in (group[:1] if group in long else group)]
    numbers += long[0][-1:] if len(numbers) == 1 and long else []
    behind = ", over a sample of the data" if observations else ""
    for x, y in islice(combinations(numbers, 2), _MOST_PAIRS):
        yield [x, y], f"{features[x]} and {features[y]}: ellipses that hold about 95% of each {noun}{behind}."
    for i in single[:_MOST_OF_A_KIND]:
        yield [i], f"{features[i]}: its distribution by {noun}."


def of_model(model: Model, observations: Observations | None) -> Iterator[Picture]:
    for columns, caption in _views(model, observations):
        yield _picture("components", caption, partial(draw_components, model, observations, columns))
    if isinstance(model, HMM):
        yield _picture("transitions", "The probability of each next state.", partial(plot.transitions, model))
    firsts = {(effect.covariate, effect.role): effect.target for effect in reversed(effects_in(model))}
    for (term, _), name in islice(reversed(firsts.items()), _MOST_OF_A_KIND):
        caption = f"The effect of {term} on {name}. Other covariates are at their centres, as in the plots above."
        yield _picture("effects", caption, partial(plot.effects, model, term, name))


def of_groups(array: ModelArray, stop_reasons: xr.DataArray | None) -> Iterator[Picture]:
    if stop_reasons is not None:
        reasons = array.index.labelled(stop_reasons.values.ravel()).rename("stop reason")
        yield _picture("stop_reason", "Why each group's fit stopped.", partial(draw_groups, reasons, list(REASONS)))
    parameters, like = array.to_dataset(), array.representative
    for k in range(min(like.n_components, _MOST_OF_A_KIND)):
        own, is_chain = parameters.isel({like.class_dim: k}), like.kind == "hmm"
        shown = [
            own["transition"].isel(next_state=k).rename("probability of staying")
            if is_chain
            else own["weights"].rename("weight")
        ]
        numbers = [i for i, vocabulary in enumerate(like.emission.vocabularies) if vocabulary is None]
        shown += [
            own["expected_value"].isel(feature=i).rename(f"mean {like.features[i]}") for i in numbers[:_MOST_PAIRS]
        ]
        for values in shown:
            yield _picture(
                "parameters",
                f"{like.class_dim.capitalize()} {k}: each group's {values.name}.",
                partial(draw_groups, values),
            )


def of_history(history: list[float]) -> Iterator[Picture]:
    if history:
        caption = "Convergence on the whole data. Iteration 0 is the start, which may already be fitted to a sample."
        yield _picture("convergence", caption, partial(plot.convergence, history))


def of_scores(model: Model, scores: xr.Dataset, observations: Observations | None) -> Iterator[Picture]:
    if not has_classes(scores) or not (label := classes_of(scores)["label"]).size or not label.ndim:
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
