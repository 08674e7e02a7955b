"""The scan that joins the transfer matrices of one sequence's segments. Only it is serial, and it reads no data."""

from typing import Any

import numpy as np

from bigmix.kernels.hmm.steps import OBSERVED, UNOBSERVED
from bigmix.kernels.memory import Floats, Integers
from bigmix.models.hmm import HMM
from bigmix.parameters import log_of
from bigmix.posterior.hmm.forward import Recursions
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.mixture import log_normalised


def _log_sum(logs: Floats, axis: int) -> Floats:
    """SciPy's takes ten times as long on arrays of this size."""
    peak = np.nan_to_num(logs.max(axis=axis, keepdims=True), neginf=0.0)
    return log_of(np.exp(logs - peak).sum(axis=axis)) + peak.squeeze(axis)


def _each(recursions: Recursions) -> list[tuple[Any, bool]]:
    """The index of each recursion's messages, and whether it is Viterbi."""
    return [(np.s_[:, i], recursions.has_viterbi and i == len(recursions) - 1) for i in range(len(recursions))]


def _entries(forward: ForwardMessages, transfer: ForwardMessages, is_viterbi: bool) -> tuple[Floats, Floats]:
    """The log-weight of each state of entry given the segment too, and the total taken out of them."""
    joint = forward.log_weights + transfer.given_entry
    peak = joint.max(axis=1)
    joint = joint - np.where(peak > -np.inf, peak, 0.0)[:, None]
    if is_viterbi:
        is_seen = transfer.n_observed[:, 0] > 0
        return np.where(is_seen[:, None], joint, forward.log_weights), np.where(is_seen, peak, 0.0)
    rest = np.where(peak > -np.inf, _log_sum(joint, axis=1), 0.0)
    return joint - rest[:, None], peak + rest


def step_forward(recursions: Recursions, entering: ForwardMessages, transfers: ForwardMessages) -> ForwardMessages:
    """The messages that leave the segments."""
    result = entering.copy()
    for index, is_viterbi in _each(recursions):
        leaving, transfer = result[index], transfers[index]
        entries, gained = _entries(entering[index], transfer, is_viterbi)
        paths = entries[:, :, None] + transfer.log_weights
        leaving.log_weights[...] = paths.max(axis=1) if is_viterbi else _log_sum(paths, axis=1)
        leaving.sums[...] += np.column_stack([gained, transfer.shared[:, 0], transfer.n_observed[:, 0]])
    return result


def step_back(
    recursions: Recursions, entering: ForwardMessages, transfers: ForwardMessages, following: BackwardMessages
) -> BackwardMessages:
    """The messages for the steps before the segments. Viterbi's `entering` is narrowed to the state chosen."""
    result = following.copy()
    for index, is_viterbi in _each(recursions):
        forward, transfer, later, earlier = entering[index], transfers[index], following[index], result[index]
        entries = _entries(forward, transfer, is_viterbi)[0]
        paths = entries[:, :, None] + transfer.log_weights
        if is_viterbi:
            via = (paths + later.log_posterior[:, None]).max(axis=2)
        else:
            senders = np.nan_to_num(log_normalised(paths, axis=1), nan=-np.inf, neginf=-np.inf)
            via = _log_sum(senders + later.log_posterior[:, None], axis=2)
        posterior = np.where((later.status == OBSERVED)[:, None], via, entries)
        earlier.status[(later.status == UNOBSERVED) & (transfer.n_observed[:, 0] > 0)] = OBSERVED
        if is_viterbi:
            posterior = log_of(np.eye(posterior.shape[1]))[posterior.argmax(axis=1)]
            # Of two equally good paths, neighbouring segments must take the same.
            forward.log_weights[earlier.status == OBSERVED] += posterior[earlier.status == OBSERVED]
        earlier.log_posterior[...] = posterior
    return result


def after_missing_steps(model: HMM, counts: int | Integers, values: Floats, matrices: Floats | None = None) -> Floats:
    """The values of forward messages, carried across steps with no observation: one count for all, or one each.

    `matrices` are each message's own transitions, in the place of the model's.
    """
    result, k = values.copy(), model.n_states
    powers = log_of((model.transition / model.transition.sum(axis=1)[:, None])[None] if matrices is None else matrices)
    weights = ForwardMessages(result.reshape(-1, values.shape[-1])).log_weights
    for bit in range(int(np.max(counts, initial=0)).bit_length()):
        for some in np.array_split(np.arange(len(powers)), len(powers) * k**3 // 2**20 + 1) if bit else ():
            powers[some] = _log_sum(powers[some, :, :, None] + powers[some, None], axis=2)
        moved = np.flatnonzero(np.broadcast_to(counts >> bit & 1, len(weights)))
        for rows in np.array_split(moved, len(moved) * k**2 // 2**20 + 1):
            weights[rows] = _log_sum(weights[rows, :, None] + (powers if matrices is None else powers[rows]), axis=1)
    return result


def after_filtered(model: HMM, filtered: Floats) -> Floats:
    """The values of forward messages, from the last step's filtered probabilities."""
    messages = ForwardMessages(np.zeros((*filtered.shape[:-1], model.n_states + 3)))
    messages.log_weights[...], messages.n_observed[...] = log_of(filtered), 1
    return after_missing_steps(model, 1, messages.values)
