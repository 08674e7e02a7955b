"""Models that a sample cannot choose between. They share the passes over the whole data, which can."""

from collections.abc import Sequence

import numpy as np

from bigmix.em.collapse import has_own_collapse, unearned_gain
from bigmix.em.em import EMRun, EMSettings
from bigmix.em.initialise import Initialiser
from bigmix.em.restarts import Restarts
from bigmix.em.split_merge import halvings
from bigmix.em.subsample import Sample
from bigmix.errors import BigmixError
from bigmix.models import Model

_MOST_HALVINGS = 8
_MOST_ALTERNATIVES = 4
# More steps would fit the sample's chance features, which the whole data must then undo.
_STEPS = 12
# A parameter gains half a nat of the sample by chance, and several times that if its place was searched for.
_CHANCE_PER_PARAMETER = 5


def alternatives_to(model: Model, initialiser: Initialiser, sample: Sample, settings: EMSettings) -> list[Model]:
    """Find other uses for a component that the sample hardly needs, since it cannot tell close clusters apart."""
    # With no floor, an alternative that collapsed on the whole data would end the fit with an error.
    has_no_floor = settings.rules.reg_covar == 0
    if sample.is_whole or initialiser.fixed or has_no_floor or model.n_components == 1:
        return []

    chance_gain = _CHANCE_PER_PARAMETER * model.n_parameters / model.n_components * sample.weights.mean()
    restarts = Restarts(initialiser, sample, settings, may_compile=True)
    try:
        runs = restarts.begin(halvings(restarts, model, chance_gain, _MOST_HALVINGS), 1e-7)
    except (BigmixError, np.linalg.LinAlgError):
        return []
    healthy = [run for run in restarts.race(runs, _STEPS) if restarts.rank(run).is_healthy]
    return [run.model.softened() for run in healthy[:_MOST_ALTERNATIVES]]


def _merit(run: EMRun) -> float:
    return run.objective - unearned_gain(run.findings, int(run.totals["observed"])) * run.totals["weight"]


def best_of(runs: Sequence[EMRun]) -> EMRun:
    """Give the best run, preferring those that are not beaten, and then those that have not collapsed."""

    def rank(run: EMRun) -> tuple[bool, bool, float]:
        return run.stop_reason != "beaten", not has_own_collapse(run.findings, run.model.n_components), _merit(run)

    return max(runs, key=rank)


def stop_the_beaten(runs: Sequence[EMRun]) -> None:
    """Stop each run that trails by far more than its last step gained, since it will not catch up."""
    leader = best_of(runs)
    for run in runs:
        if run is leader or run.stop_reason is not None or len(run.history) <= 2:
            continue
        last_gain = run.objective - run.objectives[-2]
        if _merit(leader) - _merit(run) > 10 * last_gain:
            run.stop_reason = "beaten"
