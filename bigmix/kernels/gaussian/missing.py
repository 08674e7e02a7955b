"""Gaussians on observations with missing features, which are NaN.

With whole covariances, each pattern of gaps needs a factor of its own, and few rows may share it. So
here the lanes hold components, not rows: a table (groups * entries, LANES) holds one entry of a
group of components in each row.
"""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.elementary import log
from bigmix.kernels.loads import load, load_wide, store
from bigmix.kernels.memory import Array, Floats, Integers, aligned, padded, scratch
from bigmix.kernels.products import row_total
from bigmix.kernels.simd import LANES, WIDE, Lanes, fill, fill_wide, fma, maximum, total, where

LOG_TWO_PI = float(np.log(2 * np.pi))

# The tasks of `with_gaps`.
DENSITY = 0
MOMENTS = 1
MEANS = 2


def in_lanes(values: Floats, n_components: int) -> Floats:
    """Lay out the components' values (K or 1, ...) as a table. Spare lanes repeat the last."""
    component_of_lane = np.minimum(np.arange(padded(n_components, LANES)), len(values) - 1)
    flat = values.reshape(len(values), -1)[component_of_lane]
    groups = flat.reshape(-1, LANES, flat.shape[1])
    return aligned(groups.swapaxes(1, 2).reshape(-1, LANES))


@kernel
def pattern_keys(tile: Floats, keys: Array) -> None:
    """Give each column 16 bits that are equal for equal patterns, and zero only if it is complete."""
    keys[:] = 0
    for i in range(tile.shape[0]):
        bit = np.uint16(1 << i if i < 16 else (i * i * 40503) & 0xFFFF | 1)
        for c in range(len(keys)):
            if np.isnan(tile[i, c]):
                keys[c] = max(keys[c] ^ bit, 1)


@step
def _has_pattern(tile: Floats, column: int, other: int) -> bool:
    same = True
    for i in range(tile.shape[0]):
        same &= np.isnan(tile[i, np.uint64(column)]) == np.isnan(tile[i, np.uint64(other)])
    return same


@step
def _observed_first(tile: Floats, column: int, features: Integers) -> int:
    """List a column's observed features, and then its missing ones. Return how many are observed."""
    n_observed = count = 0
    for is_missing in (False, True):
        n_observed = count
        for i in range(tile.shape[0]):
            if np.isnan(tile[i, column]) == is_missing:
                features[count], count = i, count + 1
    return n_observed


@step
def eliminate(
    covariances: Floats, first: int, features: Integers, n_observed: int, factor: Floats, row: Floats
) -> Lanes:
    """Eliminate the observed features, as L D L', and give their log-determinant.

    `factor` gets -L below the diagonal and 1 / D on it; its last corner is then the covariance of the
    missing features given the others.
    """
    d = len(features)
    log_determinant = fill(0.0)
    for i in range(d):
        for j in range(i + 1):
            value = load(covariances, first + features[np.uint64(i)] * d + features[np.uint64(j)], 0)
            for m in range(min(j, n_observed)):
                value = fma(load(row, m, 0), load(factor, j * d + m, 0), value)
            if j >= n_observed:
                store(factor, i * d + j, 0, value)
            elif j < i:
                store(row, j, 0, value)
                store(factor, i * d + j, 0, value * load(factor, j * d + j, 0) * -1.0)
            else:
                store(factor, i * d + i, 0, 1.0 / value)
                log_determinant += log(value)
    return log_determinant


@step
def _solve(
    tile: Floats, column: int, means: Floats, first: int, features: Integers, n_observed: int, factor: Floats, y: Floats
) -> Lanes:
    """Put the observed features' residuals into `y`, and return their squared distance."""
    d = len(features)
    distance = fill(0.0)
    for i in range(n_observed):
        feature = features[np.uint64(i)]
        value = tile[np.uint64(feature), np.uint64(column)] - load(means, first + feature, 0)
        for j in range(i):
            value = fma(load(y, j, 0), load(factor, i * d + j, 0), value)
        store(y, i, 0, value)
        distance = fma(value * load(factor, i * d + i, 0), value, distance)
    return distance


@step
def _conditional_shift(factor: Floats, start: int, n_observed: int, y: Floats) -> Lanes:
    value = fill(0.0)
    for j in range(n_observed):
        value = fma(load(y, j, 0), load(factor, start + j, 0), value)
    return 0.0 - value


@step
def _add_to(sums: Floats, row: int, a: Lanes, b: Lanes) -> None:
    store(sums, row, 0, fma(a, b, load(sums, row, 0)))


