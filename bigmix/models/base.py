"""What mixtures and HMMs have in common."""

import html
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from bigmix import limits
from bigmix.emissions.base import Emission, Finding, Rules, Statistics
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats, Integers
from bigmix.models.serialise import encode
from bigmix.parameters import Parameterised, estimated, normalised_squares
from bigmix.schema import Feature, Schema

# A component that holds less than this many observations is reported as empty.
_FEW_OBSERVATIONS = 1e-3


class Model(Parameterised):
    """Probabilities of hidden classes, and an emission for each class."""

    kind: ClassVar[str]
    class_dim: ClassVar[str]
    """What a class is called: the extra dimension of results."""
    dimensions: ClassVar[dict[str, tuple[str, ...]]]
    """The dimension names of the model's own probabilities."""

    def __init__(self, emission: Emission, schema: Schema | None) -> None:
        if not isinstance(emission, Emission):
            raise BigmixError(f"emission must be a family such as Gaussian, not {type(emission).__name__}.")
        if schema is not None and len(schema.features) != emission.n_features:
            raise BigmixError(
                f"The schema names {len(schema.features)} features, but the emission has {emission.n_features}."
            )
        limits.COMPONENTS.require(emission.n_components)
        limits.FEATURES.require(emission.n_features)
        self.emission = emission
        self.schema = schema

    @property
    def n_components(self) -> int:
        return self.emission.n_components

    @property
    def features(self) -> tuple[Feature, ...]:
        """The features in the order of the parameters; unnamed if the model has met no data."""
        if self.schema is None:
            return self.emission.default_features
        return self.schema.features

    @property
    def parameter_counts(self) -> dict[str, int]:
        """The number of free values in each parameter. The emission's are named `emission.means` and so on."""
        own = {name: array.size - array.size // array.shape[-1] for name, array in self._probabilities.items()}
        return own | {f"emission.{name}": count for name, count in self.emission.parameter_counts.items()}

    @property
    def n_parameters(self) -> int:
        return sum(self.parameter_counts.values())

    @property
    def _probabilities(self) -> dict[str, Floats]:
        return {name: getattr(self, name) for name in self.dimensions}

    def _for_emission(self, names: Iterable[str]) -> dict[str, str]:
        return {name: name.removeprefix("emission.") for name in names if name not in self.dimensions}

    def setting(self, values: Mapping[str, Any]) -> Self:
        """With these values of parameters, its own or its emission's."""
        if not values:
            return self
        emission = self.emission.setting({own: values[name] for name, own in self._for_emission(values).items()})
        return self.replace(emission=emission, **{name: values[name] for name in self.dimensions if name in values})

    def holding(self, other: Self, names: Collection[str]) -> Self:
        """With the other's values of those parameters."""
        if not names:
            return self
        emission = self.emission.holding(other.emission, self._for_emission(names).values())
        return self.replace(
            emission=emission, **{name: getattr(other, name) for name in self.dimensions if name in names}
        )

    def softened(self) -> Self:
        """Nearly the same, but with nothing impossible: what a sample lacks, the whole data may hold."""
        blurred = {name: (1 - 1e-7) * p + 1e-7 / p.shape[-1] for name, p in self._probabilities.items()}
        return self.replace(emission=self.emission.softened(), **blurred)

    def coordinates(self) -> tuple[Floats, Floats]:
        """As `Emission.coordinates`. Probabilities go by their roots, which makes equal steps matter equally."""
        return self._coordinates

    @cached_property
    def _coordinates(self) -> tuple[Floats, Floats]:
        point, scales = self.emission.coordinates()
        roots = np.sqrt(np.concatenate([array.ravel() for array in self._probabilities.values()]))
        return np.append(roots, point), np.append(np.full(len(roots), 0.5), scales)

    def at(self, point: Floats) -> Self:
        own = {}
        for name, array in self._probabilities.items():
            own[name], point = normalised_squares(point[: array.size].reshape(array.shape)), point[array.size :]
        return self.replace(emission=self.emission.at(point), **own)

    def _own_findings(self, totals: Statistics) -> list[Finding]:
        return []

    def empty_totals(self, learn: bool) -> Statistics:
        """The sums of a pass over no data: the likelihood and, to `learn`, what an M-step needs."""
        totals: Statistics = dict.fromkeys(("log_likelihood", "observed", "missing", "weight"), 0.0)
        if learn:
            totals["emission"] = self.emission.empty_statistics()
            totals["occupancy"] = np.zeros(self.n_components)
        return totals

    def updated(self, totals: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        """The M-step."""
        emission, findings = self.emission.updated(totals["emission"], self.rules_for_emission(rules))
        counts: Statistics = {name: totals.get(name, totals["occupancy"]) for name in self.dimensions}
        probabilities = {
            name: estimated(counts[name], p, rules.pseudo_count) for name, p in self._probabilities.items()
        }
        occupancy: Floats = totals["occupancy"]
        empty = np.flatnonzero(occupancy / occupancy.sum() * totals["observed"] < _FEW_OBSERVATIONS)
        text = "is empty: it is unused, with no observations to learn its parameters from"
        findings += [Finding("empty", int(k), text) for k in empty]
        successor = self.replace(emission=emission, **probabilities).holding(self, rules.fixed)
        return successor, findings + self._own_findings(totals)

    def rules_for_emission(self, rules: Rules) -> Rules:
        return replace(rules, fixed=frozenset(self._for_emission(rules.fixed).values())) if rules.fixed else rules

    def _columns(self) -> dict[str, Floats]:
        """The model's own numbers for each class, by heading."""
        return {name: getattr(self, name) for name, dims in self.dimensions.items() if len(dims) == 1}

    def table(self) -> pd.DataFrame:
        """One row for each class: its probabilities, and its mean of each feature."""
        means = self.emission.summary([str(feature) for feature in self.features])
        return pd.DataFrame({**self._columns(), **means}).rename_axis(self.class_dim)

    def to_dataset(self) -> xr.Dataset:
        """The parameters on named dimensions, and `expected_value`: each class's mean in the data's units."""
        dataset = encode(self)[0]
        is_number = [vocabulary is None for vocabulary in self.emission.vocabularies]
        if any(is_number):
            dataset["expected_value"] = (
                (self.class_dim, "feature"),
                np.where(is_number, self.emission.expected_values, np.nan),
            )
            dataset.coords["feature"] = [str(feature) for feature in self.features]
        if hasattr(self.emission, "categories"):
            dataset.coords["category"] = self.emission.categories
        twins = {"other_feature": "feature", "next_state": "state"}
        return dataset.assign_coords({dim: dataset[twin].values for dim, twin in twins.items() if dim in dataset.dims})

    def _repr_html_(self) -> str:
        table = self.table().to_html(max_rows=24, max_cols=12, float_format="{:.4g}".format)
        return f"<div><p>{html.escape(self._title())}</p>{table}</div>"

    def _title(self) -> str:
        return (
            f"{type(self).__name__}: {self.n_components} {self.class_dim}s, "
            f"{self.emission.n_features} features, {self.emission.title}"
        )

    def __repr__(self) -> str:
        table = (
            self.table().reset_index().to_string(max_rows=24, max_cols=10, index=False, float_format="{:.4g}".format)
        )
        return f"{self._title()}\n{table}"

    def take(self, order: Integers) -> Self:
        """The same model with its classes in another order."""
        reordered = {name: getattr(self, name)[np.ix_(*[order] * len(dims))] for name, dims in self.dimensions.items()}
        return self.replace(emission=self.emission.take(order), **reordered)


def require_model(model: Any) -> None:
    if not isinstance(model, Model):
        hint = " Pass its .model." if hasattr(model, "model") else ""
        hint = " Convert it with from_sklearn or from_hmmlearn." if hasattr(model, "get_params") else hint
        raise BigmixError(f"model must be a Mixture or an HMM, not a {type(model).__name__}.{hint}")
