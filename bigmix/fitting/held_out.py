"""Data that is left out of some fits, and their models' log-likelihoods on it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from bigmix.blocks.executor import executor_for
from bigmix.blocks.source import Source
from bigmix.blocks.wild_rows import without_outliers
from bigmix.data.side_columns.weights import held_apart
from bigmix.emissions.base import Statistics
from bigmix.emissions.support.labelled import KNOWN_CLASS
from bigmix.errors import BigmixError
from bigmix.fitting.outliers import screen_of_fitted
from bigmix.fitting.problem import FitProblem
from bigmix.models import Model


class Split(NamedTuple):
    training: FitProblem
    held_out: Source


def hold_out(problem: FitProblem, share: float) -> Split:
    """Set aside a share of a mixture's observations, or of an HMM's sequences."""
    observations = problem.observations
    training, held_out = held_apart(observations.source, share, problem.options.seed, problem.kind == "hmm")
    # The models are compared without the labels.
    unlabelled = held_out.with_extra(KNOWN_CLASS, None)
    return Split(replace(problem, observations=replace(observations, source=training)), unlabelled)


def log_likelihoods(models: Sequence[Model], held_out: Source, problem: FitProblem) -> list[float]:
    """Score the models that were fitted to a problem, in one pass over other data."""

    def totals_of(source: Source) -> list[Statistics]:
        executor = executor_for(source, problem.subject, problem.largest_size, problem.options.method)
        return executor.totals(models, False)

    # One wild row would decide the comparison.
    with held_out.places.naming_faults():
        totals = without_outliers(held_out, screen_of_fitted(models[0]), totals_of)
    if not totals[0]["observed"]:
        raise BigmixError("No observation was held out. Raise held_out, or give it data of its own.")
    return [float(sums["log_likelihood"]) for sums in totals]
