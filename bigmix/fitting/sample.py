"""Data in memory that stands for the whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bigmix.emissions.contract import Statistics, Vocabulary
from bigmix.kernels.memory import Floats, Integers
from bigmix.models import posteriors, responsibilities
from bigmix.models.posteriors import Segments
from bigmix.models.recursion import Recursion, Runner
from bigmix.models.rows import Rows


@dataclass(frozen=True)
class Sample:
    values: Floats
    """(rows, features), with categories as their positions."""
    vocabularies: Sequence[Vocabulary]
    is_whole: bool
    edges: Integers | None = None
    """For an HMM, the cuts between stretches of steps."""

    @cached_property
    def rows(self) -> Rows:
        return Rows([self.values])

    def _totals(self, model: Any, learn: bool) -> Statistics:
        if self.edges is None:
            return responsibilities.totals(model, self.rows, learn)
        recursion, segments = Recursion(model, "scaled"), Segments.whole(self.edges)
        messages = recursion.first_pasts(len(segments)), recursion.last_futures(len(segments))
        return posteriors.totals(Runner(recursion, self.rows), segments, *messages, learn)

    def evaluate(self, models: Sequence[Any], learn: bool) -> list[Statistics]:
        return [self._totals(model, learn) for model in models]
