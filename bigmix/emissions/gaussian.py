"""The multivariate normal family."""

import weakref
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bigmix.constraints import Constraint, parameter
from bigmix.emissions.base import Emission, Finding, Form, Rules, Statistics, Tile, Vocabulary
from bigmix.emissions.base.log_densities import Levels, normal_scores
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.covariance import COVARIANCE_TYPES, covariance_type_named
from bigmix.emissions.covariance.floor import OVERFLOW, findings_of, least_variances, require_squares
from bigmix.emissions.covariance.gaps import Correlated, Independent
from bigmix.errors import BigmixError, DegenerateFitError
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.parameters import NO_COUNT

# A squared shift of the mean this many times the new variance cancels that many of its digits.
_CANCELLATION_LIMIT = 1e5


@cache
def _halves_of_chi_squared(size: int) -> Floats:
    """At the `normal_scores`."""
    _, below, above = normal_scores()
    return np.where(
        below < 0.5, scipy.special.gammaincinv(size / 2, below), scipy.special.gammainccinv(size / 2, above)
    )


class Gaussian(Emission):
    """Normal distributions, one for each component.

    Parameters
    ----------
    means : (K, D)
    covariances : (K, D, D) if full, (D, D) if tied, (K, D) if diag, (K,) if spherical
    covariance_type : "full", "tied", "diag" or "spherical"
    """

    family = "gaussian"
    is_continuous = takes_measurements = True
    covariance_types = tuple(COVARIANCE_TYPES)
    argument_names = ("means", "covariances", "covariance_type")

    def __init__(self, means: ArrayLike, covariances: ArrayLike, covariance_type: str = "full") -> None:
        self._type = covariance_type_named(covariance_type)
        self._storage = self._type.storage
        self.covariance_type = covariance_type
        self.means = parameter("means", means, {"components": None, "features": None})
        k, d = self.means.shape
        shape = {f"{dim.replace('_', ' ')}s": k if dim == "component" else d for dim in self._type.dimensions}
        self.covariances = parameter(f"{covariance_type} covariances", covariances, shape)
        self._stack = self._type.stacked(self.covariances, d)
        self._roots = self._storage.roots(self._stack, self._type.is_tied)
        self._packed = self._storage.pack(self._roots)
        log_volumes = np.log(self._storage.diagonals(self._roots)).sum(axis=1)
        self._constants = np.full(k, -d / 2 * np.log(2 * np.pi)) - log_volumes

    @property
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        return {"means": ("component", "feature"), "covariances": self._type.dimensions}

    @property
    def constraints(self) -> dict[str, Constraint]:
        return {"covariances": self._storage.constraint}

    @property
    def expected_values(self) -> Floats:
        return self.means

    @property
    def title(self) -> str:
        return f"gaussian, {self.covariance_type} covariance"

    @property
    def _centres(self) -> Floats:
        """The points about which moments are taken."""
        return self.means

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Self:
        kind = covariance_type_named(form.covariance_type)
        require_squares(np.fmax.reduce(np.abs(values)))
        mean, variance = (np.nanmean, np.nanvar) if np.isnan(values).any() else (np.mean, np.var)
        means, variances = np.tile(mean(values, axis=0), (form.n_components, 1)), variance(values, axis=0)
        variances = np.broadcast_to(np.where(variances > 0, variances, 1.0), means.shape)
        stack = kind.pooled(kind.storage.from_diagonals(variances), np.ones(len(means)))
        return cls(means, kind.unstacked(stack), form.covariance_type)

    @cached_property
    def _incomplete(self) -> Correlated | Independent:
        return self._storage.incomplete((self.means, self._packed, self._constants), self._centres, self._stack)

    def log_density(self, tile: Tile, out: Floats) -> None:
        if tile.has_gaps:
            self._incomplete.log_density(tile, out)
        else:
            self._storage.log_density(tile.values, self.means, self._packed, self._constants, out)
        if tile.measurement is not None:
            out[:, tile.measurement.columns] = tile.measurement.log_densities(self.means, self._stack)

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        result = self._incomplete.estimates(tile, weights)
        if (seen := tile.measurement) is not None:
            each = zip(weights[:, seen.columns], seen.posteriors(self.means, self._stack), strict=True)
            result[:, seen.columns] = sum(shares * means.T for shares, (means, _) in each)
        return result

    def empty_statistics(self) -> Statistics:
        return {
            "counts": np.zeros(len(self.means)),
            "first": np.zeros(self.means.shape),
            "second": self._storage.empty_moments(*self.means.shape),
        }

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        if tile.measurement is not None:
            tile.measurement.accumulate(self.means, self._stack, self._centres, weights, statistics)
            weights = weights.copy()
            weights[:, tile.measurement.columns] = 0.0
        if tile.has_gaps:
            self._incomplete.accumulate(tile, weights, statistics)
            return
        sums = statistics["counts"], statistics["first"], statistics["second"]
        self._storage.moments(tile.values, weights, self._centres, *sums)

    def _estimates(self, statistics: Statistics) -> tuple[Floats, Floats, Floats]:
        """Each component's shift from its centre and its free covariance, and the default floor."""
        counts = statistics["counts"]
        if not np.isfinite(statistics["second"]).all():
            raise DegenerateFitError(OVERFLOW)
        divisors = np.where(counts < NO_COUNT, np.inf, counts)
        shifts = (statistics["first"].T / divisors).T
        stack = self._storage.central((statistics["second"].T / divisors).T, shifts)
        variances, shares = self._storage.diagonals(stack), counts / counts.sum()
        return shifts, stack, least_variances(self._centres + shifts, variances, shares, self._type.is_tied)

    def recentred(self, statistics: Statistics, rules: Rules) -> "Gaussian | None":
        squares = self._storage.diagonals(statistics["second"])[:, : self.means.shape[1]]
        with np.errstate(over="ignore"):
            if (statistics["first"] ** 2 < 0.99 * squares * statistics["counts"][:, None]).all():  # The usual case.
                return None
        shifts, stack, floor = self._estimates(statistics)
        counts = statistics["counts"]
        variances = self._storage.diagonals(self._type.pooled(stack, counts))
        squares = self._storage.diagonals(self._type.pooled(self._storage.from_diagonals(shifts**2), counts))
        if (squares <= _CANCELLATION_LIMIT * (np.abs(variances) + (rules.reg_covar or floor))).all():
            return None
        return _Recentred(self.means, self.covariances, self.covariance_type, self._centres + shifts)

    def updated(self, statistics: Statistics, rules: Rules) -> tuple["Gaussian", list[Finding]]:
        shifts, stack, floor = self._estimates(statistics)
        counts = statistics["counts"]
        is_empty = counts < NO_COUNT
        if "means" in rules.fixed:  # The spread is then about those means, not about the data's.
            stack = stack + self._storage.outer(self._centres + shifts - self.means)
        means = np.where(is_empty[:, None], self.means, self._centres + shifts)
        if "covariances" in rules.fixed:
            return Gaussian(means, self.covariances, self.covariance_type), []
        stack = self._type.pooled(stack, counts)
        if self._type.is_spherical:
            floor = np.broadcast_to(floor.mean(axis=1, keepdims=True), floor.shape)
        floored, is_collapsed = self._storage.floored(stack, floor)
        if rules.reg_covar is None:
            stack = floored
        else:
            stack = stack + self._storage.from_diagonals(np.full((1, self.n_features), rules.reg_covar))
        if not self._type.is_tied:
            stack[is_empty] = self._stack[is_empty]
        try:
            successor = Gaussian(means, self._type.unstacked(stack), self.covariance_type)
        except BigmixError as error:
            raise DegenerateFitError(
                f"{error} It collapsed onto too few distinct observations. Leave reg_covar at its "
                "default, raise it, or fit fewer components."
            ) from None
        return successor, findings_of(means, self._storage.diagonals(stack), counts, is_collapsed)

    def _vector_scales(self) -> dict[str, Floats]:
        widths = np.sqrt(self._storage.diagonals(self._stack))
        of_covariances = 2 * self._type.unstacked(self._storage.outer(widths))
        return {"means": np.broadcast_to(widths, self.means.shape), "covariances": of_covariances}

    def gradient(self, statistics: Any) -> dict[str, Floats]:
        counts, shape = statistics["counts"], self._type.dimensions
        stack = np.broadcast_to(self._stack, (len(counts), *self._stack.shape[1:]))
        excess = self._storage.central(statistics["second"], 0 * self.means) - (stack.T * counts).T
        of_means = self._storage.solved(
            stack, statistics["first"][..., None] if stack.ndim > 2 else statistics["first"]
        )
        halfway = self._storage.solved(stack, excess)
        of_stack = self._storage.solved(stack, halfway.mT if stack.ndim > 2 else halfway) / 2
        shared = (0,) * ("component" not in shape) + (1,) * ("feature" not in shape)
        return {"means": of_means.reshape(self.means.shape), "covariances": of_stack.sum(axis=shared)}

    @cached_property
    def _centred(self) -> "Gaussian":
        """With means of zero."""
        return Gaussian(0 * self.means, self.covariances, self.covariance_type)

    def _alone(self, k: int) -> "Gaussian":
        """One component. It shares the factors, which `take` would work out again."""
        alone, own = object.__new__(Gaussian), slice(k, k + 1)
        names = ("means", "_constants") + ("covariances", "_stack", "_roots", "_packed") * (not self._type.is_tied)
        vars(alone).update(vars(self), **{name: getattr(self, name)[own] for name in names})
        for name in ("_incomplete", "_centred", "_draws", "_sorted_draws"):
            vars(alone).pop(name, None)
        return alone

    def _at_the_mean(self, tile: Tile) -> Tile:
        """The same gaps, for `_centred`."""
        if "zeros" not in tile.derived:
            tile.derived["zeros"] = Tile(tile.values * 0, tile.rows, True)
        return tile.derived["zeros"]

    def _log_peaks(self, tile: Tile) -> Floats:
        """The log-density at the mean, of each column's observed features; one column if there is no gap."""
        if not tile.has_gaps:
            return self._constants[:, None]
        if (key := (weakref.ref(self), "peaks")) not in tile.derived:
            tile.derived[key] = np.empty((len(self.means), tile.values.shape[1]))
            self._centred.log_density(self._at_the_mean(tile), tile.derived[key])
        return tile.derived[key]

    def _exponents(self, tile: Tile, out: Floats) -> None:
        """Half the squared Mahalanobis distance of the observed features, negated."""
        if tile.has_gaps:
            self._incomplete.log_density(tile, out)
            out -= self._log_peaks(tile)
        else:
            self._storage.log_density(tile.values, self.means, self._packed, np.zeros(len(self.means)), out)

    def _unseen_moments(self, tile: Tile, weights: Floats) -> Floats:
        """The weighted sum of the missing features' conditional covariances, as `second` holds it."""
        self._centred.accumulate(self._at_the_mean(tile), weights, sums := self.empty_statistics())
        return sums["second"]

    def _standard_scores(self, values: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return (values - self.means[..., None]) / np.sqrt(self._storage.diagonals(self._stack))[..., None]

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        return scipy.special.ndtr(scores := self._standard_scores(values)), scipy.special.ndtr(-scores)

    def _levels(self, k: int, is_seen: Array) -> list[Levels]:
        (peak,) = self._log_densities_of(np.where(is_seen, self.means[k], np.nan)[:, None])[k]
        return [Levels(peak - _halves_of_chi_squared(int(is_seen.sum())), normal_scores()[0])]

    def tail_probabilities(self, tile: Tile) -> Floats:
        self._exponents(tile, exponents := np.empty((len(self.means), tile.values.shape[1])))
        sizes = (~np.isnan(tile.values)).sum(axis=0)
        if (seen := tile.measurement) is not None:
            exponents[:, seen.columns], sizes[seen.columns] = seen.exponents(self.means, self._stack)
        return scipy.special.gammaincc(sizes / 2, np.maximum(-exponents, 0.0))

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        products = [((first @ each if each.ndim == 2 else first * each) * second).sum(axis=1) for each in self._stack]
        return Marginal.of_one_part(self.means @ first.T, np.array(products))

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        values = rng.standard_normal((len(labels), self.n_features))
        for k, mean in enumerate(self.means):
            rows = np.flatnonzero(labels == k)
            values[rows] = mean + self._storage.colour(self._roots[k % len(self._roots)], values[rows])
        return values


class _Recentred(Gaussian):
    """Stands in for a Gaussian during one pass, after a mean moved very far."""

    argument_names = (*Gaussian.argument_names, "centres")  # type: ignore[assignment]

    def __init__(self, means: Any, covariances: Any, covariance_type: str, centres: Floats) -> None:
        super().__init__(means, covariances, covariance_type)
        self.centres = parameter("centres", centres, {"components": None, "features": None})

    @property
    def _centres(self) -> Floats:
        return self.centres
