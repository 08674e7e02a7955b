"""Setting aside the groups that plainly cannot be fitted, before any time is spent on them."""

from collections.abc import Sequence

import numpy as np

from bigmix.emissions.base import Emission
from bigmix.emissions.poisson import Poisson
from bigmix.emissions.regression import at_centre
from bigmix.emissions.support.parts import parts_of
from bigmix.fitting.problem import FitProblem
from bigmix.groups.outcome import CODES
from bigmix.groups.rows import GroupRows
from bigmix.kernels.memory import Array, Integers
from bigmix.models.prior_rules import ModelPrior
from bigmix.models.spec import ModelSpec

NO_FAULT = -1


def plain_faults(rows: GroupRows, n_components: Integers, problem: FitProblem) -> Integers:
    """Give the code of the first reason why each group cannot be fitted, or `NO_FAULT`."""
    least, greatest = rows.ranges
    has_valid_weight = (rows.weights > 0) & (rows.weights < np.inf)
    faults = {
        "empty": rows.counts == 0,
        "infinite": (np.isinf(least) | np.isinf(greatest)).any(axis=0),
        "invalid": rows.has_any(~has_valid_weight),
    }
    if not isinstance(problem.options.settings.prior, ModelPrior):  # That prior's rows are enough by themselves.
        faults["too_few"] = rows.counts < n_components
        faults["constant"] = _are_too_constant(rows, _families(problem))
    return np.select(list(faults.values()), [CODES[reason] for reason in faults], NO_FAULT)


def _families(problem: FitProblem) -> Sequence[type[Emission]]:
    """List the families that the features belong to."""
    subject = problem.subject
    if isinstance(subject, ModelSpec):
        return subject.families(problem.observations.features)
    return [type(at_centre(part)) for part, _ in parts_of(subject.emission, problem.observations.features)]


def _are_too_constant(rows: GroupRows, families: Sequence[type[Emission]]) -> Array:
    """Find the groups in which no feature varies. Real features then have no density, nor counts of zero a rate."""
    least, greatest = rows.ranges
    if all(family.traits.is_continuous for family in families):
        return np.asarray(~(least < greatest).any(axis=0))
    if all(family.family == Poisson.family for family in families):
        return ((least == 0) & (greatest == 0)).all(axis=0)
    return np.zeros(rows.n_groups, bool)
