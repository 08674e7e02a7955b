"""The principal axes of a variable with so many features that a full eigendecomposition would take most of a fit."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bigmix.blocks.blocks import Blocks
from bigmix.blocks.moments import FeatureMoments, moments
from bigmix.blocks.wide import WeightedRows, gather_rows, scatter_times
from bigmix.em.low_rank import LowRankModel, fit_low_rank
from bigmix.fitting.principal_axes import AxisRule, PrincipalAxes, axes_by_products, axes_of_matrix, axes_of_rows
from bigmix.kernels.memory import Floats

MOST_GATHERED = 2**24
"""The most values of one variable that are held in memory."""
# The sample on which a model for filling gaps is fitted has so many values, if its rows are within the bounds.
_SAMPLED_VALUES = 2**22
_FEWEST_ROWS = 100
_MOST_ROWS = 3000


class CentredAxes(NamedTuple):
    mean: Floats
    principal: PrincipalAxes


@dataclass(frozen=True)
class ManyFeatures:
    """A variable, with what the first pass found of it."""

    name: str
    span: range
    rule: AxisRule
    marginal: FeatureMoments
    scales: Floats

    def axes_in_memory(self, rows: WeightedRows) -> CentredAxes:
        """Find the axes from all of its rows, which are fewer than its features."""
        values = rows.values
        filler = None
        if np.isnan(values).any():
            picked = slice(self._sample_size)
            filler = fit_low_rank(values[picked], rows.weights[picked], self.marginal.mean, self.scales)
            values = filler.filled(values)

        shares = rows.weights / rows.weights.sum()
        mean = shares @ values
        principal = axes_of_rows(self.name, (values - mean) / self.scales * np.sqrt(shares)[:, None], self.rule)
        return CentredAxes(mean, self._with_noise_of_gaps(principal, filler, rows.weights.sum()))

    def axes_in_passes(self, blocks: Blocks, joint: FeatureMoments, has_gaps: bool) -> CentredAxes:
        """Find the axes from `joint`, the moments of its complete rows, and from further reads where those fail."""
        filler = None
        n_passes = 0
        if has_gaps:
            (sample,) = gather_rows(blocks, [self.span], self._sample_size)
            filler = fit_low_rank(sample.values, sample.weights, self.marginal.mean, self.scales)
            (completed,) = moments(blocks, [self.span], {0: filler})
            joint = completed[0]
            n_passes = 2

        weight = joint.weight.max()
        if joint.scatter.ndim == 2:
            covariance = joint.scatter / np.outer(self.scales * weight, self.scales)
            principal = axes_of_matrix(self.name, covariance, self.rule)
        else:

            def times_covariance(vectors: Floats) -> Floats:
                products = scatter_times(blocks, self.span, joint.mean, vectors / self.scales, filler)
                return products / (self.scales * weight)

            total_variance = (joint.scatter / self.scales**2).sum() / weight
            principal = axes_by_products(self.name, times_covariance, len(self.span), total_variance, self.rule)
        principal = principal._replace(n_passes=principal.n_passes + n_passes)
        return CentredAxes(joint.mean, self._with_noise_of_gaps(principal, filler, weight))

    @property
    def _sample_size(self) -> int:
        size = len(self.span)
        fewest = min(_FEWEST_ROWS, math.ceil(MOST_GATHERED / size))
        return min(max(_SAMPLED_VALUES // size, fewest), _MOST_ROWS)

    def _with_noise_of_gaps(
        self, principal: PrincipalAxes, filler: LowRankModel | None, weight: float
    ) -> PrincipalAxes:
        """Add the noise that the filled values lack to the variance off the axes."""
        if filler is None:
            return principal
        variances = principal.variances.copy()
        variances[-1] += filler.noise * (1 - self.marginal.weight.mean() / weight)
        return principal._replace(variances=variances)
