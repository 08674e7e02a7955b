"""A whole fit: its four stages in turn, and the checkpoint that lets it resume."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING

from bigmix.data.observe import observe
from bigmix.em.confusion import confusion_of
from bigmix.em.fit import Fit
from bigmix.emissions.base import Form
from bigmix.errors import BigmixError, BigmixWarning
from bigmix.fitting.contest import Contest
from bigmix.fitting.finish import finish
from bigmix.fitting.held_out import hold_out, log_likelihoods
from bigmix.fitting.iterate import iterate
from bigmix.fitting.outliers import solved_without_outliers
from bigmix.fitting.prepare import PreparedFit, prepare
from bigmix.fitting.problem import FitProblem
from bigmix.fitting.search import Candidate, search, with_new_floors
from bigmix.fitting.selection import Selection, compare
from bigmix.models import Model
from bigmix.models.serialise import model_hash
from bigmix.storage.checkpoint import Checkpoint
from bigmix.storage.location import Location

if TYPE_CHECKING:
    from bigmix.storage.snapshot import Snapshot


def fit_candidates(prepared: PreparedFit, candidates: list[Candidate | BigmixError]) -> list[Fit | BigmixError]:
    """Iterate and finish what a search returned. If it could start no form, raise the first reason."""
    started = [candidate for candidate in candidates if isinstance(candidate, Candidate)]
    errors = [candidate for candidate in candidates if isinstance(candidate, BigmixError)]
    if not started:
        raise errors[0]

    iterate(prepared, started)
    floored = with_new_floors(prepared, started[0])  # A model to refine is the only candidate.
    if floored is not None:
        iterate(prepared, [floored])
        candidates = [floored]
    fits = [finish(prepared, candidate) if isinstance(candidate, Candidate) else candidate for candidate in candidates]
    _require_bearable_gaps(prepared, [fit for fit in fits if isinstance(fit, Fit)])
    # Of several forms, only the one that is chosen must keep the classes of `align_to`.
    if len(fits) == 1 and isinstance(fits[0], Fit):
        _require_alignment(fits[0])
    return fits


def _require_bearable_gaps(prepared: PreparedFit, fits: Sequence[Fit]) -> None:
    """Refuse a patchy transition covariate, if the fitted states overlap so much that its gaps have misled the fit."""
    blocks = prepared.executor.blocks
    if prepared.covariate_gaps.may_mislead(blocks):
        prepared.covariate_gaps.require_bearable(blocks, max(confusion_of(fit.model.emission) for fit in fits))


def _require_alignment(fit: Fit) -> None:
    if fit.mismatch:
        raise BigmixError(fit.mismatch)


def _warn_of_failures(forms: Sequence[Form], results: Sequence[Fit | BigmixError]) -> None:
    for form, result in zip(forms, results, strict=True):
        if isinstance(result, BigmixError):
            text = f"{form.n_components} components, {form.covariance_type}, was left out: {result}"
            warnings.warn(text, BigmixWarning, stacklevel=4)


@dataclass(frozen=True)
class Trainer:
    """Solves a problem, and tells whether stored work belongs to it."""

    problem: FitProblem

    def run(self, checkpoint: Checkpoint) -> list[Fit | BigmixError]:
        """Return the fit of each form, or the reason why it cannot be started. All forms share each read."""

        def solve(problem: FitProblem) -> list[Fit | BigmixError]:
            prepared = prepare(problem, checkpoint)
            return fit_candidates(prepared, search(prepared))

        return solved_without_outliers(self.problem, checkpoint, solve)

    def fits(self) -> list[Fit | BigmixError]:
        """Run with the checkpoint that the options name, and remove it at the end."""
        with self.checkpointing(self.fingerprint) as checkpoint:
            return self.run(checkpoint)

    def select(self, contest: Contest) -> Selection:
        """Fit every form, and compare the fits."""
        trainer = self
        held_out = None
        if isinstance(contest.held_out, Real):
            training, held_out = hold_out(self.problem, float(contest.held_out))
            trainer = Trainer(training)
        results = trainer.fits()
        _warn_of_failures(self.problem.forms, results)
        fits = {i: result for i, result in enumerate(results) if isinstance(result, Fit)}

        scores: dict[int, float] = {}
        if contest.held_out is not None:
            models = [fit.model for fit in fits.values()]
            if held_out is None:
                held_out = observe(contest.held_out, contest.held_out_layout, models[0]).source
            scores = dict(zip(fits, log_likelihoods(models, held_out, trainer.problem), strict=True))
        selection = compare(fits, scores, contest.sizes, contest.types, contest.criterion)
        _require_alignment(selection.best)
        return selection

    def require_one_model(self, option: str, remedy: str) -> None:
        """Refuse an option that needs one model of all the data. This trainer fits one, so it refuses nothing."""

    @contextmanager
    def checkpointing(self, fingerprint: Callable[[], str | None]) -> Iterator[Checkpoint]:
        """Open the checkpoint that the options name, and remove it if the work succeeds or the input changes."""
        folder = self.problem.options.checkpoint
        if folder is None:
            yield Checkpoint()
            return

        checkpoint = Checkpoint(Location.of(folder), fingerprint())
        with self.snapshot.watching(checkpoint.discard):
            yield checkpoint
        checkpoint.discard()

    @cached_property
    def snapshot(self) -> "Snapshot":
        """The stores and files that the data is read from, as they are at the start."""
        from bigmix.storage.fingerprint import snapshot_of  # It imports Zarr, which a fit in memory need not wait for.

        return snapshot_of(self.problem.observations.source.inputs)

    @cached_property
    def _input_identity(self) -> str | None:
        from bigmix.storage.fingerprint import fingerprint

        return fingerprint(self.problem.observations.source.inputs, snapshot=self.snapshot)

    def identity(self, *facts: object) -> str | None:
        """Hash the input together with some JSON values. Return None if the input cannot be identified."""
        from bigmix.storage.fingerprint import digest

        if self._input_identity is None:
            return None
        return digest([self._input_identity, facts])

    def fingerprint(self) -> str | None:
        """Return the key under which a checkpoint belongs to this problem."""
        problem = self.problem
        subject = model_hash(problem.subject) if isinstance(problem.subject, Model) else problem.subject.record()
        forms = [asdict(form) for form in problem.forms]
        return self.identity(subject, problem.observations.schema.record(), forms, problem.options.record())