@kernel
def with_gaps(
    task: int,
    tile: Floats,
    columns: Integers,
    means: Floats,
    centres: Floats,
    covariances: Floats,
    by_component: Floats,
    out: Floats,
) -> None:
    """Do one of three tasks on `columns`, in which equal patterns are together.

    DENSITY fills `by_component` (K, columns). The others take it as weights: MOMENTS adds to the table
    `out` the count, first and second moments about `centres`, and MEANS adds to `out` (D, columns)
    each missing value's weighted mean.
    """
    d = tile.shape[0]
    k = by_component.shape[0]
    factor = scratch(d * d, LANES)
    y = scratch(d, LANES)
    offsets = scratch(d, LANES)
    lanes = scratch(1, LANES)
    features = np.empty(d, np.int64)
    n_observed = 0
    constant = fill(0.0)
    for group in range(-(-k // LANES)):
        first, sums, n_lanes = group * d, group * (1 + d + d * d), min(LANES, k - group * LANES)
        store(lanes, 0, 0, fill(0.0))
        for position in range(len(columns)):
            column = columns[position]
            if position == 0 or not _has_pattern(tile, column, columns[position - 1]):
                n_observed = _observed_first(tile, column, features)
                constant = eliminate(covariances, first * d, features, n_observed, factor, y) + n_observed * LOG_TWO_PI
            distance = _solve(tile, column, means, first, features, n_observed, factor, y)
            if task == DENSITY:
                store(lanes, 0, 0, maximum((distance + constant) * -0.5, -np.inf))
                for lane in range(n_lanes):
                    by_component[np.uint64(group * LANES + lane), np.uint64(column)] = lanes[0, lane]
                continue
            for lane in range(n_lanes):
                lanes[0, lane] = by_component[np.uint64(group * LANES + lane), np.uint64(column)]
            for i in range(d):
                feature = features[i]
                if i < n_observed:
                    value = tile[np.uint64(feature), np.uint64(column)] - load(centres, first + feature, 0)
                else:
                    value = load(means, first + feature, 0) - load(centres, first + feature, 0)
                    value += _conditional_shift(factor, i * d, n_observed, y)
                store(offsets, feature, 0, value)
            weight = load(lanes, 0, 0)
            if task == MEANS:
                for feature in features[n_observed:]:
                    out[feature, column] += total(
                        (load(offsets, feature, 0) + load(centres, first + feature, 0)) * weight
                    )
                continue
            _add_to(out, sums, weight, fill(1.0))
            for i in range(d):
                weighted = load(offsets, i, 0) * weight
                _add_to(out, sums + 1 + i, weighted, fill(1.0))
                for j in range(i + 1):
                    _add_to(out, sums + 1 + d + i * d + j, weighted, load(offsets, j, 0))
            for i in range(n_observed, d):
                for j in range(n_observed, i + 1):
                    _add_to(out, sums + 1 + d + features[i] * d + features[j], weight, load(factor, i * d + j, 0))


@kernel
def diagonal_log_density_with_gaps(tile: Floats, means: Floats, widths: Floats, out: Floats) -> None:
    """Compute the log-densities of the observed features alone."""
    inverses = 1 / widths
    constants = 2 * np.log(widths) + LOG_TWO_PI
    for column in range(0, tile.shape[1], WIDE):
        for k in range(len(means)):
            distance = fill_wide(0.0)
            for i in range(tile.shape[0]):
                x = load_wide(tile, i, column)
                z = (x - means[k, i]) * inverses[k, i]
                distance += where(x == x, fma(z, z, constants[k, i]), 0.0)
            store(out, k, column, maximum(distance * -0.5, -np.inf))


@kernel
def diagonal_moments_with_gaps(
    tile: Floats,
    weights: Floats,
    means: Floats,
    centres: Floats,
    widths: Floats,
    counts: Floats,
    first: Floats,
    second: Floats,
) -> None:
    """Add moments about `centres`, in which a missing value counts with its component's mean and variance."""
    for k in range(len(means)):
        counts[k] += row_total(weights, k, tile.shape[1])
        for i in range(tile.shape[0]):
            linear = square = fill_wide(0.0)
            for column in range(0, tile.shape[1], WIDE):
                x, weight = load_wide(tile, i, column), load_wide(weights, k, column)
                offset = where(x == x, x, means[k, i]) - centres[k, i]
                linear = fma(offset, weight, linear)
                square = fma(offset * weight, offset, fma(where(x == x, 0.0, widths[k, i] ** 2), weight, square))
            first[k, i] += total(linear)
            second[k, i] += total(square)
