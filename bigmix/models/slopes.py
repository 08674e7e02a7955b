"""The slopes of a model, by name, for people."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from bigmix.emissions.base import Emission
from bigmix.emissions.effects import Effects
from bigmix.emissions.projected import preprocessing_of
from bigmix.emissions.regression import regressions_in
from bigmix.models.latent import LatentProcess
from bigmix.schema import Feature


def lag_names(features: Sequence[Feature], lags: int) -> list[str]:
    return [f"{feature}[t-{lag + 1}]" for lag in range(lags) for feature in features]


def named_effects(
    of_classes: Effects | None, emission: Emission, features: Sequence[Feature]
) -> Iterator[tuple[Effects, list[str]]]:
    """Each with a name for every slope."""
    if of_classes is not None:
        yield of_classes, of_classes.columns
    for part, own in regressions_in(emission):
        yield part.effects, [*part.effects.columns, *lag_names([features[i] for i in own], part.lags)]


def _of_emission(emission: Emission, features: Sequence[Feature]) -> Iterator[tuple[str, str, float, Any]]:
    step = preprocessing_of(emission)
    names = step.reduced_names([str(feature) for feature in features])
    scales = step.reduced_scales(len(features))
    for (part, own), (effects, columns) in zip(
        regressions_in(emission), named_effects(None, emission, features), strict=True
    ):
        for d, i in enumerate(own):
            for p, column in enumerate(columns):
                yield f"{part._linear_in} {names[i]}", column, effects.centre[p], effects.slopes[:, d, p] * scales[i]


def slopes_table(
    latent: LatentProcess, emission: Emission, features: Sequence[Feature], class_dim: str
) -> pd.DataFrame:
    """What a unit of each covariate adds to what, with a column for each class."""
    rows = list(_of_emission(emission, features)) if regressions_in(emission) else []
    if (effects := latent.effects) is not None:
        each = enumerate(effects.slopes.swapaxes(0, 1)) if effects.slopes.ndim > 2 else [(None, effects.slopes)]
        for j, slopes in each:
            what = "log-odds of the component" if j is None else f"log-odds of a move to {j}"
            rows += [(what, *row) for row in zip(effects.columns, effects.centre, slopes.T, strict=True)]
    headings = ["slope of", "per unit of", "centre", *(f"{class_dim} {k}" for k in range(emission.n_components))]
    return pd.DataFrame([(*words, *slopes) for *words, slopes in rows], columns=headings)
