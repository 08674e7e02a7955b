"""A mixture of Gaussians for each state."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bigmix.constraints import Constraint, Simplex, axis_sizes, parameter, probabilities
from bigmix.emissions.base import Emission, Finding, Form, Imagined, Rules, Statistics, Tile, Together, Vocabulary
from bigmix.emissions.base.log_densities import LogDensityDistribution, halves_of_chi_squared, normal_scores
from bigmix.emissions.base.marginal import Marginal
from bigmix.emissions.base.optional import Imputing, Recentring, Titled
from bigmix.emissions.base.tails import LevelShifts, log_densities_at, tabulated_tails
from bigmix.emissions.covariance import covariance_type_named
from bigmix.emissions.gaussian import Gaussian, neutral_parameters
from bigmix.emissions.priors.members import OfMember, central_sums, scatters_of
from bigmix.emissions.priors.outcomes import penalty_of
from bigmix.errors import BigmixError
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.kernels.normalise import normalise
from bigmix.kernels.priors import WEAK_ROWS
from bigmix.parameters import NO_COUNT, estimated, log_of, ratio

_PAIRS_OF_DIRECTIONS = 8
"""How many directions, with their opposites, are drawn at each distance from a part's mean."""


def _stacked_by_name(of_states: list[dict[str, Floats]]) -> dict[str, Floats]:
    return {name: np.array([arrays[name] for arrays in of_states]) for name in of_states[0]}


