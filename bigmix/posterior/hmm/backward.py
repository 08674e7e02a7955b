"""The backward recursion over a block's rows, one segment at a time and tile by tile."""

from collections.abc import Iterator

import numpy as np

from bigmix.emissions.base import Statistics
from bigmix.kernels.memory import Floats, Integers
from bigmix.posterior.hmm.forward import NO_OUTPUTS, ForwardPass, StepOutputs
from bigmix.posterior.hmm.messages import BackwardMessages, ForwardMessages
from bigmix.posterior.hmm.tiles import ForwardCache, TimeTile


def after_forward(
    run: ForwardPass,
    starts: Integers,
    stops: Integers,
    forward: ForwardMessages,
    backward: BackwardMessages,
    trim: bool,
    out: StepOutputs = NO_OUTPUTS,
) -> Iterator[tuple[list[TimeTile], ForwardCache]]:
    """Each group of segments after its forward recursion, ready for the backward one."""
    for group, tiles in run.groups(starts, stops):
        cache = run.cache(sum(len(tile.rows) for tile in tiles))
        for tile in tiles:
            run.forward_tile(tile, forward, cache, trim and tile is tiles[-1], out)
        backward.beta_to_gamma(forward, np.arange(group.start, group.stop))
        yield tiles, cache


def smooth(
    run: ForwardPass,
    tile: TimeTile,
    cache: ForwardCache,
    weights: Floats,
    backward: BackwardMessages,
    sums: Statistics | None,
) -> Floats:
    """Each step's posterior times its segment's weight. The expected transitions are added to `sums`, if given."""
    posterior, steps = run.rows.workspace.get("posterior", len(tile.rows), run.width), tile.steps(len(run.recursions))
    run.kernels.backward(tile, sums, *steps, weights, backward.flat, *cache.of(tile)[:3], posterior)
    return posterior
