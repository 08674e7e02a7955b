"""A group's rows, each given to the component that is most responsible for it."""

from typing import NamedTuple

import numpy as np

from bigmix.kernels.bare import bare_step
from bigmix.kernels.compiler import step
from bigmix.kernels.em.stack import PointLayout
from bigmix.kernels.groups.e_step import Group
from bigmix.kernels.groups.starts import Clusters, coordinate, new_clusters
from bigmix.kernels.loads import add_to, at, store
from bigmix.kernels.memory import Floats, Integers


class Owned(NamedTuple):
    """The rows are in units of the components' typical widths, so that a component of two clusters is long."""

    rows: Floats
    """(rows, features)"""
    owners: Integers
    widths: Floats
    clusters: Clusters
    """The sums of each component's rows, and then room for other clusters."""


@bare_step
def find_owners(responsibilities: Floats, owners: Integers) -> None:
    for row in range(len(owners)):
        owner = 0
        for k in range(1, len(responsibilities)):
            owner = k if at(responsibilities, k, row) > at(responsibilities, owner, row) else owner
        owners[row] = owner


@bare_step
def add_row(clusters: Clusters, place: int, rows: Floats, row: int) -> None:
    clusters.counts[place] += 1
    for i in range(rows.shape[1]):
        add_to(clusters.sums, place, i, at(rows, row, i))
        add_to(clusters.squares, place, i, at(rows, row, i) ** 2)


@bare_step
def variance_of(count: float, total: float, squares: float, spread: float) -> float:
    """Give the variance of a cluster after one more row, of the variance `spread`, which keeps it from zero."""
    return (max(squares - total * total / max(count, 1.0), 0.0) + spread) / (count + 1)


@step
def owned_rows(layout: PointLayout, group: Group, owners: Integers, n_clusters: int) -> Owned:
    d = layout.n_features
    rows = np.empty((group.n_rows, d))
    clusters = new_clusters(n_clusters, d)
    for row in range(len(rows)):
        for i in range(d):
            store(rows, row, i, coordinate(layout, group, row, i))
        add_row(clusters, owners[row], rows, row)

    widths = np.empty(d)
    for i in range(d):
        # The mean is of the widths. That of their squares would follow a component of two clusters, and that of their
        # logs a component at one value.
        width = 0.0
        for k in range(layout.n_components):
            count = clusters.counts[k]
            width += count * np.sqrt(variance_of(count, clusters.sums[k, i], clusters.squares[k, i], 1e-3))
        widths[i] = width / len(rows)
        inverse = 1 / widths[i]
        for row in range(len(rows)):
            store(rows, row, i, at(rows, row, i) * inverse)
        for k in range(layout.n_components):
            clusters.sums[k, i] *= inverse
            clusters.squares[k, i] *= inverse**2
    return Owned(rows, owners, widths, clusters)
