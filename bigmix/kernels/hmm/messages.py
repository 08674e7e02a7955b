"""The columns of the messages that carry a sequence from one run of steps to the next.

Both messages at a cut are of the state at the last step before the cut. The move across the cut belongs to the step
after it, whose covariates may not be known yet.

A *forward message* holds the filtered log-probability of each state (Rabiner's alpha, normalised), and then the four
columns below. A *backward message* holds the log-posterior of each state (gamma), and then a status.
"""

import numpy as np

from bigmix.kernels.compiler import step
from bigmix.kernels.loads import store
from bigmix.kernels.memory import Floats
from bigmix.kernels.simd import LANES, fill

IS_PREDICTED = -4
"""One if the weights are already those of the next step, which then makes no move. So it is with a chain's start."""
GIVEN_ENTRY = -3
"""The part of the log-likelihood so far that depends on the state in which the steps were entered."""
SHARED = -2
"""The rest of it. It is kept apart so that a wild outlier does not round away the difference between two entries."""
N_OBSERVED = -1

STATUS = -1
UNOBSERVED = 0.0
"""No later step is observed, so the message says nothing."""
OBSERVED = 1.0
"""Some later step is observed, and the message holds the posterior."""
IMPOSSIBLE = -1.0
"""The sequence has zero likelihood."""
HOLDS_BETA = 2.0
"""The message holds log beta, the log-likelihood of the later steps. Times alpha, that gives the posterior."""


def forward_width(n_states: int) -> int:
    """The number of columns of a forward message."""
    return n_states - IS_PREDICTED


def stored_width(n_states: int) -> int:
    """The number of columns of a forward message in a filter's state, which has no `IS_PREDICTED`."""
    return forward_width(n_states) - 1


def backward_width(n_states: int) -> int:
    """The number of columns of a backward message."""
    return n_states - STATUS


@step
def read_message(messages: Floats, message: int, n_states: int, out: Floats, row: int) -> None:
    """Copy a message's log-weights to a row of whole vectors, whose spare lanes get -inf."""
    store(out, row, out.shape[1] - LANES, fill(-np.inf))
    for k in range(n_states):
        out[row, k] = messages[message, k]
