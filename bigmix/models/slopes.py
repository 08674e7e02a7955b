"""The slopes of a model as a table, for people."""

from collections.abc import Sequence

import pandas as pd

from bigmix.emissions.base import Emission
from bigmix.emissions.projected import preprocessing_of
from bigmix.emissions.regression import regressions_in
from bigmix.emissions.support.effects import SlopeRow
from bigmix.models.latent import LatentProcess
from bigmix.schema import Feature


def slope_tables(
    latent: LatentProcess, emission: Emission, features: Sequence[Feature], class_dim: str
) -> list[pd.DataFrame]:
    """Give the slopes as a list of one table, with a column for each class. The list is empty if there are none."""
    rows = [*_rows_of_emission(emission, features), *latent.slope_rows()]
    if not rows:
        return []
    n_classes = max(len(row.slopes) for row in rows)  # Noise has no slopes.
    headings = ["slope of", "per unit of", "centre", *(f"{class_dim} {k}" for k in range(n_classes))]
    return [pd.DataFrame([(row.target, row.covariate, row.centre, *row.slopes) for row in rows], columns=headings)]


def _rows_of_emission(emission: Emission, features: Sequence[Feature]) -> list[SlopeRow]:
    """List the slopes of an emission's regressions. Those of standardised features are given in the data's units."""
    regressions = regressions_in(emission)
    if not regressions:
        return []
    step = preprocessing_of(emission)
    names = step.reduced_names([str(feature) for feature in features])
    scales = step.reduced_scales(len(features))

    rows = []
    for regression, positions in regressions:
        slope_names = regression.slope_names([features[i] for i in positions])
        for feature, i in enumerate(positions):
            unscaled = regression.slope_rows(feature, names[i], slope_names)
            rows += [row._replace(slopes=row.slopes * scales[i]) for row in unscaled]
    return rows
