"""Each family's values and parameters in the terms of the compiled search of groups, and back."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import scipy

from bigmix.em.rounding import rounding_in_groups, rounding_of
from bigmix.emissions.covariance import CovarianceType
from bigmix.emissions.gaussian import Gaussian
from bigmix.groups.batch import EXPECTED
from bigmix.groups.rows import GroupRows
from bigmix.kernels.em.stack import PointLayout, Reference
from bigmix.kernels.memory import Array, Floats
from bigmix.models import Model

# A feature that varies less has a variance that underflows.
_LEAST_WIDTH = 1e-140

Arrays = Mapping[str, Floats]
"""Parameters by name, each with a first axis for the groups."""


class Units(Protocol):
    """Converts one family's values and parameters to the kernel's terms, and back."""

    values: Floats
    log_offsets: Floats
    """For each group, what the kernel's log-likelihood leaves out."""
    is_usual: Array

    def to_kernel(self, arrays: Arrays) -> list[Floats]:
        """Give the emission's parts of the points."""

    def from_kernel(self, parts: Arrays) -> dict[str, Floats]:
        """Give the emission's parameters and expected values, from its parts of the points."""

    def find_rounding(self) -> Floats:
        """Find the step of each group's features, or zero, in the data's units."""

    def floors_of(self, steps: Floats) -> Floats:
        """Give the least variances of features with these steps."""

    def scaled_reference(self, reference: Reference, layout: PointLayout) -> Reference:
        """Convert the prior's model, if there is one."""


class _PoissonUnits:
    def __init__(self, rows: GroupRows, weights: Floats) -> None:
        self.values = rows.values.copy()
        self.log_offsets = -rows.sums(scipy.special.gammaln(self.values + 1).sum(axis=0) * weights)
        self.is_usual = np.ones(rows.n_groups, bool)

    def to_kernel(self, arrays: Arrays) -> list[Floats]:
        return [np.sqrt(arrays["rates"])]

    def from_kernel(self, parts: Arrays) -> dict[str, Floats]:
        rates = parts["rates"] ** 2
        return {"rates": rates, EXPECTED: rates}

    def find_rounding(self) -> Floats:
        return np.zeros((len(self.is_usual), len(self.values)))

    def floors_of(self, steps: Floats) -> Floats:
        return np.zeros_like(steps)

    def scaled_reference(self, reference: Reference, layout: PointLayout) -> Reference:
        return reference


class _GaussianUnits:
    """Standardises each group's features, so that one set of starts and floors suits all groups.

    Under a prior with a model, all groups take that model's scales, since one may have too few rows for its own.
    """

    def __init__(self, rows: GroupRows, weights: Floats, structure: CovarianceType, reference: Model | None) -> None:
        self._rows = rows
        self._structure = structure
        self.values = rows.values.copy()
        self._centres = np.empty((rows.n_groups, len(self.values)))
        self._widths = np.empty_like(self._centres)
        if reference is not None and isinstance(reference.emission, Gaussian):
            variances = reference.emission.structure.layout.diagonals(reference.emission.factors.stack)
            self._centres[:] = reference.emission.means.mean(axis=0)
            self._widths[:] = np.sqrt(variances.max(axis=0))
            self.values -= self._centres[0, :, None]
        else:
            for i, feature in enumerate(self.values):
                self._centres[:, i] = rows.sums(feature * weights) / rows.counts
                feature -= self._centres[:, i].repeat(rows.counts)
                self._widths[:, i] = np.sqrt(rows.sums(feature**2 * weights) / rows.counts)
        if structure.is_spherical:
            # A sphere stays one only if all features are scaled alike.
            self._widths[:] = self._widths.max(axis=1, keepdims=True)

        self.values /= self._widths.T.repeat(rows.counts, axis=1)
        self.log_offsets = -rows.counts * np.log(self._widths).sum(axis=1)
        self.is_usual = self._widths.min(axis=1) > _LEAST_WIDTH

    def _covariance_scales(self) -> Floats:
        """Give the factors by which the covariances in the data's units exceed the kernel's."""
        if self._structure.is_spherical:
            scales = self._widths[:, 0] ** 2
        elif self._structure.layout.is_correlated:
            scales = self._widths[:, :, None] * self._widths[:, None, :]
        else:
            scales = self._widths**2
        return scales if self._structure.is_tied else scales[:, None]

    def to_kernel(self, arrays: Arrays) -> list[Floats]:
        means = (arrays["means"] - self._centres[:, None]) / self._widths[:, None]
        return [means, arrays["covariances"] / self._covariance_scales()]

    def from_kernel(self, parts: Arrays) -> dict[str, Floats]:
        means = parts["means"] * self._widths[:, None] + self._centres[:, None]
        covariances = parts["covariances"] * self._covariance_scales()
        if self._structure.layout.is_correlated:
            covariances = (covariances + covariances.mT) / 2
        return {"means": means, "covariances": covariances, EXPECTED: means}

    def find_rounding(self) -> Floats:
        rows = self._rows
        steps = np.zeros_like(self._widths)
        for i, ranked in enumerate(rows.ranked):
            steps[:, i] = rounding_in_groups(ranked, rows.owners)

        # Whole weights count as repeated rows, which the sorted values do not show.
        are_counts = rows.has_any(rows.weights > 1) & ~rows.has_any(rows.weights != np.round(rows.weights))
        ends = rows.counts.cumsum()
        for group in np.flatnonzero(are_counts).tolist():
            of_group = slice(ends[group] - rows.counts[group], ends[group])
            steps[group] = rounding_of(rows.values[:, of_group].T, rows.weights[of_group]) or 0.0
        return steps

    def floors_of(self, steps: Floats) -> Floats:
        return self._structure.shared_floor((steps / self._widths) ** 2 / 12).copy()

    def scaled_reference(self, reference: Reference, layout: PointLayout) -> Reference:
        if not reference.means.size:
            return reference
        widths = self._widths[0]
        covariances = reference.covariances / (widths[layout.entries[0]] * widths[layout.entries[1]])
        return reference._replace(means=(reference.means - self._centres[0]) / widths, covariances=covariances)


def units_for(template: Model, rows: GroupRows, weights: Floats, reference: Model | None) -> Units:
    if isinstance(template.emission, Gaussian):
        return _GaussianUnits(rows, weights, template.emission.structure, reference)
    return _PoissonUnits(rows, weights)
