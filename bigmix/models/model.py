"""What mixtures and HMMs have in common."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bigmix.emissions.contract import Emission, Finding, Rules, Statistics
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats, Integers
from bigmix.parameters import Parameterised
from bigmix.schema import Feature, Schema

# A component that holds less than this many observations is reported as empty.
_FEW_OBSERVATIONS = 1e-3


class Model(Parameterised, ABC):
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
        self.emission = emission
        self.schema = schema

    @property
    def n_components(self) -> int:
        return self.emission.n_components

    @property
    def features(self) -> tuple[Feature, ...]:
        """The features in the order of the parameters; unnamed if the model has met no data."""
        if self.schema is None:
            return tuple(Feature(index=i) for i in range(self.emission.n_features))
        return self.schema.features

    @property
    def n_parameters(self) -> int:
        """The number of free parameters, as AIC and BIC count them."""
        arrays = [getattr(self, name) for name in self.dimensions]
        return self.emission.n_parameters + sum(a.size - a.size // a.shape[-1] for a in arrays)

    @abstractmethod
    def _updated_probabilities(self, totals: Statistics, rules: Rules) -> tuple[dict[str, Any], list[Finding]]:
        """The M-step of the model's own probabilities."""

    def empty_totals(self, learn: bool) -> Statistics:
        """The sums of a pass over no data: the likelihood and, to `learn`, what an M-step needs."""
        totals: Statistics = dict.fromkeys(("log_likelihood", "observed", "missing", "weight"), 0.0)
        if learn:
            totals["emission"] = self.emission.empty_statistics()
            totals["occupancy"] = np.zeros(self.n_components)
        return totals

    def updated(self, totals: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        """The M-step."""
        emission, findings = self.emission.updated(totals["emission"], rules)
        probabilities, more = self._updated_probabilities(totals, rules)
        occupancy: Floats = totals["occupancy"]
        empty = np.flatnonzero(occupancy / occupancy.sum() * totals["observed"] < _FEW_OBSERVATIONS)
        text = "is empty: it is unused, with no observations to learn its parameters from"
        findings += [Finding("empty", int(k), text) for k in empty]
        return self.replace(emission=emission, **probabilities), findings + more

    def _columns(self) -> dict[str, Floats]:
        """The model's own numbers for each class, by heading."""
        return {name: getattr(self, name) for name, dims in self.dimensions.items() if len(dims) == 1}

    def table(self) -> pd.DataFrame:
        """One row for each class: its probabilities, and its mean of each feature."""
        means = self.emission.summary([str(feature) for feature in self.features])
        return pd.DataFrame({**self._columns(), **means}).rename_axis(self.class_dim)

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
