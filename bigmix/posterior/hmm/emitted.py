"""The one place where an emission meets the recursions. An emission has components, and the recursions have states."""

from bigmix.emissions.base import Statistics, Tile
from bigmix.kernels.memory import Floats, Workspace
from bigmix.kernels.tiles import add_row_sums
from bigmix.models.hmm import HMM


def state_log_densities(model: HMM, tile: Tile, workspace: Workspace) -> Floats:
    """The log-density of each of a tile's observations in each state: (states, columns)."""
    log_densities = workspace.get("components", model.n_components, tile.values.shape[1])
    if len(tile.rows):
        model.emission.log_density(tile, log_densities)
    return model.latent.state_map.to_states(log_densities)


def room_for_posteriors(model: HMM, tile: Tile, workspace: Workspace) -> Floats:
    """Give an array (states, columns) for the posteriors.

    It reuses the memory of the log-densities, which is in cache.
    """
    return workspace.get("components", model.n_states, tile.values.shape[1])


def add_emission_sums(model: HMM, tile: Tile, posteriors: Floats, totals: Statistics) -> None:
    """Add a tile's share of the emission's statistics, from the weighted `posteriors` (states, columns)."""
    if len(tile.rows):
        responsibilities = model.latent.state_map.to_components(posteriors)
        add_row_sums(responsibilities, totals["occupancy"])
        model.emission.accumulate(tile, responsibilities, totals["emission"])
