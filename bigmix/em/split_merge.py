"""Split and merge: the way out of an optimum with two components in one cluster, and one component in two."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations, product
from typing import NamedTuple

import numpy as np

from bigmix.em.em import EMSettings
from bigmix.em.initialise import Guess, Initialiser
from bigmix.em.peaks import Peak, unexplained_peaks
from bigmix.em.restarts import Restarts, Run, occupancy_of
from bigmix.em.subsample import Sample
from bigmix.emissions.base import Rules
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import Mixture, Model

_MOST_ROWS = 4000
_MOST_AXES = 64
_N_MERGES = 3
_LEAST_OVERLAP = 0.2
_SLOW_OVERLAP = 0.1
# As a share of an average component's mass.
_TINY_SHARE = 0.05
# EM makes up for much of a merge's loss. A move is tried unless the loss is more than `_HOPE` times the split's gain,
# plus `_SMALL_LOSS` for each row of an average component.
_HOPE = 4
_SMALL_LOSS = 0.05
# A peak's gain is that of one cell, which holds only a part of its rows.
_HOPE_OF_PEAK = 40
_N_STARTS_BESIDE_PEAK = 8
_N_PEAKS = 2


class _Merge(NamedTuple):
    loss: float
    """In log-likelihood."""
    kept: int
    freed: int


class _Split(NamedTuple):
    gain: float
    """In log-likelihood."""
    run: Run
    """The run of a mixture of two, on the rows of the component that it divides."""


class _Move(NamedTuple):
    merge: _Merge
    divided: int
    split: _Split


def _cuts(points: Floats, weights: Floats) -> Iterator[Array]:
    """Yield ways to divide a component's rows in two, each as a mask of one side."""
    offsets = points - weights @ points / weights.sum()
    if offsets.shape[1] > _MOST_AXES:  # Its main directions are enough, and one round of power iteration finds them.
        random_axes = np.random.default_rng(0).normal(size=(offsets.shape[1], _MOST_AXES))
        offsets = offsets @ np.linalg.qr(offsets.T @ (offsets @ random_axes)).Q
    covariance = (offsets.T * weights) @ offsets / weights.sum()
    spectrum, axes = np.linalg.eigh(covariance)
    yield offsets @ axes[:, -1] > 0

    is_real = spectrum > 1e-12 * spectrum[-1]
    white = offsets @ (axes[:, is_real] / np.sqrt(spectrum[is_real]))
    squares = np.einsum("ni,ni->n", white, white)
    if white.shape[1] > 1:  # Two clusters side by side have the least kurtosis along the line that joins them.
        fourth_moments = (white.T * (weights * squares)) @ white
        yield white @ np.linalg.eigh(fourth_moments).eigenvectors[:, 0] > 0

    farthest = white[squares.argmax()]
    yield white @ farthest > squares.max() / 2


def _thinned(sample: Sample, rows: Integers, weights: Floats) -> tuple[Integers, Floats]:
    """Keep about `_MOST_ROWS` of the rows, with weights to match. Light rows are the extremes, and are all kept."""
    stride = len(rows) // _MOST_ROWS + 1
    is_light = sample.weights[rows] < 0.5 * np.median(sample.weights[rows])
    is_kept = is_light | (np.arange(len(rows)) % stride == 0)
    return rows[is_kept], (weights * np.where(is_light, 1, stride))[is_kept]


def _has_no_fault(run: Run) -> bool:
    return all(finding.kind == "exact" for finding in run.findings)


def _best_split(restarts: Restarts, pair_initialiser: Initialiser, responsibility: Floats) -> _Split | None:
    """Find the best way to divide the component that has this responsibility for each row.

    `pair_initialiser` starts mixtures of two components.
    """
    sample = restarts.sample
    rows = np.flatnonzero((responsibility > 0.01) & (sample.observed_weights > 0))
    if len(rows) < 4:
        return None
    weights = responsibility[rows] * sample.weights[rows]
    if len(rows) > _MOST_ROWS:
        rows, weights = _thinned(sample, rows, weights)
    points = sample.coordinates[:, rows].T
    if not np.ptp(points, axis=0).any():
        return None

    settings = EMSettings(rules=Rules(rounding=restarts.settings.rules.rounding))
    within = Restarts(pair_initialiser, sample.take(rows, weights), settings, restarts.may_compile)
    equal_halves = Guess(np.full((2, len(rows)), 0.5))
    sides = [Guess(np.array([side, ~side], float)) for side in _cuts(points, weights)]
    undivided, *divided = within.begin([equal_halves, *sides], 1e-12)
    survivors = within.advance([undivided, *divided], 3)
    sound = [run for run in divided if run in survivors and _has_no_fault(run)]
    if not sound or not undivided.history:
        return None
    best = max(sound, key=within.merit)
    unearned_before = undivided.history[-1] - within.merit(undivided)
    return _Split(within.merit(best) - undivided.history[0] + unearned_before, best)


