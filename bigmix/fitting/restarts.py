"""The search for the best model of one form, all of it on samples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bigmix.emissions.base import Emission
from bigmix.errors import BigmixError, DegenerateFitError, ObservationError
from bigmix.fitting.acceleration import Accelerated
from bigmix.fitting.em import Ascent, Settings
from bigmix.fitting.initialise import Starter
from bigmix.fitting.split_merge import moves
from bigmix.fitting.subsample import Sample
from bigmix.models import Model

_FEWEST_STARTS, _MOST_STARTS = 6, 36
# The multiply-adds of one EM step of every start together.
_BUDGET = 4e8
# The passes that a start has had by the end of each round.
_HEAT, _SEMIFINAL, _FINAL = 8, 30, 400
_MOST_MOVES = 16
# A collapse onto this share of the data is a fact about the data, even if a healthy model is chosen.
_SHARE_WORTH_REPORTING = 0.1


def cost_per_row(emission: Emission, sample: Sample) -> int:
    """Roughly the multiply-adds of an E-step."""
    k = emission.n_components
    return 2 * (emission.n_parameters + k * k * (sample.edges is not None)) + 40 * k


def _has_twins(model: Model) -> bool:
    """Two components of a mixture that are the same are one."""
    keys, emission = model.emission.sort_keys, model.emission
    if model.kind != "mixture" or len(keys) < 2:
        return False
    order = np.argsort(keys[:, 0])
    is_near = np.abs(np.diff(keys[order], axis=0)) <= 0.02 * np.abs(keys).max(axis=0)
    for i in np.flatnonzero(is_near.all(axis=1)):
        (first, scales), (second, _) = (emission.take(order[j : j + 1]).coordinates() for j in (i, i + 1))
        if (np.abs(first - second) < 0.02 * scales).all():
            return True
    return False


def _standing(ascent: Ascent) -> tuple[bool, bool, float]:
    """Healthy first. A component that rests on as few rows as it has dimensions is nearly as bad as a collapse."""
    occupancy, n = ascent.totals["occupancy"], ascent.model.emission.n_features
    fewest = occupancy.min() / min(1.0, ascent.totals["weight"] / ascent.totals["observed"])
    is_healthy = not (ascent.has_collapsed or fewest < 0.5 or _has_twins(ascent.model))
    return is_healthy, is_healthy and fewest >= n + 1.5, ascent.history[-1]


def _is_better(ascent: Ascent, other: Ascent) -> bool:
    *health, total = _standing(other)
    return _standing(ascent) > (*health, total + 1e-6 * other.totals["weight"])


@dataclass
class _Track:
    sample: Sample
    settings: Settings
    failure: BigmixError | None = None
    collapse: str | None = None

    def enter(self, models: Iterable[Model], tol: float) -> list[Ascent]:
        return [Accelerated(model, replace(self.settings, max_iter=_FINAL, tol=tol)) for model in models]

    def run(self, ascents: Sequence[Ascent], until: int) -> list[Ascent]:
        """Advance each to `until` passes. Gives those that still stand, the best first, without twins."""
        standing = []
        for ascent in ascents:
            try:
                while ascent.stop_reason is None and ascent.n_passes < until:
                    ascent.receive(self.sample.evaluate([ascent.pending], True)[0])
                standing.append(ascent)
            except (DegenerateFitError, ObservationError) as error:
                self.failure = DegenerateFitError(error.problem if isinstance(error, ObservationError) else str(error))
        for ascent in standing:
            for finding in (finding for finding in ascent.findings if finding.kind == "collapsed"):
                share = ascent.totals["occupancy"][finding.component] / ascent.totals["weight"]
                if share > _SHARE_WORTH_REPORTING:
                    self.collapse = (
                        f"In some restarts a component collapsed onto {share:.0%} of the observations, which repeat a "
                        "value. The best restart that did not was kept."
                    )
        standing.sort(key=_standing, reverse=True)
        return [
            each
            for each, ahead in zip(standing, [None, *standing], strict=False)
            if ahead is None or _is_better(ahead, each)
        ]

    def best(self, ascents: list[Ascent], count: int, until: int) -> list[Ascent]:
        """Advance the first `count`, and then the next, while all of them collapse."""
        finished: list[Ascent] = []
        for first in range(0, len(ascents), count):
            finished = self.run([*finished, *ascents[first : first + count]], until)
            if finished and _standing(finished[0])[0]:
                break
        if self.failure and not (finished and (_standing(finished[0])[0] or finished[0].has_collapsed)):
            raise self.failure  # What is left has an empty or a repeated component.
        return finished

    def improved(self, starter: Starter, best: Ascent, tol: float, n_moves: int) -> Ascent:
        """Split and merge components for as long as that gains."""
        if best.model.n_components == 1 or starter.fixed:
            return best
        for _ in range(min(2 * best.model.n_components, _MOST_MOVES)):
            tried = self.run(self.enter(moves(starter, self.sample, best.model, n_moves), tol), 2 * _HEAT)
            tried = self.run(tried[:2], _SEMIFINAL + _HEAT)
            if not tried or not _is_better(tried[0], best):
                break
            best = max([best, *self.run(tried[:1], _FINAL // 4)], key=_standing)
            if best is not tried[0]:
                break
        return best


def _finalists(starter: Starter, track: _Track, seed: int) -> list[Model]:
    """The best few of many starts."""
    sample, rng = track.sample, np.random.default_rng(seed)
    affordable = _BUDGET // (len(sample.values) * cost_per_row(starter.neutral, sample))
    n_starts = int(np.clip(affordable, _FEWEST_STARTS, _MOST_STARTS)) if starter.neutral.n_components > 1 else 1
    n_leaders, tol = max(3, n_starts // 4), 1e-7 if sample.is_whole else 1e-5
    field = track.run(track.enter((starter.start(sample, i, rng) for i in range(n_starts)), tol), _HEAT)
    field = track.best(field, n_leaders, _SEMIFINAL) + field[n_leaders:]
    leader, *others = track.best(field, 3, _FINAL // 4)
    return [each.model for each in (track.improved(starter, leader, tol, 5), *others[:2])]


def _best_on_more_data(starter: Starter, track: _Track, finalists: Sequence[Model]) -> Model:
    leader = track.best(track.enter((model.softened() for model in finalists), 1e-6), 3, _SEMIFINAL)[0]
    return track.improved(starter, track.best([leader], 1, 2 * _SEMIFINAL)[0], 1e-6, 6).model


def race(starter: Starter, small: Sample, large: Sample, settings: Settings, seed: int) -> tuple[Model, list[str]]:
    """The winner, and any warning. Many starts run on `small`, and the best of them go on to `large`."""
    track = _Track(small, settings)
    finalists = _finalists(starter, track, seed)
    winner, collapse = finalists[0], track.collapse
    if large is not small:
        track = _Track(large, settings)
        winner = _best_on_more_data(starter, track, finalists)
    tol, until = (min(settings.tol or 1, 1e-10), _FINAL) if large.is_whole else (1e-7, _SEMIFINAL)
    (best,) = track.best(track.enter([winner], tol), 1, until)
    warnings = [collapse] if collapse and not best.has_collapsed and small.values.shape[1] == 1 else []
    return (best.model if large.is_whole else best.model.softened()).setting(starter.fixed), warnings
