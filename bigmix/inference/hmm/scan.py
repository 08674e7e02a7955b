"""Segments reduced to transfer matrices, and the scan that joins those of one sequence.

A segment's transfer is the past that leaves it for each state in which it might be entered. So all
segments of a sequence can be reduced at once, and only the scan is serial.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from bigmix.inference.hmm.burn_in import burn_in
from bigmix.inference.hmm.e_step import sweep
from bigmix.inference.hmm.forward import ForwardPass, Recursion
from bigmix.inference.mixture import log_normalised
from bigmix.kernels.hmm.steps import COMMON, IMPOSSIBLE, NOTHING, OBSERVED, OWN, SEEN, STATUS
from bigmix.kernels.memory import Floats, Integers
from bigmix.models.hmm import HMM
from bigmix.parameters import log_of


def transfers(runner: ForwardPass, starts: Integers, stops: Integers) -> Floats:
    """(segments, states, past). This costs K recursions only until the chain is_mixing its start."""
    zones = burn_in(runner, starts, stops)
    result, (rest,) = zones.transfers, np.nonzero(zones.stops < stops)
    pasts = zones.pasts[rest]
    sweep(runner, zones.stops[rest], stops[rest], pasts)
    result[rest, :, :OWN] = pasts[:, None, :OWN]
    # From here on the likelihood is the same from every start that is still possible.
    is_possible = pasts[:, OWN] > -np.inf
    result[rest, :, COMMON] += np.where(is_possible, pasts[:, OWN] + pasts[:, COMMON], 0.0)[:, None]
    result[rest, :, OWN] += np.where(is_possible, 0.0, -np.inf)[:, None]
    result[rest, :, SEEN] += pasts[:, None, SEEN]
    return result


def _entries(recursion: Recursion, past: Floats, transfer: Floats) -> tuple[Floats, Floats]:
    """The log-weight of each entering state given the segment too, and the total taken out of them."""
    joint = past[:, :OWN] + transfer[..., OWN]
    peak = joint.max(axis=1)
    joint = joint - np.where(peak > -np.inf, peak, 0.0)[:, None]
    if recursion.method == "viterbi":
        is_seen = transfer[:, 0, SEEN] > 0
        return np.where(is_seen[:, None], joint, past[:, :OWN]), np.where(is_seen, peak, 0.0)
    rest = np.where(peak > -np.inf, scipy.special.logsumexp(joint, axis=1), 0.0)
    return joint - rest[:, None], peak + rest


def scan(recursion: Recursion, pasts: Floats, chain: Sequence[Floats]) -> list[Floats]:
    """The pasts that enter each transfer of `chain`, and those that leave the last."""
    combine = np.max if recursion.method == "viterbi" else scipy.special.logsumexp
    result = [pasts]
    for transfer in chain:
        entries, gained = _entries(recursion, result[-1], transfer)
        sums = result[-1][:, OWN:] + np.column_stack([gained, transfer[:, 0, COMMON:]])
        result.append(np.hstack([combine(entries[:, :, None] + transfer[..., :OWN], axis=1), sums]))
    return result


def scan_back(recursion: Recursion, pasts: Sequence[Floats], chain: Sequence[Floats]) -> list[tuple[Floats, Floats]]:
    """For each transfer, the past that enters it and the future that follows it, given `scan`."""
    future = recursion.last_futures(len(pasts[0]))
    future[pasts[-1][:, OWN] == -np.inf, STATUS] = IMPOSSIBLE
    result = []
    for past, transfer in zip(pasts[-2::-1], chain[::-1], strict=True):
        entries = _entries(recursion, past, transfer)[0]
        joint = entries[:, :, None] + transfer[..., :OWN]
        if recursion.method == "viterbi":
            via = (joint + future[:, None, :STATUS]).max(axis=2)
        else:
            senders = np.nan_to_num(log_normalised(joint, axis=1), nan=-np.inf, neginf=-np.inf)
            via = scipy.special.logsumexp(senders + future[:, None, :STATUS], axis=2)
        status = future[:, STATUS]
        posterior = np.where((status == OBSERVED)[:, None], via, entries)
        status = np.where((status == NOTHING) & (transfer[:, 0, SEEN] > 0), OBSERVED, status)
        if recursion.method == "viterbi":
            posterior = log_of(np.eye(posterior.shape[1]))[posterior.argmax(axis=1)]
            # Of two equally good paths, neighbouring segments must take the same.
            past = past.copy()
            past[status == OBSERVED, :OWN] += posterior[status == OBSERVED]
        result.append((past, future))
        future = np.column_stack([posterior, status])
    return result[::-1]


def after_missing_steps(model: HMM, count: int, pasts: Floats) -> Floats:
    """Pasts (..., past), carried across `count` steps with no observation."""
    weights, transitions = pasts[..., :OWN], log_of(model.transition / model.transition.sum(axis=1, keepdims=True))
    for bit in range(count.bit_length()):
        if count >> bit & 1:
            weights = scipy.special.logsumexp(weights[..., None] + transitions, axis=-2)
        transitions = scipy.special.logsumexp(transitions[:, :, None] + transitions, axis=1)
    return np.concatenate([weights, pasts[..., OWN:]], axis=-1)
