"""The scan that joins the transfer matrices of one sequence's segments. Only it is serial, and it reads no data."""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.hmm.messages import OBSERVED, UNOBSERVED
from bigmix.kernels.memory import Floats
from bigmix.parameters import log_of
from bigmix.posterior.hmm.forward import Recursions
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages, log_sum
from bigmix.posterior.mixture import log_normalised


class _Paths(NamedTuple):
    """The ways through some segments for one recursion, given the steps before them and their own."""

    entries: Floats
    """(segments, states): the log-weight of each state of entry."""
    joint: Floats
    """(segments, states of entry, last states): the log-weight of each pair."""
    gained: Floats
    """What was taken out of those weights, and goes into the log-likelihood."""


def _summed_paths(entering: ForwardMessages, transfers: ForwardMessages) -> _Paths:
    entries, peak = _entries_less_peak(entering, transfers)
    rest = np.where(peak > -np.inf, log_sum(entries, axis=1), 0.0)
    entries -= rest[:, None]
    return _Paths(entries, entries[:, :, None] + transfers.log_weights, peak + rest)


def _best_paths(entering: ForwardMessages, transfers: ForwardMessages) -> _Paths:
    """Weigh the ways through some segments for Viterbi's recursion.

    As in `viterbi_recursion`, only a segment with an observation moves its best score into the total.
    """
    entries, peak = _entries_less_peak(entering, transfers)
    is_observed = transfers.n_observed[:, 0] > 0
    entries = np.where(is_observed[:, None], entries, entering.log_weights)
    return _Paths(entries, entries[:, :, None] + transfers.log_weights, np.where(is_observed, peak, 0.0))


def _entries_less_peak(entering: ForwardMessages, transfers: ForwardMessages) -> tuple[Floats, Floats]:
    entries = entering.log_weights + transfers.given_entry
    peak = entries.max(axis=1)
    return entries - np.where(peak > -np.inf, peak, 0.0)[:, None], peak


def _add_sums(leaving: ForwardMessages, paths: _Paths, transfers: ForwardMessages) -> None:
    leaving.given_entry[...] += paths.gained
    leaving.shared[...] += transfers.shared[:, 0]
    leaving.n_observed[...] += transfers.n_observed[:, 0]


def step_forward(recursions: Recursions, entering: ForwardMessages, transfers: ForwardMessages) -> ForwardMessages:
    """The messages that leave some segments, from those that enter them and their transfer matrices."""
    leaving = entering.copy()
    if recursions.method:
        paths = _summed_paths(entering[:, 0], transfers[:, 0])
        leaving.log_weights[:, 0] = log_sum(paths.joint, axis=1)
        _add_sums(leaving[:, 0], paths, transfers[:, 0])
    if recursions.has_viterbi:
        paths = _best_paths(entering[:, -1], transfers[:, -1])
        leaving.log_weights[:, -1] = paths.joint.max(axis=1)
        _add_sums(leaving[:, -1], paths, transfers[:, -1])
    return leaving


def _posterior_of_entry(paths: _Paths, following: BackwardMessages) -> Floats:
    """The log-posterior of each state of entry."""
    # Each last state hands its posterior back in proportion to what it was sent. One that was sent nothing has none.
    senders = np.nan_to_num(log_normalised(paths.joint, axis=1), nan=-np.inf, neginf=-np.inf)
    handed_back = log_sum(senders + following.log_posterior[:, None], axis=2)
    return np.where((following.status == OBSERVED)[:, None], handed_back, paths.entries)


def _best_entry(paths: _Paths, following: BackwardMessages) -> Floats:
    """Log-weights that are certain of the state in which the best path enters."""
    to_chosen_state = (paths.joint + following.log_posterior[:, None]).max(axis=2)
    scores = np.where((following.status == OBSERVED)[:, None], to_chosen_state, paths.entries)
    return log_of(np.eye(scores.shape[1]))[scores.argmax(axis=1)]


def step_back(
    recursions: Recursions, entering: ForwardMessages, transfers: ForwardMessages, following: BackwardMessages
) -> BackwardMessages:
    """The messages for the steps before some segments. Viterbi's `entering` is narrowed to the state chosen."""
    preceding = following.copy()
    preceding.status[(following.status == UNOBSERVED) & (transfers.n_observed[:, :, 0] > 0)] = OBSERVED
    if recursions.method:
        paths = _summed_paths(entering[:, 0], transfers[:, 0])
        preceding.log_posterior[:, 0] = _posterior_of_entry(paths, following[:, 0])
    if recursions.has_viterbi:
        chosen = _best_entry(_best_paths(entering[:, -1], transfers[:, -1]), following[:, -1])
        preceding.log_posterior[:, -1] = chosen
        # Of two equally good paths, neighbouring segments must take the same.
        is_on_path = preceding.status[:, -1] == OBSERVED
        entering.log_weights[is_on_path, -1] += chosen[is_on_path]
    return preceding
