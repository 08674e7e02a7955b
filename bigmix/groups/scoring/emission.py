"""A `ModelArray` as one model, whose parameters depend on each row's group. So it is scored as any other is."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
import scipy
import xarray as xr

from bigmix.emissions.base import Emission, Tile
from bigmix.emissions.base.optional import RowDistributions, conditioned, estimates_of, family_of
from bigmix.emissions.covariates import OF_CLASSES
from bigmix.emissions.effects import design_of
from bigmix.emissions.gaussian import Gaussian
from bigmix.emissions.poisson import Poisson, distribution_at, log_peaks_of
from bigmix.emissions.side_columns import Extras, SideColumn
from bigmix.groups.batch import Batch
from bigmix.groups.encoding import GroupModels
from bigmix.groups.index import GROUP, GROUP_OF_CLASSES
from bigmix.kernels.gaussian.grouped import grouped_exponents
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.kernels.simd import TILE_STEP
from bigmix.models.base import Model
from bigmix.models.chain import MarkovChain
from bigmix.models.first_step import IS_FIRST
from bigmix.models.hmm import HMM
from bigmix.models.mixture import Mixture, Weights
from bigmix.parameters import log_of


def _by_batch(array: GroupModels, numbers: Floats) -> Iterator[tuple[int, Integers, Integers]]:
    """Each batch's number, with the columns that are its own, and their models' positions in it."""
    batches, owners = array.places[:, np.nan_to_num(numbers).astype(np.int64)]
    for i in range(len(array.batches)):
        if len(columns := np.flatnonzero((batches == i) & ~np.isnan(numbers))):
            yield i, columns, owners[columns]


def _part(tile: Tile, columns: Integers) -> Tile:
    padded = np.pad(columns, (0, -len(columns) % TILE_STEP), "edge")
    values, extras = tile.values.take(padded, 1), {name: each.take(padded, 1) for name, each in tile.extras.items()}
    return Tile(values, tile.rows[columns.clip(max=len(tile.rows) - 1)], bool(np.isnan(values).any()), extras=extras)


class _Emissions:
    """Those of a batch. Each method gives (components, ..., columns), and here asks one model after another."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def each(
        self, tile: Tile, columns: Integers, owners: Integers, work: Callable[[Any, Tile, Integers], Any]
    ) -> Floats:
        order = owners.argsort(kind="stable")
        found = []
        for own in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            emission = self.batch.model(owners[own[0]]).emission
            found.append(np.asarray(work(emission, _part(tile, columns[own]), columns[own]))[..., : len(own)])
        return np.concatenate(found, axis=-1)[..., order.argsort()]

    def log_density(self, tile: Tile, columns: Integers, owners: Integers) -> Floats:
        def work(emission: Emission, own: Tile, _: Integers) -> Floats:
            emission.log_density(own, out := np.empty((emission.n_components, own.values.shape[1])))
            return out

        return self.each(tile, columns, owners, work)

    def tail_probabilities(self, tile: Tile, columns: Integers, owners: Integers) -> Floats:
        return self.each(tile, columns, owners, lambda emission, own, _: emission.tail_probabilities(own))

    def distribution(self, tile: Tile, columns: Integers, owners: Integers) -> Floats:
        """(components, 2, features, columns)"""

        def work(emission: Emission, part: Tile, _: Integers) -> Floats:
            return np.stack(conditioned(emission, part.extras, part.rows).distribution(part.values), 1)

        return self.each(tile, columns, owners, work)


class _Gaussians(_Emissions):
    @cached_property
    def _roots(self) -> Floats:
        n, k, d = self.batch.arrays["means"].shape
        assert isinstance(self.batch.like.emission, Gaussian)
        kind = self.batch.like.emission.structure
        covariances = self.batch.arrays["covariances"]
        if kind.layout.is_correlated:
            return np.broadcast_to(np.linalg.cholesky(covariances).reshape(n, -1, d, d), (n, k, d, d)).copy()
        widths = np.sqrt(covariances).reshape(n, 1 if kind.is_tied else k, -1, 1)
        return np.broadcast_to(widths, (n, k, d, 1)).copy()

    @cached_property
    def _log_widths(self) -> Floats:
        roots = self._roots
        return np.log(np.sqrt(2 * np.pi) * (roots.diagonal(0, 2, 3) if roots.shape[3] > 1 else roots[..., 0]))

    def _of_exponents(self, general: Any, work: Any, tile: Tile, columns: Integers, owners: Integers) -> Floats:
        means, is_seen = self.batch.arrays["means"], ~np.isnan(tile.values[:, columns])
        grouped_exponents(
            tile.values, columns, owners, means, self._roots, out := np.empty((means.shape[1], len(columns)))
        )
        out = work(out, is_seen)
        if self._roots.shape[3] > 1 and len(gappy := np.flatnonzero(~is_seen.all(axis=0))):
            out[:, gappy] = general(tile, columns[gappy], owners[gappy])
        return out

    def log_density(self, tile: Tile, columns: Integers, owners: Integers) -> Floats:
        def work(exponents: Floats, is_seen: Array) -> Floats:
            return exponents - np.einsum("nkd,dn->kn", self._log_widths.take(owners, 0), is_seen.astype(float))

        return self._of_exponents(super().log_density, work, tile, columns, owners)

    def tail_probabilities(self, tile: Tile, columns: Integers, owners: Integers) -> Floats:
        def work(exponents: Floats, is_seen: Array) -> Floats:
            return scipy.special.gammaincc(is_seen.sum(axis=0) / 2, -exponents)

        return self._of_exponents(super().tail_probabilities, work, tile, columns, owners)

    def distribution(self, tile: Tile, columns: Integers, owners: Integers) -> Floats:
        offsets = tile.values[:, columns].T[:, None] - self.batch.arrays["means"][owners]
        scores = np.moveaxis(offsets / np.hypot.reduce(self._roots[owners], axis=3), 0, -1)
        return scipy.special.ndtr(np.stack([scores, -scores], 1))


