"""From the options `standardize` and `pca`, and the data's moments, to the step that preprocesses a fit's data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from numbers import Integral, Real
from typing import NamedTuple, Self

import numpy as np

from bigmix import limits
from bigmix.blocks.blocks import Blocks
from bigmix.blocks.moments import WIDE, FeatureMoments, Kind, moments, moments_of_rows
from bigmix.blocks.wide import gather_rows
from bigmix.em.ppca import fit_factors
from bigmix.em.subsample import Reservoir
from bigmix.emissions.covariance.floor import require_squares
from bigmix.emissions.support.preprocessing import NO_PREPROCESSING, Preprocessing
from bigmix.emissions.support.projection import Projection
from bigmix.errors import BigmixError, listing
from bigmix.fitting.many_features import MOST_GATHERED, ManyFeatures
from bigmix.fitting.principal_axes import (
    MANY,
    AxisRule,
    NumberOfAxes,
    PrincipalAxes,
    ShareOfVariance,
    axes_of_matrix,
)
from bigmix.kernels.memory import Floats
from bigmix.schema import Feature
from bigmix.storage.checkpoint import Checkpoint

Pca = int | float | Mapping[str, int | float] | None
"""A number of axes or a share of the variance, for every variable or for some by name."""

# The size of the sample on which a model for filling gaps is fitted.
_ROWS_FOR_FACTORS = 3000


class ReductionOptions(NamedTuple):
    standardize: bool
    pca: Pca

    @property
    def feature_limit(self) -> limits.Limit:
        """The most features that the data may have."""
        return limits.FEATURES if self.pca is None else limits.FEATURES_BEFORE_PCA

    @property
    def changes_features(self) -> bool:
        return self.standardize or self.pca is not None


class FoundStep(NamedTuple):
    step: Preprocessing
    n_passes: int
    """How many times the data was read to find it."""


@dataclass(frozen=True)
class _Variable:
    name: str
    features: Sequence[Feature]
    span: range
    """The positions of its features among all."""
    is_standardised: bool

    @property
    def size(self) -> int:
        return len(self.features)

    @property
    def is_wide(self) -> bool:
        return self.size > WIDE

    @property
    def has_many(self) -> bool:
        return self.is_wide or self.size > MANY

    def is_short(self, n_rows: int) -> bool:
        """Whether its rows take less memory than a covariance matrix would, and little enough to be held."""
        return self.size > max(MANY, n_rows) and n_rows * self.size <= MOST_GATHERED

    def scales(self, marginal: FeatureMoments) -> Floats:
        """Return what each feature is divided by. A constant is divided by its own size, and zero by one."""
        empty = [feature for feature, weight in zip(self.features, marginal.weight, strict=True) if weight == 0]
        if empty:
            raise BigmixError(f"There are no values of {listing(empty)}. Leave those features out.")
        require_squares(marginal.largest)
        if not self.is_standardised:
            return np.ones(self.size)

        deviations = np.sqrt(marginal.scatter / marginal.weight)
        sizes = np.abs(marginal.mean)
        return np.where(deviations > 1e-15 * sizes, deviations, np.where(sizes == 0, 1.0, sizes))


@dataclass(frozen=True)
class Reduction:
    """What is to be done with each variable. Counts and categories are left as they are."""

    variables: Sequence[_Variable]
    rules: Mapping[int, AxisRule]
    """How many axes to keep of each variable that gets some, by its position."""

    @classmethod
    def of(cls, features: Sequence[Feature], is_real: Sequence[bool], options: ReductionOptions) -> Self:
        """Check the options against the features. `is_real` tells which may be standardised and rotated."""
        variables = []
        start = 0
        for name, run in groupby(features, key=lambda feature: feature.variable):
            members = list(run)
            span = range(start, start + len(members))
            variables.append(_Variable(name or "The data", members, span, options.standardize and is_real[start]))
            start = span.stop

        rules = _axis_rules(variables, is_real, options.pca)
        limits.FEATURES.require(sum(variable.size for i, variable in enumerate(variables) if i not in rules))
        return cls(variables, rules)

    @property
    def is_of_maps(self) -> bool:
        """Whether axes are wanted of maps: of features with several coordinates, or of very many."""
        if not self.rules:
            return False
        is_stacked = len(self.variables[0].features[0].coordinates) > 1
        return is_stacked or any(self.variables[i].is_wide for i in self.rules)

    def find(self, blocks: Blocks, draw: Callable[[int], Reservoir], checkpoint: Checkpoint) -> FoundStep:
        """Read the data, if anything is to change. `draw` takes a sample of a given size, which gaps call for."""
        changed = [i for i, variable in enumerate(self.variables) if variable.is_standardised or i in self.rules]
        if not changed:
            return FoundStep(NO_PREPROCESSING, 0)
        arguments, n_passes = checkpoint.recall("projection", partial(self._compute, changed, blocks, draw))
        return FoundStep(Projection(**arguments), n_passes)

    @property
    def _spans(self) -> list[range]:
        return [variable.span for variable in self.variables]

    def _compute(
        self, changed: Sequence[int], blocks: Blocks, draw: Callable[[int], Reservoir]
    ) -> tuple[dict[str, object], int]:
        """Return the arguments of the projection and the number of passes, as a checkpoint can keep them."""
        short = [i for i in self.rules if self.variables[i].is_short(blocks.source.n_rows)]
        in_memory = {}
        n_passes = 0
        if short:
            gathered = gather_rows(blocks, [self._spans[i] for i in short], blocks.source.n_rows)
            in_memory = dict(zip(short, gathered, strict=True))
            n_passes += 1

        marginal = {i: moments_of_rows(rows) for i, rows in in_memory.items()}
        joint: dict[int, FeatureMoments] = {}
        singly: dict[int, Kind] = {i: "each" for i in changed if i not in short}
        if singly:
            of_each, joint = moments(blocks, self._spans, singly, {i: "complete" for i in self.rules if i in singly})
            marginal |= of_each
            n_passes += 1
        scales = {i: self.variables[i].scales(marginal[i]) for i in changed}

        with_gaps = [i for i in joint if (marginal[i].weight > joint[i].weight * (1 + 1e-12)).any()]
        narrow_with_gaps = [i for i in with_gaps if not self.variables[i].has_many]
        if narrow_with_gaps:
            reservoir = draw(_ROWS_FOR_FACTORS)
            joint |= self._completed_moments(narrow_with_gaps, blocks, reservoir, marginal, scales)
            n_passes += reservoir.n_passes + 1

        means = {i: sums.mean for i, sums in (marginal | joint).items()}
        principal = {}
        for i, rule in self.rules.items():
            variable = self.variables[i]
            many = ManyFeatures(variable.name, variable.span, rule, marginal[i], scales[i])
            if i in short:
                means[i], principal[i] = many.axes_in_memory(in_memory[i])
            elif variable.has_many:
                means[i], principal[i] = many.axes_in_passes(blocks, joint[i], i in with_gaps)
            else:
                covariance = joint[i].scatter / joint[i].weight / np.outer(scales[i], scales[i])
                principal[i] = axes_of_matrix(variable.name, covariance, rule)
            n_passes += principal[i].n_passes
        return self._assembled(means, scales, principal).record(), n_passes

    def _completed_moments(
        self,
        positions: Sequence[int],
        blocks: Blocks,
        reservoir: Reservoir,
        marginal: Mapping[int, FeatureMoments],
        scales: Mapping[int, Floats],
    ) -> dict[int, FeatureMoments]:
        """Fit probabilistic PCA to a sample of some variables, and take their moments with the gaps filled by it."""
        sample = reservoir.sample(_ROWS_FOR_FACTORS)
        factors = {}
        for i in positions:
            span = self.variables[i].span
            values = sample.values[:, span.start : span.stop]
            factors[i] = fit_factors(values, sample.weights, marginal[i].mean, scales[i], self.rules[i].n_axes)
        (completed,) = moments(blocks, self._spans, factors)
        return completed

    def _assembled(
        self, means: Mapping[int, Floats], scales: Mapping[int, Floats], principal: Mapping[int, PrincipalAxes]
    ) -> Projection:
        sizes = [variable.size for variable in self.variables]
        placeholder = [np.zeros(1)]  # A projection's arrays are never empty, even if no variable has axes.
        return Projection(
            offsets=np.concatenate([means.get(i, np.zeros(size)) for i, size in enumerate(sizes)]),
            scales=np.concatenate([scales.get(i, np.ones(size)) for i, size in enumerate(sizes)]),
            axes=np.concatenate([kept.axes.ravel() for kept in principal.values()] or placeholder),
            variances=np.concatenate([kept.variances for kept in principal.values()] or placeholder),
            blocks=[(size, len(principal[i].axes) if i in principal else 0) for i, size in enumerate(sizes)],
        )


NO_REDUCTION = Reduction((), {})


def _axis_rules(variables: Sequence[_Variable], is_real: Sequence[bool], pca: Pca) -> dict[int, AxisRule]:
    if pca is None:
        return {}
    names = [variable.features[0].variable for variable in variables]
    suited = [
        name
        for name, variable in zip(names, variables, strict=True)
        if is_real[variable.span.start] and variable.size > 1
    ]

    wanted: dict[str | None, int | float | None] = {}
    wanted.update(pca.items() if isinstance(pca, Mapping) else dict.fromkeys(suited, pca).items())
    if not wanted or not wanted.keys() <= set(suited):
        raise BigmixError(
            f"pca applies to each real variable with a feature dimension, and here those are {listing(suited)}."
        )
    return {i: _axis_rule(variables[i], wanted[name]) for i, name in enumerate(names) if wanted.get(name) is not None}


def _axis_rule(variable: _Variable, pca: object) -> AxisRule:
    most = variable.size if isinstance(pca, Integral) else 1
    if isinstance(pca, bool) or not isinstance(pca, Real) or not 0 < float(pca) <= most:
        raise BigmixError(
            f"pca of {variable.name!r} must be from 1 to {variable.size} components, "
            f"or a share of variance up to 1.0; not {pca!r}."
        )
    if not isinstance(pca, Integral):
        return ShareOfVariance(float(pca))
    if variable.is_wide:
        limits.AXIS_ENTRIES.require(variable.size * int(pca))
    return NumberOfAxes(int(pca))
