"""The latent process of an HMM: a Markov chain."""

import math
from collections.abc import Callable, Collection
from functools import cache, cached_property, partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.constraints import Simplex, probabilities
from bigmix.emissions.base import Finding, Imagined, Rules, Statistics, Together
from bigmix.emissions.base.side_columns import Extras
from bigmix.emissions.priors.outcomes import unit_of_strength
from bigmix.errors import BigmixError
from bigmix.kernels.hmm.dense_moves import DenseMoves, dense_moves
from bigmix.kernels.hmm.draws import walk
from bigmix.kernels.hmm.moves import Moves
from bigmix.kernels.memory import Array, Floats, Integers, Workspace
from bigmix.kernels.priors import WEAK_ROWS
from bigmix.models.imagined_outcomes import observation_weight_in, shares_of
from bigmix.models.latent import LatentProcess
from bigmix.models.state_map import StateMap
from bigmix.models.stationary import (
    best_transition,
    long_run_from,
    stationary_distribution,
    transition_gradient,
)
from bigmix.parameters import NO_COUNT, Parameter, estimated, log_of, ratio

# With fewer sequences than this for each state, a rare first state is easily never seen.
_FEW_SEQUENCES = 5
_MOST_STATES_IN_FULL = 4


def _uniform_start(transition: Floats) -> Floats:
    return np.full(len(transition), 1 / len(transition))


_TIED_STARTS = {"stationary": stationary_distribution, "uniform": _uniform_start}


def _never_left(transition_counts: Floats) -> list[Finding]:
    text = "is never followed by another step, so the data says nothing of its row of transitions"
    return [Finding("empty", int(k), text) for k in np.flatnonzero(transition_counts.sum(axis=1) < NO_COUNT)]


AddCounts = Callable[[Floats, Statistics], None]
"""It adds to a pass's totals the transition counts that the backward recursion has summed for one tile."""


class Transitions(NamedTuple):
    """What a chain tells the recursions of the steps of one tile."""

    moves: Moves
    add_counts: AddCounts | None
    """It is None for a chain that is only scored."""


