"""A fit with `by`: one task for each block of whole groups, and a fit out of core for each group that is too large."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from bigmix.blocks.counters import refusing_counters
from bigmix.blocks.graphs import add_constant, compute_each, unique_name
from bigmix.blocks.plan import rows_per_block
from bigmix.data.alignment import vocabulary_in
from bigmix.data.containers import SEQUENCE_DIM, Data
from bigmix.data.observations import Observations
from bigmix.emissions.base import Vocabulary
from bigmix.errors import BigmixError, NoObservationsError
from bigmix.fitting.contest import Contest
from bigmix.fitting.options import by_of
from bigmix.fitting.problem import FitProblem, require_parameters
from bigmix.fitting.trainer import Trainer
from bigmix.groups.array import ModelArray
from bigmix.groups.batch import ModelBatch
from bigmix.groups.block import fit_block
from bigmix.groups.finding import find_index
from bigmix.groups.group_fit import GroupFit
from bigmix.groups.index import GroupIndex
from bigmix.groups.matching import numbers_among
from bigmix.groups.numbering import row_numbers
from bigmix.groups.outcome import Outcome, read_outcomes, write_outcomes
from bigmix.groups.placement import NO_MODEL
from bigmix.groups.regrouping.arrays import regrouped_array, with_dims_first
from bigmix.groups.regrouping.parts import Capacity, LargeGroup, Regrouped
from bigmix.groups.regrouping.tables import regrouped_table
from bigmix.groups.selection import GroupSelection, select_in_groups
from bigmix.groups.side_columns import GROUP, GroupsToFit
from bigmix.groups.task import GroupTask
from bigmix.groups.union import union_of
from bigmix.kernels.memory import Integers
from bigmix.models import Model
from bigmix.models.serialise import model_hash
from bigmix.models.spec import ModelSpec
from bigmix.posterior.categories import columns_of
from bigmix.posterior.rows import WEIGHT
from bigmix.storage.checkpoint import Checkpoint

if TYPE_CHECKING:
    from bigmix.storage.snapshot import Snapshot

# Whatever the size of a block, a group of so many rows is fitted within a task.
_LEAST_ROW_CAPACITY = 100_000
# The most groups in one task, which is also what a rerun repeats.
_MOST_COMPILED_FITS = 2048
_MOST_ORDINARY_FITS = 16


class Progress(NamedTuple):
    """What the callback of a fit with `by` is given."""

    n_done: int
    n_groups: int


@dataclass(frozen=True)
class GroupTrainer:
    """Solves a trainer's problem in each group of its data."""

    trainer: Trainer
    index: GroupIndex
    earlier: ModelArray | None = None
    """The models to start from, if each group has its own."""

    @property
    def problem(self) -> FitProblem:
        return self.trainer.problem

    @property
    def snapshot(self) -> "Snapshot":
        return self.trainer.snapshot

    def identity(self, *facts: object) -> str | None:
        """Hash the input and its groups together with some JSON values. Give None if it cannot be identified."""
        labels = [variable.values.tolist() for variable in self.index.coords.variables.values()]
        return self.trainer.identity(*facts, self.index.by, labels)

    def fingerprint(self) -> str | None:
        """Give the checkpoint's key. It covers the blocks too, since the checkpoint has a file for each."""
        source = self.problem.observations.source
        chunks = None if source.first_lazy is None else source.first_lazy.chunks
        earlier = None if self.earlier is None else model_hash(self.earlier.scorer)
        return self.identity(self.trainer.fingerprint(), earlier, rows_per_block(source, 0), chunks)

    def run(self, checkpoint: Checkpoint) -> list[GroupFit]:
        """Give the fit of each form."""
        return [self.fit_of(outcome) for outcome in self.outcomes(checkpoint)]

    def fits(self) -> list[GroupFit]:
        """Run with the checkpoint that the options name, and remove it at the end."""
        with self.trainer.checkpointing(self.fingerprint) as checkpoint:
            return self.run(checkpoint)

    def select(self, contest: Contest) -> GroupSelection:
        """Fit every form in every group, and keep each group's best."""
        if contest.held_out is not None:
            self.require_one_model("held_out", "Choose by bic or aic.")
        with self.trainer.checkpointing(self.fingerprint) as checkpoint:
            outcomes = self.outcomes(checkpoint)
        return select_in_groups(outcomes, contest, self.fit_of)

    def require_one_model(self, option: str, remedy: str) -> None:
        """Refuse an option that needs one model of all the data."""
        raise BigmixError(f"{option} cannot be used with by. {remedy}")

    def fit_of(self, outcome: Outcome) -> GroupFit:
        """Make the fit of one form's outcome. A group that could not be refined keeps its earlier model."""
        index = self.index
        if self.earlier is not None:
            union = union_of(index, self.earlier.index)
            index = union.groups
            earlier_batches = [batch.renumbered(union.of_earlier) for batch in self.earlier.batches]
            outcome = outcome.renumbered(union.of_present, index.size).falling_back_on(earlier_batches)
        if not outcome.batches:
            raise BigmixError(f"No group could be fitted. {outcome.troubles(index)}")
        size = max(batch.representative.n_components for batch in outcome.batches)
        schema = self.problem.schema_for(size)
        return GroupFit(ModelArray(index, outcome.batches, schema), outcome)

    def outcomes(self, checkpoint: Checkpoint) -> list[Outcome]:
        """Fit every form in every group. Each form's outcome has all the groups."""
        problem = self.problem
        if not problem.observations.source.n_rows:
            raise NoObservationsError
        if isinstance(problem.subject, Model):
            require_parameters(problem.subject, problem.options)

        task = GroupTask(_without_rows(problem), _vocabularies(problem), refines_an_array=self.earlier is not None)
        regrouped = self._regrouped(task)
        done = self._fit_parts(task, regrouped, checkpoint)
        for i, group in enumerate(regrouped.large, start=1):
            done.append(self._fit_large(task, group, checkpoint))
            self._report(n_left=len(regrouped.large) - i)
        return [Outcome.joined(of_one_form) for of_one_form in zip(*done, strict=True)]

    def _regrouped(self, task: GroupTask) -> Regrouped:
        source = self.problem.observations.source
        is_compiled = all(task.template(form) is not None for form in task.forms)
        # A task holds its rows several times over: as they were read, as numbers, and as the kernel takes them.
        working_bytes_per_row = 4 * source.bytes_per_row + 64
        capacity = Capacity(
            n_rows=max(rows_per_block(source, working_bytes_per_row), _LEAST_ROW_CAPACITY),
            n_groups=_MOST_COMPILED_FITS if is_compiled else _MOST_ORDINARY_FITS,
        )

        if GROUP in source.extras:
            return regrouped_table(source, source.extras[GROUP][:, 0], self.index.size, task.vocabularies, capacity)
        dims = self.index.by
        in_time = self.problem.kind == "hmm"
        return regrouped_array(with_dims_first(source, dims), len(dims), task.vocabularies, in_time, capacity)

    def _fit_parts(self, task: GroupTask, regrouped: Regrouped, checkpoint: Checkpoint) -> list[list[Outcome]]:
        """Give each part's outcomes, from the checkpoint or else from a task."""
        graph = regrouped.graph
        name = unique_name("groups")
        shared_task = add_constant(graph, "task", task)
        done = []
        tasks = []
        sizes = []
        for i, (members, reader) in enumerate(regrouped.parts):
            file = checkpoint.file_for(f"block-{i}")
            kept = read_outcomes(file)
            if kept is not None:
                done.append(kept)
                continue
            part_members = add_constant(graph, "groups", members)
            part_starts = add_constant(graph, "groups", self._starts_of(members.numbers))
            tasks.append(reader.add_task(graph, name, fit_block, shared_task, part_members, part_starts, file))
            sizes.append(len(members.numbers))
        if not tasks:
            return done

        def report(n_done: int, n_to_do: int) -> None:
            self._report(n_left=n_to_do - n_done + len(regrouped.large))

        return done + compute_each(graph, tasks, report if self.problem.options.callback else None, sizes)

    def _fit_large(self, task: GroupTask, group: LargeGroup, checkpoint: Checkpoint) -> list[Outcome]:
        file = checkpoint.file_for(f"group-{group.number}")
        outcomes = read_outcomes(file)
        if outcomes is None:
            source = refusing_counters(group.make_source(), self.problem.possible_counters)
            outcomes = [task.fit_one(group.number, source, form, self._starts) for form in task.forms]
            write_outcomes(file, outcomes)
        return outcomes

    def _report(self, n_left: int) -> None:
        callback = self.problem.options.callback
        if callback is not None:
            callback(Progress(self.index.size - n_left, self.index.size))

    @cached_property
    def _starts(self) -> list[ModelBatch]:
        """The earlier models, under the numbers that their groups have in this data."""
        if self.earlier is None:
            return []
        earlier_numbers = numbers_among(self.index, self.earlier.index)
        starts = []
        for batch in self.earlier.batches:
            positions = batch.positions_of(earlier_numbers)
            numbers = np.flatnonzero(positions != NO_MODEL)
            if len(numbers):
                starts.append(replace(batch.take(positions[numbers]), numbers=numbers))
        return starts

    def _starts_of(self, numbers: Integers) -> tuple[ModelBatch, ...]:
        """Pick the starts of some groups, so that a task is sent only its own."""
        picked = []
        for batch in self._starts:
            positions = batch.positions_of(np.sort(numbers))
            picked.append(batch.take(positions[positions != NO_MODEL]))
        return tuple(batch for batch in picked if len(batch))


