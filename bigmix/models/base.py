"""What mixtures and HMMs have in common."""

import html
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd
import xarray as xr

from bigmix import limits
from bigmix.emissions.base import Emission, Finding, Rules, Statistics, family_named
from bigmix.emissions.base.optional import default_features_of, family_of, summary_of, title_of
from bigmix.emissions.projected import preprocessing_of, without_preprocessing
from bigmix.emissions.side_columns import SideColumn, distinct
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats
from bigmix.models.emission_record import ParameterArrays, describe
from bigmix.models.latent import LatentProcess
from bigmix.models.maps import on_feature_dims
from bigmix.models.predictor import Predictor
from bigmix.models.slopes import slope_tables
from bigmix.parameters import Nested
from bigmix.schema import Feature, Schema

# A component that holds less than this many observations is reported as empty.
_FEW_OBSERVATIONS = 1e-3


def size_of(emission: Emission) -> int:
    if not isinstance(emission, Emission):
        raise BigmixError(f"emission must be a family such as Gaussian, not {type(emission).__name__}.")
    return emission.n_components


def _with_more_sums(totals: Statistics, more: Statistics) -> Statistics:
    """Add statistics that may have only some of the entries of `totals`, or others."""
    result = dict(totals)
    for name, sums in more.items():
        if isinstance(sums, dict):
            result[name] = _with_more_sums(totals[name], sums)
        else:
            result[name] = totals.get(name, 0.0) + sums
    return result


def _empty_classes(totals: Statistics) -> list[Finding]:
    n_observations = totals["occupancy"] / totals["occupancy"].sum() * totals["observed"]
    text = "is empty: it is unused, with no observations to learn its parameters from"
    return [Finding("empty", k, text) for k in np.flatnonzero(n_observations < _FEW_OBSERVATIONS).tolist()]


