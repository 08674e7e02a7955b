"""What a model, or one still to be fitted, needs of the data beside its features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from bigmix import limits
from bigmix.emissions.base import Emission
from bigmix.emissions.covariates import OF_CLASSES, OF_EMISSION, Role, columns_of_terms, keys_of, period_in
from bigmix.emissions.lags import lag_columns
from bigmix.emissions.projected import preprocessing_of
from bigmix.emissions.regression import regressions_in
from bigmix.emissions.side_columns import SideColumn
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats
from bigmix.models.base import Model
from bigmix.models.first_step import IS_FIRST
from bigmix.schema import Label


@dataclass(frozen=True)
class Terms:
    of_emission: tuple[str, ...] = ()
    of_classes: tuple[str, ...] = ()
    lags: int = 0
    categories: Mapping[str, Sequence[Label]] | None = field(default=None, hash=False)
    """Of those that are text. None leaves it to the data."""
    lags_by_feature: tuple[int, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.of_emission or self.of_classes or self.lags)

    @property
    def by_role(self) -> dict[Role, tuple[str, ...]]:
        return {OF_EMISSION: self.of_emission, OF_CLASSES: self.of_classes}

    @property
    def cycles(self) -> list[str]:
        return [term for term in self.of_emission + self.of_classes if period_in(term) is not None]

    def side_columns(self, is_chain: bool) -> tuple[SideColumn, ...]:
        """List the columns that a model with these terms will have."""
        columns = [
            *columns_of_terms(self.of_emission, OF_EMISSION, self.categories),
            *lag_columns(self.lags_by_feature),
            *columns_of_terms(self.of_classes, OF_CLASSES, self.categories),
        ]
        if is_chain and self.of_classes:
            columns.append(IS_FIRST)
        return tuple(columns)

    def with_categories(self, categories: Mapping[str, Sequence[Label]]) -> "Terms":
        """Take the categories that the data has. With them, the number of slopes is known."""
        for terms in self.by_role.values():
            counts = (len(categories[term]) - 1 if term in categories else len(keys_of(term)) for term in terms)
            limits.COVARIATES.require(sum(counts))
        return replace(self, categories=categories)


_TERMS: WeakKeyDictionary[Model, Terms] = WeakKeyDictionary()


def terms_of(model: Model) -> Terms:
    model = model.representative
    if model not in _TERMS:
        parts = regressions_in(model.emission)
        lags = [0] * model.emission.n_features
        categories = dict[str, Sequence[Label]]()
        for part, own in parts:
            lags[own[0] : own[-1] + 1] = [part.lags] * len(own)
        for effects in filter(None, [model.effects, *(part.effects for part, _ in parts)]):
            for term, each in ((term, effects.categories.get(term, ())) for term in effects.covariates):
                if categories.setdefault(term, each) != each:
                    raise BigmixError(
                        f"The covariate {term!r} must have the same categories wherever the model uses it."
                    )
        preprocessing_of(model.emission).require_lags(max(lags, default=0))
        _TERMS[model] = Terms(
            tuple(dict.fromkeys(term for part, _ in parts for term in part.effects.covariates)),
            model.effects.covariates if model.effects else (),
            max(lags) if parts else 0,
            {term: each for term, each in categories.items() if each},
            tuple(lags) if parts else (),
        )
    return _TERMS[model]


def slope_counts(model: Model) -> list[int]:
    """Count the covariates and lagged values of each part of a model that has some."""
    effects = [model.effects, *(part.effects for part, _ in regressions_in(model.emission))]
    return [len(part.centre) for part in effects if part]


class Autoregression(NamedTuple):
    """The slopes of all features on all lags."""

    slopes: Floats
    """(classes, features, lags times features)"""
    centre: Floats

    @classmethod
    def of(cls, emission: Emission) -> "Autoregression":
        parts, k, d = regressions_in(emission), emission.n_components, emission.n_features
        lags = max((part.lags for part, _ in parts), default=0)
        slopes, centre = np.zeros((k, d, lags, d)), np.zeros((lags, d))
        for part, own in parts:
            span, first, shape = slice(own[0], own[-1] + 1), len(part.effects.columns), (part.lags, len(own))
            if part.lags:
                slopes[:, span, : part.lags, span] = part.slopes[..., first:].reshape(k, len(own), *shape)
                centre[: part.lags, span] = part.effects.centre[first:].reshape(shape)
        return cls(slopes.reshape(k, d, lags * d), centre.ravel())
