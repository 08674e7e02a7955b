"""Split and merge: the way out of an optimum with two components in one cluster, and one in two."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, combinations, product, starmap
from typing import Any

import numpy as np

from bigmix.em.em import EMRun, Settings
from bigmix.em.initialise import Guess, Initialiser
from bigmix.em.restarts import Restarts, Run
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats
from bigmix.models import Mixture, Model

_MOST_ROWS = 4000
_MOST_AXES = 64
_N_MERGES, _LEAST_OVERLAP = 3, 0.2
# EM makes up for much of a merge's loss, but not for this many times the split's gain and so much for each row.
_HOPE, _SMALL_LOSS = 4, 0.05


def _cuts(points: Floats, weights: Floats) -> Iterator[Array]:
    """Ways to divide a component's rows in two."""
    offsets = points - weights @ points / weights.sum()
    if offsets.shape[1] > _MOST_AXES:  # Its main directions are enough, and one round of power iteration finds them.
        sketch = offsets.T @ (offsets @ np.random.default_rng(0).normal(size=(offsets.shape[1], _MOST_AXES)))
        offsets = offsets @ np.linalg.qr(sketch)[0]
    covariance = (offsets.T * weights) @ offsets / weights.sum()
    spectrum, axes = np.linalg.eigh(covariance)
    yield offsets @ axes[:, -1] > 0
    is_real = spectrum > 1e-12 * spectrum[-1]
    white = offsets @ (axes[:, is_real] / np.sqrt(spectrum[is_real]))
    squares = np.einsum("ni,ni->n", white, white)
    if white.shape[1] > 1:  # Two clusters side by side have the least kurtosis along the line that joins them.
        fourth = (white.T * (weights * squares)) @ white
        yield white @ np.linalg.eigh(fourth)[1][:, 0] > 0
    yield white @ white[squares.argmax()] > squares.max() / 2


def _starting_totals(restarts: Restarts, guesses: Iterable[Guess]) -> list[float]:
    runs = restarts.begin(guesses, 0.0)
    restarts.advance(runs, 1)
    return [run.history[0] if run.history else -np.inf for run in runs]


def _best_split(restarts: Restarts, pair: Initialiser, share: Floats) -> tuple[float, Run] | None:
    """The gain in log-likelihood from dividing one component, and the run that divided it."""
    sample = restarts.sample
    rows = np.flatnonzero((share > 0.01) & (sample.observed_weights > 0))
    if len(rows) < 4:
        return None
    weights = share[rows] * sample.weights[rows]
    if len(rows) > _MOST_ROWS:  # Light rows are the extremes, and all of them are kept.
        stride, is_light = len(rows) // _MOST_ROWS + 1, sample.weights[rows] < 0.5 * np.median(sample.weights[rows])
        is_kept = is_light | (np.arange(len(rows)) % stride == 0)
        rows, weights = rows[is_kept], (weights * np.where(is_light, 1, stride))[is_kept]
    points = sample.points[:-2, rows].T
    if not np.ptp(points, axis=0).any():
        return None
    own = Restarts(pair, sample.take(rows, weights), Settings(), restarts.may_stack)
    sides = (Guess(np.array([side, ~side], float)) for side in _cuts(points, weights))
    whole, *parts = own.begin([Guess(np.full((2, len(rows)), 0.5)), *sides], 1e-12)
    alive = own.advance([whole, *parts], 3)
    parts = [run for run in parts if run in alive and not (isinstance(run, EMRun) and run.findings)]
    if not (parts and whole.history):
        return None
    best = max(parts, key=lambda run: run.history[-1])
    return best.history[-1] - whole.history[0], best


def _merged(shares: Floats, kept: int, freed: int) -> Floats:
    shares = shares.copy()
    shares[kept] += shares[freed]
    shares[freed] = 0.0
    return shares


def _overlaps(weighted: Floats, shares: Floats) -> Floats:
    """Of each pair, as a part of the lighter one; negative on the diagonal."""
    masses = weighted.sum(axis=1)
    return weighted @ shares.T / (np.minimum.outer(masses, masses) + 1e-300) - 2 * np.eye(len(shares))


