"""A model that is still to be fitted: its kind, and the family of each feature."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from bigmix.emissions.base import Emission, Form, Vocabulary, family_named
from bigmix.emissions.product import Product
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats
from bigmix.schema import Feature


@dataclass(frozen=True)
class ModelSpec:
    kind: str
    family: str | Mapping[str, str]
    has_pca: bool = False

    def __post_init__(self) -> None:
        if self.kind not in ("mixture", "hmm"):
            raise BigmixError(f"kind must be 'mixture' or 'hmm', not {self.kind!r}.")
        self.named_families  # noqa: B018  It checks the names.

    @property
    def named_families(self) -> list[type[Emission]]:
        names = self.family.values() if isinstance(self.family, Mapping) else [self.family]
        return [family_named(name, to_fit=True) for name in names]

    @property
    def fit_options(self) -> dict[str, Any]:
        return {name: default for family in self.named_families for name, default in family.fit_options.items()}

    def record(self) -> dict[str, Any]:
        return {"kind": self.kind, "family": self.family}

    @property
    def variables(self) -> list[str] | None:
        """A family by variable chooses the variables too."""
        return list(self.family) if isinstance(self.family, Mapping) else None

    def families(self, features: Sequence[Feature]) -> list[type[Emission]]:
        if not isinstance(self.family, Mapping):
            return [family_named(self.family)] * len(features)
        for feature in (feature for feature in features if feature.variable not in self.family):
            raise BigmixError(f"family has no entry for the variable {feature.variable!r}.")
        return [family_named(self.family[feature.variable or ""]) for feature in features]

    def neutral(
        self, features: Sequence[Feature], values: Floats, vocabularies: Sequence[Vocabulary], form: Form
    ) -> Emission:
        families = self.families(features)
        if not isinstance(self.family, Mapping):
            return families[0].neutral(values, vocabularies, form)
        parts = {}
        for name, run in groupby(range(len(features)), key=lambda i: features[i].variable):
            own = list(run)
            parts[name or ""] = families[own[0]].neutral(values[:, own], [vocabularies[i] for i in own], form)
        return Product(parts)