def _merged(responsibilities: Floats, merge: _Merge) -> Floats:
    merged = responsibilities.copy()
    merged[merge.kept] += merged[merge.freed]
    merged[merge.freed] = 0.0
    return merged


def _as_equal_halves(responsibilities: Floats, first: int, second: int) -> Guess:
    """Stand in for a merge without emptying a component: each of the two gets half of their summed responsibilities."""
    halved = responsibilities.copy()
    halved[[first, second]] = (responsibilities[first] + responsibilities[second]) / 2
    return Guess(halved)


def _overlaps(responsibilities: Floats, weights: Floats) -> Floats:
    """Give the mass that each pair shares, as a part of the lighter one's. The diagonal is negative."""
    weighted = responsibilities * weights
    masses = weighted.sum(axis=1)
    shared_masses = weighted @ responsibilities.T
    lighter_masses = np.minimum.outer(masses, masses) + 1e-300
    return shared_masses / lighter_masses - 2 * np.eye(len(masses))


def _merges(restarts: Restarts, responsibilities: Floats) -> list[_Merge]:
    """Try merging the pairs that overlap most, and the lightest component with its neighbour."""
    weights = restarts.sample.observed_weights
    overlaps = _overlaps(responsibilities, weights)
    pairs = sorted(combinations(range(len(overlaps)), 2), key=lambda pair: -overlaps[pair])[:_N_MERGES]
    lightest = int((responsibilities * weights).sum(axis=1).argmin())
    neighbour = int(overlaps[lightest].argmax())
    lightest_pair = (min(lightest, neighbour), max(lightest, neighbour))
    if lightest_pair not in pairs:
        pairs.append(lightest_pair)

    guesses = (_as_equal_halves(responsibilities, *pair) for pair in pairs)
    runs = restarts.begin(chain([Guess(responsibilities)], guesses), 0.0)
    restarts.advance(runs, 1)
    before, *after = [run.history[0] if run.history else -np.inf for run in runs]
    return [_Merge(before - total, *pair) for total, pair in zip(after, pairs, strict=True) if total > -np.inf]


def _promising_moves(restarts: Restarts, responsibilities: Floats) -> list[_Move]:
    pair_initialiser = Initialiser(Mixture, restarts.initialiser.neutral.take(np.arange(2)), {})
    merges = _merges(restarts, responsibilities)
    splits = [_best_split(restarts, pair_initialiser, responsibility) for responsibility in responsibilities]
    small_loss = _SMALL_LOSS * restarts.total_weight / len(responsibilities)

    moves = []
    for position, merge in enumerate(merges):
        splits_after = splits.copy()
        splits_after[merge.kept] = None
        splits_after[merge.freed] = None
        if position < 2:  # The merged pair may be divided again in a better way.
            together = responsibilities[merge.kept] + responsibilities[merge.freed]
            splits_after[merge.kept] = _best_split(restarts, pair_initialiser, together)
        for k, split in enumerate(splits_after):
            if split is not None and merge.loss < _HOPE * split.gain + small_loss:
                moves.append(_Move(merge, k, split))
    return sorted(moves, key=lambda move: move.merge.loss - move.split.gain)


def split_merge_moves(restarts: Restarts, model: Model, count: int) -> Iterator[Guess]:
    """Yield the `count` most promising moves that merge two components and split one."""
    responsibilities = restarts.sample.responsibilities(model)
    try:
        moves = _promising_moves(restarts, responsibilities)
    except (BigmixError, np.linalg.LinAlgError):
        return
    for move in moves[:count]:
        moved = _merged(responsibilities, move.merge)
        sides = restarts.sample.responsibilities(move.split.run.model)
        moved[[move.merge.freed, move.divided]] = moved[move.divided] * sides
        yield Guess(moved)


def peaks_missed_by(restarts: Restarts, run: Run) -> list[Peak]:
    """Find the best few peaks of the density that the run's model explains badly."""
    occupancy = occupancy_of(run)
    shares = occupancy / occupancy.sum()
    rounding = restarts.settings.rules.rounding
    return unexplained_peaks(restarts.sample, run.model.emission, shares, rounding, run.findings)[:_N_PEAKS]


def _with_peak(responsibilities: Floats, k: int, peak: Peak) -> Floats:
    """Give the rows of a peak to the empty component `k`, in place."""
    responsibilities[:, peak.rows] = 0.0
    responsibilities[k, peak.rows] = 1.0
    return responsibilities


