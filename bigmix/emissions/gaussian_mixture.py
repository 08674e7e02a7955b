"""A mixture of Gaussians for each state."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.constraints import Constraint, Simplex, parameter, probabilities
from bigmix.emissions.base import Emission, Finding, Form, Rules, Statistics, Tile, Vocabulary
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.covariance import covariance_type_named
from bigmix.emissions.gaussian import Gaussian
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Floats, Integers
from bigmix.kernels.normalise import normalise
from bigmix.parameters import NO_COUNT, estimated, log_of, ratio


class GaussianMixture(Emission):
    """M Gaussians for each of K states.

    Parameters
    ----------
    weights : (K, M); rows sum to one
    means : (K, M, D)
    covariances : for each state, those of a `Gaussian` with M components; tied ones are tied within a state
    covariance_type : "full", "tied", "diag" or "spherical"
    """

    family = "gaussian_mixture"
    is_continuous = takes_measurements = True
    covariance_types = Gaussian.covariance_types
    argument_names = ("weights", "means", "covariances", "covariance_type")

    def __init__(
        self, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike, covariance_type: str = "full"
    ) -> None:
        self.covariance_type = covariance_type
        self.means = parameter("means", means, {"states": None, "parts": None, "features": None})
        k, m, d = self.means.shape
        self.weights = probabilities("weights", weights, {"states": k, "parts": m})
        sizes = {"component": k, "part": m}
        shape = {f"{dim.replace('_', ' ')}s": sizes.get(dim, d) for dim in self.dimensions["covariances"]}
        self.covariances = parameter(f"{covariance_type} covariances", covariances, shape)
        self._states = []
        for state, pair in enumerate(zip(self.means, self.covariances, strict=True)):
            try:
                self._states.append(Gaussian(*pair, covariance_type))
            except BigmixError as error:
                raise BigmixError(f"In state {state}: {error}") from None

    @property
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        inner = [
            "part" if dim == "component" else dim for dim in covariance_type_named(self.covariance_type).dimensions
        ]
        return {
            "weights": ("component", "part"),
            "means": ("component", "part", "feature"),
            "covariances": ("component", *inner),
        }

    @property
    def constraints(self) -> dict[str, Constraint]:
        return {"weights": Simplex(step=1.0), **self._states[0].constraints}

    @property
    def expected_values(self) -> Floats:
        return np.einsum("km,kmd->kd", self.weights, self.means)

    @property
    def title(self) -> str:
        return f"mixtures of {self.weights.shape[1]} gaussians, {self.covariance_type} covariance"

    @classmethod
    def neutral(cls, values: Floats, vocabularies: Sequence[Vocabulary], form: Form) -> Self:
        """Parts start a little apart, or EM would keep them equal."""
        one = Gaussian.neutral(values, vocabularies, replace(form, n_components=form.n_mix))
        nudges = np.random.default_rng(0).normal(size=one.means.shape) * np.nanstd(values, axis=0)
        each = np.full(form.n_mix, 1 / form.n_mix), one.means + 0.7 * (nudges - nudges.mean(axis=0)), one.covariances
        return cls(*(np.repeat(array[None], form.n_components, axis=0) for array in each), form.covariance_type)  # type: ignore[call-arg, arg-type]

    def _shares(self, tile: Tile, weights: Floats, out: Floats) -> Iterator[tuple[Gaussian, Floats]]:
        """Each state, with its parts' responsibilities times its `weights`; `out` gets its log-density."""
        shares = np.empty((self.weights.shape[1], tile.values.shape[1]))
        for k, state in enumerate(self._states):
            state.log_density(tile, shares)
            normalise(shares, log_of(self.weights[k]), weights[k : k + 1], out[k : k + 1])
            yield state, np.nan_to_num(shares, copy=False) if out[k].min() == -np.inf else shares

    def log_density(self, tile: Tile, out: Floats) -> None:
        for _ in self._shares(tile, np.ones_like(out), out):
            pass

    def empty_statistics(self) -> Statistics:
        return {str(k): state.empty_statistics() for k, state in enumerate(self._states)}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        for k, (state, shares) in enumerate(self._shares(tile, weights, np.empty_like(weights))):
            state.accumulate(tile, shares, statistics[str(k)])

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        return np.sum(
            [state.estimates(tile, shares) for state, shares in self._shares(tile, weights, np.empty_like(weights))],
            axis=0,
        )

    def _used(self, statistics: Statistics) -> Iterator[tuple[int, Gaussian, Statistics]]:
        for k, state in enumerate(self._states):
            if statistics[str(k)]["counts"].sum() >= NO_COUNT * len(state.means):
                yield k, state, statistics[str(k)]

    def recentred(self, statistics: Statistics, rules: Rules) -> "Any":
        moved = {k: state.recentred(sums, rules) for k, state, sums in self._used(statistics)}
        states = [moved.get(k) or state for k, state in enumerate(self._states)]
        return (
            _Recentred(self.weights, self.means, self.covariances, self.covariance_type, states)
            if any(moved.values())
            else None
        )

    def updated(self, statistics: Statistics, rules: Rules) -> tuple["GaussianMixture", list[Finding]]:
        weights, states, findings = self.weights.copy(), list(self._states), []
        for k, state, sums in self._used(statistics):
            states[k], found = state.updated(sums, rules)
            weights[k] = estimated(sums["counts"], weights[k], 0.0)
            findings += [Finding(each.kind, k, f"has a part, {each.component}, that {each.text}") for each in found]
        means, covariances = [state.means for state in states], [state.covariances for state in states]
        return GaussianMixture(weights, means, covariances, self.covariance_type), findings

    def _vector_scales(self) -> dict[str, Floats]:
        each = [state._vector_scales() for state in self._states]
        return {name: np.array([scales[name] for scales in each]) for name in each[0]}

    def gradient(self, statistics: Any) -> dict[str, Floats]:
        each = [state.gradient(statistics[str(k)]) for k, state in enumerate(self._states)]
        counts = np.array([statistics[str(k)]["counts"] for k in range(len(each))])
        return {"weights": ratio(counts, self.weights)} | {n: np.array([own[n] for own in each]) for n in each[0]}

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        below, above = np.einsum("km,ksmdn->skdn", self.weights, [state.distribution(values) for state in self._states])
        return below, above

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        covariances = np.array([state.marginal(first, second).covariances[:, 0] for state in self._states])
        return Marginal(self.weights, self.means @ first.T, covariances)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        values = np.empty((len(labels), self.n_features))
        for k, (state, weights) in enumerate(zip(self._states, self.weights, strict=True)):
            rows = np.flatnonzero(labels == k)
            values[rows] = state.draw(rng.choice(len(weights), len(rows), p=weights / weights.sum()), rng)
        return values


class _Recentred(GaussianMixture):
    """Stands in during one pass, with states that sum about better centres."""

    argument_names = (*GaussianMixture.argument_names, "states")  # type: ignore[assignment]

    def __init__(
        self, weights: Any, means: Any, covariances: Any, covariance_type: str, states: list[Gaussian]
    ) -> None:
        super().__init__(weights, means, covariances, covariance_type)
        self.states = self._states[:] = states
