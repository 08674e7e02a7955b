"""What the HMM kernels share: a tile turned into steps, and the columns of the messages.

Unless they are batched, the kernels run one sequence at a time with its states across the lanes, so a
step is a row, padded to whole vectors. A *piece* is (first step, last step + 1, row of its message).

A forward message is a row that holds, for each state, its log-weight at the next step, then the three
sums below. A backward message holds the log-posterior of each state at the next step, then a status.
"""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.loads import load, load_wide, store
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.kernels.simd import LANES, WIDE, fill, fill_wide, maximum, total, where

GIVEN_ENTRY, SHARED, SEEN = -3, -2, -1
"""The log-likelihood so far is GIVEN_ENTRY + SHARED. SHARED is the part that is the same from any start, and
is kept apart so that a wild outlier does not round away the difference between two starts."""

STATUS = -1
UNOBSERVED, OBSERVED, IMPOSSIBLE = 0.0, 1.0, -1.0
"""Whether any later step is observed, unless the whole sequence has zero likelihood."""
HOLDS_BETA = 2.0
"""The row holds log beta, the log-likelihood of the later steps, which the forward recursion turns into a posterior."""


@kernel
def to_steps(tile: Floats, count: int, log_likelihoods: Floats, peaks: Floats) -> None:
    """Transpose `count` columns, less their peaks. Row `count` becomes the step that is missing."""
    n_states = tile.shape[0]
    for column in range(0, tile.shape[1], WIDE):
        peak = fill_wide(-np.inf)
        for k in range(n_states):
            peak = maximum(load_wide(tile, k, column), peak)
        store(peaks, 0, column, where(peak > -np.inf, peak, 0.0))
    last = log_likelihoods.shape[1] - LANES
    if n_states % LANES:
        for row in range(count + 1):
            store(log_likelihoods, row, last, fill(-np.inf))
    for first in range(0, count, 64):
        for k in range(n_states):
            for c in range(np.uint64(first), np.uint64(min(first + 64, count))):
                log_likelihoods[c, k] = tile[k, c] - peaks[0, c]
    log_likelihoods[count, :n_states] = 0.0
    peaks[0, count] = 0.0


@kernel
def to_columns(steps: Floats, kept: Integers, tile: Floats) -> None:
    """tile[k, c] = steps[kept[c], k], and zero in the spare columns."""
    for first in range(0, len(kept), 64):
        for k in range(tile.shape[0]):
            for c in range(np.uint64(first), np.uint64(min(first + 64, len(kept)))):
                tile[k, c] = steps[np.uint64(kept[c]), k]
    tile[:, len(kept) :] = 0.0


@kernel
def copy_normalised(steps: Floats, out: Floats) -> None:
    for t in range(len(out)):
        sums = fill(0.0)
        for j in range(0, steps.shape[1], LANES):
            sums += load(steps, t, j)
        normaliser = total(sums)
        for k in range(out.shape[1]):
            out[t, k] = steps[t, k] / normaliser


@step
def fill_rows(steps: Floats, start: int, stop: int, value: float) -> None:
    for t in range(start, stop):
        for j in range(0, steps.shape[1], LANES):
            store(steps, t, j, fill(value))


@step
def read_message(messages: Floats, row: int, n_states: int, out: Floats, out_row: int) -> None:
    store(out, out_row, out.shape[1] - LANES, fill(-np.inf))
    for k in range(n_states):
        out[out_row, k] = messages[row, k]


@step
def after_last_observed(columns: Integers, missing: int, start: int, stop: int) -> int:
    while stop > start and columns[stop - 1] == missing:
        stop -= 1
    return stop


@step
def live_stop(status: float, columns: Integers, missing: int, start: int, stop: int) -> int:
    """The end of the steps of a piece that have a posterior."""
    if status == UNOBSERVED:
        return after_last_observed(columns, missing, start, stop)
    return stop if status == OBSERVED else start


@step
def add_observed(columns: Integers, missing: int, peaks: Floats, start: int, stop: int, message: Array) -> None:
    common, seen = 0.0, 0
    for t in range(np.uint64(start), np.uint64(stop)):
        common += peaks[0, np.uint64(columns[t])]
        seen += columns[t] != missing
    message[SHARED] += common
    message[SEEN] += seen
