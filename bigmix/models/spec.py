"""A model that is still to be fitted: its kind, and the family of each feature."""

import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from bigmix import limits
from bigmix.emissions.base import Emission, Form, Vocabulary, family_named
from bigmix.emissions.base.side_columns import SideColumn, distinct
from bigmix.emissions.gaussian_mixture import GaussianMixture
from bigmix.emissions.noise import has_noise, without_noise
from bigmix.emissions.product import Product
from bigmix.emissions.projected import preprocessing_of, without_preprocessing
from bigmix.emissions.regression import at_centre, lag_order, require_regressions
from bigmix.emissions.support.parts import parts_of
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Floats
from bigmix.models.base import Model
from bigmix.models.covariate_spec import CovariateSpec, covariate_spec_of
from bigmix.schema import Feature

Family = str | Mapping[Any, str]
"""One name, or a name for each variable or tuple of variables."""
PartKey = str | tuple[str, ...]
"""A variable, or several that one family models together."""


@dataclass(frozen=True)
class ModelSpec:
    """What a call says of the model to fit, before the data has been seen."""

    kind: str
    family: Family
    feature_limit: limits.Limit = limits.FEATURES
    """The most features that the data may have."""
    covariate_spec: CovariateSpec = field(default_factory=CovariateSpec)

    def __post_init__(self) -> None:
        if self.kind not in ("mixture", "hmm"):
            raise BigmixError(f"kind must be 'mixture' or 'hmm', not {self.kind!r}.")
        require_regressions(
            self.named_families, repr(self.family), self.covariate_spec.of_emission, self.covariate_spec.lags
        )
        repeated = [name for name, count in Counter(self.variables or ()).items() if count > 1]
        if repeated:
            raise BigmixError(f"family names {listing(repeated)} twice.")

    @property
    def named_families(self) -> list[type[Emission]]:
        """The families that `family` names."""
        names = self.family.values() if isinstance(self.family, Mapping) else [self.family]
        return [family_named(name, to_fit=True) for name in names]

    @property
    def fit_options(self) -> dict[str, Any]:
        """The keywords that those families take, with their defaults."""
        return {name: default for family in self.named_families for name, default in family.fit_options.items()}

    def record(self) -> dict[str, object]:
        """Describe it in JSON values, for a checkpoint's key."""
        if isinstance(self.family, str):
            return {"kind": self.kind, "family": self.family}
        return {"kind": self.kind, "family": {str(key): name for key, name in self.family.items()}}

    @cached_property
    def _keys(self) -> dict[str | None, PartKey]:
        """The key in `family` of each variable. It is empty if one family serves them all."""
        if not isinstance(self.family, Mapping):
            return {}
        return {variable: key for key in self.family for variable in _variables_in(key)}

    @property
    def variables(self) -> list[str] | None:
        """The variables that `family` names, which are then the ones to fit. It is None for a single family."""
        if not isinstance(self.family, Mapping):
            return None
        return [variable for key in self.family for variable in _variables_in(key)]

    def unit_factors(self, features: Sequence[Feature]) -> dict[str | None, float]:
        """Give the factor that converts each variable whose units are not its family's, as degrees are not."""
        one_of_each = list({feature.variable: feature for feature in features if feature.units}.values())
        factors = {
            feature.variable: family.unit_factor(feature.units)
            for feature, family in zip(one_of_each, self.families(one_of_each), strict=True)
        }
        return {variable: factor for variable, factor in factors.items() if factor != 1}

    def families(self, features: Sequence[Feature]) -> list[type[Emission]]:
        """Find the family of each feature."""
        if not isinstance(self.family, Mapping):
            return [family_named(self.family)] * len(features)

        unnamed = [feature.variable for feature in features if feature.variable not in self._keys]
        if unnamed:
            raise BigmixError(f"family has no entry for the variable {unnamed[0]!r}.")
        return [family_named(self.family[self._keys[feature.variable]]) for feature in features]

    @cached_property
    def side_columns(self) -> tuple[SideColumn, ...]:
        """The side columns that the fitted model will have. The lags are among them once the features are known."""
        declared = (inspect.getattr_static(family, "side_columns") for family in self.named_families)
        of_families = [columns for columns in declared if isinstance(columns, Sequence)]
        return distinct(*of_families, self.covariate_spec.side_columns(is_chain=self.kind == "hmm"))

    def for_features(self, features: Sequence[Feature]) -> "ModelSpec":
        """Settle which of the data's features have lags: those whose families take them."""
        by_family = {family: lag_order(family, self.covariate_spec.lags) for family in self.named_families}
        orders = tuple(by_family[family] for family in self.families(features))
        return replace(self, covariate_spec=replace(self.covariate_spec, lags_by_feature=orders))

    def neutral(
        self, features: Sequence[Feature], values: Floats, vocabularies: Sequence[Vocabulary], form: Form
    ) -> Emission:
        """Make an emission of equal components that roughly fits `values`, (rows, features)."""
        families = self.families(features)
        needs_product = isinstance(self.family, Mapping) or (families[0].traits.takes_one_feature and len(features) > 1)
        if not needs_product:
            return families[0].neutral(values, vocabularies, form)

        parts = {}
        for key, columns in self._columns_by_part(features, families).items():
            # A part of several variables is named in the order that they have in the data.
            name = tuple(dict.fromkeys(str(features[i].variable) for i in columns)) if isinstance(key, tuple) else key
            parts[name] = families[columns[0]].neutral(values[:, columns], [vocabularies[i] for i in columns], form)
        return Product(parts)

    def _columns_by_part(
        self, features: Sequence[Feature], families: Sequence[type[Emission]]
    ) -> dict[PartKey, list[int]]:
        """Share out the features among the parts of a product."""
        keys = [
            str(feature) if family.traits.takes_one_feature else self._keys[feature.variable]
            for feature, family in zip(features, families, strict=True)
        ]
        columns: dict[PartKey, list[int]] = {}
        for key, run in groupby(range(len(keys)), key=lambda i: keys[i]):
            if key in columns:
                raise BigmixError(f"The variables of {key!r} are one part, so keep them together in variables.")
            columns[key] = list(run)
        return columns


def _variables_in(key: PartKey) -> tuple[str, ...]:
    return key if isinstance(key, tuple) else (key,)


class FreshFit(NamedTuple):
    """The arguments of a fresh fit."""

    spec: ModelSpec
    forms: list[Form]
    options: dict[str, Any]
    """The keywords that differ from their defaults."""


def spec_of(model: Model) -> FreshFit:
    """Work out how a model that has met data could have been fitted."""
    step = preprocessing_of(model.emission)
    reduced = without_noise(without_preprocessing(model.emission))
    parts = [at_centre(part) for part, _ in parts_of(reduced, model.features)]

    family: Family = parts[0].family
    if isinstance(reduced, Product) and not all(part.traits.takes_one_feature for part in parts):
        family = {key: part.family for key, part in zip(reduced.parts, parts, strict=True)}
    spec = ModelSpec(model.kind, family, step.feature_limit, covariate_spec_of(model))

    form = Form(reduced.n_components, options=spec.fit_options)
    for part in parts:
        if hasattr(part, "covariance_type"):
            form = replace(form, covariance_type=part.covariance_type)
        if isinstance(part, GaussianMixture):
            form = replace(form, n_mix=part.weights.shape[1])
    of_noise = {"noise": True} if has_noise(model.emission) else {}
    return FreshFit(spec, [form], step.fit_keywords(model.features) | model.latent.settings | of_noise)
