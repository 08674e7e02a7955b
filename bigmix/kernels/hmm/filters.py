"""The filtered and the predicted states, from what the forward recursion leaves."""

import numpy as np

from bigmix.kernels.compiler import kernel, step
from bigmix.kernels.elementary import exp, log
from bigmix.kernels.hmm.forward import MANTISSAS, NO_MOVE, SCALES, ForwardTables, filtered_weights, is_safe, log_predict
from bigmix.kernels.hmm.messages import IS_PREDICTED, read_message
from bigmix.kernels.hmm.moves import Moves
from bigmix.kernels.hmm.steps import copy_row, fill_rows, piece_at
from bigmix.kernels.loads import at, load, store
from bigmix.kernels.memory import Floats, Integers, scratch
from bigmix.kernels.simd import LANES

# Each stage is done for this many messages in a row, so that no stage waits for the one before.
_MESSAGES_AT_ONCE = 32


@step
def _copy_divided(weights: Floats, row: int, normaliser: float, out: Floats, t: int) -> None:
    for j in range(0, weights.shape[1], LANES):
        store(weights, row, j, load(weights, row, j) / normaliser)
    for k in range(out.shape[1]):
        store(out, t, k, at(weights, row, k))


@kernel
def copy_filtered(pieces: Integers, tables: ForwardTables, out: Floats) -> None:
    """Fill `out` (steps, states) with the probabilities of each step's states, given the steps up to it."""
    first, second, kinds = tables
    weights = scratch(1, first.shape[1])
    for piece in range(len(pieces)):
        start, stop, _, offset = piece_at(pieces, piece)
        for t in range(start, stop):
            normaliser = filtered_weights(first, second, kinds[np.uint64(t + offset)], t + offset, weights, 0)
            _copy_divided(weights, 0, normaliser, out, t)


@kernel
def copy_predicted(moves: Moves, pieces: Integers, tables: ForwardTables, out: Floats) -> None:
    """Fill `out` (steps, states) with the probabilities of each step's states, given the steps before it."""
    first, second, kinds = tables
    weights = scratch(2, first.shape[1])
    for piece in range(len(pieces)):
        start, stop, _, offset = piece_at(pieces, piece)
        for t in range(start, stop):
            kind = kinds[np.uint64(t - 1 + offset)]
            normaliser = filtered_weights(first, second, kind, t - 1 + offset, weights, 0)
            if kind == NO_MOVE:
                copy_row(weights, 0, weights, 1)
            else:
                moves.predict(t, weights, 0, weights, 1)
            _copy_divided(weights, 1, normaliser, out, t)


@kernel
def move_on(moves: Moves, messages: Floats, out: Floats) -> None:
    """Write to the first columns of `out` the log-weights that each forward message predicts for step 0 of `moves`."""
    width = len(moves.bands) * LANES
    logs = scratch(_MESSAGES_AT_ONCE, width)
    weights = scratch(_MESSAGES_AT_ONCE, width)
    predicted = scratch(_MESSAGES_AT_ONCE, width)
    ones = scratch(_MESSAGES_AT_ONCE, width)
    fill_rows(ones, 0, len(ones), 1.0)
    state = scratch(3, width)
    for first in range(0, len(messages), _MESSAGES_AT_ONCE):
        count = min(_MESSAGES_AT_ONCE, len(messages) - first)
        for row in range(count):
            read_message(messages, first + row, moves.n_states, logs, row)
        for row in range(count):
            for j in range(0, width, LANES):
                store(weights, row, j, exp(load(logs, row, j)))
        for row in range(count):
            moves.predict(0, weights, row, predicted, row)
        for row in range(count):
            if at(messages, first + row, messages.shape[1] + IS_PREDICTED):
                continue
            if is_safe(predicted, row, 1.0):
                for j in range(0, width, LANES):
                    store(logs, row, j, log(load(predicted, row, j)))
            else:
                log_predict(moves, 0, logs, ones, row, state)
                for j in range(0, width, LANES):
                    store(logs, row, j, load(state, SCALES, j) + log(load(state, MANTISSAS, j)))
        for row in range(count):
            for k in range(moves.n_states):
                store(out, first + row, k, at(logs, row, k))
