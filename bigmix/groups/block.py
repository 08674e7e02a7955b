"""The work of one task: the fits of a block's groups, to the end.

Groups that plainly cannot be fitted are set aside. The compiled search takes those that it can, and each of the rest
has an ordinary fit.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bigmix.blocks.blocks import Block
from bigmix.blocks.counters import refuse_counters
from bigmix.blocks.graphs import IS_IN_TASK
from bigmix.blocks.source import Places, Source
from bigmix.em.compiled.eligibility import Reach, reach_of
from bigmix.em.ordering import feature_precedence
from bigmix.em.wild_values import groups_in_doubt, groups_with_wild_values
from bigmix.emissions.base import Form
from bigmix.emissions.base.side_columns import has_evidence
from bigmix.emissions.poisson import Poisson
from bigmix.fitting.outliers import screen_of
from bigmix.fitting.problem import with_initial
from bigmix.groups.batch import ModelBatch
from bigmix.groups.compiled_search import fit_at_once
from bigmix.groups.outcome import CODES, Figures, Outcome, write_outcomes
from bigmix.groups.placement import NO_MODEL
from bigmix.groups.regrouping.parts import Members, sequence_edges_within
from bigmix.groups.rows import GroupRows
from bigmix.groups.screening import NO_FAULT, plain_faults
from bigmix.groups.task import GroupTask
from bigmix.kernels.memory import Array, Integers
from bigmix.models import Model
from bigmix.posterior.categories import decoded
from bigmix.posterior.rows import WEIGHT
from bigmix.storage.location import Location

# A larger count costs the compiled likelihood its last digits.
_LARGEST_COUNT = 1e4


def fit_block(
    columns: Sequence[Array], task: GroupTask, members: Members, starts: Sequence[ModelBatch], file: Location | None
) -> list[Outcome]:
    """Give the outcome of each form, and keep those in the checkpoint's `file`."""
    source = task.problem.observations.source
    refuse_counters(Block(columns[: len(source.arrays)], {}, (0,), source.places), task.problem.possible_counters)

    # The ordinary fits must do their work here, and not send it back to the scheduler.
    token = IS_IN_TASK.set(True)
    try:
        block = _Block(task, columns, members, starts)
        outcomes = [block.fit(form) for form in task.forms]
    finally:
        IS_IN_TASK.reset(token)
    write_outcomes(file, outcomes)
    return outcomes


class _KernelOutcome(NamedTuple):
    """What the compiled search gives for the groups that it was sent."""

    figures: Figures
    batch: ModelBatch
    """It has the rounding of every model, even where that is zero."""
    is_usual: Array
    """Where it is false, the group needs an ordinary fit instead."""


