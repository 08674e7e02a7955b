"""The least and the greatest distinct values of each feature, with how many rows have each.

A *table* is (3, depth): values in rising order, their counts and their weights. An unused place has an infinite value.
The table of the greatest values holds their negatives.
"""

import numpy as np

from bigmix.kernels.compiler import kernel, routine
from bigmix.kernels.memory import Floats, Integers

VALUES = 0
COUNTS = 1
WEIGHTS = 2

_RUN = 64


@routine
def _insert(table: Floats, value: float, count: float, weight: float) -> None:
    """Add rows of one value, which is no greater than the table's last."""
    place = 0
    stop = table.shape[1] - 1
    while table[VALUES, place] < value:
        middle = (place + 1 + stop) // 2
        if table[VALUES, middle] <= value:
            place = middle
        else:
            place += 1
            stop = middle

    if table[VALUES, place] == value:
        table[COUNTS, place] += count
        table[WEIGHTS, place] += weight
        return
    for later in range(table.shape[1] - 1, place, -1):
        table[VALUES, later] = table[VALUES, later - 1]
        table[COUNTS, later] = table[COUNTS, later - 1]
        table[WEIGHTS, later] = table[WEIGHTS, later - 1]
    table[VALUES, place] = value
    table[COUNTS, place] = count
    table[WEIGHTS, place] = weight


@routine
def _add_values(table: Floats, values: Floats, weights: Floats, sign: float) -> None:
    depth = table.shape[1]
    last = table[VALUES, depth - 1]
    places_per_unit = 1 / (table[VALUES, 1] - table[VALUES, 0])
    # Sorted values are taken from their extreme end, or every one of them would enter the table.
    is_falling = sign * values[0] > sign * values[-1]
    for n_done in range(0, len(values), _RUN):
        n_values = min(_RUN, len(values) - n_done)
        first = len(values) - n_done - n_values if is_falling else n_done

        # This loop runs in vectors, and most runs need no other.
        n_extreme = 0
        for i in range(n_values):
            n_extreme += sign * values[np.uint64(first + i)] <= last
        if n_extreme == 0:
            continue

        for i in range(n_values):
            row = np.uint64(first + (n_values - 1 - i if is_falling else i))
            value = sign * values[row]
            if not (value <= last and abs(value) < np.inf):
                continue

            # Counts and rounded values are evenly spaced, so their places need no search.
            guess = (value - table[VALUES, 0]) * places_per_unit + 0.5
            place = np.uint64(guess if 0 <= guess < depth else 0.0)
            if table[VALUES, place] == value:
                table[COUNTS, place] += 1.0
                table[WEIGHTS, place] += weights[row]
            else:
                _insert(table, value, 1.0, weights[row])
                last = table[VALUES, depth - 1]
                places_per_unit = 1 / (table[VALUES, 1] - table[VALUES, 0])


@routine
def _add_totals(totals: Floats, values: Floats, weights: Floats, whole_weight: float) -> None:
    """Add the count and the weight of the values that are not missing. `whole_weight` is that of all."""
    count = 0
    for row in range(len(values)):
        count += values[row] == values[row]
    totals[0] += count
    if count == len(values):
        totals[1] += whole_weight
        return

    weight = 0.0
    for row in range(len(values)):
        weight += 0.0 if np.isnan(values[row]) else weights[row]
    totals[1] += weight


@kernel
def add_rows(values: Floats, weights: Floats, edges: Integers, tables: Floats, totals: Floats) -> None:
    """Add `values` (features, rows), which `edges` cuts into groups. Each feature of each group is one series.

    `tables` is (series, 2 ends, 3, depth), and `totals` (series, 2) has the count and the weight of all its values.
    """
    for group in range(len(edges) - 1):
        start = edges[group]
        stop = edges[group + 1]
        if start == stop:
            continue
        row_weights = weights[start:stop]
        whole_weight = row_weights.sum()
        for feature in range(len(values)):
            series = group * len(values) + feature
            row_values = values[feature, start:stop]
            _add_values(tables[series, 0], row_values, row_weights, 1.0)
            _add_values(tables[series, 1], row_values, row_weights, -1.0)
            _add_totals(totals[series], row_values, row_weights, whole_weight)


@kernel
def add_tables(others: Floats, tables: Floats) -> None:
    """Add the tables of other rows."""
    for series in range(len(tables)):
        for end in range(2):
            table = tables[series, end]
            other = others[series, end]
            for place in range(other.shape[1]):
                if other[COUNTS, place] == 0 or other[VALUES, place] > table[VALUES, -1]:
                    break
                _insert(table, other[VALUES, place], other[COUNTS, place], other[WEIGHTS, place])


@kernel
def inner_bounds(tables: Floats, most_ties: int, fewest_rows: int, out: Floats) -> None:
    """Find the value at each end, (series, 2), beyond which lie a quarter of the rows, or at most half a table's depth.

    No value counts for more than `most_ties` rows. With under `fewest_rows`, the bounds are the extremes themselves.
    """
    depth = tables.shape[3]
    for series in range(len(tables)):
        low = tables[series, 0]
        high = tables[series, 1]
        n_rows = 0.0
        for place in range(depth):
            n_rows += min(low[COUNTS, place], most_ties)
            if -high[VALUES, place] > low[VALUES, -1]:  # Otherwise it is in both tables.
                n_rows += min(high[COUNTS, place], most_ties)

        n_beyond = min(n_rows // 4, depth // 2) if n_rows >= fewest_rows else 0.0
        for end in range(2):
            table = tables[series, end]
            place = 0
            n_passed = min(table[COUNTS, 0], most_ties)
            while n_passed <= n_beyond and place < depth - 1:
                place += 1
                n_passed += min(table[COUNTS, place], most_ties)
            out[series, end] = table[VALUES, place]
