"""The covariates of a fit: which the call asks for, where they lie in the data, and whether each can have a slope."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from bigmix import limits
from bigmix.blocks.blocks import Blocks
from bigmix.blocks.moments import FeatureMoments, covariate_moments
from bigmix.em.em import require_number
from bigmix.emissions.base import Emission
from bigmix.emissions.regression import REGRESSIONS, Regression, lag_names, lag_order, with_regressions
from bigmix.emissions.support.covariates import OF_CLASSES, OF_EMISSION, Role
from bigmix.emissions.support.effects import Effects, Spread, as_terms, columns_of
from bigmix.emissions.support.parts import parts_of, with_parts
from bigmix.emissions.support.preprocessing import NO_PROJECTED_LAGS
from bigmix.errors import BigmixError, NoObservationsError, listing
from bigmix.fitting.options import Options
from bigmix.kernels.memory import Floats
from bigmix.models import Model
from bigmix.models.covariate_spec import CovariateSpec, covariate_spec_of
from bigmix.models.mixture import NO_LAGS
from bigmix.schema import Feature, Label
from bigmix.storage.checkpoint import Checkpoint

# The least share of its variance that the others must leave of a covariate.
_COLLINEAR = 1e-10


def covariates_asked_for(options: Options, kind: str) -> CovariateSpec:
    """Check the keywords that name covariates and lags, for a model of this kind."""
    require_number("lags", options.lags, 0, whole=True)
    limits.COVARIATES.require(options.lags)

    if kind == "hmm":
        if as_terms("weight_covariates", options.weight_covariates):
            raise BigmixError("weight_covariates cannot be used with an HMM. Use transition_covariates.")
        if options.lags and options.reduction.changes_features:
            raise BigmixError(NO_PROJECTED_LAGS)
        of_classes = as_terms("transition_covariates", options.transition_covariates)
    else:
        if as_terms("transition_covariates", options.transition_covariates):
            raise BigmixError("transition_covariates cannot be used with a mixture. Use weight_covariates.")
        if options.lags:
            raise BigmixError(NO_LAGS)
        of_classes = as_terms("weight_covariates", options.weight_covariates)
    return CovariateSpec(as_terms("covariates", options.covariates), of_classes, int(options.lags))


def require_same_covariates(model: Model, options: Options) -> None:
    """Refuse keywords that name other covariates than a model to refine has. They may name none."""
    spec = covariates_asked_for(options, model.kind)
    if spec and spec != replace(covariate_spec_of(model), categories=None, lags_by_feature=()):
        raise BigmixError(
            "The model to start from has other covariates or lags than these. Leave them out, or fit afresh."
        )


class _Design(NamedTuple):
    """The moments of the columns of one design matrix, over the observed rows."""

    names: list[str]
    categories: Mapping[str, Sequence[Label]]
    """The categories of each covariate that is text."""
    marginal: FeatureMoments
    """Each column's moments, over the rows that have it."""
    joint: FeatureMoments
    """The moments of all columns, over the rows that have them all."""

    def spread_of(self, names: Sequence[str]) -> Spread:
        """Look up some columns, and refuse them if one can have no slope."""
        for term, categories in self.categories.items():
            self._require_every_category(term, categories)

        positions = [self.names.index(name) for name in names]
        weights, means, scatters, largest = (values[positions] for values in self.marginal)
        deviations = np.sqrt(scatters / np.where(weights > 0, weights, 1.0))
        _require_variation(names, weights, deviations, largest)

        # Few complete rows may be collinear by chance.
        if 2 * self.joint.weight[0] > weights.max():
            _require_independence(names, self.joint.scatter[np.ix_(positions, positions)])
        return Spread(means, deviations)

    def _require_every_category(self, term: str, categories: Sequence[Label]) -> None:
        indicators = columns_of([term], {term: categories})
        if indicators[0] not in self.names:
            return
        positions = [self.names.index(name) for name in indicators]
        if not self.marginal.weight[positions[0]]:
            return

        # The first category has no indicator.
        frequencies = self.marginal.mean[positions]
        absent = np.flatnonzero(np.append(1 - frequencies.sum(), frequencies) < 1e-14)
        if len(absent):
            raise BigmixError(
                f"No row that can be used has {term}={categories[absent[0]]}, so that category can have no slope. "
                "Set it to NaN, or join it to another. To refine a model without it, fix the slopes."
            )


def _require_variation(names: Sequence[str], weights: Floats, deviations: Floats, largest: Floats) -> None:
    faults = {
        "has no value": weights == 0,
        "is too large or too small for sums of squares": (largest > 1e100) | ((largest > 0) & (largest < 1e-100)),
        "does not vary": ~(deviations > 1e-14 * largest),
    }
    for fault, is_faulty in faults.items():
        if is_faulty.any():
            name = names[int(is_faulty.argmax())]
            raise BigmixError(f"The covariate {name!r} {fault}, so it can have no slope. Leave it out, or mend it.")


