"""Models that a sample cannot choose between. They share the passes over the whole data, which can."""

from collections.abc import Sequence

import numpy as np

from bigmix.em.em import EMRun, Settings
from bigmix.em.initialise import Initialiser
from bigmix.em.restarts import Restarts
from bigmix.em.split_merge import halvings
from bigmix.em.subsample import Sample
from bigmix.errors import BigmixError
from bigmix.models import Model

_MOST_HALVINGS, _MOST_RIVALS = 8, 4
# More steps would fit the sample's chance features, which the whole data must then undo.
_STEPS = 12
# A parameter gains half a nat of the sample by chance, and several times that if its place was searched for.
_CHANCE_PER_PARAMETER = 5


def rivals_of(initialiser: Initialiser, sample: Sample, model: Model, settings: Settings) -> list[Model]:
    """Other uses for a component that the sample hardly needs, since it cannot tell close clusters apart."""
    if sample.is_whole or initialiser.fixed or settings.rules.reg_covar == 0 or model.n_components == 1:
        return []
    chance = _CHANCE_PER_PARAMETER * model.n_parameters / model.n_components * sample.weights.mean()
    restarts = Restarts(initialiser, sample, settings, may_stack=True)
    try:
        runs = restarts.begin(halvings(restarts, model, chance, _MOST_HALVINGS), 1e-7)
    except (BigmixError, np.linalg.LinAlgError):
        return []
    healthy = [run for run in restarts.run(runs, _STEPS) if restarts.rank(run).is_healthy]
    return [run.model.softened() for run in healthy[:_MOST_RIVALS]]


def best_of(runs: Sequence[EMRun]) -> EMRun:
    return max(runs, key=lambda run: (run.stop_reason != "beaten", not run.has_collapsed, run.history[-1]))


def stop_the_beaten(runs: Sequence[EMRun]) -> None:
    """One that trails by far more than its last step gained will not catch up."""
    leader = best_of(runs)
    for run in runs:
        is_judged = run.stop_reason is None and run is not leader and len(run.history) > 2
        if is_judged and leader.history[-1] - run.history[-1] > 10 * (run.history[-1] - run.history[-2]):
            run.stop_reason = "beaten"
