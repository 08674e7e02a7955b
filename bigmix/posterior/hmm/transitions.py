"""The kernels that take one segment at a time: for one transition matrix, and for one at each step."""

from typing import Any

import numpy as np

from bigmix.emissions.base import Statistics
from bigmix.kernels.hmm import varying
from bigmix.kernels.hmm.backward import backward_in_logs, backward_recursion
from bigmix.kernels.hmm.forward import copy_filtered, forward_recursion
from bigmix.kernels.hmm.transitions import PackedTransitions
from bigmix.kernels.hmm.viterbi import backtrack, viterbi_recursion
from bigmix.kernels.memory import Floats
from bigmix.models.first_step import IS_FIRST
from bigmix.posterior.hmm.tiles import ForwardCache, TimeTile
from bigmix.posterior.rows import Rows


class Constant:
    """The arguments are those of the kernels, after the transitions."""

    def __init__(self, packed: PackedTransitions) -> None:
        self._packed = packed

    def forward(self, tile: TimeTile, *arguments: Any) -> None:
        forward_recursion(self._packed, *arguments)

    def viterbi(self, tile: TimeTile, *arguments: Any) -> None:
        viterbi_recursion(self._packed, *arguments)

    def backtrack(self, *arguments: Any) -> None:
        backtrack(self._packed, *arguments)

    def backward(self, tile: TimeTile, sums: Statistics | None, *arguments: Any) -> None:
        """The expected moves are added to `sums`, if given."""
        counts, k = np.zeros(self._packed.logs.shape), self._packed.n_states
        backward_recursion(self._packed, *arguments, counts, sums is not None)
        if sums is not None:
            sums["transition"] += counts[:k, :k]

    def backward_in_logs(self, tile: TimeTile, *arguments: Any) -> None:
        backward_in_logs(self._packed, *arguments)

    def copy_filtered(self, cache: ForwardCache, out: Floats) -> None:
        copy_filtered(*cache[:3], out)


class Varying:
    """As `Constant`. Its messages are of the state before the next step, as `kernels.hmm.varying` explains."""

    def __init__(self, chain: Any, rows: Rows, is_scaled: bool) -> None:
        self._chain, self._rows, self._is_scaled, self._k = chain, rows, is_scaled, len(chain.initial)
        self._tile: TimeTile | None = None

    def _matrices(self, tile: TimeTile) -> tuple[Floats, Floats]:
        """With their logs. The last tile's are kept."""
        if tile is not self._tile:
            self._tile, extras = tile, self._rows.extras_of(tile.rows, of_classes=True)
            self._is_first = extras[IS_FIRST][0] == 1
            self._moves, self._logs = self._rows.workspace.get("matrices", 2, self._k**2, len(self._is_first))
            self._design = self._chain.fill_steps(extras, tile.rows, self._moves, self._logs)
        return self._moves, self._logs

    def forward(self, tile: TimeTile, *arguments: Any) -> None:
        varying.varying_forward(varying.states_of(self._k), *self._matrices(tile), self._is_scaled, *arguments)

    def viterbi(self, tile: TimeTile, *arguments: Any) -> None:
        varying.varying_viterbi(self._matrices(tile)[1], *arguments)

    def backtrack(self, *arguments: Any) -> None:
        varying.varying_backtrack(*arguments)

    def backward(self, tile: TimeTile, sums: Statistics | None, *arguments: Any) -> None:
        moves, outcomes = self._matrices(tile)
        varying.varying_backward(varying.states_of(self._k), moves, outcomes, *arguments)
        self._tile = None
        if sums is not None:
            outcomes[:, np.flatnonzero(self._is_first)] = 0.0
            self._chain.add_outcomes(self._design, moves, outcomes, sums)

    def backward_in_logs(self, tile: TimeTile, *arguments: Any) -> None:
        varying.varying_backward_in_logs(self._matrices(tile)[1], *arguments)

    def _plain(self, table: Floats, cache: ForwardCache, out: Floats) -> Floats:
        out[...] = table[:, : self._k]
        return np.exp(out, out=out, where=cache.is_log[:, None])

    def copy_filtered(self, cache: ForwardCache, out: Floats) -> None:
        self._plain(cache.first, cache, out)

    def predicted(self, tile: TimeTile, cache: ForwardCache) -> Floats:
        """After the tile's forward recursion: each step's states, given the steps before it."""
        n, k = len(tile.rows), self._k
        entering = self._plain(cache.second, cache, np.empty((n, k)))
        return np.einsum("ni,ijn->nj", entering, self._matrices(tile)[0][:, :n].reshape(k, k, n))
