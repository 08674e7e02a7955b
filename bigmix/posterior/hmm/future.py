"""The states and the expected values of future steps. Arrays are (sequences, steps, something)."""

import numpy as np

from bigmix.emissions.lags import LAGS
from bigmix.emissions.side_columns import Extras
from bigmix.kernels.memory import Floats
from bigmix.models import HMM
from bigmix.models.chain import VaryingChain
from bigmix.models.terms import Autoregression
from bigmix.posterior.imputation import imputed
from bigmix.posterior.rows import Rows


def _matrices(model: HMM, extras: Extras, n: int, steps: int) -> Floats:
    """(steps, sequences, states, next states)"""
    k, chain = model.n_states, model.latent
    if isinstance(chain, VaryingChain):
        return chain.given(extras, n * steps).reshape(k, k, n, steps).transpose(3, 2, 0, 1)
    return np.broadcast_to(model.transition / model.transition.sum(axis=1, keepdims=True), (steps, n, k, k))


def future(model: HMM, first: Floats, lags: Floats, extras: Extras, steps: int, needs_means: bool) -> Floats:
    """The probabilities and then any means, from a forward message's `first` probabilities and the next `lags`.

    Each of `extras` is (1, sequences times steps).
    """
    (n, k), d, (slopes, centre) = first.shape, model.emission.n_features, Autoregression.of(model.emission)
    matrices, shares = _matrices(model, extras, n, steps), np.empty((n, steps, k))
    for step in range(steps):
        is_moved = not step and model.effects is None  # A constant chain's message has made its move.
        shares[:, step] = (
            first if is_moved else np.einsum("ni,nij->nj", shares[:, step - 1] if step else first, matrices[step])
        )
    if not needs_means:
        return shares
    at_centre = {LAGS: np.broadcast_to(centre, (n * steps, len(centre)))} if len(centre) else {}
    unknown = Rows([np.full((n * steps, d), np.nan)], {name: each.T for name, each in extras.items()} | at_centre)
    means = imputed(model.emission, unknown, shares.reshape(-1, k)).reshape(n, steps, d)
    if len(centre):
        # The future is linear in the lags once the states are given, so it is enough to carry, for each state, the
        # expectation of the lags where the chain is in that state, and zero elsewhere.
        each = (
            imputed(model.emission, unknown, np.tile(one, (n * steps, 1))).reshape(n, steps, d) for one in np.eye(k)
        )
        bases, is_used = np.stack(list(each), axis=2) - slopes @ centre, slopes.any(axis=(0, 1))
        joint = shares[:, 0, :, None] * lags[:, None]
        for step in range(steps):
            joint = np.einsum("nip,nij->njp", joint, matrices[step]) if step else joint
            effects = np.einsum("kdp,nkp->nkd", slopes[..., is_used], joint[..., is_used])
            values = shares[:, step, :, None] * bases[:, step] + effects
            means[:, step] = np.where(slopes.any(axis=(0, 2)), values.sum(axis=1), means[:, step])
            joint = np.concatenate([values, joint[..., :-d]], axis=2)
    return np.concatenate([shares, means], axis=2)