def _merges(restarts: Restarts, shares: Floats) -> list[tuple[float, int, int]]:
    """The pairs that overlap most, and the lightest component with its neighbour, with what each merge loses."""
    k, weighted = len(shares), shares * restarts.sample.observed_weights
    overlaps, masses = _overlaps(weighted, shares), weighted.sum(axis=1)
    pairs: list[Any] = sorted(combinations(range(k), 2), key=lambda pair: -overlaps[pair])[:_N_MERGES]
    pairs = list(dict.fromkeys([*pairs, tuple(sorted((masses.argmin(), overlaps[masses.argmin()].argmax())))]))

    def merge(kept: int, freed: int) -> Guess:
        """As two equal halves, so that no component is empty."""
        halved = shares.copy()
        halved[kept] = halved[freed] = (shares[kept] + shares[freed]) / 2
        return Guess(halved)

    before, *after = _starting_totals(restarts, chain([Guess(shares)], starmap(merge, pairs)))
    return [(before - total, i, j) for total, (i, j) in zip(after, pairs, strict=True) if total > -np.inf]


def split_merge_moves(restarts: Restarts, model: Model, count: int) -> Iterator[Guess]:
    """The `count` most promising moves that merge two components and split one."""
    shares = restarts.sample.shares(model)
    split_of = partial(_best_split, restarts, Initialiser(Mixture, restarts.initialiser.neutral.take(np.arange(2)), {}))
    try:
        merges, splits = _merges(restarts, shares), dict(enumerate(map(split_of, shares)))
        again = {(kept, freed): split_of(shares[kept] + shares[freed]) for _, kept, freed in merges[:2]}
    except (BigmixError, np.linalg.LinAlgError):
        return
    options = [
        (split[0] - loss, kept, freed, k, split[1])
        for (loss, kept, freed), k in product(merges, splits)
        if k != freed and (split := again.get((kept, freed)) if k == kept else splits[k]) is not None
        if loss < _HOPE * split[0] + _SMALL_LOSS * restarts.weight / len(shares)
    ]
    for _, kept, freed, k, parts in sorted(options, key=lambda option: -option[0])[:count]:
        moved = _merged(shares, kept, freed)
        moved[[freed, k]] = moved[k] * restarts.sample.shares(parts.model)
        yield Guess(moved)


def crossings(restarts: Restarts, model: Model) -> Iterator[Guess]:
    """The pair that overlaps most, divided into opposite quadrants. No straight cut finds two clusters that cross."""
    sample = restarts.sample
    shares, points = sample.shares(model), sample.points[:-2].T
    overlaps = _overlaps(shares * sample.observed_weights, shares)
    pair = list(divmod(overlaps.argmax(), len(shares)))
    if overlaps.max() < _LEAST_OVERLAP or not 1 < points.shape[1] <= _MOST_AXES:
        return
    together = shares[pair].sum(axis=0)
    weights = together * sample.observed_weights
    offsets = points - weights @ points / weights.sum()
    u, v = (offsets @ np.linalg.eigh((offsets.T * weights) @ offsets)[1][:, -2:]).T
    for side in u * v > 0, u**2 * (weights @ v**2) > v**2 * (weights @ u**2):
        moved = shares.copy()
        moved[pair] = together * side, together * ~side
        yield Guess(moved)


def _whitened(points: Floats, weighted: Floats) -> Floats:
    """By the covariance within components, so that one's long axis is where it is wider than the others."""
    masses = weighted.sum(axis=1)
    centres = weighted @ points / np.where(masses > 0, masses, 1.0)[:, None]
    spectrum, axes = np.linalg.eigh((points.T * weighted.sum(axis=0)) @ points - (centres.T * masses) @ centres)
    is_real = spectrum > 1e-12 * spectrum[-1]
    return points @ (axes[:, is_real] / np.sqrt(spectrum[is_real])) if is_real.any() else points


def halvings(restarts: Restarts, model: Model, chance: float, count: int) -> Iterator[Guess]:
    """After a merge that loses less than `chance`, each of the `count` heaviest components cut in half."""
    sample = restarts.sample
    shares = sample.shares(model)
    loss, kept, freed = min(_merges(restarts, shares), default=(np.inf, 0, 0))
    if not loss < chance:
        return
    shares, points = _merged(shares, kept, freed), sample.points[:-2].T
    weighted = shares * sample.observed_weights
    points = _whitened(points, weighted) if points.shape[1] <= 4 * _MOST_AXES else points
    for k in np.argsort(-weighted.sum(axis=1))[: min(count, len(shares) - 1)]:
        side, moved = next(_cuts(points, weighted[k])), shares.copy()
        moved[freed], moved[k] = shares[k] * side, shares[k] * ~side
        yield Guess(moved)