class _Poissons(_Emissions):
    def _rates(self, owners: Integers) -> Floats:
        return np.moveaxis(self.batch.arrays["rates"][owners], 0, -1)

    def log_density(self, tile: Tile, columns: Integers, owners: Integers) -> Floats:
        counts, rates = tile.values[:, columns], self._rates(owners)
        deviances = np.where(np.isnan(counts), 0.0, scipy.special.rel_entr(counts, rates) - (counts - rates))
        return log_peaks_of(tile)[:, columns] - deviances.sum(axis=1)

    def distribution(self, tile: Tile, columns: Integers, owners: Integers) -> Floats:
        return np.stack(distribution_at(self._rates(owners), tile.values[:, columns]), 1)


_AT_ONCE: dict[type[Emission], type[_Emissions]] = {Gaussian: _Gaussians, Poisson: _Poissons}


class GroupedEmission(Emission):
    """It is only for scoring. A group with fewer components gives the others no likelihood."""

    argument_names = ("array",)

    def __init__(self, array: GroupModels) -> None:
        self.array, self._like = array, array.like.emission
        self._each = [_AT_ONCE.get(type(batch.like.emission), _Emissions)(batch) for batch in array.batches]

    @property
    def expected_values(self) -> Floats:
        return self._like.expected_values

    @cached_property
    def side_columns(self) -> tuple[SideColumn, ...]:
        return (*self._like.side_columns, GROUP)

    @property
    def vocabularies(self) -> Any:
        return self._like.vocabularies

    def family_of(self, feature: int) -> tuple[Emission, int]:
        return family_of(self._like, feature)

    def check(self, tile: Tile) -> None:
        self._like.check(tile)

    def _filled(self, name: str, tile: Tile, out: Floats) -> Floats:
        for i, columns, owners in _by_batch(self.array, tile.extras[GROUP][0]):
            found = getattr(self._each[i], name)(tile, columns, owners)
            out[: len(found), ..., columns if len(columns) < out.shape[-1] else slice(None)] = found
        return out

    def log_density(self, tile: Tile, out: Floats) -> None:
        out[...] = -np.inf
        self._filled("log_density", tile, out)

    def tail_probabilities(self, tile: Tile) -> Floats:
        return self._filled("tail_probabilities", tile, np.zeros((self.n_components, tile.values.shape[1])))

    def conditioned_on(self, extras: Extras, rows: Integers) -> RowDistributions:
        return _GroupRows(self, extras, rows)

    def estimates(self, tile: Tile, weights: Floats) -> Floats:
        def work(emission: Emission, own: Tile, columns: Integers) -> Floats:
            shares = np.pad(weights[: emission.n_components, columns], [(0, 0), (0, -len(columns) % TILE_STEP)])
            own.has_gaps = True
            return estimates_of(emission, own, shares)

        out = np.full(tile.values.shape, np.nan)
        numbers = np.where(np.isnan(tile.values).any(axis=0), tile.extras[GROUP][0], np.nan)
        for i, columns, owners in _by_batch(self.array, numbers):
            out[:, columns] = self._each[i].each(tile, columns, owners, work)
        return out

    def _refuse(self, *_: Any) -> NoReturn:
        raise NotImplementedError

    empty_statistics = accumulate = updated = draw = _refuse  # type: ignore[assignment]


class _GroupRows(NamedTuple):
    """The distributions of some rows, each under its group's model."""

    emission: GroupedEmission
    extras: Extras
    rows: Integers

    def distribution(self, values: Floats) -> tuple[Floats, Floats]:
        tails = np.zeros((self.emission.n_components, 2, *values.shape))
        self.emission._filled("distribution", Tile(values, self.rows, extras=self.extras), tails)
        return tails[:, 0], tails[:, 1]

    def draw(self, labels: Integers, rng: np.random.Generator) -> Floats:
        raise NotImplementedError


