"""The covariates and the lags of a model, or of one that is still to be fitted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from bigmix import limits
from bigmix.emissions.base.side_columns import SideColumn, carrying
from bigmix.emissions.regression import regressions_in
from bigmix.emissions.support.covariates import (
    OF_CLASSES,
    OF_EMISSION,
    Role,
    TermColumn,
    columns_of_terms,
    keys_of,
    period_in,
)
from bigmix.emissions.support.lags import lag_columns
from bigmix.errors import BigmixError
from bigmix.models.base import Model
from bigmix.models.first_step import IS_FIRST
from bigmix.schema import Label


@dataclass(frozen=True)
class CovariateSpec:
    """Which covariates and lags a model has, apart from their slopes. It is false if there are none."""

    of_emission: tuple[str, ...] = ()
    """The covariates of the means or the rates."""
    of_classes: tuple[str, ...] = ()
    """The covariates of a mixture's weights, or of an HMM's transitions."""
    lags: int = 0
    categories: Mapping[str, Sequence[Label]] | None = field(default=None, hash=False)
    """The categories of the covariates that are text. None leaves them to the data."""
    lags_by_feature: tuple[int, ...] = ()
    """How many lags each feature has. It is empty until the features are known."""

    def __bool__(self) -> bool:
        return bool(self.of_emission or self.of_classes or self.lags)

    @property
    def by_role(self) -> dict[Role, tuple[str, ...]]:
        return {OF_EMISSION: self.of_emission, OF_CLASSES: self.of_classes}

    @property
    def cycles(self) -> list[str]:
        return [term for term in self.of_emission + self.of_classes if period_in(term) is not None]

    def side_columns(self, is_chain: bool) -> tuple[SideColumn, ...]:
        """List the columns that a model with these covariates will have."""
        columns = [
            *columns_of_terms(self.of_emission, OF_EMISSION, self.categories),
            *lag_columns(self.lags_by_feature),
            *columns_of_terms(self.of_classes, OF_CLASSES, self.categories),
        ]
        if is_chain and self.of_classes:
            columns.append(IS_FIRST)
        return tuple(columns)

    def with_categories(self, categories: Mapping[str, Sequence[Label]]) -> "CovariateSpec":
        """Take the categories that the data has. With them, the number of slopes is known."""
        for terms in self.by_role.values():
            counts = (len(categories[term]) - 1 if term in categories else len(keys_of(term)) for term in terms)
            limits.COVARIATES.require(sum(counts))
        return replace(self, categories=categories)


_SPECS: WeakKeyDictionary[Model, CovariateSpec] = WeakKeyDictionary()


def covariate_spec_of(model: Model) -> CovariateSpec:
    """Read the covariates and the lags off a model's side columns."""
    model = model.representative
    if model not in _SPECS:
        columns = _term_columns(model.side_columns)
        orders = tuple(order for column in carrying(model.side_columns) for order in column.reach_by_feature)
        _SPECS[model] = CovariateSpec(
            of_emission=tuple(dict.fromkeys(column.term for column in columns if column.consumer == OF_EMISSION)),
            of_classes=tuple(dict.fromkeys(column.term for column in columns if column.consumer == OF_CLASSES)),
            lags=max(orders, default=0),
            categories=_categories_of(model),
            lags_by_feature=orders,
        )
    return _SPECS[model]


def _term_columns(columns: Iterable[SideColumn]) -> list[TermColumn]:
    return [column for column in columns if isinstance(column, TermColumn)]


def _categories_of(model: Model) -> dict[str, Sequence[Label]]:
    """Collect the categories of each covariate that is text. It is read once, so all parts must agree on them."""
    columns = list(model.latent.side_columns)
    for regression, _ in regressions_in(model.emission):
        columns += regression.side_columns

    categories: dict[str, Sequence[Label] | None] = {}
    for column in _term_columns(columns):
        if categories.setdefault(column.term, column.categories) != column.categories:
            raise BigmixError(
                f"The covariate {column.term!r} must have the same categories wherever the model uses it."
            )
    return {term: labels for term, labels in categories.items() if labels}


def slope_counts(model: Model) -> list[int]:
    """Count the covariates and lagged values of each part of a model that has some."""
    effects = [model.effects, *(part.effects for part, _ in regressions_in(model.emission))]
    return [len(part.centre) for part in effects if part]
