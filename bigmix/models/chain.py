"""The latent process of an HMM."""

import math
from collections.abc import Callable, Collection
from functools import cache, cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bigmix.constraints import Contrasts, Simplex, probabilities
from bigmix.emissions.base import Finding, Rules, Statistics
from bigmix.emissions.effects import Effects
from bigmix.emissions.side_columns import Extras, SideColumn
from bigmix.errors import BigmixError
from bigmix.kernels.hmm.transitions import PackedTransitions, pack_transitions, walk
from bigmix.kernels.hmm.varying import varying_walk
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models.first_step import IS_FIRST
from bigmix.models.latent import LatentProcess
from bigmix.models.logit import Derivatives, Logits
from bigmix.models.stationary import best_transition, stationary_distribution
from bigmix.parameters import NO_COUNT, Parameter, estimated, log_of, ratio

# The entries of the matrices that a draw holds at once.
_ENTRIES_AT_ONCE = 2**21
_TIES = {"stationary": stationary_distribution, "uniform": lambda moves: np.full(len(moves), 1 / len(moves))}
# With fewer sequences than this for each state, a rare first state is easily never seen.
_FEW_SEQUENCES = 5


def _never_left(counts: Floats) -> list[Finding]:
    text = "is never followed by another step, so its row of transitions keeps its values"
    return [Finding("empty", int(k), text) for k in np.flatnonzero(counts.sum(axis=1) < NO_COUNT)]


class MarkovChain(LatentProcess):
    argument_names: ClassVar[tuple[str, ...]] = ("initial", "transition")
    dimensions: ClassVar = {"initial": ("state",), "transition": ("state", "next_state")}
    constraints: ClassVar = {"initial": Simplex(), "transition": Simplex()}
    slopes_name = "transition_slopes"

    is_varying: ClassVar[bool] = False
    """Whether each step has a matrix of its own, which `fill_steps` gives."""

    def __init__(self, initial: ArrayLike, transition: ArrayLike, size: int | None = None) -> None:
        self._tie = initial if isinstance(initial, str) else None
        if self._tie is not None and self._tie not in _TIES:
            raise BigmixError(f"initial must be probabilities, 'stationary' or 'uniform'; not {initial!r}.")
        k = size or np.shape(transition)[0]
        self.transition = probabilities("transition", transition, {"states": k, "next states": k})
        initial = _TIES[self._tie](self.transition) if self._tie else initial
        self.initial = probabilities("initial", initial, {"states": k})

    def with_effects(self, effects: Effects) -> "VaryingChain":
        return VaryingChain(self._tie or self.initial, self.transition, effects)

    @property
    def settings(self) -> dict[str, str]:
        return {"initial": self._tie} if self._tie else {}

    @property
    def of_first_steps(self) -> tuple[str, ...]:
        return () if self._tie else ("initial",)

    @cached_property
    def log_initial(self) -> Floats:
        return log_of(self.initial / self.initial.sum())

    @cached_property
    def packed(self) -> Callable[[bool], PackedTransitions]:
        """The transitions as the kernels read them, for scaled steps or for log steps alone."""
        return cache(partial(pack_transitions, self.transition))

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | self.settings

    def declared(self) -> list[Parameter]:
        return [each for each in super().declared() if each[0] not in self.settings]

    @classmethod
    def uniform(cls, n_classes: int) -> Self:
        return cls(np.full(n_classes, 1 / n_classes), np.full((n_classes, n_classes), 1 / n_classes))

    @classmethod
    def from_responsibilities(cls, responsibilities: Floats, weights: Floats, masses: Floats, edges: Any) -> Self:
        follows = weights[1:] * (weights[:-1] > 0)
        follows[edges[1:-1] - 1] = 0.0
        counts = (
            np.einsum("ni,nj->ij", responsibilities[:-1] * follows[:, None], responsibilities[1:], optimize=True)
            + weights.mean()
        )
        return cls(np.full(len(counts), 1 / len(counts)), counts / counts.sum(axis=1, keepdims=True))

    def empty_statistics(self) -> Statistics:
        """The expected counts of first states, and of transitions."""
        return {"initial": np.zeros(self.initial.shape), "transition": np.zeros(self.transition.shape)}

    def pseudo_statistics(self, statistics: Statistics) -> Statistics:
        return {"initial": self.initial > 0, "transition": self.transition > 0}

    def unobserved(self, totals: Statistics) -> list[Finding]:
        return _never_left(totals["transition"])

    def updated(self, totals: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        """The M-step of Baum-Welch: each row of expected counts, divided by its sum."""
        initial = estimated(totals["initial"], self.initial)
        transition = estimated(totals["transition"], self.transition)
        if self._tie == "stationary":
            transition = best_transition(totals["initial"], totals["transition"], [transition, self.transition])
        return self.replace(initial=self._tie or initial, transition=transition), []

    def gradient(self, statistics: Any) -> dict[str, Floats]:
        initial, transition = (ratio(statistics[name], getattr(self, name)) for name in MarkovChain.argument_names)
        if self._tie == "stationary":  # It moves with the transitions, through the chain's fundamental matrix.
            inverse = np.eye(len(initial)) - self.transition + self.initial
            transition = transition + np.outer(self.initial, np.linalg.lstsq(inverse, initial)[0])
        return {"initial": initial, "transition": transition}

    def softened(self) -> Self:
        return super().softened().replace(initial=self._tie or _TIES["uniform"](self.transition))

    def notes(self, n_sequences: int, fixed: Collection[str]) -> list[str]:
        is_learned = not self._tie and "initial" not in fixed
        if (
            is_learned
            and n_sequences < _FEW_SEQUENCES * len(self.initial)
            and self.initial[self.initial > 0].min() < 0.01
        ):
            return [
                f"The start rests on too few sequences ({n_sequences}), so others that begin in another state will "
                'score badly. Unless all begin alike, fit with initial="stationary".'
            ]
        return []

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator, before: Integers | None, extras: Extras) -> Array:
        thresholds = np.vstack([self.transition, self.initial]).cumsum(axis=1)  # The start is one more state.
        labels = np.empty((math.prod(shape[:-1]), shape[-1]), np.int32)
        states = np.full(len(labels), len(self.initial)) if before is None else before.copy()
        walk(thresholds / thresholds[:, -1:], rng.random(labels.shape), states, labels)
        return labels.reshape(shape)

    def transitions_across_gaps(self, marks: Floats) -> Floats | None:
        """Give each filter's matrix for steps that have no row, from its mark. None means `transition` for all."""
        return None

    def summary(self) -> dict[str, Floats]:
        if len(self.initial) > 4:
            return {"initial": self.initial, "stays": self.transition.diagonal()}
        return {"initial": self.initial, **{f"to {k}": column for k, column in enumerate(self.transition.T)}}