class _OfGroups:
    """What a latent process does for all groups."""

    array: GroupModels

    @cached_property
    def _tables(self) -> dict[str, Floats]:
        return {}

    def _table(self, name: str) -> Floats:
        """(..., classes, groups and one more). What a group lacks leads to its first class."""
        if name not in self._tables:
            k, n_axes = self.array.like.n_components, self.array.batches[0].arrays[name].ndim - 1
            table: Any = np.zeros((*[k] * n_axes, self.array.groups.size + 1))
            table[..., 0, :] = 1.0
            for batch in self.array.batches:
                values = batch.arrays[name] / batch.arrays[name].sum(axis=-1, keepdims=True)
                table[*map(slice, values.shape[1:]), batch.groups] = np.moveaxis(values, 0, -1)
            self._tables[name] = table
        return self._tables[name]

    def of_groups(self, name: str, numbers: Floats) -> Floats:
        """(..., classes, columns), at the centre of any covariates."""
        return self._table(name).take(np.fmin(numbers, self.array.groups.size).astype(np.int64), -1)

    def _given(self, name: str, extras: Extras, rows: Integers) -> tuple[Floats, Floats]:
        """With their logs."""
        shares, numbers = self.of_groups(name, extras[GROUP_OF_CLASSES][0]), extras[GROUP_OF_CLASSES][0]
        if (effects := self.array.like.effects) is None:
            return shares, log_of(shares)
        logs: Any = log_of(shares)
        blank = effects.replace(centre=None)
        known = {key: np.where(np.isnan(numbers), np.nan, each) for key, each in extras.items()}
        values, stem = design_of(blank, OF_CLASSES, known, rows, missing=np.nan)[1:], name.removesuffix("s")
        for i, columns, owners in _by_batch(self.array, numbers):
            arrays = self.array.batches[i].arrays
            offsets = np.nan_to_num(values[:, columns].T - arrays[f"{stem}_covariate_centre"][owners])
            shifts = np.einsum("n...p,np->...n", arrays[f"{stem}_slopes"][owners], offsets)
            logs[*map(slice, shifts.shape[:-1]), columns] += shifts
        logs = scipy.special.log_softmax(logs, axis=-2)
        return np.exp(logs), logs


class GroupedWeights(_OfGroups, Weights):
    argument_names = ("weights", "array")

    def __init__(self, weights: Any, array: GroupModels) -> None:
        super().__init__(weights)
        self.array = array

    @property
    def side_columns(self) -> tuple[SideColumn, ...]:
        return (*self.array.like.latent.side_columns, GROUP_OF_CLASSES)

    def log_weights(self, tile: Tile, log_densities: Floats) -> Floats:
        log_densities += self._given("weights", tile.extras, tile.rows)[1]
        return np.zeros(len(log_densities))

    def given(self, extras: Extras, count: int) -> Floats:
        return self._given("weights", extras, np.arange(count))[0][:, :count]


class GroupedChain(_OfGroups, MarkovChain):
    """Every message begins in state 0, and the first move is to the group's own start."""

    argument_names = ("initial", "transition", "array")
    is_varying = True

    def __init__(self, initial: Any, transition: Any, array: GroupModels) -> None:
        super().__init__(initial, transition)
        self.array = array

    @property
    def side_columns(self) -> tuple[SideColumn, ...]:
        return (*self.array.like.latent.side_columns, IS_FIRST, GROUP_OF_CLASSES)

    def fill_steps(self, extras: Extras, rows: Integers, moves: Floats, logs: Floats) -> None:
        moves[...], logs[...] = (each.reshape(moves.shape) for each in self._given("transition", extras, rows))
        firsts = np.flatnonzero(extras[IS_FIRST][0] == 1)
        starts = np.tile(self.of_groups("initial", extras[GROUP_OF_CLASSES][0, firsts]), (len(self.initial), 1))
        moves[:, firsts], logs[:, firsts] = starts, log_of(starts)


class _GroupedModel(Model):
    emission: GroupedEmission

    @property
    def representative(self) -> Model:
        return self.emission.array.like

    def encode(self) -> tuple[xr.Dataset, dict[str, Any]]:
        return self.emission.array.encode()


class GroupedMixture(_GroupedModel, Mixture):
    pass


class GroupedHMM(_GroupedModel, HMM):
    pass


def joined_model(array: GroupModels) -> Model:
    k, emission = array.like.n_components, GroupedEmission(array)
    even = np.full(k, 1 / k)
    if array.like.kind == "hmm":
        return GroupedHMM.of(GroupedChain(np.eye(k)[0], np.tile(even, (k, 1)), array), emission, array.schema)
    return GroupedMixture.of(GroupedWeights(even, array), emission, array.schema)


def array_of(model: Model) -> GroupModels | None:
    return model.emission.array if isinstance(model.emission, GroupedEmission) else None