def trainer_for(
    subject: Model | ModelArray | ModelSpec,
    data: Data,
    sizes_and_types: Sequence[tuple[int, str]],
    keywords: Mapping[str, Any],
) -> Trainer | GroupTrainer:
    """Check a fitting call's arguments, and wrap its trainer if it is to fit groups."""
    by = by_of(keywords.get("by"))
    if isinstance(subject, ModelArray):
        if by and {*by} != {*subject.by}:
            raise BigmixError(f"The models go by {list(subject.by)}, not by {list(by)}.")
        problem = FitProblem.of(subject.representative, data, [], keywords, [GroupsToFit(by=subject.by)])
        return _in_groups(problem, subject.by, earlier=subject)
    if by:
        problem = FitProblem.of(subject, data, sizes_and_types, keywords, [GroupsToFit(by=by)])
        return _in_groups(problem, by, earlier=None)
    return Trainer(FitProblem.of(subject, data, sizes_and_types, keywords))


def _in_groups(problem: FitProblem, by: tuple[str, ...], earlier: ModelArray | None) -> GroupTrainer:
    observations = problem.observations
    index = find_index(observations.dataset, by, observations.dims, observations.timeline)
    # An array's groups are its cells, but each row of a table must say which group it is in.
    if len(observations.dims) == 1:
        problem = replace(problem, observations=_with_group_numbers(observations, index))
    return GroupTrainer(Trainer(problem), index, earlier)


