"""The emissions of one batch, evaluated at the columns of a tile that belong to its groups.

Every method takes a tile and the batch's `Share` of it, and gives an array of (components, ..., share's columns).
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import scipy

from bigmix.emissions.base import Emission, Tile
from bigmix.emissions.base.levels import tails_at
from bigmix.emissions.base.optional import conditioned, estimates_of
from bigmix.emissions.covariance import CovarianceType
from bigmix.emissions.gaussian import Gaussian
from bigmix.emissions.poisson import Poisson, distribution_at, log_peaks_of, tails_at_rates
from bigmix.emissions.support.special import chi_squared_tails
from bigmix.groups.batch import ModelBatch
from bigmix.groups.placement import Share
from bigmix.kernels.gaussian.grouped import grouped_exponents
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.kernels.simd import TILE_STEP


class BatchDensities:
    """Serves any family, by making each group's emission in turn and asking that."""

    def __init__(self, batch: ModelBatch) -> None:
        self.batch = batch

    def log_density(self, tile: Tile, share: Share) -> Floats:
        def of_one_group(emission: Emission, columns: Integers) -> Floats:
            part = _part_of(tile, columns)
            out = np.empty((emission.n_components, part.values.shape[1]))
            emission.log_density(part, out)
            return out

        return self._group_by_group(share, of_one_group)

    def tails_at(self, tile: Tile, share: Share, levels: Floats) -> Floats:
        def of_one_group(emission: Emission, columns: Integers) -> Floats:
            part = _part_of(tile, columns)
            padding = part.values.shape[1] - len(columns)
            own_levels = levels[: emission.n_components, columns]
            return tails_at(emission, part, np.pad(own_levels, [(0, 0), (0, padding)], "edge"))

        return self._group_by_group(share, of_one_group)

    def distribution(self, tile: Tile, share: Share) -> Floats:
        """Give the probabilities below and above each value, as (components, 2, features, columns)."""

        def of_one_group(emission: Emission, columns: Integers) -> Floats:
            extras = {column: numbers[:, columns] for column, numbers in tile.extras.items()}
            tails = conditioned(emission, extras, tile.rows[columns]).distribution(tile.values[:, columns])
            return np.stack(tails, axis=1)

        return self._group_by_group(share, of_one_group)

    def estimates(self, tile: Tile, share: Share, responsibilities: Floats) -> Floats:
        """Give the posterior means of the missing values, as (features, columns)."""

        def of_one_group(emission: Emission, columns: Integers) -> Floats:
            part = _part_of(tile, columns)
            padding = part.values.shape[1] - len(columns)
            weights = np.pad(responsibilities[: emission.n_components, columns], [(0, 0), (0, padding)])
            return estimates_of(emission, part, weights)

        return self._group_by_group(share, of_one_group)

    def _group_by_group(self, share: Share, evaluate: Callable[[Emission, Integers], Floats]) -> Floats:
        """Call `evaluate` with each group's emission and columns, and join the answers in the share's order."""
        order = share.positions.argsort(kind="stable")
        group_starts = np.flatnonzero(np.diff(share.positions[order])) + 1
        answers = []
        for of_group in np.split(order, group_starts):
            emission = self.batch.model(share.positions[of_group[0]]).emission
            with_padding = evaluate(emission, share.columns[of_group])
            answers.append(with_padding[..., : len(of_group)])
        return np.concatenate(answers, axis=-1)[..., order.argsort()]


def _part_of(tile: Tile, columns: Integers) -> Tile:
    """Make a tile of some columns. They may include padding, which then counts as the tile's last row."""
    padded = np.pad(columns, (0, -len(columns) % TILE_STEP), "edge")
    values = tile.values.take(padded, axis=1)
    extras = {column: numbers.take(padded, axis=1) for column, numbers in tile.extras.items()}
    rows = tile.rows[columns.clip(max=len(tile.rows) - 1)]
    return Tile(values, rows, bool(np.isnan(values).any()), extras=extras)