def _require_independence(names: Sequence[str], scatter: Floats) -> None:
    widths = np.sqrt(scatter.diagonal())
    if not widths.all():
        return
    spectrum, vectors = np.linalg.eigh(scatter / np.outer(widths, widths))
    null_space = vectors[:, spectrum < _COLLINEAR]
    involved = [name for name, entries in zip(names, null_space, strict=True) if (np.abs(entries) > 1e-4).any()]
    if involved:
        raise BigmixError(
            f"The covariates {listing(involved)} are collinear: one follows from the others, so their slopes cannot "
            "be told apart. Leave one out."
        )


def _column_names(spec: CovariateSpec, features: Sequence[Feature]) -> dict[Role, list[str]]:
    """Name the columns of the emission's design matrix, and of the classes', if they have any."""
    categories = spec.categories or {}
    n_features = len(spec.lags_by_feature)
    limits.COVARIATES.require(spec.lags * n_features)
    names: dict[Role, list[str]] = {
        OF_EMISSION: [*columns_of(spec.of_emission, categories), *lag_names(features[:n_features], spec.lags)],
        OF_CLASSES: columns_of(spec.of_classes, categories),
    }
    return {role: columns for role, columns in names.items() if columns}


@dataclass(frozen=True)
class Covariates:
    """What one pass found of a fit's covariates. A fit without any has no design, and its models pass unchanged."""

    spec: CovariateSpec
    features: Sequence[Feature]
    designs: Mapping[Role, _Design]

    @classmethod
    def measure(
        cls,
        spec: CovariateSpec,
        features: Sequence[Feature],
        blocks: Blocks,
        is_categorical: Sequence[bool],
        checkpoint: Checkpoint,
    ) -> Self:
        """Read the data once, unless there are no covariates."""
        if not spec:
            return cls(spec, features, {})
        names = _column_names(spec, features)
        categories = spec.categories or {}

        # Effects with a centre of zero make a design of the covariates as they are.
        blanks = {
            role: Effects(np.zeros((1, len(columns))), spec.by_role[role], categories=categories)
            for role, columns in names.items()
        }
        stored = checkpoint.recall("covariates", partial(covariate_moments, blocks, is_categorical, blanks))
        moments = [FeatureMoments(*fields) for fields in stored]
        designs = {
            role: _Design(columns, categories, marginal=moments[2 * i], joint=moments[2 * i + 1])
            for i, (role, columns) in enumerate(names.items())
        }

        if OF_EMISSION in designs and not designs[OF_EMISSION].marginal.weight.any():
            raise NoObservationsError(
                f"There are no observations to fit: none has a value, with all of {listing(names[OF_EMISSION])} "
                "beside it."
            )
        return cls(spec, features, designs)

    @property
    def n_passes(self) -> int:
        """How many times `measure` read the data."""
        return 1 if self.designs else 0

    def _spread_of(self, role: Role, names: Sequence[str]) -> Spread:
        return self.designs[role].spread_of(names)

    def _zero_effects(self, role: Role, shape: tuple[int, ...], lagged: Sequence[str] = ()) -> Effects:
        terms = self.spec.by_role[role]
        categories = self.spec.categories or {}
        spread = self._spread_of(role, [*columns_of(terms, categories), *lagged])
        return Effects.zero(shape, terms, categories, spread)

    def of_classes(self, shape: tuple[int, ...]) -> Effects | None:
        """Make slopes of zero for weights or transitions of this shape. It gives None if they have no covariates."""
        return self._zero_effects(OF_CLASSES, shape) if OF_CLASSES in self.designs else None

    def regressed(self, emission: Emission) -> Emission:
        """Give slopes of zero to each part of an emission that can have some."""
        if OF_EMISSION not in self.designs:
            return emission
        parts = (self._regressed_part(part, features) for part, features in parts_of(emission, self.features))
        return with_parts(emission, parts)

    def _regressed_part(self, part: Emission, features: Sequence[Feature]) -> Emission:
        n_lags = lag_order(type(part), self.spec.lags)
        if type(part) not in REGRESSIONS or not (n_lags or self.spec.of_emission):
            return part
        effects = self._zero_effects(OF_EMISSION, part.expected_values.shape, lag_names(features, n_lags))
        return REGRESSIONS[type(part)](part, effects, n_lags)

    def suited(self, model: Model, fixed: frozenset[str]) -> Model:
        """Prepare a model to be refined: its emission and its latent process each adapt to their covariates."""
        if not self.designs:
            return model
        fixed_names = {path.rpartition(".")[2] for path in fixed}

        def suit(regression: Regression, positions: Sequence[int]) -> Regression:
            features = [self.features[i] for i in positions]
            return regression.suited_to(partial(self._spread_of, OF_EMISSION), features, fixed_names)

        latent = model.latent.suited_to(partial(self._spread_of, OF_CLASSES), fixed_names)
        return model.of(latent, with_regressions(model.emission, suit), model.schema)
