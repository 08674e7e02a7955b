"""The sizes of the weak prior. The general loop calls these as Python, and the compiled loop compiles them."""

WEAK_ROWS = 0.5
"""The observations that the weak prior imagines for each class."""

WEAK_OUTCOMES = 0.2
"""The outcomes or events that the weak prior imagines for each class.

A class in which something never happens loses about this many nats on as many new rows, so half an outcome would be
felt on thirty rows.
"""

UNSEEN_OUTCOMES = 0.01
"""How often a prior supposes that the whole data holds what it never showed."""

ANCHORED_STEPS = 30
"""A run anchors its prior anew after each of so many steps. It then keeps the anchor, and so is sure to converge."""

# Weights with a higher mean than this are seldom counts of rows.
_MOST_REPEATS = 1000.0
# The rows between which a class goes from the others' size of covariance to its own.
_NO_SIZE_ROWS = 2.0
_OWN_SIZE_ROWS = 5.0


def observation_weight(mean_weight: float) -> float:
    """Give the weight that the weak prior takes for one observation.

    It is one where the weights may be counts. Tiny or huge weights would make such a prior everything or nothing, so
    there it follows their mean.
    """
    return min(mean_weight, max(1.0, mean_weight / _MOST_REPEATS))


def rows_for_covariance(n_correlated: int) -> float:
    """Give the rows that a covariance of so many correlated features needs, to be of use on new data."""
    return 2.0 * n_correlated + 3.0


def trust_in_size(n_rows: float) -> float:
    """Say how far, from zero to one, a class of so many rows knows the overall size of its covariance."""
    return min(max((n_rows - _NO_SIZE_ROWS) / (_OWN_SIZE_ROWS - _NO_SIZE_ROWS), 0.0), 1.0)
