"""A whole fit: its four stages in turn, and the checkpoint that lets it resume."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from bigmix.em.fit import Fit
from bigmix.errors import BigmixError
from bigmix.fitting.finish import finish
from bigmix.fitting.iterate import iterate
from bigmix.fitting.prepare import PreparedFit, prepare
from bigmix.fitting.problem import FitProblem
from bigmix.fitting.search import Candidate, search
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
    return [finish(prepared, candidate) if isinstance(candidate, Candidate) else candidate for candidate in candidates]


@dataclass(frozen=True)
class Trainer:
    """Solves a problem, and tells whether stored work belongs to it."""

    problem: FitProblem

    def run(self, checkpoint: Checkpoint) -> list[Fit | BigmixError]:
        """Return the fit of each form, or the reason why it cannot be started. All forms share each read."""
        prepared = prepare(self.problem, checkpoint)
        return fit_candidates(prepared, search(prepared))

    def fits(self) -> list[Fit | BigmixError]:
        """Run with the checkpoint that the options name, and remove it at the end."""
        with self.checkpointing(self.fingerprint) as checkpoint:
            return self.run(checkpoint)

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
