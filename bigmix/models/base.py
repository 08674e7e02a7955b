"""What mixtures and HMMs have in common."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from bigmix import limits
from bigmix.emissions.base import Emission, Finding, Rules, Statistics, family_named, with_more_sums
from bigmix.emissions.base.optional import default_features_of, family_of, title_of
from bigmix.emissions.base.side_columns import SideColumn, distinct
from bigmix.emissions.noise import WithNoise, n_clusters_of
from bigmix.emissions.projected import preprocessing_of, without_preprocessing
from bigmix.emissions.support.effects import Effects
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats, Integers
from bigmix.models.emission_record import ParameterArrays, describe
from bigmix.models.feature_columns import Column, feature_columns
from bigmix.models.latent import LatentProcess
from bigmix.models.logit import Logits
from bigmix.models.maps import on_feature_dims
from bigmix.models.part_names import with_part_names
from bigmix.models.predictor import Predictor
from bigmix.models.printing import Printout, as_html, as_text, columns_to_show, counted, notes_on, slopes_to_show
from bigmix.models.slopes import slope_tables
from bigmix.parameters import Nested
from bigmix.schema import Feature, Schema

# A component that holds less than this many observations is reported as empty.
_FEW_OBSERVATIONS = 1e-3
# The second axis of a square parameter has the labels of the first.
_TWIN_DIMS = {"other_feature": "feature", "next_state": "state"}


def size_of(emission: Emission) -> int:
    """Check a caller's argument, and give its number of components."""
    if not isinstance(emission, Emission):
        raise BigmixError(f"emission must be a family such as Gaussian, not {type(emission).__name__}.")
    return emission.n_components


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
    varying_type: ClassVar[type[Logits]]
    """The latent process that depends on covariates."""

    def __init__(self, latent: LatentProcess, emission: Emission, schema: Schema | None) -> None:
        if schema is not None and len(schema.features) != emission.n_features:
            raise BigmixError(
                f"The schema names {len(schema.features)} features, but the emission has {emission.n_features}."
            )
        limits.COMPONENTS.require(emission.n_components)
        limits.FEATURES.require(without_preprocessing(emission).n_features)
        self._latent = latent
        self.emission = emission
        self.schema = schema
        self.effects = latent.effects
        for name in self.dimensions:
            setattr(self, name, getattr(latent, name))

    @classmethod
    def latent_with(cls, plain: LatentProcess, effects: Effects | None) -> LatentProcess:
        """Let a latent process depend on covariates, if there are any."""
        return plain if effects is None else cls.varying_type.around(plain, effects)

    @classmethod
    def of(cls, latent: LatentProcess, emission: Emission, schema: Schema | None = None) -> Self:
        """Make a model from its parts, where the constructor takes the latent process's parameters."""
        model = cls.__new__(cls)
        Model.__init__(model, latent, emission, schema)
        return model

    def __reduce__(self) -> tuple[Callable[..., Self], tuple[Any, ...]]:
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
        """The latent process and the emission, by name.

        The name of the latent process is empty, so that parameters are called `weights`, `emission.means` and so on.
        """
        return {"": self._latent, "emission": self.emission}

    def with_members(self, members: Mapping[str, Any]) -> Self:
        return self.of(members[""], members["emission"], self.schema)

    def member_statistics(self, statistics: Statistics) -> Mapping[str, Statistics]:
        return {"": statistics, "emission": statistics["emission"]}

    def take(self, order: Integers) -> Self:
        taken = super().take(order)
        if self.schema is None:
            return taken
        return self.of(taken.latent, taken.emission, self.schema.take(order))

    def _names_in(self, member: str, names: Collection[str]) -> dict[str, str]:
        """Pick the parameter names that mean those of one member.

        Where the process and the emission both have `weights`, the bare name is the process's.
        """
        if member:
            names = [name for name in names if name not in self.dimensions]
        return super()._names_in(member, names)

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
        """Give the factor that converts each variable whose units are not its family's, as degrees are not.

        The units are those of the data's `features` where they have some, and otherwise the model's.
        """
        features = features or self.features
        position_of_variable = {feature.variable: i for i, feature in enumerate(features)}
        factors = {}
        for variable, i in position_of_variable.items():
            units = features[i].units or self.features[i].units
            if units:
                family, _ = family_of(self.emission, i)
                factors[variable] = family.unit_factor(units)
        return {variable: factor for variable, factor in factors.items() if factor != 1}

    @property
    def feature_factors(self) -> Floats:
        """The `unit_factors`, one for each feature."""
        factors = self.unit_factors()
        return np.array([factors.get(feature.variable, 1.0) for feature in self.features])

    def expected_numbers(self) -> Floats | None:
        """Give each class's mean in the data's units, with NaN for categories. It is None if all are categories."""
        is_number = [vocabulary is None for vocabulary in self.emission.vocabularies]
        if not any(is_number):
            return None
        return np.where(is_number, self.emission.expected_values / self.feature_factors, np.nan)

    def empty_totals(self, learn: bool) -> Statistics:
        """Give the sums of a pass over no data: the likelihood and, to `learn`, what an M-step needs."""
        totals: Statistics = dict.fromkeys(("log_likelihood", "observed", "missing", "weight"), 0.0)
        if learn:
            totals["emission"] = self.emission.empty_statistics()
            totals["occupancy"] = np.zeros(self.n_components)
            totals.update(self._latent.empty_statistics())
        return totals

    def updated(
        self, totals: Statistics, rules: Rules, prior_sums: Statistics | None = None
    ) -> tuple[Self, list[Finding]]:
        """Take the M-step from the data's totals plus the priors' sums.

        Empty classes are found from the data's alone. Noise may be empty without a finding.
        """
        sums = with_more_sums(totals, prior_sums or {})
        emission, of_emission = self.emission.updated(sums["emission"], self.rules_for_emission(rules))
        latent, of_latent = self._latent.updated(sums, rules)
        empty = [finding for finding in _empty_classes(totals) if finding.component < n_clusters_of(emission)]
        findings = [*of_emission, *empty, *self._latent.unobserved(totals), *of_latent]
        return self.of(latent, emission, self.schema).with_fixed(self, rules.fixed), findings

    def rules_for_emission(self, rules: Rules) -> Rules:
        """Give the rules with the fixed parameters as the emission names them."""
        if not rules.fixed:
            return rules
        return replace(rules, fixed=frozenset(self._names_in("emission", rules.fixed)))

    @property
    def unrecorded(self) -> tuple[tuple[int, int], ...]:
        """The pairs of a class and a feature of which its fit saw no value."""
        return tuple(pair for pair in self.schema.unrecorded if pair[0] < self.n_components) if self.schema else ()

    def table(self) -> pd.DataFrame:
        """Give one row for each class: its probabilities, and its mean and spread of each feature.

        They are NaN for a feature of which the class had no recorded value.
        """
        return _table(self, feature_columns(self.emission, self.features, self.feature_factors, self.unrecorded))

    def to_dataset(self) -> xr.Dataset:
        """Give the parameters on named dimensions, and `expected_value`: each class's mean in the data's units.

        Those of a product's part begin with its variables' names, as in `rain_means`.
        """
        return with_part_names(with_stored_names(self), self.emission, self.features)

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

    @property
    def title(self) -> str:
        """The first line of the printed model."""
        classes = counted(self.n_components, self.class_dim)
        features = counted(self.emission.n_features, "feature")
        return f"{type(self).__name__}: {classes}, {features}, {title_of(self.emission)}"

    def __repr__(self) -> str:
        return as_text(printout_of(self))

    def _repr_html_(self) -> str:
        return as_html(printout_of(self))