class Model(Predictor, Nested):
    """A latent process of hidden classes, and an emission for each class. The process's parameters are attributes."""

    kind: ClassVar[str]
    class_dim: ClassVar[str]
    """What a class is called: the extra dimension of results."""
    latent_type: ClassVar[type[LatentProcess]]

    def __init__(self, latent: LatentProcess, emission: Emission, schema: Schema | None) -> None:
        if schema is not None and len(schema.features) != emission.n_features:
            raise BigmixError(
                f"The schema names {len(schema.features)} features, but the emission has {emission.n_features}."
            )
        limits.COMPONENTS.require(emission.n_components)
        limits.FEATURES.require(without_preprocessing(emission).n_features)
        self._latent, self.emission, self.schema, self.effects = latent, emission, schema, latent.effects
        for name in self.dimensions:
            setattr(self, name, getattr(latent, name))

    @classmethod
    def of(cls, latent: LatentProcess, emission: Emission, schema: Schema | None = None) -> Self:
        model = cls.__new__(cls)
        Model.__init__(model, latent, emission, schema)
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).of, (self._latent, self.emission, self.schema)

    @property
    def latent(self) -> LatentProcess:
        return self._latent

    @cached_property
    def side_columns(self) -> tuple[SideColumn, ...]:
        """All that it needs of the data beside the features."""
        return distinct(self.emission.side_columns, self._latent.side_columns)

    @property
    def scorer(self) -> "Model":
        """The model that scores data on this one's behalf, which is this one itself."""
        return self

    @property
    def representative(self) -> "Model":
        """A model with one set of parameters and this one's form. It differs only if the parameters go by the row."""
        return self

    def encode(self) -> tuple[xr.Dataset, dict[str, Any]]:
        """Give the arrays and the JSON description that a file stores, and that the model's hash is made of."""
        arrays, emission = labelled_parameters(self)
        description = {"kind": self.kind, "emission": emission, "schema": self.schema and self.schema.record()}
        return arrays, description | self.latent.description()

    @property
    def members(self) -> Mapping[str, Any]:
        """So the parameters are named `weights`, `emission.means` and so on."""
        return {"": self._latent, "emission": self.emission}

    def with_members(self, members: Mapping[str, Any]) -> Self:
        return self.of(members[""], members["emission"], self.schema)

    def member_statistics(self, statistics: Any) -> Mapping[str, Any]:
        return {"": statistics, "emission": statistics["emission"]}

    def take(self, order: Any) -> Self:
        taken = super().take(order)
        if self.schema is None or not self.schema.names:
            return taken
        return self.of(
            taken.latent, taken.emission, replace(self.schema, names=tuple(self.schema.names[k] for k in order))
        )

    def _names_in(self, member: str, names: Collection[str]) -> dict[str, str]:
        """Where the process and the emission both have `weights`, the bare name is the process's."""
        return super()._names_in(member, [name for name in names if not member or name not in self.dimensions])

    @property
    def n_components(self) -> int:
        return self.emission.n_components

    @property
    def features(self) -> tuple[Feature, ...]:
        """The features in the order of the parameters; unnamed if the model has met no data."""
        if self.schema is None:
            return default_features_of(self.emission)
        return self.schema.features

    def unit_factors(self, features: Sequence[Feature] | None = None) -> dict[str | None, float]:
        """Of each variable whose `units` are not those of its family, as degrees are not: what converts it."""
        firsts = {own.variable: (i, own.units) for i, own in enumerate(features or self.features)}
        units = {name: (i, given or self.features[i].units) for name, (i, given) in firsts.items()}
        factors = {name: family_of(self.emission, i)[0].unit_factor(each) for name, (i, each) in units.items() if each}
        return {name: factor for name, factor in factors.items() if factor != 1}

    def _in_own_units(self, values: Floats) -> Floats:
        factors = self.unit_factors()
        return values / [factors.get(feature.variable, 1.0) for feature in self.features] if factors else values

    @property
    def _names(self) -> dict[str, Any]:
        """Of the classes, if labels gave them some."""
        return {"name": list(self.schema.names)} if self.schema and self.schema.names else {}

    def empty_totals(self, learn: bool) -> Statistics:
        """The sums of a pass over no data: the likelihood and, to `learn`, what an M-step needs."""
        totals: Statistics = dict.fromkeys(("log_likelihood", "observed", "missing", "weight"), 0.0)
        if learn:
            totals["emission"] = self.emission.empty_statistics()
            totals["occupancy"] = np.zeros(self.n_components)
            totals.update(self._latent.empty_statistics())
        return totals

    def updated(
        self, totals: Statistics, rules: Rules, prior_sums: Sequence[Statistics] = ()
    ) -> tuple[Self, list[Finding]]:
        """Take the M-step from the data's totals plus the priors' sums. What is empty goes by the data alone."""
        sums = reduce(_with_more_sums, prior_sums, totals)
        emission, of_emission = self.emission.updated(sums["emission"], self.rules_for_emission(rules))
        latent, of_latent = self._latent.updated(sums, rules)
        findings = [*of_emission, *_empty_classes(totals), *self._latent.unobserved(totals), *of_latent]
        return self.of(latent, emission, self.schema).with_fixed(self, rules.fixed), findings

    def rules_for_emission(self, rules: Rules) -> Rules:
        return replace(rules, fixed=frozenset(self._names_in("emission", rules.fixed))) if rules.fixed else rules

    def table(self) -> pd.DataFrame:
        """One row for each class: its probabilities, and its mean of each feature."""
        means = summary_of(self.emission, [str(feature) for feature in self.features])
        if self.unit_factors():
            own = zip(self.features, self._in_own_units(self.emission.expected_values).T, strict=True)
            means |= {f"mean {feature}": column for feature, column in own if f"mean {feature}" in means}
        return pd.DataFrame({**self._names, **self._latent.summary(), **means}).rename_axis(self.class_dim)

    def to_dataset(self) -> xr.Dataset:
        """The parameters on named dimensions, and `expected_value`: each class's mean in the data's units."""
        dataset = labelled_parameters(self)[0]
        is_number = [vocabulary is None for vocabulary in self.emission.vocabularies]
        if any(is_number):
            dataset["expected_value"] = (
                (self.class_dim, "feature"),
                np.where(is_number, self._in_own_units(self.emission.expected_values), np.nan),
            )
            dataset.coords["feature"] = [str(feature) for feature in self.features]
        if hasattr(self.emission, "categories"):
            dataset.coords["category"] = self.emission.categories
        dataset = dataset.assign_coords(
            {f"{self.class_dim}_name": (self.class_dim, each) for each in self._names.values()}
        )
        twins = {"other_feature": "feature", "next_state": "state"}
        return dataset.assign_coords({dim: dataset[twin].values for dim, twin in twins.items() if dim in dataset.dims})

    @property
    def parameters(self) -> xr.Dataset:
        """`to_dataset`, on the input's own feature dimensions and coordinates: `means` are profiles or maps.

        They are in the original units, even after `pca`, and NaN in cells that had no value. With several such
        variables, each has its own, as in `means_temp`. Only what is named `reduced_...` is standardised or projected.
        """
        dataset = self.to_dataset()
        if "expected_value" in dataset and "means" not in dataset:
            dataset["means"] = dataset["expected_value"]
        if self.schema is None or not self.schema.layout.feature_dims:
            return dataset
        return on_feature_dims(dataset, self.schema, preprocessing_of(self.emission).principal_axes)

    def _repr_html_(self) -> str:
        table = self.table().to_html(max_rows=24, max_cols=12, float_format="{:.4g}".format)
        slopes = slope_tables(self.latent, self.emission, self.features, self.class_dim)
        more = "".join(
            frame.to_html(max_rows=24, max_cols=12, index=False, float_format="{:.4g}".format) for frame in slopes
        )
        return f"<div><p>{html.escape(self.title)}</p>{table}{more}</div>"

    @property
    def title(self) -> str:
        """The first line of the printed model."""
        return (
            f"{type(self).__name__}: {self.n_components} {self.class_dim}{'s' * (self.n_components > 1)}, "
            f"{self.emission.n_features} feature{'s' * (self.emission.n_features > 1)}, {title_of(self.emission)}"
        )

    def __repr__(self) -> str:
        tables = [self.table().reset_index(), *slope_tables(self.latent, self.emission, self.features, self.class_dim)]
        style: Any = {"max_rows": 24, "max_cols": 10, "index": False, "float_format": "{:.4g}".format}
        return f"{self.title}\n" + "\n\n".join(table.to_string(**style) for table in tables)


