"""AIC and BIC, of one fit or of many at once."""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.memory import Array


class Evidence(NamedTuple):
    """The figures of a fit that the criteria rest on."""

    log_likelihood: Array | float
    n_parameters: Array | float
    n_observations: Array | float
    total_weight: Array | float

    @property
    def sample_size(self) -> Array:
        """Weights count as frequencies. If they average below one, they tell only the rows' shares."""
        return np.asarray(np.maximum(self.total_weight, self.n_observations))

    @property
    def _deviance(self) -> Array:
        return -2 * self.log_likelihood * (self.sample_size / self.total_weight)

    @property
    def aic(self) -> Array:
        return self._deviance + 2 * self.n_parameters

    @property
    def bic(self) -> Array:
        return self._deviance + np.log(self.sample_size) * self.n_parameters