class _Block:
    """Whole groups in memory. Masks and positions of groups run over `members.numbers`."""

    def __init__(
        self, task: GroupTask, columns: Sequence[Array], members: Members, starts: Sequence[ModelBatch]
    ) -> None:
        self._task = task
        self._problem = task.problem
        self._members = members
        self._starts = starts

        source_without_rows = task.problem.observations.source
        n_arrays = len(source_without_rows.arrays)
        self._arrays = columns[:n_arrays]
        self._extras = dict(zip(source_without_rows.extras, columns[n_arrays:], strict=True))
        self._rows = self._observed_rows()

    def _observed_rows(self) -> GroupRows:
        """Gather the rows that a fit would count: with a weight, and a label or a value with its side columns."""
        values = np.ascontiguousarray(np.vstack([array.T for array in self._arrays], dtype=float))
        n_rows = values.shape[1]
        weights = self._extras[WEIGHT][:, 0].astype(float) if WEIGHT in self._extras else np.ones(n_rows)

        has_value = ~np.isnan(values).all(axis=0)
        has_label = has_evidence({column: numbers.T for column, numbers in self._extras.items()}, n_rows)
        for column, numbers in self._extras.items():
            if column.when_missing == "skip":
                # An infinite value is a fault even in a row that is skipped.
                has_value &= ~np.isnan(numbers).any(axis=1) | np.isinf(values).any(axis=0)
        is_observed = (has_value | has_label) & (weights != 0)

        n_groups = len(self._members.numbers)
        owners = np.repeat(np.arange(n_groups), np.diff(self._members.edges))
        return GroupRows(values, weights, owners, n_groups, np.arange(n_rows)).where(is_observed)

    def fit(self, form: Form | None) -> Outcome:
        numbers = self._members.numbers
        faults = plain_faults(self._rows, self._sizes(form), self._problem)
        is_pending = faults == NO_FAULT
        outcomes = [Outcome(Figures.without_models(numbers, faults, self._rows.counts).take(~is_pending))]

        template = self._task.template(form)
        if template is not None and form is not None:
            outcomes += self._search_at_once(template, is_pending & ~self._has_wild_values)
        elif template is not None:
            for starts in self._starts_to_refine():
                outcomes += self._refine_at_once(starts, is_pending & ~self._has_wild_values)

        done = np.concatenate([outcome.figures.numbers for outcome in outcomes])
        for i in np.flatnonzero(~np.isin(numbers, done)).tolist():
            outcome = self._task.fit_one(int(numbers[i]), self._source_of(i), form, self._starts)
            if not outcome.batches:  # A fit that failed has not counted its rows.
                outcome.figures.n_observations[0] = self._rows.counts[i]
            outcomes.append(outcome)
        return Outcome.joined(outcomes)

    @cached_property
    def _has_wild_values(self) -> Array:
        """Mark the groups with rows to set aside, which only an ordinary fit does."""
        rows = self._rows
        screen = screen_of(self._problem)
        if screen is None:
            return np.zeros(rows.n_groups, bool)
        is_in_doubt = groups_in_doubt(rows.ranked, np.append(0, rows.counts.cumsum()))

        # Sorted values give up their extremes ten times as fast, but part from their weights.
        values = rows.ranked if (rows.weights == 1).all() else rows.values
        doubtful = replace(rows, values=values).only(is_in_doubt)
        edges = np.append(0, doubtful.counts.cumsum())
        has_wild = np.zeros(rows.n_groups, bool)
        has_wild[is_in_doubt] = groups_with_wild_values(doubtful.values, doubtful.weights, edges, screen)
        return has_wild

    def _sizes(self, form: Form | None) -> Integers:
        """Give the number of classes that each group's model is to have."""
        numbers = self._members.numbers
        sizes = np.full(len(numbers), self._problem.largest_size if form is None else form.n_components)
        for batch in self._starts:
            sizes[np.isin(numbers, batch.numbers)] = batch.representative.n_components
        return sizes

    def _source_of(self, i: int) -> Source:
        """Give one group's rows as the input had them, with its categories and its missing rows."""
        start, stop = self._members.edges[i : i + 2]
        arrays = []
        first_feature = 0
        for array in self._arrays:
            features = slice(first_feature, first_feature + array.shape[1])
            arrays.append(decoded(array[start:stop], self._task.vocabularies[features]))
            first_feature = features.stop

        places = Places(("row",), {}, self._problem.observations.source.places.features)
        sequence_edges = sequence_edges_within(self._members.sequence_edges, start, stop)
        extras = {column: values[start:stop] for column, values in self._extras.items()}
        return Source(tuple(arrays), places, sequence_edges, extras)

    def _starts_to_refine(self) -> Sequence[ModelBatch]:
        """Give the groups' own models, and copies of the one that the others start from, if there is one."""
        shared = self._task.shared_start
        numbers = np.sort(self._members.numbers)
        for batch in self._starts:
            numbers = numbers[batch.positions_of(numbers) == NO_MODEL]
        if shared is None or not len(numbers):
            return self._starts
        copies = ModelBatch.of(shared, 0).take(np.zeros(len(numbers), int))
        return [*self._starts, replace(copies, numbers=numbers)]

    @cached_property
    def _is_complete(self) -> Array:
        """Whether each observed row has every feature. The kernel sees no others."""
        return np.asarray(~np.isnan(self._rows.values).any(axis=0))

    def _groups_for_kernel(self, template: Model) -> Array:
        """Find the groups in which the kernel can at least find a start."""
        rows = self._rows
        is_suitable = 2 * rows.sums(self._is_complete) > rows.counts
        if isinstance(template.emission, Poisson):
            # The ordinary fit says which value is no count.
            is_fraction = rows.values > np.floor(rows.values)
            is_suitable &= ~rows.has_any(np.asarray(is_fraction.any(axis=0)))
            is_suitable &= ~(rows.ranges.least < 0).any(axis=0)
        return is_suitable

    def _groups_to_polish(self, template: Model) -> Array:
        """Find the groups that ordinary EM must finish: the kernel ignores gaps, penalties and a constrained start."""
        options = self._problem.options
        if reach_of(with_initial(template, options), options.settings) is Reach.START:
            return np.ones(self._rows.n_groups, bool)
        needs_polish = self._rows.has_any(~self._is_complete)
        if isinstance(template.emission, Poisson):
            needs_polish |= (self._rows.ranges.greatest > _LARGEST_COUNT).any(axis=0)
        return needs_polish

    def _search_at_once(self, template: Model, is_pending: Array) -> list[Outcome]:
        """Fit afresh those of the pending groups that the kernel serves."""
        is_chosen = is_pending & self._groups_for_kernel(template)
        if not is_chosen.any():
            return []
        figures, unordered, is_usual = self._run_kernel(template, is_chosen, None)
        batch = unordered.with_classes_in_order(feature_precedence(self._problem.observations.features))

        needs_polish = self._groups_to_polish(template)[is_chosen]
        is_final = is_usual & ~needs_polish
        outcomes = [Outcome(figures.take(is_final), batch.take(is_final).split_by_rounding())]
        chosen = np.flatnonzero(is_chosen)
        for j in np.flatnonzero(is_usual & needs_polish).tolist():
            start = self._task.start_in(batch, j).softened()
            outcomes.append(self._task.polish_one(int(batch.numbers[j]), self._source_of(chosen[j]), start))
        return outcomes

    def _refine_at_once(self, starts: ModelBatch, is_pending: Array) -> list[Outcome]:
        """Refine those of the pending groups that have a model in `starts`, where the kernel's EM is plain EM."""
        template = with_initial(starts.representative, self._problem.options)
        positions = starts.positions_of(self._members.numbers)
        is_chosen = is_pending & (positions != NO_MODEL) & ~_has_zero_probability(starts)[positions]
        is_chosen &= self._groups_for_kernel(template) & ~self._groups_to_polish(template)
        if not is_chosen.any():
            return []
        figures, batch, is_usual = self._run_kernel(template, is_chosen, starts.take(positions[is_chosen]))
        return [Outcome(figures.take(is_usual), batch.take(is_usual).split_by_rounding())]

    def _run_kernel(self, template: Model, is_chosen: Array, starts: ModelBatch | None) -> _KernelOutcome:
        rows = self._rows.where(self._is_complete).only(is_chosen)
        start_arrays = None if starts is None else starts.arrays
        fits = fit_at_once(template, rows, self._members.sequence_edges, start_arrays, self._problem.options)

        numbers = self._members.numbers[is_chosen]
        figures = Figures(
            numbers=numbers,
            codes=np.where(fits.is_converged, CODES["converged"], CODES["max_iter"]),
            n_observations=rows.counts,
            n_outliers=np.zeros_like(numbers),
            log_likelihood=fits.log_likelihood,
            total_weight=rows.sums(rows.weights),
            n_parameters=np.full(len(numbers), float(sum(template.parameter_counts.values()))),
            has_twins=fits.has_twins,
        )
        blank = ModelBatch.of(template.replace(schema=None), 0)
        batch = replace(blank, arrays={name: fits.arrays[name] for name in blank.dims}, numbers=numbers)
        return _KernelOutcome(figures, batch.with_rounding(fits.rounding), fits.is_usual)


def _has_zero_probability(batch: ModelBatch) -> Array:
    """Find the models with an impossible class, move or count, which the kernel would make possible."""
    has_zero = np.zeros(len(batch), bool)
    for name in batch.representative.dimensions:
        has_zero |= (batch.arrays[name] == 0).reshape(len(batch), -1).any(axis=1)
    if isinstance(batch.representative.emission, Poisson):
        has_zero |= (batch.arrays["rates"] == 0).any(axis=(1, 2))
    return has_zero