def emission_prefix(kind: type[Model], family: str) -> str:
    """Only where a parameter of the emission has the name of one of the model's."""
    return "emission_" if kind.dimensions.keys() & set(family_named(family).argument_names) else ""


def labelled_parameters(model: Model) -> tuple[xr.Dataset, dict[str, Any]]:
    """Every parameter array, and the description of the emission."""
    latent = model.latent
    arrays = ParameterArrays(model.class_dim)
    arrays.variables.update({name: (dims, getattr(latent, name)) for name, dims in latent.dimensions.items()})
    arrays.coordinates.update(latent.parameter_coordinates())
    emission = describe(model.emission, emission_prefix(type(model), model.emission.family), model.features, arrays)

    dataset = xr.Dataset(arrays.variables, {model.class_dim: np.arange(model.n_components)})
    if dataset.sizes.get("feature") == len(model.features):
        dataset.coords["feature"] = [str(feature) for feature in model.features]
    for name, coordinate in arrays.coordinates.items():
        dataset.coords[name] = coordinate
    return dataset, emission


class Scorable(Protocol):
    """What the calls that only read a model take in its place, such as an array of models."""

    @property
    def scorer(self) -> Model:
        """One model that scores every row. It is never fitted or drawn from."""


def scorer_of(model: Scorable) -> Model:
    """Check a caller's argument, and give the model that scores for it."""
    if not isinstance(model, Predictor):
        require_model(model)
    return model.scorer


def require_model(model: Any) -> None:
    if not isinstance(model, Model):
        hint = " Pass its .model." if hasattr(model, "model") else ""
        if isinstance(model, Predictor):
            raise BigmixError(
                "This call cannot be used with by, which made a model for each group. Choose one with .sel."
            )
        hint = " Convert it with from_sklearn or from_hmmlearn." if hasattr(model, "get_params") else hint
        raise BigmixError(f"model must be a Mixture or an HMM, not a {type(model).__name__}.{hint}")
