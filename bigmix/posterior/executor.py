"""Executors run models on data. These two do so on rows in memory, and `blocks.executor` has those for Dask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from bigmix.emissions.base import Statistics
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.models import HMM, Mixture, Model
from bigmix.posterior import mixture
from bigmix.posterior.hmm import e_step, scores
from bigmix.posterior.hmm.forward import ForwardPass, Recursions
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.segments import Segments
from bigmix.posterior.hmm.stored import from_stored
from bigmix.posterior.outputs import Request
from bigmix.posterior.rows import Rows

_SHORT = 2048
"""A sequence of up to this many steps fits one tile."""

KindOfModel = TypeVar("KindOfModel", bound=Model, contravariant=True)
KindOfArray = TypeVar("KindOfArray", covariant=True)


class Executor(Protocol[KindOfModel, KindOfArray]):
    def totals(self, models: Sequence[KindOfModel], learn: bool) -> list[Statistics]:
        """Make one pass over the data, for each model's likelihood and counts and, to `learn`, its E-step."""

    def scores(self, model: KindOfModel, request: Request) -> Mapping[str, KindOfArray]:
        """The outputs as bare arrays, which may be lazy."""


@dataclass(frozen=True)
class InMemoryMixture(Executor[Mixture, Array]):
    rows: Rows

    def totals(self, models: Sequence[Mixture], learn: bool) -> list[Statistics]:
        return [mixture.totals(model, self.rows, learn) for model in models]

    def scores(self, model: Mixture, request: Request) -> dict[str, Array]:
        return mixture.scores(model, self.rows, request)


class _WholeSequences(NamedTuple):
    """The arguments with which the recursions begin, where one block holds every sequence whole."""

    run: ForwardPass
    segments: Segments
    forward: ForwardMessages
    backward: BackwardMessages


@dataclass(frozen=True)
class InMemoryHmm(Executor[HMM, Array]):
    rows: Rows
    edges: Integers
    """The first row of each sequence, and the number of rows."""
    method: str = "scaled"
    first_messages: Floats | None = None
    """What earlier steps of each sequence left, in place of the model's start."""

    def _set_up(self, recursions: Recursions) -> _WholeSequences:
        whole = Segments(self.edges, slice(None), slice(None))
        forward = recursions.at_start(len(whole))
        if self.first_messages is not None:
            forward[:] = from_stored(recursions.model, self.first_messages)
        return _WholeSequences(ForwardPass(recursions, self.rows), whole, forward, recursions.at_end(len(whole)))

    def totals(self, models: Sequence[HMM], learn: bool) -> list[Statistics]:
        totals = [e_step.totals(*self._set_up(Recursions(model, self.method)), learn) for model in models]
        return e_step.with_missing_count(totals, self.rows.n_rows)

    def scores(self, model: HMM, request: Request) -> dict[str, Array]:
        is_one_short_sequence = len(self.edges) == 2 and 0 < self.rows.n_rows <= _SHORT
        if is_one_short_sequence and self.first_messages is None and request.needs == ("label",):
            path = scores.path_of_one_tile(ForwardPass(Recursions(model, None, has_viterbi=True), self.rows))
            return request.compute(model, self.rows, {"label": path})
        recursions = scores.recursions_for(model, request.needs, self.method)
        return scores.scores(*self._set_up(recursions), request)
