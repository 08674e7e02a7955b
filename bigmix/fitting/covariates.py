"""The covariates' means and deviations, which give a fit its centres; and the check for collinear ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any, NamedTuple, Self

import numpy as np

from bigmix import limits
from bigmix.blocks.blocks import Blocks
from bigmix.blocks.moments import Moments, covariate_moments
from bigmix.emissions.base import Emission
from bigmix.emissions.covariates import OF_CLASSES, OF_EMISSION, Role
from bigmix.emissions.effects import Effects, columns_of
from bigmix.emissions.regression import REGRESSIONS, Regression, parts_of, with_parts
from bigmix.errors import BigmixError, NoObservationsError, listing
from bigmix.kernels.memory import Floats
from bigmix.models import Model
from bigmix.models.slopes import lag_names
from bigmix.models.terms import Terms
from bigmix.schema import Feature

# The least share of its variance that the others must leave of a covariate.
_COLLINEAR = 1e-10
# In deviations. Sums about a centre that is farther from the mean lose their digits.
_FARTHEST_CENTRE = 100


class _Columns(NamedTuple):
    names: list[str]
    each: Moments
    complete: Moments

    def require_rows(self, terms: Terms) -> None:
        """Of each category of the text covariates."""
        for term, categories in (terms.categories or {}).items():
            own = columns_of([term], {term: categories})
            if own[0] in self.names and self.each.weight[self.names.index(own[0])]:
                shares = self.each.mean[[self.names.index(name) for name in own]]
                for category in compress(categories, np.append(1 - shares.sum(), shares) < 1e-14):
                    raise BigmixError(
                        f"No row that can be used has {term}={category}, so that category can have no slope. Set it to "
                        "NaN, or join it to another. To refine a model without it, fix the slopes."
                    )

    def checked(self, names: Sequence[str]) -> tuple[Floats, Floats]:
        """The means and deviations of some."""
        own = [self.names.index(name) for name in names]
        weights, means, scatters, largest = (values[own] for values in self.each)
        deviations = np.sqrt(scatters / np.where(weights > 0, weights, 1.0))
        for is_faulty, fault in (
            (weights == 0, "has no value"),
            ((largest > 1e100) | ((largest > 0) & (largest < 1e-100)), "is too large or too small for sums of squares"),
            (~(deviations > 1e-14 * largest), "does not vary"),
        ):
            for name in islice(compress(names, is_faulty), 1):
                raise BigmixError(f"The covariate {name!r} {fault}, so it can have no slope. Leave it out, or mend it.")
        scatter = self.complete.scatter[np.ix_(own, own)]
        if 2 * self.complete.weight[0] > weights.max() and (widths := np.sqrt(scatter.diagonal())).all():
            spectrum, vectors = np.linalg.eigh(scatter / np.outer(widths, widths))
            if len(involved := np.flatnonzero((np.abs(vectors[:, spectrum < _COLLINEAR]) > 1e-4).any(axis=1))):
                raise BigmixError(
                    f"The covariates {listing([names[i] for i in involved.tolist()])} are collinear: one follows from "
                    "the others, so their slopes cannot be told apart. Leave one out."
                )
        return means, deviations


def _blanks(terms: Terms, features: Sequence[Feature]) -> dict[Role, tuple[Effects, list[str]]]:
    """For each role that has covariates: effects on them all, and the names of their columns."""
    blanks, categories = {}, terms.categories or {}
    for role, own in terms.by_role.items():
        lags = terms.lags * (role == OF_EMISSION)
        limits.COVARIATES.require(lags * len(terms.lags_by_feature))
        if names := [*columns_of(own, categories), *lag_names(features[: len(terms.lags_by_feature)], lags)]:
            blanks[role] = Effects(np.zeros((1, len(names))), own, categories=categories), names
    return blanks


def measure(blocks: Blocks, is_categorical: Sequence[bool], terms: Terms, features: Sequence[Feature]) -> list[Any]:
    """One pass, as a checkpoint can keep it."""
    blanks = {role: effects for role, (effects, _) in _blanks(terms, features).items()}
    return [list(each) for each in covariate_moments(blocks, is_categorical, blanks)]


@dataclass(frozen=True)
class Covariates:
    terms: Terms
    features: Sequence[Feature]
    by_role: dict[Role, _Columns]

    @classmethod
    def of(cls, terms: Terms, features: Sequence[Feature], measured: Sequence[Any]) -> Self:
        moments, blanks = (Moments(*each) for each in measured), _blanks(terms, features)
        if OF_EMISSION in blanks and not Moments(*measured[0]).weight.any():
            needed = listing(blanks[OF_EMISSION][1])
            raise NoObservationsError(
                f"There are no observations to fit: none has a value, with all of {needed} beside it."
            )
        return cls(
            terms,
            features,
            {role: _Columns(names, next(moments), next(moments)) for role, (_, names) in blanks.items()},
        )

    def _no_effects(self, role: Role, shape: tuple[int, ...], lagged: Sequence[str] = ()) -> Effects:
        terms, categories = self.terms.by_role[role], self.terms.categories or {}
        self.by_role[role].require_rows(self.terms)
        means, deviations = self.by_role[role].checked([*columns_of(terms, categories), *lagged])
        return Effects(np.zeros((*shape, len(means))), terms, means, categories=categories, deviations=deviations)

    def of_classes(self, shape: tuple[int, ...]) -> Effects | None:
        """With slopes of zero."""
        return self._no_effects(OF_CLASSES, shape) if self.terms.of_classes else None

    def regressed(self, emission: Emission) -> Emission:
        """With slopes of zero, in each part that can have some."""

        def change(part: Emission, features: Sequence[Feature]) -> Emission:
            kind = REGRESSIONS.get(type(part))
            lags = self.terms.lags if kind and kind.takes_lags else 0
            if not (kind and (lags or self.terms.of_emission)):
                return part
            return kind(
                part, self._no_effects(OF_EMISSION, part.expected_values.shape, lag_names(features, lags)), lags
            )

        return with_parts(emission, (change(*each) for each in parts_of(emission, self.features)))

    def _fit_for(self, holder: Any, role: Role, lagged: Sequence[str], is_free: bool) -> Any:
        self.by_role[role].require_rows(self.terms)
        means, deviations = self.by_role[role].checked([*holder.effects.columns, *lagged])
        is_far = np.abs(means - holder.effects.centre) > _FARTHEST_CENTRE * deviations
        holder = holder._about(np.where(is_far, means, holder.effects.centre)) if is_far.any() and is_free else holder
        return holder.replace(effects=holder.effects.replace(deviations=deviations))

    def suited(self, model: Model, fixed: frozenset[str]) -> Model:
        """To be refined. It keeps each centre that is near the data, or at which a parameter is fixed."""
        are_fixed = {name.rpartition(".")[2] for name in fixed}
        parts = (
            self._fit_for(part, OF_EMISSION, lag_names(own, part.lags), are_fixed.isdisjoint(["means", "rates"]))
            if isinstance(part, Regression) and "slopes" not in are_fixed
            else part
            for part, own in parts_of(model.emission, self.features)
        )
        latent, is_free = model.latent, are_fixed.isdisjoint(["transition", "weights"]) and not model.latent.settings
        if latent.effects and are_fixed.isdisjoint(["transition_slopes", "weight_slopes"]):
            latent = self._fit_for(latent, OF_CLASSES, (), is_free)
        return model.of(latent, with_parts(model.emission, parts), model.schema)
