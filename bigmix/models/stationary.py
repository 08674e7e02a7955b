"""The stationary distribution of a chain, and the M-step of a chain that starts in it."""

import numpy as np
import scipy

from bigmix.constraints import kept_positive
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats

_MOST_STEPS, _MOST_HALVINGS = 50, 30


def _recurrent(transition: Floats) -> Array:
    """The states that the chain ends up among."""
    is_move = transition > 0
    if is_move.all():
        return is_move[0]
    classes = scipy.sparse.csgraph.connected_components(is_move, connection="strong")[1]
    closed = np.setdiff1d(classes, classes[(is_move & (classes[:, None] != classes)).any(axis=1)])
    if len(closed) > 1:
        raise BigmixError(
            "A stationary start needs one long run, but these transitions have sets of states that never reach "
            "each other. Use a free or a uniform start."
        )
    return classes == closed[0]


def stationary_distribution(transition: Floats) -> Floats:
    """By the elimination of Grassmann, Taksar and Heyman, which never subtracts, so that rare states stay exact."""
    is_recurrent = _recurrent(transition)
    moves, shares, result = transition[np.ix_(is_recurrent, is_recurrent)], np.ones(1), np.zeros(len(transition))
    leaving = np.ones(len(moves))
    for k in range(len(moves) - 1, 0, -1):
        leaving[k] = kept_positive(moves[k, :k].sum(), True)
        moves[:k, :k] += moves[:k, k, None] * (moves[k, :k] / leaving[k])
    for k in range(1, len(moves)):
        shares = np.append(shares, (shares * moves[:k, k]).sum() / leaving[k])
        shares /= shares.sum()
    result[is_recurrent] = shares
    return kept_positive(result, is_recurrent)


def best_transition(firsts: Floats, counts: Floats, candidates: list[Floats]) -> Floats:
    """Climb the expected log-likelihood of first states and of moves, from the best of `candidates`.

    It has no closed form. Each probability is multiplied by the rising over the falling part of its gradient,
    which without first states is the usual M-step; a step is halved until it gains.
    """

    def judged(transition: Floats) -> tuple[float, Floats, Floats]:
        start = stationary_distribution(transition)
        value = scipy.special.xlogy(firsts, start).sum() + scipy.special.xlogy(counts, transition).sum()
        return value, transition, start

    value, transition, start = max(map(judged, candidates), key=lambda each: each[0])
    for _ in range(_MOST_STEPS):
        # The start's term changes by start[i] * worth[j] for each unit of transition[i, j].
        ratios = np.divide(firsts, start, out=np.zeros_like(start), where=start > 0)
        worth = np.linalg.lstsq(np.eye(len(start)) - transition + start, ratios)[0]
        pull = transition * start[:, None] * (worth - (transition @ worth)[:, None])
        rising = counts + np.maximum(pull, 0)
        falling = transition * counts.sum(axis=1, keepdims=True) + np.maximum(-pull, 0)
        factors = (rising + 1e-3 * falling + 1e-300) / (falling + 1e-3 * rising + 1e-300)
        for halvings in range(_MOST_HALVINGS):
            moved = transition * factors ** (0.5**halvings)
            tried = judged(kept_positive(moved / moved.sum(axis=1, keepdims=True), transition > 0))
            if tried[0] >= value - 1e-15 * abs(value):
                break
        gain = tried[0] - value
        if gain > 0:
            value, transition, start = tried
        if not gain > 1e-13 * abs(value):
            break
    return transition
