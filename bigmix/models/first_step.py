"""The side column that marks where sequences begin, for a chain whose moves differ from step to step."""

import numpy as np

from bigmix.emissions.base.side_columns import PastColumn, StepBlock
from bigmix.kernels.memory import Array


class FirstStep(PastColumn):
    """It is one at the first step of a sequence, and zero at every other."""

    def of_steps(self, steps: StepBlock) -> Array:
        n_steps = steps.shape[-1]
        beginnings = steps.edges[:-1]
        here = slice(*beginnings.searchsorted([steps.start, steps.start + n_steps]))
        is_new = np.ones(1, bool) if steps.has_begun is None else ~steps.has_begun[..., here]

        flags = np.zeros((*is_new.shape[:-1], n_steps), np.float32)
        flags[..., beginnings[here] - steps.start] = is_new
        return np.broadcast_to(flags, steps.shape)[..., None]


IS_FIRST = FirstStep("is first", "classes", "keep", is_variable=False)
