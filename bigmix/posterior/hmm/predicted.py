"""The probabilities of each step's state, given only the steps before it."""

import numpy as np

from bigmix.kernels.memory import Floats
from bigmix.posterior.hmm.backward import after_forward
from bigmix.posterior.hmm.forward import ForwardPass
from bigmix.posterior.hmm.messages import ForwardMessages
from bigmix.posterior.hmm.scan import after_missing_steps
from bigmix.posterior.hmm.segments import Segments, rows_between
from bigmix.posterior.hmm.transitions import Varying
from bigmix.posterior.mixture import log_normalised


def predicted_states(run: ForwardPass, segments: Segments, entering: ForwardMessages, filtered: Floats) -> Floats:
    """(rows, states), which is NaN before a sequence's first observed step, as `filtered` is.

    `entering` holds the messages that entered the block, and may be changed.
    """
    starts, stops = segments.bounds
    n_rows = len(filtered)
    observed = np.append(run.rows.observed(np.arange(n_rows)), n_rows)
    first_observed = np.minimum(observed[observed.searchsorted(starts)], stops)
    firsts = np.where(entering.n_observed[:, 0] > 0, starts, first_observed)

    predicted = np.full(filtered.shape, np.nan)
    if isinstance(run.kernels, Varying):
        for tiles, cache in after_forward(run, starts, stops, entering, run.recursions.at_end(len(segments)), False):
            for tile in tiles:
                predicted[tile.rows] = run.kernels.predicted(tile, cache.of(tile))
    else:
        transition = run.model.transition / run.model.transition.sum(axis=1, keepdims=True)
        predicted[1:] = np.einsum("ni,ij->nj", filtered[:-1], transition)
        # A segment's first prediction comes from its message.
        has_one = firsts < stops
        moved = after_missing_steps(run.model, (firsts - starts)[has_one], entering.values[has_one, 0])
        predicted[firsts[has_one]] = np.exp(log_normalised(ForwardMessages(moved).log_weights, axis=1))
    predicted[rows_between(starts, firsts)] = np.nan
    return predicted
