"""Peaks of the data's density that a model explains badly: narrow clusters, and values that many rows repeat.

No start from k-means finds a small cluster inside a broad one, and no cut of a component isolates it.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bigmix.em.subsample import Sample
from bigmix.emissions.base import Emission, Finding
from bigmix.emissions.base.tails import log_densities_at
from bigmix.emissions.support.labelled import unmasked
from bigmix.emissions.support.parts import parts_of
from bigmix.kernels.memory import Floats, Integers

# The sides of the cells in which rows are counted, in the classes' standard deviations.
_SIDES = (2.0, 0.9, 0.5, 0.28, 0.14, 0.06, 0.02, 0.005)
# With fewer features, the finer grids find all that the coarsest would.
_FEATURES_FOR_COARSEST = 6
# The grids hold a fifth of the rows, within these bounds.
_FEWEST_ROWS = 9000
_MOST_ROWS = 20_000
_MOST_VALUES = 400_000
_LEAST_ROWS = 5
# By chance, the fullest of n cells gains about log n nats. A peak must gain this much more.
_BEYOND_CHANCE = 2.0


class Peak(NamedTuple):
    gain: float
    """A low estimate of the log-likelihood that a component there would add."""
    rows: Integers
    """The rows of the sample that lie in it."""


def _gains(counts: Floats, log_ratios: Floats) -> Floats:
    """Give the log-likelihood ratios of Poisson counts, from the logs of their ratios to what was expected."""
    excess = np.maximum(log_ratios, 0.0)
    return counts * (excess + np.expm1(-excess))


class _Field(NamedTuple):
    """Complete rows of a sample, with what a model expects of them."""

    rows: Integers
    offsets: Floats
    """(features, rows), from each feature's least value."""
    counts: Floats
    """How many of the sample's rows each stands for, if all had the same weight."""
    log_intensities: Floats
    """The log of the count that the model expects there, for each unit of volume."""
    deviations: Floats
    """A typical standard deviation of each feature within a class."""


