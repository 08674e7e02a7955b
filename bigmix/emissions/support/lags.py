"""The side column of lags: the features of the steps before."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bigmix.emissions.base.side_columns import Extras, PastColumn, SideColumn, StepBlock, distinct
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers


@dataclass(frozen=True, eq=False, kw_only=True)
class Lags(PastColumn):
    """Every feature one step before, then every feature two steps before, and so on."""

    name: str = "lags"
    is_variable: bool = False
    orders: tuple[int, ...]
    """How many lags of each feature the model uses."""

    @property
    def reach_by_feature(self) -> tuple[int, ...]:
        return self.orders

    @property
    def width(self) -> int:
        return self.reach * len(self.orders)

    @property
    def n_carried(self) -> int:
        """A filter carries the lags of the next step."""
        return self.width

    def of_steps(self, steps: StepBlock) -> Array:
        dtype = np.result_type(steps.features.dtype, np.float32)
        if steps.carried is not None:
            dtype = np.result_type(dtype, steps.carried.dtype)
        n_steps = steps.shape[-1]
        n_earlier = steps.features.shape[-2] - n_steps

        by_lag = np.full((*steps.shape, self.reach, len(self.orders)), np.nan, dtype)
        for lag in range(1, min(self.reach, n_earlier + n_steps - 1) + 1):
            first = max(lag - n_earlier, 0)
            by_lag[..., first:, lag - 1, :] = steps.features[..., n_earlier + first - lag : -lag, :]

        column = by_lag.reshape(*steps.shape, self.width)
        self._fill_beginnings(column, steps)

        # A lag that no part uses must not make a step missing.
        is_unused = np.arange(self.reach)[:, None] >= np.array(self.orders)
        column[..., is_unused.ravel()] = 0.0
        return column

    def _fill_beginnings(self, column: Array, steps: StepBlock) -> None:
        """Replace the lags that reach back beyond a sequence's first row by what it carried, or by NaN."""
        edges = steps.edges
        stop = steps.start + steps.shape[-1]
        # The sequences that begin in these steps, or so shortly before them that a lag reaches the beginning.
        first_nearby, stop_nearby = edges[:-1].searchsorted([steps.start - self.reach, stop])
        nearby = np.arange(first_nearby, stop_nearby)

        for step in range(self.reach):
            positions = edges[nearby] + step
            is_here = (positions >= steps.start) & (positions < np.minimum(edges[nearby + 1], stop))
            rows = positions[is_here] - steps.start
            n_inside = step * len(self.orders)  # So many lagged values of this step lie within its sequence.
            if steps.carried is None:
                column[..., rows, n_inside:] = np.nan
            else:
                column[..., rows, n_inside:] = steps.carried[..., nearby[is_here], : self.width - n_inside]

    def carried_after(self, features: Array, values: Array) -> Array:
        if self.reach == 1:
            return features
        return np.concatenate([features, values[..., : -len(self.orders)]], axis=-1)

    def carried_after_gap(self, carried: Floats, n_steps: int | Integers) -> Floats:
        # Each missing step makes the lags one step older, and puts NaN in front.
        shifts = len(self.orders) * np.asarray(n_steps)[..., None]
        origins = np.broadcast_to(np.arange(self.width) - shifts, carried.shape)
        return np.where(origins < 0, np.nan, np.take_along_axis(carried, np.maximum(origins, 0), -1))


LAGS = Lags(orders=())
"""The key of the lags in a tile's `extras`, whatever their orders."""


def lag_columns(orders: Sequence[int]) -> tuple[SideColumn, ...]:
    """List the column for these orders of the features, or none if all are zero."""
    return (Lags(orders=tuple(orders)),) if any(orders) else ()


def lags_in(extras: Extras, n_values: int) -> list[Floats]:
    """Pick the first lagged values of a tile, as a list that is empty if there is no need for any."""
    if not n_values:
        return []
    if LAGS not in extras:
        raise BigmixError("The model needs lags, which this call does not have.")
    return [extras[LAGS][:n_values]]


def columns_side_by_side(parts: Sequence[Sequence[SideColumn]], sizes: Sequence[int]) -> tuple[SideColumn, ...]:
    """Join the side columns of emissions whose features, `sizes` of them in each, lie side by side."""
    orders: list[int] = []
    for columns, n_features in zip(parts, sizes, strict=True):
        lags = [column for column in columns if isinstance(column, Lags)]
        if lags:
            orders += lags[0].orders
        else:
            orders += [0] * n_features
    return distinct(lag_columns(orders), *parts)


def extras_of_span(extras: Extras, span: slice, n_features: int) -> Extras:
    """Narrow a tile's side columns to those of one part, which has only the lags of its own features."""
    lags = extras.get(LAGS)
    if lags is None or not lags.size:
        return extras
    n_columns = lags.shape[1]
    return {**extras, LAGS: lags.reshape(-1, n_features, n_columns)[:, span].reshape(-1, n_columns)}