class _Gaussians(BatchDensities):
    """Serves Gaussians of the four standard covariance types, all groups at once."""

    def __init__(self, batch: ModelBatch, structure: CovarianceType) -> None:
        super().__init__(batch)
        self._structure = structure

    @cached_property
    def _roots(self) -> Floats:
        """The Cholesky factors, (groups, components, features, features); or the deviations, with a last axis of 1."""
        n_groups, k, d = self.batch.arrays["means"].shape
        covariances = self.batch.arrays["covariances"]
        if self._structure.layout.is_correlated:
            roots = np.linalg.cholesky(covariances).reshape(n_groups, -1, d, d)
        else:
            roots = np.sqrt(covariances).reshape(n_groups, k, -1, 1)
        return np.broadcast_to(roots, (n_groups, k, d, roots.shape[-1])).copy()

    @property
    def _is_correlated(self) -> bool:
        return self._roots.shape[-1] > 1

    @cached_property
    def _log_normalisers(self) -> Floats:
        """What each observed feature takes off the log-density, (groups, components, features)."""
        diagonals = self._roots.diagonal(axis1=2, axis2=3) if self._is_correlated else self._roots[..., 0]
        return np.log(np.sqrt(2 * np.pi) * diagonals)

    def _exponents(self, tile: Tile, share: Share) -> Floats:
        """Give minus half of each squared Mahalanobis distance."""
        means = self.batch.arrays["means"]
        out = np.empty((means.shape[1], len(share.columns)))
        grouped_exponents(tile.values, share.columns, share.positions, means, self._roots, out)
        return out

    def _with_gaps_redone(
        self, answers: Floats, is_observed: Array, general: Callable[[Tile, Share], Floats], tile: Tile, share: Share
    ) -> Floats:
        """Recompute correlated columns that have gaps by `general`.

        The kernel treats a missing feature as independent.
        """
        if self._is_correlated:
            gappy = np.flatnonzero(~is_observed.all(axis=0))
            if len(gappy):
                answers[:, gappy] = general(tile, Share(share.batch, share.columns[gappy], share.positions[gappy]))
        return answers

    def _log_peaks(self, share: Share, is_observed: Array) -> Floats:
        log_widths = self._log_normalisers.take(share.positions, axis=0)
        return -np.einsum("nkd,dn->kn", log_widths, is_observed.astype(float))

    def log_density(self, tile: Tile, share: Share) -> Floats:
        is_observed = ~np.isnan(tile.values[:, share.columns])
        log_densities = self._exponents(tile, share) + self._log_peaks(share, is_observed)
        return self._with_gaps_redone(log_densities, is_observed, super().log_density, tile, share)

    def tails_at(self, tile: Tile, share: Share, levels: Floats) -> Floats:
        is_observed = ~np.isnan(tile.values[:, share.columns])
        peaks = self._log_peaks(share, is_observed)
        tails = chi_squared_tails(is_observed.sum(axis=0), peaks - levels[: len(peaks), share.columns])
        return self._with_gaps_redone(tails, is_observed, partial(super().tails_at, levels=levels), tile, share)

    def distribution(self, tile: Tile, share: Share) -> Floats:
        offsets = tile.values[:, share.columns].T[:, None] - self.batch.arrays["means"][share.positions]
        deviations = np.hypot.reduce(self._roots[share.positions], axis=3)
        z_scores = np.moveaxis(offsets / deviations, 0, -1)
        return scipy.special.ndtr(np.stack([z_scores, -z_scores], axis=1))


class _Poissons(BatchDensities):
    """Serves Poissons, all groups at once."""

    def _rates(self, share: Share) -> Floats:
        return np.moveaxis(self.batch.arrays["rates"][share.positions], 0, -1)

    def log_density(self, tile: Tile, share: Share) -> Floats:
        counts = tile.values[:, share.columns]
        rates = self._rates(share)
        deviances = np.where(np.isnan(counts), 0.0, scipy.special.rel_entr(counts, rates) - (counts - rates))
        return log_peaks_of(tile)[:, share.columns] - deviances.sum(axis=1)

    def tails_at(self, tile: Tile, share: Share, levels: Floats) -> Floats:
        if len(tile.values) > 1:
            return super().tails_at(tile, share, levels)
        rates = self._rates(share)[:, 0]
        return tails_at_rates(rates, levels[: len(rates), share.columns])

    def distribution(self, tile: Tile, share: Share) -> Floats:
        return np.stack(distribution_at(self._rates(share), tile.values[:, share.columns]), axis=1)


def densities_of(batch: ModelBatch) -> BatchDensities:
    """Choose the quickest way that suits a batch. A subclass of a family may have another density."""
    emission = batch.representative.emission
    if type(emission) is Gaussian and emission.structure.is_standard:
        return _Gaussians(batch, emission.structure)
    if type(emission) is Poisson:
        return _Poissons(batch)
    return BatchDensities(batch)