def _field(sample: Sample, emission: Emission, shares: Floats) -> _Field | None:
    rows = np.flatnonzero(~np.isnan(sample.values).any(axis=1) & ~sample.has_outlier & (sample.weights > 0))
    most = min(max(len(rows) // 5, _FEWEST_ROWS), _MOST_ROWS, _MOST_VALUES // emission.n_features + 1)
    if len(rows) > most:  # A stride would miss a cluster that returns at regular steps.
        rows = np.sort(np.random.default_rng(0).choice(rows, most, replace=False))
    if len(rows) < 2 * _LEAST_ROWS:
        return None

    values = sample.values[rows].T.copy()
    counts = sample.weights[rows] / sample.row_weight
    log_joints = log_densities_at(emission, values) + np.log(shares)[:, None]
    largest = log_joints.max(axis=0)
    log_densities = largest + np.log(np.exp(log_joints - largest).sum(axis=0))
    residuals = values - emission.expected_values.T[:, log_joints.argmax(axis=0)]
    deviations = math.sqrt(math.pi / 2) * np.abs(residuals) @ counts / counts.sum()
    offsets = values - values.min(axis=1, keepdims=True)
    return _Field(rows, offsets, counts, log_densities + np.log(counts.sum()), deviations)


@lru_cache(8)
def _hash_factors(n_features: int) -> Floats:
    """Give numbers whose sums, with whole coefficients, differ for different coefficients."""
    return np.random.default_rng(0).uniform(1, 2, n_features)


def _crowded_cells(field: _Field, steps: Floats) -> Iterator[Peak]:
    """Yield the cell that most exceeds the model's expectation, in each of several ever finer grids."""
    if not (field.deviations + steps).all():
        return
    grid_sides = _SIDES if len(steps) >= _FEATURES_FOR_COARSEST else _SIDES[1:]
    for number, side in enumerate(grid_sides):
        # Each grid begins elsewhere, so that no cluster is cut by all of them.
        sides = side * field.deviations
        origins = sides * (0.38 * number % 1)
        if steps.any():  # A cell holds a whole number of a rounded feature's values.
            sides = np.where(steps > 0, steps * np.maximum(np.round(sides / steps), 1), sides)
            origins = np.where(steps > 0, steps * (np.floor(origins / steps) + 0.25), origins)
        places = np.floor((field.offsets + origins[:, None]) / sides[:, None])
        keys = np.einsum("d,dn->n", _hash_factors(len(sides)), places)
        order = keys.argsort()
        firsts = np.flatnonzero(np.append(True, np.diff(keys[order])))
        sizes = np.diff(np.append(firsts, len(keys)))
        if sizes.max() < _LEAST_ROWS:
            return

        counts = np.add.reduceat(field.counts[order], firsts)
        log_intensities = np.add.reduceat((field.counts * field.log_intensities)[order], firsts) / counts
        log_ratios = np.log(counts) - log_intensities - np.log(sides).sum()
        gains = np.where(sizes >= _LEAST_ROWS, _gains(counts, log_ratios), 0.0)
        best = gains.argmax()
        yield Peak(float(gains[best]), field.rows[order[firsts[best] : firsts[best] + sizes[best]]])


def _commonest_value(sample: Sample, feature: int, taken: Floats, step: float) -> Peak:
    """Find the value whose count most exceeds its neighbours', other than those that classes have `taken`."""
    values = sample.values[:, feature]
    is_observed = ~np.isnan(values)
    distinct, positions = np.unique(values[is_observed], return_inverse=True)
    counts = np.bincount(positions, sample.weights[is_observed]) / sample.row_weight
    beside = np.concatenate([[0.0], counts, [0.0]])
    # The neighbours' counts are as uncertain as this one, so the gain is that of a test between two counts.
    neighbours = np.maximum(beside[:-2], beside[2:])
    middle = (counts + neighbours) / 2
    gains = counts * np.log(counts / middle) + neighbours * np.log(neighbours / middle + 1e-300)
    is_free = (np.abs(distinct[:, None] - taken) >= step / 2).all(axis=1)
    gains = np.where(is_free & (counts > neighbours), gains, 0.0)
    best = gains.argmax()
    gain = _gains(counts[best], np.log(counts[best] / neighbours[best])) if gains[best] > _chance(sample) else 0.0
    return Peak(float(gain), np.flatnonzero(values == distinct[best]))


def _chance(sample: Sample) -> float:
    return math.log(sample.n_rows) + _BEYOND_CHANCE


def is_among(peak: Peak, others: Sequence[Peak]) -> bool:
    """Whether a peak has much the same rows as one of the others."""
    return any(2 * np.isin(peak.rows, other.rows).sum() > min(len(peak.rows), len(other.rows)) for other in others)


def _apart(peaks: Sequence[Peak]) -> list[Peak]:
    """Rank the peaks, and drop each that shares rows with a better one."""
    kept: list[Peak] = []
    for peak in sorted(peaks, key=lambda peak: -peak.gain):
        if not is_among(peak, kept):
            kept.append(peak)
    return kept


@np.errstate(all="ignore")
def unexplained_peaks(
    sample: Sample, emission: Emission, shares: Floats, rounding: Sequence[float], findings: Sequence[Finding]
) -> list[Peak]:
    """Find the peaks that an emission misses, the best first. Its components have these `shares` of the rows."""
    emission = unmasked(emission)
    steps = np.array(rounding) if rounding else np.zeros(emission.n_features)
    parts = list(parts_of(emission, range(emission.n_features)))
    continuous = [i for part in parts if part.emission.traits.is_continuous for i in part.features]

    peaks = []
    for i in continuous:
        if steps[i]:
            exact = [finding.component for finding in findings if finding.kind == "exact" and i in finding.features]
            peaks.append(_commonest_value(sample, i, emission.expected_values[exact, i], steps[i]))
    if len(continuous) == emission.n_features and not emission.side_columns:
        field = _field(sample, emission, shares)
        if field is not None:
            peaks += _crowded_cells(field, steps)
    chance = _chance(sample)
    return _apart([Peak((peak.gain - chance) * sample.row_weight, peak.rows) for peak in peaks if peak.gain > chance])
