"""The third stage of a fit: EM on the whole data, in passes that all candidates share."""

from collections.abc import Sequence

from bigmix.em.alternatives import stop_the_beaten
from bigmix.em.em import passes
from bigmix.emissions.base import Statistics
from bigmix.fitting.finish import finish
from bigmix.fitting.prepare import PreparedFit
from bigmix.fitting.search import Candidate
from bigmix.models import Model


def iterate(prepared: PreparedFit, candidates: Sequence[Candidate]) -> None:
    """Advance every run of the candidates to its end, and report to the callback after each pass."""
    executor = prepared.executor
    callback = prepared.problem.options.callback

    def totals(models: Sequence[Model], learn: bool) -> list[Statistics]:
        return executor.totals([prepared.on_the_data(model) for model in models], learn)

    evaluate = prepared.checkpoint.remembering(totals, executor.state)
    runs = [run for candidate in candidates for run in candidate.runs]
    with prepared.problem.observations.source.places.naming_faults():
        for _ in passes(runs, evaluate):
            for candidate in candidates:
                stop_the_beaten(candidate.runs)
            if callback is not None:
                longest = max(candidates, key=lambda candidate: candidate.n_em_passes)
                callback(finish(prepared, longest))
