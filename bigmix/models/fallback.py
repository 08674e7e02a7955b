"""The weights or the transitions of the rows that lack a covariate.

Those rows do not behave as if the covariate were at its mean, since a logit is not linear. They have probabilities of
their own, the *fallback*, which any covariates that they do have still move. Arrays here are (logits, outcomes).
"""

import numpy as np
import scipy

from bigmix.constraints import kept_positive
from bigmix.kernels.memory import Floats
from bigmix.parameters import NO_COUNT, ratio

BORROWED_ROWS = 10
"""The fallback is drawn towards the frequencies in all rows, as by so many more rows."""


def updated_fallback(present: Floats, counts: Floats, expected: Floats, borrowed: Floats, allowance: float) -> Floats:
    """Take a step of iterative scaling.

    Parameters
    ----------
    counts, expected : the outcomes of the rows that lack a covariate, and what the `present` fallback expects of them
    borrowed : the outcomes that are imagined beside those
    allowance : how much the borrowing may lower the expected log-likelihood. The step is cut short to keep within it.
    """
    is_possible = present > 0
    imagined = borrowed.sum(axis=1, keepdims=True) * present
    factors = kept_positive(ratio(counts + borrowed, expected + imagined, 1.0), True)
    shifts = np.log(factors)

    # By Jensen's inequality the loss is no more than this, and a part of the step loses no more than that part of it.
    n_rows = counts.sum(axis=1, keepdims=True)
    mean_factors = np.where(n_rows >= NO_COUNT, ratio(np.vecdot(expected, factors)[:, None], n_rows), 1.0)
    loss = float((n_rows * np.log(mean_factors)).sum() - (counts * shifts).sum())
    part = allowance / loss if loss > allowance else 1.0

    moved = present * np.exp(part * shifts)
    return kept_positive(moved / moved.sum(axis=1, keepdims=True), is_possible)


def shifted(logs: Floats, shifts: Floats) -> Floats:
    """Move log-probabilities, (logits times outcomes, columns), by the same `shifts` in every column."""
    logits = logs.reshape(*shifts.shape, -1) + shifts[..., None]
    return np.asarray(scipy.special.log_softmax(logits, axis=1)).reshape(logs.shape)
