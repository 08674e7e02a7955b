"""Sufficient statistics: the small sums that an E-step gives to an M-step."""

from typing import Any

Statistics = dict[str, Any]
"""Float64 sums by name, or further dictionaries of them. The statistics of two sets of rows add."""


def add(first: Statistics, *others: Statistics) -> Statistics:
    """Add statistics from left to right, so that the rounding is always the same."""
    total: Statistics = {}
    for name, value in first.items():
        terms = [other[name] for other in others]
        if isinstance(value, dict):
            total[name] = add(value, *terms)
        else:
            total[name] = sum(terms, value)
    return total


def scaled(statistics: Statistics, factor: float) -> Statistics:
    """Give the statistics that the rows would have if every weight were multiplied by `factor`."""
    result: Statistics = {}
    for name, value in statistics.items():
        if isinstance(value, dict):
            result[name] = scaled(value, factor)
        else:
            result[name] = value * factor
    return result


def with_more_sums(totals: Statistics, more: Statistics) -> Statistics:
    """Add statistics that may have only some of the entries of `totals`, or others."""
    result = dict(totals)
    for name, sums in more.items():
        if isinstance(sums, dict):
            result[name] = with_more_sums(totals.get(name, {}), sums)
        else:
            result[name] = totals.get(name, 0.0) + sums
    return result