def _with_group_numbers(observations: Observations, index: GroupIndex) -> Observations:
    sequence = observations.schema.layout.sequence or SEQUENCE_DIM
    numbers = row_numbers(observations, index, sequence, is_strict=True)
    # The weights stay last, since a model file's fingerprint goes by the order of the columns.
    weights = observations.source.extras.get(WEIGHT)
    source = observations.source.with_extra(WEIGHT, None).with_extra(GROUP, numbers).with_extra(WEIGHT, weights)
    return replace(observations, source=source)


def _without_rows(problem: FitProblem) -> FitProblem:
    """Keep only what is the same for all groups, and small enough to send to every worker."""
    source = problem.observations.source
    blank_source = replace(
        source,
        arrays=tuple(np.empty((0, array.shape[-1])) for array in source.arrays),
        extras={column: np.empty((0, values.shape[-1])) for column, values in source.extras.items()},
        places=replace(source.places, coords={}, sequences=None),
        sequence_edges=None,
        stored={},
    )
    observations = replace(
        problem.observations, source=blank_source, coords=xr.Dataset(), timeline=None, arrays={}, dataset=xr.Dataset()
    )
    options = replace(problem.options, callback=None, checkpoint=None, labels=None, by=None)
    return replace(problem, observations=observations, options=options, sample_weight=None)


def _vocabularies(problem: FitProblem) -> list[Vocabulary]:
    """Give each feature's categories. For a fresh fit this reads the features that have any."""
    subject = problem.subject
    if isinstance(subject, Model):
        return list(subject.emission.vocabularies)
    observations = problem.observations
    features = zip(columns_of(observations.source.arrays), subject.families(observations.features), strict=True)
    return [vocabulary_in(values) if family.traits.takes_categories else None for values, family in features]
