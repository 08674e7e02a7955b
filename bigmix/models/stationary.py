"""The stationary distribution of a chain, and the M-step of a chain that starts in it."""

from typing import NamedTuple

import numpy as np
import scipy

from bigmix.constraints import kept_positive
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats
from bigmix.parameters import ratio

_MOST_STEPS = 50
_MOST_HALVINGS = 30
# Enough for the smallest probability that a float can hold to drain a state.
_MOST_SQUARINGS = 1100


def _recurrent(transition: Floats) -> Array:
    """Mark the states that the chain ends up among: those of its one closed class."""
    is_move = transition > 0
    if is_move.all():
        return is_move[0]
    _, classes = scipy.sparse.csgraph.connected_components(is_move, connection="strong")
    can_leave_class = (is_move & (classes[:, None] != classes)).any(axis=1)
    closed = np.setdiff1d(classes, classes[can_leave_class])
    if len(closed) > 1:
        raise BigmixError(
            "A stationary start needs one long run, but these transitions have sets of states that never reach "
            "each other. Use a free or a uniform start."
        )
    return classes == closed[0]


def stationary_distribution(transition: Floats) -> Floats:
    """Find the stationary distribution by the elimination of Grassmann, Taksar and Heyman.

    That never subtracts, so the probabilities of rare states keep their digits.
    """
    is_recurrent = _recurrent(transition)
    moves = transition[np.ix_(is_recurrent, is_recurrent)]

    # Take out the last state, and send each move into it on to where it would leave for.
    leaving = np.ones(len(moves))
    for k in range(len(moves) - 1, 0, -1):
        leaving[k] = kept_positive(moves[k, :k].sum(), True)
        moves[:k, :k] += moves[:k, k, None] * (moves[k, :k] / leaving[k])

    # Put the states back one by one: as much flows into each as out of it.
    of_recurrent = np.ones(1)
    for k in range(1, len(moves)):
        of_recurrent = np.append(of_recurrent, (of_recurrent * moves[:k, k]).sum() / leaving[k])
        of_recurrent /= of_recurrent.sum()

    distribution = np.zeros(len(transition))
    distribution[is_recurrent] = of_recurrent
    return kept_positive(distribution, is_recurrent)


def long_run_from(initial: Floats, transition: Floats) -> Floats:
    """Find the share of time in each state in the long run, of a chain that starts from `initial`."""
    # Staying put half of the time has the same long run, and no period.
    power = (np.eye(len(initial)) + transition) / 2
    for _ in range(_MOST_SQUARINGS):
        before = power
        power = before @ before
        power /= power.sum(axis=1, keepdims=True)
        if np.allclose(power, before, rtol=1e-14, atol=0):
            break
    return initial @ power / initial.sum()


def _inverse_of_fundamental(transition: Floats, start: Floats) -> Floats:
    """Give the inverse of the fundamental matrix, through which the stationary `start` depends on the transitions."""
    return np.eye(len(start)) - transition + start


def _worth_of_states(transition: Floats, start: Floats, of_start: Floats) -> Floats:
    """Give the vector `worth` that carries a gradient from the stationary start to the transitions.

    If a function has the gradient `of_start`, its derivative in transition[i, j] is start[i] * worth[j].
    """
    worth = np.linalg.lstsq(_inverse_of_fundamental(transition, start), of_start)[0]
    return np.asarray(worth, np.float64)


def transition_gradient(transition: Floats, start: Floats, of_start: Floats) -> Floats:
    """Turn a gradient with respect to the stationary `start` into one with respect to the transitions."""
    return np.outer(start, _worth_of_states(transition, start, of_start))


def logit_derivatives(transition: Floats, start: Floats, first_counts: Floats) -> tuple[Floats, Floats]:
    """Give the gradient and the Gauss-Newton information of the first states, with respect to each row's logits."""
    fundamental = np.linalg.pinv(_inverse_of_fundamental(transition, start))
    flows = start[:, None] * transition
    # jacobian[i, j, k] is the change of start[k] for a unit of the logit of the move from i to j.
    jacobian = flows[..., None] * (fundamental - (transition @ fundamental)[:, None])
    gradient = jacobian @ ratio(first_counts, start)
    information = ratio(jacobian * (first_counts + first_counts.sum() * start), start**2) @ jacobian.mT
    return gradient, information


class _Candidate(NamedTuple):
    transition: Floats
    start: Floats
    log_likelihood: float
    """The expected log-likelihood of the first states and the moves."""


def _judged(transition: Floats, first_counts: Floats, transition_counts: Floats) -> _Candidate:
    """Pair a transition matrix with its stationary start, and its expected log-likelihood of the counts."""
    start = stationary_distribution(transition)
    of_first_states = scipy.special.xlogy(first_counts, start).sum()
    of_moves = scipy.special.xlogy(transition_counts, transition).sum()
    return _Candidate(transition, start, of_first_states + of_moves)


def _step_factors(candidate: _Candidate, first_counts: Floats, transition_counts: Floats) -> Floats:
    """For each probability, give the rising over the falling part of its gradient, kept within about a thousandfold."""
    transition, start, _ = candidate
    of_start = np.divide(first_counts, start, out=np.zeros_like(start), where=start > 0)
    worth = _worth_of_states(transition, start, of_start)
    pull = transition * start[:, None] * (worth - (transition @ worth)[:, None])
    rising = transition_counts + np.maximum(pull, 0)
    falling = transition * transition_counts.sum(axis=1, keepdims=True) + np.maximum(-pull, 0)
    return (rising + 1e-3 * falling + 1e-300) / (falling + 1e-3 * rising + 1e-300)


def best_transition(first_counts: Floats, transition_counts: Floats, candidates: list[Floats]) -> Floats:
    """Climb the expected log-likelihood of first states and of moves, from the best of `candidates`.

    It has no closed form. Each step multiplies the probabilities by factors, which without first states would be the
    usual M-step. A step is halved until it gains.
    """
    judged = [_judged(transition, first_counts, transition_counts) for transition in candidates]
    best = max(judged, key=lambda candidate: candidate.log_likelihood)
    for _ in range(_MOST_STEPS):
        factors = _step_factors(best, first_counts, transition_counts)
        for n_halvings in range(_MOST_HALVINGS):
            moved = best.transition * factors ** (0.5**n_halvings)
            transition = kept_positive(moved / moved.sum(axis=1, keepdims=True), best.transition > 0)
            tried = _judged(transition, first_counts, transition_counts)
            if tried.log_likelihood >= best.log_likelihood - 1e-15 * abs(best.log_likelihood):
                break
        gain = tried.log_likelihood - best.log_likelihood
        if gain > 0:
            best = tried
        if not gain > 1e-13 * abs(best.log_likelihood):
            break
    return best.transition
