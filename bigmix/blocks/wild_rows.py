"""Finding the wild rows of a source, alongside a pass that is made anyway, and working again without them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from bigmix.blocks.blocks import Block, Blocks
from bigmix.blocks.source import SetAside, Source, Watch
from bigmix.blocks.watches import with_watch
from bigmix.em.wild_values import Extremes, Fences, Screen, are_fill_codes
from bigmix.emissions.base import Tile
from bigmix.emissions.support.labelled import KNOWN_CLASS
from bigmix.emissions.support.lags import LAGS, Lags
from bigmix.errors import BigmixError, ObservationError
from bigmix.kernels.memory import Array, Floats, Integers
from bigmix.posterior.rows import Rows

# Among very many features, most rows may hold a wild value. They are then what the data is like.
_MOST_SHARE = 0.1
# Fill codes are never what the data is like, but the fit must be left with most of its rows.
_MOST_SHARE_WITH_FILLS = 0.5
# The positions of the wild rows are held in memory.
_MOST_WILD_VALUES = 1_000_000

Value = TypeVar("Value")


class _WildRowsError(Exception):
    """It ends work that began on data with wild rows. It never reaches a caller."""

    def __init__(self, rows: SetAside) -> None:
        self.rows = rows


def passes_to_set_aside(source: Source) -> int:
    """Count the pass that met the wild values, the one that found their rows, and any that read their labels."""
    return 3 if KNOWN_CLASS in source.extras else 2


def _rows_of(block: Block, screen: Screen) -> Rows:
    return block.rows(block.vocabularies(screen.is_categorical))


def _ends_of(block: Block, screen: Screen) -> Extremes:
    ends = Extremes.empty(screen.n_features)
    rows = _rows_of(block, screen)
    for tile in rows.tiles():
        ends.add(tile.values, rows.weights_of(tile)[0], [0, len(tile.rows)])
    return ends


class _Located(NamedTuple):
    """The rows of some blocks that a wild value touches."""

    positions: Integers
    """(rows, dimensions)"""
    features: Integers
    """The first feature that is wild in each, or -1 if only one of the earlier steps that it depends on is."""
    values: Floats
    n_observed: Integers
    """For each block, the number of all its observations."""


def _joined(*parts: _Located) -> _Located:
    return _Located._make(map(np.concatenate, zip(*parts, strict=True)))


def _has_wild_lag(tile: Tile, fences: Fences) -> Array:
    has_wild = np.zeros(tile.values.shape[1], bool)
    for column in tile.extras:
        if isinstance(column, Lags):
            by_lag = tile.extras[LAGS].reshape(column.reach, *tile.values.shape)
            for lag, values in enumerate(by_lag):
                is_used = np.array(column.orders) > lag
                has_wild |= fences.exclude(values)[is_used].any(axis=0)
    return has_wild


def _located_in(block: Block, screen: Screen, fences: Fences) -> _Located:
    rows = [np.empty(0, np.int64)]
    features = [np.empty(0, np.int64)]
    values = [np.empty(0)]
    n_observed = 0
    for tile in _rows_of(block, screen).tiles():
        n_observed += len(tile.rows)
        is_wild = fences.exclude(tile.values)
        has_wild = np.asarray(is_wild.any(axis=0))
        is_touched = has_wild | _has_wild_lag(tile, fences)
        columns = np.flatnonzero(is_touched[: len(tile.rows)])
        first_features = is_wild[:, columns].argmax(axis=0)
        rows.append(tile.rows[columns])
        features.append(np.where(has_wild[columns], first_features, -1))
        values.append(tile.values[first_features, columns])

    in_block = np.unravel_index(np.concatenate(rows), block.shape)
    positions = np.transpose(in_block) + block.corner
    return _Located(positions, np.concatenate(features), np.concatenate(values), np.array([n_observed]))


class _Known(NamedTuple):
    """What the known labels of some blocks say of their wild values."""

    sizes: Counter[float]
    """The rows with each label."""
    labels: Floats
    """The label of each wild row that has one."""
    excesses: Floats
    """How far those rows lie beyond the fences, (rows, features that have fences)."""


def _known_joined(*parts: _Known) -> _Known:
    sizes, labels, excesses = zip(*parts, strict=True)
    return _Known(sum(sizes, Counter()), np.concatenate(labels), np.concatenate(excesses))


def _known_in(block: Block, screen: Screen, fences: Fences) -> _Known:
    parts = [_Known(Counter(), np.empty(0), np.empty((0, fences.is_set.sum())))]
    for tile in _rows_of(block, screen).tiles():
        labels = tile.extras[KNOWN_CLASS][0, : len(tile.rows)]
        columns = np.flatnonzero(~np.isnan(labels))
        labels = labels[columns]
        values = tile.values[:, columns]
        excesses = (fences.excesses(values) * ~are_fill_codes(values))[fences.is_set].T
        is_wild = excesses.any(axis=1)
        parts.append(_Known(Counter(labels.tolist()), labels[is_wild], excesses[is_wild]))
    return _known_joined(*parts)


def _around_known_classes(fences: Fences, known: _Known) -> Fences:
    """Widen the fences for each class whose labelled rows are mostly wild, since that is where the class lies."""
    reaches = np.zeros(len(fences.low))
    for label, n_wild in Counter(known.labels.tolist()).items():
        if 2 * n_wild <= known.sizes[label]:
            continue
        for feature, excesses in zip(np.flatnonzero(fences.is_set), known.excesses.T, strict=True):
            of_class = excesses[(known.labels == label) & (excesses > 0)]
            if len(of_class):
                reaches[feature] = max(reaches[feature], np.quantile(of_class, 0.5, method="lower"))
    return fences.widened(reaches)


def _first_in_words(located: _Located, fences: Fences, source: Source) -> str:
    wild = np.flatnonzero(located.features >= 0)
    first = wild[np.ravel_multi_index(tuple(located.positions[wild].T), source.shape).argmin()]
    feature = int(located.features[first])
    others = f"{fences.low[feature]:.6g} to {fences.high[feature]:.6g}"
    problem = f"is {located.values[first]:.15g}, where the ordinary ones run from {others}."
    position = tuple(located.positions[first].tolist())
    return str(source.places.worded(ObservationError(problem, feature=feature, position=position)))


def _are_too_many(located: _Located) -> bool:
    values = located.values[located.features >= 0]
    n_rows = located.n_observed.sum()
    n_without_fills = np.count_nonzero(~are_fill_codes(values))
    return bool(n_without_fills > _MOST_SHARE * n_rows + 1 or len(values) > _MOST_SHARE_WITH_FILLS * n_rows)


def _conclude(blocks: Blocks, ends: Extremes, screen: Screen) -> None:
    """End the work if there are wild values, and name the rows to set aside. If they are too many, it names none."""
    fences = ends.fences(screen)
    if not fences.is_set.any():
        return
    n_wild_values = int(ends.n_beyond(fences).sum())
    if n_wild_values > _MOST_WILD_VALUES:
        raise BigmixError(
            f"{n_wild_values:,} values are wild, as a fill value such as -999 is, and a fit sets aside at most "
            f'{_MOST_WILD_VALUES:,}. Set them to NaN, or give outliers="keep".'
        )

    if KNOWN_CLASS in blocks.source.extras:
        known = blocks.map_reduce("known-outliers", partial(_known_in, screen=screen, fences=fences), _known_joined)
        fences = _around_known_classes(fences, known)

    located = blocks.map_reduce("outliers", partial(_located_in, screen=screen, fences=fences), _joined)
    n_outliers = int(np.count_nonzero(located.features >= 0))
    if not n_outliers or _are_too_many(located):
        raise _WildRowsError(SetAside(located.positions[:0], 0, ""))
    raise _WildRowsError(SetAside(located.positions, n_outliers, _first_in_words(located, fences, blocks.source)))


def without_outliers(
    source: Source,
    screen: Screen | None,
    work: Callable[[Source], Value],
    notify: Callable[[SetAside], None] | None = None,
) -> Value:
    """Do some work on a source. If its first pass meets wild rows, `notify` of them, and begin again without them.

    With no `screen`, every row is kept.
    """
    if screen is None or not screen.is_unbounded.any():
        return work(source)
    watch = Watch(partial(_ends_of, screen=screen), Extremes.joined, partial(_conclude, screen=screen))
    try:
        return work(with_watch(source, watch))
    except _WildRowsError as error:
        rows = error.rows
    if notify is not None:
        notify(rows)
    return work(replace(source, set_aside=rows))
