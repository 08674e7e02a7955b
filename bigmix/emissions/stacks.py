"""Many emissions of one form as one with all of their components, so that each call of a kernel serves them all.

A stack takes only ordinary M-steps. Where a floor, a new centre or a warning would be due, it gives NaN.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from bigmix.constraints import kept_positive
from bigmix.emissions.base import Emission, Tile
from bigmix.emissions.covariance import COVARIANCE_TYPES
from bigmix.emissions.gaussian import Gaussian
from bigmix.emissions.poisson import Poisson, log_peaks_of
from bigmix.kernels.gaussian.density import reading_order
from bigmix.kernels.gaussian.stacked import estimate, unpack
from bigmix.kernels.memory import Floats
from bigmix.kernels.poisson import poisson_log_density, weighted_sums

# With more, LAPACK's factorisation saves more time than a stack does.
_MOST_CORRELATED_FEATURES = 128


class Stack(ABC):
    """The emissions of `points` (models, size), which are the ends of its rows from `start` on, as in `to_vector`."""

    counts: Floats
    """Of each component, since `load`."""

    @abstractmethod
    def __init__(self, like: Any, points: Floats, start: int, reg_covar: float) -> None: ...

    @abstractmethod
    def load(self) -> None:
        """Read the points as they are now, and empty the sums."""

    @abstractmethod
    def log_density(self, tile: Tile, out: Floats) -> None: ...

    @abstractmethod
    def accumulate(self, tile: Tile, weights: Floats) -> None: ...

    @abstractmethod
    def estimate(self, images: Floats, scales: Floats) -> None:
        """The M-step, into arrays like the points that hold zeros."""


def _read_only(values: Floats) -> Floats:
    """A view, since a kernel that was compiled for parameters would be compiled again for an array that is not."""
    view = values.view()
    view.flags.writeable = False
    return view


@lru_cache(8)
def tables_of(k: int, d: int, covariance_type: str, start: int) -> tuple[Any, ...]:
    """Where the covariances lie in a vector, and the tables of `unpack` and of `estimate`."""
    kind = COVARIANCE_TYPES[covariance_type]
    shape = [k if dim == "component" else d for dim in kind.dimensions]
    places = kind.stacked(np.arange(math.prod(shape)).reshape(shape), d) + start + k * d
    places = np.broadcast_to(places, (k, *places.shape[1:])).copy()
    i = j = source = entries = np.arange(d)
    if places.ndim == 3:
        entries = np.argsort(~np.eye(d, dtype=bool), axis=None, kind="stable")
        i, j = np.divmod(entries, d)
        source = np.maximum(i, j) * kind.storage.empty_moments(1, d).shape[1] + np.minimum(i, j)
    flat, order = places.reshape(k, -1), reading_order(d if places.ndim == 3 else 0)
    return places, (flat, order), (np.array([i, j, source]), flat.take(entries, axis=1))


class _Gaussians(Stack):
    def __init__(self, like: Gaussian, points: Floats, start: int, reg_covar: float) -> None:
        (k, d), kind = like.means.shape, COVARIANCE_TYPES[like.covariance_type]
        self._places, to_unpack, to_estimate = tables_of(k, d, like.covariance_type, start)
        self._storage, self._points, n = kind.storage, points, len(points) * k
        means, packed, constants = np.empty((n, d)), np.empty((n, len(to_unpack[1]) or d)), np.empty(n)
        self._means = _read_only(means)
        self._parameters = self._means, packed, constants
        self.counts, first, second = self._sums = np.empty(n), np.empty((n, d)), kind.storage.empty_moments(n, d)
        work = np.empty((d, d) if len(to_unpack[1]) else (0, 0))
        self._to_unpack = points, start, *to_unpack, 2 * reg_covar, work, means, packed, constants
        least = 1e-22 * kind.storage.diagonals(kind.stacked(like.covariances, d))[0]
        sums = self.counts, first, second.reshape(n, -1)
        self._to_estimate = *sums, means, constants, *to_estimate, least, reg_covar, start

    def load(self) -> None:
        unpack(*self._to_unpack)
        for each in self._sums:
            each.fill(0.0)
        vars(self).pop("_incomplete", None)

    @cached_property
    def _incomplete(self) -> Any:
        covariances = self._points.take(self._places, axis=1).reshape(-1, *self._places.shape[1:])
        return self._storage.incomplete(self._parameters, self._means, covariances)

    def log_density(self, tile: Tile, out: Floats) -> None:
        if tile.has_gaps:
            self._incomplete.log_density(tile, out)
        else:
            self._storage.log_density(tile.values, *self._parameters, out)

    def accumulate(self, tile: Tile, weights: Floats) -> None:
        if tile.has_gaps:
            self._incomplete.accumulate(
                tile, weights, dict(zip(("counts", "first", "second"), self._sums, strict=True))
            )
        else:
            self._storage.moments(tile.values, weights, self._means, *self._sums)

    def estimate(self, images: Floats, scales: Floats) -> None:
        estimate(*self._to_estimate, images, scales)


class _Poissons(Stack):
    def __init__(self, like: Poisson, points: Floats, start: int, reg_covar: float) -> None:
        self._points, self._start, self._like = points, start, like
        self.counts = np.empty(len(points) * like.n_components)

    def load(self) -> None:
        self._rates = _read_only(self._points[:, self._start :].reshape(len(self.counts), -1) ** 2)
        self.counts[:], self._sums = 0.0, np.zeros(self._rates.shape)

    def log_density(self, tile: Tile, out: Floats) -> None:
        poisson_log_density(tile.values, self._rates, log_peaks_of(tile), out)

    def accumulate(self, tile: Tile, weights: Floats) -> None:
        weighted_sums(tile.values, weights, self._rates, self.counts, self._sums)

    def estimate(self, images: Floats, scales: Floats) -> None:
        rates = kept_positive(self._sums / self.counts[:, None], self._sums.any(axis=0))
        vectors = self._like.constraints["rates"].to_vector(rates.reshape(len(images), -1))
        images[:, self._start :], scales[:, self._start :] = vectors


_STACKS: dict[type[Emission], type[Stack]] = {Gaussian: _Gaussians, Poisson: _Poissons}


def stack_type(emission: Emission) -> type[Stack] | None:
    """A subclass may have another density, so it has no stack."""
    is_correlated = "other_feature" in emission.dimensions.get("covariances", ())
    return None if is_correlated and emission.n_features > _MOST_CORRELATED_FEATURES else _STACKS.get(type(emission))
