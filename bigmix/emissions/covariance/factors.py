"""Covariances with their Cholesky factors, as the densities need them."""

from typing import NamedTuple, Self

import numpy as np

from bigmix.emissions.covariance.types import CovarianceType
from bigmix.kernels.memory import Floats


class Factors(NamedTuple):
    """Factored covariances. `stack`, `roots` and `packed` have an entry for each component, or one tied matrix."""

    stack: Floats
    """The covariances, in their layout."""
    roots: Floats
    """The lower Cholesky factors of matrices, or the standard deviations of diagonals."""
    packed: Floats
    """The roots, as the layout's kernel reads them."""
    constants: Floats
    """Each component's log-density at its mean."""

    @classmethod
    def of(cls, structure: CovarianceType, covariances: Floats, n_components: int, n_features: int) -> Self:
        """Factor the parameter `covariances`. It raises `BigmixError` if one is not positive definite."""
        layout = structure.layout
        stack = structure.stacked(covariances, n_features)
        if structure.is_tied and not layout.is_correlated:  # The kernels of diagonals read a row for each component.
            stack = np.repeat(stack, n_components, axis=0)
        roots = layout.roots(stack, structure.is_tied)
        log_volumes = np.log(layout.diagonals(roots)).sum(axis=1)
        constants = np.full(n_components, -n_features / 2 * np.log(2 * np.pi)) - log_volumes
        return cls(stack, roots, layout.pack(roots), constants)

    def of_component(self, k: int) -> Self:
        component = slice(k, k + 1)
        if len(self.stack) == 1:
            return self._replace(constants=self.constants[component])
        return type(self)(*(array[component] for array in self))
