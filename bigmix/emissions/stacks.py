"""Many emissions of one form as one with all of their components, so that each call of a kernel serves them all.

A stack takes only ordinary M-steps. Where a floor, a new centre or a warning would be due, it gives NaN.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from bigmix.emissions.base import Emission, Statistics, Tile
from bigmix.emissions.covariance import COVARIANCE_TYPES
from bigmix.emissions.gaussian import Gaussian
from bigmix.emissions.poisson import Poisson, log_peaks_of
from bigmix.kernels.gaussian.density import reading_order
from bigmix.kernels.gaussian.stacked import estimate, factorise
from bigmix.kernels.memory import Floats
from bigmix.kernels.poisson import poisson_log_density, weighted_sums

# With more, LAPACK's factorisation saves more time than a stack does.
_MOST_CORRELATED_FEATURES = 128


class Stack(ABC):
    """Each emission is the end of a row of points, from `start` on, as `to_vector` gives it."""

    statistics: Statistics
    """The sums since `load`, with the `counts` of all components."""

    @abstractmethod
    def load(self, points: Floats) -> None: ...

    @abstractmethod
    def log_density(self, tile: Tile, out: Floats) -> None: ...

    @abstractmethod
    def accumulate(self, tile: Tile, weights: Floats) -> None: ...

    @abstractmethod
    def estimate(self, images: Floats, scales: Floats) -> None:
        """The M-step, into arrays like the points that hold zeros."""


def _frozen(values: Floats) -> Floats:
    """As parameters are; a kernel would be compiled again for an array that is not."""
    values = values.copy()
    values.flags.writeable = False
    return values


class _Gaussians(Stack):
    def __init__(self, like: Gaussian, start: int, reg_covar: float) -> None:
        (k, d), kind = like.means.shape, COVARIANCE_TYPES[like.covariance_type]
        self._storage, self._d, self._reg_covar = kind.storage, d, reg_covar
        self._means_at = slice(start, start + k * d)
        places = kind.stacked(np.arange(like.covariances.size).reshape(like.covariances.shape), d) + start + k * d
        self._places = np.broadcast_to(places, (k, *places.shape[1:]))
        self._least = 1e-22 * self._storage.diagonals(kind.stacked(like.covariances, d)).max(axis=0)
        i = j = source = entries = np.arange(d)
        if places.ndim == 3:
            entries = np.argsort(~np.eye(d, dtype=bool), axis=None, kind="stable")
            i, j = np.divmod(entries, d)
            source = np.maximum(i, j) * self._storage.empty_moments(1, d).shape[1] + np.minimum(i, j)
        self._tables = np.array([i, j, source]), self._places.reshape(k, -1).take(entries, axis=1)

    def load(self, points: Floats) -> None:
        self._means = _frozen(points[:, self._means_at].reshape(-1, self._d))
        n, d = self._means.shape
        self._covariances = points.take(self._places, axis=1).reshape(n, *self._places.shape[1:])
        if self._covariances.ndim == 3:
            order, flat = reading_order(d), self._covariances.reshape(n, -1)
            self._packed, self._constants = np.empty((n, len(order))), np.empty(n)
            factorise(flat, order, 2 * self._reg_covar, np.empty((d, d)), self._packed, self._constants)
        else:
            self._packed = 1 / np.sqrt(self._covariances)
            self._constants = np.log(self._packed).sum(axis=1) - d / 2 * np.log(2 * np.pi)
        second = self._storage.empty_moments(n, d)
        self.statistics = {"counts": np.zeros(n), "first": np.zeros((n, d)), "second": second}
        vars(self).pop("_incomplete", None)

    @cached_property
    def _incomplete(self) -> Any:
        return self._storage.incomplete(self._means, self._means, self._covariances)

    def log_density(self, tile: Tile, out: Floats) -> None:
        self._storage.log_density(tile.values, self._means, self._packed, self._constants, out)
        if tile.has_gaps:
            self._incomplete.correct_log_density(tile, out)

    def accumulate(self, tile: Tile, weights: Floats) -> None:
        if tile.has_gaps:
            self._incomplete.accumulate(tile, weights, self.statistics)
        else:
            self._storage.moments(tile.values, weights, self._means, *self.statistics.values())

    def estimate(self, images: Floats, scales: Floats) -> None:
        counts, first, second = self.statistics.values()
        sums = counts + 0 * self._constants, first, second.reshape(len(counts), -1)  # With the NaN of a failed factor.
        estimate(*sums, self._means, *self._tables, self._least, self._reg_covar, self._means_at.start, images, scales)


class _Poissons(Stack):
    def __init__(self, like: Poisson, start: int, reg_covar: float) -> None:
        self._start, self._d, self._step = start, like.n_features, like.constraints["rates"].step

    def load(self, points: Floats) -> None:
        self._rates = _frozen(points[:, self._start :].reshape(-1, self._d) ** 2)
        self.statistics = {"counts": np.zeros(len(self._rates)), "sums": np.zeros(self._rates.shape)}

    def log_density(self, tile: Tile, out: Floats) -> None:
        poisson_log_density(tile.values, self._rates, log_peaks_of(tile), out)

    def accumulate(self, tile: Tile, weights: Floats) -> None:
        weighted_sums(tile.values, weights, self._rates, *self.statistics.values())

    def estimate(self, images: Floats, scales: Floats) -> None:
        counts, sums = self.statistics.values()
        rates = np.maximum(sums / counts[:, None], 1e-300 * sums.any(axis=0))
        images[:, self._start :], scales[:, self._start :] = np.sqrt(rates).reshape(len(images), -1), self._step


_STACKS: dict[type[Emission], Callable[[Any, int, float], Stack]] = {Gaussian: _Gaussians, Poisson: _Poissons}


def stack_like(emission: Emission, start: int, reg_covar: float) -> Stack | None:
    """A subclass may have another density, so it has no stack."""
    is_too_wide = "other_feature" in emission.dimensions.get("covariances", ()) and (
        emission.n_features > _MOST_CORRELATED_FEATURES
    )
    make = _STACKS.get(type(emission))
    return None if make is None or is_too_wide else make(emission, start, reg_covar)