class MarkovChain(LatentProcess):
    """A chain with one transition matrix. Its start is free, or tied to be "stationary" or "uniform"."""

    argument_names: ClassVar[tuple[str, ...]] = ("initial", "transition")
    dimensions: ClassVar = {"initial": ("state",), "transition": ("state", "next_state")}
    constraints: ClassVar = {"initial": Simplex(), "transition": Simplex()}
    slopes_name = "transition_slopes"

    state_map = StateMap()
    """Which component of the emission each state emits from."""

    def __init__(self, initial: ArrayLike, transition: ArrayLike, size: int | None = None) -> None:
        self._tie = initial if isinstance(initial, str) else None
        if self._tie is not None and self._tie not in _TIED_STARTS:
            raise BigmixError(f"initial must be probabilities, 'stationary' or 'uniform'; not {initial!r}.")
        n_states = size or np.shape(transition)[0]
        self.transition = probabilities("transition", transition, {"states": n_states, "next states": n_states})
        start = _TIED_STARTS[self._tie](self.transition) if self._tie else initial
        self.initial = probabilities("initial", start, {"states": n_states})

    @classmethod
    def uniform(cls, n_classes: int) -> Self:
        return cls(np.full(n_classes, 1 / n_classes), np.full((n_classes, n_classes), 1 / n_classes))

    @classmethod
    def from_responsibilities(
        cls, responsibilities: Floats, weights: Floats, masses: Floats, edges: Integers | None
    ) -> Self:
        """Count the transitions between consecutive rows, with one more of each so that none is impossible."""
        pair_weights = np.where(weights[:-1] > 0, weights[1:], 0.0)
        if edges is not None:
            pair_weights[edges[1:-1] - 1] = 0.0
        leaving = responsibilities[:-1] * pair_weights[:, None]
        counts = np.einsum("ni,nj->ij", leaving, responsibilities[1:], optimize=True) + weights.mean()
        return cls(_uniform_start(counts), counts / counts.sum(axis=1, keepdims=True))

    # Parameters

    @property
    def n_states(self) -> int:
        return len(self.initial)

    @property
    def settings(self) -> dict[str, str]:
        return {"initial": self._tie} if self._tie else {}

    @property
    def of_first_steps(self) -> tuple[str, ...]:
        return () if self._tie else ("initial",)

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | self.settings

    def declared(self) -> list[Parameter]:
        """List the parameters, leaving out a start that is tied."""
        return [parameter for parameter in super().declared() if parameter.name not in self.settings]

    @property
    def _soft_start(self) -> Floats | str:
        return self._tie or _uniform_start(self.transition)

    def softened(self) -> Self:
        return super().softened().replace(initial=self._soft_start)

    # What the recursions ask

    @cached_property
    def log_initial(self) -> Floats:
        return log_of(self.initial / self.initial.sum())

    @cached_property
    def _dense_moves(self) -> Callable[[bool], DenseMoves]:
        return cache(partial(dense_moves, self.transition))

    def constant_moves(self, is_scaled: bool = True) -> DenseMoves | None:
        """Give the moves that serve every step, even one whose data has not come yet; or None if there are none."""
        return self._dense_moves(is_scaled)

    def transitions_into(self, extras: Extras, rows: Integers, is_scaled: bool, workspace: Workspace) -> Transitions:
        """Give the moves into the steps of a tile, which has these side columns and these rows of its block."""
        return Transitions(self._dense_moves(is_scaled), self.add_transition_counts)

    def tile_steps(self, most: int) -> int:
        """Choose how many steps a tile has, given the `most` that its other arrays allow."""
        return most

    def given(self, extras: Extras, count: int) -> Floats:
        """Give the transition matrices of the first `count` columns of some side columns, along a last axis."""
        transition = self.transition / self.transition.sum(axis=1, keepdims=True)
        return np.broadcast_to(transition[..., None], (*transition.shape, count))

    def transitions_across_gaps(self, marks: Floats) -> Floats | None:
        """Give each filter's transition matrix for the steps that have no row. None means `transition` for all.

        `marks` tells which model each filter belongs to, where the parameters go by the row.
        """
        return None

    # The M-step

    def empty_statistics(self) -> Statistics:
        """The expected counts of first states, and of transitions."""
        return {"initial": np.zeros(self.initial.shape), "transition": np.zeros(self.transition.shape)}

    def add_transition_counts(self, counts: Floats, totals: Statistics) -> None:
        """Add a matrix of expected transitions, which may be padded, to the totals."""
        totals["transition"] += counts[: self.n_states, : self.n_states]

    def pseudo_statistics(self, statistics: Statistics) -> Statistics:
        return {"initial": self.initial > 0, "transition": self.transition > 0}

    def _move_counts(self, totals: Statistics) -> Floats:
        """Find the expected counts of the moves."""
        return totals["transition"]

    def unobserved(self, totals: Statistics) -> list[Finding]:
        return _never_left(self._move_counts(totals))

    def updated(self, totals: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        """The M-step of Baum-Welch: each row of expected counts, divided by its sum."""
        initial = estimated(totals["initial"], self.initial)
        transition = estimated(totals["transition"], self.transition)
        if self._tie == "stationary":
            transition = best_transition(totals["initial"], totals["transition"], [transition, self.transition])
        return self.replace(initial=self._tie or initial, transition=transition), []

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        of_initial = ratio(statistics["initial"], self.initial)
        of_transition = ratio(statistics["transition"], self.transition)
        if self._tie == "stationary":
            of_transition = of_transition + transition_gradient(self.transition, self.initial, of_initial)
        return {"initial": of_initial, "transition": of_transition}

    # Priors

    @cached_property
    def long_run(self) -> Floats:
        """The share of time in each state in the long run. Where that depends on the start, it is from `initial`."""
        return long_run_from(self.initial, self.transition)

    @property
    def component_shares(self) -> Floats:
        return self.state_map.to_components(self.long_run[:, None])[:, 0]

    def _time_shares(self, totals: Statistics) -> Floats:
        """Give the share of the data's steps in each state, with none at zero."""
        visits = totals["initial"] + self._move_counts(totals).sum(axis=0)
        return shares_of(visits, WEAK_ROWS * observation_weight_in(totals))

    def _imagined_paths(self, firsts: Floats, moves: Floats | float, reference: Self | None = None) -> Imagined[Any]:
        """Imagine counts of first states and of moves. A tied start has nothing to learn from the first."""
        of_moves = self._imagined("transition", "transition", moves, reference)
        return of_moves if self._tie else Together(self._imagined("initial", "initial", firsts), of_moves)

    def weak_prior(self, totals: Statistics, unit: float) -> Imagined[Any]:
        return self._imagined_paths(unit * self._time_shares(totals), WEAK_ROWS * unit / self.n_states)

    def pooled_prior(self, totals: Statistics, strength: float) -> Imagined[Any]:
        shares = self._time_shares(totals)
        return self._imagined_paths(unit_of_strength(strength) * shares, strength * shares)

    def prior_like(self, reference: Self, totals: Statistics, strength: float) -> Imagined[Any]:
        """The imagined sequences are as long as the data's, but there is at least one."""
        n_sequences = max(unit_of_strength(strength), strength * totals["initial"].sum() / totals["weight"])
        moves = strength * reference.long_run[:, None] * reference.transition
        return self._imagined_paths(n_sequences * reference.initial, moves, reference)

    # Draws, and words for people

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator, before: Integers | None, extras: Extras) -> Array:
        labels = np.empty((math.prod(shape[:-1]), shape[-1]), np.int32)
        # The start is taken as one more state, which no move enters.
        thresholds = np.vstack([self.transition, self.initial]).cumsum(axis=1)
        states = np.full(len(labels), self.n_states) if before is None else before.copy()
        walk(thresholds / thresholds[:, -1:], rng.random(labels.shape), states, labels)
        return labels.reshape(shape)

    def notes(self, n_sequences: int, fixed: Collection[str]) -> list[str]:
        is_learned = not self._tie and "initial" not in fixed
        has_rare_start = self.initial[self.initial > 0].min() < 0.01
        if is_learned and has_rare_start and n_sequences < _FEW_SEQUENCES * self.n_states:
            return [
                f"The start rests on too few sequences ({n_sequences}), so others that begin in another state will "
                'score badly. Unless all begin alike, fit with initial="stationary".'
            ]
        return []

    def summary(self) -> dict[str, Floats]:
        if self.n_states > _MOST_STATES_IN_FULL:
            return {"initial": self.initial, "stays": self.transition.diagonal()}
        return {"initial": self.initial} | {f"to {k}": column for k, column in enumerate(self.transition.T)}
