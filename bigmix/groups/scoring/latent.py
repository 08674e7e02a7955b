"""The weights or the chains of all groups as one latent process, for scoring."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bigmix.emissions.base import Tile
from bigmix.emissions.base.side_columns import Extras, SideColumn
from bigmix.emissions.support.covariates import OF_CLASSES
from bigmix.groups.batch import ModelBatch, largest_model, placement_of
from bigmix.groups.covariates import ClassSlopes, Probabilities
from bigmix.groups.placement import corner
from bigmix.groups.side_columns import GROUP_OF_CLASSES
from bigmix.kernels.memory import Floats, Integers
from bigmix.models.first_step import IS_FIRST
from bigmix.models.mixture import Weights
from bigmix.models.varying_chain import StepwiseChain
from bigmix.parameters import log_of


class _ProbabilityTable:
    """One parameter of probabilities, such as the weights, in all groups."""

    def __init__(self, name: str, batches: Sequence[ModelBatch], n_groups: int) -> None:
        self._name = name
        self._batches = batches
        self._n_groups = n_groups

    @cached_property
    def _values(self) -> Floats:
        """(..., classes, groups), with one more group for the rows that have none.

        Where a group has no model, or lacks a state to move from, all probability lies on the first class.
        """
        shape = getattr(largest_model(self._batches), self._name).shape
        table = np.zeros((*shape, self._n_groups + 1))
        table[..., 0, :] = 1.0
        for batch in self._batches:
            values = batch.arrays[self._name]
            probabilities = values / values.sum(axis=-1, keepdims=True)
            table[corner(values.shape[1:])][..., batch.numbers] = np.moveaxis(probabilities, 0, -1)
        return table

    @cached_property
    def _slopes(self) -> ClassSlopes:
        return ClassSlopes(
            effects=largest_model(self._batches).effects,
            stem=self._name.removesuffix("s"),
            arrays=[batch.arrays for batch in self._batches],
            placement=placement_of(self._batches, self._n_groups),
        )

    def at_centre(self, numbers: Floats) -> Floats:
        """Give the probabilities in some groups, (..., classes, columns), as if any covariates were at their centre."""
        # `fmin` turns NaN into the position after the last group.
        return self._values.take(np.fmin(numbers, self._n_groups).astype(np.int64), axis=-1)

    def without_covariates(self, numbers: Floats) -> Floats:
        """Give the probabilities in some groups, for rows that lack every covariate."""
        effects = self._slopes.effects
        columns = () if effects is None else effects.side_columns(OF_CLASSES)
        extras = {column: np.full((1, len(numbers)), np.nan) for column in columns}
        return self._slopes.applied(self.at_centre(numbers), numbers, extras, np.arange(len(numbers))).values

    def in_rows(self, extras: Extras, rows: Integers) -> Probabilities:
        numbers = extras[GROUP_OF_CLASSES][0]
        return self._slopes.applied(self.at_centre(numbers), numbers, extras, rows)


class GroupedWeights(Weights):
    """Each row has the weights of its group. The parameter `weights` gives only their number."""

    argument_names = ("weights", "batches", "n_groups")

    def __init__(self, weights: Floats, batches: Sequence[ModelBatch], n_groups: int) -> None:
        super().__init__(weights)
        self.batches = batches
        self.n_groups = n_groups
        self._weights = _ProbabilityTable("weights", batches, n_groups)

    @property
    def side_columns(self) -> tuple[SideColumn, ...]:
        return (*largest_model(self.batches).latent.side_columns, GROUP_OF_CLASSES)

    def log_weights(self, tile: Tile, log_densities: Floats) -> Floats:
        """Add each column's log-weights to `log_densities`, which leaves none that all columns share."""
        log_densities += self._weights.in_rows(tile.extras, tile.rows).logs
        return np.zeros(len(log_densities))

    def given(self, extras: Extras, count: int) -> Floats:
        return self._weights.in_rows(extras, np.arange(count)).values[:, :count]


class GroupedChain(StepwiseChain):
    """Each step has the moves of its group. The parameter `transition` gives only the number of states.

    Every sequence begins in state 0, and its first move leads from any state to its group's own start.
    """

    argument_names = ("initial", "transition", "batches", "n_groups")

    def __init__(self, initial: Floats, transition: Floats, batches: Sequence[ModelBatch], n_groups: int) -> None:
        super().__init__(initial, transition)
        self.batches = batches
        self.n_groups = n_groups
        self._initials = _ProbabilityTable("initial", batches, n_groups)
        self._transitions = _ProbabilityTable("transition", batches, n_groups)

    @property
    def side_columns(self) -> tuple[SideColumn, ...]:
        return (*largest_model(self.batches).latent.side_columns, IS_FIRST, GROUP_OF_CLASSES)

    def fill_steps(self, extras: Extras, rows: Integers, probabilities: Floats, logs: Floats) -> None:
        moves = self._transitions.in_rows(extras, rows)
        probabilities[...] = moves.values.reshape(probabilities.shape)
        logs[...] = moves.logs.reshape(logs.shape)

        first_steps = np.flatnonzero(extras[IS_FIRST][0] == 1)
        starts = self._initials.at_centre(extras[GROUP_OF_CLASSES][0, first_steps])
        from_every_state = np.tile(starts, (len(starts), 1))
        probabilities[:, first_steps] = from_every_state
        logs[:, first_steps] = log_of(from_every_state)

    def transitions_across_gaps(self, marks: Floats) -> Floats:
        """Give the transition matrix of each filter's group. A filter's mark is the number of that group."""
        return np.moveaxis(self._transitions.without_covariates(marks), -1, 0)
