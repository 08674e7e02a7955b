"""Models that a sample cannot choose between. They share the passes over the whole data, which can."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bigmix.em.collapse import has_own_collapse, unearned_gain
from bigmix.em.em import EMRun, EMSettings
from bigmix.em.initialise import Guess, Initialiser
from bigmix.em.restarts import Restarts, Run
from bigmix.em.split_merge import halvings, have_overlap
from bigmix.em.subsample import Sample
from bigmix.emissions.gaussian import Gaussian
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats
from bigmix.models import Model

_MOST_HALVINGS = 8
_MOST_ALTERNATIVES = 4
# More steps would fit the sample's chance features, which the whole data must then undo.
_STEPS = 12
# A parameter gains half a nat of the sample by chance, and several times that if its place was searched for.
_CHANCE_PER_PARAMETER = 5
# Components that lose more nats for each row by sharing a covariance have shapes of their own.
_MOST_LOSS_OF_TIE = 0.02
_TIED_STEPS = 40
_TOL = 1e-7


def _best_tied_run(tied: Restarts, responsibilities: Floats, chance_gain: float, least_merit: float) -> Run | None:
    """Fit the tied form from a model's responsibilities, and put its spare components to use."""
    runs = tied.race(tied.begin([Guess(responsibilities)], _TOL), _STEPS)
    if not runs or tied.merit(runs[0]) < least_merit:
        return None
    best = runs[0]
    for _ in range(_MOST_ALTERNATIVES):
        guesses = halvings(tied, tied.sample.responsibilities(best.model), chance_gain, _MOST_ALTERNATIVES)
        runs = tied.race(tied.begin(guesses, _TOL), _STEPS)
        if not runs or not tied.is_better(runs[0], best, margin=3 * tied.sample.row_weight):
            break
        best = runs[0]
    return next(iter(tied.race([best], _TIED_STEPS)), None)


def _with_one_shape(restarts: Restarts, model: Model, responsibilities: Floats, chance_gain: float) -> list[Model]:
    """Give the best model whose components have one covariance, if the sample cannot reject it.

    Close components can trade their means, weights and covariances at almost no loss. The sample's optimum lies far
    along such a ridge, where EM on the whole data crawls. With one covariance there is no ridge.
    """
    neutral = restarts.initialiser.neutral
    sample = restarts.sample
    if type(neutral) is not Gaussian or neutral.covariance_type != "full" or not have_overlap(sample, responsibilities):
        return []
    untied = restarts.race(restarts.resume([model], _TOL), until=1)
    if not untied:
        return []

    merit = restarts.merit(untied[0])
    initialiser = replace(restarts.initialiser, neutral=Gaussian(neutral.means, neutral.covariances[0], "tied"))
    tied = Restarts(initialiser, sample, restarts.settings, may_compile=True)
    best = _best_tied_run(tied, responsibilities, chance_gain, merit - _MOST_LOSS_OF_TIE * restarts.total_weight)
    n_shared = neutral.n_parameters - initialiser.neutral.n_parameters
    by_chance = n_shared * sample.row_weight + chance_gain
    if best is None or not tied.rank(best).is_healthy or tied.merit(best) < merit - by_chance:
        return []

    shared = best.model.emission
    assert isinstance(shared, Gaussian)
    covariances = np.broadcast_to(shared.covariances, neutral.covariances.shape)
    return [best.model.replace(emission=Gaussian(shared.means, covariances)).softened()]


def alternatives_to(model: Model, initialiser: Initialiser, sample: Sample, settings: EMSettings) -> list[Model]:
    """Find models that are as good as this one on the sample, which cannot tell close clusters apart.

    One has components of a single shape. The others make another use of a component that the sample hardly needs.
    """
    # With no floor, an alternative that collapsed on the whole data would end the fit with an error.
    has_no_floor = settings.rules.reg_covar == 0
    if sample.is_whole or initialiser.fixed or has_no_floor or model.n_components == 1:
        return []

    chance_gain = _CHANCE_PER_PARAMETER * model.n_parameters / model.n_components * sample.weights.mean()
    restarts = Restarts(initialiser, sample, settings, may_compile=True)
    try:
        responsibilities = sample.responsibilities(model)
        of_one_shape = _with_one_shape(restarts, model, responsibilities, chance_gain)
        runs = restarts.begin(halvings(restarts, responsibilities, chance_gain, _MOST_HALVINGS), _TOL)
    except (BigmixError, np.linalg.LinAlgError):
        return []
    healthy = [run for run in restarts.race(runs, _STEPS) if restarts.rank(run).is_healthy]
    n_halvings = _MOST_ALTERNATIVES - 2 * len(of_one_shape)
    return [*of_one_shape, *(run.model.softened() for run in healthy[:n_halvings])]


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