class VaryingChain(Logits, MarkovChain):
    argument_names = ("initial", "transition", "effects")
    dimensions: ClassVar = MarkovChain.dimensions | {
        "transition_slopes": ("state", "next_state", "transition_covariate")
    }
    constraints: ClassVar = MarkovChain.constraints | {"transition_slopes": Contrasts()}
    probabilities_name = "transition"
    plotted_as = "probability of staying"
    is_varying = True

    def __init__(self, initial: ArrayLike, transition: ArrayLike, effects: Effects) -> None:
        super().__init__(initial, transition)
        self._set_effects(effects)

    @property
    def side_columns(self) -> tuple[SideColumn, ...]:
        return (*super().side_columns, IS_FIRST)

    @property
    def transition_slopes(self) -> Floats:
        return self.effects.slopes

    def _slopes_by_target(self) -> dict[str, Floats]:
        return {f"log-odds of a move to {j}": self.transition_slopes[:, j] for j in range(len(self.initial))}

    def plotted_probabilities(self, extras: Extras, count: int) -> Floats:
        return self.given(extras, count).diagonal().T

    def softened(self) -> Self:
        return self.replace(initial=self._tie or _TIES["uniform"](self.transition))

    def fill_steps(self, extras: Extras, rows: Integers, moves: Floats, logs: Floats) -> Floats:
        """As `kernels.hmm.varying` takes them. It gives the design."""
        self.fill(design := self.design(extras, rows), moves, logs)
        if len(firsts := np.flatnonzero(extras[IS_FIRST][0] == 1)):
            moves[:, firsts] = identity = np.eye(len(self.initial)).reshape(-1, 1)
            logs[:, firsts] = log_of(identity)
        return design

    def _derivatives(self, totals: Statistics) -> Derivatives:
        gradient, information, moments = super()._derivatives(totals)
        if self._tie == "stationary":  # The first states tell of the intercepts too. This is Gauss and Newton's bend.
            start, moves, firsts = self.initial, self.transition, totals["initial"]
            fundamental = np.linalg.pinv(np.eye(len(start)) - moves + start)
            changes = (start[:, None] * moves)[..., None] * (fundamental - (moves @ fundamental)[:, None])
            gradient[..., 0] += changes @ ratio(firsts, start)
            information[:, :, 0, :, 0] += ratio(changes * (firsts + firsts.sum() * start), start**2) @ changes.mT
        return Derivatives(gradient, information, moments)

    def _separation_of(self, logit: int, outcome: int, consequence: str) -> Finding:
        return Finding(
            "separated", logit, f"has moves that the transition covariates separate perfectly, {consequence}"
        )

    def unobserved(self, totals: Statistics) -> list[Finding]:
        return _never_left(totals["outcomes"])

    def updated(self, totals: Statistics, rules: Rules) -> tuple[Self, list[Finding]]:
        changes, findings = self._stepped(totals, rules)
        initial = self._tie or estimated(totals["initial"], self.initial)
        return self.replace(initial=initial, **changes), findings

    def gradient(self, statistics: Any) -> dict[str, Floats]:
        own = self._gradient(statistics)
        return super().gradient(statistics | {"transition": own[..., 0]}) | {"transition_slopes": own[..., 1:]}

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator, before: Integers | None, extras: Extras) -> Array:
        (n, length), k = (math.prod(shape[:-1]), shape[-1]), len(self.initial)
        labels, uniforms = np.empty((n, length), np.int32), rng.random((n, length))
        states, width = np.zeros(n, np.int64) if before is None else before.copy(), _ENTRIES_AT_ONCE // (n * k * k) + 1
        for start in range(0, length, width):
            span = np.s_[..., start : start + width]
            own = {name: each.reshape(-1, n, length)[span].reshape(len(each), -1) for name, each in extras.items()}
            moves, some = self.given(own, uniforms[span].size).reshape(k, k, n, -1).copy(), labels[span].copy()
            if before is None and not start:
                moves[..., 0] = self.initial[:, None]
            varying_walk(moves, uniforms[span].copy(), states, some)
            labels[span] = some
        return labels.reshape(shape)
