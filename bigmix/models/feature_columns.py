"""The columns of a model's table that describe its features."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bigmix.emissions import Bernoulli, Gaussian, GaussianMixture, Poisson, StudentT
from bigmix.emissions.base import Emission
from bigmix.emissions.base.optional import family_of, summary_of
from bigmix.emissions.deviations import standard_deviations
from bigmix.emissions.regression import at_centre
from bigmix.emissions.support.independent import PerFeature
from bigmix.kernels.memory import Floats
from bigmix.schema import Feature


class Column(NamedTuple):
    """One number for each class."""

    heading: str
    values: Floats
    feature: int | None
    """The position of the feature that it describes, if there is just one."""


def _feature_in(heading: str, positions: Mapping[str, int]) -> int | None:
    """Find the feature that a heading such as "mean x" or "P(x=0)" names."""
    if heading.startswith("P("):
        names = [heading[2:i] for i, character in enumerate(heading) if character == "="]
    else:
        names = [heading.partition(" ")[2]]
    return next((positions[name] for name in names if name in positions), None)


def _name_of_spread(emission: Emission, feature: int) -> str | None:
    """Say what a feature's spread is called. It has none if its mean decides it, or only a simulation would tell."""
    part, _ = family_of(emission, feature)
    family = at_centre(part)
    if isinstance(family, StudentT):
        return "scale"
    if isinstance(family, Poisson | Bernoulli):
        return None
    return "sd" if isinstance(family, Gaussian | GaussianMixture | PerFeature) else None


def _spread_columns(emission: Emission, names: Sequence[str], factors: Floats) -> dict[int, Column]:
    words = {i: word for i in range(len(names)) if (word := _name_of_spread(emission, i))}
    if not words:
        return {}
    deviations = standard_deviations(emission, list(words))
    return {
        i: Column(f"{word} {names[i]}", values / factors[i], i)
        for (i, word), values in zip(words.items(), deviations.T, strict=True)
    }


def feature_columns(
    emission: Emission, features: Sequence[Feature], factors: Floats, unrecorded: Sequence[tuple[int, int]]
) -> list[Column]:
    """Give the emission's summary in the data's units, with a spread after each mean.

    `factors` turn each feature's units into its family's. The `unrecorded` pairs of a class and a feature are NaN.
    """
    names = [str(feature) for feature in features]
    positions = {name: i for i, name in enumerate(names)}
    spreads = _spread_columns(emission, names, factors)

    columns = []
    for heading, values in summary_of(emission, names).items():
        feature = _feature_in(heading, positions)
        if feature is None or not heading.startswith("mean "):
            columns.append(Column(heading, values, feature))
            continue
        columns.append(Column(heading, values / factors[feature], feature))
        if feature in spreads:
            columns.append(spreads[feature])

    is_known = np.ones((len(names), emission.n_components), bool)
    for k, i in unrecorded:
        is_known[i, k] = False
    for i, column in enumerate(columns):
        if column.feature is not None and not is_known[column.feature].all():
            columns[i] = column._replace(values=np.where(is_known[column.feature], column.values, np.nan))
    return columns