class GaussianMixture(Emission, Imputing, Recentring, Titled):
    """M Gaussians for each of K states.

    Parameters
    ----------
    weights : (K, M); rows sum to one
    means : (K, M, D)
    covariances : for each state, those of a `Gaussian` with M components; tied ones are tied within a state
    covariance_type : as a `Gaussian`'s
    """

    family = "gaussian_mixture"
    traits = Gaussian.traits
    argument_names: ClassVar[tuple[str, ...]] = ("weights", "means", "covariances", "covariance_type")

    def __init__(
        self, weights: ArrayLike, means: ArrayLike, covariances: ArrayLike, covariance_type: str = "full"
    ) -> None:
        self.covariance_type = covariance_type
        self.means = parameter("means", means, {"states": None, "parts": None, "features": None})
        k, m, d = self.means.shape
        self.weights = probabilities("weights", weights, {"states": k, "parts": m})

        self._structure = covariance_type_named(covariance_type)
        sizes = axis_sizes(self.dimensions["covariances"], (k, *self._structure.shape(m, d)))
        self.covariances = parameter(f"{covariance_type} covariances", covariances, sizes)

        self._states = []
        for state in range(k):
            try:
                self._states.append(Gaussian(self.means[state], self.covariances[state], covariance_type))
            except BigmixError as error:
                raise BigmixError(f"In state {state}: {error}") from None

    @property
    def dimensions(self) -> dict[str, tuple[str, ...]]:
        within_state = ["part" if dim == "component" else dim for dim in self._structure.dimensions]
        return {
            "weights": ("component", "part"),
            "means": ("component", "part", "feature"),
            "covariances": ("component", *within_state),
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
        """Give equal states. The parts of each start a little apart, or EM would keep them equal."""
        means, covariances = neutral_parameters(values, form.n_mix, covariance_type_named(form.covariance_type))
        nudges = np.random.default_rng(0).normal(size=means.shape) * np.nanstd(values, axis=0)
        means = means + 0.7 * (nudges - nudges.mean(axis=0))

        k = form.n_components
        weights = np.full((k, form.n_mix), 1 / form.n_mix)
        return cls(weights, np.stack([means] * k), np.stack([covariances] * k), form.covariance_type)

    def _weigh_parts(self, k: int, tile: Tile, weights: Floats, part_weights: Floats, out: Floats) -> None:
        """Fill `part_weights` with state k's `weights` shared among its parts, and `out[k]` with its log-density."""
        self._states[k].log_density(tile, part_weights)
        normalise(part_weights, log_of(self.weights[k]), weights[k : k + 1], out[k : k + 1])

    def _part_weights(self, tile: Tile, weights: Floats) -> Iterator[Floats]:
        """Give the responsibilities of each state's parts in turn, in memory that the next state overwrites."""
        part_weights = np.empty((self.weights.shape[1], tile.values.shape[1]))
        log_densities = np.empty_like(weights)
        for k in range(len(self._states)):
            self._weigh_parts(k, tile, weights, part_weights, log_densities)
            if log_densities[k].min() == -np.inf:
                np.nan_to_num(part_weights, copy=False)
            yield part_weights

    def log_density(self, tile: Tile, out: Floats) -> None:
        ones = np.ones_like(out)
        part_weights = np.empty((self.weights.shape[1], tile.values.shape[1]))
        for k in range(len(self._states)):
            self._weigh_parts(k, tile, ones, part_weights, out)

    def empty_statistics(self) -> Statistics:
        return {str(k): state.empty_statistics() for k, state in enumerate(self._states)}

    def accumulate(self, tile: Tile, weights: Floats, statistics: Statistics) -> None:
        for k, part_weights in enumerate(self._part_weights(tile, weights)):
            self._states[k].accumulate(tile, part_weights, statistics[str(k)])

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        estimates = np.zeros(tile.values.shape)
        for k, part_weights in enumerate(self._part_weights(tile, weights)):
            estimates += self._states[k].estimates(tile, part_weights)
        return estimates

    def _used_states(self, statistics: Statistics) -> list[int]:
        least_count = NO_COUNT * self.weights.shape[1]
        return [k for k in range(len(self._states)) if statistics[str(k)]["counts"].sum() >= least_count]

    def recentred(self, statistics: Statistics, rules: Rules) -> "GaussianMixture | None":
        states = list(self._states)
        for k in self._used_states(statistics):
            states[k] = states[k].recentred(statistics[str(k)], rules) or states[k]
        if states == self._states:
            return None
        return _Recentred(self.weights, self.means, self.covariances, self.covariance_type, states)

    def state(self, k: int) -> Gaussian:
        """Give the parts of one state."""
        return self._states[k]

    @cached_property
    def all_covariances(self) -> Gaussian:
        """A Gaussian with a component for each covariance: for each part, or for each state if they are tied."""
        means = self.expected_values if self._structure.is_tied else self.means.reshape(-1, self.means.shape[2])
        n_in_state = 1 if self._structure.is_tied else self.means.shape[1]  # The factors repeat a tied diagonal.
        stack = np.concatenate([state.factors.stack[:n_in_state] for state in self._states])
        return Gaussian(means, stack, "full" if self._structure.layout.is_correlated else "diag")

    def _part_counts(self, statistics: Statistics) -> Floats:
        return np.array([statistics[str(k)]["counts"] for k in range(len(self._states))])

    def _sums_of_all_covariances(self, statistics: Statistics) -> Statistics:
        counts = self._part_counts(statistics)
        scatters = np.array([scatters_of(self._structure.layout, statistics[str(k)]) for k in range(len(counts))])
        if self._structure.is_tied:
            return central_sums(counts.sum(axis=1), scatters.sum(axis=1))
        return central_sums(counts.ravel(), np.concatenate(scatters))

    def _even_parts(self, n_rows: float) -> Imagined["GaussianMixture"]:
        """Imagine so many rows of each state, shared evenly among its possible parts."""
        return _ImaginedParts((self.weights > 0) * n_rows / self.weights.shape[1])

    def weak_prior(self, statistics: Statistics, unit: float) -> Imagined["GaussianMixture"]:
        rows = self.all_covariances.weak_prior(self._sums_of_all_covariances(statistics), unit)
        return Together(_ImaginedCovariances(rows), self._even_parts(WEAK_ROWS * unit))

    def pooled_prior(self, statistics: Statistics, strength: float) -> Imagined["GaussianMixture"]:
        n_rows = strength * len(self._states) / self.all_covariances.n_components
        rows = self.all_covariances.pooled_prior(self._sums_of_all_covariances(statistics), n_rows)
        return Together(_ImaginedCovariances(rows), self._even_parts(strength))

    def prior_like(self, reference: Self, counts: Floats) -> Imagined["GaussianMixture"]:
        """Imagine rows whose parts are known, as well as their states."""
        if reference.weights.shape != self.weights.shape:
            raise BigmixError(f"The prior's model has n_mix={reference.weights.shape[1]}. Give the fit the same.")
        part_counts = counts[:, None] * reference.weights * (self.weights > 0)
        of_states = [
            OfMember(partial(GaussianMixture.state, k=k), state.prior_like(reference.state(k), part_counts[k]), str(k))
            for k, state in enumerate(self._states)
        ]
        return Together(*of_states, _ImaginedParts(part_counts, are_summed=True))

    def updated(self, statistics: Statistics, rules: Rules) -> tuple["GaussianMixture", list[Finding]]:
        weights = self.weights.copy()
        states = list(self._states)
        findings = []
        part_counts = self._part_counts(statistics) + statistics.get("prior_parts", 0.0)
        total_count = sum(statistics[str(k)]["counts"].sum() for k in range(len(states)))
        for k in self._used_states(statistics):
            sums = statistics[str(k)]
            weights[k] = estimated(part_counts[k], weights[k])
            states[k], of_parts = states[k].updated(sums, rules)
            share_of_state = sums["counts"].sum() / total_count
            for finding in of_parts:
                text = f"has a part, {finding.component}, that {finding.text}"
                findings.append(finding._replace(component=k, text=text, share=finding.share * share_of_state))

        means = [state.means for state in states]
        covariances = [state.covariances for state in states]
        return GaussianMixture(weights, means, covariances, self.covariance_type), findings

    def vector_scales(self) -> dict[str, Floats]:
        return _stacked_by_name([state.vector_scales() for state in self._states])

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        of_states = [state.gradient(statistics[str(k)]) for k, state in enumerate(self._states)]
        counts = self._part_counts(statistics) + statistics.get("prior_parts", 0.0)
        return {"weights": ratio(counts, self.weights)} | _stacked_by_name(of_states)

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        of_parts = [state.distribution(values) for state in self._states]
        below, above = np.einsum("km,ksmdn->skdn", self.weights, of_parts)
        return below, above

    def log_density_terms(self, k: int, is_observed: Array) -> list[LogDensityDistribution]:
        """Evaluate the state around each part, at distances of known probability, which reach the far tails."""
        scores = normal_scores()
        is_used = scores.below > 1e-6  # The distances that are nearer to a mean cannot show in any tail.
        depths = halves_of_chi_squared(int(is_observed.sum()))[is_used]
        shares = scores.masses[is_used] / (scores.masses[is_used].sum() * 2 * _PAIRS_OF_DIRECTIONS)

        levels = []
        masses = []
        for part in np.flatnonzero(self.weights[k]).tolist():
            for values in _around(self._states[k].component(part), is_observed, depths):
                of_parts = log_densities_at(self._states[k], values) + log_of(self.weights[k])[:, None]
                levels.append(scipy.special.logsumexp(of_parts, axis=0))
                masses.append(shares * self.weights[k, part])
        return [LogDensityDistribution(np.concatenate(levels), np.concatenate(masses))]

    def level_shifts(self, tile: Tile) -> LevelShifts:
        """Move a measured column by its parts' mean shift. That is exact only if the parts have one covariance."""
        is_observed = ~np.isnan(tile.values)
        shifts = np.zeros((len(self._states), tile.values.shape[1]))
        if tile.measurement is not None:
            columns = tile.measurement.columns
            for k, state in enumerate(self._states):
                of_parts = state.level_shifts(tile)
                shifts[k, columns] = self.weights[k] @ of_parts.shifts[:, columns]
                is_observed[:, columns] = of_parts.is_observed[:, columns]
        return LevelShifts(shifts, is_observed)

    def tails_at(self, tile: Tile, levels: Floats) -> Floats:
        tails = tabulated_tails(self, tile, levels)
        if tile.measurement is not None:
            # No table suits a measured column. A state is at or below a level only where each weighted part is.
            columns = tile.measurement.columns
            for k, state in enumerate(self._states):
                of_parts = levels[k] - np.log(np.maximum(self.weights[k], 1e-300))[:, None]
                tails[k, columns] = self.weights[k] @ state.tails_at(tile, of_parts)[:, columns]
        return tails

    def marginal(self, first: Floats, second: Floats) -> Marginal:
        covariances = np.array([state.marginal(first, second).covariances[:, 0] for state in self._states])
        return Marginal(self.weights, self.means @ first.T, covariances)

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        values = np.empty((len(labels), self.n_features))
        for k, weights in enumerate(self.weights):
            rows = np.flatnonzero(labels == k)
            parts = rng.choice(len(weights), len(rows), p=weights / weights.sum())
            values[rows] = self._states[k].draw(parts, rng)
        return values


def _around(part: Gaussian, is_observed: Array, depths: Floats) -> Iterator[Floats]:
    """Yield values (features, n) in random directions from a Gaussian's mean, at `depths` below its log peak.

    The seed is fixed, so that every worker gives the same answer.
    """
    rng = np.random.default_rng(0)
    gaps = np.where(is_observed, 0.0, np.nan)[:, None]
    peak = log_densities_at(part.centred, gaps)[0]
    for _ in range(_PAIRS_OF_DIRECTIONS):
        drawn = part.centred.draw(np.zeros(len(depths), int), rng).T + gaps
        offsets = drawn * np.sqrt(depths / (peak - log_densities_at(part.centred, drawn)[0]))
        yield part.means.T + offsets
        yield part.means.T - offsets


class _Recentred(GaussianMixture):
    """Stands in during one pass, with states that sum about better centres."""

    argument_names = (*GaussianMixture.argument_names, "states")

    def __init__(
        self, weights: Floats, means: Floats, covariances: Floats, covariance_type: str, states: list[Gaussian]
    ) -> None:
        super().__init__(weights, means, covariances, covariance_type)
        self.states = states
        self._states[:] = states


@dataclass(frozen=True)
class _ImaginedParts(Imagined[GaussianMixture]):
    """The parts that some imagined rows of each state fall in."""

    counts: Floats
    are_summed: bool = False
    """Whether the rows themselves are added to the parts' statistics, which then count them."""

    def statistics(self, holder: GaussianMixture) -> Statistics:
        return {} if self.are_summed else {"prior_parts": self.counts}

    def penalty(self, holder: GaussianMixture) -> float:
        return penalty_of(self.counts, holder.weights)


@dataclass(frozen=True)
class _ImaginedCovariances(Imagined[GaussianMixture]):
    """Rows for `all_covariances`, so that a state with few rows borrows from the other states."""

    rows: Imagined[Gaussian]

    def statistics(self, holder: GaussianMixture) -> Statistics:
        n_states, n_parts = holder.weights.shape
        n_sharing = n_states * n_parts // holder.all_covariances.n_components
        of_states: Statistics = {str(k): {} for k in range(n_states)}
        for name, sums in self.rows.statistics(holder.all_covariances).items():
            of_parts = np.repeat(sums / n_sharing, n_sharing, axis=0)
            for k, of_state in enumerate(np.split(of_parts, n_states)):
                of_states[str(k)][name] = of_state
        return of_states

    def penalty(self, holder: GaussianMixture) -> float:
        return self.rows.penalty(holder.all_covariances)
