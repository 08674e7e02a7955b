"""When a class at one exact value counts. Restarts call these as Python, and groups compile them."""

import math

NEAR_FLOOR = 1.05
"""A variance within this factor of its rounding's is exact. A jump may leave it a little above."""

# A class at one value needs this many rows, or this share of them. Fewer may be equal by chance.
_LEAST_ROWS = 7.5
_LEAST_SHARE = 0.099


def least_exact_share(n_rows: int) -> float:
    """Give the share of so many rows that an exact component needs, to be a class."""
    return min(_LEAST_ROWS / n_rows, _LEAST_SHARE)


def gain_by_chance(n_rows: int) -> float:
    """Give the nats that an exact component gains merely because some value must be the commonest."""
    return 2 * math.log(n_rows)
