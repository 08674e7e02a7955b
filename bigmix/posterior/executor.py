"""What runs models on data, and the one that does so on rows in memory. `blocks.executor` has those for Dask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from bigmix.emissions.base import Statistics
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.posterior import mixture
from bigmix.posterior.hmm import e_step, scores
from bigmix.posterior.hmm.forward import ForwardPass, Recursions
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.segments import Segments
from bigmix.posterior.hmm.stored import from_stored
from bigmix.posterior.outputs import Request
from bigmix.posterior.rows import Rows

_SHORT = 2048


class Executor(Protocol):
    def totals(self, models: Sequence[Any], learn: bool) -> list[Statistics]:
        """One pass over the data: each model's likelihood and counts and, to `learn`, its E-step."""

    def scores(self, model: Any, request: Request) -> Mapping[str, Any]:
        """The result variables as bare arrays, which may be lazy."""


@dataclass(frozen=True)
class InMemoryMixture(Executor):
    rows: Rows

    def totals(self, models: Sequence[Any], learn: bool) -> list[Statistics]:
        return [mixture.totals(model, self.rows, learn) for model in models]

    def scores(self, model: Any, request: Request) -> dict[str, Array]:
        return mixture.scores(model, self.rows, request)


@dataclass(frozen=True)
class InMemoryHmm(Executor):
    rows: Rows
    edges: Integers
    """The first row of each sequence, and the number of rows."""
    method: str = "scaled"
    first_messages: Floats | None = None
    """What earlier steps of each sequence left, in place of the model's start."""

    def _set_up(self, recursions: Recursions) -> tuple[ForwardPass, Segments, ForwardMessages, BackwardMessages]:
        whole = Segments(self.edges, slice(None), slice(None))
        forward = recursions.at_start(len(whole))
        if self.first_messages is not None:
            forward[:] = from_stored(recursions.model, self.first_messages)
        return ForwardPass(recursions, self.rows), whole, forward, recursions.at_end(len(whole))

    def totals(self, models: Sequence[Any], learn: bool) -> list[Statistics]:
        each = [e_step.totals(*self._set_up(Recursions(model, self.method)), learn) for model in models]
        return e_step.with_missing_count(each, self.rows.n_rows)

    def scores(self, model: Any, request: Request) -> dict[str, Array]:
        is_one_short_sequence = len(self.edges) == 2 and 0 < self.rows.n_rows <= _SHORT
        if is_one_short_sequence and request.needs == ("label",):
            path = scores.path_of_one_tile(ForwardPass(Recursions(model, None, True), self.rows))
            return request.compute(model, self.rows, {"label": path})
        return scores.scores(*self._set_up(scores.recursions_for(model, request.needs, self.method)), request)
