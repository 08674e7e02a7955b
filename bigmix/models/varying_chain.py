"""Markov chains whose transitions differ from step to step."""

import math
from abc import abstractmethod
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.constraints import Contrasts
from bigmix.emissions.base import Finding, Rules, Statistics
from bigmix.emissions.base.side_columns import Extras, SideColumn
from bigmix.emissions.support.effects import Effects
from bigmix.kernels.hmm.dense_moves import DenseMoves
from bigmix.kernels.hmm.draws import stepwise_walk
from bigmix.kernels.hmm.step_moves import step_moves
from bigmix.kernels.memory import Array, Floats, Integers, Workspace, padded
from bigmix.kernels.simd import TILE_STEP
from bigmix.models.chain import AddCounts, MarkovChain, Transitions
from bigmix.models.first_step import IS_FIRST
from bigmix.models.latent import LatentProcess
from bigmix.models.logit import Logits
from bigmix.models.logit_sums import Derivatives
from bigmix.models.stationary import (
    logit_derivatives,
)
from bigmix.parameters import estimated, log_of

# The entries of the matrices that a tile holds, and that a draw holds at once.
_ENTRIES_OF_A_TILE = 2**17
_ENTRIES_OF_A_DRAW = 2**21


class StepwiseChain(MarkovChain):
    """A chain that makes each step's transition matrix from its side columns.

    A sequence's first step, which `IS_FIRST` marks, has a matrix too: the one that leads from `initial` to its start.
    """

    @abstractmethod
    def fill_steps(self, extras: Extras, rows: Integers, probabilities: Floats, logs: Floats) -> AddCounts | None:
        """Write the matrix of the move into each step, and its logs, as columns: (states times states, steps).

        A chain that learns returns what takes the steps' transition counts, which are laid out in the same way.
        """

    def constant_moves(self, is_scaled: bool = True) -> DenseMoves | None:
        return None

    def transitions_into(self, extras: Extras, rows: Integers, is_scaled: bool, workspace: Workspace) -> Transitions:
        probabilities, logs = workspace.get("matrices", 2, self.n_states**2, padded(len(rows), TILE_STEP))
        add_counts = self.fill_steps(extras, rows, probabilities, logs)
        return Transitions(step_moves(self.n_states, probabilities, logs, is_scaled), add_counts)

    def tile_steps(self, most: int) -> int:
        n_steps = min(most, _ENTRIES_OF_A_TILE // self.n_states**2)
        # An odd multiple puts one step's entries into different cache sets.
        return (n_steps // TILE_STEP | 1) * TILE_STEP


class VaryingChain(Logits, StepwiseChain):
    """A chain whose transitions move with covariates, by one logit for each state that a move leaves."""

    argument_names = ("initial", "transition", "effects")
    dimensions: ClassVar = MarkovChain.dimensions | {
        "transition_slopes": ("state", "next_state", "transition_covariate")
    }
    constraints: ClassVar = MarkovChain.constraints | {"transition_slopes": Contrasts()}
    probabilities_name = "transition"
    plotted_as = "probability of staying"

    def __init__(self, initial: ArrayLike, transition: ArrayLike, effects: Effects) -> None:
        super().__init__(initial, transition)
        self._set_effects(effects)

    @classmethod
    def around(cls, plain: LatentProcess, effects: Effects) -> Self:
        assert isinstance(plain, MarkovChain)
        return cls(plain.settings.get("initial", plain.initial), plain.transition, effects)

    @property
    def side_columns(self) -> tuple[SideColumn, ...]:
        return (*super().side_columns, IS_FIRST)

    @property
    def transition_slopes(self) -> Floats:
        return self.effects.slopes

    def softened(self) -> Self:
        return self.replace(initial=self._soft_start)

    def transitions_across_gaps(self, marks: Floats) -> Floats | None:
        if self.effects.fallback is None:
            return None
        fallback = self._fallback / self._fallback.sum(axis=1, keepdims=True)
        return np.tile(fallback, (len(marks), 1, 1))

    def _slopes_by_target(self) -> dict[str, Floats]:
        return {f"log-odds of a move to {j}": self.transition_slopes[:, j] for j in range(self.n_states)}

    def plotted_probabilities(self, extras: Extras, count: int) -> Floats:
        return self.given(extras, count).diagonal().T

    def fill_steps(self, extras: Extras, rows: Integers, probabilities: Floats, logs: Floats) -> AddCounts:
        design = self.design(extras, rows)
        self.fill(design, probabilities, logs)

        # A first step stays in the state that `initial` gave it, and that is no move to learn from.
        first_steps = np.flatnonzero(extras[IS_FIRST][0] == 1)
        if len(first_steps):
            identity = np.eye(self.n_states).reshape(-1, 1)
            probabilities[:, first_steps] = identity
            logs[:, first_steps] = log_of(identity)

        def add_counts(counts: Floats, totals: Statistics) -> None:
            counts[:, first_steps] = 0.0
            self.add_outcomes(design, probabilities, counts, totals)

        return add_counts

    def _derivatives(self, totals: Statistics) -> Derivatives:
        derivatives = super()._derivatives(totals)
        if self._tie == "stationary":
            # The first states tell of the intercepts too.
            gradient, information = logit_derivatives(self.transition, self.initial, totals["initial"])
            derivatives.gradient[..., 0] += gradient
            derivatives.information[:, :, 0, :, 0] += information
        return derivatives

    def _separation_of(self, logit: int, outcome: int, consequence: str) -> Finding:
        text = f"has moves that the transition covariates separate perfectly, {consequence}"
        return Finding("separated", logit, text)

    def _move_counts(self, totals: Statistics) -> Floats:
        return totals["outcomes"]

    def updated(self, totals: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        changes, findings = self._stepped(totals, rules)
        initial = self._tie or estimated(totals["initial"], self.initial)
        return self.replace(initial=initial, **changes), findings

    def gradient(self, statistics: Statistics) -> dict[str, Floats]:
        of_logits = self._gradient(statistics)
        at_centre = super().gradient(statistics | {"transition": of_logits[..., 0]})
        return at_centre | {"transition_slopes": of_logits[..., 1:]}

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator, before: Integers | None, extras: Extras) -> Array:
        n_sequences = math.prod(shape[:-1])
        uniforms = rng.random((n_sequences, shape[-1]))
        labels = np.empty(uniforms.shape, np.int32)
        states = np.zeros(n_sequences, np.int64) if before is None else before.copy()
        by_sequence = {column: values.reshape(-1, *uniforms.shape) for column, values in extras.items()}

        n_steps = _ENTRIES_OF_A_DRAW // (n_sequences * self.n_states**2) + 1
        for start in range(0, shape[-1], n_steps):
            span = slice(start, start + n_steps)
            drawn = labels[:, span].copy()
            in_span = {column: values[..., span].reshape(len(values), -1) for column, values in by_sequence.items()}
            matrices = self.given(in_span, drawn.size).reshape(*self.transition.shape, *drawn.shape).copy()
            if before is None and start == 0:
                matrices[..., 0] = self.initial[:, None]
            stepwise_walk(matrices, uniforms[:, span].copy(), states, drawn)
            labels[:, span] = drawn
        return labels.reshape(shape)
