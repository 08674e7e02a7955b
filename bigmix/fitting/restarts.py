"""The search for the best model of one form, all of it on samples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bigmix.emissions.base import Emission
from bigmix.errors import BigmixError, DegenerateFitError, ObservationError
from bigmix.fitting.acceleration import AcceleratedEM
from bigmix.fitting.em import EMRun, Settings, collapsed, outlying
from bigmix.fitting.initialise import Initialiser
from bigmix.fitting.split_merge import split_merge_moves
from bigmix.fitting.subsample import Sample
from bigmix.models import Model

_FEWEST_STARTS, _MOST_STARTS = 6, 36
# The multiply-adds of one EM step of every start together.
_BUDGET = 4e8
# The passes that a start has had by the end of its short, medium and full run.
_SHORT_RUN, _MEDIUM_RUN, _FULL_RUN = 8, 30, 400
_MOST_MOVES = 16
# A collapse onto this share of the data is a fact about the data, even if a healthy model is chosen.
_SHARE_WORTH_REPORTING = 0.1


def cost_per_row(emission: Emission, sample: Sample) -> int:
    """Roughly the multiply-adds of an E-step."""
    k = emission.n_components
    return 2 * (emission.n_parameters + k * k * (sample.edges is not None)) + 40 * k


def _has_duplicates(model: Model) -> bool:
    """Two components of a mixture that are the same are one."""
    keys, emission = model.emission.sort_keys, model.emission
    if model.kind != "mixture" or len(keys) < 2:
        return False
    order = np.argsort(keys[:, 0])
    is_near = np.abs(np.diff(keys[order], axis=0)) <= 0.02 * np.abs(keys).max(axis=0)
    for i in np.flatnonzero(is_near.all(axis=1)):
        (first, scales), (second, _) = (emission.take(order[j : j + 1]).to_vector() for j in (i, i + 1))
        if (np.abs(first - second) < 0.02 * scales).all():
            return True
    return False


def rank(run: EMRun) -> tuple[bool, bool, float]:
    """Healthy first. A component that rests on as few rows as it has dimensions is nearly as bad as a collapse."""
    occupancy, n = np.delete(run.totals["occupancy"], [*outlying(run.findings)]), run.model.emission.n_features
    fewest = occupancy.min(initial=np.inf) / min(1.0, run.totals["weight"] / run.totals["observed"])
    is_healthy = not (run.has_collapsed or fewest < 0.5 or _has_duplicates(run.model))
    return is_healthy, is_healthy and fewest >= n + 1.5, run.history[-1]


def _is_better(run: EMRun, other: EMRun) -> bool:
    *health, total = rank(other)
    return rank(run) > (*health, total + 1e-6 * other.totals["weight"])


@dataclass
class Restarts:
    """Runs of EM on one sample."""

    sample: Sample
    settings: Settings
    failure: BigmixError | None = None
    collapse: str | None = None

    def begin(self, models: Iterable[Model], tol: float) -> list[EMRun]:
        return [AcceleratedEM(model, replace(self.settings, max_iter=_FULL_RUN, tol=tol)) for model in models]

    def run(self, runs: Sequence[EMRun], until: int) -> list[EMRun]:
        """Advance each to `until` passes. Gives those that have not failed, the best first, and each optimum once."""
        alive = []
        for run in runs:
            try:
                while run.stop_reason is None and run.n_passes < until:
                    run.receive(self.sample.executor.totals([run.pending], True)[0])
                alive.append(run)
            except (DegenerateFitError, ObservationError) as error:
                self.failure = DegenerateFitError(error.problem if isinstance(error, ObservationError) else str(error))
        for run in alive:
            for k in collapsed(run.findings):
                share = run.totals["occupancy"][k] / run.totals["weight"]
                if share > _SHARE_WORTH_REPORTING:
                    self.collapse = (
                        f"In some restarts a component collapsed onto {share:.0%} of the observations, which repeat a "
                        "value. The best restart that did not was kept."
                    )
        alive.sort(key=rank, reverse=True)
        return [
            each for each, ahead in zip(alive, [None, *alive], strict=False) if ahead is None or _is_better(ahead, each)
        ]

    def best(self, runs: list[EMRun], count: int, until: int) -> list[EMRun]:
        """Advance the first `count`, and then the next, while all of them collapse."""
        finished: list[EMRun] = []
        for first in range(0, len(runs), count):
            finished = self.run([*finished, *runs[first : first + count]], until)
            if finished and rank(finished[0])[0]:
                break
        if self.failure and not (finished and (rank(finished[0])[0] or finished[0].has_collapsed)):
            raise self.failure  # What is left has an empty or a repeated component.
        return finished

    def improved(self, initialiser: Initialiser, best: EMRun, tol: float, n_moves: int) -> EMRun:
        """Split and merge components for as long as that gains."""
        if best.model.n_components == 1 or initialiser.fixed:
            return best
        for _ in range(min(2 * best.model.n_components, _MOST_MOVES)):
            tried = self.run(
                self.begin(split_merge_moves(initialiser, self.sample, best.model, n_moves), tol), 2 * _SHORT_RUN
            )
            tried = self.run(tried[:2], _MEDIUM_RUN + _SHORT_RUN)
            if not tried or not _is_better(tried[0], best):
                break
            best = max([best, *self.run(tried[:1], _FULL_RUN // 4)], key=rank)
            if best is not tried[0]:
                break
        return best


def _best_starts(initialiser: Initialiser, restarts: Restarts, seed: int, n_init: int | None) -> list[Model]:
    """The best few of many starts."""
    sample, rng = restarts.sample, np.random.default_rng(seed)
    affordable = _BUDGET // (len(sample.values) * cost_per_row(initialiser.neutral, sample))
    n_starts = n_init or int(np.clip(affordable, _FEWEST_STARTS, _MOST_STARTS))
    n_starts = n_starts if initialiser.neutral.n_components > 1 else 1
    n_kept, tol = max(3, n_starts // 4), 1e-7 if sample.is_whole else 1e-5
    runs = restarts.run(restarts.begin((initialiser.start(sample, i, rng) for i in range(n_starts)), tol), _SHORT_RUN)
    runs = restarts.best(runs, n_kept, _MEDIUM_RUN) + runs[n_kept:]
    top, *others = restarts.best(runs, 3, _FULL_RUN // 4)
    return [each.model for each in (restarts.improved(initialiser, top, tol, 5), *others[:2])]


def _best_on_more_data(initialiser: Initialiser, restarts: Restarts, candidates: Sequence[Model]) -> Model:
    top = restarts.best(restarts.begin((model.softened() for model in candidates), 1e-6), 3, _MEDIUM_RUN)[0]
    return restarts.improved(initialiser, restarts.best([top], 1, 2 * _MEDIUM_RUN)[0], 1e-6, 6).model


def best_of_restarts(
    initialiser: Initialiser, small: Sample, large: Sample, settings: Settings, seed: int, n_init: int | None
) -> tuple[Model, list[str]]:
    """The best model, and any warning. Many starts run on `small`, and the best of them go on to `large`."""
    if n_init == 1:
        start = initialiser.start(small, 0, np.random.default_rng(seed))
        if small.is_whole:
            return start, []
        restarts = Restarts(small, settings)
        (only,) = restarts.best(restarts.begin([start], 1e-5), 1, _FULL_RUN // 4)
        return only.model.softened().with_values(initialiser.fixed), []
    restarts = Restarts(small, settings)
    candidates = _best_starts(initialiser, restarts, seed, n_init)
    chosen, collapse = candidates[0], restarts.collapse
    if large is not small:
        restarts = Restarts(large, settings)
        chosen = _best_on_more_data(initialiser, restarts, candidates)
    tol, until = (min(settings.tol or 1, 1e-10), _FULL_RUN) if large.is_whole else (1e-7, _MEDIUM_RUN)
    (best,) = restarts.best(restarts.begin([chosen], tol), 1, until)
    warnings = [collapse] if collapse and not best.has_collapsed and small.values.shape[1] == 1 else []
    return (best.model if large.is_whole else best.model.softened()).with_values(initialiser.fixed), warnings