def starts_beside(restarts: Restarts, peak: Peak) -> Iterator[Guess]:
    """Yield new starts with one component at the peak. The others, being fewer, may have another optimum."""
    initialiser = restarts.initialiser
    n_others = initialiser.neutral.n_components - 1
    if n_others == 1:
        return
    of_others = replace(initialiser, neutral=initialiser.neutral.take(np.arange(n_others)))
    rng = np.random.default_rng(0)
    for number in range(_N_STARTS_BESIDE_PEAK):
        others = of_others.start(restarts.sample, number, rng).responsibilities
        yield Guess(_with_peak(np.vstack([others, np.zeros(others.shape[1])]), n_others, peak))


def peak_moves(restarts: Restarts, model: Model, peaks: Sequence[Peak]) -> Iterator[Guess]:
    """Yield moves that merge two components, and put the freed one at a peak."""
    responsibilities = restarts.sample.responsibilities(model)
    try:
        merges = sorted(_merges(restarts, responsibilities))[:_N_MERGES]
    except (BigmixError, np.linalg.LinAlgError):
        return
    small_loss = _SMALL_LOSS * restarts.total_weight / len(responsibilities)
    for peak, merge in product(peaks, merges):
        if merge.loss < _HOPE_OF_PEAK * peak.gain + small_loss:
            yield Guess(_with_peak(_merged(responsibilities, merge), merge.freed, peak))


def crossings(restarts: Restarts, model: Model) -> Iterator[Guess]:
    """Divide the pair that overlaps most into opposite quadrants. No straight cut finds two clusters that cross."""
    sample = restarts.sample
    responsibilities = sample.responsibilities(model)
    points = sample.coordinates.T
    overlaps = _overlaps(responsibilities, sample.observed_weights)
    if overlaps.max() < _LEAST_OVERLAP or not 1 < points.shape[1] <= _MOST_AXES:
        return

    pair = list(np.unravel_index(overlaps.argmax(), overlaps.shape))
    together = responsibilities[pair].sum(axis=0)
    weights = together * sample.observed_weights
    offsets = points - weights @ points / weights.sum()
    main_axes = np.linalg.eigh((offsets.T * weights) @ offsets).eigenvectors[:, -2:]
    minor, major = (offsets @ main_axes).T
    between_axes = minor * major > 0
    # The diagonals are where a row is as many standard deviations out along either axis.
    between_diagonals = minor**2 * (weights @ major**2) > major**2 * (weights @ minor**2)
    for side in (between_axes, between_diagonals):
        moved = responsibilities.copy()
        moved[pair] = together * np.array([side, ~side])
        yield Guess(moved)


def _whitened(points: Floats, weighted: Floats) -> Floats:
    """Whiten by the covariance within components, so that one's long axis is where it is wider than the others."""
    masses = weighted.sum(axis=1)
    centres = weighted @ points / np.where(masses > 0, masses, 1.0)[:, None]
    scatter = (points.T * weighted.sum(axis=0)) @ points - (centres.T * masses) @ centres
    spectrum, axes = np.linalg.eigh(scatter)
    is_real = spectrum > 1e-12 * spectrum[-1]
    if not is_real.any():
        return points
    return points @ (axes[:, is_real] / np.sqrt(spectrum[is_real]))


def have_overlap(sample: Sample, responsibilities: Floats) -> bool:
    """Whether some pair of components shares enough rows for EM to be slow in telling them apart."""
    return bool(_overlaps(responsibilities, sample.observed_weights).max() > _SLOW_OVERLAP)


def _spare_merge(restarts: Restarts, responsibilities: Floats, most_loss: float) -> _Merge | None:
    """Choose a merge that loses less than `most_loss`.

    A tiny component goes first. It fits the sample's chance features, which may gain more than a real, close pair does.
    """
    masses = responsibilities @ restarts.sample.observed_weights
    is_tiny = masses < _TINY_SHARE * masses.mean()
    cheap = [merge for merge in _merges(restarts, responsibilities) if merge.loss < most_loss]
    of_tiny = [merge for merge in cheap if is_tiny[merge.kept] or is_tiny[merge.freed]]
    return min(of_tiny or cheap, default=None)


def halvings(restarts: Restarts, responsibilities: Floats, most_loss: float, count: int) -> Iterator[Guess]:
    """If some merge loses less than `most_loss`, make it, and cut each of the `count` heaviest components in half."""
    sample = restarts.sample
    merge = _spare_merge(restarts, responsibilities, most_loss)
    if merge is None:
        return

    merged = _merged(responsibilities, merge)
    weighted = merged * sample.observed_weights
    points = sample.coordinates.T
    if points.shape[1] <= 4 * _MOST_AXES:
        points = _whitened(points, weighted)
    heaviest_first = np.argsort(-weighted.sum(axis=1))
    for k in heaviest_first[: min(count, len(merged) - 1)]:
        side = next(_cuts(points, weighted[k]))
        moved = merged.copy()
        moved[merge.freed] = merged[k] * side
        moved[k] = merged[k] * ~side
        yield Guess(moved)
