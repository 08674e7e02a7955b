"""Forward messages as a filter's state stores them, between one call and the next.

A stored message is the log-weights and then the three sums. Its weights are moved on as far as they can be without the
next step's data. So those of a constant chain are the prediction of the next step, and any other's are filtered.
"""

import numpy as np

from bigmix.kernels.hmm.filters import move_on
from bigmix.kernels.hmm.messages import GIVEN_ENTRY, stored_width
from bigmix.kernels.memory import Floats, Integers
from bigmix.models.hmm import HMM
from bigmix.parameters import log_of
from bigmix.posterior.hmm.messages import ForwardMessages, log_sum

_ENTRIES_AT_ONCE = 2**20


def stored_at_start(model: HMM, count: int) -> Floats:
    """The stored messages of `count` sequences that have had no step."""
    stored = np.zeros((count, stored_width(model.n_states)))
    stored[:, :GIVEN_ENTRY] = model.latent.log_initial
    return stored


def from_stored(model: HMM, stored: Floats) -> ForwardMessages:
    """The messages, for one recursion, from which the sequences of stored ones go on."""
    rows = stored.reshape(-1, 1, stored.shape[-1])
    messages = ForwardMessages.of(rows[..., :GIVEN_ENTRY], rows.shape[:-1])
    messages.sums[...] = rows[..., GIVEN_ENTRY:]
    messages.is_predicted[...] = model.latent.constant_moves() is not None
    return messages


def to_stored(model: HMM, messages: ForwardMessages) -> Floats:
    """The stored form of one recursion's messages, whose axes before the columns are kept."""
    stored = np.concatenate([messages.log_weights, messages.sums], axis=-1)
    moves = model.latent.constant_moves()
    if moves is not None:
        rows = np.ascontiguousarray(messages.values).reshape(-1, messages.values.shape[-1])
        stored = np.ascontiguousarray(stored)
        move_on(moves, rows, stored.reshape(-1, stored.shape[-1]))
    return stored


def after_filtered(model: HMM, filtered: Floats) -> Floats:
    """Stored messages, from the filtered probabilities of each sequence's last step."""
    messages = ForwardMessages.of(log_of(filtered), filtered.shape[:-1])
    messages.n_observed[...] = 1
    return to_stored(model, messages)


def after_missing_steps(model: HMM, counts: int | Integers, stored: Floats, matrices: Floats | None = None) -> Floats:
    """Carry stored messages across steps with no observation: one count for all, or one for each.

    `matrices` holds a transition matrix for each message, in the place of the model's.
    """
    if matrices is None:
        matrices = (model.transition / model.transition.sum(axis=1, keepdims=True))[None]
    moved = stored.copy()
    log_weights = moved.reshape(-1, stored.shape[-1])[:, :GIVEN_ENTRY]
    log_powers = log_of(matrices)

    # A gap may be of any length, so the matrices are squared for each bit of it.
    for bit in range(int(np.max(counts, initial=0)).bit_length()):
        if bit:
            _square(log_powers)
        has_bit = np.flatnonzero(np.broadcast_to((counts >> bit) & 1, len(log_weights)))
        for rows in _in_parts(has_bit, model.n_states**2):
            log_moves = log_powers if len(log_powers) == 1 else log_powers[rows]
            log_weights[rows] = log_sum(log_weights[rows, :, None] + log_moves, axis=1)
    return moved


def _square(log_matrices: Floats) -> None:
    """Square matrices that are held as logs, in place."""
    n_matrices, n_states, _ = log_matrices.shape
    for part in _in_parts(np.arange(n_matrices), n_states**3):
        log_matrices[part] = log_sum(log_matrices[part, :, :, None] + log_matrices[part, None], axis=2)


def _in_parts(items: Integers, entries_per_item: int) -> list[Integers]:
    return np.array_split(items, len(items) * entries_per_item // _ENTRIES_AT_ONCE + 1)
