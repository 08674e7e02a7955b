"""Steps of zero likelihood, after which an HMM's filter is undefined. New ones are refused, so no filter ends."""

from functools import partial
from typing import TypeVar

import dask.array as da
import numpy as np

from bigmix.blocks.executor import executor_for
from bigmix.data.observations import Observations
from bigmix.data.time.past import entering
from bigmix.errors import ObservationError
from bigmix.kernels.hmm.messages import GIVEN_ENTRY, stored_width
from bigmix.kernels.memory import Floats
from bigmix.models import HMM
from bigmix.posterior.hmm.stored import after_filtered
from bigmix.posterior.outputs import LogDensity, Request
from bigmix.posterior.rows import WEIGHT

MaybeLazy = TypeVar("MaybeLazy", Floats, da.Array)

_IMPOSSIBLE = (
    "is impossible under the model, so no later step of its sequence could be scored. Nothing was added. "
    "Set it to NaN to have it skipped, or use a model that allows it."
)


def require_possible(log_density: Floats | da.Array) -> None:
    """Refuse the first step of zero likelihood. The steps are in time order, since all after it have none either."""
    is_impossible = log_density == -np.inf
    if is_impossible.any():
        row = int(is_impossible.argmax())
        position = tuple(int(index) for index in np.unravel_index(row, log_density.shape))
        raise ObservationError(_IMPOSSIBLE, row, position=position, reason="impossible")


def require_possible_steps(model: HMM, steps: Observations, method: str, filters: da.Array | None) -> None:
    """Score some steps from the `filters` that enter them, to name the first of zero likelihood."""
    source, messages = entering(model, steps.source.with_extra(WEIGHT, None), filters)
    executor = executor_for(source, model, model.n_components, method, messages)
    with source.places.naming_faults():
        require_possible(executor.scores(model, Request([LogDensity()]))[LogDensity.name])


def revived(model: HMM, filters: MaybeLazy) -> MaybeLazy:
    """Let the filters that a step of zero likelihood has ended go on, as if every state were equally likely there.

    A plain `score` can leave such filters, and bigmix 0.2 stored them.
    """
    if isinstance(filters, da.Array):
        return filters.rechunk({-1: -1}).map_blocks(partial(revived, model), meta=filters)

    width = stored_width(model.n_states)
    has_ended = ~(filters[..., width + GIVEN_ENTRY] > -np.inf)
    if not has_ended.any():
        return filters
    living = filters.copy()
    living[has_ended, :width] = after_filtered(model, np.full((1, model.n_states), 1 / model.n_states))
    return living
