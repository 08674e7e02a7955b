"""A model that is still to be fitted: its kind, and the family of each feature."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

from bigmix import limits
from bigmix.emissions.base import Emission, Form, Vocabulary, family_named
from bigmix.emissions.gaussian_mixture import GaussianMixture
from bigmix.emissions.labelled import Labelled
from bigmix.emissions.parts import parts_of
from bigmix.emissions.product import Product
from bigmix.emissions.projected import preprocessing_of, without_preprocessing
from bigmix.emissions.regression import at_centre, require_regressions, takes_lags
from bigmix.errors import BigmixError, listing
from bigmix.kernels.memory import Floats
from bigmix.models.terms import Terms, terms_of
from bigmix.schema import Feature

Family = str | Mapping[Any, str]
"""One name, or a name for each variable or tuple of variables."""
LABELS = Feature("the labels", units="class")
"""The last feature of data whose classes are partly known."""


@dataclass(frozen=True)
class ModelSpec:
    kind: str
    family: Family
    feature_limit: limits.Limit = limits.FEATURES
    """The most features that the data may have."""
    terms: Terms = field(default_factory=Terms)

    def __post_init__(self) -> None:
        if self.kind not in ("mixture", "hmm"):
            raise BigmixError(f"kind must be 'mixture' or 'hmm', not {self.kind!r}.")
        require_regressions(self.named_families, repr(self.family), self.terms.of_emission, self.terms.lags)
        if twice := [name for name, count in Counter(self.variables or ()).items() if count > 1]:
            raise BigmixError(f"family names {listing(twice)} twice.")

    @property
    def named_families(self) -> list[type[Emission]]:
        names = self.family.values() if isinstance(self.family, Mapping) else [self.family]
        return [family_named(name, to_fit=True) for name in names]

    @property
    def fit_options(self) -> dict[str, Any]:
        return {name: default for family in self.named_families for name, default in family.fit_options.items()}

    def record(self) -> dict[str, Any]:
        family = self.family if isinstance(self.family, str) else {str(key): each for key, each in self.family.items()}
        return {"kind": self.kind, "family": family}

    @cached_property
    def _keys(self) -> dict[Any, Any]:
        """The key in `family` of each variable."""
        return {name: key for key in self.family for name in _names_in(key)} if isinstance(self.family, Mapping) else {}

    @property
    def variables(self) -> list[str] | None:
        """A family by variable chooses the variables too."""
        return [name for key in self.family for name in _names_in(key)] if isinstance(self.family, Mapping) else None

    def unit_factors(self, features: Sequence[Feature]) -> dict[str | None, float]:
        """As a model's."""
        firsts = list({feature.variable: feature for feature in features if feature.units}.values())
        factors = {f.variable: each.unit_factor(f.units) for f, each in zip(firsts, self.families(firsts), strict=True)}
        return {name: factor for name, factor in factors.items() if factor != 1}

    def families(self, features: Sequence[Feature]) -> list[type[Emission]]:
        if LABELS in features[-1:]:
            return [*self.families(features[:-1]), Labelled]
        if not isinstance(self.family, Mapping):
            return [family_named(self.family)] * len(features)
        for feature in (feature for feature in features if feature.variable not in self._keys):
            raise BigmixError(f"family has no entry for the variable {feature.variable!r}.")
        return [family_named(self.family[self._keys[feature.variable]]) for feature in features]

    def lags_by_feature(self, features: Sequence[Feature]) -> tuple[int, ...]:
        return tuple(self.terms.lags if takes_lags(family) else 0 for family in self.families(features))

    def neutral(
        self, features: Sequence[Feature], values: Floats, vocabularies: Sequence[Vocabulary], form: Form
    ) -> Emission:
        if features[-1] == LABELS:
            return Labelled(self.neutral(features[:-1], values[:, :-1], vocabularies[:-1], form))
        families, parts = self.families(features), {}
        if not isinstance(self.family, Mapping) and not (families[0].takes_one_feature and len(features) > 1):
            return families[0].neutral(values, vocabularies, form)
        keys = [
            str(feature) if family.takes_one_feature else self._keys[feature.variable]
            for feature, family in zip(features, families, strict=True)
        ]
        for key, run in groupby(range(len(features)), key=keys.__getitem__):
            if key in parts:
                raise BigmixError(f"The variables of {key!r} are one part, so keep them together in variables.")
            own = list(run)
            names = tuple(dict.fromkeys(features[i].variable for i in own)) if isinstance(key, tuple) else key
            parts[key] = names, families[own[0]].neutral(values[:, own], [vocabularies[i] for i in own], form)
        return Product(dict(parts.values()))


def _names_in(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


def spec_of(model: Any) -> tuple[ModelSpec, list[Form], dict[str, Any]]:
    """How a model that has met data could have been fitted: with that form, and those options."""
    emission = model.emission
    features = model.features
    step = preprocessing_of(emission)
    options = step.fit_keywords(features)
    inner: list[Any] = [at_centre(part) for part, _ in parts_of(emission, features)]
    family: Any = inner[0].family
    product = without_preprocessing(emission)
    if isinstance(product, Product) and not all(part.takes_one_feature for part in inner):
        family = {key: part.family for key, part in zip(product.parts, inner, strict=True)}
    own: dict[str, Any] = {}
    for part in (part for part in inner if hasattr(part, "covariance_type")):
        own["covariance_type"] = part.covariance_type
        own |= {"n_mix": part.weights.shape[1]} if isinstance(part, GaussianMixture) else {}
    spec = ModelSpec(model.kind, family, step.feature_limit, replace(terms_of(model), is_grouped=False))
    return spec, [Form(model.n_components, **own, options=spec.fit_options)], options | model.latent.settings
