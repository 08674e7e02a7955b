"""A mixture on one block of rows."""

from collections.abc import Sequence

import numpy as np
import scipy

from bigmix.emissions.base import Statistics, Tile
from bigmix.errors import ObservationError
from bigmix.kernels.memory import Array, Floats
from bigmix.kernels.normalise import most_probable, normalise
from bigmix.kernels.tiles import add_row_sums, scatter
from bigmix.models.mixture import Mixture
from bigmix.posterior.diagnostics import diagnostics
from bigmix.posterior.imputation import imputed
from bigmix.posterior.outputs import DIAGNOSTICS, IMPUTED, OUTPUTS
from bigmix.posterior.rows import Rows

ZERO_LIKELIHOOD = (
    "has zero likelihood under the model, so EM cannot go on. Mask it, or start from a model that allows it."
)


def _joint(model: Mixture, rows: Rows, tile: Tile) -> tuple[Floats, Floats]:
    """The log of each weight times its density, as a tile and what is still to add to each of its rows."""
    out = rows.workspace.get("components", model.n_components, tile.values.shape[1])
    model.emission.log_density(tile, out)
    return out, model.latent.log_weights(tile, out)


def _normalise(rows: Rows, tile: Tile, components: Floats, log_weights: Floats) -> Floats:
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
            log_density, weight = log_density * weights, weights.sum()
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


def scores(model: Mixture, rows: Rows, outputs: Sequence[str]) -> dict[str, Array]:
    """The result variables of every row."""
    if IMPUTED in outputs:
        return {IMPUTED: imputed(model.emission, rows, scores(model, rows, ["responsibility"])["responsibility"])}
    if any(name in DIAGNOSTICS for name in outputs):
        found = scores(model, rows, [*{*outputs, "responsibility"}.difference(DIAGNOSTICS)])
        prior = model.latent.given(rows.extras_of(np.arange(rows.n_rows), of_classes=True), rows.n_rows).T
        found |= diagnostics(model.emission, rows, outputs, found["responsibility"], prior)
        return {name: found[name] for name in outputs}
    results = {name: OUTPUTS[name].all_missing(rows.n_rows, model.n_components) for name in outputs}
    for tile in rows.tiles(model.emission):
        components, log_weights = _joint(model, rows, tile)
        count = len(tile.rows)
        if "label" in results:
            labels = rows.workspace.get("labels", 1, components.shape[1])
            most_probable(components, log_weights, labels)
            results["label"][tile.rows] = labels[0, :count]
        if "log_responsibility" in results:
            scatter(log_normalised(components + log_weights[:, None]), tile.rows, results["log_responsibility"])
        log_density = _normalise(rows, tile, components, log_weights)
        if "log_density" in results:
            results["log_density"][tile.rows] = log_density
        if "responsibility" in results:
            scatter(components, tile.rows, results["responsibility"])
        if "entropy" in results:
            results["entropy"][tile.rows] = scipy.special.entr(components[:, :count]).sum(axis=0)
    return results


def log_normalised(log_values: Floats, axis: int = 0) -> Floats:
    """Logs that sum to one along `axis`; NaN where all are -inf."""
    with np.errstate(invalid="ignore", under="ignore"):
        shifted = log_values - log_values.max(axis=axis, keepdims=True)
        return shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))
