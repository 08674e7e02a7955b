"""The fits of the groups of one block, to the end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bigmix.blocks.graphs import IS_IN_TASK
from bigmix.blocks.source import Places, Source
from bigmix.em.compiled.eligibility import Reach, reach_of
from bigmix.em.fit import Fit
from bigmix.em.ordering import feature_ranks
from bigmix.emissions.base import Form, Vocabulary
from bigmix.emissions.parts import parts_of
from bigmix.emissions.side_columns import has_evidence
from bigmix.errors import BigmixError, ObservationError
from bigmix.fitting.prepare import prepare_with_all_features
from bigmix.fitting.problem import FitProblem, with_initial
from bigmix.fitting.search import Candidate, polish, search
from bigmix.fitting.trainer import fit_candidates
from bigmix.groups.batch import Batch
from bigmix.groups.compiled_search import Observed, fit_at_once, in_order
from bigmix.groups.group_fit import CODES, FIGURES, Outcome
from bigmix.groups.index import GROUP
from bigmix.groups.regrouping.tables import Members
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import MODEL_KINDS, Model
from bigmix.models.spec import ModelSpec, spec_of
from bigmix.posterior.categories import decoded
from bigmix.posterior.rows import WEIGHT
from bigmix.storage import records
from bigmix.storage.checkpoint import Checkpoint
from bigmix.storage.location import Location

# The compiled search stops at this share of `tol`, since there is no slow step on the whole data to spare.
_FINER = 0.01
# A larger count costs the compiled likelihood its last digits.
_LARGEST_COUNT = 1e4
_NO_REASON = -1


def _outcome(group: int, result: Fit | BigmixError) -> Outcome:
    if isinstance(result, BigmixError):
        text = f"a value {result.problem}" if isinstance(result, ObservationError) else str(result)
        reason = result.reason
        return Outcome(
            np.array([group]),
            np.array([[CODES[reason], np.nan, 0, np.nan, np.nan]]),
            [],
            [(group, text)] * (reason != "empty"),
        )
    figures = [
        CODES[result.stop_reason if result.healthy else "collapsed"],
        *(getattr(result, name) for name in FIGURES[1:]),
    ]
    return Outcome(np.array([group]), np.array([figures], float), [Batch.of(result.model, group)])


@dataclass(frozen=True)
class GroupTask:
    """What all groups share. The problem's source has no rows."""

    problem: FitProblem
    vocabularies: Sequence[Vocabulary]
    is_from_array: bool
    """Whether each group has a start of its own. One that lacks it is fitted afresh."""

    @property
    def forms(self) -> Sequence[Form | None]:
        return self.problem.forms or [None]

    def like(self, form: Form | None) -> Model | None:
        """A model of that form, if the compiled search serves."""
        problem, subject, options = self.problem, self.problem.subject, self.problem.options
        is_plain = not (options.fixed or options.align_to or problem.observations.side_columns)
        if not is_plain or options.standardize or options.pca is not None:
            return None
        if isinstance(subject, ModelSpec):
            if subject.family not in ("gaussian", "poisson") or form is None:
                return None
            features = problem.observations.features
            emission = subject.neutral(features, np.ones((1, len(features))), self.vocabularies, form)
            kind = MODEL_KINDS[subject.kind]
            subject = kind.of(kind.latent_type.uniform(form.n_components), emission)
        return None if reach_of(subject, options.settings) is Reach.NONE else subject

    def start_of(self, group: int, starts: Sequence[Batch]) -> Model | None:
        if not self.is_from_array:
            return self.problem.subject if isinstance(self.problem.subject, Model) else None
        found = ((batch, int(batch.groups.searchsorted(group))) for batch in starts)
        return next((batch.model(i) for batch, i in found if group in batch.groups[i : i + 1]), None)

    def alone(
        self, group: int, source: Source, form: Form | None, start: Model | None, checkpoint: Checkpoint
    ) -> Outcome:
        """The ordinary fit; from `start`, if there is one."""
        problem, observations = self.problem, replace(self.problem.observations, source=source.with_extra(GROUP, None))
        subject, options, forms = start or problem.subject, problem.options, [form] if form else []
        if start is not None:
            subject, forms = with_initial(start, options), []
        elif self.is_from_array:
            assert isinstance(subject, Model)
            subject, forms, found = spec_of(subject)
            options = replace(options, **found, fixed=options.fixed_values or None)
        try:
            prepared = prepare_with_all_features(FitProblem(subject, observations, options, forms), checkpoint)
            candidates: list[Candidate | BigmixError]
            if start is not None and form is not None:
                candidates = [polish(prepared)]
            else:
                candidates = search(prepared, self.vocabularies)
            return _outcome(group, fit_candidates(prepared, candidates)[0])
        except BigmixError as error:
            return _outcome(group, error)

    def run(self, columns: Sequence[Array], members: Members, starts: Sequence[Batch]) -> list[Outcome]:
        token = IS_IN_TASK.set(True)
        try:
            block = _Block(self, columns, members, starts)
            return [block.fit(form) for form in self.forms]
        finally:
            IS_IN_TASK.reset(token)