def _table(model: Model, columns: Sequence[Column]) -> pd.DataFrame:
    names = {"name": list(model.schema.names)} if model.schema and model.schema.names else {}
    of_emission = {column.heading: column.values for column in columns}
    return pd.DataFrame({**names, **model.latent.summary(), **of_emission}).rename_axis(model.class_dim)


def printout_of(model: Model) -> Printout:
    """Give what is shown of a model in a terminal, a notebook or a report."""
    all_columns = feature_columns(model.emission, model.features, model.feature_factors, model.unrecorded)
    columns, notes = columns_to_show(all_columns, model.features)
    notes += notes_on(model.emission, model.features, model.unrecorded, model.class_dim)
    slopes, slope_notes = slopes_to_show(slope_tables(model.latent, model.emission, model.features, model.class_dim))
    return Printout(model.title, _table(model, columns), slopes, [*notes, *slope_notes])


def emission_prefix(kind: type[Model], family: str) -> str:
    """Give the prefix of the emission's arrays in a file. It has one only if some name is also the model's."""
    return "emission_" if kind.dimensions.keys() & set(family_named(family).argument_names) else ""


def _collected(model: Model) -> tuple[ParameterArrays, dict[str, Any]]:
    """Collect every parameter array, and describe the emission."""
    latent = model.latent
    arrays = ParameterArrays(model.class_dim)
    arrays.variables.update({name: (dims, getattr(latent, name)) for name, dims in latent.dimensions.items()})
    arrays.coordinates.update(latent.parameter_coordinates())
    named = model.emission.clusters if isinstance(model.emission, WithNoise) else model.emission
    emission = describe(model.emission, emission_prefix(type(model), named.family), model.features, arrays)
    return arrays, emission


def with_stored_names(model: Model) -> xr.Dataset:
    """Give what `to_dataset` does, with the parts of a product numbered as in a file."""
    dataset, _ = labelled_parameters(model)
    means = model.expected_numbers()
    if means is not None:
        dataset["expected_value"] = ((model.class_dim, "feature"), means)
        dataset.coords["feature"] = [str(feature) for feature in model.features]
    if hasattr(model.emission, "categories"):
        dataset.coords["category"] = model.emission.categories
    if model.schema and model.schema.names:
        dataset.coords[f"{model.class_dim}_name"] = (model.class_dim, list(model.schema.names))
    for dim, twin in _TWIN_DIMS.items():
        if dim in dataset.dims:
            dataset.coords[dim] = dataset[twin].values
    return dataset


def bare_parameters(model: Model) -> dict[str, Floats]:
    """Give the values of the variables of `with_stored_names`, without the cost of a Dataset."""
    arrays, _ = _collected(model)
    values = {name: array for name, (_, array) in arrays.variables.items()}
    means = model.expected_numbers()
    if means is not None:
        values["expected_value"] = means
    return values


def labelled_parameters(model: Model) -> tuple[xr.Dataset, dict[str, Any]]:
    """Give every parameter array, and the description of the emission."""
    arrays, emission = _collected(model)
    dataset = xr.Dataset(arrays.variables, {model.class_dim: np.arange(model.n_components)})
    if dataset.sizes.get("feature") == len(model.features):
        dataset.coords["feature"] = [str(feature) for feature in model.features]
    for name, coordinate in arrays.coordinates.items():
        dataset.coords[name] = coordinate
    return dataset, emission
