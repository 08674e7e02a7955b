"""The states and the expected values of future steps. Arrays are (sequences, steps, something)."""

import numpy as np

from bigmix.emissions.base.side_columns import Extras, carrying
from bigmix.kernels.memory import Floats
from bigmix.models import HMM
from bigmix.models.autoregression import Autoregression
from bigmix.posterior.imputation import imputed
from bigmix.posterior.rows import Rows


def future(model: HMM, filtered: Floats, lags: Floats, extras: Extras, steps: int, needs_means: bool) -> Floats:
    """Give each future step's probabilities of the states, and then any means of the features.

    Each sequence's last step had the `filtered` probabilities, and its next has the `lags`. Each of `extras` is
    (1, sequences times steps).
    """
    n_sequences, n_states = filtered.shape
    matrices = model.latent.given(extras, n_sequences * steps).reshape(n_states, n_states, n_sequences, steps)
    by_step = matrices.transpose(3, 2, 0, 1)

    predicted = np.empty((n_sequences, steps, n_states))
    before = filtered
    for step in range(steps):
        predicted[:, step] = np.einsum("ni,nij->nj", before, by_step[step])
        before = predicted[:, step]
    if not needs_means:
        return predicted
    return np.concatenate([predicted, _means(model, predicted, by_step, lags, extras)], axis=2)


def _expected(model: HMM, blank: Rows, probabilities: Floats) -> Floats:
    """The means of the features at some rows with no values, given the `probabilities` of their states."""
    of_components = model.latent.state_map.to_components(probabilities.reshape(-1, model.n_states).T).T
    return imputed(model.emission, blank, of_components).reshape(*probabilities.shape[:-1], blank.n_features)


def _means(model: HMM, predicted: Floats, matrices: Floats, lags: Floats, extras: Extras) -> Floats:
    """The means of the features. `matrices` is (steps, sequences, states, next states)."""
    n_sequences, n_steps, n_states = predicted.shape
    n_features = model.emission.n_features
    n_rows = n_sequences * n_steps
    autoregression = Autoregression.of(model.emission)

    side_columns = {column: values.T for column, values in {**extras, **autoregression.at_centre(n_rows)}.items()}
    blank = Rows([np.full((n_rows, n_features), np.nan)], side_columns)
    means = _expected(model, blank, predicted)
    if not carrying(model.side_columns):
        return means

    of_components = autoregression.slopes
    by_state = model.latent.state_map.to_states(of_components.reshape(len(of_components), -1))
    slopes = by_state.reshape(n_states, n_features, -1)
    at_centre = [_expected(model, blank, np.broadcast_to(certain, predicted.shape)) for certain in np.eye(n_states)]
    intercepts = np.stack(at_centre, axis=2) - slopes @ autoregression.centre
    # A lag that has no slope may be NaN.
    is_used = slopes.any(axis=(0, 1))
    has_lags = slopes.any(axis=(0, 2))

    # The future is linear in the lags once the states are given. So it is enough to carry, for each state, the
    # expectation of the lags where the chain is in that state, and of zero elsewhere.
    joint_lags = predicted[:, 0, :, None] * lags[:, None]
    for step in range(n_steps):
        if step:
            joint_lags = np.einsum("nip,nij->njp", joint_lags, matrices[step])
        from_lags = np.einsum("kdp,nkp->nkd", slopes[..., is_used], joint_lags[..., is_used])
        joint_values = predicted[:, step, :, None] * intercepts[:, step] + from_lags
        means[:, step, has_lags] = joint_values.sum(axis=1)[:, has_lags]
        joint_lags = np.concatenate([joint_values, joint_lags[..., :-n_features]], axis=2)
    return means
