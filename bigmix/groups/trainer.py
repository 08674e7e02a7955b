"""A fit with `by`: one task for each block of whole groups, and the ordinary fit for each group that is too large."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from bigmix.blocks.graphs import add_constant, compute_each, unique_name
from bigmix.blocks.plan import rows_per_block
from bigmix.data.containers import Data
from bigmix.data.side_columns import vocabulary_in
from bigmix.em.em import NO_OBSERVATIONS
from bigmix.emissions.base import Vocabulary
from bigmix.errors import BigmixError, NoObservationsError
from bigmix.fitting.options import by_of
from bigmix.fitting.problem import FitProblem, require_parameters
from bigmix.fitting.trainer import Trainer
from bigmix.groups.array import ModelArray, models_of
from bigmix.groups.batch import Batch
from bigmix.groups.block import GroupTask, fit_block, read_outcomes, write_outcomes
from bigmix.groups.encoding import GroupModels
from bigmix.groups.group_fit import GroupFit, Outcome, Progress, troubles
from bigmix.groups.index import GROUP, Groups
from bigmix.groups.matching import numbers_in
from bigmix.groups.regrouping.tables import Capacity, regrouped_array, regrouped_table, with_groups_first
from bigmix.models import Model
from bigmix.models.serialise import checksum
from bigmix.models.spec import ModelSpec
from bigmix.posterior.categories import columns_of
from bigmix.storage.checkpoint import Checkpoint

# Whatever the size of a block, a group of so many rows is fitted within a task.
_NEVER_LARGE = 100_000
# Of one task, which is also what a rerun repeats: in compiled code, and otherwise.
_MOST_GROUPS = 2048, 16


@dataclass(frozen=True)
class GroupTrainer(Trainer):
    """With a `ModelArray` to start from, the subject is one of its models."""

    array: GroupModels | None = None

    @property
    def groups(self) -> Groups:
        assert self.problem.observations.groups is not None
        return self.problem.observations.groups

    def identity(self, *facts: Any) -> str | None:
        labels = [each.values.tolist() for each in self.groups.coords.variables.values()]
        return super().identity(*facts, self.groups.by, labels)

    def fingerprint(self) -> str | None:
        """The blocks are part of it, since the files are theirs."""
        like = self.problem.observations.source.first_lazy
        plan = rows_per_block(self.problem.observations.source, 0), None if like is None else like.chunks
        return self.identity(super().fingerprint(), self.array and checksum(*self.array.encode()), plan)

    def _vocabularies(self) -> list[Vocabulary]:
        """All groups have the same categories."""
        subject, observations = self.problem.subject, self.problem.observations
        if isinstance(subject, Model):
            return list(subject.emission.vocabularies)
        columns = zip(columns_of(observations.source.arrays), subject.families(observations.features), strict=True)
        return [vocabulary_in(column) if family.traits.takes_categories else None for column, family in columns]

    def _starts(self) -> list[Batch]:
        """With the numbers that their groups have in the data."""
        if self.array is None:
            return []
        numbers = numbers_in(self.groups, self.array.groups)
        batches, owners = np.where(numbers < 0, -1, self.array.places[:, numbers])
        each = ((batch, np.flatnonzero(batches == i)) for i, batch in enumerate(self.array.batches))
        return [replace(batch.take(owners[own]), groups=own) for batch, own in each if len(own)]

    def _task(self) -> GroupTask:
        source, observations = self.problem.observations.source, self.problem.observations
        empty = replace(
            source,
            arrays=tuple(np.empty((0, each.shape[-1])) for each in source.arrays),
            extras={name: np.empty((0, each.shape[-1])) for name, each in source.extras.items()},
            places=replace(source.places, labels={}, sequences=None),
            sequence_edges=None,
            stored={},
        )
        bare = replace(observations, source=empty, coords=xr.Dataset(), timeline=None, arrays={}, groups=None)
        options = replace(self.problem.options, callback=None, checkpoint=None, labels=None, by=None)
        return GroupTask(
            FitProblem(self.problem.subject, bare, options, self.problem.forms),
            self._vocabularies(),
            self.array is not None,
        )

    def outcomes(self, checkpoint: Checkpoint) -> list[Outcome]:
        """For each form."""
        source, groups, task, starts = self.problem.observations.source, self.groups, self._task(), self._starts()
        if not source.n_rows:
            raise NoObservationsError(NO_OBSERVATIONS)
        if isinstance(self.problem.subject, Model):
            require_parameters(self.problem.subject, self.problem.options)
        is_table, is_general = GROUP in source.extras, any(task.like(form) is None for form in task.forms)
        source = source if is_table else with_groups_first(source, groups.by)
        most_rows = max(rows_per_block(source, 4 * source.bytes_per_row + 64), _NEVER_LARGE)
        capacity = Capacity(most_rows, _MOST_GROUPS[is_general])
        if is_table:
            regrouped = regrouped_table(source, groups.size, task.vocabularies, capacity)
        else:
            regrouped = regrouped_array(source, len(groups.by), task.vocabularies, self.problem.kind == "hmm", capacity)

        def report(n_left: int) -> None:
            if self.problem.options.callback is not None:
                self.problem.options.callback(Progress(groups.size - n_left, groups.size))

        def own(numbers: Any) -> tuple[Batch, ...]:
            numbers = np.sort(numbers)
            each = ((batch, batch.groups.searchsorted(numbers).clip(max=len(batch.groups) - 1)) for batch in starts)
            return tuple(b.take(kept) for b, places in each if len(kept := places[b.groups[places] == numbers]))

        done, tasks, sizes, name = [], [], [], unique_name("groups")
        shared = add_constant(regrouped.graph, "task", task)
        for i, part in enumerate(regrouped.parts):
            if (found := read_outcomes(file := checkpoint.file_for(f"block-{i}"))) is not None:
                done.append(found)
                continue
            given = (add_constant(regrouped.graph, "groups", each) for each in (part.members, own(part.members.groups)))
            tasks.append(part.add_task(regrouped.graph, name, fit_block, shared, *given, file))
            sizes.append(len(part.members.groups))
        n_large = len(regrouped.large)
        progress = (lambda n, total: report(total - n + n_large)) if self.problem.options.callback else None
        done += compute_each(regrouped.graph, tasks, progress, sizes) if tasks else []
        for i, (group, whole) in enumerate(regrouped.large):
            if (found := read_outcomes(file := checkpoint.file_for(f"group-{group}"))) is None:
                start = task.start_of(group, starts)
                found = [task.alone(group, whole(), form, start, Checkpoint()) for form in task.forms]
                write_outcomes(file, found)
            done.append(found)
            report(n_large - i - 1)
        return [Outcome.joined(each) for each in zip(*done, strict=True)]

    def fit_of(self, outcome: Outcome) -> GroupFit:
        if not outcome.batches:
            raise BigmixError(f"No group could be fitted. {troubles(outcome, self.groups)}")
        schema = self.problem.observations.schema.for_size(max(batch.like.n_components for batch in outcome.batches))
        return GroupFit(ModelArray(GroupModels(self.groups, outcome.batches, schema)), outcome)

    def run(self, checkpoint: Checkpoint) -> list[Any]:
        """For one form its fit; for several, their outcomes."""
        outcomes = self.outcomes(checkpoint)
        return [self.fit_of(outcomes[0])] if len(outcomes) == 1 else outcomes


def trainer_for(
    subject: Model | ModelArray | ModelSpec,
    data: Data,
    sizes_and_types: Sequence[tuple[int, str]],
    keywords: Mapping[str, Any],
) -> Trainer:
    by = by_of(keywords.get("by"))
    if not isinstance(subject, ModelArray):
        return (GroupTrainer if by else Trainer)(FitProblem.of(subject, data, sizes_and_types, keywords))
    if by and {*by} != {*subject.by}:
        raise BigmixError(f"The models go by {list(subject.by)}, not by {list(by)}.")
    array = models_of(subject)
    return GroupTrainer(FitProblem.of(array.like, data, [], {**keywords, "by": subject.by}), array)
