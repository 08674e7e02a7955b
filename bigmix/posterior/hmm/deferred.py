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
    run: ForwardPass, starts: Integers, stops: Integers, rest: ForwardMessages, outputs: StepOutputs
) -> dict[str, Array]:
    """Give the arrays to save while each segment's rows from `starts` to `stops` wait.

    `rest` and `outputs` are those of all its later rows.
    """
    waiting = rows_between(starts, stops)
    is_missing = ~np.isin(waiting, run.rows.observed(waiting))
    # One missing row stands for all, to spare the scratch.
    waiting[is_missing] = waiting[is_missing][:1]
    distinct, places = np.unique(waiting, return_inverse=True)
    return {
        "stops": stops,
        "rest": rest.values,
        "places": places,
        "log_density": outputs.log_density,
        "pointers": outputs.pointers,
        **run.rows.take(distinct).record(),
    }


def resume(
    recursions: Recursions,
    deferred: Mapping[str, Array],
    segments: Segments,
    forward: ForwardMessages,
    needs: Sequence[str],
) -> StepOutputs:
    """Do what `step_outputs` does, from the arrays that `defer` gave."""
    starts, stops = segments.bounds
    waiting_stops = deferred["stops"]
    run = ForwardPass(recursions, Rows.from_record(deferred).take(deferred["places"]))
    edges = np.append(0, np.cumsum(waiting_stops - starts))
    of_waiting = empty_step_outputs(run, needs)
    forward_with_cuts(run, edges[:-1], edges[1:], forward, trim=False, out=of_waiting)

    outputs = StepOutputs(deferred["log_density"], deferred["pointers"])
    for of_block, part in zip(outputs, of_waiting, strict=True):
        if len(part):
            of_block[rows_between(starts, waiting_stops)] = part

    # A segment that begins here has waited for nothing, and its start is in the sums of the rest.
    forward.sums[waiting_stops == starts] = 0.0
    has_rest = np.flatnonzero(waiting_stops < stops)
    forward[has_rest] = forward[has_rest].followed_by(ForwardMessages(deferred["rest"][has_rest]))
    mark_impossible(outputs.log_density, segments, forward)
    return outputs