def read_outcomes(file: Location | None) -> list[Outcome] | None:
    stored = None if file is None else records.read(file)
    return None if stored is None else [Outcome.from_record(record) for record in stored]


def write_outcomes(file: Location | None, outcomes: Sequence[Outcome]) -> None:
    if file is not None:
        file.write(records.dumps([each.record() for each in outcomes]))


def fit_block(
    columns: Sequence[Array], task: GroupTask, members: Members, starts: Sequence[Batch], file: Location | None
) -> list[Outcome]:
    outcomes = task.run(columns, members, starts)
    write_outcomes(file, outcomes)
    return outcomes


class _Block:
    def __init__(self, task: GroupTask, columns: Sequence[Array], members: Members, starts: Sequence[Batch]) -> None:
        self._task, self._members, self._starts, self._like = task, members, starts, task.problem.observations.source
        self._arrays = columns[: len(self._like.arrays)]
        self._extras = dict(zip(self._like.extras, columns[len(self._arrays) :], strict=True))
        n, values = len(members.groups), np.vstack([each.T for each in self._arrays], dtype=float)
        weights = self._extras[WEIGHT][:, 0].astype(float) if WEIGHT in self._extras else np.ones(values.shape[1])
        is_known = has_evidence({column: each.T for column, each in self._extras.items()}, len(weights))
        is_seen = (~np.isnan(values).all(axis=0) | is_known) & (weights != 0)
        for column in (column for name, column in self._extras.items() if name.when_missing == "skip"):
            is_seen &= ~np.isnan(column).any(axis=1) | np.isinf(values).any(axis=0)
        owners = np.repeat(np.arange(n), np.diff(members.edges))
        every = Observed(np.ascontiguousarray(values), weights, owners, n, np.arange(len(weights)))
        self._observed = every.where(is_seen)
        self._counts = self._observed.counts

    def _any(self, holds: Any) -> Array:
        """Of each group, given the observed rows."""
        return np.bincount(self._observed.owners[holds], minlength=len(self._counts)) > 0

    @cached_property
    def _ranges(self) -> tuple[Floats, Floats]:
        """The least and the greatest value, (features, groups)."""
        low, high = np.full((2, len(self._observed.values), len(self._counts)), np.nan)
        firsts = (self._counts.cumsum() - self._counts)[self._counts > 0]
        for out, operation in ((low, np.fmin), (high, np.fmax)) if len(firsts) else ():
            out[:, self._counts > 0] = operation.reduceat(self._observed.values, firsts, axis=1)
        return low, high

    def _reasons(self, k: Integers) -> Integers:
        """Why a group cannot be fitted, where that is plain to see."""
        (low, high), weights, subject = self._ranges, self._observed.weights, self._task.problem.subject
        features = self._task.problem.observations.features
        if isinstance(subject, ModelSpec):
            families: Sequence[Any] = subject.families(features)
        else:
            families = [getattr(part, "emission", part) for part, _ in parts_of(subject.emission, features)]
        is_real = all(family.traits.is_continuous for family in families)
        has_no_count = all(each.family == "poisson" for each in families) & (high[: len(features)] == 0).all(axis=0)
        faults = {
            "empty": self._counts == 0,
            "infinite": (np.isinf(low) | np.isinf(high)).any(axis=0),
            "invalid": self._any(~((weights > 0) & (weights < np.inf))),
            "too_few": self._counts < k,
            "constant": (is_real | has_no_count) & ~(low < high)[: len(features)].any(axis=0),
        }
        return np.select(list(faults.values()), [CODES[name] for name in faults], _NO_REASON)

    def _source(self, i: Any) -> Source:
        (start, stop), edges, arrays, first = self._members.edges[i : i + 2], self._members.sequence_edges, [], 0
        for array in self._arrays:
            arrays.append(
                decoded(array[start:stop], self._task.vocabularies[first : (first := first + array.shape[1])])
            )
        edges = None if edges is None else edges[edges.searchsorted(start) : edges.searchsorted(stop) + 1] - start
        extras = {name: column[start:stop] for name, column in self._extras.items()}
        return Source(tuple(arrays), Places(("row",), {}, self._like.places.features), edges, extras)

    def _at_once(
        self, like: Model, form: Form | None, starts: Batch | None, is_open: Array
    ) -> tuple[list[Outcome], Array]:
        """Of those open groups that the compiled search serves; and which they are."""
        problem, options, observed = self._task.problem, self._task.problem.options, self._observed
        is_complete, (low, high) = ~np.isnan(observed.values).any(axis=0), self._ranges
        # It has a free start, no penalty and no gaps. Then it finds only the start of the ordinary fit.
        is_rough = self._any(~is_complete) | (reach_of(with_initial(like, options), options.settings) is Reach.START)
        is_open = is_open & (2 * observed.sums(is_complete) > self._counts)
        if hasattr(like.emission, "rates"):
            is_open &= ~self._any((observed.values > np.floor(observed.values)).any(axis=0)) & ~(low < 0).any(axis=0)
            is_rough |= (high > _LARGEST_COUNT).any(axis=0)
        arrays = None
        if starts is not None:
            places = starts.groups.searchsorted(self._members.groups).clip(max=len(starts.groups) - 1)
            has_zero = np.any(
                [(starts.arrays[n] == 0).reshape(len(starts.groups), -1).any(axis=1) for n in like.dimensions], axis=0
            )
            is_open &= (starts.groups[places] == self._members.groups) & ~is_rough & ~has_zero[places]
            arrays = {name: each[places[is_open]] for name, each in starts.arrays.items()}
        if not is_open.any():
            return [], is_open
        own, tol = observed.where(is_complete).of_groups(is_open), options.tol * (1 if starts else _FINER)
        fitted = fit_at_once(
            like, own, self._members.sequence_edges, arrays, options.max_iter, tol, options.seed, options.n_init
        )
        chosen, template = np.flatnonzero(is_open), Batch.of(like, 0)
        batch = replace(
            template, arrays={name: fitted.arrays[name] for name in template.dims}, groups=self._members.groups[chosen]
        )
        batch = batch if starts else in_order(batch, feature_ranks(problem.observations.features))
        reasons = np.where(fitted.is_converged, CODES["converged"], CODES["max_iter"])
        figures = np.column_stack(
            [reasons, fitted.log_likelihood, own.counts, own.sums(own.weights), np.full(len(chosen), like.n_parameters)]
        )
        is_done = fitted.is_usual & ~is_rough[chosen]
        outcomes = [Outcome(batch.groups[is_done], figures[is_done], [batch.take(is_done)])]
        for j in np.flatnonzero(fitted.is_usual & ~is_done).tolist():
            outcomes.append(
                self._task.alone(
                    int(batch.groups[j]), self._source(chosen[j]), form, batch.model(int(j)).softened(), Checkpoint()
                )
            )
        is_open[chosen[~fitted.is_usual]] = False
        return outcomes, is_open

    def fit(self, form: Form | None) -> Outcome:
        task, groups, subject = self._task, self._members.groups, self._task.problem.subject
        sizes = np.full(len(groups), form.n_components if form else subject.n_components)  # type: ignore[union-attr]
        for batch in self._starts:
            sizes[np.isin(groups, batch.groups)] = batch.like.n_components
        reasons = self._reasons(sizes)
        is_open, nothing = reasons == _NO_REASON, np.full(len(groups), np.nan)
        outcomes = [
            Outcome(groups[~is_open], np.column_stack([reasons, nothing, self._counts, nothing, nothing])[~is_open], [])
        ]
        if (like := task.like(form)) is not None:
            each: Sequence[Batch | None] = self._starts if task.is_from_array else [None]
            if form is None and not task.is_from_array:
                each = [replace(Batch.of(like, 0).take(np.zeros(len(groups), int)), groups=np.sort(groups))]
            for starts in each:
                found, is_done = self._at_once(starts.like if starts else like, form, starts, is_open)
                outcomes, is_open = outcomes + found, is_open & ~is_done
        for i in np.flatnonzero(is_open).tolist():
            outcome = task.alone(
                int(groups[i]), self._source(i), form, task.start_of(groups[i], self._starts), Checkpoint()
            )
            outcome.figures[0, FIGURES.index("n_observations")] = self._counts[i]
            outcomes.append(outcome)
        return Outcome.joined(outcomes)
