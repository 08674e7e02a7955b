"""The rows of a prior with a model, for a family that has no formula for their sums."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np

from bigmix.emissions.base.imagined import Imagined
from bigmix.emissions.base.statistics import Statistics
from bigmix.emissions.base.tile import Tile
from bigmix.kernels.memory import Floats, Integers

# The mean of so many draws is within about 1% of a deviation of the true one.
_N_DRAWS = 8192


class _Family(Protocol):
    def __hash__(self) -> int: ...

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats: ...

    def log_density(self, tile: Tile, out: Floats) -> None: ...

    def empty_statistics(self) -> Statistics: ...

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None: ...


@lru_cache(8)
def _draws(reference: _Family, n_components: int) -> list[Floats]:
    """Draw the same values (features, draws) of each component every time."""
    rng = np.random.default_rng(0)
    return [np.ascontiguousarray(reference.draw(np.full(_N_DRAWS, k), rng).T) for k in range(n_components)]


@dataclass(frozen=True)
class DrawnRows(Imagined[_Family]):
    """Draws from `reference`, which are weighted so that those of component k add up to `counts[k]`."""

    reference: _Family
    counts: Floats

    def _tiles(self) -> list[Tile]:
        return [Tile(values, np.arange(_N_DRAWS)) for values in _draws(self.reference, len(self.counts))]

    def statistics(self, holder: _Family) -> Statistics:
        sums = holder.empty_statistics()
        for k, tile in enumerate(self._tiles()):
            weights = np.zeros((len(self.counts), _N_DRAWS))
            weights[k] = self.counts[k] / _N_DRAWS
            holder.accumulate(tile, weights, sums)
        return sums

    def penalty(self, holder: _Family) -> float:
        reached, of_reference = np.empty((2, len(self.counts), _N_DRAWS))
        total = 0.0
        for k, tile in enumerate(self._tiles()):
            if self.counts[k] > 0:
                holder.log_density(tile, reached)
                self.reference.log_density(tile, of_reference)
                total += self.counts[k] * (reached[k] - of_reference[k]).mean()
        return float(total)
