"""A block scored before its forward messages are known, so that it need not be read again when they are.

The steps after a burn-in do not depend on those messages, and are done at once. The rows of the burn-ins wait.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from bigmix.kernels.memory import Array, Integers
from bigmix.posterior.hmm.forward import ForwardPass, Recursions, StepOutputs
from bigmix.posterior.hmm.messages import ForwardMessages
from bigmix.posterior.hmm.pieces import forward_with_cuts
from bigmix.posterior.hmm.scores import empty_step_outputs, mark_impossible
from bigmix.posterior.hmm.segments import Segments, rows_between
from bigmix.posterior.rows import Rows


def defer(
    run: ForwardPass, starts: Integers, stops: Integers, rest: ForwardMessages, steps: StepOutputs
) -> dict[str, Array]:
    """Each segment's rows from `starts` to `stops` wait. `rest` and `steps` are of all its later ones."""
    waiting = rows_between(starts, stops)
    is_missing = ~np.isin(waiting, run.rows.observed(waiting))
    waiting[is_missing] = waiting[is_missing][:1]  # One missing row stands for all, to spare the scratch.
    distinct, places = np.unique(waiting, return_inverse=True)
    return {
        "stops": stops,
        "rest": rest.values,
        "places": places,
        **steps._asdict(),
        **run.rows.take(distinct).record(),
    }


def resume(
    recursions: Recursions,
    deferred: Mapping[str, Array],
    segments: Segments,
    forward: ForwardMessages,
    outputs: Sequence[str],
) -> StepOutputs:
    """As `step_outputs`, from what `defer` gave."""
    (starts, stops), ends = segments.bounds, deferred["stops"]
    run = ForwardPass(recursions, Rows.from_record(deferred).take(deferred["places"]))
    steps, own = StepOutputs(deferred["log_density"], deferred["pointers"]), empty_step_outputs(run, outputs)
    edges = np.append(0, np.cumsum(ends - starts))
    forward_with_cuts(run, edges[:-1], edges[1:], forward, False, own)
    for whole, part in zip(steps, own, strict=True):
        if len(part):
            whole[rows_between(starts, ends)] = part
    (rest,) = np.nonzero(ends < stops)
    # A segment that begins here has waited for nothing, and its start is in the sums of the rest.
    forward.sums[ends == starts] = 0.0
    forward[rest] = forward[rest].followed_by(ForwardMessages(deferred["rest"][rest]))
    mark_impossible(steps.log_density, segments, forward)
    return steps
