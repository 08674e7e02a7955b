"""Split and merge: the way out of an optimum with two components in one cluster, and one in two."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from bigmix.emissions.base import Rules
from bigmix.errors import BigmixError
from bigmix.fitting.initialise import Initialiser
from bigmix.fitting.subsample import Sample
from bigmix.kernels.memory import Array, Floats
from bigmix.models import Mixture, Model

_MOST_ROWS = 4000
_MOST_AXES = 64
_N_MERGES = 3


def _cuts(points: Floats, weights: Floats) -> Iterator[Array]:
    """Ways to divide a component's rows in two."""
    offsets = points - np.average(points, axis=0, weights=weights)
    if offsets.shape[1] > _MOST_AXES:  # Its main directions are enough, and one round of power iteration finds them.
        sketch = offsets.T @ (offsets @ np.random.default_rng(0).normal(size=(offsets.shape[1], _MOST_AXES)))
        offsets = offsets @ np.linalg.qr(sketch)[0]
    covariance = np.einsum("ni,nj->ij", offsets * weights[:, None], offsets, optimize=True) / weights.sum()
    spectrum, axes = np.linalg.eigh(covariance)
    yield offsets @ axes[:, -1] > 0
    is_real = spectrum > 1e-12 * spectrum[-1]
    white = offsets @ (axes[:, is_real] / np.sqrt(spectrum[is_real]))
    squares = (white**2).sum(axis=1)
    if white.shape[1] > 1:  # Two clusters side by side have the least kurtosis along the line that joins them.
        fourth = np.einsum("ni,nj->ij", white * (weights * squares)[:, None], white, optimize=True)
        yield white @ np.linalg.eigh(fourth)[1][:, 0] > 0
    yield white @ white[squares.argmax()] > squares.max() / 2


def _best_split(initialiser: Initialiser, sample: Sample, share: Floats) -> tuple[float, Floats] | None:
    """The gain in log-likelihood from dividing one component, and the responsibility of one part."""
    rows = np.flatnonzero(share * (sample.observed_weights > 0) > 0.01)
    if len(rows) < 4:
        return None
    # Light rows are the extremes, and all of them are kept.
    stride, is_light = len(rows) // _MOST_ROWS + 1, sample.weights[rows] < 0.5 * np.median(sample.weights[rows])
    is_kept = is_light | (np.arange(len(rows)) % stride == 0)
    weights = (share * sample.weights)[rows][is_kept] * np.where(is_light, 1, stride)[is_kept]
    own, points = sample.take(rows[is_kept], weights), sample.points[rows[is_kept]]
    pair, best = Initialiser(Mixture, initialiser.neutral.take(np.arange(2)), {}), None
    whole = own.executor.totals([pair.model_of(own, np.full((len(weights), 2), 0.5))], False)[0]["log_likelihood"]
    for side in _cuts(points, weights) if np.ptp(points, axis=0).any() else ():
        model = pair.model_of(own, np.column_stack([side, ~side]).astype(float))
        for _ in range(3):
            (totals,) = own.executor.totals([model], True)
            model, findings = model.updated(totals, Rules())
        if not findings and (best is None or totals["log_likelihood"] > best[0]):
            best = totals["log_likelihood"], model
    return None if best is None else (best[0] - whole, sample.shares(best[1])[:, 0])


def _merged(shares: Floats, kept: int, freed: int) -> Floats:
    shares = shares.copy()
    shares[:, kept] += shares[:, freed]
    shares[:, freed] = 0.0
    return shares


def _merges(initialiser: Initialiser, sample: Sample, shares: Floats) -> list[tuple[float, int, int]]:
    """The pairs that overlap most, and the lightest component with its neighbour, with what each merge loses."""
    k, weighted = shares.shape[1], shares * sample.observed_weights[:, None]
    overlaps, masses = np.einsum("ni,nj->ij", weighted, shares, optimize=True), weighted.sum(axis=0)
    overlaps = overlaps / (np.minimum.outer(masses, masses) + 1e-300) - 2 * np.eye(k)
    pairs: list[Any] = sorted(zip(*np.triu_indices(k, 1), strict=True), key=lambda pair: -overlaps[pair])[:_N_MERGES]
    pairs = list(dict.fromkeys([*pairs, tuple(sorted((masses.argmin(), overlaps[masses.argmin()].argmax())))]))
    models = [initialiser.model_of(sample, each) for each in (shares, *(_merged(shares, *pair) for pair in pairs))]
    before, *after = (totals["log_likelihood"] for totals in sample.executor.totals(models, False))
    return [(before - total, *pair) for total, pair in zip(after, pairs, strict=True)]


def split_merge_moves(initialiser: Initialiser, sample: Sample, model: Model, count: int) -> Iterator[Model]:
    """The `count` most promising models that merge two components and split one."""
    shares = sample.shares(model)
    try:
        merges = _merges(initialiser, sample, shares)
        splits = {k: _best_split(initialiser, sample, share) for k, share in enumerate(shares.T)}
        again = {pair[1:]: _best_split(initialiser, sample, shares[:, pair[1:]].sum(axis=1)) for pair in merges[:2]}
    except (BigmixError, np.linalg.LinAlgError):
        return
    options = [
        (split[0] - loss, kept, freed, k, split[1])
        for (loss, kept, freed), k in product(merges, splits)
        if k != freed and (split := again.get((kept, freed)) if k == kept else splits[k]) is not None
    ]
    for _, kept, freed, k, part in sorted(options, key=lambda option: -option[0])[:count]:
        moved = _merged(shares, kept, freed)
        moved[:, freed] = moved[:, k] * part
        moved[:, k] *= 1 - part
        yield initialiser.model_of(sample, moved)


def _whitened(points: Floats, weighted: Floats) -> Floats:
    """By the covariance within components, so that one's long axis is where it is wider than the others."""
    masses = weighted.sum(axis=0)
    centres = np.einsum("nk,nd->kd", weighted, points, optimize=True) / np.where(masses > 0, masses, 1.0)[:, None]
    spectrum, axes = np.linalg.eigh((points.T * weighted.sum(axis=1)) @ points - (centres.T * masses) @ centres)
    is_real = spectrum > 1e-12 * spectrum[-1]
    return points @ (axes[:, is_real] / np.sqrt(spectrum[is_real])) if is_real.any() else points


def halvings(initialiser: Initialiser, sample: Sample, model: Model, chance: float, count: int) -> Iterator[Model]:
    """After a merge that loses less than `chance`, each of the `count` heaviest components cut in half."""
    shares = sample.shares(model)
    loss, kept, freed = min(_merges(initialiser, sample, shares))
    if not loss < chance:
        return
    shares = _merged(shares, kept, freed)
    weighted = shares * sample.observed_weights[:, None]
    points = _whitened(sample.points, weighted) if sample.points.shape[1] <= 4 * _MOST_AXES else sample.points
    for k in np.argsort(-weighted.sum(axis=0))[: min(count, shares.shape[1] - 1)]:
        side, moved = next(_cuts(points, weighted[:, k])), shares.copy()
        moved[:, freed], moved[:, k] = shares[:, k] * side, shares[:, k] * ~side
        yield initialiser.model_of(sample, moved)
