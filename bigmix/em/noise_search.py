"""The search for a mixture whose last component is noise.

The ordinary search finds the clusters, on rows from which the noise is left out as well as it is known. At first that
goes by how sparse each row's neighbourhood is, and later by the best model so far.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from bigmix.em.acceleration import AcceleratedEM
from bigmix.em.alternatives import best_of
from bigmix.em.em import EMRun, EMSettings, passes
from bigmix.em.initialise import Initialiser
from bigmix.em.schedule import best_of_restarts
from bigmix.em.subsample import Sample
from bigmix.emissions.noise import WithNoise
from bigmix.emissions.support.effects import Effects
from bigmix.emissions.support.labelled import masked, numbers_classes, unmasked
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats
from bigmix.models import Mixture, Model

# The shares of the rows that successive searches take for noise, and the least weight that the noise starts with.
_NOISE_SHARES = (0.1, 0.0, 0.35, 0.7)
_LEAST_WEIGHT = 0.02
_NEIGHBOURS = 10
_MOST_NEIGHBOUR_ROWS = 3000
_MOST_ROUNDS = 3
_SHORT_RUN = 40
_LONG_RUN = 300
# In nats for each observation.
_LEAST_GAIN = 1e-4


def _sparseness(sample: Sample) -> Floats:
    """Give, for each row, the share of the weight that lies where rows are sparser than around it."""
    points = sample.coordinates.T
    others = points[:: len(points) // _MOST_NEIGHBOUR_ROWS + 1]
    rank = min(_NEIGHBOURS, len(others) // 4 + 2)
    distances, _ = scipy.spatial.KDTree(others).query(points, [rank])
    order = np.argsort(-distances[:, 0], kind="stable")
    weights = sample.observed_weights[order]
    shares = np.empty(len(points))
    shares[order] = (weights.cumsum() - weights) / weights.sum()
    return shares


def _in_order_of(weights: Floats, clusters: Model) -> Model:
    """Put the largest cluster where the largest of `weights` is, and so on."""
    if len(weights) != clusters.n_components:  # The model that takes those weights refuses them.
        return clusters
    return clusters.take(np.argsort(clusters.latent.component_shares)[weights.argsort().argsort()])


@dataclass(frozen=True)
class NoiseSearch:
    initialiser: Initialiser
    """It starts models of the clusters alone."""
    neutral: WithNoise
    """It has the box."""
    effects: Effects | None
    """The covariates of all the weights, with slopes of zero, if they have any."""
    settings: EMSettings
    seed: int
    n_init: int | None

    def _start(self, sample: Sample, kept: Floats) -> Model:
        """Search for clusters in this share of each row, and add the noise to them."""
        weights = sample.observed_weights * kept
        rows = np.flatnonzero((kept > 0.1) & (weights > 0))
        if len(rows) < self.initialiser.neutral.n_components:
            raise BigmixError("There are too few observations for these components and noise. Fit fewer.")

        # The values that are fixed for the weights have a place for the noise too.
        fixed = self.initialiser.fixed
        of_clusters = {name: values for name, values in fixed.items() if name not in ("weights", "weight_slopes")}
        initialiser = replace(self.initialiser, fixed=of_clusters)
        part = initialiser.with_residuals(sample.take(rows, weights[rows]))
        clusters = best_of_restarts(initialiser, part, part, len(rows), self.settings, self.seed, self.n_init)
        if fixed.keys() == {"weights"} and not numbers_classes(clusters.emission):
            clusters = _in_order_of(np.asarray(fixed["weights"])[:-1], clusters)
        assert isinstance(clusters, Mixture)

        noise_weight = np.clip(1 - weights.sum() / sample.observed_weights.sum(), _LEAST_WEIGHT, 1 - _LEAST_WEIGHT)
        all_weights = np.append((1 - noise_weight) * clusters.weights, noise_weight)
        emission = masked(self.neutral.replace(clusters=unmasked(clusters.emission)), sample.extras)
        return Mixture(all_weights, emission, effects=self.effects).with_values(fixed)

    def _run(self, start: Model, sample: Sample, max_iter: int, tol: float) -> EMRun:
        run = AcceleratedEM(start, replace(self.settings, max_iter=max_iter, tol=tol))
        for _ in passes([run], sample.executor.totals):
            pass
        return run

    def _runs(self, sample: Sample, *guesses: Floats) -> list[EMRun | BigmixError]:
        results: list[EMRun | BigmixError] = []
        for kept in guesses:
            try:
                results.append(self._run(self._start(sample, kept), sample, _SHORT_RUN, 1e-6))
            except BigmixError as error:
                results.append(error)
        return results

    def best(self, small: Sample, large: Sample) -> Model:
        """Search on the small sample, and take the best model to its end on the large one."""
        sparseness = _sparseness(small)
        shares = _NOISE_SHARES[:1] if self.n_init == 1 else _NOISE_SHARES
        results = self._runs(small, *((sparseness >= share).astype(float) for share in shares))
        runs = [run for run in results if isinstance(run, EMRun)]
        errors = [error for error in results if isinstance(error, BigmixError)]
        if not runs:
            raise errors[0]

        best = best_of(runs)
        for _ in range(0 if self.n_init == 1 else _MOST_ROUNDS):
            (run,) = self._runs(small, 1 - small.responsibilities(best.model)[-1])
            if isinstance(run, BigmixError) or best_of([best, run]) is best:
                break
            gain = run.objective - best.objective
            best = run
            if gain < _LEAST_GAIN * small.observed_weights.sum():
                break

        start = best.model.softened().with_values(self.initialiser.fixed)
        model = self._run(start, large, _LONG_RUN, 1e-10 if large.is_whole else 1e-7).model
        return model if large.is_whole else model.softened().with_values(self.initialiser.fixed)
