"""A mixture on one block of rows."""

from collections.abc import Sequence

import numpy as np

from bigmix.emissions.base import Statistics, Tile
from bigmix.errors import ObservationError
from bigmix.kernels.memory import Array, Floats
from bigmix.kernels.normalise import most_probable, normalise
from bigmix.kernels.tiles import add_row_sums, scatter
from bigmix.models.mixture import Mixture
from bigmix.posterior.outputs import Request
from bigmix.posterior.quantities import QUANTITIES
from bigmix.posterior.rows import Rows

ZERO_LIKELIHOOD = (
    "has zero likelihood under the model, so EM cannot go on. Mask it, or start from a model that allows it."
)
_OF_TILES = ("log_density", "responsibility", "log_responsibility", "label")


def _joint(model: Mixture, rows: Rows, tile: Tile) -> tuple[Floats, Floats]:
    """The components' log-densities (components, columns), and the log-weights that are still to be added to them."""
    out = rows.workspace.get("components", model.n_components, tile.values.shape[1])
    model.emission.log_density(tile, out)
    return out, model.latent.log_weights(tile, out)


def _normalise(rows: Rows, tile: Tile, components: Floats, log_weights: Floats) -> Floats:
    """Turn `components` into weighted responsibilities in place, and give the log-density of each row."""
    log_density = rows.workspace.get("log_density", 1, components.shape[1])
    normalise(components, log_weights, rows.weights_of(tile), log_density)
    return log_density[0, : len(tile.rows)]


def totals(model: Mixture, rows: Rows, learn: bool) -> Statistics:
    """The block's likelihood and, to `learn`, its E-step."""
    sums = model.empty_totals(learn)
    for tile in rows.tiles(model.emission):
        components, log_weights = _joint(model, rows, tile)
        log_density = _normalise(rows, tile, components, log_weights)
        weight = float(len(tile.rows))
        if rows.weights is not None:
            weights = rows.weights[tile.rows]
            log_density = log_density * weights
            weight = weights.sum()

        log_likelihood = log_density.sum()
        sums["log_likelihood"] += log_likelihood
        sums["observed"] += len(tile.rows)
        sums["weight"] += weight
        if learn:
            if log_likelihood == -np.inf:
                raise ObservationError(ZERO_LIKELIHOOD, int(tile.rows[log_density.argmin()]))
            add_row_sums(components, sums["occupancy"])
            model.latent.accumulate(tile, components, sums)
            model.emission.accumulate(tile, components, sums["emission"])
    sums["missing"] = rows.n_rows - sums["observed"]
    return sums


def scores(model: Mixture, rows: Rows, request: Request) -> dict[str, Array]:
    """The outputs of every row."""
    needs = request.needs
    if "filtered" in needs:
        # The rows are independent, so later ones add nothing to what a row's own value tells.
        quantities = _quantities(model, rows, ["responsibility", *needs])
        quantities["filtered"] = quantities["responsibility"]
    else:
        quantities = _quantities(model, rows, needs)
    if "predicted" in needs:
        covariates = rows.extras_of(np.arange(rows.n_rows), consumer="classes")
        quantities["predicted"] = model.latent.given(covariates, rows.n_rows).T
    return request.compute(model, rows, quantities)


def _quantities(model: Mixture, rows: Rows, needs: Sequence[str]) -> dict[str, Array]:
    """Compute those of `needs` that come from the rows' densities."""
    out = {need: QUANTITIES[need].all_missing(rows.n_rows, model.n_components) for need in needs if need in _OF_TILES}
    if not out:
        return out
    for tile in rows.tiles(model.emission):
        components, log_weights = _joint(model, rows, tile)
        if "label" in out:
            labels = rows.workspace.get("labels", 1, components.shape[1])
            most_probable(components, log_weights, labels)
            out["label"][tile.rows] = labels[0, : len(tile.rows)]
        if "log_responsibility" in out:
            scatter(log_normalised(components + log_weights[:, None]), tile.rows, out["log_responsibility"])

        log_density = _normalise(rows, tile, components, log_weights)
        if "log_density" in out:
            out["log_density"][tile.rows] = log_density
        if "responsibility" in out:
            scatter(components, tile.rows, out["responsibility"])
    return out


def log_normalised(log_values: Floats, axis: int = 0) -> Floats:
    """The logs, shifted so that their exponentials sum to one along `axis`. They are NaN where all are -inf."""
    with np.errstate(invalid="ignore", under="ignore"):
        shifted = log_values - log_values.max(axis=axis, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))
